/* Unreliable datagram endpoints, whose connecting only resolves an address. */
#include "test/kit/kit.h"

#define HEADER 40
#define PAYLOAD (SLOT - HEADER)

static int mtu_of(const struct node *node)
{
    return atoi(node_attribute(node, "DAT_IB_TRANSPORT_MTU"));
}

static DAT_EP_ATTR datagram_attributes(const struct node *node)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
    attr.max_message_size = mtu_of(node);
    attr.max_rdma_size = attr.max_rdma_read_in = attr.max_rdma_read_out = 0;
    return attr;
}

static struct end datagram_end(struct node *node)
{
    if (!node_offers(node, DAT_IB_ATTR_UD))
        test_skip("the provider does not offer UD endpoints");
    DAT_EP_ATTR attr = datagram_attributes(node);
    return end_planned(node, (struct end_plan){.attr = &attr});
}

/* What one resolution gave the two sides. */
struct link {
    DAT_IB_EXTENSION_EVENT_DATA at_client, at_server;
};

static DAT_CR_HANDLE ask(const struct end *client, struct node *node)
{
    const struct listener *listener = listener_of(node);
    OK(connect_with(client, listener, options.limit, 9, "question"));
    DAT_EVENT event = expect_event(listener->evd, DAT_IB_UD_CONNECTION_REQUEST_EVENT);
    EQUAL(extension_of(&event).type, DAT_IB_UD_CONNECT_REQUEST);
    EQUAL(ARRIVAL(event).conn_qual, listener->qualifier);
    return ARRIVAL(event).cr_handle;
}

