#include "test/mpi/channel.h"

#include <stddef.h>
#include <string.h>

#include "test/mpi/job.h"

struct channel_memory {
    struct slot in[SLOTS], out[SLOTS];
    /* Counts of returned slots are single bytes, which no adapter can tear. */
    uint8_t taken_by_peer, taken_here[REQUEST_DEPTH];
};

_Static_assert(offsetof(struct slot, header.mark) == SLOT_BYTES - 1, "the mark comes last");

static struct channel_memory *memory_of(const struct channel *channel)
{
    return (struct channel_memory *)channel->memory.bytes;
}

static uint8_t load_from_peer(const uint8_t *byte)
{
    return __atomic_load_n(byte, __ATOMIC_ACQUIRE);
}

static void post_receive(struct channel *channel, unsigned index)
{
    size_t offset = offsetof(struct channel_memory, in) + index * SLOT_BYTES;
    DAT_LMR_TRIPLET slot = region_part(&channel->memory, offset, SLOT_BYTES);

    channel->receives[index] = (struct operation){.channel = channel, .is_receive = true};
    MUST(dat_ep_post_recv, channel->ep, 1, &slot,
         (DAT_DTO_COOKIE){.as_ptr = &channel->receives[index]}, DAT_COMPLETION_DEFAULT_FLAG);
}

struct channel *channel_create(const struct adapter *adapter, unsigned peer,
                               DAT_EVD_HANDLE completions, DAT_EVD_HANDLE connections)
{
    struct channel *channel = allocate(1, sizeof *channel);
    DAT_EP_ATTR attr = {
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = adapter->attr.max_message_size,
        .max_rdma_size = adapter->attr.max_rdma_size,
        .max_recv_dtos = SLOTS,
        .max_request_dtos = REQUEST_DEPTH,
        .max_recv_iov = 1,
        .max_request_iov = 1,
    };

    channel->peer = peer;
    region_create(&channel->memory, adapter, sizeof(struct channel_memory));
    MUST(dat_ep_create, adapter->ia, adapter->pz, completions, completions, connections, &attr,
         &channel->ep);
    for (unsigned index = 0; job.use_sends && index < SLOTS; index++)
        post_receive(channel, index);
    return channel;
}

DAT_RMR_TRIPLET channel_ring(const struct channel *channel)
{
    return (DAT_RMR_TRIPLET){(uintptr_t)channel->memory.bytes, sizeof(struct channel_memory),
                             channel->memory.rmr_context};
}

static uint32_t free_requests(const struct channel *channel)
{
    return REQUEST_DEPTH - (channel->posted - channel->completed);
}

bool channel_has_room(const struct channel *channel)
{
    uint8_t in_ring = channel->sent - load_from_peer(&memory_of(channel)->taken_by_peer);

    return in_ring < SLOTS && free_requests(channel) >= 3; /* data, a packet and its mark */
}

static DAT_DTO_COOKIE next_request(struct channel *channel, uint32_t length, bool *done)
{
    struct operation *operation = &channel->requests[channel->posted++ % REQUEST_DEPTH];

    *operation = (struct operation){.channel = channel, .length = length, .done = done};
    return (DAT_DTO_COOKIE){.as_ptr = operation};
}

void channel_write(struct channel *channel, DAT_LMR_TRIPLET from, DAT_RMR_TRIPLET to, bool *done)
{
    MUST(dat_ep_post_rdma_write, channel->ep, 1, &from,
         next_request(channel, from.segment_length, done), &to, DAT_COMPLETION_DEFAULT_FLAG);
}

/* Both offsets are into a struct channel_memory. */
static void write_part(struct channel *channel, size_t from, size_t to, uint32_t length)
{
    channel_write(channel, region_part(&channel->memory, from, length),
                  remote_part(channel->remote, to, length), NULL);
}

