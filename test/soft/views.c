/* Writes to memory that is shared from birth, which the initiator maps and stores to. */
#include "test/soft/side.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dapl/soft/link/guarded_copy.h"

/* A region starts within a page, in a mapping that starts within its file. */
enum { PAGE = 65536, SIZE = 2 * PAGE, INDENT = 1000, ENOUGH_TO_MAP = 32, MARK = 0x77 };

enum birth { MEMFD, NAMED_AND_CLOSED, NAMED_AND_UNLINKED, ANONYMOUS, PRIVATE_COPY };

static char shm_name[64];

static unsigned char *map_memory(enum birth birth)
{
    snprintf(shm_name, sizeof(shm_name), "/born shared %d", (int)getpid());
    const bool is_named = birth == NAMED_AND_CLOSED || birth == NAMED_AND_UNLINKED;
    const int fd = is_named ? shm_open(shm_name, O_RDWR | O_CREAT | O_EXCL, 0600)
                            : memfd_create("born shared", 0);
    CHECK(fd >= 0 && ftruncate(fd, 2 * PAGE + SIZE) == 0);
    const int flags = birth == PRIVATE_COPY ? MAP_PRIVATE
                      : birth == ANONYMOUS  ? MAP_SHARED | MAP_ANONYMOUS
                                            : MAP_SHARED;
    unsigned char *bytes = mmap(NULL, PAGE + SIZE, PROT_READ | PROT_WRITE, flags, fd, PAGE);
    CHECK(bytes != MAP_FAILED);
    if (birth == NAMED_AND_CLOSED)
        close(fd);
    else if (birth == NAMED_AND_UNLINKED)
        shm_unlink(shm_name);
    return bytes + INDENT;
}

static struct region shared_region(const struct node *node, enum birth birth)
{
    static char id[DAT_LMR_COOKIE_SIZE];
    struct region region = {.bytes = map_memory(birth), .size = SIZE};
    const DAT_RETURN result =
        dat_lmr_create(node->ia, DAT_MEM_TYPE_SHARED_VIRTUAL,
                       (DAT_REGION_DESCRIPTION){.for_shared_memory = {region.bytes, &id}}, SIZE,
                       node->pz, ALL_ACCESS, DAT_VA_TYPE_VA, &region.lmr, &region.lmr_context,
                       &region.rmr_context, NULL, NULL);
    shm_unlink(shm_name);
    OK(result);
    return region;
}

static void require_views(void)
{
    require_cross_memory();
    if (!soft_can_guard_copies())
        test_skip("it needs restartable sequences: x86-64 and glibc 2.35");
    setenv("DAPL_SOFT_LEASE", "never", 1);
}

static DAT_DTO_COMPLETION_STATUS write_to(const struct end *end, const struct region *source,
                                          const struct region *target, size_t offset, size_t length)
{
    OK(dat_ep_post_rdma_write(end->ep, 1, LOCAL(*source, 0, length), COOKIE(0),
                              REMOTE(*target, offset, length), 0));
    return DTO(next_event(end->requests)).status;
}

static void write_often(const struct end *end, const struct region *source,
                        const struct region *target)
{
    for (int i = 0; i < ENOUGH_TO_MAP; i++)
        EQUAL(write_to(end, source, target, 0, 1), DAT_DTO_SUCCESS);
}

static const struct memory {
    const char *name;
    enum birth birth;
    bool is_mapped;
} memories[] = {
    {"a_memfd", MEMFD, true},
    {"a_named_file_that_is_closed", NAMED_AND_CLOSED, true},
    {"an_open_file_that_has_lost_its_name", NAMED_AND_UNLINKED, true},
    {"anonymous_memory", ANONYMOUS, false},
    {"a_private_copy_of_a_file", PRIVATE_COPY, false},
};

TEST_EACH(writes_of_every_length_land_exactly_in, memories)
{
    enum { EVERY_LENGTH_TO = 300, LONGEST = 40000, MARGIN = 16 };
    require_views();
    setenv("DAPL_DBG_TYPE", "0x20", 1);
    capture_begin();
    const struct pair pair = pair_connected();
    const struct region source = region_make(pair.client.node, LONGEST, LOCAL_ACCESS);
    const struct region sink = shared_region(pair.server.node, row->birth);
    write_often(&pair.client, &source, &sink);
    for (size_t length = 1; length <= LONGEST;
         length += length < EVERY_LENGTH_TO ? 1 : length / 4) {
        const size_t offset = length % 2 ? SIZE - length : length % 9;
        pattern_fill(source.bytes, length, length);
        EQUAL(write_to(&pair.client, &source, &sink, offset, length), DAT_DTO_SUCCESS);
        expect_zeros(sink.bytes + offset - MARGIN, MARGIN);
        expect_pattern(sink.bytes + offset, length, length);
        expect_zeros(sink.bytes + offset + length, MARGIN);
        zero_fill(sink.bytes + offset, length);
    }
    EQUAL(write_to(&pair.client, &source, &sink, SIZE - 7, 8), DAT_DTO_ERR_REMOTE_ACCESS);
    expect_zeros(sink.bytes + SIZE - 7, 8);
    expect_loss(&pair.client);
    expect_loss(&pair.server);

    long stored = 0;
    for (const char *text = capture_end(); (text = strstr(text, " stored ")); text++)
        stored += strtol(text + strlen(" stored "), NULL, 10);
    CHECK(row->is_mapped ? stored > EVERY_LENGTH_TO / 2 : stored == 0);
}

