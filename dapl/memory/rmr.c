/*
 * Remote memory regions, on memory windows. A bind takes effect in its turn on an EP's queue, and a
 * peer can invalidate a window at any time. Neither can take the IA's lock, so the record is
 * brought up to date (settled) whenever somebody asks about it.
 */
#include "dapl/core.h"

#define BINDABLE (DAT_MEM_PRIV_ALL_FLAG | DAPL_REMOTE_PRIVILEGES)

static DAT_RETURN create(DAT_PZ_HANDLE pz_handle, DAT_RMR_SCOPE scope, DAT_RMR_HANDLE *handle)
{
    struct dapl_pz *pz = dapl_object_enter(pz_handle, DAPL_KIND_PZ);
    if (!pz)
        return DAPL_BAD_HANDLE(PZ);
    struct dapl_ia *ia = pz->object.ia;
    if (!handle)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    if (!(scope == DAT_RMR_SCOPE_EP ? ia->can.ep_windows : ia->can.pz_windows))
        return dapl_ia_leave(ia, DAPL_UNSUPPORTED);
    struct dapl_rmr *rmr = dapl_object_new(ia, DAPL_KIND_RMR, sizeof(*rmr));
    if (!rmr)
        return dapl_ia_leave(ia, DAPL_NO_MEMORY);
    rmr->pz = pz;
    rmr->scope = scope;

    const DAT_RETURN status = dapl_object_conclude(
        &rmr->object, DAPL_KIND_RMR, dapl_tp_mw_create(rmr->pz->pd, rmr->scope, &rmr->mw), handle);
    pz->users += status == DAT_SUCCESS;
    return dapl_ia_leave(ia, status);
}

DAT_RETURN dapl_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *handle)
{
    return create(pz, DAT_RMR_SCOPE_PZ, handle);
}

DAT_RETURN dapl_rmr_create_for_ep(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *handle)
{
    return create(pz, DAT_RMR_SCOPE_EP, handle);
}

static void release_superseded(struct dapl_rmr *rmr)
{
    for (size_t i = 0; i < rmr->superseded.capacity; i++) {
        struct dapl_lmr *lmr = rmr->superseded.entries[i].value;
        if (lmr)
            lmr->bound_rmrs--;
    }
    dapl_map_clear(&rmr->superseded);
}

static void forget_binding(struct dapl_rmr *rmr)
{
    dapl_key_remove(&rmr->object, rmr->binding.key);
    if (rmr->binding.lmr)
        rmr->binding.lmr->bound_rmrs--;
    rmr->binding = (struct dapl_binding){0};
    rmr->invalidated = false;
}

static void leave_ep(struct dapl_rmr *rmr)
{
    dapl_list_remove(&rmr->ep_link);
    rmr->ep = NULL;
}

static void revoke_window(struct dapl_rmr *rmr)
{
    if (rmr->mw)
        dapl_tp_mw_destroy(rmr->pz->pd, rmr->mw);
    rmr->mw = NULL;
    forget_binding(rmr);
    release_superseded(rmr);
    leave_ep(rmr);
}

static bool bind_has_succeeded(const struct dapl_rmr *rmr)
{
    struct dapl_ep *ep = rmr->ep;
    dapl_lock(&ep->request_evd->object.lock);
    dapl_evd_reap(ep->request_evd);
    const bool succeeded = ep->requests.head >= rmr->bind_end &&
                           (!ep->first_failed_end || rmr->bind_end < ep->first_failed_end);
    dapl_unlock(&ep->request_evd->object.lock);
    return succeeded;
}

void dapl_rmr_settle(struct dapl_rmr *rmr)
{
    if (!rmr->ep || !bind_has_succeeded(rmr))
        return;
    release_superseded(rmr);
    if (rmr->invalidated)
        forget_binding(rmr);
    if (rmr->scope == DAT_RMR_SCOPE_PZ)
        leave_ep(rmr);
}

void dapl_rmr_leave_ep(struct dapl_ep *ep)
{
    dapl_list_each (struct dapl_rmr, rmr, &ep->windows, ep_link) {
        dapl_rmr_settle(rmr);
        if (rmr->ep)
            revoke_window(rmr);
    }
}

