/*
 * For callgrind --collect-atstart=no: post a receive and an 8-byte send, and take both completions
 * once they are there, each from a queue of its own. Only those four calls are collected.
 *
 *   message-cost verbs DEVICE COUNT      message-cost dat IA_NAME COUNT
 *
 * It prints the files of the DAT libraries that it used.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <valgrind/callgrind.h>

#include "test/programs/common/program.h"

enum { BYTES = 8, DEPTH = 16, WARMUP = 2 * DEPTH, PORT = 1, WAIT_US = 60000000 };
enum { SENDER, RECEIVER, SIDES };
enum { LONGEST_PAUSE_MS = 256 };

static uint64_t buffers[SIDES];

struct api {
    void (*connect)(const char *name);
    void (*post)(void);
    bool (*take)(int side);
};

static struct {
    struct ibv_cq *cq[SIDES];
    struct ibv_qp *qp;
    struct ibv_sge segment[SIDES];
} verbs;

static void need(bool done, const char *step)
{
    if (!done)
        fail("cannot %s: %s", step, strerror(errno));
}

static struct ibv_context *open_device(const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    for (; devices && *devices; devices++)
        if (strcmp(ibv_get_device_name(*devices), name) == 0)
            return ibv_open_device(*devices);
    fail("there is no device %s", name);
}

static struct ibv_ah_attr path_to_self(struct ibv_context *device)
{
    struct ibv_gid_entry entry;

    for (int index = 0; ibv_query_gid_ex(device, PORT, index, &entry, 0) == 0; index++)
        if (entry.gid.global.subnet_prefix == 0) /* an IPv4 address */
            return (struct ibv_ah_attr){
                .grh = {.dgid = entry.gid, .sgid_index = index, .hop_limit = 1},
                .is_global = 1,
                .port_num = PORT};
    fail("the device has no IPv4 GID");
}

static void verbs_connect(const char *name)
{
    struct ibv_context *device = open_device(name);
    need(device, "open the device");
    struct ibv_pd *pd = ibv_alloc_pd(device);
    need(pd, "make a PD");
    struct ibv_mr *mr = ibv_reg_mr(pd, buffers, sizeof buffers, IBV_ACCESS_LOCAL_WRITE);
    need(mr, "register memory");
    for (int side = 0; side < SIDES; side++) {
        verbs.segment[side] = (struct ibv_sge){(uintptr_t)&buffers[side], BYTES, mr->lkey};
        need((verbs.cq[side] = ibv_create_cq(device, DEPTH, NULL, NULL, 0)), "make a CQ");
    }

    struct ibv_qp_init_attr shape = {.send_cq = verbs.cq[SENDER],
                                     .recv_cq = verbs.cq[RECEIVER],
                                     .cap = {DEPTH, DEPTH, 1, 1, BYTES},
                                     .qp_type = IBV_QPT_RC};
    need((verbs.qp = ibv_create_qp(pd, &shape)), "make a QP");

    struct ibv_qp_attr attr = {.port_num = PORT,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = verbs.qp->qp_num,
                               .ah_attr = path_to_self(device),
                               .timeout = 18,
                               .retry_cnt = 7,
                               .rnr_retry = 7};
    static const int steps[][2] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        attr.qp_state = steps[i][0];
        need(ibv_modify_qp(verbs.qp, &attr, IBV_QP_STATE | steps[i][1]) == 0, "connect the QP");
    }
}

static void verbs_post(void)
{
    static struct ibv_recv_wr receive = {.sg_list = &verbs.segment[RECEIVER], .num_sge = 1};
    static struct ibv_send_wr send = {.sg_list = &verbs.segment[SENDER],
                                      .num_sge = 1,
                                      .opcode = IBV_WR_SEND,
                                      .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
    struct ibv_recv_wr *bad_receive;
    struct ibv_send_wr *bad_send;

    if (ibv_post_recv(verbs.qp, &receive, &bad_receive) ||
        ibv_post_send(verbs.qp, &send, &bad_send))
        fail("a post failed");
}

static bool verbs_take(int side)
{
    struct ibv_wc completion;
    int count = ibv_poll_cq(verbs.cq[side], 1, &completion);

    if (count != 0 && (count < 0 || completion.status != IBV_WC_SUCCESS))
        fail("a completion failed");
    return count;
}

static struct {
    DAT_EVD_HANDLE evd[SIDES];
    DAT_EP_HANDLE ep[SIDES];
    DAT_LMR_TRIPLET segment[SIDES];
} dat;

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
    DAT_EVENT event;
    DAT_COUNT more;

    MUST(dat_evd_wait, evd, WAIT_US, 1, &event, &more);
    if (event.event_number != number)
        fail("got event %#x, not %#x", event.event_number, number);
    return event;
}

