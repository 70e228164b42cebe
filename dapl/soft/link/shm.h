/*
 * The shared-memory link: a ring of slots and a ring of bytes each way. Its Unix socket carries
 * only wake-ups and the hang-up. The rings are inline, so that the QP's short path is this same
 * code with its constants folded. link.h says which lock guards it.
 */
#ifndef DAPL_SOFT_SHM_H
#define DAPL_SOFT_SHM_H

#include "dapl/soft/link/link.h"
#include "dapl/soft/link/ring.h"

/* A slot that has arrived. Only the form and the last three are set for a full one. */
struct soft_message {
    enum soft_form form;
    uint32_t ack, key;
    uint64_t address;
    uint32_t size;
    uint32_t bytes_end; /* what bytes_taken is to become */
    const uint8_t *bytes;
};

struct soft_shm {
    struct soft_link link;
    struct soft_end *mine, *theirs;
    uint8_t *out_bytes, *in_bytes;

    /* Running counts of slots and bytes. The limits are as of our last look at the peer's end. */
    uint32_t slots_put, slot_limit, bytes_put, byte_limit, bytes_trimmed;
    uint32_t slots_taken, bytes_taken, slots_reported, bytes_reported;
    /* What the short form leaves out, each way. */
    uint32_t ack_put, ack_taken, high_address_put, high_address_taken;
    uint32_t ack_word_seen;
    unsigned to_notify; /* SOFT_WAKE_FOR_*, since the last flush */
    bool hung_up;
    struct soft_message current; /* whose payload is yet to be read */
    uint64_t wake_ups;           /* that we have sent */
    struct soft_shared *shared;

    /* cross_memory.c */
    bool has_cross_memory, is_same_user;
    pid_t process, peer;
    pid_t peer_thread; /* 0 unless both ends agreed on cross-memory attach */
    uint32_t serial;   /* of grants, offers and accesses */
    uint64_t alive_until;
};

/* The requester makes the memory, and gets a descriptor to pass on; the acceptor adopts that. */
struct soft_link *soft_shm_create(int fd, int *memory_fd);
struct soft_link *soft_shm_adopt(int fd, int memory_fd);
/* NULL for another kind of link. */
struct soft_shm *soft_shm_of(struct soft_link *link);

/* Tells the peer how much we have taken. */
void soft_shm_report(struct soft_shm *shm);
/* And the acknowledgement with it, which needs no slot. */
void soft_shm_put_ack(struct soft_shm *shm, uint32_t ack);
/* Tells the peer's progress thread that its poller has left our requests waiting. */
void soft_shm_remind(struct soft_shm *shm);
/* Reads the socket. True if the peer has sent a reminder. */
bool soft_shm_read_socket(struct soft_shm *shm);
void soft_shm_wake(struct soft_shm *shm, unsigned reason);

DAPL_INLINE unsigned soft_shm_peer_attention(const struct soft_shm *shm)
{
    return soft_load(&shm->theirs->attention);
}

/*
 * Follows our stores with a wake-up, if the peer wants one for that reason. While it polls there is
 * no fence between the two, so it has to allow for SOFT_STORE_TIME when it stops.
 */
DAPL_INLINE void soft_shm_notify(struct soft_shm *shm, unsigned reason)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely((soft_shm_peer_attention(shm) & (SOFT_POLLED | reason)) != SOFT_POLLED))
        soft_shm_wake(shm, reason);
}

#define SOFT_STORE_TIME (4 * DAPL_USEC)

DAPL_INLINE uint32_t soft_lap_of(uint32_t slot)
{
    return (slot / SOFT_SLOTS + 1) & SOFT_LAP_MASK;
}

/* Where a payload goes in a byte ring that is filled up to `count`: it never wraps. */
DAPL_INLINE uint32_t soft_payload_start(uint32_t count, uint32_t size)
{
    const uint32_t left = SOFT_RING_BYTES - count % SOFT_RING_BYTES;
    return size > left ? count + left : count;
}

DAPL_INLINE uint32_t soft_whole_lines(uint32_t size)
{
    return (size + DAPL_CACHE_LINE - 1) & -DAPL_CACHE_LINE;
}

DAPL_INLINE bool soft_shm_has_slots(struct soft_shm *shm, uint32_t count)
{
    if (unlikely(shm->slot_limit - shm->slots_put < count))
        shm->slot_limit = soft_acquire(&shm->theirs->slots_taken) + SOFT_SLOTS;
    return shm->slot_limit - shm->slots_put >= count;
}

DAPL_INLINE union soft_slot *soft_shm_next_slot(const struct soft_shm *shm)
{
    return &shm->mine->slots[shm->slots_put % SOFT_SLOTS];
}

