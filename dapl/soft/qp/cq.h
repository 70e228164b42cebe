/*
 * Completion queues. Finished work is linked in where it lies, so a queue has no size and cannot
 * overrun. The EVD's lock guards one, except where it says.
 */
#ifndef DAPL_SOFT_CQ_H
#define DAPL_SOFT_CQ_H

#include "dapl/soft/qp/lease.h"

/* The transport's side of a posted operation. */
struct soft_work {
    struct soft_work *next;
    struct dapl_dto *dto;
    DAT_LMR_TRIPLET first;     /* of its segments; empty if there is none */
    DAT_LMR_TRIPLET *segments; /* all of them, if the first is not the whole */
    uint8_t status, arrival;   /* as in struct dapl_outcome, like the last three */
    uint16_t solicited; /* it wakes even a waiter for only such; wide, to be cleared with those */
    uint32_t received, value;
    const struct dapl_ep_view *taker;
};

DAPL_INLINE bool soft_work_is_contiguous(const struct soft_work *work)
{
    return work->first.segment_length == work->dto->length;
}

DAPL_INLINE const DAT_LMR_TRIPLET *soft_work_segments(const struct soft_work *work)
{
    return soft_work_is_contiguous(work) ? &work->first : work->segments;
}

/* Keeps the segments that are not empty, in `room` if there are several. */
DAPL_INLINE void soft_work_fill(struct soft_work *work, struct dapl_dto *dto,
                                const struct dapl_request *request, DAT_LMR_TRIPLET *room)
{
    work->dto = dto;
    work->status = DAT_DTO_SUCCESS;
    work->arrival = DAPL_ARRIVED_PLAIN;
    work->solicited = false;
    if (request->segment_count <= 1) {
        /* The consumer may just have stored each field, and a wider load would wait for them. */
        const volatile DAT_LMR_TRIPLET *only =
            request->segment_count ? request->segments : &(const DAT_LMR_TRIPLET){0};
        work->first =
            (DAT_LMR_TRIPLET){only->virtual_address, only->segment_length, only->lmr_context};
        return;
    }
    work->segments = room;
    room->segment_length = 0;
    for (int i = 0; i < request->segment_count; i++)
        if (request->segments[i].segment_length)
            *room++ = request->segments[i];
    work->first = work->segments[0];
}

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
struct soft_cq_member {
    struct dapl_list link;
    struct dapl_qp *qp;
    const void *lock, *next_slot; /* only to be prefetched: the slot may be stale, or NULL */
    bool has_joined;              /* under the EP's lock */
};

enum soft_cq_flag { SOFT_CQ_INBOX = 0x1, SOFT_CQ_ARMED = 0x2, SOFT_CQ_SOLICITED_ONLY = 0x4 };

struct dapl_cq {
    struct soft_work_list ready; /* older than anything in the inbox */
    struct dapl_list members;
    struct dapl_list *last_polled; /* one of them, or the head */
    uint32_t member_count;
    /* Since poll.c last read the clock: how much it has done, and whether any of it was of use. */
    int32_t effort;
    const void *reply_line; /* to be fetched once the consumer has had every completion */
    bool found_work, found_bulk;
    bool needs_target; /* some peer cannot deliver by itself, so only a lease saves wake-ups */
    struct soft_lease lease;
    struct dapl_device *device;
    int fd;

    /* From those who do not have the EVD's lock. */
    struct dapl_lock inbox_lock; /* a leaf */
    atomic_uint flags;           /* enum soft_cq_flag; written under that lock */
    struct soft_work_list inbox;
    struct dapl_list newcomers;
};

/* These two are safe under any lock. */
void soft_cq_deliver(struct dapl_cq *cq, struct soft_work *work);
void soft_cq_join(struct dapl_cq *cq, struct soft_cq_member *member);

void soft_cq_empty_inbox(struct dapl_cq *cq);
void soft_cq_set_armed(struct dapl_cq *cq, bool solicited_only);
void soft_cq_leave(struct dapl_cq *cq, struct soft_cq_member *member);
/* Drops the completions of an EP. */
void soft_cq_purge(struct dapl_cq *cq, const struct dapl_ep_view *ep);

DAPL_INLINE unsigned soft_cq_flags(const struct dapl_cq *cq)
{
    return atomic_load_explicit(&cq->flags, memory_order_relaxed);
}

DAPL_INLINE bool soft_cq_has_completion(struct dapl_cq *cq)
{
    if (!cq->ready.first && unlikely(soft_cq_flags(cq) & SOFT_CQ_INBOX))
        soft_cq_empty_inbox(cq);
    return cq->ready.first;
}

#endif
