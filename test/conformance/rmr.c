/* Remote memory regions: binding, revoking, sends that invalidate, and reads into an RMR. */
#include "test/kit/kit.h"

#define REMOTE_ACCESS (DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG)
#define START 1024
#define LENGTH 1024

static const struct scope {
    const char *name;
    DAT_RETURN (*create)(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);
    DAT_RMR_SCOPE scope;
} scopes[] = {{"zone_scope", dat_rmr_create, DAT_RMR_SCOPE_PZ},
              {"endpoint_scope", dat_rmr_create_for_ep, DAT_RMR_SCOPE_EP}};
#define ZONE_SCOPE (&scopes[0])
#define ENDPOINT_SCOPE (&scopes[1])

/* The server's window on memory that is otherwise closed to the client. */
struct window {
    struct end client, server;
    DAT_RMR_HANDLE rmr;
    struct region region;
};

static struct window window_make(const struct scope *scope)
{
    struct node *node = server_node();
    DAT_RMR_HANDLE rmr;
    DAT_RMR_SCOPE offered = node->provider.rmr_scope_supported;
    if (node->attr.max_rmrs == 0 || (offered != DAT_RMR_SCOPE_ANY && offered != scope->scope)) {
        FAILS(DAT_MODEL_NOT_SUPPORTED, scope->create(node->pz, &rmr));
        test_skip("the device has no memory windows of this scope");
    }
    OK(scope->create(node->pz, &rmr));
    struct pair p = pair_connected();
    return (struct window){p.client, p.server, rmr, region_make(node, 4 * LENGTH, LOCAL_ACCESS)};
}

static DAT_RETURN try_bind(struct window *w, size_t offset, size_t length,
                           DAT_MEM_PRIV_FLAGS access, DAT_COMPLETION_FLAGS flags)
{
    return dat_rmr_bind(w->rmr, w->region.lmr, LOCAL(w->region, offset, length), access,
                        DAT_VA_TYPE_VA, w->server.ep, COOKIE(77), flags, &w->region.rmr_context);
}

static void expect_bound(const struct window *w, DAT_DTO_COMPLETION_STATUS status)
{
    DAT_EVENT event = expect_event(w->server.requests, DAT_RMR_BIND_COMPLETION_EVENT);
    EQUAL(BIND(event).rmr_handle, w->rmr);
    EQUAL(BIND(event).user_cookie.as_64, 77);
    EQUAL(BIND(event).status, status);
}

static void bind_window(struct window *w, size_t offset, size_t length, DAT_MEM_PRIV_FLAGS access)
{
    OK(try_bind(w, offset, length, access, 0));
    expect_bound(w, DAT_DTO_SUCCESS);
}

static void post_write(const struct end *from, const struct region *to, size_t offset)
{
    pattern_fill(slot(from, 0), SLOT, offset);
    OK(dat_ep_post_rdma_write(from->ep, 1, LOCAL(from->memory, 0, SLOT), COOKIE(0),
                              REMOTE(*to, offset, SLOT), 0));
}

static void expect_writable(const struct end *from, const struct region *to, size_t offset)
{
    post_write(from, to, offset);
    expect_done(from->requests, 0, DAT_DTO_RDMA_WRITE, SLOT);
    expect_pattern(to->bytes + offset, SLOT, offset);
    zero_fill(to->bytes + offset, SLOT);
}

static void expect_closed(const struct end *from, const struct region *to, size_t offset)
{
    post_write(from, to, offset);
    expect_completion(from->requests, 0, DAT_DTO_ERR_REMOTE_ACCESS);
    expect_end(from, BROKEN);
    expect_zeros(to->bytes, to->size);
}

static DAT_RMR_PARAM rmr_parameters(DAT_RMR_HANDLE rmr)
{
    DAT_RMR_PARAM parameters;
    OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &parameters));
    return parameters;
}

TEST_EACH(bind_opens_its_range, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    DAT_RMR_PARAM got = rmr_parameters(w.rmr);
    EQUAL(got.ia_handle, w.server.node->ia);
    EQUAL(got.pz_handle, w.server.node->pz);
    EQUAL(got.lmr_triplet.virtual_address, w.region.bytes + START);
    EQUAL(got.lmr_triplet.segment_length, LENGTH);
    EQUAL(got.mem_priv, REMOTE_ACCESS);
    EQUAL(got.rmr_context, w.region.rmr_context);
    EQUAL(got.rmr_scope, row->scope);

    pattern_fill(w.region.bytes + START, SLOT, 5);
    OK(dat_ep_post_rdma_read(w.client.ep, 1, LOCAL(w.client.memory, SLOT, SLOT), COOKIE(1),
                             REMOTE(w.region, START, SLOT), 0));
    expect_done(w.client.requests, 1, DAT_DTO_RDMA_READ, SLOT);
    expect_pattern(slot(&w.client, 1), SLOT, 5);
    expect_writable(&w.client, &w.region, START);
    expect_writable(&w.client, &w.region, START + LENGTH - SLOT);
}

