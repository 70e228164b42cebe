/* Between two of ours, the scm name keeps to UD messages. In the guest, on our scm alone. */
#include <unistd.h>

#include "openib_ucm/protocol/wire.h"
#include "test/kit/process.h"

TEST(two_of_ours_hold_no_stream_and_keep_the_larger_private_data)
{
    struct pair pair = pair_make();
    const struct listener *listener = listener_of(pair.server.node);
    const int descriptors = usage_now().descriptors;
    uint8_t data[UCM_DATA_MAX];
    pattern_fill(data, sizeof(data), 1);
    OK(connect_with(&pair.client, listener, options.limit, sizeof(data), data));
    DAT_CR_HANDLE request = next_request(listener);
    expect_pattern(request_parameters(request).private_data, sizeof(data), 1);
    OK(dat_cr_accept(request, pair.server.ep, sizeof(data), data));
    expect_pattern(CONNECTION(expect_established(&pair.client)).private_data, sizeof(data), 1);
    AWAIT(usage_now().descriptors == descriptors);
}

TEST(one_of_ours_that_answers_late_is_not_taken_for_upstream)
{
    struct peer peer = peer_start(1);
    struct end end = end_make(client_node());
    const int descriptors = usage_now().descriptors;
    peer_stop(&peer);
    start_connect(&end, &peer.listener);
    AWAIT(usage_now().descriptors > descriptors);
    peer_continue(&peer);
    expect_established(&end);
    EQUAL(usage_now().descriptors, descriptors);
    peer_echo(&end, 0);
}

TEST(qualifiers_that_share_a_tcp_port_stay_distinct)
{
    struct listener listeners[2];
    for (int i = 0; i < COUNT(listeners); i++) {
        struct listener *listener = &listeners[i];
        *listener = *listener_of(server_node());
        listener->qualifier = 20222 + (i ? 0 : UINT64_C(1) << 40);
        OK(dat_psp_create(listener->node->ia, listener->qualifier, listener->evd,
                          DAT_PSP_CONSUMER_FLAG, &listener->psp));
    }
    for (int i = 0; i < COUNT(listeners); i++) {
        struct pair pair = pair_make();
        start_connect(&pair.client, &listeners[i]);
        accept_and_establish(next_request(&listeners[i]), &pair.client, &pair.server);
    }
}
