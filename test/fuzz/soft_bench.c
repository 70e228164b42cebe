#include "test/fuzz/soft_bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/soft/qp/adapter.h"
#include "dapl/soft/qp/life.h"
#include "dapl/soft/qp/progress.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s\n", #condition), abort()))

enum { DEPTH = 32, SEGMENTS = 3, REGION_SIZE = 20000, FILLER = 0x5a };
enum { OPEN, READ_ONLY, FOREIGN, FREED, WINDOW, KEYS, REGIONS = WINDOW };

static struct {
    struct dapl_ia ia;
    struct dapl_pd *pd, *other_pd;
    struct dapl_cq *cq;
    struct dapl_lock cq_lock, ep_lock;
    struct dapl_ep_view ep;
    struct dapl_queue requests, receives;
    struct dapl_dto request_slots[DEPTH], receive_slots[DEPTH];
    struct dapl_region lmrs[REGIONS];
    struct dapl_mw *window;
    uint8_t *memory[KEYS];
    uint32_t keys[KEYS];
    uint8_t at_free[REGION_SIZE];
    bool has_failed[2];
} bench;

void dapl_ep_signal(const struct dapl_ep_view *view, enum dapl_ep_signal signal)
{
    REQUIRE(view == &bench.ep && signal);
}

static void hear(struct soft_qp_owner *owner, unsigned news)
{
    REQUIRE(owner && news);
}

void dapl_srq_ran_low(struct dapl_srq *srq)
{
    REQUIRE(!srq);
}

enum dapl_yield dapl_dto_complete(struct dapl_dto *dto, const struct dapl_outcome *outcome,
                                  DAT_EVENT *event)
{
    (void)event;
    const bool is_receive = dto->op == DAPL_OP_RECEIVE;
    struct dapl_queue *queue = is_receive ? &bench.receives : &bench.requests;
    REQUIRE(dto->end == ++queue->head && dto->end <= queue->tail);
    REQUIRE(outcome->status || !bench.has_failed[is_receive]);
    REQUIRE(outcome->status || !is_receive || outcome->arrival == DAPL_ARRIVED_IMMEDIATE ||
            outcome->length <= dto->length);
    bench.has_failed[is_receive] |= outcome->status != DAT_DTO_SUCCESS;
    return DAPL_YIELD_EVENT;
}

void script_read(struct script *script, void *to, size_t size)
{
    const size_t taken = DAPL_MIN(size, script->left);
    memset(to, 0, size);
    memcpy(to, script->bytes, taken);
    script->bytes += taken;
    script->left -= taken;
}

uint8_t script_byte(struct script *script)
{
    uint8_t byte;
    script_read(script, &byte, 1);
    return byte;
}

static uint32_t script_length(struct script *script)
{
    const uint8_t byte = script_byte(script);
    return byte < 128 ? byte : byte < 250 ? (byte - 127) * 168 : REGION_SIZE + 252 - byte;
}

static DAT_LMR_TRIPLET script_segment(struct script *script)
{
    const int key = script_byte(script) % KEYS;
    const uint64_t address = (uintptr_t)bench.memory[key] + script_length(script);
    return (DAT_LMR_TRIPLET){address, script_length(script), bench.keys[key]};
}

struct soft_frame script_frame(struct script *script)
{
    struct soft_frame frame = {.type = script_byte(script)};
    if (frame.type > 240) {
        script_read(script, &frame, sizeof(frame));
        return frame;
    }
    const DAT_LMR_TRIPLET target = script_segment(script);
    const uint8_t shape = script_byte(script);
    frame.type %= SOFT_GOODBYE + 2;
    frame.flags = script_byte(script);
    frame.total = target.segment_length;
    frame.size = shape & 0x80 ? script_length(script) : shape & 0x40 ? frame.total : 0;
    frame.ack = bench.ep.qp->out.acked - bench.ep.qp->out.skew + shape % 4;
    frame.address = target.virtual_address;
    frame.key = shape & 0x20 ? frame.ack : target.lmr_context;
    frame.value = shape / 4 % 8;
    return frame;
}

