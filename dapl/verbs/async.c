/* The device's asynchronous events, each fetched, acknowledged and handled under the IA's lock. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

/* Adapters flush within microseconds, so this is for one that will never say so. */
#define LONGEST_FLUSH DAPL_SEC
/* Upstream's, which stands in where the transport is not told the timer, as on iWARP. */
enum { USUAL_ACK_TIMER = 20 };

static void handle_qp_event(struct dapl_qp *qp, enum ibv_event_type type)
{
    if (!qp->ep)
        return;
    if (type == IBV_EVENT_COMM_EST) {
        dapl_ep_signal(qp->ep, DAPL_SIGNAL_DATA);
    } else if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        qp->last_wqe_reached = true;
        qp->pd->device->omits_last_wqe = false;
        /* For an EP on an SRQ, this is all that shows of a flush. */
        dapl_ep_signal(qp->ep, qp->stopped ? DAPL_SIGNAL_PROGRESS : DAPL_SIGNAL_FLUSHED);
    } else if (qp->pd->device->is_siw && (type != IBV_EVENT_QP_ACCESS_ERR || qp->has_sent_marker)) {
        dapl_ep_signal(qp->ep, DAPL_SIGNAL_FLUSHED); /* siw.h says why */
    } else {
        dapl_count(qp->ep->ia, DCNT_IA_ASYNC_QP_ERROR);
        dapl_ep_signal(qp->ep, DAPL_SIGNAL_FAILED);
    }
}

static void handle_srq_event(const struct dapl_shared_queue *queue, enum ibv_event_type type)
{
    if (queue->srq && type == IBV_EVENT_SRQ_ERR)
        dapl_srq_fail(queue->srq);
    else if (queue->srq)
        dapl_srq_ran_low(queue->srq);
}

/* False if it is not about an object of the transport's. This changes no endpoint's state. */
static bool handle_object_event(const struct ibv_async_event *event)
{
    void *object = NULL;
    switch (event->event_type) {
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if ((object = event->element.qp->qp_context))
            handle_qp_event(object, event->event_type);
        break;
    case IBV_EVENT_CQ_ERR:
        if ((object = event->element.cq->cq_context))
            dapl_verbs_hw_cq_fail(object);
        break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
    case IBV_EVENT_SRQ_ERR:
        if ((object = event->element.srq->srq_context))
            handle_srq_event(object, event->event_type);
        break;
    default:
        break;
    }
    return object != NULL;
}

static void lose_device(struct dapl_device *device)
{
    dapl_watch_remove(&device->ia->loop, &device->async_watch);
    dapl_ia_fail(device->ia, true, "the adapter has failed or was removed");
}

uint64_t dapl_verbs_retry_time(const struct dapl_settings *settings, unsigned ack_timer)
{
    if (settings->ack_timer != DAPL_AUTOMATIC)
        ack_timer = (unsigned)settings->ack_timer;
    /* A timer of 0 never expires. */
    return (UINT64_C(4096) << (ack_timer ? ack_timer : USUAL_ACK_TIMER)) *
           (settings->ack_retry + 1);
}

/* A port that retrains is down for some seconds, which connections outlast by retransmitting. */
static void await_port(struct dapl_device *device)
{
    struct dapl_ia *ia = device->ia;
    if (dapl_heap_holds(&device->port_timer.node))
        return;
    const uint64_t patience = device->retry_time
                                  ? device->retry_time
                                  : dapl_verbs_retry_time(&ia->settings, USUAL_ACK_TIMER);
    dapl_trace(DAPL_LOG_WARNING,
               "%s: the link is down; connections will wait %" PRIu64 " ms for it", ia->name,
               patience / DAPL_MSEC);
    dapl_timer_start(&ia->loop, &device->port_timer, dapl_now() + patience);
}

static void give_up_on_port(struct dapl_timer *timer)
{
    dapl_ia_fail(dapl_container_of(timer, struct dapl_device, port_timer)->ia, false,
                 "the link went down");
}

