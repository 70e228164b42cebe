/* Chosen stories, in the simulator. Its invariants hold throughout, and its time is not real. */
#include <string.h>

#include "test/kit/stderr.h"
#include "test/ucm/scenario.h"
#include "test/ucm/unit.h"

#define MOMENT (10 * DAPL_MSEC)
#define MINUTE (60 * DAPL_SEC)
#define assert_ended(side, event) ck_assert_str_eq(dapl_ep_cause_name((side)->cause), #event)

enum { QUALIFIER = 5000 };

static struct sim_world world;
static struct sim_node *server, *client;
static unsigned to_lose[UCM_TYPES];
static struct ucm_message last_sent[UCM_TYPES];

static bool loses(struct sim_node *sender, const struct ucm_message *message)
{
    (void)sender;
    last_sent[message->type] = *message;
    return to_lose[message->type] && to_lose[message->type]--;
}

static void accept_now(struct sim_node *node, void *side, uint64_t unused)
{
    (void)node;
    (void)unused;
    sim_accept(side);
}

static void accept_soon(struct sim_side *side)
{
    sim_later(side->node, 0, accept_now, side, 0);
}

static void begin(unsigned nodes, unsigned hosts)
{
    world.on_request = accept_soon;
    world.loses = loses;
    sim_start(&world, nodes, hosts);
    server = &world.nodes[0];
    client = &world.nodes[1];
    sim_listen(server, QUALIFIER, UINT32_MAX);
}

static struct sim_side *start_connect(struct sim_node *from)
{
    struct sim_side *side = sim_connect(from, server, QUALIFIER, DAPL_NEVER, false);
    sim_run(&world, MOMENT);
    return side;
}

static struct sim_side *connect_pair(void)
{
    struct sim_side *side = start_connect(client);
    ck_assert_int_eq(side->state, DAPL_EP_CONNECTED);
    return side;
}

static void deliver(struct sim_node *to, const struct ucm_message *message)
{
    uint8_t bytes[UCM_MESSAGE_MAX];
    sim_deliver(to, to == server ? client : server, bytes, ucm_message_encode(message, bytes));
}

START_TEST(a_lifetime_takes_five_messages_and_one_look_up_serves_many)
{
    begin(2, 2);
    for (int i = 0; i < 10; i++) {
        sim_end(connect_pair(), DAPL_ON_GRACEFUL_CLOSE);
        sim_run(&world, MOMENT);
    }
    ck_assert_int_eq(world.packets, 2 + 10 * 5);
    ck_assert_int_eq(server->engine.time_wait_count, 0);
    sim_finish(&world);
}

START_TEST(read_depths_and_mtus_are_negotiated_down)
{
    begin(2, 2);
    client->limits = (struct ucm_qp){.mtu = 5, .reads_in = 2, .reads_out = 16};
    server->limits = (struct ucm_qp){.mtu = 3, .reads_in = 4, .reads_out = 8};
    const struct sim_side *side = connect_pair();
    const struct ucm_terms *ours = &side->terms, *theirs = &side->partner->terms;
    ck_assert(ours->mtu == 3 && ours->reads_out == 4 && ours->reads_in == 2);
    ck_assert(theirs->mtu == 3 && theirs->reads_out == 2 && theirs->reads_in == 4);
    sim_finish(&world);
}

START_TEST(a_dreq_for_a_freed_endpoint_gets_the_drep_that_was_lost)
{
    begin(2, 2);
    struct sim_side *side = connect_pair();
    to_lose[UCM_DREP] = 2;
    sim_end(side, DAPL_ON_GRACEFUL_CLOSE);
    sim_run(&world, MOMENT);
    ck_assert_int_eq(side->state, DAPL_EP_CLOSING);
    assert_ended(side->partner, DISCONNECTED);
    sim_run(&world, DAPL_SEC);
    assert_ended(side, DISCONNECTED);
    ck_assert(client->sent[UCM_DREQ] == 3 && server->sent[UCM_DREP] == 3);
    sim_finish(&world);
}

