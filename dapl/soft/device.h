/* What the soft transport keeps for one IA. The IA's lock guards it, except as keys.h says. */
#ifndef DAPL_SOFT_DEVICE_H
#define DAPL_SOFT_DEVICE_H

#include "dapl/cm.h"

enum {
    SOFT_SEGMENTS_MAX = 32,
    SOFT_DEPTH_MAX = 65536,
    SOFT_QP_GROUPS = 64, /* the bits of soft_region.users */
};

struct dapl_device {
    struct dapl_ia *ia;

    struct soft_region *regions;
    uint32_t key_salt;
    uint32_t regions_used;                 /* those beyond it have never been touched */
    uint32_t oldest_vacant, newest_vacant; /* a queue through soft_region.next_vacant */
    uint32_t vacancies;
    uint64_t random;
    struct dapl_list groups[SOFT_QP_GROUPS]; /* every QP is in one */
    unsigned next_group;

    /* See progress.c. */
    struct dapl_list watched, resting;
    struct dapl_timer tick, tidy;
    uint64_t tick_period;
};

/* A zone is little but its address, which regions and QPs compare. */
struct dapl_pd {
    struct dapl_device *device;
};

DAT_RETURN soft_device_open(struct dapl_ia *ia);
void soft_device_close(struct dapl_ia *ia);

#endif
