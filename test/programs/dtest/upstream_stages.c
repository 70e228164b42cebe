/*
 * The test as upstream's dtest runs it. Each side describes its buffer in a message, and repeats
 * that message to end a stage. The client closes abruptly as soon as it has the server's last
 * word, so the server never waits for that to complete.
 */
#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/common/pattern.h"
#include "test/programs/dtest/upstream.h"

/* It needs the headers above. */
#include <dat2/dat_ib_extensions.h>

enum { GREETING_BYTES = 48, DESCRIPTIONS = 3, READS = 4, MESSAGES = 100 };
enum { LAST_WRITE_DATA = 0x7777, PING = 0x55, PONG = 0xaa };
/* Upstream's writes notes to itself in the first bytes of its buffers, even while they are sent. */
enum { SCRATCH_BYTES = 64 };
/* How long upstream's allows itself, between the reads and the messages, to post receives. */
enum { POSTING_MS = 1000 };

struct exchange {
    struct run *run;
    struct link *link;
    bool is_server;
    struct region descriptions; /* the peer's three, then ours */
    struct region source, sink;
    DAT_RMR_TRIPLET peer_sink;
};

/* Connecting. The private data counts up from 1, and comes back counting from 2. */

static void count_from(uint8_t first, uint8_t *greeting)
{
    for (unsigned i = 0; i < GREETING_BYTES; i++)
        greeting[i] = first + i;
}

bool is_upstream_client(const struct caller *caller)
{
    uint8_t greeting[GREETING_BYTES];

    count_from(1, greeting);
    return caller->size >= sizeof greeting && memcmp(caller->data, greeting, sizeof greeting) == 0;
}

static DAT_LMR_TRIPLET description(const struct exchange *exchange, size_t number)
{
    return region_part(&exchange->descriptions, number * sizeof(DAT_RMR_TRIPLET),
                       sizeof(DAT_RMR_TRIPLET));
}

static void create_link(struct exchange *exchange)
{
    link_create(exchange->link, &exchange->run->session.adapter, &exchange->run->shape);
    for (unsigned i = 0; i < DESCRIPTIONS; i++) {
        DAT_LMR_TRIPLET inbox = description(exchange, i);

        link_post_receive(exchange->link, 1, &inbox);
    }
}

