/*
 * Latency, bandwidth and message rate. The loops have the shape of ucx_perftest's, so that the
 * figures compare: one buffer each way, every request signalled, one clock reading an iteration
 * on each side. Checking the data needs a slot of its own for each operation in flight.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/common/pattern.h"
#include "test/programs/dapltest/report.h"

enum { RECEIVES_PER_SEND = 4, MOST_CHECKED_BYTES = 16 << 20, MOST_WARMUP = 10000 };
/* Offsets in the `signals` region, on cache lines of their own. */
enum { SIGNAL_IN = 0, SIGNAL_OUT = 128, SIGNAL_FLUSH = 256, SIGNAL_BYTES = 384 };

static const double PILOT_S = 0.02, RUN_S = 0.25;

/* What the client has the server do next. A count of 0 ends the test. */
struct run {
    uint32_t segment_size, warmup, count;
};

struct flow {
    struct link link;
    struct session *session;
    enum transfer transfer;
    enum target target;
    bool validates, in_pingpong;
    unsigned segments, window, receive_depth;
    uint32_t bytes, slot_bytes;
    uint64_t sent, read, round, bytes_due;
    DAT_RMR_TRIPLET remote;
    DAT_LMR_TRIPLET local[MAX_SEGMENTS], inbox[MAX_SEGMENTS];
    struct region source, sink, signals;
    DAT_RMR_TRIPLET peer_source, peer_sink, peer_signals;
    struct stats stats;
};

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

