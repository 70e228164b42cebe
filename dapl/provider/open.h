/* Opening and closing an IA. */
#ifndef DAPL_PROVIDER_OPEN_H
#define DAPL_PROVIDER_OPEN_H

#include "dapl/base/object.h"

/* An IA with no async EVD and no thread, good only for a query. No lock is held. */
DAT_RETURN dapl_ia_open_for_query(const char *name, DAT_IA_HANDLE *handle);

#endif
