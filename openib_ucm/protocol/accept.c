/* The side that listens: from the REQ to the RTU. */
#include "dapl/util/inject.h"
#include "openib_ucm/protocol/internal.h"

enum { LEAST_WAIT_MS = 1000, OVERLOAD_WAIT_MS = 4000 };

/*
 * The requests to one qualifier that found its backlog full, oldest first. Holding them here costs
 * less than having thousands of requesters ask again and again.
 */
struct ucm_lobby {
    uint64_t qualifier;
    struct dapl_list requests;
    struct ucm_timer timer;
};

/* The more requests wait, the longer each is told to, so their questions come at a steady rate. */
static void acknowledge(struct ucm_conn *conn)
{
    struct ucm_message mra = {
        .type = UCM_MRA,
        .id = conn->id,
        .wait_ms = DAPL_MAX(LEAST_WAIT_MS, conn->engine->waiting * 1000 / UCM_PINGS_PER_SECOND)};
    conn->acknowledged = true;
    ucm_send(conn->engine, conn->peer, &mra);
}

/* A requester that has had no MRA will soon ask again, and time-wait has the answer. */
void ucm_refuse(struct ucm_conn *conn, enum ucm_reason reason, struct dapl_private_data data)
{
    ucm_conn_enter(conn, UCM_OVER);
    ucm_conn_compose(conn, UCM_REJ, reason, data);
    if (conn->acknowledged) {
        conn->message.wants_drep = true;
        ucm_conn_enter(conn, UCM_ENDING);
        ucm_conn_send_until_answered(conn);
    } else {
        ucm_conn_send(conn);
        ucm_conn_retire(conn);
    }
}

/* False, with the request held, if the backlog is full. */
static bool offer(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    const struct ucm_offer offer = {&conn->core, &conn->message};
    const enum dapl_request_fate fate = engine->ops->offer(engine, &offer);
    if (fate == DAPL_REQUEST_TAKEN)
        ucm_conn_enter(conn, UCM_OFFERED);
    else if (fate != DAPL_REQUEST_BUSY)
        ucm_refuse(conn, fate == DAPL_REQUEST_UNHEARD ? UCM_NO_LISTENER : UCM_NO_RESOURCES,
                   (struct dapl_private_data){0});
    return fate != DAPL_REQUEST_BUSY;
}

static bool is_abandoned(const struct ucm_conn *conn)
{
    return conn->id < conn->peer->floor || conn->peer->presence != UCM_PRESENT;
}

static void serve_lobby(struct ucm_engine *engine, struct ucm_timer *timer)
{
    struct ucm_lobby *lobby = dapl_container_of(timer, struct ucm_lobby, timer);
    dapl_list_each (struct ucm_conn, conn, &lobby->requests, queue_link) {
        if (is_abandoned(conn))
            ucm_conn_retire(conn);
        else if (!offer(conn))
            break;
    }
    ucm_timer_stop(engine, timer);
    if (dapl_list_is_empty(&lobby->requests)) {
        dapl_map_remove(&engine->lobbies, lobby->qualifier);
        free(lobby);
    }
}

void ucm_lobby_wake(struct ucm_engine *engine, uint64_t qualifier)
{
    struct ucm_lobby *lobby = dapl_map_get(&engine->lobbies, qualifier);
    if (lobby)
        ucm_timer_start(engine, &lobby->timer, 0);
}

/* Waking it is what frees a lobby that is now empty. */
void ucm_lobby_leave(struct ucm_conn *conn)
{
    ucm_lobby_wake(conn->engine, conn->message.qualifier);
}

void ucm_lobbies_free(struct ucm_engine *engine)
{
    for (size_t i = 0; i < engine->lobbies.capacity; i++) {
        struct ucm_lobby *lobby = engine->lobbies.entries[i].value;
        if (lobby)
            ucm_timer_stop(engine, &lobby->timer);
        free(lobby);
    }
    dapl_map_clear(&engine->lobbies);
}

