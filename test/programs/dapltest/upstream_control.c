/* Every message is padded to 8192 bytes, and its numbers are little-endian. */
#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "test/programs/dapltest/transaction.h"
#include "test/programs/dapltest/upstream.h"

enum { VERSION = 6, MESSAGE_BYTES = 8192, NAME_BYTES = 256, SERVER_CLOSE_US = 1000000 };
enum { WIRE_TRANSACTION = 1, WIRE_PERFORMANCE = 2, WIRE_QUIT = 4 };
enum { WIRE_READ, WIRE_WRITE, WIRE_SEND };
enum message { CLIENT_INFO, COMMAND, SERVER_INFO, MESSAGES };

struct client_info {
    uint32_t version, is_little_endian, test, threads;
};

struct server_info {
    uint32_t version, is_little_endian, first_port;
};

struct transaction_command {
    uint32_t version, is_little_endian;
    char server[NAME_BYTES];
    uint32_t iterations, threads, endpoints, uses_cno, uses_rsps, debugs, validates, polls;
    uint32_t port[2];
    char ia_name[NAME_BYTES];
    uint32_t qos, op_count; /* with the sync operations */
    struct wire_op {
        uint32_t by_server, transfer, segments, segment_size, reaped_late;
    } ops[MAX_OPS];
};

struct performance_command {
    uint32_t version, is_little_endian;
    char server[NAME_BYTES], ia_name[NAME_BYTES];
    uint32_t qos, debugs, polls, iterations, window, transfer, segment_size, segments;
};

static const uint32_t wire_transfers[TRANSFER_KINDS] = {
    [TRANSFER_SEND] = WIRE_SEND, [TRANSFER_WRITE] = WIRE_WRITE, [TRANSFER_READ] = WIRE_READ};

/* One client at a time. */
static struct region messages;

static void *message(enum message which)
{
    return messages.bytes + (size_t)which * MESSAGE_BYTES;
}

static void post_receive(struct link *link, enum message which)
{
    DAT_LMR_TRIPLET part = region_part(&messages, (size_t)which * MESSAGE_BYTES, MESSAGE_BYTES);

    link_post_receive(link, 1, &part);
}

static void post_send(struct link *link, enum message which)
{
    DAT_LMR_TRIPLET part = region_part(&messages, (size_t)which * MESSAGE_BYTES, MESSAGE_BYTES);

    link_drain(link, 0);
    link_post(link, TRANSFER_SEND, 1, &part, NULL);
}

/* Upstream's sends memory keys in an order that is wrong between hosts of the two kinds. */
static void check_peer(uint32_t version, uint32_t is_little_endian)
{
    if (le32toh(version) != VERSION)
        fail("the peer speaks version %u of upstream's protocol, not %d", le32toh(version),
             VERSION);
    if (!is_little_endian || BYTE_ORDER != LITTLE_ENDIAN)
        fail("upstream's protocol is spoken only between little-endian hosts");
}

/* The client */

const char *upstream_fault(const struct options *options)
{
    const struct plan *plan = &options->plan;

    if (plan->test == TEST_QUIT)
        return NULL;
    if (plan->test == TEST_TRANSACTION)
        return plan->validates && plan->op_count > MAX_OPS - SYNC_OPS
                   ? "with -V it takes at most 97 operations"
                   : NULL;
    if (plan->test != TEST_PERFORMANCE)
        return "it runs only the tests T, P and Q";
    if (plan->validates || plan->target != TARGET_IDLE || options->size_count > 1 ||
        plan->ops[0].transfer == TRANSFER_SEND)
        return "its -T P has no SR, -V, --target or sweep of sizes";
    return NULL;
}

