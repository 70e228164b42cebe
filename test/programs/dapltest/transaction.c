/* The transaction test: each thread repeats a list of operations on each of its endpoints. */
#include "test/programs/dapltest/transaction.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/common/pattern.h"
#include "test/programs/dapltest/report.h"

/* Local segments lie apart, so that a provider which ignored the list would be found out. */
enum { SEGMENT_GAP = 24 };

/* Returns the size of an endpoint's region. */
static size_t write_steps(struct transaction *transaction, struct link_shape *shape)
{
    const struct plan *plan = transaction->plan;
    const struct dialect *dialect = &transaction->dialect;
    size_t offset = 0;

    transaction->step_count = plan->op_count + (plan->validates ? SYNC_OPS : 0);
    for (unsigned i = 0; i < transaction->step_count; i++) {
        struct op sync = {.by_server = (i - plan->op_count + dialect->server_syncs_first) % 2,
                          .transfer = TRANSFER_SEND,
                          .segment_size = dialect->sync_bytes,
                          .segments = 1};
        const struct op *op = i < plan->op_count ? &plan->ops[i] : &sync;
        bool is_mine = op->by_server == transaction->is_server;
        bool is_padded =
            plan->validates && is_mine && op->transfer != TRANSFER_SEND && op->segments > 1;
        uint32_t size = roundup(op->segment_size, is_padded ? dialect->target_alignment : 1);

        transaction->steps[i] = (struct step){*op, offset, size, is_mine};
        offset += roundup(((size_t)size + SEGMENT_GAP) * op->segments, 64);
        shape->segments = MAX(shape->segments, op->segments);
        shape->requests += op->reaped_late;
        if (op->transfer == TRANSFER_SEND && !is_mine) {
            shape->receives++;
            transaction->bytes_received += op_bytes(op);
        }
        trace("operation %u: %s %s %u %u%s", i + 1, op->by_server ? "server" : "client",
              transfer_names[op->transfer], op->segment_size, op->segments,
              op->reaped_late ? " -f" : "");
    }
    return offset;
}

/* The target of an RDMA operation is one run of bytes. */
static size_t segment_offset(const struct step *step, size_t segment)
{
    bool is_scattered = step->is_mine || step->op.transfer == TRANSFER_SEND;

    return step->offset + segment * (step->posted_size + (is_scattered ? SEGMENT_GAP : 0));
}

static void post(struct endpoint *endpoint, const struct step *step, unsigned index)
{
    const struct op *op = &step->op;
    DAT_RMR_TRIPLET remote =
        remote_part(endpoint->targets[index], 0, step->posted_size * op->segments);
    unsigned segments = op->segment_size ? op->segments : 0;
    DAT_LMR_TRIPLET local[MAX_SEGMENTS];

    for (unsigned i = 0; i < segments; i++)
        local[i] = region_part(&endpoint->region, segment_offset(step, i), step->posted_size);
    if (step->is_mine)
        link_post(&endpoint->link, op->transfer, segments, local, &remote);
    else
        link_post_receive(&endpoint->link, segments, local);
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
static void turn_buffers(const struct transaction *transaction, struct endpoint *endpoint,
                         uint64_t next)
{
    bool is_plain = transaction->dialect.fills_with_iteration;

    link_drain(&endpoint->link, 0);
    for (unsigned i = 0; i < transaction->plan->op_count; i++) {
        const struct step *step = &transaction->steps[i];
        char what[96];

        snprintf(what, sizeof what, "operation %u (%s) of iteration %" PRIu64 " on endpoint %u",
                 i + 1, transfer_names[step->op.transfer], next, endpoint->number + 1);
        for (unsigned segment = 0; segment < step->op.segments; segment++) {
            uint8_t *bytes = endpoint->region.bytes + segment_offset(step, segment);
            size_t size = step->op.segment_size;

            if (is_source(step) && is_plain)
                memset(bytes, (uint8_t)(next + 1), size);
            else if (is_source(step))
                pattern_fill(bytes, size, seed(endpoint, i, segment, next));
            else if (next > 0 && is_plain)
                pattern_check_filled(bytes, 0, size, next, what);
            else if (next > 0)
                pattern_check(bytes, size, seed(endpoint, i, segment, next - 1), what);
        }
    }
}

void transaction_post_receives(const struct transaction *transaction, struct endpoint *endpoint)
{
    for (unsigned i = 0; i < transaction->step_count && transaction->plan->iterations > 0; i++) {
        const struct step *step = &transaction->steps[i];

        if (!step->is_mine && step->op.transfer == TRANSFER_SEND)
            post(endpoint, step, i);
    }
}

static void take_step(struct worker *worker, unsigned index, uint64_t iteration)
{
    const struct transaction *transaction = worker->transaction;
    const struct plan *plan = transaction->plan;
    const struct step *step = &transaction->steps[index];
    struct endpoint *first = worker->endpoints, *end = first + plan->endpoints;

    if (step->is_mine) {
        for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
            /* The last two sync operations each say that their sender has turned its buffers. */
            if (index > plan->op_count)
                turn_buffers(transaction, endpoint, iteration + 1);
            post(endpoint, step, index);
        }
        for (struct endpoint *endpoint = first; endpoint < end && !step->op.reaped_late; endpoint++)
            link_drain(&endpoint->link, 0);
    } else if (step->op.transfer == TRANSFER_SEND) {
        for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
            link_await_messages(&endpoint->link, ++endpoint->messages_read);
            link_drain(&endpoint->link, 0);
            if (iteration + 1 < plan->iterations)
                post(endpoint, step, index);
        }
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    const struct transaction *transaction = worker->transaction;
    const struct plan *plan = transaction->plan;

    stats_resume(&worker->stats);
    for (uint64_t iteration = 0; iteration < plan->iterations; iteration++) {
        for (unsigned i = 0; iteration + 1 == plan->iterations && i < plan->endpoints; i++)
            if (transaction->dialect.before_last_iteration)
                transaction->dialect.before_last_iteration(transaction, &worker->endpoints[i]);
        for (unsigned index = 0; index < transaction->step_count; index++)
            take_step(worker, index, iteration);
        stats_lap(&worker->stats);
    }
    for (unsigned i = 0; i < plan->endpoints; i++)
        link_drain(&worker->endpoints[i].link, 0);
    stats_pause(&worker->stats);
    return NULL;
}

