#include "dapl/listen/listen.h"

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/listen/cr.h"
#include "dapl/util/random.h"

/* dat_psp_create_any draws from below the ports that Linux hands out by itself. */
enum { FIRST_FREE_QUALIFIER = 1024, LAST_FREE_QUALIFIER = 32767, QUALIFIER_DRAWS = 256 };

struct dapl_sp_view *dapl_sp_find(struct dapl_ia *ia, DAT_CONN_QUAL qualifier)
{
    return dapl_map_get(&ia->service_points, qualifier);
}

static DAT_RETURN start_listening(struct dapl_sp *sp)
{
    struct dapl_ia *ia = sp->object.ia;
    if (dapl_sp_find(ia, sp->view.qualifier))
        return DAPL_ERROR(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE);
    if (ia->failed)
        return DAPL_NO_DEVICE_RESOURCE;
    if (!dapl_map_put(&ia->service_points, sp->view.qualifier, &sp->view))
        return DAPL_NO_MEMORY;
    const DAT_RETURN status = dapl_cm_listen(&sp->view);
    if (status != DAT_SUCCESS) {
        dapl_map_remove(&ia->service_points, sp->view.qualifier);
        return status;
    }
    sp->evd->users++;
    dapl_count(ia, DCNT_IA_CM_LISTEN);
    return DAT_SUCCESS;
}

static DAT_RETURN create(struct dapl_ia *ia, enum dapl_kind kind, DAT_CONN_QUAL qualifier,
                         DAT_EVD_HANDLE evd_handle, DAT_HANDLE *handle)
{
    struct dapl_evd *evd = dapl_evd_for(ia, evd_handle, DAT_EVD_CR_FLAG);
    if (!evd)
        return DAPL_BAD_HANDLE(EVD_CR);
    if (!handle)
        return DAPL_BAD_ARGUMENT(5);
    struct dapl_sp *sp = dapl_object_new(ia, kind, sizeof(*sp));
    if (!sp)
        return DAPL_NO_MEMORY;
    sp->kind = kind;
    sp->view.ia = ia;
    sp->view.qualifier = qualifier;
    sp->evd = evd;
    dapl_lock(&evd->object.lock);
    sp->view.backlog = (int)DAPL_MAX(evd->length, ia->settings.backlog);
    dapl_unlock(&evd->object.lock);
    dapl_list_init(&sp->requests);
    return dapl_object_conclude(&sp->object, kind, start_listening(sp), handle);
}

static DAT_RETURN create_public(struct dapl_ia *ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
                                DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
    if (flags != DAT_PSP_CONSUMER_FLAG && flags != DAT_PSP_PROVIDER_FLAG)
        return DAPL_BAD_ARGUMENT(4);
    const DAT_RETURN status = create(ia, DAPL_KIND_PSP, qualifier, evd, handle);
    if (status == DAT_SUCCESS)
        ((struct dapl_sp *)*handle)->flags = flags;
    return status;
}

DAT_RETURN dapl_psp_create(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
                           DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    return ia ? dapl_ia_leave(ia, create_public(ia, qualifier, evd, flags, handle))
              : DAPL_BAD_HANDLE(IA);
}

DAT_RETURN dapl_psp_create_any(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL *qualifier,
                               DAT_EVD_HANDLE evd, DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (!qualifier)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    for (int i = 0; i < QUALIFIER_DRAWS; i++) {
        const DAT_CONN_QUAL drawn =
            FIRST_FREE_QUALIFIER +
            dapl_random_next(&ia->random) % (LAST_FREE_QUALIFIER - FIRST_FREE_QUALIFIER + 1);
        const DAT_RETURN status = create_public(ia, drawn, evd, flags, handle);
        if (status == DAT_SUCCESS) {
            *qualifier = drawn;
            dapl_count(ia, DCNT_IA_PSP_CREATE_ANY);
        }
        if (DAT_GET_TYPE(status) != DAT_CONN_QUAL_IN_USE)
            return dapl_ia_leave(ia, status);
    }
    return dapl_ia_leave(ia, DAPL_ERROR(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE));
}

DAT_RETURN dapl_rsp_create(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL qualifier,
                           DAT_EP_HANDLE ep_handle, DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    struct dapl_ep *ep = dapl_object_in(ia, ep_handle, DAPL_KIND_EP);
    if (!ep || ep->view.datagram)
        return dapl_ia_leave(ia, DAPL_BAD_HANDLE(EP));
    DAT_RETURN status = dapl_ep_would_take(ep, DAPL_ON_RESERVE);
    if (status == DAT_SUCCESS)
        status = create(ia, DAPL_KIND_RSP, qualifier, evd, handle);
    if (status == DAT_SUCCESS) {
        ((struct dapl_sp *)*handle)->reserved_ep = ep;
        dapl_ep_feed(ep, DAPL_ON_RESERVE, NULL);
    }
    return dapl_ia_leave(ia, status);
}

