/* dat_extension_op: the InfiniBand extensions. Their arguments are those of the header's macros. */
#include "dapl/base/entry.h"
#include "dapl/ep/connection/datagram.h"
#include "dapl/ep/post/post.h"
#include "dapl/provider/counters.h"
#include "dapl/provider/open.h"

static DAT_RETURN post_atomic(struct dapl_ep *ep, enum dapl_op op, va_list arguments)
{
    struct dapl_request request = {.op = op, .segment_count = 1};
    request.operand = va_arg(arguments, DAT_UINT64);
    if (op == DAPL_OP_COMPARE_SWAP)
        request.swap = va_arg(arguments, DAT_UINT64);
    const DAT_LMR_TRIPLET *result = va_arg(arguments, DAT_LMR_TRIPLET *);
    const DAT_DTO_COOKIE cookie = va_arg(arguments, DAT_DTO_COOKIE);
    const DAT_RMR_TRIPLET *remote = va_arg(arguments, DAT_RMR_TRIPLET *);
    request.flags = va_arg(arguments, DAT_COMPLETION_FLAGS);

    if (!ep->object.ia->can.atomics)
        return DAPL_UNSUPPORTED;
    if (!result || (remote && remote->virtual_address % sizeof(uint64_t)))
        return result ? DAPL_BAD_ARGUMENT(5) : DAPL_BAD_ARGUMENT(3);
    if (result->segment_length < sizeof(uint64_t))
        return DAPL_ERROR(DAT_LENGTH_ERROR, DAT_INVALID_ARG3);
    request.segments =
        &(DAT_LMR_TRIPLET){result->virtual_address, sizeof(uint64_t), result->lmr_context};
    return dapl_post_rdma(ep, &request, remote, cookie);
}

static DAT_RETURN post_write_immediate(struct dapl_ep *ep, va_list arguments)
{
    struct dapl_request request = {.op = DAPL_OP_WRITE_IMMEDIATE};
    request.segment_count = va_arg(arguments, DAT_COUNT);
    request.segments = va_arg(arguments, DAT_LMR_TRIPLET *);
    const DAT_DTO_COOKIE cookie = va_arg(arguments, DAT_DTO_COOKIE);
    const DAT_RMR_TRIPLET *remote = va_arg(arguments, DAT_RMR_TRIPLET *);
    request.immediate = va_arg(arguments, DAT_UINT32);
    request.flags = va_arg(arguments, DAT_COMPLETION_FLAGS);
    return ep->object.ia->can.immediate_data ? dapl_post_rdma(ep, &request, remote, cookie)
                                             : DAPL_UNSUPPORTED;
}

static DAT_RETURN post_datagram(struct dapl_ep *ep, va_list arguments)
{
    struct dapl_request request = {.op = DAPL_OP_SEND_DATAGRAM};
    request.segment_count = va_arg(arguments, DAT_COUNT);
    request.segments = va_arg(arguments, DAT_LMR_TRIPLET *);
    const DAT_IB_ADDR_HANDLE *address = va_arg(arguments, DAT_IB_ADDR_HANDLE *);
    const DAT_DTO_COOKIE cookie = va_arg(arguments, DAT_DTO_COOKIE);
    request.flags = va_arg(arguments, DAT_COMPLETION_FLAGS);

    if (!ep->view.datagram)
        return ep->object.ia->can.datagrams ? DAPL_BAD_HANDLE(EP) : DAPL_UNSUPPORTED;
    request.ah = dapl_ud_resolve(address, ep);
    if (!request.ah)
        return DAPL_BAD_ARGUMENT(4);
    request.remote_qpn = address->qpn;
    return dapl_post(ep, &request, cookie);
}

