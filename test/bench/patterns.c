/*
 * What real programs do on the soft provider, beyond a ping-pong. Each prints microseconds.
 *
 *   patterns CPU CPU ROUNDS PATTERN VARIANT [RANKS]
 *
 *   spin send|write|shared    half a round trip, each side spinning on its buffer
 *   swap steady|median|mean   to swap 8 B; but for `steady`, after 5 ms of computing
 *   swap wait                 the mean of the same, blocking
 *   large computes|polls      until 4 MiB has arrived, by what its sender does meanwhile
 *   allreduce polls|yields    for an allreduce of 8 B
 *   token polls|yields        for one hop round a ring
 *   all-to-all dat|sockets    of CPU for each message of 1 KiB
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "test/bench/ranks.h"

enum { SMALL = 8, INBOX = 256, BLOCK = 1024, LARGE = 4 << 20 };

static const double COMPUTE_S = 5e-3;

static const char *variant;
static bool sends; /* of the spin pattern */
static int rounds;
static int sockets[RANKS_MAX][RANKS_MAX];

static bool is(const char *name)
{
    return strcmp(variant, name) == 0;
}

static bool all_talk(int one, int other, int count)
{
    return one < count && other < count;
}

static bool partners_talk(int one, int other, int count)
{
    return __builtin_popcount((one ^ other) % count) == 1;
}

static bool neighbours_talk(int one, int other, int count)
{
    return (one + 1) % count == other || (other + 1) % count == one;
}

static void compute(double seconds)
{
    for (const double end = seconds_now() + seconds; seconds_now() < end;)
        continue;
}

static int compare(const void *one, const void *other)
{
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

static double median_us(double *seconds)
{
    qsort(seconds, rounds, sizeof(*seconds), compare);
    const double median = seconds[rounds / 2];
    free(seconds);
    return 1e6 * median;
}

/* Rank 0's time for one step, after a tenth as many to warm up. */
static double us_per_step(struct rank *rank, void (*step)(struct rank *rank, int round))
{
    double start = 0;
    for (int round = -1 - rounds / 10; round < rounds; round++) {
        if (round == 0)
            start = seconds_now();
        step(rank, round);
    }
    return rank->number ? 0 : 1e6 * (seconds_now() - start) / rounds;
}

static void spin_step(struct rank *rank, int round)
{
    const int peer = !rank->number;
    const char mark = (char)(round % 2 ? 1 : 2);
    const volatile char *last = rank->memory + INBOX + SMALL - 1;
    while (rank->number == 1 && *last != mark)
        continue;
    rank->memory[SMALL - 1] = mark;
    if (sends)
        post_send(rank, peer, 0, SMALL);
    else
        post_write(rank, peer, 0, INBOX, SMALL);
    await_requests(rank);
    if (sends && (rank->number == 1 || round > -1 - rounds / 10)) { /* the last one that it saw */
        await_message(rank, peer);
        post_receive(rank, peer, INBOX, SMALL);
    }
    while (rank->number == 0 && *last != mark)
        continue;
}

static double spin(struct rank *rank)
{
    sends = is("send");
    rank->shares_memory = is("shared");
    rank_connect(rank, BLOCK, all_talk);
    for (int i = 0; i < 3; i++)
        post_receive(rank, !rank->number, INBOX, SMALL);
    barrier(rank);
    return us_per_step(rank, spin_step) / 2;
}

static void swap_with(struct rank *rank, int peer)
{
    post_send(rank, peer, 0, SMALL);
    await_message(rank, peer);
    post_receive(rank, peer, INBOX, SMALL);
    await_requests(rank);
}

static void connect_with_receives(struct rank *rank, bool (*talk)(int one, int other, int count))
{
    rank_connect(rank, BLOCK, talk);
    rank->manner = is("wait") ? WAITS : is("yields") ? YIELDS : POLLS;
    for (int i = 0; i < 2 * rank->count; i++)
        if (rank->eps[i / 2])
            post_receive(rank, i / 2, INBOX, SMALL);
    barrier(rank);
}

static void swap_step(struct rank *rank, int round)
{
    (void)round;
    swap_with(rank, !rank->number);
}

static double swap(struct rank *rank)
{
    connect_with_receives(rank, all_talk);
    if (is("steady"))
        return us_per_step(rank, swap_step);
    double *times = allocate(rounds, sizeof(*times)), sum = 0;
    swap_step(rank, 0);
    for (int round = 0; round < rounds; round++) {
        compute(COMPUTE_S);
        const double start = seconds_now();
        swap_step(rank, round);
        sum += times[round] = seconds_now() - start;
    }
    const double median = median_us(times);
    return (is("median") ? median : 1e6 * sum / rounds) / 2; /* the mean of the two ranks' */
}

static double large(struct rank *rank)
{
    enum { SWAPS = 5000 };
    const int peer = !rank->number;
    rank_connect(rank, BLOCK + LARGE, all_talk);
    double *times = allocate(rounds, sizeof(*times));
    for (int round = 0; round < rounds; round++) {
        post_receive(rank, peer, INBOX, SMALL);
        for (int i = 0; i < SWAPS; i++) { /* both have been polling steadily */
            post_receive(rank, peer, BLOCK, i == SWAPS - 1 ? LARGE : SMALL);
            post_send(rank, peer, 0, SMALL);
            await_message(rank, peer);
            await_requests(rank);
        }
        if (rank->number == 0) {
            rank->job->moment = seconds_now();
            post_send(rank, peer, BLOCK, LARGE);
            compute(is("computes") ? 8 * COMPUTE_S : 0);
        }
        await_message(rank, peer);
        times[round] = rank->number ? seconds_now() - rank->job->moment : 0;
        if (rank->number == 1)
            post_send(rank, peer, 0, SMALL);
        await_requests(rank);
    }
    return median_us(times);
}

static void allreduce_step(struct rank *rank, int round)
{
    (void)round;
    for (int bit = 1; bit < rank->count; bit *= 2)
        swap_with(rank, rank->number ^ bit);
}

static double allreduce(struct rank *rank)
{
    connect_with_receives(rank, partners_talk);
    return us_per_step(rank, allreduce_step);
}

static void token_step(struct rank *rank, int round)
{
    (void)round;
    const int next = (rank->number + 1) % rank->count;
    const int previous = (rank->number + rank->count - 1) % rank->count;
    if (rank->number == 0)
        post_send(rank, next, 0, SMALL);
    await_message(rank, previous);
    post_receive(rank, previous, INBOX, SMALL);
    if (rank->number != 0)
        post_send(rank, next, 0, SMALL);
    await_requests(rank);
}

static double token(struct rank *rank)
{
    connect_with_receives(rank, neighbours_talk);
    return us_per_step(rank, token_step) / rank->count;
}

static void exchange_by_dat(struct rank *rank)
{
    for (int step = 1; step < rank->count; step++)
        post_send(rank, (rank->number + step) % rank->count, (size_t)rank->number * BLOCK, BLOCK);
    for (int step = 1; step < rank->count; step++) {
        const int peer = (rank->number + rank->count - step) % rank->count;
        await_message(rank, peer);
        post_receive(rank, peer, (size_t)peer * BLOCK, BLOCK);
    }
    await_requests(rank);
}

static void exchange_by_sockets(struct rank *rank)
{
    static char blocks[RANKS_MAX][BLOCK];
    const int *mine = sockets[rank->number];
    for (int step = 1; step < rank->count; step++)
        if (write(mine[(rank->number + step) % rank->count], blocks[rank->number], BLOCK) != BLOCK)
            fail("a write to a socket failed");
    for (int step = 1; step < rank->count; step++) {
        const int peer = (rank->number + rank->count - step) % rank->count;
        if (recv(mine[peer], blocks[peer], BLOCK, MSG_WAITALL) != BLOCK)
            fail("a read from a socket failed");
    }
}

static double cpu_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return 1e6 * (double)time.tv_sec + 1e-3 * (double)time.tv_nsec;
}

