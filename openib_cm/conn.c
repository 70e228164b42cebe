/*
 * A connection's handshake and events, on an rdma_cm id of its own. The EP has its QP before any id
 * exists, so the id is told only the QP's number, and this file moves the QP with the attributes
 * that the id supplies.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "openib_cm/cma.h"

static void trace(struct cma_conn *conn, const char *verb, const char *what, int status)
{
    dapl_trace(DAPL_LOG_CM, "%s ep %" PRIu64 " (peer %s port %u): %s %s, status %d",
               conn->cm->ia->name, conn->core.ep ? conn->core.ep->number : 0,
               dapl_address_format(&conn->peer).text, dapl_address_port(&conn->peer.any), verb,
               what, status);
}

bool cma_sent(struct cma_conn *conn, const char *message, DAT_IA_COUNTERS counter, int result)
{
    trace(conn, "sent", message, result ? -errno : 0);
    if (result == 0)
        dapl_count(conn->cm->ia, counter);
    return result == 0;
}

/* The core may release the connection before this returns. */
static void report(struct cma_conn *conn, enum dapl_cm_event what, const char *why)
{
    dapl_conn_report(&conn->core, &(struct dapl_cm_report){.what = what, .why = why});
}

static struct rdma_conn_param parameters(const struct cma_conn *conn, const void *data, int size)
{
    const struct dapl_ep_view *ep = conn->core.ep;
    /* On iWARP a graceful close makes a read. */
    const int least = cma_is_iwarp(conn->cm);
    return (struct rdma_conn_param){
        .private_data = data,
        .private_data_len = (uint8_t)size,
        .responder_resources = (uint8_t)DAPL_MIN(DAPL_MAX(ep->reads_in, least), conn->reads_in),
        .initiator_depth = (uint8_t)DAPL_MIN(DAPL_MAX(ep->reads_out, least), conn->reads_out),
        .flow_control = 1,
        .retry_count = (uint8_t)conn->cm->ia->settings.ack_retry,
        .rnr_retry_count = (uint8_t)conn->cm->ia->settings.rnr_retry,
        .srq = ep->srq != NULL,
        .qp_num = ep->qp->verbs->qp_num,
    };
}

/* On iWARP the kernel moves the QP itself. */
static bool connect_qp(struct cma_conn *conn)
{
    if (cma_is_iwarp(conn->cm)) {
        conn->core.ep->qp->cannot_read = conn->reads_out == 0;
        return true;
    }
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR}, sending = {.qp_state = IBV_QPS_RTS};
    int mask;
    if (DAPL_TRY(-1, rdma_init_qp_attr, conn->id, &receiving, &mask) != 0 ||
        DAPL_TRY(-1, rdma_init_qp_attr, conn->id, &sending, &mask) != 0)
        return false;
    const struct rdma_conn_param agreed = parameters(conn, NULL, 0);
    const struct dapl_verbs_path path = {
        .ah = receiving.ah_attr,
        .mtu = receiving.path_mtu,
        .remote_qpn = receiving.dest_qp_num,
        .remote_psn = receiving.rq_psn,
        .local_psn = sending.sq_psn,
        .reads_in = agreed.responder_resources,
        .reads_out = agreed.initiator_depth,
        .ack_timer = sending.timeout,
    };
    return dapl_verbs_connect(conn->core.ep, &path) == 0;
}

static bool qp_has_failed(const struct dapl_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    return ibv_query_qp(qp->verbs, &attr, IBV_QP_STATE, &init) == 0 && attr.qp_state == IBV_QPS_ERR;
}

static void hold_qp(struct cma_conn *conn)
{
    if (!cma_is_iwarp(conn->cm))
        return;
    conn->held_qp = conn->core.ep->qp;
    dapl_verbs_qp_hold(conn->held_qp);
}

static void on_call_failure(struct dapl_task *task)
{
    struct cma_conn *conn = dapl_container_of(task, struct cma_conn, call.on_failure);
    cma_on_conn_event(conn, &(struct cma_event){.type = conn->phase == CMA_RESOLVING
                                                            ? RDMA_CM_EVENT_ROUTE_ERROR
                                                            : RDMA_CM_EVENT_CONNECT_ERROR,
                                                .status = -conn->call.error});
}

