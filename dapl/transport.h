/*
 * The transport interface. A provider links exactly one implementation of dapl_tp_*, and link-time
 * optimisation folds it into the core's data path. The CM opens and closes it.
 *
 * A transport sees none of the core's objects, and defines its own as it likes. A call has the IA's
 * lock unless it says otherwise. A create that fails leaves nothing behind. A destroy that returns
 * nothing cannot fail, even on a removed device.
 */
#ifndef DAPL_TRANSPORT_H
#define DAPL_TRANSPORT_H

#include "dapl/base/dto.h"
#include "dapl/base/ia.h"

struct dapl_pd;
struct dapl_mr;
struct dapl_mw;
struct dapl_cq;
struct dapl_qp;
struct dapl_shared_queue;
struct dapl_srq;

/* Memory. */

#define DAPL_REMOTE_PRIVILEGES                                                                     \
    (DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

struct dapl_region {
    struct dapl_pd *pd;
    DAT_VADDR address;
    DAT_VLEN length;
    DAT_MEM_PRIV_FLAGS privileges; /* local read is always granted, whatever this says */
    bool is_shared;                /* the consumer says that other processes map it too */
    /* Set by dapl_tp_mr_create. */
    struct dapl_mr *mr;
    DAT_LMR_CONTEXT local_key;
    DAT_RMR_CONTEXT remote_key; /* never 0, unless there is no remote privilege */
};

DAT_RETURN dapl_tp_pd_create(struct dapl_ia *ia, struct dapl_pd **pd);
void dapl_tp_pd_destroy(struct dapl_pd *pd);

/* These two can be slow, so they have no lock. They may take the IA's. */
DAT_RETURN dapl_tp_mr_create(struct dapl_region *region);
/*
 * On success its keys are dead, and no peer reads or writes it; receives may still name it. It
 * fails only if the device may go on using the memory.
 */
DAT_RETURN dapl_tp_mr_destroy(const struct dapl_region *region);

DAT_RETURN dapl_tp_mw_create(struct dapl_pd *pd, DAT_RMR_SCOPE scope, struct dapl_mw **mw);
/* Kills its key at once. A bind of it that is still queued may fail. */
void dapl_tp_mw_destroy(struct dapl_pd *pd, struct dapl_mw *mw);

/* Completion queues. These three have the EVD's lock too. */

DAT_RETURN dapl_tp_cq_create(struct dapl_ia *ia, struct dapl_evd *evd, struct dapl_lock *evd_lock,
                             uint64_t depth, struct dapl_cq **cq);
/* Up to `depth` completions may now be waiting at once. */
void dapl_tp_cq_reserve(struct dapl_cq *cq, uint64_t depth);
void dapl_tp_cq_destroy(struct dapl_cq *cq);

/*
 * These have the EVD's lock, and perhaps the IA's; they may take an EP's.
 *
 * poll yields the next event, or NOTHING if there is none. Once the CQ is armed, the next
 * completion (or the next solicited or failed one) makes the fd readable, while this process makes
 * no call at all. The core polls after arming. Waking for nothing is allowed. acknowledge makes the
 * fd unreadable again. The waiter and the progress thread may both be watching it.
 */
enum dapl_yield dapl_tp_cq_poll(struct dapl_cq *cq, DAT_EVENT *event);
/*
 * The part of poll that makes no call, and so saves no registers: it takes a plain success that an
 * earlier poll has left, or returns false. Dequeue tries it first if the transport says that it
 * pays.
 */
bool dapl_tp_cq_take(struct dapl_cq *cq, DAT_EVENT *event);
extern const bool dapl_tp_cq_take_pays;
int dapl_tp_cq_fd(const struct dapl_cq *cq);
void dapl_tp_cq_arm(struct dapl_cq *cq, bool solicited_only);
void dapl_tp_cq_acknowledge(struct dapl_cq *cq);

/* Queue pairs. */

/* All that a transport or a CM sees of an endpoint. It is constant while the QP exists. */
struct dapl_ep_view {
    struct dapl_qp *qp; /* what dapl_tp_qp_create made of the rest */
    bool datagram;
    uint64_t number; /* names it in messages */
    struct dapl_ia *ia;
    struct dapl_lock *lock; /* the EP's */
    struct dapl_pd *pd;
    struct dapl_cq *request_cq, *receive_cq;
    struct dapl_shared_queue *srq;                /* or NULL */
    const struct dapl_queue *requests, *receives; /* the shadows */
    int request_depth, receive_depth;             /* the consumer's: markers come on top */
    int request_segments, receive_segments;
    int reads_in, reads_out;
};

/* With room for DAPL_MARKER_SLOTS more requests. A datagram QP is ready at once. */
DAT_RETURN dapl_tp_qp_create(const struct dapl_ep_view *ep, struct dapl_qp **qp);
/*
 * Stops it for good, without waiting for the peer. On return no peer can change this side's memory,
 * and whatever has succeeded can be polled. The rest may be reported as flushed, or never: the core
 * flushes what is left. Only SRQ buffers that the QP has taken must be reported.
 */
void dapl_tp_qp_error(struct dapl_qp *qp);
/* After an error: whether those SRQ buffers can all be polled. If not, signal PROGRESS later. */
bool dapl_tp_qp_is_quiet(const struct dapl_qp *qp);
/* Waits until they can, before a destroy that would lose them. It has no lock but the IA's. */
void dapl_tp_qp_await_quiet(struct dapl_qp *qp);
/*
 * Has the EP's lock, and may be slow. Makes room in the CQ for `wanted` of a queue's operations,
 * and returns how many may now be outstanding: fewer, if the CQ cannot grow.
 */
uint32_t dapl_tp_qp_room(struct dapl_qp *qp, bool is_receive, uint32_t wanted);
/*
 * Also has the locks of both DTO EVDs, which the core has just polled dry; nothing more is posted.
 * The core polls them once more, and after that no poll may touch a shadow of this QP, or its view.
 */
void dapl_tp_qp_destroy(struct dapl_qp *qp);

/* What datinfo shows of a QP. The strings are literals, and what is not known stays zero. */
struct dapl_qp_description {
    const char *path;
    uint32_t number, peer_number; /* the device's */
    pid_t peer_pid;               /* if it is on this host */
    bool knows_progress;          /* without a poll; only then do the next three hold */
    uint32_t requests_in_flight;  /* the newest, which are not yet complete */
    bool send_waits;              /* the peer has no receive for the oldest of them */
    bool message_waits;           /* the peer's send waits for a receive here */
    struct {
        const char *name;
        uint64_t value;
    } counters[16];
};

/* Takes no other lock, whose holder may be stuck, and changes nothing. Stale values will do. */
void dapl_tp_qp_describe(const struct dapl_qp *qp, struct dapl_qp_description *description);

/*
 * These have the EP's lock, and perhaps the IA's. The core has checked the state, the room and the
 * segment count, and filled the shadow. Requests come only after ESTABLISHED. Receives come from
 * just after dapl_cm_connect, or just before dapl_cm_accept.
 *
 * They return 0 or an errno value, and a failure posts nothing. ENOTCONN says that the connection
 * has ended, and that every later post to that queue will be refused too: the core then keeps the
 * operation, and flushes it.
 */
int dapl_tp_post_request(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request);
int dapl_tp_post_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request);

