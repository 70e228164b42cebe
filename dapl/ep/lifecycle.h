/* Creating, resetting and freeing an endpoint. These need the IA's lock and no other. */
#ifndef DAPL_EP_LIFECYCLE_H
#define DAPL_EP_LIFECYCLE_H

#include "dapl/ep/ep.h"

DAT_RETURN dapl_ep_new_unconfigured(struct dapl_ia *ia, struct dapl_ep **ep);
void dapl_ep_destroy(struct dapl_object *object);

#endif
