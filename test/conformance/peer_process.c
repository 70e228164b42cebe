/* A peer in another process: alive, stopped, killed, or gone without closing anything. */
#include "test/kit/process.h"

#include <sys/wait.h>
#include <unistd.h>

static struct end end_joined(const struct peer *peer)
{
    struct end end = end_make(client_node());
    peer_join(peer, &end);
    peer_echo(&end, 0);
    return end;
}

static void write_and_read_back(const struct end *end, const struct peer *peer,
                                const struct region *near, size_t size, int seed)
{
    pattern_fill(near->bytes, size, seed);
    OK(dat_ep_post_rdma_write(end->ep, 1, LOCAL(*near, 0, size), COOKIE(0),
                              REMOTE(peer->memory, 0, size), 0));
    OK(dat_ep_post_rdma_read(end->ep, 1, LOCAL(*near, size, size), COOKIE(1),
                             REMOTE(peer->memory, 0, size), 0));
    EQUAL(expect_settled(end->requests, 0, 2), 2);
    expect_pattern(near->bytes + size, size, seed);
}

TEST(both_processes_connect_at_once_and_move_data)
{
    struct peer peer = peer_start(2);
    struct end out = end_make(client_node()), in = end_make(client_node());
    struct listener *listener = listener_of(client_node());
    peer_connect_to(&peer, listener);
    start_connect(&out, &peer.listener);
    OK(dat_cr_accept(next_request(listener), in.ep, 0, NULL));
    expect_established(&in);
    expect_established(&out);

    struct region near = region_for_reads(client_node(), 2 * PEER_MEMORY);
    for (int size = 1; size <= PEER_MEMORY; size *= 32) {
        peer_echo(&in, size);
        peer_echo(&out, size);
        write_and_read_back(size & 0x8020 ? &in : &out, &peer, &near, size, size);
    }
}

TEST(killed_with_receives_posted_here)
{
    struct peer peer = peer_start(8);
    struct end end = end_joined(&peer);
    struct region source = region_make(end.node, 8 * SLOT, LOCAL_ACCESS);
    post_receives(&end, 0, QUEUE_DEPTH);
    for (int i = 0; i < 8; i++) {
        pattern_fill(source.bytes + i * SLOT, SLOT, i);
        OK(dat_ep_post_send(end.ep, 1, LOCAL(source, i * SLOT, SLOT), COOKIE(i), 0));
    }
    expect_sent(&end, 0, 8);
    DAT_EVENT first;
    DAT_COUNT more;
    OK(dat_evd_wait(end.receives, options.limit, 8, &first, &more));

    peer_kill(&peer);
    expect_loss(&end);
    expect_received(&end, 1, 7);
    expect_flushed(end.receives, 8, QUEUE_DEPTH - 8);
    expect_quiet(end.connection);

    struct end server = end_make(server_node());
    OK(dat_ep_reset(end.ep));
    join(&end, &server);
    expect_working(&end, &server);
}

TEST(killed_under_a_stream_of_requests)
{
    const size_t size = 16 << 10;
    struct peer peer = peer_start(1);
    struct end end = end_joined(&peer);
    struct region near = region_for_reads(end.node, size);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        if (i == QUEUE_DEPTH / 2)
            peer_kill(&peer);
        OK(dat_ep_post_rdma_write(end.ep, 1, LOCAL(near, 0, size), COOKIE(i),
                                  REMOTE(peer.memory, 0, size), 0));
    }
    CHECK(expect_settled(end.requests, 0, QUEUE_DEPTH) <= QUEUE_DEPTH / 2 || is_iwarp(end.node));
    expect_loss(&end);
    expect_quiet(end.connection);
}

TEST(exits_with_connections_open)
{
    struct peer peer = peer_start(1);
    struct end end = end_joined(&peer);
    post_receives(&end, 0, 4);
    peer_exit(&peer);
    expect_loss(&end);
    expect_flushed(end.receives, 0, 4);
}

TEST(stopped_for_a_while_keeps_its_connection)
{
    struct peer peer = peer_start(1);
    struct end end = end_joined(&peer);
    peer_stop(&peer);
    post_receives(&end, 1, 1);
    post_sends(&end, 0, 1);
    usleep(30 * MOMENT);
    peer_continue(&peer);
    expect_sent(&end, 0, 1);
    expect_done(end.receives, 1, DAT_DTO_RECEIVE, SLOT);
    expect_empty(end.connection);
}

TEST(stopped_peer_holds_up_no_close)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "300", 1);
    struct peer peer = peer_start(1);
    struct end abrupt = end_joined(&peer), graceful = end_joined(&peer), freed = end_joined(&peer);
    struct end late = end_make(client_node());
    end_joined(&peer);
    peer_stop(&peer);

    post_receives(&abrupt, 0, 4);
    /* The peer has one receive, and on iWARP a second send would end the connection. */
    const int sends = is_iwarp(abrupt.node) ? 1 : 4;
    post_sends(&abrupt, 4, sends);
    OK(dat_ep_disconnect(abrupt.ep, ABRUPT));
    expect_state(&abrupt, DAT_EP_STATE_DISCONNECTED);
    expect_end(&abrupt, DISCONNECTED);
    expect_flushed(abrupt.receives, 0, 4);
    CHECK(expect_settled(abrupt.requests, 4, sends) <= 1);

    OK(dat_ep_free(freed.ep));
    OK(connect_with(&late, &peer.listener, 200000, 0, NULL));
    OK(dat_ep_disconnect(graceful.ep, GRACEFUL));
    expect_end(&graceful, DISCONNECTED);
    expect_end(&late, DAT_CONNECTION_EVENT_TIMED_OUT);
    node_close(client_node(), ABRUPT);
}

TEST(running_other_programs_during_traffic_disturbs_nothing)
{
    const size_t size = 32 << 10;
    struct pair p = pair_connected();
    struct region source = region_make(p.client.node, 16 * size, LOCAL_ACCESS);
    struct region sink = region_make(p.server.node, 16 * size, LOCAL_ACCESS);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 16; i++) {
            pattern_fill(source.bytes + i * size, size, 16 * round + i);
            OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(sink, i * size, size), COOKIE(i), 0));
            OK(dat_ep_post_send(p.client.ep, 1, LOCAL(source, i * size, size), COOKIE(i), 0));
            if (i == 8)
                EQUAL(system("exit 3"), 3 << 8); // NOLINT(cert-env33-c): the very thing to test
        }
        EQUAL(expect_settled(p.client.requests, 0, 16), 16);
        EQUAL(expect_settled(p.server.receives, 0, 16), 16);
        for (int i = 0; i < 16; i++)
            expect_pattern(sink.bytes + i * size, size, 16 * round + i);
    }
    expect_empty(p.client.connection);
    expect_empty(p.server.connection);
}
