/* What the consumer chooses about an endpoint. These need the IA's lock and no other. */
#ifndef DAPL_EP_SETUP_H
#define DAPL_EP_SETUP_H

#include "dapl/ep/ep.h"

struct dapl_ep_setup {
    struct dapl_pz *pz;
    struct dapl_evd *receive_evd, *request_evd, *connect_evd;
    DAT_EP_ATTR attr;
};

bool dapl_attr_is_datagram(const DAT_EP_ATTR *attr);
DAT_EP_ATTR dapl_ep_default_attr(const struct dapl_ia *ia);
DAT_RETURN dapl_ep_check_setup(struct dapl_ia *ia, const DAT_EP_PARAM *wanted,
                               struct dapl_ep_setup *setup);
/* Joins its PZ, EVDs and SRQ, and leaves them. */
void dapl_ep_attach(struct dapl_ep *ep, const struct dapl_ep_setup *setup);
void dapl_ep_detach(struct dapl_ep *ep);
/* After a change of watermark. */
void dapl_ep_watch_receives(struct dapl_ep *ep);
void dapl_ep_describe(struct dapl_ep *ep, DAT_EP_PARAM *param);

#endif
