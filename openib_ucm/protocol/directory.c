/*
 * From an IP address and a qualifier to a peer: look-ups, and the memory of their answers. What is
 * remembered is only a guess. A request that it misleads comes back here, and asks afresh.
 */
#include <arpa/inet.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/random.h"
#include "openib_ucm/protocol/internal.h"

/* Either a question that connections wait on, or an answer that a peer keeps. */
struct ucm_listing {
    struct ucm_socket socket;
    uint64_t key;
    struct ucm_peer *peer;
    struct dapl_list peer_link;

    struct dapl_list waiters;
    struct ucm_timer timer;
    uint64_t asked_at;
    uint16_t serial;
    unsigned retries;
    bool no_route;
};

static uint64_t key_of(const struct ucm_engine *engine, const struct ucm_socket *socket)
{
    return ucm_address_key(engine->salt, &socket->host, socket->port);
}

struct ucm_peer *ucm_directory_recall(struct ucm_engine *engine, const struct ucm_socket *listener)
{
    const struct ucm_listing *listing = dapl_map_get(&engine->directory, key_of(engine, listener));
    return listing ? listing->peer : NULL;
}

bool ucm_ask(struct ucm_engine *engine, const struct ucm_socket *to, struct ucm_lookup question)
{
    char host[INET6_ADDRSTRLEN];
    dapl_trace(DAPL_LOG_CM, "ucm %08x -> %s port %u: %s", (unsigned)engine->incarnation,
               inet_ntop(AF_INET6, &to->host, host, sizeof(host)), to->port,
               question.type == UCM_WHO_LISTENS ? "who listens?" : "still there?");
    uint8_t bytes[UCM_LOOKUP_SIZE];
    ucm_lookup_encode(&question, bytes);
    return engine->ops->ask(engine, to, bytes);
}

static void ask(struct ucm_engine *engine, struct ucm_listing *listing)
{
    listing->no_route =
        !ucm_ask(engine, &listing->socket,
                 (struct ucm_lookup){
                     .type = UCM_WHO_LISTENS, .token = listing->key, .serial = listing->serial});
    listing->asked_at = engine->now;
    const uint64_t wait = ucm_backoff(engine, engine->timing.rep_time, listing->retries);
    ucm_timer_start(engine, &listing->timer, listing->no_route ? 0 : wait);
}

static void free_listing(struct ucm_engine *engine, struct ucm_listing *listing)
{
    ucm_timer_stop(engine, &listing->timer);
    dapl_list_remove(&listing->peer_link);
    dapl_map_remove(&engine->directory, listing->key);
    free(listing);
}

static bool falls_back(struct ucm_conn *conn, bool overdue, const struct dapl_cm_report *failure)
{
    const struct ucm_search search = {&conn->listener.host, &conn->message, overdue, failure};
    const struct ucm_ops *ops = conn->engine->ops;
    return ops->fall_back && conn->state == UCM_RESOLVING && ops->fall_back(&conn->core, &search);
}

/*
 * Reports may start new look-ups, so the waiters are served from a list of their own. A failure
 * leaves behind those that are trying another way.
 */
static void take_waiters(struct ucm_listing *listing, struct dapl_list *waiters,
                         const struct dapl_cm_report *failure)
{
    dapl_list_init(waiters);
    dapl_list_each (struct ucm_conn, conn, &listing->waiters, lookup_link) {
        if (failure && falls_back(conn, true, failure))
            continue;
        conn->listing = NULL;
        dapl_list_remove(&conn->lookup_link);
        dapl_list_append(waiters, &conn->lookup_link);
    }
}

static struct ucm_conn *next_waiter(struct dapl_list *waiters)
{
    struct dapl_list *link = dapl_list_shift(waiters);
    return link ? dapl_container_of(link, struct ucm_conn, lookup_link) : NULL;
}

