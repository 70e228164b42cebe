/* What the ways in which a connect fails mean, on InfiniBand and RoCE and on iWARP. */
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

/*
 * Adapters report a closed TCP port as ECONNRESET, and an MPA reject as ECONNREFUSED. siw fails
 * rdma_connect for the first, and says ECONNRESET of the second, so our rejects always have data.
 */
static bool is_closed_port(const struct cma_event *event)
{
    return event->type == RDMA_CM_EVENT_REJECTED ? event->status == -ECONNRESET && !event->data_size
                                                 : event->status == -ECONNREFUSED;
}

struct dapl_cm_report cma_explain_refusal(const struct cma_event *event, bool is_iwarp)
{
    struct dapl_cm_report report = {.what = DAPL_CM_REFUSED, .why = rdma_event_str(event->type)};
    const bool is_reject = event->type == RDMA_CM_EVENT_REJECTED;
    if (event->type == RDMA_CM_EVENT_UNREACHABLE || event->status == -ETIMEDOUT ||
        event->status == -EHOSTUNREACH || event->status == -ENETUNREACH) {
        report.what = DAPL_CM_UNREACHABLE;
    } else if (is_reject && (is_iwarp || event->status == REJ_CONSUMER) && is_marked(event)) {
        report.what = DAPL_CM_REJECTED;
        report.data = (struct dapl_private_data){event->data + CMA_REJECT_MARK,
                                                 event->data_size - CMA_REJECT_MARK};
    } else if (is_iwarp ? is_closed_port(event) : event->status == REJ_INVALID_SERVICE_ID) {
        report.no_listener = true;
        report.why = "no listener";
    } else if (event->status == -EADDRINUSE || event->status == -EADDRNOTAVAIL) {
        /* rdma_cm chooses ports without asking TCP. The next attempt gets another. */
        report.no_listener = true;
        report.why = "TCP has the local port in use";
    } else if (event->status == REJ_TIMEOUT) {
        report.why = "the peer gave up";
    }
    return report;
}
