/*
 * Posting. The short path takes one segment, with no flags, to an open queue with room; a single
 * comparison with the queue's limit covers the EP's state too. Everything else takes the long path.
 */
#include <errno.h>

#include "dapl/core.h"

/* The first counter of each pair counts posts, and the second, where there is one, their bytes. */
DAPL_INLINE void count_posts(struct dapl_ep *ep, enum dapl_op op, int64_t posts, uint32_t length)
{
    static const uint8_t counters[] = {
        [DAPL_OP_SEND] = DCNT_EP_POST_SEND,
        [DAPL_OP_WRITE] = DCNT_EP_POST_WRITE,
        [DAPL_OP_READ] = DCNT_EP_POST_READ,
        [DAPL_OP_RECEIVE] = DCNT_EP_POST_RECV,
        [DAPL_OP_SEND_INVALIDATE] = DCNT_EP_POST_SEND,
        [DAPL_OP_WRITE_IMMEDIATE] = DCNT_EP_POST_WRITE_IMM,
        [DAPL_OP_FETCH_ADD] = DCNT_EP_POST_FETCH_ADD,
        [DAPL_OP_COMPARE_SWAP] = DCNT_EP_POST_CMP_SWAP,
        [DAPL_OP_SEND_DATAGRAM] = DCNT_EP_POST_SEND_UD,
    };
    ep->counters[counters[op]] += posts;
    if (op != DAPL_OP_FETCH_ADD && op != DAPL_OP_COMPARE_SWAP)
        ep->counters[counters[op] + 1] += posts * length;
}

DAPL_COLD DAT_RETURN dapl_post_error(int error)
{
    switch (error) {
    case 0:
        return DAT_SUCCESS;
    case ENOMEM:
    case ENOSPC:
    case EAGAIN:
        return DAPL_QUEUE_IS_FULL;
    case EINVAL:
    case EFAULT:
        return DAPL_BAD_ARGUMENT(3);
    case EMSGSIZE:
        return DAPL_ERROR(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE);
    case EACCES:
        return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_NO_SUBTYPE);
    case EPERM:
        return DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
    case EOPNOTSUPP:
        return DAPL_UNSUPPORTED;
    default:
        return DAPL_ERROR(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
    }
}

DAPL_INLINE struct dapl_queue *queue_for(struct dapl_ep *ep, enum dapl_op op)
{
    return op == DAPL_OP_RECEIVE ? &ep->receives : &ep->requests;
}

/* Counts it as posted first, so that nothing has to be kept across the device's call. */
DAPL_INLINE int submit(struct dapl_ep *ep, const struct dapl_request *request,
                       DAT_DTO_COOKIE cookie, uint32_t length, uint32_t dto_flags)
{
    struct dapl_queue *queue = queue_for(ep, request->op);
    struct dapl_dto *dto = dapl_queue_stage(queue, request->op, cookie, length, dto_flags);
    queue->tail = dto->end;
    count_posts(ep, request->op, 1, length);
    return request->op == DAPL_OP_RECEIVE ? dapl_tp_post_receive(ep->view.qp, dto, request)
                                          : dapl_tp_post_request(ep->view.qp, dto, request);
}

/* Undoes a submit that failed, unless the flush is to find it, and lets go of the EP. */
static DAPL_COLD DAT_RETURN retract(struct dapl_ep *ep, enum dapl_op op, int error)
{
    if (error == ENOTCONN) {
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_FLUSHED);
        return dapl_object_unlock(&ep->object, DAT_SUCCESS);
    }
    struct dapl_queue *queue = queue_for(ep, op);
    count_posts(ep, op, -1, queue->slots[--queue->tail & queue->mask].length);
    return dapl_object_unlock(&ep->object, dapl_post_error(error));
}

DAT_RETURN dapl_measure(struct dapl_request *request, int max_segments, uint32_t *length)
{
    if (request->segment_count < 0 || request->segment_count > max_segments)
        return DAPL_BAD_ARGUMENT(2);
    if (request->segment_count && !request->segments)
        return DAPL_BAD_ARGUMENT(3);
    uint64_t total = 0;
    for (int i = 0; i < request->segment_count; i++) {
        total += request->segments[i].segment_length;
        request->has_empty_segments |= request->segments[i].segment_length == 0;
    }
    *length = (uint32_t)total;
    return total > UINT32_MAX ? DAPL_ERROR(DAT_LENGTH_ERROR, DAT_INVALID_ARG3) : DAT_SUCCESS;
}

DAT_RETURN dapl_check_flags(DAT_COMPLETION_FLAGS flags, DAT_COMPLETION_FLAGS attribute)
{
    const bool is_bad =
        (flags & ~DAPL_COMPLETION_FLAGS) || (flags & ~attribute & DAT_COMPLETION_UNSIGNALLED_FLAG);
    return is_bad ? DAPL_BAD_ARGUMENT(5) : DAT_SUCCESS;
}

