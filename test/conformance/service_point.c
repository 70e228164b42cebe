/* Public, reserved and common service points, and passing a request from one to another. */
#include "test/kit/kit.h"

#define NON_PEER_REJECTED DAT_CONNECTION_EVENT_NON_PEER_REJECTED

static struct listener not_yet_listening(struct node *node)
{
    return (struct listener){.node = node,
                             .address = node->address,
                             .qualifier = unused_qualifier(node),
                             .evd = evd_make(node, 4, DAT_EVD_CR_FLAG)};
}

static DAT_RETURN listen_on(struct listener *listener)
{
    return dat_psp_create(listener->node->ia, listener->qualifier, listener->evd,
                          DAT_PSP_CONSUMER_FLAG, &listener->psp);
}

static void expect_reachable(const struct listener *listener)
{
    struct end client = end_make(client_node()), server = end_make(listener->node);
    start_connect(&client, listener);
    accept_and_establish(next_request(listener), &client, &server);
}

static void expect_nobody_at(const struct listener *listener)
{
    struct end client = end_make(client_node());
    start_connect(&client, listener);
    expect_end(&client, NON_PEER_REJECTED);
}

TEST(psp_query_and_refusals)
{
    struct listener listener = listener_make(server_node(), 1, DAT_PSP_PROVIDER_FLAG);
    DAT_IA_HANDLE ia = listener.node->ia;
    DAT_PSP_PARAM got;
    OK(dat_psp_query(listener.psp, DAT_PSP_FIELD_ALL, &got));
    EQUAL(got.ia_handle, ia);
    EQUAL(got.conn_qual, listener.qualifier);
    EQUAL(got.evd_handle, listener.evd);
    EQUAL(got.psp_flags, DAT_PSP_PROVIDER_FLAG);
    CHECK(listener_make(server_node(), 1, 0).qualifier != listener.qualifier);

    DAT_PSP_HANDLE psp;
    DAT_CONN_QUAL spare = unused_qualifier(listener.node);
    FAILS(DAT_INVALID_PARAMETER, dat_psp_query(listener.psp, DAT_PSP_FIELD_ALL, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_psp_create(ia, spare, listener.evd, (DAT_PSP_FLAGS)4, &psp));
    FAILS(DAT_INVALID_PARAMETER, dat_psp_create(ia, spare, listener.evd, 0, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_psp_create_any(ia, NULL, listener.evd, 0, &psp));
    FAILS(DAT_INVALID_STATE, dat_evd_free(listener.evd));
}

TEST(taken_qualifier_is_refused_here_and_on_another_ia)
{
    struct listener *owner = listener_of(server_node());
    struct listener here = *owner, there = not_yet_listening(node_open(options.peer_ia));
    there.qualifier = owner->qualifier;
    FAILS(DAT_CONN_QUAL_IN_USE, listen_on(&here));
    FAILS(DAT_CONN_QUAL_IN_USE, listen_on(&there));

    struct end end = end_make(owner->node);
    FAILS(DAT_CONN_QUAL_IN_USE,
          dat_rsp_create(owner->node->ia, owner->qualifier, end.ep, owner->evd, &here.psp));
    expect_state(&end, DAT_EP_STATE_UNCONNECTED);
    expect_reachable(owner);
}

TEST(qualifier_can_be_used_again_once_its_connections_are_over)
{
    struct listener first = not_yet_listening(server_node());
    OK(listen_on(&first));
    struct pair p = pair_make();
    start_connect(&p.client, &first);
    accept_and_establish(next_request(&first), &p.client, &p.server);
    node_close(server_node(), ABRUPT);
    expect_end(&p.client, DISCONNECTED);

    /* The client must not trust what it remembers of the IA that was there before. */
    struct listener second = not_yet_listening(server_node());
    second.qualifier = first.qualifier;
    OK(listen_on(&second));
    expect_reachable(&second);
}

TEST(qualifier_has_64_bits)
{
    static const DAT_CONN_QUAL bases[] = {70000, 1ULL << 35, 0xfedcba9876540000};
    struct listener listener = not_yet_listening(server_node());
    for (int i = 0; i < COUNT(bases); i++) {
        DAT_RETURN result;
        listener.qualifier = bases[i];
        while (DAT_GET_TYPE(result = listen_on(&listener)) == DAT_CONN_QUAL_IN_USE)
            CHECK(++listener.qualifier < bases[i] + 100);
        OK(result);
        expect_reachable(&listener);
    }
}

TEST(freeing_a_psp_refuses_new_requests_and_spares_the_rest)
{
    struct pair made = pair_connected(), pending = pair_make();
    struct listener *listener = listener_of(server_node());
    start_connect(&pending.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    OK(dat_psp_free(listener->psp));
    expect_nobody_at(listener);
    OK(dat_evd_free(listener->evd));
    accept_and_establish(request, &pending.client, &pending.server);
    expect_working(&pending.client, &pending.server);
    expect_working(&made.client, &made.server);
}

TEST(psp_makes_the_endpoint_when_asked)
{
    struct listener listener = listener_make(server_node(), 1, DAT_PSP_PROVIDER_FLAG);
    struct end client = end_make(client_node());
    start_connect(&client, &listener);
    DAT_CR_HANDLE request = next_request(&listener);
    DAT_EP_HANDLE made = request_parameters(request).local_ep_handle;
    DAT_EP_PARAM bare = ep_parameters(made);
    CHECK(!bare.pz_handle && !bare.connect_evd_handle && !bare.recv_evd_handle);
    REFUSED(dat_cr_accept(request, DAT_HANDLE_NULL, 0, NULL));
    REFUSED(dat_cr_accept(request, end_make(server_node()).ep, 0, NULL));

    struct end server = end_adopt(server_node(), made);
    post_receives(&server, 0, 1);
    OK(dat_cr_accept(request, DAT_HANDLE_NULL, 0, NULL));
    expect_established(&client);
    expect_established(&server);
    post_sends(&client, 0, 1);
    expect_received(&server, 0, 1);
    end_free(&server);
    expect_end(&client, DISCONNECTED);
}

TEST(reject_destroys_the_endpoint_that_a_psp_made)
{
    struct listener listener = listener_make(server_node(), 1, DAT_PSP_PROVIDER_FLAG);
    struct end client = end_make(client_node());
    start_connect(&client, &listener);
    DAT_CR_HANDLE request = next_request(&listener);
    struct end server = end_adopt(server_node(), request_parameters(request).local_ep_handle);
    OK(dat_cr_reject(request, 0, NULL));
    expect_end(&client, DAT_CONNECTION_EVENT_PEER_REJECTED);
    FAILS(DAT_INVALID_HANDLE, dat_ep_free(server.ep));
    OK(dat_evd_free(server.connection));
}

static struct listener reserve(const struct end *end)
{
    struct listener rsp = not_yet_listening(end->node);
    OK(dat_rsp_create(end->node->ia, rsp.qualifier, end->ep, rsp.evd, &rsp.psp));
    return rsp;
}

TEST(rsp_takes_one_request_for_its_endpoint)
{
    struct pair p = pair_make();
    struct listener rsp = reserve(&p.server);
    DAT_RSP_PARAM got;
    OK(dat_rsp_query(rsp.psp, DAT_RSP_FIELD_ALL, &got));
    EQUAL(got.ia_handle, p.server.node->ia);
    EQUAL(got.conn_qual, rsp.qualifier);
    EQUAL(got.evd_handle, rsp.evd);
    EQUAL(got.ep_handle, p.server.ep);
    FAILS(DAT_INVALID_PARAMETER, dat_rsp_query(rsp.psp, DAT_RSP_FIELD_ALL, NULL));

    start_connect(&p.client, &rsp);
    DAT_CR_HANDLE request = next_request(&rsp);
    EQUAL(request_parameters(request).local_ep_handle, p.server.ep);
    expect_nobody_at(&rsp);
    expect_empty(rsp.evd);
    OK(dat_cr_accept(request, DAT_HANDLE_NULL, 0, NULL));
    expect_established(&p.client);
    expect_established(&p.server);
    OK(dat_rsp_free(rsp.psp));
    expect_working(&p.client, &p.server);
}

TEST(endpoint_accepted_through_an_rsp_can_be_freed_first)
{
    struct pair p = pair_make();
    struct listener rsp = reserve(&p.server);
    start_connect(&p.client, &rsp);
    accept_and_establish(next_request(&rsp), &p.client, &p.server);
    post_receives(&p.server, 0, 4);
    OK(dat_ep_free(p.server.ep));
    expect_end(&p.client, DISCONNECTED);
    expect_flushed(p.server.receives, 0, 4);
    expect_quiet(p.server.connection);
    expect_empty(rsp.evd);
    OK(dat_rsp_free(rsp.psp));
}

TEST(rsp_gives_its_endpoint_back_when_freed_or_rejected)
{
    struct pair p = pair_make();
    post_receives(&p.server, 0, 1);
    OK(dat_rsp_free(reserve(&p.server).psp));
    expect_state(&p.server, DAT_EP_STATE_UNCONNECTED);

    struct listener rsp = reserve(&p.server);
    start_connect(&p.client, &rsp);
    OK(dat_cr_reject(next_request(&rsp), 0, NULL));
    expect_state(&p.server, DAT_EP_STATE_UNCONNECTED);
    expect_end(&p.client, DAT_CONNECTION_EVENT_PEER_REJECTED);
    expect_empty(p.server.connection);
    OK(dat_rsp_free(rsp.psp));

    OK(dat_ep_reset(p.client.ep));
    join(&p.client, &p.server);
    post_sends(&p.client, 0, 1);
    expect_received(&p.server, 0, 1);
}

TEST(request_outlives_its_rsp)
{
    struct pair p = pair_make();
    struct listener rsp = reserve(&p.server);
    start_connect(&p.client, &rsp);
    DAT_CR_HANDLE request = next_request(&rsp);
    OK(dat_rsp_free(rsp.psp));
    expect_state(&p.server, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
    accept_and_establish(request, &p.client, &p.server);
}

TEST(handoff_moves_a_request_with_its_private_data)
{
    struct pair p = pair_make();
    struct listener *front = listener_of(server_node());
    struct listener back = listener_make(server_node(), 1, 0), rsp = reserve(&p.server);
    char greeting[] = "pass me on";
    OK(connect_with(&p.client, front, options.limit, sizeof greeting, greeting));
    DAT_CR_HANDLE request = next_request(front);
    FAILS(DAT_INVALID_PARAMETER, dat_cr_handoff(request, unused_qualifier(server_node())));

    OK(dat_cr_handoff(request, back.qualifier));
    OK(dat_cr_handoff(next_request(&back), rsp.qualifier));
    request = next_request(&rsp);
    CHECK(strcmp(request_parameters(request).private_data, greeting) == 0);
    EQUAL(request_parameters(request).local_ep_handle, p.server.ep);
    OK(dat_psp_free(front->psp));
    accept_and_establish(request, &p.client, &p.server);
    expect_working(&p.client, &p.server);
}

static DAT_COMM stream_of(const struct sockaddr_in6 *address)
{
    return (DAT_COMM){address->sin6_family, SOCK_STREAM, IPPROTO_TCP};
}

static const struct binding {
    const char *name;
    bool wildcard;
} bindings[] = {{"own_address", false}, {"wildcard", true}};

TEST_EACH(csp_is_reached_by_socket_address, bindings)
{
    struct pair p = pair_make();
    struct listener csp = not_yet_listening(server_node());
    csp.address.sin6_port = htons(csp.qualifier);
    struct sockaddr_in6 bound = {csp.address.sin6_family, csp.address.sin6_port, 0, {{{0}}}, 0};
    if (!row->wildcard)
        bound = csp.address;
    DAT_COMM comm = stream_of(&bound);
    OK(dat_csp_create(csp.node->ia, &comm, (DAT_IA_ADDRESS_PTR)&bound, csp.evd, &csp.psp));
    comm.type = 0;

    DAT_CSP_PARAM got;
    OK(dat_csp_query(csp.psp, DAT_CSP_FIELD_ALL, &got));
    EQUAL(got.ia_handle, csp.node->ia);
    EQUAL(got.evd_handle, csp.evd);
    EQUAL(got.comm->type, SOCK_STREAM);
    EQUAL(((struct sockaddr_in *)got.address_ptr)->sin_port, bound.sin6_port);

    char greeting[] = "by port";
    OK(dat_ep_common_connect(p.client.ep, (DAT_IA_ADDRESS_PTR)&csp.address, options.limit,
                             sizeof greeting, greeting));
    DAT_CR_HANDLE request = next_request(&csp);
    CHECK(strcmp(request_parameters(request).private_data, greeting) == 0);
    accept_and_establish(request, &p.client, &p.server);
    OK(dat_csp_free(csp.psp));
    expect_working(&p.client, &p.server);
    expect_nobody_at(&csp);
}

TEST(csp_and_common_connect_refusals)
{
    struct listener *taken = listener_of(server_node());
    DAT_IA_HANDLE ia = taken->node->ia;
    struct sockaddr_in6 address = taken->address;
    address.sin6_port = htons(taken->qualifier);
    DAT_IA_ADDRESS_PTR at = (DAT_IA_ADDRESS_PTR)&address;
    DAT_COMM stream = stream_of(&address), datagram = {stream.domain, SOCK_DGRAM, 0},
             local = {AF_UNIX, SOCK_STREAM, 0};
    DAT_CSP_HANDLE csp;
    FAILS(DAT_PORT_IN_USE, dat_csp_create(ia, &stream, at, taken->evd, &csp));
    FAILS(DAT_COMM_NOT_SUPPORTED, dat_csp_create(ia, &datagram, at, taken->evd, &csp));
    FAILS(DAT_COMM_NOT_SUPPORTED, dat_csp_create(ia, &local, at, taken->evd, &csp));
    FAILS(DAT_INVALID_PARAMETER, dat_csp_create(ia, NULL, at, taken->evd, &csp));
    REFUSED(dat_csp_create(ia, &stream, NULL, taken->evd, &csp));

    struct end client = end_make(client_node());
    FAILS(DAT_INVALID_PARAMETER, dat_ep_common_connect(client.ep, at, 0, 0, NULL));
    REFUSED(dat_ep_common_connect(client.ep, NULL, options.limit, 0, NULL));
    OK(dat_ep_common_connect(client.ep, at, options.limit, 0, NULL));
    FAILS(DAT_INVALID_STATE, dat_ep_common_connect(client.ep, at, options.limit, 0, NULL));
    next_request(taken);
}
