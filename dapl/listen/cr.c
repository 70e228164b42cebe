#include "dapl/listen/cr.h"

#include <inttypes.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/connection/connect.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/ep/lifecycle.h"
#include "dapl/evd/ring.h"
#include "dapl/util/log.h"

struct dapl_cr {
    struct dapl_object object;
    struct dapl_sp *sp; /* NULL once that is freed */
    struct dapl_list sp_link;
    DAT_CONN_QUAL qualifier;
    struct dapl_cm_request request;
    struct dapl_private_copy data;
    struct dapl_ep *ep; /* the RSP's, or one made for it */
};

static struct dapl_sp *sp_of(struct dapl_sp_view *view)
{
    return dapl_container_of(view, struct dapl_sp, view);
}

static void leave_sp(struct dapl_cr *cr)
{
    if (cr->sp)
        cr->sp->request_count--;
    cr->sp = NULL;
    dapl_list_remove(&cr->sp_link);
}

void dapl_cr_disown_all(struct dapl_sp *sp)
{
    dapl_list_each (struct dapl_cr, cr, &sp->requests, sp_link)
        leave_sp(cr);
}

static void give_up_ep(struct dapl_cr *cr)
{
    if (cr->ep && cr->ep->state == DAPL_EP_TENTATIVE)
        dapl_ep_destroy(&cr->ep->object);
    else if (cr->ep)
        dapl_ep_feed(cr->ep, DAPL_ON_UNRESERVE, NULL);
}

static void retire(struct dapl_cr *cr)
{
    leave_sp(cr);
    dapl_object_retire(&cr->object);
    dapl_object_recycle(&cr->object, DAPL_KIND_CR);
}

void dapl_cr_destroy(struct dapl_object *object)
{
    struct dapl_cr *cr = (struct dapl_cr *)object;
    dapl_cm_release(cr->request.conn, false);
    give_up_ep(cr);
    retire(cr);
}

static void announce(struct dapl_cr *cr, struct dapl_sp *sp)
{
    DAT_EVENT event = {
        .event_number = DAT_CONNECTION_REQUEST_EVENT,
        .event_data.cr_arrival_event_data = {.sp_handle.psp_handle = sp,
                                             .local_ia_address_ptr = &sp->object.ia->address.any,
                                             .conn_qual = sp->view.qualifier,
                                             .cr_handle = cr}};
    if (cr->request.datagram) {
        event.event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REQUEST_EVENT;
        dapl_event_extend(&event,
                          &(DAT_IB_EXTENSION_EVENT_DATA){.type = DAT_IB_UD_CONNECT_REQUEST});
    }
    dapl_evd_post(sp->evd, &event);
}

static enum dapl_request_fate deliver(struct dapl_sp *sp, const struct dapl_cm_request *request)
{
    struct dapl_ia *ia = sp->object.ia;
    if (sp->spent || (sp->reserved_ep && request->datagram))
        return DAPL_REQUEST_UNHEARD;
    if (sp->request_count >= sp->view.backlog)
        return DAPL_REQUEST_BUSY;
    struct dapl_cr *cr =
        dapl_evd_make_room(sp->evd) ? dapl_object_new(ia, DAPL_KIND_CR, sizeof(*cr)) : NULL;
    if (!cr)
        return DAPL_REQUEST_REFUSED;
    cr->ep = sp->reserved_ep;
    if (sp->flags == DAT_PSP_PROVIDER_FLAG && !request->datagram &&
        dapl_ep_new_unconfigured(ia, &cr->ep) != DAT_SUCCESS) {
        dapl_object_recycle(&cr->object, DAPL_KIND_CR);
        return DAPL_REQUEST_REFUSED;
    }

    cr->sp = sp;
    cr->qualifier = sp->view.qualifier;
    cr->request = *request;
    dapl_private_data_copy(&cr->data, request->data);
    cr->request.data = (struct dapl_private_data){cr->data.bytes, cr->data.size};
    dapl_list_append(&sp->requests, &cr->sp_link);
    sp->request_count++;
    sp->spent = sp->reserved_ep != NULL;
    if (cr->ep)
        dapl_ep_feed(cr->ep, DAPL_ON_REQUEST, NULL);
    dapl_object_publish(&cr->object, DAPL_KIND_CR);
    announce(cr, sp);
    return DAPL_REQUEST_TAKEN;
}

