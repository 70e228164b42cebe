/* Where adapters differ beneath DAT, and a program must not notice. test/adapters shows each. */
#include "test/kit/process.h"

#define SUPPRESS DAT_COMPLETION_SUPPRESS_FLAG

static bool is_made_by(const struct node *node, const char *vendor)
{
    return strcmp(node->attr.vendor_name, vendor) == 0;
}

static DAT_RETURN try_write(const struct pair *p, uint64_t number, DAT_COMPLETION_FLAGS flags)
{
    const size_t offset = number % QUEUE_DEPTH * SLOT;
    return dat_ep_post_rdma_write(p->client.ep, 1, LOCAL(p->client.memory, offset, SLOT),
                                  COOKIE(number), REMOTE(p->server.memory, offset, SLOT), flags);
}

/* The thirds of a slot, last first, so that one run of bytes would land in the wrong places. */
static DAT_RETURN try_scattered_read(const struct pair *p, int number, DAT_RMR_TRIPLET source)
{
    const size_t base = (size_t)number * SLOT;
    DAT_LMR_TRIPLET sinks[] = {local_part(&p->client.memory, base + 156, 100),
                               local_part(&p->client.memory, base + 1, 155),
                               local_part(&p->client.memory, base, 1)};
    return dat_ep_post_rdma_read(p->client.ep, COUNT(sinks), sinks, COOKIE(number), &source, 0);
}

TEST(queue_full_of_scattered_reads_fills_every_segment)
{
    struct pair p = pair_connected();
    for (int round = 0; round < 3; round++) {
        pattern_fill(p.server.memory.bytes, p.server.memory.size, round + 1);
        for (int i = 0; i < QUEUE_DEPTH; i++)
            OK(try_scattered_read(&p, i, remote_part(&p.server.memory, i * SLOT, SLOT)));
        for (int i = 0; i < QUEUE_DEPTH; i++) {
            expect_done(p.client.requests, i, DAT_DTO_RDMA_READ, SLOT);
            const unsigned char *got = slot(&p.client, i), *source = slot(&p.server, i);
            CHECK(memcmp(got + 156, source, 100) == 0);
            CHECK(memcmp(got + 1, source + 100, 155) == 0);
            EQUAL(got[0], source[255]);
        }
    }
    expect_quiet(p.client.requests);
}

TEST(scattered_read_that_fails_completes_once)
{
    struct pair p = pair_connected();
    DAT_RMR_TRIPLET source = remote_part(&p.server.memory, 0, SLOT);
    /* Its first segment is within the region, and its second is not. */
    source.virtual_address += p.server.memory.size - 120;
    OK(try_scattered_read(&p, 0, source));
    EQUAL(expect_settled(p.client.requests, 0, 1), 0);
    expect_loss(&p.client);
    expect_quiet(p.client.requests);
}

/* The sizes pass every adapter's limit on inline data. */
TEST(short_messages_arrive_whole_from_any_number_of_segments)
{
    static const int sizes[] = {0, 3, 47, 48, 49, 80, 81, 96, 97, 101, 102, 128, 129, SLOT};
    struct pair p = pair_connected();
    for (int i = 0; i < 3 * COUNT(sizes); i++) {
        const int size = sizes[i / 3], count = i % 3 + 1;
        DAT_LMR_TRIPLET parts[3];
        for (int n = 0; n < count; n++)
            parts[n] = local_part(&p.client.memory, size * n / count,
                                  size * (n + 1) / count - size * n / count);
        pattern_fill(slot(&p.client, 0), size, i + 1);
        post_receives(&p.server, 1, 1);
        OK(dat_ep_post_rdma_write(p.client.ep, count, parts, COOKIE(0),
                                  REMOTE(p.server.memory, 0, size), 0));
        OK(dat_ep_post_send(p.client.ep, count, parts, COOKIE(1), 0));
        expect_done(p.client.requests, 0, DAT_DTO_RDMA_WRITE, size);
        expect_done(p.client.requests, 1, DAT_DTO_SEND, size);
        expect_done(p.server.receives, 1, DAT_DTO_RECEIVE, size);
        expect_pattern(slot(&p.server, 0), size, i + 1);
        expect_pattern(slot(&p.server, 1), size, i + 1);
    }
}

TEST(posts_that_meet_the_peers_close_are_flushed)
{
    for (int round = 0; round < 8; round++) {
        struct pair p = pair_connected();
        OK(dat_ep_disconnect(p.server.ep, ABRUPT));
        for (int i = 0; i < QUEUE_DEPTH; i++) {
            OK(try_receive(&p.client, i));
            OK(try_write(&p, i, 0));
        }
        expect_loss(&p.client);
        expect_flushed(p.client.receives, 0, QUEUE_DEPTH);
        expect_settled(p.client.requests, 0, QUEUE_DEPTH);
    }
}

