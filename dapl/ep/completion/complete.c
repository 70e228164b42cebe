#include "dapl/ep/completion/complete.h"

#include <inttypes.h>

#include "dapl/evd/ring.h"
#include "dapl/util/log.h"

struct description {
    int operation;
    int extension;                    /* a DAT_IB_EXT_TYPE, or PLAIN */
    DAT_EP_COUNTERS arrivals_counter; /* followed by that of their bytes */
};

enum { PLAIN = -1 };

static struct description describe(const struct dapl_ep *ep, enum dapl_op op,
                                   enum dapl_arrival arrival)
{
    switch (op) {
    case DAPL_OP_RECEIVE:
        if (ep->view.datagram)
            return (struct description){DAT_IB_DTO_RECV_UD, DAT_IB_UD_RECV, DCNT_EP_RECV_UD};
        if (arrival == DAPL_ARRIVED_IMMEDIATE)
            return (struct description){DAT_IB_DTO_RECV_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA,
                                        DCNT_EP_RECV_RDMA_IMM};
        return (struct description){arrival == DAPL_ARRIVED_INVALIDATING
                                        ? DAT_DTO_RECEIVE_WITH_INVALIDATE
                                        : DAT_DTO_RECEIVE,
                                    PLAIN, DCNT_EP_RECV};
    case DAPL_OP_SEND_INVALIDATE:
        return (struct description){.operation = DAT_DTO_SEND, .extension = PLAIN};
    case DAPL_OP_WRITE_IMMEDIATE:
        return (struct description){.operation = DAT_IB_DTO_RDMA_WRITE_IMMED,
                                    .extension = DAT_IB_RDMA_WRITE_IMMED};
    case DAPL_OP_FETCH_ADD:
        return (struct description){.operation = DAT_IB_DTO_FETCH_ADD,
                                    .extension = DAT_IB_FETCH_AND_ADD};
    case DAPL_OP_COMPARE_SWAP:
        return (struct description){.operation = DAT_IB_DTO_CMP_SWAP,
                                    .extension = DAT_IB_CMP_AND_SWAP};
    case DAPL_OP_SEND_DATAGRAM:
        return (struct description){.operation = DAT_IB_DTO_SEND_UD, .extension = DAT_IB_UD_SEND};
    default:
        return (struct description){.operation = (int)op, .extension = PLAIN};
    }
}

