/*
 * Completion queues. Finished work is linked in where it lies, so a queue has no size and cannot
 * overrun. The EVD's lock guards all but the inbox, which has a leaf lock of its own.
 */
#ifndef DAPL_SOFT_CQ_H
#define DAPL_SOFT_CQ_H

#include "dapl/soft/device.h"
#include "dapl/soft/wire.h"

/* The transport's side of a posted operation. */
struct soft_work {
    struct soft_work *next;
    struct dapl_dto *dto;
    struct dapl_outcome outcome;
    uint32_t length;
    bool solicited; /* its completion wakes even a waiter who wants only such */
    bool fenced;
    uint8_t type, flags;              /* of a request's frame; the type is 0 if it needs none */
    DAT_LMR_TRIPLET *segments, first; /* the list, and a copy of its head: empty if there is none */
};

struct soft_work_list {
    struct soft_work *first, **end;
};

DAPL_INLINE void soft_work_list_init(struct soft_work_list *list)
{
    list->first = NULL;
    list->end = &list->first;
}

DAPL_INLINE void soft_work_append(struct soft_work_list *list, struct soft_work *work)
{
    work->next = NULL;
    *list->end = work;
    list->end = &work->next;
}

DAPL_INLINE struct soft_work *soft_work_shift(struct soft_work_list *list)
{
    struct soft_work *work = list->first;
    if (work && !(list->first = work->next))
        list->end = &list->first;
    return work;
}

/* A QP's place among those that a poll of the CQ looks at. */
struct soft_seat {
    struct dapl_list link;
    struct dapl_qp *qp;
    atomic_uint visits; /* read by the progress thread, to learn whether anybody still polls */
};

enum soft_cq_alert {
    SOFT_CQ_MAIL = 0x1,
    SOFT_CQ_RELAYED = 0x2, /* some of the mail is from the progress thread */
    SOFT_CQ_ARMED = 0x4,
    SOFT_CQ_SOLICITED_ONLY = 0x8,
};

struct dapl_cq {
    struct soft_work_list ready; /* older than anything in the inbox */
    struct dapl_list seats;
    struct dapl_ia *ia;
    struct dapl_lock *lock; /* the EVD's */
    int fd;
    uint32_t idleness, yields_to_skip, yield_backoff; /* see give_way */
    /* Where a reply to the last of them would go, while that QP has a seat; or NULL. */
    const void *reply_line;

    struct dapl_lock inbox_lock;
    atomic_uint alerts;          /* enum soft_cq_alert; written under that lock */
    struct soft_work_list inbox; /* from those who do not have the EVD's lock */
};

void soft_cq_mail(struct dapl_cq *cq, struct soft_work *work);
/* Drops the completions of an EP. Needs the EVD's lock. */
void soft_cq_purge(struct dapl_cq *cq, const struct dapl_ep_view *ep);

DAPL_INLINE unsigned soft_cq_alerts(const struct dapl_cq *cq)
{
    return atomic_load_explicit(&cq->alerts, memory_order_relaxed);
}

/* A counter with one writer at a time, which others only glance at. */
DAPL_INLINE void soft_bump(atomic_uint *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

#endif
