#include "dapl/ep/completion/queues.h"

#include <errno.h>

#include "dapl/evd/ring.h"
#include "dapl/evd/watch.h"
#include "dapl/util/inject.h"

static bool make_queue(struct dapl_ep *ep, struct dapl_queue *home, struct dapl_queue *queue,
                       uint64_t depth)
{
    uint64_t size = 1;
    while (size < depth)
        size *= 2;
    *queue =
        (struct dapl_queue){.slots = dapl_calloc(size, sizeof(*queue->slots)), .mask = size - 1};
    for (uint32_t i = 0; queue->slots && i < size; i++)
        queue->slots[i] = (struct dapl_dto){.ep = ep, .index = i, .queue = home};
    return queue->slots != NULL;
}

bool dapl_ep_make_queues(struct dapl_ep *ep, const DAT_EP_ATTR *attr, struct dapl_queue *requests,
                         struct dapl_queue *receives)
{
    if (!make_queue(ep, &ep->requests, requests, attr->max_request_dtos + DAPL_MARKER_SLOTS))
        return false;
    if (make_queue(ep, &ep->receives, receives, attr->max_recv_dtos))
        return true;
    free(requests->slots);
    return false;
}

static void set_qp(struct dapl_ep *ep, struct dapl_qp *qp)
{
    dapl_lock(&ep->object.lock);
    ep->view.qp = qp;
    ep->stopped = !qp;
    dapl_ep_update(ep);
    dapl_unlock(&ep->object.lock);
}

static void fill_view(struct dapl_ep *ep)
{
    struct dapl_ep_view *view = &ep->view;
    view->lock = &ep->object.lock;
    view->pd = ep->pz->pd;
    view->request_cq = ep->request_evd->cq;
    view->receive_cq = ep->receive_evd->cq;
    view->srq = ep->srq ? ep->srq->queue : NULL;
    view->requests = &ep->requests;
    view->receives = &ep->receives;
    view->request_depth = ep->attr.max_request_dtos;
    view->receive_depth = ep->attr.max_recv_dtos;
    view->request_segments = ep->attr.max_request_iov;
    view->receive_segments = ep->attr.max_recv_iov;
    view->reads_in = ep->attr.max_rdma_read_in;
    view->reads_out = ep->attr.max_rdma_read_out;
}

DAT_RETURN dapl_ep_ensure_qp(struct dapl_ep *ep)
{
    dapl_assert_ia_locked(ep->object.ia);
    if (ep->view.qp)
        return DAT_SUCCESS;
    if (ep->object.ia->failed)
        return DAPL_NO_DEVICE_RESOURCE;
    struct dapl_qp *qp = NULL;
    fill_view(ep);
    const DAT_RETURN status = dapl_tp_qp_create(&ep->view, &qp);
    if (status == DAT_SUCCESS) {
        ep->marker_end = ep->awaited_end = ep->requests.head;
        ep->has_failed = false;
        ep->first_failed_end = 0;
        set_qp(ep, qp);
    }
    return status;
}

DAT_RETURN dapl_ep_check_configured(struct dapl_ep *ep)
{
    if (!ep->pz)
        return DAPL_BAD_STATE(EP_PZ);
    if (!ep->connect_evd)
        return DAPL_BAD_STATE(EP_EVD_CONNECT);
    return ep->object.ia->failed ? DAPL_NO_DEVICE_RESOURCE : dapl_ep_ensure_qp(ep);
}

static void lock_evds(struct dapl_ep *ep)
{
    const bool receives_first = (uintptr_t)ep->receive_evd < (uintptr_t)ep->request_evd;
    dapl_lock(&(receives_first ? ep->receive_evd : ep->request_evd)->object.lock);
    if (ep->receive_evd != ep->request_evd)
        dapl_lock(&(receives_first ? ep->request_evd : ep->receive_evd)->object.lock);
}

static void unlock_evds(struct dapl_ep *ep)
{
    dapl_unlock(&ep->receive_evd->object.lock);
    if (ep->receive_evd != ep->request_evd)
        dapl_unlock(&ep->request_evd->object.lock);
}

