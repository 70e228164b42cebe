/*
 * An endpoint's QP and shadow queues, off the data path: making, awaiting and flushing them. These
 * need the IA's lock and no other, unless they say so.
 */
#ifndef DAPL_EP_COMPLETION_QUEUES_H
#define DAPL_EP_COMPLETION_QUEUES_H

#include "dapl/ep/ep.h"

bool dapl_ep_make_queues(struct dapl_ep *ep, const DAT_EP_ATTR *attr, struct dapl_queue *requests,
                         struct dapl_queue *receives);
DAT_RETURN dapl_ep_ensure_qp(struct dapl_ep *ep);
DAT_RETURN dapl_ep_check_configured(struct dapl_ep *ep); /* to connect; and ensures its QP */
void dapl_ep_stop_qp(struct dapl_ep *ep);
void dapl_ep_drop_qp(struct dapl_ep *ep);
void dapl_ep_collect(struct dapl_ep *ep); /* reaps both DTO EVDs */
void dapl_ep_flush_queues(struct dapl_ep *ep);

/* When a marker is to follow the last request. */
enum dapl_marking {
    DAPL_MARK_IF_UNREPORTED, /* the transport would say nothing of its success */
    DAPL_MARK_IF_UNMARKED,   /* there is a request that no marker has followed */
    DAPL_MARK_ALWAYS,
};

/* Sets awaited_end, and has PROGRESS signalled when the requests up to there have ended. */
void dapl_ep_await_requests(struct dapl_ep *ep, enum dapl_marking marking);
void dapl_ep_chase_requests(struct dapl_ep *ep); /* has the device report on suppressed ones */
bool dapl_ep_has_unreported_requests(struct dapl_ep *ep);

/* Receives that wait for a connection. The first needs the EP's lock too. */
DAT_RETURN dapl_ep_keep_early_receive(struct dapl_ep *ep, struct dapl_dto *dto,
                                      const struct dapl_request *request);
struct dapl_request dapl_ep_early_receive(const struct dapl_ep *ep, const struct dapl_dto *dto);
void dapl_ep_post_early_receives(struct dapl_ep *ep);

#endif