void dapl_rmr_note_invalidation(struct dapl_ia *ia, DAT_RMR_CONTEXT key)
{
    dapl_lock(&ia->key_lock);
    struct dapl_rmr *rmr = dapl_object_from(dapl_map_get(&ia->remote_keys, key), DAPL_KIND_RMR);
    if (rmr)
        rmr->invalidated = true;
    dapl_unlock(&ia->key_lock);
}

static DAT_RETURN check_binding(const struct dapl_rmr *rmr, const struct dapl_binding *binding)
{
    const struct dapl_lmr *lmr = binding->lmr;
    if (!lmr)
        return DAPL_BAD_HANDLE(LMR);
    if (binding->privileges & ~BINDABLE)
        return DAPL_BAD_ARGUMENT(4);
    if (lmr->pz != rmr->pz)
        return DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
    if (!dapl_range_contains(lmr->region.address, lmr->region.length,
                             binding->range.virtual_address, binding->range.segment_length))
        return DAPL_BAD_ARGUMENT(3);
    if ((binding->privileges & (DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)) &&
        !(lmr->region.privileges & DAT_MEM_PRIV_LOCAL_WRITE_FLAG))
        return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
    return DAT_SUCCESS;
}

/* Everything that can fail, so that a bind that has been posted can always be recorded. */
static DAT_RETURN prepare(struct dapl_rmr *rmr, const struct dapl_ep *ep)
{
    dapl_rmr_settle(rmr);
    /* Only the QP that bound such a window can unbind it. */
    if (rmr->scope == DAT_RMR_SCOPE_EP && rmr->ep && rmr->ep != ep)
        revoke_window(rmr);
    struct dapl_lmr *old = rmr->binding.lmr;
    if (old && !dapl_map_get(&rmr->superseded, (uintptr_t)old)) {
        if (!dapl_map_put(&rmr->superseded, (uintptr_t)old, old))
            return DAPL_NO_MEMORY;
        old->bound_rmrs++;
    }
    struct dapl_ia *ia = rmr->object.ia;
    dapl_lock(&ia->key_lock);
    const bool has_room = dapl_map_reserve(&ia->remote_keys);
    dapl_unlock(&ia->key_lock);
    if (!has_room)
        return DAPL_NO_MEMORY;
    return rmr->mw ? DAT_SUCCESS : dapl_tp_mw_create(rmr->pz->pd, rmr->scope, &rmr->mw);
}

static void record(struct dapl_rmr *rmr, struct dapl_ep *ep, const struct dapl_binding *binding,
                   uint64_t end)
{
    forget_binding(rmr);
    if (binding->lmr) {
        rmr->binding = *binding;
        binding->lmr->bound_rmrs++;
        dapl_key_add(&rmr->object, binding->key);
    }
    leave_ep(rmr);
    rmr->ep = ep;
    rmr->bind_end = end;
    dapl_list_append(&ep->windows, &rmr->ep_link);
}

static DAT_RETURN post_bind(struct dapl_rmr *rmr, struct dapl_ep *ep, struct dapl_binding *binding,
                            DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    dapl_ep_settle(ep);
    if (ep->state == DAPL_EP_DISCONNECTED) {
        dapl_evd_post(ep->request_evd, &(DAT_EVENT){.event_number = DAT_RMR_BIND_COMPLETION_EVENT,
                                                    .event_data.rmr_completion_event_data = {
                                                        rmr, cookie, DAT_RMR_BIND_FAILURE}});
        return DAT_SUCCESS;
    }
    if (ep->state != DAPL_EP_CONNECTED)
        return dapl_ep_state_error(ep->state);
    DAT_RETURN status = prepare(rmr, ep);
    if (status != DAT_SUCCESS)
        return status;

    dapl_lock(&ep->object.lock);
    status = DAPL_QUEUE_IS_FULL;
    if (dapl_request_has_room(ep)) {
        struct dapl_dto *dto =
            dapl_queue_stage(&ep->requests, DAPL_OP_BIND, cookie, 0,
                             DAPL_DTO_EXTENDED | (flags & (DAPL_DTO_SUPPRESSED | DAPL_DTO_QUIET)));
        dto->rmr = rmr;
        const struct dapl_bind bind = {.mw = rmr->mw,
                                       .scope = rmr->scope,
                                       .mr = binding->lmr ? binding->lmr->region.mr : NULL,
                                       .old_mr =
                                           rmr->binding.lmr ? rmr->binding.lmr->region.mr : NULL,
                                       .range = binding->range,
                                       .privileges = binding->privileges,
                                       .flags = flags};
        status = dapl_post_error(dapl_tp_post_bind(ep->view.qp, dto, &bind, &binding->key));
    }
    if (status == DAT_SUCCESS)
        record(rmr, ep, binding, ++ep->requests.tail);
    dapl_unlock(&ep->object.lock);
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
        status = key ? check_binding(rmr, &binding) : DAPL_BAD_ARGUMENT(9);
    }
    if (status == DAT_SUCCESS)
        status = post_bind(rmr, ep, &binding, cookie, flags);
    if (status == DAT_SUCCESS && key)
        *key = binding.lmr ? binding.key : 0;
    return dapl_ia_leave(ia, status);
}

