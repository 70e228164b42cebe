#include "test/bench/connect_floor.h"

#include <string.h>

#include "test/programs/common/program.h"

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_ah_attr to_this_port = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64};

void floor_open(const char *device_name, int gid_index)
{
    struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
    while (device && *device && strcmp(ibv_get_device_name(*device), device_name) != 0)
        device++;
    struct ibv_context *context = device && *device ? ibv_open_device(*device) : NULL;
    if (!context || !(pd = ibv_alloc_pd(context)) ||
        !(cq = ibv_create_cq(context, 16, NULL, NULL, 0)) ||
        ibv_query_gid(context, 1, gid_index, &to_this_port.grh.dgid) != 0)
        fail("cannot open %s", device_name);
    to_this_port.grh.sgid_index = (uint8_t)gid_index;
    ibv_free_device_list(devices);
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {.qp_state = state,
                               .port_num = 1,
                               .ah_attr = to_this_port,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = qp->qp_num,
                               .max_rd_atomic = 1,
                               .max_dest_rd_atomic = 1,
                               .timeout = 18};
    const int error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
    if (error)
        fail("ibv_modify_qp: %s", strerror(error));
}

struct ibv_qp *floor_create(void)
{
    struct ibv_qp *qp = ibv_create_qp(
        pd, &(struct ibv_qp_init_attr){
                .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC});
    if (!qp)
        fail("cannot create a QP");
    move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    return qp;
}

void floor_connect(struct ibv_qp *qp)
{
    move(qp, IBV_QPS_RTR,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
    move(qp, IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC);
}

void floor_close(struct ibv_qp *qp)
{
    move(qp, IBV_QPS_ERR, 0);
}
