#include "dapl/util/lock_order.h"

#ifdef DAPL_CHECK_LOCKS

#include <stdbool.h>
#include <stdlib.h>

#include "dapl/util/log.h"

/* In the order in which this thread took them. */
static _Thread_local struct {
    const void *locks[8];
    signed char ranks[8];
    unsigned char count;
} held;

static void require(bool condition, const char *function, const char *complaint)
{
    if (condition)
        return;
    dapl_log_line("lock check: %s %s", function, complaint);
    abort();
}

static int place_of(const void *lock)
{
    int place = held.count - 1;
    while (place >= 0 && held.locks[place] != lock)
        place--;
    return place;
}

void dapl_note_locked(const void *lock, enum dapl_lock_rank rank)
{
    if (held.count) {
        const int last = (int)held.ranks[held.count - 1];
        const bool may_pair =
            held.ranks[0] == DAPL_RANK_IA && (rank == DAPL_RANK_EVD || rank == DAPL_RANK_EP);
        require(place_of(lock) < 0, "a thread", "takes a lock that it holds");
        require(rank < last || (rank == last && may_pair), "a thread", "takes a lock out of order");
    }
    require(held.count < DAPL_COUNT_OF(held.locks), "a thread", "holds too many locks");
    held.locks[held.count] = lock;
    held.ranks[held.count++] = (signed char)rank;
}

void dapl_note_unlocked(const void *lock)
{
    int place = place_of(lock);
    require(place >= 0, "a thread", "releases a lock that it does not hold");
    for (held.count--; place < held.count; place++) {
        held.locks[place] = held.locks[place + 1];
        held.ranks[place] = held.ranks[place + 1];
    }
}

void dapl_check_locked(const void *lock, const char *function)
{
    require(place_of(lock) >= 0, function, "lacks its lock");
}

void dapl_check_no_lock(const char *function)
{
    require(held.count == 0, function, "is called under a lock");
}

#endif
