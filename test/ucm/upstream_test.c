/*
 * Our scm against upstream's, in the guest: IA is ours, and PEER_IA is upstream's provider under
 * our libdat2. Upstream's side is held only to what upstream does, so it has its own checks.
 */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "openib_ucm/scm/scm.h"
#include "openib_ucm/scm/wire.h"
#include "test/kit/process.h"
#include "test/ucm/spy.h"

static const struct role {
    const char *name;
    bool we_request;
} roles[] = {{"we_request", true}, {"upstream_requests", false}};

struct mixed {
    struct end ours, theirs;
    struct end *client, *server;
    const struct listener *listener;
};

static struct mixed *mixed_make(bool we_request)
{
    struct mixed *mixed = kit_allocate(sizeof(*mixed));
    mixed->ours = end_make(client_node());
    mixed->theirs = end_make(server_node());
    CHECK(strcmp(node_attribute(mixed->ours.node, "DAT_IB_PROVIDER_NAME"), "UCM") == 0);
    CHECK(strcmp(node_attribute(mixed->theirs.node, "DAT_IB_PROVIDER_NAME"), "SCM") == 0);
    mixed->client = we_request ? &mixed->ours : &mixed->theirs;
    mixed->server = we_request ? &mixed->theirs : &mixed->ours;
    mixed->listener = listener_of(mixed->server->node);
    return mixed;
}

static struct mixed *mixed_connected(bool we_request)
{
    struct mixed *mixed = mixed_make(we_request);
    join(mixed->client, mixed->server);
    return mixed;
}

static void expect_last_event(const struct end *end, DAT_EVENT_NUMBER number)
{
    DAT_EVENT event;
    expect_event(end->connection, number);
    EQUAL(DAT_GET_TYPE(dat_evd_wait(end->connection, 5 * MOMENT, 1, &event, &(DAT_COUNT){0})),
          DAT_TIMEOUT_EXPIRED);
}

static void expect_arrived(const struct end *end, uint64_t first, int count)
{
    for (uint64_t number = first; number < first + count; number++) {
        expect_completion(end->receives, number, DAT_DTO_SUCCESS);
        expect_pattern(slot(end, number), SLOT, number);
    }
}

/* A send, and a write and a read of several packets each. */
static void expect_traffic(const struct end *from, const struct end *to, uint64_t seed)
{
    post_receives(to, seed, 1);
    post_sends(from, seed, 1);
    expect_arrived(to, seed, 1);
    expect_completion(from->requests, seed, DAT_DTO_SUCCESS);

    const size_t half = from->memory.size / 2;
    pattern_fill(from->memory.bytes, half, seed);
    OK(dat_ep_post_rdma_write(from->ep, 1, LOCAL(from->memory, 0, half), COOKIE(0),
                              REMOTE(to->memory, 0, half), 0));
    OK(dat_ep_post_rdma_read(from->ep, 1, LOCAL(from->memory, half, half), COOKIE(1),
                             REMOTE(to->memory, 0, half), 0));
    expect_completion(from->requests, 0, DAT_DTO_SUCCESS);
    expect_completion(from->requests, 1, DAT_DTO_SUCCESS);
    expect_pattern(from->memory.bytes + half, half, seed);
}

static void expect_traffic_both_ways(const struct mixed *mixed)
{
    expect_traffic(&mixed->ours, &mixed->theirs, 1);
    expect_traffic(&mixed->theirs, &mixed->ours, 2);
}

static void *data_of(uint64_t seed)
{
    void *data = kit_allocate(SCM_DATA_MAX + 1);
    pattern_fill(data, SCM_DATA_MAX + 1, seed);
    return data;
}

static void expect_data(const DAT_EVENT *event, uint64_t seed)
{
    EQUAL(CONNECTION(*event).private_data_size, SCM_DATA_MAX);
    expect_pattern(CONNECTION(*event).private_data, SCM_DATA_MAX, seed);
}

TEST_EACH(connects_with_private_data_and_carries_traffic, roles)
{
    capture_begin();
    const struct mixed *mixed = mixed_make(row->we_request);
    OK(connect_with(mixed->client, mixed->listener, options.limit, SCM_DATA_MAX, data_of(1)));
    DAT_CR_HANDLE request = next_request(mixed->listener);
    const DAT_CR_PARAM parameters = request_parameters(request);
    expect_pattern(parameters.private_data, SCM_DATA_MAX, 1);
    CHECK(same_host(parameters.remote_ia_address_ptr, &mixed->client->node->address));
    OK(dat_cr_accept(request, mixed->server->ep, SCM_DATA_MAX, data_of(2)));
    const DAT_EVENT established = expect_established(mixed->client);
    expect_data(&established, 2);
    expect_established(mixed->server);
    expect_traffic_both_ways(mixed);
    EQUAL(strlen(capture_end()), 0);
}

