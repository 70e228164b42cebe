#define KIT_SOURCE
#include "test/kit/process.h"

#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CONTROL_FD 3
#define MAX_PEERS 4

static pid_t running[MAX_PEERS];

/* A new program, because a forked child cannot use the verbs devices that its parent has open. */
struct peer peer_start(int receives)
{
    int sockets[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], CONTROL_FD);
    char count[16];
    snprintf(count, sizeof count, "%d", receives);
    char *arguments[] = {"peer", PEER_OPTION, count, options.peer_ia, NULL};

    int vacant = 0;
    while (running[vacant])
        CHECK(++vacant < MAX_PEERS);
    CHECK(posix_spawn(&running[vacant], "/proc/self/exe", &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);

    struct peer peer;
    if (read(sockets[0], &peer, sizeof peer) != sizeof peer)
        FAIL("the peer process did not start");
    peer.pid = running[vacant];
    peer.socket = sockets[0];
    return peer;
}

void peer_join(const struct peer *peer, const struct end *end)
{
    start_connect(end, &peer->listener);
    expect_established(end);
}

void peer_connect_to(const struct peer *peer, const struct listener *listener)
{
    CHECK(write(peer->socket, listener, sizeof *listener) == sizeof *listener);
}

void peer_echo(const struct end *end, uint64_t number)
{
    post_receives(end, number + 1, 1);
    post_sends(end, number, 1);
    expect_sent(end, number, 1);
    expect_done(end->receives, number + 1, DAT_DTO_RECEIVE, SLOT);
    expect_pattern(slot(end, number + 1), SLOT, number);
}

void peer_stop(const struct peer *peer)
{
    int status;
    CHECK(kill(peer->pid, SIGSTOP) == 0);
    CHECK(waitpid(peer->pid, &status, WUNTRACED) == peer->pid && WIFSTOPPED(status));
}

void peer_continue(const struct peer *peer)
{
    CHECK(kill(peer->pid, SIGCONT) == 0);
}

static int reap(pid_t pid)
{
    int status;
    CHECK(waitpid(pid, &status, 0) == pid);
    for (int i = 0; i < MAX_PEERS; i++)
        if (running[i] == pid)
            running[i] = 0;
    return status;
}

static void kill_and_reap(pid_t pid)
{
    kill(pid, SIGKILL);
    int status = reap(pid);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        FAIL("the peer process had ended by itself, with status %#x", status);
}

void peer_kill(const struct peer *peer)
{
    kill_and_reap(peer->pid);
    close(peer->socket);
}

void peer_exit(const struct peer *peer)
{
    close(peer->socket);
    EQUAL(reap(peer->pid), 0);
}

void peers_kill(void)
{
    for (int i = 0; i < MAX_PEERS; i++)
        if (running[i])
            kill_and_reap(running[i]);
}

/* The rest runs in the peer process. The cookie of each operation is its buffer. */

static struct {
    struct node *node;
    DAT_EVD_HANDLE evd;
    struct region buffers;
    _Atomic size_t buffers_taken;
    int receives;
} echo;

static void echo_post(DAT_EP_HANDLE ep, uint64_t buffer, bool sending, size_t length)
{
    /* A message can arrive before the endpoint is established, but the answer has to wait. */
    AWAIT(!sending || ep_parameters(ep).ep_state != DAT_EP_STATE_COMPLETION_PENDING);
    DAT_RETURN result = (sending ? dat_ep_post_send : dat_ep_post_recv)(
        ep, 1, LOCAL(echo.buffers, buffer * SLOT, length), COOKIE(buffer), 0);
    if (DAT_GET_TYPE(result) != DAT_INVALID_STATE)
        OK(result);
}

static DAT_EP_HANDLE echo_endpoint(void)
{
    DAT_EP_HANDLE ep;
    DAT_EP_ATTR attr = usual_attributes();
    /* A buffer is posted again only after its echo, and on iWARP the next message cannot wait. */
    const int receives = echo.receives + (is_iwarp(echo.node) ? 2 : 0);
    attr.max_recv_dtos = attr.max_request_dtos = receives + 1;
    OK(dat_ep_create(echo.node->ia, echo.node->pz, echo.evd, echo.evd, echo.evd, &attr, &ep));
    for (int i = 0; i < receives; i++)
        echo_post(ep, echo.buffers_taken++ % (echo.buffers.size / SLOT), false, SLOT);
    return ep;
}

static void *echo_serve(void *unused)
{
    for (;;) {
        DAT_EVENT event;
        DAT_COUNT more;
        DAT_RETURN result = dat_evd_wait(echo.evd, DAT_TIMEOUT_INFINITE, 1, &event, &more);
        if (DAT_GET_TYPE(result) == DAT_INTERRUPTED_CALL)
            continue;
        OK(result);
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
            OK(dat_cr_accept(ARRIVAL(event).cr_handle, echo_endpoint(), 0, NULL));
        if (event.event_number == DAT_DTO_COMPLETION_EVENT &&
            DTO(event).status == DAT_DTO_SUCCESS) {
            bool received = DTO(event).operation == DAT_DTO_RECEIVE;
            echo_post(DTO(event).ep_handle, DTO(event).user_cookie.as_64, received,
                      received ? DTO(event).transfered_length : SLOT);
        }
    }
    return unused;
}

int peer_main(const char *receives)
{
    /* A stopped peer would not notice that its test had gone. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    position_set("the peer process", 0);

    echo.receives = atoi(receives);
    echo.node = server_node();
    echo.buffers = region_make(echo.node, PEER_MEMORY, LOCAL_ACCESS);
    echo.evd =
        evd_make(echo.node, 8192, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_DTO_FLAG);
    struct peer self = {.listener.address = echo.node->address,
                        .memory = region_make(echo.node, PEER_MEMORY, ALL_ACCESS)};
    OK(dat_psp_create_any(echo.node->ia, &self.listener.qualifier, echo.evd, DAT_PSP_CONSUMER_FLAG,
                          &self.listener.psp));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, echo_serve, NULL) == 0);
    CHECK(write(CONTROL_FD, &self, sizeof self) == sizeof self);

    struct listener listener;
    while (read(CONTROL_FD, &listener, sizeof listener) == sizeof listener)
        start_connect(&(struct end){.ep = echo_endpoint()}, &listener);
    return EXIT_SUCCESS;
}
