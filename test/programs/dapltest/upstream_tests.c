/*
 * The connections of upstream's transaction and performance tests. Its side closes abruptly once
 * it has the last message, so ours leaves the closing to it, and never waits for that send.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/dapltest/report.h"
#include "test/programs/dapltest/transaction.h"
#include "test/programs/dapltest/upstream.h"

struct wire_buffer {
    uint32_t key;
    uint64_t address;
} __attribute__((packed));

enum { BUFFERS_BYTES = MAX_OPS * sizeof(struct wire_buffer), GO_BYTES = 64 };
/* Offsets in the extra bytes of a transaction's endpoint. */
enum { BUFFERS_OUT = 0, BUFFERS_IN = BUFFERS_BYTES, GO_OUT = 2 * BUFFERS_BYTES };
enum { GO_IN = GO_OUT + GO_BYTES, EXTRA_BYTES = GO_IN + GO_BYTES };
enum { PORTS_TO_TRY = 4096, SEGMENT_ALIGNMENT = 256 };

/* Upstream's server warns if a transaction's connect has other private data. */
static const char greeting[] = "DAPL and RDMA rule! Test 4321.";

/* Connections */

struct ports {
    struct session *session;
    struct link **links; /* one for each port */
    DAT_HANDLE *points;
    unsigned count;
    uint32_t first;
    bool are_reserved;
};

static void free_points(struct ports *ports, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (ports->are_reserved)
            MUST(dat_rsp_free, ports->points[i]);
        else
            MUST(dat_psp_free, ports->points[i]);
}

/* On the first run of ports that is free. */
static void listen_on_ports(struct ports *ports)
{
    struct session *session = ports->session;

    ports->first = session->server.port + 1;
    for (unsigned made = 0; made < ports->count;) {
        DAT_EP_HANDLE ep = ports->are_reserved ? ports->links[made]->ep : DAT_HANDLE_NULL;
        DAT_RETURN status = service_point_create(&session->adapter, ports->first + made, ep,
                                                 session->requests, &ports->points[made]);

        if (status == DAT_SUCCESS) {
            made++;
            continue;
        }
        if (DAT_GET_TYPE(status) != DAT_CONN_QUAL_IN_USE ||
            ports->first > session->server.port + PORTS_TO_TRY)
            fail("cannot listen on %u ports in a row: %s", ports->count, status_name(status));
        free_points(ports, made);
        ports->first += made + 1;
        made = 0;
    }
}

