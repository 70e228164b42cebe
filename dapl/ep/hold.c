/*
 * Word of a connection's end travels apart from the adapter's acknowledgements, and can overtake
 * them. Acting on it at once would flush a send that the peer has read, or hide why a request
 * failed. So it is held back, briefly, until the requests that were in flight have completed.
 */
#include "dapl/core.h"

#define FIRST_PAUSE (DAPL_MSEC / 4)

static void look_again_later(struct dapl_ep *ep)
{
    struct dapl_held_end *held = &ep->held_end;
    dapl_timer_start(&ep->object.ia->loop, &held->timer,
                     DAPL_MIN(dapl_now() + held->pause, held->deadline));
    held->pause *= 2;
}

static void look(struct dapl_timer *timer)
{
    struct dapl_ep *ep = dapl_container_of(timer, struct dapl_ep, held_end.timer);
    const struct dapl_held_end *held = &ep->held_end;
    dapl_ep_collect(ep);
    dapl_ep_attend(ep);
    if (!held->is_held)
        return;
    if (ep->requests.head < held->requests_end && dapl_now() < held->deadline) {
        look_again_later(ep);
        return;
    }
    /* The consumer's graceful close came second, so it must not start a longer wait. */
    const bool closed_since = held->what == DAPL_ON_PEER_CLOSE && ep->state == DAPL_EP_DRAINING;
    dapl_ep_feed(ep, closed_since ? DAPL_ON_PEER_ABORT : held->what, held->why);
}

bool dapl_ep_hold_end(struct dapl_ep *ep, const struct dapl_cm_report *report)
{
    const struct dapl_ia *ia = ep->object.ia;
    struct dapl_held_end *held = &ep->held_end;
    if (held->is_held)
        return true;
    if (!ia->can.end_overtakes_acks || !ia->settings.last_ack_wait_ms ||
        ep->state < DAPL_EP_CONNECTED ||
        !dapl_ep_next(ep->state, dapl_ep_input_of(report->what)).cause)
        return false;

    dapl_ep_chase_requests(ep);
    dapl_lock(&ep->object.lock);
    held->requests_end = ep->requests.tail;
    dapl_unlock(&ep->object.lock);
    if (ep->requests.head >= held->requests_end)
        return false;

    held->is_held = true;
    held->what = dapl_ep_input_of(report->what);
    held->why = report->why;
    held->pause = FIRST_PAUSE;
    held->deadline = dapl_now() + ia->settings.last_ack_wait_ms * DAPL_MSEC;
    held->timer.expired = look;
    look_again_later(ep);
    return true;
}

void dapl_ep_forget_held_end(struct dapl_ep *ep)
{
    ep->held_end.is_held = false;
    dapl_timer_stop(&ep->object.ia->loop, &ep->held_end.timer);
}
