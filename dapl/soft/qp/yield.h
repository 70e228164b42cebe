/* When a thread that polls gives its processor to another. The state is each thread's own. */
#ifndef DAPL_SOFT_YIELD_H
#define DAPL_SOFT_YIELD_H

#include <stdbool.h>
#include <stdint.h>

/* Call it every few dozen polls, saying whether the thread has had work since. It may yield, and
 * returns the time. */
uint64_t soft_yield_if_idle(uint64_t now, bool had_work);
/* Whether this thread can expect to keep its processor. */
bool soft_runs_undisturbed(void);

#endif
