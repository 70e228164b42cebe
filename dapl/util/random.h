/* Random numbers: unpredictable ones for keys, and a seeded stream for what must replay. */
#ifndef DAPL_UTIL_RANDOM_H
#define DAPL_UTIL_RANDOM_H

#include <stdint.h>
#include <sys/random.h>
#include <unistd.h>

#include "dapl/util/clock.h"

/* SplitMix64. Any seed will do. */
static inline uint64_t dapl_random_next(uint64_t *state)
{
    uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ (mixed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ (mixed >> 27)) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ (mixed >> 31);
}

/* A system call. Early in boot, when the kernel has no entropy, the result is merely unique. */
static inline uint64_t dapl_random_fresh(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) == (ssize_t)sizeof(value))
        return value;
    value = dapl_now() ^ ((uint64_t)getpid() << 40);
    return dapl_random_next(&value);
}

#endif
