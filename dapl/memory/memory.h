/* Protection zones, local memory regions and remote memory regions. The IA's lock guards them. */
#ifndef DAPL_MEMORY_H
#define DAPL_MEMORY_H

#include "dapl/transport.h"

struct dapl_pz {
    struct dapl_object object;
    struct dapl_pd *pd; /* the transport's own */
    int users;
};

struct dapl_lmr {
    struct dapl_object object;
    struct dapl_region region;
    struct dapl_pz *pz;
    DAT_MEM_TYPE type;
    DAT_REGION_DESCRIPTION description;
    char shared_id[DAT_LMR_COOKIE_SIZE];
    int bound_rmrs;
};

/* What an RMR gives access to. `lmr` is NULL when that is nothing. */
struct dapl_binding {
    struct dapl_lmr *lmr;
    DAT_LMR_TRIPLET range;
    DAT_MEM_PRIV_FLAGS privileges;
    DAT_RMR_CONTEXT key;
};

struct dapl_rmr {
    struct dapl_object object;
    struct dapl_mw *mw; /* the transport's own */
    struct dapl_pz *pz;
    DAT_RMR_SCOPE scope; /* PZ, or EP: reachable through one EP only, and open to invalidation */
    struct dapl_binding binding; /* as of the last bind that was posted */
    struct dapl_map superseded;  /* LMRs of earlier bindings, held until that bind succeeds */
    struct dapl_ep *ep; /* of that bind: until it succeeds or, if the scope is EP, for good */
    struct dapl_list ep_link;
    uint64_t bind_end;
    atomic_bool invalidated; /* by the peer, since the IA's lock was last held */
};

#endif
