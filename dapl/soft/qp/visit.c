#include "dapl/soft/qp/visit.h"

#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/short_path.h"

enum {
    EFFORT_OF_A_MESSAGE = 2,
    EFFORT_OF_A_TURN = 4,
    EFFORT_OF_A_SYSTEM_CALL = 128, /* and of the post that may have come before it */
    BYTES_PER_EFFORT = 512
};
enum { MESSAGES_PER_POLL = 32, DISTANT_POLLS = 24, RESTING_POLLS = 32 };

/* A visit ends in one of the functions that end here. They return whether there is a completion. */
DAPL_INLINE bool leave(struct dapl_qp *qp, struct dapl_cq *cq)
{
    dapl_unlock(qp->lock);
    return soft_cq_has_completion(cq);
}

static DAPL_NOINLINE bool take_turn(struct dapl_qp *qp, struct dapl_cq *cq)
{
    if (!qp->listed) {
        soft_cq_leave(cq, &qp->members[cq != qp->request_cq]);
        return leave(qp, cq);
    }
    qp->polled |= soft_lease_is_held(&cq->lease);
    qp->left_by_post = false;
    qp->has_consumer = true;
    cq->needs_target |= !qp->shm || !qp->shm->has_cross_memory || qp->srq;
    qp->polling = cq;
    const bool is_overdue = qp->idle_polls + 1 == SOFT_OVERDUE;
    qp->idle_polls += qp->idle_polls < SOFT_OVERDUE;
    const uint32_t cost = soft_progress_turn(qp);
    qp->polling = NULL;
    if (is_overdue && !cost)
        soft_progress_remind(qp);
    qp->members[cq != qp->request_cq].next_slot = qp->shm ? soft_shm_oldest_slot(qp->shm) : NULL;
    cq->found_work |= cost != 0;
    cq->found_bulk |= cost > SOFT_CHUNK_MAX;
    cq->effort +=
        (int32_t)((qp->shm ? EFFORT_OF_A_TURN : EFFORT_OF_A_SYSTEM_CALL) + cost / BYTES_PER_EFFORT);
    return leave(qp, cq);
}

DAPL_INLINE void note_work(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t effort)
{
    soft_qp_note_traffic(qp);
    cq->found_work = true;
    cq->effort += (int32_t)effort;
}

static DAPL_NOINLINE bool answer_and_leave(struct dapl_qp *qp, struct dapl_cq *cq)
{
    if (soft_responder_ack_is_due(qp))
        soft_shm_put_ack(qp->shm, qp->in.ack_sent = qp->in.executed);
    else if (soft_shm_owes_report(qp->shm))
        soft_shm_report(qp->shm);
    return leave(qp, cq);
}

/* A send that has outrun its receive stays in its slot for the next few polls. */
static bool can_wait(struct dapl_qp *qp, uint32_t lead)
{
    return soft_form_of(lead) == SOFT_SHORT_SEND && !qp->srq && qp->in.taken == qp->in.posted &&
           soft_responder_may_defer(qp) && qp->idle_polls++ < SOFT_ACK_DELAY;
}

/* Where acknowledgements go with replies, the next slot is empty and would only be a cache miss. */
static DAPL_NOINLINE DAPL_HOT bool take_any(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t lead)
{
    struct soft_shm *shm = qp->shm;
    const uint32_t bytes_taken = shm->bytes_taken,
                   most = qp->in.prompt_acks ? MESSAGES_PER_POLL : 1;
    uint32_t count = 0;
    qp->polling = cq;
    do {
        const struct soft_message message = soft_shm_peek(shm, lead, soft_form_of(lead));
        soft_short_learn_key(qp, message);
        if (!soft_short_take(qp, message, NULL))
            break;
    } while (++count < most && soft_has_arrived(lead = soft_shm_lead(shm)));
    qp->polling = NULL;
    if (!count)
        return can_wait(qp, lead) ? leave(qp, cq) : take_turn(qp, cq);
    note_work(qp, cq,
              EFFORT_OF_A_MESSAGE * count + (shm->bytes_taken - bytes_taken) / BYTES_PER_EFFORT);
    if (most == 1)
        dapl_prefetch_to_write(soft_shm_next_slot(shm));
    return answer_and_leave(qp, cq);
}

