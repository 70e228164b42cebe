/*
 * The time that each iteration takes. A sample costs a reading of the CPU's counter and a store,
 * and they go into a histogram in batches. One thread records; another may read `count`.
 */
#ifndef DAPLTEST_STATS_H
#define DAPLTEST_STATS_H

#include <stdatomic.h>
#include <stdint.h>

#include "test/programs/common/program.h"

/* Each doubling of the time has 2^7 buckets, so percentiles are within 1%. */
enum { STATS_PRECISION = 7, STATS_BUCKETS = (65 - STATS_PRECISION) << STATS_PRECISION };
/* Enough that the iteration which pays for a batch stays out of the 99th percentile. */
enum { STATS_BATCH = 256 };

struct stats {
    _Atomic uint64_t count;
    uint64_t last_tick, ticks;
    double seconds;
    uint64_t binned, laps[STATS_BATCH];
    uint64_t buckets[STATS_BUCKETS];
};

struct summary {
    uint64_t count;
    double seconds;
    double min_us, median_us, p99_us, mean_us;
};

static inline uint64_t stats_tick(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return seconds_now() * 1e9;
#endif
}

void stats_bin(struct stats *stats);

/* Ends one iteration and begins the next. */
static inline void stats_lap(struct stats *stats)
{
    uint64_t now = stats_tick(), count = atomic_load_explicit(&stats->count, memory_order_relaxed);

    stats->laps[count++ % STATS_BATCH] = now - stats->last_tick;
    stats->last_tick = now;
    atomic_store_explicit(&stats->count, count, memory_order_relaxed);
    if (count % STATS_BATCH == 0)
        stats_bin(stats);
}

void stats_clear(struct stats *stats);
void stats_resume(struct stats *stats);
void stats_pause(struct stats *stats);
/* Times are divided by `legs`: 2 makes a round trip one way. The mean covers all the time run. */
struct summary stats_summary(const struct stats *stats, unsigned legs);

#endif