struct transaction *transaction_create(const struct session *session, const struct plan *plan,
                                       struct dialect dialect)
{
    struct transaction *transaction = allocate(1, sizeof *transaction);
    struct link_shape shape = {
        .requests = 2, .receives = dialect.extra_receives, .segments = 1, .polls = plan->polls};

    transaction->plan = plan;
    transaction->dialect = dialect;
    transaction->is_server = session->is_server;
    transaction->endpoint_count = plan->threads * plan->endpoints;
    transaction->workers = allocate(plan->threads, sizeof *transaction->workers);
    transaction->endpoints = allocate(transaction->endpoint_count, sizeof *transaction->endpoints);
    size_t bytes = write_steps(transaction, &shape) + dialect.extra_bytes;
    transaction->extra_offset = bytes - dialect.extra_bytes;
    for (unsigned i = 0; i < transaction->endpoint_count; i++) {
        struct worker *worker = &transaction->workers[i / plan->endpoints];
        struct endpoint *endpoint = &transaction->endpoints[i];

        if (i % plan->endpoints == 0) {
            worker->transaction = transaction;
            worker->endpoints = endpoint;
            if (plan->uses_cno)
                MUST(dat_cno_create, session->adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL,
                     &worker->cno);
        }
        shape.cno = worker->cno;
        endpoint->number = i;
        region_create(&endpoint->region, &session->adapter, bytes);
        link_create(&endpoint->link, &session->adapter, &shape);
        turn_buffers(transaction, endpoint, 0);
    }
    return transaction;
}

void transaction_work(struct transaction *transaction)
{
    const struct plan *plan = transaction->plan;
    struct worker *workers = transaction->workers;

    if (!transaction->is_server)
        progress_start("transactions", &workers[0].stats.count, plan->iterations);
    for (unsigned i = 0; i < plan->threads; i++) {
        int error = pthread_create(&workers[i].thread, NULL, work, &workers[i]);

        if (error)
            fail("cannot start a thread: %s", strerror(error));
    }
    for (unsigned i = 0; i < plan->threads; i++)
        pthread_join(workers[i].thread, NULL);
    progress_stop();
}

void transaction_report(const struct transaction *transaction)
{
    const struct plan *plan = transaction->plan;
    uint64_t rounds = (uint64_t)transaction->endpoint_count * plan->iterations, bytes = 0;
    struct transaction_totals totals = {.operations = rounds * transaction->step_count};

    if (transaction->is_server || plan->iterations == 0)
        return;
    for (unsigned i = 0; i < transaction->step_count; i++) {
        const struct op *op = &transaction->steps[i].op;

        if (op->transfer == TRANSFER_SEND && op->by_server)
            totals.bytes_received += rounds * op_bytes(op);
        else
            totals.bytes[op->transfer] += rounds * op_bytes(op);
        bytes += i < plan->op_count ? op_bytes(op) : 0;
    }
    for (unsigned i = 0; i < plan->threads; i++) {
        const struct stats *stats = &transaction->workers[i].stats;

        totals.seconds = MAX(totals.seconds, stats->seconds);
        report_result(&(struct result){.operation = "transaction",
                                       .bytes = bytes * plan->endpoints,
                                       .window = plan->endpoints,
                                       .times = stats_summary(stats, 1)});
    }
    if (report_is_table())
        print_transaction_totals(plan, &totals);
}

void transaction_free(struct transaction *transaction)
{
    for (unsigned i = 0; i < transaction->endpoint_count; i++)
        region_free(&transaction->endpoints[i].region);
    for (unsigned i = 0; i < transaction->plan->threads; i++)
        if (transaction->workers[i].cno)
            MUST(dat_cno_free, transaction->workers[i].cno);
    free(transaction->endpoints);
    free(transaction->workers);
    free(transaction);
}

void transaction_run(struct session *session, const struct plan *plan)
{
    struct transaction *transaction =
        transaction_create(session, plan, (struct dialect){.target_alignment = 1});
    struct endpoint *first = transaction->endpoints, *end = first + transaction->endpoint_count;

    for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
        /* Both sides lay their regions out alike. */
        DAT_RMR_TRIPLET peer = session_share(session, &endpoint->region);

        for (unsigned i = 0; i < transaction->step_count; i++)
            endpoint->targets[i] = remote_part(peer, transaction->steps[i].offset, 0);
        transaction_post_receives(transaction, endpoint);
        if (plan->uses_rsps)
            session_connect_reserved(session, &endpoint->link);
        else
            session_connect(session, &endpoint->link);
    }
    session_barrier(session);
    transaction_work(transaction);
    for (struct endpoint *endpoint = first; endpoint < end; endpoint++)
        link_check_received(&endpoint->link, plan->iterations * transaction->bytes_received);
    session_barrier(session);
    transaction_report(transaction);
    for (struct endpoint *endpoint = first; endpoint < end; endpoint++)
        session_disconnect(session, &endpoint->link);
    transaction_free(transaction);
}
