#include "dapl/soft/link/sockets.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"

enum { KEEPALIVE_IDLE_S = 10, KEEPALIVE_INTERVAL_S = 2, KEEPALIVE_PROBES = 10 };

/* Held from before a socket exists until it is recorded, so that no fork comes between. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool *is_ours; /* by descriptor */
static size_t capacity, count;

static void lock_sockets(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_sockets(void)
{
    pthread_mutex_unlock(&mutex);
}

static void close_in_child(void)
{
    for (size_t fd = 0; fd < capacity; fd++) {
        if (is_ours[fd])
            close((int)fd);
        is_ours[fd] = false;
    }
    count = 0;
    unlock_sockets();
}

static void prepare_for_forks(void)
{
    pthread_atfork(lock_sockets, unlock_sockets, close_in_child);
}

static int record_and_unlock(int fd)
{
    if (fd >= 0 && (size_t)fd >= capacity) {
        const size_t wanted = 2 * (size_t)fd + 64;
        bool *grown = dapl_realloc(is_ours, wanted, sizeof(*is_ours));
        if (grown) {
            memset(grown + capacity, 0, (wanted - capacity) * sizeof(*grown));
            is_ours = grown;
            capacity = wanted;
        } else {
            close(fd);
            fd = -1;
            errno = ENOMEM;
        }
    }
    if (fd >= 0) {
        is_ours[fd] = true;
        count++;
    }
    unlock_sockets();
    return fd;
}

int soft_socket(int family, int type)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    lock_sockets();
    return record_and_unlock(DAPL_TRY(-1, socket, family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int soft_socket_accept(int listener)
{
    lock_sockets();
    return record_and_unlock(
        DAPL_TRY(-1, accept4, listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

void soft_socket_close(int fd)
{
    const int error = errno;
    lock_sockets();
    if (fd >= 0 && (size_t)fd < capacity && is_ours[fd]) {
        is_ours[fd] = false;
        close(fd);
        if (!--count) {
            free(is_ours);
            is_ours = NULL;
            capacity = 0;
        }
    }
    unlock_sockets();
    errno = error;
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

void soft_socket_tune(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

socklen_t soft_local_name(struct sockaddr_un *name, const union dapl_address *host,
                          DAT_CONN_QUAL qualifier)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
                                "dapl-soft/%s/%" PRIu64, dapl_address_format(host).text, qualifier);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

bool soft_address_is_local(const union dapl_address *host)
{
    const int fd = socket(host->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    const bool local = bind(fd, &host->any, dapl_address_size(host)) == 0;
    close(fd);
    return local;
}

static bool is_limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

const char *soft_limit_reached(void)
{
    if (errno == EMFILE)
        return "the process has used all its file descriptors, and each connection takes one; "
               "raise the limit with `ulimit -n`";
    if (errno == ENFILE)
        return "the system has used all its file descriptors; raise fs.file-max";
    if (errno == EFBIG)
        return "a connection's shared memory counts as a file of 576 KiB; raise the limit with "
               "`ulimit -f`, or unset DAPL_SOFT_PATH to fall back on TCP";
    if (errno == ENOMEM && is_limited(RLIMIT_AS))
        return "the process has used all its address space; raise the limit with `ulimit -v`";
    if (errno == ENOMEM && is_limited(RLIMIT_DATA))
        return "the process has used all its data segment; raise the limit with `ulimit -d`";
    return NULL;
}

DAT_RETURN soft_report_limit(void)
{
    const char *limit = soft_limit_reached();
    if (limit)
        dapl_error("soft: %s", limit);
    return DAPL_NO_DEVICE_RESOURCE;
}
