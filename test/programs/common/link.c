#include "test/programs/common/link.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/param.h>

enum { CONNECTION_EVENTS = 4, READ_DEPTH = 16, SPINS_PER_LOOK = 1024, IDLE_NAP_MS = 10 };

/* Longer than any transfer that is being timed to the microsecond. */
static const double YIELD_AFTER_S = 500e-6;

DAT_EP_HANDLE endpoint_create(const struct adapter *adapter, const struct link_shape *shape,
                              DAT_EVD_HANDLE completions, DAT_EVD_HANDLE connection)
{
    const DAT_IA_ATTR *limits = &adapter->attr;
    DAT_COUNT segments = shape->segments;
    DAT_EP_ATTR attr = {
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = limits->max_message_size,
        .max_rdma_size = limits->max_rdma_size,
        .max_recv_dtos = shape->receives,
        .max_request_dtos = shape->requests,
        .max_recv_iov = segments,
        .max_request_iov = segments,
        .max_rdma_read_in = MIN(READ_DEPTH, limits->max_rdma_read_per_ep_in),
        .max_rdma_read_out = MIN(READ_DEPTH, limits->max_rdma_read_per_ep_out),
        .max_rdma_read_iov = MIN(segments, limits->max_iov_segments_per_rdma_read),
        .max_rdma_write_iov = MIN(segments, limits->max_iov_segments_per_rdma_write),
    };
    DAT_EP_HANDLE ep;

    if (segments > limits->max_iov_segments_per_dto)
        fail("this adapter takes at most %d segments", limits->max_iov_segments_per_dto);
    MUST(dat_ep_create, adapter->ia, adapter->pz, completions, completions, connection, &attr, &ep);
    return ep;
}

void link_create(struct link *link, const struct adapter *adapter, const struct link_shape *shape)
{
    *link = (struct link){.polls = shape->polls, .cno = shape->cno};
    MUST(dat_evd_create, adapter->ia, shape->requests + shape->receives, shape->cno,
         DAT_EVD_DTO_FLAG, &link->completions);
    link->connection = adapter_evd(adapter, CONNECTION_EVENTS, DAT_EVD_CONNECTION_FLAG);
    link->ep = endpoint_create(adapter, shape, link->completions, link->connection);
}

void link_free(struct link *link)
{
    MUST(dat_ep_free, link->ep);
    MUST(dat_evd_free, link->completions);
    MUST(dat_evd_free, link->connection);
}

const char *event_name(DAT_EVENT_NUMBER number)
{
    static const char *const names[] = {
        "ESTABLISHED",  "PEER_REJECTED", "NON_PEER_REJECTED", "ACCEPT_COMPLETION_ERROR",
        "DISCONNECTED", "BROKEN",        "TIMED_OUT",         "UNREACHABLE",
    };
    unsigned index = number - DAT_CONNECTION_EVENT_ESTABLISHED;

    if (number == DAT_CONNECTION_REQUEST_EVENT)
        return "a connection request";
    return index < COUNT_OF(names) ? names[index] : "an unknown event";
}

static _Noreturn void time_out(const char *what)
{
    fail("timed out after %u s waiting for %s", program.timeout_s, what);
}

static DAT_TIMEOUT time_limit(bool patient)
{
    return patient ? DAT_TIMEOUT_INFINITE : program.timeout_s * 1000000;
}

DAT_EVENT await_event(DAT_EVD_HANDLE evd, bool patient, const char *what)
{
    DAT_EVENT event;
    DAT_COUNT more;
    DAT_RETURN status;

    do
        status = dat_evd_wait(evd, time_limit(patient), 1, &event, &more);
    while (DAT_GET_TYPE(status) == DAT_INTERRUPTED_CALL);
    if (DAT_GET_TYPE(status) == DAT_TIMEOUT_EXPIRED)
        time_out(what);
    if (status != DAT_SUCCESS)
        fail_call("dat_evd_wait", status);
    return event;
}

DAT_EVENT expect_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
    DAT_EVENT event = await_event(evd, false, event_name(number));

    if (event.event_number != number)
        fail("expected %s, but got %s", event_name(number), event_name(event.event_number));
    return event;
}

