#include "dapl/memory/register.h"

#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/memory/keys.h"
#include "dapl/memory/rmr.h"

static DAT_RETURN locate(struct dapl_lmr *lmr)
{
    DAT_REGION_DESCRIPTION *description = &lmr->description;
    switch (lmr->type) {
    case DAT_MEM_TYPE_VIRTUAL:
        lmr->region.address = (uintptr_t)description->for_va;
        break;
    case DAT_MEM_TYPE_LMR: {
        const struct dapl_lmr *original =
            dapl_object_in(lmr->object.ia, description->for_lmr_handle, DAPL_KIND_LMR);
        if (!original)
            return DAPL_BAD_HANDLE(LMR);
        lmr->region.address = original->region.address;
        lmr->region.length = original->region.length;
        lmr->region.is_shared = original->region.is_shared;
        break;
    }
    case DAT_MEM_TYPE_SHARED_VIRTUAL:
        if (!description->for_shared_memory.shared_memory_id)
            return DAPL_BAD_ARGUMENT(3);
        memcpy(lmr->shared_id, description->for_shared_memory.shared_memory_id,
               sizeof(lmr->shared_id));
        description->for_shared_memory.shared_memory_id = &lmr->shared_id;
        lmr->region.address = (uintptr_t)description->for_shared_memory.virtual_address;
        lmr->region.is_shared = true;
        break;
    default:
        return DAPL_BAD_ARGUMENT(2);
    }
    if (lmr->region.length == 0)
        return DAPL_ERROR(DAT_LENGTH_ERROR, DAT_INVALID_ARG4);
    if (lmr->region.address == 0)
        return DAPL_BAD_ARGUMENT(3);
    return lmr->region.length > UINTPTR_MAX - lmr->region.address ? DAPL_BAD_ARGUMENT(4)
                                                                  : DAT_SUCCESS;
}

/* The IA's lock is let go meanwhile, so the zone has to count the region as a user already. */
static DAT_RETURN deregister(struct dapl_lmr *lmr)
{
    dapl_ia_begin_slow_call(lmr->object.ia);
    const DAT_RETURN status = dapl_tp_mr_destroy(&lmr->region);
    dapl_ia_end_slow_call(lmr->object.ia);
    return status;
}

static DAT_RETURN register_region(struct dapl_lmr *lmr, DAT_VA_TYPE va_type)
{
    if (!lmr->pz)
        return DAPL_BAD_HANDLE(PZ);
    if (lmr->region.privileges & ~(DAT_MEM_PRIV_ALL_FLAG | DAPL_REMOTE_PRIVILEGES))
        return DAPL_BAD_ARGUMENT(6);
    if (va_type != DAT_VA_TYPE_VA)
        return va_type == DAT_VA_TYPE_ZB ? DAPL_UNSUPPORTED : DAPL_BAD_ARGUMENT(7);
    DAT_RETURN status = locate(lmr);
    if (status != DAT_SUCCESS)
        return status;

    lmr->region.pd = lmr->pz->pd;
    lmr->pz->users++;
    dapl_ia_begin_slow_call(lmr->object.ia);
    status = dapl_tp_mr_create(&lmr->region);
    dapl_ia_end_slow_call(lmr->object.ia);
    if (status == DAT_SUCCESS && lmr->region.remote_key &&
        !dapl_key_add(&lmr->object, lmr->region.remote_key)) {
        deregister(lmr);
        status = DAPL_NO_MEMORY;
    }
    lmr->pz->users -= status != DAT_SUCCESS;
    return status;
}

