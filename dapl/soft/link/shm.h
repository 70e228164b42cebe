/*
 * The shared-memory link: a ring of slots and a ring of bytes each way. Its Unix socket carries
 * only wake-ups and the hang-up. The rings are inline, so that the QP's short path is this same
 * code with its constants folded. link.h says which lock guards it.
 */
#ifndef DAPL_SOFT_SHM_H
#define DAPL_SOFT_SHM_H

#include "dapl/soft/link/lines.h"
#include "dapl/soft/link/link.h"
#include "dapl/soft/link/ring.h"

/* A slot that has arrived. */
struct soft_message {
    enum soft_form form;
    uint32_t size;
    uint32_t ack_step, bytes_step; /* what taking it adds to ack_taken and bytes_taken */
    uint32_t key;                  /* of a short write, like the address */
    uint64_t address;
    union soft_slot *slot;
    uint8_t *bytes;
    bool wants_lines_back; /* those of its payload: see lines.h */
};

struct soft_shm {
    struct soft_link link;
    struct soft_end *mine, *theirs;
    union soft_slot *out_slots, *in_slots;
    uint8_t *out_bytes, *in_bytes;

    /* Running counts of slots and bytes. The limits are as of our last look at the peer's end. */
    uint32_t slots_put, slot_limit, bytes_put, byte_limit, bytes_trimmed;
    uint32_t slots_taken, bytes_taken, slots_reported, bytes_reported;
    /* What the short form leaves out, each way. */
    uint32_t ack_put, ack_taken, high_address_put, high_address_taken;
    uint32_t ack_word_seen;
    unsigned to_notify; /* SOFT_WAKE_FOR_*, since the last flush */
    bool hung_up;
    bool stores_move_lines;      /* see lines.h */
    struct soft_message current; /* whose payload is yet to be read */
    uint64_t wake_ups;           /* that we have sent */
    struct soft_shared *shared;

