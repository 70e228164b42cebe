/* Waiting for other threads under any scheduling policy. A yield reaches no lower priority. */
#ifndef DAPL_UTIL_PRIORITY_H
#define DAPL_UTIL_PRIORITY_H

/* The caller's real-time priority, or 0. It can be a clock tick out of date. */
int dapl_own_priority(void);

/* For a loop that only another thread can end: lets that one run, whatever its priority. */
void dapl_give_way(void);

#endif
