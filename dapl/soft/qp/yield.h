/* When a thread that polls gives its processor to another. The state is each thread's own. */
#ifndef DAPL_SOFT_YIELD_H
#define DAPL_SOFT_YIELD_H

#include <stdbool.h>
#include <stdint.h>

struct soft_spin {
    uint64_t now;
    uint64_t wasted;   /* on polls in vain, since the thread last did something else for long */
    bool runs_alone;   /* it can expect to keep its processor */
    bool returns_soon; /* or to have it back soon */
};

/* Those whom a poller has heard from or sent to of late. */
struct soft_peers {
    uint32_t count;
    uint64_t reply_time; /* how long one that is running may take to answer */
};

/* Call it every few dozen polls, saying whether they found anything. It may yield. */
struct soft_spin soft_note_polls(bool found_work, struct soft_peers peers);
/* The same, for an EVD that has no CQ. */
void soft_note_empty_polls(void);
void soft_note_progress_turn(void);

#endif
