#include "dapl/ep/ep.h"

unsigned dapl_ep_traits(const struct dapl_ep *ep)
{
    const struct dapl_ia *ia = ep->object.ia;
    const bool waits_for_acks = ia->can.end_overtakes_acks && ia->settings.last_ack_wait_ms;
    return (ep->view.datagram ? DAPL_TRAIT_DATAGRAM : 0) |
           (waits_for_acks ? DAPL_TRAIT_END_OVERTAKES_ACKS : 0) |
           (ia->can.no_half_close ? DAPL_TRAIT_NO_HALF_CLOSE : 0) |
           (ia->can.local_completions ? DAPL_TRAIT_LOCAL_COMPLETIONS : 0);
}

uint32_t dapl_ep_room(const struct dapl_ep *ep, bool is_receive, uint32_t wanted)
{
    const uint32_t depth = is_receive ? ep->attr.max_recv_dtos : ep->attr.max_request_dtos;
    if (!ep->view.qp || wanted > depth)
        return depth;
    const uint32_t room = dapl_tp_qp_room(ep->view.qp, is_receive, wanted);
    return DAPL_MIN(room, depth);
}

void dapl_ep_update(struct dapl_ep *ep)
{
    dapl_assert_ia_locked(ep->object.ia);
    const unsigned traits = dapl_ep_traits(ep);
    ep->properties = dapl_ep_properties(traits, ep->state);
    ep->unconfirmed = dapl_ep_next(traits, ep->state, DAPL_ON_DATA).verdict == DAPL_STEP_TAKEN;

    const bool counts_receives = ep->soft_watermark >= 0 || ep->hard_watermark >= 0;
    const bool plain_receives = !ep->view.datagram && !counts_receives && !ep->unconfirmed;
    const bool plain_requests = !ep->view.datagram;
    ep->requests.room_end = ep->receives.room_end = 0;
    ep->requests.limit =
        plain_requests && dapl_ep_takes(ep, DAPL_OP_SEND) ? dapl_ep_room(ep, false, 0) : 0;
    ep->receives.limit =
        plain_receives && dapl_ep_takes(ep, DAPL_OP_RECEIVE) ? dapl_ep_room(ep, true, 0) : 0;
    /* Some are reported all the same, or a queue full of suppressed requests would never empty. */
    ep->unreported_mask = ep->object.ia->can.skips_completions ? ep->requests.mask >> 2 : 0;
    dapl_lock_set_short_path(&ep->object.lock, !ep->stopped);
}

void dapl_ep_signal(const struct dapl_ep_view *view, enum dapl_ep_signal signal)
{
    struct dapl_ep *ep = dapl_ep_of(view);
    if (!(atomic_fetch_or(&ep->signals, signal) & signal))
        dapl_task_defer(&ep->object.ia->loop, &ep->task);
}

/* Disarms the mark if it is passed, so that it fires once. */
static bool passes(atomic_int *mark, int64_t buffers)
{
    int armed = atomic_load_explicit(mark, memory_order_relaxed);
    return unlikely(armed >= 0) && buffers > armed &&
           atomic_compare_exchange_strong(mark, &armed, DAT_WATERMARK_INFINITE);
}

void dapl_ep_check_watermarks(struct dapl_ep *ep, int64_t buffers)
{
    if (passes(&ep->soft_watermark, buffers))
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_SOFT_WATERMARK);
    if (passes(&ep->hard_watermark, buffers))
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_HARD_WATERMARK);
}
