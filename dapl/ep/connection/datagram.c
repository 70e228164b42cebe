#include "dapl/ep/connection/datagram.h"

#include "dapl/base/handle.h"
#include "dapl/ep/completion/queues.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/evd/ring.h"
#include "dapl/util/priority.h"

#define SENDING_TIME (200 * DAPL_MSEC)

struct dapl_ud_peer {
    struct dapl_object object;
    struct dapl_list ep_link;
    struct dapl_peer base;
    bool context_is_held;
    struct dapl_ah *_Atomic ah;
};

/*
 * Programs suppress a datagram's completion and then free its handle or EP, and a device may not
 * have read the request yet. This waits for the device alone, never for a peer.
 */
static void let_datagrams_leave(struct dapl_ep *ep)
{
    if (!ep->object.ia->can.skips_completions || ep->stopped)
        return;
    const uint64_t deadline = dapl_now() + SENDING_TIME;
    dapl_lock(&ep->object.lock);
    const uint64_t posted = ep->requests.tail;
    dapl_unlock(&ep->object.lock);
    for (; ep->requests.head < posted && dapl_now() < deadline; dapl_give_way())
        dapl_ep_collect(ep);
}

static void free_ah(struct dapl_ud_peer *peer)
{
    struct dapl_ah *ah = atomic_exchange(&peer->ah, NULL);
    if (ah)
        dapl_tp_ah_free(ah);
}

static void free_peer(struct dapl_ud_peer *peer)
{
    dapl_peer_release(&peer->base, false);
    dapl_object_retire(&peer->object);
    free_ah(peer);
    dapl_list_remove(&peer->ep_link);
    dapl_object_recycle(&peer->object, DAPL_KIND_UD_PEER);
}

void dapl_ud_free_peers(struct dapl_ep *ep)
{
    /* Sends that are still queued use the address handles. */
    if (!dapl_list_is_empty(&ep->ud_peers)) {
        let_datagrams_leave(ep);
        dapl_ep_stop_qp(ep);
    }
    dapl_list_each (struct dapl_ud_peer, peer, &ep->ud_peers, ep_link)
        free_peer(peer);
}

static void reported(struct dapl_peer *base, const struct dapl_cm_report *report)
{
    struct dapl_ud_peer *peer = dapl_container_of(base, struct dapl_ud_peer, base);
    struct dapl_ep *ep = dapl_ep_of(base->ep);
    if (base->we_asked)
        dapl_private_data_copy(&base->data, report->data);
    DAT_EVENT event =
        dapl_connection_event((DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_ERROR_EVENT, ep, &base->data);
    DAT_IB_EXTENSION_EVENT_DATA extension = {.type = DAT_IB_UD_CONNECT_ERROR,
                                             .status = DAT_IB_OP_ERR,
                                             .remote_ah.ia_addr = base->host.v6,
                                             .context.as_ptr = peer};

    if (report->what == DAPL_CM_ESTABLISHED) {
        event.event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
        extension.type = base->we_asked ? DAT_IB_UD_REMOTE_AH : DAT_IB_UD_PASSIVE_REMOTE_AH;
        extension.status = DAT_OP_SUCCESS;
        extension.remote_ah.ah = (struct ibv_ah *)peer;
        extension.remote_ah.qpn = report->remote_qpn;
        peer->ah = report->ah;
        ep->peer.host = base->host;
        ep->peer.qualifier = base->qualifier;
        dapl_ep_feed(ep, DAPL_ON_ESTABLISHED, NULL);
    } else if (report->what == DAPL_CM_REJECTED) {
        event.event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REJECT_EVENT;
        extension.type = DAT_IB_UD_CONNECT_REJECT;
    }
    peer->context_is_held = true;
    dapl_peer_release(&peer->base, false);
    dapl_event_extend(&event, &extension);
    dapl_evd_post(ep->connect_evd, &event);
}

static struct dapl_ud_peer *new_peer(struct dapl_ep *ep)
{
    struct dapl_ud_peer *peer = dapl_object_new(ep->object.ia, DAPL_KIND_UD_PEER, sizeof(*peer));
    if (!peer)
        return NULL;
    peer->base.ep = &ep->view;
    peer->base.report = reported;
    dapl_list_append(&ep->ud_peers, &peer->ep_link);
    dapl_object_publish(&peer->object, DAPL_KIND_UD_PEER);
    return peer;
}

DAT_RETURN dapl_ud_connect(struct dapl_ep *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data)
{
    struct dapl_ud_peer *peer = new_peer(ep);
    if (!peer)
        return DAPL_NO_MEMORY;
    const DAT_RETURN status = dapl_peer_connect(&peer->base, host, qualifier, data, DAPL_NEVER);
    if (status != DAT_SUCCESS)
        free_peer(peer);
    return status;
}

DAT_RETURN dapl_ud_accept(struct dapl_ep *ep, const struct dapl_cm_request *request,
                          struct dapl_private_data data)
{
    struct dapl_ud_peer *peer = new_peer(ep);
    if (!peer)
        return DAPL_NO_MEMORY;
    dapl_peer_adopt(&peer->base, request);
    dapl_private_data_copy(&peer->base.data, request->data);
    if (!dapl_cm_accept(request->conn, data))
        reported(&peer->base, &(struct dapl_cm_report){.what = DAPL_CM_BROKEN});
    return DAT_SUCCESS;
}

static struct dapl_ud_peer *peer_of(DAT_EP_HANDLE ep, void *handle)
{
    struct dapl_ud_peer *peer = dapl_object_from(handle, DAPL_KIND_UD_PEER);
    return peer && dapl_ep_of(peer->base.ep) == ep ? peer : NULL;
}

struct dapl_ah *dapl_ud_resolve(const DAT_IB_ADDR_HANDLE *address, const struct dapl_ep *ep)
{
    /* Any datagram EP of the PZ may use it, as with verbs. */
    const struct dapl_ud_peer *peer =
        address ? dapl_object_from(address->ah, DAPL_KIND_UD_PEER) : NULL;
    return peer && dapl_ep_of(peer->base.ep)->pz == ep->pz ? peer->ah : NULL;
}

static DAT_RETURN let_go(DAT_EP_HANDLE handle, void *peer_handle, bool of_address)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    struct dapl_ud_peer *peer = peer_of(ep, peer_handle);
    if (!peer || (of_address ? !peer->ah : !peer->context_is_held))
        return dapl_ia_leave(ep->object.ia, DAPL_BAD_ARGUMENT(2));
    if (of_address) {
        let_datagrams_leave(ep);
        free_ah(peer);
    } else {
        peer->context_is_held = false;
    }
    if (!peer->ah && !peer->context_is_held)
        free_peer(peer);
    return dapl_ia_leave(ep->object.ia, DAT_SUCCESS);
}

DAT_RETURN dapl_ud_free_context(DAT_EP_HANDLE ep, DAT_CONTEXT context)
{
    return let_go(ep, context.as_ptr, false);
}

DAT_RETURN dapl_ud_free_address(DAT_EP_HANDLE ep, const DAT_IB_ADDR_HANDLE *address)
{
    return let_go(ep, address ? address->ah : NULL, true);
}
