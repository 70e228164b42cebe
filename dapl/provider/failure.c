/* What a transport reports of its adapter and its completion queues, which touches many objects. */
#include "dapl/ep/connection/machine.h"
#include "dapl/evd/async.h"
#include "dapl/util/log.h"

void dapl_evd_fail(struct dapl_evd *evd)
{
    struct dapl_ia *ia = evd->object.ia;
    dapl_count(ia, DCNT_IA_ASYNC_CQ_ERROR);
    dapl_async_post(ia, DAT_ASYNC_ERROR_EVD_OVERFLOW, evd, DAT_EVD_OVERFLOW_ERROR);
    /* Completions are lost, and only flushing can account for their operations. */
    dapl_list_each (struct dapl_ep, ep, &ia->objects[DAPL_KIND_EP], object.link)
        if (ep->view.qp && (ep->receive_evd == evd || ep->request_evd == evd))
            dapl_ep_signal(&ep->view, DAPL_SIGNAL_FAILED);
}

void dapl_ia_fail(struct dapl_ia *ia, bool for_good, const char *why)
{
    if (ia->failed || ia->closing || (ia->cut_off && !for_good))
        return;
    ia->cut_off = true;
    ia->failed = for_good;
    dapl_error("%s: %s; its connections are broken%s", ia->name, why,
               for_good ? ", and it has to be closed" : "");
    dapl_async_post(ia, DAT_ASYNC_ERROR_IA_CATASTROPHIC, dapl_ia_handle(ia),
                    for_good ? DAT_IA_CATASTROPHIC_ERROR : DAT_IA_OTHER_ERROR);
    dapl_list_each (struct dapl_ep, ep, &ia->objects[DAPL_KIND_EP], object.link)
        dapl_ep_feed(ep, for_good ? DAPL_ON_DEVICE_LOST : DAPL_ON_PORT_LOST, why);
}

void dapl_ia_recover(struct dapl_ia *ia)
{
    ia->cut_off = false;
}
