/* Every call is thread-safe. These tests are at their best under ThreadSanitizer. */
#include "test/kit/process.h"

#include <sched.h>
#include <unistd.h>

enum { THREADS = 8, ROUNDS = 8 };

struct stampede {
    struct listener listener;
    DAT_EVD_HANDLE server_evd;
    atomic_int running;
    int accepted, ended;
};

/* Accepts, rejects and disconnects, and frees each endpoint when its connection ends. */
static void serve(struct stampede *s)
{
    struct node *node = s->listener.node;
    for (int requests = 0; s->running > 0 || s->ended < s->accepted;) {
        DAT_EVENT event;
        if (s->running == 0)
            event = next_event(s->server_evd);
        else if (dat_evd_wait(s->server_evd, MOMENT, 1, &event, &(DAT_COUNT){0}) != DAT_SUCCESS)
            continue;

        DAT_EP_HANDLE ep = CONNECTION(event).ep_handle;
        if (event.event_number == ESTABLISHED) {
            if (requests % 2)
                OK(dat_ep_disconnect(ep, requests % 4 == 1 ? GRACEFUL : ABRUPT));
        } else if (event.event_number != DAT_CONNECTION_REQUEST_EVENT) {
            OK(dat_ep_free(ep));
            s->ended++;
        } else if (++requests % 5 == 0) {
            OK(dat_cr_reject(ARRIVAL(event).cr_handle, 0, NULL));
        } else {
            OK(dat_ep_create(node->ia, node->pz, NULL, NULL, s->server_evd, NULL, &ep));
            OK(dat_cr_accept(ARRIVAL(event).cr_handle, ep, 0, NULL));
            s->accepted++;
        }
    }
}

static void connect_and_free(void *shared, int index)
{
    struct stampede *s = shared;
    if (index == THREADS) {
        serve(s);
        return;
    }
    struct end model = end_make(client_node());
    for (int round = 0; round < ROUNDS; round++) {
        struct end end = end_planned(model.node, end_like(&model));
        post_receives(&end, 0, 2);
        start_connect(&end, &s->listener);
        if ((index + round) % 2)
            next_event(end.connection);
        else
            usleep(50 << round);
        OK(dat_ep_free(end.ep));
        expect_flushed(end.receives, 0, 2);
        while (dat_evd_dequeue(end.connection, &(DAT_EVENT){0}) == DAT_SUCCESS)
            continue;
    }
    s->running--;
}

