/* Upstream reports DISCONNECTED here, so a program that waits for that alone needs to be told. */
#include <arpa/inet.h>

#include "test/kit/process.h"

TEST(stays_broken_through_graceful_closes_and_prints_one_line)
{
    struct pair p = pair_connected();
    DAT_RMR_TRIPLET source = remote_part(&p.server.memory, 0, 77);
    source.rmr_context ^= 0x55;
    capture_begin();
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(p.client.memory, 0, 77), COOKIE(0), &source, 0));
    const DAT_DTO_COMPLETION_STATUS status = DTO(next_event(p.client.requests)).status;
    if (is_iwarp(p.client.node) && status == DAT_DTO_ERR_FLUSHED) {
        capture_end();
        test_skip("the adapter reports a refused read as flushed, and gives no cause");
    }
    CHECK(status != DAT_DTO_SUCCESS);
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    OK(dat_ep_disconnect(p.server.ep, GRACEFUL));
    expect_end(&p.client, BROKEN);
    expect_loss(&p.server);
    const char *printed = capture_end();

    const struct sockaddr_in6 *peer = &p.server.node->address;
    const void *host = peer->sin6_family == AF_INET
                           ? (const void *)&((const struct sockaddr_in *)peer)->sin_addr
                           : &peer->sin6_addr;
    char address[INET6_ADDRSTRLEN], wanted[128];
    snprintf(wanted, sizeof wanted, "(peer %s): an RDMA read of 77 bytes failed: ",
             inet_ntop(peer->sin6_family, host, address, sizeof address));
    const char *line = strstr(printed, wanted);
    if (!line || strstr(line + 1, wanted) || !strstr(printed, " ep "))
        FAIL("it printed: %s", printed);
}