/* These two fold take_any's constants, for a QP that has only this CQ. */
DAPL_INLINE bool take_reply(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t lead,
                            enum soft_form form)
{
    struct soft_shm *shm = qp->shm;
    /*
     * The reply's line travels while the consumer thinks. The peer spins on it, and takes it back
     * if it comes too soon; but a long wait suggests a distant processor.
     */
    if (unlikely(qp->idle_polls >= DISTANT_POLLS))
        dapl_prefetch_to_write(soft_shm_next_slot(shm));
    const struct soft_message message = soft_shm_peek(shm, lead, form);
    if (unlikely(!soft_short_take(qp, message, &cq->ready)))
        return take_any(qp, cq, lead);
    note_work(qp, cq, EFFORT_OF_A_MESSAGE + message.bytes_step / BYTES_PER_EFFORT);
    cq->reply_line = soft_shm_next_slot(shm);
    if (unlikely(qp->in.executed - qp->in.ack_sent > SOFT_UNACKNOWLEDGED_MAX ||
                 soft_shm_owes_report(shm)))
        return answer_and_leave(qp, cq);
    return leave(qp, cq);
}

DAPL_INLINE bool take_stream(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t lead,
                             enum soft_form form)
{
    struct soft_shm *shm = qp->shm;
    const bool is_deep = lead & SOFT_IN_STREAM;
    uint32_t count = 0;
    while (soft_short_take(qp, soft_shm_peek(shm, lead, form), &cq->ready) &&
           ++count < MESSAGES_PER_POLL && soft_is_small(lead = soft_shm_lead(shm), form))
        continue;
    if (unlikely(!count))
        return take_any(qp, cq, lead);
    note_work(qp, cq, EFFORT_OF_A_MESSAGE * count);
    /* A reader that has caught up would take each line from under the writer. */
    if (is_deep && count < MESSAGES_PER_POLL)
        qp->idle_polls = -(int32_t)(RESTING_POLLS / cq->member_count);
    return answer_and_leave(qp, cq);
}

/* A function for each case keeps it in registers. */
#define TAKER(name, how, form)                                                                     \
    static DAPL_NOINLINE DAPL_HOT __attribute__((nonnull)) bool name(                              \
        struct dapl_qp *qp, struct dapl_cq *cq, uint32_t lead)                                     \
    {                                                                                              \
        DAPL_ASSUME(soft_is_small(lead, form));                                                    \
        return how(qp, cq, lead, form);                                                            \
    }

TAKER(take_send, take_reply, SOFT_SHORT_SEND)
TAKER(take_write, take_reply, SOFT_SHORT_WRITE)
TAKER(take_sends, take_stream, SOFT_SHORT_SEND)
TAKER(take_writes, take_stream, SOFT_SHORT_WRITE)

static DAPL_NOINLINE DAPL_HOT __attribute__((nonnull)) bool
take_longer_reply(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t lead)
{
    return take_reply(qp, cq, lead, soft_form_of(lead));
}

static DAPL_NOINLINE DAPL_HOT __attribute__((nonnull)) bool
take_ack(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t ack)
{
    note_work(qp, cq, DAPL_MIN(qp->out.next - qp->out.acked, SOFT_SLOTS));
    const bool is_ours = cq == qp->request_cq && !soft_cq_flags(cq);
    if (!(is_ours ? soft_requester_take_ack(qp, ack, &cq->ready)
                  : soft_requester_take_ack(qp, ack, NULL)))
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    return leave(qp, cq);
}

/* Whatever takes more than a look is a tail call. */
DAPL_NOINLINE DAPL_HOT bool soft_visit(struct dapl_qp *qp, struct dapl_cq *cq)
{
    dapl_lock_of_rank(qp->lock, DAPL_RANK_EP);
    if (unlikely(!qp->steady || (!qp->polled && soft_lease_is_held(&cq->lease))))
        return take_turn(qp, cq);
    uint32_t lead;
    if (qp->idle_polls >= 0 && soft_has_arrived(lead = soft_shm_lead(qp->shm))) {
        if (unlikely(!qp->polled))
            return take_turn(qp, cq);
        if (unlikely(qp->request_cq != qp->receive_cq || soft_cq_flags(cq)))
            return take_any(qp, cq, lead);
        if (soft_is_small(lead, SOFT_SHORT_SEND))
            return qp->in.prompt_acks ? take_sends(qp, cq, lead) : take_send(qp, cq, lead);
        if (soft_is_small(lead, SOFT_SHORT_WRITE))
            return qp->in.prompt_acks ? take_writes(qp, cq, lead) : take_write(qp, cq, lead);
        return qp->in.prompt_acks ? take_any(qp, cq, lead) : take_longer_reply(qp, cq, lead);
    }
    uint32_t ack;
    if (qp->out.acked != qp->out.next && soft_shm_take_ack(qp->shm, &ack))
        return take_ack(qp, cq, ack);
    const int32_t limit = qp->in.executed != qp->in.ack_sent ? SOFT_ACK_DELAY : SOFT_OVERDUE;
    if (unlikely(qp->idle_polls + 1 == limit))
        return take_turn(qp, cq);
    qp->idle_polls += qp->idle_polls < SOFT_OVERDUE;
    dapl_unlock(qp->lock);
    return false;
}
