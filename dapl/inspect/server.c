/*
 * The thread that answers readers, one at a time. It never reads from one, and holds no lock while
 * it writes, so a reader can delay nobody but the next reader.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "dapl/base/ia.h"
#include "dapl/inspect/inspect.h"
#include "dapl/inspect/snapshot.h"
#include "dapl/util/cancel.h"
#include "dapl/util/clock.h"
#include "dapl/util/log.h"
#include "dapl/util/process_lock.h"
#include "dapl/util/random.h"

#define LOCK_TIME (1 * DAPL_SEC)   /* after which an IA's lock counts as stuck */
#define READER_TIME (3 * DAPL_SEC) /* in which a reader has to take its answer */

enum { BACKLOG = 16, SHORTAGE_PAUSE_MS = 250, UNMAPPED_UID = 65534 };

static void start_afresh(void);

/* The first guards the thread's life and comes before the second, which comes before an IA's. */
static struct dapl_process_lock life_lock = {.rank = DAPL_RANK_PROCESS, .reset = start_afresh};
static pthread_mutex_t members_mutex;
static struct dapl_list members; /* the open IAs; changed under both */
static pthread_t thread;

/* The spare is given up for a reader, so that a process with no descriptors left can answer. */
static atomic_int listener = -1, spare = -1, reader = -1;

/* Forgotten before it is closed, so that a fork in between cannot close its next owner's. */
static void drop(atomic_int *descriptor)
{
    const int fd = atomic_exchange(descriptor, -1);
    if (fd >= 0)
        close(fd);
}

static void drop_descriptors(void)
{
    drop(&listener);
    drop(&spare);
    drop(&reader);
}

/* A forked child has neither the thread nor the use of its parent's IAs, and may open its own. */
static void start_afresh(void)
{
    pthread_mutex_init(&members_mutex, NULL);
    dapl_list_init(&members);
    drop_descriptors();
}

/* In a user namespace, everyone who has no number there is given this one. */
static bool may_be_anyone(uid_t uid)
{
    if (uid != UNMAPPED_UID)
        return false;
    unsigned long mapped = 0;
    FILE *map = fopen("/proc/self/uid_map", "re");
    const bool all_are_mapped =
        map && fscanf(map, "%*u %*u %lu", &mapped) == 1 && mapped == UINT32_MAX;
    if (map)
        fclose(map);
    return !all_are_mapped;
}

static bool may_look(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    return peer.uid == 0 ||
           (peer.uid == getuid() && peer.uid == geteuid() && !may_be_anyone(peer.uid));
}

/* Gives up at the deadline, or when the listener is shut down. */
static bool send_all(const void *bytes, size_t size, uint64_t deadline)
{
    for (const char *next = bytes; size;) {
        const ssize_t sent = send(reader, next, size, MSG_NOSIGNAL);
        if (sent >= 0) {
            next += sent;
            size -= (size_t)sent;
            continue;
        }
        struct pollfd sources[] = {{reader, POLLOUT, 0}, {listener, 0, 0}};
        const uint64_t now = dapl_now();
        if (errno != EAGAIN || now >= deadline)
            return false;
        poll(sources, 2, (int)((deadline - now) / DAPL_MSEC) + 1);
        if (sources[1].revents)
            return false;
    }
    return true;
}

/* Those that gave up while the process was stopped are still in the backlog. */
static bool reader_has_gone(void)
{
    struct pollfd source = {reader, 0, 0};
    return poll(&source, 1, 0) > 0;
}

static void answer(void)
{
    struct dapl_inspect_header header = {DAPL_INSPECT_VERSION, DAPL_INSPECT_REFUSED, 0};
    struct dapl_snapshot snapshot = {0};
    if (may_look(reader)) {
        const uint64_t deadline = dapl_now() + LOCK_TIME;
        pthread_mutex_lock(&members_mutex);
        dapl_list_each (struct dapl_ia, ia, &members, inspect_link)
            dapl_snapshot_add(&snapshot, ia, deadline);
        pthread_mutex_unlock(&members_mutex);
        header.status = snapshot.out_of_memory ? DAPL_INSPECT_NO_MEMORY : DAPL_INSPECT_ANSWERED;
        header.size = snapshot.out_of_memory ? 0 : snapshot.size;
    }
    const uint64_t deadline = dapl_now() + READER_TIME;
    if (send_all(&header, sizeof(header), deadline))
        send_all(snapshot.bytes, header.size, deadline);
    dapl_snapshot_free(&snapshot);
}

static int accept_reader(void)
{
    const int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0 || errno != EMFILE)
        return fd;
    drop(&spare);
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

static void *serve(void *unused)
{
    pthread_setname_np(pthread_self(), "dapl-inspect");
    for (;;) {
        struct pollfd source = {listener, POLLIN, 0};
        poll(&source, 1, -1);
        if (source.revents & ~POLLIN)
            return unused;
        reader = accept_reader();
        if (reader < 0)
            poll(&(struct pollfd){listener, 0, 0}, 1, SHORTAGE_PAUSE_MS);
        else if (!reader_has_gone())
            answer();
        drop(&reader);
        if (spare < 0)
            spare = fcntl(listener, F_DUPFD_CLOEXEC, 0);
    }
}

/* Returns 0 or an errno value. The name is random so that no other user can take it first. */
static int start(void)
{
    /* A child that kept the socket would keep its name alive, with nobody to answer. */
    static bool knows_of_forks;
    knows_of_forks = knows_of_forks || pthread_atfork(NULL, NULL, drop_descriptors) == 0;

    struct sockaddr_un name = {.sun_family = AF_UNIX};
    const int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
                                DAPL_INSPECT_SOCKET "%d/%" PRIx64, getpid(), dapl_random_fresh());
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 ||
        bind(listener, (struct sockaddr *)&name,
             offsetof(struct sockaddr_un, sun_path) + 1 + length) != 0 ||
        listen(listener, BACKLOG) != 0)
        return errno;
    spare = fcntl(listener, F_DUPFD_CLOEXEC, 0);

    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

static void stop(void)
{
    shutdown(listener, SHUT_RDWR);
    pthread_join(thread, NULL);
    drop_descriptors();
}

void dapl_inspect_add(struct dapl_ia *ia)
{
    DAPL_HOLD_OFF_CANCEL();
    dapl_process_lock(&life_lock);
    pthread_mutex_lock(&members_mutex);
    dapl_list_append(&members, &ia->inspect_link);
    pthread_mutex_unlock(&members_mutex);

    const int error = listener < 0 ? start() : 0;
    if (error) {
        drop_descriptors();
        dapl_trace(DAPL_LOG_WARNING, "datinfo will not see this process: %s", strerror(error));
    }
    dapl_process_unlock(&life_lock);
}

void dapl_inspect_remove(const struct dapl_ia *ia)
{
    DAPL_HOLD_OFF_CANCEL();
    dapl_process_lock(&life_lock);
    pthread_mutex_lock(&members_mutex);
    dapl_list_each (struct dapl_ia, member, &members, inspect_link)
        if (member == ia)
            dapl_list_remove(&member->inspect_link);
    pthread_mutex_unlock(&members_mutex);
    if (dapl_list_is_empty(&members) && listener >= 0)
        stop();
    dapl_process_unlock(&life_lock);
}
