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

#include <stdbool.h>
#include <stdint.h>

#include "dapl/util/compiler.h"

static inline bool soft_stores_move_lines(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/* It stores to each line's last byte, since a slot's first ones say whether it has arrived. */
DAPL_INLINE void soft_lines_take(void *first_line, uint32_t length, bool by_storing)
{
    for (uint32_t offset = 0; offset < length; offset += DAPL_CACHE_LINE) {
        uint8_t *line = (uint8_t *)first_line + offset;
        if (by_storing)
            *(volatile uint8_t *)&line[DAPL_CACHE_LINE - 1] = 0;
        else
            dapl_prefetch_to_write(line);
    }
}

#endif
