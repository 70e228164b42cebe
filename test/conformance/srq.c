/* Shared receive queues and watermarks. */
#include "test/kit/kit.h"

#define DEPTH 16

/* A server whose endpoints share one SRQ, one receive EVD and one region. */
struct pool {
    DAT_SRQ_HANDLE srq;
    struct end client, server;
};

static struct pool pool_make(void)
{
    struct pool pool = {.srq = srq_make(server_node(), DEPTH), .client = end_make(client_node())};
    pool.server = end_planned(server_node(), (struct end_plan){.srq = pool.srq});
    join(&pool.client, &pool.server);
    return pool;
}

static struct pair pool_join(const struct pool *pool)
{
    struct end_plan plan = end_like(&pool->server);
    plan.srq = pool->srq;
    plan.connection = NULL;
    struct pair p = {end_make(client_node()), end_planned(server_node(), plan)};
    join(&p.client, &p.server);
    return p;
}

static DAT_RETURN try_supply(const struct pool *pool, int number)
{
    return dat_srq_post_recv(pool->srq, 1,
                             LOCAL(pool->server.memory, number % QUEUE_DEPTH * SLOT, SLOT),
                             COOKIE(number));
}

static void supply(const struct pool *pool, int first, int count)
{
    for (int i = first; i < first + count; i++)
        OK(try_supply(pool, i));
}

static void deliver(const struct end *client, int first, int count)
{
    post_sends(client, first, count);
    expect_sent(client, first, count);
    await_arrival(client);
}

static DAT_SRQ_PARAM srq_parameters(DAT_SRQ_HANDLE srq)
{
    DAT_SRQ_PARAM parameters;
    OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &parameters));
    return parameters;
}

static void expect_alarm(DAT_HANDLE object, int reason)
{
    DAT_EVENT event = expect_event(server_node()->async, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR);
    EQUAL(ASYNC(event).dat_handle, object);
    EQUAL(ASYNC(event).reason, reason);
}

TEST(create_query_and_refusals)
{
    struct pool pool = pool_make();
    struct node *node = pool.server.node;
    DAT_SRQ_PARAM got = srq_parameters(pool.srq);
    EQUAL(got.ia_handle, node->ia);
    EQUAL(got.pz_handle, node->pz);
    EQUAL(got.srq_state, DAT_SRQ_STATE_OPERATIONAL);
    CHECK(got.max_recv_dtos >= DEPTH && got.max_recv_iov >= 2);
    EQUAL(ep_parameters(pool.server.ep).srq_handle, pool.srq);

    DAT_SRQ_HANDLE srq;
    DAT_SRQ_ATTR bad[] = {{0, 1, 0},
                          {node->attr.max_recv_per_srq + 1, 1, 0},
                          {4, -1, 0},
                          {4, node->attr.max_iov_segments_per_dto + 1, 0}};
    for (int i = 0; i < COUNT(bad); i++)
        FAILS(DAT_INVALID_PARAMETER, dat_srq_create(node->ia, node->pz, &bad[i], &srq));
    FAILS(DAT_INVALID_PARAMETER, dat_srq_create(node->ia, node->pz, NULL, &srq));
    FAILS(DAT_INVALID_PARAMETER, dat_srq_query(pool.srq, DAT_SRQ_FIELD_ALL, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_srq_post_recv(pool.srq, 1, NULL, COOKIE(0)));
    FAILS(DAT_INVALID_PARAMETER, dat_srq_set_lw(pool.srq, got.max_recv_dtos + 1));
    FAILS(DAT_INVALID_STATE, try_receive(&pool.server, 0));
    FAILS(DAT_INVALID_STATE, dat_srq_free(pool.srq));

    supply(&pool, 0, got.max_recv_dtos);
    FAILS(DAT_INSUFFICIENT_RESOURCES, try_supply(&pool, 0));
    end_free(&pool.server);
    FAILS(DAT_INVALID_STATE, dat_pz_free(node->pz));
    OK(dat_srq_free(pool.srq));
    OK(dat_pz_free(node->pz));
}

TEST(each_completion_has_its_own_buffer_and_endpoint)
{
    enum { PAIRS = 4, EACH = DEPTH / PAIRS };
    struct pool pool = pool_make();
    struct end servers[PAIRS], clients[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        struct end_plan plan = {.srq = pool.srq, .memory = &pool.server.memory};
        servers[i] = end_planned(server_node(), plan);
        clients[i] = end_make(client_node());
        join(&clients[i], &servers[i]);
    }

    /* The EVDs are emptied last first, so buffers come back in another order than they went in. */
    int returned[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        returned[i] = i;
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < DEPTH; i++)
            supply(&pool, returned[i], 1);
        for (int i = 0; i < DEPTH; i++)
            post_sends(&clients[i % PAIRS], round * DEPTH + i, 1);
        bool seen[DEPTH] = {false};
        for (int i = 0; i < DEPTH; i++) {
            int pair = PAIRS - 1 - i / EACH, message = round * DEPTH + i % EACH * PAIRS + pair;
            DAT_EVENT event = expect_event(servers[pair].receives, DAT_DTO_COMPLETION_EVENT);
            uint64_t buffer = DTO(event).user_cookie.as_64;
            EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
            EQUAL(DTO(event).ep_handle, servers[pair].ep);
            CHECK(buffer < DEPTH && !seen[buffer]);
            seen[buffer] = true;
            returned[i] = (int)buffer;
            expect_pattern(slot(&pool.server, buffer), SLOT, message);
        }
    }
}

