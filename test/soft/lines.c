/* The stores that move cache lines, on any processor: they must spare every byte that is in use. */
#include "test/soft/side.h"

#include "dapl/soft/link/shm.h"

enum { STEPS = 4000 };

struct ring {
    struct soft_shm writer, reader;
    uint32_t sizes[SOFT_SLOTS];
};

/* Both ends of one direction. The byte ring has a page after it, which has to stay as it is. */
static struct ring ring_make(void)
{
    struct soft_end *ends = kit_allocate(2 * sizeof(*ends));
    uint8_t *bytes = kit_allocate(SOFT_RING_BYTES + SOFT_BYTES_AHEAD);
    pattern_fill(bytes + SOFT_RING_BYTES, SOFT_BYTES_AHEAD, 0);
    return (struct ring){.writer = {.theirs = &ends[1],
                                    .out_slots = ends[0].slots,
                                    .out_bytes = bytes,
                                    .stores_move_lines = true},
                         .reader = {.mine = &ends[1],
                                    .in_slots = ends[0].slots,
                                    .in_bytes = bytes,
                                    .stores_move_lines = true}};
}

static bool put(struct ring *ring, uint32_t size)
{
    const uint32_t number = ring->writer.slots_put;
    const struct soft_frame frame = {.type = SOFT_SEND, .size = size, .total = size};
    struct soft_claim claim;
    if (!soft_shm_claim(&ring->writer, SOFT_SHORT_SEND, &frame, &claim))
        return false;
    pattern_fill(claim.bytes, size, number);
    ring->sizes[number % SOFT_SLOTS] = size;
    soft_publish(&claim);
    soft_shm_fetch_lines(&ring->writer, size, true);
    return true;
}

static void take(struct ring *ring)
{
    struct soft_shm *reader = &ring->reader;
    const uint32_t lead = soft_shm_lead(reader);
    CHECK(soft_has_arrived(lead));
    const struct soft_message message = soft_shm_peek(reader, lead, soft_form_of(lead));
    EQUAL(message.size, ring->sizes[reader->slots_taken % SOFT_SLOTS]);
    expect_pattern(message.bytes, message.size, reader->slots_taken);
    soft_shm_give_back_lines(reader, &message);
    soft_shm_consume(reader, &message);
    reader->mine->slots_taken = reader->slots_taken;
    reader->mine->bytes_taken = reader->bytes_taken;
}

static const struct load {
    const char *name;
    uint32_t least, most;
} loads[] = {{"full_slots", SOFT_SHORT_INLINE_MAX, SOFT_SHORT_INLINE_MAX},
             {"long_payloads", SOFT_BYTES_AHEAD, 2 * SOFT_BYTES_AHEAD},
             {"every_size", 1, 2 * SOFT_BYTES_AHEAD}};

TEST_EACH(a_ring_that_is_kept_full_loses_no_byte_of, loads)
{
    struct ring ring = ring_make();
    uint64_t random = options.seed;
    for (int step = 0; step < STEPS; step++) {
        while (put(&ring, row->least + random_below(&random, row->most - row->least + 1)))
            continue;
        take(&ring);
    }
    expect_pattern(ring.writer.out_bytes + SOFT_RING_BYTES, SOFT_BYTES_AHEAD, 0);
}
