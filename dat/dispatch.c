/* The calls that only pass through to a provider, by way of the first word of their handle. */
#include "dat/api.h"
#include "dat/handles.h"

/* This is the data path: one compare, two loads and a tail call. */
#define ON_OBJECT(subtype, call, object, ...)                                                      \
    (dat_is_pointer(object) ? dat_table_of(object)->call##_func(object, ##__VA_ARGS__)             \
                            : DAT_ERROR(DAT_INVALID_HANDLE, subtype))

#define ON_IA(call, ia, ...)                                                                       \
    ((ia) = dat_ia_pointer(ia), ON_OBJECT(DAT_INVALID_HANDLE_IA, call, ia, __VA_ARGS__))

#define ON_ANY(call, handle, ...)                                                                  \
    ((handle) = dat_any_pointer(handle), ON_OBJECT(DAT_INVALID_HANDLE1, call, handle, __VA_ARGS__))

/* Any handle */

DAT_RETURN dat_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context)
{
    return ON_ANY(set_consumer_context, handle, context);
}

DAT_RETURN dat_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context)
{
    return ON_ANY(get_consumer_context, handle, context);
}

DAT_RETURN dat_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *type)
{
    return ON_ANY(get_handle_type, handle, type);
}

/* Adapters and protection zones */

DAT_RETURN dat_ia_query(DAT_IA_HANDLE ia, DAT_EVD_HANDLE *async_evd, DAT_IA_ATTR_MASK ia_mask,
                        DAT_IA_ATTR *ia_attr, DAT_PROVIDER_ATTR_MASK provider_mask,
                        DAT_PROVIDER_ATTR *provider_attr)
{
    return ON_IA(ia_query, ia, async_evd, ia_mask, ia_attr, provider_mask, provider_attr);
}

DAT_RETURN dat_pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz)
{
    return ON_IA(pz_create, ia, pz);
}

DAT_RETURN dat_pz_query(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_PZ, pz_query, pz, mask, param);
}

DAT_RETURN dat_pz_free(DAT_PZ_HANDLE pz)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_PZ, pz_free, pz);
}

/* Memory regions */

DAT_RETURN dat_lmr_create(DAT_IA_HANDLE ia, DAT_MEM_TYPE type, DAT_REGION_DESCRIPTION region,
                          DAT_VLEN length, DAT_PZ_HANDLE pz, DAT_MEM_PRIV_FLAGS privileges,
                          DAT_VA_TYPE va_type, DAT_LMR_HANDLE *lmr, DAT_LMR_CONTEXT *lmr_context,
                          DAT_RMR_CONTEXT *rmr_context, DAT_VLEN *registered_length,
                          DAT_VADDR *registered_address)
{
    return ON_IA(lmr_create, ia, type, region, length, pz, privileges, va_type, lmr, lmr_context,
                 rmr_context, registered_length, registered_address);
}

DAT_RETURN dat_lmr_query(DAT_LMR_HANDLE lmr, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_LMR, lmr_query, lmr, mask, param);
}

DAT_RETURN dat_lmr_sync_rdma_read(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *segments, DAT_VLEN count)
{
    return ON_IA(lmr_sync_rdma_read, ia, segments, count);
}

DAT_RETURN dat_lmr_sync_rdma_write(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *segments,
                                   DAT_VLEN count)
{
    return ON_IA(lmr_sync_rdma_write, ia, segments, count);
}

DAT_RETURN dat_lmr_free(DAT_LMR_HANDLE lmr)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_LMR, lmr_free, lmr);
}

DAT_RETURN dat_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_PZ, rmr_create, pz, rmr);
}

DAT_RETURN dat_rmr_create_for_ep(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_PZ, rmr_create_for_ep, pz, rmr);
}

DAT_RETURN dat_rmr_query(DAT_RMR_HANDLE rmr, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_RMR, rmr_query, rmr, mask, param);
}

DAT_RETURN dat_rmr_bind(DAT_RMR_HANDLE rmr, DAT_LMR_HANDLE lmr, const DAT_LMR_TRIPLET *range,
                        DAT_MEM_PRIV_FLAGS privileges, DAT_VA_TYPE va_type, DAT_EP_HANDLE ep,
                        DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags, DAT_RMR_CONTEXT *context)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_RMR, rmr_bind, rmr, lmr, range, privileges, va_type, ep,
                     cookie, flags, context);
}

DAT_RETURN dat_rmr_free(DAT_RMR_HANDLE rmr)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_RMR, rmr_free, rmr);
}

/* Events */

DAT_RETURN dat_evd_create(DAT_IA_HANDLE ia, DAT_COUNT length, DAT_CNO_HANDLE cno,
                          DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *evd)
{
    return ON_IA(evd_create, ia, length, cno, flags, evd);
}

