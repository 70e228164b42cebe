/* What the core does round a slow device, and with an SRQ, where only a script can hold it still.
 */
#include <pthread.h>
#include <sched.h>

#include "test/unit/cases.h"
#include "test/unit/scripted.h"

#define OK(call) ck_assert_uint_eq(call, DAT_SUCCESS)

static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;

static void open_ia(void)
{
    ia = script_open();
    OK(dat_pz_create(ia, &pz));
}

static DAT_EVD_HANDLE make_evd(DAT_EVD_FLAGS streams)
{
    DAT_EVD_HANDLE evd;
    OK(dat_evd_create(ia, SCRIPT_MAX, NULL, streams, &evd));
    return evd;
}

static void *register_and_free(void *frees)
{
    static char memory[64];
    DAT_LMR_HANDLE lmr;
    OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory},
                      sizeof(memory), pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, NULL, NULL,
                      NULL, NULL));
    if (frees)
        OK(dat_lmr_free(lmr));
    return NULL;
}

static void await_slow_calls(int count)
{
    while (script.slow_calls_begun < count)
        sched_yield();
}

START_TEST(other_calls_go_on_while_memory_is_registered_or_freed)
{
    open_ia();
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, register_and_free, &pz), 0);
    for (int call = 1; call <= 2; call++) {
        await_slow_calls(call);
        OK(dat_evd_free(make_evd(DAT_EVD_DTO_FLAG)));
        ck_assert_uint_eq(DAT_GET_TYPE(dat_pz_free(pz)), DAT_INVALID_STATE);
        script.slow_calls_allowed++;
    }
    pthread_join(thread, NULL);
    OK(dat_pz_free(pz));
    OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
}
END_TEST

static void *allow_once_closing(void *closing)
{
    while (dapl_object_from(closing, DAPL_KIND_IA))
        sched_yield();
    script.slow_calls_allowed = 2;
    return NULL;
}

START_TEST(closing_the_ia_waits_for_a_registration_and_undoes_it)
{
    open_ia();
    pthread_t registering, allowing;
    ck_assert_int_eq(pthread_create(&registering, NULL, register_and_free, NULL), 0);
    await_slow_calls(1);
    ck_assert_int_eq(
        pthread_create(&allowing, NULL, allow_once_closing, ((struct dapl_object *)pz)->ia), 0);
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    ck_assert_int_eq(script.slow_calls_begun, 2);
    pthread_join(registering, NULL);
    pthread_join(allowing, NULL);
}
END_TEST

static DAT_SRQ_HANDLE make_srq(void)
{
    DAT_SRQ_HANDLE srq;
    OK(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){.max_recv_dtos = 8}, &srq));
    return srq;
}

START_TEST(querying_an_srq_polls_each_evd_once_however_many_endpoints_use_it)
{
    open_ia();
    DAT_SRQ_HANDLE srq = make_srq();
    DAT_EVD_HANDLE evds[] = {make_evd(DAT_EVD_DTO_FLAG), make_evd(DAT_EVD_DTO_FLAG)};
    DAT_EP_HANDLE ep;
    for (int i = 0; i < 1000; i++)
        OK(dat_ep_create_with_srq(ia, pz, evds[i % 2], evds[0], NULL, srq, NULL, &ep));
    const int polls = script.polls;
    OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &(DAT_SRQ_PARAM){0}));
    ck_assert_int_eq(script.polls - polls, 2);
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
}
END_TEST

START_TEST(a_hard_watermark_is_passed_even_if_the_consumer_beats_the_progress_thread)
{
    open_ia();
    DAT_SRQ_HANDLE srq = make_srq();
    DAT_EVD_HANDLE completions = make_evd(DAT_EVD_DTO_FLAG),
                   connection = make_evd(DAT_EVD_CONNECTION_FLAG);
    DAT_EP_HANDLE ep;
    OK(dat_ep_create_with_srq(ia, pz, completions, completions, connection, srq, NULL, &ep));
    script_connect(ep, connection);
    OK(dat_ep_set_watermark(ep, DAT_WATERMARK_INFINITE, 2));

    DAT_EVENT event;
    script.is_silent = true;
    for (int i = 0; i < 3; i++) {
        OK(dat_srq_post_recv(srq, 0, NULL, (DAT_DTO_COOKIE){0}));
        script_complete(script.receives[i], DAT_DTO_SUCCESS);
    }
    for (int i = 0; i < 3; i++)
        OK(dat_evd_dequeue(completions, &event));

    OK(dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
    OK(dat_evd_dequeue(connection, &event));
    ck_assert_int_eq(event.event_number, DAT_CONNECTION_EVENT_BROKEN);
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
}
END_TEST

void add_object_tests(Suite *suite)
{
    ADD(other_calls_go_on_while_memory_is_registered_or_freed);
    ADD(closing_the_ia_waits_for_a_registration_and_undoes_it);
    ADD(querying_an_srq_polls_each_evd_once_however_many_endpoints_use_it);
    ADD(a_hard_watermark_is_passed_even_if_the_consumer_beats_the_progress_thread);
}
