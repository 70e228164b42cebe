/*
 * The data path's lock. A zeroed lock is free, and it needs no destructor.
 *
 * An atomic operation waits for every earlier store, and a store to a line that a peer is reading
 * takes long. So a thread that takes a lock many times in a row is given it for good, and then
 * enters with plain stores. Another thread takes it back with a system call, and the run that earns
 * it grows each time.
 *
 * A thread that polls would retake a plain spin lock for ever. So a thread that has to wait says
 * so, and newcomers then queue behind it.
 */
#ifndef DAPL_UTIL_LOCK_H
#define DAPL_UTIL_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "dapl/util/compiler.h"

enum dapl_lock_door { DAPL_LOCK_COMMON, DAPL_LOCK_FAVOURED };

typedef _Atomic(void *) dapl_thread_word;

struct dapl_lock {
    dapl_thread_word favourite; /* the thread that has it for good; the common door stays shut */
    atomic_uchar shut[2];       /* by door */
    uint8_t door;               /* the holder's */
    uint8_t revocations;
    atomic_uint wanted; /* a futex mutex among the contenders: 0 free, 1 taken, 2 with sleepers */

    /* A late store to the favoured door would harm a successor, so there never is one. */
    void *only_favourite;
    uint32_t last_holder, run;
};

void dapl_lock_slowly(struct dapl_lock *lock);
/* For a thread that should leave the favour to others. */
void dapl_lock_decline_favour(void);

DAPL_INLINE void *dapl_this_thread(void)
{
    return __builtin_thread_pointer();
}

DAPL_INLINE void dapl_unlock_favoured(struct dapl_lock *lock)
{
    atomic_store_explicit(&lock->shut[DAPL_LOCK_FAVOURED], 0, memory_order_release);
}

/* An acquiring load. Compilers will not fold an atomic one into the comparison, as x86 can. */
DAPL_INLINE bool dapl_names_thread(const dapl_thread_word *word, const void *thread)
{
#if defined(__x86_64__) && !DAPL_THREAD_SANITIZER
    bool equal;
    __asm__ volatile("cmp %2, %1" : "=@ccz"(equal) : "m"(*word), "r"(thread) : "memory");
    return equal;
#else
    return atomic_load_explicit(word, memory_order_acquire) == thread;
#endif
}

/*
 * Takes the lock only if the pass names this thread and that needs no call, so that a short path
 * can leave the rest to another. Holders of the lock set a pass to its only_favourite, or to NULL.
 * It can be read beforehand: while a thread is the favourite, nobody else has held the lock.
 */
DAPL_INLINE bool dapl_lock_with_pass(struct dapl_lock *lock, const dapl_thread_word *pass)
{
    void *self = dapl_this_thread();
    if (unlikely(!dapl_names_thread(pass, self)))
        return false;
    /* The fence between this store and this load is the other thread's membarrier. */
    atomic_store_explicit(&lock->shut[DAPL_LOCK_FAVOURED], 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(dapl_names_thread(&lock->favourite, self)))
        return true;
    dapl_unlock_favoured(lock);
    return false;
}

DAPL_INLINE void dapl_lock(struct dapl_lock *lock)
{
    if (!dapl_lock_with_pass(lock, &lock->favourite))
        dapl_lock_slowly(lock);
}

DAPL_INLINE void dapl_unlock(struct dapl_lock *lock)
{
    atomic_store_explicit(&lock->shut[lock->door], 0, memory_order_release);
}

#endif
