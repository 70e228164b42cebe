/* Where and by which policy the calling thread runs. What it starts later inherits both. */
#ifndef TEST_KIT_SCHEDULING_H
#define TEST_KIT_SCHEDULING_H

#include <sched.h>

/* Keeps to the first few of its processors, and returns those that it had. */
cpu_set_t use_processors(int count);
/* At the policy's lowest priority. */
void take_up_policy(int policy);
/* Skips the test if that is not allowed. */
void require_policy(int policy);
/* How many of the process's threads run under SCHED_FIFO. */
int real_time_threads(void);

#endif
