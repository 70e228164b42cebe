/*
 * The server. Each test has a process of its own, so tests run side by side and one that fails
 * takes nothing with it. One process, the listener, keeps the advertised ports, since upstream's
 * client gives up if it finds them closed. For each client it has the loop fork a worker, and
 * sends the client to the worker's port. The loop itself opens no IA, which makes forking safe.
 *
 * An earlier client of ours cannot be sent on. The listener then gives up its ports and serves
 * that client itself, and the loop forks the next listener.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/programs/dapltest/upstream.h"

enum { MAX_TESTS_AT_ONCE = 64, EXIT_QUIT = 3, RETRY_MS = 50 };

/* From the listener to the loop. The end of their socket says that the ports are free. */
struct message {
    enum { LISTENING, NEEDS_WORKER, NEEDS_UPSTREAM_WORKER, ASKED_TO_QUIT } kind;
    struct plan plan; /* of upstream's client */
};

/* The loop's answer to the listener: the worker's port, or one of these. */
enum { WORKER_FAILED = 0, TOO_MANY_TESTS = 1 };

struct server {
    const struct venue *venue;
    pid_t listener;                        /* 0 if there is none */
    int socket;                            /* to the listener */
    bool is_listening, listener_is_reaped; /* of the present one */
    bool has_listened, quitting;
    unsigned processes, failures;
};

void announce_passed(enum test test)
{
    printf("%s test: passed\n", test_name(test));
    if (test == TEST_TRANSACTION)
        puts("Server: Transaction Test Finished for this client");
    else if (test == TEST_PERFORMANCE)
        puts("Server: Finished performance test.  Exiting.");
}

/* A worker */

static int port_pipe;

static void tell_port(uint32_t port)
{
    if (write(port_pipe, &port, sizeof port) != sizeof port)
        fail("cannot reach the server's loop: %s", strerror(errno));
    close(port_pipe);
}

static _Noreturn void accept_and_serve(struct session *session, const struct caller *caller)
{
    session_accept(session, caller);
    exit(serve_client(session) ? EXIT_QUIT : EXIT_SUCCESS);
}

static _Noreturn void work(const struct venue *venue, const struct message *request)
{
    struct session session;

    session_open(&session, venue, true);
    if (request->kind == NEEDS_WORKER) {
        tell_port(session_listen_above(&session));
        struct caller caller = session_await(&session, PURPOSE_CONTROL);
        accept_and_serve(&session, &caller);
    }
    trace("running the %s test for upstream's dapltest", test_name(request->plan.test));
    upstream_run(&session, &request->plan, 0, tell_port);
    session_close(&session);
    announce_passed(request->plan.test);
    exit(EXIT_SUCCESS);
}

/* The listener */

static void tell_loop(int loop, const struct message *message)
{
    if (send(loop, message, sizeof *message, MSG_NOSIGNAL) != sizeof *message)
        fail("cannot reach the server's loop: %s", strerror(errno));
}

static uint32_t ask_for_worker(int loop, const struct message *request)
{
    uint32_t port = WORKER_FAILED;

    tell_loop(loop, request);
    recv(loop, &port, sizeof port, 0);
    return port;
}

/* Returns false if it asked the server to quit. */
static bool take_upstream_client(struct session *session, const struct caller *caller, int loop)
{
    struct message request = {.kind = NEEDS_UPSTREAM_WORKER};
    uint32_t port;

    upstream_hear(session, caller, &request.plan);
    const char *fault = plan_fault(&request.plan);
    if (fault)
        fail("refused a test: %s", fault);
    if (request.plan.test == TEST_QUIT) {
        upstream_answer(session, 0);
        announce_passed(TEST_QUIT);
        tell_loop(loop, &(struct message){.kind = ASKED_TO_QUIT});
        return false;
    }
    while ((port = ask_for_worker(loop, &request)) == TOO_MANY_TESTS)
        sleep_ms(RETRY_MS);
    if (port == WORKER_FAILED)
        fail("the test could not be started");
    upstream_answer(session, port);
    return true;
}

static void open_ports(struct session *session, bool is_first)
{
    const struct venue *venue = session->venue;

    session_listen(session);
    DAT_RETURN status =
        venue->port_given ? DAT_SUCCESS : session_try_to_listen(session, UPSTREAM_PORT);
    if (is_first && status != DAT_SUCCESS)
        note("upstream's dapltest will not find this server: port %d: %s", UPSTREAM_PORT,
             status_name(status));
    if (is_first)
        printf("listening at %s port %u on %s\n", session_server_name(session), venue->port,
               venue->ia_name);
}

