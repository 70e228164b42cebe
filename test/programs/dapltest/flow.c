/*
 * Latency, bandwidth and message rate. The loops have the shape of ucx_perftest's, so that the
 * figures compare: one buffer each way, every request signalled, one clock reading an iteration
 * on each side. Checking the data needs a slot of its own for each operation in flight.
 */
#include "test/programs/dapltest/flow.h"

#include <string.h>
#include <sys/param.h>

#include "test/programs/common/pattern.h"

static size_t slot_offset(const struct flow *flow, uint64_t number)
{
    return flow->validates ? number % flow->window * flow->slot_bytes : 0;
}

static void cut_into_segments(const struct flow *flow, DAT_LMR_TRIPLET *segments,
                              const struct region *region, size_t offset, uint32_t bytes)
{
    uint32_t each = bytes / flow->segments;

    for (size_t i = 0; i < flow->segments; i++)
        segments[i] = region_part(region, offset + i * each, each);
}

/* Points the next request at the slot for operation `number`. */
static void aim(struct flow *flow, enum transfer transfer, const DAT_RMR_TRIPLET *remote,
                uint64_t number)
{
    size_t offset = slot_offset(flow, number);

    cut_into_segments(flow, flow->local, transfer == TRANSFER_READ ? &flow->sink : &flow->source,
                      offset, flow->bytes);
    flow->remote = remote_part(*remote, offset, flow->bytes);
}

/* Messages. The receive queue is kept full, of receives that fit the largest size. */

static inline void post_receive(struct flow *flow)
{
    if (flow->validates)
        cut_into_segments(flow, flow->inbox, &flow->sink,
                          slot_offset(flow, flow->link.posted_receives), flow->slot_bytes);
    link_post_receive(&flow->link, flow->segments, flow->inbox);
}

static inline void send_message(struct flow *flow)
{
    if (flow->validates) {
        aim(flow, TRANSFER_SEND, &flow->peer_sink, flow->sent);
        pattern_fill(flow->source.bytes + slot_offset(flow, flow->sent), flow->bytes, flow->sent);
    }
    flow->sent++;
    link_post(&flow->link, TRANSFER_SEND, flow->segments, flow->local, NULL);
}

static inline void await_message(struct flow *flow)
{
    uint64_t number = flow->read++;

    link_await_messages(&flow->link, number + 1);
    if (flow->validates)
        pattern_check(flow->sink.bytes + slot_offset(flow, number), flow->bytes, number, "a send");
}

static inline void send_and_repost(struct flow *flow)
{
    link_drain(&flow->link, flow->window - 1);
    send_message(flow);
    if (flow->link.posted_receives - flow->read < flow->receive_depth)
        post_receive(flow);
}

static void pingpong_messages(struct flow *flow, uint32_t count)
{
    for (uint32_t n = 0; n < count; n++) {
        if (flow->follows)
            await_message(flow);
        send_and_repost(flow);
        if (!flow->follows)
            await_message(flow);
        stats_lap(&flow->stats);
    }
    link_drain(&flow->link, 0);
    flow->bytes_due += (uint64_t)count * flow->bytes;
}

/* Both sides compute, off the clock and with no DAT call, and then send at once. */
static void exchange_messages(struct flow *flow, uint32_t count)
{
    for (uint32_t n = 0; n < count; n++) {
        stats_pause(&flow->stats);
        for (double end = seconds_now() + flow->compute_s; seconds_now() < end;)
            continue;
        stats_resume(&flow->stats);
        send_and_repost(flow);
        await_message(flow);
        stats_lap(&flow->stats);
    }
    link_drain(&flow->link, 0);
    flow->bytes_due += (uint64_t)count * flow->bytes;
}

static void receive_stream(struct flow *flow, uint32_t count)
{
    for (uint32_t n = 0; n < count; n++) {
        await_message(flow);
        post_receive(flow);
        stats_lap(&flow->stats);
    }
    link_post(&flow->link, TRANSFER_SEND, 0, NULL, NULL);
    link_drain(&flow->link, 0);
    flow->bytes_due += (uint64_t)count * flow->bytes;
}

