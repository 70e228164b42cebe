/* The endpoint state table of the DAT specification: what each state allows and refuses. */
#include "test/kit/process.h"

enum call {
    CONNECT = 1 << 0,
    DISCONNECT = 1 << 1,
    FREE = 1 << 2,
    RESET = 1 << 3,
    MODIFY = 1 << 4,
    MODIFY_ZONE = 1 << 5,
    REQUEST = 1 << 6,
    LISTEN = 1 << 7,
};

static struct end unconnected(void)
{
    return end_make(client_node());
}

static struct end reserve(struct listener *listener)
{
    struct end end = end_make(server_node());
    *listener = (struct listener){.address = end.node->address,
                                  .qualifier = unused_qualifier(end.node),
                                  .evd = evd_make(end.node, 1, DAT_EVD_CR_FLAG)};
    OK(dat_rsp_create(end.node->ia, listener->qualifier, end.ep, listener->evd, &listener->psp));
    return end;
}

static struct end reserved(void)
{
    struct listener listener;
    return reserve(&listener);
}

static struct end passive(void)
{
    struct listener listener;
    struct end end = reserve(&listener), client = unconnected();
    start_connect(&client, &listener);
    next_request(&listener);
    return end;
}

static struct end tentative(void)
{
    struct listener listener = listener_make(server_node(), 1, DAT_PSP_PROVIDER_FLAG);
    struct end client = unconnected();
    start_connect(&client, &listener);
    return end_adopt(listener.node, request_parameters(next_request(&listener)).local_ep_handle);
}

static struct end connecting(void)
{
    struct end end = unconnected();
    start_connect(&end, listener_of(server_node()));
    next_request(listener_of(server_node()));
    return end;
}

static struct end accepted(void)
{
    if (is_iwarp(client_node()))
        test_skip("on iWARP an accept does not wait for the requester");
    struct end end = unconnected();
    struct peer peer = peer_start(0);
    peer_connect_to(&peer, listener_of(end.node));
    DAT_CR_HANDLE request = next_request(listener_of(end.node));
    peer_stop(&peer);
    OK(dat_cr_accept(request, end.ep, 0, NULL));
    return end;
}

static struct end connected(void)
{
    return pair_connected().client;
}

static struct end draining(void)
{
    require_waiting_sends();
    struct end end = connected();
    post_sends(&end, 9, 1);
    OK(dat_ep_disconnect(end.ep, GRACEFUL));
    return end;
}

static struct end disconnected(void)
{
    struct end end = connected();
    OK(dat_ep_disconnect(end.ep, ABRUPT));
    expect_end(&end, DISCONNECTED);
    return end;
}

static const struct state {
    const char *name;
    struct end (*reach)(void);
    DAT_EP_STATE state;
    unsigned allowed;
} states[] = {
    {"unconnected", unconnected, DAT_EP_STATE_UNCONNECTED,
     CONNECT | LISTEN | FREE | RESET | MODIFY | MODIFY_ZONE},
    {"reserved", reserved, DAT_EP_STATE_RESERVED, MODIFY},
    {"passive", passive, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING, MODIFY},
    {"tentative", tentative, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING, MODIFY | MODIFY_ZONE},
    {"connecting", connecting, DAT_EP_STATE_ACTIVE_CONNECTION_PENDING, DISCONNECT | FREE},
    {"accepted", accepted, DAT_EP_STATE_COMPLETION_PENDING, DISCONNECT | FREE},
    {"connected", connected, DAT_EP_STATE_CONNECTED, DISCONNECT | FREE | REQUEST},
    {"draining", draining, DAT_EP_STATE_DISCONNECT_PENDING, DISCONNECT | FREE},
    {"disconnected", disconnected, DAT_EP_STATE_DISCONNECTED, DISCONNECT | FREE | RESET | REQUEST},
};

static bool has_immediate_data(const struct end *end)
{
    return node_offers(end->node, DAT_IB_ATTR_IMMED_DATA);
}

static void expect_requests(const struct end *end, DAT_RETURN_TYPE result)
{
    DAT_LMR_TRIPLET *near = LOCAL(end->memory, 0, 8);
    DAT_RMR_TRIPLET *far = REMOTE(end->memory, 0, 8);
    FAILS(result, dat_ep_post_send(end->ep, 1, near, COOKIE(0), 0));
    FAILS(result, dat_ep_post_rdma_write(end->ep, 1, near, COOKIE(1), far, 0));
    FAILS(result, dat_ep_post_rdma_read(end->ep, 1, near, COOKIE(2), far, 0));
    if (has_immediate_data(end))
        FAILS(result, dat_ib_post_rdma_write_immed(end->ep, 1, near, COOKIE(3), far, 0, 0));
}

