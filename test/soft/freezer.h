/* Freezes one process of the test's, as a batch system does, with the first cgroup freezer. */
#ifndef TEST_SOFT_FREEZER_H
#define TEST_SOFT_FREEZER_H

#include <sys/types.h>

/* Skips the test if there is none that it may use. */
void require_freezer(void);
void freeze(pid_t process);
/* Fails if the process had to be thawed sooner, for the test to get here. */
void thaw(void);

#endif
