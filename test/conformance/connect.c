/* Making connections, and every way in which an attempt can fail. */
#include "test/kit/process.h"

#include <unistd.h>

#define NON_PEER_REJECTED DAT_CONNECTION_EVENT_NON_PEER_REJECTED
#define PEER_REJECTED DAT_CONNECTION_EVENT_PEER_REJECTED

static void expect_reusable(const struct pair *pair)
{
    OK(dat_ep_reset(pair->client.ep));
    OK(dat_ep_reset(pair->server.ep));
    join(&pair->client, &pair->server);
    expect_working(&pair->client, &pair->server);
}

TEST(accept_establishes_both_sides)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    expect_state(&p.client, DAT_EP_STATE_UNCONNECTED);
    start_connect(&p.client, listener);

    DAT_EVENT event = expect_event(listener->evd, DAT_CONNECTION_REQUEST_EVENT);
    EQUAL(ARRIVAL(event).sp_handle.psp_handle, listener->psp);
    EQUAL(ARRIVAL(event).conn_qual, listener->qualifier);
    EQUAL(ARRIVAL(event).truncate_flag, DAT_FALSE);
    CHECK(same_host(ARRIVAL(event).local_ia_address_ptr, &p.server.node->address));
    DAT_CR_PARAM request = request_parameters(ARRIVAL(event).cr_handle);
    CHECK(same_host(request.remote_ia_address_ptr, &p.client.node->address));
    EQUAL(request.local_ep_handle, DAT_HANDLE_NULL);
    expect_state(&p.client, DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);

    OK(dat_cr_accept(ARRIVAL(event).cr_handle, p.server.ep, 0, NULL));
    expect_established(&p.client);
    EQUAL(CONNECTION(expect_established(&p.server)).private_data_size, 0);
    expect_state(&p.client, DAT_EP_STATE_CONNECTED);
    expect_state(&p.server, DAT_EP_STATE_CONNECTED);
    expect_working(&p.client, &p.server);
    expect_quiet(listener->evd);
    expect_empty(p.client.connection);
    expect_empty(p.server.connection);
    expect_empty(p.client.node->async);
    expect_empty(p.server.node->async);
}

TEST(every_event_can_be_found_by_polling)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    start_connect(&p.client, listener);
    OK(dat_cr_accept(ARRIVAL(poll_event(listener->evd)).cr_handle, p.server.ep, 0, NULL));
    EQUAL(poll_event(p.client.connection).event_number, ESTABLISHED);
    EQUAL(poll_event(p.server.connection).event_number, ESTABLISHED);
    post_receives(&p.server, 0, 2);
    post_sends(&p.client, 0, 1);
    EQUAL(DTO(poll_event(p.server.receives)).status, DAT_DTO_SUCCESS);
    EQUAL(DTO(poll_event(p.client.requests)).status, DAT_DTO_SUCCESS);
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    EQUAL(poll_event(p.client.connection).event_number, DISCONNECTED);
    EQUAL(poll_event(p.server.connection).event_number, DISCONNECTED);
    EQUAL(DTO(poll_event(p.server.receives)).status, DAT_DTO_ERR_FLUSHED);
}

TEST(plain_address_is_enough_and_its_port_is_ignored)
{
    struct pair p = pair_make();
    struct listener plain = *listener_of(p.server.node);
    plain.address.sin6_port = htons(9);
    if (plain.address.sin6_family == AF_INET)
        memset(((struct sockaddr_in *)&plain.address)->sin_zero, 0, 8);
    start_connect(&p.client, &plain);
    accept_and_establish(next_request(&plain), &p.client, &p.server);
    expect_working(&p.client, &p.server);
}

TEST(reject_is_reported_and_flushes_receives)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    post_receives(&p.client, 0, 4);
    start_connect(&p.client, listener);
    OK(dat_cr_reject(next_request(listener), 0, NULL));
    expect_end(&p.client, PEER_REJECTED);

    /* A reset keeps the completions that have not been dequeued. */
    OK(dat_ep_reset(p.client.ep));
    expect_flushed(p.client.receives, 0, 4);
    expect_reusable(&p);
}