TEST(a_view_goes_with_its_connection_and_when_that_is_idle)
{
    require_views();
    const struct pair pair = pair_connected();
    const struct region sink = shared_region(pair.server.node, MEMFD);
    for (int round = 0; round < 2; round++) {
        AWAIT(mappings_of(getpid(), "born shared") == 1);
        do
            write_often(&pair.client, &pair.client.memory, &sink);
        while (mappings_of(getpid(), "born shared") != 2);
    }
    OK(dat_ep_disconnect(pair.client.ep, ABRUPT));
    AWAIT(mappings_of(getpid(), "born shared") == 1);
}

static struct {
    const struct side *side;
    void *page;
} trap;

/* The copy has checked its permit, and faults on its source. */
static void let_the_target_act(int signal)
{
    (void)signal;
    char token = 0;
    if (write(trap.side->line, &token, 1) != 1 || read(trap.side->line, &token, 1) != 1)
        _exit(1);
    /* NOLINTNEXTLINE(bugprone-signal-handler): a bare system call, though not on the POSIX list */
    mprotect(trap.page, PAGE, PROT_READ);
}

static void write_from_a_trap(struct side *side, const void *plan)
{
    (void)plan;
    trap.side = side;
    trap.page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(trap.page != MAP_FAILED);
    side_connect(side);
    const struct region source = region_of(side->end.node, memset(trap.page, MARK, PAGE), PAGE);
    const struct region target = side_swap(side, &source);
    do
        write_often(&side->end, &source, &target);
    while (!mappings_of(getpid(), "born shared"));
    write_often(&side->end, &source, &target);
    CHECK(signal(SIGSEGV, let_the_target_act) != SIG_ERR &&
          mprotect(trap.page, PAGE, PROT_NONE) == 0);
    CHECK(write_to(&side->end, &source, &target, 0, 64) != DAT_DTO_SUCCESS);
    side_meet(side);
}

static void write_without_end(struct side *side, const void *plan)
{
    (void)plan;
    side_connect(side);
    const struct region source = region_make(side->end.node, 4096, LOCAL_ACCESS);
    memset(source.bytes, MARK, source.size);
    const struct region target = side_swap(side, &source);
    while (write_to(&side->end, &source, &target, 0, source.size) == DAT_DTO_SUCCESS)
        continue;
    side_meet(side);
}

static const struct taking {
    const char *name;
    bool frees;
} takings[] = {{"freeing_the_region", true}, {"closing", false}};

static void take_back(const struct side *side, const struct region *sink, bool frees)
{
    OK(frees ? dat_lmr_free(sink->lmr) : dat_ep_disconnect(side->end.ep, ABRUPT));
    zero_fill(sink->bytes, SIZE);
}

TEST_EACH(a_store_that_was_interrupted_does_not_land_after, takings)
{
    require_views();
    struct side side = side_fork(write_from_a_trap, NULL);
    side_connect(&side);
    const struct region sink = shared_region(side.end.node, MEMFD);
    side_swap(&side, &sink);
    char token;
    side_hear(&side, &token, 1);
    take_back(&side, &sink, row->frees);
    side_say(&side, &token, 1);
    side_meet(&side);
    expect_zeros(sink.bytes, SIZE);
    side_finish(&side);
}

static const struct trial {
    const char *name;
    bool frees, stops;
} trials[] = {{"a_free", true, false},
              {"a_close", false, false},
              {"a_stop_and_a_free", true, true},
              {"a_stop_and_a_close", false, true}};

TEST_EACH(a_stream_of_stores_ends_with, trials)
{
    require_views();
    struct side side = side_fork(write_without_end, NULL);
    side_connect(&side);
    const struct region sink = shared_region(side.end.node, MEMFD);
    side_swap(&side, &sink);
    AWAIT(mappings_of(side.other, "born shared"));
    if (row->stops)
        side_stop_other(&side);
    take_back(&side, &sink, row->frees);
    CHECK(kill(side.other, SIGCONT) == 0);
    side_meet(&side);
    expect_zeros(sink.bytes, SIZE);
    side_finish(&side);
}
