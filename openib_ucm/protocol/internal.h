/* The engine's records, and what its files ask of each other. */
#ifndef OPENIB_UCM_PROTOCOL_INTERNAL_H
#define OPENIB_UCM_PROTOCOL_INTERNAL_H

#include "openib_ucm/protocol/engine.h"

enum ucm_state {
    UCM_RESOLVING,  /* looking for the listener */
    UCM_REQUESTING, /* the REQ is out, or waits for the window */
    UCM_HELD,       /* a request for which the backlog has no room yet */
    UCM_OFFERED,    /* the consumer has the request */
    UCM_JOINING,    /* accepted, but its QP has to wait for a path */
    UCM_REPLIED,    /* the REP is out */
    UCM_OPEN,
    UCM_CLOSING,   /* a graceful DREQ is out */
    UCM_OWING,     /* a DREQ came; the DREP goes when the core releases */
    UCM_OVER,      /* nothing is owed either way; the core has yet to release */
    UCM_ENDING,    /* released; the last DREQ or REJ is repeated until its DREP */
    UCM_TIME_WAIT, /* released; kept to recognise copies of its REQ */
};

/* Another IA. It outlives its connections by the time-wait period. */
struct ucm_peer {
    uint64_t incarnation, key;
    struct ucm_target target;
    struct ucm_socket socket;
    uint64_t floor;    /* the highest it has announced */
    uint64_t given_up; /* our highest request to it that may not have been established */
    uint16_t load;
    enum { UCM_PRESENT, UCM_LEAVING, UCM_GONE } presence;

    struct dapl_map conns;
    struct dapl_list requesting; /* in order of id */
    struct dapl_list replied, open, time_wait, others;
    struct dapl_list listings; /* its entries in the directory */
    struct dapl_list idle_link;

    struct ucm_timer timer;
    uint64_t heard_at, pinged_at, checked_at;
    bool awaits_pong, has_turn, doubts_all;
    unsigned misses;
};

struct ucm_conn {
    struct dapl_conn core;
    struct ucm_engine *engine;
    struct scm_conn *fallback;
    struct ucm_peer *peer; /* NULL while resolving */
    enum ucm_state state;
    uint64_t id;
    bool requester, datagram;
    bool is_waiting;   /* counts in engine->waiting */
    bool in_window;    /* counts in engine->in_window */
    bool unverified;   /* its peer came from the directory's memory, and has not answered */
    bool acknowledged; /* an MRA went one way or the other */
    bool accepted;

    struct dapl_list peer_link;  /* in the peer's list for its state */
    struct dapl_list queue_link; /* unsent, in a lobby or in time-wait */
    struct dapl_list lookup_link;
    struct ucm_listing *listing; /* whose answer it awaits */

    struct ucm_timer timer;
    uint64_t sent_at;
    unsigned retries, silent_retries, join_tries;

    struct ucm_socket listener;
    struct ucm_qp remote;
    uint64_t remote_key;        /* in engine->remote_qps, once it has joined */
    struct ucm_message message; /* the one to repeat; until we answer a REQ, that REQ */
};

static inline struct ucm_conn *ucm_conn_of(struct dapl_conn *core)
{
    return dapl_container_of(core, struct ucm_conn, core);
}

/* dispatch.c */
void ucm_timer_start(struct ucm_engine *engine, struct ucm_timer *timer, uint64_t delay);
void ucm_timer_stop(struct ucm_engine *engine, struct ucm_timer *timer);
uint64_t ucm_jitter(struct ucm_engine *engine, uint64_t delay);
uint64_t ucm_backoff(struct ucm_engine *engine, uint64_t first, unsigned retries);
void ucm_count(struct ucm_engine *engine, DAT_IA_COUNTERS counter);
void ucm_drop(struct ucm_engine *engine, const char *what, const char *flaw);
/* Fills in what the header says of the two sides. */
void ucm_send(struct ucm_engine *engine, const struct ucm_peer *peer, struct ucm_message *message);

/* A message, and what is known of where it belongs. */
struct ucm_arrival {
    struct ucm_engine *engine;
    const struct ucm_message *message;
    struct ucm_target sender;
    struct ucm_peer *peer; /* may be NULL */
    struct ucm_conn *conn; /* likewise */
};

/* Answers without keeping any state. */
void ucm_answer(const struct ucm_arrival *arrival, struct ucm_message answer);

/* conn.c */
struct ucm_conn *ucm_conn_new(struct ucm_engine *engine, bool requester, bool datagram);
struct ucm_conn *ucm_conn_find(const struct ucm_peer *peer, uint64_t id, bool requester);
bool ucm_conn_attach(struct ucm_conn *conn, struct ucm_peer *peer, uint64_t id,
                     enum ucm_state state);
