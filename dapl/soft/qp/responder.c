#include "dapl/soft/qp/responder.h"

#include "dapl/soft/qp/receives.h"

/* The connection breaks once the earlier reads have been answered. */
static void fault(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status, uint32_t request)
{
    qp->in.intake = SOFT_FAULTED;
    qp->in.fault = status;
    qp->in.faulty_request = request;
    qp->in.head.type = 0;
    if (qp->arrival.sink == &qp->in.request)
        qp->arrival.sink = NULL;
}

static void refuse(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    fault(qp, status, qp->in.executed);
}

static void complete_receive(struct dapl_qp *qp)
{
    struct soft_work *receive = qp->in.receive;
    qp->in.receive = NULL;
    soft_qp_complete(qp, qp->receive_cq, receive);
}

static void fail_receive(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    qp->in.receive->status = status;
    complete_receive(qp);
    refuse(qp, DAT_DTO_ERR_REMOTE_RESPONDER);
}

void soft_responder_lose_sink(struct dapl_qp *qp)
{
    if (qp->in.head.type == SOFT_SEND)
        fail_receive(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    else
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
}

static struct soft_response *add_response(struct soft_responder *in)
{
    struct soft_response *response =
        &in->responses[(in->first_response + in->response_count++) % SOFT_READS_MAX];
    *response = (struct soft_response){.number = in->executed};
    return response;
}

static void execute_atomic(struct dapl_qp *qp)
{
    const struct soft_frame *head = &qp->in.head;
    if (!soft_key_find(&qp->keys, head->key, head->address, sizeof(uint64_t),
                       DAT_IB_MEM_PRIV_REMOTE_ATOMIC)) {
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
        return;
    }
    if (head->address % sizeof(uint64_t)) {
        refuse(qp, DAT_DTO_ERR_REMOTE_RESPONDER);
        return;
    }
    _Atomic uint64_t *word = soft_pointer(head->address);
    struct soft_response *response = add_response(&qp->in);
    response->source = (DAT_LMR_TRIPLET){(uintptr_t)&response->original, sizeof(uint64_t), 0};
    response->original = qp->in.operands[0];
    if (head->type == SOFT_FETCH_ADD)
        response->original = atomic_fetch_add(word, qp->in.operands[0]);
    else
        atomic_compare_exchange_strong(word, &response->original, qp->in.operands[1]);
}

/* Only this QP can use the window, so nobody else has to be waited for. */
static void invalidate(struct dapl_qp *qp)
{
    struct soft_region *window = soft_key_find_window(&qp->keys, qp->in.head.key);
    if (window)
        atomic_store(&window->key, 0);
    soft_qp_revoke(qp, qp->in.head.key);
    qp->in.receive->arrival = DAPL_ARRIVED_INVALIDATING;
    qp->in.receive->value = qp->in.head.key;
}

void soft_responder_end(struct dapl_qp *qp)
{
    struct soft_responder *in = &qp->in;
    if (in->receive) {
        in->receive->received = in->head.total;
        in->receive->solicited = in->head.flags & SOFT_SOLICITED;
        if (in->head.type == SOFT_WRITE) {
            in->receive->arrival = DAPL_ARRIVED_IMMEDIATE;
            in->receive->value = in->head.value;
        } else if (in->head.flags & SOFT_INVALIDATE) {
            invalidate(qp);
        }
        complete_receive(qp);
    } else if (in->head.type == SOFT_FETCH_ADD || in->head.type == SOFT_COMPARE_SWAP) {
        execute_atomic(qp);
        if (in->intake == SOFT_FAULTED)
            return;
    }
    in->head.type = 0;
    in->executed++;
}

/* An empty transfer needs no key, as on InfiniBand. */
static bool may_access(struct dapl_qp *qp, const struct soft_frame *frame, uint32_t rights)
{
    if (!frame->total || soft_qp_expose(qp, frame->key, frame->address, frame->total, rights))
        return true;
    refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
    return false;
}

static void begin_send(struct dapl_qp *qp, const struct soft_frame *frame)
{
    struct soft_responder *in = &qp->in;
    const DAT_LMR_TRIPLET *first = &in->receive->first;
    struct soft_pieces pieces;
    in->request = (struct soft_span){soft_work_segments(in->receive), 0, frame->total,
                                     DAT_MEM_PRIV_LOCAL_WRITE_FLAG};
    if (!soft_span_map(&qp->keys, &in->request, frame->total, &pieces))
        fail_receive(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    else if ((frame->flags & SOFT_INVALIDATE) && !soft_key_find_window(&qp->keys, frame->key))
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
    else /* in case another region's grant has pushed out this one's */
        soft_qp_expose(qp, first->lmr_context, first->virtual_address, 0, in->request.rights);
}

/* Sets in->request to where the payload goes, unless the request is refused. */
static void begin_request(struct dapl_qp *qp, const struct soft_frame *frame)
{
    struct soft_responder *in = &qp->in;
    in->head = *frame;
    in->target = (DAT_LMR_TRIPLET){frame->address, frame->total, frame->key};
    in->request = (struct soft_span){0};
    if (frame->type == SOFT_SEND && frame->total > in->receive->dto->length) {
        fail_receive(qp, DAT_DTO_ERR_LOCAL_LENGTH);
    } else if ((frame->flags & SOFT_PLACED) && !frame->size) {
        return;
    } else if (frame->type == SOFT_SEND) {
        begin_send(qp, frame);
    } else if (frame->type == SOFT_WRITE) {
        in->request =
            (struct soft_span){&in->target, 0, frame->total, DAT_MEM_PRIV_REMOTE_WRITE_FLAG};
        may_access(qp, frame, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    } else if (frame->type != SOFT_READ) {
        in->target = (DAT_LMR_TRIPLET){(uintptr_t)in->operands, sizeof(in->operands), 0};
        in->request = (struct soft_span){&in->target, 0, sizeof(in->operands), 0};
    } else if (may_access(qp, frame, DAT_MEM_PRIV_REMOTE_READ_FLAG)) {
        struct soft_response *response = add_response(in);
        response->source = in->target;
        response->rights = DAT_MEM_PRIV_REMOTE_READ_FLAG;
    }
    if (frame->flags & SOFT_PLACED) {
        in->request.offset = frame->total - frame->size;
        in->prompt_acks += !in->prompt_acks; /* the peer's next direct copy waits for it */
    }
}

static bool may_be_placed(const struct dapl_qp *qp, const struct soft_frame *frame)
{
    return qp->shm && qp->shm->peer_thread && frame->type <= SOFT_WRITE &&
           !(frame->flags & SOFT_INVALIDATE) && frame->size <= frame->total &&
           (frame->size || soft_takes_receive(frame->type, frame->flags));
}

/* An ASK is answered like a request that was dropped. */
static void starve(struct dapl_qp *qp)
{
    qp->in.intake = SOFT_STARVED;
    qp->in.owes_wait = !soft_receives_ready(qp);
}

bool soft_responder_begin(struct dapl_qp *qp, const struct soft_frame *frame)
{
    struct soft_responder *in = &qp->in;
    if (in->intake == SOFT_RESUMING && (frame->flags & SOFT_RESTART))
        in->intake = SOFT_TAKING;
    if (in->intake != SOFT_TAKING)
        return true;
    if ((frame->type == SOFT_MORE) != (in->head.type != 0) ||
        ((frame->flags & SOFT_PLACED) && !may_be_placed(qp, frame)) ||
        (soft_wants_response(frame->type) && in->response_count == SOFT_READS_MAX)) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
        return true;
    }

    if (frame->type == SOFT_ASK) {
        starve(qp);
    } else if (soft_takes_receive(frame->type, frame->flags) &&
               !(in->receive = soft_receive_take(qp))) {
        if (soft_responder_may_defer(qp))
            return false;
        starve(qp);
    } else if (frame->type != SOFT_MORE) {
        begin_request(qp, frame);
    }
    if (in->intake == SOFT_TAKING)
        qp->arrival.sink = &in->request;
    return true;
}

static void put_resume(struct dapl_qp *qp)
{
    struct soft_responder *in = &qp->in;
    const uint32_t ready = soft_receives_ready(qp);
    soft_receives_show(qp);
    in->owes_resume =
        ready && !soft_qp_put_header(qp, (struct soft_frame){.type = SOFT_RESUME, .value = ready});
    if (ready && !in->owes_resume)
        in->intake = SOFT_RESUMING;
    in->owes_wait =
        in->owes_wait && !ready && !soft_qp_put_header(qp, (struct soft_frame){.type = SOFT_WAIT});
}

uint32_t soft_responder_step(struct dapl_qp *qp)
{
    struct soft_responder *in = &qp->in;
    if (unlikely(in->intake == SOFT_STARVED))
        put_resume(qp);
    if (!in->response_count)
        return 0;
    struct soft_response *response = &in->responses[in->first_response];
    const struct soft_span span = {&response->source, response->offset,
                                   response->source.segment_length, response->rights};
    struct soft_frame frame = {.type = SOFT_RESPONSE,
                               .size = DAPL_MIN(span.total - span.offset, SOFT_FRAME_MAX)};
    struct soft_pieces payload;
    if (!soft_span_map(&qp->keys, &span, frame.size, &payload)) {
        fault(qp, DAT_DTO_ERR_REMOTE_ACCESS, response->number);
        in->response_count = 0;
        return 0;
    }
    if (!soft_qp_put(qp, &frame, &payload))
        return 0;
    response->offset += frame.size;
    if (response->offset == span.total) {
        in->first_response = (in->first_response + 1) % SOFT_READS_MAX;
        in->response_count--;
    }
    return SOFT_FRAME_COST + frame.size;
}
