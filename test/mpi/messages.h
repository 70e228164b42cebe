/*
 * A rank's messages, as MPI's non-blocking calls give them. Those between two ranks match in order.
 * One of up to EAGER_LIMIT bytes is a packet. A longer one is a rendezvous: READY_TO_SEND,
 * CLEAR_TO_SEND, a write between cached regions, and FINISHED. Only the main thread calls these,
 * and nothing polls outside them.
 */
#ifndef MPI_MESSAGES_H
#define MPI_MESSAGES_H

#include <sys/queue.h>

#include "test/mpi/channel.h"

struct request {
    STAILQ_ENTRY(request) link;
    unsigned peer;
    uint8_t *bytes;
    uint32_t size;
    struct header next; /* the packet that it has to send */
    bool is_receive, done;
};

void messages_start(void);
/* Closes as an MPI does. Buffers may be freed after it. Returns how many connections there were. */
unsigned messages_finish(void);

void message_send(struct request *request, unsigned peer, void *bytes, uint32_t size);
void message_receive(struct request *request, unsigned peer, void *bytes, uint32_t size);
void message_wait(const struct request *request);

#endif
