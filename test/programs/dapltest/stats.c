#include "test/programs/dapltest/stats.h"

#include <string.h>

void stats_clear(struct stats *stats)
{
    stats->count = stats->binned = 0;
    stats->ticks = 0;
    stats->seconds = 0;
    memset(stats->buckets, 0, sizeof stats->buckets);
}

void stats_bin(struct stats *stats)
{
    uint64_t count = stats->count;

    for (uint64_t i = stats->binned; i < count; i++) {
        uint64_t lap = stats->laps[i % STATS_BATCH];
        unsigned shift =
            lap < 2 << STATS_PRECISION ? 0 : 63 - STATS_PRECISION - __builtin_clzll(lap);

        stats->buckets[(shift << STATS_PRECISION) + (lap >> shift)]++;
    }
    stats->binned = count;
}

void stats_resume(struct stats *stats)
{
    stats->seconds -= seconds_now();
    stats->last_tick = stats_tick();
    stats->ticks -= stats->last_tick;
}

void stats_pause(struct stats *stats)
{
    stats->ticks += stats_tick();
    stats->seconds += seconds_now();
    stats_bin(stats);
}

/* The ticks of the sample that has this rank, from 1. */
static uint64_t ranked(const struct stats *stats, uint64_t rank)
{
    unsigned bucket = 0;

    for (uint64_t seen = stats->buckets[0]; seen < rank; seen += stats->buckets[bucket])
        bucket++;
    unsigned doubling = bucket >> STATS_PRECISION, shift = doubling ? doubling - 1 : 0;
    return (uint64_t)(bucket - (shift << STATS_PRECISION)) << shift;
}

struct summary stats_summary(const struct stats *stats, unsigned legs)
{
    uint64_t count = stats->count;
    double us = stats->seconds * 1e6 / legs, us_per_tick = us / stats->ticks;

    return (struct summary){
        .count = count,
        .seconds = stats->seconds,
        .min_us = ranked(stats, 1) * us_per_tick,
        .median_us = ranked(stats, (count + 1) / 2) * us_per_tick,
        .p99_us = ranked(stats, count - count / 100) * us_per_tick,
        .mean_us = us / count,
    };
}
