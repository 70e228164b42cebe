/* Tests that need two processes: each side of a connection in its own, with a line between them. */
#ifndef TEST_SOFT_SIDE_H
#define TEST_SOFT_SIDE_H

#include "test/kit/process.h"

struct side {
    pid_t other; /* 0 in the child */
    int line;
    struct end end;
};

/* Forks, before either has opened an IA. The child runs `role` and exits. */
struct side side_fork(void (*role)(struct side *side, const void *plan), const void *plan);
/* The parent's last call: the child must have succeeded. */
void side_finish(const struct side *side);
void side_stop_other(const struct side *side);

void side_say(const struct side *side, const void *bytes, size_t size);
void side_hear(const struct side *side, void *bytes, size_t size);
void side_meet(const struct side *side);
/* Gives the address and keys of our region, and returns the other's. */
struct region side_swap(const struct side *side, const struct region *region);

/* Makes side->end, or resets it, and connects it: the parent accepts. */
void side_connect(struct side *side);

/* Long enough to earn a lease, on a processor of its own. The EVD has to stay empty. */
void poll_for_a_while(DAT_EVD_HANDLE evd);

/* Registers memory that the caller keeps. */
struct region region_of(const struct node *node, unsigned char *bytes, size_t size);

/* The same numbers in both processes, from the same state. */
uint32_t random_below(uint64_t *state, uint32_t limit);
/* How many mappings a process has of files with this in their name; or of the provider's. */
int mappings_of(pid_t process, const char *name);
int shared_memories(pid_t process);
bool path_is(const char *path);
/* Chooses shared memory with cross-memory attach, or skips the test if the system forbids it. */
void require_cross_memory(void);

#endif
