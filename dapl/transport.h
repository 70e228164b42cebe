/*
 * The transport interface. A provider links exactly one implementation of dapl_tp_*, and link-time
 * optimisation folds it into the core's data path. The CM opens and closes it.
 *
 * A call has the IA's lock unless it says otherwise. A transport defines struct dapl_device, _pd,
 * _mr, _mw, _cq, _qp, _shared_queue and _ah as it likes, and keeps them in the core's objects.
 * A create that fails leaves nothing behind. A destroy cannot fail, even on a removed device.
 */
#ifndef DAPL_TRANSPORT_H
#define DAPL_TRANSPORT_H

#include "dapl/ep/ep.h"

DAT_RETURN dapl_tp_pd_create(struct dapl_pz *pz);
void dapl_tp_pd_destroy(struct dapl_pz *pz);

/* Sets lmr->mr and both keys. */
DAT_RETURN dapl_tp_mr_create(struct dapl_lmr *lmr);
/* On return its keys are dead, and no peer reads or writes it. Receives may still name it. */
void dapl_tp_mr_destroy(struct dapl_lmr *lmr);

/* Sets rmr->mw. */
DAT_RETURN dapl_tp_mw_create(struct dapl_rmr *rmr);
/*
 * Kills its key at once, and sets rmr->mw to NULL. A bind of it that is still queued may fail. The
 * core also revokes an EP-scoped window this way, and creates another for the next bind.
 */
void dapl_tp_mw_destroy(struct dapl_rmr *rmr);

/* These three have the EVD's lock too. The CQ must hold `depth` completions, if it can. */
DAT_RETURN dapl_tp_cq_create(struct dapl_evd *evd, uint64_t depth);
void dapl_tp_cq_reserve(struct dapl_evd *evd, uint64_t depth);
void dapl_tp_cq_destroy(struct dapl_evd *evd);

/*
 * These have the EVD's lock, and perhaps the IA's; they may take an EP's.
 *
 * poll yields the next event, or NOTHING if there is none. Once the CQ is armed, the next
 * completion (or the next solicited or failed one) makes the fd readable, while this process makes
 * no call at all. The core polls after arming. Waking for nothing is allowed. acknowledge makes the
 * fd unreadable again. The waiter and the progress thread may both be watching it.
 */
enum dapl_yield dapl_tp_cq_poll(struct dapl_evd *evd, DAT_EVENT *event);
int dapl_tp_cq_fd(const struct dapl_evd *evd);
void dapl_tp_cq_arm(struct dapl_evd *evd, bool solicited_only);
void dapl_tp_cq_acknowledge(struct dapl_evd *evd);

/*
 * Makes a QP from ep->attr, its PZ, EVDs, SRQ and queues, with room for DAPL_MARKER_SLOTS
 * requests beyond max_request_dtos. A datagram QP is ready at once. The core stores the result in
 * ep->qp.
 */
DAT_RETURN dapl_tp_qp_create(struct dapl_ep *ep, struct dapl_qp **qp);
/*
 * Stops it for good, without waiting for the peer. On return no peer can change this side's memory,
 * and whatever has succeeded can be polled. The rest may be reported as flushed, or never: the core
 * flushes what is left. Only SRQ buffers that the QP has taken must be reported.
 */
void dapl_tp_qp_error(struct dapl_ep *ep);
/* After an error: whether those SRQ buffers can all be polled. If not, signal PROGRESS later. */
bool dapl_tp_qp_is_quiet(const struct dapl_ep *ep);
/*
 * Also has the locks of both DTO EVDs, which the core has just polled dry; nothing more is posted.
 * The core polls them once more, and after that no poll may yield a DTO of this QP.
 */
void dapl_tp_qp_destroy(struct dapl_ep *ep);

/*
 * These have the EP's lock, and perhaps the IA's. The core has checked the state, the room and the
 * segment count, and filled the shadow. They return 0 or an errno value; a failure posts nothing.
 * Requests come only after ESTABLISHED. Receives come from just after dapl_cm_connect, or just
 * before dapl_cm_accept. A send waits for ever for a receive.
 */
int dapl_tp_post_request(struct dapl_ep *ep, struct dapl_dto *dto,
                         const struct dapl_request *request);
int dapl_tp_post_receive(struct dapl_ep *ep, struct dapl_dto *dto,
                         const struct dapl_request *request);
/*
 * Has both locks. Replaces dto->rmr's binding, which is still the old one, in order with the EP's
 * other requests, and sets binding->key now. The ranges and privileges have been checked.
 */
int dapl_tp_post_bind(struct dapl_ep *ep, struct dapl_dto *dto, struct dapl_binding *binding,
                      DAT_COMPLETION_FLAGS flags);

/* Sets srq->queue. */
DAT_RETURN dapl_tp_srq_create(struct dapl_srq *srq);
void dapl_tp_srq_destroy(struct dapl_srq *srq);
/* These two have the SRQ's lock too. Arming with 0 disarms; the event is dapl_srq_ran_low. */
DAT_RETURN dapl_tp_srq_resize(struct dapl_srq *srq, int depth);
DAT_RETURN dapl_tp_srq_arm(struct dapl_srq *srq, int low_watermark);
/* Has the SRQ's lock alone. Shadows have an index below srq->slot_count, set before a resize. */
int dapl_tp_srq_post(struct dapl_srq *srq, struct dapl_dto *dto,
                     const struct dapl_request *request);

void dapl_tp_ah_free(struct dapl_ah *ah);

#endif
