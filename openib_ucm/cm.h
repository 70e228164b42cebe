/* The UD connection manager of one IA: the protocol and the I/O it runs on, under the IA's lock. */
#ifndef OPENIB_UCM_CM_H
#define OPENIB_UCM_CM_H

#include "openib_ucm/descriptor.h"
#include "openib_ucm/link.h"
#include "openib_ucm/resolver.h"
#include "openib_ucm/scm/scm.h"

/* A UDP socket that answers look-ups. Qualifiers that map to the same port share one. */
struct dapl_listener {
    struct dapl_cm *cm;
    struct ucm_descriptor socket;
    uint16_t port;
    int users;
};

struct dapl_cm {
    struct ucm_engine engine;
    struct dapl_timer timer;
    struct ucm_link link;
    struct ucm_resolver resolver;
    struct scm scm;
    bool address_lost;
    struct dapl_watch removal;
    /* It asks the questions. When it is gone, peers know that this process is. */
    struct dapl_listener own_socket;
    struct dapl_map listeners; /* by port */
};

static inline struct dapl_cm *ucm_cm_of(struct ucm_engine *engine)
{
    return dapl_container_of(engine, struct dapl_cm, engine);
}

/* Call after anything that may have brought the engine's deadline forward. */
void ucm_schedule(struct dapl_cm *cm);

/* Opens the IA's own socket. Fails as dapl_cm_open does. */
DAT_RETURN ucm_udp_open(struct dapl_cm *cm);
void ucm_udp_close(struct dapl_cm *cm);
bool ucm_udp_ask(struct ucm_engine *engine, const struct ucm_socket *to, const uint8_t *bytes);

/* Returns 0 or an errno value. */
int ucm_removal_watch(struct dapl_cm *cm);
void ucm_removal_unwatch(struct dapl_cm *cm);

#endif
