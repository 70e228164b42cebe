/* Shared receive queues. The SRQ's own lock guards its buffers, and the IA's its list of EPs. */
#ifndef DAPL_SRQ_H
#define DAPL_SRQ_H

#include "dapl/base/dto.h"
#include "dapl/memory/memory.h"

struct dapl_srq {
    struct dapl_object object;
    struct dapl_shared_queue *queue; /* the transport's own */
    struct dapl_pz *pz;
    int depth, max_segments, low_watermark;

    /* Buffers complete in any order, so their shadows are a pool. They never move. */
    struct dapl_srq_block *blocks;
    struct dapl_dto *free_slots;
    int slot_count;
    int available; /* posted, and not yet seen to complete */

    struct dapl_list eps;
    struct dapl_task low_task;
    bool low_is_armed;
};

#endif
