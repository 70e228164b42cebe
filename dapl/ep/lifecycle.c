#include "dapl/ep/lifecycle.h"

#include <stdlib.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/completion/queues.h"
#include "dapl/ep/connection/datagram.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/ep/post/bind.h"
#include "dapl/ep/setup.h"

static void free_queues(struct dapl_ep *ep)
{
    free(ep->requests.slots);
    free(ep->receives.slots);
    free(ep->early_segments);
}

static DAT_RETURN build(struct dapl_ep *ep, const DAT_EP_PARAM *wanted)
{
    struct dapl_ia *ia = ep->object.ia;
    struct dapl_ep_setup setup;
    DAT_RETURN status = dapl_ep_check_setup(ia, wanted, &setup);
    if (status != DAT_SUCCESS)
        return status;
    if (!dapl_ep_make_queues(ep, &setup.attr, &ep->requests, &ep->receives))
        return DAPL_NO_MEMORY;

    ep->srq = wanted->srq_handle;
    ep->buffers.whole_srq = ep->srq ? &ep->srq->outstanding : NULL;
    ep->view.ia = ia;
    ep->view.number = ++ia->last_ep_number;
    ep->soft_watermark = setup.attr.srq_soft_hw;
    ep->hard_watermark = DAT_WATERMARK_INFINITE;
    dapl_ep_init_binder(ep);
    dapl_list_init(&ep->ud_peers);
    dapl_ep_init_machine(ep);
    dapl_ep_attach(ep, &setup);

    status = ep->pz ? dapl_ep_ensure_qp(ep) : DAT_SUCCESS;
    if (status != DAT_SUCCESS) {
        dapl_ep_detach(ep);
        free_queues(ep);
    }
    return status;
}

static DAT_RETURN create(struct dapl_ia *ia, const DAT_EP_PARAM *wanted, DAT_EP_HANDLE *handle)
{
    struct dapl_ep *ep = dapl_object_new(ia, DAPL_KIND_EP, sizeof(*ep));
    return ep ? dapl_object_conclude(&ep->object, DAPL_KIND_EP, build(ep, wanted), handle)
              : DAPL_NO_MEMORY;
}

DAT_RETURN dapl_ep_new_unconfigured(struct dapl_ia *ia, struct dapl_ep **ep)
{
    DAT_EP_HANDLE handle = NULL;
    const DAT_RETURN status =
        create(ia, &(DAT_EP_PARAM){.ep_attr = dapl_ep_default_attr(ia)}, &handle);
    *ep = handle;
    return status;
}

static DAT_RETURN create_for_consumer(DAT_IA_HANDLE ia_handle, DAT_EP_PARAM *wanted, bool shares,
                                      const DAT_EP_ATTR *attr, DAT_EP_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (!handle)
        return dapl_ia_leave(ia, shares ? DAPL_BAD_ARGUMENT(8) : DAPL_BAD_ARGUMENT(7));
    if (shares && !wanted->srq_handle)
        return dapl_ia_leave(ia, DAPL_BAD_HANDLE(SRQ));
    wanted->ep_attr = attr ? *attr : dapl_ep_default_attr(ia);
    return dapl_ia_leave(ia, create(ia, wanted, handle));
}

DAT_RETURN dapl_ep_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receive_evd,
                          DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
                          const DAT_EP_ATTR *attr, DAT_EP_HANDLE *handle)
{
    DAT_EP_PARAM wanted = {.pz_handle = pz,
                           .recv_evd_handle = receive_evd,
                           .request_evd_handle = request_evd,
                           .connect_evd_handle = connect_evd};
    return create_for_consumer(ia, &wanted, false, attr, handle);
}

DAT_RETURN dapl_ep_create_with_srq(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receive_evd,
                                   DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
                                   DAT_SRQ_HANDLE srq, const DAT_EP_ATTR *attr,
                                   DAT_EP_HANDLE *handle)
{
    DAT_EP_PARAM wanted = {.pz_handle = pz,
                           .recv_evd_handle = receive_evd,
                           .request_evd_handle = request_evd,
                           .connect_evd_handle = connect_evd,
                           .srq_handle = srq};
    return create_for_consumer(ia, &wanted, true, attr, handle);
}

DAT_RETURN dapl_ep_query(DAT_EP_HANDLE handle, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *param)
{
    (void)mask;
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    if (param)
        dapl_ep_describe(ep, param);
    return dapl_ia_leave(ep->object.ia, param ? DAT_SUCCESS : DAPL_BAD_ARGUMENT(3));
}

DAT_RETURN dapl_ep_get_status(DAT_EP_HANDLE handle, DAT_EP_STATE *state, DAT_BOOLEAN *receives_idle,
                              DAT_BOOLEAN *requests_idle)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    if (receives_idle || requests_idle)
        dapl_ep_collect(ep);
    /* Nothing else would ever tell whether a suppressed request has finished. */
    if (requests_idle)
        dapl_ep_chase_requests(ep);

    dapl_lock(&ep->object.lock);
    if (state)
        *state = dapl_ep_public_state(ep->state);
    if (receives_idle)
        *receives_idle = dapl_queue_outstanding(&ep->receives) == 0;
    if (requests_idle)
        *requests_idle =
            dapl_queue_outstanding(&ep->requests) == 0 ||
            (ep->marker_end == ep->requests.tail && dapl_queue_outstanding(&ep->requests) == 1);
    dapl_unlock(&ep->object.lock);
    return dapl_ia_leave(ep->object.ia, DAT_SUCCESS);
}

DAT_RETURN dapl_ep_reset(DAT_EP_HANDLE handle)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    dapl_ep_prepare_for_use(ep);
    DAT_RETURN status = dapl_ep_would_take(ep, DAPL_ON_RESET);
    /* A fresh QP, so that nothing of the last connection can reach the next. */
    if (status == DAT_SUCCESS && dapl_ep_is(ep, DAPL_EP_FLUSHES_POSTS)) {
        dapl_ud_free_peers(ep);
        dapl_ep_drop_qp(ep);
        status = ep->pz ? dapl_ep_ensure_qp(ep) : DAT_SUCCESS;
        if (status == DAT_SUCCESS)
            dapl_ep_feed(ep, DAPL_ON_RESET, NULL);
    }
    return dapl_ia_leave(ep->object.ia, status);
}

void dapl_ep_destroy(struct dapl_object *object)
{
    struct dapl_ep *ep = (struct dapl_ep *)object;
    dapl_object_retire(object);
    ep->freeing = true;
    dapl_ud_free_peers(ep);
    dapl_ep_feed(ep, DAPL_ON_FREE, NULL);
    dapl_ep_prepare_for_use(ep);
    dapl_ep_drop_qp(ep);
    dapl_ep_flush_queues(ep);
    dapl_ep_detach(ep);
    dapl_task_cancel(&object->ia->loop, &ep->task);
    free_queues(ep);
    dapl_object_recycle(object, DAPL_KIND_EP);
}

DAT_RETURN dapl_ep_free(DAT_EP_HANDLE handle)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    struct dapl_ia *ia = ep->object.ia;
    const DAT_RETURN status = dapl_ep_would_take(ep, DAPL_ON_FREE);
    if (status == DAT_SUCCESS)
        dapl_ep_destroy(&ep->object);
    return dapl_ia_leave(ia, status);
}
