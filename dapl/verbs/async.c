/* The device's asynchronous events, each fetched, acknowledged and handled under the IA's lock. */
#include <errno.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

static void handle_qp_event(const struct dapl_ep_view *ep, enum ibv_event_type type)
{
    if (type == IBV_EVENT_COMM_EST) {
        dapl_ep_signal(ep, DAPL_SIGNAL_DATA);
    } else if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        ep->qp->last_wqe_reached = true;
        /* For an EP on an SRQ, this is all that shows of a flush. */
        dapl_ep_signal(ep, ep->qp->stopped ? DAPL_SIGNAL_PROGRESS : DAPL_SIGNAL_FLUSHED);
    } else {
        dapl_count(ep->ia, DCNT_IA_ASYNC_QP_ERROR);
        dapl_ep_signal(ep, DAPL_SIGNAL_FAILED);
    }
}

static void lose_device(struct dapl_device *device)
{
    dapl_watch_remove(&device->ia->loop, &device->async_watch);
    dapl_ia_fail(device->ia, true, "the adapter has failed or was removed");
}

static void handle(struct dapl_device *device, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event->element.qp->qp_context)
            handle_qp_event(event->element.qp->qp_context, event->event_type);
        break;
    case IBV_EVENT_CQ_ERR:
        if (dapl_object_from(event->element.cq->cq_context, DAPL_KIND_EVD))
            dapl_evd_fail(event->element.cq->cq_context);
        break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        dapl_srq_ran_low(event->element.srq->srq_context);
        break;
    case IBV_EVENT_SRQ_ERR:
        dapl_srq_fail(event->element.srq->srq_context);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        lose_device(device);
        break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
        if (event->element.port_num != device->port)
            break;
        if (event->event_type == IBV_EVENT_PORT_ERR)
            dapl_ia_fail(device->ia, false, "the link went down");
        else
            dapl_ia_recover(device->ia);
        break;
    default:
        break;
    }
}

void dapl_verbs_async_ready(struct dapl_watch *watch, uint32_t events)
{
    struct dapl_device *device = dapl_container_of(watch, struct dapl_device, async_watch);
    struct ibv_async_event event;
    if (ibv_get_async_event(device->context, &event) != 0) {
        if (errno == EIO || (events & (EPOLLERR | EPOLLHUP)))
            lose_device(device);
        return;
    }
    /* Acknowledged first, since handling it may destroy the QP, and that waits for this. */
    ibv_ack_async_event(&event);
    dapl_trace(DAPL_LOG_CM, "%s: device event: %s", device->ia->name,
               ibv_event_type_str(event.event_type));
    if (!device->claim_event || !device->claim_event(device->ia, &event))
        handle(device, &event);
}