/* Where the next slot's payload goes, or NULL if there is no room. soft_shm_publish must follow. */
DAPL_INLINE uint8_t *soft_shm_claim(struct soft_shm *shm, enum soft_form form, uint32_t size)
{
    if (!soft_shm_has_slots(shm, 1))
        return NULL;
    if (likely(form ? size <= SOFT_SHORT_INLINE_MAX : size <= SOFT_FULL_INLINE_MAX))
        return form ? soft_shm_next_slot(shm)->brief.bytes : soft_shm_next_slot(shm)->full.bytes;
    const uint32_t start = soft_payload_start(shm->bytes_put, size);
    const uint32_t end = start + soft_whole_lines(size);
    if ((int32_t)(end - shm->byte_limit) > 0) {
        shm->byte_limit = soft_acquire(&shm->theirs->bytes_taken) + SOFT_RING_BYTES;
        if ((int32_t)(end - shm->byte_limit) > 0)
            return NULL;
    }
    shm->bytes_put = end;
    return shm->out_bytes + start % SOFT_RING_BYTES;
}

DAPL_INLINE bool soft_shm_fits_short_form(const struct soft_shm *shm,
                                          const struct soft_frame *frame)
{
    return !frame->flags && frame->size == frame->total && frame->size - 1 < SOFT_CHUNK_MAX &&
           frame->ack - shm->ack_put <= SOFT_ACK_STEP_MAX &&
           (frame->type == SOFT_SEND ||
            (frame->type == SOFT_WRITE && frame->address >> 32 == shm->high_address_put));
}

DAPL_INLINE void soft_shm_publish(struct soft_shm *shm, enum soft_form form,
                                  const struct soft_frame *frame)
{
    union soft_slot *slot = soft_shm_next_slot(shm);
    const uint32_t step = form ? frame->ack - shm->ack_put : 0;
    if (form == SOFT_FULL_FORM) {
        slot->full.frame = *frame;
        if (frame->type == SOFT_WRITE)
            shm->high_address_put = (uint32_t)(frame->address >> 32);
    } else if (form == SOFT_SHORT_WRITE) {
        slot->brief.key = frame->key;
        slot->brief.address = (uint32_t)frame->address;
    }
    soft_release(&slot->lead, soft_lap_of(shm->slots_put) | form << SOFT_FORM_SHIFT |
                                  step << SOFT_ACK_SHIFT | frame->size << SOFT_SIZE_SHIFT);
    shm->slots_put++;
    shm->ack_put = frame->ack;
}

DAPL_INLINE const union soft_slot *soft_shm_oldest_slot(const struct soft_shm *shm)
{
    return &shm->theirs->slots[shm->slots_taken % SOFT_SLOTS];
}

DAPL_INLINE bool soft_shm_has_arrival(const struct soft_shm *shm)
{
    return (soft_load(&soft_shm_oldest_slot(shm)->lead) & SOFT_LAP_MASK) ==
           soft_lap_of(shm->slots_taken);
}

/* False if no slot has arrived. Whatever the peer wrote, the payload lies within the mapping. */
DAPL_INLINE bool soft_shm_peek(const struct soft_shm *shm, struct soft_message *message)
{
    const union soft_slot *slot = soft_shm_oldest_slot(shm);
    const uint32_t lap = soft_lap_of(shm->slots_taken), lead = soft_acquire(&slot->lead);
    if ((lead & SOFT_LAP_MASK) != lap)
        return false;
    const enum soft_form form = message->form = lead >> SOFT_FORM_SHIFT & SOFT_FORM_MASK;
    const uint32_t size = message->size = lead >> SOFT_SIZE_SHIFT;
    message->ack = shm->ack_taken + (lead >> SOFT_ACK_SHIFT & SOFT_ACK_STEP_MAX);
    message->key = soft_read_once(&slot->brief.key);
    message->address =
        (uint64_t)shm->high_address_taken << 32 | soft_read_once(&slot->brief.address);
    if (likely(size <= SOFT_SHORT_INLINE_MAX && (form || size <= SOFT_FULL_INLINE_MAX))) {
        message->bytes = form ? slot->brief.bytes : slot->full.bytes;
        message->bytes_end = shm->bytes_taken;
    } else {
        const uint32_t start = soft_payload_start(shm->bytes_taken, size);
        message->bytes = shm->in_bytes + start % SOFT_RING_BYTES;
        message->bytes_end = start + soft_whole_lines(size);
    }
    return true;
}

DAPL_INLINE void soft_shm_consume(struct soft_shm *shm, const struct soft_message *message)
{
    shm->slots_taken++;
    shm->bytes_taken = message->bytes_end;
    shm->ack_taken = message->ack;
}

DAPL_INLINE bool soft_shm_owes_report(const struct soft_shm *shm)
{
    return shm->slots_taken - shm->slots_reported >= SOFT_SLOTS / 2 ||
           shm->bytes_taken - shm->bytes_reported >= SOFT_RING_BYTES / 4;
}

/* Frames carry it too, so only a change counts: an old value would in time look like a new one. */
DAPL_INLINE bool soft_shm_take_ack(struct soft_shm *shm, uint32_t *ack)
{
    *ack = soft_acquire(&shm->theirs->ack);
    if (*ack == shm->ack_word_seen)
        return false;
    shm->ack_word_seen = *ack;
    return true;
}

#endif
