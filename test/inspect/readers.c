/* Who may look, what they get, and that neither side can hold the other up. */
#include "dapl/inspect/format.h"
#include "test/inspect/report.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, MOST_BYTES = 4 << 20 };

struct name {
    struct sockaddr_un address;
    socklen_t size;
};

static struct name name_from(const char *text)
{
    struct name name = {.address.sun_family = AF_UNIX};
    int length = snprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1, "%.*s",
                          (int)strcspn(text, "\n"), text);
    name.size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    return name;
}

static struct name own_name(void)
{
    return name_from(
        OUTPUT_OF(0, "grep -o '" DAPL_INSPECT_SOCKET "%d/.*' /proc/net/unix", getpid()));
}

static int connect_to(const struct name *name)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(connect(fd, (const struct sockaddr *)&name->address, name->size) == 0);
    return fd;
}

static size_t read_answer(int fd, char *bytes)
{
    ssize_t size = recv(fd, bytes, MOST_BYTES, MSG_WAITALL);
    CHECK(size >= (ssize_t)sizeof(struct dapl_inspect_header));
    close(fd);
    return size;
}

TEST(another_user_is_refused)
{
    client_node();
    struct name name = own_name();
    pid_t child = test_fork();
    if (child == 0) {
        if (getuid() != 0 || setresuid(65533, 65533, 65533) != 0)
            _exit(2);
        char *answer = kit_allocate(MOST_BYTES);
        EQUAL(read_answer(connect_to(&name), answer), sizeof(struct dapl_inspect_header));
        EQUAL(((struct dapl_inspect_header *)answer)->status, DAPL_INSPECT_REFUSED);
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    if (WEXITSTATUS(status) == 2)
        test_skip("only root can become another user");
    EQUAL(status, 0);

    SAYS(OUTPUT_OF(2,
                   "d=$(mktemp -d); trap 'rm -r $d' EXIT; mkdir $d/bin $d/lib;"
                   " cp \"$BUILD/bin/datinfo\" $d/bin; cp \"$BUILD/lib/libdat2.so.2\" $d/lib;"
                   " chmod -R a+rX $d; setpriv --reuid=65533 $d/bin/datinfo --pid %d",
                   getpid()),
         "only its own user or root may look");
}

TEST(answer_has_no_key_address_cookie_or_payload)
{
    static char secret[] = "for our eyes only";
    const uint64_t cookie = 0x1122334455667788;
    struct pair p = pair_make();
    struct listener *listener = listener_of(server_node());
    OK(connect_with(&p.client, listener, DAT_TIMEOUT_INFINITE, sizeof secret, secret));
    accept_and_establish(next_request(listener), &p.client, &p.server);
    memcpy(p.client.memory.bytes, secret, sizeof secret);
    OK(dat_ep_post_rdma_write(p.client.ep, 1, LOCAL(p.client.memory, 0, sizeof secret),
                              COOKIE(cookie), REMOTE(p.server.memory, 0, sizeof secret), 0));

    struct name name = own_name();
    char *answer = kit_allocate(MOST_BYTES);
    size_t size = read_answer(connect_to(&name), answer);
    CHECK(memmem(answer, size, &p.client.ep, sizeof p.client.ep));
    CHECK(!memmem(answer, size, secret, 8) && !memmem(answer, size, &cookie, sizeof cookie));
    CHECK(!memmem(answer, size, &p.server.memory.bytes, sizeof p.server.memory.bytes));
    /* A device's keys are small numbers, which any count might equal. */
    if (provider_is("SOFT") && p.server.memory.rmr_context >> 16)
        CHECK(!memmem(answer, size, &p.server.memory.rmr_context, sizeof(DAT_RMR_CONTEXT)));
}

TEST(reader_that_stalls_or_sends_rubbish_holds_nothing_up)
{
    struct pair p = pair_connected();
    struct name name = own_name();
    int probe = connect_to(&name), room;
    CHECK(getsockopt(probe, SOL_SOCKET, SO_SNDBUF, &room, &(socklen_t){sizeof room}) == 0);
    close(probe);
    /* More than the socket holds, so that the library is left with some to write. */
    for (size_t i = 0; i < 2 * (size_t)room / sizeof(struct dapl_evd_record); i++)
        evd_make(client_node(), 1, DAT_EVD_SOFTWARE_FLAG);

    int stalled = connect_to(&name), noisy = connect_to(&name);
    char *rubbish = kit_allocate(MOST_BYTES);
    pattern_fill(rubbish, MOST_BYTES, 1);
    CHECK(send(noisy, rubbish, MOST_BYTES, MSG_DONTWAIT | MSG_NOSIGNAL) > 0);
    CHECK(recv(stalled, rubbish, 1, MSG_PEEK) == 1);
    expect_working(&p.client, &p.server);
    pair_connected();
    SAYS(OUTPUT_OF(0, "datinfo --pid %d | tail -n 1", getpid()), "Nothing looks wrong");

    /* The close does not wait for this one: it is cut off in mid-answer. */
    int last = connect_to(&name);
    struct dapl_inspect_header header;
    CHECK(recv(last, &header, sizeof header, MSG_WAITALL) == sizeof header);
    node_close(client_node(), ABRUPT);
    node_close(server_node(), ABRUPT);
    CHECK(read_answer(last, rubbish) < header.size);
    close(stalled);
    close(noisy);
}

/* A call that touches this page stops there, holding whatever locks it has taken. */
static struct {
    void *page;
    atomic_bool entered, released;
    struct end end;
} trap;

static void stay_in_the_trap(int number)
{
    (void)number;
    trap.entered = true;
    while (!trap.released)
        poll(NULL, 0, 10);
}

static void *hold_the_ia(void *unused)
{
    OK(dat_pz_create(trap.end.node->ia, trap.page));
    return unused;
}

static void *hold_the_ep(void *unused)
{
    OK(dat_ep_post_recv(trap.end.ep, 1, trap.page, COOKIE(0), 0));
    return unused;
}

static void *hold_the_evd(void *unused)
{
    next_event(trap.end.requests);
    post_sends(&trap.end, 1, 1);
    AWAIT(dat_evd_dequeue(trap.end.requests, trap.page) == DAT_SUCCESS);
    return unused;
}

static const struct {
    const char *name;
    void *(*call)(void *);
    const char *kinds;
} locks[] = {
    {"ia", hold_the_ia, "\"lock_stuck\""}, {"ep", hold_the_ep, ""}, {"evd", hold_the_evd, ""}};

TEST_EACH(process_answers_while_a_thread_is_stuck_in_a_lock, locks)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 2);
    if (row->call == hold_the_evd)
        post_sends(&p.client, 0, 1);
    trap.end = p.client;
    trap.page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    trap.entered = trap.released = false;
    void (*previous)(int) = signal(SIGSEGV, stay_in_the_trap);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, row->call, NULL) == 0);
    AWAIT(trap.entered);

    const char *json = OUTPUT_OF(0, "datinfo --json --pid %d; [ $? != 2 ]", getpid());
    CHECK(mprotect(trap.page, PAGE, PROT_READ | PROT_WRITE) == 0);
    if (row->call == hold_the_ep)
        *(DAT_LMR_TRIPLET *)trap.page = local_part(&p.client.memory, 0, SLOT);
    trap.released = true;
    pthread_join(thread, NULL);
    signal(SIGSEGV, previous);
    munmap(trap.page, PAGE);
    HOLDS(json, "[%s] - kinds == [] and [endpoints[].state] == [\"CONNECTED\", \"CONNECTED\"]",
          row->kinds);
}

