/* Time: nanoseconds on the monotonic clock. */
#ifndef DAPL_UTIL_CLOCK_H
#define DAPL_UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define DAPL_USEC UINT64_C(1000)
#define DAPL_MSEC UINT64_C(1000000)
#define DAPL_SEC UINT64_C(1000000000)
#define DAPL_NEVER UINT64_MAX

static inline uint64_t dapl_read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * DAPL_SEC + (uint64_t)now.tv_nsec;
}

static inline uint64_t dapl_now(void)
{
    return dapl_read_clock(CLOCK_MONOTONIC);
}

/* Cheaper, and up to 10 ms behind. */
static inline uint64_t dapl_now_roughly(void)
{
    return dapl_read_clock(CLOCK_MONOTONIC_COARSE);
}

static inline struct timespec dapl_timespec(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / DAPL_SEC),
                             .tv_nsec = (long)(time % DAPL_SEC)};
}

#endif
