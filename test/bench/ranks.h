/* A job of ranks on the soft provider, one process each, with one EVD for all their transfers. */
#ifndef TEST_BENCH_RANKS_H
#define TEST_BENCH_RANKS_H

#include <pthread.h>
#include <stdatomic.h>

#include "test/programs/common/program.h"

enum { RANKS_MAX = 128 };

/* What the ranks share outside DAT. */
struct job {
    pthread_barrier_t barrier;
    struct {
        DAT_CONN_QUAL qualifier;
        DAT_RMR_CONTEXT key;
        char *memory;
        double figure;
    } ranks[RANKS_MAX];
    _Atomic double moment;
};

struct rank {
    struct job *job;
    int number, count;
    enum { POLLS, YIELDS, WAITS } manner;
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE evd;
    DAT_EP_HANDLE eps[RANKS_MAX];
    DAT_LMR_CONTEXT key;
    bool shares_memory; /* from birth; otherwise it is from the heap */
    char *memory;
    unsigned arrived[RANKS_MAX];  /* messages from each, that nobody has asked for yet */
    unsigned requests_incomplete; /* to all */
};

/* Runs `body` in each rank, on the two CPUs in turn, and returns the sum of what they return. */
double run_job(int count, const unsigned cpus[2], double (*body)(struct rank *rank));
void barrier(const struct rank *rank);
/* Registers `size` bytes, and connects each pair of ranks that `talk`. */
void rank_connect(struct rank *rank, size_t size, bool (*talk)(int one, int other, int count));

void post_receive(struct rank *rank, int peer, size_t offset, uint32_t size);
void post_send(struct rank *rank, int peer, size_t offset, uint32_t size);
void post_write(struct rank *rank, int peer, size_t offset, size_t to, uint32_t size);
void await_message(struct rank *rank, int peer);
void await_requests(struct rank *rank);

#endif
