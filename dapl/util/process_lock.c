#include "dapl/util/process_lock.h"

#include <unistd.h>

#include "dapl/util/priority.h"

void dapl_process_lock(struct dapl_process_lock *lock)
{
    dapl_note_locked(lock, lock->rank);
    const int self = getpid();
    for (int found; (found = lock->process) != self;) {
        if (found == -self || !atomic_compare_exchange_strong(&lock->process, &found, -self)) {
            dapl_give_way();
            continue;
        }
        pthread_mutex_init(&lock->mutex, NULL);
        if (lock->reset)
            lock->reset();
        lock->process = self;
    }
    pthread_mutex_lock(&lock->mutex);
}

void dapl_process_unlock(struct dapl_process_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
    dapl_note_unlocked(lock);
}
