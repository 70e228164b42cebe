#include "dapl/ep/connection/machine.h"

#include <inttypes.h>

#include "dapl/ep/completion/queues.h"
#include "dapl/evd/async.h"
#include "dapl/evd/ring.h"
#include "dapl/evd/watch.h"
#include "dapl/util/log.h"

/* How long the connection manager has to explain a flush, and the device to finish one. */
#define GRACE_TIME (2 * DAPL_SEC)
#define FLUSH_TIME (250 * DAPL_MSEC)

static void start_timer(struct dapl_ep *ep, uint64_t duration)
{
    dapl_timer_start(&ep->object.ia->loop, &ep->timer, dapl_now() + duration);
}

static void start_timer_once(struct dapl_ep *ep, uint64_t duration)
{
    if (!dapl_heap_holds(&ep->timer.node))
        start_timer(ep, duration);
}

static uint64_t post_connection_event(struct dapl_ep *ep, DAT_EVENT_NUMBER number)
{
    const bool has_data = ep->peer.we_asked && (number == DAT_CONNECTION_EVENT_ESTABLISHED ||
                                                number == DAT_CONNECTION_EVENT_PEER_REJECTED);
    if (!ep->connect_evd || ep->freeing)
        return 0;
    const DAT_EVENT event = dapl_connection_event(number, ep, has_data ? &ep->peer.data : NULL);
    return dapl_evd_post(ep->connect_evd, &event);
}

static void begin_flush(struct dapl_ep *ep)
{
    /* Whether a suppressed request succeeded shows only in how the device flushes the queue. */
    if (dapl_ep_has_unreported_requests(ep))
        dapl_ep_await_requests(ep, DAPL_MARK_IF_UNREPORTED);
    dapl_ep_stop_qp(ep);
    dapl_peer_release(&ep->peer, ep->cause == DAT_CONNECTION_EVENT_BROKEN);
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
    dapl_binder_end(&ep->binder);
    dapl_evd_watch(ep->request_evd, &ep->watching_requests, false);
    dapl_ep_flush_queues(ep);
    ep->end_event = post_connection_event(ep, ep->cause);
    /* Programs wait for this, which says that the EP takes no more of the SRQ's buffers. */
    if (ep->srq && !ep->freeing)
        dapl_async_post(ep->object.ia, DAT_ASYNC_ERROR_EP_BROKEN, ep, DAT_EP_OTHER_ERROR);
}

static void act(struct dapl_ep *ep, unsigned actions)
{
    struct dapl_ia *ia = ep->object.ia;
    if (actions & DAPL_DO_START_CONNECT_TIMER)
        dapl_timer_start(&ia->loop, &ep->timer, ep->peer.deadline);
    if (actions & DAPL_DO_START_CLOSE_TIMER)
        start_timer(ep, ia->settings.close_timeout_ms * DAPL_MSEC);
    if (actions & DAPL_DO_START_ACK_TIMER)
        start_timer(ep, ia->settings.last_ack_wait_ms * DAPL_MSEC);
    if (actions & DAPL_DO_START_GRACE_TIMER)
        start_timer_once(ep, GRACE_TIME);
    if (actions & DAPL_DO_POST_RECEIVES)
        dapl_ep_post_early_receives(ep);
    if (actions & DAPL_DO_CONFIRM)
        dapl_cm_established(ep->peer.conn);
    if (actions & DAPL_DO_POST_ESTABLISHED)
        post_connection_event(ep, DAT_CONNECTION_EVENT_ESTABLISHED);
    if (actions & (DAPL_DO_AWAIT_REQUESTS | DAPL_DO_AWAIT_ARRIVAL))
        dapl_ep_await_requests(ep, actions & DAPL_DO_AWAIT_ARRIVAL ? DAPL_MARK_IF_UNMARKED
                                                                   : DAPL_MARK_IF_UNREPORTED);
    if (actions & DAPL_DO_DISCONNECT)
        dapl_cm_disconnect(ep->peer.conn);
    if (actions & DAPL_DO_FLUSH)
        begin_flush(ep);
    if (actions & DAPL_DO_FINISH)
        finish(ep);
}

static void record(struct dapl_ep *ep, enum dapl_ep_input input, const struct dapl_ep_step *step,
                   const char *why)
{
    ep->history[ep->transitions++ % DAPL_EP_HISTORY] =
        (struct dapl_ep_transition){dapl_now(), why, ep->state, step->next, input};
    dapl_trace(DAPL_LOG_EP,
               "%s ep %" PRIu64 " (peer %s qualifier %" PRIu64 "): %s -> %s on %s%s%s%s%s",
               ep->object.ia->name, ep->view.number, dapl_address_format(&ep->peer.host).text,
               ep->peer.qualifier, dapl_ep_state_name(ep->state), dapl_ep_state_name(step->next),
               dapl_ep_input_name(input), why ? ": " : "", why ? why : "",
               step->cause ? ", so " : "", dapl_ep_cause_name(step->cause));
}

