/* What only a device needs: soft's completions take no room, and its flushes are never late. */
#include "dapl/transport.h"

uint32_t dapl_tp_qp_room(struct dapl_qp *qp, bool is_receive, uint32_t wanted)
{
    (void)qp, (void)is_receive, (void)wanted;
    return UINT32_MAX;
}

void dapl_tp_qp_await_quiet(struct dapl_qp *qp)
{
    (void)qp;
}
