/*
 * Peers: one record and one keep-alive for each IA that we talk to, whatever the number of
 * connections. Silence alone ends nothing, because a stopped process is silent too. It leads to two
 * questions that need no help from the process: its host is asked whether its socket still exists,
 * and its adapter whether it still acknowledges a connection.
 */
#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/random.h"
#include "openib_ucm/protocol/internal.h"

#define PONG_TIME DAPL_SEC
#define CHECK_PAUSE (50 * DAPL_MSEC)
#define LEAVING_TIME (200 * DAPL_MSEC) /* for the messages that a BYE may have overtaken */

enum { LOSSY_COPIES = 8, FAREWELL_BUDGET = 2048 };

static void on_timer(struct ucm_engine *engine, struct ucm_timer *timer);

static bool is_idle(const struct ucm_peer *peer)
{
    return dapl_list_is_linked(&peer->idle_link);
}

/* Ours is part of the key, so that after ucm_renew the old records are never found again. */
static uint64_t key_of(const struct ucm_engine *engine, uint64_t incarnation)
{
    return incarnation + engine->incarnation;
}

struct ucm_peer *ucm_peer_find(const struct ucm_engine *engine, uint64_t incarnation)
{
    return dapl_map_get(&engine->peers, key_of(engine, incarnation));
}

static void free_conns(struct dapl_list *conns)
{
    dapl_list_each (struct ucm_conn, conn, conns, peer_link)
        ucm_conn_free(conn);
}

/* It has no connections but those in time-wait. */
static void free_peer(struct ucm_engine *engine, struct ucm_peer *peer)
{
    free_conns(&peer->time_wait);
    ucm_directory_forget(engine, peer);
    ucm_timer_stop(engine, &peer->timer);
    engine->idle_count -= is_idle(peer);
    dapl_list_remove(&peer->idle_link);
    dapl_map_remove(&engine->peers, peer->key);
    dapl_map_clear(&peer->conns);
    peer->target.route->holders--;
    free(peer);
}

struct ucm_peer *ucm_peer_get(struct ucm_engine *engine, uint64_t incarnation,
                              struct ucm_target target, const struct ucm_socket *socket)
{
    struct ucm_peer *peer = ucm_peer_find(engine, incarnation);
    if (peer) {
        /* Its port may have been given another LID. */
        peer->target.route->holders--;
        peer->target.route = target.route;
        target.route->holders++;
        return peer;
    }
    while (engine->idle_count >= UCM_IDLE_PEERS_MAX)
        free_peer(engine, dapl_container_of(engine->idle_peers.next, struct ucm_peer, idle_link));

    peer = dapl_calloc(1, sizeof(*peer));
    if (!peer || !dapl_map_put(&engine->peers, key_of(engine, incarnation), peer)) {
        free(peer);
        return NULL;
    }
    peer->incarnation = incarnation;
    peer->key = key_of(engine, incarnation);
    peer->target = target;
    peer->socket = *socket;
    peer->given_up = engine->next_id - 1; /* an earlier record of it may have expired */
    peer->timer.expired = on_timer;
    target.route->holders++;
    dapl_list_init(&peer->requesting);
    dapl_list_init(&peer->replied);
    dapl_list_init(&peer->open);
    dapl_list_init(&peer->time_wait);
    dapl_list_init(&peer->others);
    dapl_list_init(&peer->listings);
    ucm_peer_review(engine, peer);
    return peer;
}

/* The busier side sets the pace, so that neither sends nor answers more than its share. */
static uint64_t ping_period(const struct ucm_engine *engine, const struct ucm_peer *peer)
{
    const uint64_t load = DAPL_MAX(engine->peers.count - engine->idle_count, peer->load);
    return DAPL_MAX(engine->timing.keepalive_time, load * DAPL_SEC / UCM_PINGS_PER_SECOND);
}

void ucm_peer_review(struct ucm_engine *engine, struct ucm_peer *peer)
{
    const bool idle = dapl_list_is_empty(&peer->requesting) && dapl_list_is_empty(&peer->open) &&
                      dapl_list_is_empty(&peer->replied) && dapl_list_is_empty(&peer->others);
    if (idle == is_idle(peer))
        return;
    if (idle) {
        dapl_list_append(&engine->idle_peers, &peer->idle_link);
        engine->idle_count++;
        ucm_timer_start(engine, &peer->timer, engine->timing.wait_time);
        return;
    }
    dapl_list_remove(&peer->idle_link);
    engine->idle_count--;
    peer->pinged_at = engine->now;
    peer->awaits_pong = peer->has_turn = false;
    if (engine->timing.keepalive_time)
        ucm_timer_start(engine, &peer->timer, ucm_jitter(engine, ping_period(engine, peer)));
    else
        ucm_timer_stop(engine, &peer->timer);
}

