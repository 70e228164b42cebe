/*
 * The receive buffers that an EP holds, and its marks on them. It holds those posted to it until
 * they complete; or, on an SRQ, those it has taken until their completions are dequeued.
 */
#include "dapl/core.h"

/* Disarms the mark if it is passed, so that it fires once. */
static bool passes(atomic_int *mark, int64_t held)
{
    int armed = atomic_load_explicit(mark, memory_order_relaxed);
    return unlikely(armed >= 0) && held > armed &&
           atomic_compare_exchange_strong(mark, &armed, DAT_WATERMARK_INFINITE);
}

void dapl_watermark_check(struct dapl_ep *ep, int64_t held)
{
    if (passes(&ep->soft_watermark, held))
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_SOFT_WATERMARK);
    if (passes(&ep->hard_watermark, held))
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_HARD_WATERMARK);
}

/* Taking a buffer shows only as a completion, so somebody has to reap them as they come. */
void dapl_watermark_rewatch(struct dapl_ep *ep)
{
    const bool is_marked = ep->soft_watermark >= 0 || ep->hard_watermark >= 0;
    const bool is_unread = ep->receive_evd == ep->object.ia->discard_evd;
    dapl_evd_watch(ep->receive_evd, &ep->watching_receives, ep->srq && (is_marked || is_unread));
}

static DAT_COUNT count_held(struct dapl_ep *ep)
{
    dapl_evd_collect(ep->receive_evd);
    dapl_lock(&ep->object.lock);
    const DAT_COUNT held = ep->srq ? ep->held : (DAT_COUNT)dapl_queue_outstanding(&ep->receives);
    dapl_unlock(&ep->object.lock);
    return held;
}

DAT_RETURN dapl_ep_recv_query(DAT_EP_HANDLE handle, DAT_COUNT *held, DAT_COUNT *span)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    const DAT_COUNT count = count_held(ep);
    if (held)
        *held = count;
    /* Messages arrive in order, so the buffers that they take leave no gaps. */
    if (span)
        *span = count;
    return dapl_ia_leave(ep->object.ia, DAT_SUCCESS);
}

DAT_RETURN dapl_ep_set_watermark(DAT_EP_HANDLE handle, DAT_COUNT soft, DAT_COUNT hard)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    if (soft < DAT_WATERMARK_INFINITE || hard < DAT_WATERMARK_INFINITE)
        return dapl_ia_leave(ep->object.ia, soft < DAT_WATERMARK_INFINITE ? DAPL_BAD_ARGUMENT(2)
                                                                          : DAPL_BAD_ARGUMENT(3));
    dapl_lock(&ep->object.lock);
    ep->soft_watermark = ep->attr.srq_soft_hw = soft;
    ep->hard_watermark = hard;
    dapl_ep_update_short_path(ep);
    dapl_unlock(&ep->object.lock);

    dapl_watermark_rewatch(ep);
    dapl_watermark_check(ep, count_held(ep));
    dapl_ep_attend(ep);
    return dapl_ia_leave(ep->object.ia, DAT_SUCCESS);
}
