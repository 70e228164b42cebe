/*
 * For callgrind --collect-atstart=no: post an 8-byte message and its receive, and take the
 * completions once they are there, each from a queue of its own. Only those calls are collected,
 * and each shape of message is dumped under its name.
 *
 *   message-cost verbs DEVICE COUNT      message-cost dat IA_NAME COUNT
 *
 * It prints the files of the DAT libraries that it used.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <valgrind/callgrind.h>

#include "test/programs/common/program.h"

enum { BYTES = 8, DEPTH = 128, WARMUP = 320, PORT = 1, WAIT_US = 60000000 };
enum { SENDER, RECEIVER, SIDES };
enum { LONGEST_PAUSE_MS = 256 };
/* A program that suppresses completions still asks for some, or its queue would fill. */
enum { SIGNAL_EVERY = 32 };

static uint64_t buffers[SIDES];

struct shape {
    const char *name;
    int segments;
    bool writes, suppresses;
    bool on_worker; /* a second thread, after the first has sent all the others */
};

static const struct shape shapes[] = {
    {"send", .segments = 1},
    {"write", .segments = 1, .writes = true},
    {"suppressed", .segments = 1, .suppresses = true},
    {"two-segments", .segments = 2},
    {"worker", .segments = 1, .on_worker = true},
};

struct api {
    const char *name;
    void (*connect)(const char *name);
    int (*receive)(void);
    int (*send)(bool signalled), (*write)(bool signalled);
    bool (*take)(int side);
};

