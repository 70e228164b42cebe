/*
 * What the core's files call in one another; transports and connection managers need none of it.
 * A function has the IA's lock and no other, unless its group or its comment says otherwise.
 */
#ifndef DAPL_CORE_H
#define DAPL_CORE_H

#include <stdlib.h>
#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/ep/ep.h"

/* A PSP, RSP or CSP. */
struct dapl_sp {
    struct dapl_object object;
    struct dapl_sp_view view;
    enum dapl_kind kind;
    struct dapl_evd *evd;
    DAT_PSP_FLAGS flags;
    DAT_COMM comm;
    union dapl_address address;
    struct dapl_ep *reserved_ep;
    bool spent; /* an RSP that has delivered its request */
    struct dapl_list requests;
    int request_count;
};

void dapl_async_post(struct dapl_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE subject,
                     DAT_COUNT reason);

/* Destroy an object whatever uses it. The IA's close calls them in the order of dapl_kind. */
void dapl_cr_destroy(struct dapl_object *object);
void dapl_sp_destroy(struct dapl_object *object);
void dapl_ep_destroy(struct dapl_object *object);
void dapl_rmr_destroy(struct dapl_object *object);
void dapl_srq_destroy(struct dapl_object *object);
void dapl_lmr_destroy(struct dapl_object *object);
void dapl_pz_destroy(struct dapl_object *object);
void dapl_evd_destroy(struct dapl_object *object);
void dapl_cno_destroy(struct dapl_object *object);

/* ia.c: an IA with no async EVD and no thread, good only for a query. No lock is held. */
DAT_RETURN dapl_ia_open_for_query(const char *name, DAT_IA_HANDLE *handle);

/* ia_query.c: completes what dapl_cm_open began. */
void dapl_ia_finish_attrs(struct dapl_ia *ia);

/* async.c */
DAT_RETURN dapl_async_open(struct dapl_ia *ia, DAT_COUNT length, DAT_EVD_HANDLE *handle);
void dapl_async_close(struct dapl_ia *ia);
DAT_EVD_HANDLE dapl_async_handle(struct dapl_ia *ia);
void dapl_async_adopt(struct dapl_evd *evd); /* if its IA has none */
bool dapl_async_is_shared(const struct dapl_evd *evd);
void dapl_async_forget(const struct dapl_evd *evd);

/* evd.c */
DAT_RETURN dapl_evd_new(struct dapl_ia *ia, DAT_COUNT length, DAT_EVD_FLAGS flags,
                        struct dapl_evd **evd);
/* The EVD behind a handle, if it belongs to the IA and takes one of these streams. */
struct dapl_evd *dapl_evd_for(const struct dapl_ia *ia, DAT_EVD_HANDLE handle,
                              DAT_EVD_FLAGS streams);
/* Adds or, with negative numbers, removes queues that complete here. */
void dapl_evd_account(struct dapl_evd *evd, int streams, int solicited_streams, int64_t depth);
/* Has the progress thread reap the EVD while `*watching` is true. */
void dapl_evd_watch(struct dapl_evd *evd, bool *watching, bool wanted);
void dapl_evd_release(struct dapl_evd *evd); /* the last step of destroying it; no lock */

/* evd_ring.c. These take the EVD's lock: */
bool dapl_evd_make_room(struct dapl_evd *evd); /* for one more event */
void dapl_evd_post(struct dapl_evd *evd, const DAT_EVENT *event);
void dapl_evd_collect(struct dapl_evd *evd);
/* The rest need it. */
bool dapl_evd_reserve(struct dapl_evd *evd, uint32_t capacity);
void dapl_evd_push(struct dapl_evd *evd, const DAT_EVENT *event, enum dapl_yield yield);
void dapl_evd_pop(struct dapl_evd *evd, DAT_EVENT *event);
void dapl_evd_reap(struct dapl_evd *evd); /* moves completions from the CQ to the ring */
void dapl_evd_disown(struct dapl_evd *evd, const struct dapl_ep *holder);
void dapl_evd_wake(struct dapl_evd *evd);
bool dapl_evd_wants_solicited_only(const struct dapl_evd *evd);

/* Dequeue takes its short path when it has nothing to do but poll the transport. */
static inline bool dapl_evd_update_short_path(struct dapl_evd *evd)
{
    const bool open = evd->cq && !evd->count && !evd->waiter;
    dapl_lock_set_short_path(&evd->object.lock, open);
    return open;
}

/* cno.c. These have the EVD's lock; the last two the IA's as well. */
void dapl_cno_notify(struct dapl_cno *cno, struct dapl_evd *evd);
void dapl_cno_attach(struct dapl_cno *cno, struct dapl_evd *evd);
void dapl_cno_detach(struct dapl_evd *evd);

