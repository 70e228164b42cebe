#include <string.h>
#include <sys/param.h>

#include "test/programs/common/pattern.h"
#include "test/programs/dtest/dtest.h"

enum { LEAST_DEPTH = 64, MOST_BUFFER_BYTES = 16 << 20 };

/* Each operation of a burst has a slot of its own, until there would be too many. */
struct buffers {
    struct region source, sink;
    DAT_RMR_TRIPLET peer_source, peer_sink;
    unsigned slots;
};

unsigned stages_depth(const struct plan *plan, const struct adapter *adapter)
{
    uint64_t wanted = MAX(LEAST_DEPTH, 2 * (uint64_t)plan->signal_rate);

    return MIN(wanted, (unsigned)adapter->attr.max_dto_per_ep);
}

/* The two sides never make the same data. */
static uint64_t seed(bool of_server, uint64_t number)
{
    return 2 * number + of_server;
}

void post_burst(struct run *run, enum transfer transfer, const struct region *local,
                DAT_RMR_TRIPLET remote, unsigned slots)
{
    const struct plan *plan = &run->plan;
    unsigned depth = stages_depth(plan, &run->session.adapter);
    unsigned signal_rate = MIN(plan->signal_rate, depth);

    for (uint64_t n = 1, slot = 0; n <= plan->burst; n++) {
        size_t offset = slot * plan->size;
        DAT_LMR_TRIPLET here = region_part(local, offset, plan->size);
        DAT_RMR_TRIPLET there = remote_part(remote, offset, plan->size);
        bool signalled = n % signal_rate == 0 || n == plan->burst;

        link_drain(&run->link, depth - 1);
        link_post_flagged(&run->link, transfer, 1, &here, &there,
                          signalled ? DAT_COMPLETION_DEFAULT_FLAG : DAT_COMPLETION_SUPPRESS_FLAG);
        slot = slot + 1 < slots ? slot + 1 : 0;
    }
    link_drain(&run->link, 0);
}

/* A message that follows writes on their connection proves that they have landed. */
static void swap_done_messages(struct run *run)
{
    if (run->session.is_server) {
        run->link.patient = true;
        link_await_messages(&run->link, run->link.posted_receives);
        run->link.patient = false;
    }
    link_post(&run->link, TRANSFER_SEND, 0, NULL, NULL);
    link_drain(&run->link, 0);
    link_await_messages(&run->link, run->link.posted_receives);
}

static void stream(struct run *run, struct buffers *buffers, enum transfer transfer)
{
    const struct plan *plan = &run->plan;
    const char *name = transfer == TRANSFER_WRITE ? "RDMA write" : "RDMA read";
    bool is_server = run->session.is_server;
    bool starts = !plan->one_way || !is_server;
    bool gets_data = !plan->one_way || starts == (transfer == TRANSFER_READ);

    for (size_t slot = 0; slot < buffers->slots; slot++)
        pattern_fill(buffers->source.bytes + slot * plan->size, plan->size, seed(is_server, slot));
    memset(buffers->sink.bytes, 0, (size_t)buffers->slots * plan->size);
    link_post_receive(&run->link, 0, NULL);
    session_barrier(&run->session);

    double began = seconds_now();
    if (starts && transfer == TRANSFER_WRITE)
        post_burst(run, transfer, &buffers->source, buffers->peer_sink, buffers->slots);
    else if (starts)
        post_burst(run, transfer, &buffers->sink, buffers->peer_source, buffers->slots);
    swap_done_messages(run);
    double seconds = seconds_now() - began;

    for (size_t slot = 0; gets_data && slot < buffers->slots; slot++)
        pattern_check(buffers->sink.bytes + slot * plan->size, plan->size, seed(!is_server, slot),
                      name);
    session_barrier(&run->session);
    report_stream(run, transfer, seconds);
}

static void exchange_messages(struct run *run, struct buffers *buffers)
{
    const struct plan *plan = &run->plan;
    struct link *link = &run->link;
    bool is_server = run->session.is_server;
    DAT_LMR_TRIPLET out = region_part(&buffers->source, 0, plan->size);
    DAT_LMR_TRIPLET in = region_part(&buffers->sink, 0, plan->size);

    link_post_receive(link, 1, &in);
    session_barrier(&run->session);
    double began = seconds_now();
    for (uint64_t turn = 0; turn < 2 * (uint64_t)plan->burst; turn++) {
        if (turn % 2 == is_server) {
            link_drain(link, 0);
            pattern_fill(buffers->source.bytes, plan->size, turn);
            link_post(link, TRANSFER_SEND, 1, &out, NULL);
        } else {
            link_await_messages(link, link->posted_receives);
            pattern_check(buffers->sink.bytes, plan->size, turn, "a send");
            link_post_receive(link, 1, &in);
        }
    }
    link_drain(link, 0);
    link_check_received(link, (uint64_t)plan->burst * plan->size);
    report_messages(run, plan->burst, seconds_now() - began);
}

static void exchange_writes(struct run *run, struct buffers *buffers, uint32_t size)
{
    const struct plan *plan = &run->plan;
    uint8_t *source = buffers->source.bytes, *sink = buffers->sink.bytes;
    DAT_LMR_TRIPLET local = region_part(&buffers->source, 0, size);
    DAT_RMR_TRIPLET remote = remote_part(buffers->peer_sink, 0, size);

    memset(sink, 0, size);
    session_barrier(&run->session);
    double began = seconds_now();
    for (uint64_t turn = 0; turn < 2 * (uint64_t)plan->burst; turn++) {
        if (turn % 2 == run->session.is_server) {
            if (plan->validates)
                pattern_fill(source, size - 1, turn);
            source[size - 1] = pattern_mark(turn);
            link_post(&run->link, TRANSFER_WRITE, 1, &local, &remote);
            link_drain(&run->link, 0);
        } else {
            link_spin_on(&run->link, &sink[size - 1], pattern_mark(turn));
            if (plan->validates)
                pattern_check(sink, size - 1, turn, "an RDMA write whose last byte has arrived");
        }
    }
    report_writes(run, size, seconds_now() - began);
    session_barrier(&run->session);
}

static void exchange_writes_of_each_size(struct run *run, struct buffers *buffers)
{
    const struct plan *plan = &run->plan;
    uint32_t step = plan->size_step;

    for (uint32_t size = step ? step : 1; plan->all_sizes && size < plan->size;
         size += step ? step : size)
        exchange_writes(run, buffers, size);
    exchange_writes(run, buffers, plan->size);
}

void stages_run(struct run *run)
{
    const struct plan *plan = &run->plan;
    struct buffers buffers = {.slots = 1};

    if (plan->mode != MODE_WRITE_PINGPONG)
        buffers.slots = MAX(1, MIN(plan->burst, MOST_BUFFER_BYTES / plan->size));
    region_create(&buffers.source, &run->session.adapter, (size_t)buffers.slots * plan->size);
    region_create(&buffers.sink, &run->session.adapter, (size_t)buffers.slots * plan->size);
    buffers.peer_source = session_share(&run->session, &buffers.source);
    buffers.peer_sink = session_share(&run->session, &buffers.sink);

    if (plan->mode == MODE_WRITE_PINGPONG)
        exchange_writes_of_each_size(run, &buffers);
    else
        stream(run, &buffers, TRANSFER_WRITE);
    if (plan->mode == MODE_EVERYTHING) {
        stream(run, &buffers, TRANSFER_READ);
        exchange_messages(run, &buffers);
    }
    session_barrier(&run->session);
    region_free(&buffers.source);
    region_free(&buffers.sink);
}
