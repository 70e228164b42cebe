#include "dapl/soft/qp/cq.h"

#include <unistd.h>

#include "dapl/soft/link/sockets.h"
#include "dapl/util/inject.h"

DAT_RETURN dapl_tp_cq_create(struct dapl_ia *ia, struct dapl_evd *evd, struct dapl_lock *evd_lock,
                             uint64_t depth, struct dapl_cq **made)
{
    (void)evd;
    (void)evd_lock;
    (void)depth;
    struct dapl_cq *cq = dapl_calloc(1, sizeof(*cq));
    if (!cq)
        return DAPL_NO_MEMORY;
    cq->fd = DAPL_TRY(-1, eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (cq->fd < 0) {
        const DAT_RETURN result = soft_report_limit();
        free(cq);
        return result;
    }
    soft_work_list_init(&cq->ready);
    soft_work_list_init(&cq->inbox);
    dapl_list_init(&cq->members);
    dapl_list_init(&cq->newcomers);
    cq->last_polled = &cq->members;
    cq->device = ia->device;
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
    soft_lease_give_up(cq->device, &cq->lease);
    close(cq->fd);
    free(cq);
}

int dapl_tp_cq_fd(const struct dapl_cq *cq)
{
    return cq->fd;
}

void dapl_tp_cq_acknowledge(struct dapl_cq *cq)
{
    dapl_eventfd_clear(cq->fd);
}

static void set_flags_and_unlock(struct dapl_cq *cq, unsigned flags)
{
    atomic_store_explicit(&cq->flags, flags, memory_order_relaxed);
    dapl_unlock(&cq->inbox_lock);
}

DAPL_NOINLINE void soft_cq_deliver(struct dapl_cq *cq, struct soft_work *work)
{
    const bool urgent = work->solicited || work->status != DAT_DTO_SUCCESS;
    dapl_lock(&cq->inbox_lock);
    soft_work_append(&cq->inbox, work);
    const unsigned flags = soft_cq_flags(cq);
    const bool wakes = (flags & SOFT_CQ_ARMED) && (urgent || !(flags & SOFT_CQ_SOLICITED_ONLY));
    set_flags_and_unlock(cq, (wakes ? 0 : flags) | SOFT_CQ_INBOX);
    if (unlikely(wakes))
        dapl_eventfd_set(cq->fd);
}

void soft_cq_join(struct dapl_cq *cq, struct soft_cq_member *member)
{
    if (member->has_joined)
        return;
    member->has_joined = true;
    dapl_lock(&cq->inbox_lock);
    dapl_list_append(&cq->newcomers, &member->link);
    set_flags_and_unlock(cq, soft_cq_flags(cq) | SOFT_CQ_INBOX);
}

DAPL_NOINLINE void soft_cq_empty_inbox(struct dapl_cq *cq)
{
    dapl_lock(&cq->inbox_lock);
    if (cq->inbox.first) {
        *cq->ready.end = cq->inbox.first;
        cq->ready.end = cq->inbox.end;
        soft_work_list_init(&cq->inbox);
        cq->found_work = true;
    }
    for (struct dapl_list *link; (link = dapl_list_shift(&cq->newcomers)); cq->member_count++)
        dapl_list_append(&cq->members, link);
    set_flags_and_unlock(cq, soft_cq_flags(cq) & ~SOFT_CQ_INBOX);
}

void soft_cq_set_armed(struct dapl_cq *cq, bool solicited_only)
{
    dapl_lock(&cq->inbox_lock);
    const unsigned flags = soft_cq_flags(cq);
    const bool wants_all = (flags & SOFT_CQ_ARMED) && !(flags & SOFT_CQ_SOLICITED_ONLY);
    set_flags_and_unlock(cq, (flags & SOFT_CQ_INBOX) | SOFT_CQ_ARMED |
                                 (solicited_only && !wants_all ? SOFT_CQ_SOLICITED_ONLY : 0));
}

void soft_cq_leave(struct dapl_cq *cq, struct soft_cq_member *member)
{
    if (!member->has_joined)
        return;
    soft_cq_empty_inbox(cq);
    if (cq->last_polled == &member->link)
        cq->last_polled = member->link.prev;
    dapl_list_remove(&member->link);
    cq->member_count--;
    member->has_joined = false;
}

void soft_cq_purge(struct dapl_cq *cq, const struct dapl_ep_view *ep)
{
    soft_cq_empty_inbox(cq);
    cq->found_work = true; /* the polls that go with a free are no reason to yield */
    struct soft_work *work = cq->ready.first;
    soft_work_list_init(&cq->ready);
    for (struct soft_work *next; work; work = next) {
        next = work->next;
        if (work->dto->queue != ep->requests && work->dto->queue != ep->receives)
            soft_work_append(&cq->ready, work);
    }
}
