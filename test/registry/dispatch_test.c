/* Every call reaches its own slot with its arguments intact, or refuses a handle it cannot use. */
#include <stddef.h>

#include "test/registry/tests.h"

enum first_argument { OBJECT, IA, ANY };

/*
 * Every DAT argument is passed as one or two whole words, on the machines we build for, so one
 * function type can stand for all the calls.
 */
typedef uintptr_t word;
typedef DAT_RETURN any_call(word, word, word, word, word, word, word, word, word, word, word, word,
                            word);

#define CALL(name, first, words)                                                                   \
    {                                                                                              \
#name, (void (*)(void))dat_##name, offsetof(DAT_PROVIDER, name##_func), first, words       \
    }

static const struct call {
    const char *name;
    void (*function)(void);
    size_t slot;
    enum first_argument first;
    int words;
} calls[] = {
    CALL(set_consumer_context, ANY, 2),
    CALL(get_consumer_context, ANY, 2),
    CALL(get_handle_type, ANY, 2),
    CALL(ia_query, IA, 6),
    CALL(pz_create, IA, 2),
    CALL(pz_query, OBJECT, 3),
    CALL(pz_free, OBJECT, 1),
    CALL(lmr_create, IA, 13),
    CALL(lmr_query, OBJECT, 3),
    CALL(lmr_sync_rdma_read, IA, 3),
    CALL(lmr_sync_rdma_write, IA, 3),
    CALL(lmr_free, OBJECT, 1),
    CALL(rmr_create, OBJECT, 2),
    CALL(rmr_create_for_ep, OBJECT, 2),
    CALL(rmr_query, OBJECT, 3),
    CALL(rmr_bind, OBJECT, 9),
    CALL(rmr_free, OBJECT, 1),
    CALL(evd_create, IA, 5),
    CALL(evd_query, OBJECT, 3),
    CALL(evd_modify_cno, OBJECT, 2),
    CALL(evd_enable, OBJECT, 1),
    CALL(evd_disable, OBJECT, 1),
    CALL(evd_set_unwaitable, OBJECT, 1),
    CALL(evd_clear_unwaitable, OBJECT, 1),
    CALL(evd_resize, OBJECT, 2),
    CALL(evd_post_se, OBJECT, 2),
    CALL(evd_dequeue, OBJECT, 2),
    CALL(evd_wait, OBJECT, 5),
    CALL(evd_free, OBJECT, 1),
    CALL(cno_create, IA, 4),
    CALL(cno_fd_create, IA, 3),
    CALL(cno_modify_agent, OBJECT, 3),
    CALL(cno_query, OBJECT, 3),
    CALL(cno_wait, OBJECT, 3),
    CALL(cno_trigger, OBJECT, 2),
    CALL(cno_free, OBJECT, 1),
    CALL(psp_create, IA, 5),
    CALL(psp_create_any, IA, 5),
    CALL(psp_query, OBJECT, 3),
    CALL(psp_free, OBJECT, 1),
    CALL(rsp_create, IA, 5),
    CALL(rsp_query, OBJECT, 3),
    CALL(rsp_free, OBJECT, 1),
    CALL(csp_create, IA, 5),
    CALL(csp_query, OBJECT, 3),
    CALL(csp_free, OBJECT, 1),
    CALL(cr_query, OBJECT, 3),
    CALL(cr_accept, OBJECT, 4),
    CALL(cr_reject, OBJECT, 3),
    CALL(cr_handoff, OBJECT, 2),
    CALL(ep_create, IA, 7),
    CALL(ep_create_with_srq, IA, 8),
    CALL(ep_query, OBJECT, 3),
    CALL(ep_modify, OBJECT, 3),
    CALL(ep_get_status, OBJECT, 4),
    CALL(ep_recv_query, OBJECT, 3),
    CALL(ep_set_watermark, OBJECT, 3),
    CALL(ep_connect, OBJECT, 8),
    CALL(ep_dup_connect, OBJECT, 6),
    CALL(ep_common_connect, OBJECT, 5),
    CALL(ep_disconnect, OBJECT, 2),
    CALL(ep_reset, OBJECT, 1),
    CALL(ep_free, OBJECT, 1),
    CALL(ep_post_send, OBJECT, 5),
    CALL(ep_post_send_with_invalidate, OBJECT, 7),
    CALL(ep_post_recv, OBJECT, 5),
    CALL(ep_post_rdma_read, OBJECT, 6),
    CALL(ep_post_rdma_read_to_rmr, OBJECT, 5),
    CALL(ep_post_rdma_write, OBJECT, 6),
    CALL(srq_create, IA, 4),
    CALL(srq_query, OBJECT, 3),
    CALL(srq_resize, OBJECT, 2),
    CALL(srq_set_lw, OBJECT, 2),
    CALL(srq_post_recv, OBJECT, 4),
    CALL(srq_free, OBJECT, 1),
};

enum { MARK = 0x1234 };

static DAT_PROVIDER table;
static struct object {
    const DAT_PROVIDER *table;
} ia_object = {&table}, other_object = {&table};
static word seen[13];

static DAT_RETURN record(word a, word b, word c, word d, word e, word f, word g, word h, word i,
                         word j, word k, word l, word m)
{
    memcpy(seen, (word[]){a, b, c, d, e, f, g, h, i, j, k, l, m}, sizeof(seen));
    return MARK;
}