static struct dapl_dto *stage(struct dapl_queue *queue, enum dapl_op op, uint32_t length)
{
    if (queue->tail - queue->head == DEPTH)
        return NULL;
    struct dapl_dto *dto = &queue->slots[queue->tail++ % DEPTH];
    *dto = (struct dapl_dto){
        .queue = queue, .end = queue->tail, .length = length, .op = op, .flags = DAPL_DTO_EXTENDED};
    return dto;
}

static void post(struct script *script, enum dapl_op op)
{
    DAT_LMR_TRIPLET segments[SEGMENTS];
    const uint8_t shape = script_byte(script);
    const struct dapl_request request = {.op = op,
                                         .flags = shape >> 4,
                                         .segment_count = shape % (SEGMENTS + 1),
                                         .segments = segments};
    uint32_t length = 0;
    for (int i = 0; i < request.segment_count; i++)
        length += (segments[i] = script_segment(script)).segment_length;
    const bool is_receive = op == DAPL_OP_RECEIVE;
    struct dapl_dto *dto = stage(is_receive ? &bench.receives : &bench.requests, op, length);
    if (dto)
        (is_receive ? dapl_tp_post_receive : dapl_tp_post_request)(bench.ep.qp, dto, &request);
}

static void bind_window(void)
{
    const struct dapl_bind bind = {.mw = bench.window,
                                   .scope = DAT_RMR_SCOPE_EP,
                                   .mr = bench.lmrs[OPEN].mr,
                                   .range = {(uintptr_t)bench.memory[OPEN], REGION_SIZE / 2, 0},
                                   .privileges = DAPL_REMOTE_PRIVILEGES};
    struct dapl_dto *dto = stage(&bench.requests, DAPL_OP_BIND, 0);
    if (!dto)
        return;
    dapl_tp_post_bind(bench.ep.qp, dto, &bind, &bench.keys[WINDOW]);
}

static void free_region(void)
{
    if (!bench.lmrs[FREED].mr)
        return;
    dapl_tp_mr_destroy(&bench.lmrs[FREED]);
    bench.lmrs[FREED].mr = NULL;
    memcpy(bench.at_free, bench.memory[FREED], REGION_SIZE);
}

static void poll_cq(int times)
{
    for (DAT_EVENT event; times > 0;)
        times -= dapl_tp_cq_poll(bench.cq, &event) == DAPL_YIELD_NOTHING;
}

static void make_regions(void)
{
    for (int i = 0; i < REGIONS; i++) {
        bench.memory[i] = malloc(REGION_SIZE);
        REQUIRE(bench.memory[i]);
        memset(bench.memory[i], FILLER, REGION_SIZE);
        bench.lmrs[i] = (struct dapl_region){
            .pd = i == FOREIGN ? bench.other_pd : bench.pd,
            .address = (uintptr_t)bench.memory[i],
            .length = REGION_SIZE,
            .privileges = i == READ_ONLY ? DAT_MEM_PRIV_REMOTE_READ_FLAG
                                         : DAT_MEM_PRIV_ALL_FLAG | DAPL_REMOTE_PRIVILEGES};
        REQUIRE(dapl_tp_mr_create(&bench.lmrs[i]) == DAT_SUCCESS);
        bench.keys[i] = bench.lmrs[i].local_key;
    }
    bench.memory[WINDOW] = bench.memory[OPEN];
    REQUIRE(dapl_tp_mw_create(bench.pd, DAT_RMR_SCOPE_EP, &bench.window) == DAT_SUCCESS);
}

