/* Polling a CQ, which drives its listed QPs; and arming it, which hands them back. */
#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/short_path.h"
#include "dapl/soft/qp/yield.h"

/* Effort is counted in empty polls of one QP on the short path. */
enum {
    EFFORT_PER_CLOCK = 32,
    EFFORT_UNDER_LEASE = 512,
    EFFORT_OF_A_MESSAGE = 2,
    EFFORT_OF_A_TURN = 4,
    EFFORT_OF_A_SYSTEM_CALL = 128, /* and of the post that may have come before it */
    BYTES_PER_EFFORT = 512
};
enum { MESSAGES_PER_POLL = 32, DISTANT_POLLS = 32, QPS_PER_POLL = 256, SOCKETS_PER_POLL = 8 };

/* About what it costs to set its timer and to end it. A short exchange does better without. */
#define LEASE_COST (10 * DAPL_USEC)
#define REPLY_TIME_DIRECT (6 * DAPL_USEC)
#define REPLY_TIME_BY_SOCKET (40 * DAPL_USEC)

static DAPL_NOINLINE void poll_at_length(struct soft_cq_member *member, struct dapl_cq *cq)
{
    struct dapl_qp *qp = member->qp;
    if (!qp->listed) {
        soft_cq_leave(cq, member);
        return;
    }
    qp->polled |= soft_lease_is_held(&cq->lease);
    qp->left_by_post = false;
    cq->needs_target |= !qp->shm || !qp->shm->has_cross_memory || qp->srq;
    qp->polling = cq;
    const bool is_overdue = ++qp->idle_polls == SOFT_OVERDUE;
    const uint32_t cost = soft_progress_turn(qp);
    qp->polling = NULL;
    if (is_overdue && !cost)
        soft_progress_remind(qp);
    cq->found_work |= cost != 0;
    cq->effort +=
        (int32_t)((qp->shm ? EFFORT_OF_A_TURN : EFFORT_OF_A_SYSTEM_CALL) + cost / BYTES_PER_EFFORT);
}

/* Returns whether it took any. With `ready`, it takes only those that fit their slots. */
DAPL_INLINE bool take_messages(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t most,
                               struct soft_work_list *ready)
{
    struct soft_shm *shm = qp->shm;
    const uint32_t bytes_taken = shm->bytes_taken;
    /*
     * The reply's line travels while the consumer thinks. The peer spins on it, and takes it back
     * if it comes too soon; but a long wait suggests a distant processor.
     */
    if (most == 1 && qp->idle_polls >= DISTANT_POLLS)
        dapl_prefetch_to_write(soft_shm_next_slot(shm));
    uint32_t count = 0;
    for (struct soft_message message; count < most && soft_shm_peek(shm, &message) &&
                                      likely(!ready || message.size <= SOFT_SHORT_INLINE_MAX) &&
                                      soft_short_take(qp, shm, &message, ready);)
        count++;
    if (unlikely(!count))
        return false;
    if (most == 1)
        dapl_prefetch_to_write(soft_shm_next_slot(shm));
    soft_qp_note_traffic(qp);
    cq->found_work = true;
    cq->effort += (int32_t)(EFFORT_OF_A_MESSAGE * count +
                            (ready ? 0 : (shm->bytes_taken - bytes_taken) / BYTES_PER_EFFORT));
    if (soft_responder_ack_is_due(qp))
        soft_shm_put_ack(shm, qp->in.ack_sent = qp->in.executed);
    else if (unlikely(soft_shm_owes_report(shm)))
        soft_shm_report(shm);
    return true;
}

/* The first two are the third with its constants folded, for a QP that has only this CQ. */
static DAPL_NOINLINE DAPL_HOT __attribute__((nonnull)) bool take_small_reply(struct dapl_qp *qp,
                                                                             struct dapl_cq *cq)
{
    return take_messages(qp, cq, 1, &cq->ready);
}

static DAPL_NOINLINE DAPL_HOT __attribute__((nonnull)) bool take_small_stream(struct dapl_qp *qp,
                                                                              struct dapl_cq *cq)
{
    return take_messages(qp, cq, MESSAGES_PER_POLL, &cq->ready);
}

/* Where acknowledgements go with replies, the next slot is empty and would only be a cache miss. */
static DAPL_NOINLINE DAPL_HOT bool take_any(struct dapl_qp *qp, struct dapl_cq *cq)
{
    qp->polling = cq;
    const bool took = take_messages(qp, cq, qp->in.prompt_acks ? MESSAGES_PER_POLL : 1, NULL);
    qp->polling = NULL;
    return took;
}

DAPL_INLINE bool take_small(struct dapl_qp *qp, struct dapl_cq *cq)
{
    return likely(qp->request_cq == qp->receive_cq && !soft_cq_flags(cq)) &&
           (qp->in.prompt_acks ? take_small_stream(qp, cq) : take_small_reply(qp, cq));
}

static DAPL_NOINLINE DAPL_HOT __attribute__((nonnull)) void
take_ack(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t ack)
{
    cq->effort += (int32_t)DAPL_MIN(qp->out.next - qp->out.acked, SOFT_SLOTS);
    const bool is_ours = cq == qp->request_cq && !soft_cq_flags(cq);
    if (!(is_ours ? soft_requester_take_ack(qp, ack, &cq->ready)
                  : soft_requester_take_ack(qp, ack, NULL)))
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    soft_qp_note_traffic(qp);
    cq->found_work = true;
}

/* A send that has outrun its receive stays in its slot for the next few polls. */
static bool can_wait(struct dapl_qp *qp)
{
    struct soft_message message;
    return soft_shm_peek(qp->shm, &message) && message.form == SOFT_SHORT_SEND && !qp->srq &&
           qp->in.taken == qp->in.posted && soft_responder_may_defer(qp) &&
           qp->idle_polls++ < SOFT_ACK_DELAY;
}

