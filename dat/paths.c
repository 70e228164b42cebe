#include "dat/paths.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * Not left to a run path: dlopen goes by that of its caller, which under a sanitizer is the
 * sanitizer's library. The loader's origin is absolute even if the process has changed directory.
 */
static bool beside_libdat(const char *name, struct dat_path *path)
{
    struct dat_path origin;
    void *libdat = dlopen("libdat2.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (!libdat)
        return false;
    bool known = dlinfo(libdat, RTLD_DI_ORIGIN, origin.text) == 0;
    dlclose(libdat);
    return known && snprintf(path->text, PATH_MAX, "%s/%s", origin.text, name) < PATH_MAX;
}

const char *dat_override_path(void)
{
    const char *path = secure_getenv("DAT_OVERRIDE");
    return path && *path ? path : NULL;
}

const char *dat_conf_path(struct dat_path *storage)
{
    static const char *const places[] = {
        "/etc/dat.conf",
        "/etc/rdma/dat.conf",
        "/usr/local/etc/dat.conf",
    };
    if (dat_override_path())
        return dat_override_path();
    struct dat_path own;
    if (beside_libdat("../etc/dat.conf", &own) && realpath(own.text, storage->text))
        return storage->text;
    for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++) {
        if (access(places[i], F_OK) == 0)
            return places[i];
    }
    return NULL;
}

const char *dat_library_path(const char *library, struct dat_path *storage)
{
    bool ours = !strchr(library, '/') && beside_libdat(library, storage) &&
                access(storage->text, F_OK) == 0;
    return ours ? storage->text : library;
}
