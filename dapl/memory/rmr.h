/*
 * Remote memory regions, on memory windows. The IA's lock guards them. A bind takes effect in its
 * turn on an EP's queue, and a peer can invalidate a window at any time. Neither can take that
 * lock, so the record is refreshed whenever somebody asks about it.
 */
#ifndef DAPL_MEMORY_RMR_H
#define DAPL_MEMORY_RMR_H

#include "dapl/memory/lmr.h"

/* What an RMR gives access to. `lmr` is NULL when that is nothing. */
struct dapl_binding {
    struct dapl_lmr *lmr;
    DAT_LMR_TRIPLET range;
    DAT_MEM_PRIV_FLAGS privileges;
    DAT_RMR_CONTEXT key;
};

enum dapl_bind_fate { DAPL_BIND_PENDING, DAPL_BIND_SUCCEEDED, DAPL_BIND_FAILED };

/* All that an RMR knows of the EP that a bind went through. */
struct dapl_binder {
    enum dapl_bind_fate (*fate_of)(struct dapl_binder *binder, uint64_t bind_end);
    struct dapl_list rmrs; /* whose last bind was its own */
};

struct dapl_rmr {
    struct dapl_object object;
    struct dapl_mw *mw; /* NULL from a revocation until the next bind */
    struct dapl_pz *pz;
    DAT_RMR_SCOPE scope; /* PZ, or EP: reachable through one EP only, and open to invalidation */
    struct dapl_binding binding; /* as of the last bind that was posted */
    struct dapl_map superseded;  /* LMRs of earlier bindings, held until that bind succeeds */
    struct dapl_binder *binder;  /* of that bind: until it succeeds or, in EP scope, for good */
    struct dapl_list binder_link;
    uint64_t bind_end;       /* its place in the binder's queue */
    atomic_bool invalidated; /* by the peer, since the last refresh */
};

/* These need the IA's lock and no other. */
void dapl_rmr_refresh(struct dapl_rmr *rmr);
void dapl_rmr_revoke(struct dapl_rmr *rmr);       /* no key of it works any more */
void dapl_binder_end(struct dapl_binder *binder); /* revokes those that depended on it */
void dapl_rmr_destroy(struct dapl_object *object);

DAT_RETURN dapl_rmr_check_binding(const struct dapl_rmr *rmr, const struct dapl_binding *binding);
/*
 * Does all that can fail, changes nothing that shows, and fills `bind` but for its flags. Once it
 * has succeeded, one of the next two must follow, according to whether the bind was posted.
 */
DAT_RETURN dapl_rmr_prepare_bind(struct dapl_rmr *rmr, const struct dapl_binder *binder,
                                 const struct dapl_binding *binding, struct dapl_bind *bind);
void dapl_rmr_commit_bind(struct dapl_rmr *rmr, struct dapl_binder *binder,
                          const struct dapl_binding *binding, struct dapl_mw *mw, uint64_t end);
void dapl_rmr_abandon_bind(struct dapl_rmr *rmr, struct dapl_mw *mw);

/* These two take only a leaf lock. */
void dapl_rmr_note_invalidation(struct dapl_ia *ia, DAT_RMR_CONTEXT key);
DAT_RETURN dapl_rmr_as_sink(const struct dapl_pz *pz, const DAT_RMR_TRIPLET *sink,
                            DAT_LMR_TRIPLET *segment);

#endif
