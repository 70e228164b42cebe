/* Opening, querying and closing an IA, and its protection zones. */
#include "test/kit/process.h"

#include <ifaddrs.h>

TEST(address_belongs_to_an_interface_of_this_host)
{
    struct node *node = client_node();
    if (options.ipv6)
        EQUAL(node->address.sin6_family, AF_INET6);
    struct ifaddrs *interfaces;
    CHECK(getifaddrs(&interfaces) == 0);
    bool found = false;
    for (const struct ifaddrs *one = interfaces; one; one = one->ifa_next)
        found = found || same_host(&node->address, one->ifa_addr);
    freeifaddrs(interfaces);
    CHECK(found);
}

TEST(query_describes_the_adapter_and_the_provider)
{
    struct node *node = client_node();
    const DAT_IA_ATTR *ia = &node->attr;
    CHECK(ia->adapter_name[0] && ia->vendor_name[0] && node->provider.provider_name[0]);
    CHECK(ia->max_eps > 0 && ia->max_evds > 0 && ia->max_lmrs > 0 && ia->max_pzs > 0);
    CHECK(ia->max_dto_per_ep >= QUEUE_DEPTH && ia->max_iov_segments_per_dto >= MAX_SEGMENTS);
    CHECK(ia->max_message_size >= 1 << 24 && ia->max_rdma_size >= 1 << 24);
    CHECK(ia->max_rdma_read_per_ep_in > 0 && ia->max_rdma_read_per_ep_out > 0);
    EQUAL(ia->extension_supported, DAT_EXTENSION_IB);
    EQUAL(ia->extension_version, DAT_IB_EXTENSION_VERSION);
    EQUAL(ia->zb_supported, DAT_FALSE);

    const DAT_PROVIDER_ATTR *provider = &node->provider;
    EQUAL(provider->dapl_version_major, 2);
    EQUAL(provider->iov_ownership_on_return, DAT_IOV_CONSUMER);
    EQUAL(provider->lmr_mem_types_supported, DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL);
    EQUAL(provider->ep_creator, DAT_PSP_CREATES_EP_IFASKED);
    EQUAL(provider->dat_qos_supported, DAT_QOS_BEST_EFFORT);
    EQUAL(provider->supports_multipath, DAT_FALSE);
    for (int i = 0; i < 36; i++)
        EQUAL(provider->evd_stream_merging_supported[i / 6][i % 6], DAT_TRUE);

    for (int i = 0; i < provider->num_provider_specific_attr; i++)
        CHECK(provider->provider_specific_attr[i].name &&
              provider->provider_specific_attr[i].value);
    CHECK(node_offers(node, "DAT_IB_RDMA_READ"));
    EQUAL(node_offers(node, DAT_IB_ATTR_IMMED_DATA), !is_iwarp(node));
    const char *mtu = node_attribute(node, "DAT_IB_TRANSPORT_MTU");
    CHECK(mtu && atoi(mtu) >= 256 && atoi(mtu) <= 4096);
}

TEST(query_takes_only_the_outputs_that_are_wanted)
{
    struct node *node = client_node();
    DAT_EVD_HANDLE async = NULL;
    OK(dat_ia_query(node->ia, &async, 0, NULL, 0, NULL));
    EQUAL(async, node->async);
    FAILS(DAT_INVALID_PARAMETER, dat_ia_query(node->ia, NULL, DAT_IA_FIELD_ALL, NULL, 0, NULL));
    FAILS(DAT_INVALID_PARAMETER,
          dat_ia_query(node->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, NULL));
}

