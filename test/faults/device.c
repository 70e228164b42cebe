/*
 * What happens to an adapter while it is in use. These tests damage the IA's interface, so they run
 * only on one that test/faults/on-spare-ports has made.
 */
#include "test/kit/process.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdarg.h>
#include <unistd.h>

#define SPARE "spare"

struct victim {
    char interface[IF_NAMESIZE], address[INET_ADDRSTRLEN];
    struct pair idle, busy, pending;
    int sends; /* that wait for a receive */
};

static void run(const char *format, ...)
{
    char command[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    if (system(command) != 0)
        FAIL("\"%s\" failed", command);
}

static void find_interface(struct victim *victim)
{
    const struct sockaddr_in *address = (void *)&client_node()->address;
    struct ifaddrs *all;
    CHECK(getifaddrs(&all) == 0);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        if (same_host(address, one->ifa_addr))
            snprintf(victim->interface, sizeof victim->interface, "%s", one->ifa_name);
    freeifaddrs(all);
    if (strncmp(victim->interface, SPARE, strlen(SPARE)) != 0)
        test_skip("%s is not a spare port", options.ia);
    inet_ntop(AF_INET, &address->sin_addr, victim->address, sizeof victim->address);
}

/* A port may stay down for as long as its connections retransmit, which this makes about 2 s. */
static struct node *impatient_client(void)
{
    setenv("DAPL_ACK_TIMER", "16", 1);
    return client_node();
}

static struct victim victim_make(void)
{
    impatient_client();
    struct victim victim = {0};
    find_interface(&victim);
    victim.idle = pair_connected();
    victim.busy = pair_connected();
    victim.pending = pair_make();
    listener_of(client_node());
    post_receives(&victim.idle.client, 0, 4);
    victim.sends = is_iwarp(client_node()) ? 0 : 4;
    post_sends(&victim.busy.client, 0, victim.sends);
    start_connect(&victim.pending.client, listener_of(server_node()));
    next_request(listener_of(server_node()));
    capture_begin();
    return victim;
}

static void expect_everything_ends(const struct victim *victim)
{
    struct node *node = client_node();
    DAT_EVENT event = expect_event(node->async, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
    EQUAL(ASYNC(event).dat_handle, node->ia);
    expect_end(&victim->idle.client, BROKEN);
    expect_end(&victim->busy.client, BROKEN);
    CHECK(expect_any_end(&victim->pending.client) != DAT_CONNECTION_EVENT_PEER_REJECTED);
    expect_flushed(victim->idle.client.receives, 0, 4);
    EQUAL(expect_settled(victim->busy.client.requests, 0, victim->sends), 0);
    CHECK(strstr(capture_end(), options.ia));
    expect_quiet(node->async);

    /* An event that is never consumed would keep the progress thread spinning. */
    double cpu = usage_now().cpu;
    for (int i = 0; i < 20; i++)
        expect_quiet(victim->idle.client.connection);
    CHECK(usage_now().cpu - cpu < 15e-6 * MOMENT);
}

/* The port needs a moment to come back, so the first attempts may fail. */
static bool try_to_join(const struct end *client, struct node *peer)
{
    struct listener listener = listener_make(peer, 1, DAT_PSP_CONSUMER_FLAG);
    if (dat_ep_reset(client->ep) != DAT_SUCCESS ||
        connect_with(client, &listener, options.limit / 4, 0, NULL) != DAT_SUCCESS)
        return false;
    DAT_EVENT event;
    AWAIT(dat_evd_dequeue(listener.evd, &event) == DAT_SUCCESS ||
          dat_evd_dequeue(client->connection, &event) == DAT_SUCCESS);
    if (event.event_number != DAT_CONNECTION_REQUEST_EVENT)
        return false;
    struct end server = end_make(peer);
    OK(dat_cr_accept(ARRIVAL(event).cr_handle, server.ep, 0, NULL));
    if (next_event(client->connection).event_number != ESTABLISHED)
        return false;
    expect_established(&server);
    expect_working(client, &server);
    return true;
}

static void expect_same_ia_to_work_again(const struct end *client, struct node *peer)
{
    AWAIT((usleep(50 * MOMENT), try_to_join(client, peer)));

    /* Its listener has survived too. */
    struct pair back = {end_make(client_node()), end_make(peer)};
    join(&back.server, &back.client);
    expect_working(&back.client, &back.server);
}

TEST(host_that_does_not_answer_is_unreachable)
{
    setenv("DAPL_CM_ARP_RETRY_COUNT", "0", 1);
    setenv("DAPL_UCM_RETRY", "2", 1);
    setenv("DAPL_UCM_REP_TIME", "50", 1);
    struct victim victim = {0};
    find_interface(&victim);
    struct end end = end_make(client_node());
    struct listener nobody = {.address = client_node()->address, .qualifier = 7000};
    ((struct sockaddr_in *)&nobody.address)->sin_addr.s_addr ^= htonl(0x40);
    post_receives(&end, 0, 2);
    start_connect(&end, &nobody);
    expect_end(&end, DAT_CONNECTION_EVENT_UNREACHABLE);
    expect_flushed(end.receives, 0, 2);
}

/* Its link address is known, so the request itself goes unanswered. On siw that is a TCP SYN. */
TEST(host_that_is_silent_holds_up_no_other_connect)
{
    struct victim victim = {0};
    find_interface(&victim);
    struct listener nobody = {.address = client_node()->address, .qualifier = 7000};
    struct in_addr *host = &((struct sockaddr_in *)&nobody.address)->sin_addr;
    host->s_addr ^= htonl(0x20);
    run("ip neighbour replace %s lladdr 02:00:00:00:00:01 dev %s",
        inet_ntop(AF_INET, host, victim.address, sizeof victim.address), victim.interface);
    struct end waiting = end_make(client_node()), hasty = end_make(client_node());
    start_connect(&waiting, &nobody);
    OK(connect_with(&hasty, &nobody, 50 * MOMENT, 0, NULL));
    expect_end(&hasty, DAT_CONNECTION_EVENT_TIMED_OUT);

    struct pair p = pair_connected();
    expect_working(&p.client, &p.server);
    end_free(&waiting);
    node_close(client_node(), ABRUPT);
}

static const char *far_end_of(const struct victim *victim)
{
    return strcmp(victim->interface, SPARE "0") == 0 ? SPARE "1" : SPARE "0";
}

/* Link MTUs. One that the acceptor learns too late stands for a narrow switch between the two. */
static const struct narrowing {
    const char *name;
    int requester, acceptor_at_open, acceptor;
    const char *requester_cap; /* DAPL_IB_MTU */
} narrowings[] = {{"at_the_acceptor", 9000, 1500, 1500, NULL},
                  {"at_the_requester", 1500, 9000, 9000, NULL},
                  {"by_the_setting", 9000, 9000, 1500, "1024"},
                  {"by_the_setting_and_then_at_the_acceptor", 9000, 1500, 1500, "2048"}};

TEST_EACH(mtu_is_narrowed, narrowings)
{
    struct victim victim = {0};
    find_interface(&victim);
    node_close(client_node(), ABRUPT);
    run("ip link set %s mtu %d", victim.interface, row->requester);
    run("ip link set %s mtu %d", far_end_of(&victim), row->acceptor_at_open);
    struct end server = end_make(server_node());
    run("ip link set %s mtu %d", far_end_of(&victim), row->acceptor);
    if (row->requester_cap)
        setenv("DAPL_IB_MTU", row->requester_cap, 1);
    struct end client = end_make(client_node());
    join(&client, &server);
    expect_empty(listener_of(server.node)->evd);

    const size_t half = client.memory.size / 2;
    pattern_fill(client.memory.bytes, half, 1);
    OK(dat_ep_post_rdma_write(client.ep, 1, LOCAL(client.memory, 0, half), COOKIE(0),
                              REMOTE(server.memory, 0, half), 0));
    expect_done(client.requests, 0, DAT_DTO_RDMA_WRITE, half);
    OK(dat_ep_post_rdma_read(client.ep, 1, LOCAL(client.memory, half, half), COOKIE(1),
                             REMOTE(server.memory, 0, half), 0));
    expect_done(client.requests, 1, DAT_DTO_RDMA_READ, half);
    expect_pattern(client.memory.bytes + half, half, 1);
}

/* The acknowledgements of the client's port, RC opcode 0x11, leave long after its DREQ. */
static struct pair pair_with_late_acks(void)
{
    setenv("DAPL_LAST_ACK_WAIT_MS", "600000", 1);
    struct victim victim = {0};
    find_interface(&victim);
    if (is_iwarp(client_node()))
        test_skip("iWARP has no acknowledgements for a close to overtake");
    run("tc qdisc del dev %s root 2>/dev/null; tc qdisc add dev %s root handle 1: prio bands 4",
        victim.interface, victim.interface);
    run("tc qdisc add dev %s parent 1:4 netem delay 300ms", victim.interface);
    run("tc filter add dev %s parent 1: protocol ip u32 match u8 0x11 0xff at 28 flowid 1:4",
        victim.interface);
    return pair_connected();
}

static const struct overtaking {
    const char *name;
    DAT_CLOSE_FLAGS how;
    bool sender_closes_too;
} overtakings[] = {{"graceful", GRACEFUL, false},
                   {"abrupt", ABRUPT, false},
                   {"abrupt_while_the_sender_drains", ABRUPT, true}};

TEST_EACH(close_overtakes_the_ack_of_a_send, overtakings)
{
    struct pair p = pair_with_late_acks();
    post_receives(&p.client, 0, 2);
    post_sends(&p.server, 0, 2);
    if (row->sender_closes_too)
        OK(dat_ep_disconnect(p.server.ep, GRACEFUL));
    /* Only the first is sure of its ack: an abrupt close may stop the adapter short of the last. */
    expect_received(&p.client, 0, 2);
    OK(dat_ep_disconnect(p.client.ep, row->how));
    expect_sent(&p.server, 0, 1);
    OK(dat_ep_disconnect(p.server.ep, ABRUPT));
    expect_end(&p.server, DISCONNECTED);
    expect_end(&p.client, DISCONNECTED);
}

TEST(close_overtakes_the_refusal_of_a_write)
{
    struct pair p = pair_with_late_acks();
    DAT_RMR_TRIPLET target = remote_part(&p.client.memory, 0, SLOT);
    target.rmr_context ^= 0x55;
    post_receives(&p.client, 0, 1);
    OK(dat_ep_post_rdma_write(p.server.ep, 1, LOCAL(p.server.memory, 0, SLOT), COOKIE(0), &target,
                              0));
    CHECK(DTO(next_event(p.client.receives)).status != DAT_DTO_SUCCESS);
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_completion(p.server.requests, 0, DAT_DTO_ERR_REMOTE_ACCESS);
    expect_end(&p.server, BROKEN);
    expect_any_end(&p.client);
}

TEST(address_is_taken_away)
{
    if (is_iwarp(impatient_client()))
        test_skip("an iWARP device reports no change of address");
    struct victim victim = victim_make();
    run("ip address del %s/24 dev %s", victim.address, victim.interface);
    expect_everything_ends(&victim);
    run("ip address add %s/24 dev %s", victim.address, victim.interface);
    expect_same_ia_to_work_again(&victim.idle.client, server_node());
}

/* The far end goes down, which leaves that port mute (see below), so the IA then joins itself. */
TEST(carrier_is_lost_and_comes_back)
{
    if (is_siw(impatient_client()))
        test_skip("siw does not report the carrier");
    struct victim victim = victim_make();
    const char *far_end = far_end_of(&victim);
    run("ip link set %s down", far_end);
    expect_everything_ends(&victim);
    run("ip link set %s up", far_end);
    expect_same_ia_to_work_again(&victim.idle.client, client_node());
}

/* As when a link retrains. The IA joins itself, since the far end loses its address. */
TEST(carrier_that_is_back_within_the_retry_time_costs_no_connection)
{
    setenv("DAPL_ACK_TIMER", "20", 1);
    struct victim victim = {0};
    find_interface(&victim);
    struct pair p = {end_make(client_node()), end_make(client_node())};
    join(&p.client, &p.server);
    run("ip link set %s down", far_end_of(&victim));
    run("for i in $(seq 300); do rdma link show %s/1 | grep -q 'state DOWN' && exit; sleep 0.1; "
        "done; false",
        client_node()->attr.adapter_name);
    for (int i = 0; i < 50; i++)
        expect_quiet(p.client.connection);
    run("ip link set %s up", far_end_of(&victim));
    expect_working(&p.client, &p.server);
    expect_quiet(client_node()->async);
}

/* rdma_cm chooses without asking TCP, but never the same port twice running. */
TEST(port_that_tcp_holds_costs_no_connection)
{
    find_interface(&(struct victim){0});
    if (!is_siw(client_node()))
        test_skip("only siw takes its ports from this host's TCP");
    enum { HELD = 15900, FREE, CONNECTIONS = 2 };
    const struct sockaddr_in held = {.sin_family = AF_INET, .sin_port = htons(HELD)};
    const int holder = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(holder, (const struct sockaddr *)&held, sizeof held) == 0);
    struct listener listeners[CONNECTIONS];
    for (int i = 0; i < CONNECTIONS; i++)
        listeners[i] = listener_make(server_node(), 1, DAT_PSP_CONSUMER_FLAG);

    run("echo %d %d >/proc/sys/net/ipv4/ip_local_port_range", HELD, FREE);
    for (int i = 0; i < CONNECTIONS; i++) {
        const struct pair p = pair_make();
        start_connect(&p.client, &listeners[i]);
        OK(dat_cr_accept(next_request(&listeners[i]), p.server.ep, 0, NULL));
        expect_established(&p.client);
        expect_established(&p.server);
    }
    CHECK(counter(client_node()->ia, DCNT_IA_CM_ERR_REFUSED) > 0);
    close(holder);
}

TEST(interface_is_set_down)
{
    struct victim victim = victim_make();
    run("ip link set %s down", victim.interface);
    expect_everything_ends(&victim);
    run("ip link set %s up", victim.interface);

    /* On Soft-RoCE the QP of the kernel's connection manager is in error from here on. */
    if (is_iwarp(client_node()) ||
        strcmp(node_attribute(client_node(), "DAT_IB_PROVIDER_NAME"), "CMA") != 0)
        expect_same_ia_to_work_again(&victim.idle.client, server_node());
}

TEST(device_is_removed)
{
    struct victim victim = victim_make();

    /* The kernel finishes the removal only when this process has let go of the device. */
    run("rdma link delete %s >/dev/null 2>&1 &", client_node()->attr.adapter_name);
    expect_everything_ends(&victim);
    DAT_HANDLE made;
    REFUSED(dat_ep_create(client_node()->ia, client_node()->pz, NULL, NULL, NULL, NULL, &made));
    node_close(client_node(), ABRUPT);
}
