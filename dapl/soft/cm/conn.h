/*
 * The soft connection manager. A connection is one stream socket: TCP, or a Unix socket that brings
 * shared memory with it. Three greetings open it: request, accept and ready. The IA's lock guards
 * everything here.
 */
#ifndef DAPL_SOFT_CONN_H
#define DAPL_SOFT_CONN_H

#include "dapl/soft/qp/qp.h"

enum soft_path { SOFT_PATH_AUTO, SOFT_PATH_SHM, SOFT_PATH_TCP }; /* as in settings.def */

enum soft_phase {
    SOFT_DIALING, /* the socket is connecting, or will be when the timer says */
    SOFT_AWAITING_ANSWER,
    SOFT_AWAITING_REQUEST,
    SOFT_OFFERED, /* to the consumer */
    SOFT_AWAITING_READY,
    SOFT_OPEN,
    SOFT_CLOSING, /* released, and still sending its goodbye */
};

struct dapl_cm {
    struct dapl_list conns;
    struct dapl_list silent; /* those awaiting a request, oldest first */
    int silent_count;
    struct dapl_list unready; /* those that are accepted, and await the last greeting */
};

struct soft_conn {
    struct dapl_conn core;
    struct dapl_ia *ia;
    struct dapl_list link, silent_link, unready_link;
    enum soft_phase phase;
    int fd, memory_fd;
    bool local;              /* over a Unix socket */
    bool cross_memory;       /* neither side has found a reason against it, so far */
    struct dapl_watch watch; /* but while the QP watches the socket */
    struct soft_qp_owner owner;
    struct dapl_timer timer;
    struct soft_link *data_link;

    union dapl_address host;
    DAT_CONN_QUAL qualifier;
    int route;                    /* the requester's next: see connect.c */
    struct dapl_sp_view *sp;      /* while it awaits a request */
    struct dapl_cm_report ending; /* what the timer is to report */
    unsigned news;                /* all that the QP has told */
    bool stalled;                 /* the greeting has had its injected delay */
    bool has_ended;               /* the timer is to report that */
    bool finished;                /* we have begun a graceful close */

    uint32_t heard; /* bytes of the greeting that is arriving */
    struct soft_greeting greeting;
    struct soft_greeting request; /* ours or the peer's */
};

static inline struct soft_conn *soft_conn_of(struct dapl_conn *conn)
{
    return dapl_container_of(conn, struct soft_conn, core);
}

/* `ready` is the handler of its socket. */
struct soft_conn *soft_conn_create(struct dapl_ia *ia,
                                   void (*ready)(struct dapl_watch *watch, uint32_t events));
void soft_conn_destroy(struct soft_conn *conn);
/* Gives it a socket, or closes that on failure. */
bool soft_conn_set_socket(struct soft_conn *conn, int fd, uint32_t events);
void soft_conn_close_socket(struct soft_conn *conn);
void soft_conn_set_timer(struct soft_conn *conn, uint64_t delay,
                         void (*expired)(struct dapl_timer *timer));
/* Reports from the timer, and so not before the caller has returned. */
void soft_conn_end(struct soft_conn *conn, enum dapl_cm_event what, const char *why);
void soft_conn_trace(const struct soft_conn *conn, const char *verb, const char *what);

#endif
