/*
 * Queue pairs: the protocol above the link. Whoever has the EP's lock may drive one, and that lock
 * guards it: a post, a poll of either CQ, or the progress thread. progress.c says whose turn it is.
 */
#ifndef DAPL_SOFT_QP_H
#define DAPL_SOFT_QP_H

#include "dapl/soft/cq.h"
#include "dapl/soft/link.h"

struct soft_request {
    struct soft_work work;
    uint64_t address;
    uint32_t key, value;
    uint64_t operands[2];
};

/* What we owe to a peer's read or atomic. */
struct soft_response {
    DAT_LMR_TRIPLET source;
    uint32_t offset, rights;
    uint32_t number; /* of the request */
    uint64_t original;
};

struct soft_outbound {
    struct soft_request *requests;
    uint32_t mask;
    /* Positions in the queue: done <= acked <= next <= posted. */
    uint32_t done, acked, next, posted;
    uint32_t skew;   /* how many were done without a frame; the peer does not count those */
    uint32_t offset; /* how much of the next one has gone */
    uint32_t reads;  /* sent and unanswered */
    bool framed;     /* the next one's first frame has gone */
    bool restart, owes_resume, owes_finish;

    /* How many posts have not been looked at yet; how many more may not wait like that. */
    uint32_t gathered, gather_ban;
    /* In a burst, those from `next` on are in slots that the peer cannot see yet. 0 for none. */
    uint32_t burst_max;

    uint32_t ack_sent;
    /* See soft_ack_is_due. */
    uint32_t replies, replies_needed;
    uint64_t visits_since_arrival;

    uint32_t first_response, response_count;
    struct soft_response responses[SOFT_READS_MAX];
};

enum soft_intake {
    SOFT_TAKING,
    SOFT_STARVED,  /* dropping requests until a receive is posted */
    SOFT_RESUMING, /* dropping requests until the peer starts again */
    SOFT_FAULTED,  /* dropping requests for good */
};

struct soft_inbound {
    struct soft_work *receives;
    uint32_t mask, taken, posted;
    uint32_t executed; /* the peer's requests */
    enum soft_intake intake;

    uint32_t left;          /* of the current frame's payload */
    struct soft_span *sink; /* where that goes: one of the two below, or nowhere */
    struct soft_span request, response;
    struct soft_frame head;    /* of the request that is arriving; its type is 0 if none is */
    struct soft_work *receive; /* that it took */
    DAT_LMR_TRIPLET target;
    uint64_t operands[2];

    uint32_t fault, faulty_request;
};

/* The last key that express.c looked up. Its length is 0 when there is none. */
struct soft_known_key {
    uint32_t key;
    uint64_t start, length;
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

struct dapl_qp {
    const struct dapl_ep_view *ep;
    struct dapl_lock *lock; /* the EP's */
    struct soft_link *link;
    struct soft_shm *shm; /* the same link, if it is shared memory */
    struct dapl_cq *request_cq, *receive_cq;
    struct dapl_cq *polling; /* the CQ whose poll is driving it, if any */
    struct dapl_shared_queue *srq;
    struct soft_keyring keys;
    struct soft_known_key source_key, sink_key;
    enum soft_qp_state state;
    unsigned news;
    bool express;    /* nothing stands in the way of express.c */
    bool armed;      /* the progress thread answers for it, not a poller */
    bool unfinished; /* it could do more at once */
    bool stranded;   /* its poller went away without a word, and this turn makes up for it */
    bool woken_since_visit;
    uint32_t armed_visits, visits_to_disarm, traffic_at_change, traffic_at_nudge;
    atomic_uint traffic; /* goes up whenever anything moves */

    struct soft_inbound in;
    struct soft_outbound out;
    struct soft_seat seats[2]; /* in the request CQ, and in the receive CQ if that is another */

