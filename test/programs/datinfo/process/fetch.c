/* Asks each provider library in a process for its records. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "dapl/util/clock.h"
#include "test/programs/datinfo/process/process.h"

enum { ANSWER_SECONDS = 10, LARGEST_ANSWER = 1 << 30 };

void process_fail(struct process *process, enum process_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(process->trouble, sizeof(process->trouble), format, arguments);
    va_end(arguments);
    process->status = status;
}

static void fail_as_silent(struct process *process)
{
    const char *stoppage = process_stoppage(process->pid);
    if (stoppage)
        process_fail(process, PROCESS_STOPPED, "%s", stoppage);
    else
        process_fail(process, PROCESS_SILENT,
                     "does not answer: it may be ending, frozen, or short of processor time");
}

static bool receive(int fd, void *bytes, size_t size, uint64_t deadline)
{
    for (char *next = bytes; size;) {
        const uint64_t now = dapl_now();
        if (now >= deadline ||
            poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)((deadline - now) / DAPL_MSEC)) <= 0)
            return false;
        const ssize_t length = read(fd, next, size);
        if (length <= 0)
            return false;
        next += length;
        size -= (size_t)length;
    }
    return true;
}

static void read_records(struct process *process, int fd, size_t size, uint64_t deadline)
{
    char *bytes = malloc(size + 1);
    if (!bytes)
        fail_with_errno("cannot allocate");
    if (!receive(fd, bytes, size, deadline)) {
        free(bytes);
        fail_as_silent(process);
    } else if (!process_parse(process, bytes, size)) {
        process_fail(process, PROCESS_UNREADABLE, "gave an answer that makes no sense");
    }
}

static void read_answer(struct process *process, int fd)
{
    const uint64_t deadline = dapl_now() + ANSWER_SECONDS * DAPL_SEC;
    struct dapl_inspect_header header;
    if (!receive(fd, &header, sizeof(header), deadline))
        fail_as_silent(process);
    else if (header.status == DAPL_INSPECT_REFUSED)
        process_fail(process, PROCESS_REFUSED, "refuses: only its own user or root may look");
    else if (header.version != DAPL_INSPECT_VERSION)
        process_fail(process, PROCESS_UNREADABLE,
                     "answers in version %u, and this datinfo reads version %d; use the one that "
                     "came with its library",
                     header.version, DAPL_INSPECT_VERSION);
    else if (header.status != DAPL_INSPECT_ANSWERED || header.size > LARGEST_ANSWER)
        process_fail(process, PROCESS_UNREADABLE, "has no room for its answer");
    else
        read_records(process, fd, header.size, deadline);
}

/* Anyone can make a socket of any name, so the kernel is asked whose it is. */
static void ask(struct process *process, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        fail_with_errno("cannot make a socket");
    struct ucred owner;
    socklen_t size = sizeof(owner);
    if (connect(fd, (struct sockaddr *)&address,
                offsetof(struct sockaddr_un, sun_path) + 1 + length) != 0) {
        if (errno == EAGAIN)
            fail_as_silent(process);
    } else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size) == 0 &&
               owner.pid == process->pid) {
        read_answer(process, fd);
    }
    close(fd);
}

static void ask_all(struct process *process, const struct sockets *sockets)
{
    const char *stoppage =
        sockets_have(sockets, process->own_pid) ? process_stoppage(process->pid) : NULL;
    if (stoppage)
        process_fail(process, PROCESS_STOPPED, "%s", stoppage);
    for (size_t i = 0; i < sockets->count && process->status == PROCESS_ANSWERED; i++) {
        if (sockets->items[i].own_pid == process->own_pid)
            ask(process, sockets->items[i].text);
    }
}

/* An abstract socket can be reached only from its own network namespace. */
static void ask_in_its_namespace(struct process *process)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/net/unix", process->pid);
    struct sockets sockets = sockets_list(path);
    snprintf(path, sizeof(path), "/proc/%d/ns/net", process->pid);
    if (sockets_have(&sockets, process->own_pid)) {
        const int ours = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
        const int its = open(path, O_RDONLY | O_CLOEXEC);
        if (setns(its, CLONE_NEWNET) == 0) {
            ask_all(process, &sockets);
            setns(ours, CLONE_NEWNET);
        } else {
            process_fail(process, PROCESS_UNREACHABLE,
                         "is in another network namespace; run datinfo there, or as root");
        }
        close(its);
        close(ours);
    }
    free(sockets.items);
}

void process_fetch(struct process *process, const struct sockets *ours, bool anywhere)
{
    ask_all(process, ours);
    if (process->status == PROCESS_ANSWERED && process->ia_count == 0 && anywhere)
        ask_in_its_namespace(process);
    if (process->status == PROCESS_ANSWERED && process->ia_count == 0)
        process_fail(process, PROCESS_WITHOUT_IA,
                     "has no IA open, or uses another DAT library; try 'datinfo --processes'");
    process->time = 1e-9 * (double)dapl_now();
}
