/* Whoever counts holds a lock already, so no counter is atomic. */
#include "dapl/provider/counters.h"

#include <inttypes.h>

#include "dapl/base/handle.h"
#include "dapl/ep/ep.h"
#include "dapl/util/log.h"

#define N(name) [DCNT_IA_##name] = "DCNT_IA_" #name
static const char *const ia_names[DCNT_IA_ALL_COUNTERS] = {
    /* clang-format off */
    N(PZ_CREATE), N(PZ_FREE), N(LMR_CREATE), N(LMR_FREE), N(RMR_CREATE), N(RMR_FREE), N(PSP_CREATE),
    N(PSP_CREATE_ANY), N(PSP_FREE), N(RSP_CREATE), N(RSP_FREE), N(EVD_CREATE), N(EVD_FREE),
    N(EP_CREATE), N(EP_FREE), N(SRQ_CREATE), N(SRQ_FREE), N(SP_CR), N(SP_CR_ACCEPTED),
    N(SP_CR_REJECTED), N(MEM_ALLOC), N(MEM_ALLOC_DATA), N(MEM_FREE), N(ASYNC_ERROR),
    N(ASYNC_QP_ERROR), N(ASYNC_CQ_ERROR), N(CM_LISTEN), N(CM_REQ_TX), N(CM_REQ_RX), N(CM_REP_TX),
    N(CM_REP_RX), N(CM_RTU_TX), N(CM_RTU_RX), N(CM_USER_REJ_TX), N(CM_USER_REJ_RX),
    N(CM_ACTIVE_EST), N(CM_PASSIVE_EST), N(CM_AH_REQ_TX), N(CM_AH_REQ_RX), N(CM_AH_RESOLVED),
    N(CM_DREQ_TX), N(CM_DREQ_RX), N(CM_DREP_TX), N(CM_DREP_RX), N(CM_MRA_TX), N(CM_MRA_RX),
    N(CM_REQ_FULLQ_POLL), N(CM_ERR), N(CM_ERR_REQ_FULLQ), N(CM_ERR_REQ_DUP), N(CM_ERR_REQ_RETRY),
    N(CM_ERR_REP_DUP), N(CM_ERR_REP_RETRY), N(CM_ERR_RTU_DUP), N(CM_ERR_RTU_RETRY),
    N(CM_ERR_REFUSED), N(CM_ERR_RESET), N(CM_ERR_TIMEOUT), N(CM_ERR_REJ_TX), N(CM_ERR_REJ_RX),
    N(CM_ERR_DREQ_DUP), N(CM_ERR_DREQ_RETRY), N(CM_ERR_DREP_DUP), N(CM_ERR_DREP_RETRY),
    N(CM_ERR_MRA_DUP), N(CM_ERR_MRA_RETRY), N(CM_ERR_UNEXPECTED),
    /* clang-format on */
};
#undef N

#define N(name) [DCNT_EP_##name] = "DCNT_EP_" #name
static const char *const ep_names[DCNT_EP_ALL_COUNTERS] = {
    /* clang-format off */
    N(CONNECT), N(DISCONNECT), N(POST_SEND), N(POST_SEND_DATA), N(POST_SEND_UD),
    N(POST_SEND_UD_DATA), N(POST_RECV), N(POST_RECV_DATA), N(POST_WRITE), N(POST_WRITE_DATA),
    N(POST_WRITE_IMM), N(POST_WRITE_IMM_DATA), N(POST_READ), N(POST_READ_DATA), N(POST_CMP_SWAP),
    N(POST_FETCH_ADD), N(RECV), N(RECV_DATA), N(RECV_UD), N(RECV_UD_DATA), N(RECV_IMM),
    N(RECV_IMM_DATA), N(RECV_RDMA_IMM), N(RECV_RDMA_IMM_DATA),
    /* clang-format on */
};
#undef N

#define N(name) [DCNT_EVD_##name] = "DCNT_EVD_" #name
static const char *const evd_names[DCNT_EVD_ALL_COUNTERS] = {
    /* clang-format off */
    N(WAIT), N(WAIT_BLOCKED), N(WAIT_NOTIFY), N(DEQUEUE), N(DEQUEUE_FOUND), N(DEQUEUE_NOT_FOUND),
    N(DEQUEUE_POLL), N(DEQUEUE_POLL_FOUND), N(CONN_CALLBACK), N(DTO_CALLBACK),
    /* clang-format on */
};
#undef N