DAT_RETURN dapl_cm_connect(const struct dapl_ep_view *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           struct dapl_conn **result)
{
    struct dapl_ia *ia = ep->ia;
    if (host->any.sa_family != ia->address.any.sa_family)
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
    /* A reset that passed for "no listener" may have come later, and spoilt the QP for a retry. */
    if (ia->device->is_iwarp && qp_has_failed(ep->qp))
        return DAPL_NO_DEVICE_RESOURCE;
    struct cma_conn *conn = dapl_calloc(1, sizeof(*conn));
    if (!conn)
        return DAPL_NO_MEMORY;
    *conn = (struct cma_conn){.core.ep = ep,
                              .cm = ia->cm,
                              .peer = dapl_address_with_port(host, dapl_qualifier_port(qualifier)),
                              .call.on_failure.run = on_call_failure,
                              .reads_in = UINT8_MAX,
                              .reads_out = UINT8_MAX,
                              .data_size = (uint8_t)data.size};
    memcpy(conn->data, data.bytes, data.size);

    if (cma_route_start(conn) == CMA_ROUTE_PENDING) {
        *result = &conn->core;
        return DAT_SUCCESS;
    }
    const bool is_short = errno == ENOMEM || errno == EADDRNOTAVAIL || errno == EADDRINUSE;
    cma_conn_free(conn);
    return is_short ? DAPL_NO_DEVICE_RESOURCE
                    : DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
}

static int call_connect(struct cma_call *call)
{
    struct cma_conn *conn = dapl_container_of(call, struct cma_conn, call);
    return DAPL_TRY(-1, rdma_connect, conn->id, &conn->request);
}

static bool send_request(struct cma_conn *conn)
{
    struct dapl_cm *cm = conn->cm;
    conn->request = parameters(conn, conn->data, conn->data_size);
    conn->call.run = call_connect;
    cma_cancel_orphans_naming(cm, conn->request.qp_num);
    /* On iWARP the call waits for the port mapper, and siw's for the TCP handshake. */
    const int result =
        cma_is_iwarp(cm) ? cma_call_start(&cm->workers, &conn->call) : call_connect(&conn->call);
    if (!cma_sent(conn, "REQ", DCNT_IA_CM_REQ_TX, result))
        return false;
    hold_qp(conn);
    cma_await_answer(conn, CMA_REQUESTED, conn->request.qp_num);
    return true;
}

static void follow_route(struct cma_conn *conn, enum cma_route_status status,
                         const struct cma_event *event)
{
    if (status == CMA_ROUTE_FAILED || (status == CMA_ROUTE_FOUND && !send_request(conn)))
        report(conn, errno == ENOMEM ? DAPL_CM_REFUSED : DAPL_CM_UNREACHABLE,
               rdma_event_str(event->type));
}

static void on_reply(struct cma_conn *conn, const struct cma_event *event)
{
    struct dapl_ia *ia = conn->cm->ia;
    dapl_count(ia, DCNT_IA_CM_REP_RX);
    conn->reads_in = event->reads_in;
    conn->reads_out = event->reads_out;
    if (event->type == RDMA_CM_EVENT_CONNECT_RESPONSE &&
        !(connect_qp(conn) &&
          cma_sent(conn, "RTU", DCNT_IA_CM_RTU_TX, DAPL_TRY(-1, rdma_establish, conn->id)))) {
        report(conn, DAPL_CM_REFUSED, "the QP could not be connected");
        return;
    }
    conn->phase = CMA_CONNECTED;
    dapl_count(ia, DCNT_IA_CM_ACTIVE_EST);
    dapl_conn_report(&conn->core,
                     &(struct dapl_cm_report){.what = DAPL_CM_ESTABLISHED,
                                              .data = {event->data, event->data_size}});
}

static void on_accept_confirmed(struct cma_conn *conn)
{
    conn->phase = CMA_CONNECTED;
    dapl_count(conn->cm->ia, DCNT_IA_CM_RTU_RX);
    dapl_count(conn->cm->ia, DCNT_IA_CM_PASSIVE_EST);
    report(conn, DAPL_CM_ESTABLISHED, NULL);
}

