/* A connection's record: its place in the tables, its retries and its reports. */
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/random.h"
#include "openib_ucm/protocol/internal.h"

enum { PSN_MASK = 0xffffff, MOST_POSTPONEMENTS = 8, MOST_JOIN_TRIES = 8 };

static void on_timer(struct ucm_engine *engine, struct ucm_timer *timer);

struct ucm_engine *ucm_engine_of(struct dapl_conn *conn)
{
    return ucm_conn_of(conn)->engine;
}

struct scm_conn **ucm_fallback_of(struct dapl_conn *conn)
{
    return &ucm_conn_of(conn)->fallback;
}

struct dapl_conn *ucm_blank(struct ucm_engine *engine)
{
    struct ucm_conn *conn = ucm_conn_new(engine, true, false);
    if (!conn)
        return NULL;
    conn->state = UCM_OVER;
    return &conn->core;
}

struct ucm_conn *ucm_conn_new(struct ucm_engine *engine, bool requester, bool datagram)
{
    struct ucm_conn *conn = dapl_calloc(1, sizeof(*conn));
    if (conn) {
        conn->engine = engine;
        conn->requester = requester;
        conn->datagram = datagram;
        conn->timer.expired = on_timer;
    }
    return conn;
}

/* Each side numbers its own requests, so a number is in use in both directions. */
static uint64_t key_of(uint64_t id, bool requester)
{
    return id << 1 | requester;
}

struct ucm_conn *ucm_conn_find(const struct ucm_peer *peer, uint64_t id, bool requester)
{
    return dapl_map_get(&peer->conns, key_of(id, requester));
}

/* Undoes what belongs to the present state. */
static void leave_state(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    if (conn->state == UCM_REQUESTING && !conn->accepted)
        conn->peer->given_up = DAPL_MAX(conn->peer->given_up, conn->id);
    ucm_timer_stop(engine, &conn->timer);
    ucm_directory_leave(conn);
    if (conn->state == UCM_HELD)
        ucm_lobby_leave(conn);
    engine->time_wait_count -= conn->state == UCM_TIME_WAIT;
    engine->waiting -= conn->is_waiting;
    conn->is_waiting = false;
    conn->retries = conn->silent_retries = 0;
    dapl_list_remove(&conn->queue_link);
    dapl_list_remove(&conn->peer_link);
    ucm_window_leave(conn);
}

static struct dapl_list *list_for(struct ucm_peer *peer, enum ucm_state state)
{
    switch (state) {
    case UCM_REQUESTING:
        return &peer->requesting;
    case UCM_REPLIED:
        return &peer->replied;
    case UCM_OPEN:
        return &peer->open;
    case UCM_TIME_WAIT:
        return &peer->time_wait;
    default:
        return &peer->others;
    }
}

void ucm_conn_enter(struct ucm_conn *conn, enum ucm_state state)
{
    leave_state(conn);
    conn->state = state;
    conn->is_waiting = state == UCM_HELD || state == UCM_OFFERED ||
                       (state == UCM_ENDING && conn->message.type == UCM_REJ);
    conn->engine->waiting += conn->is_waiting;
    if (conn->peer) {
        dapl_list_append(list_for(conn->peer, state), &conn->peer_link);
        ucm_peer_review(conn->engine, conn->peer);
    }
}

bool ucm_conn_attach(struct ucm_conn *conn, struct ucm_peer *peer, uint64_t id,
                     enum ucm_state state)
{
    if (!dapl_map_put(&peer->conns, key_of(id, conn->requester), conn))
        return false;
    conn->peer = peer;
    conn->id = id;
    ucm_conn_enter(conn, state);
    return true;
}