DAT_RETURN dapl_lmr_create(DAT_IA_HANDLE ia_handle, DAT_MEM_TYPE type,
                           DAT_REGION_DESCRIPTION description, DAT_VLEN length, DAT_PZ_HANDLE pz,
                           DAT_MEM_PRIV_FLAGS privileges, DAT_VA_TYPE va_type,
                           DAT_LMR_HANDLE *handle, DAT_LMR_CONTEXT *local_key,
                           DAT_RMR_CONTEXT *remote_key, DAT_VLEN *registered_length,
                           DAT_VADDR *registered_address)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (!handle)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(8));
    struct dapl_lmr *lmr = dapl_object_new(ia, DAPL_KIND_LMR, sizeof(*lmr));
    if (!lmr)
        return dapl_ia_leave(ia, DAPL_NO_MEMORY);
    lmr->pz = dapl_object_in(ia, pz, DAPL_KIND_PZ);
    lmr->type = type;
    lmr->description = description;
    lmr->region.length = length;
    lmr->region.privileges = privileges;

    const DAT_RETURN status =
        dapl_object_conclude(&lmr->object, DAPL_KIND_LMR, register_region(lmr, va_type), handle);
    if (status != DAT_SUCCESS)
        return dapl_ia_leave(ia, status);
    if (local_key)
        *local_key = lmr->region.local_key;
    if (remote_key)
        *remote_key = lmr->region.remote_key;
    if (registered_length)
        *registered_length = lmr->region.length;
    if (registered_address)
        *registered_address = lmr->region.address;
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

DAT_RETURN dapl_lmr_query(DAT_LMR_HANDLE handle, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM *param)
{
    (void)mask;
    struct dapl_lmr *lmr = dapl_object_from(handle, DAPL_KIND_LMR);
    if (!lmr)
        return DAPL_BAD_HANDLE(LMR);
    if (!param)
        return DAPL_BAD_ARGUMENT(3);
    *param = (DAT_LMR_PARAM){
        .ia_handle = dapl_ia_handle(lmr->object.ia),
        .mem_type = lmr->type,
        .region_desc = lmr->description,
        .length = lmr->region.length,
        .pz_handle = lmr->pz,
        .mem_priv = lmr->region.privileges,
        .va_type = DAT_VA_TYPE_VA,
        .lmr_context = lmr->region.local_key,
        .rmr_context = lmr->region.remote_key,
        .registered_size = lmr->region.length,
        .registered_address = lmr->region.address,
    };
    return DAT_SUCCESS;
}

static void release(struct dapl_lmr *lmr)
{
    dapl_key_remove(&lmr->object, lmr->region.remote_key);
    lmr->pz->users--;
    dapl_object_recycle(&lmr->object, DAPL_KIND_LMR);
}

void dapl_lmr_destroy(struct dapl_object *object)
{
    dapl_object_retire(object);
    deregister((struct dapl_lmr *)object);
    release((struct dapl_lmr *)object);
}

DAT_RETURN dapl_lmr_free(DAT_LMR_HANDLE handle)
{
    struct dapl_lmr *lmr = dapl_object_enter(handle, DAPL_KIND_LMR);
    if (!lmr)
        return DAPL_BAD_HANDLE(LMR);
    struct dapl_ia *ia = lmr->object.ia;
    if (lmr->bound_rmrs)
        dapl_list_each (struct dapl_rmr, rmr, &ia->objects[DAPL_KIND_RMR], object.link)
            dapl_rmr_refresh(rmr);
    if (lmr->bound_rmrs)
        return dapl_ia_leave(ia, DAPL_BAD_STATE(LMR_IN_USE));

    dapl_object_retire(&lmr->object);
    const DAT_RETURN status = deregister(lmr);
    if (status == DAT_SUCCESS)
        release(lmr);
    else /* the consumer must not reuse memory that the device still has */
        dapl_object_reinstate(&lmr->object, DAPL_KIND_LMR);
    return dapl_ia_leave(ia, status);
}

/* Memory is coherent with every adapter that Linux drives, so there is nothing to synchronise. */
DAT_RETURN dapl_lmr_sync_rdma_read(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *segments,
                                   DAT_VLEN count)
{
    if (!dapl_object_from(ia, DAPL_KIND_IA))
        return DAPL_BAD_HANDLE(IA);
    return count && !segments ? DAPL_BAD_ARGUMENT(2) : DAT_SUCCESS;
}

DAT_RETURN dapl_lmr_sync_rdma_write(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *segments,
                                    DAT_VLEN count)
{
    return dapl_lmr_sync_rdma_read(ia, segments, count);
}