/* Returns the number of the link that is now connected. A client's threads call in any order. */
static unsigned connect_next(struct ports *ports, unsigned done)
{
    struct session *session = ports->session;
    unsigned number = done;

    if (session->is_server) {
        struct caller caller;

        while ((caller = caller_await(session->requests, false)).purpose != PURPOSE_UNKNOWN)
            caller_refuse(&caller);
        number = caller.port - ports->first;
        if (number >= ports->count)
            fail("a client called on a port that is not its test's");
        MUST(dat_cr_accept, caller.request,
             ports->are_reserved ? DAT_HANDLE_NULL : ports->links[number]->ep, 0, NULL);
    } else {
        dial_with(ports->links[number]->ep, &session->server.any, ports->first + number,
                  session->venue->qos, greeting, strlen(greeting));
    }
    expect_event(ports->links[number]->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    return number;
}

static void open_ports(struct ports *ports, void (*on_listening)(uint32_t first_port))
{
    ports->points = allocate(ports->count, sizeof *ports->points);
    if (ports->session->is_server) {
        listen_on_ports(ports);
        on_listening(ports->first);
    }
}

static void close_ports(struct ports *ports)
{
    free_points(ports, ports->session->is_server ? ports->count : 0);
    free(ports->points);
}

static void post_message(struct link *link, const struct region *region, size_t offset,
                         uint32_t size)
{
    DAT_LMR_TRIPLET part = region_part(region, offset, size);

    link_drain(link, 0);
    link_post(link, TRANSFER_SEND, 1, &part, NULL);
}

static void post_inbox(struct link *link, const struct region *region, size_t offset, uint32_t size)
{
    DAT_LMR_TRIPLET part = region_part(region, offset, size);

    link_post_receive(link, 1, &part);
}

/* The transaction test. The sides swap their buffers, and say "go" before it and after it. */

static void post_go_inbox(const struct transaction *transaction, struct endpoint *endpoint)
{
    post_inbox(&endpoint->link, &endpoint->region, transaction->extra_offset + GO_IN, GO_BYTES);
}

static void swap_buffers(const struct transaction *transaction, struct endpoint *endpoint)
{
    uint8_t *extra = endpoint->region.bytes + transaction->extra_offset;
    struct wire_buffer *mine = (void *)(extra + BUFFERS_OUT),
                       *theirs = (void *)(extra + BUFFERS_IN);
    unsigned count = transaction->plan->op_count;

    for (unsigned i = 0; i < count; i++)
        mine[i] =
            (struct wire_buffer){endpoint->region.rmr_context,
                                 (uintptr_t)endpoint->region.bytes + transaction->steps[i].offset};
    /* The client speaks first. */
    link_await_messages(&endpoint->link, transaction->is_server);
    post_message(&endpoint->link, &endpoint->region, transaction->extra_offset + BUFFERS_OUT,
                 BUFFERS_BYTES);
    link_await_messages(&endpoint->link, ++endpoint->messages_read);
    for (unsigned i = 0; i < count; i++)
        endpoint->targets[i] = (DAT_RMR_TRIPLET){theirs[i].address, 0, theirs[i].key};
}

/* The server says it on every endpoint, and then the client does. */
static void say_go(struct transaction *transaction)
{
    for (unsigned turn = 0; turn < 2; turn++)
        for (unsigned i = 0; i < transaction->endpoint_count; i++) {
            struct endpoint *endpoint = &transaction->endpoints[i];

            if (turn == !transaction->is_server)
                post_message(&endpoint->link, &endpoint->region, transaction->extra_offset + GO_OUT,
                             GO_BYTES);
            else
                link_await_messages(&endpoint->link, ++endpoint->messages_read);
        }
}

static void run_transaction(struct ports *ports, const struct plan *plan,
                            void (*on_listening)(uint32_t first_port))
{
    static const struct dialect dialect = {
        .server_syncs_first = true,
        .sync_bytes = UPSTREAM_SYNC_BYTES,
        .target_alignment = SEGMENT_ALIGNMENT,
        .fills_with_iteration = true,
        .extra_receives = 3,
        .extra_bytes = EXTRA_BYTES,
        .before_last_iteration = post_go_inbox,
    };
    struct transaction *transaction = transaction_create(ports->session, plan, dialect);
    struct endpoint *first = transaction->endpoints, *end = first + transaction->endpoint_count;

    ports->count = transaction->endpoint_count;
    ports->links = allocate(ports->count, sizeof(struct link *));
    for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
        ports->links[endpoint->number] = &endpoint->link;
        post_inbox(&endpoint->link, &endpoint->region, transaction->extra_offset + BUFFERS_IN,
                   BUFFERS_BYTES);
        post_go_inbox(transaction, endpoint);
        transaction_post_receives(transaction, endpoint);
        if (plan->iterations == 0)
            post_go_inbox(transaction, endpoint);
    }
    open_ports(ports, on_listening);
    for (unsigned done = 0; done < ports->count; done++)
        swap_buffers(transaction, &first[connect_next(ports, done)]);
    close_ports(ports);
    free(ports->links);

    say_go(transaction);
    transaction_work(transaction);
    say_go(transaction);
    for (struct endpoint *endpoint = first; endpoint < end; endpoint++) {
        link_check_received(&endpoint->link, BUFFERS_BYTES + 2 * GO_BYTES +
                                                 plan->iterations * transaction->bytes_received);
        link_await_close(&endpoint->link);
    }
    transaction_report(transaction);
    transaction_free(transaction);
}

