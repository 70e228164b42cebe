/*
 * The verbs transport's own objects, which its connection managers never see. The IA's lock guards
 * them unless a field says otherwise. An orphaned QP outlives the consumer's objects, so whatever
 * it needs counts its users, and goes with the last.
 */
#ifndef DAPL_VERBS_OBJECTS_H
#define DAPL_VERBS_OBJECTS_H

#include "dapl/util/inject.h"
#include "dapl/verbs/verbs.h"

enum {
    DAPL_VERBS_BATCH = 16,
    DAPL_VERBS_MAX_SEGMENTS = 64,
    /* Beyond the consumer's requests: markers, and the invalidations that precede rebinds. */
    DAPL_VERBS_SPARE_REQUESTS = DAPL_MARKER_SLOTS + 4,
    DAPL_VERBS_MOST_EXTRAS = 1024, /* work requests for the later segments of split reads */
};

/* One of the device's completion queues. */
struct dapl_hw_cq {
    struct dapl_list link;
    struct dapl_cq *cq;
    struct ibv_cq *verbs;
    int users;             /* shares */
    _Atomic uint64_t most; /* the sum over them */
    uint64_t reserved;     /* likewise, under the size lock */
    atomic_bool has_failed;
};

/* An EVD's completion queue: one hardware CQ, or more where one cannot hold all its work. */
struct dapl_cq {
    /* Under the EVD's lock. */
    struct ibv_wc batch[DAPL_VERBS_BATCH];
    struct ibv_wc *next, *end; /* what is left of the last batch */
    int single_polls;     /* left before the next batch; the last is used up while there are any */
    struct ibv_cq *verbs; /* of the hardware CQ that is polled next */
    int (*poll)(struct ibv_cq *cq, int count, struct ibv_wc *wc); /* the driver's; constant */
    int64_t turn; /* how many completions that hardware CQ may yield before the others do */
    enum { DAPL_VERBS_UNARMED, DAPL_VERBS_ARMED_SOLICITED, DAPL_VERBS_ARMED } last_armed;

    /* Written under both locks. */
    struct dapl_list hw_cqs;
    int hw_count, orphans;
    struct dapl_map qps; /* by number */
    /* The QP last destroyed, since the core polls once more. */
    uint32_t retired_number;
    const struct dapl_ep_view *retired_ep;

    pthread_mutex_t size_lock; /* a leaf, held while a hardware CQ is resized */
    atomic_bool may_overrun;   /* more may complete than the device's largest hardware CQ holds */

    struct dapl_device *device;
    struct dapl_evd *evd; /* NULL once that is freed */
    struct dapl_lock *lock;
    struct ibv_comp_channel *channel; /* of all its hardware CQs */
    struct dapl_task failure_task;
    int users; /* the EVD, and each share */
};

/* A region, a window and an address handle need nothing beyond the verbs object, and are that. */
struct dapl_shared_queue {
    struct ibv_srq *verbs;
    struct dapl_pd *pd;
    struct dapl_srq *srq; /* NULL once that is freed */
    uint32_t depth;       /* the consumer's */
    uint32_t capacity;
    struct dapl_list shares; /* one for each hardware CQ that its buffers may complete on */
    int users;               /* the SRQ, and each QP */
};

/* device.c */
void dapl_verbs_device_put(struct dapl_device *device);

/* trial.c fills device->found, and limits.c, which calls no device, the IA's limits and abilities.
 */
void dapl_verbs_try_device(struct dapl_device *device);
void dapl_verbs_derive_limits(struct dapl_ia *ia);

static inline bool dapl_verbs_splits_reads(const struct dapl_device *device)
{
    return device->attr.max_sge_rd <= 1;
}

/* errors.c. These are safe under any lock. */

/* Drivers return an errno value, its negative, or -1 with errno set. */
int dapl_verbs_errno(int result);
/* After `call` failed with errno: says so, and returns the consumer's result. The format says what
 * was asked for, and the limit. */
DAT_RETURN dapl_verbs_refused(const struct dapl_device *device, const char *call,
                              DAT_RETURN_SUBTYPE resource, const char *format, ...)
    DAPL_PRINTF(4, 5);
/* Reports a failure of a call that should have none. True if it succeeded, or the device is gone.
 */
bool dapl_verbs_check(const struct dapl_device *device, const char *call, int result);
#define DAPL_VERBS_CHECK(device, call, ...)                                                        \
    dapl_verbs_check(device, #call, dapl_inject_names(#call) ? EBUSY : call(__VA_ARGS__))

/* async.c */
DAT_RETURN dapl_verbs_async_start(struct dapl_device *device);
void dapl_verbs_async_stop(struct dapl_device *device);
/* In ns, for a QP with this acknowledgement timer. */
uint64_t dapl_verbs_retry_time(const struct dapl_settings *settings, unsigned ack_timer);

/* cq.c. These two need the EVD's lock. */
void dapl_verbs_hw_cq_arm(struct dapl_hw_cq *hw);
void dapl_verbs_cq_poll_next(struct dapl_cq *cq, struct dapl_hw_cq *hw);
/* Under any lock: the hardware CQ takes no more QPs, and the connections of its EVD break. */
void dapl_verbs_hw_cq_fail(struct dapl_hw_cq *hw);

/* cq_size.c */

/* For work queues that may have `most` completions waiting. It takes the EVD's lock. */
struct dapl_hw_cq *dapl_verbs_choose_hw_cq(struct dapl_cq *cq, uint64_t most);
void dapl_verbs_share_join(struct dapl_verbs_share *share, struct dapl_hw_cq *hw);
void dapl_verbs_share_leave(struct dapl_verbs_share *share);
/* Under any lock: makes room for that many completions in all, or says why not. */
bool dapl_verbs_share_reserve(struct dapl_verbs_share *share, uint32_t wanted);

/* qp.c */
void dapl_verbs_drop_stuck_qps(struct dapl_device *device);

/* srq.c: a QP that takes the SRQ's buffers, and completes them on this hardware CQ. */
bool dapl_verbs_srq_join(struct dapl_shared_queue *queue, struct dapl_hw_cq *hw);
void dapl_verbs_srq_leave(struct dapl_shared_queue *queue, struct dapl_hw_cq *hw);
/* The part of this CQ that has room for its buffers already, or NULL. */
struct dapl_hw_cq *dapl_verbs_srq_hw_cq(const struct dapl_shared_queue *queue,
                                        const struct dapl_cq *cq);

/* Stands for work requests of the transport's own, whose completions mean nothing. */
extern const struct dapl_dto dapl_verbs_no_dto;

unsigned dapl_verbs_remote_access(DAT_MEM_PRIV_FLAGS privileges);

DAT_DTO_COMPLETION_STATUS dapl_verbs_status(enum ibv_wc_status status, bool is_receive);

#endif