TEST_EACH(burst_of_requests_is_connected_and_closed, roles)
{
    enum { BURST = 8 };
    const struct mixed *pairs[BURST];
    for (int i = 0; i < BURST; i++)
        pairs[i] = mixed_make(row->we_request);
    for (int i = 0; i < BURST; i++)
        OK(connect_with(pairs[i]->client, pairs[i]->listener, options.limit, sizeof(i), &i));
    for (int taken = 0; taken < BURST; taken++) {
        DAT_CR_HANDLE request = next_request(pairs[0]->listener);
        int i;
        memcpy(&i, request_parameters(request).private_data, sizeof(i));
        CHECK(i >= 0 && i < BURST);
        OK(dat_cr_accept(request, pairs[i]->server->ep, 0, NULL));
    }
    for (int i = 0; i < BURST; i++) {
        expect_established(pairs[i]->client);
        expect_established(pairs[i]->server);
        expect_traffic_both_ways(pairs[i]);
    }
    for (int i = 0; i < BURST; i++)
        OK(dat_ep_disconnect(pairs[i]->client->ep, ABRUPT));
    for (int i = 0; i < BURST; i++) {
        expect_event(pairs[i]->client->connection, DISCONNECTED);
        expect_event(pairs[i]->server->connection, DISCONNECTED);
    }
}

TEST_EACH(smaller_mtu_is_agreed_on, roles)
{
    setenv("DAPL_IB_MTU", "256", 1);
    row->we_request ? server_node() : client_node();
    unsetenv("DAPL_IB_MTU");
    expect_traffic_both_ways(mixed_connected(row->we_request));
}

