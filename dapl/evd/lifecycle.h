/* Making, setting and freeing an EVD. */
#ifndef DAPL_EVD_LIFECYCLE_H
#define DAPL_EVD_LIFECYCLE_H

#include "dapl/evd/evd.h"

/* These two need the IA's lock. */
DAT_RETURN dapl_evd_new(struct dapl_ia *ia, DAT_COUNT length, DAT_EVD_FLAGS flags,
                        struct dapl_evd **evd);
void dapl_evd_destroy(struct dapl_object *object);

/* The last step of destroying it, which falls to its waiter if it has one. */
void dapl_evd_release(struct dapl_evd *evd);

#endif
