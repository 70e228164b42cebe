/*
 * The memory that the soft provider shares with a peer on its host. That peer may be another user,
 * who gets no cross-memory attach but can write anything anywhere in it.
 */
#include "test/fuzz/soft_bench.h"

#include <unistd.h>

static uint32_t slots_put;

struct soft_link *peer_make_link(int own_fd)
{
    int memory_fd;
    struct soft_link *link = soft_shm_create(own_fd, &memory_fd);
    if (link)
        close(memory_fd);
    slots_put = 0;
    return link;
}

static void scribble(struct script *script, void *memory, size_t size)
{
    uint16_t place;
    script_read(script, &place, sizeof(place));
    script_read(script, (uint32_t *)memory + place % (size / sizeof(uint32_t)), sizeof(uint32_t));
}

static void put_slot(struct script *script, const struct soft_shm *shm, enum soft_form form)
{
    union soft_slot *slot = &shm->theirs->slots[slots_put % SOFT_SLOTS];
    const struct soft_frame frame = script_frame(script);
    const uint32_t step = (frame.ack - shm->ack_taken) & SOFT_ACK_STEP_MAX;
    if (form == SOFT_FULL_FORM) {
        slot->full.frame = frame;
    } else {
        slot->brief.key = frame.key;
        slot->brief.address = (uint32_t)frame.address;
    }
    slot->lead =
        soft_lap_of(slots_put++) | form << SOFT_FORM_SHIFT | step | frame.size << SOFT_SIZE_SHIFT;
}

void peer_move(struct script *script, struct soft_link *link, int fd)
{
    struct soft_shm *shm = soft_shm_of(link);
    struct soft_end *peer = shm->theirs;
    const uint8_t move = script_byte(script);
    if (move < 176) {
        put_slot(script, shm, move % 8 < 4 ? SOFT_FULL_FORM : move % 4);
    } else if (move < 192) {
        peer->ack += move - 175;
    } else if (move < 208) {
        peer->slots_taken = shm->slots_put;
        peer->bytes_taken = shm->bytes_put;
    } else if (move < 216) {
        peer->attention = script_byte(script);
        send(fd, move % 2 ? "w" : "r", 1, MSG_NOSIGNAL);
    } else if (move < 220) {
        peer->goodbye = script_frame(script);
        peer->has_left = 1;
    } else if (move < 240) {
        scribble(script, peer,
                 move < 230 ? sizeof(peer->ack) * 3 : offsetof(struct soft_end, slots));
    } else {
        scribble(script, shm->shared, sizeof(*shm->shared));
    }
}