static void expect_refusals(const struct end *end, unsigned allowed)
{
    struct node *node = end->node;
    if (!(allowed & CONNECT))
        FAILS(DAT_INVALID_STATE, connect_with(end, listener_of(node), options.limit, 0, NULL));
    if (!(allowed & LISTEN)) {
        DAT_RSP_HANDLE rsp;
        FAILS(DAT_INVALID_STATE, dat_rsp_create(node->ia, unused_qualifier(node), end->ep,
                                                listener_of(node)->evd, &rsp));
    }
    if (!(allowed & DISCONNECT)) {
        FAILS(DAT_INVALID_STATE, dat_ep_disconnect(end->ep, GRACEFUL));
        FAILS(DAT_INVALID_STATE, dat_ep_disconnect(end->ep, ABRUPT));
    }
    if (!(allowed & FREE))
        FAILS(DAT_INVALID_STATE, dat_ep_free(end->ep));
    if (!(allowed & RESET))
        FAILS(DAT_INVALID_STATE, dat_ep_reset(end->ep));
    if (!(allowed & REQUEST))
        expect_requests(end, DAT_INVALID_STATE);
}

static void expect_modify(const struct end *end, unsigned allowed)
{
    DAT_EP_PARAM change = ep_parameters(end->ep);
    change.ep_attr.max_request_dtos = QUEUE_DEPTH + 1;
    FAILS(allowed & MODIFY ? DAT_SUCCESS : DAT_INVALID_STATE,
          dat_ep_modify(end->ep, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &change));
    OK(dat_pz_create(end->node->ia, &change.pz_handle));
    FAILS(allowed & MODIFY_ZONE ? DAT_SUCCESS : DAT_INVALID_STATE,
          dat_ep_modify(end->ep, DAT_EP_FIELD_PZ_HANDLE, &change));
    if (allowed & MODIFY_ZONE)
        OK(dat_ep_modify(end->ep, DAT_EP_FIELD_PZ_HANDLE,
                         &(DAT_EP_PARAM){.pz_handle = end->node->pz}));
}

TEST_EACH(refused_calls_change_nothing_and_receives_are_taken, states)
{
    struct end end = row->reach();
    expect_state(&end, row->state);
    expect_refusals(&end, row->allowed);
    expect_modify(&end, row->allowed);
    post_receives(&end, 0, 2);
    expect_quiet(end.connection);
    expect_state(&end, row->state);
    EQUAL(ep_parameters(end.ep).ep_state, row->state);
    expect_empty(end.requests);

    /* The two receives are still there for whatever ends the endpoint to flush. */
    if (row->state != DAT_EP_STATE_DISCONNECTED)
        expect_empty(end.receives);
    if (row->allowed & FREE) {
        OK(dat_ep_free(end.ep));
        expect_flushed(end.receives, 0, 2);
        expect_empty(end.connection);
    }
}

static const struct abort {
    const char *name;
    struct end (*reach)(void);
    DAT_CLOSE_FLAGS how;
} aborts[] = {
    {"connecting_graceful", connecting, GRACEFUL},
    {"connecting_abrupt", connecting, ABRUPT},
    {"accepted_graceful", accepted, GRACEFUL},
    {"accepted_abrupt", accepted, ABRUPT},
};

TEST_EACH(disconnect_aborts_the_set_up, aborts)
{
    struct end end = row->reach();
    post_receives(&end, 0, 2);
    OK(dat_ep_disconnect(end.ep, row->how));
    expect_end(&end, DISCONNECTED);
    expect_flushed(end.receives, 0, 2);
    OK(dat_ep_reset(end.ep));
    expect_state(&end, DAT_EP_STATE_UNCONNECTED);
}

TEST(disconnected_endpoint_flushes_requests)
{
    struct end end = disconnected();
    expect_requests(&end, DAT_SUCCESS);
    expect_flushed(end.requests, 0, 3 + has_immediate_data(&end));
    OK(dat_ep_disconnect(end.ep, GRACEFUL));
    OK(dat_ep_disconnect(end.ep, ABRUPT));
    expect_quiet(end.connection);
    expect_state(&end, DAT_EP_STATE_DISCONNECTED);
}
