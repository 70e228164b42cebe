/* A parallel program that uses DAT as an MPI does, and checks every byte that it receives. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/mpi/job.h"
#include "test/mpi/messages.h"
#include "test/programs/common/pattern.h"

enum { BURST = 3 * SLOTS };

static unsigned rounds = 3, compute_us = 1000, largest = 1 << 20;
static const char *only = "";

/* A message whose bytes follow from its two ranks and its place among theirs. */
static struct transfer {
    struct request request;
    uint64_t seed;
    uint8_t *buffer; /* kept to the end, for the cache of regions */
} transfers[2 * MAX_RANKS];
static unsigned started;

static struct transfer *next_transfer(unsigned from, unsigned to, uint64_t number)
{
    struct transfer *transfer = &transfers[started++];

    transfer->seed = (number * MAX_RANKS + from) * MAX_RANKS + to;
    if (!transfer->buffer)
        transfer->buffer = allocate(largest, 1);
    return transfer;
}

static void start_send(unsigned peer, uint32_t size)
{
    static uint64_t sent[MAX_RANKS];
    struct transfer *transfer = next_transfer(job.rank, peer, sent[peer]++);

    pattern_fill(transfer->buffer, size, transfer->seed);
    message_send(&transfer->request, peer, transfer->buffer, size);
}

static void start_receive(unsigned peer, uint32_t size)
{
    static uint64_t received[MAX_RANKS];
    struct transfer *transfer = next_transfer(peer, job.rank, received[peer]++);

    message_receive(&transfer->request, peer, transfer->buffer, size);
}

static void wait_for_all(void)
{
    for (unsigned i = 0; i < started; i++) {
        const struct request *request = &transfers[i].request;

        message_wait(request);
        if (request->is_receive)
            pattern_check(request->bytes, request->size, transfers[i].seed, "a peer");
    }
    started = 0;
}

static void compute(void)
{
    for (double until = seconds_now() + 1e-6 * compute_us; seconds_now() < until;)
        continue;
}

static unsigned after(unsigned distance)
{
    return (job.rank + distance) % job.size;
}

static unsigned before(unsigned distance)
{
    return after(job.size - distance);
}

/* One rank at a time has something to do. */
static void token(void)
{
    if (job.rank == 0)
        start_send(after(1), 8);
    start_receive(before(1), 8);
    wait_for_all();
    if (job.rank != 0)
        start_send(after(1), 8);
    wait_for_all();
}

/* Ranks swap with both neighbours, and compute between posting and waiting. */
static void halo(void)
{
    /* With its header, the third is the packet that test/kit/sabotage.c spoils. */
    const uint32_t sizes[] = {
        0, 8, 777 - sizeof(struct header), EAGER_LIMIT, EAGER_LIMIT + 1, largest / 3, largest,
    };

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        start_receive(before(1), sizes[i]);
        start_receive(after(1), sizes[i]);
        start_send(after(1), sizes[i]);
        start_send(before(1), sizes[i]);
        compute();
        wait_for_all();
    }
}

/* The steps of a small allreduce: each needs another rank to have run. */
static void allreduce(void)
{
    for (unsigned distance = 1; distance < job.size; distance *= 2) {
        start_send(after(distance), 8);
        start_receive(before(distance), 8);
        wait_for_all();
    }
}

/* More than a ring holds, with rendezvous among them, to a rank that has posted no receive. */
static void burst(void)
{
    for (unsigned i = 0; i < BURST; i++)
        start_send(after(1), i * i * 5);
    compute();
    for (unsigned i = 0; i < BURST; i++)
        start_receive(before(1), i * i * 5);
    wait_for_all();
}

static void alltoall(void)
{
    for (unsigned distance = 1; distance < job.size; distance++) {
        start_receive(before(distance), 1024);
        start_send(after(distance), 1024);
    }
    wait_for_all();
}

static const struct phase {
    const char *name;
    void (*run)(void);
} phases[] = {
    {"halo", halo},   {"token", token},       {"allreduce", allreduce},
    {"burst", burst}, {"alltoall", alltoall},
};

static bool is_chosen(const struct phase *phase)
{
    return !*only || strstr(only, phase->name);
}

static double lap(const char *name, double began)
{
    double now = seconds_now();

    if (job.rank == 0)
        printf("%-10s %10.3f ms\n", name, 1e3 * (now - began));
    return now;
}

static void run_rank(void)
{
    double began = seconds_now();

    messages_start();
    began = lap("start", began);
    for (const struct phase *phase = phases; phase < phases + COUNT_OF(phases); phase++) {
        if (!is_chosen(phase))
            continue;
        for (unsigned round = 0; round < rounds; round++)
            phase->run();
        began = lap(phase->name, began);
    }
    unsigned connections = messages_finish();
    lap("close", began);
    if (job.rank == 0)
        printf("rank 0 was connected to %u of %u\n", connections, job.size - 1);
}

static _Noreturn void usage(void)
{
    fputs("usage: mpi IA [IA_OF_ODD_RANKS] [OPTION...]\n"
          "  -n RANKS    processes, all on this host (2)\n"
          "  -d          connect on demand, not every pair at the start\n"
          "  -s          send and receive packets, in place of writing them into rings\n"
          "  -m          write a packet's last byte separately, for adapters that place bytes\n"
          "              in any order\n"
          "  -y          yield after a poll that finds nothing\n"
          "  -l          post a last packet to each peer, and close without polling again\n"
          "  -k PHASES   only these of halo,token,allreduce,burst,alltoall\n"
          "  -r ROUNDS   of each phase (3)\n"
          "  -c MICROS   a spell of computing (1000)\n"
          "  -b BYTES    the longest message (1M)\n"
          "  -t SECONDS  give up when no rank has moved for this long (30)\n",
          stderr);
    exit(EXIT_USAGE);
}

static void parse_option(int option)
{
    switch (option) {
    case 'n':
        job.size = parse_number("-n", optarg, 2, MAX_RANKS);
        break;
    case 'd':
        job.on_demand = true;
        break;
    case 's':
        job.use_sends = true;
        break;
    case 'm':
        job.separate_mark = true;
        break;
    case 'y':
        job.yield = true;
        break;
    case 'l':
        job.unawaited_last = true;
        break;
    case 'k':
        only = optarg;
        break;
    case 'r':
        rounds = parse_number("-r", optarg, 1, UINT32_MAX);
        break;
    case 'c':
        compute_us = parse_number("-c", optarg, 0, 1000000);
        break;
    case 'b':
        largest = parse_number("-b", optarg, 4096, MAX_TRANSFER);
        break;
    case 't':
        program.timeout_s = parse_number("-t", optarg, 1, MAX_TIMEOUT_S);
        break;
    default:
        usage();
    }
}

int main(int argc, char **argv)
{
    bool has_work = false;

    program.name = "mpi";
    job.size = 2;
    for (int option; (option = getopt(argc, argv, "n:dsmylk:r:c:b:t:")) != -1;)
        parse_option(option);
    for (size_t i = 0; i < COUNT_OF(phases); i++)
        has_work |= is_chosen(&phases[i]);
    if (optind == argc || argc - optind > 2 || !has_work)
        usage();
    job.ia[0] = argv[optind];
    job.ia[1] = argv[argc - 1];

    job_run(run_rank);
    puts("PASSED");
    flush_output();
    return EXIT_SUCCESS;
}