    /* The IA's lock guards the rest. */
    struct dapl_device *device;
    struct soft_conn *conn;
    bool seated;
    unsigned seen_visits, seen_traffic;
    uint64_t quiet_time;
    struct dapl_list watch_link, group_link;
    struct dapl_task task;
    struct dapl_list starved_link; /* under the SRQ's lock */
    DAT_LMR_TRIPLET *segments;
    uint32_t request_segments, receive_segments; /* room for each operation */
};

DAPL_INLINE void soft_qp_lock(struct dapl_qp *qp)
{
    dapl_lock(qp->lock);
}

DAPL_INLINE void soft_qp_unlock(struct dapl_qp *qp)
{
    dapl_unlock(qp->lock);
}

DAPL_INLINE void soft_qp_complete(struct dapl_qp *qp, struct dapl_cq *cq, struct soft_work *work)
{
    if (cq == qp->polling && !soft_cq_alerts(cq))
        soft_work_append(&cq->ready, work);
    else
        soft_cq_mail(cq, work);
}

/* qp.c. These three are for the connection manager, and have the IA's lock alone. */
void soft_qp_attach(struct dapl_qp *qp, struct soft_link *link);
void soft_qp_start(struct dapl_qp *qp, struct soft_conn *conn);
void soft_qp_finish(struct dapl_qp *qp);
/* And this is the connection manager's, for the progress thread. */
void soft_conn_hear(struct soft_conn *conn, unsigned news);

void soft_qp_tell(struct dapl_qp *qp, enum soft_news news);
/* Stops it, and has the core break the connection. */
void soft_qp_fail(struct dapl_qp *qp);
void soft_qp_revoke(struct dapl_qp *qp, uint32_t key);

/* post.c. Keeps the segments that are not empty, in `room` if there are several. */
void soft_work_fill(struct soft_work *work, struct dapl_dto *dto,
                    const struct dapl_request *request, DAT_LMR_TRIPLET *room);

/* progress.c. With the IA's lock alone: */
void soft_progress_open(struct dapl_device *device);
void soft_progress_close(struct dapl_device *device);
void soft_progress_add(struct dapl_qp *qp);
void soft_qp_attend(struct dapl_qp *qp, uint32_t events);
void soft_qp_unseat(struct dapl_qp *qp);
/* With the locks of the IA and both EVDs: */
void soft_progress_remove(struct dapl_qp *qp);
/* With the lock of an EVD that it has a seat in: a poll, and a poller's leave to sleep. */
void soft_qp_visit(struct soft_seat *seat, struct dapl_cq *cq);
void soft_qp_leave(struct dapl_qp *qp);
/* With the EP's lock: */
void soft_qp_transmit(struct dapl_qp *qp);

/* inbound.c, for links. A frame that is not taken has to be offered again later. */
bool soft_inbound_frame(struct dapl_qp *qp, const struct soft_frame *frame);
/* The next bytes of its payload. */
void soft_inbound_bytes(struct dapl_qp *qp, const void *bytes, uint32_t length);
/*
 * Or where they go, for a link that can put them there; it then says how many it placed. The last
 * byte of a frame is never included. Returns the length, which is 0 if they are being dropped.
 */
uint32_t soft_inbound_place(struct dapl_qp *qp, struct soft_pieces *pieces);
void soft_inbound_placed(struct dapl_qp *qp, uint32_t length);
/* If the QP dropped requests for want of a receive and now has one, asks for them again. */
void soft_inbound_resume(struct dapl_qp *qp);
void soft_inbound_fault(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status, uint32_t request);
struct soft_work *soft_take_receive(struct dapl_qp *qp);

/* outbound.c */
void soft_outbound_run(struct dapl_qp *qp);
void soft_outbound_acknowledged(struct dapl_qp *qp, uint32_t ack);
void soft_outbound_answered(struct dapl_qp *qp);
void soft_outbound_rewind(struct dapl_qp *qp);
void soft_outbound_refused(struct dapl_qp *qp, uint32_t number, uint32_t status);
/* Completes the oldest request with this status, and breaks the connection. */
void soft_outbound_fail(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status);
/* Puts a frame with no payload, if it is owed and there is room. */
void soft_put_notice(struct dapl_qp *qp, bool *owed, enum soft_frame_type type);
bool soft_ack_is_due(struct dapl_qp *qp);
void soft_count_reply(struct soft_outbound *out);

DAPL_INLINE struct soft_request *soft_request_at(const struct dapl_qp *qp, uint32_t position)
{
    return &qp->out.requests[position & qp->out.mask];
}

DAPL_INLINE bool soft_wants_response(uint8_t type)
{
    return type >= SOFT_READ && type <= SOFT_COMPARE_SWAP;
}

/* srq.c */
struct soft_work *soft_srq_take(struct dapl_qp *qp);
/* If not, the QP is attended to when one is posted. */
bool soft_srq_has_buffer(struct dapl_qp *qp);
void soft_srq_forget(struct dapl_qp *qp);

/* datagram.c */
DAT_RETURN soft_datagram_open(struct dapl_qp *qp);
void soft_datagram_close(struct dapl_qp *qp);
uint32_t soft_datagram_qpn(const struct dapl_qp *qp);
void soft_datagram_send(struct dapl_qp *qp, struct soft_work *work,
                        const struct dapl_request *request);
struct dapl_ah *soft_ah_create(const union dapl_address *host);

#endif
