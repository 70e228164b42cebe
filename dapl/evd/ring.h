/* Putting events in an EVD's ring and taking them out, and telling whoever waits for them. */
#ifndef DAPL_EVD_RING_H
#define DAPL_EVD_RING_H

#include "dapl/evd/evd.h"

/* These take the EVD's lock, as does dapl_evd_collect in transport.h. */
bool dapl_evd_make_room(struct dapl_evd *evd); /* for one more event */
/* Returns what evd->first will be once the event has been dequeued. */
uint64_t dapl_evd_post(struct dapl_evd *evd, const DAT_EVENT *event);
/* Events that are still in the ring no longer count there. */
void dapl_evd_disown(struct dapl_evd *evd, struct dapl_buffer_count *buffers);

/* The rest need it. */
bool dapl_evd_reserve(struct dapl_evd *evd, uint32_t capacity);
void dapl_evd_push(struct dapl_evd *evd, const DAT_EVENT *event, enum dapl_yield yield);
void dapl_evd_pop(struct dapl_evd *evd, DAT_EVENT *event);
void dapl_evd_reap(struct dapl_evd *evd); /* moves completions from the CQ to the ring */
void dapl_evd_wake(struct dapl_evd *evd);

static inline void dapl_buffer_count_drop(struct dapl_buffer_count *buffers)
{
    buffers->own--;
    (*buffers->whole_srq)--;
}

static inline void dapl_event_extend(DAT_EVENT *event, const DAT_IB_EXTENSION_EVENT_DATA *extension)
{
    _Static_assert(sizeof(*extension) <= sizeof(event->event_extension_data),
                   "it is laid over them");
    memcpy(event->event_extension_data, extension, sizeof(*extension));
}

#endif
