/*
 * The memory that the soft provider shares with a peer on its host. That peer may be another user,
 * who gets no cross-memory attach but can write anything anywhere in it.
 */
#include "test/fuzz/soft_bench.h"

#include <unistd.h>

#include "dapl/soft/shm.h"

static uint32_t slots_put;

struct soft_link *peer_make_link(struct dapl_loop *loop, struct dapl_watch *watch)
{
    int memory_fd;
    struct soft_link *link = soft_shm_create(loop, watch, &memory_fd);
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

void peer_move(struct script *script, struct soft_link *link, int fd)
{
    struct soft_shm *shm = soft_shm_of(link);
    struct soft_end *peer = shm->theirs;
    const uint8_t move = script_byte(script);
    if (move < 176) {
        struct soft_frame *frame = &peer->slots[slots_put % SOFT_SLOTS].frame;
        *frame = script_frame(script);
        frame->mark = soft_mark_of(slots_put++);
    } else if (move < 192) {
        peer->ack += move - 175;
    } else if (move < 208) {
        peer->slots_taken = shm->slots_put;
        peer->bytes_taken = shm->bytes_put;
    } else if (move < 216) {
        peer->armed = 1;
        send(fd, move % 2 ? "b" : "n", 1, MSG_NOSIGNAL);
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
