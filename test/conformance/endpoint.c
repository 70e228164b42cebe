/* Creating, querying and modifying an endpoint. */
#include "test/kit/kit.h"

TEST(default_attributes_work_and_can_be_given_back)
{
    struct pair p = pair_make();
    struct end *end = &p.client;
    OK(dat_ep_create(end->node->ia, end->node->pz, end->receives, end->requests, end->connection,
                     NULL, &end->ep));
    DAT_EP_ATTR attr = ep_parameters(end->ep).ep_attr;
    CHECK(attr.max_recv_dtos > 0 && attr.max_request_dtos > 0 && attr.max_rdma_read_out > 0);
    p.server = end_planned(server_node(), (struct end_plan){.attr = &attr});
    join(&p.client, &p.server);
    expect_working(&p.client, &p.server);
}

TEST(query_reports_what_was_given_and_where_it_is_connected)
{
    struct pair p = pair_make();
    DAT_EP_PARAM got = ep_parameters(p.client.ep);
    EQUAL(got.ia_handle, p.client.node->ia);
    EQUAL(got.pz_handle, p.client.node->pz);
    EQUAL(got.recv_evd_handle, p.client.receives);
    EQUAL(got.request_evd_handle, p.client.requests);
    EQUAL(got.connect_evd_handle, p.client.connection);
    EQUAL(got.srq_handle, DAT_HANDLE_NULL);
    EQUAL(got.ep_attr.service_type, DAT_SERVICE_TYPE_RC);
    CHECK(got.ep_attr.max_recv_iov >= MAX_SEGMENTS && got.ep_attr.max_request_iov >= MAX_SEGMENTS);
    CHECK(got.local_ia_address_ptr && got.remote_ia_address_ptr);
    FAILS(DAT_INVALID_PARAMETER, dat_ep_query(p.client.ep, DAT_EP_FIELD_ALL, NULL));

    join(&p.client, &p.server);
    DAT_EP_PARAM client = ep_parameters(p.client.ep), server = ep_parameters(p.server.ep);
    CHECK(same_host(client.local_ia_address_ptr, &p.client.node->address));
    CHECK(same_host(client.remote_ia_address_ptr, &p.server.node->address));
    CHECK(same_host(server.local_ia_address_ptr, &p.server.node->address));
    CHECK(same_host(server.remote_ia_address_ptr, &p.client.node->address));
    EQUAL(client.remote_port_qual, listener_of(p.server.node)->qualifier);
    EQUAL(server.local_port_qual, listener_of(p.server.node)->qualifier);
}

static void expect_idle(const struct end *end, bool receives, bool requests)
{
    DAT_BOOLEAN receives_idle, requests_idle;
    OK(dat_ep_get_status(end->ep, NULL, &receives_idle, &requests_idle));
    EQUAL(receives_idle, receives);
    EQUAL(requests_idle, requests);
}

static void expect_held(const struct end *end, int count)
{
    DAT_COUNT held, span;
    OK(dat_ep_recv_query(end->ep, &held, &span));
    EQUAL(held, count);
    EQUAL(span, count);
}

TEST(status_follows_the_outstanding_work)
{
    struct pair p = pair_connected();
    expect_idle(&p.client, true, true);
    const bool send_waits = !is_iwarp(p.client.node);
    post_receives(&p.server, 0, send_waits ? 0 : 3);
    post_sends(&p.client, 0, 1);
    if (send_waits) {
        expect_idle(&p.client, true, false);
        post_receives(&p.server, 0, 3);
    }
    expect_idle(&p.server, false, true);
    expect_sent(&p.client, 0, 1);
    expect_received(&p.server, 0, 1);
    expect_idle(&p.client, true, true);
    expect_held(&p.server, 2);
    OK(dat_ep_disconnect(p.server.ep, ABRUPT));
    expect_flushed(p.server.receives, 1, 2);
    expect_idle(&p.server, true, true);
    expect_held(&p.server, 0);
}

