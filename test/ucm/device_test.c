/*
 * What only this provider has to survive, on real verbs in the Soft-RoCE guest. It is built on the
 * conformance kit. Run the "cable" tests between the two ports: they change the qdiscs there.
 */
#include <unistd.h>

#include "openib_ucm/protocol/wire.h"
#include "test/kit/process.h"

static void shell(const char *command)
{
    EQUAL(system(command), 0);
}

/* The protocol's bytes follow 48 of IP, UDP, BTH and DETH. */
#define LOSE_ON_SERVERS_PORT(selector)                                                             \
    shell("printf '%s\\n' 'qdisc add dev rdma1 root handle 1: prio bands 4' "                      \
          "'qdisc add dev rdma1 parent 1:4 netem loss 100%' "                                      \
          "'filter add dev rdma1 parent 1: protocol ip u32 match " selector " flowid 1:4' "        \
          "| tc -batch -")
#define DREPS "u32 0xda010700 0xffffff00 at 48"
#define RTUS "u32 0xda010400 0xffffff00 at 48"
#define EVERYTHING "u32 0 0"

static void mend_cable(void)
{
    shell("tc qdisc del dev rdma1 root");
}

TEST(cable_loses_dreps_until_the_endpoint_is_long_freed)
{
    struct pair pair = pair_connected();
    struct node *client = pair.client.node, *server = pair.server.node;
    LOSE_ON_SERVERS_PORT(DREPS);
    OK(dat_ep_disconnect(pair.client.ep, GRACEFUL));
    expect_end(&pair.server, DISCONNECTED);
    end_free(&pair.server);
    const uint64_t answered = counter(server->ia, DCNT_IA_CM_DREP_TX);
    AWAIT(counter(server->ia, DCNT_IA_CM_DREP_TX) > answered);
    EQUAL(counter(client->ia, DCNT_IA_CM_DREP_RX), 0);

    mend_cable();
    expect_end(&pair.client, DISCONNECTED);
    AWAIT(counter(client->ia, DCNT_IA_CM_DREP_RX) > 0);
    EQUAL(counter(server->ia, DCNT_IA_CM_DREP_TX), counter(server->ia, DCNT_IA_CM_DREQ_RX));
}

TEST(cable_loses_rtus_until_data_arrives_or_the_rep_is_repeated)
{
    struct pair silent = {end_make(server_node()), end_make(client_node())};
    struct pair talking = {end_make(server_node()), end_make(client_node())};
    const struct listener *listener = listener_of(client_node());
    LOSE_ON_SERVERS_PORT(RTUS);
    start_connect(&silent.client, listener);
    OK(dat_cr_accept(next_request(listener), silent.server.ep, 0, NULL));
    expect_established(&silent.client);
    start_connect(&talking.client, listener);
    OK(dat_cr_accept(next_request(listener), talking.server.ep, 0, NULL));
    expect_established(&talking.client);

    expect_working(&talking.client, &talking.server);
    expect_established(&talking.server);
    EQUAL(counter(listener->node->ia, DCNT_IA_CM_RTU_RX), 0);
    mend_cable();
    expect_established(&silent.server);
    expect_working(&silent.server, &silent.client);
}

/* The peer's socket still answers, so only the adapter's probe can tell. */
TEST(cable_goes_dead_under_idle_connections)
{
    setenv("DAPL_ACK_TIMER", "17", 1);
    struct pair first = pair_connected(), second = pair_connected();
    LOSE_ON_SERVERS_PORT(EVERYTHING);
    expect_end(&first.client, BROKEN);
    expect_end(&second.client, BROKEN);
    mend_cable();
}

TEST(killed_peer_is_noticed_on_an_idle_connection)
{
    struct peer peer = peer_start(1);
    struct end end = end_make(client_node());
    peer_join(&peer, &end);
    peer_kill(&peer);
    const double killed = seconds_now();
    expect_end(&end, BROKEN);
    printf("the killed peer was noticed after %.1f s\n", seconds_now() - killed);
    fflush(stdout);
}

TEST(minute_of_a_stopped_peer_or_a_slow_accept_drops_nothing)
{
    struct peer peer = peer_start(1);
    struct end idle = end_make(client_node()), late = end_make(client_node());
    struct pair slow = pair_make();
    const struct listener *listener = listener_of(slow.server.node);
    peer_join(&peer, &idle);
    OK(connect_with(&slow.client, listener, DAT_TIMEOUT_INFINITE, 0, NULL));
    DAT_CR_HANDLE request = next_request(listener);

    peer_stop(&peer);
    OK(connect_with(&late, &peer.listener, DAT_TIMEOUT_INFINITE, 0, NULL));
    sleep(60);
    expect_empty(idle.connection);
    expect_empty(idle.requests);
    peer_continue(&peer);

    peer_echo(&idle, 0);
    expect_established(&late);
    peer_echo(&late, 0);
    expect_empty(listener->evd);
    accept_and_establish(request, &slow.client, &slow.server);
    expect_working(&slow.client, &slow.server);
}

static struct end end_reading(struct node *node, int reads_in, int reads_out)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_rdma_read_in = reads_in;
    attr.max_rdma_read_out = reads_out;
    return end_planned(node, (struct end_plan){.attr = &attr});
}

