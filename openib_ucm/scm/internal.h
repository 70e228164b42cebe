/* A stream's record, and what the files of this folder ask of each other. */
#ifndef OPENIB_UCM_SCM_INTERNAL_H
#define OPENIB_UCM_SCM_INTERNAL_H

#include "openib_ucm/descriptor.h"
#include "openib_ucm/scm/scm.h"
#include "openib_ucm/scm/wire.h"

enum scm_state {
    SCM_IDLE,       /* nobody took the last stream; the look-up goes on */
    SCM_DIALING,    /* TCP is connecting */
    SCM_REQUESTING, /* the REQ is out */
    SCM_ARRIVING,   /* half open: no whole REQ has come */
    SCM_OFFERED,
    SCM_REPLIED,
    SCM_OPEN,
    SCM_CLOSING,   /* our graceful close is out */
    SCM_OVER,      /* the stream is closed, and is not tried again; the core has yet to release */
    SCM_LINGERING, /* half open: released, and waiting for the peer to close too */
};

struct scm_conn {
    struct scm *scm;
    struct dapl_conn *core; /* NULL while half open */
    enum scm_state state;
    struct ucm_descriptor socket;
    struct dapl_list half_open_link;
    struct sockaddr_in peer;
    DAT_CONN_QUAL qualifier;
    struct scm_message request; /* ours or theirs */

    /* The requester's. */
    struct ucm_qp own;
    bool is_guess; /* counts in scm->guesses */
    bool lookup_failed;
    struct dapl_cm_report failure; /* the look-up's, reported if TCP finds nobody either */

    size_t input_size;
    uint8_t input[SCM_MESSAGE_MAX];
};

/* stream.c */
struct scm_conn *scm_conn_new(struct scm *scm);
void scm_conn_attach(struct scm_conn *conn, struct dapl_conn *core);
void scm_conn_free(struct scm_conn *conn);
/* Returns 0 or an errno value. */
int scm_stream_watch(struct scm_conn *conn, uint32_t events);
void scm_stream_close(struct scm_conn *conn, enum scm_state state);
/* May free the oldest other half-open stream. */
void scm_stream_half_open(struct scm_conn *conn, enum scm_state state);
/* A failure shows later, as the end of the stream. */
void scm_send(struct scm_conn *conn, const struct scm_message *message);
struct scm_message scm_offer_of(const struct scm_conn *conn, enum scm_type type,
                                const struct ucm_qp *qp, struct dapl_private_data data);
bool scm_join(const struct scm_conn *conn, const struct scm_message *remote,
              const struct ucm_qp *own);
/* The record may be freed by the time that this returns. */
void scm_report(struct scm_conn *conn, struct dapl_cm_report report);

/* request.c. `answer` is NULL if the stream has failed or ended. */
void scm_on_dialed(struct scm_conn *conn);
void scm_on_answer(struct scm_conn *conn, const struct scm_message *answer);
void scm_end_guess(struct scm_conn *conn);

/* accept.c */
void scm_on_request(struct scm_conn *conn, const struct scm_message *request);
void scm_refuse(struct scm_conn *conn, enum scm_type type, struct dapl_private_data data);

static inline struct dapl_address_text scm_peer_name(const struct scm_conn *conn)
{
    return dapl_address_format(&(union dapl_address){.v4 = conn->peer});
}

#endif