static DAT_RETURN check(const struct dapl_ep *ep, struct dapl_request *request, uint32_t *length)
{
    const bool is_receive = request->op == DAPL_OP_RECEIVE;
    if (!is_receive && ep->view.datagram != (request->op == DAPL_OP_SEND_DATAGRAM))
        return DAPL_BAD_HANDLE(EP);
    if (is_receive && ep->srq)
        return DAPL_BAD_STATE(EP_PROVIDERCONTROL);
    DAT_RETURN status = dapl_measure(
        request, is_receive ? ep->attr.max_recv_iov : ep->attr.max_request_iov, length);
    if (status == DAT_SUCCESS && request->flags)
        status = dapl_check_flags(request->flags, is_receive ? ep->attr.recv_completion_flags
                                                             : ep->attr.request_completion_flags);
    if (status == DAT_SUCCESS && request->op == DAPL_OP_SEND_DATAGRAM &&
        *length > ep->object.ia->can.mtu)
        status = DAPL_ERROR(DAT_LENGTH_ERROR, DAT_INVALID_ARG3);
    return status;
}

static uint32_t shadow_flags(const struct dapl_ep *ep, const struct dapl_request *request)
{
    if (request->op == DAPL_OP_RECEIVE) {
        const bool is_first =
            ep->state < DAPL_EP_CONNECTED && !dapl_queue_outstanding(&ep->receives);
        return (ep->view.datagram ? DAPL_DTO_EXTENDED : 0) | (is_first ? DAPL_DTO_FIRST : 0) |
               (request->flags & DAPL_DTO_QUIET);
    }
    uint32_t flags = request->flags & (DAPL_DTO_SUPPRESSED | DAPL_DTO_QUIET);
    if (request->op > DAPL_OP_RECEIVE)
        flags |= DAPL_DTO_EXTENDED;
    /* Some are reported all the same, or a queue full of suppressed requests would never empty. */
    const bool is_due = ((ep->requests.tail + 1) & (ep->requests.mask >> 2)) == 0;
    if ((flags & DAPL_DTO_SUPPRESSED) && ep->object.ia->can.skips_completions && !is_due &&
        !ep->view.datagram)
        flags |= DAPL_DTO_UNREPORTED;
    return flags;
}

bool dapl_request_has_room(const struct dapl_ep *ep)
{
    const uint64_t head = atomic_load_explicit(&ep->requests.head, memory_order_acquire);
    return ep->requests.tail - head - (head < ep->marker_end) < (uint64_t)ep->attr.max_request_dtos;
}

static bool has_room(const struct dapl_ep *ep, enum dapl_op op)
{
    return op == DAPL_OP_RECEIVE
               ? dapl_queue_outstanding(&ep->receives) < (uint64_t)ep->attr.max_recv_dtos
               : dapl_request_has_room(ep);
}

static bool is_open(const struct dapl_ep *ep, enum dapl_op op)
{
    return op == DAPL_OP_RECEIVE ? dapl_ep_takes_receives(ep) : dapl_ep_takes_requests(ep);
}

static struct dapl_evd *evd_for(const struct dapl_ep *ep, enum dapl_op op)
{
    return op == DAPL_OP_RECEIVE ? ep->receive_evd : ep->request_evd;
}

/* The queue is not the transport's: before a connection a receive is held, and after one all is
 * flushed. */
static DAT_RETURN post_to_closed_queue(struct dapl_ep *ep, struct dapl_request *request,
                                       DAT_DTO_COOKIE cookie)
{
    uint32_t length;
    DAT_RETURN status = check(ep, request, &length);
    if (status != DAT_SUCCESS)
        return status;
    if (ep->state == DAPL_EP_DISCONNECTED) {
        DAT_EVENT event = {0};
        dapl_dto_describe_flush(ep, request->op, cookie, &event);
        dapl_evd_post(evd_for(ep, request->op), &event);
        return DAT_SUCCESS;
    }
    if (request->op != DAPL_OP_RECEIVE)
        return dapl_ep_state_error(ep->state);

    dapl_lock(&ep->object.lock);
    status = DAPL_QUEUE_IS_FULL;
    if (has_room(ep, DAPL_OP_RECEIVE))
        status = dapl_ep_hold_receive(ep,
                                      dapl_queue_stage(&ep->receives, DAPL_OP_RECEIVE, cookie,
                                                       length, shadow_flags(ep, request)),
                                      request);
    if (status == DAT_SUCCESS) {
        ep->receives.tail++;
        count_posts(ep, DAPL_OP_RECEIVE, 1, length);
        dapl_watermark_check(ep, (int64_t)dapl_queue_outstanding(&ep->receives));
    }
    return dapl_object_unlock(&ep->object, status);
}

