/*
 * A lock on data that the whole process shares. A fork can catch it held, with the data half
 * changed. So whoever first takes it in a process starts both afresh, which needs no fork handler.
 */
#ifndef DAPL_UTIL_PROCESS_LOCK_H
#define DAPL_UTIL_PROCESS_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "dapl/util/lock_order.h"

struct dapl_process_lock {
    enum dapl_lock_rank rank;
    void (*reset)(void); /* of the data; NULL if a child may keep it */
    atomic_int process;  /* that the rest belongs to; negated while it is being reset */
    pthread_mutex_t mutex;
};

void dapl_process_lock(struct dapl_process_lock *lock);
void dapl_process_unlock(struct dapl_process_lock *lock);

#endif
