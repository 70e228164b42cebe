/* Ending connections: one terminal event on each side, and one completion for each post. */
#include "test/kit/process.h"

#include <unistd.h>

static const struct close {
    const char *name;
    DAT_CLOSE_FLAGS how;
    bool by_server;
} closes[] = {
    {"graceful_by_client", GRACEFUL, false},
    {"graceful_by_server", GRACEFUL, true},
    {"abrupt_by_client", ABRUPT, false},
    {"abrupt_by_server", ABRUPT, true},
};

static struct end *closer(struct pair *pair, const struct close *close)
{
    return close->by_server ? &pair->server : &pair->client;
}

static struct end *bystander(struct pair *pair, const struct close *close)
{
    return close->by_server ? &pair->client : &pair->server;
}

static void expect_both_end(const struct pair *pair)
{
    expect_end(&pair->client, DISCONNECTED);
    expect_end(&pair->server, DISCONNECTED);
}

static void reconnect(const struct pair *pair)
{
    OK(dat_ep_reset(pair->client.ep));
    OK(dat_ep_reset(pair->server.ep));
    join(&pair->client, &pair->server);
}

TEST_EACH(gives_one_event_and_flushes_each_side, closes)
{
    struct pair p = pair_connected();
    struct end *end = closer(&p, row);
    expect_working(&p.client, &p.server);
    post_receives(&p.client, 0, QUEUE_DEPTH);
    post_receives(&p.server, 100, QUEUE_DEPTH);
    OK(dat_ep_disconnect(end->ep, row->how));
    if (row->how == ABRUPT)
        expect_state(end, DAT_EP_STATE_DISCONNECTED);
    OK(dat_ep_disconnect(end->ep, row->how));

    expect_both_end(&p);
    expect_flushed(p.client.receives, 0, QUEUE_DEPTH);
    expect_flushed(p.server.receives, 100, QUEUE_DEPTH);
    OK(dat_ep_disconnect(bystander(&p, row)->ep, row->how));
    expect_quiet(p.client.connection);
    expect_empty(p.server.connection);
    expect_empty(p.client.requests);
    expect_empty(p.server.requests);
    expect_empty(p.client.node->async);
    expect_empty(p.server.node->async);
}

TEST_EACH(needs_no_call_from_the_peer, closes)
{
    /* Were the peer's provider not to answer, a graceful close would outlast the test. */
    setenv("DAPL_CLOSE_TIMEOUT_MS", "600000", 1);
    struct pair p = pair_connected();
    struct end *idle = bystander(&p, row);
    post_receives(idle, 0, 8);
    OK(dat_ep_disconnect(closer(&p, row)->ep, row->how));
    expect_end(closer(&p, row), DISCONNECTED);

    AWAIT(ep_parameters(idle->ep).ep_state == DAT_EP_STATE_DISCONNECTED);
    expect_end(idle, DISCONNECTED);
    expect_flushed(idle->receives, 0, 8);
}

TEST_EACH(straight_after_sending_loses_nothing_that_completed, closes)
{
    struct pair p = pair_connected();
    struct end *from = closer(&p, row), *to = bystander(&p, row);
    post_receives(to, 0, QUEUE_DEPTH);
    post_sends(from, 0, 8);
    expect_sent(from, 0, 8);
    post_sends(from, 8, 24);
    OK(dat_ep_disconnect(from->ep, row->how));
    expect_both_end(&p);

    int sent = 8 + expect_settled(from->requests, 8, 24);
    int received = expect_settled(to->receives, 0, QUEUE_DEPTH);
    /* An iWARP adapter that is still sending resets the stream, with whatever is in it. */
    CHECK(sent <= received || (is_iwarp(from->node) && row->how == ABRUPT));
    CHECK(received <= 32);
    if (row->how == GRACEFUL)
        EQUAL(sent, 32);
    for (int i = 0; i < received; i++)
        expect_pattern(slot(to, i), SLOT, i);
}

static const struct leaving {
    const char *name;
    enum { BY_DISCONNECT, BY_FREE, BY_IA_CLOSE } how;
} leavings[] = {{"abrupt", BY_DISCONNECT}, {"free", BY_FREE}, {"ia_close", BY_IA_CLOSE}};

