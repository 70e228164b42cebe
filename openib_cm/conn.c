/*
 * One connection, on an rdma_cm id of its own. The EP has its QP before any id exists, so the id is
 * told only the QP's number, and this file moves the QP with the attributes that the id supplies.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "openib_cm/cma.h"

/*
 * The REJ that cancels a REQ or a REP is sent once, and a kernel handles messages on several CPUs.
 * If the REJ is handled first it is lost, and leaves the peer waiting. So a released connection
 * whose REQ or REP is younger than this lives on, until that is answered or reaches this age.
 */
#define CANCEL_AGE DAPL_SEC

static struct cma_conn *conn_of(struct dapl_conn *core)
{
    return dapl_container_of(core, struct cma_conn, core);
}

static void trace(struct cma_conn *conn, const char *verb, const char *what, int status)
{
    dapl_trace(DAPL_LOG_CM, "%s ep %" PRIu64 " (peer %s port %u): %s %s, status %d",
               conn->cm->ia->name, conn->core.ep ? conn->core.ep->number : 0,
               dapl_address_format(&conn->peer).text, dapl_address_port(&conn->peer.any), verb,
               what, status);
}

/* Passes on the result of the call that sent it. */
static bool sent(struct cma_conn *conn, const char *message, DAT_IA_COUNTERS counter, int result)
{
    trace(conn, "sent", message, result ? -errno : 0);
    if (result == 0)
        dapl_count(conn->cm->ia, counter);
    return result == 0;
}

void cma_conn_free(struct cma_conn *conn)
{
    dapl_timer_stop(&conn->cm->ia->loop, &conn->cancel_timer);
    dapl_list_remove(&conn->orphan_link);
    if (conn->id)
        rdma_destroy_id(conn->id);
    free(conn);
}

static bool awaits_answer(const struct cma_conn *conn)
{
    return conn->phase == CMA_REQUESTED || conn->phase == CMA_ACCEPTED;
}

static void cancel(struct dapl_timer *timer)
{
    cma_conn_free(dapl_container_of(timer, struct cma_conn, cancel_timer));
}

static void await_answer(struct cma_conn *conn, enum cma_phase phase, uint32_t qp_number)
{
    conn->phase = phase;
    conn->qp_number = qp_number;
    conn->cancel_time = dapl_now() + CANCEL_AGE;
    conn->cancel_timer.expired = cancel;
}

/* A peer refuses, as stale, a QP number that it has from a handshake that still lives. */
static void cancel_orphans_naming(struct dapl_cm *cm, uint32_t qp_number)
{
    dapl_list_each (struct cma_conn, orphan, &cm->orphans, orphan_link)
        if (awaits_answer(orphan) && orphan->qp_number == qp_number)
            cma_conn_free(orphan);
}

/* The core may release the connection before this returns. */
static void report(struct cma_conn *conn, enum dapl_cm_event what, const char *why)
{
    dapl_conn_report(&conn->core, &(struct dapl_cm_report){.what = what, .why = why});
}