TEST(no_listener_is_a_non_peer_reject)
{
    struct pair p = pair_make();
    struct listener nobody = *listener_of(p.server.node);
    nobody.qualifier = unused_qualifier(p.server.node);
    post_receives(&p.client, 0, 4);
    start_connect(&p.client, &nobody);
    expect_end(&p.client, NON_PEER_REJECTED);
    expect_flushed(p.client.receives, 0, 4);
    expect_reusable(&p);
}

TEST(listener_that_starts_just_after_the_connect_is_found)
{
    struct pair p = pair_make();
    struct listener late = {.address = p.server.node->address,
                            .evd = evd_make(p.server.node, 1, DAT_EVD_CR_FLAG)};

    /* The grace is short, and a loaded machine may outlast it now and then. */
    for (int attempt = 0; attempt < 10; attempt++) {
        late.qualifier = unused_qualifier(p.server.node);
        start_connect(&p.client, &late);
        usleep(2 * MOMENT);
        OK(dat_psp_create(p.server.node->ia, late.qualifier, late.evd, 0, &late.psp));
        DAT_EVENT event;
        bool arrived;
        AWAIT((arrived = dat_evd_dequeue(late.evd, &event) == DAT_SUCCESS) ||
              dat_evd_dequeue(p.client.connection, &event) == DAT_SUCCESS);
        if (arrived) {
            accept_and_establish(ARRIVAL(event).cr_handle, &p.client, &p.server);
            return;
        }
        OK(dat_psp_free(late.psp));
        OK(dat_ep_reset(p.client.ep));
    }
    FAIL("every attempt was refused");
}

TEST(unanswered_request_times_out)
{
    struct pair p = pair_make();
    struct listener listener = listener_make(p.server.node, 1, DAT_PSP_CONSUMER_FLAG);
    post_receives(&p.client, 0, 4);
    double began = seconds_now();
    OK(connect_with(&p.client, &listener, 100000, 0, NULL));
    expect_end(&p.client, DAT_CONNECTION_EVENT_TIMED_OUT);
    CHECK(seconds_now() - began >= 0.1);
    expect_flushed(p.client.receives, 0, 4);
    expect_reusable(&p);
}