static void set_up(void)
{
    if (!bench.ia.device) {
        bench.ia.settings.soft_lease = SOFT_LEASE_NEVER;
        bench.ia.settings.soft_ring_max = INT32_MAX;
        REQUIRE(dapl_loop_init(&bench.ia.loop, &bench.ia.mutex) == 0);
        REQUIRE(soft_adapter_open(&bench.ia));
        REQUIRE(dapl_tp_pd_create(&bench.ia, &bench.pd) == DAT_SUCCESS);
        REQUIRE(dapl_tp_pd_create(&bench.ia, &bench.other_pd) == DAT_SUCCESS);
        REQUIRE(dapl_tp_cq_create(&bench.ia, NULL, &bench.cq_lock, 0, &bench.cq) == DAT_SUCCESS);
    }
    make_regions();
    soft_lease_give_up(bench.ia.device, &bench.cq->lease);
    bench.has_failed[0] = bench.has_failed[1] = false;
    bench.requests = (struct dapl_queue){.slots = bench.request_slots, .mask = DEPTH - 1};
    bench.receives = (struct dapl_queue){.slots = bench.receive_slots, .mask = DEPTH - 1};
    bench.ep = (struct dapl_ep_view){.ia = &bench.ia,
                                     .lock = &bench.ep_lock,
                                     .pd = bench.pd,
                                     .request_cq = bench.cq,
                                     .receive_cq = bench.cq,
                                     .requests = &bench.requests,
                                     .receives = &bench.receives,
                                     .request_segments = SEGMENTS,
                                     .receive_segments = SEGMENTS};
    REQUIRE(dapl_tp_qp_create(&bench.ep, &bench.ep.qp) == DAT_SUCCESS);
}

static bool is_untouched(const uint8_t *memory)
{
    return memory[0] == FILLER && memcmp(memory, memory + 1, REGION_SIZE - 1) == 0;
}

static void tear_down(void)
{
    poll_cq(1);
    dapl_tp_qp_destroy(bench.ep.qp);
    free_region();
    REQUIRE(is_untouched(bench.memory[READ_ONLY]) && is_untouched(bench.memory[FOREIGN]));
    REQUIRE(memcmp(bench.at_free, bench.memory[FREED], REGION_SIZE) == 0);
    dapl_tp_mw_destroy(bench.pd, bench.window);
    for (int i = 0; i < REGIONS; i++) {
        if (bench.lmrs[i].mr)
            dapl_tp_mr_destroy(&bench.lmrs[i]);
        free(bench.memory[i]);
    }
}

static void consumer_move(struct script *script, uint8_t move)
{
    struct dapl_device *device = bench.ia.device;
    if (move <= DAPL_OP_COMPARE_SWAP)
        post(script, move);
    else if (move == 8)
        bind_window();
    else if (move == 9)
        free_region();
    else if (move == 10)
        dapl_tp_cq_arm(bench.cq, false);
    else if (move == 11)
        device->idle_timer.expired(&device->idle_timer);
    else if (move == 12)
        soft_qp_finish(bench.ep.qp);
    else if (move == 13)
        soft_progress_attend(bench.ep.qp, EPOLLIN);
    else if (move == 14) /* a lease that never expires, so that an input does the same each time */
        soft_lease_keep(device, &bench.cq->lease, DAPL_NEVER / 2);
    else
        poll_cq(move == 15 ? 40 : 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script = {data, size};
    int fds[2];
    set_up();
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){8192}, sizeof(int));
    struct soft_qp_owner owner = {hear};
    struct soft_link *link = peer_make_link(fds[0]);
    REQUIRE(link);
    soft_qp_attach(bench.ep.qp, link);
    soft_qp_start(bench.ep.qp, &owner, script_byte(&script) & SOFT_GREETS_SRQ);

    while (script.left) {
        const uint8_t move = script_byte(&script) % 32;
        if (move < 18)
            consumer_move(&script, move);
        else
            peer_move(&script, link, fds[1]);
    }

    shutdown(fds[1], SHUT_WR);
    soft_progress_attend(bench.ep.qp, EPOLLIN | EPOLLRDHUP);
    dapl_tp_qp_error(bench.ep.qp);
    tear_down();
    link->ops->close(link);
    link->ops->destroy(link);
    close(fds[0]);
    close(fds[1]);
    return 0;
}
