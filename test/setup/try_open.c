/*
 * Uses the registry as an MPI does: it loads libdat2 at run time, outside the global scope.
 *
 *   try-open LIBDAT list
 *   try-open LIBDAT open NAME...       prints "NAME: STATUS REASON" for each
 *   try-open LIBDAT register NAME...   the same, for an open and then a 1 MiB region, tried twice
 *   try-open LIBDAT leaks NAME...      opens each many times; fails if the process keeps growing
 */
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dat/api.h"

static void *libdat;
#define CALL(function, ...) ((__typeof__(function) *)dlsym(libdat, #function))(__VA_ARGS__)

static int list(void)
{
    enum { ROOM = 256 };
    static DAT_PROVIDER_INFO info[ROOM], *pointers[ROOM];
    for (int i = 0; i < ROOM; i++)
        pointers[i] = &info[i];
    DAT_COUNT count;
    if (CALL(dat_registry_list_providers, ROOM, &count, pointers) != DAT_SUCCESS)
        return EXIT_FAILURE;
    for (int i = 0; i < count; i++)
        puts(info[i].ia_name);
    return EXIT_SUCCESS;
}

static DAT_RETURN register_memory(DAT_IA_HANDLE ia)
{
    static char buffer[1024 * 1024];
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    DAT_RETURN status = CALL(dat_pz_create, ia, &pz);
    return status ? status
                  : CALL(dat_lmr_create, ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){buffer},
                         sizeof(buffer), pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, NULL,
                         NULL, NULL, NULL);
}

static DAT_RETURN attempt(char *name, int registrations)
{
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    DAT_RETURN status = CALL(dat_ia_openv, name, 8, &async_evd, &ia, 2, 0, DAT_FALSE);
    if (status != DAT_SUCCESS)
        return status;
    for (int i = 0; i < registrations; i++)
        status = register_memory(ia);
    DAT_RETURN closed = CALL(dat_ia_close, ia, DAT_CLOSE_ABRUPT_FLAG);
    return status ? status : closed;
}

static int report(char **names, int registrations)
{
    for (; *names; names++) {
        const char *type;
        CALL(dat_strerror, attempt(*names, registrations), &type, NULL);
        const char *reason = CALL(dat_open_failure, );
        printf("%s: %s%s%s\n", *names, type, *reason ? " " : "", reason);
    }
    return EXIT_SUCCESS;
}

static int count_files(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    if (!directory)
        abort();
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static long bytes_in_use(void)
{
    return (long)mallinfo2().uordblks;
}

/* A provider holds some freed objects back, to catch stale handles, so growth has only to stop. */
static int find_leaks(char **names)
{
    enum { BATCHES = 12, ROUNDS = 10 };
    for (int batch = 0; batch < BATCHES; batch++) {
        int files = -count_files("/proc/self/fd"), threads = -count_files("/proc/self/task");
        long bytes = -bytes_in_use();
        for (int round = 0; round < ROUNDS; round++) {
            for (char **name = names; *name; name++)
                attempt(*name, 0);
        }
        bytes += bytes_in_use();
        files += count_files("/proc/self/fd");
        threads += count_files("/proc/self/task");
        printf("grew by %ld bytes, %d descriptors and %d threads\n", bytes, files, threads);
        if (bytes <= 0 && files == 0 && threads == 0)
            return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 2 ? argv[2] : "";
    if (argc > 2 && !(libdat = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)))
        fprintf(stderr, "try-open: %s\n", dlerror());
    else if (strcmp(mode, "list") == 0)
        return list();
    else if (strcmp(mode, "open") == 0)
        return report(argv + 3, 0);
    else if (strcmp(mode, "register") == 0)
        return report(argv + 3, 2);
    else if (strcmp(mode, "leaks") == 0)
        return find_leaks(argv + 3);
    else
        fputs("usage: try-open LIBDAT list|open|register|leaks [NAME...]\n", stderr);
    return 2;
}
