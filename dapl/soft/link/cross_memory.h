/*
 * Copies straight between the two processes of a shared-memory link, by the kernel's cross-memory
 * attach; what each end lets the other reach that way; and how it takes that back. Such a peer is
 * trusted: it could debug this process. link.h says which lock guards it.
 */
#ifndef DAPL_SOFT_CROSS_MEMORY_H
#define DAPL_SOFT_CROSS_MEMORY_H

#include "dapl/soft/link/backing.h"
#include "dapl/soft/link/shm.h"

/* The peer allows it for as long as *permit is `expected`. */
struct soft_cross_copy {
    void *local;
    uint64_t remote;
    uint32_t length, key; /* the key is the target's */
    bool to_peer;
    const _Atomic uint64_t *permit;
    uint64_t expected;
};

enum { SOFT_OFFERED_MIN = 64 << 10 }; /* the shortest copy that is worth sharing */

/* Whether this process can copy to and from the one that sent the greeting. */
bool soft_cross_probe(struct soft_shm *shm, const struct soft_greeting *greeting);
void soft_cross_start(struct soft_shm *shm, bool both_can);

/* The target's side. A grant may push out another. */
void soft_cross_grant(struct soft_shm *shm, uint32_t key, uint64_t start, uint64_t length,
                      uint32_t rights, const struct soft_backing *backing);
/* On return from these two, the peer leaves alone the key's memory, or all memory for good. */
void soft_cross_revoke(struct soft_shm *shm, uint32_t key);
void soft_cross_revoke_all(struct soft_shm *shm);
/* The half of a copy that the peer has on offer, if we can be of use; and making it. */
bool soft_cross_find_offer(const struct soft_shm *shm, struct soft_cross_copy *copy);
bool soft_cross_help(struct soft_shm *shm, const struct soft_cross_copy *copy);

/* The initiator's side. Sets the permit, if the copy's key has one of the rights to its range. */
bool soft_cross_find_grant(const struct soft_shm *shm, struct soft_cross_copy *copy,
                           uint32_t rights);
/* Offers the peer half of a large one. With `in_order`, the last byte becomes visible last. */
bool soft_cross_copy(struct soft_shm *shm, const struct soft_cross_copy *copy, bool in_order);

extern _Thread_local struct soft_identity {
    pid_t process, thread;
} soft_identity __attribute__((tls_model("initial-exec"), visibility("hidden")));

void soft_learn_identity(const struct soft_shm *shm);

/* A permit that is read between these two stays good, for as long as this thread runs. */
DAPL_INLINE void soft_cross_begin_access(struct soft_shm *shm)
{
    if (unlikely(soft_identity.process != shm->process)) /* it is new, or has forked */
        soft_learn_identity(shm);
    atomic_exchange(&shm->mine->access.thread,
                    (uint64_t)++shm->serial << 32 | (uint32_t)soft_identity.thread);
}

DAPL_INLINE void soft_cross_end_access(struct soft_shm *shm)
{
    soft_release(&shm->mine->access.thread, 0);
}

#endif
