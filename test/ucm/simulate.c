/*
 * ucm-sim [-n LIFETIMES] [-s FIRST_SEED]    random connection lifetimes; 20,000 by default
 * ucm-sim -r RANKS [-s SEED]                that many ranks connect to one slow acceptor
 *
 * `DAPL_DBG_TYPE=8 ucm-sim -n 1 -s SEED` replays a failure and prints every message.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "test/ucm/scenario.h"

static void run_storm(uint64_t seed, unsigned ranks)
{
    const struct sim_storm_cost cost = sim_storm(seed, ranks);
    printf("%u ranks connected in %.1f simulated seconds, with %.1f packets and %zu bytes each\n",
           ranks, (double)cost.duration / DAPL_SEC, (double)cost.packets / ranks,
           cost.memory / ranks);
}

static void run_chaos(uint64_t first_seed, uint64_t lifetimes)
{
    struct sim_tally tally = {0};
    uint64_t seed = first_seed;
    while (tally.lifetimes < lifetimes)
        sim_chaos(seed++, &tally);
    printf("%" PRIu64 " lifetimes and %" PRIu64 " packets, from seeds %" PRIu64 " to %" PRIu64 "\n",
           tally.lifetimes, tally.packets, first_seed, seed - 1);
    for (int i = 0; i < SIM_OUTCOMES; i++)
        printf("%10" PRIu64 " %s\n", tally.outcomes[i],
               dapl_ep_cause_name((DAT_EVENT_NUMBER)(DAT_CONNECTION_EVENT_ESTABLISHED + i)));
}

int main(int argc, char **argv)
{
    uint64_t lifetimes = 20000, seed = 1, ranks = 0;
    for (int option; (option = getopt(argc, argv, "n:s:r:")) != -1;) {
        char *end = NULL;
        if (option != '?')
            *(option == 'n'   ? &lifetimes
              : option == 's' ? &seed
                              : &ranks) = strtoull(optarg, &end, 0);
        if (!end || *end || end == optarg) {
            fprintf(stderr, "usage: ucm-sim [-n LIFETIMES | -r RANKS] [-s SEED]\n");
            return 2;
        }
    }
    struct dapl_settings settings;
    dapl_settings_load(&settings); /* for DAPL_DBG_TYPE */
    if (ranks)
        run_storm(seed, (unsigned)ranks);
    else
        run_chaos(seed, lifetimes);
    return 0;
}