static struct ucm_lobby *lobby_for(struct ucm_engine *engine, uint64_t qualifier)
{
    struct ucm_lobby *lobby = dapl_map_get(&engine->lobbies, qualifier);
    if (lobby)
        return lobby;
    lobby = dapl_calloc(1, sizeof(*lobby));
    if (!lobby || !dapl_map_put(&engine->lobbies, qualifier, lobby)) {
        free(lobby);
        return NULL;
    }
    lobby->qualifier = qualifier;
    lobby->timer.expired = serve_lobby;
    dapl_list_init(&lobby->requests);
    return lobby;
}

static void hold(struct ucm_conn *conn)
{
    ucm_count(conn->engine, DCNT_IA_CM_ERR_REQ_FULLQ);
    struct ucm_lobby *lobby = lobby_for(conn->engine, conn->message.qualifier);
    if (!lobby) {
        ucm_refuse(conn, UCM_NO_RESOURCES, (struct dapl_private_data){0});
        return;
    }
    ucm_conn_enter(conn, UCM_HELD);
    dapl_list_append(&lobby->requests, &conn->queue_link);
    ucm_lobby_wake(conn->engine, lobby->qualifier);
    acknowledge(conn);
}

/* A record for a request that we have not seen before, or NULL. */
static struct ucm_conn *admit(const struct ucm_arrival *arrival)
{
    struct ucm_engine *engine = arrival->engine;
    const struct ucm_message *message = arrival->message;
    struct ucm_peer *peer = ucm_peer_get(engine, message->from, arrival->sender, &message->socket);
    struct ucm_conn *conn = peer ? ucm_conn_new(engine, false, message->datagram) : NULL;
    if (!conn)
        return NULL;
    ucm_peer_heard(engine, peer, message);
    if (!ucm_conn_attach(conn, peer, message->id, UCM_OVER)) {
        ucm_conn_free(conn);
        return NULL;
    }
    conn->message = *message;
    conn->remote = message->qp;
    return conn;
}

static bool is_outdated(const struct ucm_arrival *arrival)
{
    const struct ucm_peer *peer = arrival->peer;
    return arrival->message->id < arrival->message->floor ||
           (peer && (arrival->message->id < peer->floor || peer->presence != UCM_PRESENT));
}

static void on_repeated_req(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    switch (conn->state) {
    case UCM_HELD:
        ucm_lobby_wake(engine, conn->message.qualifier); /* a handoff makes room in silence */
        acknowledge(conn);
        break;
    case UCM_OFFERED:
    case UCM_JOINING:
        acknowledge(conn);
        break;
    case UCM_TIME_WAIT:
        ucm_timer_start(engine, &conn->timer, engine->timing.wait_time);
        /* fall through */
    case UCM_REPLIED:
    case UCM_ENDING:
        engine->saw_loss = true;
        ucm_conn_send(conn);
        break;
    default:
        break;
    }
}

void ucm_on_req(const struct ucm_arrival *arrival)
{
    struct ucm_engine *engine = arrival->engine;
    if (arrival->conn || is_outdated(arrival)) {
        ucm_count(engine, DCNT_IA_CM_ERR_REQ_DUP);
        if (!is_outdated(arrival))
            on_repeated_req(arrival->conn);
        return;
    }
    if (engine->waiting >= UCM_WAITING_MAX) {
        ucm_count(engine, DCNT_IA_CM_ERR_REQ_FULLQ);
        ucm_answer(arrival, (struct ucm_message){.type = UCM_MRA, .wait_ms = OVERLOAD_WAIT_MS});
        return;
    }
    struct ucm_conn *conn = admit(arrival);
    if (!conn)
        ucm_answer(arrival, (struct ucm_message){.type = UCM_REJ, .reason = UCM_NO_RESOURCES});
    else if (dapl_map_get(&engine->lobbies, conn->message.qualifier) || !offer(conn))
        hold(conn);
}