/* False if it takes a whole turn. */
DAPL_INLINE bool poll_shortly(struct dapl_qp *qp, struct dapl_cq *cq)
{
    if (unlikely(!qp->steady || (!qp->polled && soft_lease_is_held(&cq->lease))))
        return false;
    uint32_t ack;
    if (soft_shm_has_arrival(qp->shm))
        return qp->polled && (take_small(qp, cq) || take_any(qp, cq) || can_wait(qp));
    if (qp->out.acked != qp->out.next && soft_shm_take_ack(qp->shm, &ack)) {
        take_ack(qp, cq, ack);
        return true;
    }
    const uint32_t limit = qp->in.executed != qp->in.ack_sent ? SOFT_ACK_DELAY : SOFT_OVERDUE;
    if (unlikely(qp->idle_polls + 1 == limit))
        return false;
    qp->idle_polls++;
    return true;
}

DAPL_INLINE bool has_completion(struct dapl_cq *cq)
{
    if (!cq->ready.first && unlikely(soft_cq_flags(cq) & SOFT_CQ_INBOX))
        soft_cq_empty_inbox(cq);
    return cq->ready.first;
}

static DAPL_NOINLINE void read_clock(struct dapl_cq *cq)
{
    const enum soft_lease_setting setting = cq->device->ia->settings.soft_lease;
    const struct soft_spin spin = soft_note_polls(
        cq->found_work, cq->needs_target ? REPLY_TIME_BY_SOCKET : REPLY_TIME_DIRECT);
    const bool can_be_counted_on = cq->needs_target ? spin.returns_soon : spin.runs_alone;
    if (setting == SOFT_LEASE_ALWAYS ||
        (setting == SOFT_LEASE_AUTO && cq->member_count && can_be_counted_on &&
         ((spin.wasted >= LEASE_COST && !cq->found_work) || soft_lease_is_held(&cq->lease))))
        soft_lease_keep(cq->device, &cq->lease, spin.now);
    cq->found_work = false;
    cq->effort = soft_lease_is_held(&cq->lease) ? EFFORT_PER_CLOCK - EFFORT_UNDER_LEASE : 0;
}

/* Goes round the QPs from where it last stopped, until one has completed something. */
static DAPL_NOINLINE DAPL_HOT bool search(struct dapl_cq *cq)
{
    if (unlikely(++cq->effort >= EFFORT_PER_CLOCK))
        read_clock(cq);
    if (has_completion(cq))
        return true;
    for (uint32_t left = DAPL_MIN(cq->member_count, QPS_PER_POLL), sockets = 0; left;
         left--, cq->effort++) {
        struct dapl_list *link = cq->last_polled->next;
        cq->last_polled = link = link == &cq->members ? link->next : link;
        struct soft_cq_member *member = dapl_container_of(link, struct soft_cq_member, link);
        struct dapl_qp *qp = member->qp;
        dapl_lock(qp->lock);
        if (!poll_shortly(qp, cq)) {
            poll_at_length(member, cq);
            sockets += qp->listed && !qp->shm;
        }
        dapl_unlock(qp->lock);
        if (has_completion(cq))
            return true;
        if (left == 1 || sockets == SOCKETS_PER_POLL)
            break;
    }
    return false;
}

/* Looks for no more work: a stream of suppressed completions must not keep the caller here. */
static DAPL_NOINLINE enum dapl_yield complete_at_length(struct dapl_cq *cq, DAT_EVENT *event)
{
    enum dapl_yield yield = DAPL_YIELD_NOTHING;
    while (yield == DAPL_YIELD_NOTHING && has_completion(cq)) {
        const struct soft_work *work = soft_work_shift(&cq->ready);
        const struct dapl_outcome outcome = {
            .status = work->status,
            .length = work->length,
            .arrival = work->arrival,
            .value = work->arrival ? work->value : 0,
            .taker = work->dto->flags & DAPL_DTO_SHARED ? work->taker : NULL};
        yield = dapl_dto_complete(work->dto, &outcome, event);
    }
    return yield;
}

enum dapl_yield dapl_tp_cq_poll(struct dapl_cq *cq, DAT_EVENT *event)
{
    if (!cq->ready.first && !search(cq))
        return DAPL_YIELD_NOTHING;
    const struct soft_work *work = cq->ready.first;
    if (unlikely(work->dto->flags | work->status | work->arrival))
        return complete_at_length(cq, event);
    soft_work_shift(&cq->ready);
    dapl_dto_succeed(work->dto, work->length, event);
    return DAPL_YIELD_EVENT;
}

/* Returns whether any was polled on shared memory. */
static bool hand_back(struct dapl_cq *cq, bool reminds)
{
    bool was_polled = false;
    dapl_list_each (struct soft_cq_member, member, &cq->members, link) {
        struct dapl_qp *qp = member->qp;
        dapl_lock(qp->lock);
        const bool needs_turn = qp->listed && (qp->polled || qp->shm);
        was_polled |= qp->polled && qp->shm;
        qp->polled = false;
        if (needs_turn)
            soft_progress_turn(qp);
        if (reminds)
            soft_progress_remind(qp);
        dapl_unlock(qp->lock);
    }
    return was_polled;
}

void dapl_tp_cq_arm(struct dapl_cq *cq, bool solicited_only)
{
    soft_cq_set_armed(cq, solicited_only);
    soft_cq_empty_inbox(cq);
    soft_lease_give_up(cq->device, &cq->lease);
    if (hand_back(cq, true)) {
        soft_progress_await_stores();
        hand_back(cq, false);
    }
}
