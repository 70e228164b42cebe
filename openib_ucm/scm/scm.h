/*
 * Connections with peers that run upstream's scm: one TCP stream each. Only libdaploscm.so.2 has
 * them. The core always holds a record of the engine's, and one of these hangs from it while TCP is
 * tried or in use. The IA's lock guards everything.
 */
#ifndef OPENIB_UCM_SCM_SCM_H
#define OPENIB_UCM_SCM_SCM_H

#include "openib_ucm/link.h"

enum {
    SCM_HALF_OPEN_MAX = 128, /* streams that have yet to bring a request, or to end after a close */
    SCM_GUESSES_MAX = 64,    /* streams tried only because a look-up is overdue */
};

struct scm {
    bool enabled;
    struct ucm_engine *engine;
    void (*schedule)(struct ucm_engine *engine); /* the engine's deadline may have moved */
    struct ucm_link *link;
    struct in_addr upstream_address; /* where upstream would listen, if the IA is elsewhere */
    struct dapl_map listeners;       /* by port */
    struct dapl_map upstream_hosts;  /* those that last answered as upstream; a set */
    struct dapl_list half_open;      /* oldest first */
    unsigned half_open_count, guesses;
};

/* Set by the library's file in openib_ucm/names. */
extern const bool scm_is_spoken;

void scm_open(struct scm *scm, struct ucm_engine *engine, struct ucm_link *link,
              void (*schedule)(struct ucm_engine *engine));
/* Every connection has been released, and every listener removed. */
void scm_close(struct scm *scm);

/* Returns 0 or an errno value. */
int scm_listen(struct scm *scm, DAT_CONN_QUAL qualifier);
void scm_unlisten(struct scm *scm, DAT_CONN_QUAL qualifier);

/* The engine's ucm_ops.fall_back. */
bool scm_try(struct scm *scm, struct dapl_conn *core, const struct ucm_search *search);

/* These keep the rules of dapl/cm.h. The last two detach the stream from the engine's record. */
bool scm_accept(struct scm_conn *conn, const struct ucm_side *side);
void scm_disconnect(struct scm_conn *conn);
void scm_reject(struct scm_conn *conn, struct dapl_private_data data);
void scm_release(struct scm_conn *conn);

#endif