/* The performance test. The server sends its buffer, and the client a message when it is done. */

static void stream(struct link *link, const struct plan *plan, const struct region *data,
                   const struct wire_buffer *target, unsigned window)
{
    const struct op *op = &plan->ops[0];
    DAT_RMR_TRIPLET remote = {target->address, op_bytes(op), target->key};
    DAT_LMR_TRIPLET local[MAX_SEGMENTS];
    struct stats *stats = allocate(1, sizeof *stats);
    struct host_load load = host_load_now();

    for (unsigned i = 0; i < op->segments; i++)
        local[i] = region_part(data, (size_t)i * op->segment_size, op->segment_size);
    progress_start("operations", &stats->count, plan->iterations);
    stats_resume(stats);
    for (uint32_t posted = 0, done = 0; done < plan->iterations; done++) {
        for (; posted < plan->iterations && posted - done < window; posted++)
            link_post(link, op->transfer, op->segments, local, &remote);
        link_drain(link, posted - done - 1);
        stats_lap(stats);
    }
    stats_pause(stats);
    progress_stop();

    struct result result = {.operation = transfer_names[op->transfer],
                            .target = target_names[TARGET_IDLE],
                            .bytes = op_bytes(op),
                            .window = window,
                            .times = stats_summary(stats, 1)};
    free(stats);
    report_result(&result);
    if (report_is_table())
        print_performance(plan, &result, load, link, local, &remote);
}

static void run_performance(struct ports *ports, const struct plan *plan,
                            void (*on_listening)(uint32_t first_port))
{
    enum {
        INBOX = 0,
        OUTBOX = sizeof(struct wire_buffer),
        MESSAGE_BYTES = sizeof(struct wire_buffer)
    };
    const struct adapter *adapter = &ports->session->adapter;
    unsigned deepest = MIN(adapter->attr.max_dto_per_ep, adapter->attr.max_evd_qlen - 1);
    struct link_shape shape = {.requests = MIN(plan->window, deepest),
                               .receives = 1,
                               .segments = plan->ops[0].segments,
                               .polls = plan->polls};
    struct link link, *links[] = {&link};
    struct region data, messages;

    region_create(&data, adapter, op_bytes(&plan->ops[0]));
    region_create(&messages, adapter, 2 * MESSAGE_BYTES);
    link_create(&link, adapter, &shape);
    post_inbox(&link, &messages, INBOX, MESSAGE_BYTES);
    struct ports one = {ports->session, links, .count = 1, .first = ports->first};
    open_ports(&one, on_listening);
    connect_next(&one, 0);
    close_ports(&one);

    if (ports->session->is_server) {
        *(struct wire_buffer *)(messages.bytes + OUTBOX) =
            (struct wire_buffer){data.rmr_context, (uintptr_t)data.bytes};
        post_message(&link, &messages, OUTBOX, MESSAGE_BYTES);
        link.patient = true;
        link_await_messages(&link, 1);
    } else {
        link_await_messages(&link, 1);
        stream(&link, plan, &data, (struct wire_buffer *)(messages.bytes + INBOX), shape.requests);
        post_message(&link, &messages, OUTBOX, MESSAGE_BYTES);
    }
    link_await_close(&link);
    region_free(&data);
    region_free(&messages);
}

void upstream_run(struct session *session, const struct plan *plan, uint32_t first_port,
                  void (*on_listening)(uint32_t first_port))
{
    struct ports ports = {.session = session, .first = first_port, .are_reserved = plan->uses_rsps};

    if (plan->test == TEST_TRANSACTION)
        run_transaction(&ports, plan, on_listening);
    else if (plan->test == TEST_PERFORMANCE)
        run_performance(&ports, plan, on_listening);
}
