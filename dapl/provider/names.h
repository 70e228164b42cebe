/* The names that libdat2 has asked this library to serve. */
#ifndef DAPL_PROVIDER_H
#define DAPL_PROVIDER_H

#include "dapl/base/object.h"

struct dapl_provider {
    DAT_PROVIDER table;
    DAT_PROVIDER breaking_table; /* for DAPL_INJECT's break=N, which thus costs nothing when off */
    DAT_PROVIDER_INFO info;
    struct dapl_list link;
    char instance[]; /* field 7 of dat.conf */
};

/* The result stays valid while an IA of that name is open or opening. */
const struct dapl_provider *dapl_provider_find(const char *name);

#endif
