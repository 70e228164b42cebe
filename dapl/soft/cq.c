#include "dapl/soft/cq.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "dapl/soft/qp.h"
#include "dapl/soft/sockets.h"
#include "dapl/util/inject.h"

/* One poll looks at no more QPs than this; the next goes on from there. */
enum { VISITS_PER_POLL = 8 };

DAT_RETURN dapl_tp_cq_create(struct dapl_evd *evd, uint64_t depth)
{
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
    cq->evd = evd;
    evd->cq = cq;
    return DAT_SUCCESS;
}

void dapl_tp_cq_reserve(struct dapl_evd *evd, uint64_t depth)
{
    (void)evd;
    (void)depth;
}

void dapl_tp_cq_destroy(struct dapl_evd *evd)
{
    close(evd->cq->fd);
    free(evd->cq);
    evd->cq = NULL;
}

static void set_alerts(struct dapl_cq *cq, unsigned alerts)
{
    atomic_store_explicit(&cq->alerts, alerts, memory_order_relaxed);
}

void soft_cq_mail(struct dapl_cq *cq, struct soft_work *work)
{
    const bool urgent = work->solicited || work->outcome.status != DAT_DTO_SUCCESS;
    dapl_lock(&cq->inbox_lock);
    soft_work_append(&cq->inbox, work);
    const unsigned alerts = soft_cq_alerts(cq);
    const bool wakes = (alerts & SOFT_CQ_ARMED) && (urgent || !(alerts & SOFT_CQ_SOLICITED_ONLY));
    set_alerts(cq, wakes ? SOFT_CQ_MAIL : alerts | SOFT_CQ_MAIL);
    dapl_unlock(&cq->inbox_lock);
    if (unlikely(wakes))
        eventfd_write(cq->fd, 1);
}

static void collect_mail(struct dapl_cq *cq)
{
    dapl_lock(&cq->inbox_lock);
    if (cq->inbox.first) {
        *cq->ready.end = cq->inbox.first;
        cq->ready.end = cq->inbox.end;
        soft_work_list_init(&cq->inbox);
    }
    set_alerts(cq, soft_cq_alerts(cq) & ~SOFT_CQ_MAIL);
    dapl_unlock(&cq->inbox_lock);
}

void soft_cq_purge(struct dapl_cq *cq, const struct dapl_ep *ep)
{
    collect_mail(cq);
    struct soft_work *work = cq->ready.first;
    soft_work_list_init(&cq->ready);
    for (struct soft_work *next; work; work = next) {
        next = work->next;
        if (work->dto->ep != ep)
            soft_work_append(&cq->ready, work);
    }
}

DAPL_INLINE bool has_work(struct dapl_cq *cq)
{
    if (!cq->ready.first && (soft_cq_alerts(cq) & SOFT_CQ_MAIL))
        collect_mail(cq);
    return cq->ready.first;
}

DAPL_INLINE bool find_work(struct dapl_cq *cq)
{
    if (has_work(cq))
        return true;
    struct dapl_list *first = cq->seats.next;
    if (first == &cq->seats)
        return false;
    for (int i = 0; i < VISITS_PER_POLL; i++) {
        struct dapl_list *link = cq->seats.next;
        if (link->next != &cq->seats)
            dapl_list_append(&cq->seats, dapl_list_shift(&cq->seats));
        soft_qp_visit(dapl_container_of(link, struct soft_seat, link), cq);
        if (has_work(cq))
            return true;
        if (cq->seats.next == first)
            break;
    }
    return false;
}

enum dapl_yield dapl_tp_cq_poll(struct dapl_evd *evd, DAT_EVENT *event)
{
    struct dapl_cq *cq = evd->cq;
    while (find_work(cq)) {
        struct soft_work *work = soft_work_shift(&cq->ready);
        struct dapl_dto *dto = work->dto;
        if (likely(!(dto->flags | work->outcome.status | work->outcome.arrival))) {
            dapl_dto_succeed(dto, work->outcome.length, event);
            return DAPL_YIELD_EVENT;
        }
        const struct dapl_outcome outcome = work->outcome;
        const enum dapl_yield yield = dapl_dto_complete(dto, &outcome, event);
        if (yield != DAPL_YIELD_NOTHING)
            return yield;
    }
    return DAPL_YIELD_NOTHING;
}

int dapl_tp_cq_fd(const struct dapl_evd *evd)
{
    return evd->cq->fd;
}

void dapl_tp_cq_arm(struct dapl_evd *evd, bool solicited_only)
{
    struct dapl_cq *cq = evd->cq;
    dapl_lock(&cq->inbox_lock);
    const unsigned alerts = soft_cq_alerts(cq);
    const bool wants_all = (alerts & SOFT_CQ_ARMED) && !(alerts & SOFT_CQ_SOLICITED_ONLY);
    set_alerts(cq, (alerts & SOFT_CQ_MAIL) | SOFT_CQ_ARMED |
                       (solicited_only && !wants_all ? SOFT_CQ_SOLICITED_ONLY : 0));
    dapl_unlock(&cq->inbox_lock);

    dapl_list_each (struct soft_seat, seat, &cq->seats, link)
        soft_qp_leave(seat->qp);
}

void dapl_tp_cq_acknowledge(struct dapl_evd *evd)
{
    eventfd_t count;
    eventfd_read(evd->cq->fd, &count);
}
