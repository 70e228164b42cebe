/* dapl/cm.h, in terms of the protocol engine; and the engine's needs, in terms of verbs. */
#include "openib_ucm/cm.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/random.h"

const char dapl_cm_name[] = "UCM";

/* A timer that is early costs one empty turn; moving it for every message would cost more. */
void ucm_schedule(struct dapl_cm *cm)
{
    dapl_assert_ia_locked(cm->link.ia);
    const uint64_t deadline = ucm_deadline(&cm->engine);
    if (!dapl_heap_holds(&cm->timer.node) || deadline < cm->timer.node.key)
        dapl_timer_start(&cm->link.ia->loop, &cm->timer, deadline);
}

static void on_timer(struct dapl_timer *timer)
{
    struct dapl_cm *cm = dapl_container_of(timer, struct dapl_cm, timer);
    ucm_expire(&cm->engine, dapl_now());
    ucm_schedule(cm);
}

static bool deliver(struct ucm_link *link, const uint8_t *bytes, size_t size,
                    const struct ucm_place *sender, uint32_t qpn)
{
    struct dapl_cm *cm = dapl_container_of(link, struct dapl_cm, link);
    struct ucm_message message;
    if (!ucm_screen(&cm->engine, &message, bytes, size))
        return false;
    struct ucm_route *route = ucm_path_to(link, *sender);
    if (!route)
        return false;
    ucm_receive(&cm->engine, dapl_now(), &message, (struct ucm_target){route, qpn});
    ucm_schedule(cm);
    return message.type <= UCM_DREP && message.type != UCM_MRA;
}

static void renumbered(struct ucm_link *link)
{
    struct dapl_cm *cm = dapl_container_of(link, struct dapl_cm, link);
    ucm_renew(&cm->engine, dapl_now(), link->qp->qp_num);
    ucm_schedule(cm);
}

static void schedule(struct ucm_engine *engine)
{
    ucm_schedule(ucm_cm_of(engine));
}

static struct dapl_cm *cm_of(struct dapl_conn *conn)
{
    return ucm_cm_of(ucm_engine_of(conn));
}

static void send_message(struct ucm_engine *engine, struct ucm_target to, const uint8_t *bytes,
                         size_t size)
{
    ucm_link_send(&ucm_cm_of(engine)->link, to, bytes, size);
}

static enum dapl_request_fate offer(struct ucm_engine *engine, const struct ucm_offer *offer)
{
    struct dapl_ia *ia = ucm_cm_of(engine)->link.ia;
    const struct ucm_message *request = offer->request;
    struct dapl_sp_view *sp = dapl_sp_find(ia, request->qualifier);
    if (!sp)
        return DAPL_REQUEST_UNHEARD;
    return dapl_sp_offer(
        sp, &(struct dapl_cm_request){
                .conn = offer->conn,
                .host = ucm_address_of(&request->socket.host, ia->address.v6.sin6_scope_id),
                .port = request->socket.port,
                .data = {request->data, request->size},
                .datagram = request->datagram,
            });
}

static struct ibv_ah_attr path_for(const struct dapl_ep_view *ep, struct ucm_route *route)
{
    return ucm_port_path(&ep->ia->cm->link.port, &ucm_path_of(route)->place);
}

static enum ucm_join join(struct dapl_conn *conn, const struct ucm_terms *terms)
{
    const int error = dapl_verbs_connect(conn->ep, &(struct dapl_verbs_path){
                                                       .ah = path_for(conn->ep, terms->route),
                                                       .mtu = (enum ibv_mtu)terms->mtu,
                                                       .remote_qpn = terms->remote_qpn,
                                                       .remote_psn = terms->remote_psn,
                                                       .local_psn = terms->local_psn,
                                                       .reads_in = terms->reads_in,
                                                       .reads_out = terms->reads_out,
                                                       .ack_timer = UCM_ACK_TIMER,
                                                   });
    if (!error)
        return UCM_JOINED;
    dapl_trace(DAPL_LOG_WARNING, "cannot connect a QP: %s", strerror(error));
    return error == ETIMEDOUT ? UCM_JOIN_LATER : UCM_JOIN_FAILED;
}