/* lmr.c and rmr.c */
bool dapl_key_add(struct dapl_object *region, DAT_RMR_CONTEXT key);
void dapl_key_remove(struct dapl_object *region, DAT_RMR_CONTEXT key);
bool dapl_range_contains(DAT_VADDR start, DAT_VLEN length, DAT_VADDR inner, DAT_VLEN inner_length);
/* Brings its binding up to date with what has completed. */
void dapl_rmr_settle(struct dapl_rmr *rmr);
/* The connection has ended: windows that depended on it are unbound. */
void dapl_rmr_leave_ep(struct dapl_ep *ep);
/* These two take only a leaf lock. */
void dapl_rmr_note_invalidation(struct dapl_ia *ia, DAT_RMR_CONTEXT key);
DAT_RETURN dapl_rmr_as_sink(const struct dapl_ep *ep, const DAT_RMR_TRIPLET *sink,
                            DAT_LMR_TRIPLET *segment);

/* ep.c */
DAT_RETURN dapl_ep_new_unconfigured(struct dapl_ia *ia, struct dapl_ep **ep);
void dapl_ep_attach(struct dapl_ep *ep); /* to its PZ, EVDs and SRQ */
void dapl_ep_detach(struct dapl_ep *ep);

/* ep_setup.c: the part of an EP that the consumer chooses. */
struct dapl_ep_setup {
    struct dapl_pz *pz;
    struct dapl_evd *receive_evd, *request_evd, *connect_evd;
    DAT_EP_ATTR attr;
};
bool dapl_attr_is_datagram(const DAT_EP_ATTR *attr);
DAT_EP_ATTR dapl_ep_default_attr(const struct dapl_ia *ia);
DAT_RETURN dapl_ep_check_setup(struct dapl_ia *ia, const DAT_EP_PARAM *wanted,
                               struct dapl_ep_setup *setup);
void dapl_ep_adopt_setup(struct dapl_ep *ep, const struct dapl_ep_setup *setup);
void dapl_ep_describe(struct dapl_ep *ep, DAT_EP_PARAM *param);

/* ep_queues.c */
bool dapl_ep_make_queues(struct dapl_ep *ep, const DAT_EP_ATTR *attr, struct dapl_queue *requests,
                         struct dapl_queue *receives);
DAT_RETURN dapl_ep_ensure_qp(struct dapl_ep *ep);
void dapl_ep_stop_qp(struct dapl_ep *ep);
void dapl_ep_drop_qp(struct dapl_ep *ep);
void dapl_ep_collect(struct dapl_ep *ep); /* reaps both DTO EVDs */
void dapl_ep_flush_queues(struct dapl_ep *ep);
void dapl_ep_await_requests(struct dapl_ep *ep); /* signals PROGRESS once they are done */
void dapl_ep_probe(struct dapl_ep *ep);
void dapl_ep_chase_requests(struct dapl_ep *ep); /* has the device report on suppressed ones */
bool dapl_ep_has_unreported_requests(struct dapl_ep *ep);
DAT_RETURN dapl_ep_hold_receive(struct dapl_ep *ep, struct dapl_dto *dto,
                                const struct dapl_request *request);
struct dapl_request dapl_ep_held_receive(const struct dapl_ep *ep, const struct dapl_dto *dto);
void dapl_ep_release_receives(struct dapl_ep *ep);

/* ep_state.c */
void dapl_ep_init_state(struct dapl_ep *ep);
/* Returns the state's error if the input is refused. `why` is for the trace, and may be NULL. */
DAT_RETURN dapl_ep_feed(struct dapl_ep *ep, enum dapl_ep_input input, const char *why);
DAT_RETURN dapl_ep_would_take(const struct dapl_ep *ep, enum dapl_ep_input input);
/* Catches up with the consumer, who may have seen the first message, or a disconnected EP. */
void dapl_ep_settle(struct dapl_ep *ep);
void dapl_ep_update_short_path(struct dapl_ep *ep);    /* has the EP's lock too */
bool dapl_ep_takes_requests(const struct dapl_ep *ep); /* these two need either lock */
bool dapl_ep_takes_receives(const struct dapl_ep *ep);
void dapl_ep_attend(struct dapl_ep *ep); /* acts on its signals */

/* ep_hold.c. True if the report must not be fed: it will be later, or an earlier one will. */
bool dapl_ep_hold_end(struct dapl_ep *ep, const struct dapl_cm_report *report);
void dapl_ep_forget_held_end(struct dapl_ep *ep);