static DAT_IB_EXTENSION_EVENT_DATA expect_resolved(const struct end *end, const struct end *peer,
                                                   DAT_IB_EXT_TYPE type, const char *private_data)
{
    DAT_EVENT event = expect_event(end->connection, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
    DAT_IB_EXTENSION_EVENT_DATA data = extension_of(&event);
    EQUAL(CONNECTION(event).ep_handle, end->ep);
    EQUAL(CONNECTION(event).private_data_size, strlen(private_data) + 1);
    CHECK(strcmp(CONNECTION(event).private_data, private_data) == 0);
    EQUAL(data.type, type);
    CHECK(data.remote_ah.ah && same_host(&data.remote_ah.ia_addr, &peer->node->address));
    return data;
}

static struct link resolve(const struct end *client, const struct end *server)
{
    OK(dat_cr_accept(ask(client, server->node), server->ep, 7, "answer"));
    struct link link;
    link.at_client = expect_resolved(client, server, DAT_IB_UD_REMOTE_AH, "answer");
    link.at_server = expect_resolved(server, client, DAT_IB_UD_PASSIVE_REMOTE_AH, "question");
    return link;
}

static DAT_RETURN try_datagram(const struct end *from, DAT_IB_ADDR_HANDLE address, size_t size,
                               int number)
{
    pattern_fill(from->memory.bytes, size, number);
    return dat_ib_post_send_ud(from->ep, 1, LOCAL(from->memory, 0, size), &address, COOKIE(number),
                               0);
}

static void send_datagram(const struct end *from, DAT_IB_ADDR_HANDLE address, size_t size,
                          int number)
{
    OK(try_datagram(from, address, size, number));
    expect_extended(from->requests, number, DAT_IB_UD_SEND, DAT_IB_DTO_SEND_UD, size);
}

static void pass_datagram(const struct end *from, DAT_IB_ADDR_HANDLE address, const struct end *to,
                          size_t size)
{
    static int number;
    number++;
    OK(dat_ep_post_recv(to->ep, 1, LOCAL(to->memory, 0, HEADER + size), COOKIE(number), 0));
    send_datagram(from, address, size, number);
    expect_extended(to->receives, number, DAT_IB_UD_RECV, DAT_IB_DTO_RECV_UD, HEADER + size);
    expect_pattern(to->memory.bytes + HEADER, size, number);
}

TEST(offered_or_else_refused)
{
    struct node *node = client_node();
    DAT_EP_ATTR attr = datagram_attributes(node);
    DAT_EP_HANDLE ep;
    FAILS(node_offers(node, DAT_IB_ATTR_UD) ? DAT_SUCCESS : DAT_MODEL_NOT_SUPPORTED,
          dat_ep_create(node->ia, node->pz, NULL, NULL, NULL, &attr, &ep));
}

TEST(resolve_and_send_both_ways_up_to_the_mtu)
{
    struct end client = datagram_end(client_node()), server = datagram_end(server_node());
    struct link link = resolve(&client, &server);
    const int sizes[] = {0, 1, PAYLOAD, mtu_of(client.node)};
    for (int i = 0; i < COUNT(sizes); i++) {
        pass_datagram(&client, link.at_client.remote_ah, &server, sizes[i]);
        pass_datagram(&server, link.at_server.remote_ah, &client, sizes[i]);
    }
}

TEST(one_endpoint_talks_to_many)
{
    struct end hub = datagram_end(server_node()), spokes[4];
    struct link links[COUNT(spokes)];
    for (int i = 0; i < COUNT(spokes); i++) {
        spokes[i] = datagram_end(i < 3 ? client_node() : server_node());
        links[i] = i % 2 ? resolve(&hub, &spokes[i]) : resolve(&spokes[i], &hub);
    }
    for (int i = 0; i < COUNT(spokes); i++) {
        DAT_IB_ADDR_HANDLE active = links[i].at_client.remote_ah;
        DAT_IB_ADDR_HANDLE passive = links[i].at_server.remote_ah;
        pass_datagram(&hub, i % 2 ? active : passive, &spokes[i], PAYLOAD);
        pass_datagram(&spokes[i], i % 2 ? passive : active, &hub, PAYLOAD);
    }
}

TEST(failure_to_resolve_leaves_the_endpoint_usable)
{
    struct end client = datagram_end(client_node()), server = datagram_end(server_node());
    struct link link = resolve(&client, &server);
    OK(dat_cr_reject(ask(&client, server.node), 0, NULL));
    DAT_EVENT event = expect_event(client.connection, DAT_IB_UD_CONNECTION_REJECT_EVENT);
    EQUAL(extension_of(&event).type, DAT_IB_UD_CONNECT_REJECT);

    struct listener nobody = {.address = server.node->address,
                              .qualifier = unused_qualifier(server.node)};
    start_connect(&client, &nobody);
    event = expect_event(client.connection, DAT_IB_UD_CONNECTION_ERROR_EVENT);
    EQUAL(extension_of(&event).type, DAT_IB_UD_CONNECT_ERROR);
    pass_datagram(&client, link.at_client.remote_ah, &server, PAYLOAD);
}

TEST(peer_that_goes_away_leaves_the_endpoint_alone)
{
    struct end stays = datagram_end(server_node()), friend = datagram_end(client_node());
    struct end leaves = datagram_end(node_open(options.ia));
    struct link lasting = resolve(&friend, &stays), brief = resolve(&leaves, &stays);
    post_receives(&stays, 1, 1);
    OK(dat_ep_disconnect(leaves.ep, ABRUPT));
    expect_quiet(leaves.connection);
    node_close(leaves.node, ABRUPT);
    expect_quiet(stays.connection);
    expect_empty(stays.receives);

    send_datagram(&stays, brief.at_server.remote_ah, PAYLOAD, 2);
    send_datagram(&friend, lasting.at_client.remote_ah, PAYLOAD, 3);
    expect_extended(stays.receives, 1, DAT_IB_UD_RECV, DAT_IB_DTO_RECV_UD, SLOT);
}

TEST(duplicate_handles_and_contexts_can_be_freed)
{
    struct end client = datagram_end(client_node()), server = datagram_end(server_node());
    struct link kept = resolve(&client, &server), spare = resolve(&client, &server);
    OK(dat_ib_ud_ah_free(client.ep, &spare.at_client.remote_ah));
    OK(dat_ib_ud_cm_free(client.ep, spare.at_client.context));
    OK(dat_ib_ud_cm_free(server.ep, spare.at_server.context));
    OK(dat_ib_ud_ah_free(server.ep, &spare.at_server.remote_ah));
    OK(dat_ib_ud_cm_free(client.ep, kept.at_client.context));
    REFUSED(dat_ib_ud_ah_free(client.ep, &spare.at_client.remote_ah));
    REFUSED(dat_ib_ud_ah_free(client.ep, NULL));
    pass_datagram(&client, kept.at_client.remote_ah, &server, PAYLOAD);
    pass_datagram(&server, kept.at_server.remote_ah, &client, PAYLOAD);

    post_receives(&server, 0, 2);
    OK(dat_ep_free(server.ep));
    expect_flushed(server.receives, 0, 2);
}

TEST(send_completes_though_no_receive_is_posted)
{
    struct end client = datagram_end(client_node()), server = datagram_end(server_node());
    struct link link = resolve(&client, &server);
    for (int i = 0; i < 2 * QUEUE_DEPTH; i++)
        send_datagram(&client, link.at_client.remote_ah, PAYLOAD, i);
    expect_quiet(server.receives);
    pass_datagram(&server, link.at_server.remote_ah, &client, PAYLOAD);
}

TEST(the_two_kinds_of_endpoint_do_not_mix)
{
    struct end client = datagram_end(client_node()), server = datagram_end(server_node());
    struct pair reliable = pair_connected();
    DAT_IB_ADDR_HANDLE address = resolve(&client, &server).at_client.remote_ah;
    DAT_LMR_TRIPLET *near = LOCAL(client.memory, 0, 8);
    FAILS(DAT_INVALID_HANDLE, try_send(&client, 0, 0));
    REFUSED(dat_ep_post_rdma_write(client.ep, 1, near, COOKIE(0), REMOTE(server.memory, 0, 8), 0));
    REFUSED(try_datagram(&reliable.client, address, 8, 0));
    REFUSED(try_datagram(&client, address, mtu_of(client.node) + 1, 0));
    REFUSED(try_datagram(&client, (DAT_IB_ADDR_HANDLE){0}, 8, 0));
    REFUSED(dat_ib_post_send_ud(client.ep, 1, near, NULL, COOKIE(0), 0));
    REFUSED(dat_cr_accept(ask(&client, server.node), end_make(server.node).ep, 0, NULL));

    struct end stranger = end_make(client.node);
    start_connect(&stranger, listener_of(server.node));
    REFUSED(dat_cr_accept(next_request(listener_of(server.node)), server.ep, 0, NULL));
    DAT_EP_ATTR attr = datagram_attributes(client.node);
    attr.max_message_size++;
    FAILS(DAT_INVALID_PARAMETER,
          dat_ep_create(client.node->ia, client.node->pz, NULL, NULL, NULL, &attr, &stranger.ep));
    pass_datagram(&client, address, &server, PAYLOAD);
}
