/* What the soft transport keeps for one IA. The IA's lock guards it, except where it says. */
#ifndef DAPL_SOFT_DEVICE_H
#define DAPL_SOFT_DEVICE_H

#include "dapl/transport.h"

enum { SOFT_QP_GROUPS = 64 }; /* the bits of soft_region.users */

enum soft_lease_setting { SOFT_LEASE_AUTO, SOFT_LEASE_NEVER, SOFT_LEASE_ALWAYS };

struct soft_lease_timer {
    struct dapl_watch watch;
    struct dapl_device *device;
};

struct dapl_device {
    struct dapl_ia *ia;

    /* keys.h */
    struct soft_region *regions;
    uint32_t key_salt;
    uint32_t regions_used;                 /* those beyond it have never been touched */
    uint32_t oldest_vacant, newest_vacant; /* a queue through soft_region.next_vacant */
    uint32_t vacancies;
    uint64_t random;
    struct dapl_list groups[SOFT_QP_GROUPS]; /* every QP is in one */
    unsigned next_group;

    /* progress.h */
    struct dapl_watch sockets; /* an epoll set of the QPs' sockets */
    struct dapl_list listed;   /* the QPs that polls look at */
    struct dapl_timer idle_timer;

    /* lease.h */
    struct soft_lease_timer lease_timers[2];
    struct dapl_lock lease_lock; /* a leaf, which guards the rest */
    struct dapl_list leases;     /* CQs, in the order of their last renewal */
    bool timer_in_use;           /* which of the two */
    uint64_t timer_end;          /* what that is set to, or 0 */
};

/* A zone is little but its address, which regions and QPs compare. */
struct dapl_pd {
    struct dapl_device *device;
};

#endif