START_TEST(a_close_with_no_drep_ends_at_its_timeout)
{
    begin(2, 2);
    struct sim_side *side = connect_pair();
    to_lose[UCM_DREP] = UINT32_MAX;
    sim_end(side, DAPL_ON_GRACEFUL_CLOSE);
    sim_run(&world, 11 * DAPL_SEC);
    assert_ended(side, DISCONNECTED);
    ck_assert_int_eq(client->sent[UCM_DREQ], server->sent[UCM_DREP]);
    to_lose[UCM_DREP] = 0;
    sim_finish(&world);
}

START_TEST(crossing_dreqs_each_get_a_drep)
{
    begin(2, 2);
    struct sim_side *side = connect_pair();
    sim_end(side, DAPL_ON_GRACEFUL_CLOSE);
    sim_end(side->partner, DAPL_ON_GRACEFUL_CLOSE);
    sim_run(&world, MOMENT);
    assert_ended(side, DISCONNECTED);
    assert_ended(side->partner, DISCONNECTED);
    ck_assert(client->sent[UCM_DREP] == 1 && server->sent[UCM_DREP] == 1);
    sim_finish(&world);
}

START_TEST(a_fault_is_a_fault_on_both_sides)
{
    begin(2, 2);
    struct sim_side *side = connect_pair();
    sim_end(side, DAPL_ON_DTO_FAILED);
    sim_run(&world, MOMENT);
    assert_ended(side->partner, BROKEN);
    sim_finish(&world);
}

START_TEST(a_dreq_in_place_of_the_rtu_establishes_and_then_closes)
{
    begin(2, 2);
    to_lose[UCM_RTU] = 1;
    struct sim_side *side = connect_pair();
    sim_end(side, DAPL_ON_ABRUPT_CLOSE);
    sim_run(&world, MOMENT);
    ck_assert_int_eq(side->partner->established, 1);
    assert_ended(side->partner, DISCONNECTED);
    sim_finish(&world);
}

START_TEST(a_dreq_makes_up_for_the_rtus_before_it_but_not_for_a_cancelled_request)
{
    begin(2, 2);
    to_lose[UCM_REP] = to_lose[UCM_REJ] = 1;
    struct sim_side *cancelled = start_connect(client);
    sim_end(cancelled, DAPL_ON_ABRUPT_CLOSE);
    struct sim_side *closed = connect_pair();
    to_lose[UCM_RTU] = 1;
    const struct sim_side *unconfirmed = connect_pair();
    sim_end(closed, DAPL_ON_ABRUPT_CLOSE);
    sim_run(&world, MOMENT);
    ck_assert_int_eq(unconfirmed->partner->state, DAPL_EP_CONNECTED);
    ck_assert_int_eq(cancelled->acceptors->state, DAPL_EP_ACCEPTING);
    sim_finish(&world);
}

START_TEST(a_late_copy_of_a_req_is_not_a_new_request)
{
    begin(2, 2);
    sim_end(connect_pair(), DAPL_ON_GRACEFUL_CLOSE);
    sim_run(&world, 50 * DAPL_SEC);
    deliver(server, &last_sent[UCM_REQ]);
    ck_assert_int_eq(world.side_count, 2);
    ck_assert_int_eq(server->counters[DCNT_IA_CM_ERR_REQ_DUP], 1);
    sim_finish(&world);
}

START_TEST(a_reused_qp_number_exposes_the_stale_connection)
{
    world.timing = sim_default_timing();
    world.timing.keepalive_time = 0;
    begin(2, 2);
    const struct sim_side *stale = connect_pair();
    sim_kill(client);
    sim_boot(client);
    const struct sim_side *fresh;
    do {
        ck_assert_int_eq(stale->partner->state, DAPL_EP_CONNECTED);
        sim_end_all(client);
        fresh = connect_pair();
    } while (fresh->qp.number != stale->qp.number);
    assert_ended(stale->partner, BROKEN);
    ck_assert_int_eq(fresh->partner->state, DAPL_EP_CONNECTED);
    sim_finish(&world);
}

START_TEST(a_qualifier_is_followed_to_its_new_process)
{
    begin(3, 1);
    connect_pair();
    sim_unlisten(server);
    server = &world.nodes[2];
    sim_listen(server, QUALIFIER, 1);
    ck_assert_ptr_eq(connect_pair()->partner->node, server);

    world.weather.no_icmp = true;
    sim_kill(server);
    sim_boot(server);
    sim_listen(server, QUALIFIER, 1);
    const struct sim_side *side = start_connect(client);
    sim_run(&world, DAPL_SEC);
    ck_assert_int_eq(side->state, DAPL_EP_CONNECTED);
    sim_finish(&world);
}

