/*
 * Who drives a QP. One that has had traffic lately is *listed* in its CQs, so that polls look at
 * it; an idle one costs them nothing. While one of those CQs has a lease it is *polled*, and nobody
 * is woken for it. Otherwise a peer that cannot deliver by itself wakes the progress thread.
 */
#ifndef DAPL_SOFT_PROGRESS_H
#define DAPL_SOFT_PROGRESS_H

#include "dapl/soft/qp/qp.h"

/* These have the IA's lock alone. The first sets errno if it fails. */
bool soft_progress_open(struct dapl_device *device);
void soft_progress_close(struct dapl_device *device);
/* Lists the QP and takes a turn. `events` are its socket's, if that is the reason. */
void soft_progress_attend(struct dapl_qp *qp, uint32_t events);
/* Carries out all that peers have sent so far, as an adapter would have by now. */
void soft_progress_catch_up(struct dapl_device *device);

/* For a new QP. */
void soft_progress_init(struct dapl_qp *qp);

/* The rest have the EP's lock. A turn, which leaves the QP in somebody's care; returns its cost. */
uint32_t soft_progress_turn(struct dapl_qp *qp);
/* The same for a post of a request, which goes on for as long as the peer keeps up. */
void soft_progress_post(struct dapl_qp *qp);
/* Reminds a peer that says it polls of the requests that it has not answered. */
void soft_progress_remind(struct dapl_qp *qp);

/* After a QP has ceased to be polled, a frame for which nobody was woken can be this late. */
void soft_progress_await_stores(void);

#endif