static struct {
    struct ibv_cq_ex *cq[SIDES];
    struct ibv_qp *qp;
    struct ibv_qp_ex *qp_ex;
    struct ibv_sge segment[SIDES], halves[2];
    uint32_t remote_key;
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

static void verbs_connect_with(const char *name, bool new_posts, bool new_polls)
{
    struct ibv_context *device = open_device(name);
    need(device, "open the device");
    struct ibv_pd *pd = ibv_alloc_pd(device);
    need(pd, "make a PD");
    struct ibv_mr *mr =
        ibv_reg_mr(pd, buffers, sizeof buffers, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    need(mr, "register memory");
    for (int side = 0; side < SIDES; side++) {
        verbs.segment[side] = (struct ibv_sge){(uintptr_t)&buffers[side], BYTES, mr->lkey};
        verbs.halves[side] =
            (struct ibv_sge){(uintptr_t)buffers + side * BYTES / 2, BYTES / 2, mr->lkey};
        struct ibv_cq_init_attr_ex cq = {.cqe = DEPTH, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN};
        verbs.cq[side] = new_polls
                             ? ibv_create_cq_ex(device, &cq)
                             : (struct ibv_cq_ex *)ibv_create_cq(device, DEPTH, NULL, NULL, 0);
        need(verbs.cq[side], "make a CQ");
    }
    verbs.remote_key = mr->rkey;

    struct ibv_qp_init_attr_ex shape = {
        .send_cq = ibv_cq_ex_to_cq(verbs.cq[SENDER]),
        .recv_cq = ibv_cq_ex_to_cq(verbs.cq[RECEIVER]),
        .cap = {DEPTH, DEPTH, 2, 1, BYTES},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (new_posts ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE};
    need((verbs.qp = ibv_create_qp_ex(device, &shape)), "make a QP");
    verbs.qp_ex = ibv_qp_to_qp_ex(verbs.qp);

    struct ibv_qp_attr attr = {.port_num = PORT,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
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

static void verbs_connect(const char *name)
{
    verbs_connect_with(name, false, false);
}

static void new_posts_connect(const char *name)
{
    verbs_connect_with(name, true, false);
}

static void new_polls_connect(const char *name)
{
    verbs_connect_with(name, false, true);
}

static int verbs_receive(void)
{
    static struct ibv_recv_wr receive = {.sg_list = &verbs.segment[RECEIVER], .num_sge = 1},
                              *refused;

    return ibv_post_recv(verbs.qp, &receive, &refused);
}

/* Filled before the count begins, as the fastest program would have it. */
static struct ibv_send_wr verbs_requests[2];

static void verbs_prepare(const struct shape *shape)
{
    for (int signalled = 0; signalled < 2; signalled++)
        verbs_requests[signalled] = (struct ibv_send_wr){
            .sg_list = shape->segments == 1 ? &verbs.segment[SENDER] : verbs.halves,
            .num_sge = shape->segments,
            .opcode = shape->writes ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
            .send_flags = IBV_SEND_INLINE | (signalled ? IBV_SEND_SIGNALED : 0),
            .wr.rdma = {(uintptr_t)&buffers[RECEIVER], verbs.remote_key}};
}

static int verbs_request(bool signalled)
{
    static struct ibv_send_wr *refused;

    return ibv_post_send(verbs.qp, &verbs_requests[signalled], &refused);
}

static int new_request(bool signalled)
{
    struct ibv_qp_ex *qp = verbs.qp_ex;

    ibv_wr_start(qp);
    qp->wr_flags = verbs_requests[signalled].send_flags;
    if (verbs_requests->opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(qp, verbs.remote_key, (uintptr_t)&buffers[RECEIVER]);
    else
        ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, buffers, BYTES);
    return ibv_wr_complete(qp);
}

static bool verbs_take(int side)
{
    struct ibv_wc completion;
    int count = ibv_poll_cq(ibv_cq_ex_to_cq(verbs.cq[side]), 1, &completion);

    if (count != 0 && (count < 0 || completion.status != IBV_WC_SUCCESS))
        fail("a completion failed");
    return count;
}

/* It reads what a DAT event needs. */
static bool new_take(int side)
{
    struct ibv_cq_ex *cq = verbs.cq[side];
    int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    if (error == ENOENT)
        return false;
    if (error || cq->status != IBV_WC_SUCCESS ||
        (side == RECEIVER &&
         (ibv_wc_read_byte_len(cq) != BYTES || (ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM))))
        fail("a completion failed");
    ibv_end_poll(cq);
    return true;
}

static struct {
    DAT_EVD_HANDLE evd[SIDES];
    DAT_EP_HANDLE ep[SIDES];
    DAT_LMR_TRIPLET segment[SIDES], halves[2], *source;
    DAT_COUNT source_count;
    DAT_RMR_TRIPLET target;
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
    DAT_EP_ATTR queues = {.service_type = DAT_SERVICE_TYPE_RC,
                          .max_message_size = BYTES,
                          .max_rdma_size = BYTES,
                          .max_recv_dtos = DEPTH,
                          .max_request_dtos = DEPTH,
                          .max_recv_iov = 1,
                          .max_request_iov = 2};

    MUST(dat_ia_open, (DAT_NAME_PTR)name, DEPTH, &async, &ia);
    MUST(dat_ia_query, ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL);
    MUST(dat_pz_create, ia, &pz);
    MUST(dat_lmr_create, ia, DAT_MEM_TYPE_VIRTUAL, where, sizeof buffers, pz, DAT_MEM_PRIV_ALL_FLAG,
         DAT_VA_TYPE_VA, &lmr, &context, &dat.target.rmr_context, NULL, NULL);
    dat.target.virtual_address = (uintptr_t)&buffers[RECEIVER];
    dat.target.segment_length = BYTES;
    MUST(dat_evd_create, ia, DEPTH, NULL, DAT_EVD_CONNECTION_FLAG, &connections);
    MUST(dat_evd_create, ia, DEPTH, NULL, DAT_EVD_CR_FLAG, &requests);
    for (int side = 0; side < SIDES; side++) {
        dat.segment[side] = (DAT_LMR_TRIPLET){(uintptr_t)&buffers[side], BYTES, context};
        dat.halves[side] =
            (DAT_LMR_TRIPLET){(uintptr_t)buffers + side * BYTES / 2, BYTES / 2, context};
        MUST(dat_evd_create, ia, 2 * DEPTH, NULL, DAT_EVD_DTO_FLAG, &dat.evd[side]);
    }
    for (int side = 0; side < SIDES; side++)
        MUST(dat_ep_create, ia, pz, dat.evd[RECEIVER], dat.evd[SENDER], connections, &queues,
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

static int dat_receive(void)
{
    return (int)dat_ep_post_recv(dat.ep[RECEIVER], 1, &dat.segment[RECEIVER], (DAT_DTO_COOKIE){0},
                                 DAT_COMPLETION_DEFAULT_FLAG);
}

static int dat_send(bool signalled)
{
    return (int)dat_ep_post_send(dat.ep[SENDER], dat.source_count, dat.source, (DAT_DTO_COOKIE){0},
                                 signalled ? DAT_COMPLETION_DEFAULT_FLAG
                                           : DAT_COMPLETION_SUPPRESS_FLAG);
}

static int dat_write(bool signalled)
{
    return (int)dat_ep_post_rdma_write(
        dat.ep[SENDER], dat.source_count, dat.source, (DAT_DTO_COOKIE){0}, &dat.target,
        signalled ? DAT_COMPLETION_DEFAULT_FLAG : DAT_COMPLETION_SUPPRESS_FLAG);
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

struct job {
    const struct api *api;
    const struct shape *shape;
    unsigned messages;
};

/* Returns whether the completions were there at the first try. */
static bool send_one(const struct job *job, unsigned pause_ms)
{
    const struct api *api = job->api;
    const bool signalled = ++buffers[SENDER] % SIGNAL_EVERY == 0 || !job->shape->suppresses;
    const bool is_received = !job->shape->writes;
    bool taken[SIDES];

    CALLGRIND_TOGGLE_COLLECT;
    if (is_received ? api->receive() || api->send(signalled) : api->write(signalled))
        fail("a post failed");
    CALLGRIND_TOGGLE_COLLECT;
    sleep_ms(pause_ms);
    CALLGRIND_TOGGLE_COLLECT;
    taken[SENDER] = !signalled || api->take(SENDER);
    taken[RECEIVER] = !is_received || api->take(RECEIVER);
    CALLGRIND_TOGGLE_COLLECT;

    for (int side = 0; side < SIDES; side++)
        while (!taken[side] && !api->take(side))
            sleep_ms(pause_ms);
    if (buffers[RECEIVER] != buffers[SENDER])
        fail("the message did not arrive");
    return taken[SENDER] && taken[RECEIVER];
}

/* A try that came too soon spoils the count, which then starts again with longer pauses. */
static void *count(void *argument)
{
    const struct job *job = argument;
    char name[64];

    snprintf(name, sizeof name, "%s %s", job->api->name, job->shape->name);
    verbs_prepare(job->shape);
    dat.source_count = job->shape->segments;
    dat.source = job->shape->segments == 1 ? &dat.segment[SENDER] : dat.halves;
    for (int i = 0; i < WARMUP; i++)
        send_one(job, 1);
    for (unsigned pause_ms = 4; pause_ms <= LONGEST_PAUSE_MS; pause_ms *= 2) {
        unsigned sent = 0;

        CALLGRIND_ZERO_STATS;
        while (sent < job->messages && send_one(job, pause_ms))
            sent++;
        if (sent == job->messages) {
            CALLGRIND_DUMP_STATS_AT(name);
            return NULL;
        }
    }
    fail("completions take more than %d ms", LONGEST_PAUSE_MS);
}

static void count_shape(const struct api *api, const struct shape *shape, unsigned messages)
{
    struct job job = {api, shape, messages};
    pthread_t worker;

    if (!shape->on_worker)
        count(&job);
    else
        need(!(errno = pthread_create(&worker, NULL, count, &job)) &&
                 !(errno = pthread_join(worker, NULL)),
             "run a thread");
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
    static const struct api on_verbs = {"verbs",       verbs_connect, verbs_receive,
                                        verbs_request, verbs_request, verbs_take};
    static const struct api on_dat = {"dat",    dat_connect, dat_receive,
                                      dat_send, dat_write,   dat_take};
    static const struct api newer[] = {
        {"ibv_wr", new_posts_connect, verbs_receive, new_request, new_request, verbs_take},
        {"ibv_cq_ex", new_polls_connect, verbs_receive, verbs_request, verbs_request, new_take}};

    program.name = "message-cost";
    if (argc != 4 || (strcmp(argv[1], "verbs") != 0 && strcmp(argv[1], "dat") != 0))
        fail("usage: message-cost verbs|dat NAME COUNT");
    const struct api *api = strcmp(argv[1], "dat") == 0 ? &on_dat : &on_verbs;
    const unsigned messages = parse_number("COUNT", argv[3], 1, UINT32_MAX);
    /* First, since a second thread makes glibc's calls dearer for good. */
    for (size_t i = 0; api == &on_verbs && i < COUNT_OF(newer); i++) {
        newer[i].connect(argv[2]);
        count_shape(&newer[i], &shapes[0], messages);
        count_shape(&newer[i], &shapes[1], messages);
    }
    api->connect(argv[2]);
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        count_shape(api, &shapes[i], messages);
    dl_iterate_phdr(print_library, NULL);
    return 0;
}
