/* What the subnet manager says of a path, which the models of InfiniBand adapters vary. */
#include "test/kit/kit.h"

/* On hfi1 a path's MTU is beyond what a port can report. A reject would turn upstream away. */
TEST(ports_that_are_alike_reject_no_request_for_its_mtu)
{
    struct pair p = pair_connected();
    EQUAL(counter(p.server.node->ia, DCNT_IA_CM_ERR_REJ_TX), 0);
}

/* In those models the second port is a limited member of IPoIB's partition. */
TEST(either_port_connects_within_the_partition_of_its_address)
{
    struct pair out = pair_connected(), back = pair_make();
    join(&back.server, &back.client);
    expect_working(&out.client, &out.server);
    expect_working(&back.server, &back.client);
}
