/* The runs of a measurement: the side that leads chooses their sizes and lengths, and reports. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "test/programs/dapltest/flow.h"
#include "test/programs/dapltest/report.h"

enum { RECEIVES_PER_SEND = 4, MOST_CHECKED_BYTES = 16 << 20, MOST_WARMUP = 10000 };

static const double PILOT_S = 0.02, RUN_S = 0.25;

/* What the client has the server do next. A count of 0 ends the test. */
struct run {
    uint32_t segment_size, warmup, count;
};

static void perform(struct flow *flow, const struct run *run)
{
    flow_prepare(flow, run->segment_size);
    session_barrier(flow->session);
    flow_run(flow, run->warmup, run->count);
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
        if ((run.segment_size == 0 && flow->in_pingpong) ||
            run.segment_size > flow->slot_bytes / flow->segments)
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

/* The times are those of one message, one way. */
static struct summary summarise(const struct flow *flow)
{
    if (flow->test == TEST_EAGER && flow->window > 1)
        return stats_summary(&flow->stats, flow->window);
    return stats_summary(&flow->stats, flow->in_pingpong && flow->test != TEST_EXCHANGE ? 2 : 1);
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
    struct host_load load = host_load_now();
    lead(flow, &run);
    progress_stop();

    struct result result = {
        .operation = transfer_names[flow->transfer],
        .target = flow->transfer == TRANSFER_SEND ? NULL : target_names[flow->target],
        .bytes = flow->bytes,
        .window = flow->in_pingpong && flow->test != TEST_EAGER ? 1 : flow->window,
        .times = summarise(flow),
    };
    report_result(&result);
    if (options->plan.test == TEST_PERFORMANCE && flow->transfer != TRANSFER_SEND &&
        report_is_table())
        print_performance(&options->plan, &result, load, &flow->link, flow->local, &flow->remote);
}

/* Cuts the window to what both adapters can queue, and returns the endpoint to match. */
static struct link_shape agree_on_depths(struct flow *flow, const struct plan *plan)
{
    const DAT_IA_ATTR *attr = &flow->session->adapter.attr;
    unsigned requests_each = flow->validates ? 2 : 1;
    uint32_t mine = MIN(attr->max_dto_per_ep, attr->max_evd_qlen / 2), theirs;

    session_swap(flow->session, &mine, &theirs, sizeof mine);
    unsigned depth = flow->deepest = MAX(2, MIN(mine, theirs));
    /* In ping-pong the reply may overtake our own completion, or the reposting of a receive. */
    flow->window = MIN(flow->in_pingpong ? 2 : plan->window, depth / requests_each);
    flow->receive_depth = MIN(flow->window * RECEIVES_PER_SEND, depth);
    if (flow->validates) {
        flow->window = MIN(flow->window, MAX(2, MOST_CHECKED_BYTES / MAX(1, flow->slot_bytes)));
        flow->receive_depth = flow->window;
    }
    return (struct link_shape){.requests = flow->window * requests_each,
                               .receives = flow->receive_depth,
                               .segments = flow->segments,
                               .polls = plan->polls};
}

static struct flow *set_up(struct session *session, const struct plan *plan, bool follows)
{
    struct flow *flow = allocate(1, sizeof *flow);
    const struct op *op = &plan->ops[0];

    flow->session = session;
    flow->follows = follows;
    flow->test = plan->test;
    flow->compute_s = plan->test == TEST_EXCHANGE ? plan->compute_us * 1e-6 : 0;
    flow->transfer = op->transfer;
    flow->segments = op->segments;
    flow->slot_bytes = op_bytes(op);
    flow->target = plan->target;
    flow->validates = plan->validates;
    flow->in_pingpong = plan->test == TEST_EXCHANGE || plan->test == TEST_EAGER ||
                        (plan->test == TEST_LATENCY &&
                         (op->transfer == TRANSFER_SEND ||
                          (op->transfer == TRANSFER_WRITE && plan->target != TARGET_IDLE)));

    struct link_shape shape = agree_on_depths(flow, plan);
    size_t bytes = (size_t)flow->slot_bytes * (flow->validates ? flow->window : 1);
    if (plan->test == TEST_EAGER)
        bytes = eager_make_ring(flow, plan, &shape);
    region_create(&flow->source, &session->adapter, bytes);
    region_create(&flow->sink, &session->adapter, bytes);
    region_create(&flow->signals, &session->adapter, SIGNAL_BYTES);
    flow->peer_source = session_share(session, &flow->source);
    flow->peer_sink = session_share(session, &flow->sink);
    flow->peer_signals = session_share(session, &flow->signals);

    link_create(&flow->link, &session->adapter, &shape);
    flow_post_receives(flow);
    session_connect(session, &flow->link);
    return flow;
}

static void tear_down(struct flow *flow)
{
    if (!flow->follows)
        lead(flow, &(struct run){0});
    session_barrier(flow->session);
    session_disconnect(flow->session, &flow->link);
    region_free(&flow->source);
    region_free(&flow->sink);
    region_free(&flow->signals);
    free(flow);
}

void measure_transfers(struct session *session, const struct plan *plan,
                       const struct options *options)
{
    struct flow *flow = set_up(session, plan, session->is_server);

    if (flow->follows)
        follow(flow);
    for (unsigned i = 0; !flow->follows && i < options->size_count; i++)
        measure_size(flow, options, options->sizes[i]);
    tear_down(flow);
}

struct summary measure_best(struct session *session, const struct plan *plan, bool leads,
                            unsigned most_runs)
{
    struct flow *flow = set_up(session, plan, !leads);
    struct run run = {.segment_size = plan->ops[0].segment_size, .count = plan->iterations};
    struct summary best = {0};
    double began = seconds_now();

    if (flow->follows)
        follow(flow);
    for (unsigned n = 0; leads && n < most_runs && (n == 0 || seconds_now() - began < RUN_S); n++) {
        lead(flow, &run);
        struct summary times = summarise(flow);

        best.min_us = n == 0 ? times.min_us : MIN(best.min_us, times.min_us);
        best.mean_us = n == 0 ? times.mean_us : MIN(best.mean_us, times.mean_us);
    }
    tear_down(flow);
    return best;
}
