#include <stdio.h>
#include <stdlib.h>

#include "test/programs/dapltest/dapltest.h"
#include "test/programs/dapltest/report.h"

static void run_test(struct session *session, const struct plan *plan,
                     const struct options *options)
{
    trace("running the %s test", test_name(plan->test));
    if (plan->test == TEST_TRANSACTION)
        transaction_run(session, plan);
    else if (plan->test == TEST_CONNECT)
        measure_connections(session, plan, options);
    else if (plan->test > TEST_TRANSACTION)
        measure_transfers(session, plan, options);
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
    printf("%s test: passed\n", test_name(plan.test));
    return plan.test == TEST_QUIT;
}

static void run_client(const struct options *options)
{
    struct session session;

    session_start(&session, &options->venue);
    if (session.is_server) {
        serve_client(&session);
        return;
    }
    session_send(&session, &options->plan, sizeof options->plan);
    report_begin(options);
    run_test(&session, &options->plan, options);
    report_end();
}

int main(int argc, char **argv)
{
    static struct options options;

    program.name = "dapltest";
    options_parse(&options, argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (options.plan.test == TEST_SERVER)
        return server_loop(&options.venue);
    if (options.plan.test == TEST_LIMITS)
        limits_run(&options);
    else
        run_client(&options);
    flush_output();
    return EXIT_SUCCESS;
}
