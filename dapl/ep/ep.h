/* Endpoints: the record that the other files of this folder share, and which lock guards what. */
#ifndef DAPL_EP_EP_H
#define DAPL_EP_EP_H

#include "dapl/ep/connection/peer.h"
#include "dapl/ep/connection/table.h"
#include "dapl/ep/srq.h"
#include "dapl/memory/rmr.h"

enum { DAPL_EP_HISTORY = 8 };

struct dapl_ep_transition {
    uint64_t time;
    const char *why; /* a literal, or NULL */
    enum dapl_ep_state from, to;
    enum dapl_ep_input input;
};

struct dapl_ep {
    struct dapl_object object;

    /* Changed under both the IA's lock and the EP's, so that either is enough to read them. */
    struct dapl_ep_view view;
    enum dapl_ep_state state;
    unsigned properties; /* of that state: enum dapl_ep_property */
    DAT_EP_ATTR attr;
    struct dapl_pz *pz; /* NULL, and so is the QP, until an EP made by a PSP is given one */
    struct dapl_evd *receive_evd, *request_evd; /* never NULL */
    struct dapl_evd *connect_evd;
    struct dapl_srq *srq;

    /* The EP's lock guards posting, and the EVDs' guard completing. */
    struct dapl_queue requests, receives;
    uint64_t
        unreported_mask; /* a suppressed request is reported if its end has none of these bits */
    uint64_t counters[DCNT_EP_ALL_COUNTERS];
    uint64_t marker_end; /* the place of the last marker, as in dapl_dto.end */

    /* For completions, which have neither lock. */
    atomic_bool stopped;               /* it has no QP, or the core has put that in error */
    atomic_bool unconfirmed;           /* a message would establish it */
    atomic_bool has_failed;            /* a transfer of this connection has */
    _Atomic uint64_t first_failed_end; /* of a request; 0 for none */
    atomic_uint signals;               /* enum dapl_ep_signal, for the task */
    struct dapl_task task;
    struct dapl_buffer_count buffers;
    atomic_int soft_watermark, hard_watermark;

    /* The IA's lock guards the rest. */
    struct dapl_peer peer;
    DAT_PORT_QUAL local_qualifier;
    DAT_EVENT_NUMBER cause;
    uint64_t end_event; /* the terminal event is untaken while connect_evd->first is less */
    struct dapl_timer timer;
    uint64_t awaited_end;
    bool watching_requests, watching_receives, freeing;
    /* Receives wait here until a connection starts, so that dat_ep_modify can keep them. */
    DAT_LMR_TRIPLET *early_segments;
    struct dapl_binder binder;
    struct dapl_list ud_peers;

    /* For dapl/inspect. The newest transition is at (transitions - 1) % DAPL_EP_HISTORY. */
    struct dapl_ep_transition history[DAPL_EP_HISTORY];
    uint64_t transitions;
    struct {
        uint64_t activity, time;
    } last_seen;
};

static inline struct dapl_ep *dapl_ep_of(const struct dapl_ep_view *view)
{
    return dapl_container_of(view, struct dapl_ep, view);
}

/* Needs either lock. */
static inline bool dapl_ep_is(const struct dapl_ep *ep, enum dapl_ep_property property)
{
    return ep->properties & property;
}

/* Whether such an operation goes to the transport now. Needs either lock. */
static inline bool dapl_ep_takes(const struct dapl_ep *ep, enum dapl_op op)
{
    return !ep->stopped &&
           dapl_ep_is(ep, op == DAPL_OP_RECEIVE ? DAPL_EP_MAY_RECEIVE : DAPL_EP_MAY_POST);
}

unsigned dapl_ep_traits(const struct dapl_ep *ep);

/* Derives what posts and completions look at from the state, the QP and the marks. Both locks. */
void dapl_ep_update(struct dapl_ep *ep);

/* Needs the EP's lock. How many operations a queue may have outstanding, having tried for `wanted`.
 */
uint32_t dapl_ep_room(const struct dapl_ep *ep, bool is_receive, uint32_t wanted);

/* It holds this many receive buffers: signals each mark that is passed, once. Under any lock. */
void dapl_ep_check_watermarks(struct dapl_ep *ep, int64_t buffers);

#endif
