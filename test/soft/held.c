/* An initiator that a debugger holds at the worst instruction: its call to copy into the target. */
#include "test/soft/side.h"

#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { SIZE = 1 << 20 };

/* A side helps with a copy only from another processor. False if there is just the one. */
static bool keep_to_processor(int rank)
{
    cpu_set_t allowed, chosen;
    CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    if (CPU_COUNT(&allowed) < 2)
        return false;
    CPU_ZERO(&chosen);
    for (int cpu = 0; !CPU_COUNT(&chosen); cpu++)
        if (CPU_ISSET(cpu, &allowed) && rank-- == 0)
            CPU_SET(cpu, &chosen);
    return sched_setaffinity(0, sizeof(chosen), &chosen) == 0;
}

static bool target_helps;

/* The first write earns the right to make the second without the target. */
static void write_twice(struct side *side, const void *plan)
{
    keep_to_processor(0);
    side_connect(side);
    const struct region source = region_make(side->end.node, SIZE, LOCAL_ACCESS);
    const struct region target = side_swap(side, &source);
    pattern_fill(source.bytes, SIZE, 1);
    for (int i = 0; i < 2; i++) {
        const size_t size = i ? SIZE : 1;
        OK(dat_ep_post_rdma_write(side->end.ep, 1, LOCAL(source, 0, size), COOKIE(i),
                                  REMOTE(target, 0, size), 0));
        expect_completion(side->end.requests, i,
                          i ? *(const DAT_DTO_COMPLETION_STATUS *)plan : DAT_DTO_SUCCESS);
        char token = 0;
        side_say(side, &token, 1);
        side_hear(side, &token, 1);
    }
}

static void run_to_the_copy(pid_t pid)
{
    for (struct __ptrace_syscall_info call = {0};
         call.op != PTRACE_SYSCALL_INFO_ENTRY || call.entry.nr != SYS_process_vm_writev;) {
        int status;
        CHECK(ptrace(PTRACE_SYSCALL, pid, NULL, NULL) == 0);
        CHECK(waitpid(pid, &status, 0) == pid && WIFSTOPPED(status));
        CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call) > 0);
    }
}

static struct side hold_initiator(DAT_DTO_COMPLETION_STATUS outcome, struct region *sink)
{
    require_cross_memory();
    struct side side = side_fork(write_twice, &outcome);
    target_helps = keep_to_processor(1);
    side_connect(&side);
    *sink = region_make(side.end.node, SIZE, ALL_ACCESS);
    side_swap(&side, sink);
    char token;
    side_hear(&side, &token, 1);
    if (ptrace(PTRACE_SEIZE, side.other, NULL, (long)PTRACE_O_TRACESYSGOOD) != 0)
        test_skip("this system forbids ptrace");
    CHECK(ptrace(PTRACE_INTERRUPT, side.other, NULL, NULL) == 0);
    CHECK(waitpid(side.other, NULL, 0) == side.other);
    side_say(&side, &token, 1);
    run_to_the_copy(side.other);
    return side;
}

static void let_go(const struct side *side)
{
    CHECK(ptrace(PTRACE_DETACH, side->other, NULL, NULL) == 0);
    side_meet(side);
    side_finish(side);
}

TEST(freeing_the_region_does_not_wait_for_it_and_its_copy_never_lands)
{
    struct region sink;
    const struct side side = hold_initiator(DAT_DTO_ERR_REMOTE_ACCESS, &sink);
    OK(dat_lmr_free(sink.lmr));
    zero_fill(sink.bytes, SIZE);
    let_go(&side);
    expect_zeros(sink.bytes, SIZE);
}

TEST(last_byte_waits_for_its_half_of_the_copy)
{
    struct region sink;
    const struct side side = hold_initiator(DAT_DTO_SUCCESS, &sink);
    AWAIT(!target_helps || __atomic_load_n(&sink.bytes[SIZE - 2], __ATOMIC_ACQUIRE));
    expect_quiet(side.end.receives);
    expect_zeros(sink.bytes + SIZE - 1, 1);
    let_go(&side);
    expect_pattern(sink.bytes, SIZE, 1);
}