static void handle_device_event(struct dapl_device *device, const struct ibv_async_event *event)
{
    if (device->claim_event && device->claim_event(device->ia, event))
        return;
    const enum ibv_event_type type = event->event_type;
    if (type == IBV_EVENT_DEVICE_FATAL) {
        lose_device(device);
    } else if (type == IBV_EVENT_PORT_ERR && event->element.port_num == device->port) {
        await_port(device);
    } else if (type == IBV_EVENT_PORT_ACTIVE && event->element.port_num == device->port) {
        dapl_timer_stop(&device->ia->loop, &device->port_timer);
        dapl_ia_recover(device->ia);
    }
}

/* Handling one may postpone more. */
static void handle_postponed(struct dapl_task *task)
{
    struct dapl_device *device = dapl_container_of(task, struct dapl_device, postponed_task);
    for (int i = 0; i < device->postponed_count; i++)
        handle_device_event(device, &device->postponed[i]);
    device->postponed_count = 0;
}

/* Acknowledged at once, since handling it may destroy its object, and that waits for this. */
static bool fetch(struct dapl_device *device, struct ibv_async_event *event)
{
    if (ibv_get_async_event(device->context, event) != 0)
        return false;
    ibv_ack_async_event(event);
    dapl_trace(DAPL_LOG_CM, "%s: device event: %s", device->ia->name,
               ibv_event_type_str(event->event_type));
    return true;
}

static void ready(struct dapl_watch *watch, uint32_t events)
{
    struct dapl_device *device = dapl_container_of(watch, struct dapl_device, async_watch);
    struct ibv_async_event event;
    handle_postponed(&device->postponed_task);
    if (!fetch(device, &event)) {
        if (errno == EIO || (events & (EPOLLERR | EPOLLHUP)))
            lose_device(device);
    } else if (!handle_object_event(&event)) {
        handle_device_event(device, &event);
    }
}

/* The caller is in the middle of ending a connection, so what could end others has to wait. */
static void handle_or_postpone(struct dapl_device *device, const struct ibv_async_event *event)
{
    if (handle_object_event(event))
        return;
    device->postponed[device->postponed_count++] = *event;
    dapl_task_defer(&device->ia->loop, &device->postponed_task);
}

void dapl_verbs_take_events(struct dapl_device *device)
{
    struct ibv_async_event event;
    while (device->postponed_count < DAPL_VERBS_MAX_POSTPONED && fetch(device, &event))
        handle_or_postpone(device, &event);
}

void dapl_tp_qp_await_quiet(struct dapl_qp *qp)
{
    struct dapl_device *device = qp->pd->device;
    dapl_assert_ia_locked(device->ia);
    const uint64_t deadline = dapl_now() + LONGEST_FLUSH;
    while (qp->stopped && !dapl_tp_qp_is_quiet(qp) && !device->ia->failed &&
           device->postponed_count < DAPL_VERBS_MAX_POSTPONED) {
        struct ibv_async_event event;
        const uint64_t now = dapl_now();
        if (now >= deadline) {
            device->omits_last_wqe = true;
            dapl_error("%s: the adapter does not say when it has finished with an endpoint, so one "
                       "that ends in mid-message may lose a buffer of its shared receive queue",
                       device->ia->name);
            return;
        }
        if (!fetch(device, &event)) {
            if (errno != EAGAIN)
                return;
            const struct timespec left = dapl_timespec(deadline - now);
            ppoll(&(struct pollfd){device->context->async_fd, POLLIN, 0}, 1, &left, NULL);
        } else {
            handle_or_postpone(device, &event);
        }
    }
}

DAT_RETURN dapl_verbs_async_start(struct dapl_device *device)
{
    const int fd = device->context->async_fd;
    device->async_watch.ready = ready;
    device->postponed_task.run = handle_postponed;
    /* iWARP's drivers flush before they return, and some never send the event. */
    device->omits_last_wqe = device->is_iwarp;
    device->port_timer.expired = give_up_on_port;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (dapl_watch_add(&device->ia->loop, &device->async_watch, fd, EPOLLIN) == 0)
        return DAT_SUCCESS;
    dapl_open_fault("%s: out of memory", device->ia->name);
    return DAPL_NO_MEMORY;
}

void dapl_verbs_async_stop(struct dapl_device *device)
{
    struct dapl_loop *loop = &device->ia->loop;
    dapl_watch_remove(loop, &device->async_watch);
    dapl_task_cancel(loop, &device->postponed_task);
    dapl_timer_stop(loop, &device->port_timer);
}