struct reading {
    const char *const *names;
    int count, first, last; /* the object's counters, and those that were asked for */
    uint64_t values[DCNT_IA_ALL_COUNTERS];
};

static bool take(struct reading *reading, uint64_t *counters, int counter, bool reset)
{
    if (counter < 0 || counter > reading->count)
        return false;
    reading->first = counter == reading->count ? 0 : counter;
    reading->last = counter == reading->count ? counter - 1 : counter;
    for (int i = reading->first; i <= reading->last; i++) {
        reading->values[i] = counters[i];
        if (reset)
            counters[i] = 0;
    }
    return true;
}

/* Dequeue makes one increment a call. The rest of its counters follow from those. */
static void derive_dequeues(struct dapl_evd *evd)
{
    uint64_t *counters = evd->counters;
    counters[DCNT_EVD_DEQUEUE] += evd->polled + evd->missed + evd->popped + evd->found_empty;
    counters[DCNT_EVD_DEQUEUE_FOUND] += evd->polled + evd->popped;
    counters[DCNT_EVD_DEQUEUE_NOT_FOUND] += evd->missed + evd->found_empty;
    counters[DCNT_EVD_DEQUEUE_POLL] += evd->polled + evd->missed;
    counters[DCNT_EVD_DEQUEUE_POLL_FOUND] += evd->polled;
    evd->polled = evd->missed = evd->popped = evd->found_empty = 0;
}

static DAT_RETURN read_counters(DAT_HANDLE handle, int counter, bool reset, struct reading *reading)
{
    struct dapl_ia *ia;
    struct dapl_ep *ep;
    struct dapl_evd *evd;
    bool is_known;
    if ((ia = dapl_object_enter(handle, DAPL_KIND_IA))) {
        *reading = (struct reading){.names = ia_names, .count = DCNT_IA_ALL_COUNTERS};
        is_known = take(reading, ia->counters, counter, reset);
        dapl_ia_unlock(ia);
    } else if ((ep = dapl_object_enter(handle, DAPL_KIND_EP))) {
        *reading = (struct reading){.names = ep_names, .count = DCNT_EP_ALL_COUNTERS};
        dapl_lock(&ep->receive_evd->object.lock);
        dapl_lock(&ep->object.lock);
        ep->counters[DCNT_EP_RECV] += ep->receives.arrivals;
        ep->counters[DCNT_EP_RECV_DATA] += ep->receives.arrived_bytes;
        ep->receives.arrivals = ep->receives.arrived_bytes = 0;
        is_known = take(reading, ep->counters, counter, reset);
        dapl_unlock(&ep->object.lock);
        dapl_unlock(&ep->receive_evd->object.lock);
        dapl_ia_unlock(ep->object.ia);
    } else if ((evd = dapl_object_lock(handle, DAPL_KIND_EVD))) {
        *reading = (struct reading){.names = evd_names, .count = DCNT_EVD_ALL_COUNTERS};
        derive_dequeues(evd);
        is_known = take(reading, evd->counters, counter, reset);
        dapl_unlock(&evd->object.lock);
    } else {
        return DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1);
    }
    return is_known ? DAT_SUCCESS : DAPL_BAD_ARGUMENT(2);
}

DAT_RETURN dapl_counters_query(DAT_HANDLE handle, int counter, DAT_UINT64 *values, bool reset)
{
    struct reading reading;
    const DAT_RETURN status =
        values ? read_counters(handle, counter, reset, &reading) : DAPL_BAD_ARGUMENT(3);
    if (status != DAT_SUCCESS)
        return status;
    for (int i = reading.first; i <= reading.last; i++)
        values[i] = reading.values[i];
    return DAT_SUCCESS;
}

DAT_RETURN dapl_counters_print(DAT_HANDLE handle, int counter, bool reset)
{
    struct reading reading;
    const DAT_RETURN status = read_counters(handle, counter, reset, &reading);
    if (status != DAT_SUCCESS)
        return status;
    for (int i = reading.first; i <= reading.last; i++)
        if (reading.names[i] && (reading.values[i] || i == counter))
            dapl_log_line("%p %s = %" PRIu64, handle, reading.names[i], reading.values[i]);
    return DAT_SUCCESS;
}
