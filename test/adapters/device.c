/* Opening a device, and what it says of itself. */
#include "test/adapters/model.h"

#include <errno.h>
#include <stdlib.h>

#define WINDOW_FLAGS                                                                               \
    (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)

static void describe(struct ibv_device_attr *attr)
{
    if (family->vendor)
        attr->vendor_id = family->vendor;
    if (family->ports)
        attr->phys_port_cnt = (uint8_t)family->ports;
    attr->max_qp_wr = family->depth;
    attr->max_cqe = family->cq_entries;
    attr->max_sge = MIN(attr->max_sge, family->segments);
    attr->max_sge_rd = MIN(attr->max_sge_rd, family->read_segments);
    attr->max_qp_rd_atom = MIN(attr->max_qp_rd_atom, family->reads_in);
    attr->max_qp_init_rd_atom = MIN(attr->max_qp_init_rd_atom, family->reads_out);
    attr->max_srq_wr = family->srq_depth;
    attr->max_srq_sge = MIN(attr->max_srq_sge, family->srq_segments);
    if (!family->srq_depth)
        attr->max_srq = 0;
    if (family->no_read_pool)
        attr->max_res_rd_atom = 0;
    if (family->no_atomics)
        attr->atomic_cap = IBV_ATOMIC_NONE;
    if (family->windows == WINDOWS_UNCOUNTED || family->windows == NO_WINDOWS)
        attr->max_mw = 0;
    attr->device_cap_flags &= ~(WINDOW_FLAGS | IBV_DEVICE_SRQ_RESIZE);
    attr->device_cap_flags |=
        family->window_flags | (family->resizes_srq ? IBV_DEVICE_SRQ_RESIZE : 0);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    const int error = REAL(ibv_query_device)(context, attr);
    if (!error)
        describe(attr);
    return error;
}

/* Every port but the first stands for a virtual function, and is down. */
static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    struct device *device = record_of(context);
    const bool is_representor = port > 1 && port <= family->ports;
    const int error = device->real_query_port(context, is_representor ? 1 : port, attr, size);
    if (error)
        return error;
    if (is_representor)
        attr->state = IBV_PORT_DOWN;
    if (family->message_size)
        attr->max_msg_sz = family->message_size;
    port_describe(device, attr);
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *which)
{
    if ((which->transport_type == IBV_TRANSPORT_IWARP) != (family->fabric == IWARP))
        model_abort(family->fabric == IWARP ? "it lies over siw" : "it lies over Soft-RoCE");
    struct ibv_context *context = REAL(ibv_open_device)(which);
    if (!context)
        return NULL;
    struct verbs_context *extended = verbs_get_ctx(context);
    struct device *device = model_allocate(sizeof *device);
    *device = (struct device){
        .verbs = context, .real = context->ops, .real_query_port = extended->query_port};
    REAL(ibv_query_device)(context, &device->real_attr);
    device->attr = device->real_attr;
    describe(&device->attr);

    extended->query_port = query_port;
    extended->query_device_ex = NULL; /* callers then use ibv_query_device */
    context->ops.alloc_mw = model_alloc_mw;
    context->ops.bind_mw = model_bind_mw;
    context->ops.poll_cq = model_poll_cq;
    context->ops.req_notify_cq = model_req_notify_cq;
    context->ops.post_send = model_post_send;
    context->ops.post_recv = model_post_recv;
    context->ops.post_srq_recv = model_post_srq_recv;
    LOCKED();
    record_add(context, 0, device);
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    LOCKED();
    struct device *device = record_remove(context, 0);
    if (device->pd)
        REAL(ibv_dealloc_pd)(device->pd);
    free(device);
    return REAL(ibv_close_device)(context);
}
