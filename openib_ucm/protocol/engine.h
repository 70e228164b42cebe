/*
 * The connection protocol of one IA. It does no I/O and reads no clock: it is given messages and
 * the time, and acts through struct ucm_ops. Its owner locks it, and calls ucm_expire when
 * ucm_deadline has come. The calls for connections keep the rules of dapl/cm.h.
 */
#ifndef OPENIB_UCM_PROTOCOL_ENGINE_H
#define OPENIB_UCM_PROTOCOL_ENGINE_H

#include "dapl/cm.h"
#include "openib_ucm/protocol/wire.h"

enum {
    UCM_WINDOW = 128,        /* REQs that await their first answer or first retry */
    UCM_WAITING_MAX = 16384, /* requests that await a consumer, or the confirmation of a REJ */
    UCM_TIME_WAIT_MAX = 16384,
    UCM_IDLE_PEERS_MAX = 16384,
    UCM_PINGS_PER_SECOND = 32,
};

struct ucm_engine;
struct scm_conn;

/* The way to a port. Its owner embeds this, and keeps the route while it has holders. */
struct ucm_route {
    unsigned holders;
};

/* Where a peer's connection manager is. */
struct ucm_target {
    struct ucm_route *route;
    uint32_t qpn;
};

/* What two queue pairs agreed on. */
struct ucm_terms {
    struct ucm_route *route;
    uint32_t remote_qpn, remote_psn, local_psn;
    uint8_t mtu, reads_in, reads_out;
};

/* On RoCE, connecting a QP takes a neighbour look-up, which can be lost like any other packet. */
enum ucm_join { UCM_JOINED, UCM_JOIN_LATER, UCM_JOIN_FAILED };

struct ucm_offer {
    struct dapl_conn *conn;
    const struct ucm_message *request;
};

/* A request whose look-up has no answer so far. */
struct ucm_search {
    const struct in6_addr *host;
    const struct ucm_message *request;
    bool overdue;
    const struct dapl_cm_report *failure; /* what the engine is about to report, or NULL */
};

/* Only report may call back into the engine. */
struct ucm_ops {
    void (*send)(struct ucm_engine *engine, struct ucm_target to, const uint8_t *bytes,
                 size_t size);
    /* Sends a look-up from the IA's own socket. False if there is no route to the host. */
    bool (*ask)(struct ucm_engine *engine, const struct ucm_socket *to, const uint8_t *bytes);
    enum dapl_request_fate (*offer)(struct ucm_engine *engine, const struct ucm_offer *offer);
    /* Connects a reliable QP. */
    enum ucm_join (*join)(struct dapl_conn *conn, const struct ucm_terms *terms);
    /* `remote` is the peer's QP, and comes with ESTABLISHED. */
    void (*report)(struct dapl_conn *conn, struct dapl_cm_report *report, struct ucm_target remote);
    /* Breaks the connection in due course, unless the peer's adapter acknowledges it. */
    void (*probe)(struct dapl_conn *conn);
    /* Optional. True if the owner is trying another way: the search then goes on, and cannot fail.
     */
    bool (*fall_back)(struct dapl_conn *conn, const struct ucm_search *search);
};

/* Times are in nanoseconds. The first three are the waits before a first retry. */
struct ucm_timing {
    uint64_t rep_time, rtu_time, drep_time;
    uint64_t wait_time, keepalive_time;
    unsigned retries, dreq_retries;
};

struct ucm_identity {
    struct ucm_place place;
    uint32_t qpn;
    struct ucm_socket socket;
};

struct ucm_timer {
    struct dapl_heap_node node;
    void (*expired)(struct ucm_engine *engine, struct ucm_timer *timer);
};

struct ucm_engine {
    /* Set these before ucm_start. */
    const struct ucm_ops *ops;
    struct ucm_timing timing;
    struct ucm_identity self;
    uint64_t *counters; /* indexed by DAT_IA_COUNTERS */
    uint64_t random;