TEST(unequal_mtus_and_read_depths_carry_a_pipeline_of_reads)
{
    enum { READS = 16, SIZE = QUEUE_DEPTH * SLOT / READS };
    struct end eager = end_reading(client_node(), READS, READS);
    setenv("DAPL_IB_MTU", "256", 1);
    struct end modest = end_reading(server_node(), 1, 1);
    CHECK(strcmp(node_attribute(eager.node, "DAT_IB_TRANSPORT_MTU"), "256") != 0);
    CHECK(strcmp(node_attribute(modest.node, "DAT_IB_TRANSPORT_MTU"), "256") == 0);
    join(&eager, &modest);

    const struct end *ends[] = {&eager, &modest};
    for (int turn = 0; turn < 2; turn++) {
        const struct end *reader = ends[turn], *target = ends[!turn];
        pattern_fill(target->memory.bytes, READS * SIZE, turn);
        for (int i = 0; i < READS; i++)
            OK(dat_ep_post_rdma_read(reader->ep, 1, LOCAL(reader->memory, i * SIZE, SIZE),
                                     COOKIE(i), REMOTE(target->memory, i * SIZE, SIZE), 0));
        for (int i = 0; i < READS; i++)
            expect_done(reader->requests, i, DAT_DTO_RDMA_READ, SIZE);
        expect_pattern(reader->memory.bytes, READS * SIZE, turn);
    }
}

static struct ucm_lookup look_up(const struct listener *listener)
{
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in to;
    memcpy(&to, &listener->address, sizeof(to));
    to.sin_port = htons(ucm_qualifier_port(listener->qualifier));
    struct ucm_lookup lookup = {.type = UCM_WHO_LISTENS};
    uint8_t bytes[2 * UCM_LOOKUP_SIZE] = {0};
    ucm_lookup_encode(&lookup, bytes);
    CHECK(connect(fd, (struct sockaddr *)&to, sizeof(to)) == 0);
    /* The first two are a byte out, and get no answer. */
    CHECK(send(fd, bytes, UCM_LOOKUP_SIZE - 1, 0) > 0 &&
          send(fd, bytes, UCM_LOOKUP_SIZE + 1, 0) > 0);
    CHECK(send(fd, bytes, UCM_LOOKUP_SIZE, 0) > 0);
    EQUAL(recv(fd, bytes, sizeof(bytes), 0), UCM_LOOKUP_SIZE);
    CHECK(!ucm_lookup_decode(&lookup, bytes, UCM_LOOKUP_SIZE));
    close(fd);
    return lookup;
}

/* A UD endpoint sends them: its address handle, with the number of the peer's CM QP. */
TEST(bad_datagrams_are_counted_and_do_no_harm)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
    attr.max_message_size = 4096;
    struct end sender = end_planned(client_node(), (struct end_plan){.attr = &attr});
    struct end target = end_planned(server_node(), (struct end_plan){.attr = &attr});
    const struct listener *listener = listener_of(target.node);
    start_connect(&sender, listener);
    OK(dat_cr_accept(ARRIVAL(next_event(listener->evd)).cr_handle, target.ep, 0, NULL));
    const DAT_EVENT resolved =
        expect_event(sender.connection, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
    DAT_IB_ADDR_HANDLE address = extension_of(&resolved).remote_ah;
    const struct ucm_lookup answer = look_up(listener);
    address.qpn = answer.qpn;

    const struct ucm_message ping = {.type = UCM_PING, .to = answer.incarnation};
    const size_t good_size = ucm_message_encode(&ping, sender.memory.bytes);
    const struct {
        size_t size, spoiled_byte;
    } cases[] = {{0, 99},    {good_size - 1, 99}, {257, 99},
                 {4096, 99}, {good_size, 1},      {good_size, 16}};
    for (int i = 0; i < COUNT(cases); i++) {
        sender.memory.bytes[cases[i].spoiled_byte] ^= 0xff;
        OK(dat_ib_post_send_ud(sender.ep, 1, LOCAL(sender.memory, 0, cases[i].size), &address,
                               COOKIE(i), 0));
        next_event(sender.requests);
        sender.memory.bytes[cases[i].spoiled_byte] ^= 0xff;
    }
    AWAIT(counter(target.node->ia, DCNT_IA_CM_ERR_UNEXPECTED) == 2 + COUNT(cases));
    struct pair pair = pair_connected();
    expect_working(&pair.client, &pair.server);
}

TEST(gid_index_that_the_port_lacks_fails_the_open_and_says_so)
{
    setenv("DAPL_IB_GID_INDEX", "200", 1);
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    capture_begin();
    REFUSED(dat_ia_open(options.ia, 8, &async, &ia));
    CHECK(strstr(capture_end(), "DAPL_IB_GID_INDEX=200"));
}

/* The settings of a job script written for upstream, and the smallest queues allowed. */
TEST(upstreams_settings_and_a_tiny_queue_still_carry_a_burst)
{
    enum { BURST = 48 };
    static const char *const settings[][2] = {
        {"DAPL_UCM_QP_SIZE", "16"},  {"DAPL_UCM_CQ_SIZE", "8192"},    {"DAPL_UCM_TX_BURST", "100"},
        {"DAPL_UCM_RTU_TIME", "50"}, {"DAPL_UCM_WAIT_TIME", "10000"}, {"DAPL_UCM_DREQ_RETRY", "4"},
        {"DAPL_ACK_TIMER", "20"},    {"DAPL_UCM_ENTRY_BITS", "11"},   {"DAPL_TCLASS", "8"},
    };
    for (int i = 0; i < COUNT(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
    struct peer peer = peer_start(0);
    struct end first = end_make(client_node());
    peer_stop(&peer);
    for (int i = 0; i < BURST; i++) {
        const struct end end = end_planned(first.node, end_like(&first));
        start_connect(&end, &peer.listener);
    }
    peer_continue(&peer);
    for (int i = 0; i < BURST; i++)
        expect_event(first.connection, ESTABLISHED);
}