static void report(struct dapl_conn *conn, struct dapl_cm_report *report, struct ucm_target remote)
{
    if (*ucm_fallback_of(conn))
        scm_release(*ucm_fallback_of(conn));
    if (report->what == DAPL_CM_ESTABLISHED && conn->ep->datagram)
        ucm_resolver_add(&cm_of(conn)->resolver, conn, path_for(conn->ep, remote.route), remote.qpn,
                         report->data);
    else
        dapl_conn_report(conn, report);
}

static bool fall_back(struct dapl_conn *conn, const struct ucm_search *search)
{
    return scm_try(&cm_of(conn)->scm, conn, search);
}

static const struct ucm_ops ops = {.send = send_message,
                                   .ask = ucm_udp_ask,
                                   .offer = offer,
                                   .join = join,
                                   .report = report,
                                   .probe = dapl_conn_probe,
                                   .fall_back = fall_back};

/* The old handles name a GID that is gone, and would keep its place in the table. */
static void check_address(struct dapl_cm *cm)
{
    struct ucm_link *link = &cm->link;
    const struct ucm_port old = link->port;
    const bool present = ucm_port_recheck(&link->port, link->ia->device);
    const bool changed =
        !present || link->port.gid_index != old.gid_index || link->port.place.lid != old.place.lid;
    cm->engine.self.place = link->port.place;
    if (changed && !cm->address_lost)
        dapl_ia_fail(link->ia, false, "its port's address changed");
    if (changed) {
        ucm_link_restart(link);
        ucm_paths_drop(link);
    }
    if (present && (changed || cm->address_lost))
        dapl_ia_recover(link->ia);
    cm->address_lost = !present;
}

static bool claim_event(struct dapl_ia *ia, const struct ibv_async_event *event)
{
    struct ucm_link *link = &ia->cm->link;
    switch (event->event_type) {
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_LID_CHANGE:
        if (event->element.port_num == link->port.number)
            check_address(ia->cm);
        return true;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event->element.qp == link->qp)
            dapl_task_defer(&ia->loop, &link->repair_task);
        /* fall through */
    case IBV_EVENT_COMM_EST:
        return event->element.qp == link->qp;
    case IBV_EVENT_CQ_ERR:
        if (event->element.cq != link->receive_cq && event->element.cq != link->send_cq)
            return false;
        dapl_ia_fail(ia, true, "a completion queue of its connection messages has failed");
        return true;
    default:
        return false;
    }
}

static DAT_RETURN open_io(struct dapl_cm *cm)
{
    DAT_RETURN result = ucm_port_open(&cm->link.port, cm->link.ia);
    if (result == DAT_SUCCESS)
        result = ucm_udp_open(cm);
    if (result != DAT_SUCCESS)
        return result;
    result = ucm_removal_watch(cm) ? DAPL_NO_MEMORY : ucm_link_open(&cm->link);
    if (result != DAT_SUCCESS) {
        ucm_removal_unwatch(cm);
        ucm_udp_close(cm);
    }
    return result;
}

static void start_engine(struct dapl_cm *cm)
{
    struct ucm_engine *engine = &cm->engine;
    engine->ops = &ops;
    engine->timing = ucm_timing_from(&cm->link.ia->settings);
    engine->self.place = cm->link.port.place;
    engine->self.qpn = cm->link.qp->qp_num;
    engine->counters = cm->link.ia->counters;
    engine->random = dapl_random_fresh();
    ucm_start(engine);
}

DAT_RETURN dapl_cm_open(struct dapl_ia *ia, const char *where, int port)
{
    DAT_RETURN result = dapl_verbs_open(ia, where, port);
    if (result != DAT_SUCCESS)
        return result;
    struct dapl_cm *cm = dapl_calloc(1, sizeof(*cm));
    if (cm) {
        cm->link.ia = ia;
        cm->link.deliver = deliver;
        cm->link.renumbered = renumbered;
        cm->timer.expired = on_timer;
    }
    result = cm ? open_io(cm) : DAPL_NO_MEMORY;
    if (result != DAT_SUCCESS) {
        free(cm);
        dapl_verbs_close(ia);
        return result;
    }

    start_engine(cm);
    ucm_resolver_open(&cm->resolver, ia);
    scm_open(&cm->scm, &cm->engine, &cm->link, schedule);
    ia->cm = cm;
    ia->device->claim_event = claim_event;
    ia->can.datagrams = true;
    ia->can.max_connect_data = ia->can.max_accept_data = ia->can.max_reject_data = UCM_DATA_MAX;
    char gid[INET6_ADDRSTRLEN];
    dapl_ia_add_attr(ia, "DAT_IB_GID", "%s",
                     inet_ntop(AF_INET6, &cm->link.port.place.gid, gid, sizeof(gid)));
    return DAT_SUCCESS;
}

