/* Connecting and disconnecting: the consumer's calls, and the connection manager's reports. */
#include <string.h>

#include "dapl/core.h"

/* Stock servers release their client before they listen, and the client never tries again. */
#define NO_LISTENER_PATIENCE (200 * DAPL_MSEC)
#define FIRST_RETRY_PAUSE (4 * DAPL_MSEC)

bool dapl_private_data_fits(struct dapl_private_data data, int limit)
{
    return data.size >= 0 && data.size <= limit && (data.bytes || data.size == 0);
}

void dapl_private_data_copy(struct dapl_private_copy *copy, struct dapl_private_data data)
{
    copy->size = DAPL_MIN(data.size, DAPL_PRIVATE_DATA_MAX);
    /* The consumer may pass back the data of an earlier connection, which lies here. */
    if (copy->size)
        memmove(copy->bytes, data.bytes, copy->size);
    memset(copy->bytes + copy->size, 0, sizeof(copy->bytes) - copy->size);
}

DAT_EVENT dapl_connection_event(DAT_EVENT_NUMBER number, struct dapl_ep *ep,
                                struct dapl_private_copy *data)
{
    return (DAT_EVENT){
        .event_number = number,
        .event_data.connect_event_data = {ep, data ? data->size : 0, data ? data->bytes : NULL}};
}

static DAT_RETURN place_call(struct dapl_dial *dial)
{
    const struct dapl_private_data data = {dial->data.bytes, dial->data.size};
    struct dapl_conn *conn;
    const DAT_RETURN status =
        dapl_cm_connect(&dial->ep->view, &dial->host, dial->qualifier, data, &conn);
    if (status == DAT_SUCCESS) {
        dial->conn = conn;
        conn->dial = dial;
    }
    return status;
}

static void deliver(struct dapl_dial *dial, const struct dapl_cm_report *report)
{
    if (dial->ud_peer) {
        dapl_ud_report(dial->ud_peer, report);
        return;
    }
    struct dapl_ep *ep = dial->ep;
    if (ep->state == DAPL_EP_CONNECTING)
        dapl_private_data_copy(&dial->data, report->data);
    /* The peer may be closing because of a failure here that nobody has polled yet. */
    if (report->what == DAPL_CM_PEER_CLOSE || report->what == DAPL_CM_PEER_ABORT) {
        dapl_ep_collect(ep);
        dapl_ep_attend(ep);
    }
    if (!dapl_ep_hold_end(ep, report))
        dapl_ep_feed(ep, dapl_ep_input_of(report->what), report->why);
}

static void redial(struct dapl_timer *timer)
{
    struct dapl_dial *dial = dapl_container_of(timer, struct dapl_dial, retry_timer);
    if (place_call(dial) != DAT_SUCCESS)
        deliver(dial, &(struct dapl_cm_report){.what = DAPL_CM_REFUSED, .why = "no listener"});
}

DAT_RETURN dapl_dial_start(struct dapl_dial *dial, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           uint64_t deadline)
{
    dial->host = *host;
    dial->qualifier = qualifier;
    dial->deadline = deadline;
    dial->retry_timer.expired = redial;
    dial->retry_pause = FIRST_RETRY_PAUSE;
    dial->retry_until = 0;
    dapl_private_data_copy(&dial->data, data);
    dial->ep->counters[DCNT_EP_CONNECT]++;
    return place_call(dial);
}

void dapl_dial_end(struct dapl_dial *dial, bool broken)
{
    struct dapl_conn *conn = dial->conn;
    dapl_timer_stop(&dial->ep->object.ia->loop, &dial->retry_timer);
    dial->conn = NULL;
    if (conn)
        dapl_cm_release(conn, broken);
}

static bool try_again_later(struct dapl_dial *dial)
{
    const uint64_t now = dapl_now();
    if (!dial->retry_until)
        dial->retry_until = now + NO_LISTENER_PATIENCE;
    /* The last attempt leaves time for its answer, which says more than a timeout would. */
    if (now >= dial->retry_until || now + 2 * dial->retry_pause >= dial->deadline)
        return false;
    dapl_dial_end(dial, false);
    dapl_timer_start(&dial->ep->object.ia->loop, &dial->retry_timer,
                     DAPL_MIN(now + dial->retry_pause, dial->retry_until));
    dial->retry_pause *= 2;
    return true;
}

void dapl_conn_report(struct dapl_conn *conn, const struct dapl_cm_report *report)
{
    struct dapl_dial *dial = conn->dial;
    if (!report->no_listener || !try_again_later(dial))
        deliver(dial, report);
}

void dapl_conn_probe(struct dapl_conn *conn)
{
    dapl_ep_probe(conn->dial->ep);
}

DAT_RETURN dapl_ep_check_configured(struct dapl_ep *ep)
{
    if (!ep->pz)
        return DAPL_BAD_STATE(EP_PZ);
    if (!ep->connect_evd)
        return DAPL_BAD_STATE(EP_EVD_CONNECT);
    return ep->object.ia->failed ? DAPL_NO_DEVICE_RESOURCE : dapl_ep_ensure_qp(ep);
}

static DAT_RETURN connect_to(struct dapl_ep *ep, const struct sockaddr *address,
                             DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
                             struct dapl_private_data data, DAT_QOS qos)
{
    struct dapl_ia *ia = ep->object.ia;
    union dapl_address host;
    if (!address)
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED);
    if (!dapl_address_from(&host, address))
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
    if (timeout == 0 && !ep->view.datagram)
        return DAPL_BAD_ARGUMENT(4);
    if (!dapl_private_data_fits(data, ia->can.max_connect_data))
        return DAPL_BAD_ARGUMENT(5);
    if (qos != DAT_QOS_BEST_EFFORT)
        return DAPL_UNSUPPORTED;
    if (ep->view.datagram)
        return dapl_ud_connect(ep, &host, qualifier, data);

    const uint64_t deadline = dapl_deadline(timeout);
    DAT_RETURN status = dapl_ep_would_take(ep, DAPL_ON_CONNECT);
    if (status == DAT_SUCCESS)
        status = dapl_ep_check_configured(ep);
    if (status == DAT_SUCCESS)
        status = dapl_dial_start(&ep->dial, &host, qualifier, data, deadline);
    if (status != DAT_SUCCESS)
        return status;
    ep->requester = true;
    ep->local_qualifier = 0;
    dapl_ep_release_receives(ep);
    dapl_ep_feed(ep, DAPL_ON_CONNECT, NULL);
    dapl_timer_start(&ia->loop, &ep->timer, deadline);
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
    union dapl_address host = model->dial.host;
    const DAT_CONN_QUAL qualifier = model->dial.qualifier;
    const enum dapl_ep_state state = model->state;
    dapl_ia_unlock(model->object.ia);
    if (state != DAPL_EP_CONNECTED && dapl_object_from(handle, DAPL_KIND_EP))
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
    ep->counters[DCNT_EP_DISCONNECT]++;
    if (ep->view.datagram)
        return dapl_ia_leave(ep->object.ia, DAT_SUCCESS);
    /* The first cause wins, and the consumer may just have polled a failure. */
    dapl_ep_attend(ep);
    return dapl_ia_leave(ep->object.ia,
                         dapl_ep_feed(ep,
                                      flags == DAT_CLOSE_GRACEFUL_FLAG ? DAPL_ON_GRACEFUL_CLOSE
                                                                       : DAPL_ON_ABRUPT_CLOSE,
                                      NULL));
}