    uint64_t incarnation, salt, now, next_id;
    struct dapl_heap timers;
    struct dapl_map peers;      /* see ucm_peer_find */
    struct dapl_map directory;  /* listeners that were looked up, by their socket */
    struct dapl_map lobbies;    /* requests that a full backlog holds up, by qualifier */
    struct dapl_map remote_qps; /* the connection that last used each */
    struct dapl_list unsent;    /* REQs that wait for room in the window */
    struct dapl_list time_wait, idle_peers; /* oldest first */
    unsigned in_window, waiting, time_wait_count, idle_count;
    uint64_t next_ping;
    bool saw_loss;
};

struct ucm_timing ucm_timing_from(const struct dapl_settings *settings);
void ucm_start(struct ucm_engine *engine);
/* Every connection has been released. Says what is still owed, and frees everything. */
void ucm_stop(struct ucm_engine *engine);
/* Its QP has another number, which no peer would accept: all are lost, and it starts a new life. */
void ucm_renew(struct ucm_engine *engine, uint64_t now, uint32_t qpn);

uint64_t ucm_deadline(const struct ucm_engine *engine);
void ucm_expire(struct ucm_engine *engine, uint64_t now);

/*
 * Input comes in two steps, because the route back may take time to make. The first step counts
 * and refuses what is malformed or meant for someone else.
 */
bool ucm_screen(struct ucm_engine *engine, struct ucm_message *message, const uint8_t *bytes,
                size_t size);
void ucm_receive(struct ucm_engine *engine, uint64_t now, const struct ucm_message *message,
                 struct ucm_target sender);

enum ucm_lookup_step {
    UCM_LOOKUP_DONE,
    UCM_LOOKUP_REPLY,      /* send *lookup back */
    UCM_LOOKUP_MAKE_ROUTE, /* make one to lookup->place, and call ucm_lookup_routed */
};

enum ucm_lookup_step ucm_lookup_receive(struct ucm_engine *engine, uint64_t now,
                                        struct ucm_lookup *lookup, const uint8_t *bytes,
                                        size_t size);
void ucm_lookup_routed(struct ucm_engine *engine, uint64_t now, const struct ucm_lookup *answer,
                       struct ucm_route *route);
/* A question of ours came back: its host has no such port (`refused`), or cannot be reached. */
void ucm_lookup_bounced(struct ucm_engine *engine, uint64_t now, const uint8_t *bytes, size_t size,
                        bool refused);

/* What the consumer brings to a connection. The engine chooses the PSN. */
struct ucm_side {
    struct ucm_qp qp;
    bool datagram;
    struct dapl_private_data data;
};

/* NULL if out of memory. */
struct dapl_conn *ucm_connect(struct ucm_engine *engine, uint64_t now, const struct in6_addr *host,
                              uint64_t qualifier, const struct ucm_side *side);
bool ucm_accept(struct dapl_conn *conn, uint64_t now, const struct ucm_side *side);
void ucm_reject(struct dapl_conn *conn, uint64_t now, struct dapl_private_data data);
void ucm_data_arrived(struct dapl_conn *conn, uint64_t now);
void ucm_disconnect(struct dapl_conn *conn, uint64_t now);
void ucm_release(struct dapl_conn *conn, uint64_t now, bool broken);
void ucm_unlisten(struct ucm_engine *engine, uint64_t now, uint64_t qualifier);

struct ucm_engine *ucm_engine_of(struct dapl_conn *conn);

/* For connections that go another way. The engine keeps the owner's pointer, and never reads it. */
struct scm_conn **ucm_fallback_of(struct dapl_conn *conn);
/* A record that the engine does nothing with but release. NULL if out of memory. */
struct dapl_conn *ucm_blank(struct ucm_engine *engine);
/* Makes the record such a one. False if the look-up has been answered already. */
bool ucm_stop_search(struct dapl_conn *conn, uint64_t now);
/* Looks for the listener on this host instead, unless the look-up has been answered. */
void ucm_search_at(struct dapl_conn *conn, uint64_t now, const struct in6_addr *host);

#endif
