/* Sleeping on a word that is private to this process. */
#ifndef DAPL_UTIL_FUTEX_H
#define DAPL_UTIL_FUTEX_H

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/util/clock.h"

/* Sleeps while *word is `value`, until the deadline. False if a signal handler cut it short. */
static inline bool dapl_futex_wait(atomic_uint *word, unsigned value, uint64_t deadline)
{
    const struct timespec until = dapl_timespec(deadline);
    return syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value,
                   deadline == DAPL_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY) == 0 ||
           errno != EINTR;
}

static inline void dapl_futex_wake(atomic_uint *word, int sleepers)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers, NULL, NULL, 0);
}

#endif
