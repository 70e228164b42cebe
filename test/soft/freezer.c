#include "test/soft/freezer.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/kit/kit.h"

static char parent[256], group[300];
static pid_t keeper;
static int keeper_line;

static FILE *open_file(const char *directory, const char *name, const char *mode)
{
    char path[400];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    FILE *file = fopen(path, mode);
    CHECK(file);
    return file;
}

static void set_state(const char *state)
{
    FILE *file = open_file(group, "freezer.state", "w");
    fputs(state, file);
    CHECK(fclose(file) == 0);
}

static bool is_frozen(void)
{
    FILE *file = open_file(group, "freezer.state", "r");
    char state[16];
    const bool frozen = fgets(state, sizeof(state), file) && strcmp(state, "FROZEN\n") == 0;
    fclose(file);
    return frozen;
}

static void move(pid_t process, const char *directory)
{
    FILE *file = open_file(directory, "cgroup.procs", "w");
    fprintf(file, "%d", (int)process);
    fclose(file); /* it may have died with the test */
}

void require_freezer(void)
{
    FILE *groups = fopen("/proc/self/cgroup", "r");
    for (char line[200], own[200]; groups && fgets(line, sizeof(line), groups);)
        if (sscanf(line, "%*[0-9]:freezer:%199s", own) == 1)
            snprintf(parent, sizeof(parent), "/sys/fs/cgroup/freezer%s", own);
    if (groups)
        fclose(groups);
    snprintf(group, sizeof(group), "%s/dapl-test-%d", parent, (int)getpid());
    if (!*parent || mkdir(group, 0700) != 0)
        test_skip("this user has no version 1 cgroup freezer");
    rmdir(group);
}

/* A frozen process cannot even be killed, so another thaws it whatever becomes of the test. */
static _Noreturn void keep(pid_t process, int line)
{
    const bool in_time = poll(&(struct pollfd){line, POLLIN, 0}, 1, (int)(options.limit / 1000));
    set_state("THAWED");
    move(process, parent);
    rmdir(group);
    _exit(!in_time);
}

void freeze(pid_t process)
{
    int line[2];
    CHECK(pipe(line) == 0 && mkdir(group, 0700) == 0);
    keeper = test_fork();
    close(line[!keeper]);
    if (!keeper)
        keep(process, line[0]);
    keeper_line = line[1];
    CHECK(setpgid(keeper, keeper) == 0); /* a failed test's process group is killed */
    move(process, group);
    set_state("FROZEN");
    AWAIT(is_frozen());
}

void thaw(void)
{
    int status;
    close(keeper_line);
    CHECK(waitpid(keeper, &status, 0) == keeper);
    EQUAL(status, 0);
}
