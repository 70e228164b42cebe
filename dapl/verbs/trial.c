/*
 * Finding what a device can do by trying it. Drivers report limits that cannot all be had at once,
 * objects that their library cannot make, and nothing about inline data. They refuse before they
 * allocate, so each search starts at the top and pays for one success.
 */
#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

enum {
    /* Shadows cost memory for every slot, and some programs ask for as many as are advertised. */
    DEEPEST_ADVERTISED = 65536,
    SHALLOWEST = 32,
    /* Drivers count depth in blocks of 64 bytes, and the widest work request takes 1 KiB. */
    MOST_BLOCKS = 16,
    INLINE_STEP = 16,
};

struct bench {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
};

/* A driver that takes a figure may still grant less: hfi1 has no inline data at all. */
static bool makes_qp(const struct bench *bench, int depth, int segments, uint32_t *max_inline)
{
    struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC,
                                    .send_cq = bench->cq,
                                    .recv_cq = bench->cq,
                                    .cap = {depth, depth, segments, segments, *max_inline}};
    struct ibv_qp *qp = ibv_create_qp(bench->pd, &attr);
    if (!qp)
        return false;
    *max_inline = DAPL_MIN(*max_inline, attr.cap.max_inline_data);
    ibv_destroy_qp(qp);
    return true;
}

/* False if no QP can be made, as when nothing can be pinned. */
static bool try_width(const struct bench *bench, struct dapl_verbs_trial *found)
{
    if (makes_qp(bench, 1, found->segments, &found->max_inline))
        return true;
    int segments = found->segments;
    while (segments > 0 && !makes_qp(bench, 1, segments, &(uint32_t){0}))
        segments--;
    if (segments == 0)
        return false;
    found->segments = segments;
    while (found->max_inline > 0 && !makes_qp(bench, 1, segments, &found->max_inline))
        found->max_inline = (found->max_inline - 1) / INLINE_STEP * INLINE_STEP;
    return true;
}

static void try_depth(const struct bench *bench, struct dapl_verbs_trial *found)
{
    int depth = found->depth;
    while (depth / 2 >= SHALLOWEST && !makes_qp(bench, depth, found->segments, &(uint32_t){0}))
        depth /= 2;
    found->depth = depth;
}

static bool makes_window(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct ibv_mw *mw = ibv_alloc_mw(pd, type);
    if (mw)
        ibv_dealloc_mw(mw);
    return mw != NULL;
}

static bool makes_srq(struct ibv_pd *pd)
{
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
    if (srq)
        ibv_destroy_srq(srq);
    return srq != NULL;
}

static void try_all(const struct bench *bench, struct dapl_device *device)
{
    struct dapl_verbs_trial *found = &device->found;
    if (!try_width(bench, found))
        return;
    if (found->depth > device->attr.max_qp_wr / MOST_BLOCKS)
        try_depth(bench, found);
    found->pz_windows = found->pz_windows && makes_window(bench->pd, IBV_MW_TYPE_1);
    found->ep_windows = found->ep_windows && makes_window(bench->pd, IBV_MW_TYPE_2);
    found->has_srqs = found->has_srqs && makes_srq(bench->pd);
    /* Last, since a failure may ruin the CQ. */
    found->resizes_cqs = DAPL_TRY(-1, ibv_resize_cq, bench->cq, 2 * bench->cq->cqe + 1) == 0;
}

/* Where nothing can be tried, the reports stand, and the consumer's own call will say what fails.
 */
void dapl_verbs_try_device(struct dapl_device *device)
{
    const struct ibv_device_attr *has = &device->attr;
    const struct dapl_verbs_trial *found = &device->found;
    device->found = (struct dapl_verbs_trial){
        /* Both queues of such a QP fit in one CQ. */
        .depth = DAPL_MIN(DAPL_MIN(has->max_qp_wr, has->max_cqe / 2), DEEPEST_ADVERTISED),
        .segments = DAPL_MIN(has->max_sge, DAPL_VERBS_MAX_SEGMENTS),
        .max_inline = (uint32_t)device->ia->settings.max_inline,
        .has_srqs = has->max_srq > 0 && has->max_srq_wr > 1,
        .pz_windows = has->device_cap_flags & IBV_DEVICE_MEM_WINDOW,
        .ep_windows =
            has->device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B),
    };
    const struct bench bench = {ibv_alloc_pd(device->context),
                                ibv_create_cq(device->context, 1, NULL, NULL, 0)};
    if (bench.pd && bench.cq)
        try_all(&bench, device);
    if (bench.cq)
        ibv_destroy_cq(bench.cq);
    if (bench.pd)
        ibv_dealloc_pd(bench.pd);
    dapl_trace(DAPL_LOG_UTIL,
               "%s: the adapter makes queues of %d entries with %d segments, and takes %u bytes "
               "inline; its completion queues %s be resized",
               device->ia->name, found->depth, found->segments, found->max_inline,
               found->resizes_cqs ? "can" : "cannot");
}
