/* Other processes and threads for a test to use, and what the test's own process holds. */
#ifndef TEST_KIT_PROCESS_H
#define TEST_KIT_PROCESS_H

#include "test/kit/kit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#define PEER_OPTION "--peer"
#define PEER_MEMORY (1 << 20)

/*
 * A second process on PEER_IA. It accepts every request, and sends each message of up to SLOT
 * bytes back, with as many receives posted on each endpoint as it was asked for.
 */
struct peer {
    pid_t pid;
    int socket;
    struct listener listener; /* only the address and the qualifier */
    struct region memory;     /* PEER_MEMORY bytes; only the address and the contexts */
};

struct peer peer_start(int receives);
void peer_join(const struct peer *peer, const struct end *end);
void peer_connect_to(const struct peer *peer, const struct listener *listener);
void peer_echo(const struct end *end, uint64_t number); /* one message there and back */
void peer_stop(const struct peer *peer);
void peer_continue(const struct peer *peer);
void peer_kill(const struct peer *peer);
void peer_exit(const struct peer *peer); /* it calls exit() with everything open */
void peers_kill(void);
int peer_main(const char *receives);

/* A thread in one call of dat_evd_wait or dat_cno_wait. */
struct waiter {
    pthread_t thread;
    DAT_HANDLE handle;
    DAT_COUNT threshold; /* 0 for a CNO */
    _Atomic pid_t id;
    atomic_bool done;
    DAT_RETURN result;
    DAT_EVENT event;
    DAT_COUNT more;
    DAT_EVD_HANDLE triggered;
};

struct waiter *wait_on_evd(DAT_EVD_HANDLE evd, DAT_COUNT threshold); /* returns once it sleeps */
struct waiter *wait_on_cno(DAT_CNO_HANDLE cno);
void expect_still_waiting(struct waiter *waiter);
DAT_RETURN waiter_result(struct waiter *waiter);

/* Runs work(shared, 0) to work(shared, count - 1), each on its own thread. */
void in_parallel(int count, void (*work)(void *shared, int index), void *shared);

struct usage {
    int descriptors, threads;
    int mappings;  /* of files: shared memory and devices' queues */
    long heap;     /* bytes that malloc has handed out */
    long resident; /* bytes */
    double cpu;    /* seconds */
};

struct usage usage_now(void);
void expect_released(struct usage before); /* descriptors and threads */

/* Collects what the process prints. The text lasts until the test ends. */
void capture_begin(void);
char *capture_end(void);
void capture_abandon(void); /* prints what there is, for a test that is failing */

#endif
