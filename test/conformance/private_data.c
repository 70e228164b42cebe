/* The bytes that travel with a request, an accept and a reject. */
#include "test/kit/kit.h"

#define ROOM 8192

static const struct size {
    const char *name;
    int bytes; /* negative for the limit */
} sizes[] = {{"none", 0}, {"one_byte", 1}, {"48_bytes", 48}, {"at_the_limit", -1}};

/* rdma_cm pads private data, and has a limit of its own for each message. */
static bool is_padded(const struct node *node)
{
    return node->provider.max_private_data_size == 56;
}

static int limit_of(const struct node *node, int if_padded)
{
    return is_padded(node) ? if_padded : node->provider.max_private_data_size;
}
#define CONNECT_LIMIT(node) limit_of(node, 56)
#define ACCEPT_LIMIT(node) limit_of(node, 196)
#define REJECT_LIMIT(node)                                                                         \
    limit_of(node, 148 - 4) /* four bytes mark the reject as a consumer's                          \
                             */

static void expect_private_data(void *data, int size, int sent, int seed)
{
    if (is_padded(client_node()))
        CHECK(size >= sent);
    else
        EQUAL(size, sent);
    if (size == 0)
        return;
    EQUAL((uintptr_t)data % 8, 0);
    expect_pattern(data, sent, seed);
    expect_zeros((char *)data + sent, size - sent);
}

TEST_EACH(reaches_the_acceptor_and_the_requester, sizes)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    int out = row->bytes < 0 ? CONNECT_LIMIT(p.client.node) : row->bytes;
    int back = row->bytes < 0 ? ACCEPT_LIMIT(p.client.node) : row->bytes;
    unsigned char data[ROOM];

    pattern_fill(data, sizeof data, 1);
    OK(connect_with(&p.client, listener, options.limit, out, data));
    pattern_fill(data, sizeof data, 2);
    DAT_CR_HANDLE request = next_request(listener);
    DAT_CR_PARAM asked = request_parameters(request);
    expect_private_data(asked.private_data, asked.private_data_size, out, 1);

    OK(dat_cr_accept(request, p.server.ep, back, data));
    pattern_fill(data, sizeof data, 3);
    DAT_EVENT event = expect_established(&p.client);
    EQUAL(CONNECTION(expect_established(&p.server)).private_data_size, 0);

    /* It stays valid until the endpoint is reset or freed. */
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_end(&p.server, DISCONNECTED);
    expect_private_data(CONNECTION(event).private_data, CONNECTION(event).private_data_size, back,
                        2);
}

TEST_EACH(travels_with_a_reject, sizes)
{
    struct end client = end_make(client_node());
    struct listener *listener = listener_of(server_node());
    int size = row->bytes < 0 ? REJECT_LIMIT(client.node) : row->bytes;
    unsigned char data[ROOM];
    pattern_fill(data, sizeof data, 1);
    start_connect(&client, listener);
    OK(dat_cr_reject(next_request(listener), size, data));
    pattern_fill(data, sizeof data, 2);
    DAT_EVENT event = expect_end(&client, DAT_CONNECTION_EVENT_PEER_REJECTED);
    expect_private_data(CONNECTION(event).private_data, CONNECTION(event).private_data_size, size,
                        1);
}

TEST(one_byte_too_many_is_refused_and_changes_nothing)
{
    struct pair p = pair_make();
    struct node *node = p.client.node;
    struct listener *listener = listener_of(p.server.node);
    unsigned char data[ROOM] = {0};
    CHECK(is_padded(node) || node->provider.max_private_data_size >= 64);
    CHECK(node->provider.max_private_data_size < ROOM);

    FAILS(DAT_INVALID_PARAMETER,
          connect_with(&p.client, listener, options.limit, CONNECT_LIMIT(node) + 1, data));
    expect_state(&p.client, DAT_EP_STATE_UNCONNECTED);
    start_connect(&p.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    FAILS(DAT_INVALID_PARAMETER, dat_cr_reject(request, REJECT_LIMIT(node) + 1, data));
    FAILS(DAT_INVALID_PARAMETER, dat_cr_accept(request, p.server.ep, ACCEPT_LIMIT(node) + 1, data));
    expect_state(&p.server, DAT_EP_STATE_UNCONNECTED);
    accept_and_establish(request, &p.client, &p.server);
}

TEST(request_data_can_be_edited_and_sent_back)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    unsigned char data[48] = {0};
    OK(connect_with(&p.client, listener, options.limit, sizeof data, data));
    DAT_CR_HANDLE request = next_request(listener);
    void *theirs = request_parameters(request).private_data;
    pattern_fill(theirs, sizeof data, 7);
    OK(dat_cr_accept(request, p.server.ep, sizeof data, theirs));
    DAT_EVENT event = expect_established(&p.client);
    expect_private_data(CONNECTION(event).private_data, CONNECTION(event).private_data_size,
                        sizeof data, 7);
}
