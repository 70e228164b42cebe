/*
 * unload IA: loads libdat2, connects to the address and qualifier on stdin, unloads the library
 * with the connection open, stops itself to say so, and exits when stdin ends.
 */
#include <dlfcn.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <dat2/udat.h>

#define REQUIRE(condition) require(condition, #condition)
#define CALL(name, ...)                                                                            \
    REQUIRE(((__typeof__(&name))dlsym(library, #name))(__VA_ARGS__) == DAT_SUCCESS)

static void require(int holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "unload: not true: %s\n", what);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    struct sockaddr_in6 address;
    DAT_CONN_QUAL qualifier;
    REQUIRE(argc == 2 && fread(&address, sizeof address, 1, stdin) == 1 &&
            fread(&qualifier, sizeof qualifier, 1, stdin) == 1);
    char path[4096];
    snprintf(path, sizeof path, "%.*s/../lib/libdat2.so.2", (int)(strrchr(argv[0], '/') - argv[0]),
             argv[0]);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library != NULL);

    DAT_HANDLE ia, async = DAT_HANDLE_NULL, pz, evd, ep;
    DAT_EVENT event;
    DAT_COUNT more;
    CALL(dat_ia_openv, argv[1], 8, &async, &ia, DAT_VERSION_MAJOR, DAT_VERSION_MINOR, DAT_FALSE);
    CALL(dat_pz_create, ia, &pz);
    CALL(dat_evd_create, ia, 8, NULL, DAT_EVD_CONNECTION_FLAG | DAT_EVD_DTO_FLAG, &evd);
    CALL(dat_ep_create, ia, pz, evd, evd, evd, NULL, &ep);
    CALL(dat_ep_connect, ep, (DAT_IA_ADDRESS_PTR)&address, qualifier, DAT_TIMEOUT_INFINITE, 0, NULL,
         DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
    CALL(dat_evd_wait, evd, DAT_TIMEOUT_INFINITE, 1, &event, &more);
    REQUIRE(event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED);

    REQUIRE(dlclose(library) == 0);
    raise(SIGSTOP);
    return getchar() == EOF ? EXIT_SUCCESS : EXIT_FAILURE;
}