/* A REQ that is out already may have been delivered before its listener closed, so it goes on. */
static void give_up(struct ucm_engine *engine, struct ucm_listing *listing, bool refused,
                    const char *why)
{
    ucm_count(engine, refused ? DCNT_IA_CM_ERR_REFUSED : DCNT_IA_CM_ERR_TIMEOUT);
    const struct dapl_cm_report failure = {.what = refused ? DAPL_CM_REFUSED : DAPL_CM_UNREACHABLE,
                                           .no_listener = refused,
                                           .why = why};
    struct dapl_list waiters;
    take_waiters(listing, &waiters, &failure);
    if (dapl_list_is_empty(&listing->waiters))
        free_listing(engine, listing);
    else if (!dapl_heap_holds(&listing->timer.node))
        ucm_timer_start(engine, &listing->timer,
                        ucm_backoff(engine, engine->timing.rep_time, listing->retries));
    for (struct ucm_conn *conn; (conn = next_waiter(&waiters));) {
        if (conn->state != UCM_RESOLVING)
            continue;
        ucm_conn_enter(conn, UCM_OVER);
        ucm_conn_report(conn, failure);
    }
}

static void on_timer(struct ucm_engine *engine, struct ucm_timer *timer)
{
    struct ucm_listing *listing = dapl_container_of(timer, struct ucm_listing, timer);
    if (listing->no_route) {
        give_up(engine, listing, false, "no route to the host");
    } else if (++listing->retries > engine->timing.retries) {
        give_up(engine, listing, false, "the host does not answer look-ups");
    } else {
        ask(engine, listing);
        dapl_list_each (struct ucm_conn, conn, &listing->waiters, lookup_link)
            falls_back(conn, true, NULL);
    }
}

bool ucm_directory_ask(struct ucm_conn *conn)
{
    struct ucm_engine *engine = conn->engine;
    if (dapl_list_is_linked(&conn->lookup_link))
        return true;
    const uint64_t key = key_of(engine, &conn->listener);
    struct ucm_listing *listing = dapl_map_get(&engine->directory, key);
    if (!listing) {
        listing = dapl_calloc(1, sizeof(*listing));
        if (!listing || !dapl_map_put(&engine->directory, key, listing)) {
            free(listing);
            return false;
        }
        listing->socket = conn->listener;
        listing->key = key;
        listing->timer.expired = on_timer;
        dapl_list_init(&listing->waiters);
    }
    if (dapl_list_is_empty(&listing->waiters)) {
        dapl_list_remove(&listing->peer_link);
        listing->peer = NULL;
        listing->retries = 0;
        listing->serial = (uint16_t)dapl_random_next(&engine->random);
        ask(engine, listing);
    } else if (listing->asked_at + engine->timing.rep_time < engine->now) {
        ask(engine, listing); /* a newcomer should not inherit a long back-off */
    }
    conn->listing = listing;
    dapl_list_append(&listing->waiters, &conn->lookup_link);
    falls_back(conn, false, NULL);
    return true;
}

void ucm_directory_leave(struct ucm_conn *conn)
{
    dapl_list_remove(&conn->lookup_link);
    if (conn->listing && dapl_list_is_empty(&conn->listing->waiters))
        free_listing(conn->engine, conn->listing);
    conn->listing = NULL;
}

void ucm_directory_forget(struct ucm_engine *engine, struct ucm_peer *peer)
{
    dapl_list_each (struct ucm_listing, listing, &peer->listings, peer_link)
        free_listing(engine, listing);
}

static struct ucm_listing *question_for(struct ucm_engine *engine, const struct ucm_lookup *lookup)
{
    struct ucm_listing *listing = dapl_map_get(&engine->directory, lookup->token);
    return listing && !listing->peer && listing->serial == lookup->serial ? listing : NULL;
}

static void lose_peer(struct ucm_engine *engine, uint64_t incarnation)
{
    struct ucm_peer *peer = ucm_peer_find(engine, incarnation);
    if (peer)
        ucm_peer_lose(engine, peer);
}