enum dapl_request_fate dapl_sp_offer(struct dapl_sp_view *view,
                                     const struct dapl_cm_request *request)
{
    dapl_assert_ia_locked(view->ia);
    struct dapl_sp *sp = sp_of(view);
    const enum dapl_request_fate fate = deliver(sp, request);
    if (fate == DAPL_REQUEST_TAKEN)
        dapl_count(sp->object.ia, DCNT_IA_SP_CR);
    else if (fate != DAPL_REQUEST_UNHEARD)
        dapl_trace(
            DAPL_LOG_WARNING | DAPL_LOG_CM,
            "%s qualifier %" PRIu64 ": cannot take a request from %s: %s", sp->object.ia->name,
            sp->view.qualifier, dapl_address_format(&request->host).text,
            fate == DAPL_REQUEST_BUSY ? "the backlog (DAPL_CR_BACKLOG) is full" : "out of memory");
    return fate;
}

DAT_RETURN dapl_cr_query(DAT_CR_HANDLE handle, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *param)
{
    (void)mask;
    struct dapl_cr *cr = dapl_object_from(handle, DAPL_KIND_CR);
    if (!cr)
        return DAPL_BAD_HANDLE(CR);
    if (!param)
        return DAPL_BAD_ARGUMENT(3);
    *param = (DAT_CR_PARAM){&cr->request.host.any, cr->request.port, cr->data.size, cr->data.bytes,
                            cr->ep};
    return DAT_SUCCESS;
}

static bool answer_fits(const struct dapl_cr *cr, struct dapl_private_data data, int limit)
{
    return dapl_private_data_fits(data, cr->request.max_answer_data ? cr->request.max_answer_data
                                                                    : limit);
}

DAT_RETURN dapl_cr_accept(DAT_CR_HANDLE handle, DAT_EP_HANDLE ep_handle, DAT_COUNT data_size,
                          const DAT_PVOID data_bytes)
{
    struct dapl_cr *cr = dapl_object_enter(handle, DAPL_KIND_CR);
    if (!cr)
        return DAPL_BAD_HANDLE(CR);
    struct dapl_ia *ia = cr->object.ia;
    struct dapl_ep *ep = ep_handle ? dapl_object_in(ia, ep_handle, DAPL_KIND_EP) : cr->ep;
    const struct dapl_private_data data = {data_bytes, data_size};
    if (!ep || ep->view.datagram != cr->request.datagram)
        return dapl_ia_leave(ia, DAPL_BAD_HANDLE(EP));
    if (cr->ep && ep != cr->ep)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    if (!answer_fits(cr, data, ia->can.max_accept_data))
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(3));
    /* A PASSIVE or TENTATIVE EP belongs to its own request. */
    if (ep != cr->ep && (ep->state == DAPL_EP_PASSIVE || ep->state == DAPL_EP_TENTATIVE))
        return dapl_ia_leave(ia, dapl_ep_state_error(ep->state));

    const DAT_RETURN status = dapl_ep_accept(ep, &cr->request, cr->qualifier, data);
    if (status == DAT_SUCCESS) {
        dapl_count(ia, DCNT_IA_SP_CR_ACCEPTED);
        retire(cr);
    }
    return dapl_ia_leave(ia, status);
}

DAT_RETURN dapl_cr_reject(DAT_CR_HANDLE handle, DAT_COUNT data_size, const DAT_PVOID data_bytes)
{
    struct dapl_cr *cr = dapl_object_enter(handle, DAPL_KIND_CR);
    if (!cr)
        return DAPL_BAD_HANDLE(CR);
    struct dapl_ia *ia = cr->object.ia;
    const struct dapl_private_data data = {data_bytes, data_size};
    if (!answer_fits(cr, data, ia->can.max_reject_data))
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    dapl_cm_reject(cr->request.conn, data);
    dapl_count(ia, DCNT_IA_SP_CR_REJECTED);
    give_up_ep(cr);
    retire(cr);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

DAT_RETURN dapl_cr_handoff(DAT_CR_HANDLE handle, DAT_CONN_QUAL qualifier)
{
    struct dapl_cr *cr = dapl_object_enter(handle, DAPL_KIND_CR);
    if (!cr)
        return DAPL_BAD_HANDLE(CR);
    struct dapl_ia *ia = cr->object.ia;
    struct dapl_sp_view *sp = dapl_sp_find(ia, qualifier);
    const enum dapl_request_fate fate =
        sp ? deliver(sp_of(sp), &cr->request) : DAPL_REQUEST_UNHEARD;
    if (fate != DAPL_REQUEST_TAKEN)
        return dapl_ia_leave(ia,
                             fate == DAPL_REQUEST_UNHEARD ? DAPL_BAD_ARGUMENT(2) : DAPL_NO_MEMORY);
    give_up_ep(cr);
    retire(cr);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}
