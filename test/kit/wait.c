#define KIT_SOURCE
#include "test/kit/kit.h"

#include <sched.h>
#include <time.h>

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
}

static DAT_EVENT wait_for(DAT_EVD_HANDLE evd, const char *what)
{
    DAT_EVENT event;
    DAT_COUNT more;
    DAT_RETURN result;
    memset(&event, 0xee, sizeof event);
    do
        result = dat_evd_wait(evd, options.limit, 1, &event, &more);
    while (DAT_GET_TYPE(result) == DAT_INTERRUPTED_CALL);
    if (result != DAT_SUCCESS)
        FAIL("waiting for %s gave %s", what, return_name(result));
    EQUAL(event.evd_handle, evd);
    return event;
}

DAT_EVENT next_event(DAT_EVD_HANDLE evd)
{
    return wait_for(evd, "an event");
}

DAT_EVENT poll_event(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    DAT_RETURN result;
    double give_up = seconds_now() + 1e-6 * options.limit;
    while ((result = dat_evd_dequeue(evd, &event)) == DAT_QUEUE_EMPTY && seconds_now() < give_up)
        sched_yield();
    if (result != DAT_SUCCESS)
        FAIL("polling for an event gave %s", return_name(result));
    EQUAL(event.evd_handle, evd);
    return event;
}

DAT_EVENT expect_event(DAT_EVD_HANDLE evd, int number)
{
    DAT_EVENT event = wait_for(evd, event_name(number));
    if ((int)event.event_number != number)
        FAIL("got %s, not %s", event_name(event.event_number), event_name(number));
    return event;
}

static void expect_no_event(DAT_RETURN result, DAT_RETURN_TYPE wanted, const DAT_EVENT *event)
{
    if (result == DAT_SUCCESS && event->event_number == DAT_DTO_COMPLETION_EVENT)
        FAIL("unexpected completion of %llu with status %d",
             (unsigned long long)DTO(*event).user_cookie.as_64, DTO(*event).status);
    if (result == DAT_SUCCESS)
        FAIL("unexpected %s", event_name(event->event_number));
    check_return("looking at an empty EVD", result, wanted);
}

void expect_empty(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    expect_no_event(dat_evd_dequeue(evd, &event), DAT_QUEUE_EMPTY, &event);
}

void expect_quiet(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    DAT_COUNT more;
    expect_no_event(dat_evd_wait(evd, MOMENT, 1, &event, &more), DAT_TIMEOUT_EXPIRED, &event);
}

static DAT_EVENT next_completion(DAT_EVD_HANDLE evd, uint64_t cookie)
{
    char what[64];
    snprintf(what, sizeof what, "the completion of %llu", (unsigned long long)cookie);
    DAT_EVENT event = wait_for(evd, what);
    if (event.event_number != DAT_DTO_COMPLETION_EVENT &&
        (int)event.event_number != DAT_IB_DTO_EVENT)
        FAIL("got %s, not %s", event_name(event.event_number), what);
    EQUAL(DTO(event).user_cookie.as_64, cookie);
    return event;
}

DAT_EVENT expect_completion(DAT_EVD_HANDLE evd, uint64_t cookie, DAT_DTO_COMPLETION_STATUS status)
{
    DAT_EVENT event = next_completion(evd, cookie);
    if (DTO(event).status != status)
        FAIL("%llu completed with status %d, not %d", (unsigned long long)cookie, DTO(event).status,
             status);
    return event;
}

void expect_done(DAT_EVD_HANDLE evd, uint64_t cookie, DAT_DTOS operation, size_t length)
{
    DAT_EVENT event = expect_completion(evd, cookie, DAT_DTO_SUCCESS);
    EQUAL(event.event_number, DAT_DTO_COMPLETION_EVENT);
    EQUAL(DTO(event).operation, operation);
    EQUAL(DTO(event).transfered_length, length);
}

DAT_IB_EXTENSION_EVENT_DATA extension_of(const DAT_EVENT *event)
{
    DAT_IB_EXTENSION_EVENT_DATA data;
    memcpy(&data, event->event_extension_data, sizeof data);
    return data;
}

DAT_IB_EXTENSION_EVENT_DATA expect_extended(DAT_EVD_HANDLE evd, uint64_t cookie,
                                            DAT_IB_EXT_TYPE type, DAT_IB_DTOS operation,
                                            size_t length)
{
    DAT_EVENT event = expect_completion(evd, cookie, DAT_DTO_SUCCESS);
    DAT_IB_EXTENSION_EVENT_DATA data = extension_of(&event);
    EQUAL(event.event_number, DAT_IB_DTO_EVENT);
    EQUAL(DTO(event).operation, operation);
    EQUAL(DTO(event).transfered_length, length);
    EQUAL(data.type, type);
    EQUAL(data.status, DAT_OP_SUCCESS);
    return data;
}

void expect_flushed(DAT_EVD_HANDLE evd, uint64_t first, int count)
{
    for (int i = 0; i < count; i++)
        expect_completion(evd, first + i, DAT_DTO_ERR_FLUSHED);
    expect_empty(evd);
}

int expect_settled(DAT_EVD_HANDLE evd, uint64_t first, int count)
{
    int successes = 0;
    for (int i = 0; i < count; i++)
        if (DTO(next_completion(evd, first + i)).status == DAT_DTO_SUCCESS && successes++ != i)
            FAIL("operation %d succeeded after one had failed", i);
    expect_empty(evd);
    return successes;
}

void expect_state(const struct end *end, DAT_EP_STATE state)
{
    DAT_EP_STATE endpoint_state;
    OK(dat_ep_get_status(end->ep, &endpoint_state, NULL, NULL));
    EQUAL(endpoint_state, state);
}

DAT_EVENT expect_established(const struct end *end)
{
    DAT_EVENT event = expect_event(end->connection, ESTABLISHED);
    EQUAL(CONNECTION(event).ep_handle, end->ep);
    return event;
}

static DAT_EVENT_NUMBER check_ended(const struct end *end, const DAT_EVENT *event)
{
    if (event->event_number <= ESTABLISHED ||
        event->event_number > DAT_CONNECTION_EVENT_UNREACHABLE)
        FAIL("got %s, which ends no connection", event_name(event->event_number));
    EQUAL(CONNECTION(*event).ep_handle, end->ep);
    expect_state(end, DAT_EP_STATE_DISCONNECTED);
    expect_empty(end->connection);
    return event->event_number;
}

DAT_EVENT expect_end(const struct end *end, DAT_EVENT_NUMBER why)
{
    DAT_EVENT event = expect_event(end->connection, why);
    check_ended(end, &event);
    return event;
}

DAT_EVENT_NUMBER expect_loss(const struct end *end)
{
    DAT_EVENT event = wait_for(end->connection, "the end of the connection");
    if (event.event_number != DISCONNECTED && event.event_number != BROKEN)
        FAIL("got %s, not DISCONNECTED or BROKEN", event_name(event.event_number));
    return check_ended(end, &event);
}

DAT_EVENT_NUMBER expect_any_end(const struct end *end)
{
    DAT_EVENT event = wait_for(end->connection, "a connection event");
    if (event.event_number == ESTABLISHED)
        event = wait_for(end->connection, "the end of the connection");
    return check_ended(end, &event);
}
