/* How the core ends a connection when the device and the connection manager disagree or stay
 * silent. */
#include <sched.h>
#include <stdlib.h>

#include "test/unit/cases.h"
#include "test/unit/scripted.h"

#define OK(call) ck_assert_uint_eq(call, DAT_SUCCESS)

enum { DEPTH = 16, PATIENCE_US = 20000000 };

static DAT_IA_HANDLE ia;
static DAT_EVD_HANDLE completions, connection;
static DAT_EP_HANDLE ep;

static DAT_EVENT next(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    DAT_COUNT more;
    OK(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    return event;
}

static void expect_completion(uint64_t cookie, DAT_DTO_COMPLETION_STATUS status)
{
    const DAT_DTO_COMPLETION_EVENT_DATA data =
        next(completions).event_data.dto_completion_event_data;
    ck_assert_uint_eq(data.user_cookie.as_64, cookie);
    ck_assert_int_eq(data.status, status);
}

static void connect_ep(void)
{
    ia = script_open();
    DAT_PZ_HANDLE pz;
    OK(dat_pz_create(ia, &pz));
    OK(dat_evd_create(ia, SCRIPT_MAX, NULL, DAT_EVD_DTO_FLAG, &completions));
    OK(dat_evd_create(ia, 8, NULL, DAT_EVD_CONNECTION_FLAG, &connection));
    OK(dat_ep_create(ia, pz, completions, completions, connection,
                     &(DAT_EP_ATTR){.max_recv_dtos = DEPTH, .max_request_dtos = DEPTH}, &ep));
    script_connect(ep, connection);
}

static void post_send(uint64_t cookie, DAT_COMPLETION_FLAGS flags)
{
    OK(dat_ep_post_send(ep, 0, NULL, (DAT_DTO_COOKIE){.as_64 = cookie}, flags));
}

static void post_receive(uint64_t cookie)
{
    OK(dat_ep_post_recv(ep, 0, NULL, (DAT_DTO_COOKIE){.as_64 = cookie}, 0));
}

/* Resetting settles whatever was pending, so an event that is not there now never comes. */
static void expect_nothing_more(void)
{
    DAT_EVENT event;
    OK(dat_ep_reset(ep));
    ck_assert_uint_eq(dat_evd_dequeue(connection, &event), DAT_QUEUE_EMPTY);
    ck_assert_uint_eq(dat_evd_dequeue(completions, &event), DAT_QUEUE_EMPTY);
    ck_assert_int_eq(script.errors, 1);
    ck_assert_int_eq(script.releases, 1);
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
}

static void expect_end(DAT_EVENT_NUMBER cause)
{
    ck_assert_int_eq(next(connection).event_number, cause);
}

enum order { POLLED_THEN_CLOSED, CLOSED_THEN_POLLED, NEVER_CLOSED, ORDERS };

static void complete_in_order(enum order order, DAT_DTO_COMPLETION_STATUS status)
{
    connect_ep();
    post_receive(1);
    post_receive(2);
    script_complete(script.receives[0], status);
    if (order == CLOSED_THEN_POLLED)
        script_report(ep, DAPL_CM_PEER_CLOSE);
    expect_completion(1, status);
    if (order == POLLED_THEN_CLOSED)
        script_report(ep, DAPL_CM_PEER_CLOSE);
    expect_completion(2, DAT_DTO_ERR_FLUSHED);
}

static void expect_close_to_wait_for(int request)
{
    ck_assert_int_eq(script.disconnects, 0);
    script_complete(script.requests[request], DAT_DTO_SUCCESS);
    while (script.disconnects == 0)
        sched_yield();
    script_report(ep, DAPL_CM_CLOSED);
    expect_end(DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_nothing_more();
}

START_TEST(a_failed_completion_breaks_once_whenever_the_disconnect_comes)
{
    complete_in_order(_i, DAT_DTO_ERR_LOCAL_LENGTH);
    expect_end(DAT_CONNECTION_EVENT_BROKEN);
    expect_nothing_more();
}
END_TEST

START_TEST(a_flush_is_broken_only_if_no_disconnect_explains_it)
{
    complete_in_order(_i, DAT_DTO_ERR_FLUSHED);
    expect_end(_i == NEVER_CLOSED ? DAT_CONNECTION_EVENT_BROKEN
                                  : DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_nothing_more();
}
END_TEST

START_TEST(a_graceful_close_waits_for_a_suppressed_request_with_no_polling)
{
    connect_ep();
    post_send(1, DAT_COMPLETION_SUPPRESS_FLAG);
    OK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    ck_assert_int_eq(script.request_count, 2);
    expect_close_to_wait_for(1);
}
END_TEST

START_TEST(a_suppressed_request_that_succeeded_is_not_reported_as_flushed)
{
    connect_ep();
    post_send(1, DAT_COMPLETION_SUPPRESS_FLAG);
    post_send(2, DAT_COMPLETION_SUPPRESS_FLAG);
    script_complete(script.requests[1], DAT_DTO_ERR_FLUSHED);
    script_report(ep, DAPL_CM_PEER_CLOSE);
    expect_end(DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_completion(2, DAT_DTO_ERR_FLUSHED);
    expect_nothing_more();
}
END_TEST

START_TEST(a_device_that_never_flushes_cannot_hold_up_the_close)
{
    connect_ep();
    post_send(1, DAT_COMPLETION_SUPPRESS_FLAG);
    post_receive(2);
    OK(dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_end(DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_completion(1, DAT_DTO_ERR_FLUSHED);
    expect_completion(2, DAT_DTO_ERR_FLUSHED);
    expect_nothing_more();
}
END_TEST

START_TEST(a_close_that_is_never_answered_ends_at_its_timeout)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "50", 1);
    connect_ep();
    OK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    expect_end(DAT_CONNECTION_EVENT_DISCONNECTED);
    ck_assert_int_eq(script.disconnects, 1);
    expect_nothing_more();
}
END_TEST

static void overtake_a_send(enum dapl_cm_event report, const char *wait_ms)
{
    setenv("DAPL_LAST_ACK_WAIT_MS", wait_ms, 1);
    setenv("DAPL_CLOSE_TIMEOUT_MS", "600000", 1);
    connect_ep();
    ((struct dapl_object *)ep)->ia->can.end_overtakes_acks = true;
    post_send(1, 0);
    script_report(ep, report);
}

static const struct {
    enum dapl_cm_event report;
    DAT_DTO_COMPLETION_STATUS status;
    DAT_EVENT_NUMBER cause;
} late_completions[] = {
    {DAPL_CM_PEER_CLOSE, DAT_DTO_SUCCESS, DAT_CONNECTION_EVENT_DISCONNECTED},
    {DAPL_CM_PEER_ABORT, DAT_DTO_SUCCESS, DAT_CONNECTION_EVENT_DISCONNECTED},
    {DAPL_CM_BROKEN, DAT_DTO_SUCCESS, DAT_CONNECTION_EVENT_BROKEN},
    {DAPL_CM_PEER_CLOSE, DAT_DTO_ERR_REMOTE_ACCESS, DAT_CONNECTION_EVENT_BROKEN},
    {DAPL_CM_PEER_ABORT, DAT_DTO_ERR_TRANSPORT, DAT_CONNECTION_EVENT_DISCONNECTED},
};

START_TEST(the_peers_end_waits_for_a_completion_that_it_overtook)
{
    overtake_a_send(late_completions[_i].report, "600000");
    script_report(ep, DAPL_CM_BROKEN); /* the first cause still wins */
    ck_assert_int_eq(script.errors, 0);
    script_complete(script.requests[0], late_completions[_i].status);
    expect_end(late_completions[_i].cause);
    expect_completion(1, late_completions[_i].status);
    expect_nothing_more();
}
END_TEST

START_TEST(a_request_that_is_never_acknowledged_does_not_keep_it_waiting)
{
    overtake_a_send(DAPL_CM_PEER_CLOSE, "50");
    if (_i)
        OK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    expect_end(DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_completion(1, DAT_DTO_ERR_FLUSHED);
    expect_nothing_more();
}
END_TEST

START_TEST(an_abrupt_close_does_not_wait_with_it_or_change_its_cause)
{
    overtake_a_send(_i ? DAPL_CM_BROKEN : DAPL_CM_PEER_CLOSE, "600000");
    OK(dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_end(_i ? DAT_CONNECTION_EVENT_BROKEN : DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_completion(1, DAT_DTO_ERR_FLUSHED);
    expect_nothing_more();
}
END_TEST

START_TEST(where_completions_are_local_a_graceful_close_proves_arrival_first)
{
    connect_ep();
    ((struct dapl_object *)ep)->ia->can.local_completions = true;
    post_send(1, 0);
    script_complete(script.requests[0], DAT_DTO_SUCCESS);
    expect_completion(1, DAT_DTO_SUCCESS);
    OK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    ck_assert_int_eq(script.request_count, 2);
    ck_assert_int_eq(script.requests[1]->op, DAPL_OP_MARKER);
    expect_close_to_wait_for(1);
}
END_TEST

START_TEST(a_probe_takes_no_slot_of_the_consumers_and_its_failure_breaks)
{
    connect_ep();
    struct dapl_ia *owner = ((struct dapl_object *)ep)->ia;
    dapl_ia_lock(owner);
    dapl_conn_probe(&script.conn);
    dapl_conn_probe(&script.conn);
    dapl_ia_unlock(owner);
    ck_assert_int_eq(script.request_count, 1);
    for (int i = 0; i < DEPTH; i++)
        post_send(i, 0);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ep_post_send(ep, 0, NULL, (DAT_DTO_COOKIE){0}, 0)),
                      DAT_INSUFFICIENT_RESOURCES);

    script_complete(script.requests[0], DAT_DTO_ERR_TRANSPORT);
    expect_end(DAT_CONNECTION_EVENT_BROKEN);
    for (int i = 0; i < DEPTH; i++)
        expect_completion(i, DAT_DTO_ERR_FLUSHED);
    expect_nothing_more();
}
END_TEST

void add_teardown_tests(Suite *suite)
{
    ADD_LOOP(a_failed_completion_breaks_once_whenever_the_disconnect_comes, ORDERS);
    ADD_LOOP(a_flush_is_broken_only_if_no_disconnect_explains_it, ORDERS);
    ADD(a_graceful_close_waits_for_a_suppressed_request_with_no_polling);
    ADD(a_suppressed_request_that_succeeded_is_not_reported_as_flushed);
    ADD(a_device_that_never_flushes_cannot_hold_up_the_close);
    ADD(a_close_that_is_never_answered_ends_at_its_timeout);
    ADD_LOOP(the_peers_end_waits_for_a_completion_that_it_overtook,
             DAPL_COUNT_OF(late_completions));
    ADD_LOOP(a_request_that_is_never_acknowledged_does_not_keep_it_waiting, 2);
    ADD_LOOP(an_abrupt_close_does_not_wait_with_it_or_change_its_cause, 2);
    ADD(where_completions_are_local_a_graceful_close_proves_arrival_first);
    ADD(a_probe_takes_no_slot_of_the_consumers_and_its_failure_breaks);
}