TEST(send_waits_for_an_empty_srq)
{
    require_waiting_sends();
    struct pool pool = pool_make();
    post_sends(&pool.client, 0, 1);
    expect_quiet(pool.client.requests);
    supply(&pool, 0, 1);
    expect_received(&pool.server, 0, 1);
}

TEST(buffer_scatters)
{
    struct pool pool = pool_make();
    DAT_LMR_TRIPLET halves[] = {local_part(&pool.server.memory, 0, 100),
                                local_part(&pool.server.memory, 100, SLOT)};
    OK(dat_srq_post_recv(pool.srq, 2, halves, COOKIE(0)));
    post_sends(&pool.client, 0, 1);
    expect_received(&pool.server, 0, 1);
    pass_message(&pool.server, &pool.client, 1);
}

TEST(counts_follow_the_buffers)
{
    struct pool pool = pool_make();
    supply(&pool, 0, 8);
    deliver(&pool.client, 0, 3);
    AWAIT(srq_parameters(pool.srq).available_dto_count == 5);
    EQUAL(srq_parameters(pool.srq).outstanding_dto_count, 8);
    DAT_COUNT held, span;
    OK(dat_ep_recv_query(pool.server.ep, &held, &span));
    EQUAL(held, 3);

    expect_received(&pool.server, 0, 2);
    EQUAL(srq_parameters(pool.srq).outstanding_dto_count, 6);
    OK(dat_ep_recv_query(pool.server.ep, &held, NULL));
    EQUAL(held, 1);
}

TEST(disconnect_leaves_the_buffers_to_the_others)
{
    struct pool pool = pool_make();
    struct pair other = pool_join(&pool);
    supply(&pool, 0, 4);
    deliver(&pool.client, 0, 1);
    OK(dat_ep_disconnect(pool.client.ep, GRACEFUL));
    expect_end(&pool.client, DISCONNECTED);
    expect_end(&pool.server, DISCONNECTED);
    expect_received(&pool.server, 0, 1);
    expect_empty(pool.server.receives);

    /* Programs written for upstream wait for this event before they free the endpoint. */
    DAT_EVENT event = expect_event(server_node()->async, DAT_ASYNC_ERROR_EP_BROKEN);
    EQUAL(ASYNC(event).dat_handle, pool.server.ep);
    expect_quiet(server_node()->async);

    deliver(&other.client, 1, 1);
    expect_received(&other.server, 1, 1);
    OK(dat_ep_reset(pool.client.ep));
    OK(dat_ep_reset(pool.server.ep));
    join(&pool.client, &pool.server);
    deliver(&pool.client, 2, 2);
    expect_received(&pool.server, 2, 2);
}

TEST(endpoints_that_die_under_traffic_lose_no_buffer)
{
    /* Soft-RoCE drops a buffer that is half filled, so there a message is one packet. */
    const size_t size = is_soft_roce(server_node()) ? 1024 : 64 << 10;
    struct pool pool = pool_make();
    struct region source = region_make(client_node(), size, LOCAL_ACCESS);
    struct region sink = region_make(server_node(), DEPTH * size, LOCAL_ACCESS);
    for (int i = 0; i < DEPTH; i++)
        OK(dat_srq_post_recv(pool.srq, 1, LOCAL(sink, i * size, size), COOKIE(i)));
    for (int round = 0; round < 3; round++) {
        struct pair p = pool_join(&pool);
        for (int i = 0; i < 4; i++)
            OK(dat_ep_post_send(p.client.ep, 1, LOCAL(source, 0, size), COOKIE(i), 0));
        OK(round == 0 ? dat_ep_free(p.server.ep)
                      : dat_ep_disconnect((round == 1 ? &p.server : &p.client)->ep, ABRUPT));
        if (round)
            expect_loss(&p.server);
    }

    bool seen[DEPTH] = {false};
    int completed = 0;
    for (DAT_EVENT event; dat_evd_dequeue(pool.server.receives, &event) == DAT_SUCCESS; completed++)
        seen[DTO(event).user_cookie.as_64 % DEPTH] = true;
    EQUAL(srq_parameters(pool.srq).available_dto_count, DEPTH - completed);
    deliver(&pool.client, 0, DEPTH - completed);
    for (; completed < DEPTH; completed++)
        seen[DTO(next_event(pool.server.receives)).user_cookie.as_64 % DEPTH] = true;
    CHECK(!memchr(seen, false, sizeof seen));
}