START_TEST(no_listener_is_a_refusal_and_a_silent_host_is_unreachable)
{
    begin(2, 2);
    sim_unlisten(server);
    assert_ended(start_connect(client), NON_PEER_REJECTED);
    sim_cut(server, 10 * MINUTE);
    const struct sim_side *side = start_connect(client);
    sim_run(&world, 2 * MINUTE);
    ck_assert_int_eq(side->state, DAPL_EP_CONNECTING);
    sim_run(&world, 2 * MINUTE);
    assert_ended(side, UNREACHABLE);
    sim_finish(&world);
}

START_TEST(a_killed_peer_is_noticed_within_five_seconds)
{
    begin(2, 2);
    for (uint64_t idle = 0; idle < 3 * DAPL_SEC; idle += 70 * DAPL_MSEC) {
        const struct sim_side *side = connect_pair();
        sim_run(&world, idle);
        sim_kill(client);
        sim_run(&world, 5 * DAPL_SEC);
        assert_ended(side->partner, BROKEN);
        sim_boot(client);
    }
    sim_finish(&world);
}

START_TEST(without_icmp_the_adapter_finds_a_dead_peer_on_every_connection)
{
    world.weather.no_icmp = true;
    begin(2, 2);
    for (int i = 0; i < 100; i++)
        connect_pair();
    sim_kill(client);
    sim_run(&world, 25 * DAPL_SEC);
    ck_assert(dapl_list_is_empty(&server->sides));
    sim_finish(&world);
}

START_TEST(a_stopped_peer_is_kept_in_every_phase)
{
    begin(3, 3);
    const struct sim_side *open = connect_pair();
    sim_stop(server, 2 * MINUTE);
    const struct sim_side *asking = start_connect(client);
    const struct sim_side *looking = start_connect(&world.nodes[2]);
    sim_run(&world, 3 * MINUTE);
    ck_assert_int_eq(asking->state, DAPL_EP_CONNECTED);
    ck_assert_int_eq(looking->state, DAPL_EP_CONNECTED);
    sim_stop(server, 60 * MINUTE);
    sim_run(&world, 61 * MINUTE);
    ck_assert_int_eq(open->state, DAPL_EP_CONNECTED);
    ck_assert_int_gt(client->probes, 0);
    sim_finish(&world);
}

START_TEST(a_consumer_may_take_an_hour_to_accept)
{
    begin(2, 2);
    world.on_request = NULL;
    const struct sim_side *side = start_connect(client);
    sim_run(&world, 60 * MINUTE);
    sim_accept(side->acceptors);
    sim_run(&world, MOMENT);
    ck_assert_int_eq(side->state, DAPL_EP_CONNECTED);
    sim_finish(&world);
}

static uint64_t keep_alives_in_a_minute(void)
{
    const uint64_t before = server->sent[UCM_PING] + server->sent[UCM_PONG] + server->probes;
    sim_run(&world, MINUTE);
    return server->sent[UCM_PING] + server->sent[UCM_PONG] + server->probes - before;
}

START_TEST(keep_alives_are_capped_however_many_peers_there_are)
{
    enum { PEERS = 2000, CAP = 2 * UCM_PINGS_PER_SECOND * 60 + 2 };
    begin(PEERS + 1, 100);
    for (int i = 1; i <= PEERS; i++)
        sim_connect(&world.nodes[i], server, QUALIFIER, DAPL_NEVER, false);
    sim_run(&world, 2 * MINUTE);
    for (int minute = 0; minute < 5; minute++)
        ck_assert_int_le(keep_alives_in_a_minute(), CAP);
    for (int i = 1; i <= PEERS; i++)
        sim_stop(&world.nodes[i], 6 * MINUTE);
    for (int minute = 0; minute < 5; minute++)
        ck_assert_int_le(keep_alives_in_a_minute(), CAP);
    ck_assert_int_gt(server->probes, PEERS);
    sim_finish(&world);
}

