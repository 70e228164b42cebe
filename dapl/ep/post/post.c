/*
 * A post has two paths. The short one is for the thread that the EP's lock is biased towards, and
 * takes no empty segment and no flag but suppression. A single comparison with the queue's limit
 * covers the EP's state too. The long one takes anything, in any state.
 */
#include "dapl/ep/post/post.h"

#include <errno.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/completion/complete.h"
#include "dapl/ep/completion/queues.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/ep/post/request.h"
#include "dapl/evd/ring.h"

/* The first counter of each pair counts posts, and the second, where there is one, their bytes. */
DAPL_INLINE void count_posts(struct dapl_ep *ep, enum dapl_op op, int64_t posts, uint64_t length)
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

DAPL_INLINE struct dapl_queue *queue_for(struct dapl_ep *ep, enum dapl_op op)
{
    return op == DAPL_OP_RECEIVE ? &ep->receives : &ep->requests;
}

/* Counts it as posted first, so that nothing has to be kept across the device's call. */
DAPL_INLINE struct dapl_dto *record(struct dapl_ep *ep, uint64_t tail, enum dapl_op op,
                                    DAT_DTO_COOKIE cookie, uint64_t length, uint32_t dto_flags)
{
    struct dapl_queue *queue = queue_for(ep, op);
    count_posts(ep, op, 1, length);
    struct dapl_dto *dto =
        dapl_queue_stage_at(queue, tail, op, cookie, (uint32_t)length, dto_flags);
    queue->tail = dto->end;
    return dto;
}