static void write_transaction(struct transaction_command *command, const struct plan *plan)
{
    *command = (struct transaction_command){
        .version = VERSION,
        .is_little_endian = true,
        .iterations = plan->iterations,
        .threads = plan->threads,
        .endpoints = plan->endpoints,
        .uses_rsps = plan->uses_rsps,
        .validates = plan->validates,
        .polls = plan->polls,
    };
    for (const struct op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        command->ops[command->op_count++] =
            (struct wire_op){op->by_server, wire_transfers[op->transfer], op->segments,
                             op->segment_size, op->reaped_late};
    for (unsigned i = 0; plan->validates && i < SYNC_OPS; i++)
        command->ops[command->op_count++] =
            (struct wire_op){i % 2 == 0, WIRE_SEND, 1, UPSTREAM_SYNC_BYTES, false};
}

static void write_performance(struct performance_command *command, const struct plan *plan)
{
    *command = (struct performance_command){
        .version = VERSION,
        .is_little_endian = true,
        .polls = plan->polls,
        .iterations = plan->iterations,
        .window = plan->window,
        .transfer = wire_transfers[plan->ops[0].transfer],
        .segment_size = plan->ops[0].segment_size,
        .segments = plan->ops[0].segments,
    };
}

/* Returns the first port. */
static uint32_t ask_for_test(struct session *session, const struct plan *plan)
{
    struct link *control = &session->control;
    struct client_info info = {VERSION, true, WIRE_QUIT, 0};

    check_peer(htole32(VERSION), true);
    region_create(&messages, &session->adapter, (size_t)MESSAGES * MESSAGE_BYTES);
    if (plan->test == TEST_TRANSACTION) {
        info = (struct client_info){VERSION, true, WIRE_TRANSACTION, plan->threads};
        write_transaction(message(COMMAND), plan);
    } else if (plan->test == TEST_PERFORMANCE) {
        info = (struct client_info){VERSION, true, WIRE_PERFORMANCE, 1};
        write_performance(message(COMMAND), plan);
    }
    memcpy(message(CLIENT_INFO), &info, sizeof info);
    post_receive(control, SERVER_INFO);
    post_send(control, CLIENT_INFO);
    post_send(control, COMMAND);

    /* The server runs one -T P at a time, and exits if we leave before it has answered. */
    control->patient = true;
    link_await_messages(control, 1);

    struct server_info answer = *(struct server_info *)message(SERVER_INFO);
    check_peer(answer.version, answer.is_little_endian);
    return answer.first_port;
}

/*
 * The server closes first: our close could overtake the acknowledgement of its answer, which it
 * would report as an error. But told to quit, it stays until its other tests have ended.
 */
static void end_control(struct link *control)
{
    DAT_EVENT event;

    if (dat_evd_wait(control->connection, SERVER_CLOSE_US, 1, &event, &(DAT_COUNT){0}) ==
        DAT_SUCCESS)
        return;
    MUST(dat_ep_disconnect, control->ep, DAT_CLOSE_ABRUPT_FLAG);
    await_event(control->connection, false, "the control connection to close");
}

void upstream_run_client(struct session *session, const struct plan *plan)
{
    upstream_run(session, plan, ask_for_test(session, plan), NULL);
    end_control(&session->control);
    region_free(&messages);
}

void upstream_give_up(struct session *session, const char *reason)
{
    static const struct plan empty = {
        .test = TEST_TRANSACTION, .threads = 1, .endpoints = 1, .validates = true};

    upstream_run_client(session, &empty);
    fail("the server at %s is upstream's dapltest: %s", session_server_name(session), reason);
}

/* The server */

/* It has no private data, which InfiniBand pads with zeros. */
bool is_upstream_client(const struct caller *caller)
{
    for (size_t i = 0; i < caller->size; i++)
        if (caller->data[i] != 0)
            return false;
    return true;
}

static struct op read_op(const struct wire_op *wire)
{
    struct op op = {.by_server = wire->by_server != 0,
                    .segment_size = wire->segments ? wire->segment_size : 0,
                    .segments = wire->segments ? wire->segments : 1,
                    .reaped_late = wire->reaped_late != 0};

    while (op.transfer < TRANSFER_KINDS && wire_transfers[op.transfer] != wire->transfer)
        op.transfer++;
    return op;
}

static void read_transaction(const struct transaction_command *command, struct plan *plan)
{
    plan->test = TEST_TRANSACTION;
    plan->iterations = command->iterations;
    plan->threads = command->threads;
    plan->endpoints = command->endpoints;
    plan->uses_rsps = command->uses_rsps != 0;
    plan->validates = command->validates != 0;
    plan->polls = command->polls != 0;
    plan->op_count = command->op_count - (plan->validates ? SYNC_OPS : 0);
    for (unsigned i = 0; i < plan->op_count && i < MAX_OPS; i++)
        plan->ops[i] = read_op(&command->ops[i]);
}

static void read_performance(const struct performance_command *command, struct plan *plan)
{
    plan->test = TEST_PERFORMANCE;
    plan->op_count = 1;
    plan->ops[0] = read_op(&(struct wire_op){.transfer = command->transfer,
                                             .segments = command->segments,
                                             .segment_size = command->segment_size});
}

void upstream_hear(struct session *session, const struct caller *caller, struct plan *plan)
{
    struct link *control = &session->control;

    region_create(&messages, &session->adapter, (size_t)MESSAGES * MESSAGE_BYTES);
    post_receive(control, CLIENT_INFO);
    post_receive(control, COMMAND);
    MUST(dat_cr_accept, caller->request, control->ep, 0, NULL);
    expect_event(control->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    link_await_messages(control, control->posted_receives);

    const struct client_info *info = message(CLIENT_INFO);
    check_peer(info->version, info->is_little_endian);
    *plan = (struct plan){.test = info->test == WIRE_QUIT ? TEST_QUIT : TEST_KINDS, .window = 1};
    if (info->test == WIRE_TRANSACTION)
        read_transaction(message(COMMAND), plan);
    else if (info->test == WIRE_PERFORMANCE)
        read_performance(message(COMMAND), plan);
}

void upstream_answer(struct session *session, uint32_t first_port)
{
    struct link *control = &session->control;
    DAT_EVENT flushed;

    *(struct server_info *)message(SERVER_INFO) = (struct server_info){VERSION, true, first_port};
    post_send(control, SERVER_INFO);
    /* The send is not waited for: a client that asked us to quit may close first. */
    MUST(dat_ep_disconnect, control->ep, DAT_CLOSE_GRACEFUL_FLAG);
    await_event(control->connection, false, "the client to disconnect");
    while (dat_evd_dequeue(control->completions, &flushed) == DAT_SUCCESS)
        continue;
    control->completed = control->posted;
    MUST(dat_ep_reset, control->ep);
    region_free(&messages);
}
