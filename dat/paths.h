/* Where dat.conf and the providers are, given where libdat2 is. Safe from any thread. */
#ifndef DAT_PATHS_H
#define DAT_PATHS_H

#include <limits.h>

struct dat_path {
    char text[PATH_MAX];
};

/* The file that DAT_OVERRIDE names, or NULL. */
const char *dat_override_path(void);

/* That file, or else the first dat.conf of the customary places, or else NULL. */
const char *dat_conf_path(struct dat_path *storage);

/* What to hand to dlopen: a bare name means the file beside libdat2, if there is one. */
const char *dat_library_path(const char *library, struct dat_path *storage);

#endif
