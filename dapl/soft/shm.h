/*
 * The shared-memory link: rings (shm.c), copies between the two processes (cma.c), and RDMA that
 * the initiator carries out by itself (direct.c). The EP's lock guards it.
 */
#ifndef DAPL_SOFT_SHM_H
#define DAPL_SOFT_SHM_H

#include <endian.h>
#include <string.h>

#include "dapl/soft/qp.h"
#include "dapl/soft/ring.h"

enum {
    SOFT_RING_BEST_MAX = 64 << 10, /* beyond this, one copy by the kernel beats two by the ring */
    SOFT_RING_CHUNK = 32 << 10,    /* the peer empties one while we fill the next */
};

struct soft_shm {
    struct soft_link link;
    struct soft_end *mine, *theirs;
    uint8_t *out_bytes, *in_bytes;

    /* Running counts of slots and bytes. The limits are as of our last look at the peer's end. */
    uint32_t slots_put, slot_limit, bytes_put, byte_limit;
    uint32_t slots_taken, bytes_taken, slots_reported, bytes_reported;
    uint32_t ack_seen;
    bool has_news;          /* for the peer, since the last flush */
    bool hung_up, halted;   /* the socket has ended; the rest of the ring is not to be had */
    uint32_t loans_end;     /* the slot after the last that is lent */
    bool lends, bytes_used; /* since we last knew better */
    uint32_t overdue_visits, nudged_at;
    struct soft_slot burst_head; /* see soft_burst_begin */

    struct soft_shared *shared;
    pid_t peer, peer_thread;
    bool cma;
    uint32_t serial; /* of grants, offers and visits */
    uint64_t offer_seen, linger_until, alive_until;

    /* See direct.c. */
    uint32_t strandings_seen, direct_quota, direct_spell, ring_trips;
};

/* NULL for another kind of link. */
struct soft_shm *soft_shm_of(struct soft_link *link);
/* Wakes the peer's progress thread if it is armed. */
void soft_shm_ring(struct soft_shm *shm);
/* Wakes it anyway, if requests are waiting for a poller that may have gone. */
void soft_shm_nudge(struct dapl_qp *qp);
/* Reads the socket, and returns whether the peer has nudged us. */
bool soft_shm_woken(struct soft_shm *shm);
/* Nudges the peer when this has been called many times with nothing moving. */
void soft_shm_count_wait(struct dapl_qp *qp);
void soft_shm_read_ack(struct dapl_qp *qp);
void soft_shm_flush(struct dapl_qp *qp);
bool soft_shm_has_slots(struct soft_shm *shm, uint32_t count);
/* Claims the next bytes of the outgoing ring, or returns NULL. They must end within this lap. */
uint8_t *soft_shm_claim_bytes(struct soft_shm *shm, uint32_t size);
/* Consumes the next bytes of the incoming ring, or returns NULL if they would pass its end. */
const uint8_t *soft_shm_next_bytes(struct soft_shm *shm, uint32_t size);

DAPL_INLINE bool soft_shm_owes_report(const struct soft_shm *shm)
{
    return shm->slots_taken - shm->slots_reported >= SOFT_SLOTS / 2 ||
           shm->bytes_taken - shm->bytes_reported >= SOFT_RING_BYTES / 4;
}

DAPL_INLINE uint8_t soft_mark_of(uint32_t slot)
{
    return (uint8_t)(slot / SOFT_SLOTS + 1);
}

/* The first word of a frame. */
DAPL_INLINE uint32_t soft_lead_of(uint8_t type, uint8_t flags, uint8_t mark)
{
    return htole32(type | (uint32_t)flags << 8 | (uint32_t)mark << 24);
}

/* express.c. Those that return false leave the job to the general code. */
bool soft_express_is_possible(const struct dapl_qp *qp);
/* The sends below need this to hold. The segment has SOFT_RING_CHUNK bytes at most. */
bool soft_express_may_send(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment);
bool soft_express_send_by_ring(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment);
/* These three are for SOFT_INLINE_MAX bytes at most. */
void soft_express_send(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment);
void soft_burst_begin(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment);
bool soft_burst_extend(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment);
/* Shows the peer the burst, if there is one. This must come before any other use of the ring. */
void soft_burst_end(struct dapl_qp *qp);
bool soft_express_poll(struct dapl_qp *qp, struct dapl_cq *cq);

/* A copy between the processes. The peer allows it for as long as *permit is `expected`. */
struct soft_copy {
    void *local;
    uint64_t remote;
    uint32_t length, remote_key;
    bool to_peer;
    const _Atomic uint64_t *permit;
    uint64_t expected;
};

/* Shares a large one with the peer. With `in_order`, the last byte becomes visible last. */
bool soft_cma_copy(struct soft_shm *shm, const struct soft_copy *copy, bool in_order);
bool soft_cma_has_offer(const struct soft_shm *shm);
/* Makes the half that the peer has on offer, if any. */
void soft_cma_help(struct dapl_qp *qp);
void soft_cma_grant(struct soft_shm *shm, const struct soft_region *region, uint32_t key);
/* Returns once no copy of the peer's can use a permit that we have withdrawn. */
void soft_cma_quiesce(struct soft_shm *shm);

enum soft_direct { SOFT_DIRECT_NO, SOFT_DIRECT_WAIT, SOFT_DIRECT_MOVED };

/* Moves the next part of the request without a frame, and advances out.offset, if that is best. */
enum soft_direct soft_direct_try(struct dapl_qp *qp, const struct soft_request *request);

/* For what the peer may change between a check and a use. */
#define soft_read_once(field) (*(const volatile __typeof__(*(field)) *)(field))
#define soft_load(word) atomic_load_explicit(word, memory_order_relaxed)
#define soft_store(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define soft_acquire(word) atomic_load_explicit(word, memory_order_acquire)
#define soft_release(word, value) atomic_store_explicit(word, value, memory_order_release)

#endif
