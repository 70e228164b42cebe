/* What an IA says about itself and its provider. */
#ifndef DAPL_PROVIDER_QUERY_H
#define DAPL_PROVIDER_QUERY_H

#include "dapl/base/ia.h"

/* Completes what dapl_cm_open began. */
void dapl_ia_finish_attrs(struct dapl_ia *ia);

#endif