static void pingpong_messages(struct flow *flow, uint32_t count)
{
    bool is_server = flow->session->is_server;

    for (uint32_t n = 0; n < count; n++) {
        if (is_server)
            await_message(flow);
        link_drain(&flow->link, flow->window - 1);
        send_message(flow);
        if (flow->link.posted_receives - flow->read < flow->receive_depth)
            post_receive(flow);
        if (!is_server)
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
    bool is_server = flow->session->is_server;

    for (uint32_t n = 0; n < count; n++) {
        if (is_server)
            await_marked(flow);
        write_marked(flow);
        if (!is_server)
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

/* Runs */

static void iterate(struct flow *flow, uint32_t count)
{
    stats_clear(&flow->stats);
    stats_resume(&flow->stats);
    if (flow->in_pingpong && flow->transfer == TRANSFER_SEND)
        pingpong_messages(flow, count);
    else if (flow->in_pingpong)
        pingpong_writes(flow, count);
    else if (flow->session->is_server)
        receive_stream(flow, count);
    else if (flow->validates)
        post_checked_stream(flow, count);
    else
        post_stream(flow, count);
    stats_pause(&flow->stats);
}

static void prepare(struct flow *flow, const struct run *run)
{
    bool reads = flow->transfer == TRANSFER_READ;

    flow->bytes = run->segment_size * flow->segments;
    flow->round = 0;
    aim(flow, flow->transfer, reads ? &flow->peer_source : &flow->peer_sink, 0);
    for (unsigned slot = 0; slot < (flow->validates ? flow->window : 1); slot++)
        pattern_fill(flow->source.bytes + slot_offset(flow, slot), flow->bytes,
                     slot_offset(flow, slot));
    if (flow->transfer == TRANSFER_WRITE)
        flow->sink.bytes[flow->bytes - 1] = 0;
    flow->signals.bytes[SIGNAL_IN] = 0;
    flow->signals.bytes[SIGNAL_OUT] = 1;
    session_barrier(flow->session);
}

static void perform(struct flow *flow, const struct run *run)
{
    bool is_one_sided = flow->transfer != TRANSFER_SEND && !flow->in_pingpong;

    prepare(flow, run);
    if (is_one_sided && flow->session->is_server) {
        flow->link.patient = true;
        await_byte(flow, &flow->signals.bytes[SIGNAL_IN], 1);
        return;
    }
    if (run->warmup > 0)
        iterate(flow, run->warmup);
    iterate(flow, run->count);
    if (is_one_sided)
        post_signal(flow, TRANSFER_WRITE, SIGNAL_OUT, SIGNAL_IN);
    link_check_received(&flow->link, flow->bytes_due);
}

static void lead(struct flow *flow, const struct run *run)
{
    session_send(flow->session, run, sizeof *run);
    if (run->count > 0)
        perform(flow, run);
}

static void follow(struct flow *flow)
{
    struct run run;

    for (;;) {
        session_receive(flow->session, &run, sizeof run);
        if (run.count == 0)
            return;
        if (run.segment_size == 0 || run.segment_size > flow->slot_bytes / flow->segments)
            fail("the client asked for a size that it had not announced");
        perform(flow, &run);
    }
}

static uint32_t count_for_a_run(struct flow *flow, uint32_t segment_size)
{
    struct run pilot = {.segment_size = segment_size, .count = 1};

    do {
        pilot.count *= 4;
        lead(flow, &pilot);
    } while (flow->stats.seconds < PILOT_S);
    return MAX(10, pilot.count * RUN_S / flow->stats.seconds);
}

static void measure_size(struct flow *flow, const struct options *options, uint32_t segment_size)
{
    struct run run = {.segment_size = segment_size, .count = options->plan.iterations};
    char label[32];

    if (run.count == 0)
        run.count = count_for_a_run(flow, segment_size);
    run.warmup = options->warmup_given ? options->warmup : MIN(run.count / 10, MOST_WARMUP);
    snprintf(label, sizeof label, "%u bytes", segment_size * flow->segments);
    stats_clear(&flow->stats);
    progress_start(label, &flow->stats.count, run.count);
    lead(flow, &run);
    progress_stop();
    report_result(&(struct result){
        .operation = transfer_names[flow->transfer],
        .target = flow->transfer == TRANSFER_SEND ? NULL : target_names[flow->target],
        .bytes = flow->bytes,
        .window = flow->in_pingpong ? 1 : flow->window,
        .times = stats_summary(&flow->stats, flow->in_pingpong ? 2 : 1),
    });
}

/* Cuts the window to what both adapters can queue, and returns the endpoint to match. */
static struct link_shape agree_on_depths(struct flow *flow, const struct plan *plan)
{
    const DAT_IA_ATTR *attr = &flow->session->adapter.attr;
    unsigned requests_each = flow->validates ? 2 : 1;
    uint32_t mine = MIN(attr->max_dto_per_ep, attr->max_evd_qlen / 2), theirs;

    session_swap(flow->session, &mine, &theirs, sizeof mine);
    unsigned depth = MAX(2, MIN(mine, theirs));
    /* In ping-pong the reply may overtake our own completion, or the reposting of a receive. */
    flow->window = MIN(flow->in_pingpong ? 2 : plan->window, depth / requests_each);
    flow->receive_depth = MIN(flow->window * RECEIVES_PER_SEND, depth);
    if (flow->validates) {
        flow->window = MIN(flow->window, MAX(2, MOST_CHECKED_BYTES / flow->slot_bytes));
        flow->receive_depth = flow->window;
    }
    return (struct link_shape){.requests = flow->window * requests_each,
                               .receives = flow->receive_depth,
                               .segments = flow->segments,
                               .polls = plan->polls};
}

static void set_up(struct flow *flow, struct session *session, const struct plan *plan)
{
    const struct op *op = &plan->ops[0];

    flow->session = session;
    flow->transfer = op->transfer;
    flow->segments = op->segments;
    flow->slot_bytes = op_bytes(op);
    flow->target = plan->target;
    flow->validates = plan->validates;
    flow->in_pingpong = plan->test == TEST_LATENCY &&
                        (op->transfer == TRANSFER_SEND ||
                         (op->transfer == TRANSFER_WRITE && plan->target != TARGET_IDLE));

    struct link_shape shape = agree_on_depths(flow, plan);
    size_t bytes = (size_t)flow->slot_bytes * (flow->validates ? flow->window : 1);
    region_create(&flow->source, &session->adapter, bytes);
    region_create(&flow->sink, &session->adapter, bytes);
    region_create(&flow->signals, &session->adapter, SIGNAL_BYTES);
    flow->peer_source = session_share(session, &flow->source);
    flow->peer_sink = session_share(session, &flow->sink);
    flow->peer_signals = session_share(session, &flow->signals);

    link_create(&flow->link, &session->adapter, &shape);
    cut_into_segments(flow, flow->inbox, &flow->sink, 0, flow->slot_bytes);
    for (unsigned i = 0; flow->transfer == TRANSFER_SEND && i < flow->receive_depth; i++)
        post_receive(flow);
    session_connect(session, &flow->link);
}

void measure_transfers(struct session *session, const struct plan *plan,
                       const struct options *options)
{
    struct flow *flow = allocate(1, sizeof *flow);

    set_up(flow, session, plan);
    if (session->is_server) {
        follow(flow);
    } else {
        for (unsigned i = 0; i < options->size_count; i++)
            measure_size(flow, options, options->sizes[i]);
        lead(flow, &(struct run){0});
    }
    session_barrier(session);
    session_disconnect(session, &flow->link);
    region_free(&flow->source);
    region_free(&flow->sink);
    region_free(&flow->signals);
    free(flow);
}
