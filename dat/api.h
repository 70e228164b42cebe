/* The DAT declarations, made visible: everything else in the library is hidden. */
#ifndef DAT_API_H
#define DAT_API_H

#include <stdarg.h>

#pragma GCC visibility push(default)
#include <dat2/udat.h>

#include <dat2/dat_registry.h>

#include "dat/ng.h"

/* Maps an IA's number to its provider's pointer, or the reverse. No DAT header declares it. */
DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE from, DAT_IA_HANDLE *to);
#pragma GCC visibility pop

#define DAT_ERROR(type, subtype) ((DAT_RETURN)(DAT_CLASS_ERROR | (type) | (subtype)))

#endif