TEST(advertised_limits_are_accepted)
{
    const DAT_IA_ATTR *most = &client_node()->attr;
    DAT_EP_ATTR deep = usual_attributes(), wide = usual_attributes();
    deep.max_recv_dtos = deep.max_request_dtos = most->max_dto_per_ep;
    deep.max_recv_iov = deep.max_request_iov = 1;
    deep.max_rdma_read_iov = deep.max_rdma_write_iov = 1;
    deep.max_message_size = most->max_message_size;
    deep.max_rdma_size = most->max_rdma_size;
    wide.max_recv_iov = wide.max_request_iov = most->max_iov_segments_per_dto;
    wide.max_rdma_read_iov = most->max_iov_segments_per_rdma_read;
    wide.max_rdma_write_iov = most->max_iov_segments_per_rdma_write;
    wide.max_rdma_read_in = most->max_rdma_read_per_ep_in;
    wide.max_rdma_read_out = most->max_rdma_read_per_ep_out;

    DAT_EVD_HANDLE longest = evd_make(client_node(), most->max_evd_qlen, DAT_EVD_DTO_FLAG);
    struct end one =
        end_planned(client_node(), (struct end_plan){.attr = &deep, .receives = longest});
    struct end other = end_planned(client_node(), (struct end_plan){.attr = &wide});
    join(&other, &one);

    int count = most->max_iov_segments_per_dto;
    DAT_LMR_TRIPLET *segments = kit_allocate(count * sizeof *segments);
    for (int i = 0; i < count; i++)
        segments[i] = local_part(&other.memory, 8 * i, 8);
    pattern_fill(other.memory.bytes, 8 * count, 1);
    OK(dat_ep_post_recv(one.ep, 1, LOCAL(one.memory, 0, 8 * count), COOKIE(1), 0));
    OK(dat_ep_post_send(other.ep, count, segments, COOKIE(2), 0));
    expect_done(one.receives, 1, DAT_DTO_RECEIVE, 8 * count);
    expect_pattern(one.memory.bytes, 8 * count, 1);
}

TEST(attributes_beyond_the_limits_are_refused)
{
    struct end end = end_make(client_node());
    struct node *node = end.node;
    DAT_EP_ATTR attr;
    const struct {
        DAT_COUNT *field, limit;
    } limits[] = {
        /* A queue may be deeper than is advertised, if the adapter can make it. */
        {&attr.max_recv_dtos, 1 << 24},
        {&attr.max_request_dtos, 1 << 24},
        {&attr.max_recv_iov, node->attr.max_iov_segments_per_dto},
        {&attr.max_request_iov, node->attr.max_iov_segments_per_dto},
        {&attr.max_rdma_read_in, node->attr.max_rdma_read_per_ep_in},
        {&attr.max_rdma_read_out, node->attr.max_rdma_read_per_ep_out},
    };
    DAT_EP_HANDLE ep;
#define CREATE dat_ep_create(node->ia, node->pz, end.receives, end.requests, NULL, &attr, &ep)
    for (int i = 0; i < 2 * COUNT(limits); i++) {
        attr = usual_attributes();
        *limits[i / 2].field = i % 2 ? -1 : limits[i / 2].limit + 1;
        FAILS(DAT_INVALID_PARAMETER, CREATE);
    }
    attr = usual_attributes();
    attr.service_type = (DAT_SERVICE_TYPE)9;
    REFUSED(CREATE);
    FAILS(DAT_INVALID_PARAMETER, dat_ep_create(node->ia, node->pz, NULL, NULL, NULL, NULL, NULL));
}

TEST(evd_of_the_wrong_stream_is_refused)
{
    struct end end = end_make(client_node());
    DAT_IA_HANDLE ia = end.node->ia;
    DAT_HANDLE made;
    FAILS(DAT_INVALID_HANDLE, dat_ep_create(ia, end.node->pz, end.connection, 0, 0, NULL, &made));
    FAILS(DAT_INVALID_HANDLE, dat_ep_create(ia, end.node->pz, 0, end.connection, 0, NULL, &made));
    FAILS(DAT_INVALID_HANDLE, dat_ep_create(ia, end.node->pz, 0, 0, end.receives, NULL, &made));
    FAILS(DAT_INVALID_HANDLE, dat_psp_create_any(ia, &(DAT_CONN_QUAL){0}, end.receives, 0, &made));
}

TEST(stream_without_an_evd_is_discarded_and_frees_its_places)
{
    struct pair p = pair_make();
    DAT_EP_ATTR attr = usual_attributes();
    struct end *mute = &p.client;
    OK(dat_ep_create(mute->node->ia, mute->node->pz, mute->receives, NULL, mute->connection, &attr,
                     &mute->ep));
    join(mute, &p.server);
    for (int first = 0; first < 3 * QUEUE_DEPTH; first += 8) {
        post_receives(&p.server, first, 8);
        /* With no completions to go by, a program can only try again. */
        for (int i = first; i < first + 8; i++)
            AWAIT(try_send(mute, i, 0) == DAT_SUCCESS);
        expect_received(&p.server, first, 8);
    }
    OK(dat_ep_disconnect(mute->ep, GRACEFUL));
    expect_end(mute, DISCONNECTED);
}

