/* The transaction test: each thread repeats a list of operations on each of its endpoints. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/common/pattern.h"
#include "test/programs/dapltest/report.h"

/*
 * With validation, three empty sends end each iteration. The first tells the server that the
 * client's operations are done, and the second the reverse, so each can check and refill its
 * buffers. The third tells the server that the client has.
 */
enum { SYNC_OPS = 3 };
/* Local segments lie apart, so that a provider which ignored the list would be found out. */
enum { SEGMENT_GAP = 24 };

struct step {
    struct op op;
    size_t offset; /* of its buffer, in every endpoint's region on both sides */
    bool is_mine;
};

struct script {
    const struct plan *plan;
    struct step steps[MAX_OPS + SYNC_OPS];
    unsigned step_count;
    size_t region_bytes;
    uint64_t bytes_moved, bytes_received; /* in one iteration on one endpoint */
    struct link_shape shape;
};

struct endpoint {
    struct link link;
    struct region region;
    DAT_RMR_TRIPLET peer;
    unsigned number;
    uint64_t messages_read;
};

struct worker {
    pthread_t thread;
    const struct script *script;
    DAT_CNO_HANDLE cno;
    struct endpoint *endpoints;
    struct stats stats;
};

static void write_script(struct script *script, const struct plan *plan, bool is_server)
{
    *script = (struct script){
        .plan = plan,
        .step_count = plan->op_count + (plan->validates ? SYNC_OPS : 0),
        .shape = {.requests = 2, .segments = 1, .polls = plan->polls},
    };
    for (unsigned i = 0; i < script->step_count; i++) {
        struct op sync = {.by_server = (i - plan->op_count) % 2, .transfer = TRANSFER_SEND};
        const struct op *op = i < plan->op_count ? &plan->ops[i] : &sync;
        bool is_mine = op->by_server == is_server;

        script->steps[i] = (struct step){*op, script->region_bytes, is_mine};
        script->region_bytes += roundup(op_bytes(op) + op->segments * SEGMENT_GAP, 64);
        script->bytes_moved += op_bytes(op);
        script->shape.segments = MAX(script->shape.segments, op->segments);
        script->shape.requests += op->reaped_late;
        if (op->transfer == TRANSFER_SEND && !is_mine) {
            script->shape.receives++;
            script->bytes_received += op_bytes(op);
        }
    }
}

/* The target of an RDMA operation is one run of bytes. */
static size_t segment_offset(const struct step *step, size_t segment)
{
    bool is_scattered = step->is_mine || step->op.transfer == TRANSFER_SEND;

    return step->offset + segment * (step->op.segment_size + (is_scattered ? SEGMENT_GAP : 0));
}

static void post(struct endpoint *endpoint, const struct step *step)
{
    const struct op *op = &step->op;
    DAT_RMR_TRIPLET remote = remote_part(endpoint->peer, step->offset, op_bytes(op));
    DAT_LMR_TRIPLET local[MAX_SEGMENTS];

    for (unsigned i = 0; i < op->segments; i++)
        local[i] = region_part(&endpoint->region, segment_offset(step, i), op->segment_size);
    if (step->is_mine)
        link_post(&endpoint->link, op->transfer, op->segments, local, &remote);
    else
        link_post_receive(&endpoint->link, op->segments, local);
}

static bool is_source(const struct step *step)
{
    return step->is_mine != (step->op.transfer == TRANSFER_READ);
}

static uint64_t seed(const struct endpoint *endpoint, unsigned step, unsigned segment,
                     uint64_t iteration)
{
    return ((iteration * MAX_THREADS * MAX_ENDPOINTS + endpoint->number) * MAX_OPS + step) *
               MAX_SEGMENTS +
           segment;
}

/* Checks what the iteration before `next` brought, and fills the sources for `next`. */
static void turn_buffers(const struct script *script, struct endpoint *endpoint, uint64_t next)
{
    link_drain(&endpoint->link, 0);
    for (unsigned i = 0; i < script->plan->op_count; i++) {
        const struct step *step = &script->steps[i];
        char what[96];

        snprintf(what, sizeof what, "operation %u (%s) of iteration %" PRIu64 " on endpoint %u",
                 i + 1, transfer_names[step->op.transfer], next, endpoint->number + 1);
        for (unsigned segment = 0; segment < step->op.segments; segment++) {
            uint8_t *bytes = endpoint->region.bytes + segment_offset(step, segment);
            size_t size = step->op.segment_size;

            if (is_source(step))
                pattern_fill(bytes, size, seed(endpoint, i, segment, next));
            else if (next > 0)
                pattern_check(bytes, size, seed(endpoint, i, segment, next - 1), what);
        }
    }
}