/* RDMA */

static void write_marked(struct flow *flow)
{
    if (flow->validates)
        pattern_fill(flow->source.bytes, flow->bytes - 1, flow->round);
    flow->source.bytes[flow->bytes - 1] = pattern_mark(flow->round++);
    link_post(&flow->link, TRANSFER_WRITE, flow->segments, flow->local, &flow->remote);
    link_drain(&flow->link, 0);
}

static inline void await_byte(struct flow *flow, const uint8_t *byte, uint8_t value)
{
    if (flow->target == TARGET_SPIN)
        link_spin_on(&flow->link, byte, value);
    else if (flow->target == TARGET_POLL)
        link_poll_on(&flow->link, byte, value);
    else
        link_sleep_on(&flow->link, byte, value);
}

static void await_marked(struct flow *flow)
{
    await_byte(flow, &flow->sink.bytes[flow->bytes - 1], pattern_mark(flow->round));
    if (flow->validates)
        pattern_check(flow->sink.bytes, flow->bytes - 1, flow->round,
                      "an RDMA write whose last byte has arrived");
    flow->round++;
}

static void pingpong_writes(struct flow *flow, uint32_t count)
{
    for (uint32_t n = 0; n < count; n++) {
        if (flow->follows)
            await_marked(flow);
        write_marked(flow);
        if (!flow->follows)
            await_marked(flow);
        stats_lap(&flow->stats);
    }
}

/* The target takes no part, so a write is checked by reading it back. */
static void post_checked_rdma(struct flow *flow, uint64_t number)
{
    size_t offset = slot_offset(flow, number);
    bool writes = flow->transfer == TRANSFER_WRITE;

    if (writes) {
        pattern_fill(flow->source.bytes + offset, flow->bytes, number);
        aim(flow, TRANSFER_WRITE, &flow->peer_sink, number);
        link_post(&flow->link, TRANSFER_WRITE, flow->segments, flow->local, &flow->remote);
    }
    memset(flow->sink.bytes + offset, 0, flow->bytes);
    aim(flow, TRANSFER_READ, writes ? &flow->peer_sink : &flow->peer_source, number);
    link_post(&flow->link, TRANSFER_READ, flow->segments, flow->local, &flow->remote);
}

static void check_rdma(const struct flow *flow, uint64_t number)
{
    size_t offset = slot_offset(flow, number);

    if (flow->transfer == TRANSFER_WRITE)
        pattern_check(flow->sink.bytes + offset, flow->bytes, number, "an RDMA write, read back");
    else
        pattern_check(flow->sink.bytes + offset, flow->bytes, offset, "an RDMA read");
}

static void post_signal(struct flow *flow, enum transfer transfer, size_t here, size_t there)
{
    DAT_LMR_TRIPLET local = region_part(&flow->signals, here, 1);
    DAT_RMR_TRIPLET remote = remote_part(flow->peer_signals, there, 1);

    link_post(&flow->link, transfer, 1, &local, &remote);
    link_drain(&flow->link, 0);
}

/* A completion need not mean arrival, so the clock runs until the target is known to have all. */
static void await_delivery(struct flow *flow)
{
    if (flow->transfer == TRANSFER_SEND) {
        link_await_messages(&flow->link, ++flow->read);
        post_receive(flow);
    } else if (flow->transfer == TRANSFER_WRITE) {
        post_signal(flow, TRANSFER_READ, SIGNAL_FLUSH, SIGNAL_FLUSH);
    }
}

static void post_checked_stream(struct flow *flow, uint32_t count)
{
    bool is_rdma = flow->transfer != TRANSFER_SEND;
    unsigned requests_each = flow->transfer == TRANSFER_WRITE ? 2 : 1;

    for (uint32_t posted = 0, done = 0; done < count; done++) {
        for (; posted < count && posted - done < flow->window; posted++) {
            if (is_rdma)
                post_checked_rdma(flow, flow->round + posted);
            else
                send_message(flow);
        }
        link_drain(&flow->link, requests_each * (posted - done - 1));
        if (is_rdma)
            check_rdma(flow, flow->round + done);
        stats_lap(&flow->stats);
    }
    flow->round += count;
    await_delivery(flow);
}

