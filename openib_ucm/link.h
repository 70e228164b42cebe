/*
 * The UD queue pair that carries the protocol's messages, and the address handles that it sends
 * through. The IA's lock guards it.
 */
#ifndef OPENIB_UCM_LINK_H
#define OPENIB_UCM_LINK_H

#include "openib_ucm/port.h"
#include "openib_ucm/protocol/engine.h"

/* A remote port. All the processes there share it. */
struct ucm_path {
    struct ucm_route route;
    struct ucm_place place;
    struct ibv_ah *ah; /* NULL after our own address was lost, until the port is heard from again */
    uint64_t key, made_at;
    uint64_t last_send; /* the number of the last send through it, plus one */
    struct dapl_list link;
};

struct ucm_link {
    /* Set these before ucm_link_open. */
    struct dapl_ia *ia;
    struct ucm_port port;
    /* True if the message was about a connection, so that another is likely to follow soon. */
    bool (*deliver)(struct ucm_link *link, const uint8_t *bytes, size_t size,
                    const struct ucm_place *sender, uint32_t qpn);
    void (*renumbered)(struct ucm_link *link); /* its QP has been replaced */

    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *receive_cq, *send_cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *memory;
    size_t memory_size;
    uint32_t receive_depth, send_depth, signal_every, max_inline;
    struct dapl_watch watch;
    bool saw_handshake;
    uint64_t poll_until, crowded_until;
    struct dapl_task repair_task;
    bool dead; /* the QP could not be restarted */

    uint64_t posted, last_signalled, completed; /* counts of sends */
    struct dapl_list backlog; /* messages that wait for room, or out an injected delay */
    unsigned backlog_count;
    struct dapl_timer backlog_timer;

    struct dapl_map paths;
    struct dapl_list path_list; /* least recently heard from first */
    uint64_t salt;
};

/* Fails as dapl_cm_open does. */
DAT_RETURN ucm_link_open(struct ucm_link *link);
/* Gives the adapter a moment to send what is queued. It does not wait for any peer. */
void ucm_link_close(struct ucm_link *link);

/* Any message may be lost, so a failure is not reported. */
void ucm_link_send(struct ucm_link *link, struct ucm_target to, const uint8_t *bytes, size_t size);
/* Discards what is queued, and starts the QP afresh: under the same number, if it can. */
void ucm_link_restart(struct ucm_link *link);

/*
 * The route to a port that has just been heard from, or NULL. Only the progress thread calls it.
 * A new one can block on a neighbour look-up, so the IA's lock is released meanwhile.
 */
struct ucm_route *ucm_path_to(struct ucm_link *link, struct ucm_place place);
/* Destroys every address handle, and the paths that nobody holds. Nothing may be in flight. */
void ucm_paths_drop(struct ucm_link *link);

static inline struct ucm_path *ucm_path_of(struct ucm_route *route)
{
    return dapl_container_of(route, struct ucm_path, route);
}

#endif
