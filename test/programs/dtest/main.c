#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/dtest/upstream.h"

static uint32_t first_given(uint32_t client, uint32_t server, uint32_t otherwise)
{
    return client ? client : server ? server : otherwise;
}

/* An option may be given on either side. Where they differ, the client's wins. */
static struct plan agree_on_plan(struct session *session, const struct plan *mine)
{
    struct plan theirs, plan;

    session_swap(session, mine, &theirs, sizeof theirs);
    const struct plan *client = session->is_server ? &theirs : mine;
    const struct plan *server = session->is_server ? mine : &theirs;
#define AGREE(field, otherwise) plan.field = first_given(client->field, server->field, otherwise)
    AGREE(mode, MODE_EVERYTHING);
    AGREE(one_way, false);
    AGREE(validates, false);
    AGREE(all_sizes, false);
    AGREE(size_step, 0);
    AGREE(signal_rate, DEFAULT_SIGNAL_RATE);
    AGREE(burst, plan.mode == MODE_EVERYTHING ? 10 : 1000);
    bool only_last_byte = plan.mode == MODE_WRITE_PINGPONG && !plan.validates;
    AGREE(size, plan.all_sizes ? 64 << 10 : only_last_byte ? 1 : 64);
#undef AGREE
    if (plan.mode > MODE_WRITE_PINGPONG || MAX(plan.size, plan.size_step) > MAX_TRANSFER)
        fail("the peer asked for a test that makes no sense");
    return plan;
}

static void run_with_ours(struct run *run, const struct options *options)
{
    struct session *session = &run->session;

    run->plan = agree_on_plan(session, &options->plan);
    run->shape.requests = stages_depth(&run->plan, &session->adapter);
    link_create(&run->link, &session->adapter, &run->shape);
    session_connect(session, &run->link);
    report_connected(run);

    stages_run(run);

    sleep_ms(options->venue.accept_delay_s * 1000);
    session_barrier(session);
    double began = seconds_now();
    session_disconnect(session, &run->link);
    report(run, "%-12s gracefully: %.0f us", "disconnect", (seconds_now() - began) * 1e6);
}

/* Returns whether the client is one of ours, which it then has accepted. */
static bool meet_client(struct run *run, const struct venue *venue, struct caller *caller)
{
    struct session *session = &run->session;

    session_open(session, venue, true);
    session_listen(session);
    if (!venue->port_given)
        notice_start_serving(session);
    report_listening(run);
    while (*caller = caller_await(session->requests, true),
           caller->purpose != PURPOSE_CONTROL && !is_upstream_client(caller))
        caller_refuse(caller);
    notice_stop_serving();
    session_stop_listening(session);
    if (caller->purpose == PURPOSE_CONTROL)
        session_accept(session, caller);
    return caller->purpose == PURPOSE_CONTROL;
}

static void open_for_notice(struct session *session, struct options *options,
                            const struct server_notice *notice, bool is_open)
{
    struct venue *venue = &options->venue;

    if (!notice->is_ours && !*notice->address)
        fail("the server uses upstream's ucm provider, which ours cannot reach; give it a cma or "
             "scm entry");
    if (!options->ia_given) {
        if (is_open)
            session_close(session);
        venue->ia_name = notice->ia_name;
        session_open(session, venue, false);
    }

    /* Another server of ours on that host, with another adapter, may have had the TCP port. */
    bool is_our_server = !notice->is_ours || strcmp(notice->ia_name, venue->ia_name) == 0;
    session_resolve(session, is_our_server && *notice->address ? notice->address : venue->host);
}

/*
 * Returns whether the server is one of ours, which it then has joined. Upstream's would exit at
 * our greeting, but it does not listen until its notice has been fetched. It has only one to give,
 * so an adapter that is named must open first.
 */
static bool meet_server(struct session *session, struct options *options)
{
    static struct server_notice notice;
    const struct venue *venue = &options->venue;
    bool is_open = false;

    if (options->ia_given || venue->port_given || !notice_fetch(venue->host, &notice)) {
        session_open(session, venue, false);
        session_resolve(session, venue->host);
        is_open = true;
    }
    while (is_open && (venue->port_given || !notice_fetch(venue->host, &notice))) {
        struct answer answer = session_dial(session, venue->port, PURPOSE_CONTROL);

        if (answer.kind == ANSWER_ACCEPTED) {
            session_join(session);
            return true;
        }
        session_wait_to_retry(session, &answer);
    }
    open_for_notice(session, options, &notice, is_open);
    if (notice.is_ours)
        session_call(session, venue->port);
    return notice.is_ours;
}

int main(int argc, char **argv)
{
    struct options options;
    struct run run = {0};
    struct session *session = &run.session;
    struct caller caller;
    bool is_ours = true;

    program.name = "dtest";
    options_parse(&options, argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    report_begin();
    if (options.venue.both)
        session_start_both(session, &options.venue);
    else if (options.venue.host)
        is_ours = meet_server(session, &options);
    else
        is_ours = meet_client(&run, &options.venue, &caller);

    run.quiet = options.venue.both && session->is_server;
    run.shape = (struct link_shape){.receives = 1, .segments = 1, .polls = options.polls};
    if (options.uses_cno)
        MUST(dat_cno_create, session->adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &run.shape.cno);
    if (is_ours)
        run_with_ours(&run, &options);
    else
        upstream_run(&run, &options, session->is_server ? &caller : NULL);
    if (run.shape.cno)
        MUST(dat_cno_free, run.shape.cno);
    if (is_ours)
        session_finish(session);
    else
        session_close(session);
    report_passed(&run);
    return EXIT_SUCCESS;
}
