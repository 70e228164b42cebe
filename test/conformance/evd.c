/* Event dispatchers: waiting, thresholds, mixed streams, resizing and overflow. */
#include "test/kit/process.h"

#include <signal.h>

static DAT_EVD_PARAM evd_parameters(DAT_EVD_HANDLE evd)
{
    DAT_EVD_PARAM parameters;
    OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &parameters));
    return parameters;
}

static void expect_software_events(DAT_EVD_HANDLE evd, int first, int count)
{
    for (int i = first; i < first + count; i++)
        EQUAL(expect_event(evd, DAT_SOFTWARE_EVENT).event_data.software_event_data.pointer, i);
}

/* An EVD and a way to make events arrive on it. Providers treat the two kinds differently. */
static const struct stream {
    const char *name;
    bool receives;
} streams[] = {{"software", false}, {"receives", true}};

struct source {
    DAT_EVD_HANDLE evd;
    struct pair pair;
    int made;
};

static struct source source_make(const struct stream *stream)
{
    if (!stream->receives)
        return (struct source){.evd = evd_make(client_node(), QUEUE_DEPTH, DAT_EVD_SOFTWARE_FLAG)};
    struct pair p = pair_connected();
    post_receives(&p.server, 0, QUEUE_DEPTH);
    return (struct source){.evd = p.server.receives, .pair = p};
}

static void produce(struct source *source, int count)
{
    for (; count > 0; count--, source->made++) {
        if (source->pair.client.ep) {
            post_sends(&source->pair.client, source->made, 1);
            expect_sent(&source->pair.client, source->made, 1);
            await_arrival(&source->pair.client);
        } else {
            OK(post_software_event(source->evd, source->made));
        }
    }
}

static uint64_t number_of(DAT_EVENT event)
{
    return event.event_number == DAT_SOFTWARE_EVENT
               ? (uintptr_t)event.event_data.software_event_data.pointer
               : DTO(event).user_cookie.as_64;
}

TEST(create_and_query)
{
    struct node *node = client_node();
    DAT_EVD_FLAGS flags = DAT_EVD_CR_FLAG | DAT_EVD_DTO_FLAG;
    DAT_EVD_HANDLE evd = evd_make(node, 5, flags);
    DAT_EVD_PARAM got = evd_parameters(evd);
    EQUAL(got.ia_handle, node->ia);
    CHECK(got.evd_qlen >= 5);
    EQUAL(got.evd_flags, flags);
    EQUAL(got.cno_handle, DAT_HANDLE_NULL);
    EQUAL(got.evd_state & 0xf, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE);
    OK(dat_evd_disable(evd));
    OK(dat_evd_set_unwaitable(evd));
    EQUAL(evd_parameters(evd).evd_state & 0xf, DAT_EVD_STATE_DISABLED | DAT_EVD_STATE_UNWAITABLE);
    OK(dat_evd_free(evd_make(node, 1, DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG)));
}

