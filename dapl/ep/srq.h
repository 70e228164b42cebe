/* Shared receive queues. The SRQ's own lock guards its buffers, and the IA's the rest. */
#ifndef DAPL_EP_SRQ_H
#define DAPL_EP_SRQ_H

#include "dapl/evd/evd.h"
#include "dapl/memory/pz.h"

struct dapl_srq {
    struct dapl_object object;
    struct dapl_shared_queue *queue;
    struct dapl_pz *pz;
    int depth, max_segments, low_watermark;

    /* Buffers complete in any order, so their shadows are a pool. They never move. */
    struct dapl_srq_block *blocks;
    struct dapl_dto *free_slots;
    int slot_count;
    int available;          /* posted, and not yet seen to complete */
    atomic_int outstanding; /* posted, and not yet dequeued; never more than the depth */

    struct dapl_map evds; /* how many of its EPs receive on each */
    struct dapl_task low_task;
    bool low_is_armed;
};

/* An EP that receives on this EVD joins or leaves. The IA's lock is held, and room reserved. */
void dapl_srq_count_ep(struct dapl_srq *srq, struct dapl_evd *evd, int sign);
void dapl_srq_give_back(struct dapl_srq *srq, struct dapl_dto *dto); /* takes the SRQ's lock */
void dapl_srq_destroy(struct dapl_object *object);

#endif
