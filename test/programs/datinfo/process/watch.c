/*
 * A report compares two looks, a second apart. The library keeps no clock on its data path, so
 * that is how rates, and what stands still, are known.
 */
#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "test/programs/datinfo/process/process.h"

struct look {
    struct process *processes;
    size_t count;
};

static void add(struct look *look, struct process *process)
{
    process_name_user(process);
    look->processes = grow(look->processes, look->count, sizeof(*process));
    look->processes[look->count++] = *process;
}

static void add_one(struct look *look, pid_t pid, const struct sockets *sockets)
{
    struct process process;
    if (process_identify(&process, pid))
        process_fetch(&process, sockets, true);
    else
        process_fail(&process, PROCESS_ABSENT, "does not exist");
    add(look, &process);
}

static void add_all(struct look *look, const struct sockets *sockets)
{
    DIR *directory = opendir("/proc");
    if (!directory)
        fail_with_errno("cannot read /proc");
    for (const struct dirent *entry; sockets->count && (entry = readdir(directory));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;
        if (pid <= 0 || !process_identify(&process, pid) ||
            (geteuid() != 0 && process.uid != geteuid()))
            continue;
        process_fetch(&process, sockets, false);
        if (process.status == PROCESS_WITHOUT_IA)
            process_free(&process);
        else
            add(look, &process);
    }
    closedir(directory);
}

static struct look take_look(pid_t pid)
{
    struct look look = {0};
    struct sockets sockets = sockets_list("/proc/net/unix");
    if (pid)
        add_one(&look, pid, &sockets);
    else
        add_all(&look, &sockets);
    free(sockets.items);
    return look;
}

static void free_look(struct look *look)
{
    for (size_t i = 0; i < look->count; i++)
        process_free(&look->processes[i]);
    free(look->processes);
}

/* True if nothing looks wrong. */
static bool judge(struct look *look, const struct look *before)
{
    bool good = true;
    for (size_t i = 0; i < look->count; i++) {
        struct process *process = &look->processes[i];
        for (size_t j = 0; j < before->count; j++) {
            if (before->processes[j].pid == process->pid)
                process_compare(process, &before->processes[j]);
        }
        process_find_peers(process);
        process_judge(process);
        good &= process->finding_count == 0;
    }
    return good;
}

static void show(const struct look *look, pid_t pid, bool watch, bool json)
{
    if (watch && !json)
        fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n", stdout);
    if (json)
        json_processes(look->processes, look->count);
    else if (pid)
        print_process(&look->processes[0], watch);
    else
        print_processes(look->processes, look->count);
    if (fflush(stdout) != 0)
        fail_with_errno("cannot write the output");
}

static bool any_answered(const struct look *look)
{
    for (size_t i = 0; i < look->count; i++) {
        if (look->processes[i].status == PROCESS_ANSWERED)
            return true;
    }
    return false;
}

int show_processes(pid_t pid, bool watch, bool json)
{
    struct look look = take_look(pid);
    int status = EXIT_TROUBLE;
    do {
        struct look before = {0};
        if (any_answered(&look) || watch) {
            sleep(1);
            before = look;
            look = take_look(pid);
        }
        const bool good = judge(&look, &before);
        free_look(&before);
        if (pid && look.processes[0].status >= PROCESS_ABSENT) {
            fprintf(stderr, "datinfo: process %d %s\n", pid, look.processes[0].trouble);
            break; /* the end of a watch has the status of its last report */
        }
        show(&look, pid, watch, json);
        status = good ? EXIT_GOOD : EXIT_BAD;
    } while (watch);
    free_look(&look);
    return status;
}
