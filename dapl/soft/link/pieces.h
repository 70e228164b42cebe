/* Stretches of the consumer's memory whose keys have been checked, and copies to and from them. */
#ifndef DAPL_SOFT_PIECES_H
#define DAPL_SOFT_PIECES_H

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#include "dapl/util/compiler.h"

enum { SOFT_SEGMENTS_MAX = 32 };

struct soft_pieces {
    int count;
    struct iovec iov[SOFT_SEGMENTS_MAX];
};

DAPL_INLINE void *soft_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

DAPL_INLINE void soft_copy_ends(uint8_t *to, const uint8_t *from, size_t length, size_t each)
{
    memcpy(to, from, each);
    memcpy(to + length - each, from + length - each, each);
}

/* memcpy, without the call for up to a cache line. */
DAPL_INLINE void soft_copy(uint8_t *to, const uint8_t *from, size_t length)
{
    if (length <= 8) {
        if (length >= 4)
            soft_copy_ends(to, from, length, 4);
        else if (length >= 2)
            soft_copy_ends(to, from, length, 2);
        else if (length)
            *to = *from;
    } else if (length > 32) {
        if (likely(length <= 64))
            soft_copy_ends(to, from, length, 32);
        else
            memcpy(to, from, length);
    } else if (length > 16) {
        soft_copy_ends(to, from, length, 16);
    } else {
        soft_copy_ends(to, from, length, 8);
    }
}

/* At least one byte. Programs spin on the last, so it is stored once, after all the others. */
DAPL_INLINE void soft_copy_in_order(uint8_t *to, const uint8_t *from, size_t length)
{
    soft_copy(to, from, (uint32_t)length - 1);
    atomic_store_explicit((_Atomic uint8_t *)to + length - 1, from[length - 1],
                          memory_order_release);
}

/* These two copy the first `length` bytes of the pieces. */
static inline void soft_pieces_gather(const struct soft_pieces *from, uint8_t *to, size_t length)
{
    for (const struct iovec *piece = from->iov; length; piece++) {
        const size_t part = DAPL_MIN(length, piece->iov_len);
        to = mempcpy(to, piece->iov_base, part);
        length -= part;
    }
}

static inline void soft_pieces_scatter(const struct soft_pieces *to, const uint8_t *from,
                                       size_t length)
{
    for (const struct iovec *piece = to->iov; length; piece++) {
        const size_t part = DAPL_MIN(length, piece->iov_len);
        soft_copy_in_order(piece->iov_base, from, part);
        from += part;
        length -= part;
    }
}

#endif
