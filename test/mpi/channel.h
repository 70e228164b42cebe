/*
 * A channel carries packets in order to one peer, through a ring of slots there. A packet is one
 * signalled RDMA write that ends at its slot's last byte, on which the peer spins; or else a send.
 * The peer returns slots by writing its count of them. One EVD takes every channel's completions.
 * The connection thread makes channels. Once one is connected, only the main thread uses it.
 */
#ifndef MPI_CHANNEL_H
#define MPI_CHANNEL_H

#include <stdatomic.h>

#include "test/programs/common/adapter.h"

enum { SLOTS = 8, SLOT_BYTES = 2048, REQUEST_DEPTH = 32 };

enum packet_type { EAGER = 1, READY_TO_SEND, CLEAR_TO_SEND, FINISHED, GOODBYE };

/* It follows the payload. */
struct header {
    struct request *send, *receive; /* each in its own process */
    DAT_RMR_TRIPLET target;         /* of CLEAR_TO_SEND */
    uint32_t size;                  /* of the message, which is the payload if EAGER */
    uint32_t sequence;
    uint8_t unused[6];
    uint8_t type;
    uint8_t mark; /* not 0 */
};

enum { EAGER_LIMIT = SLOT_BYTES - sizeof(struct header) };

struct slot {
    uint8_t room[EAGER_LIMIT];
    struct header header;
};

/* A cookie points to one. */
struct operation {
    struct channel *channel;
    bool is_receive;
    uint32_t length;
    bool *done; /* set by the completion, unless NULL */
};

struct channel {
    unsigned peer;
    DAT_EP_HANDLE ep;
    struct region memory;   /* a struct channel_memory */
    DAT_RMR_TRIPLET remote; /* the peer's */
    atomic_bool connected;
    uint32_t sent, arrived, taken, returned; /* packets */
    uint32_t posted, completed;              /* requests */
    struct operation requests[REQUEST_DEPTH], receives[SLOTS];
};

struct channel *channel_create(const struct adapter *adapter, unsigned peer,
                               DAT_EVD_HANDLE completions, DAT_EVD_HANDLE connections);
/* What the peer needs as its `remote`. */
DAT_RMR_TRIPLET channel_ring(const struct channel *channel);

/* Whether there is room for channel_write and then channel_send. */
bool channel_has_room(const struct channel *channel);
void channel_write(struct channel *channel, DAT_LMR_TRIPLET from, DAT_RMR_TRIPLET to, bool *done);
void channel_send(struct channel *channel, struct header header, const void *payload);

/* The next packet, or NULL. It stays until channel_release. */
const struct header *channel_peek(struct channel *channel);
void channel_release(struct channel *channel);
void channel_return_slots(struct channel *channel);

/* Takes one completion, and checks its order, status and length. False if there is none. */
bool channel_poll(DAT_EVD_HANDLE completions);

static inline uint32_t payload_size(const struct header *header)
{
    return header->type == EAGER ? header->size : 0;
}

#endif
