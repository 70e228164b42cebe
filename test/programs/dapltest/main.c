#include <stdio.h>
#include <stdlib.h>

#include "test/programs/dapltest/fabric.h"
#include "test/programs/dapltest/report.h"
#include "test/programs/dapltest/upstream.h"

static void run_test(struct session *session, const struct plan *plan,
                     const struct options *options)
{
    trace("running the %s test", test_name(plan->test));
    if (plan->test == TEST_TRANSACTION)
        transaction_run(session, plan);
    else if (plan->test == TEST_CONNECT)
        measure_connections(session, plan, options);
    else if (is_measurement(plan->test))
        measure_transfers(session, plan, options);
    else if (plan->test == TEST_FABRIC)
        probe_serve_as_caller(session, plan);
    else if (plan->test == TEST_PAIR)
        probe_serve_as_callee(session, plan);
    session_finish(session);
}

bool serve_client(struct session *session)
{
    struct plan plan;

    session_receive(session, &plan, sizeof plan);
    const char *fault = plan_fault(&plan);
    if (fault)
        fail("refused a test: %s", fault);
    run_test(session, &plan, NULL);
    announce_passed(plan.test);
    return plan.test == TEST_QUIT;
}

/*
 * Our server tells a probe where to call, but an earlier one of ours says that it is busy.
 * Upstream's accepts it, and would exit if it were then sent our messages.
 */
bool client_meet(struct session *session, const struct plan *plan)
{
    const struct venue *venue = session->venue;
    struct answer answer;

    for (;;) {
        uint32_t port = venue->port;

        answer = session_dial(session, port, PURPOSE_PROBE);
        if (answer.kind == ANSWER_NONE && !answer.timed_out && !venue->port_given)
            answer = session_dial(session, port = UPSTREAM_PORT, PURPOSE_PROBE);
        if (answer.kind == ANSWER_ACCEPTED)
            return false;
        if (answer.kind == ANSWER_BUSY && plan->test > TEST_CONNECT)
            fail("the server at %s is an earlier dapltest, which lacks the %s test",
                 session_server_name(session), test_name(plan->test));
        if (answer.kind == ANSWER_BUSY)
            answer.port = port;
        if (answer.port)
            break;
        session_wait_to_retry(session, &answer);
    }
    session_call(session, answer.port);
    return true;
}

static void run_with_upstream(struct session *session, const struct options *options)
{
    const char *fault = upstream_fault(options);

    trace("the server is upstream's dapltest");
    if (fault)
        upstream_give_up(session, fault);
    upstream_run_client(session, &options->plan);
    session_close(session);
}

static void run_client(const struct options *options)
{
    const struct venue *venue = &options->venue;
    struct session session;

    report_begin(options);
    if (venue->both) {
        session_start_both(&session, venue);
    } else {
        session_open(&session, venue, false);
        session_resolve(&session, venue->host);
    }
    if (session.is_server) {
        serve_client(&session);
    } else if (venue->both || client_meet(&session, &options->plan)) {
        session_send(&session, &options->plan, sizeof options->plan);
        run_test(&session, &options->plan, options);
    } else {
        run_with_upstream(&session, options);
    }
    report_end();
}

int main(int argc, char **argv)
{
    static struct options options;
    bool passed = true;

    program.name = "dapltest";
    options_parse(&options, argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (options.plan.test == TEST_SERVER)
        return server_loop(&options.venue);
    if (options.plan.test == TEST_LIMITS)
        limits_run(&options);
    else if (options.plan.test == TEST_FUNCTIONS)
        functions_run(&options);
    else if (options.plan.test == TEST_FABRIC)
        passed = fabric_run(&options);
    else
        run_client(&options);
    flush_output();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
