/* Sleeping on a word that is private to this process. */
#ifndef DAPL_UTIL_FUTEX_H
#define DAPL_UTIL_FUTEX_H

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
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

/* The same, as a cancellation point. */
static inline bool dapl_futex_wait_or_cancel(atomic_uint *word, unsigned value, uint64_t deadline)
{
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    const bool undisturbed = dapl_futex_wait(word, value, deadline);
    pthread_setcanceltype(type, NULL);
    return undisturbed;
}

static inline void dapl_futex_wake(atomic_uint *word, int sleepers)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers, NULL, NULL, 0);
}

#endif
