#include "dapl/memory/rmr.h"

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/memory/keys.h"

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

static void leave_binder(struct dapl_rmr *rmr)
{
    dapl_list_remove(&rmr->binder_link);
    rmr->binder = NULL;
}

void dapl_rmr_revoke(struct dapl_rmr *rmr)
{
    dapl_assert_ia_locked(rmr->object.ia);
    if (rmr->mw)
        dapl_tp_mw_destroy(rmr->pz->pd, rmr->mw);
    rmr->mw = NULL;
    forget_binding(rmr);
    release_superseded(rmr);
    leave_binder(rmr);
}

void dapl_rmr_refresh(struct dapl_rmr *rmr)
{
    dapl_assert_ia_locked(rmr->object.ia);
    const enum dapl_bind_fate fate =
        rmr->binder ? rmr->binder->fate_of(rmr->binder, rmr->bind_end) : DAPL_BIND_PENDING;
    if (fate == DAPL_BIND_FAILED)
        dapl_rmr_revoke(rmr);
    if (fate != DAPL_BIND_SUCCEEDED)
        return;
    release_superseded(rmr);
    if (rmr->invalidated)
        forget_binding(rmr);
    if (rmr->scope == DAT_RMR_SCOPE_PZ)
        leave_binder(rmr);
}

void dapl_binder_end(struct dapl_binder *binder)
{
    dapl_list_each (struct dapl_rmr, rmr, &binder->rmrs, binder_link) {
        dapl_rmr_refresh(rmr);
        if (rmr->binder)
            dapl_rmr_revoke(rmr);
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

static bool range_contains(DAT_VADDR start, DAT_VLEN length, DAT_VADDR inner, DAT_VLEN inner_length)
{
    return inner >= start && inner - start <= length && inner_length <= length - (inner - start);
}

DAT_RETURN dapl_rmr_check_binding(const struct dapl_rmr *rmr, const struct dapl_binding *binding)
{
    const struct dapl_lmr *lmr = binding->lmr;
    if (!lmr)
        return DAPL_BAD_HANDLE(LMR);
    if (binding->privileges & ~BINDABLE)
        return DAPL_BAD_ARGUMENT(4);
    if (lmr->pz != rmr->pz)
        return DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
    if (!range_contains(lmr->region.address, lmr->region.length, binding->range.virtual_address,
                        binding->range.segment_length))
        return DAPL_BAD_ARGUMENT(3);
    if ((binding->privileges & (DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)) &&
        !(lmr->region.privileges & DAT_MEM_PRIV_LOCAL_WRITE_FLAG))
        return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
    return DAT_SUCCESS;
}

DAT_RETURN dapl_rmr_prepare_bind(struct dapl_rmr *rmr, const struct dapl_binder *binder,
                                 const struct dapl_binding *binding, struct dapl_bind *bind)
{
    dapl_rmr_refresh(rmr);
    const struct dapl_lmr *old = rmr->binding.lmr;
    if (!dapl_key_reserve(rmr->object.ia) || (old && !dapl_map_reserve(&rmr->superseded)))
        return DAPL_NO_MEMORY;
    *bind = (struct dapl_bind){.scope = rmr->scope,
                               .mr = binding->lmr ? binding->lmr->region.mr : NULL,
                               .range = binding->range,
                               .privileges = binding->privileges};
    /* Only the QP that bound such a window can unbind it, so another QP binds a new one. */
    const bool is_anothers = rmr->scope == DAT_RMR_SCOPE_EP && rmr->binder && rmr->binder != binder;
    if (!rmr->mw || is_anothers)
        return dapl_tp_mw_create(rmr->pz->pd, rmr->scope, &bind->mw);
    bind->mw = rmr->mw;
    bind->old_mr = old ? old->region.mr : NULL;
    return DAT_SUCCESS;
}

void dapl_rmr_commit_bind(struct dapl_rmr *rmr, struct dapl_binder *binder,
                          const struct dapl_binding *binding, struct dapl_mw *mw, uint64_t end)
{
    if (mw != rmr->mw)
        dapl_rmr_revoke(rmr);
    rmr->mw = mw;
    struct dapl_lmr *old = rmr->binding.lmr;
    if (old && !dapl_map_get(&rmr->superseded, (uintptr_t)old)) {
        dapl_map_put(&rmr->superseded, (uintptr_t)old, old);
        old->bound_rmrs++;
    }
    forget_binding(rmr);
    if (binding->lmr) {
        rmr->binding = *binding;
        binding->lmr->bound_rmrs++;
        dapl_key_add(&rmr->object, binding->key);
    }
    leave_binder(rmr);
    rmr->binder = binder;
    rmr->bind_end = end;
    dapl_list_append(&binder->rmrs, &rmr->binder_link);
}

void dapl_rmr_abandon_bind(struct dapl_rmr *rmr, struct dapl_mw *mw)
{
    if (mw != rmr->mw)
        dapl_tp_mw_destroy(rmr->pz->pd, mw);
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

DAT_RETURN dapl_rmr_as_sink(const struct dapl_pz *pz, const DAT_RMR_TRIPLET *sink,
                            DAT_LMR_TRIPLET *segment)
{
    struct dapl_ia *ia = pz->object.ia;
    DAT_RETURN status = DAT_SUCCESS;
    DAT_VLEN length = 0;
    dapl_lock(&ia->key_lock);
    const struct dapl_binding binding = look_up(ia, sink->rmr_context, &length);
    if (!binding.lmr || !(binding.privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG))
        status = DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_READ);
    else if (binding.lmr->pz != pz)
        status = DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_PROTECTION_RDMA_READ);
    else if (!range_contains(binding.range.virtual_address, length, sink->virtual_address,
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
    dapl_rmr_refresh(rmr);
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
    dapl_rmr_revoke(rmr);
    dapl_object_retire(object);
    rmr->pz->users--;
    dapl_object_recycle(object, DAPL_KIND_RMR);
}

DAT_RETURN dapl_rmr_free(DAT_RMR_HANDLE handle)
{
    return dapl_object_free(handle, DAPL_KIND_RMR, dapl_rmr_destroy);
}