static void fill(struct dapl_ep *ep, const struct dapl_dto *dto, const struct dapl_outcome *outcome,
                 DAT_EVENT *event)
{
    if (dto->op == DAPL_OP_BIND) {
        event->event_number = DAT_RMR_BIND_COMPLETION_EVENT;
        event->event_data.rmr_completion_event_data =
            (DAT_RMR_BIND_COMPLETION_EVENT_DATA){dto->rmr, dto->cookie, outcome->status};
        return;
    }
    const bool succeeded = outcome->status == DAT_DTO_SUCCESS;
    const bool arrived = succeeded && dto->op == DAPL_OP_RECEIVE;
    const struct description what =
        describe(ep, dto->op, arrived ? outcome->arrival : DAPL_ARRIVED_PLAIN);
    const uint32_t length = arrived ? outcome->length : dto->length;

    DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
    event->event_number = DAT_DTO_COMPLETION_EVENT;
    *data = (DAT_DTO_COMPLETION_EVENT_DATA){.ep_handle = ep,
                                            .user_cookie = dto->cookie,
                                            .status = outcome->status,
                                            .transfered_length = succeeded ? length : 0,
                                            .operation = (DAT_DTOS)what.operation};
    if (what.operation == DAT_DTO_RECEIVE_WITH_INVALIDATE) {
        data->rmr_context = outcome->value;
        dapl_rmr_note_invalidation(ep->object.ia, outcome->value);
    }
    if (what.extension != PLAIN) {
        event->event_number = (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT;
        dapl_event_extend(event, &(DAT_IB_EXTENSION_EVENT_DATA){
                                     .type = (DAT_IB_EXT_TYPE)what.extension,
                                     .status = succeeded ? DAT_OP_SUCCESS : DAT_IB_OP_ERR,
                                     .val.immed.data = arrived ? outcome->value : 0});
    }
    if (arrived) {
        ep->counters[what.arrivals_counter]++;
        ep->counters[what.arrivals_counter + 1] += length;
    }
}

void dapl_ep_flush_at_once(struct dapl_ep *ep, const struct dapl_dto *dto)
{
    DAT_EVENT event = {0};
    fill(ep, dto, &(struct dapl_outcome){.status = DAT_DTO_ERR_FLUSHED}, &event);
    dapl_evd_post(dto->op == DAPL_OP_RECEIVE ? ep->receive_evd : ep->request_evd, &event);
}

static const char *name_of(enum dapl_op op)
{
    static const char *const names[] = {
        [DAPL_OP_SEND] = "a send",
        [DAPL_OP_WRITE] = "an RDMA write",
        [DAPL_OP_READ] = "an RDMA read",
        [DAPL_OP_RECEIVE] = "a receive",
        [DAPL_OP_SEND_INVALIDATE] = "a send",
        [DAPL_OP_WRITE_IMMEDIATE] = "an RDMA write",
        [DAPL_OP_FETCH_ADD] = "a fetch and add",
        [DAPL_OP_COMPARE_SWAP] = "a compare and swap",
        [DAPL_OP_SEND_DATAGRAM] = "a datagram",
        [DAPL_OP_BIND] = "a bind",
    };
    return names[op];
}

static const char *explain(DAT_DTO_COMPLETION_STATUS status)
{
    switch (status) {
    case DAT_DTO_ERR_LOCAL_LENGTH:
        return "the message is longer than its buffer (DAT_DTO_ERR_LOCAL_LENGTH)";
    case DAT_DTO_ERR_LOCAL_PROTECTION:
        return "a local segment is not registered for it (DAT_DTO_ERR_LOCAL_PROTECTION)";
    case DAT_DTO_ERR_LOCAL_EP:
        return "the adapter refused it (DAT_DTO_ERR_LOCAL_EP)";
    case DAT_DTO_ERR_BAD_RESPONSE:
        return "the peer's answer was malformed (DAT_DTO_ERR_BAD_RESPONSE)";
    case DAT_DTO_ERR_REMOTE_ACCESS:
        return "the peer refused its key, range or privilege (DAT_DTO_ERR_REMOTE_ACCESS)";
    case DAT_DTO_ERR_REMOTE_RESPONDER:
        return "the peer could not carry it out (DAT_DTO_ERR_REMOTE_RESPONDER)";
    case DAT_DTO_ERR_RECEIVER_NOT_READY:
        return "the peer had posted no receive (DAT_DTO_ERR_RECEIVER_NOT_READY)";
    case DAT_RMR_OPERATION_FAILED:
        return "the adapter refused it (DAT_RMR_OPERATION_FAILED)";
    default:
        return "the peer did not answer (DAT_DTO_ERR_TRANSPORT)";
    }
}

static DAPL_COLD void note_failure(struct dapl_ep *ep, const struct dapl_dto *dto,
                                   DAT_DTO_COMPLETION_STATUS status)
{
    if (dto->op != DAPL_OP_RECEIVE && !ep->first_failed_end)
        ep->first_failed_end = dto->end;
    /* A connected EP's peer does not change while it has operations outstanding. */
    if (status != DAT_DTO_ERR_FLUSHED && dto->op != DAPL_OP_MARKER &&
        !atomic_exchange(&ep->has_failed, true))
        dapl_error("%s ep %" PRIu64 " (peer %s): %s of %" PRIu32 " bytes failed: %s",
                   ep->object.ia->name, ep->view.number,
                   ep->view.datagram ? "any" : dapl_address_format(&ep->peer.host).text,
                   name_of(dto->op), dto->length, explain(status));

    /* Once the core has stopped the QP, failures are what it expects. */
    if (!ep->stopped)
        dapl_ep_signal(&ep->view, status == DAT_DTO_ERR_FLUSHED     ? DAPL_SIGNAL_FLUSHED
                                  : status == DAT_DTO_ERR_TRANSPORT ? DAPL_SIGNAL_UNANSWERED
                                                                    : DAPL_SIGNAL_FAILED);
}

bool dapl_dto_follows_loss(const struct dapl_dto *dto)
{
    if (dto->flags & DAPL_DTO_SHARED)
        return false;
    struct dapl_ep *ep = dto->ep;
    const struct dapl_queue *queue = dto->queue;
    for (uint64_t i = queue->head; i + 1 < dto->end; i++) {
        if (queue->slots[i & queue->mask].flags & DAPL_DTO_UNREPORTED)
            continue;
        if (!ep->stopped)
            dapl_ep_signal(&ep->view, DAPL_SIGNAL_FAILED);
        return true;
    }
    return false;
}

DAPL_NOINLINE enum dapl_yield
dapl_dto_complete(struct dapl_dto *dto, const struct dapl_outcome *outcome, DAT_EVENT *event)
{
    const uint32_t flags = dto->flags;
    struct dapl_ep *ep = flags & DAPL_DTO_SHARED ? dapl_ep_of(outcome->taker) : dto->ep;
    dapl_assert_locked(
        &(dto->op == DAPL_OP_RECEIVE ? ep->receive_evd : ep->request_evd)->object.lock);
    const bool succeeded = outcome->status == DAT_DTO_SUCCESS;
    const bool is_hidden =
        (flags & DAPL_DTO_MARKER) || (succeeded && (flags & DAPL_DTO_SUPPRESSED));
    if (!is_hidden)
        fill(ep, dto, outcome, event);
    if (!succeeded)
        note_failure(ep, dto, outcome->status);
    else if (ep->unconfirmed)
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_DATA);

    if (flags & DAPL_DTO_SHARED) {
        event->evd_handle = &ep->buffers;
        dapl_ep_check_watermarks(ep, ++ep->buffers.own);
        dapl_srq_give_back(ep->srq, dto);
        return DAPL_YIELD_SHARED_BUFFER;
    }
    atomic_store_explicit(&dto->queue->head, dto->end, memory_order_release);
    if (flags & DAPL_DTO_LAST)
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_PROGRESS);

    if (is_hidden)
        return DAPL_YIELD_NOTHING;
    return succeeded && (flags & DAPL_DTO_QUIET) ? DAPL_YIELD_QUIET_EVENT : DAPL_YIELD_EVENT;
}
