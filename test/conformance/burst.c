/* Runs of tiny sends by a consumer that polls, which a provider may hold back and send together. */
#include "test/kit/kit.h"

enum { WARM_UP_POLLS = 5000, TINY_MAX = 32 };

/* Now and then one is larger, and must keep its place among the others. */
static size_t size_of(int round, int number)
{
    return (round + number) % 41 == 0 ? SLOT - 1 : 1 + (size_t)(7 * round + number) % TINY_MAX;
}

static void poll_in_vain(const struct pair *p)
{
    for (int i = 0; i < WARM_UP_POLLS; i++) {
        expect_empty(p->client.requests);
        expect_empty(p->server.receives);
    }
}

static void send_burst(const struct pair *p, int round, int count)
{
    for (int i = 0; i < count; i++) {
        pattern_fill(slot(&p->client, i), size_of(round, i), round + i);
        OK(dat_ep_post_send(p->client.ep, 1,
                            LOCAL(p->client.memory, (size_t)i * SLOT, size_of(round, i)), COOKIE(i),
                            0));
    }
}

static void check_received(const struct pair *p, int round, int i, DAT_EVENT event)
{
    const size_t size = size_of(round, i);
    EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
    EQUAL(DTO(event).user_cookie.as_64, i);
    EQUAL(DTO(event).transfered_length, size);
    expect_pattern(slot(&p->server, i), size, round + i);
    expect_zeros(slot(&p->server, i) + size, SLOT - size);
    zero_fill(slot(&p->server, i), size);
}

/* Polls both ends in turn, so that neither is left to a progress thread. */
static void expect_burst(const struct pair *p, int round, int count)
{
    const double give_up = seconds_now() + 1e-6 * options.limit;
    for (int sent = 0, received = 0; sent < count || received < count;) {
        DAT_EVENT event;
        if (dat_evd_dequeue(p->client.requests, &event) == DAT_SUCCESS) {
            EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
            EQUAL(DTO(event).user_cookie.as_64, sent);
            sent++;
        }
        if (dat_evd_dequeue(p->server.receives, &event) == DAT_SUCCESS)
            check_received(p, round, received++, event);
        CHECK(seconds_now() < give_up);
    }
}

/* A connection whose two ends have been busy, and polled, until a moment ago. */
static struct pair pair_in_full_swing(void)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 1);
    send_burst(&p, 1, 1);
    expect_burst(&p, 1, 1);
    poll_in_vain(&p);
    return p;
}

TEST(of_every_length_arrives_whole_and_in_order)
{
    struct pair p = pair_in_full_swing();
    for (int count = 1; count <= QUEUE_DEPTH; count++) {
        post_receives(&p.server, 0, count);
        send_burst(&p, count, count);
        expect_burst(&p, count, count);
    }
}

TEST(lands_though_the_sender_makes_no_more_calls)
{
    const int count = 20, last = count - 1;
    struct pair p = pair_in_full_swing();
    post_receives(&p.server, 0, count);
    send_burst(&p, 1, count);
    const size_t end = size_of(1, last) - 1;
    await_byte(slot(&p.server, last) + end, slot(&p.client, last)[end]);
    expect_burst(&p, 1, count);
}

TEST(waits_for_receives_that_run_out_in_its_midst)
{
    require_waiting_sends();
    const int count = 30, ready = 11;
    struct pair p = pair_in_full_swing();
    post_receives(&p.server, 0, ready);
    send_burst(&p, 1, count);
    const size_t end = size_of(1, ready - 1) - 1;
    await_byte(slot(&p.server, ready - 1) + end, slot(&p.client, ready - 1)[end]);
    expect_quiet(p.server.connection);
    post_receives(&p.server, ready, count - ready);
    expect_burst(&p, 1, count);
}

TEST(is_delivered_by_a_graceful_close)
{
    const int count = 20;
    struct pair p = pair_in_full_swing();
    post_receives(&p.server, 0, count);
    send_burst(&p, 1, count);
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    expect_end(&p.server, DISCONNECTED);
    expect_burst(&p, 1, count);
}
