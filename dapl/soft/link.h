/*
 * A link carries a QP's frames, over shared memory or TCP, or its datagrams. A connection owns its
 * link and lends it to the QP from the accept until dapl_tp_qp_error. The EP's lock guards it for
 * that long, and the IA's before and after.
 */
#ifndef DAPL_SOFT_LINK_H
#define DAPL_SOFT_LINK_H

#include "dapl/soft/keys.h"
#include "dapl/soft/wire.h"

struct soft_link;

struct soft_link_ops {
    /* Hands what has arrived to inbound.c. If it leaves some, it sets qp->unfinished. */
    void (*receive)(struct dapl_qp *qp);
    /* Queues a frame, and may lower its size. False if there is no room. */
    bool (*put)(struct dapl_qp *qp, struct soft_frame *frame, const struct soft_pieces *payload);
    /* Ends a turn: sends what was queued, and the acknowledgement if it is due. */
    void (*flush)(struct dapl_qp *qp);
    /* Makes news wake the progress thread, or not, as qp->armed says. */
    void (*arm)(struct dapl_qp *qp);

    /* The rest are optional. On return from these two, the link and the peer leave alone */
    void (*revoke)(struct dapl_qp *qp, uint32_t key); /* the memory of this key */
    void (*seal)(struct dapl_qp *qp);                 /* all of the consumer's memory */
    /* The QP has been idle for some time: give memory back. */
    void (*rest)(struct dapl_qp *qp);
    /* Sends link->goodbye. False if it has to be called again when the descriptor is ready. */
    bool (*part)(struct soft_link *link);
    void (*destroy)(struct soft_link *link);
};

struct soft_link {
    const struct soft_link_ops *ops;
    struct dapl_loop *loop;
    struct dapl_watch *watch; /* on its socket, which it does not own */
    struct soft_frame goodbye;
};

struct soft_link *soft_tcp_create(struct dapl_loop *loop, struct dapl_watch *watch);

/* The requester makes the memory, and gets a descriptor to pass on; the acceptor adopts that. */
struct soft_link *soft_shm_create(struct dapl_loop *loop, struct dapl_watch *watch, int *memory_fd);
struct soft_link *soft_shm_adopt(struct dapl_loop *loop, struct dapl_watch *watch, int memory_fd);
uint64_t soft_shm_mapping(const struct soft_link *link);
/* Whether this process can copy to and from the one that sent the greeting. */
bool soft_shm_probe(struct soft_link *link, const struct soft_greeting *greeting);
/* Both sides can, and from now on they do. */
void soft_shm_allow_cma(struct soft_link *link);

#endif