void ucm_peer_heard(struct ucm_engine *engine, struct ucm_peer *peer,
                    const struct ucm_message *message)
{
    peer->heard_at = engine->now;
    peer->load = message->load;
    peer->awaits_pong = peer->doubts_all = false;
    peer->misses = 0;
    if (message->floor <= peer->floor)
        return;
    peer->floor = message->floor;
    dapl_list_each (struct ucm_conn, conn, &peer->time_wait, peer_link)
        if (conn->id < peer->floor)
            ucm_conn_free(conn);
}

void ucm_peer_check(struct ucm_engine *engine, struct ucm_peer *peer)
{
    if (peer->checked_at && engine->now < peer->checked_at + CHECK_PAUSE)
        return;
    peer->checked_at = engine->now;
    ucm_ask(engine, &peer->socket,
            (struct ucm_lookup){.type = UCM_STILL_THERE, .token = peer->incarnation});
}

void ucm_peer_audit(struct ucm_conn *conn)
{
    ucm_conn_say(conn, UCM_PING, UCM_NO_REASON);
}

/* The open connections take turns to be named in a PING, so that a half-open one is found. */
static struct ucm_conn *next_to_audit(struct ucm_peer *peer)
{
    struct dapl_list *link = dapl_list_shift(&peer->open);
    if (!link)
        return NULL;
    dapl_list_append(&peer->open, link);
    return dapl_container_of(link, struct ucm_conn, peer_link);
}

static void suspect(struct ucm_engine *engine, struct ucm_peer *peer, struct ucm_conn *witness)
{
    peer->misses++;
    ucm_peer_check(engine, peer);
    if (peer->doubts_all) {
        dapl_list_each (struct ucm_conn, conn, &peer->open, peer_link)
            engine->ops->probe(&conn->core);
    } else if (witness) {
        engine->ops->probe(&witness->core);
    }
    peer->doubts_all = false;
}

/* However many are due at once, keep-alives go one after another. */
static bool take_turn(struct ucm_engine *engine, struct ucm_peer *peer)
{
    if (!peer->has_turn) {
        const uint64_t turn = DAPL_MAX(engine->now, engine->next_ping);
        engine->next_ping = turn + DAPL_SEC / UCM_PINGS_PER_SECOND;
        if (turn > engine->now) {
            peer->has_turn = true;
            ucm_timer_start(engine, &peer->timer, turn - engine->now);
            return false;
        }
    }
    peer->has_turn = false;
    return true;
}

static void keep_alive(struct ucm_engine *engine, struct ucm_peer *peer)
{
    const uint64_t period = ping_period(engine, peer);
    const uint64_t due = peer->pinged_at + (peer->awaits_pong && !peer->misses ? 0 : period);
    if (due > engine->now) {
        peer->has_turn = false;
        ucm_timer_start(engine, &peer->timer, ucm_jitter(engine, due - engine->now));
        return;
    }
    if (!take_turn(engine, peer))
        return;

    struct ucm_conn *witness = next_to_audit(peer);
    if (peer->awaits_pong)
        suspect(engine, peer, witness);
    if (witness)
        ucm_peer_audit(witness);
    else
        ucm_send(engine, peer, &(struct ucm_message){.type = UCM_PING});
    peer->awaits_pong = true;
    peer->pinged_at = engine->now;
    ucm_timer_start(engine, &peer->timer, ucm_jitter(engine, DAPL_MIN(period, PONG_TIME)));
}

static void on_timer(struct ucm_engine *engine, struct ucm_timer *timer)
{
    struct ucm_peer *peer = dapl_container_of(timer, struct ucm_peer, timer);
    if (!is_idle(peer) && peer->presence == UCM_LEAVING)
        ucm_peer_lose(engine, peer);
    else if (!is_idle(peer) && peer->presence == UCM_PRESENT)
        keep_alive(engine, peer);
    else if (is_idle(peer) && dapl_list_is_empty(&peer->time_wait))
        free_peer(engine, peer);
    else if (is_idle(peer))
        ucm_timer_start(engine, timer, engine->timing.wait_time);
}

void ucm_on_ping(const struct ucm_arrival *arrival)
{
    const struct ucm_conn *conn = arrival->conn;
    const bool denied =
        arrival->message->id && (!conn || conn->state == UCM_OVER || conn->state == UCM_TIME_WAIT);
    ucm_answer(arrival, (struct ucm_message){.type = UCM_PONG,
                                             .reason = denied ? UCM_STALE : UCM_NO_REASON});
}

