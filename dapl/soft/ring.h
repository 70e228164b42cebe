/*
 * The memory that the two ends of a connection on one host share. The peer can write to all of it
 * at any time, so a value is read once, and checked before it is used.
 */
#ifndef DAPL_SOFT_RING_H
#define DAPL_SOFT_RING_H

#include "dapl/soft/wire.h"

enum {
    SOFT_SLOTS = 128,
    SOFT_INLINE_MAX = 32,
    SOFT_RING_BYTES = 256 << 10,
    SOFT_GRANTS = 64,
    SOFT_APART = 128,      /* processors fetch cache lines in pairs */
    SOFT_PAGE_MAX = 65536, /* the byte rings are given back in whole pages */
};

/* A payload that is still in the sender's memory. */
struct soft_loan {
    uint64_t address;
    uint32_t key;
    uint8_t last_byte;
};

/* One frame. A larger payload is next in the byte ring, unless it is lent. */
struct soft_slot {
    union {
        _Atomic uint32_t lead; /* type, flags and mark; it releases the rest */
        struct soft_frame frame;
    };
    union {
        uint8_t bytes[SOFT_INLINE_MAX];
        struct soft_loan loan;
    };
};

/* Lets the peer reach a region by itself. The permit is a serial number over the key, or 0. */
struct soft_grant {
    _Atomic uint64_t permit, start, length, rights;
};

enum soft_offer_state { SOFT_NO_OFFER, SOFT_OFFERED_HALF, SOFT_HALF_TAKEN, SOFT_HALF_DONE };

/* Half of a large copy, for the peer to make if it is quick. */
struct soft_offer {
    _Atomic uint64_t state; /* a serial number, times four, plus enum soft_offer_state */
    _Atomic uint64_t helper_address, driver_address;
    _Atomic uint32_t length, helper_key, to_driver, cpu;
};

/* A copy to or from the peer's memory that is under way. See cma.c. */
struct soft_visit {
    _Atomic uint64_t visitor;          /* a serial number over the thread's id, or 0 */
    _Atomic uintptr_t address, length; /* the kernel reads these as a struct iovec */
};

/* What one end tells the other, in lines that change at different rates. */
struct soft_end {
    _Alignas(SOFT_APART) _Atomic uint32_t ack;
    _Atomic uint32_t slots_taken, bytes_taken;

    _Alignas(SOFT_APART) _Atomic uint32_t armed; /* the peer clears it, and rings */
    _Atomic uint32_t strandings; /* how often a request waited for a poller that had gone */
    _Atomic uint64_t loans_recalled;
    _Atomic uint32_t has_left; /* releases the goodbye */
    struct soft_frame goodbye;

    _Alignas(SOFT_APART) struct soft_visit visit;
    _Alignas(SOFT_APART) struct soft_offer offer;
    _Alignas(SOFT_APART) struct soft_grant grants[SOFT_GRANTS];
    _Alignas(SOFT_APART) struct soft_slot slots[SOFT_SLOTS];
};

/* The requester's end is the first. Pages that nobody has touched take no memory. */
struct soft_shared {
    uint64_t nonce; /* for the probe */
    struct soft_end ends[2];
};

/* The byte rings follow, in the same order. */
enum { SOFT_SHARED_SIZE = SOFT_PAGE_MAX + 2 * SOFT_RING_BYTES };

_Static_assert(sizeof(struct soft_shared) <= SOFT_PAGE_MAX, "it ends before the byte rings");
_Static_assert(sizeof(struct soft_slot) == DAPL_CACHE_LINE, "a small message is one cache line");

#endif
