/*
 * The data path's lock. A zeroed lock is a free leaf, and it needs no destructor.
 *
 * An atomic operation waits for every earlier store, and a store to a line that a peer is reading
 * takes long. So the lock is biased towards a thread that takes it many times in a row. That thread
 * then enters by writing the lock's address in a word of its own, with no atomic operation. Another
 * thread revokes the bias with a system call, and can earn it in its turn.
 *
 * A thread that polls would retake a plain spin lock for ever. So a thread that has to wait says
 * so, and newcomers then queue behind it.
 */
#ifndef DAPL_UTIL_LOCK_H
#define DAPL_UTIL_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "dapl/util/lock_order.h"

/* The address of a lock that is held, or NULL. A thread has one for each rank. */
typedef _Atomic(const void *) dapl_lock_word;

struct dapl_lock {
    _Atomic(dapl_lock_word *) bias;       /* the word of the thread that it is biased towards */
    _Atomic(dapl_lock_word *) short_path; /* the same while the short path is open, or else NULL */
    dapl_lock_word *held_through;         /* what the holder clears: that word, or `taken` */
    dapl_lock_word taken;                 /* stays set for as long as there is a bias */
    atomic_uint wanted; /* a futex mutex among the contenders: 0 free, 1 taken, 2 with sleepers */
    int8_t rank;        /* enum dapl_lock_rank; constant */

    /* The holder's. */
    uint8_t short_biases; /* in a row; each doubles the run that earns the next */
    uint16_t run;
    const dapl_lock_word *last_holder;
    uint64_t bias_time;
};

/* Static TLS is scarce for a library that is loaded late, so keep its other thread data small. */
extern _Thread_local dapl_lock_word *dapl_lock_words[DAPL_DATA_PATH_RANKS]
    __attribute__((tls_model("initial-exec"), visibility("hidden")));

void dapl_lock_slowly(struct dapl_lock *lock);
/* Drops its bias and its history, for an object that is to be reused. The lock is not held. */
void dapl_lock_forget(struct dapl_lock *lock);
/* For a thread that should leave the bias to others. */
void dapl_lock_decline_bias(void);

/* An acquiring load. Compilers will not fold an atomic one into the comparison, as x86 can. */
DAPL_INLINE bool dapl_lock_names(_Atomic(dapl_lock_word *) const *field, const dapl_lock_word *word)
{
#if defined(__x86_64__) && !DAPL_THREAD_SANITIZER
    bool equal;
    __asm__ volatile("cmp %2, %1" : "=@ccz"(equal) : "m"(*field), "r"(word) : "memory");
    return equal;
#else
    return atomic_load_explicit(field, memory_order_acquire) == word;
#endif
}

DAPL_INLINE bool dapl_lock_if_named(struct dapl_lock *lock, _Atomic(dapl_lock_word *) const *field,
                                    dapl_lock_word *word)
{
    /* The fence between this store and this load is the revoking thread's membarrier. */
    atomic_store_explicit(word, lock, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(dapl_lock_names(field, word)))
        return true;
    atomic_store_explicit(word, NULL, memory_order_release);
    return false;
}

/* A constant rank spares the data path a chain of loads. */
DAPL_INLINE void dapl_lock_of_rank(struct dapl_lock *lock, enum dapl_lock_rank rank)
{
    dapl_lock_word *word = dapl_lock_words[rank];
    dapl_note_locked(lock, rank);
    if (unlikely(atomic_load_explicit(word, memory_order_relaxed)) ||
        !dapl_lock_if_named(lock, &lock->bias, word))
        dapl_lock_slowly(lock);
}

DAPL_INLINE void dapl_lock(struct dapl_lock *lock)
{
    dapl_lock_of_rank(lock, lock->rank);
}

DAPL_INLINE void dapl_unlock(struct dapl_lock *lock)
{
    dapl_note_unlocked(lock);
    atomic_store_explicit(lock->held_through, NULL, memory_order_release);
}

/*
 * For a caller that holds no lock. One comparison takes the lock, and shows that it has this rank,
 * that it is biased towards this thread and that its short path is open.
 */
DAPL_INLINE bool dapl_lock_short_path(struct dapl_lock *lock, enum dapl_lock_rank rank)
{
    dapl_assert_no_lock();
    if (!dapl_lock_if_named(lock, &lock->short_path, dapl_lock_words[rank]))
        return false;
    dapl_note_locked(lock, rank);
    return true;
}

/* A long path calls this again, since the bias may have moved to its thread. */
DAPL_INLINE void dapl_lock_set_short_path(struct dapl_lock *lock, bool open)
{
    dapl_assert_locked(lock);
    dapl_lock_word *bias = atomic_load_explicit(&lock->bias, memory_order_relaxed);
    atomic_store_explicit(&lock->short_path, open ? bias : NULL, memory_order_release);
}

#endif
