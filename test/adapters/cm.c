/* librdmacm: the paths that InfiniBand's subnet manager gives, and how iWARP cards say no. */
#include "test/adapters/model.h"

#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

/* Tells the acceptor that the requester chose the path's MTU itself. */
enum { CHOSEN_PATH_CLASS = 4 };

static const char messengers; /* owns the records of those ids, by their addresses */

static void describe_route(struct rdma_cm_id *id)
{
    if (family->fabric != INFINIBAND || !id->verbs)
        return;
    struct rdma_ib_addr *ends = &id->route.addr.addr.ibaddr;
    gid_to_infiniband(&ends->sgid);
    gid_to_infiniband(&ends->dgid);
    ends->pkey = htons(IPOIB_PKEY);
    for (int i = 0; i < id->route.num_paths; i++) {
        struct ibv_sa_path_rec *path = &id->route.path_rec[i];
        gid_to_infiniband(&path->sgid);
        gid_to_infiniband(&path->dgid);
        path->slid = htons(lid_of(&path->sgid));
        path->dlid = htons(lid_of(&path->dgid));
        path->pkey = htons(IPOIB_PKEY);
        if (family->opa_path_mtu && path->mtu == IBV_MTU_4096 &&
            path->traffic_class != CHOSEN_PATH_CLASS)
            path->mtu = OPA_MTU_10240;
    }
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    const int result = REAL(rdma_bind_addr)(id, address);
    if (result == 0)
        describe_route(id);
    return result;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
    if (family->fabric != INFINIBAND || level != RDMA_OPTION_IB || name != RDMA_OPTION_IB_PATH)
        return REAL(rdma_set_option)(id, level, name, value, size);
    struct ibv_path_data data = *(struct ibv_path_data *)value;
    gid_to_roce(&data.path.sgid);
    gid_to_roce(&data.path.dgid);
    data.path.slid = data.path.dlid = 0;
    data.path.pkey = htons(0xffff);
    data.path.tclass = CHOSEN_PATH_CLASS;
    return REAL(rdma_set_option)(id, level, name, &data, sizeof data);
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
    const int result = REAL(rdma_init_qp_attr)(id, attr, mask);
    struct ibv_ah_attr *path = &attr->ah_attr;
    if (result == 0 && family->roce_v1_gids && (*mask & IBV_QP_AV))
        path->grh.sgid_index = 2 * path->grh.sgid_index + 1;
    if (result != 0 || family->fabric != INFINIBAND)
        return result;
    if (*mask & IBV_QP_PKEY_INDEX)
        attr->pkey_index = IPOIB_PKEY_INDEX;
    if (*mask & IBV_QP_AV) {
        union ibv_gid peer = path->grh.dgid;
        gid_to_infiniband(&peer);
        *path = (struct ibv_ah_attr){.dlid = lid_of(&peer), .port_num = path->port_num};
        path->is_global =
            needs_grh(path->dlid) || needs_grh(lid_of(&id->route.addr.addr.ibaddr.sgid));
        if (path->is_global)
            path->grh = (struct ibv_global_route){.dgid = peer, .hop_limit = 1};
        qp_number_from_cm = attr->dest_qp_num;
    }
    if ((*mask & IBV_QP_PATH_MTU) && id->route.num_paths && id->route.path_rec->mtu > IBV_MTU_4096)
        attr->path_mtu = id->route.path_rec->mtu;
    return 0;
}

/*
 * siw finds that nobody listens within the call, where a card answers with an event (status2errno
 * in cxgb4, irdma_handle_rst_pkt). Another id is made to raise one, and it is passed on as that.
 */
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    const int result = REAL(rdma_connect)(id, param);
    if (result == 0 || family->fabric != IWARP || errno != ECONNREFUSED)
        return result;
    struct rdma_cm_id *messenger;
    struct sockaddr_storage self = id->route.addr.src_storage;
    ((struct sockaddr_in *)&self)->sin_port = 0;
    if (REAL(rdma_create_id)(id->channel, &messenger, id, RDMA_PS_TCP) != 0)
        return -1;
    {
        LOCKED();
        record_add(&messengers, (uintptr_t)messenger, messenger);
        record_add(id, 0, messenger);
    }
    return REAL(rdma_resolve_addr)(messenger, (struct sockaddr *)&self, (struct sockaddr *)&self,
                                   1000);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    struct rdma_cm_id *messenger;
    {
        LOCKED();
        messenger = record_remove(id, 0);
    }
    if (messenger) {
        const uintptr_t key = (uintptr_t)messenger;
        REAL(rdma_destroy_id)(messenger);
        LOCKED();
        record_remove(&messengers, key);
    }
    return REAL(rdma_destroy_id)(id);
}

static void as_from_a_card(struct rdma_cm_event *event)
{
    LOCKED();
    if (record_find(&messengers, (uintptr_t)event->id)) {
        *event = (struct rdma_cm_event){
            .id = event->id->context, .event = RDMA_CM_EVENT_REJECTED, .status = -ECONNRESET};
    } else if (event->event == RDMA_CM_EVENT_REJECTED && event->status == -ECONNRESET) {
        event->status = -ECONNREFUSED; /* process_mpa_reply in cxgb4, irdma_cm_event_handler */
    } else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST && family->request_lacks_read_depth) {
        event->param.conn.responder_resources = 0;
    }
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    if (REAL(rdma_get_cm_event)(channel, event) != 0)
        return -1;
    if (family->fabric == IWARP)
        as_from_a_card(*event);
    else
        describe_route((*event)->id);
    return 0;
}