DAT_RETURN dat_evd_query(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_query, evd, mask, param);
}

DAT_RETURN dat_evd_modify_cno(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_modify_cno, evd, cno);
}

DAT_RETURN dat_evd_enable(DAT_EVD_HANDLE evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_enable, evd);
}

DAT_RETURN dat_evd_disable(DAT_EVD_HANDLE evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_disable, evd);
}

DAT_RETURN dat_evd_set_unwaitable(DAT_EVD_HANDLE evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_set_unwaitable, evd);
}

DAT_RETURN dat_evd_clear_unwaitable(DAT_EVD_HANDLE evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_clear_unwaitable, evd);
}

DAT_RETURN dat_evd_resize(DAT_EVD_HANDLE evd, DAT_COUNT length)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_resize, evd, length);
}

DAT_RETURN dat_evd_post_se(DAT_EVD_HANDLE evd, const DAT_EVENT *event)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_post_se, evd, event);
}

DAT_RETURN dat_evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT *event)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_dequeue, evd, event);
}

DAT_RETURN dat_evd_wait(DAT_EVD_HANDLE evd, DAT_TIMEOUT timeout, DAT_COUNT threshold,
                        DAT_EVENT *event, DAT_COUNT *remaining)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_wait, evd, timeout, threshold, event, remaining);
}

DAT_RETURN dat_evd_free(DAT_EVD_HANDLE evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE1, evd_free, evd);
}

DAT_RETURN dat_cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE *cno)
{
    return ON_IA(cno_create, ia, agent, cno);
}

DAT_RETURN dat_cno_fd_create(DAT_IA_HANDLE ia, DAT_FD *fd, DAT_CNO_HANDLE *cno)
{
    return ON_IA(cno_fd_create, ia, fd, cno);
}

DAT_RETURN dat_cno_modify_agent(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CNO, cno_modify_agent, cno, agent);
}

DAT_RETURN dat_cno_query(DAT_CNO_HANDLE cno, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CNO, cno_query, cno, mask, param);
}

DAT_RETURN dat_cno_wait(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CNO, cno_wait, cno, timeout, evd);
}

DAT_RETURN dat_cno_trigger(DAT_CNO_HANDLE cno, DAT_EVD_HANDLE *evd)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CNO, cno_trigger, cno, evd);
}

DAT_RETURN dat_cno_free(DAT_CNO_HANDLE cno)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CNO, cno_free, cno);
}

/* Service points and connection requests */

DAT_RETURN dat_psp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
                          DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *psp)
{
    return ON_IA(psp_create, ia, qualifier, evd, flags, psp);
}

DAT_RETURN dat_psp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL *qualifier, DAT_EVD_HANDLE evd,
                              DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *psp)
{
    return ON_IA(psp_create_any, ia, qualifier, evd, flags, psp);
}

DAT_RETURN dat_psp_query(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_PSP, psp_query, psp, mask, param);
}

DAT_RETURN dat_psp_free(DAT_PSP_HANDLE psp)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_PSP, psp_free, psp);
}

DAT_RETURN dat_rsp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EP_HANDLE ep,
                          DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *rsp)
{
    return ON_IA(rsp_create, ia, qualifier, ep, evd, rsp);
}

DAT_RETURN dat_rsp_query(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_RSP, rsp_query, rsp, mask, param);
}

DAT_RETURN dat_rsp_free(DAT_RSP_HANDLE rsp)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_RSP, rsp_free, rsp);
}

DAT_RETURN dat_csp_create(DAT_IA_HANDLE ia, DAT_COMM *comm, DAT_IA_ADDRESS_PTR address,
                          DAT_EVD_HANDLE evd, DAT_CSP_HANDLE *csp)
{
    return ON_IA(csp_create, ia, comm, address, evd, csp);
}

DAT_RETURN dat_csp_query(DAT_CSP_HANDLE csp, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CSP, csp_query, csp, mask, param);
}

DAT_RETURN dat_csp_free(DAT_CSP_HANDLE csp)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CSP, csp_free, csp);
}

DAT_RETURN dat_cr_query(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CR, cr_query, cr, mask, param);
}

DAT_RETURN dat_cr_accept(DAT_CR_HANDLE cr, DAT_EP_HANDLE ep, DAT_COUNT size, DAT_PVOID private_data)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CR, cr_accept, cr, ep, size, private_data);
}

DAT_RETURN dat_cr_reject(DAT_CR_HANDLE cr, DAT_COUNT size, DAT_PVOID private_data)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CR, cr_reject, cr, size, private_data);
}

DAT_RETURN dat_cr_handoff(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_CR, cr_handoff, cr, qualifier);
}

