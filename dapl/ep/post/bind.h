/* Binding an RMR through an endpoint's request queue. */
#ifndef DAPL_EP_POST_BIND_H
#define DAPL_EP_POST_BIND_H

#include "dapl/ep/ep.h"

void dapl_ep_init_binder(struct dapl_ep *ep);

#endif
