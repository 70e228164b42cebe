#include "dapl/soft/cq.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dapl/soft/qp.h"
#include "dapl/soft/sockets.h"
#include "dapl/util/cancel.h"
#include "dapl/util/inject.h"

/* One poll looks at no more QPs than this; the next goes on from there. */
enum { VISITS_PER_POLL = 8 };

enum { IDLENESS_MAX = 4096, YIELDS_SKIPPED_MAX = 255 };
#define GREEDY_TIME DAPL_MSEC

DAT_RETURN dapl_tp_cq_create(struct dapl_ia *ia, struct dapl_evd *evd, struct dapl_lock *evd_lock,
                             uint64_t depth, struct dapl_cq **made)
{
    (void)evd;
    (void)depth;
    struct dapl_cq *cq = dapl_calloc(1, sizeof(*cq));
    if (!cq)
        return DAPL_NO_MEMORY;
    cq->fd = DAPL_TRY(-1, eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (cq->fd < 0) {
        const DAT_RETURN result = soft_out_of_descriptors();
        free(cq);
        return result;
    }
    soft_work_list_init(&cq->ready);
    soft_work_list_init(&cq->inbox);
    dapl_list_init(&cq->seats);
    cq->ia = ia;
    cq->lock = evd_lock;
    *made = cq;
    return DAT_SUCCESS;
}

void dapl_tp_cq_reserve(struct dapl_cq *cq, uint64_t depth)
{
    (void)cq;
    (void)depth;
}

void dapl_tp_cq_destroy(struct dapl_cq *cq)
{
    close(cq->fd);
    free(cq);
}

static void set_alerts(struct dapl_cq *cq, unsigned alerts)
{
    atomic_store_explicit(&cq->alerts, alerts, memory_order_relaxed);
}

DAPL_NOINLINE void soft_cq_mail(struct dapl_cq *cq, struct soft_work *work)
{
    const bool urgent = work->solicited || work->outcome.status != DAT_DTO_SUCCESS;
    const bool is_relayed = dapl_loop_is_current(&cq->ia->loop);
    dapl_lock(&cq->inbox_lock);
    soft_work_append(&cq->inbox, work);
    const unsigned alerts = soft_cq_alerts(cq);
    const bool wakes = (alerts & SOFT_CQ_ARMED) && (urgent || !(alerts & SOFT_CQ_SOLICITED_ONLY));
    set_alerts(cq, (wakes ? 0 : alerts) | SOFT_CQ_MAIL | (is_relayed ? SOFT_CQ_RELAYED : 0));
    dapl_unlock(&cq->inbox_lock);
    if (unlikely(wakes))
        dapl_eventfd_set(cq->fd);
}

static DAPL_NOINLINE void collect_mail(struct dapl_cq *cq)
{
    dapl_lock(&cq->inbox_lock);
    if (cq->inbox.first) {
        *cq->ready.end = cq->inbox.first;
        cq->ready.end = cq->inbox.end;
        soft_work_list_init(&cq->inbox);
    }
    set_alerts(cq, soft_cq_alerts(cq) & ~(SOFT_CQ_MAIL | SOFT_CQ_RELAYED));
    dapl_unlock(&cq->inbox_lock);
}

void soft_cq_purge(struct dapl_cq *cq, const struct dapl_ep_view *ep)
{
    collect_mail(cq);
    struct soft_work *work = cq->ready.first;
    soft_work_list_init(&cq->ready);
    for (struct soft_work *next; work; work = next) {
        next = work->next;
        if (work->dto->queue != ep->requests && work->dto->queue != ep->receives)
            soft_work_append(&cq->ready, work);
    }
}

DAPL_INLINE bool has_work(struct dapl_cq *cq)
{
    if (!cq->ready.first && (soft_cq_alerts(cq) & SOFT_CQ_MAIL))
        collect_mail(cq);
    return cq->ready.first;
}

/*
 * The peer that a poller waits for may be waiting for its processor, so after some tens of
 * microseconds it offers that. If whoever took it kept it for long, it offers less often.
 */
static DAPL_COLD void give_way(struct dapl_cq *cq)
{
    cq->idleness = 0;
    if (cq->yields_to_skip) {
        cq->yields_to_skip--;
        return;
    }
    const uint64_t start = dapl_now();
    sched_yield();
    cq->yield_backoff = dapl_now() - start < GREEDY_TIME
                            ? cq->yield_backoff / 2
                            : DAPL_MIN(2 * cq->yield_backoff + 1, YIELDS_SKIPPED_MAX);
    cq->yields_to_skip = cq->yield_backoff;
}

static DAPL_NOINLINE DAPL_HOT bool visit_seat(struct dapl_cq *cq, struct dapl_list *link)
{
    soft_qp_visit(dapl_container_of(link, struct soft_seat, link), cq);
    if (has_work(cq)) {
        cq->idleness = 0;
        return true;
    }
    if (unlikely(++cq->idleness >= IDLENESS_MAX))
        give_way(cq);
    return false;
}

static DAPL_NOINLINE bool visit_in_turn(struct dapl_cq *cq)
{
    const struct dapl_list *first = cq->seats.next;
    /* A poller that the progress thread keeps beating to it has to visit, or it never disarms. */
    const bool is_relayed = soft_cq_alerts(cq) & SOFT_CQ_RELAYED;
    if ((has_work(cq) && !is_relayed) || first == &cq->seats)
        return cq->ready.first;
    for (int i = 0; i < VISITS_PER_POLL && (i == 0 || cq->seats.next != first); i++) {
        struct dapl_list *link = dapl_list_shift(&cq->seats);
        dapl_list_append(&cq->seats, link);
        if (visit_seat(cq, link))
            return true;
    }
    return false;
}

DAPL_INLINE bool find_work(struct dapl_cq *cq)
{
    if (cq->ready.first)
        return true;
    struct dapl_list *first = cq->seats.next;
    const bool has_one_seat = first != &cq->seats && first == cq->seats.prev;
    return likely(has_one_seat && !soft_cq_alerts(cq)) ? visit_seat(cq, first) : visit_in_turn(cq);
}

DAPL_INLINE bool is_plain_success(const struct soft_work *work)
{
    return likely(!(work->dto->flags | work->outcome.status | work->outcome.arrival));
}

/* Looks for no more work: a stream of suppressed completions must not keep the caller here. */
static DAPL_NOINLINE enum dapl_yield complete_at_length(struct dapl_cq *cq, DAT_EVENT *event)
{
    enum dapl_yield yield = DAPL_YIELD_NOTHING;
    while (yield == DAPL_YIELD_NOTHING && has_work(cq)) {
        const struct soft_work *work = soft_work_shift(&cq->ready);
        const struct dapl_outcome outcome = work->outcome;
        yield = dapl_dto_complete(work->dto, &outcome, event);
    }
    return yield;
}

enum dapl_yield dapl_tp_cq_poll(struct dapl_cq *cq, DAT_EVENT *event)
{
    if (!find_work(cq))
        return DAPL_YIELD_NOTHING;
    if (!is_plain_success(cq->ready.first))
        return complete_at_length(cq, event);
    const struct soft_work *work = soft_work_shift(&cq->ready);
    /* The line travels while the consumer thinks. Any sooner, and the peer would take it back. */
    if (!cq->ready.first && cq->reply_line) {
        dapl_prefetch_to_write(cq->reply_line);
        cq->reply_line = NULL;
    }
    dapl_dto_succeed(work->dto, work->outcome.length, event);
    return DAPL_YIELD_EVENT;
}

int dapl_tp_cq_fd(const struct dapl_cq *cq)
{
    return cq->fd;
}

void dapl_tp_cq_arm(struct dapl_cq *cq, bool solicited_only)
{
    dapl_lock(&cq->inbox_lock);
    const unsigned alerts = soft_cq_alerts(cq);
    const bool wants_all = (alerts & SOFT_CQ_ARMED) && !(alerts & SOFT_CQ_SOLICITED_ONLY);
    set_alerts(cq, (alerts & SOFT_CQ_MAIL) | SOFT_CQ_ARMED |
                       (solicited_only && !wants_all ? SOFT_CQ_SOLICITED_ONLY : 0));
    dapl_unlock(&cq->inbox_lock);

    dapl_list_each (struct soft_seat, seat, &cq->seats, link)
        soft_qp_leave(seat->qp);
}

void dapl_tp_cq_acknowledge(struct dapl_cq *cq)
{
    dapl_eventfd_clear(cq->fd);
}
