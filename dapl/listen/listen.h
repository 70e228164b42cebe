/* Making and freeing service points. */
#ifndef DAPL_LISTEN_LISTEN_H
#define DAPL_LISTEN_LISTEN_H

#include "dapl/base/object.h"

void dapl_sp_destroy(struct dapl_object *object);

#endif
