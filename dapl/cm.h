/*
 * The connection manager interface. A provider links exactly one implementation of dapl_cm_*.
 *
 * Every call here, in both directions, is made with the IA's lock held and no other. No dapl_cm_*
 * call waits for a peer or reports back before it returns. Reports come from the progress thread's
 * handlers, and the core may call dapl_cm_* from within one, even to release that same connection.
 * The CM moves the QP to RTR and RTS; only the core errors it.
 */
#ifndef DAPL_CM_H
#define DAPL_CM_H

#include "dapl/transport.h"

enum { DAPL_PRIVATE_DATA_MAX = 256 };

/* The core's part of a connection, which the CM embeds, zeroed, in its own record. */
struct dapl_conn {
    const struct dapl_ep_view *ep; /* from connect or accept until release; it has a QP that long */
    struct dapl_peer *peer;        /* the core's own */
};

struct dapl_private_data {
    const void *bytes;
    int size;
};

/* All that a CM sees of a PSP, RSP or CSP. */
struct dapl_sp_view {
    struct dapl_ia *ia;
    DAT_CONN_QUAL qualifier;
    int backlog;                    /* how many unanswered requests it holds */
    struct dapl_listener *listener; /* the CM's own */
};

extern const char dapl_cm_name[]; /* DAT_IB_PROVIDER_NAME: "CMA", "UCM" or "SOFT" */

/*
 * Finds the adapter, opens its transport, and fills the part of the IA that ia.h says. `where` and
 * `port` are the two words of the instance data; a missing port is -1. The loop takes watches, but
 * its thread starts later. A failure leaves nothing behind and records its reason (log.h); an
 * absent adapter is DAT_PROVIDER_NOT_FOUND.
 */
DAT_RETURN dapl_cm_open(struct dapl_ia *ia, const char *where, int port);
/* Every object is gone and the thread has been joined. Closes the transport too. */
void dapl_cm_close(struct dapl_ia *ia);

/* Sets sp->listener. The core has checked that no other SP of this IA has the qualifier. */
DAT_RETURN dapl_cm_listen(struct dapl_sp_view *sp);
/* Requests that were delivered, and connections made from them, live on. */
void dapl_cm_unlisten(struct dapl_sp_view *sp);

/*
 * Starts to connect, and sets (*conn)->ep. The core runs the consumer's timeout; the CM gives up,
 * as UNREACHABLE, only on a host that does not answer. On failure the QP is untouched. For a
 * datagram EP a connection only exchanges addresses: its QP is never touched, nothing is sent to
 * close it, and the core releases it after the first report.
 */
DAT_RETURN dapl_cm_connect(const struct dapl_ep_view *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           struct dapl_conn **conn);
/* The core has set conn->ep. False if the requester is gone, or on any failure; release follows. */
bool dapl_cm_accept(struct dapl_conn *conn, struct dapl_private_data data);
/* The consumer's reject. Releases the connection. */
void dapl_cm_reject(struct dapl_conn *conn, struct dapl_private_data data);
/* Data has arrived on an accepted connection, so the core takes it as established. */
void dapl_cm_established(struct dapl_conn *conn);
/* Graceful: our requests are done, and the QP goes on receiving. Report CLOSED on the answer. */
void dapl_cm_disconnect(struct dapl_conn *conn);
/*
 * The core is done with it, in whatever phase, and has put the QP in error. Send whatever REJ, DREQ
 * or DREP is owed; `broken` lets the peer be told that this was a fault. Nothing more is reported,
 * and conn->ep must not be used again, but the CM may keep its record for retries.
 */
void dapl_cm_release(struct dapl_conn *conn, bool broken);

/* What the CM tells the core. */

struct dapl_cm_request {
    struct dapl_conn *conn;
    union dapl_address host;
    DAT_PORT_QUAL port;
    struct dapl_private_data data;
    bool datagram;
    int max_answer_data; /* if this requester takes less than the IA allows; otherwise 0 */
};

enum dapl_request_fate {
    DAPL_REQUEST_TAKEN,   /* accept, reject or release will follow; report nothing until accept */
    DAPL_REQUEST_BUSY,    /* the backlog is full: refuse it, or drop it for the peer to retry */
    DAPL_REQUEST_UNHEARD, /* a spent RSP: answer as if nobody listened */
    DAPL_REQUEST_REFUSED, /* out of resources */
};

struct dapl_sp_view *dapl_sp_find(struct dapl_ia *ia, DAT_CONN_QUAL qualifier);
enum dapl_request_fate dapl_sp_offer(struct dapl_sp_view *sp,
                                     const struct dapl_cm_request *request);

/* If a close overtakes the RTU, report both in turn. */
enum dapl_cm_event {
    DAPL_CM_ESTABLISHED,
    DAPL_CM_REJECTED, /* by the peer's consumer */
    DAPL_CM_REFUSED,  /* by anything else */
    DAPL_CM_UNREACHABLE,
    DAPL_CM_PEER_CLOSE, /* the peer has sent all it will; given half-close, it can still receive */
    DAPL_CM_PEER_ABORT, /* the peer closed, and is known to receive no more */
    DAPL_CM_CLOSED,     /* the peer answered our close */
    DAPL_CM_BROKEN,     /* the peer died or failed, or so did the path */
};

struct dapl_cm_report {
    enum dapl_cm_event what;
    struct dapl_private_data data; /* for the requester, with ESTABLISHED or REJECTED */
    bool no_listener; /* with REFUSED and an untouched QP: the core tries again for a while */
    const char *why;  /* for the trace; a constant string, or NULL */
    /* With ESTABLISHED on a datagram EP. The core frees the handle with dapl_tp_ah_free. */
    struct dapl_ah *ah;
    uint32_t remote_qpn;
};

void dapl_conn_report(struct dapl_conn *conn, const struct dapl_cm_report *report);

/*
 * Sends a marker, unseen by the consumer and whether or not it polls. A stopped process's adapter
 * acknowledges it; a dead one's does not, and the EP breaks. Reports nothing before it returns.
 */
void dapl_conn_probe(struct dapl_conn *conn);

#endif