TEST(process_answers_with_no_descriptor_left)
{
    client_node();
    struct name name = own_name();
    int readers[2], taken[256], count = 0;
    for (int i = 0; i < COUNT(readers); i++)
        readers[i] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct rlimit previous;
    CHECK(getrlimit(RLIMIT_NOFILE, &previous) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){COUNT(taken), previous.rlim_max}) == 0);
    while ((taken[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    EQUAL(errno, EMFILE);

    for (int i = 0; i < COUNT(readers); i++) {
        struct dapl_inspect_header header;
        CHECK(connect(readers[i], (struct sockaddr *)&name.address, name.size) == 0);
        CHECK(recv(readers[i], &header, sizeof header, MSG_WAITALL) == sizeof header);
        CHECK(header.status == DAPL_INSPECT_ANSWERED && header.size > 0);
    }
    while (count)
        close(taken[--count]);
    for (int i = 0; i < COUNT(readers); i++)
        close(readers[i]);
    CHECK(setrlimit(RLIMIT_NOFILE, &previous) == 0);
}

/* The test's process stands in for a library whose answer is wrong. */
static const struct answer {
    const char *name, *complaint;
    struct dapl_inspect_header header;
    uint32_t kind;
} answers[] = {
    {"later_version", "answers in version 99", {99, DAPL_INSPECT_ANSWERED, 0}, 0},
    {"huge", "no room", {DAPL_INSPECT_VERSION, DAPL_INSPECT_ANSWERED, UINT64_MAX}, 0},
    {"short_record", "makes no sense", {DAPL_INSPECT_VERSION, DAPL_INSPECT_ANSWERED, 8}, 0},
    {"unknown_kind", "makes no sense", {DAPL_INSPECT_VERSION, DAPL_INSPECT_ANSWERED, PAGE}, 99},
    {"no_ia",
     "makes no sense",
     {DAPL_INSPECT_VERSION, DAPL_INSPECT_ANSWERED, PAGE},
     DAPL_RECORD_COUNTER},
};
static int mock;

static void *answer_once(void *argument)
{
    const struct answer *answer = argument;
    struct {
        struct dapl_inspect_header header;
        uint32_t records[PAGE / 4];
    } bytes = {answer->header, {answer->kind}};
    int fd = accept4(mock, NULL, NULL, SOCK_CLOEXEC);
    CHECK(send(fd, &bytes, sizeof bytes, MSG_NOSIGNAL) == sizeof bytes);
    close(fd);
    return NULL;
}

TEST_EACH(wrong_answer_gets_a_clear_complaint, answers)
{
    char text[64];
    snprintf(text, sizeof text, DAPL_INSPECT_SOCKET "%d/mock", getpid());
    struct name name = name_from(text);
    mock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(bind(mock, (struct sockaddr *)&name.address, name.size) == 0 && listen(mock, 1) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, answer_once, (void *)row) == 0);
    SAYS(OUTPUT_OF(2, "datinfo --pid %d", getpid()), "%s", row->complaint);
    pthread_join(thread, NULL);
    close(mock);
}
