/* A request that nobody answers holds up no call. iWARP's kernel would, until its own timeout. */
#include "test/kit/process.h"

/* Half of siw's timeout, which is the shortest. */
#define PROMPT_SECONDS 5.0

struct unanswered {
    struct end end;
    DAT_CR_HANDLE request;
    double began;
};

static struct unanswered unanswered_make(struct end_plan plan)
{
    struct unanswered u = {.end = end_planned(client_node(), plan)};
    post_receives(&u.end, 0, plan.srq ? 0 : 4);
    start_connect(&u.end, listener_of(server_node()));
    u.request = next_request(listener_of(server_node()));
    u.began = seconds_now();
    return u;
}

static void expect_prompt(double began)
{
    if (seconds_now() - began > PROMPT_SECONDS)
        FAIL("it took %.1f s", seconds_now() - began);
}

TEST(timeout_comes_in_time_and_other_connections_go_on)
{
    struct pair other = pair_connected();
    struct end end = end_make(client_node());
    struct listener deaf = listener_make(server_node(), 1, DAT_PSP_CONSUMER_FLAG);
    const double began = seconds_now();
    OK(connect_with(&end, &deaf, 100 * MOMENT, 0, NULL));
    expect_end(&end, DAT_CONNECTION_EVENT_TIMED_OUT);
    OK(dat_ep_disconnect(other.client.ep, GRACEFUL));
    expect_end(&other.client, DISCONNECTED);
    expect_prompt(began);
}

TEST(endpoint_is_used_again_and_the_late_answer_does_not_reach_it)
{
    struct unanswered u = unanswered_make((struct end_plan){0});
    OK(dat_ep_disconnect(u.end.ep, ABRUPT));
    expect_end(&u.end, DISCONNECTED);
    expect_flushed(u.end.receives, 0, 4);
    OK(dat_ep_reset(u.end.ep));
    struct end server = end_make(server_node()), late = end_make(server_node());
    join(&u.end, &server);
    expect_prompt(u.began);

    OK(dat_cr_accept(u.request, late.ep, 0, NULL));
    expect_accept_in_vain(&late);
    expect_working(&u.end, &server);
    expect_quiet(u.end.connection);
    expect_empty(u.end.receives);
}

static const struct sharing {
    const char *name;
    bool has_srq;
} sharings[] = {{"own_receives", false}, {"srq", true}};

TEST_EACH(everything_is_freed_and_the_ia_closed, sharings)
{
    const struct pair first = pair_connected();
    node_close(client_node(), ABRUPT);
    expect_loss(&first.server);
    const struct usage before = usage_now();

    DAT_SRQ_HANDLE srq = row->has_srq ? srq_make(client_node(), 4) : NULL;
    struct unanswered u = unanswered_make((struct end_plan){.srq = srq});
    end_free(&u.end);
    if (srq)
        OK(dat_srq_free(srq));
    OK(dat_pz_free(client_node()->pz));
    node_close(client_node(), GRACEFUL);
    expect_prompt(u.began);

    OK(dat_cr_reject(u.request, 0, NULL));
    expect_released(before);
}