TEST(connecting_needs_a_connection_evd)
{
    struct pair p = pair_make();
    struct node *node = p.client.node;
    OK(dat_ep_create(node->ia, node->pz, p.client.receives, p.client.requests, NULL, NULL,
                     &p.client.ep));
    REFUSED(connect_with(&p.client, listener_of(p.server.node), options.limit, 0, NULL));
    OK(dat_ep_modify(p.client.ep, DAT_EP_FIELD_CONNECT_EVD_HANDLE,
                     &(DAT_EP_PARAM){.connect_evd_handle = p.client.connection}));
    join(&p.client, &p.server);
}

TEST(modify_deepens_the_queues_and_keeps_posted_receives)
{
    DAT_EP_ATTR small = usual_attributes();
    small.max_recv_dtos = small.max_request_dtos = 2;
    struct end client = end_planned(client_node(), (struct end_plan){.attr = &small});
    struct end server = end_planned(server_node(), (struct end_plan){.attr = &small});
    post_receives(&server, 0, 2);

    DAT_EP_PARAM change = {.ep_attr = usual_attributes()};
    OK(dat_ep_modify(server.ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &change));
    OK(dat_ep_modify(client.ep, DAT_EP_FIELD_EP_ATTR_ALL, &change));
    DAT_EP_ATTR now = ep_parameters(server.ep).ep_attr;
    CHECK(now.max_recv_dtos >= QUEUE_DEPTH && now.max_request_dtos < QUEUE_DEPTH);
    post_receives(&server, 2, QUEUE_DEPTH - 2);

    change.ep_attr.max_recv_dtos = 1;
    REFUSED(dat_ep_modify(server.ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &change));
    expect_empty(server.receives);
    join(&client, &server);
    post_sends(&client, 0, QUEUE_DEPTH);
    expect_received(&server, 0, QUEUE_DEPTH);
}

TEST(modify_moves_an_endpoint_to_other_evds_and_another_zone)
{
    struct pair p = pair_make();
    struct end old = p.client;
    DAT_PZ_HANDLE first_zone = old.node->pz;
    OK(dat_pz_create(old.node->ia, &old.node->pz));
    p.client = end_adopt(old.node, old.ep);
    EQUAL(ep_parameters(old.ep).recv_evd_handle, p.client.receives);

    OK(dat_evd_free(old.receives));
    OK(dat_evd_free(old.requests));
    OK(dat_evd_free(old.connection));
    OK(dat_lmr_free(old.memory.lmr));
    OK(dat_pz_free(first_zone));
    join(&p.client, &p.server);
    expect_working(&p.client, &p.server);
}

TEST(refused_modify_changes_nothing)
{
    struct pair p = pair_make();
    DAT_EP_HANDLE ep = p.client.ep;
    DAT_EP_PARAM change = ep_parameters(ep);
    static const DAT_EP_PARAM_MASK fixed[] = {
        DAT_EP_FIELD_IA_HANDLE,        DAT_EP_FIELD_EP_STATE,
        DAT_EP_FIELD_LOCAL_PORT_QUAL,  DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR,
        DAT_EP_FIELD_REMOTE_PORT_QUAL, DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR};
    for (int i = 0; i < COUNT(fixed); i++)
        FAILS(DAT_INVALID_PARAMETER, dat_ep_modify(ep, fixed[i], &change));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_modify(ep, DAT_EP_FIELD_PZ_HANDLE, NULL));

    change.recv_evd_handle = evd_make(p.client.node, 1, DAT_EVD_DTO_FLAG);
    change.ep_attr.max_request_dtos = INT32_MAX;
    FAILS(DAT_INVALID_PARAMETER,
          dat_ep_modify(ep, DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS,
                        &change));
    OK(dat_evd_free(change.recv_evd_handle));
    REFUSED(dat_ep_modify(ep, DAT_EP_FIELD_RECV_EVD_HANDLE, &change));
    join(&p.client, &p.server);
    expect_working(&p.client, &p.server);
}