static bool take_step(struct dapl_ep *ep, enum dapl_ep_input input, const char *why)
{
    dapl_assert_ia_locked(ep->object.ia);
    const struct dapl_ep_step step = dapl_ep_next(dapl_ep_traits(ep), ep->state, input);
    if (step.verdict != DAPL_STEP_TAKEN)
        return false;
    if (step.cause)
        ep->cause = step.cause;
    if (step.next != ep->state) {
        record(ep, input, &step, why);
        if (!(step.actions & DAPL_DO_KEEP_TIMER))
            dapl_timer_stop(&ep->object.ia->loop, &ep->timer);
        dapl_lock(&ep->object.lock);
        ep->state = step.next;
        dapl_ep_update(ep);
        dapl_unlock(&ep->object.lock);
    }
    act(ep, step.actions);
    return true;
}

static void feed_signals(struct dapl_ep *ep)
{
    /* In the order in which they can have happened. */
    static const struct {
        enum dapl_ep_signal signal;
        enum dapl_ep_input input;
    } meanings[] = {
        {DAPL_SIGNAL_DATA, DAPL_ON_DATA},
        {DAPL_SIGNAL_HARD_WATERMARK, DAPL_ON_WATERMARK},
        {DAPL_SIGNAL_FAILED, DAPL_ON_DTO_FAILED},
        {DAPL_SIGNAL_UNANSWERED, DAPL_ON_DTO_UNANSWERED},
        {DAPL_SIGNAL_FLUSHED, DAPL_ON_DTO_FLUSHED},
    };
    const unsigned signals = atomic_exchange(&ep->signals, 0);
    if ((signals & DAPL_SIGNAL_SOFT_WATERMARK) && !ep->freeing)
        dapl_async_post(ep->object.ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, ep,
                        DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
    for (size_t i = 0; i < DAPL_COUNT_OF(meanings); i++)
        if (signals & meanings[i].signal)
            take_step(ep, meanings[i].input, NULL);
}

void dapl_ep_catch_up(struct dapl_ep *ep)
{
    /* A failure is signalled before its request leaves the queue, so this misses none. */
    const uint64_t ended = ep->requests.head;
    feed_signals(ep);
    if (ended >= ep->awaited_end) {
        dapl_evd_watch(ep->request_evd, &ep->watching_requests, false);
        if (dapl_ep_is(ep, DAPL_EP_AWAITS_REQUESTS))
            take_step(ep, ep->first_failed_end ? DAPL_ON_REQUESTS_FAILED : DAPL_ON_REQUESTS_DONE,
                      NULL);
    }
    if (!dapl_ep_is(ep, DAPL_EP_AWAITS_FLUSH))
        return;
    if (flush_is_done(ep))
        take_step(ep, DAPL_ON_FLUSH_DONE, NULL);
    else
        start_timer_once(ep, FLUSH_TIME);
}

DAT_RETURN dapl_ep_would_take(const struct dapl_ep *ep, enum dapl_ep_input input)
{
    return dapl_ep_next(dapl_ep_traits(ep), ep->state, input).verdict == DAPL_STEP_REFUSED
               ? dapl_ep_state_error(ep->state)
               : DAT_SUCCESS;
}

DAT_RETURN dapl_ep_feed(struct dapl_ep *ep, enum dapl_ep_input input, const char *why)
{
    if (!take_step(ep, input, why))
        return dapl_ep_would_take(ep, input);
    dapl_ep_catch_up(ep);
    return DAT_SUCCESS;
}

void dapl_ep_prepare_for_use(struct dapl_ep *ep)
{
    dapl_ep_catch_up(ep);
    take_step(ep, DAPL_ON_USE, NULL);
}

static void reported(struct dapl_peer *peer, const struct dapl_cm_report *report)
{
    struct dapl_ep *ep = dapl_container_of(peer, struct dapl_ep, peer);
    if (peer->we_asked && dapl_ep_is(ep, DAPL_EP_NOT_ESTABLISHED))
        dapl_private_data_copy(&peer->data, report->data);
    /* The first cause wins, and the peer may be closing for a failure that nobody has polled. */
    if (report->what == DAPL_CM_PEER_CLOSE || report->what == DAPL_CM_PEER_ABORT) {
        dapl_ep_collect(ep);
        dapl_ep_catch_up(ep);
    }
    dapl_ep_feed(ep, dapl_ep_input_of(report->what), report->why);
}

static void signalled(struct dapl_task *task)
{
    dapl_ep_catch_up(dapl_container_of(task, struct dapl_ep, task));
}

static void timed_out(struct dapl_timer *timer)
{
    dapl_ep_feed(dapl_container_of(timer, struct dapl_ep, timer), DAPL_ON_TIMEOUT, NULL);
}

void dapl_ep_init_machine(struct dapl_ep *ep)
{
    ep->stopped = true;
    ep->peer.ep = &ep->view;
    ep->peer.report = reported;
    ep->task.run = signalled;
    ep->timer.expired = timed_out;
}
