/* Making and freeing LMRs. The IA's lock is let go while the device is at work. */
#ifndef DAPL_MEMORY_REGISTER_H
#define DAPL_MEMORY_REGISTER_H

#include "dapl/base/object.h"

void dapl_lmr_destroy(struct dapl_object *object);

#endif