void ucm_conn_detach(struct ucm_conn *conn);
/* Stops its timer, and takes it out of whatever it was queueing for. */
void ucm_conn_enter(struct ucm_conn *conn, enum ucm_state state);
/* The core no longer has it: frees it, or leaves it in time-wait. */
void ucm_conn_retire(struct ucm_conn *conn);
void ucm_conn_free(struct ucm_conn *conn);
void ucm_conn_compose(struct ucm_conn *conn, enum ucm_type type, enum ucm_reason reason,
                      struct dapl_private_data data);
void ucm_conn_send(struct ucm_conn *conn);
void ucm_conn_send_until_answered(struct ucm_conn *conn);
/* Sends a message that is not kept. */
void ucm_conn_say(struct ucm_conn *conn, enum ucm_type type, enum ucm_reason reason);
/* The connection may be freed by the time that these return. */
void ucm_conn_report(struct ucm_conn *conn, struct dapl_cm_report report);
void ucm_conn_fail(struct ucm_conn *conn, enum dapl_cm_event what, const char *why);
struct ucm_qp ucm_conn_own_qp(struct ucm_conn *conn, const struct ucm_side *side);
enum ucm_join ucm_conn_join(struct ucm_conn *conn, const struct ucm_qp *own);

/* request.c: the side that connects. */
void ucm_request_start(struct ucm_conn *conn, struct ucm_peer *peer);
/* The peer that the directory named is not the listener, or no longer. */
void ucm_request_restart(struct ucm_conn *conn);
void ucm_request_cancel(struct ucm_conn *conn);
/* Call as a request is given up: says so if its listener is out of the fabric's reach. */
void ucm_request_explain(const struct ucm_conn *conn);
void ucm_window_leave(struct ucm_conn *conn);
void ucm_on_mra(const struct ucm_arrival *arrival);
void ucm_on_rep(const struct ucm_arrival *arrival);
void ucm_on_refusal(const struct ucm_arrival *arrival);

/* accept.c: the side that listens. */
void ucm_accept_join_again(struct ucm_conn *conn);
void ucm_accept_establish(struct ucm_conn *conn);
void ucm_refuse(struct ucm_conn *conn, enum ucm_reason reason, struct dapl_private_data data);
void ucm_lobby_wake(struct ucm_engine *engine, uint64_t qualifier);
void ucm_lobby_leave(struct ucm_conn *conn);
void ucm_lobbies_free(struct ucm_engine *engine);
void ucm_on_req(const struct ucm_arrival *arrival);
void ucm_on_rtu(const struct ucm_arrival *arrival);
void ucm_on_cancel(const struct ucm_arrival *arrival);

/* close.c */
void ucm_on_dreq(const struct ucm_arrival *arrival);
void ucm_on_drep(const struct ucm_arrival *arrival);
/* The peer has no record of a connection that we hold. */
void ucm_on_denial(struct ucm_conn *conn);

/* peer.c */
struct ucm_peer *ucm_peer_find(const struct ucm_engine *engine, uint64_t incarnation);
struct ucm_peer *ucm_peer_get(struct ucm_engine *engine, uint64_t incarnation,
                              struct ucm_target target, const struct ucm_socket *socket);
/* Call when its connections have changed: it is kept alive while it has any. */
void ucm_peer_review(struct ucm_engine *engine, struct ucm_peer *peer);
void ucm_peer_heard(struct ucm_engine *engine, struct ucm_peer *peer,
                    const struct ucm_message *message);
/* Asks its host whether the process still exists. */
void ucm_peer_check(struct ucm_engine *engine, struct ucm_peer *peer);
/* Asks the peer whether it still has this connection. */
void ucm_peer_audit(struct ucm_conn *conn);
void ucm_peer_lose(struct ucm_engine *engine, struct ucm_peer *peer);
void ucm_peers_free(struct ucm_engine *engine);
void ucm_on_ping(const struct ucm_arrival *arrival);
void ucm_on_pong(const struct ucm_arrival *arrival);
void ucm_on_bye(const struct ucm_arrival *arrival);

/* directory.c */
struct ucm_peer *ucm_directory_recall(struct ucm_engine *engine, const struct ucm_socket *listener);
/* Looks up conn->listener. False if out of memory. */
bool ucm_directory_ask(struct ucm_conn *conn);
void ucm_directory_leave(struct ucm_conn *conn);
void ucm_directory_forget(struct ucm_engine *engine, struct ucm_peer *peer);
bool ucm_ask(struct ucm_engine *engine, const struct ucm_socket *to, struct ucm_lookup question);

#endif
