/* What connections cost once their traffic has stopped. */
#include "test/soft/side.h"

#include <sys/resource.h>
#include <unistd.h>

enum { CONNECTIONS = 1000, BURST_SIZE = 6000, BURST_COUNT = 8, MOST_BYTES_EACH = 64 << 10 };

struct crowd {
    struct end clients[CONNECTIONS], servers[CONNECTIONS];
    struct region source, sink;
    int count;
};

/* Enough to go through the buffers and rings that a small message leaves alone. */
static void pass_burst(const struct end *from, const struct region *source, const struct end *to,
                       const struct region *sink)
{
    for (int i = 0; i < BURST_COUNT; i++)
        OK(dat_ep_post_recv(to->ep, 1, LOCAL(*sink, 0, BURST_SIZE), COOKIE(i), 0));
    for (int i = 0; i < BURST_COUNT; i++)
        OK(dat_ep_post_send(from->ep, 1, LOCAL(*source, 0, BURST_SIZE / (1 + i % 2)), COOKIE(i),
                            0));
    EQUAL(expect_settled(to->receives, 0, BURST_COUNT), BURST_COUNT);
    EQUAL(expect_settled(from->requests, 0, BURST_COUNT), BURST_COUNT);
}

static struct crowd *crowd_make(void)
{
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_max < 3 * CONNECTIONS)
        test_skip("the hard limit on descriptors is too low");
    struct crowd *crowd = kit_allocate(sizeof(*crowd));
    crowd->source = region_make(client_node(), BURST_SIZE, LOCAL_ACCESS);
    crowd->sink = region_make(server_node(), BURST_SIZE, LOCAL_ACCESS);
    crowd->clients[0] = end_make(client_node());
    crowd->servers[0] = end_make(server_node());
    return crowd;
}

static struct end default_end_like(const struct end *model)
{
    struct end end = *model;
    OK(dat_ep_create(end.node->ia, end.node->pz, end.receives, end.requests, end.connection, NULL,
                     &end.ep));
    return end;
}

/* The clients all share their EVDs, and so do the servers. */
static void crowd_grow(struct crowd *crowd, int count)
{
    for (int i = crowd->count; i < count; i++) {
        struct end *client = &crowd->clients[i], *server = &crowd->servers[i];
        if (i > 0) {
            *client = default_end_like(&crowd->clients[0]);
            *server = default_end_like(&crowd->servers[0]);
        }
        join(client, server);
        pass_burst(client, &crowd->source, server, &crowd->sink);
        pass_burst(server, &crowd->sink, client, &crowd->source);
    }
    crowd->count = count;
}

static long sleeps_so_far(void)
{
    struct rusage process, thread;
    CHECK(getrusage(RUSAGE_SELF, &process) == 0 && getrusage(RUSAGE_THREAD, &thread) == 0);
    return process.ru_nvcsw + process.ru_nivcsw - thread.ru_nvcsw - thread.ru_nivcsw;
}

/* Longer than any of the provider's timers runs. */
static bool others_sleep_for_a_while(void)
{
    const long before = sleeps_so_far();
    const double cpu = usage_now().cpu;
    usleep(400000);
    return sleeps_so_far() == before && usage_now().cpu - cpu < 0.1;
}

TEST(no_thread_of_the_provider_wakes_up)
{
    crowd_grow(crowd_make(), 10);
    AWAIT(others_sleep_for_a_while());
}

/* Counts a page that both ends have mapped once. */
static long proportional_bytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    CHECK(file);
    long kibibytes = -1;
    for (char line[256]; kibibytes < 0 && fgets(line, sizeof(line), file);)
        if (strncmp(line, "Pss:", 4) == 0)
            kibibytes = strtol(line + 4, NULL, 10);
    fclose(file);
    CHECK(kibibytes > 0);
    return kibibytes << 10;
}

TEST(connection_takes_at_most_64_kib_with_both_its_endpoints)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    test_skip("a sanitizer's own memory would be counted");
#endif
    struct crowd *crowd = crowd_make();
    crowd_grow(crowd, 1);
    const long before = proportional_bytes();
    crowd_grow(crowd, 201);
    AWAIT(others_sleep_for_a_while());
    const long each = (proportional_bytes() - before) / 200;
    if (options.verbose)
        fprintf(stderr, "%ld bytes each\n", each);
    CHECK(each <= MOST_BYTES_EACH);
}

/* The best of many short runs, which a loaded machine does not change. */
static double cost_of_a_poll(DAT_EVD_HANDLE evd)
{
    AWAIT(others_sleep_for_a_while());
    double best = 1;
    for (int run = 0; run < 200; run++) {
        DAT_EVENT event;
        const double start = seconds_now();
        int empty = 0;
        for (int i = 0; i < 1000; i++)
            empty += dat_evd_dequeue(evd, &event) == DAT_QUEUE_EMPTY;
        const double cost = (seconds_now() - start) / 1000;
        EQUAL(empty, 1000);
        best = cost < best ? cost : best;
    }
    return best;
}

TEST(poll_costs_the_same_with_a_thousand_connections_as_with_one)
{
    struct crowd *crowd = crowd_make();
    crowd_grow(crowd, 1);
    const double with_one = cost_of_a_poll(crowd->servers[0].receives);
    crowd_grow(crowd, CONNECTIONS);
    const double with_all = cost_of_a_poll(crowd->servers[0].receives);
    if (options.verbose)
        fprintf(stderr, "%.1f ns with one, %.1f ns with all\n", 1e9 * with_one, 1e9 * with_all);
    CHECK(with_all < 4 * with_one);
    pass_burst(&crowd->clients[0], &crowd->source, &crowd->servers[0], &crowd->sink);
}
