#include "dapl/util/lock.h"

#include <sched.h>

#include "dapl/util/futex.h"

enum { SPINS_BEFORE_YIELD = 200 };

DAPL_COLD void dapl_lock_contended(struct dapl_lock *lock)
{
    unsigned vacant = 0;
    if (!atomic_compare_exchange_strong(&lock->wanted, &vacant, 1))
        while (atomic_exchange(&lock->wanted, 2) != 0)
            dapl_futex_wait(&lock->wanted, 2, DAPL_NEVER);

    for (unsigned spins = 0; atomic_load_explicit(&lock->held, memory_order_relaxed) ||
                             atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);) {
        if (++spins < SPINS_BEFORE_YIELD)
            dapl_cpu_relax();
        else
            sched_yield();
    }

    if (atomic_exchange(&lock->wanted, 0) == 2)
        dapl_futex_wake(&lock->wanted, 1);
}
