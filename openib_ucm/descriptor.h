/*
 * Sockets that a forked child does not keep: its copy would make a listener, or a dead process,
 * seem alive. The process's list of them has a lock of its own; the rest needs the IA's.
 */
#ifndef OPENIB_UCM_DESCRIPTOR_H
#define OPENIB_UCM_DESCRIPTOR_H

#include <netinet/in.h>

#include "dapl/util/loop.h"

/* Closed when zeroed. Its owner adds the watch, whose fd is the socket. */
struct ucm_descriptor {
    struct dapl_watch watch;
    struct dapl_list open_link;
};

/* Both make a socket that never blocks, and return 0 or an errno value. */
int ucm_descriptor_open(struct ucm_descriptor *descriptor, int family, int type);
int ucm_descriptor_accept(struct ucm_descriptor *descriptor, int listener,
                          struct sockaddr_in *peer);
/* Safe to call twice. */
void ucm_descriptor_close(struct ucm_descriptor *descriptor, struct dapl_loop *loop);

static inline bool ucm_descriptor_is_open(const struct ucm_descriptor *descriptor)
{
    return dapl_list_is_linked(&descriptor->open_link);
}

#endif
