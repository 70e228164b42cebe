#include "test/kit/scheduling.h"

#include "test/kit/kit.h"

#include <dirent.h>

cpu_set_t use_processors(int count)
{
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    cpu_set_t chosen = allowed;
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&chosen) > count; cpu--)
        CPU_CLR(cpu, &chosen);
    CHECK(sched_setaffinity(0, sizeof(chosen), &chosen) == 0);
    return allowed;
}

static bool set_policy(int policy)
{
    const struct sched_param priority = {sched_get_priority_min(policy)};
    return sched_setscheduler(0, policy, &priority) == 0;
}

void take_up_policy(int policy)
{
    CHECK(set_policy(policy));
}

void require_policy(int policy)
{
    if (!set_policy(policy))
        test_skip("real-time scheduling is not allowed here");
    take_up_policy(SCHED_OTHER);
}

int real_time_threads(void)
{
    DIR *threads = opendir("/proc/self/task");
    CHECK(threads != NULL);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(threads));)
        count += entry->d_name[0] != '.' &&
                 sched_getscheduler((pid_t)strtol(entry->d_name, NULL, 10)) == SCHED_FIFO;
    closedir(threads);
    return count;
}
