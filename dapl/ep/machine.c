/* Applies the state machine of ep_fsm.c. dapl_ep_feed is the only writer of an EP's state. */
#include <inttypes.h>

#include "dapl/core.h"
#include "dapl/util/log.h"

/* How long the connection manager has to explain a flush, and the device to finish one. */
#define GRACE_TIME (2 * DAPL_SEC)
#define FLUSH_TIME (250 * DAPL_MSEC)

bool dapl_ep_takes_requests(const struct dapl_ep *ep)
{
    return !ep->stopped &&
           (ep->view.datagram ? ep->state < DAPL_EP_FLUSHING : ep->state == DAPL_EP_CONNECTED);
}

bool dapl_ep_takes_receives(const struct dapl_ep *ep)
{
    return !ep->stopped && ep->state < DAPL_EP_FLUSHING &&
           (ep->view.datagram || ep->state >= DAPL_EP_CONNECTING);
}

void dapl_ep_update_short_path(struct dapl_ep *ep)
{
    const bool counts_receives = ep->soft_watermark >= 0 || ep->hard_watermark >= 0;
    dapl_lock_set_short_path(&ep->object.lock, !ep->stopped && !ep->view.datagram);
    ep->unconfirmed = ep->state == DAPL_EP_ACCEPTING;
    ep->requests.room_end = ep->receives.room_end = 0;
    ep->requests.limit = dapl_ep_takes_requests(ep) ? ep->attr.max_request_dtos : 0;
    ep->receives.limit = dapl_ep_takes_receives(ep) && !counts_receives && !ep->unconfirmed
                             ? ep->attr.max_recv_dtos
                             : 0;
}

static void start_timer(struct dapl_ep *ep, uint64_t duration)
{
    dapl_timer_start(&ep->object.ia->loop, &ep->timer, dapl_now() + duration);
}

static void post_connection_event(struct dapl_ep *ep, DAT_EVENT_NUMBER number)
{
    const bool has_data = ep->requester && (number == DAT_CONNECTION_EVENT_ESTABLISHED ||
                                            number == DAT_CONNECTION_EVENT_PEER_REJECTED);
    if (!ep->connect_evd || ep->freeing)
        return;
    const DAT_EVENT event = dapl_connection_event(number, ep, has_data ? &ep->dial.data : NULL);
    dapl_evd_post(ep->connect_evd, &event);
}

static void begin_flush(struct dapl_ep *ep, DAT_EVENT_NUMBER cause)
{
    ep->cause = cause;
    dapl_ep_forget_held_end(ep);
    /* Whether a suppressed request succeeded shows only in how the device flushes the queue. */
    if (dapl_ep_has_unreported_requests(ep) && !ep->view.datagram)
        dapl_ep_await_requests(ep);
    dapl_ep_stop_qp(ep);
    dapl_dial_end(&ep->dial, cause == DAT_CONNECTION_EVENT_BROKEN);
}

static bool flush_is_done(struct dapl_ep *ep)
{
    if (!ep->view.qp || ep->object.ia->failed)
        return true;
    const bool quiet = dapl_tp_qp_is_quiet(ep->view.qp);
    dapl_ep_collect(ep);
    return quiet && !dapl_ep_has_unreported_requests(ep);
}

static void finish(struct dapl_ep *ep)
{
    /* The QP can wait for the reset or the free, unless it might yet report something. */
    if (ep->view.qp && (dapl_queue_outstanding(&ep->requests) ||
                        dapl_queue_outstanding(&ep->receives) || !dapl_tp_qp_is_quiet(ep->view.qp)))
        dapl_ep_drop_qp(ep);
    dapl_rmr_leave_ep(ep);
    dapl_evd_watch(ep->request_evd, &ep->watching_requests, false);
    dapl_ep_flush_queues(ep);
    post_connection_event(ep, ep->cause);
    /* Programs wait for this, which says that the EP takes no more of the SRQ's buffers. */
    if (ep->srq && !ep->freeing)
        dapl_async_post(ep->object.ia, DAT_ASYNC_ERROR_EP_BROKEN, ep, DAT_EP_OTHER_ERROR);
}

static void act(struct dapl_ep *ep, const struct dapl_ep_step *step)
{
    if (step->actions & DAPL_DO_START_CLOSE_TIMER)
        start_timer(ep, ep->object.ia->settings.close_timeout_ms * DAPL_MSEC);
    if ((step->actions & DAPL_DO_START_GRACE_TIMER) && !dapl_heap_holds(&ep->timer.node))
        start_timer(ep, GRACE_TIME);
    if (step->actions & DAPL_DO_POST_ESTABLISHED)
        post_connection_event(ep, DAT_CONNECTION_EVENT_ESTABLISHED);
    if (step->actions & DAPL_DO_DRAIN)
        dapl_ep_await_requests(ep);
    if (step->actions & DAPL_DO_DISCONNECT)
        dapl_cm_disconnect(ep->dial.conn);
    if (step->actions & DAPL_DO_FLUSH)
        begin_flush(ep, step->cause);
    if (step->actions & DAPL_DO_FINISH)
        finish(ep);
}

