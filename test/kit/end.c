#define KIT_SOURCE
#include "test/kit/kit.h"

DAT_EP_ATTR usual_attributes(void)
{
    return (DAT_EP_ATTR){
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = 1 << 24,
        .max_rdma_size = 1 << 24,
        .max_recv_dtos = QUEUE_DEPTH,
        .max_request_dtos = QUEUE_DEPTH,
        .max_recv_iov = MAX_SEGMENTS,
        .max_request_iov = MAX_SEGMENTS,
        .max_rdma_read_iov = MAX_SEGMENTS,
        .max_rdma_write_iov = MAX_SEGMENTS,
        .max_rdma_read_in = 4,
        .max_rdma_read_out = 4,
    };
}

static struct end end_without_endpoint(struct node *node, struct end_plan plan)
{
    struct end end = {node, NULL, plan.receives, plan.requests, plan.connection, {0}};
    if (!end.receives)
        end.receives = evd_make(node, QUEUE_DEPTH, DAT_EVD_DTO_FLAG);
    if (!end.requests)
        end.requests = evd_make(node, QUEUE_DEPTH, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
    if (!end.connection)
        end.connection = evd_make(node, 4, DAT_EVD_CONNECTION_FLAG);
    end.memory = plan.memory ? *plan.memory : region_make(node, QUEUE_DEPTH * SLOT, ALL_ACCESS);
    return end;
}

struct end end_planned(struct node *node, struct end_plan plan)
{
    struct end end = end_without_endpoint(node, plan);
    DAT_EP_ATTR attr = plan.attr ? *plan.attr : usual_attributes();
    if (plan.srq)
        OK(dat_ep_create_with_srq(node->ia, node->pz, end.receives, end.requests, end.connection,
                                  plan.srq, &attr, &end.ep));
    else
        OK(dat_ep_create(node->ia, node->pz, end.receives, end.requests, end.connection, &attr,
                         &end.ep));
    return end;
}

struct end end_make(struct node *node)
{
    return end_planned(node, (struct end_plan){0});
}

struct end_plan end_like(const struct end *end)
{
    return (struct end_plan){.receives = end->receives,
                             .requests = end->requests,
                             .connection = end->connection,
                             .memory = &end->memory};
}

struct end end_adopt(struct node *node, DAT_EP_HANDLE ep)
{
    struct end end = end_without_endpoint(node, (struct end_plan){0});
    end.ep = ep;
    OK(dat_ep_modify(ep,
                     DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE |
                         DAT_EP_FIELD_REQUEST_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE,
                     &(DAT_EP_PARAM){.pz_handle = node->pz,
                                     .recv_evd_handle = end.receives,
                                     .request_evd_handle = end.requests,
                                     .connect_evd_handle = end.connection}));
    return end;
}

void end_free(struct end *end)
{
    OK(dat_ep_free(end->ep));
    OK(dat_evd_free(end->receives));
    OK(dat_evd_free(end->requests));
    OK(dat_evd_free(end->connection));
    OK(dat_lmr_free(end->memory.lmr));
}

struct pair pair_make(void)
{
    struct end client = end_make(client_node());
    return (struct pair){client, end_make(server_node())};
}

struct pair pair_connected(void)
{
    struct pair pair = pair_make();
    join(&pair.client, &pair.server);
    return pair;
}

DAT_RETURN connect_with(const struct end *end, const struct listener *to, DAT_TIMEOUT timeout,
                        DAT_COUNT size, void *private_data)
{
    /* The provider must have copied the address by the time the call returns. */
    size_t length = to->address.sin6_family == AF_INET ? 16 : sizeof to->address;
    void *address = malloc(length);
    CHECK(address);
    memcpy(address, &to->address, length);
    DAT_RETURN result = dat_ep_connect(end->ep, address, to->qualifier, timeout, size, private_data,
                                       DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
    explicit_bzero(address, length);
    free(address);
    return result;
}

void start_connect(const struct end *end, const struct listener *to)
{
    OK(connect_with(end, to, DAT_TIMEOUT_INFINITE, 0, NULL));
}

DAT_CR_HANDLE next_request(const struct listener *listener)
{
    DAT_EVENT event = expect_event(listener->evd, DAT_CONNECTION_REQUEST_EVENT);
    EQUAL(ARRIVAL(event).sp_handle.psp_handle, listener->psp);
    EQUAL(ARRIVAL(event).conn_qual, listener->qualifier);
    return ARRIVAL(event).cr_handle;
}

DAT_CR_PARAM request_parameters(DAT_CR_HANDLE request)
{
    DAT_CR_PARAM parameters;
    OK(dat_cr_query(request, DAT_CR_FIELD_ALL, &parameters));
    return parameters;
}

DAT_EP_PARAM ep_parameters(DAT_EP_HANDLE ep)
{
    DAT_EP_PARAM parameters;
    OK(dat_ep_query(ep, DAT_EP_FIELD_ALL, &parameters));
    return parameters;
}

void accept_and_establish(DAT_CR_HANDLE request, const struct end *client, const struct end *server)
{
    OK(dat_cr_accept(request, server->ep, 0, NULL));
    expect_established(client);
    expect_established(server);
}

void join(const struct end *client, const struct end *server)
{
    const struct listener *listener = listener_of(server->node);
    start_connect(client, listener);
    accept_and_establish(next_request(listener), client, server);
}

static size_t slot_offset(uint64_t number)
{
    return number % QUEUE_DEPTH * SLOT;
}

unsigned char *slot(const struct end *end, uint64_t number)
{
    return end->memory.bytes + slot_offset(number);
}

DAT_RETURN try_receive(const struct end *end, uint64_t number)
{
    return dat_ep_post_recv(end->ep, 1, LOCAL(end->memory, slot_offset(number), SLOT),
                            COOKIE(number), DAT_COMPLETION_DEFAULT_FLAG);
}

DAT_RETURN try_send(const struct end *end, uint64_t number, DAT_COMPLETION_FLAGS flags)
{
    pattern_fill(slot(end, number), SLOT, number);
    return dat_ep_post_send(end->ep, 1, LOCAL(end->memory, slot_offset(number), SLOT),
                            COOKIE(number), flags);
}

void post_receives(const struct end *end, uint64_t first, int count)
{
    for (int i = 0; i < count; i++)
        OK(try_receive(end, first + i));
}

void post_sends(const struct end *end, uint64_t first, int count)
{
    for (int i = 0; i < count; i++)
        OK(try_send(end, first + i, DAT_COMPLETION_DEFAULT_FLAG));
}

void expect_received(const struct end *end, uint64_t first, int count)
{
    for (uint64_t number = first; number < first + count; number++) {
        expect_done(end->receives, number, DAT_DTO_RECEIVE, SLOT);
        expect_pattern(slot(end, number), SLOT, number);
    }
}

void expect_sent(const struct end *end, uint64_t first, int count)
{
    for (int i = 0; i < count; i++)
        expect_done(end->requests, first + i, DAT_DTO_SEND, SLOT);
}

void pass_message(const struct end *from, const struct end *to, uint64_t number)
{
    post_receives(to, number, 1);
    post_sends(from, number, 1);
    expect_received(to, number, 1);
    expect_sent(from, number, 1);
}

void expect_working(const struct end *one, const struct end *other)
{
    /* New bytes each time, in the last two slots. */
    static _Atomic uint64_t rounds;
    uint64_t number = (++rounds + 1000) * QUEUE_DEPTH;
    pass_message(one, other, number - 1);
    pass_message(other, one, number - 2);
}
