/* Polling a CQ, which drives its listed QPs; and arming it, which hands them back. */
#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/visit.h"
#include "dapl/soft/qp/yield.h"

/* Effort is counted in visits that find nothing. */
enum { EFFORT_PER_CLOCK = 32, EFFORT_UNDER_LEASE = 256, EFFORT_PER_POLL = 1024 };
enum { MANY_MEMBERS = 16, MEMBERS_AHEAD = 4 };

/* About what it costs to set its timer and to end it. A short exchange does better without. */
#define LEASE_COST (10 * DAPL_USEC)
#define REPLY_TIME_DIRECT (6 * DAPL_USEC)
#define REPLY_TIME_BY_SOCKET (40 * DAPL_USEC)

static DAPL_NOINLINE void read_clock(struct dapl_cq *cq)
{
    const enum soft_lease_setting setting = cq->device->ia->settings.soft_lease;
    const struct soft_peers peers = {cq->member_count,
                                     cq->needs_target ? REPLY_TIME_BY_SOCKET : REPLY_TIME_DIRECT};
    if (!cq->found_work)
        dapl_loop_lend_priority(&cq->device->ia->loop);
    const struct soft_spin spin = soft_note_polls(cq->found_work, peers);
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

/* Among many connections each visit finds cold caches, so the misses had better overlap. */
static void fetch_ahead(const struct dapl_cq *cq, const struct dapl_list *link)
{
    for (int i = 0; i < MEMBERS_AHEAD; i++)
        link = link->next;
    if (link == &cq->members)
        return;
    const struct soft_cq_member *member = dapl_container_of(link, struct soft_cq_member, link);
    __builtin_prefetch(member->next_slot);
    __builtin_prefetch(member->lock);
    __builtin_prefetch(member->qp);
    __builtin_prefetch(&member->qp->out);
    __builtin_prefetch(&member->qp->in);
    __builtin_prefetch(link->next);
}

/* Goes round the QPs from where it last stopped, until one has completed something. */
static DAPL_NOINLINE DAPL_HOT bool go_round(struct dapl_cq *cq)
{
    if (cq->effort >= EFFORT_PER_CLOCK)
        read_clock(cq);
    if (soft_cq_has_completion(cq))
        return true;
    const int32_t enough = cq->effort + EFFORT_PER_POLL;
    for (uint32_t left = cq->member_count; left && cq->effort < enough; left--, cq->effort++) {
        struct dapl_list *link = cq->last_polled->next;
        cq->last_polled = link = link == &cq->members ? link->next : link;
        if (cq->member_count >= MANY_MEMBERS)
            fetch_ahead(cq, link);
        if (soft_visit(qp_of(link), cq))
            return true;
    }
    return soft_cq_has_completion(cq);
}

DAPL_INLINE bool search(struct dapl_cq *cq)
{
    return likely(++cq->effort < EFFORT_PER_CLOCK && cq->member_count == 1 && !soft_cq_flags(cq))
               ? soft_visit(qp_of(cq->members.next), cq)
               : go_round(cq);
}

/* Looks for no more work: a stream of suppressed completions must not keep the caller here. */
static DAPL_NOINLINE enum dapl_yield complete_at_length(struct dapl_cq *cq, DAT_EVENT *event)
{
    enum dapl_yield yield = DAPL_YIELD_NOTHING;
    while (yield == DAPL_YIELD_NOTHING && soft_cq_has_completion(cq)) {
        const struct soft_work *work = soft_work_shift(&cq->ready);
        const struct dapl_outcome outcome = {
            .status = work->status,
            .length = work->received,
            .arrival = work->arrival,
            .value = work->arrival ? work->value : 0,
            .taker = work->dto->flags & DAPL_DTO_SHARED ? work->taker : NULL};
        yield = dapl_dto_complete(work->dto, &outcome, event);
    }
    return yield;
}

DAPL_INLINE bool take_if_plain(struct dapl_cq *cq, DAT_EVENT *event)
{
    const struct soft_work *work = cq->ready.first;
    struct dapl_dto *dto = work->dto;
    if (unlikely(dto->flags | work->status | work->arrival))
        return false;
    soft_work_shift(&cq->ready);
    if (unlikely(!cq->ready.first) && cq->reply_line) {
        dapl_prefetch_to_write(cq->reply_line);
        cq->reply_line = NULL;
    }
    dapl_dto_succeed(dto, work->received, event);
    return true;
}

const bool dapl_tp_cq_take_pays = true;

bool dapl_tp_cq_take(struct dapl_cq *cq, DAT_EVENT *event)
{
    return likely(cq->ready.first) && take_if_plain(cq, event);
}

enum dapl_yield dapl_tp_cq_poll(struct dapl_cq *cq, DAT_EVENT *event)
{
    if (!cq->ready.first && !search(cq))
        return DAPL_YIELD_NOTHING;
    return take_if_plain(cq, event) ? DAPL_YIELD_EVENT : complete_at_length(cq, event);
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