/* The socket outlasts the last messages, or a peer could take this close for a death. */
void dapl_cm_close(struct dapl_ia *ia)
{
    struct dapl_cm *cm = ia->cm;
    scm_close(&cm->scm);
    ucm_resolver_close(&cm->resolver);
    ucm_stop(&cm->engine);
    dapl_timer_stop(&ia->loop, &cm->timer);
    ucm_link_close(&cm->link);
    ucm_removal_unwatch(cm);
    ucm_udp_close(cm);
    free(cm);
    dapl_verbs_close(ia);
}

static struct ucm_side side_of(const struct dapl_ep_view *ep, struct dapl_private_data data)
{
    const struct dapl_device *device = ep->ia->device;
    return (struct ucm_side){
        .qp = {.number = ep->qp->verbs->qp_num,
               .mtu = (uint8_t)device->mtu,
               .reads_in = (uint8_t)DAPL_MIN(ep->reads_in, UINT8_MAX),
               .reads_out = (uint8_t)DAPL_MIN(ep->reads_out, UINT8_MAX)},
        .datagram = ep->datagram,
        .data = data,
    };
}

static bool means_this_host(const union dapl_address *host)
{
    if (host->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&host->v6.sin6_addr) || dapl_address_is_wildcard(host);
    return ntohl(host->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ||
           dapl_address_is_wildcard(host);
}

DAT_RETURN dapl_cm_connect(const struct dapl_ep_view *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           struct dapl_conn **conn)
{
    struct dapl_cm *cm = ep->ia->cm;
    const struct in6_addr *own = &cm->engine.self.socket.host;
    const struct in6_addr target = means_this_host(host) ? *own : ucm_host_of(host);
    if (IN6_IS_ADDR_V4MAPPED(&target) != IN6_IS_ADDR_V4MAPPED(own))
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);

    const struct ucm_side side = side_of(ep, data);
    *conn = ucm_connect(&cm->engine, dapl_now(), &target, qualifier, &side);
    ucm_schedule(cm);
    if (!*conn)
        return DAPL_NO_MEMORY;
    (*conn)->ep = ep;
    return DAT_SUCCESS;
}

bool dapl_cm_accept(struct dapl_conn *conn, struct dapl_private_data data)
{
    const struct ucm_side side = side_of(conn->ep, data);
    if (*ucm_fallback_of(conn))
        return scm_accept(*ucm_fallback_of(conn), &side);
    const bool accepted = ucm_accept(conn, dapl_now(), &side);
    ucm_schedule(cm_of(conn));
    return accepted;
}

void dapl_cm_reject(struct dapl_conn *conn, struct dapl_private_data data)
{
    struct dapl_cm *cm = cm_of(conn);
    if (*ucm_fallback_of(conn))
        scm_reject(*ucm_fallback_of(conn), data);
    ucm_reject(conn, dapl_now(), data);
    ucm_schedule(cm);
}

void dapl_cm_established(struct dapl_conn *conn)
{
    ucm_data_arrived(conn, dapl_now());
    ucm_schedule(cm_of(conn));
}

void dapl_cm_disconnect(struct dapl_conn *conn)
{
    if (*ucm_fallback_of(conn))
        scm_disconnect(*ucm_fallback_of(conn));
    ucm_disconnect(conn, dapl_now());
    ucm_schedule(cm_of(conn));
}

void dapl_cm_release(struct dapl_conn *conn, bool broken)
{
    struct dapl_cm *cm = cm_of(conn);
    if (*ucm_fallback_of(conn))
        scm_release(*ucm_fallback_of(conn));
    ucm_resolver_forget(&cm->resolver, conn);
    ucm_release(conn, dapl_now(), broken);
    ucm_schedule(cm);
}