static DAT_RETURN make(const struct call *call, DAT_HANDLE handle)
{
    table = (DAT_PROVIDER){0};
    memcpy((char *)&table + call->slot, &(any_call *){record}, sizeof(any_call *));
    any_call *volatile function = (any_call *)call->function;
    return function((word)handle, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12);
}

static void assert_arrives(const struct call *call, DAT_HANDLE given, DAT_HANDLE expected)
{
    ck_assert_msg(make(call, given) == MARK && seen[0] == (word)expected, "%s", call->name);
    for (int i = 1; i < call->words; i++)
        ck_assert_msg((int)seen[i] == i, "word %d of %s", i, call->name);
}

static void assert_refused(const struct call *call, DAT_HANDLE handle)
{
    ck_assert_msg((make(call, handle) & ~DAT_SUBTYPE_MASK) == DAT_ERROR(DAT_INVALID_HANDLE, 0),
                  "%s took %p", call->name, handle);
}

static DAT_RETURN ia_open(DAT_NAME_PTR name, DAT_COUNT length, DAT_EVD_HANDLE *evd,
                          DAT_IA_HANDLE *ia)
{
    (void)name, (void)length, (void)evd;
    *ia = &ia_object;
    return DAT_SUCCESS;
}

static DAT_RETURN ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
    (void)ia, (void)flags;
    return DAT_SUCCESS;
}

/* With no dat.conf line, as a provider that is linked into its program would be. */
static DAT_IA_HANDLE open_recorder(void)
{
    table = (DAT_PROVIDER){.ia_open_func = ia_open,
                           .ia_query_func = (DAT_IA_QUERY_FUNC)(void (*)(void))record};
    dat_registry_add_provider(&table, &(DAT_PROVIDER_INFO){"recorder", 2, 0, DAT_FALSE});
    return must_open("recorder");
}

START_TEST(calls_reach_their_slots)
{
    DAT_IA_HANDLE ia = open_recorder();
    for (const struct call *call = calls; call < calls + COUNT_OF(calls); call++) {
        if (call->first != IA)
            assert_arrives(call, &other_object, &other_object);
        if (call->first != OBJECT) {
            assert_arrives(call, ia, &ia_object);
            assert_arrives(call, &ia_object, &ia_object);
        }
    }
}

START_TEST(null_stale_and_wrong_kind_handles_are_refused)
{
    DAT_IA_HANDLE stale = open_recorder();
    table.ia_close_func = ia_close;
    ck_assert_uint_eq(dat_ia_close(stale, DAT_CLOSE_ABRUPT_FLAG), DAT_SUCCESS);
    DAT_IA_HANDLE ia = open_recorder();

    for (const struct call *call = calls; call < calls + COUNT_OF(calls); call++) {
        assert_refused(call, NULL);
        assert_refused(call, stale);
        assert_refused(call, (DAT_HANDLE)4095);
        if (call->first != ANY)
            assert_refused(call, call->first == IA ? &other_object : ia);
    }
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ia_close(stale, 0)), DAT_INVALID_HANDLE);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ia_close(NULL, 0)), DAT_INVALID_HANDLE);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ia_close(&other_object, 0)), DAT_INVALID_HANDLE);
}

START_TEST(ia_handles_map_both_ways)
{
    DAT_IA_HANDLE ia = open_recorder(), mapped;
    ck_assert_ptr_eq(ia, (DAT_IA_HANDLE)1);
    ck_assert_uint_eq(dats_get_ia_handle(ia, &mapped), DAT_SUCCESS);
    ck_assert_ptr_eq(mapped, &ia_object);
    ck_assert_uint_eq(dats_get_ia_handle(&ia_object, &mapped), DAT_SUCCESS);
    ck_assert_ptr_eq(mapped, ia);
    ck_assert_uint_eq(DAT_GET_TYPE(dats_get_ia_handle(&other_object, &mapped)), DAT_INVALID_HANDLE);
    ck_assert_uint_eq(DAT_GET_TYPE(dats_get_ia_handle(NULL, &mapped)), DAT_INVALID_HANDLE);
}

START_TEST(a_key_registers_once_and_stays_while_open)
{
    DAT_PROVIDER_INFO info = {"recorder", 2, 0, DAT_FALSE};
    DAT_IA_HANDLE ia = open_recorder();
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_add_provider(&table, &info)),
                      DAT_PROVIDER_ALREADY_REGISTERED);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_remove_provider(&table, &info)),
                      DAT_PROVIDER_IN_USE);
    table.ia_close_func = ia_close;
    ck_assert_uint_eq(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG), DAT_SUCCESS);
    ck_assert_uint_eq(dat_registry_remove_provider(&table, &info), DAT_SUCCESS);
    ck_assert_uint_eq(dat_registry_remove_provider(&table, &info), NOT_FOUND);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_add_provider(NULL, &info)), DAT_INVALID_PARAMETER);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_add_provider(&table, NULL)), DAT_INVALID_PARAMETER);
}

TCase *dispatch_tests(void)
{
    TCase *tests = tcase_create("dispatch");
    tcase_add_test(tests, calls_reach_their_slots);
    tcase_add_test(tests, null_stale_and_wrong_kind_handles_are_refused);
    tcase_add_test(tests, ia_handles_map_both_ways);
    tcase_add_test(tests, a_key_registers_once_and_stays_while_open);
    return tests;
}
