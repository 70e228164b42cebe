/* Posting to an endpoint. */
#ifndef DAPL_EP_POST_POST_H
#define DAPL_EP_POST_POST_H

#include "dapl/ep/ep.h"

/* The long path, which takes any request, and the locks that it needs. */
DAT_RETURN dapl_post(DAT_EP_HANDLE handle, struct dapl_request *request, DAT_DTO_COOKIE cookie);
DAT_RETURN dapl_post_rdma(DAT_EP_HANDLE handle, struct dapl_request *request,
                          const DAT_RMR_TRIPLET *remote, DAT_DTO_COOKIE cookie);

/* Needs the EP's lock. */
bool dapl_ep_has_room(struct dapl_ep *ep, enum dapl_op op);

#endif
