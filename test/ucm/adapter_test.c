/*
 * The UD provider on what real adapters and sites do. The first word of a test's name says where
 * test/suites/guest/ucm-adapters runs it: on which model, or which ports.
 */
#include <arpa/inet.h>
#include <unistd.h>

#include "test/kit/process.h"
#include "test/ucm/spy.h"

static void shell(const char *command)
{
    EQUAL(system(command), 0);
}

static void expect_to_connect(void)
{
    const struct pair pair = pair_connected();
    expect_working(&pair.client, &pair.server);
}

static const char *refusal_to_open(void)
{
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    capture_begin();
    REFUSED(dat_ia_open(options.ia, 8, &async, &ia));
    return capture_end();
}

static bool has_address(const struct node *node, const char *text)
{
    const struct sockaddr_in wanted = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)};
    return same_host(&node->address, &wanted);
}

TEST(anywhere_retries_last_half_a_minute)
{
    expect_to_connect();
    const struct ibv_qp_attr *attr = &spy.qps[0].rts;
    CHECK(4.096e-6 * (1 << attr->timeout) * (attr->retry_cnt + 1) >= 30);
}

TEST(anywhere_the_named_interface_gives_the_address)
{
    setenv("DAPL_SCM_NETDEV", "rdma1", 1);
    CHECK(has_address(client_node(), getenv("RDMA_ADDR1")));
    setenv("DAPL_SCM_NETDEV", "rdma0", 1);
    CHECK(has_address(server_node(), getenv("RDMA_ADDR0")));
    expect_to_connect();
}

TEST(anywhere_an_absent_interface_fails_the_open_and_says_so)
{
    setenv("DAPL_SCM_NETDEV", "ib9", 1);
    CHECK(strstr(refusal_to_open(), "DAPL_SCM_NETDEV=ib9"));
}

static struct {
    struct ibv_pd *pd;
    atomic_bool began, may_end;
} slow_handle;

static void wait_for_a_neighbour(struct ibv_pd *pd)
{
    if (pd != slow_handle.pd)
        return;
    slow_handle.began = true;
    AWAIT(slow_handle.may_end);
}

TEST(anywhere_a_slow_address_handle_holds_up_no_call)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
    attr.max_message_size = SLOT;
    const struct end server = end_planned(server_node(), (struct end_plan){.attr = &attr});
    struct end client = end_planned(client_node(), (struct end_plan){.attr = &attr});
    DAT_PZ_HANDLE pz;
    OK(dat_pz_create(client.node->ia, &pz));
    slow_handle.pd = spy.last_pd;
    spy.before_address_handle = wait_for_a_neighbour;
    OK(dat_ep_create(client.node->ia, pz, client.receives, client.requests, client.connection,
                     &attr, &client.ep));
    const struct listener *listener = listener_of(server.node);
    start_connect(&client, listener);
    OK(dat_cr_accept(ARRIVAL(next_event(listener->evd)).cr_handle, server.ep, 0, NULL));
    AWAIT(slow_handle.began);

    const int freed = spy.freed_pds;
    OK(dat_ep_free(client.ep));
    OK(dat_pz_free(pz));
    EQUAL(spy.freed_pds, freed);
    slow_handle.may_end = true;
    AWAIT(spy.freed_pds == freed + 1);
    expect_quiet(client.connection);
}

TEST(switchdev_device_of_many_ports_opens)
{
    expect_to_connect();
}

static void expect_route_headers(bool wanted)
{
    expect_to_connect();
    for (int i = 0; i < COUNT(spy.qps); i++) {
        CHECK(spy.qps[i].rtr.ah_attr.dlid != 0);
        EQUAL(spy.qps[i].rtr.ah_attr.is_global, wanted);
    }
}

TEST(infiniband_goes_by_lid_alone)
{
    expect_route_headers(false);
}

TEST(infiniband_limited_member_of_a_partition_reaches_a_full_one)
{
    setenv("DAPL_IB_PKEY", "0x8001", 1);
    expect_to_connect();
}

TEST(infiniband_host_with_no_ipoib_and_no_route_takes_its_first_address)
{
    setenv("ADAPTER_NO_IPOIB", "1", 1);
    CHECK(has_address(server_node(), getenv("RDMA_ADDR0")) ||
          has_address(server_node(), getenv("RDMA_ADDR1")));
    expect_to_connect();
}

/* One port is a virtual function, and the other a physical one. */
TEST(virtual_function_gets_route_headers_whichever_side_it_is_on)
{
    expect_route_headers(true);
    const struct end client = end_make(server_node()), server = end_make(client_node());
    join(&client, &server);
    expect_working(&client, &server);
}

/* The two rails have the same LIDs, and no IPoIB tells them apart. */
TEST(rails_that_differ_never_connect_and_the_failure_says_why)
{
    setenv("ADAPTER_NO_IPOIB", "1", 1);
    const struct pair pair = pair_make();
    const struct listener *listener = listener_of(pair.server.node);
    capture_begin();
    start_connect(&pair.client, listener);
    AWAIT(counter(pair.client.node->ia, DCNT_IA_CM_ERR_REQ_RETRY) >= 4);
    OK(dat_ep_disconnect(pair.client.ep, ABRUPT));
    CHECK(strstr(capture_end(), "must be on one rail"));
    expect_empty(listener->evd);
}

TEST(irdma_ia_works_again_when_its_address_is_back)
{
    const struct pair before = pair_connected();
    shell("ip address del 192.0.2.1/24 dev spare0");
    expect_end(&before.client, BROKEN);
    shell("ip address add 192.0.2.1/24 dev spare0");

    const struct end client = end_make(server_node()), server = end_make(client_node());
    const struct listener *listener = listener_of(server.node);
    start_connect(&client, listener);
    accept_and_establish(next_request(listener), &client, &server);
    expect_working(&client, &server);
    expect_to_connect();
    expect_end(&before.server, BROKEN);
}

TEST(iwarp_adapter_is_refused_with_the_cure)
{
    CHECK(strstr(refusal_to_open(), "libdaplofa.so.2"));
}
