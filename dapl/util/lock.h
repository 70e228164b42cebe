/*
 * The data path's lock: one atomic operation to take, a plain store to release, and no system
 * call unless it is contended. A zeroed lock is free, and it needs no destructor.
 *
 * A thread that polls would retake a plain spin lock for ever. So a thread that has to wait says
 * so, and newcomers then queue behind it.
 */
#ifndef DAPL_UTIL_LOCK_H
#define DAPL_UTIL_LOCK_H

#include <stdatomic.h>

#include "dapl/util/compiler.h"

struct dapl_lock {
    atomic_uint held;
    atomic_uint wanted; /* a futex mutex among the contenders: 0 free, 1 taken, 2 with sleepers */
};

void dapl_lock_contended(struct dapl_lock *lock);

DAPL_INLINE void dapl_lock(struct dapl_lock *lock)
{
    if (unlikely(atomic_load_explicit(&lock->wanted, memory_order_relaxed) ||
                 atomic_exchange_explicit(&lock->held, 1, memory_order_acquire)))
        dapl_lock_contended(lock);
}

DAPL_INLINE void dapl_unlock(struct dapl_lock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
}

#endif