TEST_EACH(bind_opens_nothing_beyond_its_range, scopes)
{
    if (is_soft_roce(server_node()))
        test_skip("Soft-RoCE checks the bounds of the region, not those of the window");
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    expect_closed(&w.client, &w.region, START + LENGTH - SLOT + 1);
    expect_end(&w.server, BROKEN);
}

TEST_EACH(bind_grants_only_its_privileges, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, DAT_MEM_PRIV_REMOTE_READ_FLAG);
    expect_closed(&w.client, &w.region, START);
}

TEST_EACH(context_may_be_sent_in_the_very_next_message, scopes)
{
    struct window w = window_make(row);
    post_receives(&w.client, 1, 1);
    OK(try_bind(&w, START, LENGTH, REMOTE_ACCESS, DAT_COMPLETION_SUPPRESS_FLAG));
    post_sends(&w.server, 1, 1);
    expect_received(&w.client, 1, 1);
    expect_writable(&w.client, &w.region, START);
    expect_sent(&w.server, 1, 1);
    expect_empty(w.server.requests);
}

TEST_EACH(rebinding_kills_the_old_context, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    struct region old = w.region;
    expect_writable(&w.client, &old, START);
    bind_window(&w, START, 2 * LENGTH, REMOTE_ACCESS);
    CHECK(w.region.rmr_context != old.rmr_context);
    expect_writable(&w.client, &w.region, START + LENGTH);
    expect_closed(&w.client, &old, START);
}

TEST_EACH(empty_bind_revokes_and_releases_the_lmr, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    struct region old = w.region;
    FAILS(DAT_INVALID_STATE, dat_lmr_free(w.region.lmr));
    expect_writable(&w.client, &old, START);
    bind_window(&w, START, 0, REMOTE_ACCESS);
    EQUAL(rmr_parameters(w.rmr).lmr_triplet.segment_length, 0);
    expect_closed(&w.client, &old, START);
    OK(dat_lmr_free(w.region.lmr));
}

TEST_EACH(free_revokes_and_releases_the_lmr, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    expect_writable(&w.client, &w.region, START);
    OK(dat_rmr_free(w.rmr));
    expect_closed(&w.client, &w.region, START);
    OK(dat_lmr_free(w.region.lmr));
}

TEST_EACH(other_connections_of_the_zone_have_access_only_with_zone_scope, scopes)
{
    struct window w = window_make(row);
    struct pair other = pair_connected();
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    if (row == ENDPOINT_SCOPE)
        expect_closed(&other.client, &w.region, START);
    else
        expect_writable(&other.client, &w.region, START);
}

TEST_EACH(only_zone_scope_outlives_the_connection, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    OK(dat_ep_disconnect(w.client.ep, GRACEFUL));
    expect_end(&w.client, DISCONNECTED);
    expect_end(&w.server, DISCONNECTED);
    OK(dat_ep_reset(w.client.ep));
    OK(dat_ep_reset(w.server.ep));
    join(&w.client, &w.server);
    if (row == ZONE_SCOPE) {
        expect_writable(&w.client, &w.region, START);
        return;
    }
    struct region old = w.region;
    EQUAL(rmr_parameters(w.rmr).lmr_triplet.segment_length, 0);
    bind_window(&w, 0, SLOT, REMOTE_ACCESS);
    expect_writable(&w.client, &w.region, 0);
    expect_closed(&w.client, &old, START);
}