static DAT_RETURN post(DAT_HANDLE handle, DAT_IB_OP op, va_list arguments)
{
    struct dapl_ep *ep = dapl_object_from(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    if (op == DAT_IB_RDMA_WRITE_IMMED_OP)
        return post_write_immediate(ep, arguments);
    if (op == DAT_IB_UD_SEND_OP)
        return post_datagram(ep, arguments);
    return post_atomic(ep, op == DAT_IB_FETCH_AND_ADD_OP ? DAPL_OP_FETCH_ADD : DAPL_OP_COMPARE_SWAP,
                       arguments);
}

static DAT_RETURN read_counters(DAT_HANDLE handle, DAT_IB_OP op, va_list arguments)
{
    const int counter = va_arg(arguments, int);
    if (op == DAT_IB_PRINT_COUNTERS_OP)
        return dapl_counters_print(handle, counter, va_arg(arguments, int));
    DAT_UINT64 *values = va_arg(arguments, DAT_UINT64 *);
    return dapl_counters_query(handle, counter, values, va_arg(arguments, int));
}

/* The connection manager's counters always run. The port's are the kernel's, and are not read. */
static DAT_RETURN switch_counters(DAT_HANDLE handle, int type)
{
    if (!dapl_object_from(handle, DAPL_KIND_IA))
        return DAPL_BAD_HANDLE(IA);
    if (type == DCNT_IA_LNK || type == DCNT_IA_DIAG)
        return DAPL_UNSUPPORTED;
    return type == DCNT_IA_CM ? DAT_SUCCESS : DAPL_BAD_ARGUMENT(2);
}

static DAT_RETURN open_for_query(const char *name, va_list arguments)
{
    DAT_IA_HANDLE *handle = va_arg(arguments, DAT_IA_HANDLE *);
    const DAT_IA_ATTR_MASK ia_mask = va_arg(arguments, DAT_IA_ATTR_MASK);
    DAT_IA_ATTR *ia_attr = va_arg(arguments, DAT_IA_ATTR *);
    const DAT_PROVIDER_ATTR_MASK provider_mask = va_arg(arguments, DAT_PROVIDER_ATTR_MASK);
    DAT_PROVIDER_ATTR *provider_attr = va_arg(arguments, DAT_PROVIDER_ATTR *);

    DAT_IA_HANDLE ia;
    DAT_RETURN status = handle ? dapl_ia_open_for_query(name, &ia) : DAPL_BAD_ARGUMENT(2);
    if (status != DAT_SUCCESS)
        return status;
    status = dapl_ia_query(ia, NULL, ia_mask, ia_attr, provider_mask, provider_attr);
    if (status == DAT_SUCCESS)
        *handle = ia;
    else
        dapl_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
    return status;
}

static DAT_RETURN close_query(DAT_HANDLE handle)
{
    const struct dapl_ia *ia = dapl_object_from(handle, DAPL_KIND_IA);
    return ia && !ia->loop.running ? dapl_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG)
                                   : DAPL_BAD_HANDLE(IA);
}

DAT_RETURN dapl_handle_extendedop(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
    switch (op) {
    case DAT_IB_FETCH_AND_ADD_OP:
    case DAT_IB_CMP_AND_SWAP_OP:
    case DAT_IB_RDMA_WRITE_IMMED_OP:
    case DAT_IB_UD_SEND_OP:
        return post(handle, op, arguments);
    case DAT_IB_QUERY_COUNTERS_OP:
    case DAT_IB_PRINT_COUNTERS_OP:
        return read_counters(handle, op, arguments);
    case DAT_IB_START_COUNTERS_OP:
    case DAT_IB_STOP_COUNTERS_OP:
        return switch_counters(handle, va_arg(arguments, int));
    case DAT_IB_UD_CM_FREE_OP:
        return dapl_ud_free_context(handle, va_arg(arguments, DAT_CONTEXT));
    case DAT_IB_UD_AH_FREE_OP:
        return dapl_ud_free_address(handle, va_arg(arguments, DAT_IB_ADDR_HANDLE *));
    case DAT_IB_OPEN_QUERY_OP:
        return open_for_query(handle, arguments);
    case DAT_IB_CLOSE_QUERY_OP:
        return close_query(handle);
    default:
        /* The collectives, and operations that the header does not define. */
        return DAPL_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
    }
}