TEST(resize_keeps_the_posted_buffers)
{
    struct pool pool = pool_make();
    supply(&pool, 0, DEPTH);
    FAILS(DAT_INVALID_STATE, dat_srq_resize(pool.srq, DEPTH - 1));
    FAILS(DAT_INVALID_PARAMETER,
          dat_srq_resize(pool.srq, server_node()->attr.max_recv_per_srq + 1));
    const DAT_RETURN result = dat_srq_resize(pool.srq, QUEUE_DEPTH);
    if (DAT_GET_TYPE(result) == DAT_MODEL_NOT_SUPPORTED) {
        deliver(&pool.client, 0, DEPTH);
        expect_received(&pool.server, 0, DEPTH);
        test_skip("the device cannot enlarge a shared receive queue");
    }
    OK(result);
    CHECK(srq_parameters(pool.srq).max_recv_dtos >= QUEUE_DEPTH);
    supply(&pool, DEPTH, QUEUE_DEPTH - DEPTH);
    deliver(&pool.client, 0, QUEUE_DEPTH);
    expect_received(&pool.server, 0, QUEUE_DEPTH);

    supply(&pool, 0, 4);
    OK(dat_srq_set_lw(pool.srq, 6));
    FAILS(DAT_INVALID_STATE, dat_srq_resize(pool.srq, 5));
    OK(dat_srq_resize(pool.srq, 8));
    deliver(&pool.client, 0, 4);
    expect_received(&pool.server, 0, 4);
}

TEST(low_watermark_fires_once_each_time_it_is_set)
{
    struct pool pool = pool_make();
    supply(&pool, 0, 8);
    OK(dat_srq_set_lw(pool.srq, 6));
    EQUAL(srq_parameters(pool.srq).low_watermark, 6);
    deliver(&pool.client, 0, 2);
    expect_quiet(server_node()->async);
    deliver(&pool.client, 2, 1);
    expect_alarm(pool.srq, DAT_SRQ_LOW_WATERMARK_EVENT);
    deliver(&pool.client, 3, 1);
    expect_received(&pool.server, 0, 4);
    expect_quiet(server_node()->async);

    OK(dat_srq_set_lw(pool.srq, 6));
    expect_alarm(pool.srq, DAT_SRQ_LOW_WATERMARK_EVENT);
}

TEST(soft_watermark_fires_once_when_an_endpoint_holds_too_many)
{
    struct pool pool = pool_make();
    supply(&pool, 0, DEPTH);
    FAILS(DAT_INVALID_PARAMETER, dat_ep_set_watermark(pool.server.ep, -5, DAT_WATERMARK_INFINITE));
    OK(dat_ep_set_watermark(pool.server.ep, 2, DAT_WATERMARK_INFINITE));
    for (int i = 0; i < 4; i += 2) {
        deliver(&pool.client, i, 2);
        expect_received(&pool.server, i, 2);
    }
    expect_quiet(server_node()->async);
    deliver(&pool.client, 4, 3);
    expect_alarm(pool.server.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
    deliver(&pool.client, 7, 2);
    expect_quiet(server_node()->async);
    expect_received(&pool.server, 4, 5);

    deliver(&pool.client, 9, 2);
    OK(dat_ep_set_watermark(pool.server.ep, 1, DAT_WATERMARK_INFINITE));
    expect_alarm(pool.server.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
}

TEST(hard_watermark_breaks_only_the_greedy_connection)
{
    struct pool pool = pool_make();
    struct pair other = pool_join(&pool);
    supply(&pool, 0, DEPTH);
    OK(dat_ep_set_watermark(pool.server.ep, DAT_WATERMARK_INFINITE, 2));
    deliver(&pool.client, 0, 2);
    expect_quiet(pool.server.connection);
    post_sends(&pool.client, 2, 1);
    expect_end(&pool.server, BROKEN);
    expect_loss(&pool.client);
    CHECK(expect_settled(pool.server.receives, 0, 3) >= 2);
    deliver(&other.client, 3, 1);
    expect_received(&other.server, 3, 1);
}