static DAT_RETURN check_common(const struct dapl_ia *ia, const DAT_COMM *comm,
                               const struct sockaddr *address)
{
    union dapl_address host;
    if (!comm)
        return DAPL_BAD_ARGUMENT(2);
    if (comm->domain != ia->address.any.sa_family || comm->type != SOCK_STREAM ||
        (comm->protocol != 0 && comm->protocol != IPPROTO_TCP))
        return DAPL_ERROR(DAT_COMM_NOT_SUPPORTED, DAT_NO_SUBTYPE);
    if (!address)
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED);
    if (!dapl_address_from(&host, address) ||
        !(dapl_address_is_wildcard(&host) || dapl_address_same_host(&host, &ia->address)))
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
    return DAT_SUCCESS;
}

DAT_RETURN dapl_csp_create(DAT_IA_HANDLE ia_handle, DAT_COMM *comm, DAT_IA_ADDRESS_PTR address,
                           DAT_EVD_HANDLE evd, DAT_CSP_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    DAT_RETURN status = check_common(ia, comm, address);
    if (status == DAT_SUCCESS)
        status = create(ia, DAPL_KIND_CSP, dapl_address_port(address), evd, handle);
    if (DAT_GET_TYPE(status) == DAT_CONN_QUAL_IN_USE)
        status = DAPL_ERROR(DAT_PORT_IN_USE, DAT_NO_SUBTYPE);
    if (status == DAT_SUCCESS) {
        struct dapl_sp *sp = *handle;
        sp->comm = *comm;
        sp->address = dapl_address_with_port(&ia->address, dapl_address_port(address));
    }
    return dapl_ia_leave(ia, status);
}

static DAT_RETURN check_query(DAT_HANDLE handle, enum dapl_kind kind, const void *param)
{
    if (!dapl_object_from(handle, kind))
        return dapl_bad_handle(kind);
    return param ? DAT_SUCCESS : DAPL_BAD_ARGUMENT(3);
}

DAT_RETURN dapl_psp_query(DAT_PSP_HANDLE handle, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *param)
{
    (void)mask;
    const struct dapl_sp *sp = handle;
    const DAT_RETURN status = check_query(handle, DAPL_KIND_PSP, param);
    if (status == DAT_SUCCESS)
        *param =
            (DAT_PSP_PARAM){dapl_ia_handle(sp->object.ia), sp->view.qualifier, sp->evd, sp->flags};
    return status;
}

DAT_RETURN dapl_rsp_query(DAT_RSP_HANDLE handle, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *param)
{
    (void)mask;
    const struct dapl_sp *sp = handle;
    const DAT_RETURN status = check_query(handle, DAPL_KIND_RSP, param);
    if (status == DAT_SUCCESS)
        *param = (DAT_RSP_PARAM){dapl_ia_handle(sp->object.ia), sp->view.qualifier, sp->evd,
                                 sp->reserved_ep};
    return status;
}

DAT_RETURN dapl_csp_query(DAT_CSP_HANDLE handle, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM *param)
{
    (void)mask;
    struct dapl_sp *sp = handle;
    const DAT_RETURN status = check_query(handle, DAPL_KIND_CSP, param);
    if (status == DAT_SUCCESS)
        *param =
            (DAT_CSP_PARAM){dapl_ia_handle(sp->object.ia), &sp->comm, &sp->address.any, sp->evd};
    return status;
}

void dapl_sp_destroy(struct dapl_object *object)
{
    struct dapl_sp *sp = (struct dapl_sp *)object;
    dapl_object_retire(object);
    dapl_map_remove(&object->ia->service_points, sp->view.qualifier);
    dapl_cm_unlisten(&sp->view);
    dapl_cr_disown_all(sp);
    if (sp->reserved_ep && !sp->spent)
        dapl_ep_feed(sp->reserved_ep, DAPL_ON_UNRESERVE, NULL);
    sp->evd->users--;
    dapl_object_recycle(object, sp->kind);
}

DAT_RETURN dapl_psp_free(DAT_PSP_HANDLE handle)
{
    return dapl_object_free(handle, DAPL_KIND_PSP, dapl_sp_destroy);
}

DAT_RETURN dapl_rsp_free(DAT_RSP_HANDLE handle)
{
    return dapl_object_free(handle, DAPL_KIND_RSP, dapl_sp_destroy);
}

DAT_RETURN dapl_csp_free(DAT_CSP_HANDLE handle)
{
    return dapl_object_free(handle, DAPL_KIND_CSP, dapl_sp_destroy);
}