TEST_EACH(once_every_send_has_completed_loses_none, leavings)
{
    const size_t size = 32 << 10;
    struct pair p = pair_connected();
    struct region source = region_make(p.client.node, size, LOCAL_ACCESS);
    struct region sink = region_make(p.server.node, QUEUE_DEPTH * size, LOCAL_ACCESS);
    pattern_fill(source.bytes, size, 1);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(sink, i * size, size), COOKIE(i), 0));
        OK(dat_ep_post_send(p.client.ep, 1, LOCAL(source, 0, size), COOKIE(i), 0));
    }
    EQUAL(expect_settled(p.client.requests, 0, QUEUE_DEPTH), QUEUE_DEPTH);
    if (row->how == BY_IA_CLOSE)
        node_close(p.client.node, ABRUPT);
    else
        OK(row->how == BY_FREE ? dat_ep_free(p.client.ep) : dat_ep_disconnect(p.client.ep, ABRUPT));

    expect_end(&p.server, DISCONNECTED);
    EQUAL(expect_settled(p.server.receives, 0, QUEUE_DEPTH), QUEUE_DEPTH);
    for (int i = 0; i < QUEUE_DEPTH; i++)
        expect_pattern(sink.bytes + i * size, size, 1);
}

/* The adapter may know of the close before the provider does. */
TEST(posts_just_after_the_peers_close_are_taken_and_end_quietly)
{
    struct pair p = pair_make();
    for (int round = 0; round < 16; round++) {
        reconnect(&p);
        post_receives(&p.server, 0, 1);
        OK(dat_ep_disconnect(p.client.ep, ABRUPT));
        for (int i = 0; i < 16; i++) {
            post_receives(&p.server, 1 + i, 1);
            post_sends(&p.server, 32 + i, 1);
        }
        expect_both_end(&p);
        expect_flushed(p.server.receives, 0, 17);
        expect_settled(p.server.requests, 32, 16);
    }
}

TEST(graceful_straight_after_receiving_lets_that_send_succeed)
{
    setenv("DAPL_LAST_ACK_WAIT_MS", "600000", 1);
    struct pair p = pair_make();
    for (int round = 0; round < 32; round++) {
        reconnect(&p);
        post_receives(&p.client, round, 1);
        post_sends(&p.server, round, 1);
        expect_received(&p.client, round, 1);
        OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
        expect_sent(&p.server, round, 1);
        expect_both_end(&p);
    }
}

static const struct queued {
    const char *name;
    bool writes;
    DAT_COMPLETION_FLAGS flags;
} queued[] = {
    {"sends", false, DAT_COMPLETION_DEFAULT_FLAG},
    {"writes", true, DAT_COMPLETION_DEFAULT_FLAG},
    {"suppressed_sends", false, DAT_COMPLETION_SUPPRESS_FLAG},
    {"suppressed_writes", true, DAT_COMPLETION_SUPPRESS_FLAG},
};

static struct end end_with_one_evd(struct node *node)
{
    DAT_EVD_HANDLE evd = evd_make(node, 4, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
    return end_planned(node,
                       (struct end_plan){.receives = evd, .requests = evd, .connection = evd});
}

TEST_EACH(graceful_delivers_a_full_queue_before_the_event, queued)
{
    const size_t size = 32 << 10;
    struct end from = end_with_one_evd(client_node()), to = end_with_one_evd(server_node());
    struct region source = region_make(from.node, QUEUE_DEPTH * size, LOCAL_ACCESS);
    struct region sink = region_make(to.node, QUEUE_DEPTH * size, ALL_ACCESS);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        pattern_fill(source.bytes + i * size, size, i);
        if (!row->writes)
            OK(dat_ep_post_recv(to.ep, 1, LOCAL(sink, i * size, size), COOKIE(i), 0));
    }
    join(&from, &to);

    for (int i = 0; i < QUEUE_DEPTH; i++)
        OK(row->writes ? dat_ep_post_rdma_write(from.ep, 1, LOCAL(source, i * size, size),
                                                COOKIE(i), REMOTE(sink, i * size, size), row->flags)
                       : dat_ep_post_send(from.ep, 1, LOCAL(source, i * size, size), COOKIE(i),
                                          row->flags));
    OK(dat_ep_disconnect(from.ep, GRACEFUL));

    for (int i = 0; i < QUEUE_DEPTH && !row->writes; i++)
        expect_done(to.receives, i, DAT_DTO_RECEIVE, size);
    expect_end(&to, DISCONNECTED);
    for (int i = 0; i < QUEUE_DEPTH; i++)
        expect_pattern(sink.bytes + i * size, size, i);
    for (int i = 0; i < QUEUE_DEPTH && !row->flags; i++)
        expect_done(from.requests, i, row->writes ? DAT_DTO_RDMA_WRITE : DAT_DTO_SEND, size);
    expect_end(&from, DISCONNECTED);
}

