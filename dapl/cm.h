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

#include "dapl/base/ia.h"
#include "dapl/ep/table.h"

enum { DAPL_PRIVATE_DATA_MAX = 256 };

struct dapl_ep;

/* The core's part of a connection, which the CM embeds, zeroed, in its own record. */
struct dapl_conn {
    struct dapl_ep *ep; /* set from connect or accept until release; its QP exists that long */
    struct dapl_ud_peer *ud_peer;
};

struct dapl_private_data {
    const void *bytes;
    int size;
};

/* A PSP, RSP or CSP. */
struct dapl_sp {
    struct dapl_object object;
    struct dapl_listener *listener; /* the CM's own */
    DAT_CONN_QUAL qualifier;
    int backlog; /* how many unanswered requests it holds */

    enum dapl_kind kind;
    struct dapl_evd *evd;
    DAT_PSP_FLAGS flags;
    DAT_COMM comm;
    union dapl_address address;
    struct dapl_ep *reserved_ep;
    bool spent; /* an RSP that has delivered its request */
    struct dapl_list requests;
    int request_count;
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
DAT_RETURN dapl_cm_listen(struct dapl_sp *sp);
/* Requests that were delivered, and connections made from them, live on. */
void dapl_cm_unlisten(struct dapl_sp *sp);

/*
 * Starts to connect, and sets (*conn)->ep. The core runs the consumer's timeout; the CM gives up,
 * as UNREACHABLE, only on a host that does not answer. On failure the QP is untouched. For a
 * datagram EP a connection only exchanges addresses: its QP is never touched, nothing is sent to
 * close it, and the core releases it after the first report.
 */
DAT_RETURN dapl_cm_connect(struct dapl_ep *ep, const union dapl_address *host,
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
};

enum dapl_request_fate {
    DAPL_REQUEST_TAKEN,   /* accept, reject or release will follow; report nothing until accept */
    DAPL_REQUEST_BUSY,    /* the backlog is full: refuse it, or drop it for the peer to retry */
    DAPL_REQUEST_UNHEARD, /* a spent RSP: answer as if nobody listened */
    DAPL_REQUEST_REFUSED, /* out of resources */
};

struct dapl_sp *dapl_sp_find(struct dapl_ia *ia, DAT_CONN_QUAL qualifier);
enum dapl_request_fate dapl_sp_offer(struct dapl_sp *sp, const struct dapl_cm_request *request);

struct dapl_cm_report {
    /* DAPL_ON_ESTABLISHED to DAPL_ON_BROKEN. If a close overtakes the RTU, report both in turn. */
    enum dapl_ep_input what;
    struct dapl_private_data data; /* for the requester, with ESTABLISHED or REJECTED */
    bool no_listener; /* with REFUSED and an untouched QP: the core tries again for a while */
    const char *why;  /* for the trace; a constant string, or NULL */
    /* With ESTABLISHED on a datagram EP. The core frees the handle with dapl_tp_ah_free. */
    struct dapl_ah *ah;
    uint32_t remote_qpn;
};

void dapl_conn_report(struct dapl_conn *conn, const struct dapl_cm_report *report);

#endif
