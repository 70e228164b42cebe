#include "test/mpi/connections.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "test/mpi/job.h"

/* The private data of a request and of its accept. */
struct greeting {
    DAT_RMR_TRIPLET ring;
    uint32_t rank;
};

static struct peer {
    bool requested;                      /* the main thread's */
    struct channel *outgoing, *incoming; /* the connection thread's, until it is joined */
    struct channel *_Atomic connected;   /* one of those two */
} peers[MAX_RANKS];

/* Thousands at once swamp an emulated kernel's connection manager, which then gives up on them. */
enum { CONNECTS_AT_ONCE = 2 };

/* The connection thread's: the peers that it has been asked to connect to, in that order. */
static struct {
    struct peer *peers[MAX_RANKS];
    unsigned asked, begun, unanswered;
} connects;

static const struct adapter *adapter;
static DAT_EVD_HANDLE completions, events;
static DAT_PSP_HANDLE listener;
static pthread_t thread;
static atomic_uint under_way; /* connects and accepts, from the moment that they are asked for */

static DAT_EVENT next_event(void)
{
    DAT_EVENT event;
    DAT_COUNT more;

    MUST(dat_evd_wait, events, DAT_TIMEOUT_INFINITE, 1, &event, &more);
    return event;
}

static struct channel *channel_of(DAT_EP_HANDLE ep)
{
    DAT_CONTEXT context;

    MUST(dat_get_consumer_context, ep, &context);
    return context.as_ptr;
}

static struct channel *new_channel(unsigned rank)
{
    struct channel *channel = channel_create(adapter, rank, completions, events);

    MUST(dat_set_consumer_context, channel->ep, (DAT_CONTEXT){.as_ptr = channel});
    return channel;
}

static struct greeting read_greeting(const void *private_data, DAT_COUNT size)
{
    struct greeting greeting = {.rank = job.size};

    if (size >= (DAT_COUNT)sizeof greeting)
        memcpy(&greeting, private_data, sizeof greeting);
    if (greeting.rank >= job.size)
        fail("wrong private data, of %d bytes", size);
    return greeting;
}

static void connect_to(struct peer *peer)
{
    unsigned rank = peer - peers;
    struct contact *contact = job_contact(rank);

    if (peer->incoming) {
        under_way--;
        return;
    }
    connects.unanswered++;
    peer->outgoing = new_channel(rank);
    struct greeting mine = {channel_ring(peer->outgoing), job.rank};
    MUST(dat_ep_connect, peer->outgoing->ep, (DAT_IA_ADDRESS_PTR)&contact->address,
         contact->qualifier, DAT_TIMEOUT_INFINITE, sizeof mine, &mine, DAT_QOS_BEST_EFFORT,
         DAT_CONNECT_DEFAULT_FLAG);
}

static void answer(DAT_CR_HANDLE request)
{
    DAT_CR_PARAM param;

    MUST(dat_cr_query, request, DAT_CR_FIELD_ALL, &param);
    struct greeting theirs = read_greeting(param.private_data, param.private_data_size);
    struct peer *peer = &peers[theirs.rank];

    if (peer->incoming)
        fail("a second request came from rank %u", theirs.rank);
    if (peer->outgoing && job.rank < theirs.rank) {
        MUST(dat_cr_reject, request, 0, NULL);
        return;
    }
    under_way++;
    peer->incoming = new_channel(theirs.rank);
    peer->incoming->remote = theirs.ring;
    struct greeting mine = {channel_ring(peer->incoming), job.rank};
    MUST(dat_cr_accept, request, peer->incoming->ep, sizeof mine, &mine);
}

static void conclude(DAT_EVENT_NUMBER number, const DAT_CONNECTION_EVENT_DATA *data)
{
    struct channel *channel = channel_of(data->ep_handle);
    struct peer *peer = &peers[channel->peer];

    if (number == DAT_CONNECTION_EVENT_ESTABLISHED && !peer->connected) {
        if (channel == peer->outgoing)
            channel->remote = read_greeting(data->private_data, data->private_data_size).ring;
        channel->connected = true;
        job_contact(job.rank)->is_connected_to[channel->peer] = true;
        peer->connected = channel;
    } else if (number != DAT_CONNECTION_EVENT_PEER_REJECTED || job.rank < channel->peer) {
        fail("the connection with rank %u got event %#x", channel->peer, number);
    }
    connects.unanswered -= channel == peer->outgoing;
    under_way--;
}