DAPL_INLINE int submit(struct dapl_ep *ep, struct dapl_dto *dto, const struct dapl_request *request)
{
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

static DAT_RETURN check(const struct dapl_ep *ep, struct dapl_request *request, uint32_t *length)
{
    const bool is_receive = request->op == DAPL_OP_RECEIVE;
    if (!is_receive && ep->view.datagram != (request->op == DAPL_OP_SEND_DATAGRAM))
        return DAPL_BAD_HANDLE(EP);
    if (is_receive && ep->srq)
        return DAPL_BAD_STATE(EP_PROVIDERCONTROL);
    DAT_RETURN status = dapl_request_measure(
        request, is_receive ? ep->attr.max_recv_iov : ep->attr.max_request_iov, length);
    if (status == DAT_SUCCESS && request->flags)
        status = dapl_check_flags(request->flags, is_receive ? ep->attr.recv_completion_flags
                                                             : ep->attr.request_completion_flags);
    if (status == DAT_SUCCESS && request->op == DAPL_OP_SEND_DATAGRAM &&
        *length > ep->object.ia->can.mtu)
        status = DAPL_ERROR(DAT_LENGTH_ERROR, DAT_INVALID_ARG3);
    return status;
}

/* Whether the next request, if it is suppressed, need not be reported. */
DAPL_INLINE bool may_go_unreported(const struct dapl_ep *ep, uint64_t tail)
{
    return ((tail + 1) & ep->unreported_mask) != 0;
}

DAPL_INLINE uint32_t suppression(const struct dapl_ep *ep)
{
    return DAPL_DTO_SUPPRESSED |
           (may_go_unreported(ep, ep->requests.tail) ? DAPL_DTO_UNREPORTED : 0);
}

static uint32_t shadow_flags(const struct dapl_ep *ep, const struct dapl_request *request)
{
    const uint32_t quiet = request->flags & DAPL_DTO_QUIET;
    if (ep->view.datagram)
        return quiet | DAPL_DTO_EXTENDED |
               (request->op == DAPL_OP_RECEIVE ? 0 : request->flags & DAPL_DTO_SUPPRESSED);
    if (request->op == DAPL_OP_RECEIVE) {
        const bool is_first =
            dapl_ep_is(ep, DAPL_EP_NOT_ESTABLISHED) && !dapl_queue_outstanding(&ep->receives);
        return quiet | (is_first ? DAPL_DTO_FIRST : 0);
    }
    return quiet | (request->op > DAPL_OP_RECEIVE ? DAPL_DTO_EXTENDED : 0) |
           (request->flags & DAPL_DTO_SUPPRESSED ? suppression(ep) : 0);
}

bool dapl_ep_has_room(struct dapl_ep *ep, enum dapl_op op)
{
    dapl_assert_locked(&ep->object.lock);
    const bool is_receive = op == DAPL_OP_RECEIVE;
    struct dapl_queue *queue = queue_for(ep, op);
    const uint64_t head = atomic_load_explicit(&queue->head, memory_order_acquire);
    const uint32_t wanted = queue->tail - head - (!is_receive && head < ep->marker_end) + 1;
    const uint32_t room = dapl_ep_room(ep, is_receive, wanted);
    if (queue->limit && wanted <= room)
        queue->limit = room;
    return wanted <= room;
}

static struct dapl_evd *evd_for(const struct dapl_ep *ep, enum dapl_op op)
{
    return op == DAPL_OP_RECEIVE ? ep->receive_evd : ep->request_evd;
}

/* Before a connection a receive waits in the core, and after one everything is flushed. */
static DAT_RETURN post_to_closed_queue(struct dapl_ep *ep, struct dapl_request *request,
                                       DAT_DTO_COOKIE cookie)
{
    uint32_t length;
    DAT_RETURN status = check(ep, request, &length);
    if (status != DAT_SUCCESS)
        return status;
    if (dapl_ep_is(ep, DAPL_EP_FLUSHES_POSTS)) {
        dapl_ep_flush_at_once(ep, &(struct dapl_dto){.op = request->op, .cookie = cookie});
        return DAT_SUCCESS;
    }
    if (request->op != DAPL_OP_RECEIVE)
        return dapl_ep_state_error(ep->state);

    dapl_lock(&ep->object.lock);
    status = DAPL_QUEUE_IS_FULL;
    if (dapl_ep_has_room(ep, DAPL_OP_RECEIVE))
        status = dapl_ep_keep_early_receive(ep,
                                            dapl_queue_stage(&ep->receives, DAPL_OP_RECEIVE, cookie,
                                                             length, shadow_flags(ep, request)),
                                            request);
    if (status == DAT_SUCCESS) {
        ep->receives.tail++;
        count_posts(ep, DAPL_OP_RECEIVE, 1, length);
        dapl_ep_check_watermarks(ep, (int64_t)dapl_queue_outstanding(&ep->receives));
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
    dapl_ep_prepare_for_use(ep);
    /* A datagram EP is at work from the start, but dat_ep_modify may have left it with no QP. */
    if (dapl_ep_is(ep, DAPL_EP_MAY_POST))
        *status = ep->pz ? dapl_ep_ensure_qp(ep) : DAPL_BAD_STATE(EP_PZ);
    const bool is_closed = !dapl_ep_takes(ep, request->op);
    if (is_closed && *status == DAT_SUCCESS)
        *status = post_to_closed_queue(ep, request, cookie);
    dapl_ia_unlock(ep->object.ia);
    return is_closed;
}

/* Whether the oldest slot waits for a completion that the consumer has no reason to poll. */
static bool waits_for_unseen_completion(struct dapl_ep *ep, enum dapl_op op)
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
        dapl_lock_set_short_path(&ep->object.lock, !ep->stopped);
        DAT_RETURN status;
        if (unlikely(!dapl_ep_takes(ep, request->op))) {
            dapl_unlock(&ep->object.lock);
            if (post_under_ia_lock(ep, request, cookie, &status))
                return status;
            continue;
        }
        uint32_t length;
        status = check(ep, request, &length);
        if (status != DAT_SUCCESS)
            return dapl_object_unlock(&ep->object, status);
        if (likely(dapl_ep_has_room(ep, request->op))) {
            if (request->op == DAPL_OP_RECEIVE)
                dapl_ep_check_watermarks(ep, (int64_t)dapl_queue_outstanding(&ep->receives) + 1);
            struct dapl_dto *dto = record(ep, queue_for(ep, request->op)->tail, request->op, cookie,
                                          length, shadow_flags(ep, request));
            const int error = submit(ep, dto, request);
            return error ? retract(ep, request->op, error)
                         : dapl_object_unlock(&ep->object, DAT_SUCCESS);
        }
        if (reaped || !waits_for_unseen_completion(ep, request->op))
            return dapl_object_unlock(&ep->object, DAPL_QUEUE_IS_FULL);
        struct dapl_evd *evd = evd_for(ep, request->op);
        dapl_unlock(&ep->object.lock);
        dapl_evd_collect(evd);
        reaped = true;
    }
}

