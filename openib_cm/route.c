/*
 * A requester's way to its peer: the address, then the route. An id keeps its first route, so a
 * path with a smaller MTU needs a new id, which is given that path in place of looking one up.
 */
#include <endian.h>
#include <errno.h>
#include <unistd.h>

#include "dapl/util/inject.h"
#include "openib_cm/cma.h"

enum { PATH_REVERSIBLE = 1 << 7, PATH_EXACTLY = 2 << 6 };

static int resolve_address(struct cma_conn *conn, bool binds)
{
    struct dapl_ia *ia = conn->cm->ia;
    return DAPL_TRY(-1, rdma_resolve_addr, conn->id, binds ? &ia->address.any : NULL,
                    &conn->peer.any, (int)ia->settings.arp_timeout_ms);
}

static int look_up_route(struct cma_call *call)
{
    const struct cma_conn *conn = dapl_container_of(call, struct cma_conn, call);
    return DAPL_TRY(-1, rdma_resolve_route, conn->id, conn->route_timeout_ms);
}

/*
 * librdmacm asks ibacm first, even on RoCE, and waits for the answer without limit. It looks for
 * ibacm only once, no later than for our first route.
 */
static bool route_may_wait(struct dapl_cm *cm)
{
    const struct dapl_device *device = cm->ia->device;
    if (device->is_iwarp || device->port_attr.link_layer != IBV_LINK_LAYER_ETHERNET)
        return !device->is_iwarp;
    cm->lacks_ibacm = cm->lacks_ibacm || access("/run/ibacm.sock", F_OK) != 0;
    return !cm->lacks_ibacm;
}

static int resolve_route(struct cma_conn *conn)
{
    const struct dapl_settings *settings = &conn->cm->ia->settings;
    uint8_t tos = (uint8_t)settings->cm_tos;
    if (settings->cm_tos != DAPL_AUTOMATIC)
        rdma_set_option(conn->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos));
    if (conn->own_path.flags)
        return DAPL_TRY(-1, rdma_set_option, conn->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
                        &conn->own_path, sizeof(conn->own_path));
    conn->route_timeout_ms = (int)settings->route_timeout_ms;
    conn->call.run = look_up_route;
    return route_may_wait(conn->cm) ? cma_call_start(&conn->cm->workers, &conn->call)
                                    : look_up_route(&conn->call);
}

enum cma_route_status cma_route_start(struct cma_conn *conn)
{
    conn->phase = CMA_RESOLVING;
    conn->retries_left = (int)conn->cm->ia->settings.arp_retries;
    if (DAPL_TRY(-1, rdma_create_id, conn->cm->channel, &conn->id, conn, RDMA_PS_TCP) != 0)
        return CMA_ROUTE_FAILED;
    return resolve_address(conn, true) == 0 ? CMA_ROUTE_PENDING : CMA_ROUTE_FAILED;
}

int cma_route_mtu(const struct rdma_cm_id *id)
{
    return id->route.num_paths > 0 ? id->route.path_rec->mtu : 0;
}

enum cma_route_status cma_route_lower_mtu(struct cma_conn *conn, int mtu)
{
    const struct ibv_sa_path_rec *found = conn->id->route.path_rec;
    conn->own_path = (struct ibv_path_data){
        .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
        .path = {.dgid = found->dgid,
                 .sgid = found->sgid,
                 .dlid = found->dlid,
                 .slid = found->slid,
                 .flowlabel_hoplimit = htobe32(be32toh(found->flow_label) << 8 | found->hop_limit),
                 .tclass = found->traffic_class,
                 .reversible_numpath = PATH_REVERSIBLE | 1,
                 .pkey = found->pkey,
                 .qosclass_sl = htobe16(found->sl),
                 .mtu = (uint8_t)(PATH_EXACTLY | mtu),
                 .rate = PATH_EXACTLY | found->rate,
                 .packetlifetime = PATH_EXACTLY | found->packet_life_time,
                 .preference = found->preference}};
    rdma_destroy_id(conn->id);
    conn->id = NULL;
    return cma_route_start(conn);
}

enum cma_route_status cma_route_advance(struct cma_conn *conn, const struct cma_event *event)
{
    const struct dapl_ia *ia = conn->cm->ia;
    if (event->type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        const bool exceeds_cap = !conn->own_path.flags && ia->settings.ib_mtu != DAPL_AUTOMATIC &&
                                 cma_route_mtu(conn->id) > (int)ia->device->mtu;
        return exceeds_cap ? cma_route_lower_mtu(conn, ia->device->mtu) : CMA_ROUTE_FOUND;
    }

    const bool may_retry = event->status == -ETIMEDOUT && conn->retries_left-- > 0;
    int result = -1;
    errno = -event->status;
    if (event->type == RDMA_CM_EVENT_ADDR_RESOLVED)
        conn->retries_left = (int)ia->settings.route_retries;

    if (event->type == RDMA_CM_EVENT_ADDR_ERROR && may_retry)
        result = resolve_address(conn, false);
    else if (event->type == RDMA_CM_EVENT_ADDR_RESOLVED ||
             (event->type == RDMA_CM_EVENT_ROUTE_ERROR && may_retry))
        result = resolve_route(conn);
    return result == 0 ? CMA_ROUTE_PENDING : CMA_ROUTE_FAILED;
}
