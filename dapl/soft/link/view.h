/*
 * Views of the peer's regions that are shared from birth: we map their files, and write with plain
 * stores. The peer takes one back as it does any grant. link.h says which lock guards them.
 */
#ifndef DAPL_SOFT_VIEW_H
#define DAPL_SOFT_VIEW_H

#include "dapl/soft/link/cross_memory.h"
#include "dapl/soft/link/guarded_copy.h"

/* Of the grant with the same index. Its length is 0 until it is mapped. */
struct soft_view {
    uint64_t permit, start, length;
    uint8_t *bytes;
    uint32_t writes; /* that have gone through the kernel */
};

/* Call it after a write by cross-memory attach. It maps a region that is written often. */
void soft_view_consider(struct soft_shm *shm, const struct soft_cross_copy *copy);
void soft_views_drop(struct soft_shm *shm);

/* At least one byte. After false, any but the last may have been written. */
DAPL_INLINE bool soft_view_write(struct soft_shm *shm, uint32_t key, uint64_t address,
                                 const void *from, uint32_t length)
{
    if (!shm->views)
        return false;
    const struct soft_view *view = &shm->views[key % SOFT_GRANTS];
    const uint64_t offset = address - view->start;
    if (unlikely((uint32_t)view->permit != key || offset >= view->length ||
                 length > view->length - offset))
        return false;
    uint8_t *to = view->bytes + offset;
    dapl_prefetch_to_write(to + length - 1);
    soft_cross_begin_access(shm);
    const bool is_written = soft_guarded_copy(
        to, from, length, &shm->theirs->grants[key % SOFT_GRANTS].permit, view->permit);
    soft_cross_end_access(shm);
    return is_written;
}

#endif