START_TEST(keep_alives_do_not_grow_with_the_connections_to_one_peer)
{
    begin(2, 2);
    for (int i = 0; i < 500; i++)
        connect_pair();
    ck_assert_int_le(keep_alives_in_a_minute(), 2 * 60 + 2);
    sim_finish(&world);
}

START_TEST(bad_datagrams_are_counted_and_dropped)
{
    begin(2, 2);
    connect_pair();
    struct ucm_message request = last_sent[UCM_REQ];
    request.id = request.floor = 99;
    uint8_t good[4096] = {0}, bad[sizeof(good)];
    const size_t size = ucm_message_encode(&request, good);
    const uint64_t packets = world.packets;

    uint64_t sent = 0;
    for (size_t wrong = 0; wrong <= sizeof(good); wrong++)
        if (wrong != size && ++sent)
            sim_deliver(server, client, good, wrong);
    /* The magic, version, type, sender's part, reason, size, addressee, id, QP number and MTU. */
    static const size_t fields[] = {0, 1, 2, 3, 4, 5, 23, 24, 40, 49};
    for (size_t i = 0; i < DAPL_COUNT_OF(fields); i++, sent++) {
        memcpy(bad, good, size);
        bad[fields[i]] ^= 0xff;
        sim_deliver(server, client, bad, size);
    }
    sim_deliver(server, server, good, size); /* from a QP that is not the client's */
    sim_deliver_lookup(server, client, good, UCM_LOOKUP_SIZE);
    sim_deliver_lookup(server, client, client->last_question, UCM_LOOKUP_SIZE - 1);

    ck_assert_int_eq(server->counters[DCNT_IA_CM_ERR_UNEXPECTED], sent + 3);
    ck_assert(world.packets == packets && world.side_count == 2);
    sim_finish(&world);
}

static void hear_another_version(bool as_lookup, size_t size)
{
    begin(2, 2);
    uint8_t bytes[UCM_MESSAGE_MAX + 1] = {0};
    ucm_lookup_encode(&(struct ucm_lookup){.type = UCM_WHO_LISTENS}, bytes);
    divert_stderr();
    sim_deliver(server, client, bytes, size);
    ck_assert_str_eq(stderr_text(), "");

    bytes[1] = UCM_VERSION + 1;
    for (int i = 0; i < 2; i++)
        if (as_lookup)
            sim_deliver_lookup(server, client, bytes, size);
        else
            sim_deliver(server, client, bytes, size);
    const char *message = strstr(stderr_text(), "another version");
    ck_assert(message && !strstr(message + 1, "another version"));
    ck_assert_int_eq(server->counters[DCNT_IA_CM_ERR_UNEXPECTED], 3);
    sim_finish(&world);
}

START_TEST(a_shorter_look_up_of_another_version_is_reported_once)
{
    hear_another_version(true, 2);
}

START_TEST(a_longer_message_of_another_version_is_reported_once)
{
    hear_another_version(false, UCM_MESSAGE_MAX + 1);
}

START_TEST(a_listener_on_another_subnet_is_unreachable_at_once)
{
    begin(2, 2);
    server->engine.self.place.fabric = client->engine.self.place.fabric = UCM_INFINIBAND;
    server->engine.self.place.gid.s6_addr[7] ^= 1;
    world.disturbed = true;
    divert_stderr();
    assert_ended(start_connect(client), UNREACHABLE);
    ck_assert(strstr(stderr_text(), "another InfiniBand subnet"));
    ck_assert_int_eq(client->sent[UCM_REQ], 0);
    sim_finish(&world);
}

static size_t flood(struct ucm_message request, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        request.from = i % 2 ? sim_below(&world, UINT64_MAX) : 1;
        request.id = 1 + sim_below(&world, INT64_MAX);
        deliver(server, &request);
        sim_run(&world, DAPL_USEC);
    }
    return sim_memory();
}