static double all_to_all(struct rank *rank)
{
    void (*exchange)(struct rank * rank) = is("dat") ? exchange_by_dat : exchange_by_sockets;
    if (is("dat")) {
        rank_connect(rank, (size_t)rank->count * BLOCK, all_talk);
        for (int i = 0; i < 2 * rank->count; i++)
            if (rank->eps[i / 2])
                post_receive(rank, i / 2, (size_t)(i / 2) * BLOCK, BLOCK);
    }
    barrier(rank);
    for (int round = 0; round < 2; round++)
        exchange(rank);
    const double start = cpu_us();
    for (int round = 0; round < rounds; round++)
        exchange(rank);
    return (cpu_us() - start) / rounds / rank->count / (rank->count - 1);
}

static void make_sockets(int count)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    for (int one = 0; one < count; one++) {
        for (int other = 0, pair[2]; other < one; other++) {
            if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0)
                fail("%d ranks need %d descriptors; raise `ulimit -Hn`", count, count * count);
            sockets[one][other] = pair[0];
            sockets[other][one] = pair[1];
        }
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        double (*body)(struct rank *rank);
    } patterns[] = {{"spin", spin},   {"swap", swap},           {"large", large},
                    {"token", token}, {"allreduce", allreduce}, {"all-to-all", all_to_all}};
    program.name = "patterns";
    if (argc != 6 && argc != 7)
        fail("usage: patterns CPU CPU ROUNDS PATTERN VARIANT [RANKS]");
    const unsigned cpus[] = {parse_number("a CPU", argv[1], 0, UINT16_MAX),
                             parse_number("a CPU", argv[2], 0, UINT16_MAX)};
    const int count = argc == 7 ? (int)parse_number("the ranks", argv[6], 2, RANKS_MAX) : 2;
    rounds = (int)parse_number("the rounds", argv[3], 1, INT32_MAX);
    variant = argv[5];
    if (is("sockets"))
        make_sockets(count);
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (strcmp(argv[4], patterns[i].name) == 0) {
            printf("%.4f\n", run_job(count, cpus, patterns[i].body));
            return 0;
        }
    }
    fail("there is no pattern '%s'", argv[4]);
}