TEST(settings_shape_our_queue_pair_as_they_do_upstreams)
{
    static const char *const settings[][2] = {
        {"DAPL_ACK_TIMER", "19"}, {"DAPL_ACK_RETRY", "5"},      {"DAPL_RNR_TIMER", "9"},
        {"DAPL_RNR_RETRY", "4"},  {"DAPL_IB_MTU", "512"},       {"DAPL_IB_SL", "3"},
        {"DAPL_TCLASS", "0x68"},  {"DAPL_GLOBAL_ROUTING", "1"}, {"DAPL_HOP_LIMIT", "9"},
    };
    for (int i = 0; i < COUNT(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
    mixed_connected(false);
    EQUAL(spy.connected, 2);
    const struct spied_qp *ours = &spy.qps[0], *theirs = &spy.qps[1];
#define SAME(field, value) (EQUAL(ours->field, value), EQUAL(theirs->field, value))
    SAME(rts.timeout, 19), SAME(rts.retry_cnt, 5), SAME(rts.rnr_retry, 4);
    SAME(rtr.min_rnr_timer, 9), SAME(rtr.path_mtu, IBV_MTU_512), SAME(rtr.ah_attr.sl, 3);
    SAME(rtr.ah_attr.is_global, 1), SAME(rtr.ah_attr.grh.hop_limit, 9);
    SAME(rtr.ah_attr.grh.traffic_class, 0x68);
}

TEST_EACH(reject_carries_its_private_data, roles)
{
    const struct mixed *mixed = mixed_make(row->we_request);
    start_connect(mixed->client, mixed->listener);
    OK(dat_cr_reject(next_request(mixed->listener), SCM_DATA_MAX, data_of(3)));
    const DAT_EVENT event =
        expect_event(mixed->client->connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
    if (row->we_request)
        expect_data(&event, 3);
    else
        expect_pattern(CONNECTION(event).private_data, SCM_DATA_MAX, 3);
}

TEST_EACH(no_listener_is_a_non_peer_reject, roles)
{
    const struct mixed *mixed = mixed_make(row->we_request);
    struct listener nobody = *mixed->listener;
    nobody.qualifier = 30123;
    start_connect(mixed->client, &nobody);
    expect_last_event(mixed->client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

static const struct closing {
    const char *name;
    bool we_request, we_close;
    DAT_CLOSE_FLAGS how;
} closings[] = {
    {"graceful_by_our_client", true, true, GRACEFUL},
    {"graceful_by_our_server", false, true, GRACEFUL},
    {"graceful_by_their_client", false, false, GRACEFUL},
    {"graceful_by_their_server", true, false, GRACEFUL},
    {"abrupt_by_our_client", true, true, ABRUPT},
    {"abrupt_by_our_server", false, true, ABRUPT},
    {"abrupt_by_their_client", false, false, ABRUPT},
    {"abrupt_by_their_server", true, false, ABRUPT},
};

TEST_EACH(close_gives_each_side_one_event, closings)
{
    const struct mixed *mixed = mixed_connected(row->we_request);
    const int descriptors = usage_now().descriptors;
    post_receives(&mixed->ours, 0, 4);
    OK(dat_ep_disconnect(row->we_close ? mixed->ours.ep : mixed->theirs.ep, row->how));
    expect_last_event(&mixed->ours, DISCONNECTED);
    expect_flushed(mixed->ours.receives, 0, 4);
    expect_last_event(&mixed->theirs, DISCONNECTED);
    AWAIT(usage_now().descriptors == descriptors - 2);
}

TEST_EACH(our_graceful_close_delivers_a_full_queue, roles)
{
    const struct mixed *mixed = mixed_connected(row->we_request);
    post_sends(&mixed->ours, 0, QUEUE_DEPTH / 2);
    OK(dat_ep_disconnect(mixed->ours.ep, GRACEFUL));
    post_receives(&mixed->theirs, 0, QUEUE_DEPTH / 2);
    expect_last_event(&mixed->ours, DISCONNECTED);
    expect_sent(&mixed->ours, 0, QUEUE_DEPTH / 2);
    expect_arrived(&mixed->theirs, 0, QUEUE_DEPTH / 2);
}

static const struct killing {
    const char *name;
    bool victim_is_ours, victim_requests;
    DAT_EVENT_NUMBER event;
} killings[] = {{"their_client", false, true, BROKEN},
                {"their_server", false, false, BROKEN},
                {"our_client", true, true, DISCONNECTED},
                {"our_server", true, false, DISCONNECTED}};

static struct end meet(struct node *node, bool requests, int channel)
{
    const struct end end = end_make(node);
    struct listener listener;
    if (requests) {
        EQUAL(read(channel, &listener, sizeof(listener)), sizeof(listener));
        start_connect(&end, &listener);
    } else {
        EQUAL(write(channel, listener_of(node), sizeof(listener)), sizeof(listener));
        OK(dat_cr_accept(next_request(listener_of(node)), end.ep, 0, NULL));
    }
    expect_established(&end);
    return end;
}

TEST_EACH(killed_peer_gives_one_event, killings)
{
    int channel[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0);
    const pid_t victim = test_fork();
    const bool is_victim = victim == 0;
    close(channel[is_victim]);
    const struct end end = meet(row->victim_is_ours == is_victim ? client_node() : server_node(),
                                row->victim_requests == is_victim, channel[!is_victim]);
    if (is_victim)
        raise(SIGKILL);
    expect_last_event(&end, row->event);
    EQUAL(waitpid(victim, NULL, 0), victim);
}

TEST(accept_after_upstream_gave_up_is_an_accept_error)
{
    const struct mixed *mixed = mixed_make(false);
    const int descriptors = usage_now().descriptors;
    OK(connect_with(mixed->client, mixed->listener, 1000000, 0, NULL));
    DAT_CR_HANDLE request = next_request(mixed->listener);
    expect_event(mixed->client->connection, DAT_CONNECTION_EVENT_TIMED_OUT);
    AWAIT(usage_now().descriptors == descriptors);
    OK(dat_cr_accept(request, mixed->ours.ep, 0, NULL));
    expect_last_event(&mixed->ours, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

TEST(answer_too_long_for_upstream_is_refused_and_can_be_shortened)
{
    const struct mixed *mixed = mixed_make(false);
    start_connect(mixed->client, mixed->listener);
    DAT_CR_HANDLE request = next_request(mixed->listener);
    FAILS(DAT_INVALID_PARAMETER,
          dat_cr_accept(request, mixed->ours.ep, SCM_DATA_MAX + 1, data_of(1)));
    FAILS(DAT_INVALID_PARAMETER, dat_cr_reject(request, SCM_DATA_MAX + 1, data_of(1)));
    accept_and_establish(request, mixed->client, mixed->server);
}

TEST(request_too_long_for_upstream_is_refused_with_the_limit)
{
    const struct mixed *mixed = mixed_make(true);
    capture_begin();
    OK(connect_with(mixed->client, mixed->listener, options.limit, SCM_DATA_MAX + 1, data_of(1)));
    expect_last_event(mixed->client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    CHECK(strstr(capture_end(), "69 bytes of private data; upstream's scm takes at most 68"));
}

/* As behind a firewall that drops UDP. There are more of them than may be tried on a guess. */
TEST(upstream_is_found_when_look_ups_meet_silence)
{
    enum { CONNECTIONS = SCM_GUESSES_MAX + 6 };
    setenv("DAPL_INJECT", "drop=100", 1);
    const struct end ours = end_make(client_node());
    struct end theirs = end_make(server_node());
    theirs.connection = evd_make(theirs.node, CONNECTIONS, DAT_EVD_CONNECTION_FLAG);
    const struct listener listener = listener_make(theirs.node, CONNECTIONS, DAT_PSP_CONSUMER_FLAG);
    for (int i = 0; i < CONNECTIONS; i++) {
        const struct end end = end_planned(ours.node, end_like(&ours));
        start_connect(&end, &listener);
    }
    for (int i = 0; i < CONNECTIONS; i++)
        OK(dat_cr_accept(next_request(&listener), end_planned(theirs.node, end_like(&theirs)).ep, 0,
                         NULL));
    for (int i = 0; i < CONNECTIONS; i++) {
        expect_event(ours.connection, ESTABLISHED);
        expect_event(theirs.connection, ESTABLISHED);
    }
}

/* MPI libraries listen on their process id. */
TEST_EACH(qualifier_beyond_16_bits_is_reached, roles)
{
    const struct mixed *mixed = mixed_make(row->we_request);
    struct listener listener = *mixed->listener;
    listener.qualifier = 3 * 65536 + 20111;
    OK(dat_psp_create(listener.node->ia, listener.qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG,
                      &listener.psp));
    start_connect(mixed->client, &listener);
    accept_and_establish(next_request(&listener), mixed->client, mixed->server);
}

TEST(qualifier_that_upstream_holds_is_in_use)
{
    const struct mixed *mixed = mixed_make(true);
    struct node *ours = mixed->ours.node;
    DAT_PSP_HANDLE psp;
    FAILS(DAT_CONN_QUAL_IN_USE,
          dat_psp_create(ours->ia, mixed->listener->qualifier, evd_make(ours, 1, DAT_EVD_CR_FLAG),
                         DAT_PSP_CONSUMER_FLAG, &psp));
}

static int stream_to(const struct listener *listener, const void *bytes, size_t size)
{
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in to;
    memcpy(&to, &listener->address, sizeof(to));
    to.sin_port = htons(scm_qualifier_port(listener->qualifier));
    CHECK(connect(fd, (struct sockaddr *)&to, sizeof(to)) == 0);
    EQUAL(write(fd, bytes, size), size);
    return fd;
}

TEST(stalled_and_foreign_streams_are_limited_and_shut_nobody_out)
{
    enum { STALLED = SCM_HALF_OPEN_MAX + 40 };
    const struct mixed *mixed = mixed_make(false);
    const int descriptors = usage_now().descriptors;
    int streams[STALLED];
    for (int i = 0; i < STALLED; i++)
        streams[i] = stream_to(mixed->listener, "", 1);
    const int foreign = stream_to(mixed->listener, "GET /\r\n", 7);
    CHECK(read(foreign, &(char){0}, 1) <= 0);
    close(foreign);
    CHECK(usage_now().descriptors <= descriptors + STALLED + SCM_HALF_OPEN_MAX);

    join(mixed->client, mixed->server);
    for (int i = 0; i < STALLED; i++)
        close(streams[i]);
    AWAIT(usage_now().descriptors == descriptors + 2);
}

TEST(upstreams_ud_endpoint_is_refused_with_the_cause)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
    attr.max_message_size = SLOT;
    const struct end theirs = end_planned(server_node(), (struct end_plan){.attr = &attr});
    capture_begin();
    start_connect(&theirs, listener_of(client_node()));
    CHECK((int)next_event(theirs.connection).event_number !=
          DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
    CHECK(strstr(capture_end(), "UD endpoints do not talk to ours"));
    expect_empty(listener_of(client_node())->evd);
}

TEST(address_of_upstreams_ucm_is_refused_with_the_cure)
{
    const struct end ours = end_make(client_node());
    const struct listener theirs = {.address = node_open("upstream-ucm")->address, .qualifier = 1};
    capture_begin();
    FAILS(DAT_INVALID_ADDRESS, connect_with(&ours, &theirs, options.limit, 0, NULL));
    CHECK(strstr(capture_end(), "upstream's ucm"));
    expect_state(&ours, DAT_EP_STATE_UNCONNECTED);
}