/* False if the queue turns out to be open after all. */
static DAPL_COLD bool post_under_ia_lock(DAT_EP_HANDLE handle, struct dapl_request *request,
                                         DAT_DTO_COOKIE cookie, DAT_RETURN *status)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    *status = ep ? DAT_SUCCESS : DAPL_BAD_HANDLE(EP);
    if (!ep)
        return true;
    dapl_ep_settle(ep);
    if (ep->view.datagram && ep->state != DAPL_EP_DISCONNECTED)
        *status = ep->pz ? dapl_ep_ensure_qp(ep) : DAPL_BAD_STATE(EP_PZ);
    const bool is_closed = !is_open(ep, request->op);
    if (is_closed && *status == DAT_SUCCESS)
        *status = post_to_closed_queue(ep, request, cookie);
    dapl_ia_unlock(ep->object.ia);
    return is_closed;
}

/* Whether the oldest slot waits for a completion that the consumer has no reason to poll. */
static bool is_held_up_unseen(struct dapl_ep *ep, enum dapl_op op)
{
    if (evd_for(ep, op) == ep->object.ia->discard_evd)
        return true;
    const struct dapl_queue *queue = queue_for(ep, op);
    return op != DAPL_OP_RECEIVE && (queue->slots[queue->head & queue->mask].flags &
                                     (DAPL_DTO_SUPPRESSED | DAPL_DTO_MARKER));
}

DAPL_NOINLINE DAPL_HOT DAT_RETURN dapl_post(DAT_EP_HANDLE handle, struct dapl_request *request,
                                            DAT_DTO_COOKIE cookie)
{
    struct dapl_ep *ep = handle;
    for (bool reaped = false;;) {
        dapl_lock(&ep->object.lock);
        if (!dapl_object_is(&ep->object, DAPL_KIND_EP))
            return dapl_object_unlock(&ep->object, DAPL_BAD_HANDLE(EP));
        dapl_lock_set_short_path(&ep->object.lock, !ep->stopped && !ep->view.datagram);
        DAT_RETURN status;
        if (unlikely(!is_open(ep, request->op))) {
            dapl_unlock(&ep->object.lock);
            if (post_under_ia_lock(ep, request, cookie, &status))
                return status;
            continue;
        }
        uint32_t length;
        status = check(ep, request, &length);
        if (status != DAT_SUCCESS)
            return dapl_object_unlock(&ep->object, status);
        if (likely(has_room(ep, request->op))) {
            if (request->op == DAPL_OP_RECEIVE)
                dapl_watermark_check(ep, (int64_t)dapl_queue_outstanding(&ep->receives) + 1);
            const int error = submit(ep, request, cookie, length, shadow_flags(ep, request));
            return error ? retract(ep, request->op, error)
                         : dapl_object_unlock(&ep->object, DAT_SUCCESS);
        }
        if (reaped || !is_held_up_unseen(ep, request->op))
            return dapl_object_unlock(&ep->object, DAPL_QUEUE_IS_FULL);
        struct dapl_evd *evd = evd_for(ep, request->op);
        dapl_unlock(&ep->object.lock);
        dapl_evd_collect(evd);
        reaped = true;
    }
}

DAT_RETURN dapl_post_rdma(DAT_EP_HANDLE handle, struct dapl_request *request,
                          const DAT_RMR_TRIPLET *remote, DAT_DTO_COOKIE cookie)
{
    if (!remote)
        return dapl_object_from(handle, DAPL_KIND_EP) ? DAPL_BAD_ARGUMENT(5) : DAPL_BAD_HANDLE(EP);
    request->remote_address = remote->virtual_address;
    request->remote_key = remote->rmr_context;
    return dapl_post(handle, request, cookie);
}

DAPL_INLINE bool is_below_limit(struct dapl_queue *queue)
{
    if (likely(queue->tail < queue->room_end))
        return true;
    queue->room_end = atomic_load_explicit(&queue->head, memory_order_acquire) + queue->limit;
    return queue->tail < queue->room_end;
}

DAPL_INLINE bool enter_short_path(struct dapl_ep *ep, enum dapl_op op, DAT_COUNT count,
                                  const DAT_LMR_TRIPLET *segments, DAT_COMPLETION_FLAGS flags)
{
    if (unlikely((((unsigned)count - 1) | flags) != 0) ||
        !dapl_lock_short_path(&ep->object.lock, DAPL_RANK_EP))
        return false;
    if (likely(segments && is_below_limit(queue_for(ep, op)) && segments->segment_length))
        return true;
    dapl_unlock(&ep->object.lock);
    return false;
}

