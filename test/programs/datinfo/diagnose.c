/* Only a real open shows that an IA is usable. The other checks find words for why it is not. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dapl/util/address.h"
#include "dapl/util/log.h"
#include "test/programs/datinfo/datinfo.h"

enum { PROBE_SECONDS = 30, PROBE_BYTES = 1024 * 1024 };

struct probe {
    const struct dat_entry *entry;
    const struct survey *survey;
    enum dat_provider_kind kind;
    char device[DAT_NAME_MAX_LENGTH]; /* the instance data's first word */
    unsigned port_number;
    char netdev[IF_NAMESIZE]; /* empty if there is none */
    struct verdict *verdict;
};

/* Like the library's messages, the text is "cause; cure". Always false. */
DAPL_PRINTF(3, 4)
static bool blame(struct verdict *verdict, enum fault fault, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->reason, sizeof(verdict->reason), format, arguments);
    va_end(arguments);
    char *cure = strstr(verdict->reason, "; ");
    snprintf(verdict->cure, sizeof(verdict->cure), "%s",
             cure ? cure + 2 : "run datinfo with DAPL_DBG_TYPE=0x3 to see the provider's messages");
    if (cure)
        *cure = '\0';
    verdict->fault = fault;
    return false;
}

static bool check_entry(const struct probe *probe)
{
    const DAT_PROVIDER_INFO *info = &probe->entry->info;
    if (info->dapl_version_major != DAT_VERSION_MAJOR)
        return blame(probe->verdict, FAULT_ENTRY,
                     "it is a u%u.%u entry, for another DAT library; use a u2.0 entry",
                     info->dapl_version_major, info->dapl_version_minor);
    if (info->is_thread_safe)
        return blame(probe->verdict, FAULT_ENTRY,
                     "dat_ia_open cannot open a threadsafe entry; write nonthreadsafe, which "
                     "leaves dapl-ng's providers thread-safe");
    return true;
}

static bool has_netdev(const struct dat_port *port, const char *netdev)
{
    for (size_t i = 0; i < port->netdev_count; i++) {
        if (strcmp(port->netdevs[i], netdev) == 0)
            return true;
    }
    return false;
}

static void find_netdev_with(struct probe *probe, const union dapl_address *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        union dapl_address its;
        if (one->ifa_addr && dapl_address_from(&its, one->ifa_addr) &&
            dapl_address_same_host(&its, address))
            snprintf(probe->netdev, IF_NAMESIZE, "%.*s", (int)strcspn(one->ifa_name, ":"),
                     one->ifa_name);
    }
    freeifaddrs(all);
}

static bool find_port_by_netdev(struct probe *probe)
{
    const struct dat_ports *ports = &probe->survey->ports;
    union dapl_address address;
    if (if_nametoindex(probe->device))
        snprintf(probe->netdev, IF_NAMESIZE, "%.*s", IF_NAMESIZE - 1, probe->device);
    else if (dapl_address_find_local(probe->device, &address))
        find_netdev_with(probe, &address);
    if (!probe->netdev[0])
        return blame(probe->verdict, FAULT_DEVICE,
                     "this machine has no interface or address '%s'; 'ip address' lists them",
                     probe->device);

    for (size_t i = 0; i < ports->count && probe->kind == DAT_KIND_CM; i++) {
        if (!probe->verdict->port && has_netdev(&ports->items[i], probe->netdev))
            probe->verdict->port = &ports->items[i];
    }
    return true;
}

static bool find_port_by_device(struct probe *probe)
{
    const struct dat_ports *ports = &probe->survey->ports;
    bool has_device = false;
    for (size_t i = 0; i < ports->count; i++) {
        const struct dat_port *port = &ports->items[i];
        if (strcmp(port->device, probe->device) != 0)
            continue;
        has_device = true;
        if (port->number == probe->port_number) {
            probe->verdict->port = port;
            if (port->link != DAT_LINK_INFINIBAND) /* which needs no address of its own */
                memcpy(probe->netdev, port->netdevs[0], IF_NAMESIZE);
        }
    }
    return has_device ||
           blame(probe->verdict, FAULT_DEVICE,
                 "this machine has no RDMA device '%s'; 'rdma link' lists them", probe->device);
}

