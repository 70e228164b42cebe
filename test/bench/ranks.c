#include "test/bench/ranks.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEPTH = 16, POLLS_PER_YIELD = 16, REQUEST = RANKS_MAX };

/* MUST reads the clock, which would show in the figures. */
#define TRY(function, ...) check(#function, function(__VA_ARGS__))

static void check(const char *function, DAT_RETURN status)
{
    if (status != DAT_SUCCESS)
        fail_call(function, status);
}

void barrier(const struct rank *rank)
{
    pthread_barrier_wait(&rank->job->barrier);
}

double run_job(int count, const unsigned cpus[2], double (*body)(struct rank *rank))
{
    struct job *job =
        mmap(NULL, sizeof(*job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (job == MAP_FAILED)
        fail("out of memory");
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&job->barrier, &shared, count);
    for (int number = 0; number < count; number++) {
        if (fork_child())
            continue;
        struct rank rank = {.job = job, .number = number, .count = count};
        pin_to_cpu(cpus[number % 2]);
        job->ranks[number].figure = body(&rank);
        barrier(&rank);
        _exit(EXIT_SUCCESS);
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            fail("a rank failed");
    double sum = 0;
    for (int number = 0; number < count; number++)
        sum += job->ranks[number].figure;
    return sum;
}

static DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
    DAT_EVENT event;
    TRY(dat_evd_wait, evd, DAT_TIMEOUT_INFINITE, 1, &event, &(DAT_COUNT){0});
    if (event.event_number != number)
        fail("event %#x came in place of %#x", event.event_number, number);
    return event;
}

static char *map_shared(size_t size)
{
    const int fd = memfd_create("rank", 0);
    void *memory = fd >= 0 && ftruncate(fd, (off_t)size) == 0
                       ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    if (memory == MAP_FAILED)
        fail("cannot make shared memory");
    return memory;
}

static void register_memory(struct rank *rank, DAT_PZ_HANDLE pz, size_t size)
{
    static char name[DAT_LMR_COOKIE_SIZE];
    rank->memory = rank->job->ranks[rank->number].memory =
        memset(rank->shares_memory ? map_shared(size) : allocate(1, size), 0, size);
    DAT_REGION_DESCRIPTION where = {.for_va = rank->memory};
    if (rank->shares_memory)
        where.for_shared_memory = (DAT_SHARED_MEMORY){rank->memory, &name};
    TRY(dat_lmr_create, rank->ia,
        rank->shares_memory ? DAT_MEM_TYPE_SHARED_VIRTUAL : DAT_MEM_TYPE_VIRTUAL, where, size, pz,
        DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &(DAT_LMR_HANDLE){0}, &rank->key,
        &rank->job->ranks[rank->number].key, NULL, NULL);
}

void rank_connect(struct rank *rank, size_t size, bool (*talk)(int one, int other, int count))
{
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL, requests, connections;
    DAT_PZ_HANDLE pz;
    DAT_IA_ATTR attr;
    TRY(dat_ia_open, "soft", 8, &async, &rank->ia);
    TRY(dat_ia_query, rank->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL);
    TRY(dat_pz_create, rank->ia, &pz);
    TRY(dat_evd_create, rank->ia, 2 * DEPTH * rank->count, NULL, DAT_EVD_DTO_FLAG, &rank->evd);
    TRY(dat_evd_create, rank->ia, RANKS_MAX, NULL, DAT_EVD_CR_FLAG, &requests);
    TRY(dat_evd_create, rank->ia, RANKS_MAX, NULL, DAT_EVD_CONNECTION_FLAG, &connections);
    TRY(dat_psp_create_any, rank->ia, &rank->job->ranks[rank->number].qualifier, requests,
        DAT_PSP_CONSUMER_FLAG, &(DAT_PSP_HANDLE){0});
    register_memory(rank, pz, size);
    barrier(rank);

    DAT_EP_ATTR queues = {.service_type = DAT_SERVICE_TYPE_RC,
                          .max_message_size = attr.max_message_size,
                          .max_rdma_size = attr.max_rdma_size,
                          .max_recv_dtos = DEPTH,
                          .max_request_dtos = DEPTH,
                          .max_recv_iov = 1,
                          .max_request_iov = 1};
    int peers = 0, callers = 0;
    for (int peer = 0; peer < rank->count; peer++) {
        if (peer == rank->number || !talk(rank->number, peer, rank->count))
            continue;
        TRY(dat_ep_create, rank->ia, pz, rank->evd, rank->evd, connections, &queues,
            &rank->eps[peer]);
        peers++;
        if (peer > rank->number)
            callers++;
        else
            TRY(dat_ep_connect, rank->eps[peer], attr.ia_address_ptr,
                rank->job->ranks[peer].qualifier, DAT_TIMEOUT_INFINITE, sizeof(rank->number),
                &rank->number, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
    }
    while (callers--) {
        DAT_CR_HANDLE request = expect(requests, DAT_CONNECTION_REQUEST_EVENT)
                                    .event_data.cr_arrival_event_data.cr_handle;
        DAT_CR_PARAM parameters;
        TRY(dat_cr_query, request, DAT_CR_FIELD_ALL, &parameters);
        TRY(dat_cr_accept, request, rank->eps[*(const int *)parameters.private_data], 0, NULL);
    }
    while (peers--)
        expect(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    barrier(rank);
}

static DAT_LMR_TRIPLET part(const struct rank *rank, size_t offset, uint32_t size)
{
    return (DAT_LMR_TRIPLET){(uintptr_t)rank->memory + offset, size, rank->key};
}

void post_receive(struct rank *rank, int peer, size_t offset, uint32_t size)
{
    DAT_LMR_TRIPLET local = part(rank, offset, size);
    TRY(dat_ep_post_recv, rank->eps[peer], 1, &local, (DAT_DTO_COOKIE){.as_64 = peer}, 0);
}

void post_send(struct rank *rank, int peer, size_t offset, uint32_t size)
{
    DAT_LMR_TRIPLET local = part(rank, offset, size);
    TRY(dat_ep_post_send, rank->eps[peer], 1, &local, (DAT_DTO_COOKIE){.as_64 = REQUEST}, 0);
    rank->requests_incomplete++;
}

void post_write(struct rank *rank, int peer, size_t offset, size_t to, uint32_t size)
{
    DAT_LMR_TRIPLET local = part(rank, offset, size);
    const DAT_RMR_TRIPLET remote = {(uintptr_t)rank->job->ranks[peer].memory + to, size,
                                    rank->job->ranks[peer].key};
    TRY(dat_ep_post_rdma_write, rank->eps[peer], 1, &local, (DAT_DTO_COOKIE){.as_64 = REQUEST},
        &remote, 0);
    rank->requests_incomplete++;
}

static void take_completion(struct rank *rank)
{
    DAT_EVENT event;
    if (rank->manner == WAITS)
        event = expect(rank->evd, DAT_DTO_COMPLETION_EVENT);
    else
        for (unsigned polls = 1; dat_evd_dequeue(rank->evd, &event) != DAT_SUCCESS; polls++)
            if (rank->manner == YIELDS && polls % POLLS_PER_YIELD == 0)
                sched_yield();
    const DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;
    if (done->status != DAT_DTO_SUCCESS)
        fail("a transfer failed with status %d", done->status);
    if (done->user_cookie.as_64 == REQUEST)
        rank->requests_incomplete--;
    else
        rank->arrived[done->user_cookie.as_64]++;
}

void await_message(struct rank *rank, int peer)
{
    while (!rank->arrived[peer])
        take_completion(rank);
    rank->arrived[peer]--;
}

void await_requests(struct rank *rank)
{
    while (rank->requests_incomplete)
        take_completion(rank);
}
