/*
 * A queue pair's state, and what every part of the protocol does to it. The EP's lock guards it,
 * except where it says, and whoever has that lock may drive it: a post, a poll of either CQ, or the
 * progress thread.
 */
#ifndef DAPL_SOFT_QP_H
#define DAPL_SOFT_QP_H

#include "dapl/soft/link/shm.h"
#include "dapl/soft/qp/cq.h"
#include "dapl/soft/qp/keys.h"

/* In polls that find nothing. */
enum { SOFT_ACK_DELAY = 16, SOFT_OVERDUE = 4096 };
/* With so many requests outstanding, a consumer is not about to wait for the next one. */
enum { SOFT_STREAM_DEPTH = 16 };
enum { SOFT_BYTES_PER_TURN = 256 << 10, SOFT_FRAME_COST = 1024 }; /* for others to get the lock */

struct soft_request {
    struct soft_work work;
    uint8_t type, flags; /* of its frame; the type is 0 if it needs none */
    uint16_t fenced;     /* wide, to be set in one store with its neighbours */
    uint32_t key;
    uint64_t address;
    uint64_t operands[2];
};

/* See requester.h. */
struct soft_requester {
    struct soft_request *requests;
    uint32_t mask;
    /* Positions in the queue: done <= acked <= next <= posted. */
    uint32_t done, acked, next, posted;
    uint32_t skew;   /* how many were done without a frame; the peer does not count those */
    uint32_t offset; /* how much of the next one has gone */
    uint32_t reads;  /* sent and unanswered */
    /* Of the peer's receives: how many those before `next` take, and how many it has promised. */
    uint64_t receives_used, receives_promised;
    bool framed;  /* the next one's first frame has gone */
    bool paused;  /* until a RESUME */
    bool restart; /* one has come, and no request has gone since */
    bool owes_finish;
    uint32_t cautious_sends;   /* how many more ask before they count on a receive */
    struct soft_span response; /* of the oldest read or atomic */
};

enum soft_intake {
    SOFT_TAKING,
    SOFT_STARVED,  /* dropping requests until a receive is posted */
    SOFT_RESUMING, /* dropping requests until the peer starts again */
    SOFT_FAULTED,  /* dropping requests for good */
};

/* What we owe to a peer's read or atomic. */
struct soft_response {
    DAT_LMR_TRIPLET source;
    uint32_t offset, rights;
    uint32_t number; /* of the request */
    uint64_t original;
};

/* See responder.h and receives.h. */
struct soft_responder {
    struct soft_work *receives;
    uint32_t mask;
    uint32_t executed, ack_sent; /* counts of the peer's requests */
    uint32_t prompt_acks;        /* how many more go at once, without waiting for a reply */
    uint64_t taken, posted, shown;
    struct soft_work *reserved; /* an SRQ's buffer that the peer has been promised */
    enum soft_intake intake;
    bool owes_wait, owes_resume;

    struct soft_frame head;    /* of the request that is arriving; its type is 0 if none is */
    struct soft_work *receive; /* that it took */
    struct soft_span request;  /* where its payload goes */
    DAT_LMR_TRIPLET target;
    uint64_t operands[2];
    uint32_t fault, faulty_request;

    uint32_t first_response, response_count;
    struct soft_response responses[SOFT_READS_MAX];
};

/* See protocol.h. */
struct soft_arrival {
    struct soft_frame frame;
    bool is_deferred;       /* it is to be tried again when there may be a receive */
    uint32_t left;          /* of its payload */
    struct soft_span *sink; /* where that goes, or NULL */
};

enum soft_qp_state { SOFT_QP_WAITING, SOFT_QP_RUNNING, SOFT_QP_STOPPED };

/* What the connection manager has to hear. All but the first end the connection. */
enum soft_news {
    SOFT_NEWS_FINISH = 0x1,
    SOFT_NEWS_GOODBYE = 0x2,
    SOFT_NEWS_FAULT = 0x4,
    SOFT_NEWS_LOST = 0x8,
    SOFT_NEWS_GARBAGE = 0x10,
};

/* The connection manager's part. It hears from the progress thread, with the IA's lock alone. */
struct soft_qp_owner {
    void (*hear)(struct soft_qp_owner *owner, unsigned news);
};

