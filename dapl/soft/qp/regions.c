#include "dapl/soft/qp/regions.h"

#include <sys/mman.h>
#include <unistd.h>

#include "dapl/soft/link/backing.h"
#include "dapl/soft/qp/progress.h"
#include "dapl/util/inject.h"

/* On return nobody uses the key. `locked` is an EP whose lock the caller has, or NULL. */
static void kill_key(struct dapl_device *device, struct soft_region *region,
                     const struct dapl_ep_view *locked)
{
    atomic_store(&region->key, 0);
    for (uint64_t users = atomic_load(&region->users); users; users &= users - 1) {
        dapl_list_each (struct dapl_qp, qp, &device->groups[__builtin_ctzll(users)], group_link) {
            if (qp->ep != locked)
                dapl_lock(qp->lock);
            soft_qp_revoke(qp, region->last_key);
            if (qp->ep != locked)
                dapl_unlock(qp->lock);
        }
    }
    atomic_store(&region->users, 0);
}

/* What a peer posted before now would be in place on an adapter, so it must not find the key dead.
 */
static void free_region(struct dapl_device *device, struct soft_region *region)
{
    soft_progress_catch_up(device);
    kill_key(device, region, NULL);
    soft_backing_free(region->backing);
    region->backing = NULL;
    soft_region_vacate(device, region);
}

DAT_RETURN dapl_tp_pd_create(struct dapl_ia *ia, struct dapl_pd **pd)
{
    *pd = dapl_calloc(1, sizeof(**pd));
    if (!*pd)
        return DAPL_NO_MEMORY;
    (*pd)->device = ia->device;
    return DAT_SUCCESS;
}

void dapl_tp_pd_destroy(struct dapl_pd *pd)
{
    free(pd);
}

/* As hardware does, it faults in every page, and refuses memory on which we would later crash. */
static bool is_accessible(const struct dapl_region *lmr)
{
    const uint64_t start = lmr->address & -(uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t length = lmr->address - start + lmr->length;
    const bool writes =
        lmr->privileges & (DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG |
                           DAT_IB_MEM_PRIV_REMOTE_ATOMIC);
    const int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if (length < lmr->length || msync(soft_pointer(start), length, MS_ASYNC) != 0)
        return false;
    return madvise(soft_pointer(start), length, advice) == 0 ||
           madvise(soft_pointer(start), 0, advice) != 0; /* a kernel before 5.14 cannot tell */
}

DAT_RETURN dapl_tp_mr_create(struct dapl_region *lmr)
{
    struct dapl_device *device = lmr->pd->device;
    DAPL_HOLD_OFF_CANCEL();
    if (!is_accessible(lmr))
        return DAPL_BAD_ARGUMENT(3);
    struct soft_backing *backing =
        lmr->is_shared && (lmr->privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG)
            ? soft_backing_find(lmr->address, lmr->length)
            : NULL;
    dapl_ia_lock(device->ia);
    struct soft_region *region = DAPL_TRY(NULL, soft_region_take, device);
    if (!region) {
        soft_backing_free(backing);
        return dapl_ia_leave(device->ia,
                             DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION));
    }

    region->rights = lmr->privileges | DAT_MEM_PRIV_LOCAL_READ_FLAG;
    region->start = lmr->address;
    region->length = lmr->length;
    region->pd = lmr->pd;
    region->only_ep = NULL;
    region->backing = backing;
    lmr->mr = (struct dapl_mr *)region;
    lmr->local_key = soft_key_issue(device, region);
    lmr->remote_key = lmr->privileges & DAPL_REMOTE_PRIVILEGES ? lmr->local_key : 0;
    return dapl_ia_leave(device->ia, DAT_SUCCESS);
}

DAT_RETURN dapl_tp_mr_destroy(const struct dapl_region *lmr)
{
    struct dapl_device *device = lmr->pd->device;
    struct soft_region *region = (struct soft_region *)lmr->mr;
    dapl_ia_lock(device->ia);
    free_region(device, region);
    return dapl_ia_leave(device->ia, DAT_SUCCESS);
}

DAT_RETURN dapl_tp_mw_create(struct dapl_pd *pd, DAT_RMR_SCOPE scope, struct dapl_mw **mw)
{
    (void)scope;
    *mw = (struct dapl_mw *)DAPL_TRY(NULL, soft_region_take, pd->device);
    return *mw ? DAT_SUCCESS : DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION);
}

void dapl_tp_mw_destroy(struct dapl_pd *pd, struct dapl_mw *mw)
{
    free_region(pd->device, (struct soft_region *)mw);
}

DAT_RMR_CONTEXT soft_window_bind(const struct dapl_ep_view *ep, const struct dapl_bind *bind)
{
    struct dapl_device *device = ep->ia->device;
    struct soft_region *region = (struct soft_region *)bind->mw;
    kill_key(device, region, ep);
    if (!bind->mr)
        return 0;
    region->rights = bind->privileges & DAPL_REMOTE_PRIVILEGES;
    region->start = bind->range.virtual_address;
    region->length = bind->range.segment_length;
    region->pd = ep->pd;
    region->only_ep = bind->scope == DAT_RMR_SCOPE_EP ? ep : NULL;
    return soft_key_issue(device, region);
}