/* Endpoints */

DAT_RETURN dat_ep_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE recv_evd,
                         DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
                         const DAT_EP_ATTR *attr, DAT_EP_HANDLE *ep)
{
    return ON_IA(ep_create, ia, pz, recv_evd, request_evd, connect_evd, attr, ep);
}

DAT_RETURN dat_ep_create_with_srq(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE recv_evd,
                                  DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
                                  DAT_SRQ_HANDLE srq, const DAT_EP_ATTR *attr, DAT_EP_HANDLE *ep)
{
    return ON_IA(ep_create_with_srq, ia, pz, recv_evd, request_evd, connect_evd, srq, attr, ep);
}

DAT_RETURN dat_ep_query(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_query, ep, mask, param);
}

DAT_RETURN dat_ep_modify(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_modify, ep, mask, param);
}

DAT_RETURN dat_ep_get_status(DAT_EP_HANDLE ep, DAT_EP_STATE *state, DAT_BOOLEAN *recv_idle,
                             DAT_BOOLEAN *request_idle)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_get_status, ep, state, recv_idle, request_idle);
}

DAT_RETURN dat_ep_recv_query(DAT_EP_HANDLE ep, DAT_COUNT *allocated, DAT_COUNT *span)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_recv_query, ep, allocated, span);
}

DAT_RETURN dat_ep_set_watermark(DAT_EP_HANDLE ep, DAT_COUNT soft, DAT_COUNT hard)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_set_watermark, ep, soft, hard);
}

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier,
                          DAT_TIMEOUT timeout, DAT_COUNT size, DAT_PVOID private_data, DAT_QOS qos,
                          DAT_CONNECT_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_connect, ep, address, qualifier, timeout, size,
                     private_data, qos, flags);
}

DAT_RETURN dat_ep_dup_connect(DAT_EP_HANDLE ep, DAT_EP_HANDLE model, DAT_TIMEOUT timeout,
                              DAT_COUNT size, DAT_PVOID private_data, DAT_QOS qos)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_dup_connect, ep, model, timeout, size, private_data,
                     qos);
}

DAT_RETURN dat_ep_common_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_TIMEOUT timeout,
                                 DAT_COUNT size, DAT_PVOID private_data)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_common_connect, ep, address, timeout, size,
                     private_data);
}

DAT_RETURN dat_ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_disconnect, ep, flags);
}

DAT_RETURN dat_ep_reset(DAT_EP_HANDLE ep)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_reset, ep);
}

DAT_RETURN dat_ep_free(DAT_EP_HANDLE ep)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_free, ep);
}

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_post_send, ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_send_with_invalidate(DAT_EP_HANDLE ep, DAT_COUNT count,
                                            DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie,
                                            DAT_COMPLETION_FLAGS flags, DAT_BOOLEAN invalidate,
                                            DAT_RMR_CONTEXT context)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_post_send_with_invalidate, ep, count, segments,
                     cookie, flags, invalidate, context);
}

DAT_RETURN dat_ep_post_recv(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_post_recv, ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                 DAT_COMPLETION_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_post_rdma_read, ep, count, segments, cookie, remote,
                     flags);
}

DAT_RETURN dat_ep_post_rdma_read_to_rmr(DAT_EP_HANDLE ep, const DAT_RMR_TRIPLET *local,
                                        DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                        DAT_COMPLETION_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_post_rdma_read_to_rmr, ep, local, cookie, remote,
                     flags);
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                  DAT_COMPLETION_FLAGS flags)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_EP, ep_post_rdma_write, ep, count, segments, cookie, remote,
                     flags);
}

/* Shared receive queues */

DAT_RETURN dat_srq_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR *attr,
                          DAT_SRQ_HANDLE *srq)
{
    return ON_IA(srq_create, ia, pz, attr, srq);
}

DAT_RETURN dat_srq_query(DAT_SRQ_HANDLE srq, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM *param)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_SRQ, srq_query, srq, mask, param);
}

DAT_RETURN dat_srq_resize(DAT_SRQ_HANDLE srq, DAT_COUNT length)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_SRQ, srq_resize, srq, length);
}

DAT_RETURN dat_srq_set_lw(DAT_SRQ_HANDLE srq, DAT_COUNT watermark)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_SRQ, srq_set_lw, srq, watermark);
}

DAT_RETURN dat_srq_post_recv(DAT_SRQ_HANDLE srq, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                             DAT_DTO_COOKIE cookie)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_SRQ, srq_post_recv, srq, count, segments, cookie);
}

DAT_RETURN dat_srq_free(DAT_SRQ_HANDLE srq)
{
    return ON_OBJECT(DAT_INVALID_HANDLE_SRQ, srq_free, srq);
}