static DAPL_COLD DAT_RETURN no_remote(DAT_EP_HANDLE handle)
{
    return dapl_object_from(handle, DAPL_KIND_EP) ? DAPL_BAD_ARGUMENT(5) : DAPL_BAD_HANDLE(EP);
}

DAT_RETURN dapl_post_rdma(DAT_EP_HANDLE handle, struct dapl_request *request,
                          const DAT_RMR_TRIPLET *remote, DAT_DTO_COOKIE cookie)
{
    if (!remote)
        return no_remote(handle);
    request->remote_address = remote->virtual_address;
    request->remote_key = remote->rmr_context;
    return dapl_post(handle, request, cookie);
}

DAPL_INLINE bool is_below_limit(struct dapl_queue *queue, uint64_t tail)
{
    if (likely(tail < queue->room_end))
        return true;
    queue->room_end = atomic_load_explicit(&queue->head, memory_order_acquire) + queue->limit;
    return tail < queue->room_end;
}

/* The length of several segments, if none is empty and all is within bounds; otherwise 0. */
DAPL_INLINE uint32_t plain_length(const struct dapl_ep *ep, enum dapl_op op, DAT_COUNT count,
                                  const DAT_LMR_TRIPLET *segments)
{
    const int most = op == DAPL_OP_RECEIVE ? ep->attr.max_recv_iov : ep->attr.max_request_iov;
    if (unlikely((unsigned)count - 1 >= (unsigned)most))
        return 0;
    /* A sum that does not grow has met an empty segment, or has wrapped round. */
    if (likely(count == 2)) {
        const uint32_t first = segments[0].segment_length,
                       both = first + segments[1].segment_length;
        return likely(first && both > first) ? both : 0;
    }
    const DAT_LMR_TRIPLET *segment = segments + (unsigned)count;
    uint32_t total = 0;
    do {
        const uint32_t shorter = total;
        total += (--segment)->segment_length;
        if (unlikely(total <= shorter))
            return 0;
    } while (segment != segments);
    return total;
}

DAPL_INLINE struct dapl_request describe(enum dapl_op op, DAT_COUNT count,
                                         const DAT_LMR_TRIPLET *segments,
                                         const DAT_RMR_TRIPLET *remote, DAT_COMPLETION_FLAGS flags)
{
    const bool is_rdma = op == DAPL_OP_WRITE || op == DAPL_OP_READ;
    return (struct dapl_request){.op = op,
                                 .flags = flags,
                                 .segment_count = count,
                                 .segments = segments,
                                 .remote_address = is_rdma ? remote->virtual_address : 0,
                                 .remote_key = is_rdma ? remote->rmr_context : 0};
}

DAPL_INLINE DAT_RETURN submit_and_leave(struct dapl_ep *ep, uint64_t tail, DAT_COUNT count,
                                        const DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                        const DAT_RMR_TRIPLET *remote, enum dapl_op op,
                                        uint32_t length, uint32_t dto_flags)
{
    /* Or the compiler loads for all the shapes at once, and runs out of registers. */
    atomic_signal_fence(memory_order_seq_cst);
    struct dapl_dto *dto = record(ep, tail, op, cookie, length, dto_flags);
    /* No transport looks at the flag for suppression. */
    struct dapl_request request = describe(op, count, segments, remote, 0);
    request.ep = &ep->view;
    const int error = submit(ep, dto, &request);
    if (unlikely(error))
        return retract(ep, op, error);
    dapl_unlock(&ep->object.lock);
    return DAT_SUCCESS;
}

DAPL_INLINE bool decline(struct dapl_ep *ep)
{
    dapl_unlock(&ep->object.lock);
    return false;
}

