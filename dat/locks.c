#include "dat/locks.h"

pthread_mutex_t dat_load_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t dat_table_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_both(void)
{
    pthread_mutex_lock(&dat_load_lock);
    pthread_mutex_lock(&dat_table_lock);
}

static void unlock_both(void)
{
    pthread_mutex_unlock(&dat_table_lock);
    pthread_mutex_unlock(&dat_load_lock);
}

/*
 * Before glibc 2.36, pthread_atfork waits for a fork that is under way. So a provider must not call
 * it from a constructor or from dat_provider_init, which run under the first lock.
 */
__attribute__((constructor)) static void hold_them_across_forks(void)
{
    pthread_atfork(lock_both, unlock_both, unlock_both);
}
