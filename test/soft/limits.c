/* Memory that cannot be used, and the limits that a batch system sets. */
#include "test/soft/side.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dat/ng.h"

static const struct bad_page {
    const char *name;
    int protection;
    DAT_MEM_PRIV_FLAGS access;
} bad_pages[] = {{"read_only", PROT_READ, ALL_ACCESS},
                 {"inaccessible", PROT_NONE, DAT_MEM_PRIV_REMOTE_READ_FLAG}};

TEST_EACH(region_is_refused_if_a_page_in_its_middle_is, bad_pages)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const struct node *node = server_node();
    char *pages = mmap(NULL, 5 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    if (madvise(pages, page, MADV_POPULATE_READ) != 0)
        test_skip("a kernel before 5.14 cannot tell");
    CHECK(mprotect(pages + 2 * page, page, row->protection) == 0);
    FAILS(DAT_INVALID_PARAMETER,
          dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = pages},
                         5 * page, node->pz, row->access, DAT_VA_TYPE_VA, &(DAT_LMR_HANDLE){0},
                         NULL, NULL, NULL, NULL));
    munmap(pages, 5 * page);
}

static rlim_t set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    const rlim_t before = limit.rlim_cur;
    limit.rlim_cur = value;
    CHECK(setrlimit(resource, &limit) == 0);
    return before;
}

TEST(limit_on_file_size_makes_a_connection_take_tcp)
{
    setenv("DAPL_SOFT_PATH", "auto", 1);
    const rlim_t before = set_limit(RLIMIT_FSIZE, 64 << 10);
    const struct pair pair = pair_connected();
    set_limit(RLIMIT_FSIZE, before);
    expect_working(&pair.client, &pair.server);
    EQUAL(shared_memories(getpid()), 0);
}

static rlim_t file_size_to_allow(void)
{
    return 64 << 10;
}

static rlim_t address_space_to_allow(void)
{
    char text[128];
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strtoull(text, NULL, 10) * sysconf(_SC_PAGESIZE) + (256 << 10);
}

static const struct limit {
    const char *name, *cure;
    int resource;
    rlim_t (*value)(void);
} limits[] = {{"file_size", "ulimit -f", RLIMIT_FSIZE, file_size_to_allow},
              {"address_space", "ulimit -v", RLIMIT_AS, address_space_to_allow}};

TEST_EACH(connection_that_fails_names_the_limit_on, limits)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    if (row->resource == RLIMIT_AS)
        test_skip("a sanitizer needs address space of its own");
#endif
    setenv("DAPL_SOFT_PATH", "shm", 1);
    const struct pair pair = pair_make();
    const struct listener *listener = listener_of(pair.server.node);
    capture_begin();
    const rlim_t before = set_limit(row->resource, row->value());
    start_connect(&pair.client, listener);
    expect_end(&pair.client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    set_limit(row->resource, before);
    CHECK(strstr(capture_end(), row->cure));
}

static int lowest_free_descriptor(void)
{
    const int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

/* Whichever descriptor is the one too many. */
TEST(open_works_or_names_the_limit_on_descriptors)
{
    client_node();
    DAT_RETURN result = DAT_INSUFFICIENT_RESOURCES;
    for (int spare = 0; result != DAT_SUCCESS; spare++) {
        DAT_IA_HANDLE ia;
        const rlim_t before = set_limit(RLIMIT_NOFILE, lowest_free_descriptor() + spare);
        result = dat_ia_open(options.ia, 8, &(DAT_EVD_HANDLE){DAT_HANDLE_NULL}, &ia);
        set_limit(RLIMIT_NOFILE, before);
        if (result == DAT_SUCCESS)
            OK(dat_ia_close(ia, ABRUPT));
        else if (!strstr(dat_open_failure(), "ulimit -n"))
            FAIL("with %d to spare: %s", spare, dat_open_failure());
    }
}

static void connect_in_vain(struct side *side, const void *plan)
{
    (void)plan;
    struct listener listener;
    const struct end end = end_make(client_node());
    side_hear(side, &listener, sizeof(listener));
    start_connect(&end, &listener);
    expect_end(&end, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    side_meet(side);
}

TEST(listener_with_no_descriptor_for_the_shared_memory_names_the_limit)
{
    setenv("DAPL_SOFT_PATH", "shm", 1);
    const struct side side = side_fork(connect_in_vain, NULL);
    const struct listener *listener = listener_of(server_node());
    capture_begin();
    const rlim_t before = set_limit(RLIMIT_NOFILE, lowest_free_descriptor() + 1);
    side_say(&side, listener, sizeof(*listener));
    side_meet(&side);
    set_limit(RLIMIT_NOFILE, before);
    CHECK(strstr(capture_end(), "ulimit -n"));
    side_finish(&side);
}