    /* cross_memory.c */
    bool has_cross_memory, is_same_user;
    pid_t process, peer;
    pid_t peer_thread; /* 0 unless both ends agreed on cross-memory attach */
    uint32_t serial;   /* of grants, offers and accesses */
    int32_t lean;      /* how much more than half of a large copy we make, in 256ths */
    uint64_t alive_until;
    struct soft_view *views; /* view.h; SOFT_GRANTS of them, or NULL */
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
    return (slot + SOFT_SLOTS) & SOFT_LAP_BITS;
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

/* One more stays empty, for soft_shm_fetch_lines. */
DAPL_INLINE bool soft_shm_has_slots(struct soft_shm *shm, uint32_t count)
{
    if (unlikely(shm->slot_limit - shm->slots_put < count))
        shm->slot_limit = soft_acquire(&shm->theirs->slots_taken) + SOFT_SLOTS - 1;
    return shm->slot_limit - shm->slots_put >= count;
}

DAPL_INLINE union soft_slot *soft_shm_next_slot(const struct soft_shm *shm)
{
    return &shm->out_slots[shm->slots_put % SOFT_SLOTS];
}

/* Room in the byte ring, or NULL. */
DAPL_INLINE uint8_t *soft_shm_claim_bytes(struct soft_shm *shm, uint32_t size)
{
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

/* A slot that has its header, and waits for its payload. */
struct soft_claim {
    union soft_slot *slot;
    uint8_t *bytes;
    uint32_t lead;
};

/* False if there is no room. Otherwise soft_publish must follow, once the payload is there. */
DAPL_INLINE bool soft_shm_claim(struct soft_shm *shm, enum soft_form form,
                                const struct soft_frame *frame, struct soft_claim *claim)
{
    if (unlikely(!soft_shm_has_slots(shm, 1)))
        return false;
    union soft_slot *slot = claim->slot = soft_shm_next_slot(shm);
    if (likely(frame->size <= (form ? SOFT_SHORT_INLINE_MAX : SOFT_FULL_INLINE_MAX)))
        claim->bytes = form ? slot->brief.bytes : slot->full.bytes;
    else if (!(claim->bytes = soft_shm_claim_bytes(shm, frame->size)))
        return false;
    const uint32_t step = form ? frame->ack - shm->ack_put : 0;
    claim->lead = soft_lap_of(shm->slots_put++) | form << SOFT_FORM_SHIFT | step |
                  frame->size << SOFT_SIZE_SHIFT;
    shm->ack_put = frame->ack;
    if (form == SOFT_FULL_FORM) {
        slot->full.frame = *frame;
        if (frame->type == SOFT_WRITE)
            shm->high_address_put = (uint32_t)(frame->address >> 32);
    } else if (form == SOFT_SHORT_WRITE) {
        slot->brief.key = frame->key;
        slot->brief.address = (uint32_t)frame->address;
    }
    return true;
}

DAPL_INLINE void soft_publish(const struct soft_claim *claim)
{
    soft_release(&claim->slot->lead, claim->lead);
}

enum { SOFT_SLOTS_AHEAD = 2, SOFT_BYTES_AHEAD = 4096 };

/* For a message's slot: whether the peer can save itself the trouble of giving its payload back. */
DAPL_INLINE uint32_t soft_fetch_hint(uint32_t size, bool in_dialogue)
{
    const bool fetches = size > SOFT_SHORT_INLINE_MAX && size <= SOFT_BYTES_AHEAD && in_dialogue;
    return fetches ? SOFT_FETCHES_LINES : 0;
}

/* After a message has gone: fetches the lines for another of that size. */
DAPL_INLINE void soft_shm_fetch_lines(const struct soft_shm *shm, uint32_t size, bool in_dialogue)
{
    /* A store waits for its line, which is free only while we have to wait for a reply anyway. */
    const bool stores = shm->stores_move_lines && in_dialogue;
    const uint32_t slot = shm->slots_put + (stores ? 0 : SOFT_SLOTS_AHEAD);
    soft_lines_take(&shm->out_slots[slot % SOFT_SLOTS], sizeof(union soft_slot), stores);
    if (size <= SOFT_SHORT_INLINE_MAX)
        return;
    const uint32_t start = shm->bytes_put % SOFT_RING_BYTES;
    const uint32_t room = DAPL_MIN(shm->byte_limit - shm->bytes_put, SOFT_RING_BYTES - start);
    soft_lines_take(shm->out_bytes + start,
                    DAPL_MIN(DAPL_MIN(size, SOFT_BYTES_AHEAD), room & -DAPL_CACHE_LINE), stores);
}

DAPL_INLINE union soft_slot *soft_shm_oldest_slot(const struct soft_shm *shm)
{
    return &shm->in_slots[shm->slots_taken % SOFT_SLOTS];
}

/* The oldest slot's first word with its lap taken out, so that those bits are 0 if it has arrived.
 */
DAPL_INLINE uint32_t soft_shm_lead(const struct soft_shm *shm)
{
    const uint32_t lap = soft_lap_of(shm->slots_taken);
    return soft_acquire(&soft_shm_oldest_slot(shm)->lead) ^ lap;
}

DAPL_INLINE bool soft_has_arrived(uint32_t lead)
{
    return !(lead & SOFT_LAP_BITS);
}

DAPL_INLINE enum soft_form soft_form_of(uint32_t lead)
{
    return (lead & SOFT_FORM_BITS) >> SOFT_FORM_SHIFT;
}

/* Whether it has arrived, has this short form, and holds its payload itself. */
DAPL_INLINE bool soft_is_small(uint32_t lead, enum soft_form form)
{
    return (lead & (SOFT_LAP_BITS | SOFT_FORM_BITS)) == (uint32_t)form << SOFT_FORM_SHIFT &&
           (lead >> SOFT_SIZE_SHIFT) - 1 < SOFT_SHORT_INLINE_MAX;
}

enum { SOFT_BYTES_FETCHED_EARLY = 256 }; /* of a payload: they travel while its header is checked */

/* Describes the oldest slot. Whatever the peer wrote, the payload lies within the mapping. */
DAPL_INLINE struct soft_message soft_shm_peek(const struct soft_shm *shm, uint32_t lead,
                                              enum soft_form form)
{
    union soft_slot *slot = soft_shm_oldest_slot(shm);
    struct soft_message message = {.slot = slot,
                                   .form = form,
                                   .ack_step = lead & SOFT_ACK_STEP_MAX,
                                   .size = lead >> SOFT_SIZE_SHIFT};
    if (form == SOFT_SHORT_WRITE) {
        message.key = soft_read_once(&slot->brief.key);
        message.address =
            (uint64_t)shm->high_address_taken << 32 | soft_read_once(&slot->brief.address);
    }
    if (likely(message.size <= (form ? SOFT_SHORT_INLINE_MAX : SOFT_FULL_INLINE_MAX))) {
        message.bytes = form ? slot->brief.bytes : slot->full.bytes;
    } else {
        const uint32_t start = soft_payload_start(shm->bytes_taken, message.size);
        message.bytes = shm->in_bytes + start % SOFT_RING_BYTES;
        for (uint32_t ahead = 0; ahead < DAPL_MIN(message.size, SOFT_BYTES_FETCHED_EARLY);
             ahead += DAPL_CACHE_LINE)
            __builtin_prefetch(message.bytes + ahead);
        message.wants_lines_back = !(lead & SOFT_FETCHES_LINES);
        message.bytes_step = start + soft_whole_lines(message.size) - shm->bytes_taken;
    }
    return message;
}

/* After a message's payload has been read, and before the peer is told so. */
DAPL_INLINE void soft_shm_give_back_lines(const struct soft_shm *shm,
                                          const struct soft_message *message)
{
    if (!shm->stores_move_lines)
        return;
    soft_lines_take(message->slot, sizeof(*message->slot), true);
    if (message->wants_lines_back)
        soft_lines_take(message->bytes, message->size, true);
}

DAPL_INLINE void soft_shm_consume(struct soft_shm *shm, const struct soft_message *message)
{
    shm->slots_taken++;
    shm->bytes_taken += message->bytes_step;
    shm->ack_taken += message->ack_step;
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
