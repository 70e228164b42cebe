#include <errno.h>
#include <string.h>

#include "dapl/util/log.h"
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
    const struct cma_mtu_reject ours = cma_mtu_reject(0);
    struct cma_mtu_reject theirs;
    if (event->type != RDMA_CM_EVENT_REJECTED || event->status != REJ_CONSUMER ||
        event->data_size < sizeof(theirs) ||
        memcmp(event->data, &ours, offsetof(struct cma_mtu_reject, version)) != 0)
        return 0;
    memcpy(&theirs, event->data, sizeof(theirs));
    if (theirs.version != ours.version) {
        dapl_error("rdma_cm: a peer asks for a smaller MTU in another version of the protocol than "
                   "this library's %d; install the same libdaplofa.so.2 on both sides",
                   ours.version);
        return 0;
    }
    return theirs.mtu <= IBV_MTU_4096 ? theirs.mtu : 0;
}

struct dapl_cm_report cma_explain_refusal(const struct cma_event *event, bool is_iwarp)
{
    struct dapl_cm_report report = {.what = DAPL_CM_REFUSED, .why = rdma_event_str(event->type)};
    if (event->type == RDMA_CM_EVENT_CONNECT_ERROR)
        return report;
    if (event->type != RDMA_CM_EVENT_REJECTED) {
        report.what = DAPL_CM_UNREACHABLE;
    } else if ((is_iwarp || event->status == REJ_CONSUMER) && is_marked(event)) {
        report.what = DAPL_CM_REJECTED;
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
