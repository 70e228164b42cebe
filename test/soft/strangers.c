/* Programs that are not the soft provider, on its ports and speaking its protocol badly. */
#include "test/soft/side.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#include "dapl/soft/link/ring.h"

enum { UNFINISHED_HANDSHAKES_MAX = 256 };

static struct sockaddr_in port_of(DAT_CONN_QUAL qualifier)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
                                .sin_port = htons(soft_port(qualifier, 0))};
}

/* A socket of the test's own on the qualifier's first port, or -1 if another program has that. */
static int occupy_port(DAT_CONN_QUAL qualifier)
{
    const struct sockaddr_in address = port_of(qualifier);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0);
    if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    close(fd);
    return -1;
}

static DAT_CONN_QUAL qualifier_with_a_free_port(int *holder)
{
    DAT_CONN_QUAL qualifier = (DAT_CONN_QUAL)getpid() << 20;
    while ((*holder = occupy_port(qualifier)) < 0)
        qualifier++;
    return qualifier;
}

static struct listener listen_on(DAT_CONN_QUAL qualifier)
{
    struct node *node = server_node();
    struct listener listener = {.node = node, .qualifier = qualifier, .address = node->address};
    listener.evd = evd_make(node, 8, DAT_EVD_CR_FLAG);
    OK(dat_psp_create(node->ia, qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG, &listener.psp));
    return listener;
}

/* One that is known to be on its first port, so that a stranger finds nobody else there. */
static struct listener findable_listener(void)
{
    int holder;
    const DAT_CONN_QUAL qualifier = qualifier_with_a_free_port(&holder);
    close(holder);
    return listen_on(qualifier);
}

static int knock(const struct listener *listener)
{
    const struct sockaddr_in port = port_of(listener->qualifier);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    const int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
                                "dapl-soft/127.0.0.1/%" PRIu64, listener->qualifier);
    const int fd = socket(path_is("tcp") ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    CHECK(fd >= 0);
    if (path_is("tcp"))
        CHECK(connect(fd, (const struct sockaddr *)&port, sizeof(port)) == 0);
    else
        CHECK(connect(fd, (struct sockaddr *)&name,
                      offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0);
    return fd;
}

static struct soft_greeting greeting(const struct listener *listener, enum soft_greeting_type type)
{
    return (struct soft_greeting){.magic = SOFT_MAGIC,
                                  .version = SOFT_VERSION,
                                  .type = type,
                                  .qualifier = listener->qualifier,
                                  .host.v6 = listener->address};
}

static void say(int fd, const void *bytes, size_t size, int memory_fd)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &memory_fd, sizeof(int));
    const struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size},
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = memory_fd < 0 ? 0 : sizeof(control)};
    CHECK(sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)size);
}

static ssize_t hear(int fd, void *bytes, size_t size)
{
    CHECK(poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(options.limit / 1000)) == 1);
    return recv(fd, bytes, size, MSG_WAITALL);
}

static void expect_answer(int fd, enum soft_greeting_type type)
{
    struct soft_greeting answer;
    EQUAL(hear(fd, &answer, sizeof(answer)), sizeof(answer));
    EQUAL(answer.type, type);
}

static void expect_hang_up(int fd)
{
    for (char byte; hear(fd, &byte, 1) > 0;)
        continue;
    close(fd);
}

static void expect_open_for_business(const struct listener *listener)
{
    expect_empty(listener->evd);
    const struct pair pair = pair_make();
    start_connect(&pair.client, listener);
    accept_and_establish(next_request(listener), &pair.client, &pair.server);
    expect_working(&pair.client, &pair.server);
}

