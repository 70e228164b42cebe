/* The verbs transport's own objects, which its connection managers never see. */
#ifndef DAPL_VERBS_OBJECTS_H
#define DAPL_VERBS_OBJECTS_H

#include "dapl/util/inject.h"
#include "dapl/verbs/verbs.h"

enum {
    DAPL_VERBS_BATCH = 16,
    DAPL_VERBS_MAX_SEGMENTS = 64,
    /* Beyond the consumer's requests: markers, and the invalidations that precede rebinds. */
    DAPL_VERBS_SPARE_REQUESTS = DAPL_MARKER_SLOTS + 4,
};

/* The EVD's lock guards it. */
struct dapl_cq {
    struct ibv_wc batch[DAPL_VERBS_BATCH];
    struct ibv_wc *next, *end; /* what is left of the last batch */
    int single_polls; /* left before the next batch; the last is used up while there are any */
    bool may_overrun; /* then every poll is a batch, and is checked for losses */
    struct ibv_cq *verbs;
    struct dapl_ia *ia;
    struct dapl_lock *lock;
    struct ibv_comp_channel *channel;
    struct dapl_map srq_eps; /* by QP number, since an SRQ's buffer does not know who takes it */
    uint32_t retired_qpn;    /* kept in that table until the core has polled once more */
};

/* A region, a window and an address handle need nothing beyond the verbs object, and are that. */
struct dapl_shared_queue {
    struct dapl_ia *ia;
    struct ibv_srq *verbs;
};

/* Stands for work requests of the transport's own, whose completions mean nothing. */
extern const struct dapl_dto dapl_verbs_no_dto;

unsigned dapl_verbs_remote_access(DAT_MEM_PRIV_FLAGS privileges);

/* After a failure to create `what`: explains errno if a limit of the user's is the cause. */
DAT_RETURN dapl_verbs_shortage(const struct dapl_ia *ia, const char *what,
                               DAT_RETURN_SUBTYPE resource);

/* These take the EVD's lock, and need it, respectively. */
bool dapl_verbs_cq_enrol(const struct dapl_ep_view *ep, uint32_t qpn);
void dapl_verbs_cq_retire(struct dapl_cq *cq, uint32_t qpn);

DAT_DTO_COMPLETION_STATUS dapl_verbs_status(enum ibv_wc_status status, bool is_receive);

/* Fills the IA's limits and abilities from what the device and port report. It calls neither. */
void dapl_verbs_derive_limits(struct dapl_ia *ia, bool is_iwarp);

void dapl_verbs_async_ready(struct dapl_watch *watch, uint32_t events);

#endif
