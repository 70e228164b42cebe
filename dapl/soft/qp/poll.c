/* Polling a CQ, which drives its listed QPs; and arming it, which hands them back. */
#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/short_path.h"
#include "dapl/soft/qp/yield.h"

/* Effort is counted in empty polls of one QP on the short path. */
enum {
    EFFORT_PER_CLOCK = 32,
    EFFORT_UNDER_LEASE = 512,
    EFFORT_PER_POLL = 1024,
    EFFORT_OF_A_MESSAGE = 2,
    EFFORT_OF_A_TURN = 4,
    EFFORT_OF_A_SYSTEM_CALL = 128, /* and of the post that may have come before it */
    BYTES_PER_EFFORT = 512
};
enum { MESSAGES_PER_POLL = 32, DISTANT_POLLS = 48, RESTING_POLLS = 24 };

/* About what it costs to set its timer and to end it. A short exchange does better without. */
#define LEASE_COST (10 * DAPL_USEC)
#define REPLY_TIME_DIRECT (6 * DAPL_USEC)
#define REPLY_TIME_BY_SOCKET (40 * DAPL_USEC)

DAPL_INLINE bool has_completion(struct dapl_cq *cq)
{
    if (!cq->ready.first && unlikely(soft_cq_flags(cq) & SOFT_CQ_INBOX))
        soft_cq_empty_inbox(cq);
    return cq->ready.first;
}

/* A visit ends in one of the functions that end here. They return whether there is a completion. */
DAPL_INLINE bool leave(struct dapl_qp *qp, struct dapl_cq *cq)
{
    dapl_unlock(qp->lock);
    return has_completion(cq);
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

/* These two are take_any with its constants folded, for small messages to a QP with only this CQ.
 */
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
    if (unlikely(!soft_short_take(qp, soft_shm_peek(shm, lead, form), &cq->ready)))
        return take_any(qp, cq, lead);
    note_work(qp, cq, EFFORT_OF_A_MESSAGE);
    cq->reply_line = soft_shm_next_slot(shm);
    if (unlikely(qp->in.executed - qp->in.ack_sent > SOFT_UNACKNOWLEDGED_MAX ||
                 shm->slots_taken - shm->slots_reported >= SOFT_SLOTS / 2))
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
take_ack(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t ack)
{
    note_work(qp, cq, DAPL_MIN(qp->out.next - qp->out.acked, SOFT_SLOTS));
    const bool is_ours = cq == qp->request_cq && !soft_cq_flags(cq);
    if (!(is_ours ? soft_requester_take_ack(qp, ack, &cq->ready)
                  : soft_requester_take_ack(qp, ack, NULL)))
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    return leave(qp, cq);
}

/* One QP's share of a poll. Whatever takes more than a look is a tail call. */
static DAPL_NOINLINE DAPL_HOT bool visit(struct dapl_qp *qp, struct dapl_cq *cq)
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
        return take_any(qp, cq, lead);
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

static DAPL_NOINLINE void read_clock(struct dapl_cq *cq)
{
    const enum soft_lease_setting setting = cq->device->ia->settings.soft_lease;
    const struct soft_spin spin = soft_note_polls(
        cq->found_work, cq->needs_target ? REPLY_TIME_BY_SOCKET : REPLY_TIME_DIRECT);
    const bool can_be_counted_on = cq->needs_target ? spin.returns_soon : spin.runs_alone;
    const bool is_worth_it = soft_lease_is_held(&cq->lease) || cq->found_bulk ||
                             (spin.wasted >= LEASE_COST && !cq->found_work);
    if (setting == SOFT_LEASE_ALWAYS ||
        (setting == SOFT_LEASE_AUTO && cq->member_count && can_be_counted_on && is_worth_it))
        soft_lease_keep(cq->device, &cq->lease, spin.now);
    cq->found_work = cq->found_bulk = false;
    cq->effort = soft_lease_is_held(&cq->lease) ? EFFORT_PER_CLOCK - EFFORT_UNDER_LEASE : 0;
}

DAPL_INLINE struct dapl_qp *qp_of(struct dapl_list *link)
{
    return dapl_container_of(link, struct soft_cq_member, link)->qp;
}

/* Goes round the QPs from where it last stopped, until one has completed something. */
static DAPL_NOINLINE DAPL_HOT bool go_round(struct dapl_cq *cq)
{
    if (cq->effort >= EFFORT_PER_CLOCK)
        read_clock(cq);
    if (has_completion(cq))
        return true;
    const int32_t enough = cq->effort + EFFORT_PER_POLL;
    for (uint32_t left = cq->member_count; left && cq->effort < enough; left--, cq->effort++) {
        struct dapl_list *link = cq->last_polled->next;
        cq->last_polled = link = link == &cq->members ? link->next : link;
        if (visit(qp_of(link), cq))
            return true;
    }
    return has_completion(cq);
}

DAPL_INLINE bool search(struct dapl_cq *cq)
{
    return likely(++cq->effort < EFFORT_PER_CLOCK && cq->member_count == 1 && !soft_cq_flags(cq))
               ? visit(qp_of(cq->members.next), cq)
               : go_round(cq);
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
    if (!cq->ready.first && cq->reply_line) {
        dapl_prefetch_to_write(cq->reply_line);
        cq->reply_line = NULL;
    }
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
        qp->polled = qp->has_consumer = false;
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