static void trace(const struct dapl_ep *ep, enum dapl_ep_input input,
                  const struct dapl_ep_step *step, const char *why)
{
    dapl_log_line("%s ep %" PRIu64 " (peer %s qualifier %" PRIu64 "): %s -> %s on %s%s%s%s%s",
                  ep->object.ia->name, ep->view.number, dapl_address_format(&ep->dial.host).text,
                  ep->dial.qualifier, dapl_ep_state_name(ep->state), dapl_ep_state_name(step->next),
                  dapl_ep_input_name(input), why ? ": " : "", why ? why : "",
                  step->cause ? ", so " : "", dapl_ep_cause_name(step->cause));
}

static bool take_step(struct dapl_ep *ep, enum dapl_ep_input input, const char *why)
{
    const struct dapl_ep_step step = dapl_ep_next(ep->state, input);
    if (step.verdict != DAPL_STEP_TAKEN)
        return false;
    if (step.next != ep->state) {
        if (dapl_log_enabled(DAPL_LOG_EP))
            trace(ep, input, &step, why);
        dapl_timer_stop(&ep->object.ia->loop, &ep->timer);
        dapl_lock(&ep->object.lock);
        ep->state = step.next;
        dapl_ep_update_short_path(ep);
        dapl_unlock(&ep->object.lock);
    }
    act(ep, &step);
    return true;
}

/* A closing EP moves on by itself as far as its queues allow. */
static void advance(struct dapl_ep *ep)
{
    if (ep->requests.head >= ep->awaited_end) {
        dapl_evd_watch(ep->request_evd, &ep->watching_requests, false);
        /* Requests that ended badly have not drained. Their signal decides what happens. */
        if (!ep->first_failed_end)
            take_step(ep, DAPL_ON_REQUESTS_DONE, NULL);
        else if (ep->state == DAPL_EP_DRAINING || ep->state == DAPL_EP_LINGERING)
            take_step(ep, DAPL_ON_DTO_FLUSHED, NULL);
    }
    if (ep->state != DAPL_EP_FLUSHING)
        return;
    if (flush_is_done(ep))
        take_step(ep, DAPL_ON_FLUSH_DONE, NULL);
    else if (!dapl_heap_holds(&ep->timer.node))
        start_timer(ep, FLUSH_TIME);
}

DAT_RETURN dapl_ep_would_take(const struct dapl_ep *ep, enum dapl_ep_input input)
{
    return dapl_ep_next(ep->state, input).verdict == DAPL_STEP_REFUSED
               ? dapl_ep_state_error(ep->state)
               : DAT_SUCCESS;
}

DAT_RETURN dapl_ep_feed(struct dapl_ep *ep, enum dapl_ep_input input, const char *why)
{
    if (!take_step(ep, input, why))
        return dapl_ep_would_take(ep, input);
    advance(ep);
    return DAT_SUCCESS;
}

void dapl_ep_settle(struct dapl_ep *ep)
{
    if (ep->state == DAPL_EP_ACCEPTING)
        dapl_ep_attend(ep);
    if (ep->state == DAPL_EP_FLUSHING)
        dapl_ep_feed(ep, DAPL_ON_TIMEOUT, "the consumer has moved on");
}

void dapl_ep_signal(const struct dapl_ep_view *view, enum dapl_ep_signal signal)
{
    struct dapl_ep *ep = dapl_ep_of(view);
    if (!(atomic_fetch_or(&ep->signals, signal) & signal))
        dapl_task_defer(&ep->object.ia->loop, &ep->task);
}

void dapl_ep_attend(struct dapl_ep *ep)
{
    const unsigned signals = atomic_exchange(&ep->signals, 0);
    if (signals & DAPL_SIGNAL_SOFT_WATERMARK)
        dapl_async_post(ep->object.ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, ep,
                        DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
    if ((signals & DAPL_SIGNAL_DATA) && ep->state == DAPL_EP_ACCEPTING) {
        dapl_cm_established(ep->dial.conn);
        take_step(ep, DAPL_ON_ESTABLISHED, "data has arrived");
    }
    if ((signals & DAPL_SIGNAL_HARD_WATERMARK) &&
        (ep->view.datagram || ep->state >= DAPL_EP_CONNECTING))
        take_step(ep, DAPL_ON_DTO_FAILED, "it holds more buffers than its hard watermark");
    if ((signals & DAPL_SIGNAL_FAILED) && (ep->view.datagram || ep->state >= DAPL_EP_CONNECTING))
        take_step(ep, DAPL_ON_DTO_FAILED, NULL);
    if (signals & DAPL_SIGNAL_FLUSHED)
        take_step(ep, ep->view.datagram ? DAPL_ON_DTO_FAILED : DAPL_ON_DTO_FLUSHED, NULL);
    advance(ep);
}

static void signalled(struct dapl_task *task)
{
    dapl_ep_attend(dapl_container_of(task, struct dapl_ep, task));
}

static void timed_out(struct dapl_timer *timer)
{
    dapl_ep_feed(dapl_container_of(timer, struct dapl_ep, timer), DAPL_ON_TIMEOUT, NULL);
}

void dapl_ep_init_state(struct dapl_ep *ep)
{
    ep->stopped = true;
    ep->dial.ep = ep;
    ep->task.run = signalled;
    ep->timer.expired = timed_out;
}