START_TEST(a_flood_of_requests_takes_bounded_memory)
{
    world.forged = true;
    begin(2, 2);
    const struct sim_side *open = connect_pair();
    world.on_request = NULL;
    server->backlog = 8;
    struct ucm_message request = last_sent[UCM_REQ];
    for (int heard = 0; heard < 2; heard++) {
        request.qualifier = QUALIFIER + !heard;
        const size_t full = flood(request, 5 * UCM_WAITING_MAX);
        ck_assert_int_le(flood(request, 5 * UCM_WAITING_MAX), full + full / 100);
        ck_assert_int_le(full, 40 << 20);
    }
    ck_assert_int_eq(server->engine.waiting, UCM_WAITING_MAX);
    ck_assert_int_eq(open->state, DAPL_EP_CONNECTED);
    sim_finish(&world);
}

START_TEST(a_storm_of_4096_ranks_costs_four_times_one_of_1024)
{
    const struct sim_storm_cost small = sim_storm(1, 1024), large = sim_storm(1, 4096);
    ck_assert_int_le(large.packets, small.packets * 4 * 115 / 100);
    ck_assert_int_le(large.memory, small.memory * 4 * 115 / 100);
    ck_assert_int_le(large.duration, small.duration * 4 * 115 / 100);
}

START_TEST(upstreams_settings_set_the_retries)
{
    world.timing = ucm_timing_from(&(struct dapl_settings){.ucm_rep_time = 8000,
                                                           .ucm_rtu_time = DAPL_AUTOMATIC,
                                                           .ucm_drep_time = DAPL_AUTOMATIC,
                                                           .ucm_retry = 2,
                                                           .ucm_dreq_retry = 4,
                                                           .ucm_wait_time = 600000});
    world.weather.no_icmp = true;
    begin(2, 2);
    struct sim_side *open = connect_pair();
    sim_cut(server, 10 * MINUTE);
    sim_end(open, DAPL_ON_ABRUPT_CLOSE);
    const struct sim_side *side = start_connect(client);
    sim_run(&world, 7900 * DAPL_MSEC);
    ck_assert_int_eq(client->sent[UCM_REQ], 1 + 1);
    sim_run(&world, 2 * MINUTE);
    assert_ended(side, UNREACHABLE);
    ck_assert(client->sent[UCM_REQ] == 1 + 3 && client->sent[UCM_DREQ] == 5);
    sim_finish(&world);
}

void add_protocol_tests(Suite *suite)
{
    add_test(suite, a_lifetime_takes_five_messages_and_one_look_up_serves_many);
    add_test(suite, read_depths_and_mtus_are_negotiated_down);
    add_test(suite, a_dreq_for_a_freed_endpoint_gets_the_drep_that_was_lost);
    add_test(suite, a_close_with_no_drep_ends_at_its_timeout);
    add_test(suite, crossing_dreqs_each_get_a_drep);
    add_test(suite, a_fault_is_a_fault_on_both_sides);
    add_test(suite, a_dreq_in_place_of_the_rtu_establishes_and_then_closes);
    add_test(suite, a_dreq_makes_up_for_the_rtus_before_it_but_not_for_a_cancelled_request);
    add_test(suite, a_late_copy_of_a_req_is_not_a_new_request);
    add_test(suite, a_reused_qp_number_exposes_the_stale_connection);
    add_test(suite, a_qualifier_is_followed_to_its_new_process);
    add_test(suite, no_listener_is_a_refusal_and_a_silent_host_is_unreachable);
    add_test(suite, a_killed_peer_is_noticed_within_five_seconds);
    add_test(suite, without_icmp_the_adapter_finds_a_dead_peer_on_every_connection);
    add_test(suite, a_stopped_peer_is_kept_in_every_phase);
    add_test(suite, a_consumer_may_take_an_hour_to_accept);
    add_test(suite, keep_alives_are_capped_however_many_peers_there_are);
    add_test(suite, keep_alives_do_not_grow_with_the_connections_to_one_peer);
    add_test(suite, bad_datagrams_are_counted_and_dropped);
    add_test(suite, a_shorter_look_up_of_another_version_is_reported_once);
    add_test(suite, a_longer_message_of_another_version_is_reported_once);
    add_test(suite, a_listener_on_another_subnet_is_unreachable_at_once);
    add_test(suite, a_flood_of_requests_takes_bounded_memory);
    add_test(suite, a_storm_of_4096_ranks_costs_four_times_one_of_1024);
    add_test(suite, upstreams_settings_set_the_retries);
}