TEST(graceful_finishes_reads)
{
    struct pair p = pair_connected();
    pattern_fill(p.server.memory.bytes, 32 * SLOT, 1);
    for (int i = 0; i < 32; i++)
        OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(p.client.memory, i * SLOT, SLOT), COOKIE(i),
                                 REMOTE(p.server.memory, i * SLOT, SLOT), 0));
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    expect_both_end(&p);
    EQUAL(expect_settled(p.client.requests, 0, 32), 32);
    expect_pattern(p.client.memory.bytes, 32 * SLOT, 1);
}

static struct pair pair_draining(void)
{
    require_waiting_sends();
    struct pair p = pair_connected();
    post_sends(&p.client, 0, 4);
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    expect_quiet(p.client.connection);
    expect_state(&p.client, DAT_EP_STATE_DISCONNECT_PENDING);
    return p;
}

TEST(graceful_waits_for_the_peer_to_post_receives)
{
    struct pair p = pair_draining();
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    pass_message(&p.server, &p.client, 9);
    post_receives(&p.server, 0, 4);
    expect_both_end(&p);
    expect_received(&p.server, 0, 4);
    expect_sent(&p.client, 0, 4);
}

TEST(abrupt_cuts_a_graceful_close_short)
{
    struct pair p = pair_draining();
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_state(&p.client, DAT_EP_STATE_DISCONNECTED);
    expect_both_end(&p);
    expect_flushed(p.client.requests, 0, 4);
}

TEST(peer_close_ends_a_drain_that_cannot_finish)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "300", 1);
    struct pair p = pair_draining();
    OK(dat_ep_disconnect(p.server.ep, ABRUPT));
    expect_both_end(&p);
    EQUAL(expect_settled(p.client.requests, 0, 4), 0);
}

TEST(free_ends_a_drain)
{
    struct pair p = pair_draining();
    OK(dat_ep_free(p.client.ep));
    expect_end(&p.server, DISCONNECTED);
    expect_flushed(p.client.requests, 0, 4);
    expect_empty(p.client.connection);
}

static const struct crossing {
    const char *name;
    DAT_CLOSE_FLAGS how[2];
} crossings[] = {
    {"both_graceful", {GRACEFUL, GRACEFUL}},
    {"both_abrupt", {ABRUPT, ABRUPT}},
    {"graceful_and_abrupt", {GRACEFUL, ABRUPT}},
    {"abrupt_and_graceful", {ABRUPT, GRACEFUL}},
};

struct race {
    const struct end *ends[2];
    const struct crossing *crossing;
};

static void disconnect_one_side(void *shared, int side)
{
    const struct race *race = shared;
    OK(dat_ep_disconnect(race->ends[side]->ep, race->crossing->how[side]));
}

TEST_EACH(crossing_gives_each_side_one_disconnected, crossings)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "600000", 1);
    struct pair p = pair_make();
    for (int round = 0; round < 8; round++) {
        reconnect(&p);
        post_receives(&p.client, 0, 4);
        post_receives(&p.server, 0, 4);
        in_parallel(2, disconnect_one_side, &(struct race){{&p.client, &p.server}, row});
        expect_both_end(&p);
        expect_flushed(p.client.receives, 0, 4);
        expect_flushed(p.server.receives, 0, 4);
    }
    expect_quiet(p.client.connection);
    expect_empty(p.server.connection);
}

TEST(graceful_close_of_the_side_with_less_to_send_lets_the_other_finish)
{
    struct pair p = pair_draining();
    OK(dat_ep_disconnect(p.server.ep, GRACEFUL));
    post_receives(&p.server, 0, 4);
    expect_both_end(&p);
    expect_sent(&p.client, 0, 4);
    expect_received(&p.server, 0, 4);
}

TEST(graceful_is_answered_though_the_peer_has_just_freed_its_endpoint)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "600000", 1);
    for (int round = 0; round < 4; round++) {
        struct pair p = pair_connected();
        OK(dat_ep_free(p.server.ep));
        OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
        expect_end(&p.client, DISCONNECTED);
    }
}

