#include "dapl/memory/pz.h"

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"

DAT_RETURN dapl_pz_create(DAT_IA_HANDLE ia_handle, DAT_PZ_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (!handle)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    struct dapl_pz *pz = dapl_object_new(ia, DAPL_KIND_PZ, sizeof(*pz));
    if (!pz)
        return dapl_ia_leave(ia, DAPL_NO_MEMORY);

    const DAT_RETURN status =
        dapl_object_conclude(&pz->object, DAPL_KIND_PZ, dapl_tp_pd_create(ia, &pz->pd), handle);
    return dapl_ia_leave(ia, status);
}

DAT_RETURN dapl_pz_query(DAT_PZ_HANDLE handle, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param)
{
    const struct dapl_pz *pz = dapl_object_from(handle, DAPL_KIND_PZ);
    if (!pz)
        return DAPL_BAD_HANDLE(PZ);
    if (mask & ~DAT_PZ_FIELD_ALL)
        return DAPL_BAD_ARGUMENT(2);
    if (!param)
        return DAPL_BAD_ARGUMENT(3);
    param->ia_handle = dapl_ia_handle(pz->object.ia);
    return DAT_SUCCESS;
}

void dapl_pz_destroy(struct dapl_object *object)
{
    dapl_object_retire(object);
    dapl_tp_pd_destroy(((struct dapl_pz *)object)->pd);
    dapl_object_recycle(object, DAPL_KIND_PZ);
}

DAT_RETURN dapl_pz_free(DAT_PZ_HANDLE handle)
{
    struct dapl_pz *pz = dapl_object_enter(handle, DAPL_KIND_PZ);
    if (!pz)
        return DAPL_BAD_HANDLE(PZ);
    struct dapl_ia *ia = pz->object.ia;
    if (pz->users)
        return dapl_ia_leave(ia, DAPL_BAD_STATE(PZ_IN_USE));
    dapl_pz_destroy(&pz->object);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}
