/*
 * The memory that the two ends of a connection on one host share. The peer can write to all of it
 * at any time, so a value is read once, and checked before it is used.
 */
#ifndef DAPL_SOFT_RING_H
#define DAPL_SOFT_RING_H

#include "dapl/soft/link/wire.h"

enum {
    SOFT_SLOTS = 128,
    SOFT_RING_BYTES = 256 << 10,
    SOFT_CHUNK_MAX = 32 << 10, /* of a slot's payload */
    SOFT_SHORT_INLINE_MAX = 52,
    SOFT_FULL_INLINE_MAX = 24,
    SOFT_GRANTS = 64,
    SOFT_RECEIVES_SHOWN = 64,
    SOFT_APART = 128,      /* processors fetch cache lines in pairs */
    SOFT_PAGE_MAX = 65536, /* the byte rings are given back in whole pages */
};

/*
 * A slot's first word releases the rest. From its lowest bit: how far the acknowledgement has risen
 * since the last slot (7 bits); the lap (2), which tells a new slot from an old one; the form (2);
 * hints that the writer is in a deep stream (1) and that it fetches its payload's lines by itself
 * (1); and in the upper half the size of the payload.
 */
enum soft_form { SOFT_FULL_FORM, SOFT_SHORT_SEND = SOFT_SEND, SOFT_SHORT_WRITE = SOFT_WRITE };
enum { SOFT_ACK_STEP_MAX = SOFT_SLOTS - 1, SOFT_LAP_BITS = 3 * SOFT_SLOTS };
enum { SOFT_FORM_SHIFT = 9, SOFT_FORM_BITS = 3 << SOFT_FORM_SHIFT, SOFT_SIZE_SHIFT = 16 };
enum { SOFT_IN_STREAM = 4 << SOFT_FORM_SHIFT, SOFT_FETCHES_LINES = 8 << SOFT_FORM_SHIFT };

/* One frame. A payload that does not fit is next in the byte ring. */
union soft_slot {
    _Atomic uint32_t lead;
    /* A whole send or write with no flags. An address's upper half is the last full write's. */
    struct {
        uint32_t lead, key, address;
        uint8_t bytes[SOFT_SHORT_INLINE_MAX];
    } brief;
    struct {
        uint32_t lead, unused;
        struct soft_frame frame;
        uint8_t bytes[SOFT_FULL_INLINE_MAX];
    } full;
};

/* Lets the peer reach a region by itself. The permit is a serial number over the key, or 0. */
struct soft_grant {
    _Atomic uint64_t permit, start, length;
    _Atomic uint32_t rights;
    _Atomic int32_t file; /* our descriptor of what backs it, if the peer may map that; or -1 */
    _Atomic uint64_t device, inode, file_offset;
};

/* The first segment of a posted receive. */
struct soft_shown_receive {
    _Atomic uint64_t address;
    _Atomic uint32_t length, key;
};

enum soft_offer_state { SOFT_NO_OFFER, SOFT_OFFER_OPEN, SOFT_OFFER_TAKEN, SOFT_OFFER_DONE };

/* Half of a large copy, for the peer to make if it is quick. */
struct soft_offer {
    _Atomic uint64_t state; /* a serial number, times four, plus enum soft_offer_state */
    _Atomic uint64_t helper_address, initiator_address;
    _Atomic uint32_t length, helper_key, to_initiator, cpu;
};

/* A copy to or from the peer's memory that is under way. See cross_memory.c. */
struct soft_access {
    _Atomic uint64_t thread;           /* a serial number over the thread's id, or 0 */
    _Atomic uintptr_t address, length; /* the kernel reads these as a struct iovec */
};

/* What one end tells the other, in lines that change at different rates. */
struct soft_end {
    _Alignas(SOFT_APART) _Atomic uint32_t ack; /* for when there is no frame to carry it */
    _Atomic uint32_t slots_taken, bytes_taken;

    /* enum soft_attention. The peer clears SOFT_WAKE when it wakes us. */
    _Alignas(SOFT_APART) _Atomic uint32_t attention;
    _Atomic uint32_t has_left; /* releases the goodbye */
    struct soft_frame goodbye;

    _Alignas(SOFT_APART) struct soft_access access;
    _Alignas(SOFT_APART) struct soft_offer offer;
    _Alignas(SOFT_APART) struct soft_grant grants[SOFT_GRANTS];
    _Alignas(SOFT_APART) _Atomic uint64_t receives_shown; /* a running count; releases them */
    struct soft_shown_receive receives[SOFT_RECEIVES_SHOWN];
    _Alignas(SOFT_APART) union soft_slot slots[SOFT_SLOTS];
};

/* The requester's end is the first. Pages that nobody has touched take no memory. */
struct soft_shared {
    uint64_t nonce; /* for the probe */
    struct soft_end ends[2];
};

/* The byte rings follow, in the same order. */
enum { SOFT_SHARED_SIZE = SOFT_PAGE_MAX + 2 * SOFT_RING_BYTES };

_Static_assert(sizeof(struct soft_shared) <= SOFT_PAGE_MAX, "it ends before the byte rings");
_Static_assert(4 * SOFT_SLOTS == 1 << SOFT_FORM_SHIFT, "the form follows the lap");
_Static_assert(sizeof(union soft_slot) == DAPL_CACHE_LINE, "a small message is one cache line");

/* For what the peer may change between a check and a use. */
#define soft_read_once(field) (*(const volatile __typeof__(*(field)) *)(field))
#define soft_load(word) atomic_load_explicit(word, memory_order_relaxed)
#define soft_store(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define soft_acquire(word) atomic_load_explicit(word, memory_order_acquire)
#define soft_release(word, value) atomic_store_explicit(word, value, memory_order_release)

/* ThreadSanitizer refuses a fence, and could not follow this one into another process anyway. */
DAPL_INLINE void soft_fence(void)
{
#if DAPL_THREAD_SANITIZER
    __sync_synchronize();
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif
