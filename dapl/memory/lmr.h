/* Local memory regions. One is constant, but for its count of RMRs, which the IA's lock guards. */
#ifndef DAPL_MEMORY_LMR_H
#define DAPL_MEMORY_LMR_H

#include "dapl/memory/pz.h"

struct dapl_lmr {
    struct dapl_object object;
    struct dapl_region region;
    struct dapl_pz *pz;
    DAT_MEM_TYPE type;
    DAT_REGION_DESCRIPTION description;
    char shared_id[DAT_LMR_COOKIE_SIZE];
    int bound_rmrs;
};

#endif