static void dat_connect(const char *name)
{
    DAT_HANDLE ia, async = DAT_HANDLE_NULL, pz, lmr, connections, requests, psp;
    DAT_REGION_DESCRIPTION where = {.for_va = buffers};
    DAT_IA_ATTR attr;
    DAT_CONN_QUAL port;
    DAT_LMR_CONTEXT context;

    MUST(dat_ia_open, (DAT_NAME_PTR)name, DEPTH, &async, &ia);
    MUST(dat_ia_query, ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL);
    MUST(dat_pz_create, ia, &pz);
    MUST(dat_lmr_create, ia, DAT_MEM_TYPE_VIRTUAL, where, sizeof buffers, pz, DAT_MEM_PRIV_ALL_FLAG,
         DAT_VA_TYPE_VA, &lmr, &context, NULL, NULL, NULL);
    MUST(dat_evd_create, ia, DEPTH, NULL, DAT_EVD_CONNECTION_FLAG, &connections);
    MUST(dat_evd_create, ia, DEPTH, NULL, DAT_EVD_CR_FLAG, &requests);
    for (int side = 0; side < SIDES; side++) {
        dat.segment[side] = (DAT_LMR_TRIPLET){(uintptr_t)&buffers[side], BYTES, context};
        MUST(dat_evd_create, ia, 2 * DEPTH, NULL, DAT_EVD_DTO_FLAG, &dat.evd[side]);
    }
    for (int side = 0; side < SIDES; side++)
        MUST(dat_ep_create, ia, pz, dat.evd[RECEIVER], dat.evd[SENDER], connections, NULL,
             &dat.ep[side]);
    MUST(dat_psp_create_any, ia, &port, requests, DAT_PSP_CONSUMER_FLAG, &psp);
    MUST(dat_ep_connect, dat.ep[SENDER], attr.ia_address_ptr, port, WAIT_US, 0, NULL,
         DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
    DAT_EVENT request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    MUST(dat_cr_accept, request.event_data.cr_arrival_event_data.cr_handle, dat.ep[RECEIVER], 0,
         NULL);
    for (int side = 0; side < SIDES; side++)
        await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void dat_post(void)
{
    DAT_DTO_COOKIE cookie = {0};

    if (dat_ep_post_recv(dat.ep[RECEIVER], 1, &dat.segment[RECEIVER], cookie,
                         DAT_COMPLETION_DEFAULT_FLAG) ||
        dat_ep_post_send(dat.ep[SENDER], 1, &dat.segment[SENDER], cookie,
                         DAT_COMPLETION_DEFAULT_FLAG))
        fail("a post failed");
}

static bool dat_take(int side)
{
    DAT_EVENT event;
    DAT_RETURN status = dat_evd_dequeue(dat.evd[side], &event);

    if (status == DAT_SUCCESS ? event.event_data.dto_completion_event_data.status != DAT_DTO_SUCCESS
                              : DAT_GET_TYPE(status) != DAT_QUEUE_EMPTY)
        fail("a completion failed");
    return status == DAT_SUCCESS;
}

/* Returns whether both completions were there at the first try. */
static bool send_one(const struct api *api, unsigned pause_ms)
{
    bool taken[SIDES];

    buffers[SENDER]++;
    CALLGRIND_TOGGLE_COLLECT;
    api->post();
    CALLGRIND_TOGGLE_COLLECT;
    sleep_ms(pause_ms);
    CALLGRIND_TOGGLE_COLLECT;
    taken[SENDER] = api->take(SENDER);
    taken[RECEIVER] = api->take(RECEIVER);
    CALLGRIND_TOGGLE_COLLECT;

    for (int side = 0; side < SIDES; side++)
        while (!taken[side] && !api->take(side))
            sleep_ms(pause_ms);
    if (buffers[RECEIVER] != buffers[SENDER])
        fail("the message did not arrive");
    return taken[SENDER] && taken[RECEIVER];
}

/* A try that came too soon spoils the count, which then starts again with longer pauses. */
static void count(const struct api *api, unsigned messages)
{
    for (int i = 0; i < WARMUP; i++)
        send_one(api, 1);
    for (unsigned pause_ms = 4; pause_ms <= LONGEST_PAUSE_MS; pause_ms *= 2) {
        unsigned sent = 0;

        CALLGRIND_ZERO_STATS;
        while (sent < messages && send_one(api, pause_ms))
            sent++;
        if (sent == messages)
            return;
    }
    fail("completions take more than %d ms", LONGEST_PAUSE_MS);
}

static int print_library(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (strstr(library->dlpi_name, "/libdat") || strstr(library->dlpi_name, "/libdapl"))
        puts(library->dlpi_name);
    return 0;
}

int main(int argc, char **argv)
{
    static const struct api on_verbs = {verbs_connect, verbs_post, verbs_take};
    static const struct api on_dat = {dat_connect, dat_post, dat_take};

    program.name = "message-cost";
    if (argc != 4 || (strcmp(argv[1], "verbs") != 0 && strcmp(argv[1], "dat") != 0))
        fail("usage: message-cost verbs|dat NAME COUNT");
    const struct api *api = strcmp(argv[1], "dat") == 0 ? &on_dat : &on_verbs;
    api->connect(argv[2]);
    count(api, parse_number("COUNT", argv[3], 1, UINT32_MAX));
    dl_iterate_phdr(print_library, NULL);
    return 0;
}