static struct rdma_conn_param parameters(const struct cma_conn *conn, const void *data, int size)
{
    const struct dapl_ep_view *ep = conn->core.ep;
    return (struct rdma_conn_param){
        .private_data = data,
        .private_data_len = (uint8_t)size,
        .responder_resources = (uint8_t)DAPL_MIN(ep->reads_in, conn->reads_in),
        .initiator_depth = (uint8_t)DAPL_MIN(ep->reads_out, conn->reads_out),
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
    if (conn->cm->is_iwarp)
        return true;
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

DAT_RETURN dapl_cm_connect(const struct dapl_ep_view *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           struct dapl_conn **result)
{
    struct dapl_ia *ia = ep->ia;
    if (host->any.sa_family != ia->address.any.sa_family)
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
    struct cma_conn *conn = dapl_calloc(1, sizeof(*conn));
    if (!conn)
        return DAPL_NO_MEMORY;
    *conn = (struct cma_conn){.core.ep = ep,
                              .cm = ia->cm,
                              .peer = dapl_address_with_port(host, dapl_qualifier_port(qualifier)),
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

static bool send_request(struct cma_conn *conn)
{
    struct rdma_conn_param param = parameters(conn, conn->data, conn->data_size);
    cancel_orphans_naming(conn->cm, param.qp_num);
    if (!sent(conn, "REQ", DCNT_IA_CM_REQ_TX, DAPL_TRY(-1, rdma_connect, conn->id, &param)))
        return false;
    await_answer(conn, CMA_REQUESTED, param.qp_num);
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
          sent(conn, "RTU", DCNT_IA_CM_RTU_TX, DAPL_TRY(-1, rdma_establish, conn->id)))) {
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

/* A DREQ gives no reason. If the peer's request did us wrong, our own QP shows it. */
static bool qp_has_failed(const struct cma_conn *conn)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    return !conn->cm->is_iwarp &&
           ibv_query_qp(conn->core.ep->qp->verbs, &attr, IBV_QP_STATE, &init) == 0 &&
           attr.qp_state == IBV_QPS_ERR;
}

static void on_disconnected(struct cma_conn *conn)
{
    /* The DREQ has overtaken the RTU, which shows that the peer was connected. */
    if (conn->phase == CMA_ACCEPTED)
        on_accept_confirmed(conn);
    const bool is_answer = conn->phase == CMA_DISCONNECTING;
    dapl_count(conn->cm->ia, is_answer ? DCNT_IA_CM_DREP_RX : DCNT_IA_CM_DREQ_RX);
    conn->phase = CMA_PEER_DISCONNECTED;
    if (is_answer)
        report(conn, DAPL_CM_CLOSED, NULL);
    else if (qp_has_failed(conn))
        report(conn, DAPL_CM_BROKEN, "the peer closed after our QP failed");
    else
        report(conn, DAPL_CM_PEER_CLOSE, NULL);
}

static void on_refusal(struct cma_conn *conn, const struct cma_event *event)
{
    const int mtu = conn->phase == CMA_REQUESTED ? cma_mtu_wanted(event) : 0;
    if (mtu && mtu < cma_route_mtu(conn->id)) {
        follow_route(conn, cma_route_narrow(conn, mtu), event);
        return;
    }
    struct dapl_cm_report refusal = cma_explain_refusal(event, conn->cm->is_iwarp);
    dapl_count(conn->cm->ia,
               refusal.what == DAPL_CM_REJECTED ? DCNT_IA_CM_USER_REJ_RX : DCNT_IA_CM_ERR_REFUSED);
    refusal.no_listener &= conn->phase == CMA_REQUESTED;
    /* An acceptor that closes before it has our RTU can only send a REJ. */
    if (conn->phase >= CMA_CONNECTED && event->type == RDMA_CM_EVENT_REJECTED)
        refusal.what = DAPL_CM_PEER_ABORT;
    conn->phase = CMA_ENDED;
    dapl_conn_report(&conn->core, &refusal);
}

/* The answer has come, so it is released again, from the phase that this puts it in. */
static void while_orphaned(struct cma_conn *conn, const struct cma_event *event)
{
    if (event->type == RDMA_CM_EVENT_ESTABLISHED)
        conn->phase = CMA_CONNECTED;
    else
        conn->phase = event->type == RDMA_CM_EVENT_DISCONNECTED ? CMA_PEER_DISCONNECTED : CMA_ENDED;
    dapl_timer_stop(&conn->cm->ia->loop, &conn->cancel_timer);
    dapl_list_remove(&conn->orphan_link);
    dapl_cm_release(&conn->core, false);
}

void cma_on_conn_event(struct cma_conn *conn, const struct cma_event *event)
{
    trace(conn, "got", rdma_event_str(event->type), event->status);
    if (dapl_list_is_linked(&conn->orphan_link)) {
        while_orphaned(conn, event);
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
        on_disconnected(conn);
    } else if (event->type == RDMA_CM_EVENT_REJECTED || event->type == RDMA_CM_EVENT_UNREACHABLE ||
               event->type == RDMA_CM_EVENT_CONNECT_ERROR) {
        on_refusal(conn, event);
    }
}

/* On RoCE a route has the MTU of the requester's own port, which ours may be unable to take. */
static bool refuse_if_too_wide(struct cma_conn *conn)
{
    const struct dapl_ia *ia = conn->cm->ia;
    const int mtu = cma_route_mtu(conn->id);
    struct ibv_port_attr port;
    if (mtu <= (int)ia->device->port_attr.active_mtu ||
        ibv_query_port(ia->device->context, ia->device->port, &port) != 0 ||
        mtu <= (int)port.active_mtu)
        return false;
    const struct cma_mtu_reject data = cma_mtu_reject(port.active_mtu);
    sent(conn, "a REJ that asks for a smaller MTU", DCNT_IA_CM_ERR_REJ_TX,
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
                              .reads_in = event->reads_in,
                              .reads_out = event->reads_out};
    const struct sockaddr *peer = rdma_get_peer_addr(event->id);
    struct dapl_cm_request request = {.conn = &conn->core,
                                      .port = dapl_address_port(peer),
                                      .data = {event->data, event->data_size}};
    dapl_address_from(&request.host, peer);
    conn->peer = dapl_address_with_port(&request.host, dapl_address_port(peer));
    trace(conn, "got", rdma_event_str(event->type), event->status);
    if (refuse_if_too_wide(conn) ||
        dapl_sp_offer(event->listener->context, &request) != DAPL_REQUEST_TAKEN)
        dapl_cm_release(&conn->core, false);
}

bool dapl_cm_accept(struct dapl_conn *core, struct dapl_private_data data)
{
    struct cma_conn *conn = conn_of(core);
    struct rdma_conn_param param = parameters(conn, data.bytes, data.size);
    if (conn->phase != CMA_OFFERED || !connect_qp(conn))
        return false;
    cancel_orphans_naming(conn->cm, param.qp_num);
    if (!sent(conn, "REP", DCNT_IA_CM_REP_TX, DAPL_TRY(-1, rdma_accept, conn->id, &param)))
        return false;
    await_answer(conn, CMA_ACCEPTED, param.qp_num);
    return true;
}

void dapl_cm_reject(struct dapl_conn *core, struct dapl_private_data data)
{
    struct cma_conn *conn = conn_of(core);
    uint8_t marked[CMA_REJECT_MARK + CMA_REJECT_DATA] = {DAT_VERSION_MAJOR, DAT_VERSION_MINOR,
                                                         DAPL_PROVIDER_MAJOR, DAPL_PROVIDER_MINOR};
    if (data.size)
        memcpy(marked + CMA_REJECT_MARK, data.bytes, data.size);
    sent(conn, "the consumer's REJ", DCNT_IA_CM_USER_REJ_TX,
         rdma_reject(conn->id, marked, (uint8_t)(CMA_REJECT_MARK + data.size)));
    cma_conn_free(conn);
}

/*
 * The kernel is left to wait for the RTU. If a close follows hard on rdma_notify, Linux goes on
 * repeating the REP, and rdma_destroy_id blocks for that whole minute.
 */
void dapl_cm_established(struct dapl_conn *core)
{
    (void)core;
}

void dapl_cm_disconnect(struct dapl_conn *core)
{
    struct cma_conn *conn = conn_of(core);
    conn->owes_dreq = conn->phase == CMA_ACCEPTED;
    if (conn->phase == CMA_CONNECTED &&
        sent(conn, "DREQ", DCNT_IA_CM_DREQ_TX, rdma_disconnect(conn->id)))
        conn->phase = CMA_DISCONNECTING;
}

/* In every other phase, destroying the id makes the kernel send the REJ that is owed. */
void dapl_cm_release(struct dapl_conn *core, bool broken)
{
    (void)broken;
    struct cma_conn *conn = conn_of(core);
    dapl_cm_disconnect(core);
    if (conn->phase == CMA_PEER_DISCONNECTED)
        sent(conn, "DREP, if one was owed", DCNT_IA_CM_DREP_TX, rdma_disconnect(conn->id));
    core->ep = NULL;
    const bool is_too_young = awaits_answer(conn) && dapl_now() < conn->cancel_time;
    if (conn->cm->ia->failed || !(is_too_young || conn->phase == CMA_DISCONNECTING)) {
        cma_conn_free(conn);
        return;
    }
    dapl_list_append(&conn->cm->orphans, &conn->orphan_link);
    if (is_too_young)
        dapl_timer_start(&conn->cm->ia->loop, &conn->cancel_timer, conn->cancel_time);
}