static void accept_client(struct exchange *exchange, const struct caller *caller)
{
    struct session *session = &exchange->run->session;
    uint8_t greeting[GREETING_BYTES];

    count_from(2, greeting);
    create_link(exchange);
    sleep_ms(session->venue->accept_delay_s * 1000);
    double began = seconds_now();
    MUST(dat_cr_accept, caller->request, exchange->link->ep, sizeof greeting, greeting);
    expect_event(exchange->link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    session->connect_seconds = seconds_now() - began;
}

/* The server starts to listen only after it has handed out its address. */
static void call_server(struct exchange *exchange)
{
    struct session *session = &exchange->run->session;
    uint8_t greeting[GREETING_BYTES];

    count_from(1, greeting);
    for (;;) {
        create_link(exchange);
        double began = seconds_now();
        dial_with(exchange->link->ep, &session->server.any, session->server.port,
                  DAT_QOS_BEST_EFFORT, greeting, sizeof greeting);
        struct answer answer = answer_await(exchange->link->connection);
        session->connect_seconds = seconds_now() - began;
        if (answer.kind == ANSWER_ACCEPTED)
            return;
        link_free(exchange->link);
        session_wait_to_retry(session, &answer);
    }
}

static void send_description(struct exchange *exchange)
{
    DAT_LMR_TRIPLET outbox = description(exchange, DESCRIPTIONS);

    link_drain(exchange->link, 0);
    link_post(exchange->link, TRANSFER_SEND, 1, &outbox, NULL);
}

/* The peer's size wins, since it cannot follow ours. */
static void swap_descriptions(struct exchange *exchange)
{
    DAT_RMR_TRIPLET *all = (DAT_RMR_TRIPLET *)exchange->descriptions.bytes;
    const struct adapter *adapter = &exchange->run->session.adapter;
    struct plan *plan = &exchange->run->plan;

    link_await_messages(exchange->link, 1);
    uint32_t size = be32toh(all[0].segment_length);
    if (size == 0 || size > MAX_TRANSFER)
        fail("the peer has a buffer of %u bytes", size);
    if (plan->size && plan->size != size)
        note("using the peer's size of %u bytes, not %u", size, plan->size);
    plan->size = size;
    exchange->peer_sink =
        (DAT_RMR_TRIPLET){be64toh(all[0].virtual_address), size, be32toh(all[0].rmr_context)};

    /* With -a, upstream's goes on to the power of two above its size. */
    size_t room = SCRATCH_BYTES + (plan->all_sizes ? 2 : 1) * (size_t)size;
    region_create(&exchange->source, adapter, room);
    region_create(&exchange->sink, adapter, room);
    all[DESCRIPTIONS] = (DAT_RMR_TRIPLET){htobe64((uintptr_t)exchange->sink.bytes), htobe32(size),
                                          htobe32(exchange->sink.rmr_context)};
    send_description(exchange);
}

/* A stream of writes, and reads of what they left */

/* Upstream's prints these. */
static void label(uint8_t *bytes, bool by_server, const char *operation)
{
    snprintf((char *)bytes, SCRATCH_BYTES, "%s RDMA %s data...", by_server ? "server" : "client",
             operation);
}

static size_t bytes_after_scratch(const struct plan *plan)
{
    return plan->size - MIN(plan->size, SCRATCH_BYTES);
}

static void check_writes(const struct exchange *exchange)
{
    enum { LASTING_FROM = 18, LABEL_END = 25 }; /* the label's start is reused early */
    const uint8_t *sink = exchange->sink.bytes;
    uint32_t size = exchange->run->plan.size;
    uint8_t wanted[SCRATCH_BYTES];

    label(wanted, !exchange->is_server, "write");
    for (size_t at = LASTING_FROM; at < MIN(LABEL_END, size - 1); at++)
        pattern_check_filled(sink, at, at + 1, wanted[at], "an RDMA write");
    pattern_check_filled(sink, SCRATCH_BYTES, size - 1, 'b', "an RDMA write");
}

/* With -w, the last write carries immediate data, and so takes a receive. */
static void post_writes(struct exchange *exchange, bool ends_with_immediate)
{
    struct run *run = exchange->run;
    DAT_LMR_TRIPLET local = region_part(&exchange->source, 0, run->plan.size);

    run->plan.burst -= ends_with_immediate;
    post_burst(run, TRANSFER_WRITE, &exchange->source, exchange->peer_sink, 1);
    run->plan.burst += ends_with_immediate;
    if (!ends_with_immediate)
        return;

    DAT_DTO_COOKIE cookie = {.as_64 = ++exchange->link->posted};
    DAT_RETURN status =
        dat_ib_post_rdma_write_immed(exchange->link->ep, 1, &local, cookie, &exchange->peer_sink,
                                     LAST_WRITE_DATA, DAT_COMPLETION_DEFAULT_FLAG);
    if (status != DAT_SUCCESS)
        fail_call("dat_ib_post_rdma_write_immed", status);
}

static void stream_writes(struct exchange *exchange)
{
    struct run *run = exchange->run;
    const struct plan *plan = &run->plan;
    bool writes = !plan->one_way || !exchange->is_server;
    bool is_written = !plan->one_way || exchange->is_server;
    bool uses_immediate = plan->mode == MODE_WRITE_STREAM && plan->burst > 0 &&
                          run->session.adapter.attr.extension_supported == DAT_EXTENSION_IB;
    unsigned before_end = 1 + (uses_immediate && is_written);

    label(exchange->source.bytes, exchange->is_server, "write");
    pattern_fill(exchange->source.bytes + SCRATCH_BYTES, bytes_after_scratch(plan), 0);
    double began = seconds_now();
    if (writes)
        post_writes(exchange, uses_immediate);
    exchange->link->patient = !writes; /* the peer's stream may be long */
    link_await_messages(exchange->link, before_end + exchange->is_server);
    send_description(exchange);
    link_await_messages(exchange->link, before_end + 1);
    exchange->link->patient = false;
    double seconds = seconds_now() - began;

    if (plan->burst == 0)
        return;
    if (is_written)
        check_writes(exchange);
    report_stream(run, TRANSFER_WRITE, seconds);
}

static void read_back(struct exchange *exchange)
{
    struct run *run = exchange->run;
    struct plan *plan = &run->plan;
    uint8_t *bytes = exchange->source.bytes;
    bool has_written = plan->burst > 0 && (!plan->one_way || !exchange->is_server);

    label(exchange->sink.bytes, exchange->is_server, "read");
    memset(bytes, 0, plan->size);
    plan->burst = READS;
    plan->one_way = false;
    double began = seconds_now();
    post_burst(run, TRANSFER_READ, &exchange->source, exchange->peer_sink, 1);
    double seconds = seconds_now() - began;

    if (has_written)
        pattern_check(bytes + SCRATCH_BYTES, bytes_after_scratch(plan), 0,
                      "an RDMA write, read back");
    else
        pattern_check_filled(bytes, SCRATCH_BYTES, plan->size, 'a', "an RDMA read");
    report_stream(run, TRANSFER_READ, seconds);
}

/* Ping-pong. Of a message, upstream's sets only the first byte. */

static void exchange_messages(struct exchange *exchange)
{
    struct link *link = exchange->link;
    uint32_t size = exchange->run->plan.size;
    DAT_LMR_TRIPLET out = region_part(&exchange->source, 0, size);
    DAT_LMR_TRIPLET in = region_part(&exchange->sink, 0, size);
    double began = 0;

    link_post_receive(link, 1, &in);
    send_description(exchange);
    link_await_messages(link, DESCRIPTIONS);
    link_drain(link, 0);
    if (!exchange->is_server)
        sleep_ms(POSTING_MS);
    exchange->source.bytes[0] = exchange->is_server ? PONG : PING;
    for (unsigned turn = 0; turn < 2 * MESSAGES; turn++) {
        if (turn % 2 == exchange->is_server) {
            began = began ? began : seconds_now();
            link_drain(link, 0);
            link_post(link, TRANSFER_SEND, 1, &out, NULL);
        } else {
            link_await_messages(link, link->posted_receives);
            pattern_check_filled(exchange->sink.bytes, 0, 1, exchange->is_server ? PING : PONG,
                                 "a send");
            exchange->sink.bytes[0] = 0;
            link_post_receive(link, 1, &in);
        }
    }
    link_check_received(link, DESCRIPTIONS * sizeof(DAT_RMR_TRIPLET) + (uint64_t)MESSAGES * size);
    report_messages(exchange->run, MESSAGES, seconds_now() - began);
}

/* With -D the client fills four rounds in five with these, and the server sends each round back. */
static const uint8_t fillings[] = {0x00, 0xff, 0x55, 0xaa};

static void write_round(struct exchange *exchange, uint32_t size, uint32_t round)
{
    uint8_t *source = exchange->source.bytes;
    DAT_LMR_TRIPLET local = region_part(&exchange->source, 0, size);
    DAT_RMR_TRIPLET remote = remote_part(exchange->peer_sink, 0, size);
    unsigned filling = round % (COUNT_OF(fillings) + 1);

    link_drain(exchange->link, 0);
    if (exchange->run->plan.validates && exchange->is_server)
        memcpy(source, exchange->sink.bytes, size);
    else if (exchange->run->plan.validates)
        memset(source, filling < COUNT_OF(fillings) ? fillings[filling] : pattern_mark(round),
               size);
    source[size - 1] = round + 1;
    link_post(exchange->link, TRANSFER_WRITE, 1, &local, &remote);
}

static void await_round(struct exchange *exchange, uint32_t size, uint32_t round)
{
    static const char what[] = "an RDMA write whose last byte has arrived";
    const uint8_t *sink = exchange->sink.bytes;
    unsigned filling = round % (COUNT_OF(fillings) + 1);

    link_poll_on(exchange->link, &sink[size - 1], round + 1);
    if (exchange->run->plan.validates && !exchange->is_server)
        pattern_check_filled(sink, 0, size - 1, exchange->source.bytes[0], what);
    else if (exchange->run->plan.validates && filling < COUNT_OF(fillings))
        pattern_check_filled(sink, 0, size - 1, fillings[filling], what);
}

static void exchange_writes(struct exchange *exchange, uint32_t size)
{
    double began = seconds_now();

    for (uint32_t round = 0; round < exchange->run->plan.burst; round++) {
        if (exchange->is_server)
            await_round(exchange, size, round);
        write_round(exchange, size, round);
        if (!exchange->is_server)
            await_round(exchange, size, round);
    }
    if (exchange->run->plan.burst > 0)
        report_writes(exchange->run, size, seconds_now() - began);
}

/* With -a or -i, each size comes with the sizes on either side of it. */
static void exchange_writes_of_each_size(struct exchange *exchange)
{
    const struct plan *plan = &exchange->run->plan;
    uint32_t step = plan->size_step;

    if (!plan->all_sizes) {
        exchange_writes(exchange, plan->size);
        return;
    }
    for (uint64_t size = step ? step : 1; step ? size <= plan->size : size / 2 < plan->size;
         size += step ? step : size) {
        if (size > 4)
            exchange_writes(exchange, size - 1);
        exchange_writes(exchange, size);
        if (size > 1 && size < plan->size)
            exchange_writes(exchange, size + 1);
    }
}

void upstream_run(struct run *run, const struct options *options, const struct caller *caller)
{
    struct session *session = &run->session;
    struct exchange exchange = {.run = run, .link = &run->link, .is_server = session->is_server};
    struct plan *plan = &run->plan;

    note("the peer is upstream's dtest, which needs the same options on both sides");
    *plan = options->plan;
    plan->burst = options->upstream_burst;
    plan->signal_rate = plan->signal_rate ? plan->signal_rate : DEFAULT_SIGNAL_RATE;
    run->shape.requests = stages_depth(plan, &session->adapter);
    run->shape.receives = DESCRIPTIONS;
    region_create(&exchange.descriptions, &session->adapter,
                  (DESCRIPTIONS + 1) * sizeof(DAT_RMR_TRIPLET));
    if (caller)
        accept_client(&exchange, caller);
    else
        call_server(&exchange);
    report_connected(run);
    swap_descriptions(&exchange);

    if (plan->mode == MODE_WRITE_PINGPONG)
        exchange_writes_of_each_size(&exchange);
    else
        stream_writes(&exchange);
    if (plan->mode == MODE_EVERYTHING) {
        read_back(&exchange);
        exchange_messages(&exchange);
    }
    session_disconnect(session, &run->link);
    region_free(&exchange.source);
    region_free(&exchange.sink);
    region_free(&exchange.descriptions);
}