TEST(every_advertised_limit_holds_at_once)
{
    const DAT_IA_ATTR *most = &client_node()->attr;
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_recv_dtos = attr.max_request_dtos = most->max_dto_per_ep;
    attr.max_recv_iov = attr.max_request_iov = most->max_iov_segments_per_dto;
    attr.max_rdma_read_iov = most->max_iov_segments_per_rdma_read;
    attr.max_rdma_write_iov = most->max_iov_segments_per_rdma_write;
    attr.max_rdma_read_in = most->max_rdma_read_per_ep_in;
    attr.max_rdma_read_out = most->max_rdma_read_per_ep_out;
    struct pair p = {end_planned(client_node(), (struct end_plan){.attr = &attr}),
                     end_make(server_node())};
    join(&p.client, &p.server);
    expect_working(&p.client, &p.server);
}

TEST(advertised_shared_queue_can_be_made)
{
    struct node *node = server_node();
    DAT_SRQ_ATTR attr = {node->attr.max_recv_per_srq, 1, 0};
    DAT_SRQ_HANDLE srq;
    CHECK(node->attr.max_recv_per_srq >= 0);
    EQUAL(node->attr.max_recv_per_srq > 0, node->provider.srq_supported);
    if (node->provider.srq_supported)
        OK(dat_srq_create(node->ia, node->pz, &attr, &srq));
    else
        FAILS(DAT_MODEL_NOT_SUPPORTED, dat_srq_create(node->ia, node->pz, &attr, &srq));
}

TEST(windows_are_advertised_where_they_can_be_made)
{
    struct node *node = client_node();
    DAT_RMR_HANDLE rmr;
    const bool for_pz = dat_rmr_create(node->pz, &rmr) == DAT_SUCCESS;
    const bool for_ep = dat_rmr_create_for_ep(node->pz, &rmr) == DAT_SUCCESS;
    EQUAL(node->attr.max_rmrs > 0, for_pz || for_ep);
    EQUAL(node->provider.rmr_scope_supported == DAT_RMR_SCOPE_ANY, for_pz && for_ep);
    /* Every ConnectX has them, whatever number it reports. */
    CHECK(for_pz || !is_made_by(node, "0x0002c9"));
}

/* NetPIPE asks for this, whatever is advertised. */
TEST(very_deep_queue_is_made_or_its_limit_is_named)
{
    struct pair p = pair_make();
    struct end *end = &p.client;
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_recv_dtos = attr.max_request_dtos = 50000;
    attr.max_recv_iov = attr.max_request_iov = 1;
    attr.max_rdma_read_iov = attr.max_rdma_write_iov = 1;
    capture_begin();
    const DAT_RETURN result = dat_ep_create(end->node->ia, end->node->pz, end->receives,
                                            end->requests, end->connection, &attr, &end->ep);
    const char *said = capture_end();
    if (result != DAT_SUCCESS) {
        CHECK(!is_made_by(end->node, "0xffffff")); /* Soft-RoCE takes a million */
        CHECK(strstr(said, "500") && strstr(said, "limit"));
        return;
    }
    join(&p.client, &p.server);
    expect_working(&p.client, &p.server);
}

enum { CROWD = 6 };

/* Endpoints that join one after another, each with its queue full before the next is made. */
static void crowd_on(DAT_EVD_HANDLE requests, struct pair pairs[CROWD])
{
    for (int i = 0; i < CROWD; i++) {
        struct pair *p = &pairs[i];
        *p = pair_make();
        const DAT_EP_ATTR attr = usual_attributes();
        OK(dat_ep_create(p->client.node->ia, p->client.node->pz, NULL, requests,
                         p->client.connection, (DAT_EP_ATTR *)&attr, &p->client.ep));
        join(&p->client, &p->server);
        pattern_fill(p->client.memory.bytes, QUEUE_DEPTH * SLOT, i + 1);
        for (int n = 0; n < QUEUE_DEPTH; n++)
            OK(try_write(p, i * QUEUE_DEPTH + n, 0));
    }
}

static const struct shortness {
    const char *name;
    bool has_evd;
} shortnesses[] = {{"of_length_one", true}, {"that_is_null", false}};

TEST_EACH(nothing_overruns_an_evd, shortnesses)
{
    DAT_EVD_HANDLE evd = row->has_evd ? evd_make(client_node(), 1, DAT_EVD_DTO_FLAG) : NULL;
    struct pair pairs[CROWD];
    crowd_on(evd, pairs);
    for (int i = 0; i < CROWD; i++) {
        OK(dat_ep_disconnect(pairs[i].client.ep, GRACEFUL));
        expect_end(&pairs[i].client, DISCONNECTED);
        expect_pattern(pairs[i].server.memory.bytes, QUEUE_DEPTH * SLOT, i + 1);
    }
    int taken[CROWD] = {0};
    for (int i = 0; evd && i < CROWD * QUEUE_DEPTH; i++) {
        const DAT_EVENT event = next_event(evd);
        const uint64_t number = DTO(event).user_cookie.as_64;
        EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
        EQUAL(number % QUEUE_DEPTH, taken[number / QUEUE_DEPTH]++);
    }
    expect_quiet(client_node()->async);
}

