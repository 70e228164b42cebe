/* Opens and closes the soft transport for an IA, and says what it can do. */
#ifndef DAPL_SOFT_ADAPTER_H
#define DAPL_SOFT_ADAPTER_H

#include "dapl/transport.h"

/* False, with errno set, on failure. */
bool soft_adapter_open(struct dapl_ia *ia);
void soft_adapter_close(struct dapl_ia *ia);

#endif