static void post_receives(const struct script *script, struct endpoint *endpoint)
{
    for (const struct step *step = script->steps; step < script->steps + script->step_count; step++)
        if (!step->is_mine && step->op.transfer == TRANSFER_SEND)
            post(endpoint, step);
}

static void take_step(struct worker *worker, unsigned index, uint64_t iteration)
{
    const struct script *script = worker->script;
    const struct step *step = &script->steps[index];
    struct endpoint *first = worker->endpoints, *end = first + script->plan->endpoints;

    if (step->is_mine) {
        for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
            /* The last two sync operations each say that their sender has turned its buffers. */
            if (index > script->plan->op_count)
                turn_buffers(script, endpoint, iteration + 1);
            post(endpoint, step);
        }
        for (struct endpoint *endpoint = first; endpoint < end && !step->op.reaped_late; endpoint++)
            link_drain(&endpoint->link, 0);
    } else if (step->op.transfer == TRANSFER_SEND) {
        for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
            link_await_messages(&endpoint->link, ++endpoint->messages_read);
            link_drain(&endpoint->link, 0);
            post(endpoint, step);
        }
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    const struct script *script = worker->script;
    const struct plan *plan = script->plan;

    stats_resume(&worker->stats);
    for (uint64_t iteration = 0; iteration < plan->iterations; iteration++) {
        for (unsigned index = 0; index < script->step_count; index++)
            take_step(worker, index, iteration);
        stats_lap(&worker->stats);
    }
    for (unsigned i = 0; i < plan->endpoints; i++) {
        link_drain(&worker->endpoints[i].link, 0);
        link_check_received(&worker->endpoints[i].link, plan->iterations * script->bytes_received);
    }
    stats_pause(&worker->stats);
    return NULL;
}

static void set_up(struct session *session, struct worker *worker, unsigned number)
{
    const struct script *script = worker->script;
    const struct plan *plan = script->plan;
    struct link_shape shape = script->shape;

    if (plan->uses_cno)
        MUST(dat_cno_create, session->adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &worker->cno);
    shape.cno = worker->cno;
    worker->endpoints = allocate(plan->endpoints, sizeof *worker->endpoints);
    for (unsigned i = 0; i < plan->endpoints; i++) {
        struct endpoint *endpoint = &worker->endpoints[i];

        endpoint->number = number * plan->endpoints + i;
        region_create(&endpoint->region, &session->adapter, script->region_bytes);
        endpoint->peer = session_share(session, &endpoint->region);
        link_create(&endpoint->link, &session->adapter, &shape);
        turn_buffers(script, endpoint, 0);
        post_receives(script, endpoint);
        if (plan->uses_rsps)
            session_connect_reserved(session, &endpoint->link);
        else
            session_connect(session, &endpoint->link);
    }
}

static void tear_down(struct session *session, struct worker *worker)
{
    for (unsigned i = 0; i < worker->script->plan->endpoints; i++) {
        session_disconnect(session, &worker->endpoints[i].link);
        region_free(&worker->endpoints[i].region);
    }
    if (worker->cno)
        MUST(dat_cno_free, worker->cno);
    free(worker->endpoints);
}

static void trace_script(const struct script *script)
{
    for (unsigned i = 0; i < script->step_count; i++) {
        const struct op *op = &script->steps[i].op;

        trace("operation %u: %s %s %u %u%s", i + 1, op->by_server ? "server" : "client",
              transfer_names[op->transfer], op->segment_size, op->segments,
              op->reaped_late ? " -f" : "");
    }
}

void transaction_run(struct session *session, const struct plan *plan)
{
    struct worker *workers = allocate(plan->threads, sizeof *workers);
    struct script script;

    write_script(&script, plan, session->is_server);
    trace_script(&script);
    for (unsigned i = 0; i < plan->threads; i++) {
        workers[i].script = &script;
        set_up(session, &workers[i], i);
    }
    session_barrier(session);

    if (!session->is_server)
        progress_start("transactions", &workers[0].stats.count, plan->iterations);
    for (unsigned i = 0; i < plan->threads; i++) {
        int error = pthread_create(&workers[i].thread, NULL, work, &workers[i]);

        if (error)
            fail("cannot start a thread: %s", strerror(error));
    }
    for (unsigned i = 0; i < plan->threads; i++)
        pthread_join(workers[i].thread, NULL);
    progress_stop();

    session_barrier(session);
    for (unsigned i = 0; i < plan->threads; i++) {
        if (!session->is_server)
            report_result(&(struct result){.operation = "transaction",
                                           .bytes = script.bytes_moved * plan->endpoints,
                                           .window = plan->endpoints,
                                           .times = stats_summary(&workers[i].stats, 1)});
        tear_down(session, &workers[i]);
    }
    free(workers);
}
