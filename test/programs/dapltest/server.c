/*
 * The server loop. Each test has a process of its own, so tests run side by side and one that
 * fails takes nothing with it. The newest process listens; when a client comes, it gives up the
 * port and the next is forked. The loop itself opens no IA, which makes forking safe.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/programs/dapltest/dapltest.h"

enum { MAX_TESTS_AT_ONCE = 64, EXIT_QUIT = 3, PORT_IS_FREE = SIGUSR1 };

struct server {
    pid_t listener; /* 0 if there is none */
    unsigned processes, failures;
    bool quitting;
};

static void announce(const struct venue *venue, const char *address)
{
    printf("listening at %s port %u on %s\n", address, venue->port, venue->ia_name);
}

static void release_port(void)
{
    kill(getppid(), PORT_IS_FREE);
}

static void fork_listener(struct server *server, const struct venue *venue)
{
    pid_t loop = getpid();
    struct session session;

    server->listener = fork();
    if (server->listener < 0)
        fail("cannot fork: %s", strerror(errno));
    server->processes++;
    if (server->listener > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != loop)
        _exit(EXIT_FAILURE);
    session_start(&session, venue);
    exit(serve_client(&session) ? EXIT_QUIT : EXIT_SUCCESS);
}

static bool port_was_released(void)
{
    sigset_t pending;

    sigpending(&pending);
    return sigismember(&pending, PORT_IS_FREE);
}

static void reap(struct server *server, pid_t pid, int status)
{
    bool never_served = pid == server->listener && !port_was_released();

    server->processes--;
    if (never_served) {
        /* It was stopped by us, or it could not listen and has said why. */
        server->failures += !server->quitting;
        server->quitting = true;
    } else if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_QUIT) {
        server->quitting = true;
    } else if (status != 0) {
        note("a test failed%s", WIFSIGNALED(status) ? ": its process was killed" : "");
        server->failures++;
    }
    if (pid == server->listener)
        server->listener = -1; /* gone; its signal, if it sent one, is still to be taken */
}

int server_loop(struct venue *venue)
{
    struct server server = {0};
    sigset_t news;
    int status;

    program.side = "server";
    venue->on_listening = announce;
    venue->on_port_free = release_port;
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&news);
    sigaddset(&news, SIGCHLD);
    sigaddset(&news, PORT_IS_FREE);
    sigprocmask(SIG_BLOCK, &news, NULL);

    while (!server.quitting || server.processes > 0) {
        if (server.quitting && server.listener > 0)
            kill(server.listener, SIGKILL);
        if (!server.quitting && server.listener == 0 && server.processes < MAX_TESTS_AT_ONCE) {
            fork_listener(&server, venue);
            venue->on_listening = NULL;
        }
        if (sigwaitinfo(&news, NULL) == PORT_IS_FREE)
            server.listener = 0;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            reap(&server, pid, status);
    }
    return server.failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