static void reap_evds(struct dapl_ep *ep)
{
    dapl_evd_reap(ep->request_evd);
    if (ep->receive_evd != ep->request_evd)
        dapl_evd_reap(ep->receive_evd);
}

void dapl_ep_collect(struct dapl_ep *ep)
{
    lock_evds(ep);
    reap_evds(ep);
    unlock_evds(ep);
}

void dapl_ep_stop_qp(struct dapl_ep *ep)
{
    dapl_lock(&ep->object.lock);
    const bool was_running = ep->view.qp && !ep->stopped;
    ep->stopped = true;
    dapl_ep_update(ep);
    dapl_unlock(&ep->object.lock);
    if (was_running)
        dapl_tp_qp_error(ep->view.qp);
}

void dapl_ep_drop_qp(struct dapl_ep *ep)
{
    dapl_assert_ia_locked(ep->object.ia);
    if (!ep->view.qp)
        return;
    /* An RC QP that never connected has nothing to stop. */
    if (ep->view.datagram)
        dapl_ep_stop_qp(ep);
    dapl_binder_end(&ep->binder);
    dapl_evd_watch(ep->request_evd, &ep->watching_requests, false);
    if (!dapl_tp_qp_is_quiet(ep->view.qp))
        dapl_tp_qp_await_quiet(ep->view.qp);

    /* No completion may outlive the QP, since each points at its shadow. */
    lock_evds(ep);
    reap_evds(ep);
    dapl_tp_qp_destroy(ep->view.qp);
    set_qp(ep, NULL);
    reap_evds(ep);
    unlock_evds(ep);
    ep->signals = 0;
}

static void flush_queue(struct dapl_queue *queue, struct dapl_evd *evd)
{
    const struct dapl_outcome flushed = {.status = DAT_DTO_ERR_FLUSHED};
    while (dapl_queue_outstanding(queue)) {
        DAT_EVENT event = {0};
        const enum dapl_yield yield =
            dapl_dto_complete(&queue->slots[queue->head & queue->mask], &flushed, &event);
        if (yield != DAPL_YIELD_NOTHING)
            dapl_evd_push(evd, &event, yield);
    }
}

void dapl_ep_flush_queues(struct dapl_ep *ep)
{
    dapl_assert_ia_locked(ep->object.ia);
    lock_evds(ep);
    flush_queue(&ep->requests, ep->request_evd);
    flush_queue(&ep->receives, ep->receive_evd);
    unlock_evds(ep);
    free(ep->early_segments);
    ep->early_segments = NULL;
}

bool dapl_ep_has_unreported_requests(struct dapl_ep *ep)
{
    if (!ep->object.ia->can.skips_completions)
        return false;
    bool found = false;
    dapl_lock(&ep->request_evd->object.lock);
    dapl_lock(&ep->object.lock);
    for (uint64_t i = ep->requests.head; i < ep->requests.tail && !found; i++)
        found = ep->requests.slots[i & ep->requests.mask].flags & DAPL_DTO_UNREPORTED;
    dapl_unlock(&ep->object.lock);
    dapl_unlock(&ep->request_evd->object.lock);
    return found;
}

static bool needs_marker(const struct dapl_ep *ep, enum dapl_marking marking)
{
    const struct dapl_queue *queue = &ep->requests;
    /* Only a flush can find both spare slots in use, and that can do without. */
    if (dapl_queue_outstanding(queue) >= (uint64_t)ep->attr.max_request_dtos + DAPL_MARKER_SLOTS)
        return false;
    if (marking == DAPL_MARK_IF_UNMARKED)
        return ep->marker_end != queue->tail;
    if (!dapl_queue_outstanding(queue))
        return marking == DAPL_MARK_ALWAYS;
    return queue->slots[(queue->tail - 1) & queue->mask].flags & DAPL_DTO_UNREPORTED;
}

static void post_marker(struct dapl_ep *ep)
{
    dapl_assert_locked(&ep->object.lock);
    struct dapl_dto *dto =
        dapl_queue_stage(&ep->requests, DAPL_OP_MARKER, (DAT_DTO_COOKIE){0}, 0, DAPL_DTO_MARKER);
    const int error =
        dapl_tp_post_request(ep->view.qp, dto, &(struct dapl_request){.op = DAPL_OP_MARKER});
    if (!error || error == ENOTCONN)
        ep->marker_end = ++ep->requests.tail;
    if (error)
        dapl_ep_signal(&ep->view, error == ENOTCONN ? DAPL_SIGNAL_FLUSHED : DAPL_SIGNAL_FAILED);
}