/* See direct.h. */
struct soft_speeds {
    uint32_t ns_per_mib[2]; /* directly, and through the ring; 0 until measured */
    uint64_t start;         /* of the next request, if that is being timed; or 0 */
    uint16_t run, run_max;  /* of transfers since the slower way was last tried */
    bool ring_is_quicker, uses_ring, used_ring;
};

/* doc/soft.md says what each one counts. */
struct soft_counters {
    uint64_t short_path, framed, direct, stored, helped, resent, asks, late;
};

struct dapl_qp {
    struct dapl_lock *lock;
    struct soft_shm *shm; /* the link, if it is shared memory */
    struct dapl_cq *request_cq, *receive_cq;
    struct dapl_cq *polling;  /* the CQ whose poll is driving it, if any */
    bool steady;              /* nothing stands in the way of the short path */
    bool listed, polled;      /* as in enum soft_attention */
    bool unfinished;          /* it could do more at once */
    bool has_consumer;        /* a call has come since the last offer, and the last wait */
    bool left_by_post;        /* no poll has come since a post left work queued */
    atomic_bool is_unwatched; /* input would not show on its socket; read without the lock */
    atomic_bool was_active;   /* since the idle timer last cleared this, without the lock */
    int32_t idle_polls; /* since anything moved; below 0, how many more leave the ring alone */
    uint32_t small_max; /* the longest post that is sure to take one slot; 0 unless steady */
    uint32_t ring_max;  /* a longer transfer may go directly even to a peer that polls */
    struct soft_speeds speeds;
    struct soft_known_key source_key, sink_key, target_key;
    struct soft_counters counters;
    struct soft_requester out;
    struct soft_responder in;
    struct soft_arrival arrival;

    const struct dapl_ep_view *ep;
    struct soft_link *link;
    struct dapl_shared_queue *srq;
    struct soft_keyring keys;
    enum soft_qp_state state;
    unsigned news;
    uint64_t helps_until;             /* the progress thread stays awake for more offers */
    uint64_t stalled_at;              /* where a post last waited for the peer in vain */
    struct soft_cq_member members[2]; /* of the request CQ, and the receive CQ if that is another */
    DAT_LMR_TRIPLET *segments;
    uint32_t request_segments, receive_segments; /* room for each operation */
    struct dapl_list starved_link;               /* under the SRQ's lock */

    /* The IA's lock guards the rest. */
    struct dapl_device *device;
    struct soft_qp_owner *owner;
    struct dapl_list listed_link, group_link;
    struct dapl_task task;
};

DAPL_INLINE void soft_qp_complete(struct dapl_qp *qp, struct dapl_cq *cq, struct soft_work *work)
{
    if (cq == qp->polling && !soft_cq_flags(cq))
        soft_work_append(&cq->ready, work);
    else
        soft_cq_deliver(cq, work);
}

DAPL_INLINE void soft_qp_note_traffic(struct dapl_qp *qp)
{
    qp->idle_polls = 0;
    atomic_store_explicit(&qp->was_active, true, memory_order_relaxed);
}

DAPL_INLINE struct soft_request *soft_request_at(const struct dapl_qp *qp, uint32_t position)
{
    return &qp->out.requests[position & qp->out.mask];
}

/* All that was posted, from `offset` on. */
DAPL_INLINE struct soft_span soft_span_of(const struct soft_work *work, uint32_t offset,
                                          uint32_t rights)
{
    return (struct soft_span){soft_work_segments(work), offset, work->dto->length, rights};
}

/* Adds the acknowledgement to a frame, and puts it on the link. False if there is no room. */
bool soft_qp_put(struct dapl_qp *qp, struct soft_frame *frame, const struct soft_pieces *payload);
bool soft_qp_put_header(struct dapl_qp *qp, struct soft_frame frame);

/* soft_key_find, for memory that the peer is to reach: next time it may do so by itself. */
const struct soft_region *soft_qp_expose(struct dapl_qp *qp, uint32_t key, uint64_t address,
                                         uint64_t length, uint32_t rights);
/* On return neither it nor its peer uses the key's memory. */
void soft_qp_revoke(struct dapl_qp *qp, uint32_t key);

/* Has the progress thread take a turn. Safe under any lock. */
void soft_qp_defer(struct dapl_qp *qp);
void soft_qp_stop(struct dapl_qp *qp);
void soft_qp_tell(struct dapl_qp *qp, enum soft_news news);
/* Stops it, and has the core break the connection. */
void soft_qp_fail(struct dapl_qp *qp);

#endif
