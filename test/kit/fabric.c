/* Where fabrics differ. doc/guarantees.md has the rules of each. */
#define KIT_SOURCE
#include "test/kit/kit.h"

/* DAT's own sign of it: only there does the sink of a read need the privilege of a write. */
bool is_iwarp(const struct node *node)
{
    return node->provider.rdma_write_for_rdma_read_req;
}

bool is_siw(const struct node *node)
{
    return strcmp(node->attr.vendor_name, "0x626d74") == 0;
}

void require_waiting_sends(void)
{
    if (is_iwarp(client_node()))
        test_skip("on iWARP a send cannot wait for a receive");
}

void require_immediate_data(void)
{
    if (!node_offers(client_node(), DAT_IB_ATTR_IMMED_DATA))
        test_skip("the device has no immediate data");
}

void await_arrival(const struct end *from)
{
    if (!is_iwarp(from->node))
        return;
    OK(dat_ep_post_rdma_read(from->ep, 0, NULL, COOKIE(0), &(DAT_RMR_TRIPLET){.rmr_context = 1},
                             0));
    expect_done(from->requests, 0, DAT_DTO_RDMA_READ, 0);
}

void expect_broken(const struct end *end)
{
    if (is_siw(end->node))
        expect_loss(end);
    else
        expect_end(end, BROKEN);
}

void expect_accept_in_vain(const struct end *end)
{
    if (is_iwarp(end->node))
        expect_any_end(end);
    else
        expect_end(end, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}