TEST(timeout_does_not_outlive_the_attempt)
{
    struct pair p = pair_connected();
    struct listener *listener = listener_of(p.server.node);
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_end(&p.client, DISCONNECTED);
    OK(dat_ep_reset(p.client.ep));

    struct listener ignored = listener_make(p.server.node, 1, DAT_PSP_CONSUMER_FLAG);
    OK(connect_with(&p.client, &ignored, 5 * MOMENT, 0, NULL));
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_any_end(&p.client);
    OK(dat_ep_reset(p.client.ep));

    struct end server = end_make(p.server.node);
    start_connect(&p.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    usleep(10 * MOMENT);
    accept_and_establish(request, &p.client, &server);
}

static const struct giving_up {
    const char *name;
    enum { BY_DISCONNECT, BY_FREE, BY_IA_CLOSE } how;
} ways_to_give_up[] = {{"disconnect", BY_DISCONNECT}, {"free", BY_FREE}, {"ia_close", BY_IA_CLOSE}};

TEST_EACH(accept_after_the_client_gave_up_is_an_accept_error, ways_to_give_up)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    start_connect(&p.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    if (row->how == BY_DISCONNECT)
        OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    else if (row->how == BY_FREE)
        OK(dat_ep_free(p.client.ep));
    else
        node_close(p.client.node, ABRUPT);

    post_receives(&p.server, 0, 4);
    OK(dat_cr_accept(request, p.server.ep, 0, NULL));
    expect_accept_in_vain(&p.server);
    expect_flushed(p.server.receives, 0, 4);
    p.client = end_make(client_node());
    expect_reusable(&p);
}

TEST(reject_after_the_client_gave_up_succeeds)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    start_connect(&p.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_end(&p.client, DISCONNECTED);
    expect_quiet(listener->evd);
    OK(dat_cr_reject(request, 0, NULL));
    expect_quiet(p.client.connection);
    expect_reusable(&p);
}

TEST(closing_the_ia_refuses_its_pending_requests)
{
    struct end client = end_make(client_node());
    struct listener *listener = listener_of(server_node());
    start_connect(&client, listener);
    next_request(listener);
    node_close(listener->node, ABRUPT);
    expect_end(&client, NON_PEER_REJECTED);
}

static const struct backlog {
    const char *name;
    const char *setting;
} backlogs[] = {{"default", NULL}, {"of_8", "8"}};

TEST_EACH(burst_at_a_paused_server_connects_or_is_refused_by_the_provider, backlogs)
{
    enum { CLIENTS = 64, QUEUE = 8 };
    if (row->setting)
        setenv("DAPL_CR_BACKLOG", row->setting, 1);
    struct listener listener = listener_make(server_node(), QUEUE, DAT_PSP_CONSUMER_FLAG);
    struct pair p = pair_make();
    struct end_plan clients = end_like(&p.client), servers = end_like(&p.server);
    for (int i = 0; i < CLIENTS; i++) {
        struct end client = end_planned(p.client.node, clients);
        start_connect(&client, &listener);
    }

    int accepted = 0, established = 0, refused = 0;
    if (row->setting) {
        DAT_COUNT more;
        DAT_EVENT first;
        OK(dat_evd_wait(listener.evd, options.limit, QUEUE, &first, &more));
        usleep(5 * MOMENT);
        OK(dat_evd_resize(listener.evd, CLIENTS));
        FAILS(DAT_TIMEOUT_EXPIRED, dat_evd_wait(listener.evd, 0, CLIENTS, &(DAT_EVENT){0}, &more));
        OK(dat_cr_accept(ARRIVAL(first).cr_handle, p.server.ep, 0, NULL));
        accepted++;
        EQUAL(more, QUEUE - 1);
    }
    while (established + refused < CLIENTS) {
        DAT_EVENT event;
        AWAIT(dat_evd_dequeue(listener.evd, &event) == DAT_SUCCESS ||
              dat_evd_dequeue(p.client.connection, &event) == DAT_SUCCESS);
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
            struct end server = end_planned(p.server.node, servers);
            OK(dat_cr_accept(ARRIVAL(event).cr_handle, server.ep, 0, NULL));
            accepted++;
        } else if (event.event_number == ESTABLISHED) {
            established++;
        } else {
            EQUAL(event.event_number, NON_PEER_REJECTED);
            refused++;
        }
    }
    EQUAL(established, accepted);
    CHECK(established >= (row->setting ? QUEUE : CLIENTS));

    struct pair next = pair_make();
    start_connect(&next.client, &listener);
    accept_and_establish(next_request(&listener), &next.client, &next.server);
}

TEST(two_sides_connect_to_each_other_at_once)
{
    struct pair out = pair_make(), back = pair_make();
    struct listener *at_server = listener_of(server_node()),
                    *at_client = listener_of(client_node());
    start_connect(&out.client, at_server);
    start_connect(&back.server, at_client);
    DAT_CR_HANDLE first = next_request(at_server), second = next_request(at_client);
    OK(dat_cr_accept(first, out.server.ep, 0, NULL));
    accept_and_establish(second, &back.server, &back.client);
    expect_established(&out.client);
    expect_established(&out.server);
    expect_working(&out.client, &out.server);
    expect_working(&back.client, &back.server);
}

TEST(ia_connects_to_itself)
{
    struct end one = end_make(client_node()), other = end_make(client_node());
    join(&one, &other);
    expect_working(&one, &other);
    OK(dat_ep_disconnect(one.ep, GRACEFUL));
    expect_end(&one, DISCONNECTED);
    expect_end(&other, DISCONNECTED);
}

