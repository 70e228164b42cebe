/* Turning a completion into an event. Transports come in by dapl_dto_complete, in transport.h. */
#ifndef DAPL_EP_COMPLETION_COMPLETE_H
#define DAPL_EP_COMPLETION_COMPLETE_H

#include "dapl/ep/ep.h"

/* Posts the event of an operation that is flushed as it is posted. Takes the EVD's lock. */
void dapl_ep_flush_at_once(struct dapl_ep *ep, const struct dapl_dto *dto);

#endif
