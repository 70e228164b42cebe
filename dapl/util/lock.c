#include "dapl/util/lock.h"

#include <linux/membarrier.h>
#include <sched.h>

#include "dapl/util/futex.h"

enum { SPINS_BEFORE_YIELD = 200, FIRST_RUN = 32, DOUBLINGS_MAX = 9 };

/* Far longer than any processor holds back a store. */
#define STORE_TIME DAPL_MSEC

static bool can_revoke;
static _Thread_local bool declines_favour;

/* This takes milliseconds once a process has threads, so it comes before we start ours. */
__attribute__((constructor)) static void register_for_barriers(void)
{
    can_revoke = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void dapl_lock_decline_favour(void)
{
    declines_favour = true;
}

static void back_off(unsigned *spins)
{
    if (++*spins < SPINS_BEFORE_YIELD)
        dapl_cpu_relax();
    else
        sched_yield();
}

/* A system call filter may have come since we registered. */
static void fence_every_thread(void)
{
    const int error = errno;
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        for (const uint64_t end = dapl_now() + STORE_TIME; dapl_now() < end;)
            sched_yield();
    errno = error;
}

/* Leaves the caller holding the lock, since the common door has been shut all along. */
static void revoke_favour(struct dapl_lock *lock)
{
    atomic_store(&lock->favourite, NULL);
    fence_every_thread();
    for (unsigned spins = 0; atomic_load(&lock->shut[DAPL_LOCK_FAVOURED]);)
        back_off(&spins);
    lock->door = DAPL_LOCK_COMMON;
    lock->revocations += lock->revocations < DOUBLINGS_MAX;
}

static bool try_common_door(struct dapl_lock *lock)
{
    atomic_uchar *shut = &lock->shut[DAPL_LOCK_COMMON];
    return !atomic_load_explicit(shut, memory_order_relaxed) &&
           !atomic_exchange_explicit(shut, 1, memory_order_acquire);
}

static DAPL_COLD void contend(struct dapl_lock *lock)
{
    unsigned vacant = 0;
    if (!atomic_compare_exchange_strong(&lock->wanted, &vacant, 1))
        while (atomic_exchange(&lock->wanted, 2) != 0)
            dapl_futex_wait(&lock->wanted, 2, DAPL_NEVER);

    for (unsigned spins = 0; !try_common_door(lock); back_off(&spins)) {
        if (atomic_load(&lock->favourite)) {
            revoke_favour(lock);
            break;
        }
    }

    if (atomic_exchange(&lock->wanted, 0) == 2)
        dapl_futex_wake(&lock->wanted, 1);
}

static DAPL_COLD void consider_favour(struct dapl_lock *lock, void *self)
{
    lock->run = 0;
    if (!can_revoke || declines_favour || (lock->only_favourite && lock->only_favourite != self))
        return;
    lock->only_favourite = self;
    lock->door = DAPL_LOCK_FAVOURED;
    atomic_store(&lock->shut[DAPL_LOCK_FAVOURED], 1);
    atomic_store(&lock->favourite, self);
}

DAPL_NOINLINE void dapl_lock_slowly(struct dapl_lock *lock)
{
    void *self = dapl_this_thread();
    if (atomic_load_explicit(&lock->wanted, memory_order_relaxed) || !try_common_door(lock))
        contend(lock);
    const uint32_t holder = (uint32_t)(uintptr_t)self;
    lock->run = lock->last_holder == holder ? lock->run + 1 : 0;
    lock->last_holder = holder;
    if (lock->run >= (uint32_t)FIRST_RUN << lock->revocations)
        consider_favour(lock, self);
}
