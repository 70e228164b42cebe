/* The side that connects: from the look-up to the RTU. */
#include <arpa/inet.h>

#include "dapl/util/log.h"
#include "openib_ucm/protocol/internal.h"

enum { SHORTEST_WAIT_MS = 100, LONGEST_WAIT_MS = 600000, TELLING_RETRIES = 4 };

static void fill_window(struct ucm_engine *engine)
{
    while (engine->in_window < UCM_WINDOW && !dapl_list_is_empty(&engine->unsent)) {
        struct ucm_conn *conn =
            dapl_container_of(dapl_list_shift(&engine->unsent), struct ucm_conn, queue_link);
        conn->in_window = true;
        engine->in_window++;
        ucm_conn_send_until_answered(conn);
    }
}

void ucm_window_leave(struct ucm_conn *conn)
{
    if (!conn->in_window)
        return;
    conn->in_window = false;
    conn->engine->in_window--;
    fill_window(conn->engine);
}

static bool request(struct ucm_conn *conn, struct ucm_peer *peer)
{
    struct ucm_engine *engine = conn->engine;
    if (!ucm_conn_attach(conn, peer, engine->next_id, UCM_REQUESTING))
        return false;
    engine->next_id++;
    dapl_list_append(&engine->unsent, &conn->queue_link);
    fill_window(engine);
    return true;
}

void ucm_request_start(struct ucm_conn *conn, struct ucm_peer *peer)
{
    if (!request(conn, peer))
        ucm_conn_fail(conn, DAPL_CM_REFUSED, "out of memory");
}

struct dapl_conn *ucm_connect(struct ucm_engine *engine, uint64_t now, const struct in6_addr *host,
                              uint64_t qualifier, const struct ucm_side *side)
{
    engine->now = now;
    struct ucm_conn *conn = ucm_conn_new(engine, true, side->datagram);
    if (!conn)
        return NULL;
    conn->listener = (struct ucm_socket){*host, ucm_qualifier_port(qualifier)};
    ucm_conn_compose(conn, UCM_REQ, UCM_NO_REASON, side->data);
    conn->message.qp = ucm_conn_own_qp(conn, side);
    conn->message.qualifier = qualifier;
    conn->message.socket = engine->self.socket;

    struct ucm_peer *peer = ucm_directory_recall(engine, &conn->listener);
    conn->unverified = peer != NULL;
    if (peer ? request(conn, peer) : ucm_directory_ask(conn))
        return &conn->core;
    ucm_conn_free(conn);
    return NULL;
}

/* Said once. If it is lost, the peer's REP will find no connection. */
void ucm_request_cancel(struct ucm_conn *conn)
{
    const bool sent = conn->state == UCM_REQUESTING && !dapl_list_is_linked(&conn->queue_link);
    ucm_conn_enter(conn, UCM_OVER);
    conn->unverified = false;
    if (sent)
        ucm_conn_say(conn, UCM_REJ, UCM_CANCELLED);
}

void ucm_request_restart(struct ucm_conn *conn)
{
    ucm_request_cancel(conn);
    ucm_conn_detach(conn);
    if (!ucm_directory_ask(conn))
        ucm_conn_fail(conn, DAPL_CM_REFUSED, "out of memory");
}

bool ucm_stop_search(struct dapl_conn *core, uint64_t now)
{
    struct ucm_conn *conn = ucm_conn_of(core);
    conn->engine->now = now;
    if (conn->state != UCM_RESOLVING)
        return false;
    ucm_conn_enter(conn, UCM_OVER);
    return true;
}

void ucm_search_at(struct dapl_conn *core, uint64_t now, const struct in6_addr *host)
{
    if (!ucm_stop_search(core, now))
        return;
    ucm_conn_of(core)->listener.host = *host;
    ucm_request_restart(ucm_conn_of(core));
}

void ucm_request_explain(const struct ucm_conn *conn)
{
    if (conn->state != UCM_REQUESTING || conn->peer->heard_at ||
        conn->silent_retries < TELLING_RETRIES)
        return;
    char host[INET6_ADDRSTRLEN];
    dapl_error("ucm: the listener at %s answers over IP, but not over the fabric; both IAs must be "
               "on one rail and in one partition, of which one is a full member",
               inet_ntop(AF_INET6, &conn->listener.host, host, sizeof(host)));
}