TEST(bad_arguments_are_refused)
{
    struct node *node = client_node();
    DAT_EVD_HANDLE evd;
    DAT_COUNT too_long = node->attr.max_evd_qlen + 1, more;
    FAILS(DAT_INVALID_PARAMETER, dat_evd_create(node->ia, 0, NULL, DAT_EVD_DTO_FLAG, &evd));
    REFUSED(dat_evd_create(node->ia, too_long, NULL, DAT_EVD_DTO_FLAG, &evd));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_create(node->ia, 1, NULL, (DAT_EVD_FLAGS)0x4000, &evd));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_create(node->ia, 1, NULL, DAT_EVD_DTO_FLAG, NULL));

    DAT_EVENT event = {.event_number = DAT_DTO_COMPLETION_EVENT};
    evd = evd_make(node, 4, DAT_EVD_SOFTWARE_FLAG);
    FAILS(DAT_INVALID_PARAMETER, dat_evd_post_se(evd, &event));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_post_se(evd, NULL));
    REFUSED(post_software_event(evd_make(node, 4, DAT_EVD_DTO_FLAG), 0));
    OK(post_software_event(evd, 1));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_wait(evd, 0, 0, &event, &more));
    FAILS(DAT_INVALID_PARAMETER,
          dat_evd_wait(evd, 0, evd_parameters(evd).evd_qlen + 1, &event, &more));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_wait(evd, 0, 1, NULL, &more));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_wait(evd, 0, 1, &event, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_dequeue(evd, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_query(evd, DAT_EVD_FIELD_ALL, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_evd_resize(evd, 0));
    REFUSED(dat_evd_resize(evd, too_long));
    expect_software_events(evd, 1, 1);
}

TEST(software_events_fill_the_queue_and_no_more)
{
    DAT_EVD_HANDLE evd = evd_make(client_node(), 5, DAT_EVD_SOFTWARE_FLAG);
    int length = evd_parameters(evd).evd_qlen;
    for (int i = 0; i < length; i++)
        OK(post_software_event(evd, i));
    FAILS(DAT_QUEUE_FULL, post_software_event(evd, length));
    expect_software_events(evd, 0, length);
    expect_empty(evd);
    expect_empty(client_node()->async);
}

TEST_EACH(timeout_lasts_its_time_and_removes_nothing, streams)
{
    struct source source = source_make(row);
    DAT_EVENT event;
    DAT_COUNT more = -1;
    FAILS(DAT_TIMEOUT_EXPIRED, dat_evd_wait(source.evd, 0, 1, &event, &more));
    EQUAL(more, 0);

    produce(&source, 2);
    double began = seconds_now();
    FAILS(DAT_TIMEOUT_EXPIRED, dat_evd_wait(source.evd, 20900, 3, &event, &more));
    CHECK(seconds_now() - began >= 0.0209);
    EQUAL(more, 2);
    OK(dat_evd_wait(source.evd, 0, 2, &event, &more));
    EQUAL(number_of(event), 0);
    EQUAL(more, 1);
}

TEST_EACH(threshold_wakes_the_waiter_and_takes_one_event, streams)
{
    struct source source = source_make(row);
    struct waiter *waiter = wait_on_evd(source.evd, 3);
    produce(&source, 2);
    expect_still_waiting(waiter);
    produce(&source, 1);
    OK(waiter_result(waiter));
    EQUAL(number_of(waiter->event), 0);
    EQUAL(waiter->more, 2);
    EQUAL(number_of(poll_event(source.evd)), 1);
}

TEST_EACH(waiter_owns_the_evd, streams)
{
    struct source source = source_make(row);
    struct waiter *waiter = wait_on_evd(source.evd, 1);
    DAT_EVENT event;
    FAILS(DAT_INVALID_STATE, dat_evd_wait(source.evd, 0, 1, &event, &(DAT_COUNT){0}));
    FAILS(DAT_INVALID_STATE, dat_evd_dequeue(source.evd, &event));
    produce(&source, 1);
    OK(waiter_result(waiter));
    expect_empty(source.evd);
}

TEST_EACH(unwaitable_releases_the_waiter_and_allows_dequeue, streams)
{
    struct source source = source_make(row);
    struct waiter *waiter = wait_on_evd(source.evd, 1);
    OK(dat_evd_set_unwaitable(source.evd));
    FAILS(DAT_INVALID_STATE, waiter_result(waiter));
    produce(&source, 2);
    FAILS(DAT_INVALID_STATE, dat_evd_wait(source.evd, 0, 1, &(DAT_EVENT){0}, &(DAT_COUNT){0}));
    EQUAL(number_of(poll_event(source.evd)), 0);
    OK(dat_evd_clear_unwaitable(source.evd));
    EQUAL(number_of(next_event(source.evd)), 1);
}

static void ignore_signal(int number)
{
    (void)number;
}

TEST_EACH(signal_interrupts_a_wait, streams)
{
    struct source source = source_make(row);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL) == 0);
    struct waiter *waiter = wait_on_evd(source.evd, 1);
    CHECK(pthread_kill(waiter->thread, SIGUSR1) == 0);
    FAILS(DAT_INTERRUPTED_CALL, waiter_result(waiter));
    produce(&source, 1);
    EQUAL(number_of(next_event(source.evd)), 0);
}

TEST_EACH(resize_loses_nothing, streams)
{
    struct source source = source_make(row);
    produce(&source, 12);
    EQUAL(number_of(next_event(source.evd)), 0);
    FAILS(DAT_INVALID_STATE, dat_evd_resize(source.evd, 2));
    OK(dat_evd_resize(source.evd, 1000));
    CHECK(evd_parameters(source.evd).evd_qlen >= 1000);
    produce(&source, 4);
    OK(dat_evd_resize(source.evd, 20));
    produce(&source, 4);
    for (int i = 1; i < 20; i++)
        EQUAL(number_of(next_event(source.evd)), i);
    expect_empty(source.evd);
}