void ucm_conn_detach(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    struct ucm_peer *peer = conn->peer;
    leave_state(conn);
    conn->state = UCM_RESOLVING;
    if (!peer)
        return;
    if (dapl_map_get(&engine->remote_qps, conn->remote_key) == conn)
        dapl_map_remove(&engine->remote_qps, conn->remote_key);
    dapl_map_remove(&peer->conns, key_of(conn->id, conn->requester));
    conn->peer = NULL;
    ucm_peer_review(engine, peer);
}

void ucm_conn_free(struct ucm_conn *conn)
{
    ucm_conn_detach(conn);
    free(conn);
}

/* Most connections need no time-wait: the peer's floor has passed them already. */
void ucm_conn_retire(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    if (conn->requester || conn->id < conn->peer->floor || conn->peer->presence == UCM_GONE) {
        ucm_conn_free(conn);
        return;
    }
    if (engine->time_wait_count == UCM_TIME_WAIT_MAX)
        ucm_conn_free(dapl_container_of(engine->time_wait.next, struct ucm_conn, queue_link));
    ucm_conn_enter(conn, UCM_TIME_WAIT);
    if (conn->message.type != UCM_REJ)
        ucm_conn_compose(conn, UCM_REJ, UCM_STALE, (struct dapl_private_data){0});
    conn->message.wants_drep = false;
    dapl_list_append(&engine->time_wait, &conn->queue_link);
    engine->time_wait_count++;
    ucm_timer_start(engine, &conn->timer, engine->timing.wait_time);
}

void ucm_conn_compose(struct ucm_conn *conn, enum ucm_type type, enum ucm_reason reason,
                      struct dapl_private_data data)
{
    conn->message = (struct ucm_message){.type = type,
                                         .reason = reason,
                                         .from_requester = conn->requester,
                                         .datagram = conn->datagram,
                                         .size = (uint8_t)data.size};
    if (data.size)
        memcpy(conn->message.data, data.bytes, (size_t)data.size);
}

void ucm_conn_send(struct ucm_conn *conn)
{
    conn->message.id = conn->id;
    ucm_send(conn->engine, conn->peer, &conn->message);
}

void ucm_conn_say(struct ucm_conn *conn, enum ucm_type type, enum ucm_reason reason)
{
    struct ucm_message message = {
        .type = type, .reason = reason, .from_requester = conn->requester, .id = conn->id};
    ucm_send(conn->engine, conn->peer, &message);
}

static uint64_t first_wait(const struct ucm_conn *conn)
{
    const struct ucm_timing *timing = &conn->engine->timing;
    if (conn->state == UCM_REQUESTING)
        return timing->rep_time;
    return conn->state == UCM_REPLIED ? timing->rtu_time : timing->drep_time;
}

void ucm_conn_send_until_answered(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    conn->sent_at = engine->now;
    ucm_timer_start(engine, &conn->timer, ucm_backoff(engine, first_wait(conn), conn->retries));
    ucm_conn_send(conn);
}

/* A peer that is working through a burst has probably not reached this message yet. */
static bool postpone_retry(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    const uint64_t wait = first_wait(conn);
    if (conn->retries || conn->peer->heard_at + wait / 2 < engine->now ||
        conn->sent_at + MOST_POSTPONEMENTS * wait < engine->now)
        return false;
    ucm_timer_start(engine, &conn->timer, ucm_jitter(engine, wait));
    return true;
}

/* Only retries into silence count: a peer that says anything at all is worth waiting for. */
static void retry(struct ucm_conn *conn, unsigned limit, DAT_IA_COUNTERS counter)
{
    struct ucm_engine *engine = conn->engine;
    if (postpone_retry(conn))
        return;
    const bool silent = conn->peer->heard_at <= conn->sent_at;
    conn->silent_retries = silent ? conn->silent_retries + 1 : 0;
    if (conn->silent_retries > limit) {
        ucm_count(engine, DCNT_IA_CM_ERR_TIMEOUT);
        ucm_request_explain(conn);
        ucm_conn_fail(conn, DAPL_CM_UNREACHABLE, "the peer does not answer");
        return;
    }
    ucm_count(engine, counter);
    conn->retries++;
    ucm_conn_send_until_answered(conn);
    ucm_window_leave(conn);
    if (conn->unverified) {
        ucm_directory_ask(conn);
        ucm_peer_check(engine, conn->peer);
    }
}

