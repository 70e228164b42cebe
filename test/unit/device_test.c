/* Decisions about devices that the guest lacks, InfiniBand and iWARP, on made-up attributes. */
#include <errno.h>
#include <string.h>

#include "dapl/verbs/objects.h"
#include "openib_cm/cma.h"
#include "test/kit/stderr.h"
#include "test/unit/cases.h"

static struct dapl_device device;
static struct dapl_ia ia;

static void derive(struct ibv_device_attr attr, int64_t mtu_cap, bool is_iwarp)
{
    device = (struct dapl_device){
        .attr = attr, .port_attr = {.active_mtu = IBV_MTU_4096, .max_msg_sz = 1u << 30}};
    device.is_iwarp = is_iwarp;
    device.found = (struct dapl_verbs_trial){.depth = DAPL_MIN(attr.max_qp_wr, attr.max_cqe / 2),
                                             .segments = attr.max_sge,
                                             .ep_windows = attr.device_cap_flags != 0};
    ia = (struct dapl_ia){.device = &device};
    ia.settings.ib_mtu = mtu_cap;
    ia.settings.max_work_requests = DAPL_AUTOMATIC;
    dapl_verbs_derive_limits(&ia);
}

START_TEST(advertised_limits_leave_room_for_our_own_requests)
{
    derive((struct ibv_device_attr){.max_qp_wr = 8192,
                                    .max_cqe = 1 << 22,
                                    .max_sge = 30,
                                    .max_sge_rd = 28,
                                    .max_qp_rd_atom = 1024,
                                    .max_mr_size = UINT64_MAX,
                                    .max_mw = 100,
                                    .atomic_cap = IBV_ATOMIC_HCA,
                                    .device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B},
           DAPL_AUTOMATIC, false);
    ck_assert_int_eq(ia.attr.max_dto_per_ep + DAPL_VERBS_SPARE_REQUESTS, 8192);
    ck_assert_int_eq(ia.attr.max_iov_segments_per_rdma_read, 28);
    ck_assert_int_eq(ia.attr.max_rdma_read_per_ep_in, 254);
    ck_assert_uint_eq(ia.attr.max_lmr_block_size, UINT32_MAX);
    ck_assert_uint_eq(ia.can.mtu, 4096);
    ck_assert(ia.can.atomics && ia.can.immediate_data && ia.can.ep_windows && !ia.can.pz_windows);
}
END_TEST

START_TEST(what_an_iwarp_device_lacks_is_not_advertised)
{
    derive(
        (struct ibv_device_attr){.max_qp_wr = 8192, .max_cqe = 1024, .max_sge = 4, .max_mw = 100},
        1500, true);
    ck_assert(!ia.can.atomics && !ia.can.immediate_data && ia.can.reads_need_remote_write);
    ck_assert_int_eq(ia.attr.max_rmrs, 0);
    ck_assert_int_eq(ia.attr.max_srqs, 0);
    ck_assert_int_eq(ia.attr.max_iov_segments_per_rdma_read, 4);
    ck_assert_int_eq(ia.attr.max_recv_per_srq, 0);
    ck_assert(!ia.can.skips_completions);
    ck_assert_int_le(2 * ia.attr.max_dto_per_ep, 1024);
    ck_assert_uint_eq(ia.can.mtu, 1024);
}
END_TEST

START_TEST(an_oversized_message_is_a_length_error_on_every_device)
{
    ck_assert_int_eq(dapl_verbs_status(IBV_WC_LOC_LEN_ERR, true), DAT_DTO_ERR_LOCAL_LENGTH);
    ck_assert_int_eq(dapl_verbs_status(IBV_WC_LOC_QP_OP_ERR, true), DAT_DTO_ERR_LOCAL_LENGTH);
    ck_assert_int_eq(dapl_verbs_status(IBV_WC_LOC_QP_OP_ERR, false), DAT_DTO_ERR_LOCAL_EP);
}
END_TEST