/* The connection that an answer is for, if that one has asked and is still waiting. */
static struct ucm_conn *asker_of(const struct ucm_arrival *arrival)
{
    struct ucm_conn *conn = arrival->conn;
    if (!conn || conn->state != UCM_REQUESTING || dapl_list_is_linked(&conn->queue_link))
        return NULL;
    arrival->engine->saw_loss |= conn->retries && !conn->acknowledged;
    return conn;
}

/* The peer will repeat its answer until we confirm it, so we need hardly ask again. */
void ucm_on_mra(const struct ucm_arrival *arrival)
{
    struct ucm_engine *engine = arrival->engine;
    struct ucm_conn *conn = asker_of(arrival);
    if (!conn) {
        ucm_count(engine, DCNT_IA_CM_ERR_MRA_DUP);
        return;
    }
    conn->acknowledged = true;
    conn->unverified = false;
    ucm_directory_leave(conn);
    ucm_window_leave(conn);
    const uint64_t wait_ms =
        DAPL_MAX(DAPL_MIN(arrival->message->wait_ms, LONGEST_WAIT_MS), SHORTEST_WAIT_MS);
    ucm_timer_start(engine, &conn->timer, ucm_jitter(engine, wait_ms * DAPL_MSEC));
}

static void on_repeated_rep(const struct ucm_arrival *arrival)
{
    const struct ucm_message *message = arrival->message;
    const struct ucm_conn *conn = arrival->conn;
    ucm_count(arrival->engine, DCNT_IA_CM_ERR_REP_DUP);
    const bool same = conn && conn->state != UCM_OVER &&
                      conn->remote.number == message->qp.number &&
                      conn->remote.psn == message->qp.psn;
    /* A datagram connection is forgotten as soon as it is made. */
    if (same || message->datagram) {
        arrival->engine->saw_loss = true;
        ucm_answer(arrival, (struct ucm_message){.type = UCM_RTU});
    } else {
        ucm_answer(arrival, (struct ucm_message){.type = UCM_REJ, .reason = UCM_STALE});
    }
}

void ucm_on_rep(const struct ucm_arrival *arrival)
{
    const struct ucm_message *message = arrival->message;
    struct ucm_conn *conn = asker_of(arrival);
    if (!conn) {
        on_repeated_rep(arrival);
        return;
    }
    conn->unverified = false;
    conn->remote = message->qp;
    const enum ucm_join result = message->datagram == conn->datagram
                                     ? ucm_conn_join(conn, &conn->message.qp)
                                     : UCM_JOIN_FAILED;
    if (result == UCM_JOIN_LATER)
        return; /* the REP will come again */
    if (result == UCM_JOIN_FAILED) {
        ucm_request_cancel(conn);
        ucm_conn_report(conn, (struct dapl_cm_report){.what = DAPL_CM_BROKEN,
                                                      .why = "the QP could not be connected"});
        return;
    }
    conn->accepted = true;
    ucm_conn_enter(conn, conn->datagram ? UCM_OVER : UCM_OPEN);
    ucm_conn_say(conn, UCM_RTU, UCM_NO_REASON);
    ucm_count(conn->engine, conn->datagram ? DCNT_IA_CM_AH_RESOLVED : DCNT_IA_CM_ACTIVE_EST);
    ucm_conn_report(conn, (struct dapl_cm_report){.what = DAPL_CM_ESTABLISHED,
                                                  .data = {message->data, message->size}});
}

void ucm_on_refusal(const struct ucm_arrival *arrival)
{
    const struct ucm_message *message = arrival->message;
    struct ucm_conn *conn = asker_of(arrival);
    const bool moved = conn && conn->unverified && message->reason == UCM_NO_LISTENER;
    if (conn) {
        conn->unverified = false;
        ucm_conn_enter(conn, UCM_OVER);
    }
    if (message->wants_drep)
        ucm_answer(arrival, (struct ucm_message){.type = UCM_DREP});

    if (moved) {
        ucm_request_restart(conn);
    } else if (conn) {
        const bool by_consumer = message->reason == UCM_BY_CONSUMER;
        ucm_conn_report(
            conn, (struct dapl_cm_report){.what = by_consumer ? DAPL_CM_REJECTED : DAPL_CM_REFUSED,
                                          .data = {message->data, by_consumer ? message->size : 0},
                                          .no_listener = message->reason == UCM_NO_LISTENER,
                                          .why = ucm_reason_name(message->reason)});
    } else if (arrival->conn && message->reason == UCM_STALE) {
        ucm_on_denial(arrival->conn);
    }
}