void channel_send(struct channel *channel, struct header header, const void *payload)
{
    uint32_t size = payload_size(&header), length = size + sizeof header;
    size_t start = (channel->sent % SLOTS + 1) * SLOT_BYTES - length;
    size_t from = offsetof(struct channel_memory, out) + start;
    size_t to = offsetof(struct channel_memory, in) + start;

    header.sequence = channel->sent++;
    header.mark = 1;
    if (size)
        memcpy(channel->memory.bytes + from, payload, size);
    memcpy(channel->memory.bytes + from + size, &header, sizeof header);

    if (job.use_sends) {
        DAT_LMR_TRIPLET packet = region_part(&channel->memory, from, length);

        MUST(dat_ep_post_send, channel->ep, 1, &packet, next_request(channel, length, NULL),
             DAT_COMPLETION_DEFAULT_FLAG);
    } else if (job.separate_mark) {
        write_part(channel, from, to, length - 1);
        write_part(channel, from + length - 1, to + length - 1, 1);
    } else {
        write_part(channel, from, to, length);
    }
}

const struct header *channel_peek(struct channel *channel)
{
    const struct header *header = &memory_of(channel)->in[channel->taken % SLOTS].header;

    if (job.use_sends ? channel->arrived == channel->taken : !load_from_peer(&header->mark))
        return NULL;
    if (header->sequence != channel->taken || payload_size(header) > EAGER_LIMIT || !header->type)
        fail("wrong data from rank %u: packet %u has sequence %u, type %u and size %u",
             channel->peer, channel->taken, header->sequence, header->type, header->size);
    return header;
}

void channel_release(struct channel *channel)
{
    unsigned index = channel->taken++ % SLOTS;

    /* A mark that is stored early, or a second time, then shows as a packet of zeros. */
    memset(&memory_of(channel)->in[index].header, 0, sizeof(struct header));
    if (job.use_sends)
        post_receive(channel, index);
}

void channel_return_slots(struct channel *channel)
{
    if (channel->taken - channel->returned < SLOTS / 2 || free_requests(channel) == 0)
        return;

    unsigned index = channel->posted % REQUEST_DEPTH;
    channel->returned = channel->taken;
    memory_of(channel)->taken_here[index] = channel->taken;
    write_part(channel, offsetof(struct channel_memory, taken_here) + index,
               offsetof(struct channel_memory, taken_by_peer), 1);
}

/* A send lands at the start of its slot. It is moved to the end, where a write would be. */
static void complete_receive(struct channel *channel, const struct operation *operation,
                             uint32_t length)
{
    unsigned index = channel->arrived++ % SLOTS;
    uint8_t *slot = (uint8_t *)&memory_of(channel)->in[index];

    if (operation != &channel->receives[index] || length > SLOT_BYTES)
        fail("a receive from rank %u completed out of order, or with %u bytes", channel->peer,
             length);
    memmove(slot + SLOT_BYTES - length, slot, length);
}

static void complete_request(struct channel *channel, const struct operation *operation,
                             uint32_t length)
{
    if (channel->completed == channel->posted ||
        operation != &channel->requests[channel->completed++ % REQUEST_DEPTH])
        fail("a request to rank %u completed twice, or out of order", channel->peer);
    if (length != operation->length)
        fail("%u bytes to rank %u completed as %u", operation->length, channel->peer, length);
    if (operation->done)
        *operation->done = true;
}

bool channel_poll(DAT_EVD_HANDLE completions)
{
    DAT_EVENT event;
    DAT_RETURN status = dat_evd_dequeue(completions, &event);

    if (status == DAT_QUEUE_EMPTY)
        return false;
    if (status != DAT_SUCCESS)
        fail_call("dat_evd_dequeue", status);

    const DAT_DTO_COMPLETION_EVENT_DATA *data = &event.event_data.dto_completion_event_data;
    const struct operation *operation = data->user_cookie.as_ptr;
    struct channel *channel = operation->channel;

    if (data->status == DAT_DTO_ERR_FLUSHED && !channel->connected)
        return true; /* its connect crossed the peer's, and was rejected */
    if (data->status != DAT_DTO_SUCCESS)
        fail("a transfer with rank %u ended with status %d", channel->peer, data->status);
    if (operation->is_receive)
        complete_receive(channel, operation, data->transfered_length);
    else
        complete_request(channel, operation, data->transfered_length);
    return true;
}
