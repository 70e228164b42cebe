/* Protection domains, memory regions, memory windows and address handles. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "dapl/verbs/objects.h"

DAT_RETURN dapl_tp_pd_create(struct dapl_pz *pz)
{
    pz->pd = dapl_calloc(1, sizeof(*pz->pd));
    if (!pz->pd)
        return DAPL_NO_MEMORY;
    pz->pd->verbs = DAPL_TRY(NULL, ibv_alloc_pd, pz->object.ia->device->context);
    if (pz->pd->verbs)
        return DAT_SUCCESS;
    const DAT_RETURN status =
        dapl_verbs_shortage(pz->object.ia, "a protection domain", DAT_RESOURCE_PROTECTION_DOMAIN);
    free(pz->pd);
    return status;
}

void dapl_tp_pd_destroy(struct dapl_pz *pz)
{
    ibv_dealloc_pd(pz->pd->verbs);
    free(pz->pd);
}

unsigned dapl_verbs_remote_access(DAT_MEM_PRIV_FLAGS privileges)
{
    return (privileges & DAT_MEM_PRIV_REMOTE_READ_FLAG ? IBV_ACCESS_REMOTE_READ : 0) |
           (privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (privileges & DAT_IB_MEM_PRIV_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static struct ibv_mr *enrol(const struct dapl_lmr *lmr, unsigned access)
{
    if (dapl_inject_fails("ibv_reg_mr"))
        return NULL;
    return ibv_reg_mr(lmr->pz->pd->verbs, (void *)(uintptr_t)lmr->address, lmr->length, access);
}

DAT_RETURN dapl_tp_mr_create(struct dapl_lmr *lmr)
{
    const struct dapl_ia *ia = lmr->object.ia;
    unsigned access = dapl_verbs_remote_access(lmr->privileges);
    /* Verbs grants no remote write without the local one. */
    if ((lmr->privileges & DAT_MEM_PRIV_LOCAL_WRITE_FLAG) || (access & ~IBV_ACCESS_REMOTE_READ))
        access |= IBV_ACCESS_LOCAL_WRITE;
    if (!ia->can.atomics)
        access &= ~IBV_ACCESS_REMOTE_ATOMIC;

    /* Allowing windows pins the pages for writing, which read-only memory refuses. */
    struct ibv_mr *mr = enrol(lmr, access | (ia->attr.max_rmrs ? IBV_ACCESS_MW_BIND : 0));
    if (!mr && errno == EFAULT && !(access & IBV_ACCESS_LOCAL_WRITE))
        mr = enrol(lmr, access);
    if (!mr && (errno == EFAULT || errno == EINVAL))
        return DAPL_BAD_ARGUMENT(3);
    if (!mr) {
        char what[64];
        snprintf(what, sizeof(what), "a region of %" PRIu64 " bytes (%" PRIu64 " KiB)", lmr->length,
                 (lmr->length + 1023) / 1024);
        return dapl_verbs_shortage(ia, what, DAT_RESOURCE_MEMORY_REGION);
    }
    lmr->mr = (struct dapl_mr *)mr;
    lmr->local_key = mr->lkey;
    lmr->remote_key = lmr->privileges & DAPL_REMOTE_PRIVILEGES ? mr->rkey : 0;
    return DAT_SUCCESS;
}

void dapl_tp_mr_destroy(struct dapl_lmr *lmr)
{
    ibv_dereg_mr(dapl_verbs_mr(lmr));
}

DAT_RETURN dapl_tp_mw_create(struct dapl_rmr *rmr)
{
    const enum ibv_mw_type type = rmr->scope == DAT_RMR_SCOPE_EP ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
    rmr->mw = (struct dapl_mw *)DAPL_TRY(NULL, ibv_alloc_mw, rmr->pz->pd->verbs, type);
    return rmr->mw
               ? DAT_SUCCESS
               : dapl_verbs_shortage(rmr->object.ia, "a memory window", DAT_RESOURCE_MEMORY_REGION);
}

void dapl_tp_mw_destroy(struct dapl_rmr *rmr)
{
    ibv_dealloc_mw(dapl_verbs_mw(rmr));
    rmr->mw = NULL;
}

struct dapl_ah *dapl_verbs_ah_create(const struct dapl_ep *ep, struct ibv_ah_attr *attr)
{
    return (struct dapl_ah *)DAPL_TRY(NULL, ibv_create_ah, ep->pz->pd->verbs, attr);
}

void dapl_tp_ah_free(struct dapl_ah *ah)
{
    ibv_destroy_ah((struct ibv_ah *)ah);
}
