/*
 * One pair, seen from its three processes. The client asks one host's server to call the other's.
 * The caller then leads four short tests, and answers with the figures or with why it failed.
 */
#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

#include "test/programs/dapltest/fabric.h"
#include "test/programs/dapltest/upstream.h"

enum { RUNS = 5, CHECKED_WRITES = 2, PINGS_PER_WRITE = 4, PING_BYTES = 8 };
/* The caller may wait its time limit for each of several steps before it can answer. */
enum { TIME_LIMITS_PER_ANSWER = 6 };

/* Control messages are made of words, so their text has a word for each character. */
struct errand {
    uint32_t port, port_given, timeout_s;
    uint32_t address[ADDRESS_BYTES];
};

struct outcome {
    uint32_t passed, connect_ns, latency_ns, kb_per_second[2];
    uint32_t reason[REASON_BYTES];
};

static void widen(uint32_t *words, size_t count, const char *text)
{
    for (size_t i = 0; i + 1 < count && text[i]; i++)
        words[i] = (unsigned char)text[i];
}

static void narrow(char *text, size_t size, const uint32_t *words)
{
    size_t length = 0;

    for (; length + 1 < size && words[length]; length++)
        text[length] = words[length] < 0x80 && isprint((int)words[length]) ? words[length] : '?';
    text[length] = '\0';
}

static uint32_t thousandths(double value)
{
    return MAX(1, MIN(value * 1000, UINT32_MAX));
}

static void call(struct session *session, const struct plan *plan)
{
    if (!client_meet(session, plan))
        upstream_give_up(session, "it lacks the fabric test");
    session_send(session, plan, sizeof *plan);
}

/* The two servers */

static struct summary measure(struct session *session, struct plan plan, enum test test, bool leads)
{
    plan.test = test;
    return measure_best(session, &plan, leads, plan.validates && test == TEST_BANDWIDTH ? 1 : RUNS);
}

static void measure_pair(struct session *session, const struct plan *plan, struct outcome *outcome)
{
    struct plan checked = *plan, pings = *plan;
    bool is_caller = !session->is_server;
    uint32_t bytes = op_bytes(&plan->ops[0]);

    /* Writes that are read back, so the data goes both ways. */
    checked.validates = true;
    checked.iterations = checked.window = CHECKED_WRITES;
    measure(session, checked, TEST_BANDWIDTH, is_caller);
    outcome->connect_ns = thousandths(session->connect_seconds * 1e6);

    pings.validates = true;
    pings.iterations = MIN((uint64_t)plan->iterations * PINGS_PER_WRITE, UINT32_MAX);
    pings.ops[0] =
        (struct op){.transfer = TRANSFER_SEND, .segment_size = PING_BYTES, .segments = 1};
    outcome->latency_ns = thousandths(measure(session, pings, TEST_LATENCY, is_caller).min_us);

    for (unsigned way = 0; way < 2; way++) {
        bool leads = is_caller == (way == 0);
        struct summary best = measure(session, *plan, TEST_BANDWIDTH, leads);
        uint32_t mine = leads ? thousandths(bytes / best.mean_us) : 0, theirs;

        session_swap(session, &mine, &theirs, sizeof mine);
        outcome->kb_per_second[way] = leads ? mine : theirs;
    }
}

void probe_serve_as_callee(struct session *session, const struct plan *plan)
{
    measure_pair(session, plan, &(struct outcome){0});
}

static struct session *to_client;

static void tell_client(const char *reason)
{
    struct outcome outcome = {0};

    note("%s", reason);
    widen(outcome.reason, REASON_BYTES, reason);
    session_send(to_client, &outcome, sizeof outcome);
}

void probe_serve_as_caller(struct session *session, const struct plan *plan)
{
    struct outcome outcome = {.passed = true};
    struct venue venue = *session->venue;
    struct plan pair = *plan;
    char address[ADDRESS_BYTES];
    struct session to_callee;
    struct errand errand;

    session_receive(session, &errand, sizeof errand);
    narrow(address, sizeof address, errand.address);
    if (*address) {
        unsigned own_timeout_s = program.timeout_s;

        venue.port = errand.port;
        venue.port_given = errand.port_given;
        pair.test = TEST_PAIR;
        to_client = session;
        program.on_failure = tell_client;
        program.timeout_s = MAX(1, MIN(errand.timeout_s, MAX_TIMEOUT_S));
        session_open(&to_callee, &venue, false);
        session_resolve(&to_callee, address);
        call(&to_callee, &pair);
        measure_pair(&to_callee, &pair, &outcome);
        session_finish(&to_callee);
        program.on_failure = NULL;
        program.timeout_s = own_timeout_s;
    }
    session_send(session, &outcome, sizeof outcome);
}

/* The client */

static struct probe *own_probe;

static void keep_reason(const char *reason)
{
    snprintf(own_probe->reason, REASON_BYTES, "%s", reason);
}

void probe_run(struct probe *probe, const struct options *options)
{
    const struct venue *venue = &options->venue;
    struct errand errand = {venue->port, venue->port_given, program.timeout_s, {0}};
    struct outcome outcome;
    struct session session;

    own_probe = probe;
    program.on_failure = keep_reason;
    session_open(&session, venue, false);
    session_resolve(&session,
                    *probe->caller->address ? probe->caller->address : probe->caller->name);
    snprintf(probe->address, ADDRESS_BYTES, "%.*s", ADDRESS_BYTES - 1,
             session_server_name(&session));
    call(&session, &options->plan);
    if (probe->callee)
        widen(errand.address, ADDRESS_BYTES, probe->callee->address);
    session_send(&session, &errand, sizeof errand);
    program.timeout_s = MIN(program.timeout_s * TIME_LIMITS_PER_ANSWER, MAX_TIMEOUT_S);
    session_receive(&session, &outcome, sizeof outcome);
    if (!outcome.passed) {
        narrow(probe->reason, REASON_BYTES, outcome.reason);
        _Exit(EXIT_FAILURE);
    }
    session_finish(&session);
    probe->figures = (struct figures){
        MAX(1, outcome.connect_ns) / 1e3,
        MAX(1, outcome.latency_ns) / 1e3,
        {MAX(1, outcome.kb_per_second[0]) / 1e3, MAX(1, outcome.kb_per_second[1]) / 1e3}};
    probe->passed = true;
    _Exit(EXIT_SUCCESS);
}
