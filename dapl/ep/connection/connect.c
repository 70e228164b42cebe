#include "dapl/ep/connection/connect.h"

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/completion/queues.h"
#include "dapl/ep/connection/datagram.h"
#include "dapl/ep/connection/machine.h"
#include "dapl/util/log.h"

static DAT_RETURN check_ready(struct dapl_ep *ep, enum dapl_ep_input input)
{
    const DAT_RETURN status = dapl_ep_would_take(ep, input);
    return status == DAT_SUCCESS ? dapl_ep_check_configured(ep) : status;
}

static DAT_RETURN connect_to(struct dapl_ep *ep, const struct sockaddr *address,
                             DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
                             struct dapl_private_data data, DAT_QOS qos)
{
    struct dapl_ia *ia = ep->object.ia;
    union dapl_address host;
    if (!address)
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED);
    if (dapl_address_is_packed(address)) {
        dapl_error(
            "%s: the peer's address is that of upstream's ucm, which does not talk to dapl-ng; "
            "install dapl-ng on both sides, or use an scm or rdma_cm entry",
            ia->name);
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
    }
    if (!dapl_address_from(&host, address))
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
    if (timeout == 0 && !ep->view.datagram)
        return DAPL_BAD_ARGUMENT(4);
    if (!dapl_private_data_fits(data, ia->can.max_connect_data))
        return DAPL_BAD_ARGUMENT(5);
    if (qos != DAT_QOS_BEST_EFFORT)
        return DAPL_UNSUPPORTED;

    DAT_RETURN status = check_ready(ep, DAPL_ON_CONNECT);
    if (status == DAT_SUCCESS)
        status = ep->view.datagram
                     ? dapl_ud_connect(ep, &host, qualifier, data)
                     : dapl_peer_connect(&ep->peer, &host, qualifier, data, dapl_deadline(timeout));
    if (status != DAT_SUCCESS)
        return status;
    ep->counters[DCNT_EP_CONNECT]++;
    ep->local_qualifier = 0;
    return dapl_ep_feed(ep, DAPL_ON_CONNECT, NULL);
}

DAT_RETURN dapl_ep_accept(struct dapl_ep *ep, const struct dapl_cm_request *request,
                          DAT_CONN_QUAL qualifier, struct dapl_private_data data)
{
    const DAT_RETURN status = check_ready(ep, DAPL_ON_ACCEPT);
    if (status != DAT_SUCCESS)
        return status;
    if (ep->view.datagram)
        return dapl_ud_accept(ep, request, data);

    ep->local_qualifier = qualifier;
    dapl_peer_adopt(&ep->peer, request);
    dapl_ep_feed(ep, DAPL_ON_ACCEPT, NULL);
    if (ep->peer.conn && !dapl_cm_accept(ep->peer.conn, data))
        dapl_ep_feed(ep, DAPL_ON_REFUSED, "the requester is gone, or the accept failed");
    return DAT_SUCCESS;
}

DAT_RETURN dapl_ep_connect(DAT_EP_HANDLE handle, DAT_IA_ADDRESS_PTR address,
                           DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout, DAT_COUNT data_size,
                           const DAT_PVOID data, DAT_QOS qos, DAT_CONNECT_FLAGS flags)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    DAT_RETURN status =
        flags == DAT_CONNECT_MULTIPATH_REQUIRED_FLAG ? DAPL_UNSUPPORTED : DAPL_BAD_ARGUMENT(8);
    if (flags == DAT_CONNECT_DEFAULT_FLAG || flags == DAT_CONNECT_MULTIPATH_REQUESTED_FLAG)
        status = connect_to(ep, address, qualifier, timeout,
                            (struct dapl_private_data){data, data_size}, qos);
    return dapl_ia_leave(ep->object.ia, status);
}

DAT_RETURN dapl_ep_common_connect(DAT_EP_HANDLE handle, DAT_IA_ADDRESS_PTR address,
                                  DAT_TIMEOUT timeout, DAT_COUNT data_size, const DAT_PVOID data)
{
    return dapl_ep_connect(handle, address, address ? dapl_address_port(address) : 0, timeout,
                           data_size, data, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
}

DAT_RETURN dapl_ep_dup_connect(DAT_EP_HANDLE handle, DAT_EP_HANDLE model_handle,
                               DAT_TIMEOUT timeout, DAT_COUNT data_size, const DAT_PVOID data,
                               DAT_QOS qos)
{
    struct dapl_ep *model = dapl_object_enter(model_handle, DAPL_KIND_EP);
    if (!model)
        return DAPL_BAD_HANDLE(EP);
    union dapl_address host = model->peer.host;
    const DAT_CONN_QUAL qualifier = model->peer.qualifier;
    const enum dapl_ep_state state = model->state;
    dapl_ia_unlock(model->object.ia);
    if (dapl_ep_public_state(state) != DAT_EP_STATE_CONNECTED &&
        dapl_object_from(handle, DAPL_KIND_EP))
        return dapl_ep_state_error(state);
    return dapl_ep_connect(handle, &host.any, qualifier, timeout, data_size, data, qos,
                           DAT_CONNECT_DEFAULT_FLAG);
}

DAT_RETURN dapl_ep_disconnect(DAT_EP_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    if (flags != DAT_CLOSE_ABRUPT_FLAG && flags != DAT_CLOSE_GRACEFUL_FLAG)
        return dapl_ia_leave(ep->object.ia, DAPL_BAD_ARGUMENT(2));
    /* The first cause wins, and the consumer may just have polled a failure. */
    dapl_ep_catch_up(ep);
    const DAT_RETURN status = dapl_ep_feed(
        ep, flags == DAT_CLOSE_GRACEFUL_FLAG ? DAPL_ON_GRACEFUL_CLOSE : DAPL_ON_ABRUPT_CLOSE, NULL);
    ep->counters[DCNT_EP_DISCONNECT] += status == DAT_SUCCESS;
    return dapl_ia_leave(ep->object.ia, status);
}
