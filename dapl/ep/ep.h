/*
 * Endpoints. The IA's lock guards the connection. The EP's own lock guards posting; the state, the
 * QP pointer and the queue limits change only under both, so either one is enough to read them.
 */
#ifndef DAPL_EP_H
#define DAPL_EP_H

#include <string.h>

#include "dapl/cm.h"
#include "dapl/ep/srq.h"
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
    struct dapl_qp *qp; /* the transport's own */
    struct dapl_queue requests, receives;
    DAT_EP_ATTR attr;
    uint64_t counters[DCNT_EP_ALL_COUNTERS]; /* posts under the EP's lock, arrivals the EVD's */

    struct dapl_pz *pz; /* NULL, and so is the QP, until an EP made by a PSP is given one */
    struct dapl_evd *receive_evd, *request_evd; /* never NULL while there is a QP */
    struct dapl_evd *connect_evd;
    struct dapl_srq *srq;
    struct dapl_list srq_link;
    bool datagram;
    atomic_bool stopped;     /* it has no QP, or the core has put that in error */
    atomic_bool unconfirmed; /* it is ACCEPTING: for completions, which cannot read the state */

    enum dapl_ep_state state;
    struct dapl_dial dial;
    struct dapl_held_end held_end;
    DAT_EVENT_NUMBER cause;
    struct dapl_timer timer;
    uint64_t number; /* names it in the trace */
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

enum dapl_ep_signal {
    DAPL_SIGNAL_FAILED = 0x1,   /* the QP failed: the connection breaks */
    DAPL_SIGNAL_FLUSHED = 0x2,  /* the QP is in error for a reason that the CM may explain */
    DAPL_SIGNAL_PROGRESS = 0x4, /* what a closing EP waits for may have happened */
    DAPL_SIGNAL_DATA = 0x8,     /* data arrived before the connection was established */
    DAPL_SIGNAL_SOFT_WATERMARK = 0x10,
    DAPL_SIGNAL_HARD_WATERMARK = 0x20,
};

/* Asks the progress thread to look at the EP. Safe under any lock, while its QP exists. */
void dapl_ep_signal(struct dapl_ep *ep, enum dapl_ep_signal signal);

/*
 * Sends a zero-length RDMA write, unseen by the consumer and whether or not it polls. A stopped
 * process's adapter acknowledges it; a dead one's does not, and the EP breaks. Needs the IA's lock
 * and no other, and reports nothing before it returns.
 */
void dapl_ep_probe(struct dapl_ep *ep);

/*
 * Completes a DTO and fills the event, but for its evd_handle. Call it from dapl_tp_cq_poll, in the
 * order of each queue; earlier DTOs that were DAPL_DTO_UNREPORTED count as successes. A failure
 * signals the EP. The slot may be reused as soon as this returns. It may take the SRQ's lock.
 */
enum dapl_yield dapl_dto_complete(struct dapl_dto *dto, const struct dapl_outcome *outcome,
                                  DAT_EVENT *event);

/*
 * Whether the completion of an earlier DTO in this one's queue was lost, as in a CQ overrun. If so
 * the EP breaks, and the transport must drop this one too, so that the flush finds them both.
 */
bool dapl_dto_follows_loss(const struct dapl_dto *dto);

/* The short path: dapl_dto_complete for a plain success, when dto->flags is 0. */
DAPL_INLINE void dapl_dto_succeed(struct dapl_dto *dto, uint32_t received, DAT_EVENT *event)
{
    DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
    struct dapl_ep *ep = dto->ep;
    event->event_number = DAT_DTO_COMPLETION_EVENT;
    memcpy(data, dto, sizeof(*data));
    if (dto->op == DAPL_OP_RECEIVE) {
        data->transfered_length = received;
        ep->counters[DCNT_EP_RECV]++;
        ep->counters[DCNT_EP_RECV_DATA] += received;
        atomic_store_explicit(&ep->receives.head, dto->end, memory_order_release);
    } else {
        atomic_store_explicit(&ep->requests.head, dto->end, memory_order_release);
    }
}

#endif
