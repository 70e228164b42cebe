#include "dapl/soft/cm/established.h"

#include "dapl/soft/cm/greeting.h"
#include "dapl/soft/link/cross_memory.h"
#include "dapl/soft/qp/datagram.h"
#include "dapl/soft/qp/life.h"
#include "dapl/util/inject.h"

#define CLOSING_TIME (10 * DAPL_SEC)
/*
 * Programs count on hearing that all of a peer's connections are established before they hear it
 * close the first. Sockets have no order among them, so a close lets the handshakes go ahead.
 */
#define OVERTAKING_TIME (2 * DAPL_MSEC)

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

static void hear(struct soft_qp_owner *owner, unsigned news)
{
    struct soft_conn *conn = dapl_container_of(owner, struct soft_conn, owner);
    conn->news |= news;
    const uint64_t stall =
        dapl_inject_stall() + (dapl_list_is_empty(&conn->ia->cm->unready) ? 0 : OVERTAKING_TIME);
    if (!stall) {
        report_news(&conn->timer);
        return;
    }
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
        if (conn->local)
            soft_cross_start(soft_shm_of(conn->data_link), conn->cross_memory);
        dapl_watch_remove(&conn->ia->loop, &conn->watch);
        conn->owner.hear = hear;
        soft_qp_start(ep->qp, &conn->owner, peer->flags);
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

static void give_up_closing(struct dapl_timer *timer)
{
    soft_conn_destroy(dapl_container_of(timer, struct soft_conn, timer));
}

static void go_on_closing(struct dapl_watch *watch, uint32_t events)
{
    struct soft_conn *conn = dapl_container_of(watch, struct soft_conn, watch);
    events = conn->data_link->ops->close(conn->data_link);
    if (events)
        dapl_watch_change(&conn->ia->loop, watch, events);
    else
        soft_conn_destroy(conn);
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
    if (!link || link->goodbye.type != SOFT_GOODBYE || peer_is_gone || conn->has_ended) {
        soft_conn_destroy(conn);
        return;
    }

    const bool answers = conn->news & SOFT_NEWS_FINISH;
    dapl_count(conn->ia, answers ? DCNT_IA_CM_DREP_TX : DCNT_IA_CM_DREQ_TX);
    soft_conn_trace(conn, "sent", answers ? "DREP" : broken ? "DREQ (broken)" : "DREQ (abrupt)");
    if (broken)
        link->goodbye.flags = SOFT_BROKEN;
    core->ep = NULL;
    conn->phase = SOFT_CLOSING;
    dapl_list_remove(&conn->unready_link);
    dapl_watch_remove(&conn->ia->loop, &conn->watch);
    conn->watch.ready = go_on_closing;
    const uint32_t events = link->ops->close(link);
    if (!events || (conn->news & SOFT_NEWS_GARBAGE) ||
        dapl_watch_add(&conn->ia->loop, &conn->watch, conn->fd, events) != 0)
        soft_conn_destroy(conn);
    else
        soft_conn_set_timer(conn, CLOSING_TIME, give_up_closing);
}
