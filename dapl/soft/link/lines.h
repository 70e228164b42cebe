/*
 * Moving the rings' cache lines to the processor that needs them next. None of it has any meaning
 * to the peer.
 *
 * On AMD's processors a line that the reader has only read stays in the writer's cache too. Each
 * write to such a line then waits for the reader's processor, and no prefetch helps. So there both
 * ends move a line by storing to a byte of it that is not in use. Elsewhere the writer prefetches.
 */
#ifndef DAPL_SOFT_LINES_H
#define DAPL_SOFT_LINES_H

#include "dapl/soft/link/shm.h"

enum { SOFT_SLOTS_AHEAD = 2, SOFT_BYTES_AHEAD = 4096 };

static inline bool soft_stores_move_lines(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/* The last byte, since a slot's first ones say whether it has arrived. */
DAPL_INLINE void soft_line_touch(void *line)
{
    ((volatile uint8_t *)line)[DAPL_CACHE_LINE - 1] = 0;
}

/* For a message's slot: whether the peer can save itself the trouble of giving its payload back. */
DAPL_INLINE uint32_t soft_lines_hint(uint32_t size, bool in_dialogue)
{
    return size > SOFT_SHORT_INLINE_MAX && size <= SOFT_BYTES_AHEAD && in_dialogue
               ? SOFT_FETCHES_LINES
               : 0;
}

/* After a message has gone: fetches the lines for another of that size. */
DAPL_INLINE void soft_lines_fetch(const struct soft_shm *shm, uint32_t size, bool in_dialogue)
{
    /* A store waits for its line, which is free only while we have to wait for a reply anyway. */
    const bool stores = shm->stores_move_lines && in_dialogue;
    if (stores)
        soft_line_touch(soft_shm_next_slot(shm));
    else
        dapl_prefetch_to_write(&shm->out_slots[(shm->slots_put + SOFT_SLOTS_AHEAD) % SOFT_SLOTS]);
    if (size <= SOFT_SHORT_INLINE_MAX)
        return;
    const uint32_t start = shm->bytes_put % SOFT_RING_BYTES;
    const uint32_t room = DAPL_MIN(shm->byte_limit - shm->bytes_put, SOFT_RING_BYTES - start);
    uint8_t *line = shm->out_bytes + start;
    const uint8_t *end = line + DAPL_MIN(DAPL_MIN(size, SOFT_BYTES_AHEAD), room & -DAPL_CACHE_LINE);
    for (; line < end; line += DAPL_CACHE_LINE) {
        if (stores)
            soft_line_touch(line);
        else
            dapl_prefetch_to_write(line);
    }
}

/* After a message's payload has been read, and before the peer is told so. */
DAPL_INLINE void soft_lines_give_back(const struct soft_shm *shm,
                                      const struct soft_message *message)
{
    if (!shm->stores_move_lines)
        return;
    soft_line_touch(message->slot);
    if (!message->wants_lines_back)
        return;
    for (uint32_t offset = 0; offset < message->size; offset += DAPL_CACHE_LINE)
        soft_line_touch(message->bytes + offset);
}

#endif
