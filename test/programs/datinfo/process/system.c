/* What /proc says of a process. */
#include <dirent.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "test/programs/datinfo/process/process.h"

/* Another user's process must not be able to send commands to root's terminal. */
void make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '\x7f')
            *text = '?';
    }
}

/* The rest of the first line that begins with the key. */
static bool read_field(const char *path, const char *key, char *value, size_t size)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    for (char line[PATH_MAX]; file && !found && fgets(line, sizeof(line), file);) {
        found = strncmp(line, key, strlen(key)) == 0;
        line[strcspn(line, "\n")] = '\0';
        if (found)
            snprintf(value, size, "%s", line + strlen(key));
    }
    if (file)
        fclose(file);
    return found;
}

bool process_identify(struct process *process, pid_t pid)
{
    char path[64], value[256];
    *process = (struct process){.pid = pid, .own_pid = pid, .shares_our_pids = true};
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    if (!read_field(path, "Name:\t", process->command, sizeof(process->command)) ||
        !read_field(path, "Uid:\t", value, sizeof(value)))
        return false;
    make_printable(process->command, sizeof(process->command));
    process->uid = strtoul(value, NULL, 10);
    if (read_field(path, "NStgid:\t", value, sizeof(value))) {
        const char *innermost = strrchr(value, '\t');
        process->pid = (pid_t)strtol(value, NULL, 10); /* we may have been given a thread's */
        process->own_pid = innermost ? (pid_t)strtol(innermost, NULL, 10) : process->pid;
        process->shares_our_pids = !innermost;
    }
    return true;
}

void process_name_user(struct process *process)
{
    const struct passwd *user = getpwuid(process->uid);
    if (user)
        snprintf(process->user, sizeof(process->user), "%s", user->pw_name);
    else
        snprintf(process->user, sizeof(process->user), "%u", process->uid);
}

static bool is_frozen(pid_t pid)
{
    char path[PATH_MAX + 64], group[PATH_MAX], value[16];
    snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
    if (!read_field(path, "0::", group, sizeof(group)))
        return false;
    snprintf(path, sizeof(path), "/sys/fs/cgroup%s/cgroup.events", group);
    return read_field(path, "frozen ", value, sizeof(value)) && value[0] == '1';
}

/* A tracer may hold one thread and let the others run, so all are looked at. */
const char *process_stoppage(pid_t pid)
{
    char path[PATH_MAX], state[64];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    if (!threads)
        return NULL;
    const char *how = NULL;
    bool runs = false;
    for (const struct dirent *thread; !runs && (thread = readdir(threads));) {
        snprintf(path, sizeof(path), "/proc/%d/task/%s/status", pid, thread->d_name);
        if (thread->d_name[0] == '.' || !read_field(path, "State:\t", state, sizeof(state)))
            continue;
        if (state[0] == 'T')
            how = "is stopped by a signal; 'kill -CONT' resumes it";
        else if (state[0] == 't')
            how = "is stopped by a debugger";
        else
            runs = state[0] != 'Z';
    }
    closedir(threads);
    if (!runs)
        return how;
    return is_frozen(pid) ? "is stopped: its cgroup is frozen, as for a suspended job" : NULL;
}

struct sockets sockets_list(const char *path)
{
    static const char mark[] = " @" DAPL_INSPECT_SOCKET;
    enum { LISTENING = 0x10000 };
    struct sockets sockets = {0};
    FILE *file = fopen(path, "re");
    for (char line[512]; file && fgets(line, sizeof(line), file);) {
        const char *name = strstr(line, mark);
        unsigned flags;
        if (!name || sscanf(line, "%*s %*s %*s %x", &flags) != 1 || !(flags & LISTENING))
            continue;
        struct socket_name found = {.own_pid = (pid_t)strtol(name + strlen(mark), NULL, 10)};
        sscanf(name, " @%63s", found.text);
        sockets.items = grow(sockets.items, sockets.count, sizeof(found));
        sockets.items[sockets.count++] = found;
    }
    if (file)
        fclose(file);
    return sockets;
}

bool sockets_have(const struct sockets *sockets, pid_t own_pid)
{
    for (size_t i = 0; i < sockets->count; i++) {
        if (sockets->items[i].own_pid == own_pid)
            return true;
    }
    return false;
}