/* What keeps one port from the other, or NULL. On another subnet, a LID names some other port. */
static const char *obstacle_between(const struct ucm_place *own, const struct ucm_place *remote)
{
    enum { SUBNET_PREFIX_SIZE = 8 };
    if (own->fabric != remote->fabric)
        return "the listener is on another kind of fabric";
    if (own->fabric == UCM_INFINIBAND && memcmp(&own->gid, &remote->gid, SUBNET_PREFIX_SIZE) != 0)
        return "the listener is on another InfiniBand subnet";
    return NULL;
}

enum ucm_lookup_step ucm_lookup_receive(struct ucm_engine *engine, uint64_t now,
                                        struct ucm_lookup *lookup, const uint8_t *bytes,
                                        size_t size)
{
    engine->now = now;
    const char *flaw = ucm_lookup_decode(lookup, bytes, size);
    if (flaw) {
        ucm_drop(engine, "look-up", flaw);
        return UCM_LOOKUP_DONE;
    }
    if (lookup->type == UCM_WHO_LISTENS || lookup->type == UCM_STILL_THERE) {
        lookup->type++;
        lookup->incarnation = engine->incarnation;
        lookup->place = engine->self.place;
        lookup->qpn = engine->self.qpn;
        lookup->port = engine->self.socket.port;
        return UCM_LOOKUP_REPLY;
    }
    if (lookup->type == UCM_HERE) {
        if (lookup->incarnation != lookup->token)
            lose_peer(engine, lookup->token); /* another process has its port */
        return UCM_LOOKUP_DONE;
    }

    struct ucm_listing *listing = question_for(engine, lookup);
    if (!listing)
        return UCM_LOOKUP_DONE;
    const char *obstacle = obstacle_between(&engine->self.place, &lookup->place);
    if (!obstacle)
        return UCM_LOOKUP_MAKE_ROUTE;
    char host[INET6_ADDRSTRLEN];
    dapl_error("ucm: cannot connect to %s: %s; open the IA of the same rail on both sides",
               inet_ntop(AF_INET6, &listing->socket.host, host, sizeof(host)), obstacle);
    give_up(engine, listing, false, obstacle);
    return UCM_LOOKUP_DONE;
}

void ucm_lookup_routed(struct ucm_engine *engine, uint64_t now, const struct ucm_lookup *answer,
                       struct ucm_route *route)
{
    engine->now = now;
    struct ucm_listing *listing = question_for(engine, answer);
    if (!listing)
        return;
    struct ucm_peer *peer =
        ucm_peer_get(engine, answer->incarnation, (struct ucm_target){route, answer->qpn},
                     &(struct ucm_socket){listing->socket.host, answer->port});
    if (!peer || peer->presence != UCM_PRESENT)
        return; /* the question is asked again */
    dapl_trace(DAPL_LOG_CM, "ucm %08x <- %08x: listening on port %u, with QP %#x",
               (unsigned)engine->incarnation, (unsigned)peer->incarnation, listing->socket.port,
               answer->qpn);

    struct dapl_list waiters;
    take_waiters(listing, &waiters, NULL);
    ucm_timer_stop(engine, &listing->timer);
    listing->peer = peer;
    dapl_list_append(&peer->listings, &listing->peer_link);
    for (struct ucm_conn *conn; (conn = next_waiter(&waiters));) {
        conn->unverified = false;
        if (conn->peer == peer)
            continue;
        ucm_request_cancel(conn);
        ucm_conn_detach(conn);
        ucm_request_start(conn, peer);
    }
}

void ucm_lookup_bounced(struct ucm_engine *engine, uint64_t now, const uint8_t *bytes, size_t size,
                        bool refused)
{
    engine->now = now;
    struct ucm_lookup question;
    if (ucm_lookup_decode(&question, bytes, size))
        return;
    struct ucm_listing *listing = question_for(engine, &question);
    if (question.type == UCM_WHO_LISTENS && listing)
        give_up(engine, listing, refused, refused ? "no listener" : "the host cannot be reached");
    else if (question.type == UCM_STILL_THERE && refused)
        lose_peer(engine, question.token);
}
