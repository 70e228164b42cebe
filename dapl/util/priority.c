#include "dapl/util/priority.h"

#include <sched.h>

#include "dapl/util/futex.h"

/* Long enough for another thread to get somewhere, after a switch and the setting of a timer. */
#define NAP (50 * DAPL_USEC)

int dapl_own_priority(void)
{
    static _Thread_local struct sched_param known;
    static _Thread_local uint32_t known_at;
    const uint32_t now = (uint32_t)dapl_now_roughly();
    if (now != known_at)
        sched_getparam(0, &known);
    known_at = now;
    return known.sched_priority;
}

void dapl_give_way(void)
{
    static atomic_uint never_woken; /* unlike nanosleep, a futex is no cancellation point */
    const int error = errno;
    if (dapl_own_priority())
        dapl_futex_wait(&never_woken, 0, dapl_now() + NAP);
    else
        sched_yield();
    errno = error;
}
