/* The program exports these, so the providers call them in place of libibverbs' or a model's. */
#include "test/ucm/spy.h"

#include <dlfcn.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

struct spy spy;

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    if (qp->qp_type == IBV_QPT_RC && (mask & IBV_QP_STATE) && spy.connected < 2) {
        if (attr->qp_state == IBV_QPS_RTR)
            spy.qps[spy.connected].rtr = *attr;
        else if (attr->qp_state == IBV_QPS_RTS)
            spy.qps[spy.connected++].rts = *attr;
    }
    return NEXT(ibv_modify_qp)(qp, attr, mask);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    void (*hook)(struct ibv_pd *) = spy.before_address_handle;
    if (hook)
        hook(pd);
    return NEXT(ibv_create_ah)(pd, attr);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = NEXT(ibv_alloc_pd)(context);
    spy.last_pd = pd;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    const int error = NEXT(ibv_dealloc_pd)(pd);
    spy.freed_pds += !error;
    return error;
}
