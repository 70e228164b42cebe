/* Completion queues. A work request's id is the address of its shadow. */
#include <fcntl.h>

#include "dapl/util/cancel.h"
#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

enum { SINGLE_POLLS = DAPL_VERBS_BATCH - 1 };

/* Soft-RoCE passes on the kernel's flag, whose bit here means a checksum, which RC never has. */
#define WITH_INVALIDATE (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)

const struct dapl_dto dapl_verbs_no_dto = {.flags = DAPL_DTO_MARKER};

DAT_RETURN dapl_tp_cq_create(struct dapl_ia *ia, struct dapl_evd *evd, struct dapl_lock *evd_lock,
                             uint64_t depth, struct dapl_cq **result)
{
    struct dapl_cq *cq = dapl_calloc(1, sizeof(*cq));
    if (!cq)
        return DAPL_NO_MEMORY;
    cq->ia = ia;
    cq->lock = evd_lock;
    cq->channel = DAPL_TRY(NULL, ibv_create_comp_channel, ia->device->context);
    if (cq->channel)
        cq->verbs =
            DAPL_TRY(NULL, ibv_create_cq, ia->device->context, (int)depth, evd, cq->channel, 0);
    if (!cq->verbs) {
        const DAT_RETURN status = dapl_verbs_shortage(ia, "a completion queue", DAT_RESOURCE_TEVD);
        dapl_tp_cq_destroy(cq);
        return status;
    }
    fcntl(cq->channel->fd, F_SETFL, O_NONBLOCK);
    *result = cq;
    return DAT_SUCCESS;
}

void dapl_tp_cq_reserve(struct dapl_cq *cq, uint64_t depth)
{
    const uint64_t size = cq->verbs->cqe, most = cq->ia->device->attr.max_cqe;
    /* Few programs fill every queue at once, so a CQ that cannot grow is used as it is. */
    if (depth > size && size < most &&
        DAPL_TRY(-1, ibv_resize_cq, cq->verbs, (int)DAPL_MIN(DAPL_MAX(depth, 2 * size), most)) != 0)
        dapl_trace(DAPL_LOG_WARNING,
                   "%s: a completion queue cannot grow beyond %d entries, and may overrun",
                   cq->ia->name, cq->verbs->cqe);
    if (depth > (uint64_t)cq->verbs->cqe) {
        cq->may_overrun = true;
        cq->single_polls = 0;
    }
}

void dapl_tp_cq_destroy(struct dapl_cq *cq)
{
    if (cq->verbs)
        ibv_destroy_cq(cq->verbs);
    if (cq->channel)
        ibv_destroy_comp_channel(cq->channel);
    dapl_map_clear(&cq->srq_eps);
    free(cq);
}

int dapl_tp_cq_fd(const struct dapl_cq *cq)
{
    return cq->channel->fd;
}

void dapl_tp_cq_arm(struct dapl_cq *cq, bool solicited_only)
{
    DAPL_HOLD_OFF_CANCEL();
    ibv_req_notify_cq(cq->verbs, solicited_only);
}

void dapl_tp_cq_acknowledge(struct dapl_cq *cq)
{
    DAPL_HOLD_OFF_CANCEL();
    struct ibv_cq *verbs;
    void *context;
    if (ibv_get_cq_event(cq->channel, &verbs, &context) == 0)
        ibv_ack_cq_events(verbs, 1);
}

void dapl_verbs_cq_retire(struct dapl_cq *cq, uint32_t qpn)
{
    dapl_map_remove(&cq->srq_eps, cq->retired_qpn);
    cq->retired_qpn = qpn;
}

bool dapl_verbs_cq_enrol(const struct dapl_ep_view *ep, uint32_t qpn)
{
    struct dapl_cq *cq = ep->receive_cq;
    dapl_lock(cq->lock);
    dapl_verbs_cq_retire(cq, 0);
    const bool enrolled = dapl_map_put(&cq->srq_eps, qpn, (void *)ep);
    dapl_unlock(cq->lock);
    return enrolled;
}

