/* The faults that DAPL_INJECT makes for users, and the trace that DAPL_DBG_TYPE prints. */
#include "test/kit/process.h"

static void open_client_with(const char *plan)
{
    server_node();
    setenv("DAPL_INJECT", plan, 1);
    client_node();
    unsetenv("DAPL_INJECT");
}

TEST(break_ends_a_connection_every_so_many_requests)
{
    open_client_with("break=10");
    struct pair p = pair_make();
    for (int round = 0; round < 3; round++) {
        join(&p.client, &p.server);
        for (int i = 0; i < 9; i++)
            pass_message(&p.client, &p.server, i);
        expect_empty(p.client.connection);
        post_receives(&p.server, 9, 2);
        post_sends(&p.client, 9, 1);
        expect_end(&p.client, BROKEN);
        expect_loss(&p.server);
        const int sent = expect_settled(p.client.requests, 9, 1);
        CHECK(sent <= expect_settled(p.server.receives, 9, 2) || is_iwarp(p.client.node));
        OK(dat_ep_reset(p.client.ep));
        OK(dat_ep_reset(p.server.ep));
    }
}

static void connect_and_close(const struct pair *p)
{
    join(&p->client, &p->server);
    expect_working(&p->client, &p->server);
    OK(dat_ep_disconnect(p->client.ep, GRACEFUL));
    expect_end(&p->client, DISCONNECTED);
    expect_end(&p->server, DISCONNECTED);
    OK(dat_ep_reset(p->client.ep));
    OK(dat_ep_reset(p->server.ep));
}

TEST(delay_slows_the_handshake_and_breaks_nothing)
{
    open_client_with("delay=50");
    struct pair p = pair_make();
    double began = seconds_now();
    connect_and_close(&p);
    CHECK(seconds_now() - began >= 2 * 0.05);
}

static const struct inbox {
    const char *name;
    enum { BEFORE_THE_ACCEPT, AFTER_THE_ACCEPT, ON_AN_SRQ } posted;
} inboxes[] = {
    {"posted_early", BEFORE_THE_ACCEPT}, {"posted_late", AFTER_THE_ACCEPT}, {"srq", ON_AN_SRQ}};

TEST_EACH(first_message_can_be_answered_though_the_handshake_is_late, inboxes)
{
    setenv("DAPL_INJECT", "delay=100", 1);
    DAT_SRQ_HANDLE srq = row->posted == ON_AN_SRQ ? srq_make(server_node(), 1) : NULL;
    struct end client = end_make(client_node());
    struct end server = end_planned(server_node(), (struct end_plan){.srq = srq});
    if (srq)
        OK(dat_srq_post_recv(srq, 1, LOCAL(server.memory, 0, SLOT), COOKIE(0)));
    post_receives(&server, 0, row->posted == BEFORE_THE_ACCEPT);
    start_connect(&client, listener_of(server.node));
    OK(dat_cr_accept(next_request(listener_of(server.node)), server.ep, 0, NULL));
    post_receives(&server, 0, row->posted == AFTER_THE_ACCEPT);
    expect_established(&client);

    post_sends(&client, 0, 1);
    expect_received(&server, 0, 1);
    pass_message(&server, &client, 1);
    OK(dat_ep_disconnect(server.ep, GRACEFUL));
    expect_established(&server);
    expect_end(&server, DISCONNECTED);
    expect_end(&client, DISCONNECTED);
}

TEST(dropped_messages_are_made_good)
{
    open_client_with("seed=1,drop=25");
    struct pair p = pair_make();
    for (int round = 0; round < 4; round++)
        connect_and_close(&p);
}

TEST(connect_times_out_when_every_message_is_late)
{
    open_client_with("drop=100");
    struct pair p = pair_make();
    OK(connect_with(&p.client, listener_of(p.server.node), 100000, 0, NULL));
    expect_end(&p.client, DAT_CONNECTION_EVENT_TIMED_OUT);
}

TEST(malformed_plan_is_refused_and_named)
{
    static const char *const plans[] = {"brake=1", "drop=101", "fail=", "delay=-1", "seed"};
    for (int i = 0; i < COUNT(plans); i++) {
        setenv("DAPL_INJECT", plans[i], 1);
        DAT_IA_HANDLE ia;
        capture_begin();
        REFUSED(dat_ia_open(options.ia, 8, &(DAT_EVD_HANDLE){NULL}, &ia));
        CHECK(strstr(capture_end(), plans[i]));
    }
}

static char *trace_of_a_close(const char *mask)
{
    setenv("DAPL_DBG_TYPE", mask, 1);
    capture_begin();
    struct pair p = pair_make();
    connect_and_close(&p);
    node_close(client_node(), ABRUPT);
    node_close(server_node(), ABRUPT);
    return capture_end();
}

TEST(trace_tells_who_closed_a_connection_and_why)
{
    static const char *const story[] = {
        "UNCONNECTED -> CONNECTING on connect",
        "UNCONNECTED -> ACCEPTING on accept",
        "CONNECTING -> CONNECTED on established",
        "CONNECTED -> DRAINING on local graceful close",
        "on peer closed",
        ", so DISCONNECTED",
        "FLUSHING -> DISCONNECTED",
    };
    const char *trace = trace_of_a_close("0x10"), *rest = trace;
    for (int i = 0; i < COUNT(story); i++)
        if (!(rest = strstr(rest, story[i])))
            FAIL("\"%s\" is missing or out of order in:\n%.800s", story[i], trace);
    CHECK(strstr(trace, options.ia) && strstr(trace, options.peer_ia));
}

TEST(trace_of_messages_has_a_line_for_each)
{
    char *trace = trace_of_a_close("0x8");
    CHECK(!strstr(trace, "-> CONNECTED"));
    int lines = 0;
    for (const char *line; (line = strsep(&trace, "\n")) && *line; lines++)
        CHECK(strncmp(line, "dapl[", 5) == 0);

    /* At the least: a request, its answer, a close and its answer. */
    CHECK(lines >= 4);
}
