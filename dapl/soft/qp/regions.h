/* Zones, regions and windows: the making and killing of keys. The IA's lock guards them. */
#ifndef DAPL_SOFT_REGIONS_H
#define DAPL_SOFT_REGIONS_H

#include "dapl/transport.h"

/* Gives the window a new key. Also has the lock of `ep`. */
DAT_RMR_CONTEXT soft_window_bind(const struct dapl_ep_view *ep, const struct dapl_bind *bind);

#endif
