/* Protection domains, memory regions, memory windows and address handles. */
#include <errno.h>
#include <inttypes.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

DAT_RETURN dapl_tp_pd_create(struct dapl_ia *ia, struct dapl_pd **result)
{
    struct dapl_pd *pd = dapl_calloc(1, sizeof(*pd));
    if (!pd)
        return DAPL_NO_MEMORY;
    pd->device = ia->device;
    pd->verbs = DAPL_TRY(NULL, ibv_alloc_pd, ia->device->context);
    if (pd->verbs) {
        *result = pd;
        return DAT_SUCCESS;
    }
    const DAT_RETURN status = dapl_verbs_refused(
        pd->device, "ibv_alloc_pd", DAT_RESOURCE_PROTECTION_DOMAIN,
        "one more protection domain (the adapter's limit is %d)", ia->attr.max_pzs);
    free(pd);
    return status;
}

void dapl_tp_pd_destroy(struct dapl_pd *pd)
{
    if (pd->holders) {
        pd->holders--;
        return;
    }
    DAPL_VERBS_CHECK(pd->device, ibv_dealloc_pd, pd->verbs);
    free(pd);
}

unsigned dapl_verbs_remote_access(DAT_MEM_PRIV_FLAGS privileges)
{
    return (privileges & DAT_MEM_PRIV_REMOTE_READ_FLAG ? IBV_ACCESS_REMOTE_READ : 0) |
           (privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (privileges & DAT_IB_MEM_PRIV_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static struct ibv_mr *enrol(const struct dapl_region *region, unsigned access)
{
    if (dapl_inject_fails("ibv_reg_mr"))
        return NULL;
    return ibv_reg_mr(region->pd->verbs, (void *)(uintptr_t)region->address, region->length,
                      access);
}

DAT_RETURN dapl_tp_mr_create(struct dapl_region *region)
{
    const struct dapl_ia *ia = region->pd->device->ia;
    unsigned access = dapl_verbs_remote_access(region->privileges);
    /* Verbs grants no remote write without the local one. */
    if ((region->privileges & DAT_MEM_PRIV_LOCAL_WRITE_FLAG) || (access & ~IBV_ACCESS_REMOTE_READ))
        access |= IBV_ACCESS_LOCAL_WRITE;
    if (!ia->can.atomics)
        access &= ~IBV_ACCESS_REMOTE_ATOMIC;

    /* Allowing windows pins the pages for writing, which read-only memory refuses. */
    struct ibv_mr *mr = enrol(region, access | (ia->attr.max_rmrs ? IBV_ACCESS_MW_BIND : 0));
    if (!mr && errno == EFAULT && !(access & IBV_ACCESS_LOCAL_WRITE))
        mr = enrol(region, access);
    if (!mr && errno == EINVAL && region->length > ia->device->attr.max_mr_size)
        dapl_error("%s: ibv_reg_mr refused a region of %" PRIu64
                   " bytes (the adapter's limit is %" PRIu64 ")",
                   ia->name, region->length, ia->device->attr.max_mr_size);
    if (!mr && (errno == EFAULT || errno == EINVAL))
        return DAPL_BAD_ARGUMENT(3);
    if (!mr)
        return dapl_verbs_refused(ia->device, "ibv_reg_mr", DAT_RESOURCE_MEMORY_REGION,
                                  "a region of %" PRIu64 " bytes (%" PRIu64 " KiB)", region->length,
                                  (region->length + 1023) / 1024);
    region->mr = (struct dapl_mr *)mr;
    region->local_key = mr->lkey;
    region->remote_key = region->privileges & DAPL_REMOTE_PRIVILEGES ? mr->rkey : 0;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_tp_mr_destroy(const struct dapl_region *region)
{
    return DAPL_VERBS_CHECK(region->pd->device, ibv_dereg_mr, (struct ibv_mr *)region->mr)
               ? DAT_SUCCESS
               : DAPL_ERROR(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
}

DAT_RETURN dapl_tp_mw_create(struct dapl_pd *pd, DAT_RMR_SCOPE scope, struct dapl_mw **mw)
{
    const enum ibv_mw_type type = scope == DAT_RMR_SCOPE_EP ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
    *mw = (struct dapl_mw *)DAPL_TRY(NULL, ibv_alloc_mw, pd->verbs, type);
    return *mw ? DAT_SUCCESS
               : dapl_verbs_refused(pd->device, "ibv_alloc_mw", DAT_RESOURCE_MEMORY_REGION,
                                    "one more memory window (the adapter's limit is %d)",
                                    pd->device->ia->attr.max_rmrs);
}

void dapl_tp_mw_destroy(struct dapl_pd *pd, struct dapl_mw *mw)
{
    DAPL_VERBS_CHECK(pd->device, ibv_dealloc_mw, (struct ibv_mw *)mw);
}

struct dapl_ah *dapl_verbs_ah_create(const struct dapl_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah = DAPL_TRY(NULL, ibv_create_ah, pd->verbs, attr);
    if (!ah)
        dapl_verbs_refused(pd->device, "ibv_create_ah", DAT_RESOURCE_DEVICE,
                           "one more address handle (the adapter's limit is %d)",
                           pd->device->attr.max_ah);
    return (struct dapl_ah *)ah;
}

void dapl_tp_ah_free(struct dapl_ah *ah)
{
    DAPL_VERBS_CHECK(NULL, ibv_destroy_ah, (struct ibv_ah *)ah);
}