/* What a key gives access to. A binding does not change while its key is in the table. */
static struct dapl_binding look_up(struct dapl_ia *ia, DAT_RMR_CONTEXT key, DAT_VLEN *length)
{
    struct dapl_object *region = dapl_map_get(&ia->remote_keys, key);
    struct dapl_lmr *lmr = dapl_object_from(region, DAPL_KIND_LMR);
    const struct dapl_rmr *rmr = dapl_object_from(region, DAPL_KIND_RMR);
    if (lmr) {
        *length = lmr->region.length;
        return (struct dapl_binding){.lmr = lmr,
                                     .range.virtual_address = lmr->region.address,
                                     .privileges = lmr->region.privileges};
    }
    if (!rmr || rmr->invalidated)
        return (struct dapl_binding){0};
    *length = rmr->binding.range.segment_length;
    return rmr->binding;
}

DAT_RETURN dapl_rmr_as_sink(const struct dapl_ep *ep, const DAT_RMR_TRIPLET *sink,
                            DAT_LMR_TRIPLET *segment)
{
    struct dapl_ia *ia = ep->object.ia;
    DAT_RETURN status = DAT_SUCCESS;
    DAT_VLEN length = 0;
    dapl_lock(&ia->key_lock);
    const struct dapl_binding binding = look_up(ia, sink->rmr_context, &length);
    if (!binding.lmr || !(binding.privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG))
        status = DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_READ);
    else if (binding.lmr->pz != ep->pz)
        status = DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_PROTECTION_RDMA_READ);
    else if (!dapl_range_contains(binding.range.virtual_address, length, sink->virtual_address,
                                  sink->segment_length))
        status = DAPL_BAD_ARGUMENT(2);
    else
        *segment = (DAT_LMR_TRIPLET){sink->virtual_address, sink->segment_length,
                                     binding.lmr->region.local_key};
    dapl_unlock(&ia->key_lock);
    return status;
}

DAT_RETURN dapl_rmr_query(DAT_RMR_HANDLE handle, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM *param)
{
    (void)mask;
    struct dapl_rmr *rmr = dapl_object_enter(handle, DAPL_KIND_RMR);
    if (!rmr)
        return DAPL_BAD_HANDLE(RMR);
    if (!param)
        return dapl_ia_leave(rmr->object.ia, DAPL_BAD_ARGUMENT(3));
    dapl_rmr_settle(rmr);
    *param = (DAT_RMR_PARAM){
        .ia_handle = dapl_ia_handle(rmr->object.ia),
        .pz_handle = rmr->pz,
        .lmr_triplet = rmr->binding.range,
        .mem_priv = rmr->binding.privileges,
        .rmr_context = rmr->binding.key,
        .rmr_scope = rmr->scope,
        .va_type = DAT_VA_TYPE_VA,
    };
    return dapl_ia_leave(rmr->object.ia, DAT_SUCCESS);
}

void dapl_rmr_destroy(struct dapl_object *object)
{
    struct dapl_rmr *rmr = (struct dapl_rmr *)object;
    revoke_window(rmr);
    dapl_object_retire(object);
    rmr->pz->users--;
    dapl_object_recycle(object, DAPL_KIND_RMR);
}

DAT_RETURN dapl_rmr_free(DAT_RMR_HANDLE handle)
{
    return dapl_object_free(handle, DAPL_KIND_RMR, dapl_rmr_destroy);
}