static void post_stream(struct flow *flow, uint32_t count)
{
    struct link *link = &flow->link;
    const enum transfer transfer = flow->transfer;
    const uint32_t ahead = MIN(flow->window, count) - 1;

    for (uint32_t n = 0; n < ahead; n++)
        link_post(link, transfer, flow->segments, flow->local, &flow->remote);
    for (uint32_t n = ahead; n < count; n++) {
        link_post(link, transfer, flow->segments, flow->local, &flow->remote);
        link_drain(link, ahead);
        stats_lap(&flow->stats);
    }
    for (uint32_t left = ahead; left-- > 0;) {
        link_drain(link, left);
        stats_lap(&flow->stats);
    }
    await_delivery(flow);
}

/* On iWARP a send that finds no receive ends the connection, so the receiver answers each queueful.
 */
static void stream(struct flow *flow, uint32_t count)
{
    bool is_paced = flow->transfer == TRANSFER_SEND && flow->session->adapter.is_iwarp;

    for (uint32_t left = count, part; left > 0; left -= part) {
        part = is_paced ? MIN(left, flow->receive_depth) : left;
        if (flow->follows)
            receive_stream(flow, part);
        else if (flow->validates)
            post_checked_stream(flow, part);
        else
            post_stream(flow, part);
    }
}

/* Runs */

static void iterate(struct flow *flow, uint32_t count)
{
    stats_clear(&flow->stats);
    stats_resume(&flow->stats);
    if (flow->test == TEST_EAGER)
        eager_rounds(flow, count);
    else if (flow->test == TEST_EXCHANGE)
        exchange_messages(flow, count);
    else if (flow->in_pingpong && flow->transfer == TRANSFER_SEND)
        pingpong_messages(flow, count);
    else if (flow->in_pingpong)
        pingpong_writes(flow, count);
    else
        stream(flow, count);
    stats_pause(&flow->stats);
}

void flow_post_receives(struct flow *flow)
{
    cut_into_segments(flow, flow->inbox, &flow->sink, 0, flow->slot_bytes);
    for (unsigned i = 0; flow->transfer == TRANSFER_SEND && i < flow->receive_depth; i++)
        post_receive(flow);
}

void flow_prepare(struct flow *flow, uint32_t segment_size)
{
    bool reads = flow->transfer == TRANSFER_READ;

    flow->bytes = segment_size * flow->segments;
    flow->round = 0;
    if (flow->test == TEST_EAGER) {
        eager_clear_ring(flow);
        return;
    }
    aim(flow, flow->transfer, reads ? &flow->peer_source : &flow->peer_sink, 0);
    for (unsigned slot = 0; slot < (flow->validates ? flow->window : 1); slot++)
        pattern_fill(flow->source.bytes + slot_offset(flow, slot), flow->bytes,
                     slot_offset(flow, slot));
    if (flow->transfer == TRANSFER_WRITE && flow->bytes > 0)
        flow->sink.bytes[flow->bytes - 1] = 0;
    flow->signals.bytes[SIGNAL_IN] = 0;
    flow->signals.bytes[SIGNAL_OUT] = 1;
}

void flow_run(struct flow *flow, uint32_t warmup, uint32_t count)
{
    bool is_one_sided = flow->transfer != TRANSFER_SEND && !flow->in_pingpong;

    if (is_one_sided && flow->follows) {
        flow->link.patient = true;
        await_byte(flow, &flow->signals.bytes[SIGNAL_IN], 1);
        return;
    }
    if (warmup > 0)
        iterate(flow, warmup);
    iterate(flow, count);
    if (is_one_sided)
        post_signal(flow, TRANSFER_WRITE, SIGNAL_OUT, SIGNAL_IN);
    link_check_received(&flow->link, flow->bytes_due);
}
