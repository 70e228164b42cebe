/* The supervisor and its workers. -n is the number of connection lifetimes, -s the seed. */
#include "test/chaos/chaos.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The first workers are never killed, so that whatever they leak adds up. */
enum { SURVIVORS = 2 };
/* Caches and slabs grow to the busiest moment so far, which may come late. */
enum { HEAP_SLACK = 192 << 10 };
/* A verbs QP maps its queues, and an idle slot may or may not have kept its endpoint. */
enum { MAPPING_SLACK = 48 };

static pid_t workers[WORKERS];
static int kills, stops;

static void audit_until_over(int index)
{
    struct worker_page *page = &ledger->workers[index];
    struct usage first = {0}, now = {0};
    for (; !ledger->over; usleep(MOMENT)) {
        if (page->audited == ledger->audit)
            continue;
        if (index < SURVIVORS && page->audited == 0) {
            first = usage_now();
        } else if (index < SURVIVORS) {
            /* Records of closed connections are kept for a while, to answer late messages. */
            double give_up = seconds_now() + 1e-6 * options.limit;
            bool grown;
            do {
                usleep(MOMENT);
                now = usage_now();
                grown = now.descriptors > first.descriptors || now.threads > first.threads ||
                        now.heap > first.heap + HEAP_SLACK ||
                        now.mappings > first.mappings + MAPPING_SLACK;
            } while (grown && seconds_now() < give_up);
            printf(
                "worker %d, after a fifth and at the end: heap %ld, %ld KiB; descriptors %d, %d; "
                "threads %d, %d; mappings %d, %d\n",
                index, first.heap >> 10, now.heap >> 10, first.descriptors, now.descriptors,
                first.threads, now.threads, first.mappings, now.mappings);
            fflush(stdout);
            CHECK(!grown);
        }
        page->audited = ledger->audit;
    }
}

struct worker {
    int index;
    struct node *node;
};

static void run_thread(void *shared, int thread)
{
    const struct worker *worker = shared;
    if (thread < LANES)
        lane_run(worker->node, &ledger->workers[worker->index].lanes[thread]);
    else
        audit_until_over(worker->index);
}

static void start_worker(int index)
{
    struct worker_page *page = &ledger->workers[index];
    for (int i = 0; i < LANES; i++) {
        page->lanes[i].qualifier = 0;
        page->lanes[i].busy = 0;
    }
    workers[index] = test_fork();
    if (workers[index])
        return;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct worker worker = {index, index % 2 ? server_node() : client_node()};
    ledger->is_iwarp = is_iwarp(worker.node);
    ledger->has_windows = worker.node->attr.max_rmrs &&
                          worker.node->provider.rmr_scope_supported == DAT_RMR_SCOPE_ANY;
    ledger->repeats_binds = is_soft_roce(worker.node);
    ledger->has_srq = worker.node->provider.srq_supported;
    ledger->loses_half_filled_buffers = is_soft_roce(worker.node) || is_siw(worker.node);
    if (!page->address.sin6_family)
        page->address = worker.node->address;
    in_parallel(LANES + 1, run_thread, &worker);
    kit_tear_down();
    exit(EXIT_SUCCESS);
}

static void watch_workers(void)
{
    int status;
    usleep(2000);
    if (waitpid(-1, &status, WNOHANG) > 0)
        FAIL("a worker ended with status %#x (seed %" PRIu64 ")", status, ledger->seed);
}

static bool is_listening(int index)
{
    return ledger->workers[index].lanes[0].qualifier && ledger->workers[index].lanes[1].qualifier;
}

static void cause_trouble(uint64_t *random)
{
    int victim = random_next(random) % WORKERS, status;
    if (!is_listening(victim))
        return;
    if (victim < SURVIVORS || random_next(random) % 2) {
        kill(workers[victim], SIGSTOP);
        usleep(random_next(random) % 60000);
        stops++;
    }
    if (victim < SURVIVORS || random_next(random) % 4 == 0) {
        kill(workers[victim], SIGCONT);
        return;
    }
    kill(workers[victim], SIGKILL);
    CHECK(waitpid(workers[victim], &status, 0) == workers[victim]);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        FAIL("a worker ended with status %#x (seed %" PRIu64 ")", status, ledger->seed);
    kills++;
    start_worker(victim);
}

static bool all_quiet(void)
{
    for (int i = 0; i < WORKERS * LANES; i++)
        if (!is_listening(i / LANES) || ledger->workers[i / LANES].lanes[i % LANES].busy)
            return false;
    return true;
}

static void run_until(uint64_t lifetimes, uint64_t *random)
{
    uint64_t gap = options.count < 20000 ? options.count / 20 + 1 : 1000;
    uint64_t next_trouble = ledger->lifetimes + gap / 2;
    for (ledger->quota = lifetimes; ledger->lifetimes < lifetimes; watch_workers()) {
        if (ledger->lifetimes < next_trouble)
            continue;
        next_trouble += 1 + random_next(random) % gap;
        cause_trouble(random);
    }

    while (!all_quiet())
        watch_workers();
    ledger->audit++;
    for (int i = 0; i < WORKERS; i++)
        while (ledger->workers[i].audited != ledger->audit)
            watch_workers();
}

static void report(double seconds)
{
    printf("%" PRIu64 " lifetimes of %" PRIu64 " attempts in %.1f s, %" PRIu64 " compared, %" PRIu64
           " MB, %d kills, %d stops\nendings: %" PRIu64 " freed",
           ledger->lifetimes, ledger->attempts, seconds, ledger->compared, ledger->bytes / 1000000,
           kills, stops, ledger->endings[0]);
    for (int i = 1; i < COUNT(ledger->endings); i++)
        printf(", %" PRIu64 " %s", ledger->endings[i],
               event_name(ESTABLISHED + i) + strlen("DAT_CONNECTION_EVENT_"));
    printf("\n");
    fflush(stdout);
}

static const struct weather {
    const char *name;
    const char *injected;
} weathers[] = {{"plain", NULL}, {"injected_faults", "break=50,drop=1,delay=1"}};

TEST_EACH(ledger_balances, weathers)
{
    uint64_t random = options.seed;
    ledger_create(options.count, options.seed);
    if (row->injected) {
        char plan[128];
        snprintf(plan, sizeof plan, "seed=%" PRIu64 ",%s", ledger->seed, row->injected);
        setenv("DAPL_INJECT", plan, 1);
        ledger->faults_are_injected = true;
    }
    for (int i = 0; i < WORKERS; i++)
        start_worker(i);
    while (!all_quiet())
        watch_workers();

    double began = seconds_now();
    run_until(options.count / 5, &random);
    run_until(options.count, &random);
    ledger->over = true;
    for (int i = 0, status; i < WORKERS; i++) {
        CHECK(waitpid(workers[i], &status, 0) == workers[i]);
        EQUAL(status, 0);
    }
    report(seconds_now() - began);
    CHECK(ledger->compared >= ledger->lifetimes / 2 && ledger->bytes > 0);
}
