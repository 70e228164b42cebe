/*
 * The order of all locks. A build with DAPL_CHECK_LOCKS, as every sanitizer build is, checks it at
 * each acquisition, checks the assertions, and aborts at a violation. Otherwise all this is
 * nothing.
 */
#ifndef DAPL_UTIL_LOCK_ORDER_H
#define DAPL_UTIL_LOCK_ORDER_H

#include "dapl/util/compiler.h"

/*
 * A thread takes them from the greatest rank down. Only with the IA's lock may it hold two EVDs, or
 * two EPs.
 */
enum dapl_lock_rank {
    DAPL_RANK_PROCESS = -1, /* slabs, provider names, fault injection */
    DAPL_RANK_LEAF,         /* remote keys, deferred tasks, a transport's own */
    DAPL_RANK_CNO,
    DAPL_RANK_SRQ,
    DAPL_RANK_EP,
    DAPL_RANK_EVD,
    DAPL_DATA_PATH_RANKS,
    DAPL_RANK_ASYNC = DAPL_DATA_PATH_RANKS, /* which EVD each IA reports to */
    DAPL_RANK_IA,
};

#ifdef DAPL_CHECK_LOCKS
void dapl_note_locked(const void *lock, enum dapl_lock_rank rank);
void dapl_note_unlocked(const void *lock);
void dapl_check_locked(const void *lock, const char *function);
void dapl_check_no_lock(const char *function);
#define dapl_assert_locked(lock) dapl_check_locked(lock, __func__)
#define dapl_assert_no_lock() dapl_check_no_lock(__func__)
#else
#define dapl_note_locked(lock, rank) ((void)0)
#define dapl_note_unlocked(lock) ((void)0)
#define dapl_assert_locked(lock) ((void)(lock))
#define dapl_assert_no_lock() ((void)0)
#endif

#endif
