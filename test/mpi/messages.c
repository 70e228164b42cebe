#include "test/mpi/messages.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "test/mpi/connections.h"
#include "test/mpi/job.h"

/* A packet that came before its receive. */
struct unexpected {
    STAILQ_ENTRY(unexpected) link;
    struct header header;
    uint8_t payload[];
};

struct cached_region {
    SLIST_ENTRY(cached_region) link;
    struct region region;
    uint32_t size;
};

static struct queues {
    STAILQ_HEAD(, request) sending, receiving;
    STAILQ_HEAD(, unexpected) unexpected;
} queues[MAX_RANKS];

static SLIST_HEAD(, cached_region) cache;
static struct adapter adapter;
static DAT_EVD_HANDLE completions;

static const struct region *region_of(const struct request *request)
{
    struct cached_region *cached = SLIST_FIRST(&cache);

    for (; cached; cached = SLIST_NEXT(cached, link))
        if (cached->region.bytes == request->bytes && cached->size >= request->size)
            return &cached->region;

    cached = allocate(1, sizeof *cached);
    cached->region.bytes = request->bytes;
    cached->size = request->size;
    MUST(dat_lmr_create, adapter.ia, DAT_MEM_TYPE_VIRTUAL,
         (DAT_REGION_DESCRIPTION){.for_va = request->bytes}, request->size, adapter.pz,
         DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &cached->region.lmr, &cached->region.lmr_context,
         &cached->region.rmr_context, NULL, NULL);
    SLIST_INSERT_HEAD(&cache, cached, link);
    return &cached->region;
}

static void send_queued(unsigned peer)
{
    struct channel *channel = connection_to(peer);
    struct request *request;

    while (channel && (request = STAILQ_FIRST(&queues[peer].sending)) &&
           channel_has_room(channel)) {
        STAILQ_REMOVE_HEAD(&queues[peer].sending, link);
        if (request->next.type == FINISHED)
            channel_write(channel, region_part(region_of(request), 0, request->size),
                          request->next.target, &request->done);
        channel_send(channel, request->next, request->bytes);
        request->done = request->next.type == EAGER;
    }
}

static void send_packet(struct request *request, struct header header)
{
    request->next = header;
    STAILQ_INSERT_TAIL(&queues[request->peer].sending, request, link);
    connection_request(request->peer);
    send_queued(request->peer);
}

static void match(struct request *receive, const struct header *header, const void *payload)
{
    if (header->size != receive->size)
        fail("wrong data from rank %u: %u bytes, not %u", receive->peer, header->size,
             receive->size);
    if (header->type == EAGER) {
        memcpy(receive->bytes, payload, header->size);
        receive->done = true;
        return;
    }
    DAT_RMR_TRIPLET target = {(uintptr_t)receive->bytes, receive->size,
                              region_of(receive)->rmr_context};
    send_packet(receive, (struct header){header->send, receive, target, .type = CLEAR_TO_SEND});
}

static void take_packet(struct queues *queue, const struct header *header)
{
    uint32_t size = payload_size(header);
    const uint8_t *payload = (const uint8_t *)header - size;
    struct request *receive = STAILQ_FIRST(&queue->receiving);

    if (header->type == CLEAR_TO_SEND) {
        send_packet(header->send,
                    (struct header){NULL, header->receive, header->target, .type = FINISHED});
    } else if (header->type == FINISHED) {
        header->receive->done = true;
    } else if (receive) {
        STAILQ_REMOVE_HEAD(&queue->receiving, link);
        match(receive, header, payload);
    } else {
        struct unexpected *early = allocate(1, sizeof *early + size);

        early->header = *header;
        memcpy(early->payload, payload, size);
        STAILQ_INSERT_TAIL(&queue->unexpected, early, link);
    }
}

/* One turn of an MPI's progress loop: a dequeue, and a look at every ring. */
static void poll_once(void)
{
    bool found = channel_poll(completions);

    for (unsigned peer = 0; peer < job.size; peer++) {
        struct channel *channel = connection_to(peer);

        if (!channel)
            continue;
        const struct header *header = channel_peek(channel);
        if (header) {
            take_packet(&queues[peer], header);
            channel_release(channel);
            found = true;
        }
        channel_return_slots(channel);
        send_queued(peer);
    }
    if (!found && job.yield)
        sched_yield();
}

void message_send(struct request *request, unsigned peer, void *bytes, uint32_t size)
{
    *request = (struct request){.peer = peer, .bytes = bytes, .size = size};
    send_packet(request, (struct header){.send = request,
                                         .size = size,
                                         .type = size <= EAGER_LIMIT ? EAGER : READY_TO_SEND});
}

void message_receive(struct request *request, unsigned peer, void *bytes, uint32_t size)
{
    struct unexpected *early = STAILQ_FIRST(&queues[peer].unexpected);

    *request = (struct request){.peer = peer, .bytes = bytes, .size = size, .is_receive = true};
    if (!early) {
        STAILQ_INSERT_TAIL(&queues[peer].receiving, request, link);
        return;
    }
    STAILQ_REMOVE_HEAD(&queues[peer].unexpected, link);
    match(request, &early->header, early->payload);
    free(early);
}

void message_wait(const struct request *request)
{
    job_report(request->is_receive ? "waits to receive from" : "waits to send to", request->peer);
    while (!request->done)
        poll_once();
}

void messages_start(void)
{
    for (unsigned peer = 0; peer < job.size; peer++) {
        STAILQ_INIT(&queues[peer].sending);
        STAILQ_INIT(&queues[peer].receiving);
        STAILQ_INIT(&queues[peer].unexpected);
    }
    adapter_open(&adapter, job.ia[job.rank % 2]);
    completions = adapter_evd(&adapter, job.size * (REQUEST_DEPTH + SLOTS), DAT_EVD_DTO_FLAG);
    connections_start(&adapter, completions);
    if (job.on_demand)
        return;

    for (unsigned peer = job.rank + 1; peer < job.size; peer++)
        connection_request(peer);
    for (unsigned peer = 0; peer < job.size; peer++) {
        job_report("waits to be connected to", peer);
        while (peer != job.rank && !connection_to(peer))
            sleep_ms(1);
    }
}

static void await_completions(void)
{
    for (unsigned peer = 0; peer < job.size; peer++) {
        struct channel *channel = connection_to(peer);

        job_report("waits for its completions to", peer);
        while (channel && channel->completed != channel->posted)
            if (!channel_poll(completions) && job.yield)
                sched_yield();
        if (!STAILQ_EMPTY(&queues[peer].unexpected))
            fail("wrong data from rank %u: a message too many", peer);
    }
}

static void say_goodbye(void)
{
    for (unsigned peer = 0; peer < job.size; peer++) {
        struct channel *channel = connection_to(peer);

        if (channel && channel_has_room(channel))
            channel_send(channel, (struct header){.type = GOODBYE}, NULL);
    }
}

unsigned messages_finish(void)
{
    await_completions();
    connections_stop();
    if (job.unawaited_last)
        say_goodbye();
    job_barrier();

    for (struct cached_region *cached; (cached = SLIST_FIRST(&cache)); free(cached)) {
        SLIST_REMOVE_HEAD(&cache, link);
        MUST(dat_lmr_free, cached->region.lmr);
    }
    unsigned connections = connections_close();
    MUST(dat_evd_free, completions);
    adapter_close(&adapter);
    return connections;
}
