/* Completion flags: which operations give an event, and which events wake a waiter. */
#include "test/kit/process.h"

#define SUPPRESS DAT_COMPLETION_SUPPRESS_FLAG

TEST(suppressed_success_gives_no_event_and_frees_its_place)
{
    struct pair p = pair_connected();
    for (int first = 0; first < 4 * QUEUE_DEPTH; first += QUEUE_DEPTH) {
        int last = first + QUEUE_DEPTH - 1;
        post_receives(&p.server, first, QUEUE_DEPTH);
        for (int i = first; i < last; i++)
            OK(try_send(&p.client, i, SUPPRESS));
        post_sends(&p.client, last, 1);
        expect_received(&p.server, first, QUEUE_DEPTH);
        expect_sent(&p.client, last, 1);
        expect_empty(p.client.requests);
    }
}

TEST(suppress_applies_to_rdma_too)
{
    struct pair p = pair_connected();
    pattern_fill(slot(&p.client, 0), SLOT, 1);
    DAT_RMR_TRIPLET *far = REMOTE(p.server.memory, 0, SLOT);
    OK(dat_ep_post_rdma_write(p.client.ep, 1, LOCAL(p.client.memory, 0, SLOT), COOKIE(1), far,
                              SUPPRESS));
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(p.client.memory, SLOT, SLOT), COOKIE(2), far,
                             SUPPRESS));
    pass_message(&p.client, &p.server, 3);
    expect_pattern(slot(&p.client, 1), SLOT, 1);
}

TEST(suppressed_failure_is_reported)
{
    require_waiting_sends();
    struct pair p = pair_connected();
    for (int i = 0; i < 3; i++)
        OK(try_send(&p.client, i, SUPPRESS));
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_flushed(p.client.requests, 0, 3);
}

TEST(fence_holds_a_send_until_earlier_reads_are_done)
{
    const size_t size = 100000;
    struct pair p = pair_connected();
    struct region near = region_for_reads(p.client.node, size);
    struct region far = region_make(p.server.node, 2 * size, ALL_ACCESS);
    for (int round = 0; round < 4; round++) {
        pattern_fill(far.bytes, size, round);
        OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(far, size, size), COOKIE(0), 0));
        OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(near, 0, size), COOKIE(1),
                                 REMOTE(far, 0, size), 0));
        OK(dat_ep_post_send(p.client.ep, 1, LOCAL(near, 0, size), COOKIE(2),
                            DAT_COMPLETION_BARRIER_FENCE_FLAG));
        expect_done(p.server.receives, 0, DAT_DTO_RECEIVE, size);
        expect_pattern(far.bytes + size, size, round);
        EQUAL(expect_settled(p.client.requests, 1, 2), 2);
    }
}

TEST(fenced_small_send_carries_what_the_read_fetched)
{
    struct pair p = pair_connected();
    pattern_fill(slot(&p.server, 1), 16, 1);
    post_receives(&p.server, 0, 1);
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(p.client.memory, 0, 16), COOKIE(1),
                             REMOTE(p.server.memory, SLOT, 16), 0));
    OK(dat_ep_post_send(p.client.ep, 1, LOCAL(p.client.memory, 0, 16), COOKIE(2),
                        DAT_COMPLETION_BARRIER_FENCE_FLAG));
    expect_done(p.server.receives, 0, DAT_DTO_RECEIVE, 16);
    expect_pattern(slot(&p.server, 0), 16, 1);
}

static struct pair pair_with_flags(DAT_COMPLETION_FLAGS requests, DAT_COMPLETION_FLAGS receives)
{
    DAT_EP_ATTR sender = usual_attributes(), receiver = usual_attributes();
    sender.request_completion_flags = requests;
    receiver.recv_completion_flags = receives;
    struct pair p = {end_planned(client_node(), (struct end_plan){.attr = &sender}),
                     end_planned(server_node(), (struct end_plan){.attr = &receiver})};
    join(&p.client, &p.server);
    return p;
}

static void expect_woken_with(struct waiter *waiter, uint64_t cookie)
{
    OK(waiter_result(waiter));
    EQUAL(DTO(waiter->event).user_cookie.as_64, cookie);
    EQUAL(DTO(waiter->event).status, DAT_DTO_SUCCESS);
}

TEST(only_a_solicited_send_wakes_a_receiver_that_asked_for_it)
{
    struct pair p = pair_with_flags(0, DAT_COMPLETION_SOLICITED_WAIT_FLAG);
    post_receives(&p.server, 0, 3);
    struct waiter *waiter = wait_on_evd(p.server.receives, 1);
    post_sends(&p.client, 0, 1);
    expect_sent(&p.client, 0, 1);
    if (!is_siw(p.server.node))
        expect_still_waiting(waiter);
    OK(try_send(&p.client, 1, DAT_COMPLETION_SOLICITED_WAIT_FLAG));
    expect_woken_with(waiter, 0);
    expect_received(&p.server, 1, 1);

    /* A failure always wakes it. */
    waiter = wait_on_evd(p.server.receives, 1);
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    OK(waiter_result(waiter));
    EQUAL(DTO(waiter->event).status, DAT_DTO_ERR_FLUSHED);
}

TEST(any_send_wakes_an_ordinary_receiver)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 2);
    for (int i = 0; i < 2; i++) {
        struct waiter *waiter = wait_on_evd(p.server.receives, 1);
        OK(try_send(&p.client, i, i ? DAT_COMPLETION_SOLICITED_WAIT_FLAG : 0));
        expect_woken_with(waiter, i);
    }
}

TEST(unsignalled_completion_is_queued_but_wakes_nobody)
{
    struct pair p = pair_with_flags(DAT_COMPLETION_UNSIGNALLED_FLAG, 0);
    post_receives(&p.server, 0, 3);
    struct waiter *waiter = wait_on_evd(p.client.requests, 1);
    OK(try_send(&p.client, 0, DAT_COMPLETION_UNSIGNALLED_FLAG));
    expect_received(&p.server, 0, 1);
    expect_still_waiting(waiter);
    post_sends(&p.client, 1, 1);
    expect_woken_with(waiter, 0);
    expect_sent(&p.client, 1, 1);

    OK(try_send(&p.client, 2, DAT_COMPLETION_UNSIGNALLED_FLAG));
    EQUAL(DTO(poll_event(p.client.requests)).user_cookie.as_64, 2);
}

TEST(unsignalled_needs_the_endpoint_attribute)
{
    struct pair p = pair_connected();
    FAILS(DAT_INVALID_PARAMETER, try_send(&p.client, 0, DAT_COMPLETION_UNSIGNALLED_FLAG));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_post_recv(p.client.ep, 1, LOCAL(p.client.memory, 0, 8),
                                                  COOKIE(0), DAT_COMPLETION_UNSIGNALLED_FLAG));
    expect_working(&p.client, &p.server);
}

TEST(streams_with_different_attributes_may_share_an_evd)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
    attr.recv_completion_flags = DAT_COMPLETION_EVD_THRESHOLD_FLAG;
    DAT_EVD_HANDLE evd = evd_make(client_node(), 8, DAT_EVD_DTO_FLAG);
    struct end client = end_planned(
        client_node(), (struct end_plan){.attr = &attr, .receives = evd, .requests = evd});
    struct end server = end_make(server_node());
    join(&client, &server);
    expect_working(&client, &server);
}