TEST(bad_arguments_do_not_open)
{
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async = NULL;
    FAILS(DAT_INVALID_PARAMETER, dat_ia_open(NULL, 8, &async, &ia));
    FAILS(DAT_INVALID_PARAMETER, dat_ia_open(options.ia, 8, NULL, &ia));
    FAILS(DAT_INVALID_PARAMETER, dat_ia_open(options.ia, 8, &async, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_ia_open(options.ia, -1, &async, &ia));
    capture_begin();
    FAILS(DAT_PROVIDER_NOT_FOUND, dat_ia_open("no-such-adapter", 8, &async, &ia));
    FAILS(DAT_PROVIDER_NOT_FOUND, dat_ia_openv(options.ia, 8, &async, &ia, 9, 0, DAT_FALSE));
    capture_end();
    async = client_node()->pz;
    FAILS(DAT_INVALID_HANDLE, dat_ia_open(options.ia, 8, &async, &ia));
}

TEST(one_name_opens_many_times_and_each_is_separate)
{
    struct node *first = node_open(options.ia), *second = node_open(options.ia);
    CHECK(first->ia != second->ia && first->async != second->async);
    struct end client = end_make(second), server = end_make(server_node());
    DAT_EP_HANDLE ep;
    REFUSED(dat_ep_create(first->ia, second->pz, NULL, NULL, NULL, NULL, &ep));
    REFUSED(dat_ep_create(first->ia, first->pz, NULL, NULL, client.connection, NULL, &ep));
    node_close(first, ABRUPT);
    join(&client, &server);
    expect_working(&client, &server);
}

TEST(async_evd_can_be_shared_or_done_without)
{
    struct node *node = client_node();
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async = node->async, reported;
    OK(dat_ia_open(options.ia, 8, &async, &ia));
    EQUAL(async, node->async);
    OK(dat_ia_query(ia, &reported, 0, NULL, 0, NULL));
    EQUAL(reported, node->async);
    OK(dat_ia_close(ia, GRACEFUL));
    expect_empty(node->async);
    FAILS(DAT_INVALID_STATE, dat_evd_free(node->async));

    async = DAT_EVD_ASYNC_EXISTS;
    OK(dat_ia_open(options.ia, 8, &async, &ia));
    OK(dat_ia_close(ia, GRACEFUL));
}

TEST(graceful_close_refuses_while_any_object_remains)
{
    struct node *node = client_node();
    struct pair p = pair_connected();
    FAILS(DAT_INVALID_STATE, dat_ia_close(node->ia, GRACEFUL));
    FAILS(DAT_INVALID_PARAMETER, dat_ia_close(node->ia, (DAT_CLOSE_FLAGS)8));
    expect_working(&p.client, &p.server);
    end_free(&p.client);
    FAILS(DAT_INVALID_STATE, dat_ia_close(node->ia, GRACEFUL));
    OK(dat_pz_free(node->pz));

    DAT_CNO_HANDLE cno;
    OK(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    FAILS(DAT_INVALID_STATE, dat_ia_close(node->ia, GRACEFUL));
    OK(dat_cno_free(cno));
    DAT_EVD_HANDLE evd = evd_make(node, 1, DAT_EVD_DTO_FLAG);
    FAILS(DAT_INVALID_STATE, dat_ia_close(node->ia, GRACEFUL));
    OK(dat_evd_free(evd));
    node_close(node, GRACEFUL);
}

TEST(abrupt_close_releases_every_waiter)
{
    struct pair p = pair_connected();
    struct node *node = p.server.node;
    DAT_CNO_HANDLE cno;
    OK(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    OK(dat_evd_modify_cno(evd_make(node, 1, DAT_EVD_SOFTWARE_FLAG), cno));
    struct waiter *on_cno = wait_on_cno(cno);
    struct waiter *on_evds[] = {
        wait_on_evd(p.server.receives, 1), wait_on_evd(p.server.connection, 1),
        wait_on_evd(listener_of(node)->evd, 1), wait_on_evd(node->async, 1)};
    node_close(node, ABRUPT);
    for (int i = 0; i < COUNT(on_evds); i++)
        FAILS(DAT_ABORT, waiter_result(on_evds[i]));
    waiter_result(on_cno);
    EQUAL(on_cno->triggered, DAT_HANDLE_NULL);
}

TEST(close_in_the_middle_of_traffic_and_requests)
{
    const size_t size = 16 << 10;
    struct region source = region_make(client_node(), size, LOCAL_ACCESS);
    for (int round = 0; round < 3; round++) {
        struct pair p = pair_connected();
        struct region sink = region_make(p.server.node, size, ALL_ACCESS);
        struct end latecomers[4];
        for (int i = 0; i < COUNT(latecomers); i++) {
            latecomers[i] = end_make(client_node());
            OK(connect_with(&latecomers[i], listener_of(p.server.node), 300000, 0, NULL));
        }
        for (int i = 0; i < QUEUE_DEPTH; i++)
            OK(dat_ep_post_rdma_write(p.client.ep, 1, LOCAL(source, 0, size), COOKIE(i),
                                      REMOTE(sink, 0, size), 0));
        if (round == 1)
            OK(dat_psp_free(listener_of(p.server.node)->psp));
        node_close(p.server.node, ABRUPT);
        expect_settled(p.client.requests, 0, QUEUE_DEPTH);
        expect_loss(&p.client);
        for (int i = 0; i < COUNT(latecomers); i++)
            CHECK(expect_any_end(&latecomers[i]) != DAT_CONNECTION_EVENT_PEER_REJECTED);
    }
}

TEST(zone_cannot_be_freed_while_it_is_used)
{
    struct node *node = client_node();
    DAT_PZ_HANDLE pz;
    DAT_PZ_PARAM parameters;
    FAILS(DAT_INVALID_PARAMETER, dat_pz_create(node->ia, NULL));
    OK(dat_pz_create(node->ia, &pz));
    OK(dat_pz_query(pz, DAT_PZ_FIELD_ALL, &parameters));
    EQUAL(parameters.ia_handle, node->ia);
    FAILS(DAT_INVALID_PARAMETER, dat_pz_query(pz, DAT_PZ_FIELD_ALL, NULL));

    struct region region = region_in_zone(node, pz, 64, LOCAL_ACCESS);
    FAILS(DAT_INVALID_STATE, dat_pz_free(pz));
    OK(dat_lmr_free(region.lmr));
    DAT_EP_HANDLE ep;
    OK(dat_ep_create(node->ia, pz, NULL, NULL, NULL, NULL, &ep));
    FAILS(DAT_INVALID_STATE, dat_pz_free(pz));
    OK(dat_ep_free(ep));
    OK(dat_pz_free(pz));
}

TEST(query_only_open_gives_the_same_attributes)
{
    struct node *node = client_node();
    DAT_IA_HANDLE handle;
    DAT_IA_ATTR attr;
    DAT_PROVIDER_ATTR *provider = kit_allocate(sizeof *provider);
    struct usage before = usage_now();
    OK(dat_ib_open_query(options.ia, &handle, DAT_IA_FIELD_ALL, &attr, DAT_PROVIDER_FIELD_ALL,
                         provider));
    CHECK(strcmp(attr.adapter_name, node->attr.adapter_name) == 0);
    CHECK(same_host(attr.ia_address_ptr, &node->address));
    EQUAL(attr.max_dto_per_ep, node->attr.max_dto_per_ep);
    EQUAL(provider->num_provider_specific_attr, node->provider.num_provider_specific_attr);
    for (int i = 0; i < provider->num_provider_specific_attr; i++)
        CHECK(node_attribute(node, provider->provider_specific_attr[i].name));
    OK(dat_ib_close_query(handle));
    expect_released(before);

    FAILS(DAT_INVALID_HANDLE, dat_ib_close_query(node->pz));
    capture_begin();
    FAILS(DAT_PROVIDER_NOT_FOUND,
          dat_ib_open_query("no-such-adapter", &handle, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    capture_end();
}