struct dapl_bind {
    struct dapl_mw *mw;
    DAT_RMR_SCOPE scope;
    struct dapl_mr *mr, *old_mr; /* what it is to be bound to, and what it was; NULL for nothing */
    DAT_LMR_TRIPLET range;
    DAT_MEM_PRIV_FLAGS privileges;
    DAT_COMPLETION_FLAGS flags;
};

/*
 * Has both locks. Replaces the window's binding in order with the EP's other requests, and gives
 * the new key now. The ranges and privileges have been checked. A failure leaves the old binding.
 */
int dapl_tp_post_bind(struct dapl_qp *qp, struct dapl_dto *dto, const struct dapl_bind *bind,
                      DAT_RMR_CONTEXT *key);

void dapl_tp_ah_free(struct dapl_ah *ah);

/* Shared receive queues. Shadows have an index below the greatest depth so far. */

DAT_RETURN dapl_tp_srq_create(struct dapl_pd *pd, struct dapl_srq *srq, struct dapl_lock *srq_lock,
                              int depth, int max_segments, struct dapl_shared_queue **queue);
void dapl_tp_srq_destroy(struct dapl_shared_queue *queue);
/* These two have the SRQ's lock too. It only grows. Arming with 0 disarms. */
DAT_RETURN dapl_tp_srq_resize(struct dapl_shared_queue *queue, int depth);
DAT_RETURN dapl_tp_srq_arm(struct dapl_shared_queue *queue, int low_watermark);
/* Has the SRQ's lock alone. */
int dapl_tp_srq_post(struct dapl_shared_queue *queue, struct dapl_dto *dto,
                     const struct dapl_request *request);

/* What a transport tells the core. A plain success needs only dapl_dto_succeed, in dto.h. */

/*
 * Completes a DTO and fills the event. Call it from dapl_tp_cq_poll, in the order of each queue,
 * and return what it yields; earlier DTOs that were DAPL_DTO_UNREPORTED count as successes. A
 * failure signals the EP. The slot may be reused as soon as this returns. It may take the SRQ's
 * lock.
 */
enum dapl_yield dapl_dto_complete(struct dapl_dto *dto, const struct dapl_outcome *outcome,
                                  DAT_EVENT *event);
/*
 * Whether the completion of an earlier DTO in this one's queue was lost, as in a CQ overrun. If so
 * the EP breaks, and the transport must drop this one too, so that the flush finds them both.
 */
bool dapl_dto_follows_loss(const struct dapl_dto *dto);

enum dapl_ep_signal {
    DAPL_SIGNAL_FAILED = 0x1,   /* the QP failed: the connection breaks */
    DAPL_SIGNAL_FLUSHED = 0x2,  /* the QP is in error for a reason that the CM may explain */
    DAPL_SIGNAL_PROGRESS = 0x4, /* what a closing EP waits for may have happened */
    DAPL_SIGNAL_DATA = 0x8,     /* data arrived before the connection was established */
    /* The core's own. */
    DAPL_SIGNAL_UNANSWERED = 0x10, /* a request ran out of retries */
    DAPL_SIGNAL_SOFT_WATERMARK = 0x20,
    DAPL_SIGNAL_HARD_WATERMARK = 0x40,
};

/* These two ask the progress thread to act, and are safe under any lock. */
void dapl_ep_signal(const struct dapl_ep_view *view, enum dapl_ep_signal signal);
void dapl_srq_ran_low(struct dapl_srq *srq); /* fewer buffers are left than the armed mark */

/* The rest need the IA's lock and no other. */
void dapl_srq_fail(struct dapl_srq *srq);
void dapl_evd_fail(struct dapl_evd *evd);    /* its CQ overran or failed */
void dapl_evd_collect(struct dapl_evd *evd); /* polls its CQ dry */
/*
 * The adapter was removed (`for_good`), lost its link or lost its address: one async event, and
 * every connection breaks.
 */
void dapl_ia_fail(struct dapl_ia *ia, bool for_good, const char *why);
/* The link and the address are back, so that their next loss is news. */
void dapl_ia_recover(struct dapl_ia *ia);

#endif
