/* libdat2's two locks. A fork waits for both, so that the child finds the registry whole. */
#ifndef DAT_LOCKS_H
#define DAT_LOCKS_H

#include <pthread.h>

/* Held while a provider is loaded, started or stopped. It comes first. */
extern pthread_mutex_t dat_load_lock;
/* Guards the registrations, the IA numbers and the query handles. Nothing is called under it. */
extern pthread_mutex_t dat_table_lock;

#endif
