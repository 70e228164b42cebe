/*
 * The connection manager on librdmacm. It talks to upstream's provider of the same name, so it adds
 * nothing to a request or an accept. The IA's lock guards all of it. "cma" is rdma_cm's own prefix.
 */
#ifndef OPENIB_CM_CMA_H
#define OPENIB_CM_CMA_H

#include <rdma/rdma_cma.h>

#include "dapl/verbs/verbs.h"
#include "openib_cm/worker.h"

/* The room for private data in each message, less the mark of a consumer's reject. */
enum {
    CMA_CONNECT_DATA = 56,
    CMA_ACCEPT_DATA = 196,
    CMA_REJECT_MARK = 4,
    CMA_REJECT_DATA = 148 - CMA_REJECT_MARK
};

struct dapl_cm {
    struct dapl_ia *ia;
    struct rdma_event_channel *channel;
    /* Bound to our address, to hear of its loss. Its context is NULL. */
    struct rdma_cm_id *address_id;
    struct dapl_watch watch;
    struct dapl_timer delay_timer; /* for DAPL_INJECT */
    struct cma_workers workers;
    bool lacks_ibacm;
    struct dapl_list orphans; /* connections that the core has released; close.c says why */
};

static inline bool cma_is_iwarp(const struct dapl_cm *cm)
{
    return cm->ia->device->is_iwarp;
}

enum cma_phase {
    CMA_RESOLVING,
    CMA_REQUESTED,
    CMA_OFFERED, /* the consumer has yet to answer */
    CMA_ACCEPTED,
    CMA_CONNECTED,
    CMA_DISCONNECTING,
    CMA_PEER_DISCONNECTED, /* it may be owed a DREP */
    CMA_ENDED,
};

struct cma_conn {
    struct dapl_conn core;
    struct dapl_cm *cm;
    struct rdma_cm_id *id;
    union dapl_address peer;
    enum cma_phase phase;
    bool owes_dreq; /* closed gracefully before the RTU came */
    int retries_left;
    struct ibv_path_data own_path; /* to use in place of the kernel's route, if it has flags */
    uint8_t reads_in, reads_out;   /* what the peer allows */
    uint8_t data[CMA_CONNECT_DATA], data_size;

    /* A call ends in one event: the kernel's, or one made from its failure. */
    struct cma_call call;
    struct rdma_conn_param request; /* a worker's argument, and so is the next */
    int route_timeout_ms;

    /* On iWARP, from the REQ or REP until the stream has ended. The QP's state is then ours. */
    struct dapl_qp *held_qp;
    uint32_t qp_number;   /* that our REQ or REP named */
    uint64_t cancel_time; /* before which it is too soon to cancel that */
    struct dapl_timer cancel_timer;
    struct dapl_list orphan_link;
};

/* An event, copied so that it can be acknowledged before anything acts on it. */
struct cma_event {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id, *listener;
    uint8_t reads_in, reads_out;
    uint8_t data[UINT8_MAX], data_size;
};

/* adapter.c. Handles one event, if there is one. */
bool cma_take_event(struct dapl_cm *cm);

/* conn.c */
void cma_on_request(struct dapl_cm *cm, const struct cma_event *event);
void cma_on_conn_event(struct cma_conn *conn, const struct cma_event *event);
/* Traces and counts a message, and passes on whether the call that sent it succeeded. */
bool cma_sent(struct cma_conn *conn, const char *message, DAT_IA_COUNTERS counter, int result);

static inline struct cma_conn *cma_conn_of(struct dapl_conn *core)
{
    return dapl_container_of(core, struct cma_conn, core);
}

/* close.c */
void cma_await_answer(struct cma_conn *conn, enum cma_phase phase, uint32_t qp_number);
/* A peer refuses, as stale, a QP number that it has from a handshake that still lives. */
void cma_cancel_orphans_naming(struct dapl_cm *cm, uint32_t qp_number);
void cma_on_orphan_event(struct cma_conn *conn, const struct cma_event *event);
void cma_release_qp(struct cma_conn *conn);
void cma_conn_free(struct cma_conn *conn);

/* route.c. A failure leaves its reason in errno. MTUs are as in enum ibv_mtu, and 0 means none. */
enum cma_route_status { CMA_ROUTE_FAILED, CMA_ROUTE_PENDING, CMA_ROUTE_FOUND };

enum cma_route_status cma_route_start(struct cma_conn *conn);
enum cma_route_status cma_route_advance(struct cma_conn *conn, const struct cma_event *event);
/* Starts again on a new id, along the present route but with this MTU. */
enum cma_route_status cma_route_lower_mtu(struct cma_conn *conn, int mtu);
int cma_route_mtu(const struct rdma_cm_id *id);

/* refusal.c. A REJ with this data invites another request. Lacking the mark, it is no consumer's.
 */
struct cma_mtu_reject {
    uint8_t no_mark[CMA_REJECT_MARK], magic[3], version, mtu;
};

struct cma_mtu_reject cma_mtu_reject(int mtu);
int cma_mtu_wanted(const struct cma_event *event);

/* What a failure to connect, or a reject, means in DAT's terms. Its data points into the event. */
struct dapl_cm_report cma_explain_refusal(const struct cma_event *event, bool is_iwarp);

#endif