/* ep_connect.c */
bool dapl_private_data_fits(struct dapl_private_data data, int limit);
void dapl_private_data_copy(struct dapl_private_copy *copy, struct dapl_private_data data);
DAT_EVENT dapl_connection_event(DAT_EVENT_NUMBER number, struct dapl_ep *ep,
                                struct dapl_private_copy *data);
DAT_RETURN dapl_ep_check_configured(struct dapl_ep *ep); /* and makes sure that it has a QP */

DAT_RETURN dapl_dial_start(struct dapl_dial *dial, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           uint64_t deadline);
void dapl_dial_end(struct dapl_dial *dial,
                   bool broken); /* releases its connection, if it has one */

/* cr.c */
void dapl_dial_answer(struct dapl_dial *dial, const struct dapl_cm_request *request);
void dapl_cr_disown_all(struct dapl_sp *sp);

/* dto.c: the event of an operation that is flushed as it is posted. */
void dapl_dto_describe_flush(struct dapl_ep *ep, enum dapl_op op, DAT_DTO_COOKIE cookie,
                             DAT_EVENT *event);

/* ep_datagram.c */
DAT_RETURN dapl_ud_connect(struct dapl_ep *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data);
DAT_RETURN dapl_ud_accept(struct dapl_ep *ep, const struct dapl_cm_request *request,
                          struct dapl_private_data data);
void dapl_ud_report(struct dapl_ud_peer *peer, const struct dapl_cm_report *report);
void dapl_ud_free_peers(struct dapl_ep *ep);
/* These take the locks that they need. */
struct dapl_ah *dapl_ud_resolve(const DAT_IB_ADDR_HANDLE *address, const struct dapl_ep *ep);
DAT_RETURN dapl_ud_free_context(DAT_EP_HANDLE ep, DAT_CONTEXT context);
DAT_RETURN dapl_ud_free_address(DAT_EP_HANDLE ep, const DAT_IB_ADDR_HANDLE *address);

/* post.c. The first two take the locks that they need. */
DAT_RETURN dapl_post_rdma(DAT_EP_HANDLE handle, struct dapl_request *request,
                          const DAT_RMR_TRIPLET *remote, DAT_DTO_COOKIE cookie);
DAT_RETURN dapl_post(DAT_EP_HANDLE handle, struct dapl_request *request, DAT_DTO_COOKIE cookie);
/* These need the EP's lock, or in the first case the SRQ's. */
DAT_RETURN dapl_measure(struct dapl_request *request, int max_segments, uint32_t *length);
DAT_RETURN dapl_check_flags(DAT_COMPLETION_FLAGS flags, DAT_COMPLETION_FLAGS attribute);
bool dapl_request_has_room(const struct dapl_ep *ep);
DAT_RETURN dapl_post_error(int error);

DAPL_INLINE uint64_t dapl_queue_outstanding(const struct dapl_queue *queue)
{
    const uint64_t head = atomic_load_explicit(&queue->head, memory_order_acquire);
    return queue->tail - head;
}

/* Fills the next slot. It counts as posted once queue->tail is set to its end. */
DAPL_INLINE struct dapl_dto *dapl_queue_stage(struct dapl_queue *queue, enum dapl_op op,
                                              DAT_DTO_COOKIE cookie, uint32_t length,
                                              uint32_t flags)
{
    struct dapl_dto *dto = &queue->slots[queue->tail & queue->mask];
    dto->cookie = cookie;
    dto->end = queue->tail + 1;
    dto->length = length;
    dto->op = op;
    dto->flags = flags;
    return dto;
}

/* srq.c and watermark.c */
/* For an EP that is not on its SRQ's list: whether none that is has the same receive EVD. */
bool dapl_srq_is_alone_on_evd(const struct dapl_ep *ep);
void dapl_srq_give_back(struct dapl_srq *srq, struct dapl_dto *dto); /* takes the SRQ's lock */
void dapl_watermark_check(struct dapl_ep *ep, int64_t held);         /* under any lock */
void dapl_watermark_rewatch(struct dapl_ep *ep);

static inline void dapl_event_extend(DAT_EVENT *event, const DAT_IB_EXTENSION_EVENT_DATA *extension)
{
    _Static_assert(sizeof(*extension) <= sizeof(event->event_extension_data),
                   "it is laid over them");
    memcpy(event->event_extension_data, extension, sizeof(*extension));
}

/* counters.c; no lock is held. */
DAT_RETURN dapl_counters_query(DAT_HANDLE handle, int counter, DAT_UINT64 *values, bool reset);
DAT_RETURN dapl_counters_print(DAT_HANDLE handle, int counter, bool reset);

#endif
