#include <errno.h>
#include <string.h>

#include "openib_cm/cma.h"

/* Reasons in an InfiniBand REJ. */
enum { REJ_TIMEOUT = 4, REJ_INVALID_SERVICE_ID = 8, REJ_CONSUMER = 28 };

/* REJ_CONSUMER also means that the peer destroyed its id, so a real reject carries a mark. */
static bool is_marked(const struct cma_event *event)
{
    return event->data_size >= CMA_REJECT_MARK &&
           (event->data[0] | event->data[1] | event->data[2] | event->data[3]);
}

struct cma_mtu_reject cma_mtu_reject(int mtu)
{
    return (struct cma_mtu_reject){.magic = {'M', 'T', 'U'}, .version = 1, .mtu = (uint8_t)mtu};
}

int cma_mtu_wanted(const struct cma_event *event)
{
    const struct cma_mtu_reject ours =
        cma_mtu_reject(event->data[offsetof(struct cma_mtu_reject, mtu)]);
    const bool is_ours = event->type == RDMA_CM_EVENT_REJECTED && event->status == REJ_CONSUMER &&
                         event->data_size >= sizeof(ours) &&
                         memcmp(event->data, &ours, sizeof(ours)) == 0;
    return is_ours && ours.mtu <= IBV_MTU_4096 ? ours.mtu : 0;
}

struct dapl_cm_report cma_explain_refusal(const struct cma_event *event, bool is_iwarp)
{
    struct dapl_cm_report report = {.what = DAPL_ON_REFUSED, .why = rdma_event_str(event->type)};
    if (event->type == RDMA_CM_EVENT_CONNECT_ERROR)
        return report;
    if (event->type != RDMA_CM_EVENT_REJECTED) {
        report.what = DAPL_ON_UNREACHABLE;
    } else if ((is_iwarp || event->status == REJ_CONSUMER) && is_marked(event)) {
        report.what = DAPL_ON_REJECTED;
        report.data = (struct dapl_private_data){event->data + CMA_REJECT_MARK,
                                                 event->data_size - CMA_REJECT_MARK};
    } else if (event->status == (is_iwarp ? -ECONNREFUSED : REJ_INVALID_SERVICE_ID)) {
        report.no_listener = true;
        report.why = "no listener";
    } else if (event->status == REJ_TIMEOUT) {
        report.why = "the peer gave up";
    }
    return report;
}