TEST_EACH(as_soon_as_one_side_is_established, closes)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    for (int round = 0; round < 8; round++) {
        post_receives(bystander(&p, row), 0, 2);
        start_connect(&p.client, listener);
        OK(dat_cr_accept(next_request(listener), p.server.ep, 0, NULL));
        EQUAL(poll_event(closer(&p, row)->connection).event_number, ESTABLISHED);
        OK(dat_ep_disconnect(closer(&p, row)->ep, row->how));
        expect_end(closer(&p, row), DISCONNECTED);
        expect_any_end(bystander(&p, row));
        expect_flushed(bystander(&p, row)->receives, 0, 2);
        OK(dat_ep_reset(p.client.ep));
        OK(dat_ep_reset(p.server.ep));
    }
    expect_quiet(bystander(&p, row)->connection);
}

static const struct abandon {
    const char *name;
    bool frees;
    DAT_CLOSE_FLAGS how;
} abandons[] = {{"graceful", false, GRACEFUL}, {"abrupt", false, ABRUPT}, {"free", true, ABRUPT}};

/* Microseconds. They land the call in each step of the set-up, on fast and slow machines alike. */
static const int delays[] = {0, 10, 50, 200, 800, 3000, 12000};

static void abandon(const struct end *end, const struct abandon *way, int delay)
{
    if (delay)
        usleep(delay);
    OK(way->frees ? dat_ep_free(end->ep) : dat_ep_disconnect(end->ep, way->how));
}

TEST_EACH(while_connecting, abandons)
{
    struct pair model = pair_make();
    for (int i = 0; i < COUNT(delays); i++) {
        struct listener listener = listener_make(model.server.node, 1, DAT_PSP_CONSUMER_FLAG);
        struct end client = end_planned(model.client.node, end_like(&model.client));
        post_receives(&client, 0, 2);
        start_connect(&client, &listener);
        abandon(&client, row, delays[i]);
        if (!row->frees) {
            OK(dat_ep_disconnect(client.ep, row->how));
            expect_end(&client, DISCONNECTED);
        }
        expect_flushed(client.receives, 0, 2);

        DAT_EVENT event;
        DAT_COUNT more;
        if (dat_evd_wait(listener.evd, MOMENT, 1, &event, &more) == DAT_SUCCESS) {
            OK(dat_cr_accept(ARRIVAL(event).cr_handle, model.server.ep, 0, NULL));
            expect_accept_in_vain(&model.server);
            OK(dat_ep_reset(model.server.ep));
        }
        expect_empty(client.connection);
    }
}

/* A cancellation on the heels of its message may be handled first, and then cancel nothing. */
enum { HASTY_ATTEMPTS = 100 };

TEST(just_as_the_request_leaves_ends_the_accept_too)
{
    struct pair model = pair_make();
    struct listener *listener = listener_of(model.server.node);
    for (int i = 0; i < HASTY_ATTEMPTS; i++) {
        const uint64_t before = counter(model.client.node->ia, DCNT_IA_CM_REQ_TX);
        start_connect(&model.client, listener);
        while (counter(model.client.node->ia, DCNT_IA_CM_REQ_TX) == before)
            expect_empty(model.client.connection);
        OK(dat_ep_disconnect(model.client.ep, ABRUPT));
        expect_end(&model.client, DISCONNECTED);
        OK(dat_ep_reset(model.client.ep));
    }
    DAT_EVENT event;
    while (dat_evd_wait(listener->evd, MOMENT, 1, &event, &(DAT_COUNT){0}) == DAT_SUCCESS) {
        OK(dat_cr_accept(ARRIVAL(event).cr_handle, model.server.ep, 0, NULL));
        expect_accept_in_vain(&model.server);
        OK(dat_ep_reset(model.server.ep));
    }
}

TEST(just_as_the_accept_leaves_ends_the_request_too)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    for (int i = 0; i < HASTY_ATTEMPTS; i++) {
        start_connect(&p.client, listener);
        OK(dat_cr_accept(next_request(listener), p.server.ep, 0, NULL));
        OK(dat_ep_disconnect(p.server.ep, ABRUPT));
        EQUAL(expect_any_end(&p.server), DISCONNECTED);
        CHECK(expect_any_end(&p.client) != DAT_CONNECTION_EVENT_PEER_REJECTED);
        OK(dat_ep_reset(p.client.ep));
        OK(dat_ep_reset(p.server.ep));
    }
}

