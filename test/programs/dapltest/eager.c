/*
 * An MPI's eager messages. Each is one signalled RDMA write into the next slot of a ring at the
 * peer, which spins on the slot's last byte and polls its EVD on every turn. In a round the
 * leader sends a window of them, and the follower answers with one.
 */
#include <sys/param.h>

#include "test/programs/common/pattern.h"
#include "test/programs/dapltest/flow.h"

enum { LEAST_SLOTS = 32, MOST_RING_BYTES = 16 << 20, CACHE_LINE = 64 };

static size_t stride(const struct flow *flow)
{
    return roundup(flow->slot_bytes, CACHE_LINE);
}

size_t eager_make_ring(struct flow *flow, const struct plan *plan, struct link_shape *shape)
{
    unsigned most = MIN(flow->deepest, MAX(1, MOST_RING_BYTES / stride(flow)));

    flow->window = MIN(plan->window, most);
    shape->requests = flow->ring_slots = MIN(MAX(flow->window, LEAST_SLOTS), most);
    return flow->ring_slots * stride(flow);
}

void eager_clear_ring(struct flow *flow)
{
    flow->sent = flow->read = 0;
    flow->ring_out = flow->ring_in = (struct ring_place){0};
    for (unsigned slot = 0; slot < flow->ring_slots; slot++)
        flow->sink.bytes[slot * stride(flow) + flow->bytes - 1] = 0;
}

/* Returns where it was. A division would cost some processors more than the post does. */
static inline struct ring_place step(const struct flow *flow, struct ring_place *place)
{
    struct ring_place was = *place;

    if (++place->slot == flow->ring_slots)
        *place = (struct ring_place){.lap = was.lap + 1};
    return was;
}

static inline void send_eager(struct flow *flow)
{
    uint64_t number = flow->sent++;
    struct ring_place place = step(flow, &flow->ring_out);
    size_t offset = place.slot * stride(flow);
    DAT_LMR_TRIPLET local = region_part(&flow->source, offset, flow->bytes);
    DAT_RMR_TRIPLET remote = remote_part(flow->peer_sink, offset, flow->bytes);

    link_drain(&flow->link, flow->ring_slots - 1);
    if (flow->validates)
        pattern_fill(flow->source.bytes + offset, flow->bytes - 1, number);
    flow->source.bytes[offset + flow->bytes - 1] = pattern_mark(place.lap);
    link_post(&flow->link, TRANSFER_WRITE, 1, &local, &remote);
}

static inline void await_eager(struct flow *flow)
{
    uint64_t number = flow->read++;
    struct ring_place place = step(flow, &flow->ring_in);
    const uint8_t *slot = flow->sink.bytes + place.slot * stride(flow);

    link_poll_on(&flow->link, &slot[flow->bytes - 1], pattern_mark(place.lap));
    if (flow->validates)
        pattern_check(slot, flow->bytes - 1, number, "an RDMA write whose last byte has arrived");
}

void eager_rounds(struct flow *flow, uint32_t count)
{
    for (uint32_t round = 0; round < count; round++) {
        for (unsigned n = 0; n < flow->window; n++)
            if (flow->follows)
                await_eager(flow);
            else
                send_eager(flow);
        if (flow->follows)
            send_eager(flow);
        else
            await_eager(flow);
        stats_lap(&flow->stats);
    }
    link_drain(&flow->link, 0);
}
