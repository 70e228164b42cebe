/* What completes on an EVD, and when the progress thread reaps it. These need the IA's lock. */
#ifndef DAPL_EVD_WATCH_H
#define DAPL_EVD_WATCH_H

#include "dapl/evd/evd.h"

/* Adds or, with negative numbers, removes queues that complete here. */
void dapl_evd_account(struct dapl_evd *evd, int streams, int solicited_streams, int64_t depth);
/* Has the progress thread reap the EVD while `*watching` is true. */
void dapl_evd_watch(struct dapl_evd *evd, bool *watching, bool wanted);

/* These two need the EVD's lock as well: for a new CQ, and after a change of CNO or of state. */
bool dapl_evd_start_watch(struct dapl_evd *evd);
void dapl_evd_update_watch(struct dapl_evd *evd);

#endif