START_TEST(only_a_marked_reject_is_the_consumers)
{
    static const struct {
        enum rdma_cm_event_type type;
        int status;
        bool is_iwarp, marked;
        enum dapl_cm_event what;
        bool no_listener;
    } cases[] = {
        {RDMA_CM_EVENT_REJECTED, 28, false, true, DAPL_CM_REJECTED, false},
        {RDMA_CM_EVENT_REJECTED, 28, false, false, DAPL_CM_REFUSED, false},
        {RDMA_CM_EVENT_REJECTED, 8, false, false, DAPL_CM_REFUSED, true},
        {RDMA_CM_EVENT_REJECTED, 10, false, true, DAPL_CM_REFUSED, false},
        {RDMA_CM_EVENT_REJECTED, -ECONNREFUSED, true, true, DAPL_CM_REJECTED, false},
        {RDMA_CM_EVENT_REJECTED, -ECONNREFUSED, true, false, DAPL_CM_REFUSED, false},
        {RDMA_CM_EVENT_REJECTED, -ECONNRESET, true, false, DAPL_CM_REFUSED, false},
        {RDMA_CM_EVENT_CONNECT_ERROR, -ECONNREFUSED, true, false, DAPL_CM_REFUSED, true},
        {RDMA_CM_EVENT_CONNECT_ERROR, -EADDRINUSE, true, false, DAPL_CM_REFUSED, true},
        {RDMA_CM_EVENT_CONNECT_ERROR, -EHOSTUNREACH, true, false, DAPL_CM_UNREACHABLE, false},
        {RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, false, false, DAPL_CM_UNREACHABLE, false},
        {RDMA_CM_EVENT_CONNECT_ERROR, -EINVAL, false, false, DAPL_CM_REFUSED, false},
    };
    for (size_t i = 0; i < DAPL_COUNT_OF(cases); i++) {
        const struct cma_event event = {.type = cases[i].type,
                                        .status = cases[i].status,
                                        .data = {cases[i].marked ? 2 : 0, 0, 0, 0, 'n', 'o'},
                                        .data_size = 6};
        const struct dapl_cm_report report = cma_explain_refusal(&event, cases[i].is_iwarp);
        ck_assert_msg(report.what == cases[i].what && report.no_listener == cases[i].no_listener,
                      "case %zu", i);
        ck_assert_int_eq(report.data.size, report.what == DAPL_CM_REJECTED ? 2 : 0);
        ck_assert(!report.data.size || report.data.bytes == &event.data[4]);
    }
}
END_TEST

START_TEST(only_a_whole_reject_of_our_version_asks_for_a_smaller_mtu)
{
    const struct cma_mtu_reject data = cma_mtu_reject(IBV_MTU_1024);
    struct cma_event whole = {
        .type = RDMA_CM_EVENT_REJECTED, .status = 28, .data_size = sizeof(data)};
    memcpy(whole.data, &data, sizeof(data));
    ck_assert_int_eq(cma_mtu_wanted(&whole), IBV_MTU_1024);
    ck_assert_int_eq(cma_explain_refusal(&whole, false).what, DAPL_CM_REFUSED);
    for (size_t i = 0; i < sizeof(data); i++) {
        struct cma_event spoiled = whole;
        spoiled.data[i] ^= 0x40;
        divert_stderr();
        ck_assert_int_eq(cma_mtu_wanted(&spoiled), 0);
        ck_assert_int_eq(strstr(stderr_text(), "another version") != NULL,
                         i == offsetof(struct cma_mtu_reject, version));
    }
    whole.data_size--;
    ck_assert_int_eq(cma_mtu_wanted(&whole), 0);
}
END_TEST

void add_device_tests(Suite *suite)
{
    ADD(advertised_limits_leave_room_for_our_own_requests);
    ADD(what_an_iwarp_device_lacks_is_not_advertised);
    ADD(an_oversized_message_is_a_length_error_on_every_device);
    ADD(only_a_marked_reject_is_the_consumers);
    ADD(only_a_whole_reject_of_our_version_asks_for_a_smaller_mtu);
}
