/*
 * A lease says that a thread is polling a CQ, so that its peers need neither wake the progress
 * thread nor deliver by themselves. A consumer stops polling without a word, so a lease is short,
 * and polls renew it by moving a timer that therefore never fires while they go on.
 *
 * The device's lease lock guards changes. Every call is safe under any lock.
 */
#ifndef DAPL_SOFT_LEASE_H
#define DAPL_SOFT_LEASE_H

#include "dapl/soft/qp/device.h"

#define SOFT_LEASE_TIME (500 * DAPL_USEC)

struct soft_lease {
    _Atomic uint64_t end; /* 0 if it is not held */
    _Atomic uint64_t refused_until;
    atomic_bool was_renewed;
    struct dapl_list link;
};

DAPL_INLINE bool soft_lease_is_held(const struct soft_lease *lease)
{
    return atomic_load_explicit(&lease->end, memory_order_relaxed);
}

/* Takes or renews it, if that is due and allowed. */
void soft_lease_keep(struct dapl_device *device, struct soft_lease *lease, uint64_t now);
/* Returns whether it was held. */
bool soft_lease_give_up(struct dapl_device *device, struct soft_lease *lease);
/* For a consumer that left work waiting under it. One that lasted has saved more than that cost. */
void soft_lease_refuse(struct dapl_device *device, struct soft_lease *lease, uint64_t duration);
/* Ends and returns one whose time is up, or NULL. */
struct soft_lease *soft_lease_take_expired(struct dapl_device *device);

#endif