/* Where one connection was half open others may be, so the next is audited at once. */
void ucm_on_pong(const struct ucm_arrival *arrival)
{
    if (arrival->message->reason != UCM_STALE || !arrival->conn || arrival->conn->state != UCM_OPEN)
        return;
    ucm_on_denial(arrival->conn);
    struct ucm_conn *next = next_to_audit(arrival->peer);
    if (next)
        ucm_peer_audit(next);
}

void ucm_on_bye(const struct ucm_arrival *arrival)
{
    struct ucm_peer *peer = arrival->peer;
    if (!peer || peer->presence != UCM_PRESENT)
        return;
    peer->presence = UCM_LEAVING;
    ucm_directory_forget(arrival->engine, peer);
    if (!is_idle(peer))
        ucm_timer_start(arrival->engine, &peer->timer, LEAVING_TIME);
}

static void move_all(struct dapl_list *to, struct dapl_list *from)
{
    for (struct dapl_list *link; (link = dapl_list_shift(from));)
        dapl_list_append(to, link);
}

/* The record stays for a time-wait, so that late copies of its REQs are recognised. */
static void lose(struct ucm_engine *engine, struct ucm_peer *peer, const char *why)
{
    const bool said_bye = peer->presence == UCM_LEAVING;
    if (peer->presence == UCM_GONE)
        return;
    dapl_trace(DAPL_LOG_CM, "ucm %08x: lost %08x: %s", (unsigned)engine->incarnation,
               (unsigned)peer->incarnation, why);
    peer->presence = UCM_GONE;
    ucm_directory_forget(engine, peer);

    struct dapl_list doomed;
    dapl_list_init(&doomed);
    move_all(&doomed, &peer->requesting);
    move_all(&doomed, &peer->replied);
    move_all(&doomed, &peer->open);
    move_all(&doomed, &peer->others);
    for (struct dapl_list *link; (link = dapl_list_shift(&doomed));) {
        struct ucm_conn *conn = dapl_container_of(link, struct ucm_conn, peer_link);
        /* Our requests were done and we asked to close: its DREP may just have been lost. */
        const bool expected = said_bye || conn->state == UCM_CLOSING;
        if (conn->state == UCM_REQUESTING && !conn->acknowledged)
            ucm_request_restart(conn);
        else
            ucm_conn_fail(conn, expected ? DAPL_CM_PEER_ABORT : DAPL_CM_BROKEN, why);
    }
}

void ucm_peer_lose(struct ucm_engine *engine, struct ucm_peer *peer)
{
    lose(engine, peer,
         peer->presence == UCM_LEAVING ? "the peer closed its IA" : "the peer's process is gone");
}

void ucm_renew(struct ucm_engine *engine, uint64_t now, uint32_t qpn)
{
    engine->now = now;
    for (size_t i = 0; i < engine->peers.capacity; i++)
        if (engine->peers.entries[i].value)
            lose(engine, engine->peers.entries[i].value, "our QP for its messages was replaced");
    engine->incarnation = dapl_random_next(&engine->random);
    engine->self.qpn = qpn;
}

static size_t repeat_last_words(struct ucm_peer *peer)
{
    size_t sent = 0;
    dapl_list_each (struct ucm_conn, conn, &peer->others, peer_link) {
        if (conn->state == UCM_ENDING) {
            ucm_conn_send(conn);
            sent++;
        }
    }
    dapl_list_each (struct ucm_conn, conn, &peer->time_wait, peer_link) {
        if (conn->message.reason == UCM_BY_CONSUMER) {
            ucm_conn_send(conn);
            sent++;
        }
    }
    return sent;
}

/* Closing must not wait for answers, so where messages have been lost it sends spare copies. */
static void say_farewell(struct ucm_engine *engine, struct ucm_peer *peer, size_t *spent)
{
    int copies = 1;
    for (; engine->saw_loss && copies < LOSSY_COPIES && *spent < FAREWELL_BUDGET; copies++)
        *spent += 1 + repeat_last_words(peer);
    while (copies--)
        ucm_send(engine, peer, &(struct ucm_message){.type = UCM_BYE});
}

void ucm_peers_free(struct ucm_engine *engine)
{
    size_t spent = 0;
    for (size_t i = 0; i < engine->peers.capacity; i++) {
        struct ucm_peer *peer = engine->peers.entries[i].value;
        if (!peer)
            continue;
        if (peer->presence == UCM_PRESENT && peer->incarnation != engine->incarnation)
            say_farewell(engine, peer, &spent);
        free_conns(&peer->others);
    }
    dapl_list_each (struct ucm_peer, peer, &engine->idle_peers, idle_link)
        free_peer(engine, peer);
    dapl_map_clear(&engine->peers);
}