void dapl_ep_await_requests(struct dapl_ep *ep, enum dapl_marking marking)
{
    dapl_assert_ia_locked(ep->object.ia);
    struct dapl_queue *queue = &ep->requests;
    dapl_lock(&ep->request_evd->object.lock);
    dapl_lock(&ep->object.lock);
    if (needs_marker(ep, marking))
        post_marker(ep);
    const bool busy = dapl_queue_outstanding(queue) > 0;
    if (busy)
        queue->slots[(queue->tail - 1) & queue->mask].flags |= DAPL_DTO_LAST;
    ep->awaited_end = queue->tail;
    dapl_unlock(&ep->object.lock);
    dapl_unlock(&ep->request_evd->object.lock);
    dapl_evd_watch(ep->request_evd, &ep->watching_requests, busy);
}

static void check_on_requests(struct dapl_ep *ep, enum dapl_marking marking)
{
    /* One at a time, which leaves the other marker slot for the close. */
    if (dapl_ep_is(ep, DAPL_EP_MAY_POST) && !dapl_ep_is(ep, DAPL_EP_AWAITS_REQUESTS) &&
        ep->requests.head >= ep->awaited_end)
        dapl_ep_await_requests(ep, marking);
}

void dapl_conn_probe(struct dapl_conn *conn)
{
    if (!conn->ep->datagram)
        check_on_requests(dapl_ep_of(conn->ep), DAPL_MARK_ALWAYS);
}

void dapl_ep_chase_requests(struct dapl_ep *ep)
{
    if (dapl_ep_has_unreported_requests(ep))
        check_on_requests(ep, DAPL_MARK_IF_UNREPORTED);
}

static DAT_LMR_TRIPLET *early_segments_of(const struct dapl_ep *ep, const struct dapl_dto *dto)
{
    return &ep->early_segments[dto->index * ep->attr.max_recv_iov];
}

DAT_RETURN dapl_ep_keep_early_receive(struct dapl_ep *ep, struct dapl_dto *dto,
                                      const struct dapl_request *request)
{
    dapl_assert_locked(&ep->object.lock);
    if (!ep->early_segments)
        ep->early_segments =
            dapl_calloc((ep->receives.mask + 1) * ep->attr.max_recv_iov, sizeof(DAT_LMR_TRIPLET));
    if (!ep->early_segments)
        return DAPL_NO_MEMORY;
    DAT_LMR_TRIPLET *copy = early_segments_of(ep, dto);
    for (int i = 0; i < request->segment_count; i++)
        if (request->segments[i].segment_length)
            *copy++ = request->segments[i];
    return DAT_SUCCESS;
}

struct dapl_request dapl_ep_early_receive(const struct dapl_ep *ep, const struct dapl_dto *dto)
{
    struct dapl_request request = {.op = DAPL_OP_RECEIVE, .segments = early_segments_of(ep, dto)};
    while (request.segment_count < ep->attr.max_recv_iov &&
           request.segments[request.segment_count].segment_length)
        request.segment_count++;
    return request;
}

void dapl_ep_post_early_receives(struct dapl_ep *ep)
{
    dapl_lock(&ep->object.lock);
    const uint32_t count = dapl_queue_outstanding(&ep->receives);
    int error = dapl_ep_room(ep, true, count) < count ? ENOMEM : 0;
    for (uint64_t i = ep->receives.head; i < ep->receives.tail && !error; i++) {
        struct dapl_dto *dto = &ep->receives.slots[i & ep->receives.mask];
        const struct dapl_request request = dapl_ep_early_receive(ep, dto);
        error = dapl_tp_post_receive(ep->view.qp, dto, &request);
    }
    if (error)
        dapl_ep_signal(&ep->view, error == ENOTCONN ? DAPL_SIGNAL_FLUSHED : DAPL_SIGNAL_FAILED);
    dapl_unlock(&ep->object.lock);
    free(ep->early_segments);
    ep->early_segments = NULL;
}