TEST(endpoints_are_freed_while_the_peer_accepts_rejects_and_disconnects)
{
    struct node *node = server_node();
    client_node();
    struct stampede s = {.listener = {.node = node, .address = node->address}, .running = THREADS};
    s.server_evd = evd_make(node, 8, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    OK(dat_psp_create_any(node->ia, &s.listener.qualifier, s.server_evd, 0, &s.listener.psp));
    in_parallel(THREADS + 1, connect_and_free, &s);
    CHECK(s.accepted > 0);
    EQUAL(s.ended, s.accepted);
}

enum { POSTERS = 3, POSTS = 200, TOTAL = POSTERS * POSTS };

struct crowd {
    struct pair pair;
    atomic_int completed, seen[TOTAL];
    atomic_int claimed, credits; /* no more is sent than the peer has receives for */
};

static void take_completion(struct crowd *crowd)
{
    DAT_EVENT event;
    DAT_RETURN result = dat_evd_dequeue(crowd->pair.client.requests, &event);
    if (result == DAT_QUEUE_EMPTY) {
        pause_briefly();
        return;
    }
    OK(result);
    EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
    CHECK(DTO(event).user_cookie.as_64 < TOTAL && crowd->seen[DTO(event).user_cookie.as_64]++ == 0);
    crowd->completed++;
}

/* Each poster's messages have a length of their own, and count upwards in their first word. */
static void receive_from_all(struct crowd *crowd)
{
    const struct end *end = &crowd->pair.server;
    uint64_t next[POSTERS] = {0};
    for (int i = 0; i < TOTAL; i++) {
        size_t length = DTO(expect_completion(end->receives, i, DAT_DTO_SUCCESS)).transfered_length;
        CHECK(length >= 8 && length < 8 + POSTERS);
        EQUAL(load_word(slot(end, i)), next[length - 8]++);
        post_receives(end, i + QUEUE_DEPTH, 1);
        crowd->credits++;
    }
}

static void post_and_poll(void *shared, int index)
{
    struct crowd *crowd = shared;
    if (index == POSTERS) {
        receive_from_all(crowd);
        return;
    }
    struct region counts = region_make(client_node(), 8 * POSTS + POSTERS, LOCAL_ACCESS);
    for (uint64_t i = 0; i < POSTS; i++)
        memcpy(counts.bytes + 8 * i, &i, 8);
    for (int i = 0; i < POSTS; i++) {
        const int claim = crowd->claimed++;
        AWAIT(claim < crowd->credits);
        DAT_RETURN result;
        do {
            result = dat_ep_post_send(crowd->pair.client.ep, 1, LOCAL(counts, 8 * i, 8 + index),
                                      COOKIE(index * POSTS + i), 0);
            if (result != DAT_SUCCESS)
                take_completion(crowd);
        } while (DAT_GET_TYPE(result) == DAT_INSUFFICIENT_RESOURCES);
        OK(result);
    }
    AWAIT((take_completion(crowd), crowd->completed == TOTAL));
}

TEST(several_threads_post_to_one_endpoint_and_poll_one_evd)
{
    struct crowd crowd = {.pair = pair_connected(), .credits = QUEUE_DEPTH};
    post_receives(&crowd.pair.server, 0, QUEUE_DEPTH);
    in_parallel(POSTERS + 1, post_and_poll, &crowd);
    expect_empty(crowd.pair.client.requests);
}

struct cut {
    struct pair pair;
    int round, sends, receives;
};

static void post_or_cut(void *shared, int index)
{
    struct cut *cut = shared;
    const struct end *end = &cut->pair.client;
    if (index == 0) {
        usleep(20 * cut->round);
        OK(dat_ep_disconnect((cut->round & 1 ? end : &cut->pair.server)->ep,
                             cut->round & 2 ? ABRUPT : GRACEFUL));
    }
    for (; index == 1 && cut->receives < QUEUE_DEPTH; sched_yield())
        OK(dat_ep_post_recv(end->ep, 0, NULL, COOKIE(cut->receives++), 0));
    for (int i = 0; index == 2 && i < QUEUE_DEPTH; i++) {
        DAT_RETURN result = try_send(end, cut->sends, 0);
        if (result == DAT_SUCCESS)
            cut->sends++;
        else
            FAILS(DAT_INVALID_STATE, result);
    }
}

TEST(posts_that_race_with_a_close_complete_exactly_once)
{
    struct pair p = pair_make();
    for (int round = 0; round < 12; round++) {
        struct cut cut = {.pair = p, .round = round};
        post_receives(&p.server, 0, QUEUE_DEPTH);
        join(&p.client, &p.server);
        in_parallel(3, post_or_cut, &cut);
        expect_end(&p.client, DISCONNECTED);
        expect_end(&p.server, DISCONNECTED);
        expect_flushed(p.client.receives, 0, cut.receives);
        const int sent = expect_settled(p.client.requests, 0, cut.sends);
        CHECK(sent <= expect_settled(p.server.receives, 0, QUEUE_DEPTH) || is_iwarp(p.client.node));
        OK(dat_ep_reset(p.client.ep));
        OK(dat_ep_reset(p.server.ep));
    }
}

static void play_ping_pong(void *shared, int index)
{
    const struct pair *p = shared;
    const struct end *end = index ? &p->server : &p->client;
    for (int i = 0; i < 300; i++) {
        if (i % 2 == index) {
            post_receives(end, i + 1, 1);
            post_sends(end, i, 1);
            expect_sent(end, i, 1);
        } else {
            expect_received(end, i, 1);
        }
    }
}

TEST(sleeping_ping_pong_never_misses_a_wake_up)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 1);
    in_parallel(2, play_ping_pong, &p);
}

static void open_use_and_close(void *unused, int index)
{
    (void)unused;
    for (int round = 0; round < 2; round++) {
        struct node *node = node_open(index % 2 ? options.ia : options.peer_ia);
        struct end one = end_make(node), other = end_make(node);
        join(&one, &other);
        pass_message(&one, &other, index);
        node_close(node, ABRUPT);
    }
}

TEST(ias_are_opened_and_closed_at_the_same_time)
{
    in_parallel(4, open_use_and_close, NULL);
}