static void *run_thread(void *unused)
{
    for (;;) {
        DAT_EVENT event = next_event();
        const DAT_EVENT_DATA *data = &event.event_data;

        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
            answer(data->cr_arrival_event_data.cr_handle);
        else if (event.event_number != DAT_SOFTWARE_EVENT)
            conclude(event.event_number, &data->connect_event_data);
        else if (data->software_event_data.pointer)
            connects.peers[connects.asked++] = data->software_event_data.pointer;
        else
            return unused;
        while (connects.begun < connects.asked && connects.unanswered < CONNECTS_AT_ONCE)
            connect_to(connects.peers[connects.begun++]);
    }
}

/* NULL ends the thread. */
static void tell_thread(struct peer *peer)
{
    DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT};

    event.event_data.software_event_data.pointer = peer;
    MUST(dat_evd_post_se, events, &event);
}

void connections_start(const struct adapter *ours, DAT_EVD_HANDLE our_completions)
{
    struct contact *contact = job_contact(job.rank);
    const struct sockaddr *address = ours->attr.ia_address_ptr;

    adapter = ours;
    completions = our_completions;
    events = adapter_evd(adapter, 4 * job.size,
                         DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_SOFTWARE_FLAG);
    memcpy(&contact->address, address,
           address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof contact->address);
    MUST(dat_psp_create_any, adapter->ia, &contact->qualifier, events, DAT_PSP_CONSUMER_FLAG,
         &listener);
    job_barrier();
    if (pthread_create(&thread, NULL, run_thread, NULL) != 0)
        fail("cannot start the connection thread");
}

void connection_request(unsigned peer)
{
    if (peers[peer].requested || peers[peer].connected)
        return;
    peers[peer].requested = true;
    under_way++;
    tell_thread(&peers[peer]);
}

struct channel *connection_to(unsigned peer)
{
    /* On iWARP an acceptor must not send before the requester has read the accept. */
    if (adapter->is_iwarp && !job_contact(peer)->is_connected_to[job.rank])
        return NULL;
    return peers[peer].connected;
}

void connections_stop(void)
{
    /* Once every rank's own connects have been answered, no accept can begin. */
    for (int pass = 0; pass < 2; pass++) {
        job_report("waits for its connects and accepts", job.rank);
        while (under_way > 0)
            sleep_ms(1);
        job_barrier();
    }
    tell_thread(NULL);
    pthread_join(thread, NULL);
}

static void for_each_channel(void (*action)(struct channel *))
{
    for (unsigned rank = 0; rank < job.size; rank++) {
        if (peers[rank].outgoing)
            action(peers[rank].outgoing);
        if (peers[rank].incoming)
            action(peers[rank].incoming);
    }
}

static void free_ring(struct channel *channel)
{
    region_free(&channel->memory);
}

static void free_channel(struct channel *channel)
{
    MUST(dat_ep_free, channel->ep);
    free(channel);
}

unsigned connections_close(void)
{
    unsigned count = 0;
    DAT_EVENT event;

    for_each_channel(free_ring);
    for (unsigned rank = 0; rank < job.size; rank++)
        if (peers[rank].connected) {
            MUST(dat_ep_disconnect, connection_to(rank)->ep, DAT_CLOSE_GRACEFUL_FLAG);
            count++;
        }
    for (unsigned closed = 0; closed < count; closed++) {
        job_report("waits for DISCONNECTED", job.rank);
        event = next_event();
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
            fail("a request came after every connect had been answered");
        struct channel *channel = channel_of(event.event_data.connect_event_data.ep_handle);

        if (event.event_number != DAT_CONNECTION_EVENT_DISCONNECTED || !channel->connected)
            fail("closing with rank %u gave event %#x, not one DISCONNECTED", channel->peer,
                 event.event_number);
        channel->connected = false;
    }
    if (dat_evd_dequeue(events, &event) != DAT_QUEUE_EMPTY)
        fail("event %#x came after the last DISCONNECTED", event.event_number);
    for_each_channel(free_channel);
    MUST(dat_psp_free, listener);
    MUST(dat_evd_free, events);
    return count;
}
