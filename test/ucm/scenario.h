/* The two stories that the simulator tells. Each aborts if an invariant breaks. */
#ifndef TEST_UCM_SCENARIO_H
#define TEST_UCM_SCENARIO_H

#include "test/ucm/sim.h"

enum { SIM_OUTCOMES = DAT_CONNECTION_EVENT_UNREACHABLE - DAT_CONNECTION_EVENT_ESTABLISHED + 1 };

struct sim_tally {
    uint64_t lifetimes, packets;
    uint64_t outcomes[SIM_OUTCOMES]; /* by connection event, from ESTABLISHED on */
};

/* A few processes connect, close, stop, die and restart at random, in weather chosen at random. */
void sim_chaos(uint64_t seed, struct sim_tally *tally);

struct sim_storm_cost {
    uint64_t packets, duration;
    size_t memory; /* the peak, over all ranks */
};

/* Every rank connects at once to one that takes 20 ms over each, and 5% of packets are lost. */
struct sim_storm_cost sim_storm(uint64_t seed, unsigned ranks);

#endif
