#include "test/soft/side.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dapl/util/random.h"

struct side side_fork(void (*role)(struct side *side, const void *plan), const void *plan)
{
    int lines[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, lines) == 0);
    struct side side = {.other = test_fork()};
    side.line = lines[!side.other];
    close(lines[!!side.other]);
    if (side.other)
        return side;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    role(&side, plan);
    kit_tear_down();
    _exit(EXIT_SUCCESS);
}

void side_finish(const struct side *side)
{
    int status;
    CHECK(waitpid(side->other, &status, 0) == side->other);
    EQUAL(status, 0);
    close(side->line);
}

void side_stop_other(const struct side *side)
{
    int status;
    CHECK(kill(side->other, SIGSTOP) == 0);
    CHECK(waitpid(side->other, &status, WUNTRACED) == side->other && WIFSTOPPED(status));
}

void side_say(const struct side *side, const void *bytes, size_t size)
{
    if (send(side->line, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
        FAIL("the other process has ended");
}

void side_hear(const struct side *side, void *bytes, size_t size)
{
    if (recv(side->line, bytes, size, 0) != (ssize_t)size)
        FAIL("the other process has ended");
}

void side_meet(const struct side *side)
{
    char token = 0;
    side_say(side, &token, 1);
    side_hear(side, &token, 1);
}

struct region side_swap(const struct side *side, const struct region *region)
{
    struct region other;
    side_say(side, region, sizeof(*region));
    side_hear(side, &other, sizeof(other));
    return other;
}

void side_connect(struct side *side)
{
    if (side->end.ep)
        OK(dat_ep_reset(side->end.ep));
    else
        side->end = end_make(side->other ? server_node() : client_node());
    if (side->other) {
        const struct listener *listener = listener_of(side->end.node);
        side_say(side, listener, sizeof(*listener));
        OK(dat_cr_accept(next_request(listener), side->end.ep, 0, NULL));
    } else {
        struct listener listener;
        side_hear(side, &listener, sizeof(listener));
        start_connect(&side->end, &listener);
    }
    expect_established(&side->end);
}

void poll_for_a_while(DAT_EVD_HANDLE evd)
{
    enum { POLLS = 2000 };
    for (int i = 0; i < POLLS; i++)
        expect_empty(evd);
}

struct region region_of(const struct node *node, unsigned char *bytes, size_t size)
{
    struct region region = {.bytes = bytes, .size = size};
    OK(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = bytes},
                      size, node->pz, ALL_ACCESS, DAT_VA_TYPE_VA, &region.lmr, &region.lmr_context,
                      &region.rmr_context, NULL, NULL));
    return region;
}

uint32_t random_below(uint64_t *state, uint32_t limit)
{
    return dapl_random_next(state) % limit;
}

int mappings_of(pid_t process, const char *name)
{
    char line[4096];
    snprintf(line, sizeof(line), "/proc/%d/maps", (int)process);
    FILE *maps = fopen(line, "r");
    CHECK(maps);
    int count = 0;
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

int shared_memories(pid_t process)
{
    return mappings_of(process, "memfd:dapl-soft");
}

bool path_is(const char *path)
{
    const char *setting = getenv("DAPL_SOFT_PATH");
    return setting && strcmp(setting, path) == 0;
}

/* Yama lets a parent attach to its child, but the provider needs the reverse too. */
void require_cross_memory(void)
{
    FILE *yama = fopen("/proc/sys/kernel/yama/ptrace_scope", "r");
    const int scope = yama ? fgetc(yama) : '0';
    if (yama)
        fclose(yama);
    if (scope != '0' || syscall(SYS_process_vm_readv, getpid(), NULL, 0, NULL, 0, 0) != 0)
        test_skip("this system forbids cross-memory attach");
    setenv("DAPL_SOFT_PATH", "auto", 1);
    setenv("DAPL_SOFT_CMA", "1", 1);
}