static void abandon_after_accept(const struct abandon *way, bool by_server)
{
    struct pair model = pair_make();
    struct listener *listener = listener_of(model.server.node);
    for (int i = 0; i < COUNT(delays); i++) {
        struct end client = end_planned(model.client.node, end_like(&model.client));
        struct end server = end_planned(model.server.node, end_like(&model.server));
        struct end *end = by_server ? &server : &client, *other = by_server ? &client : &server;
        post_receives(end, 0, 2);
        post_receives(other, 0, 2);
        start_connect(&client, listener);
        OK(dat_cr_accept(next_request(listener), server.ep, 0, NULL));
        abandon(end, way, delays[i]);

        DAT_EVENT event;
        if (!way->frees)
            EQUAL(expect_any_end(end), DISCONNECTED);
        else if (dat_evd_dequeue(end->connection, &event) == DAT_SUCCESS)
            EQUAL(event.event_number, ESTABLISHED);
        CHECK(expect_any_end(other) != DAT_CONNECTION_EVENT_PEER_REJECTED);
        expect_flushed(end->receives, 0, 2);
        expect_flushed(other->receives, 0, 2);
        expect_empty(end->connection);
    }
}

TEST_EACH(by_the_server_just_after_its_accept, abandons)
{
    abandon_after_accept(row, true);
}

TEST_EACH(by_the_client_just_after_the_accept, abandons)
{
    abandon_after_accept(row, false);
}

TEST(free_keeps_queued_completions_and_flushes_the_rest)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 16);
    post_sends(&p.client, 0, 8);
    expect_sent(&p.client, 0, 8);
    await_arrival(&p.client);
    OK(dat_ep_free(p.server.ep));
    struct end successor = end_planned(p.server.node, end_like(&p.server));

    for (int i = 0; i < 16; i++) {
        DAT_EVENT event =
            expect_completion(p.server.receives, i, i < 8 ? DAT_DTO_SUCCESS : DAT_DTO_ERR_FLUSHED);
        EQUAL(DTO(event).ep_handle, p.server.ep);
    }
    expect_end(&p.client, DISCONNECTED);
    expect_quiet(p.server.connection);
    expect_empty(p.server.receives);
    expect_state(&successor, DAT_EP_STATE_UNCONNECTED);
}

TEST(closing_the_ia_disconnects_its_peers)
{
    struct pair p = pair_connected();
    post_receives(&p.client, 0, 8);
    post_receives(&p.server, 0, 8);
    node_close(p.server.node, ABRUPT);
    expect_end(&p.client, DISCONNECTED);
    expect_flushed(p.client.receives, 0, 8);
}

TEST(reconnecting_under_traffic_carries_nothing_over)
{
    struct pair p = pair_make();
    for (int round = 0; round < 16; round++) {
        const struct close *close = &closes[round % COUNT(closes)];
        uint64_t out = (uint64_t)round * QUEUE_DEPTH, back = out + 32;
        OK(dat_ep_reset(p.client.ep));
        OK(dat_ep_reset(p.server.ep));
        post_receives(&p.server, out, 24);
        post_receives(&p.client, back, 24);
        join(&p.client, &p.server);
        post_sends(&p.client, out, 16);
        post_sends(&p.server, back, 16);
        OK(dat_ep_disconnect(closer(&p, close)->ep, close->how));
        expect_both_end(&p);

        int at_server = expect_settled(p.server.receives, out, 24);
        int at_client = expect_settled(p.client.receives, back, 24);
        const bool completes_early = is_iwarp(p.client.node);
        CHECK(expect_settled(p.client.requests, out, 16) <= at_server || completes_early);
        CHECK(expect_settled(p.server.requests, back, 16) <= at_client || completes_early);
        CHECK(at_server <= 16 && at_client <= 16);
        if (close->how == GRACEFUL)
            EQUAL(close->by_server ? at_client : at_server, 16);
        for (int i = 0; i < at_server; i++)
            expect_pattern(slot(&p.server, out + i), SLOT, out + i);
        for (int i = 0; i < at_client; i++)
            expect_pattern(slot(&p.client, back + i), SLOT, back + i);
    }
}

TEST(reconnecting_before_the_old_peer_has_noticed)
{
    require_waiting_sends();
    struct end client = end_make(client_node());
    for (int round = 0; round < 4; round++) {
        struct end server = end_make(server_node());
        join(&client, &server);
        expect_working(&client, &server);

        /* These keep knocking, and must not get into the client's next connection. */
        post_sends(&server, 0, 4);
        OK(dat_ep_disconnect(client.ep, ABRUPT));
        OK(dat_ep_reset(client.ep));
        expect_event(client.connection, DISCONNECTED);
    }
    expect_empty(client.receives);
}

TEST(unknown_flag_is_refused)
{
    struct pair p = pair_connected();
    FAILS(DAT_INVALID_PARAMETER, dat_ep_disconnect(p.client.ep, (DAT_CLOSE_FLAGS)8));
    expect_working(&p.client, &p.server);
}