static bool locate(struct probe *probe)
{
    /* Stock files have many lines for the Xeon Phi provider, which nobody has installed. */
    bool by_device = probe->kind == DAT_KIND_UD || strstr(probe->entry->library, "libdaplomcm.so");
    if ((probe->kind == DAT_KIND_OTHER && !by_device) ||
        sscanf(probe->entry->instance, "%255s", probe->device) != 1)
        return true;
    probe->port_number = strtoul(probe->entry->instance + strlen(probe->device), NULL, 10);
    return by_device ? find_port_by_device(probe) : find_port_by_netdev(probe);
}

static bool check_port(const struct probe *probe)
{
    const struct dat_port *port = probe->verdict->port;
    if (!port || port->active)
        return true;
    char cure[128] = "check the cable and the switch";
    if (port->link != DAT_LINK_INFINIBAND && probe->netdev[0])
        snprintf(cure, sizeof(cure), "run 'ip link set %s up', and check the cable", probe->netdev);
    else if (strcmp(port->state, "DOWN") != 0)
        snprintf(cure, sizeof(cure), "the link is up, so start a subnet manager such as opensm");
    return blame(probe->verdict, FAULT_PORT, "port %u of %s is %s; %s", port->number, port->device,
                 port->state, cure);
}

static bool check_library(const struct probe *probe)
{
    struct dat_path storage;
    const char *path = dat_library_path(probe->entry->library, &storage);
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return blame(probe->verdict, FAULT_LIBRARY, "%s; install it, or correct dat.conf",
                     dlerror());
    return dlsym(library, DAT_PROVIDER_INIT_FUNC_STR) ||
           blame(probe->verdict, FAULT_LIBRARY, "%s is not a DAT provider; correct dat.conf", path);
}

static bool check_node(const struct probe *probe, const char *node, const char *module)
{
    if (access(node, R_OK | W_OK) == 0)
        return true;
    if (errno == ENOENT)
        return blame(probe->verdict, FAULT_PERMISSIONS,
                     "%s is missing; run 'modprobe %s', or give the container /dev/infiniband",
                     node, module);
    return blame(probe->verdict, FAULT_PERMISSIONS,
                 "%s: %s; run 'chmod -R a+rwX /dev/infiniband' as root, and install rdma-core, "
                 "whose udev rules do so at boot",
                 node, strerror(errno));
}

static bool check_permissions(const struct probe *probe)
{
    if (!probe->verdict->port)
        return true;
    const char *name = probe->verdict->port->verbs_node;
    char node[PATH_MAX];
    snprintf(node, sizeof(node), "/dev/infiniband/%s", *name ? name : "uverbs*");
    return check_node(probe, node, "ib_uverbs") &&
           (probe->kind != DAT_KIND_CM || check_node(probe, "/dev/infiniband/rdma_cm", "rdma_ucm"));
}

static bool check_netdev(const struct probe *probe)
{
    union dapl_address address;
    if (!probe->netdev[0])
        return true;
    if (probe->kind == DAT_KIND_CM && !probe->verdict->port)
        return blame(probe->verdict, FAULT_DEVICE,
                     "interface %s has no RDMA device; 'rdma link' lists those that do",
                     probe->netdev);
    return dapl_address_find_local(probe->netdev, &address) ||
           blame(probe->verdict, FAULT_ADDRESS, "%s", dapl_open_reason());
}

/* The queues count as well as the buffer. Root is exempt whatever the limit says, so just try. */
static bool can_lock_plenty(void)
{
    const size_t plenty = 4 * PROBE_BYTES;
    void *memory = mmap(NULL, plenty, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    return memory != MAP_FAILED && munmap(memory, plenty) == 0;
}

static bool check_memlock(const struct probe *probe, DAT_RETURN status)
{
    rlim_t limit = probe->survey->memlock;
    if (DAT_GET_TYPE(status) != DAT_INSUFFICIENT_RESOURCES || probe->kind == DAT_KIND_SOFT ||
        limit == RLIM_INFINITY || can_lock_plenty())
        return true;
    return blame(probe->verdict, FAULT_MEMLOCK,
                 "the limit on locked memory, %llu KiB, is too low to open it and register %d "
                 "KiB; " MEMLOCK_CURE,
                 (unsigned long long)limit / 1024, PROBE_BYTES / 1024);
}

static void explain_open(const struct probe *probe, DAT_RETURN status)
{
    const char *reason = dat_open_failure();
    if (!probe->entry->library[0])
        blame(probe->verdict, FAULT_ENTRY, "%s", reason);
    else if (check_library(probe) && check_permissions(probe) && check_netdev(probe) &&
             check_memlock(probe, status))
        blame(probe->verdict, strstr(reason, "GID") ? FAULT_GID : FAULT_PROVIDER, "%s", reason);
}

static void note_address(const struct probe *probe, DAT_IA_HANDLE ia)
{
    DAT_IA_ATTR attr = {0};
    union dapl_address address;
    if (dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL) == DAT_SUCCESS &&
        attr.ia_address_ptr && dapl_address_from(&address, attr.ia_address_ptr))
        memcpy(probe->verdict->address, dapl_address_format(&address).text, INET6_ADDRSTRLEN);
}

