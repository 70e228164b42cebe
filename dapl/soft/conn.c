/* A connection's record, and its life from establishment on. */
#include "dapl/soft/conn.h"

#include <inttypes.h>
#include <unistd.h>

#include "dapl/soft/sockets.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"

#define PARTING_TIME (10 * DAPL_SEC)
/*
 * Programs count on hearing that all of a peer's connections are established before they hear it
 * close the first. Sockets have no order among them, so a close lets the handshakes go ahead.
 */
#define OVERTAKING_TIME (2 * DAPL_MSEC)

const char dapl_cm_name[] = "SOFT";

DAT_RETURN dapl_cm_open(struct dapl_ia *ia, const char *where, int port)
{
    (void)port;
    if (!dapl_address_find_local(where, &ia->address))
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    if (dapl_address_is_wildcard(&ia->address) || !soft_address_is_local(&ia->address)) {
        dapl_open_absent("%s is not an address of this machine, or its interface is down; "
                         "`ip address` lists them",
                         dapl_address_format(&ia->address).text);
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    }

    struct dapl_cm *cm = dapl_calloc(1, sizeof(*cm));
    if (!cm || soft_device_open(ia) != DAT_SUCCESS) {
        free(cm);
        dapl_open_fault("soft: out of memory");
        return DAPL_NO_MEMORY;
    }
    dapl_list_init(&cm->conns);
    dapl_list_init(&cm->unheard);
    dapl_list_init(&cm->unready);
    ia->cm = cm;
    dapl_ia_add_attr(ia, "DAT_IB_DEVICE_NAME", "%s", where);
    dapl_ia_add_attr(ia, "DAT_IB_PORT_STATUS", "ACTIVE");
    return DAT_SUCCESS;
}

void dapl_cm_close(struct dapl_ia *ia)
{
    dapl_list_each (struct soft_conn, conn, &ia->cm->conns, link)
        soft_conn_destroy(conn);
    free(ia->cm);
    ia->cm = NULL;
    soft_device_close(ia);
}

void soft_conn_trace(const struct soft_conn *conn, const char *verb, const char *what)
{
    dapl_trace(DAPL_LOG_CM, "EP %" PRIu64 " %s %s: %s peer %s, qualifier %" PRIu64,
               conn->core.ep ? conn->core.ep->number : 0, verb, what, conn->local ? "shm" : "tcp",
               dapl_address_format(&conn->host).text, conn->qualifier);
}

static void socket_ready(struct dapl_watch *watch, uint32_t events)
{
    struct soft_conn *conn = dapl_container_of(watch, struct soft_conn, watch);
    switch (conn->phase) {
    case SOFT_DIALING:
    case SOFT_AWAITING_ANSWER:
        soft_connect_proceed(conn);
        break;
    case SOFT_AWAITING_REQUEST:
    case SOFT_OFFERED:
    case SOFT_AWAITING_READY:
        soft_listen_proceed(conn);
        break;
    case SOFT_OPEN:
        soft_qp_attend(conn->core.ep->qp, events);
        break;
    case SOFT_PARTING:
        if (conn->data_link->ops->part(conn->data_link))
            soft_conn_destroy(conn);
        break;
    }
}

struct soft_conn *soft_conn_create(struct dapl_ia *ia)
{
    struct soft_conn *conn = dapl_calloc(1, sizeof(*conn));
    if (!conn)
        return NULL;
    conn->ia = ia;
    conn->fd = conn->memory_fd = -1;
    conn->watch.ready = socket_ready;
    dapl_list_append(&ia->cm->conns, &conn->link);
    return conn;
}

bool soft_conn_plug(struct soft_conn *conn, int fd, uint32_t events)
{
    if (dapl_watch_add(&conn->ia->loop, &conn->watch, fd, events) != 0) {
        soft_socket_close(fd);
        return false;
    }
    conn->fd = fd;
    return true;
}

void soft_conn_unplug(struct soft_conn *conn)
{
    dapl_watch_remove(&conn->ia->loop, &conn->watch);
    dapl_timer_stop(&conn->ia->loop, &conn->timer);
    if (conn->data_link)
        conn->data_link->ops->destroy(conn->data_link);
    if (conn->memory_fd >= 0)
        close(conn->memory_fd);
    soft_socket_close(conn->fd);
    conn->data_link = NULL;
    conn->fd = conn->memory_fd = -1;
    conn->heard = 0;
    conn->cma = conn->stalled = false;
}

void soft_conn_destroy(struct soft_conn *conn)
{
    soft_conn_unplug(conn);
    conn->ia->cm->unheard_count -= dapl_list_is_linked(&conn->unheard_link);
    dapl_list_remove(&conn->unheard_link);
    dapl_list_remove(&conn->unready_link);
    dapl_list_remove(&conn->link);
    free(conn);
}

void soft_conn_set_timer(struct soft_conn *conn, uint64_t delay,
                         void (*expired)(struct dapl_timer *timer))
{
    conn->timer.expired = expired;
    dapl_timer_start(&conn->ia->loop, &conn->timer, dapl_now() + delay);
}

static void report_ending(struct dapl_timer *timer)
{
    struct soft_conn *conn = dapl_container_of(timer, struct soft_conn, timer);
    const struct dapl_cm_report report = conn->ending;
    dapl_conn_report(&conn->core, &report);
}

