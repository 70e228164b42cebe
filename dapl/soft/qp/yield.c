/*
 * A poller spins for as long as its patience, and then yields. What the yield shows sets the next
 * patience: nobody wanted the processor, so spin longer; another poller gave it back soon, so spin
 * less; or somebody kept it for a whole time slice, which is worth risking only when spinning has
 * brought nothing.
 */
#include "dapl/soft/qp/yield.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "dapl/util/clock.h"
#include "dapl/util/compiler.h"
#include "dapl/util/priority.h"

#define PATIENCE_STEP 250 /* ns */
#define PATIENCE_ALONE (32 * DAPL_USEC)
#define PATIENCE_PER_FIND (2 * DAPL_USEC)
#define PATIENCE_MAX (2 * DAPL_MSEC)
#define SHORT_ABSENCE (100 * DAPL_USEC) /* well within a lease */
#define TIME_SLICE_MIN (700 * DAPL_USEC)
#define FEW_SLICES (13 * DAPL_MSEC)
/* A thread that takes longer over a few dozen polls is working between them. */
#define SPINNING_TIME (50 * DAPL_USEC)

enum {
    SIGNS_ENOUGH = 256,
    SIGNS_PER_YIELD = 128,
    FEW_FINDS = 4,
    MANY_FINDS = 128,
    FIRST_TRIAL = 4,
    TRIALS_MAX = 4
};

static _Thread_local struct {
    uint64_t last_noted, idle_since, wasted, patience;
    long switches;
    unsigned progress_turns; /* both as of the last yield */
    uint32_t finds;          /* since the last yield */
    /* Finds and yields since another thread last ran, and since one last ran for long. */
    uint16_t alone, prompt;
    uint32_t poor_turns; /* lost slices in a row, with little found between them */
    uint32_t trials;     /* that have failed in a row */
} thread;

static atomic_uint progress_turns;

void soft_note_progress_turn(void)
{
    atomic_fetch_add_explicit(&progress_turns, 1, memory_order_relaxed);
}

/*
 * Two pollers that each share a processor with a busy thread can fall out of step, and then never
 * run together unless one spins for long. Many pollers on one processor look the same, and there it
 * is waste. So it is tried, ever more rarely; and the more peers there are, the less it is worth to
 * be in step with one.
 */
static uint64_t patience_after_lost_slice(uint64_t away, struct soft_peers peers)
{
    const bool is_poor = thread.finds <= FEW_FINDS && away < FEW_SLICES;
    thread.poor_turns = is_poor ? thread.poor_turns + 1 : 0;
    if (thread.finds >= MANY_FINDS) {
        thread.trials = 0;
        return thread.finds * PATIENCE_PER_FIND;
    }
    if (thread.poor_turns < DAPL_MAX(peers.count, 1) * FIRST_TRIAL << 2 * thread.trials)
        return DAPL_MAX(peers.reply_time, thread.patience / 8);
    thread.trials += thread.trials < TRIALS_MAX;
    thread.poor_turns = 0;
    return PATIENCE_MAX;
}

static void add_signs(uint16_t *signs, unsigned count)
{
    *signs = DAPL_MIN(*signs + count, SIGNS_ENOUGH);
}

static DAPL_COLD void yield(uint64_t start, struct soft_peers peers)
{
    struct rusage usage;
    sched_yield();
    getrusage(RUSAGE_THREAD, &usage);
    thread.idle_since = dapl_now();
    const uint64_t away = thread.idle_since - start;
    add_signs(&thread.alone, SIGNS_PER_YIELD);
    add_signs(&thread.prompt, SIGNS_PER_YIELD);
    if (away >= SHORT_ABSENCE)
        thread.prompt = 0;
    const unsigned turns = atomic_load_explicit(&progress_turns, memory_order_relaxed);
    /* Peers wake our progress thread for want of a lease, so its turns must not prevent one. */
    if (usage.ru_nivcsw - thread.switches > turns - thread.progress_turns)
        thread.alone = 0;
    thread.progress_turns = turns;
    if (usage.ru_nivcsw == thread.switches) {
        if (thread.patience < PATIENCE_ALONE)
            thread.patience = 2 * thread.patience + PATIENCE_STEP;
        return;
    }
    thread.patience =
        away < TIME_SLICE_MIN ? thread.patience / 8 : patience_after_lost_slice(away, peers);
    thread.switches = usage.ru_nivcsw;
    thread.finds = 0;
}

struct soft_spin soft_note_polls(bool found_work, struct soft_peers peers)
{
    uint64_t now = dapl_now();
    const uint64_t elapsed = now - thread.last_noted;
    thread.wasted = elapsed >= SPINNING_TIME ? 0 : thread.wasted + (found_work ? 0 : elapsed);
    /* One that is working is left to the scheduler, which takes no turn from a real-time thread. */
    if (found_work || (elapsed >= SPINNING_TIME && !dapl_own_priority())) {
        thread.idle_since = now;
        thread.finds += thread.finds < PATIENCE_MAX / PATIENCE_PER_FIND;
        add_signs(&thread.alone, 1);
        add_signs(&thread.prompt, 1);
    } else if (now - thread.idle_since >= thread.patience) {
        yield(now, peers);
        now = thread.idle_since;
    }
    thread.last_noted = now;
    return (struct soft_spin){now, thread.wasted, thread.alone == SIGNS_ENOUGH,
                              thread.prompt == SIGNS_ENOUGH};
}

void soft_note_empty_polls(void)
{
    soft_note_polls(false, (struct soft_peers){0});
}