/* Each case is written out, so that the transport's part is folded for it. */
DAPL_INLINE bool submit_if_plain(struct dapl_ep *ep, uint64_t tail, DAT_COUNT count,
                                 const DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                 const DAT_RMR_TRIPLET *remote, DAT_COMPLETION_FLAGS flags,
                                 enum dapl_op op, uint32_t length, DAT_RETURN *status)
{
    if (unlikely(!length))
        return decline(ep);
    if (likely(!flags))
        *status = submit_and_leave(ep, tail, count, segments, cookie, remote, op, length, 0);
    else if (op == DAPL_OP_RECEIVE || unlikely(flags != DAT_COMPLETION_SUPPRESS_FLAG))
        return decline(ep);
    else if (likely(may_go_unreported(ep, tail)))
        *status = submit_and_leave(ep, tail, count, segments, cookie, remote, op, length,
                                   DAPL_DTO_SUPPRESSED | DAPL_DTO_UNREPORTED);
    else
        *status = submit_and_leave(ep, tail, count, segments, cookie, remote, op, length,
                                   DAPL_DTO_SUPPRESSED);
    return true;
}

/* False if the post is not for it. */
DAPL_INLINE bool short_path(struct dapl_ep *ep, DAT_COUNT count, const DAT_LMR_TRIPLET *segments,
                            DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                            DAT_COMPLETION_FLAGS flags, enum dapl_op op, DAT_RETURN *status)
{
    if (unlikely(!dapl_lock_short_path(&ep->object.lock, DAPL_RANK_EP)))
        return false;
    struct dapl_queue *queue = queue_for(ep, op);
    const uint64_t tail = queue->tail;
    if (unlikely(!segments) || unlikely(!is_below_limit(queue, tail)))
        return decline(ep);
    if (likely(count == 1))
        return submit_if_plain(ep, tail, 1, segments, cookie, remote, flags, op,
                               segments->segment_length, status);
    return submit_if_plain(ep, tail, count, segments, cookie, remote, flags, op,
                           plain_length(ep, op, count, segments), status);
}

/* These two are out of line, so that the short path keeps its request in registers. */
static DAPL_NOINLINE DAT_RETURN message_by_long_path(DAT_EP_HANDLE ep, DAT_COUNT count,
                                                     const DAT_LMR_TRIPLET *segments,
                                                     DAT_DTO_COOKIE cookie,
                                                     DAT_COMPLETION_FLAGS flags, enum dapl_op op)
{
    struct dapl_request request = {
        .op = op, .flags = flags, .segment_count = count, .segments = segments};
    return dapl_post(ep, &request, cookie);
}

/* The operation comes with the flags, since a seventh argument would rule out a tail call. */
static DAPL_NOINLINE DAT_RETURN rdma_by_long_path(DAT_EP_HANDLE ep, DAT_COUNT count,
                                                  const DAT_LMR_TRIPLET *segments,
                                                  DAT_DTO_COOKIE cookie,
                                                  const DAT_RMR_TRIPLET *remote,
                                                  uint64_t op_and_flags)
{
    struct dapl_request request = describe((enum dapl_op)(op_and_flags >> 32), count, segments,
                                           remote, (DAT_COMPLETION_FLAGS)(uint32_t)op_and_flags);
    return dapl_post(ep, &request, cookie);
}

DAPL_INLINE DAT_RETURN post_message(struct dapl_ep *ep, DAT_COUNT count,
                                    const DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                    DAT_COMPLETION_FLAGS flags, enum dapl_op op)
{
    DAT_RETURN status;
    return short_path(ep, count, segments, cookie, NULL, flags, op, &status)
               ? status
               : message_by_long_path(ep, count, segments, cookie, flags, op);
}

DAPL_INLINE DAT_RETURN post_rdma(struct dapl_ep *ep, DAT_COUNT count,
                                 const DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                 const DAT_RMR_TRIPLET *remote, DAT_COMPLETION_FLAGS flags,
                                 enum dapl_op op)
{
    DAT_RETURN status;
    if (unlikely(!remote))
        return no_remote(ep);
    return short_path(ep, count, segments, cookie, remote, flags, op, &status)
               ? status
               : rdma_by_long_path(ep, count, segments, cookie, remote,
                                   (uint64_t)op << 32 | (uint32_t)flags);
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
    if (!ep->pz)
        return DAPL_BAD_STATE(EP_PZ);
    DAT_LMR_TRIPLET segment;
    const DAT_RETURN status =
        sink ? dapl_rmr_as_sink(ep->pz, sink, &segment) : DAPL_BAD_ARGUMENT(2);
    return status == DAT_SUCCESS
               ? dapl_ep_post_rdma_read(handle, 1, &segment, cookie, remote, flags)
               : status;
}