DAPL_INLINE DAT_RETURN leave_short_path(struct dapl_ep *ep, const struct dapl_request *request,
                                        DAT_DTO_COOKIE cookie)
{
    const int error = submit(ep, request, cookie, request->segments->segment_length, 0);
    if (unlikely(error))
        return retract(ep, request->op, error);
    dapl_unlock(&ep->object.lock);
    return DAT_SUCCESS;
}

/* These two build the request out of line, so that the short path keeps its own in registers. */
static DAPL_NOINLINE DAT_RETURN post_message_long(DAT_EP_HANDLE ep, DAT_COUNT count,
                                                  const DAT_LMR_TRIPLET *segments,
                                                  DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags,
                                                  enum dapl_op op)
{
    return dapl_post(ep,
                     &(struct dapl_request){
                         .op = op, .flags = flags, .segment_count = count, .segments = segments},
                     cookie);
}

static DAPL_NOINLINE DAT_RETURN post_rdma_long(DAT_EP_HANDLE ep, DAT_COUNT count,
                                               const DAT_LMR_TRIPLET *segments,
                                               DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                               DAT_COMPLETION_FLAGS flags, enum dapl_op op)
{
    return dapl_post_rdma(
        ep,
        &(struct dapl_request){
            .op = op, .flags = flags, .segment_count = count, .segments = segments},
        remote, cookie);
}

DAPL_INLINE DAT_RETURN post_message(struct dapl_ep *ep, DAT_COUNT count,
                                    const DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                    DAT_COMPLETION_FLAGS flags, enum dapl_op op)
{
    if (!enter_short_path(ep, op, count, segments, flags))
        return post_message_long(ep, count, segments, cookie, flags, op);
    const struct dapl_request request = {.op = op, .segment_count = 1, .segments = segments};
    return leave_short_path(ep, &request, cookie);
}

DAPL_INLINE DAT_RETURN post_rdma(struct dapl_ep *ep, DAT_COUNT count,
                                 const DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                 const DAT_RMR_TRIPLET *remote, DAT_COMPLETION_FLAGS flags,
                                 enum dapl_op op)
{
    if (unlikely(!remote) || !enter_short_path(ep, op, count, segments, flags))
        return post_rdma_long(ep, count, segments, cookie, remote, flags, op);
    const struct dapl_request request = {.op = op,
                                         .segment_count = 1,
                                         .segments = segments,
                                         .remote_address = remote->virtual_address,
                                         .remote_key = remote->rmr_context};
    return leave_short_path(ep, &request, cookie);
}

DAPL_HOT DAT_RETURN dapl_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                      DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    return post_message(ep, count, segments, cookie, flags, DAPL_OP_SEND);
}

DAPL_HOT DAT_RETURN dapl_ep_post_recv(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                      DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    return post_message(ep, count, segments, cookie, flags, DAPL_OP_RECEIVE);
}

DAPL_HOT DAT_RETURN dapl_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count,
                                            DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                            const DAT_RMR_TRIPLET *remote,
                                            DAT_COMPLETION_FLAGS flags)
{
    return post_rdma(ep, count, segments, cookie, remote, flags, DAPL_OP_WRITE);
}

DAPL_HOT DAT_RETURN dapl_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count,
                                           DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                           const DAT_RMR_TRIPLET *remote,
                                           DAT_COMPLETION_FLAGS flags)
{
    return post_rdma(ep, count, segments, cookie, remote, flags, DAPL_OP_READ);
}

DAT_RETURN dapl_ep_post_send_with_invalidate(DAT_EP_HANDLE handle, DAT_COUNT count,
                                             DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                             DAT_COMPLETION_FLAGS flags, DAT_BOOLEAN invalidate,
                                             DAT_RMR_CONTEXT key)
{
    const struct dapl_ep *ep = dapl_object_from(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    if (invalidate && !ep->object.ia->can.ep_windows)
        return DAPL_UNSUPPORTED;
    struct dapl_request request = {.op = invalidate ? DAPL_OP_SEND_INVALIDATE : DAPL_OP_SEND,
                                   .flags = flags,
                                   .segment_count = count,
                                   .segments = segments,
                                   .remote_key = key};
    return dapl_post(handle, &request, cookie);
}

DAT_RETURN dapl_ep_post_rdma_read_to_rmr(DAT_EP_HANDLE handle, const DAT_RMR_TRIPLET *sink,
                                         DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                         DAT_COMPLETION_FLAGS flags)
{
    const struct dapl_ep *ep = dapl_object_from(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    DAT_LMR_TRIPLET segment;
    const DAT_RETURN status = sink ? dapl_rmr_as_sink(ep, sink, &segment) : DAPL_BAD_ARGUMENT(2);
    return status == DAT_SUCCESS
               ? post_rdma_long(handle, 1, &segment, cookie, remote, flags, DAPL_OP_READ)
               : status;
}