/* Any Ethernet interface that is up has a link-local address, so that alone proves nothing. */
static bool check_reachable(const struct probe *probe)
{
    bool is_link_local = strncmp(probe->verdict->address, "fe80:", strlen("fe80:")) == 0;
    union dapl_address best;
    if (!is_link_local || strchr(probe->device, ':') || !probe->netdev[0] ||
        !dapl_address_find_local(probe->netdev, &best) || best.any.sa_family != AF_INET6 ||
        !IN6_IS_ADDR_LINKLOCAL(&best.v6.sin6_addr))
        return true;
    return blame(probe->verdict, FAULT_ADDRESS,
                 "interface %s has no IP address but a link-local one; give it one with: ip "
                 "address add ADDRESS/PREFIX dev %s",
                 probe->netdev, probe->netdev);
}

static void try_memory(const struct probe *probe, DAT_IA_HANDLE ia)
{
    static char buffer[PROBE_BYTES];
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT lmr_context;
    DAT_RMR_CONTEXT rmr_context;
    DAT_VLEN length;
    DAT_VADDR address;
    DAT_RETURN status = dat_pz_create(ia, &pz);
    if (status == DAT_SUCCESS)
        status = dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){buffer},
                                sizeof(buffer), pz, DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_VA_TYPE_VA,
                                &lmr, &lmr_context, &rmr_context, &length, &address);
    if (status != DAT_SUCCESS && check_memlock(probe, status)) {
        const char *type;
        dat_strerror(status, &type, NULL);
        blame(probe->verdict, FAULT_PROVIDER, "it opens, but registering memory gives %s", type);
    }
}

static void examine(struct probe *probe)
{
    if (!check_entry(probe) || !locate(probe) || !check_port(probe))
        return;
    DAT_PROVIDER_INFO info = probe->entry->info;
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    DAT_RETURN status = dat_ia_openv(info.ia_name, 8, &async_evd, &ia, info.dapl_version_major,
                                     info.dapl_version_minor, info.is_thread_safe);
    if (status != DAT_SUCCESS) {
        explain_open(probe, status);
        return;
    }
    note_address(probe, ia);
    facts_gather(&probe->verdict->facts, ia, probe->verdict->port);
    if (check_reachable(probe))
        try_memory(probe, ia);
    dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
}

/* The report has the reasons already, and upstream's providers print on stdout. */
static void silence(void)
{
    int null = dapl_log_enabled(DAPL_LOG_WARNING) ? -1 : open("/dev/null", O_WRONLY);
    if (null >= 0)
        dup2(null, STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

struct verdict diagnose(const struct dat_entry *entry, const struct survey *survey)
{
    struct verdict *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    signal(SIGCHLD, SIG_DFL); /* a parent that ignores it would cost us the child's status */
    pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child == 0) {
        silence();
        signal(SIGALRM, SIG_DFL);
        alarm(PROBE_SECONDS);
        examine(&(struct probe){.entry = entry,
                                .survey = survey,
                                .kind = dat_provider_kind(entry->library),
                                .verdict = shared});
        fflush(stdout);
        _exit(EXIT_SUCCESS);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        fail_with_errno("cannot run a process to try an IA");

    struct verdict verdict = *shared;
    munmap(shared, sizeof(*shared));
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        blame(&verdict, FAULT_PROVIDER,
              "no answer in %d seconds; look in dmesg for the driver's "
              "messages",
              PROBE_SECONDS);
    else if (status != 0)
        blame(&verdict, FAULT_PROVIDER,
              "%s ended the process that tried it (%s); reinstall it, or "
              "remove the entry",
              entry->library, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exit");
    return verdict;
}
