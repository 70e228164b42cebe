/* Which path a connection takes, and that a path which the system forbids is done without. */
#include "test/soft/side.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };

static const struct choice {
    const char *name, *client, *server;
    int memories; /* that are mapped; -1 if the two cannot connect */
} choices[] = {
    {"auto_to_auto", "auto", "auto", 2}, {"shm_to_auto", "shm", "auto", 2},
    {"auto_to_shm", "auto", "shm", 2},   {"tcp_to_auto", "tcp", "auto", 0},
    {"auto_to_tcp", "auto", "tcp", 0},   {"shm_to_tcp", "shm", "tcp", -1},
    {"tcp_to_shm", "tcp", "shm", -1},
};

TEST_EACH(settings_choose, choices)
{
    setenv("DAPL_SOFT_PATH", row->client, 1);
    client_node();
    setenv("DAPL_SOFT_PATH", row->server, 1);
    const struct pair pair = pair_make();
    if (row->memories < 0) {
        start_connect(&pair.client, listener_of(pair.server.node));
        expect_end(&pair.client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        return;
    }
    join(&pair.client, &pair.server);
    expect_working(&pair.client, &pair.server);
    EQUAL(shared_memories(getpid()), row->memories);
}

/* As a container's profile does. The provider's thread inherits the filter. */
static void forbid_cross_memory(unsigned action)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, action),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) !=
            0)
        test_skip("this system has no seccomp filters");
}

static void write_and_read_back(const struct end *end, const struct region *local,
                                const struct region *remote, uint64_t seed)
{
    pattern_fill(local->bytes, LARGE, seed);
    OK(dat_ep_post_rdma_write(end->ep, 1, LOCAL(*local, 0, LARGE), COOKIE(0),
                              REMOTE(*remote, 2 * LARGE, LARGE), 0));
    OK(dat_ep_post_rdma_read(end->ep, 1, LOCAL(*local, LARGE, LARGE), COOKIE(1),
                             REMOTE(*remote, 2 * LARGE, LARGE), 0));
    EQUAL(expect_settled(end->requests, 0, 2), 2);
    expect_pattern(local->bytes + LARGE, LARGE, seed);
}

static struct region connect_and_transfer(struct side *side, struct region *local)
{
    side_connect(side);
    *local = region_make(side->end.node, 3 * (size_t)LARGE, ALL_ACCESS);
    const struct region remote = side_swap(side, local);
    for (int seed = 0; seed < 3; seed++)
        write_and_read_back(&side->end, local, &remote, seed);
    side_meet(side);
    return remote;
}

static void be_the_other_side(struct side *side, const void *plan)
{
    (void)plan;
    struct region local;
    connect_and_transfer(side, &local);
    side_meet(side);
}

static const struct ban {
    const char *name, *setting;
    unsigned action;
} bans[] = {
    {"refuses_it", "1", SECCOMP_RET_ERRNO | EPERM},
    {"would_kill_for_it_and_the_setting_is_off", "0", SECCOMP_RET_KILL_PROCESS},
};

TEST_EACH(shared_memory_does_without_cross_memory_attach_where_the_system, bans)
{
    setenv("DAPL_SOFT_PATH", "auto", 1);
    setenv("DAPL_SOFT_CMA", "1", 1);
    struct side side = side_fork(be_the_other_side, NULL);
    setenv("DAPL_SOFT_CMA", row->setting, 1);
    forbid_cross_memory(row->action);
    struct region local;
    connect_and_transfer(&side, &local);
    EQUAL(shared_memories(getpid()), 1);
    side_meet(&side);
    side_finish(&side);
}

TEST(rdma_with_cross_memory_attach_needs_nothing_of_the_target)
{
    require_cross_memory();
    struct side side = side_fork(be_the_other_side, NULL);
    struct region local;
    const struct region remote = connect_and_transfer(&side, &local);
    side_stop_other(&side);
    write_and_read_back(&side.end, &local, &remote, 7);
    CHECK(kill(side.other, SIGCONT) == 0);
    side_meet(&side);
    side_finish(&side);
}

static void *go_on_alone(void *copy)
{
    struct side *side = copy;
    side_meet(side);
    const struct region message = region_make(side->end.node, LARGE, LOCAL_ACCESS);
    pattern_fill(message.bytes, LARGE, 5);
    OK(dat_ep_post_send(side->end.ep, 1, LOCAL(message, 0, LARGE), COOKIE(0), 0));
    expect_done(side->end.requests, 0, DAT_DTO_SEND, LARGE);
    side_meet(side);
    kit_tear_down();
    _exit(EXIT_SUCCESS);
}

static void end_the_main_thread(struct side *side, const void *plan)
{
    (void)plan;
    static struct side copy;
    side_connect(side);
    copy = *side;
    CHECK(pthread_create(&(pthread_t){0}, NULL, go_on_alone, &copy) == 0);
    pthread_exit(NULL);
}

TEST(large_send_arrives_from_a_process_whose_main_thread_has_ended)
{
    require_cross_memory();
    struct side side = side_fork(end_the_main_thread, NULL);
    side_connect(&side);
    const struct region inbox = region_make(side.end.node, LARGE, LOCAL_ACCESS);
    OK(dat_ep_post_recv(side.end.ep, 1, LOCAL(inbox, 0, LARGE), COOKIE(0), 0));
    AWAIT(shared_memories(side.other) == 0); /* as /proc shows that thread */
    side_meet(&side);
    expect_done(side.end.receives, 0, DAT_DTO_RECEIVE, LARGE);
    expect_pattern(inbox.bytes, LARGE, 5);
    side_meet(&side);
    side_finish(&side);
}

enum { MESSAGES = 20 };

static const struct way {
    const char *name, *lease, *ring_max, *cross_memory;
    int segments;
    const char *counted;
} ways[] = {
    {"the_short_path", "never", "65536", "0", 1, "short_path"},
    {"frames", "never", "65536", "0", 2, "framed"},
    {"direct_copies_without_leases", "never", "65536", "1", 1, "direct"},
    {"direct_copies_by_size", "always", "0", "1", 1, "direct"},
};

TEST_EACH(settings_force_and_counters_show, ways)
{
    require_cross_memory();
    setenv("DAPL_SOFT_LEASE", row->lease, 1);
    setenv("DAPL_SOFT_RING_MAX", row->ring_max, 1);
    setenv("DAPL_SOFT_CMA", row->cross_memory, 1);
    setenv("DAPL_DBG_TYPE", "0x20", 1);
    capture_begin();
    const struct pair pair = pair_connected();
    post_receives(&pair.server, 0, MESSAGES);
    for (int i = 0; i < MESSAGES; i++) {
        DAT_LMR_TRIPLET parts[] = {local_part(&pair.client.memory, 0, 8),
                                   local_part(&pair.client.memory, 8, 8)};
        OK(dat_ep_post_send(pair.client.ep, row->segments, parts, COOKIE(i), 0));
        expect_completion(pair.client.requests, i, DAT_DTO_SUCCESS);
    }
    OK(dat_ep_disconnect(pair.client.ep, ABRUPT));
    /* Not all: a QP that has been idle takes the long path once. */
    const char *counter = strstr(capture_end(), row->counted);
    CHECK(counter && strtol(counter + strlen(row->counted), NULL, 10) > MESSAGES / 2);
}