static int make_memory(off_t size, bool sealed)
{
    const int fd = memfd_create("stranger", MFD_ALLOW_SEALING);
    CHECK(fd >= 0 && ftruncate(fd, size) == 0);
    CHECK(!sealed || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    return fd;
}

TEST(silent_ones_beyond_the_limit_are_dropped_oldest_first)
{
    enum { EXCESS = 20 };
    const struct listener listener = findable_listener();
    int fds[UNFINISHED_HANDSHAKES_MAX + EXCESS];
    for (int i = 0; i < COUNT(fds); i++)
        fds[i] = knock(&listener);
    for (int i = 0; i < EXCESS; i++)
        expect_hang_up(fds[i]);
    expect_open_for_business(&listener);
    OK(dat_psp_free(listener.psp));
    for (int i = EXCESS; i < COUNT(fds); i++)
        expect_hang_up(fds[i]);
}

static const struct bad_greeting {
    const char *name;
    size_t offset;
    uint8_t value;
} bad_greetings[] = {
    {"magic_number", offsetof(struct soft_greeting, magic), 'G'},
    {"unknown_type", offsetof(struct soft_greeting, type), 200},
    {"type_for_now", offsetof(struct soft_greeting, type), SOFT_READY},
    {"private_data_size", offsetof(struct soft_greeting, data_size) + 1, 2},
};

TEST_EACH(greeting_is_hung_up_on_for_a_bad, bad_greetings)
{
    const struct listener listener = findable_listener();
    struct soft_greeting request = greeting(&listener, SOFT_REQUEST);
    ((uint8_t *)&request)[row->offset] = row->value;
    const int fd = knock(&listener);
    say(fd, &request, sizeof(request), -1);
    expect_hang_up(fd);
    expect_open_for_business(&listener);
}

static const struct version {
    const char *name;
    uint32_t number;
} versions[] = {{"the_first", 1}, {"a_later_one", SOFT_VERSION + 1}};

TEST_EACH(version_is_refused_with_a_message_if_it_is, versions)
{
    const struct listener listener = findable_listener();
    const uint32_t opening[] = {SOFT_MAGIC, row->number};
    capture_begin();
    const int fd = knock(&listener);
    say(fd, opening, sizeof(opening), -1);
    expect_answer(fd, SOFT_REFUSE);
    expect_hang_up(fd);
    CHECK(strstr(capture_end(), "another version"));
    expect_open_for_business(&listener);
}

TEST(memory_that_could_vanish_is_refused)
{
    setenv("DAPL_SOFT_PATH", "shm", 1);
    const struct listener listener = findable_listener();
    const struct soft_greeting request = greeting(&listener, SOFT_REQUEST);
    const int memories[] = {-1, make_memory(SOFT_SHARED_SIZE, false), make_memory(4096, true)};
    for (int i = 0; i < COUNT(memories); i++) {
        const int fd = knock(&listener);
        say(fd, &request, sizeof(request), memories[i]);
        expect_answer(fd, SOFT_REFUSE);
        expect_hang_up(fd);
    }
    expect_open_for_business(&listener);
}

static const struct bad_frame {
    const char *name;
    struct soft_frame frame;
} bad_frames[] = {
    {"unknown_type", {.type = 99}},
    {"size_over_the_limit",
     {.type = SOFT_SEND, .size = SOFT_FRAME_MAX + 1, .total = SOFT_FRAME_MAX + 1}},
    {"payload_longer_than_its_message", {.type = SOFT_SEND, .size = 16, .total = 8}},
    {"acknowledgement_of_nothing", {.type = SOFT_ACK, .ack = 1}},
    {"response_to_nothing", {.type = SOFT_RESPONSE, .size = 8}},
    {"claim_to_have_placed_a_message", {.type = SOFT_SEND, .flags = SOFT_PLACED, .total = 8}},
    {"continuation_of_nothing", {.type = SOFT_MORE, .size = 8}},
};

struct stranger {
    int fd, memory_fd; /* no memory over TCP */
    int frames_put;
};

static struct stranger connect_to(const struct end *victim, uint8_t flags)
{
    static const uint64_t nonce; /* as in the new memory */
    const struct listener listener = findable_listener();
    struct soft_greeting request = greeting(&listener, SOFT_REQUEST);
    struct soft_greeting ready = greeting(&listener, SOFT_READY);
    request.flags = ready.flags = flags;
    request.pid = request.thread = getpid();
    request.mapping = (uintptr_t)&nonce;
    const struct stranger stranger = {
        .fd = knock(&listener),
        .memory_fd = path_is("tcp") ? -1 : make_memory(SOFT_SHARED_SIZE, true)};
    say(stranger.fd, &request, sizeof(request), stranger.memory_fd);
    OK(dat_cr_accept(next_request(&listener), victim->ep, 0, NULL));
    expect_answer(stranger.fd, SOFT_ACCEPT);
    say(stranger.fd, &ready, sizeof(ready), -1);
    expect_established(victim);
    return stranger;
}

static void put_frame(struct stranger *stranger, struct soft_frame frame)
{
    if (stranger->memory_fd < 0) {
        say(stranger->fd, &frame, sizeof(frame), -1);
        return;
    }
    const uint32_t first_lap = SOFT_SLOTS, lead = first_lap | frame.size << SOFT_SIZE_SHIFT;
    const size_t slot_start = offsetof(struct soft_shared, ends[0].slots) +
                              stranger->frames_put++ * sizeof(union soft_slot);
    const size_t frame_start = slot_start + offsetof(union soft_slot, full.frame);
    EQUAL(pwrite(stranger->memory_fd, &frame, sizeof(frame), frame_start), sizeof(frame));
    EQUAL(pwrite(stranger->memory_fd, &lead, sizeof(lead), slot_start), sizeof(lead));
    say(stranger->fd, "w", 1, -1);
}

TEST_EACH(only_its_own_connection_is_broken_by, bad_frames)
{
    const struct pair bystanders = pair_connected();
    const struct end victim = end_planned(server_node(), end_like(&bystanders.server));
    post_receives(&victim, 0, 1);
    struct stranger stranger = connect_to(&victim, 0);
    put_frame(&stranger, row->frame);
    expect_end(&victim, BROKEN);
    expect_flushed(victim.receives, 0, 1);
    expect_zeros(slot(&victim, 0), SLOT);
    expect_hang_up(stranger.fd);
    expect_working(&bystanders.client, &bystanders.server);
}

static const struct bad_frame bad_claims[] = {
    {"a_write_that_takes_no_receive", {.type = SOFT_WRITE, .flags = SOFT_PLACED, .total = 8}},
    {"a_send_that_invalidates",
     {.type = SOFT_SEND, .flags = SOFT_PLACED | SOFT_INVALIDATE, .total = 8}},
    {"a_read", {.type = SOFT_READ, .flags = SOFT_PLACED, .total = 8}},
    {"less_than_nothing", {.type = SOFT_SEND, .flags = SOFT_PLACED, .size = 16, .total = 8}},
};

TEST_EACH(one_that_may_copy_directly_is_cut_off_for_placing, bad_claims)
{
    require_cross_memory();
    const struct end victim = end_make(server_node());
    post_receives(&victim, 0, 2);
    struct stranger stranger = connect_to(&victim, SOFT_GREETS_CROSS_MEMORY);
    /* That this claim is believed shows that it may. */
    put_frame(&stranger, (struct soft_frame){.type = SOFT_SEND, .flags = SOFT_PLACED, .total = 8});
    EQUAL(DTO(next_event(victim.receives)).status, DAT_DTO_SUCCESS);
    put_frame(&stranger, row->frame);
    expect_end(&victim, BROKEN);
    expect_flushed(victim.receives, 1, 1);
    expect_hang_up(stranger.fd);
}

TEST(qualifier_works_though_another_program_has_its_port)
{
    setenv("DAPL_SOFT_PATH", "tcp", 1);
    int holder;
    const struct listener listener = listen_on(qualifier_with_a_free_port(&holder));
    expect_open_for_business(&listener);
    close(holder);
}

TEST(qualifiers_that_share_a_port_stay_apart)
{
    setenv("DAPL_SOFT_PATH", "tcp", 1);
    const struct listener first = findable_listener();
    const struct listener second = listen_on(first.qualifier + SOFT_PORT_COUNT);
    expect_open_for_business(&second);
    expect_open_for_business(&first);
}