void soft_conn_end(struct soft_conn *conn, enum dapl_cm_event what, const char *why)
{
    conn->ending.what = what;
    conn->ending.why = why;
    dapl_watch_remove(&conn->ia->loop, &conn->watch);
    soft_conn_set_timer(conn, 0, report_ending);
}

static void report_news(struct dapl_timer *timer)
{
    struct soft_conn *conn = dapl_container_of(timer, struct soft_conn, timer);
    struct dapl_cm_report report = {.what = DAPL_CM_BROKEN};
    if (conn->news & SOFT_NEWS_GARBAGE) {
        report.why = "the peer broke the protocol";
        dapl_count(conn->ia, DCNT_IA_CM_ERR_UNEXPECTED);
    } else if (conn->news & SOFT_NEWS_FAULT) {
        report.why = "an operation failed at the peer";
    } else if (conn->news & SOFT_NEWS_LOST) {
        report.why = "the peer died, or the path to it";
        dapl_count(conn->ia, DCNT_IA_CM_ERR_RESET);
    } else if ((conn->news & SOFT_NEWS_GOODBYE) && conn->finished) {
        report.what = DAPL_CM_CLOSED;
        dapl_count(conn->ia, DCNT_IA_CM_DREP_RX);
        soft_conn_trace(conn, "received", "DREP");
    } else {
        report.what = conn->news & SOFT_NEWS_GOODBYE ? DAPL_CM_PEER_ABORT : DAPL_CM_PEER_CLOSE;
        dapl_count(conn->ia, DCNT_IA_CM_DREQ_RX);
        soft_conn_trace(conn, "received", "DREQ");
    }
    dapl_conn_report(&conn->core, &report);
}

void soft_conn_hear(struct soft_conn *conn, unsigned news)
{
    conn->news |= news;
    const uint64_t stall =
        dapl_inject_stall() + (dapl_list_is_empty(&conn->ia->cm->unready) ? 0 : OVERTAKING_TIME);
    if (!stall) {
        report_news(&conn->timer);
        return;
    }
    if (news != SOFT_NEWS_FINISH)
        dapl_watch_change(&conn->ia->loop, &conn->watch, EPOLLONESHOT);
    soft_conn_set_timer(conn, stall, report_news);
}

void soft_conn_establish(struct soft_conn *conn, const struct soft_greeting *peer,
                         struct dapl_private_data data)
{
    const struct dapl_ep_view *ep = conn->core.ep;
    struct dapl_cm_report report = {.what = DAPL_CM_ESTABLISHED, .data = data};
    if (ep->datagram) {
        report.ah = soft_ah_create(&conn->host);
        report.remote_qpn = peer->qpn;
        if (!report.ah) {
            soft_conn_end(conn, DAPL_CM_BROKEN, "out of memory");
            return;
        }
        dapl_count(conn->ia, DCNT_IA_CM_AH_RESOLVED);
    } else {
        if (conn->cma)
            soft_shm_allow_cma(conn->data_link);
        soft_qp_start(ep->qp, conn);
    }
    dapl_count(conn->ia, conn->phase == SOFT_AWAITING_ANSWER ? DCNT_IA_CM_ACTIVE_EST
                                                             : DCNT_IA_CM_PASSIVE_EST);
    conn->phase = SOFT_OPEN;
    dapl_list_remove(&conn->unready_link);
    dapl_conn_report(&conn->core, &report);
}

/* No frame is looked at before the last greeting, so data never comes first. */
void dapl_cm_established(struct dapl_conn *conn)
{
    (void)conn;
}

void dapl_cm_disconnect(struct dapl_conn *core)
{
    struct soft_conn *conn = soft_conn_of(core);
    conn->finished = true;
    dapl_count(conn->ia, DCNT_IA_CM_DREQ_TX);
    soft_conn_trace(conn, "sent", "DREQ");
    soft_qp_finish(core->ep->qp);
}

static void give_up_parting(struct dapl_timer *timer)
{
    soft_conn_destroy(dapl_container_of(timer, struct soft_conn, timer));
}

void dapl_cm_release(struct dapl_conn *core, bool broken)
{
    struct soft_conn *conn = soft_conn_of(core);
    struct soft_link *link = conn->data_link;
    if (conn->phase == SOFT_OFFERED && conn->fd >= 0) {
        const struct soft_greeting refusal =
            soft_greeting_make(conn, SOFT_REFUSE, (struct dapl_private_data){0});
        soft_greeting_send(conn, &refusal, -1);
    }
    const bool peer_is_gone = conn->news & ~(SOFT_NEWS_FINISH | SOFT_NEWS_GARBAGE);
    if (!link || link->goodbye.type != SOFT_GOODBYE || peer_is_gone || !conn->watch.id) {
        soft_conn_destroy(conn);
        return;
    }

    const bool answers = conn->news & SOFT_NEWS_FINISH;
    dapl_count(conn->ia, answers ? DCNT_IA_CM_DREP_TX : DCNT_IA_CM_DREQ_TX);
    soft_conn_trace(conn, "sent", answers ? "DREP" : broken ? "DREQ (broken)" : "DREQ (abrupt)");
    if (broken)
        link->goodbye.flags = SOFT_BROKEN;
    core->ep = NULL;
    conn->phase = SOFT_PARTING;
    dapl_list_remove(&conn->unready_link);
    if (link->ops->part(link) || (conn->news & SOFT_NEWS_GARBAGE))
        soft_conn_destroy(conn);
    else
        soft_conn_set_timer(conn, PARTING_TIME, give_up_parting);
}
