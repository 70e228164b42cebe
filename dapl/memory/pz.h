/* Protection zones. The IA's lock guards them. */
#ifndef DAPL_MEMORY_PZ_H
#define DAPL_MEMORY_PZ_H

#include "dapl/transport.h"

struct dapl_pz {
    struct dapl_object object;
    struct dapl_pd *pd;
    int users; /* EPs, SRQs, LMRs and RMRs */
};

void dapl_pz_destroy(struct dapl_object *object);

#endif