/*
 * Asking for a batch makes the driver look past the last completion, which delays a lone one. So
 * after a batch of one, the next few polls ask for no more.
 */
static const struct ibv_wc *take_from_batch(struct dapl_cq *cq)
{
    struct ibv_wc *wc = cq->next;
    cq->single_polls = 0;
    if (wc == cq->end) {
        const int count = ibv_poll_cq(cq->verbs, DAPL_VERBS_BATCH, cq->batch);
        if (count <= 0)
            return NULL;
        wc = cq->batch;
        cq->end = wc + count;
        cq->single_polls = count == 1 && !cq->may_overrun ? SINGLE_POLLS : 0;
    }
    cq->next = wc + 1;
    return wc;
}

DAPL_INLINE struct dapl_dto *shadow_of(const struct ibv_wc *wc)
{
    return (struct dapl_dto *)(uintptr_t)wc->wr_id;
}

/* The shadow says what the operation was: a failed completion's opcode is undefined. */
static enum dapl_yield complete(struct dapl_cq *cq, const struct ibv_wc *wc, DAT_EVENT *event)
{
    struct dapl_dto *dto = shadow_of(wc);
    if (dto == &dapl_verbs_no_dto || (cq->may_overrun && dapl_dto_follows_loss(dto)))
        return DAPL_YIELD_NOTHING;
    struct dapl_outcome outcome = {.status =
                                       dapl_verbs_status(wc->status, dto->op == DAPL_OP_RECEIVE)};
    if (wc->status == IBV_WC_SUCCESS && dto->op == DAPL_OP_RECEIVE) {
        outcome.length = wc->byte_len;
        if (wc->wc_flags & (IBV_WC_WITH_IMM | WITH_INVALIDATE)) {
            outcome.arrival =
                wc->wc_flags & IBV_WC_WITH_IMM ? DAPL_ARRIVED_IMMEDIATE : DAPL_ARRIVED_INVALIDATING;
            /* Also the immediate data, which upstream does not put in network order either. */
            outcome.value = wc->invalidated_rkey;
        }
    }
    if ((dto->flags & DAPL_DTO_SHARED) && !(outcome.taker = dapl_map_get(&cq->srq_eps, wc->qp_num)))
        return DAPL_YIELD_NOTHING;
    return dapl_dto_complete(dto, &outcome, event);
}

static DAPL_NOINLINE enum dapl_yield poll_on(struct dapl_cq *cq, const struct ibv_wc *wc,
                                             DAT_EVENT *event)
{
    enum dapl_yield yield = DAPL_YIELD_NOTHING;
    while (wc && (yield = complete(cq, wc, event)) == DAPL_YIELD_NOTHING)
        wc = take_from_batch(cq);
    return yield;
}

DAPL_INLINE enum dapl_yield deliver(struct dapl_cq *cq, const struct ibv_wc *wc, DAT_EVENT *event)
{
    struct dapl_dto *dto = shadow_of(wc);
    if (unlikely(wc->status | dto->flags) ||
        unlikely(wc->wc_flags & (IBV_WC_WITH_IMM | WITH_INVALIDATE)))
        return poll_on(cq, wc, event);
    dapl_dto_succeed(dto, wc->byte_len, event);
    return DAPL_YIELD_EVENT;
}

static DAPL_NOINLINE DAPL_HOT enum dapl_yield poll_batch(struct dapl_cq *cq, DAT_EVENT *event)
{
    const struct ibv_wc *wc = take_from_batch(cq);
    return wc && !cq->may_overrun ? deliver(cq, wc, event) : poll_on(cq, wc, event);
}

enum dapl_yield dapl_tp_cq_poll(struct dapl_cq *cq, DAT_EVENT *event)
{
    if (unlikely(--cq->single_polls < 0))
        return poll_batch(cq, event);
    if (ibv_poll_cq(cq->verbs, 1, cq->batch) <= 0)
        return DAPL_YIELD_NOTHING;
    return deliver(cq, cq->batch, event);
}