TEST(free_is_refused_while_an_endpoint_feeds_it)
{
    struct pair p = pair_connected();
    FAILS(DAT_INVALID_STATE, dat_evd_free(p.client.receives));
    FAILS(DAT_INVALID_STATE, dat_evd_free(p.client.requests));
    FAILS(DAT_INVALID_STATE, dat_evd_free(p.client.connection));
    expect_working(&p.client, &p.server);
    post_receives(&p.client, 0, 4);
    end_free(&p.client);
}

TEST(free_aborts_a_wait)
{
    DAT_EVD_HANDLE evd = evd_make(client_node(), 4, DAT_EVD_DTO_FLAG);
    struct waiter *waiter = wait_on_evd(evd, 1);
    OK(dat_evd_free(evd));
    FAILS(DAT_ABORT, waiter_result(waiter));
}

TEST(one_evd_carries_every_stream)
{
    struct node *node = server_node();
    DAT_EVD_HANDLE evd = evd_make(node, 1, DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG);
    struct listener listener = {.address = node->address, .evd = evd};
    OK(dat_psp_create_any(node->ia, &listener.qualifier, evd, 0, &listener.psp));
    struct end client = end_make(client_node());
    struct end server =
        end_planned(node, (struct end_plan){.receives = evd, .requests = evd, .connection = evd});
    start_connect(&client, &listener);
    accept_and_establish(next_request(&listener), &client, &server);
    expect_working(&client, &server);

    struct waiter *waiter = wait_on_evd(evd, 1);
    OK(post_software_event(evd, 7));
    OK(waiter_result(waiter));
    EQUAL(number_of(waiter->event), 7);
    waiter = wait_on_evd(evd, 1);
    OK(dat_ep_disconnect(client.ep, ABRUPT));
    OK(waiter_result(waiter));
    EQUAL(waiter->event.event_number, DISCONNECTED);
}

TEST(short_evd_shared_by_busy_endpoints_drops_nothing)
{
    enum { PAIRS = 4 };
    struct end_plan senders = {.requests = evd_make(client_node(), 1, DAT_EVD_DTO_FLAG)};
    struct end_plan receivers = {.receives = evd_make(server_node(), 1, DAT_EVD_DTO_FLAG)};
    for (int i = 0; i < PAIRS; i++) {
        struct end client = end_planned(client_node(), senders);
        struct end server = end_planned(server_node(), receivers);
        join(&client, &server);
        post_receives(&server, i * QUEUE_DEPTH, QUEUE_DEPTH);
        post_sends(&client, i * QUEUE_DEPTH, QUEUE_DEPTH);
    }
    DAT_EVD_HANDLE evds[] = {senders.requests, receivers.receives};
    for (int side = 0; side < 2; side++) {
        uint64_t seen[PAIRS] = {0};
        for (int i = 0; i < PAIRS * QUEUE_DEPTH; i++) {
            DAT_EVENT event = next_event(evds[side]);
            EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
            CHECK(number_of(event) < PAIRS * QUEUE_DEPTH);
            EQUAL(number_of(event) % QUEUE_DEPTH, seen[number_of(event) / QUEUE_DEPTH]++);
        }
    }
    expect_empty(client_node()->async);
    expect_empty(server_node()->async);
}

TEST(overflow_is_reported_once_and_keeps_the_oldest_events)
{
    enum { KEPT = 65536, POSTED = KEPT + 5000 };
    struct pair p = pair_connected();
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    capture_begin();
    for (int i = 0; i < POSTED; i++)
        OK(dat_ep_post_recv(p.client.ep, 0, NULL, COOKIE(i), 0));
    CHECK(strstr(capture_end(), "overflow"));

    DAT_EVENT event = expect_event(p.client.node->async, DAT_ASYNC_ERROR_EVD_OVERFLOW);
    EQUAL(ASYNC(event).dat_handle, p.client.receives);
    EQUAL(ASYNC(event).reason, DAT_EVD_OVERFLOW_ERROR);
    expect_empty(p.client.node->async);
    int kept = 0;
    while (dat_evd_dequeue(p.client.receives, &event) == DAT_SUCCESS)
        EQUAL(number_of(event), kept++);
    CHECK(kept >= KEPT && kept < POSTED);
    post_receives(&p.client, 0, 1);
    expect_flushed(p.client.receives, 0, 1);
}