TEST(requests_are_answered_in_any_order)
{
    struct pair first = pair_make(), second = pair_make();
    struct listener *listener = listener_of(server_node());
    start_connect(&first.client, listener);
    DAT_CR_HANDLE earlier = next_request(listener);
    start_connect(&second.client, listener);
    accept_and_establish(next_request(listener), &second.client, &second.server);
    expect_state(&first.client, DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
    accept_and_establish(earlier, &first.client, &first.server);
    expect_working(&first.client, &first.server);
    expect_working(&second.client, &second.server);
}

TEST(bad_arguments_leave_the_endpoint_unconnected)
{
    struct pair p = pair_make();
    struct listener *to = listener_of(p.server.node);
    DAT_IA_ADDRESS_PTR address = (DAT_IA_ADDRESS_PTR)&to->address;
    struct sockaddr_in6 not_ip = {.sin6_family = AF_APPLETALK};
    DAT_EP_HANDLE ep = p.client.ep;
    DAT_TIMEOUT ever = DAT_TIMEOUT_INFINITE;

    FAILS(DAT_INVALID_PARAMETER, connect_with(&p.client, to, 0, 0, NULL));
    FAILS(DAT_INVALID_PARAMETER, connect_with(&p.client, to, ever, -1, &not_ip));
    FAILS(DAT_INVALID_PARAMETER, connect_with(&p.client, to, ever, 8, NULL));
    FAILS(DAT_INVALID_ADDRESS,
          dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)&not_ip, to->qualifier, ever, 0, NULL, 0, 0));
    REFUSED(dat_ep_connect(ep, NULL, to->qualifier, ever, 0, NULL, 0, 0));
    FAILS(DAT_MODEL_NOT_SUPPORTED,
          dat_ep_connect(ep, address, to->qualifier, ever, 0, NULL, DAT_QOS_PREMIUM, 0));
    FAILS(DAT_MODEL_NOT_SUPPORTED, dat_ep_connect(ep, address, to->qualifier, ever, 0, NULL, 0,
                                                  DAT_CONNECT_MULTIPATH_REQUIRED_FLAG));
    expect_state(&p.client, DAT_EP_STATE_UNCONNECTED);
    expect_quiet(to->evd);
    join(&p.client, &p.server);
}

TEST(failed_accept_leaves_the_request_and_the_endpoint_alone)
{
    struct pair busy = pair_connected(), p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    start_connect(&p.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    struct end foreign = end_make(p.client.node);

    FAILS(DAT_INVALID_HANDLE, dat_cr_accept(request, DAT_HANDLE_NULL, 0, NULL));
    FAILS(DAT_INVALID_HANDLE, dat_cr_accept(request, p.server.receives, 0, NULL));
    REFUSED(dat_cr_accept(request, foreign.ep, 0, NULL));
    FAILS(DAT_INVALID_STATE, dat_cr_accept(request, busy.server.ep, 0, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_cr_accept(request, p.server.ep, 8, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_cr_accept(request, p.server.ep, -1, &p));
    FAILS(DAT_INVALID_PARAMETER, dat_cr_reject(request, 8, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_cr_query(request, DAT_CR_FIELD_ALL, NULL));
    expect_state(&p.server, DAT_EP_STATE_UNCONNECTED);

    accept_and_establish(request, &p.client, &p.server);
    FAILS(DAT_INVALID_HANDLE, dat_cr_reject(request, 0, NULL));
    expect_working(&p.client, &p.server);
    expect_working(&busy.client, &busy.server);
}

TEST(dup_connect_repeats_the_address_and_qualifier)
{
    struct pair first = pair_make(), second = pair_make();
    struct listener *listener = listener_of(server_node());
    char greeting[] = "again";
    DAT_EP_HANDLE ep = second.client.ep, model = first.client.ep;
    FAILS(DAT_INVALID_STATE, dat_ep_dup_connect(ep, model, options.limit, 0, NULL, 0));

    join(&first.client, &first.server);
    FAILS(DAT_INVALID_HANDLE, dat_ep_dup_connect(ep, NULL, options.limit, 0, NULL, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_dup_connect(ep, model, 0, 0, NULL, 0));
    FAILS(DAT_INVALID_STATE, dat_ep_dup_connect(model, model, options.limit, 0, NULL, 0));
    OK(dat_ep_dup_connect(ep, model, options.limit, sizeof greeting, greeting, 0));
    DAT_CR_HANDLE request = next_request(listener);
    CHECK(strcmp(request_parameters(request).private_data, greeting) == 0);
    accept_and_establish(request, &second.client, &second.server);
    expect_working(&second.client, &second.server);
    expect_working(&first.client, &first.server);
}
