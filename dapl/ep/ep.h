/*
 * Endpoints. The IA's lock guards the connection. The EP's own lock guards posting; the state, the
 * QP pointer and the queue limits change only under both, so either one is enough to read them.
 */
#ifndef DAPL_EP_H
#define DAPL_EP_H

#include <string.h>

#include "dapl/cm.h"
#include "dapl/ep/srq.h"
#include "dapl/ep/table.h"
#include "dapl/evd/evd.h"

/* Consumers may edit it in place and expect it aligned and zero-padded. */
struct dapl_private_copy {
    _Alignas(16) uint8_t bytes[DAPL_PRIVATE_DATA_MAX];
    int size;
};

/* One connection of an EP, from the core's side. A datagram EP has one for each peer. */
struct dapl_dial {
    struct dapl_ep *ep;
    struct dapl_ud_peer *ud_peer;
    struct dapl_conn *conn;
    union dapl_address host;
    DAT_PORT_QUAL qualifier;
    struct dapl_private_copy data; /* ours while connecting, then the peer's */
    struct dapl_timer retry_timer;
    uint64_t retry_pause, retry_until, deadline;
};

/* The connection manager's report of the end, while ep_hold.c holds it back. */
struct dapl_held_end {
    atomic_bool is_held; /* completions read it, under their EVD's lock alone */
    enum dapl_ep_input what;
    const char *why;
    struct dapl_timer timer;
    uint64_t requests_end, pause, deadline;
};

struct dapl_ep {
    struct dapl_object object;
    struct dapl_ep_view view;
    struct dapl_queue requests, receives;
    DAT_EP_ATTR attr;
    uint64_t counters[DCNT_EP_ALL_COUNTERS]; /* posts under the EP's lock, arrivals the EVD's */

    struct dapl_pz *pz; /* NULL, and so is the QP, until an EP made by a PSP is given one */
    struct dapl_evd *receive_evd, *request_evd; /* never NULL while there is a QP */
    struct dapl_evd *connect_evd;
    struct dapl_srq *srq;
    struct dapl_list srq_link;
    atomic_bool stopped;     /* it has no QP, or the core has put that in error */
    atomic_bool unconfirmed; /* it is ACCEPTING: for completions, which cannot read the state */

    enum dapl_ep_state state;
    struct dapl_dial dial;
    struct dapl_held_end held_end;
    DAT_EVENT_NUMBER cause;
    struct dapl_timer timer;
    DAT_PORT_QUAL local_qualifier;
    bool requester, watching_requests, watching_receives, freeing;

    /* Receives wait here until a connection starts, so that dat_ep_modify can keep them. */
    DAT_LMR_TRIPLET *early_segments;
    /* Places in the request queue, as in dapl_dto.end; 0 for none. */
    uint64_t marker_end, awaited_end;
    _Atomic uint64_t first_failed_end;

    atomic_uint signals; /* enum dapl_ep_signal, for the task */
    struct dapl_task task;
    atomic_int held; /* SRQ buffers whose completions are in the EVD's ring */
    atomic_int soft_watermark, hard_watermark;
    struct dapl_list windows; /* RMRs whose last bind went through it */
    struct dapl_list ud_peers;
};

static inline struct dapl_ep *dapl_ep_of(const struct dapl_ep_view *view)
{
    return dapl_container_of(view, struct dapl_ep, view);
}

#endif
