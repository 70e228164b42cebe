#include "dapl/ep/post/bind.h"

#include <errno.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/completion/complete.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/ep/post/post.h"
#include "dapl/ep/post/request.h"
#include "dapl/evd/ring.h"

static enum dapl_bind_fate fate_of(struct dapl_binder *binder, uint64_t end)
{
    struct dapl_ep *ep = dapl_container_of(binder, struct dapl_ep, binder);
    dapl_evd_collect(ep->request_evd);
    const bool has_ended = ep->requests.head >= end;
    if (ep->first_failed_end && ep->first_failed_end <= end)
        return DAPL_BIND_FAILED;
    return has_ended ? DAPL_BIND_SUCCEEDED : DAPL_BIND_PENDING;
}

void dapl_ep_init_binder(struct dapl_ep *ep)
{
    ep->binder.fate_of = fate_of;
    dapl_list_init(&ep->binder.rmrs);
}

/* On success, *end is its place in the queue. */
static DAT_RETURN submit(struct dapl_ep *ep, struct dapl_rmr *rmr, const struct dapl_bind *bind,
                         DAT_RMR_COOKIE cookie, DAT_RMR_CONTEXT *key, uint64_t *end)
{
    /* Suppressed requests that have succeeded leave the queue only when it is polled. */
    dapl_evd_collect(ep->request_evd);
    dapl_lock(&ep->object.lock);
    if (!dapl_ep_has_room(ep, DAPL_OP_BIND))
        return dapl_object_unlock(&ep->object, DAPL_QUEUE_IS_FULL);
    struct dapl_dto *dto = dapl_queue_stage(
        &ep->requests, DAPL_OP_BIND, cookie, 0,
        DAPL_DTO_EXTENDED | (bind->flags & (DAPL_DTO_SUPPRESSED | DAPL_DTO_QUIET)));
    dto->rmr = rmr;
    dapl_dto_hand_over(dto);
    const int error = dapl_tp_post_bind(ep->view.qp, dto, bind, key);
    if (error == ENOTCONN)
        dapl_ep_signal(&ep->view, DAPL_SIGNAL_FLUSHED);
    else if (error)
        return dapl_object_unlock(&ep->object, dapl_post_error(error));
    *end = ++ep->requests.tail;
    return dapl_object_unlock(&ep->object, DAT_SUCCESS);
}

static DAT_RETURN post_bind(struct dapl_rmr *rmr, struct dapl_ep *ep, struct dapl_binding *binding,
                            DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    dapl_ep_prepare_for_use(ep);
    if (dapl_ep_is(ep, DAPL_EP_FLUSHES_POSTS)) {
        dapl_rmr_revoke(rmr);
        dapl_ep_flush_at_once(ep,
                              &(struct dapl_dto){.op = DAPL_OP_BIND, .cookie = cookie, .rmr = rmr});
        return DAT_SUCCESS;
    }
    if (!dapl_ep_takes(ep, DAPL_OP_BIND))
        return dapl_ep_state_error(ep->state);

    struct dapl_bind bind;
    DAT_RETURN status = dapl_rmr_prepare_bind(rmr, &ep->binder, binding, &bind);
    if (status != DAT_SUCCESS)
        return status;
    bind.flags = flags;
    uint64_t end = 0;
    status = submit(ep, rmr, &bind, cookie, &binding->key, &end);
    if (status == DAT_SUCCESS)
        dapl_rmr_commit_bind(rmr, &ep->binder, binding, bind.mw, end);
    else
        dapl_rmr_abandon_bind(rmr, bind.mw);
    return status;
}

DAT_RETURN dapl_rmr_bind(DAT_RMR_HANDLE handle, DAT_LMR_HANDLE lmr, const DAT_LMR_TRIPLET *range,
                         DAT_MEM_PRIV_FLAGS privileges, DAT_VA_TYPE va_type,
                         DAT_EP_HANDLE ep_handle, DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags,
                         DAT_RMR_CONTEXT *key)
{
    struct dapl_rmr *rmr = dapl_object_enter(handle, DAPL_KIND_RMR);
    if (!rmr)
        return DAPL_BAD_HANDLE(RMR);
    struct dapl_ia *ia = rmr->object.ia;
    struct dapl_ep *ep = dapl_object_in(ia, ep_handle, DAPL_KIND_EP);
    if (!ep || ep->view.datagram)
        return dapl_ia_leave(ia, DAPL_BAD_HANDLE(EP));
    if (!range)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(3));
    if (va_type != DAT_VA_TYPE_VA)
        return dapl_ia_leave(ia,
                             va_type == DAT_VA_TYPE_ZB ? DAPL_UNSUPPORTED : DAPL_BAD_ARGUMENT(5));
    if (ep->pz != rmr->pz)
        return dapl_ia_leave(ia, DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE));

    struct dapl_binding binding = {0};
    DAT_RETURN status = dapl_check_flags(flags, ep->attr.request_completion_flags);
    if (status == DAT_SUCCESS && range->segment_length) {
        binding = (struct dapl_binding){.lmr = dapl_object_in(ia, lmr, DAPL_KIND_LMR),
                                        .range = *range,
                                        .privileges = privileges};
        status = key ? dapl_rmr_check_binding(rmr, &binding) : DAPL_BAD_ARGUMENT(9);
    }
    if (status == DAT_SUCCESS)
        status = post_bind(rmr, ep, &binding, cookie, flags);
    if (status == DAT_SUCCESS && key)
        *key = binding.lmr ? binding.key : 0;
    return dapl_ia_leave(ia, status);
}
