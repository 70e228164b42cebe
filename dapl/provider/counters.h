/* The counters of an IA, EP or EVD. These take the locks that they need. */
#ifndef DAPL_PROVIDER_COUNTERS_H
#define DAPL_PROVIDER_COUNTERS_H

#include "dapl/base/object.h"

DAT_RETURN dapl_counters_query(DAT_HANDLE handle, int counter, DAT_UINT64 *values, bool reset);
DAT_RETURN dapl_counters_print(DAT_HANDLE handle, int counter, bool reset);

#endif
