/*
 * The receive buffers that an EP holds, and its marks on them. It holds those posted to it until
 * they complete; or, on an SRQ, those it has taken until their completions are dequeued.
 */
#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/ep/setup.h"
#include "dapl/evd/ring.h"

static DAT_COUNT count_buffers(struct dapl_ep *ep)
{
    dapl_evd_collect(ep->receive_evd);
    dapl_lock(&ep->object.lock);
    const DAT_COUNT count =
        ep->srq ? ep->buffers.own : (DAT_COUNT)dapl_queue_outstanding(&ep->receives);
    dapl_unlock(&ep->object.lock);
    return count;
}

DAT_RETURN dapl_ep_recv_query(DAT_EP_HANDLE handle, DAT_COUNT *buffers, DAT_COUNT *span)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    const DAT_COUNT count = count_buffers(ep);
    if (buffers)
        *buffers = count;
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
    dapl_ep_update(ep);
    dapl_unlock(&ep->object.lock);

    dapl_ep_watch_receives(ep);
    dapl_ep_check_watermarks(ep, count_buffers(ep));
    dapl_ep_catch_up(ep);
    return dapl_ia_leave(ep->object.ia, DAT_SUCCESS);
}