static _Noreturn void listen_for_clients(const struct server *server, int loop)
{
    struct session session;

    session_open(&session, server->venue, true);
    open_ports(&session, !server->has_listened);
    tell_loop(loop, &(struct message){.kind = LISTENING});
    for (bool has_news = true;;) {
        if (has_news)
            printf("Dapltest: Service Point Ready - %s\n", server->venue->ia_name);
        struct caller caller = caller_await(session.requests, true);

        has_news = false;
        if (caller.purpose == PURPOSE_PROBE) {
            uint32_t port = ask_for_worker(loop, &(struct message){.kind = NEEDS_WORKER});

            has_news = port > TOO_MANY_TESTS;
            caller_redirect(&caller, has_news ? port : 0);
        } else if (caller.purpose == PURPOSE_CONTROL) {
            session_stop_listening(&session);
            close(loop);
            accept_and_serve(&session, &caller);
        } else if (is_upstream_client(&caller)) {
            has_news = take_upstream_client(&session, &caller, loop);
        } else {
            caller_refuse(&caller);
        }
    }
}

/* The loop */

static void fork_listener(struct server *server)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        fail("cannot make a socket: %s", strerror(errno));
    server->listener = fork_child();
    close(ends[server->listener != 0]);
    if (server->listener == 0)
        listen_for_clients(server, ends[1]);
    server->socket = ends[0];
    server->is_listening = server->listener_is_reaped = false;
    server->processes++;
}

static uint32_t fork_worker(struct server *server, const struct message *request)
{
    uint32_t port;
    int ends[2];

    if (server->processes > MAX_TESTS_AT_ONCE)
        return TOO_MANY_TESTS;
    if (pipe(ends) != 0)
        fail("cannot make a pipe: %s", strerror(errno));
    if (fork_child() == 0) {
        port_pipe = ends[1];
        work(server->venue, request);
    }
    server->processes++;
    close(ends[1]);
    if (read(ends[0], &port, sizeof port) != sizeof port)
        port = WORKER_FAILED;
    close(ends[0]);
    return port;
}

static void hear_listener(struct server *server)
{
    struct message message;

    if (recv(server->socket, &message, sizeof message, 0) != sizeof message) {
        /* One that could not listen has said why. */
        server->quitting |= !server->is_listening;
        server->listener = 0;
        close(server->socket);
    } else if (message.kind == LISTENING) {
        server->is_listening = server->has_listened = true;
    } else if (message.kind == ASKED_TO_QUIT) {
        server->quitting = true;
    } else {
        uint32_t port = fork_worker(server, &message);

        send(server->socket, &port, sizeof port, MSG_NOSIGNAL);
    }
}

static void reap(struct server *server, int status)
{
    server->processes--;
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_QUIT) {
        server->quitting = true;
    } else if (status != 0) {
        if (server->has_listened)
            note("a test failed%s", WIFSIGNALED(status) ? ": its process was killed" : "");
        server->failures++;
    }
}

static void stop_listener(struct server *server)
{
    kill(server->listener, SIGKILL);
    waitpid(server->listener, NULL, 0);
    close(server->socket);
    server->listener = 0;
    server->processes--;
}

int server_loop(const struct venue *venue)
{
    struct server server = {.venue = venue};
    struct signalfd_siginfo signal_info;
    sigset_t children;
    int status;

    program.side = "server";
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    int exits = signalfd(-1, &children, 0);
    if (exits < 0)
        fail("cannot wait for signals: %s", strerror(errno));

    while (!server.quitting || server.processes > 0) {
        if (!server.quitting && !server.listener && server.processes <= MAX_TESTS_AT_ONCE)
            fork_listener(&server);
        struct pollfd news[] = {{server.listener ? server.socket : -1, POLLIN, 0},
                                {exits, POLLIN, 0}};

        poll(news, COUNT_OF(news), -1);
        if (news[0].revents)
            hear_listener(&server);
        else if (news[1].revents && read(exits, &signal_info, sizeof signal_info) > 0)
            for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
                reap(&server, status);
                /* Its socket has ended too, which the next turn hears. */
                server.listener_is_reaped |= pid == server.listener;
            }
        if (server.quitting && server.listener && !server.listener_is_reaped)
            stop_listener(&server);
    }
    printf("DT_cs_Server (%s):  Exiting.\n", venue->ia_name);
    return server.failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
