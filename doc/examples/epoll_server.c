/*
 * An echo server that has DAT in its own epoll loop. However a connection ends, it resets its
 * endpoint and takes the next client. It runs until SIGINT or SIGTERM.
 *
 *   cc -o epoll_server epoll_server.c $(pkg-config --cflags --libs dat2)
 *   ./epoll_server soft 7471 &
 *   ./hello soft 7471 127.0.0.1 'Hello, DAT'       as often as you like
 */
#include <dat2/udat.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#define CHECK(call) check(call, __LINE__)

enum { QUEUE_LENGTH = 16 };
enum { RECEIVE, SEND }; /* cookies, which come back in completions */

static DAT_EVD_HANDLE requests, events;
static DAT_EP_HANDLE ep;
static DAT_LMR_CONTEXT context;
static char buffer[256];
static int is_busy;

static void check(DAT_RETURN status, int line)
{
    const char *type = "";

    if (status != DAT_SUCCESS) {
        dat_strerror(status, &type, NULL);
        fprintf(stderr, "%s:%d: %s\n", __FILE__, line, type);
        exit(1);
    }
}

static void post(int cookie, DAT_SEG_LENGTH length)
{
    DAT_LMR_TRIPLET segment = {(DAT_VADDR)buffer, length, context};

    CHECK((cookie == SEND ? dat_ep_post_send : dat_ep_post_recv)(
        ep, 1, &segment, (DAT_DTO_COOKIE){.as_64 = cookie}, DAT_COMPLETION_DEFAULT_FLAG));
}

static void on_completion(const DAT_DTO_COMPLETION_EVENT_DATA *done)
{
    if (done->status != DAT_DTO_SUCCESS)
        return; /* the connection is ending, and its last event will follow */
    if (done->user_cookie.as_64 == RECEIVE)
        post(SEND, done->transfered_length);
    else
        post(RECEIVE, sizeof buffer);
}

static void handle_events(void)
{
    DAT_EVENT event;

    /* One queue for both kinds, so the end of a connection comes after its successes. */
    while (dat_evd_dequeue(events, &event) == DAT_SUCCESS) {
        if (event.event_number == DAT_DTO_COMPLETION_EVENT) {
            on_completion(&event.event_data.dto_completion_event_data);
        } else if (event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED) {
            puts("connected");
        } else {
            printf("the connection ended with event %#x\n", event.event_number);
            CHECK(dat_ep_reset(ep));
            is_busy = 0;
        }
    }
    /* Clients that come meanwhile wait in their queue. */
    if (!is_busy && dat_evd_dequeue(requests, &event) == DAT_SUCCESS) {
        post(RECEIVE, sizeof buffer);
        CHECK(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
        is_busy = 1;
    }
}

static void watch(int epoll, int fd)
{
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) != 0) {
        perror("epoll_ctl");
        exit(1);
    }
}

int main(int argc, char **argv)
{
    DAT_HANDLE ia, errors = DAT_HANDLE_NULL, cno, pz, lmr, listener, triggered;
    DAT_FD dat_fd;
    sigset_t stop;

    if (argc != 3) {
        fputs("usage: epoll_server ADAPTER PORT\n", stderr);
        return 2;
    }
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);

    /* An event on either queue triggers the CNO, which makes its descriptor readable. */
    CHECK(dat_ia_open(argv[1], QUEUE_LENGTH, &errors, &ia));
    CHECK(dat_cno_fd_create(ia, &dat_fd, &cno));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, cno, DAT_EVD_CR_FLAG, &requests));
    CHECK(
        dat_evd_create(ia, QUEUE_LENGTH, cno, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG, &events));
    CHECK(dat_pz_create(ia, &pz));
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = buffer},
                         sizeof buffer, pz,
                         DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
                         DAT_VA_TYPE_VA, &lmr, &context, NULL, NULL, NULL));
    CHECK(dat_ep_create(ia, pz, events, events, events, NULL, &ep));
    CHECK(
        dat_psp_create(ia, strtoul(argv[2], NULL, 10), requests, DAT_PSP_CONSUMER_FLAG, &listener));
    puts("listening");

    int epoll = epoll_create1(0), signal_fd = signalfd(-1, &stop, 0);
    watch(epoll, dat_fd);
    watch(epoll, signal_fd);
    for (struct epoll_event ready = {.data.fd = dat_fd}; ready.data.fd != signal_fd;) {
        /* Take the triggers first and the events after: one that comes later triggers again. */
        while (dat_cno_trigger(cno, &triggered) == DAT_SUCCESS)
            continue;
        handle_events();
        epoll_wait(epoll, &ready, 1, -1);
    }
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