static void on_rtu(struct cma_conn *conn)
{
    on_accept_confirmed(conn);
    if (conn->owes_dreq)
        dapl_cm_disconnect(&conn->core);
}

static void on_disconnected(struct cma_conn *conn, int status)
{
    /* The DREQ has overtaken the RTU, which shows that the peer was connected. */
    if (conn->phase == CMA_ACCEPTED)
        on_accept_confirmed(conn);
    const bool is_answer = conn->phase == CMA_DISCONNECTING;
    dapl_count(conn->cm->ia, is_answer ? DCNT_IA_CM_DREP_RX : DCNT_IA_CM_DREQ_RX);
    conn->phase = cma_is_iwarp(conn->cm) ? CMA_ENDED : CMA_PEER_DISCONNECTED;
    /* Only the device tells why a stream ended. */
    if (cma_is_iwarp(conn->cm))
        dapl_verbs_take_events(conn->cm->ia->device);
    cma_release_qp(conn);
    if (is_answer)
        report(conn, DAPL_CM_CLOSED, NULL);
    else if (cma_is_iwarp(conn->cm) && status != 0 && status != -ECONNRESET)
        report(conn, DAPL_CM_BROKEN, "its TCP connection failed");
    else if (cma_is_iwarp(conn->cm))
        report(conn, DAPL_CM_PEER_ABORT, NULL);
    /* A DREQ gives no reason. If the peer's request did us wrong, our own QP shows it. */
    else if (qp_has_failed(conn->core.ep->qp))
        report(conn, DAPL_CM_BROKEN, "the peer closed after our QP failed");
    else
        report(conn, DAPL_CM_PEER_CLOSE, NULL);
}

static void on_refusal(struct cma_conn *conn, const struct cma_event *event)
{
    const int mtu = conn->phase == CMA_REQUESTED ? cma_mtu_wanted(event) : 0;
    if (mtu && mtu < cma_route_mtu(conn->id)) {
        follow_route(conn, cma_route_lower_mtu(conn, mtu), event);
        return;
    }
    struct dapl_cm_report refusal = cma_explain_refusal(event, cma_is_iwarp(conn->cm));
    dapl_count(conn->cm->ia,
               refusal.what == DAPL_CM_REJECTED ? DCNT_IA_CM_USER_REJ_RX : DCNT_IA_CM_ERR_REFUSED);
    refusal.no_listener &= conn->phase == CMA_REQUESTED;
    /* An acceptor that closes before it has our RTU can only send a REJ. */
    if (conn->phase >= CMA_CONNECTED && event->type == RDMA_CM_EVENT_REJECTED)
        refusal.what = DAPL_CM_PEER_ABORT;
    conn->phase = CMA_ENDED;
    cma_release_qp(conn);
    dapl_conn_report(&conn->core, &refusal);
}

void cma_on_conn_event(struct cma_conn *conn, const struct cma_event *event)
{
    /* The call that caused this event has at most to return. */
    cma_call_finish(&conn->cm->workers, &conn->call);
    trace(conn, "got", rdma_event_str(event->type), event->status);
    if (dapl_list_is_linked(&conn->orphan_link)) {
        cma_on_orphan_event(conn, event);
    } else if (conn->phase == CMA_OFFERED || conn->phase == CMA_ENDED) {
        conn->phase = CMA_ENDED;
    } else if (conn->phase == CMA_RESOLVING) {
        follow_route(conn, cma_route_advance(conn, event), event);
    } else if (event->type == RDMA_CM_EVENT_CONNECT_RESPONSE ||
               event->type == RDMA_CM_EVENT_ESTABLISHED) {
        if (conn->phase == CMA_REQUESTED)
            on_reply(conn, event);
        else if (conn->phase == CMA_ACCEPTED)
            on_rtu(conn);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED) {
        on_disconnected(conn, event->status);
    } else if (event->type == RDMA_CM_EVENT_REJECTED || event->type == RDMA_CM_EVENT_UNREACHABLE ||
               event->type == RDMA_CM_EVENT_CONNECT_ERROR) {
        on_refusal(conn, event);
    }
}

/*
 * On RoCE a route has the MTU of the requester's own port, which ours may be unable to take. On
 * InfiniBand the subnet manager has chosen it, and may go beyond what a port can report.
 */