void link_await_close(struct link *link)
{
    expect_event(link->connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    link_free(link);
}

static _Noreturn void fail_lost(void)
{
    fail("the connection was lost: the peer failed, or was killed");
}

/* Keeps a busy wait from outlasting its peer, and from starving it where they share a core. */
struct vigil {
    unsigned spins, seconds;
    double began;
};

static void vigil_look(struct vigil *vigil, const struct link *link, const char *what)
{
    double now = seconds_now();
    DAT_EP_STATE state;
    DAT_BOOLEAN idle;

    if (vigil->began == 0)
        vigil->began = now;
    if (now - vigil->began > YIELD_AFTER_S)
        sched_yield();
    if (now - vigil->began < vigil->seconds + 1)
        return;
    vigil->seconds++;
    MUST(dat_ep_get_status, link->ep, &state, &idle, &idle);
    if (state != DAT_EP_STATE_CONNECTED)
        fail_lost();
    if (!link->patient && vigil->seconds >= program.timeout_s)
        time_out(what);
}

static inline void vigil_spin(struct vigil *vigil, const struct link *link, const char *what)
{
    if (++vigil->spins % SPINS_PER_LOOK == 0)
        vigil_look(vigil, link, what);
}

static inline bool dequeue(struct link *link, DAT_EVENT *event)
{
    DAT_RETURN status = dat_evd_dequeue(link->completions, event);

    if (status != DAT_SUCCESS && DAT_GET_TYPE(status) != DAT_QUEUE_EMPTY)
        fail_call("dat_evd_dequeue", status);
    return status == DAT_SUCCESS;
}

static void await_trigger(struct link *link)
{
    DAT_EVD_HANDLE hint;
    DAT_RETURN status = dat_cno_wait(link->cno, time_limit(link->patient), &hint);

    if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY)
        time_out("the CNO");
    if (status != DAT_SUCCESS && DAT_GET_TYPE(status) != DAT_INTERRUPTED_CALL)
        fail_call("dat_cno_wait", status);
}

void link_await_event(struct link *link, DAT_EVENT *event)
{
    struct vigil vigil = {0};

    if (link->polls) {
        while (!dequeue(link, event))
            vigil_spin(&vigil, link, "a completion");
        link->empty_polls += vigil.spins + 1;
    } else if (link->cno) {
        while (!dequeue(link, event))
            await_trigger(link);
    } else {
        *event = await_event(link->completions, link->patient, "a completion");
    }
}

static inline bool holds(const uint8_t *byte, uint8_t value)
{
    return __atomic_load_n(byte, __ATOMIC_ACQUIRE) == value;
}

void link_spin_on(struct link *link, const uint8_t *byte, uint8_t value)
{
    struct vigil vigil = {0};

    while (!holds(byte, value))
        vigil_spin(&vigil, link, "an RDMA write");
}

void link_sleep_on(struct link *link, const uint8_t *byte, uint8_t value)
{
    struct vigil vigil = {0};

    while (!holds(byte, value)) {
        vigil_look(&vigil, link, "an RDMA write");
        sleep_ms(IDLE_NAP_MS);
    }
}

void link_poll_on(struct link *link, const uint8_t *byte, uint8_t value)
{
    struct vigil vigil = {0};
    DAT_EVENT event;

    while (!holds(byte, value)) {
        if (dequeue(link, &event))
            link_count(link, &event);
        vigil_spin(&vigil, link, "an RDMA write");
    }
}

void link_fail_completion(const DAT_EVENT *event)
{
    static const char *const names[] = {
        [DAT_DTO_ERR_LOCAL_LENGTH] = "LOCAL_LENGTH",
        [DAT_DTO_ERR_LOCAL_EP] = "LOCAL_EP",
        [DAT_DTO_ERR_LOCAL_PROTECTION] = "LOCAL_PROTECTION",
        [DAT_DTO_ERR_BAD_RESPONSE] = "BAD_RESPONSE",
        [DAT_DTO_ERR_REMOTE_ACCESS] = "REMOTE_ACCESS",
        [DAT_DTO_ERR_REMOTE_RESPONDER] = "REMOTE_RESPONDER",
        [DAT_DTO_ERR_TRANSPORT] = "TRANSPORT",
        [DAT_DTO_ERR_RECEIVER_NOT_READY] = "RECEIVER_NOT_READY",
        [DAT_DTO_ERR_PARTIAL_PACKET] = "PARTIAL_PACKET",
    };
    const DAT_DTO_COMPLETION_EVENT_DATA *done = &event->event_data.dto_completion_event_data;
    const char *queue = done->user_cookie.as_64 == RECEIVE_COOKIE ? "receive" : "request";
    unsigned status = done->status;

    if (status == DAT_DTO_ERR_FLUSHED)
        fail_lost();
    if (status < COUNT_OF(names))
        fail("a %s completed with DAT_DTO_ERR_%s", queue, names[status]);
    fail("a %s completed with status %u", queue, status);
}

void link_fail_post(enum transfer transfer, DAT_RETURN status)
{
    static const char *const functions[] = {
        [TRANSFER_SEND] = "dat_ep_post_send",
        [TRANSFER_WRITE] = "dat_ep_post_rdma_write",
        [TRANSFER_READ] = "dat_ep_post_rdma_read",
    };

    if (DAT_GET_TYPE(status) == DAT_INVALID_STATE)
        fail_lost();
    fail_call(functions[transfer], status);
}

void link_check_received(const struct link *link, uint64_t bytes)
{
    if (link->received_bytes != bytes)
        fail("%" PRIu64 " messages brought %" PRIu64 " bytes, not %" PRIu64, link->received,
             link->received_bytes, bytes);
}