TEST_EACH(refused_bind_leaves_the_window_as_it_was, scopes)
{
    struct window w = window_make(row);
    struct node *node = w.server.node;
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);

    struct window bad = w;
    FAILS(DAT_INVALID_PARAMETER, try_bind(&bad, START, w.region.size, REMOTE_ACCESS, 0));
    FAILS(DAT_INVALID_PARAMETER, try_bind(&bad, -1, LENGTH, REMOTE_ACCESS, 0));
    bad.region = region_make(node, LENGTH, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    FAILS(DAT_PRIVILEGES_VIOLATION, try_bind(&bad, 0, LENGTH, REMOTE_ACCESS, 0));
    DAT_PZ_HANDLE elsewhere;
    OK(dat_pz_create(node->ia, &elsewhere));
    bad.region = region_in_zone(node, elsewhere, LENGTH, LOCAL_ACCESS);
    FAILS(DAT_PROTECTION_VIOLATION, try_bind(&bad, 0, LENGTH, REMOTE_ACCESS, 0));
    OK(dat_lmr_free(bad.region.lmr));
    FAILS(DAT_INVALID_HANDLE, try_bind(&bad, 0, LENGTH, REMOTE_ACCESS, 0));
    bad = w;
    bad.server = end_make(node);
    FAILS(DAT_INVALID_STATE, try_bind(&bad, 0, LENGTH, REMOTE_ACCESS, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_rmr_query(w.rmr, DAT_RMR_FIELD_ALL, NULL));
    FAILS(DAT_INVALID_PARAMETER, row->create(node->pz, NULL));
    expect_writable(&w.client, &w.region, START);

    OK(row->create(elsewhere, &bad.rmr));
    FAILS(DAT_INVALID_STATE, dat_pz_free(elsewhere));
}

TEST_EACH(bind_that_never_ran_is_flushed_and_holds_nothing, scopes)
{
    struct window w = window_make(row);
    OK(dat_ep_disconnect(w.server.ep, ABRUPT));
    OK(try_bind(&w, START, LENGTH, REMOTE_ACCESS, 0));
    expect_bound(&w, DAT_RMR_BIND_FAILURE);
    OK(dat_lmr_free(w.region.lmr));
}

static void send_invalidating(const struct window *w, DAT_BOOLEAN invalidate)
{
    post_receives(&w->server, 1, 1);
    pattern_fill(slot(&w->client, 1), SLOT, 1);
    OK(dat_ep_post_send_with_invalidate(w->client.ep, 1, LOCAL(w->client.memory, SLOT, SLOT),
                                        COOKIE(1), 0, invalidate, w->region.rmr_context));
}

TEST(send_invalidates_an_endpoints_window)
{
    struct window w = window_make(ENDPOINT_SCOPE);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    send_invalidating(&w, DAT_FALSE);
    expect_received(&w.server, 1, 1);
    expect_sent(&w.client, 1, 1);

    struct region old;
    for (int round = 0; round < 2; round++) {
        if (round)
            bind_window(&w, START, LENGTH, REMOTE_ACCESS);
        old = w.region;
        expect_writable(&w.client, &old, START);
        send_invalidating(&w, DAT_TRUE);
        DAT_EVENT event = expect_completion(w.server.receives, 1, DAT_DTO_SUCCESS);
        EQUAL(DTO(event).operation, DAT_DTO_RECEIVE_WITH_INVALIDATE);
        EQUAL(DTO(event).rmr_context, old.rmr_context);
        EQUAL(DTO(event).transfered_length, SLOT);
        expect_sent(&w.client, 1, 1);
        EQUAL(rmr_parameters(w.rmr).lmr_triplet.segment_length, 0);
    }
    expect_closed(&w.client, &old, START);
    OK(dat_lmr_free(w.region.lmr));
}

TEST(send_cannot_invalidate_a_zones_window)
{
    struct window w = window_make(ZONE_SCOPE);
    if (w.client.node->provider.rmr_scope_supported == DAT_RMR_SCOPE_PZ)
        test_skip("the device has no sends that invalidate");
    struct pair other = pair_connected();
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    send_invalidating(&w, DAT_TRUE);
    expect_settled(w.client.requests, 1, 1);
    EQUAL(expect_settled(w.server.receives, 1, 1), 0);
    expect_end(&w.server, BROKEN);
    expect_loss(&w.client);
    expect_writable(&other.client, &w.region, START);
}

TEST_EACH(read_lands_in_an_rmr, scopes)
{
    struct window w = window_make(row);
    bind_window(&w, START, LENGTH, REMOTE_ACCESS);
    DAT_EP_HANDLE ep = w.server.ep;
    DAT_RMR_TRIPLET *source = REMOTE(w.client.memory, 0, SLOT);
    pattern_fill(slot(&w.client, 0), SLOT, 3);

    REFUSED(
        dat_ep_post_rdma_read_to_rmr(ep, REMOTE(w.region, START - 1, SLOT), COOKIE(0), source, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_post_rdma_read_to_rmr(ep, NULL, COOKIE(0), source, 0));
    OK(dat_ep_post_rdma_read_to_rmr(ep, REMOTE(w.region, START, SLOT), COOKIE(1), source, 0));
    OK(dat_ep_post_rdma_read_to_rmr(ep, REMOTE(w.server.memory, 0, SLOT), COOKIE(2), source, 0));
    expect_done(w.server.requests, 1, DAT_DTO_RDMA_READ, SLOT);
    expect_done(w.server.requests, 2, DAT_DTO_RDMA_READ, SLOT);
    expect_pattern(w.region.bytes + START, SLOT, 3);
    expect_pattern(slot(&w.server, 0), SLOT, 3);

    bind_window(&w, START, LENGTH, DAT_MEM_PRIV_REMOTE_READ_FLAG);
    REFUSED(dat_ep_post_rdma_read_to_rmr(ep, REMOTE(w.region, START, SLOT), COOKIE(3), source, 0));
}
