/* The messages of upstream's scm that the guest's tests cannot make it send. */
#include <string.h>

#include "openib_ucm/scm/wire.h"
#include "test/ucm/unit.h"

enum { VERSION_AT = 1, TYPE_AT = 3, SIZE_AT = 17 };

static const struct scm_message request = {
    .type = SCM_REQ, .qpn = 17, .mtu = 5, .size = 3, .data = "abc"};
static struct scm_message decoded;
static uint8_t bytes[SCM_MESSAGE_MAX];
static size_t used;

START_TEST(scm_request_is_read_only_once_it_is_whole)
{
    const size_t size = scm_encode(&request, bytes);
    for (size_t part = 0; part <= size; part++) {
        ck_assert_ptr_null(scm_decode(&decoded, bytes, part, &used));
        ck_assert_uint_eq(used, part == size ? size : 0);
    }
    ck_assert_mem_eq(decoded.data, "abc", 3);
}

START_TEST(scm_second_try_has_its_private_data_after_padding)
{
    const size_t size = scm_encode(&request, bytes) + SCM_RETRY_PADDING;
    memcpy(bytes + SCM_HEADER_SIZE + SCM_RETRY_PADDING, request.data, request.size);
    ck_assert_ptr_null(scm_decode(&decoded, bytes, size, &used));
    ck_assert_uint_eq(used, size);
    ck_assert_mem_eq(decoded.data, "abc", 3);
}

START_TEST(scm_version_8_has_an_mtu_of_2048_and_older_ones_are_refused)
{
    const size_t size = scm_encode(&request, bytes);
    bytes[VERSION_AT] = 8;
    ck_assert_ptr_null(scm_decode(&decoded, bytes, size, &used));
    ck_assert_int_eq(128 << decoded.mtu, 2048);
    bytes[VERSION_AT] = 7;
    ck_assert(scm_decode(&decoded, bytes, size, &used) == scm_too_old);
}

START_TEST(scm_reject_that_echoes_our_mark_is_still_upstreams)
{
    struct scm_message marked = request;
    marked.from_dapl_ng = true;
    const size_t size = scm_encode(&marked, bytes);
    ck_assert(!scm_decode(&decoded, bytes, size, &used) && decoded.from_dapl_ng);
    bytes[TYPE_AT] = SCM_REJ;
    ck_assert(!scm_decode(&decoded, bytes, size, &used) && !decoded.from_dapl_ng);
}

START_TEST(scm_private_data_past_the_limit_is_refused)
{
    scm_encode(&request, bytes);
    bytes[SIZE_AT] = SCM_DATA_MAX + 1;
    ck_assert_ptr_nonnull(scm_decode(&decoded, bytes, sizeof(bytes), &used));
}

void add_scm_wire_tests(Suite *suite)
{
    add_test(suite, scm_request_is_read_only_once_it_is_whole);
    add_test(suite, scm_second_try_has_its_private_data_after_padding);
    add_test(suite, scm_version_8_has_an_mtu_of_2048_and_older_ones_are_refused);
    add_test(suite, scm_reject_that_echoes_our_mark_is_still_upstreams);
    add_test(suite, scm_private_data_past_the_limit_is_refused);
}