static void on_timer(struct ucm_engine *engine, struct ucm_timer *timer)
{
    struct ucm_conn *conn = dapl_container_of(timer, struct ucm_conn, timer);
    if (conn->state == UCM_TIME_WAIT)
        ucm_conn_free(conn);
    else if (conn->state == UCM_JOINING)
        ucm_accept_join_again(conn);
    else if (conn->state == UCM_REQUESTING)
        retry(conn, engine->timing.retries, DCNT_IA_CM_ERR_REQ_RETRY);
    else if (conn->state == UCM_REPLIED)
        retry(conn, engine->timing.retries, DCNT_IA_CM_ERR_REP_RETRY);
    else
        retry(conn, engine->timing.dreq_retries, DCNT_IA_CM_ERR_DREQ_RETRY);
}

void ucm_conn_report(struct ucm_conn *conn, struct dapl_cm_report report)
{
    const struct ucm_target remote = {conn->peer ? conn->peer->target.route : NULL,
                                      conn->remote.number};
    conn->engine->ops->report(&conn->core, &report, remote);
}

/* Ends it with no further word to the peer, and tells the core if the core is listening. */
void ucm_conn_fail(struct ucm_conn *conn, enum dapl_cm_event what, const char *why)
{
    const enum ucm_state state = conn->state;
    if (state == UCM_HELD || state == UCM_ENDING || state == UCM_TIME_WAIT) {
        ucm_conn_retire(conn);
        return;
    }
    ucm_conn_enter(conn, UCM_OVER);
    if (state != UCM_OFFERED && state != UCM_OVER)
        ucm_conn_report(conn, (struct dapl_cm_report){.what = what, .why = why});
}

struct ucm_qp ucm_conn_own_qp(struct ucm_conn *conn, const struct ucm_side *side)
{
    struct ucm_qp qp = side->qp;
    qp.psn = dapl_random_next(&conn->engine->random) & PSN_MASK;
    return qp;
}

/*
 * A QP number that turns up again suggests that its last connection is stale. But so would an old
 * copy of a REQ, so that connection is only questioned.
 */
static void question_earlier_user(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    struct ucm_conn *earlier = dapl_map_get(&engine->remote_qps, conn->remote_key);
    if (earlier && earlier->state == UCM_OPEN) {
        ucm_peer_audit(earlier);
        ucm_peer_check(engine, earlier->peer);
    }
}

enum ucm_join ucm_conn_join(struct ucm_conn *conn, const struct ucm_qp *own)
{
    if (conn->datagram)
        return UCM_JOINED;
    conn->remote_key = (uint64_t)(uintptr_t)conn->peer->target.route << 24 ^ conn->remote.number;
    question_earlier_user(conn);
    const struct ucm_terms terms = {
        .route = conn->peer->target.route,
        .remote_qpn = conn->remote.number,
        .remote_psn = conn->remote.psn,
        .local_psn = own->psn,
        .mtu = DAPL_MIN(own->mtu, conn->remote.mtu),
        .reads_in = DAPL_MIN(own->reads_in, conn->remote.reads_out),
        .reads_out = DAPL_MIN(own->reads_out, conn->remote.reads_in),
    };
    const enum ucm_join result = conn->engine->ops->join(&conn->core, &terms);
    if (result == UCM_JOIN_LATER)
        return ++conn->join_tries < MOST_JOIN_TRIES ? UCM_JOIN_LATER : UCM_JOIN_FAILED;
    return dapl_map_put(&conn->engine->remote_qps, conn->remote_key, conn) ? result
                                                                           : UCM_JOIN_FAILED;
}