TEST(waiter_is_woken_by_endpoints_made_while_it_sleeps)
{
    struct end_plan plan = {.receives = evd_make(server_node(), 1, DAT_EVD_DTO_FLAG)};
    for (int i = 0; i < CROWD; i++) {
        struct waiter *waiter = wait_on_evd(plan.receives, 1);
        struct pair p = {end_make(client_node()), end_planned(server_node(), plan)};
        join(&p.client, &p.server);
        post_receives(&p.server, i, 1);
        post_sends(&p.client, i, 1);
        OK(waiter_result(waiter));
        EQUAL(DTO(waiter->event).user_cookie.as_64, i);
    }
}

static void require_shared_queues(void)
{
    if (!server_node()->provider.srq_supported)
        test_skip("the adapter has no shared receive queues");
}

TEST(shared_queue_holds_what_a_resize_has_granted)
{
    require_shared_queues();
    struct region memory = region_make(server_node(), SLOT, LOCAL_ACCESS);
    for (int depth = 17; depth <= 65; depth += 8) {
        DAT_SRQ_HANDLE srq = srq_make(server_node(), 16);
        capture_begin();
        const DAT_RETURN result = dat_srq_resize(srq, depth);
        capture_end();
        if (result != DAT_SUCCESS)
            FAILS(DAT_MODEL_NOT_SUPPORTED, result);
        for (int i = 0; i < (result == DAT_SUCCESS ? depth : 16); i++)
            OK(dat_srq_post_recv(srq, 1, LOCAL(memory, 0, SLOT), COOKIE(i)));
    }
}

TEST(freed_endpoint_gives_back_the_shared_buffer_that_it_was_filling)
{
    enum { BUFFERS = 8 };
    require_shared_queues();
    /* Soft-RoCE drops a buffer that is half filled, so there a message is one packet. */
    const size_t size = is_soft_roce(server_node()) ? 256 : 64 << 10;
    struct region source = region_make(client_node(), size, LOCAL_ACCESS);
    struct region sink = region_make(server_node(), size, LOCAL_ACCESS);
    const struct end_plan plan = {.srq = srq_make(server_node(), BUFFERS),
                                  .receives = evd_make(server_node(), BUFFERS, DAT_EVD_DTO_FLAG)};
    for (int i = 0; i < BUFFERS; i++)
        OK(dat_srq_post_recv(plan.srq, 1, LOCAL(sink, 0, size), COOKIE(i)));

    int completed = 0;
    for (int round = 0; round < BUFFERS / 2; round++) {
        struct pair p = {end_make(client_node()), end_planned(server_node(), plan)};
        join(&p.client, &p.server);
        OK(dat_ep_post_send(p.client.ep, 1, LOCAL(source, 0, size), COOKIE(0), 0));
        OK(dat_ep_free(p.server.ep));
        while (dat_evd_dequeue(plan.receives, &(DAT_EVENT){0}) == DAT_SUCCESS)
            completed++;
    }
    struct pair p = {end_make(client_node()), end_planned(server_node(), plan)};
    join(&p.client, &p.server);
    post_sends(&p.client, 0, BUFFERS - completed);
    for (; completed < BUFFERS; completed++)
        EQUAL(DTO(next_event(plan.receives)).status, DAT_DTO_SUCCESS);
}

static struct pair pair_after_three_suppressed_writes(void)
{
    struct pair p = pair_connected();
    pattern_fill(p.client.memory.bytes, 3 * SLOT, 1);
    for (int i = 0; i < 3; i++)
        OK(try_write(&p, i, SUPPRESS));
    AWAIT(has_pattern(p.server.memory.bytes, 3 * SLOT, 1));
    return p;
}

TEST(fault_after_suppressed_requests_has_its_own_cookie)
{
    struct pair p = pair_after_three_suppressed_writes();
    DAT_RMR_TRIPLET source = remote_part(&p.server.memory, 0, SLOT);
    source.rmr_context ^= 0x55;
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(p.client.memory, 0, SLOT), COOKIE(3), &source,
                             0));
    EQUAL(expect_settled(p.client.requests, 3, 1), 0);
    expect_loss(&p.client);
    expect_quiet(p.client.requests);
}

TEST(suppressed_requests_that_were_answered_are_not_flushed)
{
    struct pair p = pair_after_three_suppressed_writes();
    /* The peer's messages follow its acknowledgements. */
    for (int i = 4; i < 12; i++)
        pass_message(&p.server, &p.client, i);
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_end(&p.client, DISCONNECTED);
    expect_quiet(p.client.requests);
}
