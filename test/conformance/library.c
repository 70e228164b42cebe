/* Which libraries the tests are really using, and how those behave as guests in a process. */
#include "test/kit/process.h"

#include <dat2/dat_registry.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

TEST(only_this_builds_libraries_are_mapped)
{
    struct pair p = pair_connected();
    expect_working(&p.client, &p.server);

    char program[PATH_MAX], beside[PATH_MAX + 8], ours[PATH_MAX], line[PATH_MAX + 128];
    CHECK(realpath("/proc/self/exe", program));
    snprintf(beside, sizeof beside, "%s/../lib", dirname(program));
    CHECK(realpath(options.library_directory ? options.library_directory : beside, ours));

    int registries = 0, providers = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        char *path = strchr(line, '/'), *name = strrchr(line, '/');
        if (!path)
            continue;
        bool registry = strstr(name, "/libdat2."), provider = strstr(name, "/libdapl");
        *name = '\0';
        if ((registry || provider) && strcmp(path, ours) != 0)
            FAIL("%.*s comes from %s, not from %s", (int)strcspn(name + 1, "\n"), name + 1, path,
                 ours);
        registries += registry;
        providers += provider;
    }
    fclose(maps);
    CHECK(registries > 0 && providers > 0);
}

static void live_a_little(void)
{
    struct pair p = pair_connected();
    expect_working(&p.client, &p.server);
    post_receives(&p.server, 0, 4);
    OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
    expect_end(&p.client, DISCONNECTED);
    expect_end(&p.server, DISCONNECTED);

    /* This leaves a connection and an unanswered request for the close to deal with. */
    pair_connected();
    struct end waiting = end_make(client_node());
    start_connect(&waiting, listener_of(server_node()));
    next_request(listener_of(server_node()));
    node_close(client_node(), ABRUPT);
    node_close(server_node(), ABRUPT);
}

TEST(healthy_run_prints_nothing)
{
    unsetenv("DAPL_DBG_TYPE");
    capture_begin();
    live_a_little();
    const char *output = capture_end();
    if (*output)
        FAIL("it printed: %.400s", output);
}

TEST(closing_gives_back_descriptors_and_threads)
{
    /* librdmacm keeps its devices open from their first use. */
    live_a_little();
    struct usage before = usage_now();
    live_a_little();
    expect_released(before);
}

TEST(descriptors_are_closed_on_exec)
{
    enum { MOST = 256 };
    bool inherited[MOST];
    for (int fd = 0; fd < MOST; fd++)
        inherited[fd] = fcntl(fd, F_GETFD) >= 0;
    struct pair p = pair_connected();
    expect_working(&p.client, &p.server);
    for (int fd = 0; fd < MOST; fd++) {
        char link[32], target[256] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (!inherited[fd] && fcntl(fd, F_GETFD) == 0 &&
            readlink(link, target, sizeof target - 1) > 0)
            FAIL("descriptor %d, %s, would be inherited", fd, target);
    }
}

TEST(signals_are_left_to_the_program)
{
    struct sigaction before[NSIG] = {0}, after;
    for (int number = 1; number < SIGRTMIN - 2; number++)
        CHECK(sigaction(number, NULL, &before[number]) == 0);
    struct pair p = pair_connected();
    for (int number = 1; number < SIGRTMIN - 2; number++)
        CHECK(sigaction(number, NULL, &after) == 0 &&
              after.sa_handler == before[number].sa_handler);

    /* A provider's thread that did not block this would take it, and the process would die. */
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGUSR1) == 0);
    expect_working(&p.client, &p.server);
    EQUAL(sigwaitinfo(&set, NULL), SIGUSR1);
    CHECK(pthread_sigmask(SIG_UNBLOCK, &set, NULL) == 0);
}

TEST(strerror_names_type_and_subtype)
{
    const char *type, *subtype;
    OK(dat_strerror(DAT_CLASS_ERROR | DAT_INVALID_HANDLE | DAT_INVALID_HANDLE_EP, &type, &subtype));
    CHECK(strcmp(type, "DAT_INVALID_HANDLE") == 0 && strcmp(subtype, "DAT_INVALID_HANDLE_EP") == 0);
    OK(dat_strerror(DAT_SUCCESS, &type, NULL));
    CHECK(strcmp(type, "DAT_SUCCESS") == 0);
    FAILS(DAT_INVALID_PARAMETER, dat_strerror(0x0fff0000, &type, &subtype));
}

TEST(listing_opens_nothing)
{
    enum { MOST = 128 };
    DAT_PROVIDER_INFO *entries = kit_allocate(MOST * sizeof *entries), *list[MOST];
    for (int i = 0; i < MOST; i++)
        list[i] = &entries[i];
    struct usage before = usage_now();
    DAT_COUNT count = -1, total = -1;
    OK(dat_registry_list_providers(MOST, &count, list));
    expect_released(before);
    for (int i = 0; i < count; i++)
        CHECK(entries[i].ia_name[0] && entries[i].dapl_version_major > 0);
    FAILS(DAT_INVALID_PARAMETER, dat_registry_list_providers(0, &total, list));
    CHECK(total == count || count == MOST);
}

TEST(open_provider_is_registered_and_cannot_be_replaced)
{
    struct node *node = client_node();
    const DAT_PROVIDER *table = DAT_HANDLE_TO_PROVIDER(node->pz);
    DAT_PROVIDER_INFO key = {.dapl_version_major = node->provider.dapl_version_major,
                             .dapl_version_minor = node->provider.dapl_version_minor,
                             .is_thread_safe = node->provider.is_thread_safe};
    snprintf(key.ia_name, sizeof key.ia_name, "%s", table->device_name);
    CHECK(strcmp(key.ia_name, options.ia) == 0);
    FAILS(DAT_PROVIDER_ALREADY_REGISTERED, dat_registry_add_provider(table, &key));
    FAILS(DAT_PROVIDER_IN_USE, dat_registry_remove_provider(table, &key));
}

TEST(ias_are_not_paired_for_high_availability)
{
    DAT_HA_RELATIONSHIP relation = DAT_HA_CONFLICTING;
    EQUAL(client_node()->provider.ha_supported, DAT_FALSE);
    EQUAL(server_node()->provider.ha_supported, DAT_FALSE);
    OK(dat_registry_providers_related(options.ia, options.peer_ia, &relation));
    EQUAL(relation, DAT_HA_FALSE);
    FAILS(DAT_INVALID_PARAMETER, dat_registry_providers_related(options.ia, NULL, &relation));
}
