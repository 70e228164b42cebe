/*
 * Drives the table of table.h, and alone writes an endpoint's state. These need the IA's lock and
 * no other.
 */
#ifndef DAPL_EP_CONNECTION_MACHINE_H
#define DAPL_EP_CONNECTION_MACHINE_H

#include "dapl/ep/ep.h"

void dapl_ep_init_machine(struct dapl_ep *ep);

/* Returns the state's error if the input is refused. `why` is a literal for the trace, or NULL. */
DAT_RETURN dapl_ep_feed(struct dapl_ep *ep, enum dapl_ep_input input, const char *why);
DAT_RETURN dapl_ep_would_take(const struct dapl_ep *ep, enum dapl_ep_input input);

/* Feeds what the queues have to say, without waiting for the progress thread to. */
void dapl_ep_catch_up(struct dapl_ep *ep);
/* The same, for a consumer that may have seen the first message, or a disconnected endpoint. */
void dapl_ep_prepare_for_use(struct dapl_ep *ep);

#endif
