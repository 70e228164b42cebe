/*
 * siw-control ADDRESS: shows on bare verbs, with no DAT library, each fault of siw's that the
 * library works round or the tests allow. It says of each whether it was seen. Both ends are on
 * ADDRESS, an IPv4 address of a local iWARP port.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : fail(#condition))

enum { SIZE = 4 << 20, SMALL = 2000, SETTLING_US = 300000, POLLS = 10000 };

struct side {
    struct rdma_cm_id *id;
    struct ibv_mr *memory;
};

static struct sockaddr_in address = {.sin_family = AF_INET};
static struct rdma_event_channel *channel;
static struct side client, server;

static _Noreturn void fail(const char *what)
{
    perror(what);
    exit(2);
}

static struct rdma_cm_event await(enum rdma_cm_event_type type)
{
    for (;;) {
        struct rdma_cm_event *event;
        MUST(rdma_get_cm_event(channel, &event) == 0);
        const struct rdma_cm_event copy = *event;
        rdma_ack_cm_event(event);
        MUST(copy.event == type || copy.status == 0);
        if (copy.event == type)
            return copy;
    }
}

static void equip(struct side *side)
{
    struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}, .sq_sig_all = 1};
    MUST(rdma_create_qp(side->id, NULL, &attr) == 0);
    MUST(side->memory = ibv_reg_mr(side->id->pd, calloc(1, SIZE), SIZE,
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
    fcntl(side->id->verbs->async_fd, F_SETFL, O_NONBLOCK);
    for (struct ibv_async_event old; ibv_get_async_event(side->id->verbs, &old) == 0;)
        ibv_ack_async_event(&old);
    fcntl(side->id->recv_cq_channel->fd, F_SETFL, O_NONBLOCK);
}

static void connect_afresh(void)
{
    struct rdma_conn_param param = {.responder_resources = 2, .initiator_depth = 2};
    struct rdma_cm_id *listener;
    MUST(channel = rdma_create_event_channel());
    MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_create_id(channel, &client.id, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(listener, (struct sockaddr *)&address) == 0 &&
         rdma_listen(listener, 1) == 0);
    MUST(rdma_resolve_addr(client.id, NULL, rdma_get_local_addr(listener), 2000) == 0);
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(client.id, 2000) == 0);
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    equip(&client);
    MUST(rdma_connect(client.id, &param) == 0);
    server.id = await(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    equip(&server);
    MUST(rdma_accept(server.id, &param) == 0);
    await(RDMA_CM_EVENT_ESTABLISHED);
    await(RDMA_CM_EVENT_ESTABLISHED);
}

static int post_receive(void)
{
    return rdma_post_recv(server.id, NULL, server.memory->addr, SMALL, server.memory);
}

static int post_send(int flags)
{
    return rdma_post_send(client.id, NULL, client.memory->addr, SMALL, client.memory, flags);
}

static int post_read(int flags)
{
    return rdma_post_read(client.id, NULL, client.memory->addr, SIZE, client.memory, flags,
                          (uintptr_t)server.memory->addr, server.memory->rkey);
}

static struct ibv_wc next_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    for (int polls = 0; ibv_poll_cq(cq, 1, &wc) == 0; usleep(1000))
        MUST(polls++ < POLLS);
    return wc;
}

static bool send_overtakes_read(void)
{
    MUST(post_receive() == 0 && post_read(0) == 0 && post_send(0) == 0);
    return next_completion(client.id->send_cq).opcode == IBV_WC_SEND;
}

static bool empty_read_behind_another_fails(void)
{
    MUST(post_read(0) == 0);
    MUST(rdma_post_read(client.id, NULL, client.memory->addr, 0, client.memory, 0,
                        (uintptr_t)server.memory->addr, server.memory->rkey) == 0);
    MUST(next_completion(client.id->send_cq).status == IBV_WC_SUCCESS);
    return next_completion(client.id->send_cq).status != IBV_WC_SUCCESS;
}

static bool fenced_read_is_refused(void)
{
    return post_read(IBV_SEND_FENCE) != 0;
}

static bool empty_receive_is_refused(void)
{
    return rdma_post_recvv(server.id, NULL, NULL, 0) != 0;
}

static bool solicited_send_wakes_nobody(void)
{
    MUST(ibv_req_notify_cq(server.id->recv_cq, 1) == 0);
    MUST(post_receive() == 0 && post_send(IBV_SEND_SOLICITED) == 0);
    MUST(next_completion(server.id->recv_cq).status == IBV_WC_SUCCESS);
    usleep(SETTLING_US);
    return ibv_get_cq_event(server.id->recv_cq_channel, &(struct ibv_cq *){0}, &(void *){0}) != 0;
}

static bool terminate_looks_like_a_close(void)
{
    MUST(post_send(0) == 0);
    const int status = await(RDMA_CM_EVENT_DISCONNECTED).status;
    usleep(SETTLING_US);
    return status == 0 && await(RDMA_CM_EVENT_DISCONNECTED).status == 0 &&
           next_completion(client.id->send_cq).status == IBV_WC_SUCCESS &&
           ibv_get_async_event(client.id->verbs, &(struct ibv_async_event){0}) != 0;
}

static bool bad_local_key_is_no_protection_error(void)
{
    client.memory->lkey ^= 0x55;
    MUST(post_receive() == 0 && post_send(0) == 0);
    return next_completion(client.id->send_cq).status != IBV_WC_LOC_PROT_ERR;
}

/* Each takes a page of the device's file, and libsiw takes one of the offsets for a failure. */
static bool some_small_cq_cannot_be_made(void)
{
    struct ibv_context *context = ibv_open_device(client.id->verbs->device);
    MUST(context);
    for (int i = 0; i < 200; i++)
        if (!ibv_create_cq(context, 1, NULL, NULL, 0))
            return true;
    return false;
}

#define FAULT(function)                                                                            \
    {                                                                                              \
#function, function                                                                        \
    }

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        bool (*is_seen)(void);
    } faults[] = {FAULT(send_overtakes_read),
                  FAULT(some_small_cq_cannot_be_made),
                  FAULT(empty_read_behind_another_fails),
                  FAULT(fenced_read_is_refused),
                  FAULT(empty_receive_is_refused),
                  FAULT(solicited_send_wakes_nobody),
                  FAULT(terminate_looks_like_a_close),
                  FAULT(bad_local_key_is_no_protection_error)};
    if (argc != 2 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1) {
        fprintf(stderr, "usage: siw-control ADDRESS\n");
        return 2;
    }
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) {
        connect_afresh();
        printf("%s: %s\n", faults[i].name, faults[i].is_seen() ? "seen" : "not seen");
    }
    return 0;
}