static bool refuse_larger_mtu(struct cma_conn *conn)
{
    const struct dapl_ia *ia = conn->cm->ia;
    const int mtu = cma_route_mtu(conn->id);
    struct ibv_port_attr port;
    if (ia->device->port_attr.link_layer != IBV_LINK_LAYER_ETHERNET ||
        mtu <= (int)ia->device->port_attr.active_mtu ||
        ibv_query_port(ia->device->context, ia->device->port, &port) != 0 ||
        mtu <= (int)port.active_mtu)
        return false;
    const struct cma_mtu_reject data = cma_mtu_reject(port.active_mtu);
    cma_sent(conn, "a REJ that asks for a smaller MTU", DCNT_IA_CM_ERR_REJ_TX,
             rdma_reject(conn->id, &data, sizeof(data)));
    return true;
}

void cma_on_request(struct dapl_cm *cm, const struct cma_event *event)
{
    dapl_count(cm->ia, DCNT_IA_CM_REQ_RX);
    struct cma_conn *conn = event->id->context = dapl_calloc(1, sizeof(*conn));
    if (!conn) {
        rdma_destroy_id(event->id);
        return;
    }
    *conn = (struct cma_conn){.cm = cm,
                              .id = event->id,
                              .phase = CMA_OFFERED,
                              /* irdma says 0 of every requester. The driver agrees on the rest. */
                              .reads_in = cma_is_iwarp(cm) ? UINT8_MAX : event->reads_in,
                              .reads_out = event->reads_out};
    const struct sockaddr *peer = rdma_get_peer_addr(event->id);
    struct dapl_cm_request request = {.conn = &conn->core,
                                      .port = dapl_address_port(peer),
                                      .data = {event->data, event->data_size}};
    dapl_address_from(&request.host, peer);
    conn->peer = dapl_address_with_port(&request.host, dapl_address_port(peer));
    trace(conn, "got", rdma_event_str(event->type), event->status);
    if (refuse_larger_mtu(conn) ||
        dapl_sp_offer(event->listener->context, &request) != DAPL_REQUEST_TAKEN)
        dapl_cm_release(&conn->core, false);
}

bool dapl_cm_accept(struct dapl_conn *core, struct dapl_private_data data)
{
    struct cma_conn *conn = cma_conn_of(core);
    struct rdma_conn_param param = parameters(conn, data.bytes, data.size);
    if (conn->phase != CMA_OFFERED || !connect_qp(conn))
        return false;
    cma_cancel_orphans_naming(conn->cm, param.qp_num);
    if (!cma_sent(conn, "REP", DCNT_IA_CM_REP_TX, DAPL_TRY(-1, rdma_accept, conn->id, &param)))
        return false;
    hold_qp(conn);
    cma_await_answer(conn, CMA_ACCEPTED, param.qp_num);
    return true;
}

void dapl_cm_reject(struct dapl_conn *core, struct dapl_private_data data)
{
    struct cma_conn *conn = cma_conn_of(core);
    uint8_t marked[CMA_REJECT_MARK + CMA_REJECT_DATA] = {DAT_VERSION_MAJOR, DAT_VERSION_MINOR,
                                                         DAPL_PROVIDER_MAJOR, DAPL_PROVIDER_MINOR};
    if (data.size)
        memcpy(marked + CMA_REJECT_MARK, data.bytes, data.size);
    cma_sent(conn, "the consumer's REJ", DCNT_IA_CM_USER_REJ_TX,
             rdma_reject(conn->id, marked, (uint8_t)(CMA_REJECT_MARK + data.size)));
    cma_conn_free(conn);
}

/*
 * The kernel is left to wait for the RTU. If a close follows hard on rdma_notify, Linux goes on
 * repeating the REP, and rdma_destroy_id blocks for that whole minute. iWARP has no RTU.
 */
void dapl_cm_established(struct dapl_conn *core)
{
    struct cma_conn *conn = cma_conn_of(core);
    if (cma_is_iwarp(conn->cm) && conn->phase == CMA_ACCEPTED) {
        conn->phase = CMA_CONNECTED;
        dapl_count(conn->cm->ia, DCNT_IA_CM_PASSIVE_EST);
    }
}