/* The REP is composed, and goes as soon as the QP is connected. */
static bool join_and_reply(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    const enum ucm_join result = ucm_conn_join(conn, &conn->message.qp);
    if (result == UCM_JOINED) {
        ucm_conn_enter(conn, UCM_REPLIED);
        ucm_conn_send_until_answered(conn);
    } else if (result == UCM_JOIN_LATER) {
        ucm_timer_start(engine, &conn->timer,
                        ucm_backoff(engine, engine->timing.rtu_time, conn->join_tries));
    }
    return result != UCM_JOIN_FAILED;
}

void ucm_accept_join_again(struct ucm_conn *conn)
{
    if (!join_and_reply(conn))
        ucm_conn_report(conn, (struct dapl_cm_report){.what = DAPL_CM_BROKEN,
                                                      .why = "the QP could not be connected"});
}

bool ucm_accept(struct dapl_conn *core, uint64_t now, const struct ucm_side *side)
{
    struct ucm_conn *conn = ucm_conn_of(core);
    conn->engine->now = now;
    if (conn->state != UCM_OFFERED || is_abandoned(conn) || side->datagram != conn->datagram)
        return false;
    ucm_lobby_wake(conn->engine, conn->message.qualifier);
    ucm_conn_enter(conn, UCM_JOINING);
    ucm_conn_compose(conn, UCM_REP, UCM_NO_REASON, side->data);
    conn->message.qp = ucm_conn_own_qp(conn, side);
    return join_and_reply(conn);
}

void ucm_reject(struct dapl_conn *core, uint64_t now, struct dapl_private_data data)
{
    struct ucm_conn *conn = ucm_conn_of(core);
    conn->engine->now = now;
    ucm_lobby_wake(conn->engine, conn->message.qualifier);
    if (conn->state == UCM_OFFERED)
        ucm_refuse(conn, UCM_BY_CONSUMER, data);
    else
        ucm_conn_retire(conn);
}

void ucm_unlisten(struct ucm_engine *engine, uint64_t now, uint64_t qualifier)
{
    engine->now = now;
    ucm_lobby_wake(engine, qualifier);
}

static void establish_silently(struct ucm_conn *conn)
{
    conn->engine->saw_loss |= conn->retries > 0;
    ucm_conn_enter(conn, conn->datagram ? UCM_OVER : UCM_OPEN);
    ucm_count(conn->engine, conn->datagram ? DCNT_IA_CM_AH_RESOLVED : DCNT_IA_CM_PASSIVE_EST);
}

void ucm_accept_establish(struct ucm_conn *conn)
{
    establish_silently(conn);
    ucm_conn_report(conn, (struct dapl_cm_report){.what = DAPL_CM_ESTABLISHED});
}

void ucm_data_arrived(struct dapl_conn *core, uint64_t now)
{
    struct ucm_conn *conn = ucm_conn_of(core);
    conn->engine->now = now;
    if (conn->state == UCM_REPLIED)
        establish_silently(conn);
}

void ucm_on_rtu(const struct ucm_arrival *arrival)
{
    if (arrival->conn && arrival->conn->state == UCM_REPLIED)
        ucm_accept_establish(arrival->conn);
    else
        ucm_count(arrival->engine, DCNT_IA_CM_ERR_RTU_DUP);
}

void ucm_on_cancel(const struct ucm_arrival *arrival)
{
    struct ucm_conn *conn = arrival->conn;
    if (!conn) {
        /* It has overtaken its REQ, which must not be taken for a new one. */
        if (arrival->peer && !is_outdated(arrival) && (conn = admit(arrival))) {
            ucm_conn_compose(conn, UCM_REJ, UCM_STALE, (struct dapl_private_data){0});
            ucm_conn_retire(conn);
        }
    } else if (conn->state == UCM_HELD || conn->state == UCM_OFFERED ||
               conn->state == UCM_JOINING || conn->state == UCM_REPLIED) {
        ucm_conn_fail(conn, DAPL_CM_REFUSED, "the requester gave up");
    } else {
        ucm_on_denial(conn);
    }
}
