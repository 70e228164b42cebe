/*
 * The IA's lock keeps the lists still. The data path's locks are never taken: their holder may be
 * stuck, and taking one costs the thread that uses it its short path. So counts may be a moment
 * stale. If the IA's lock is stuck too, only the objects themselves are read, whose memory is
 * never returned, and nothing else that they point to.
 */
#include "dapl/inspect/snapshot.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "dapl/listen/sp.h"

#define READS_WITHOUT_LOCKS __attribute__((no_sanitize("thread")))
#define PUT_TEXT(field, text) put_text(field, sizeof(field), text)

enum { FIRST_CAPACITY = 64 * 1024, LONGEST_LIST = 1 << 22 };

struct look {
    struct dapl_snapshot *snapshot;
    struct dapl_ia *ia;
    bool is_locked;
    uint64_t now;
};

static void append(struct dapl_snapshot *snapshot, const void *record, size_t size)
{
    if (snapshot->size + size > snapshot->capacity && !snapshot->out_of_memory) {
        const size_t capacity = snapshot->bytes ? 2 * snapshot->capacity : FIRST_CAPACITY;
        void *bytes =
            snapshot->bytes
                ? mremap(snapshot->bytes, snapshot->capacity, capacity, MREMAP_MAYMOVE)
                : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        snapshot->out_of_memory = bytes == MAP_FAILED;
        if (bytes != MAP_FAILED) {
            snapshot->bytes = bytes;
            snapshot->capacity = capacity;
        }
    }
    if (snapshot->out_of_memory)
        return;
    memcpy(snapshot->bytes + snapshot->size, record, size);
    snapshot->size += size;
}

void dapl_snapshot_free(struct dapl_snapshot *snapshot)
{
    if (snapshot->bytes)
        munmap(snapshot->bytes, snapshot->capacity);
}

/* An initialiser need not clear the padding, which would then carry off what was on the stack. */
#define NEW_RECORD(type, name, its_kind)                                                           \
    struct type name;                                                                              \
    memset(&(name), 0, sizeof(name));                                                              \
    (name).kind = its_kind

static void put_text(char *field, size_t size, const char *text)
{
    if (text)
        memcpy(field, text, strnlen(text, size - 1));
}

READS_WITHOUT_LOCKS static void add_evd(const struct look *look, struct dapl_object *object)
{
    const struct dapl_evd *evd = (const struct dapl_evd *)object;
    if (evd->discards)
        return;
    NEW_RECORD(dapl_evd_record, record, DAPL_RECORD_EVD);
    record.handle = (uintptr_t)evd;
    record.streams = evd->flags;
    record.length = evd->length;
    record.queued = evd->count;
    record.dequeued = evd->counters[DCNT_EVD_DEQUEUE_FOUND] + evd->polled + evd->popped;
    record.found_empty = evd->counters[DCNT_EVD_DEQUEUE_NOT_FOUND] + evd->missed + evd->found_empty;
    record.waits = evd->counters[DCNT_EVD_WAIT];
    record.has_waiter = evd->waiter != DAPL_NO_WAITER;
    record.has_cno = evd->cno != NULL;
    record.is_reaped = evd->watched;
    record.overflowed = evd->overflowed;
    append(look->snapshot, &record, sizeof(record));
}

READS_WITHOUT_LOCKS static void add_listener(const struct look *look, struct dapl_object *object)
{
    const struct dapl_sp *sp = (const struct dapl_sp *)object;
    NEW_RECORD(dapl_listener_record, record, DAPL_RECORD_LISTENER);
    PUT_TEXT(record.type, sp->kind == DAPL_KIND_PSP   ? "PSP"
                          : sp->kind == DAPL_KIND_RSP ? "RSP"
                                                      : "CSP");
    record.handle = (uintptr_t)sp;
    record.qualifier = sp->view.qualifier;
    record.evd = (uintptr_t)sp->evd;
    record.backlog = (uint32_t)sp->view.backlog;
    record.unanswered = (uint32_t)sp->request_count;
    append(look->snapshot, &record, sizeof(record));
}

READS_WITHOUT_LOCKS static void add_srq(const struct look *look, struct dapl_object *object)
{
    const struct dapl_srq *srq = (const struct dapl_srq *)object;
    NEW_RECORD(dapl_srq_record, record, DAPL_RECORD_SRQ);
    record.handle = (uintptr_t)srq;
    record.depth = (uint32_t)srq->depth;
    record.receives = (uint32_t)srq->available;
    append(look->snapshot, &record, sizeof(record));
}

static enum dapl_ep_phase phase_of(enum dapl_ep_state state)
{
    switch (dapl_ep_public_state(state)) {
    case DAT_EP_STATE_ACTIVE_CONNECTION_PENDING:
    case DAT_EP_STATE_COMPLETION_PENDING:
        return DAPL_PHASE_CONNECTING;
    case DAT_EP_STATE_CONNECTED:
        return DAPL_PHASE_CONNECTED;
    case DAT_EP_STATE_DISCONNECT_PENDING:
        return DAPL_PHASE_CLOSING;
    case DAT_EP_STATE_DISCONNECTED:
        return DAPL_PHASE_ENDED;
    default:
        return DAPL_PHASE_IDLE;
    }
}

READS_WITHOUT_LOCKS static void note_traffic(struct dapl_ep_record *record,
                                             const struct dapl_ep *ep)
{
    /* Each of these counters is followed by that of its bytes. */
    static const struct {
        DAT_EP_COUNTERS counter;
        enum dapl_traffic_kind kind;
    } parts[] = {
        {DCNT_EP_POST_SEND, DAPL_TRAFFIC_SENDS},
        {DCNT_EP_POST_SEND_UD, DAPL_TRAFFIC_SENDS},
        {DCNT_EP_POST_WRITE, DAPL_TRAFFIC_WRITES},
        {DCNT_EP_POST_WRITE_IMM, DAPL_TRAFFIC_WRITES},
        {DCNT_EP_POST_READ, DAPL_TRAFFIC_READS},
        {DCNT_EP_RECV, DAPL_TRAFFIC_ARRIVALS},
        {DCNT_EP_RECV_UD, DAPL_TRAFFIC_ARRIVALS},
        {DCNT_EP_RECV_IMM, DAPL_TRAFFIC_ARRIVALS},
        {DCNT_EP_RECV_RDMA_IMM, DAPL_TRAFFIC_ARRIVALS},
    };
    for (size_t i = 0; i < DAPL_COUNT_OF(parts); i++) {
        record->traffic[parts[i].kind].count += ep->counters[parts[i].counter];
        record->traffic[parts[i].kind].bytes += ep->counters[parts[i].counter + 1];
    }
    record->traffic[DAPL_TRAFFIC_ARRIVALS].count += ep->receives.arrivals;
    record->traffic[DAPL_TRAFFIC_ARRIVALS].bytes += ep->receives.arrived_bytes;
    const uint64_t atomics =
        ep->counters[DCNT_EP_POST_FETCH_ADD] + ep->counters[DCNT_EP_POST_CMP_SWAP];
    record->traffic[DAPL_TRAFFIC_ATOMICS] = (struct dapl_traffic){atomics, 8 * atomics};
}

struct span {
    uint64_t head, tail;
};

/* The head is read first, so it cannot pass the tail; but the tail may have run far ahead. */
READS_WITHOUT_LOCKS static struct span outstanding(const struct dapl_queue *queue)
{
    const uint64_t head = atomic_load_explicit(&queue->head, memory_order_acquire);
    const uint64_t tail = DAPL_MAX(head, queue->tail);
    return (struct span){tail - DAPL_MIN(tail - head, queue->mask + 1), tail};
}

static const char *op_name(enum dapl_op op)
{
    switch (op) {
    case DAPL_OP_WRITE:
    case DAPL_OP_WRITE_IMMEDIATE:
        return "RDMA write";
    case DAPL_OP_READ:
        return "RDMA read";
    case DAPL_OP_FETCH_ADD:
    case DAPL_OP_COMPARE_SWAP:
        return "atomic";
    case DAPL_OP_BIND:
        return "bind";
    default:
        return "send";
    }
}

/*
 * Counts the consumer's requests, and describes the oldest that ought to complete. A suppressed
 * send before it may be what holds it up. Returns its place in the queue, or 0.
 */
READS_WITHOUT_LOCKS static uint64_t note_requests(struct dapl_ep_record *record,
                                                  const struct dapl_queue *queue,
                                                  const struct dapl_qp_description *qp)
{
    const struct span span = outstanding(queue);
    uint64_t oldest = 0;
    record->requests = 0;
    for (uint64_t place = span.head; place != span.tail; place++) {
        const struct dapl_dto *dto = &queue->slots[place & queue->mask];
        if (dto->flags & DAPL_DTO_MARKER)
            continue;
        record->requests++;
        const bool is_silent = !qp->knows_progress && (dto->flags & DAPL_DTO_UNREPORTED);
        const bool is_finished = qp->knows_progress && span.tail - place > qp->requests_in_flight;
        record->silent_requests += is_silent;
        if (oldest || is_finished)
            continue;
        record->oldest_needs_receive |= dto->op == DAPL_OP_SEND ||
                                        dto->op == DAPL_OP_SEND_INVALIDATE ||
                                        dto->op == DAPL_OP_WRITE_IMMEDIATE;
        if (is_silent)
            continue;
        oldest = place + 1;
        PUT_TEXT(record->oldest, op_name(dto->op));
        record->oldest_length = dto->length;
        record->oldest_is_unfinished = qp->knows_progress;
    }
    return oldest;
}

/* The data path reads no clock, so a movement is dated by the look that first sees it. */
READS_WITHOUT_LOCKS static void note_stillness(struct dapl_ep_record *record, struct dapl_ep *ep,
                                               uint64_t oldest, uint64_t now)
{
    uint64_t activity = oldest + ep->receives.tail;
    for (int kind = 0; kind < DAPL_TRAFFIC_KINDS; kind++)
        activity += record->traffic[kind].count;
    if (activity != ep->last_seen.activity || !ep->last_seen.time) {
        ep->last_seen.activity = activity;
        ep->last_seen.time = now;
    }
    const uint64_t changed =
        ep->transitions ? ep->history[(ep->transitions - 1) % DAPL_EP_HISTORY].time : 0;
    record->still_for_is_exact = changed && (activity == 0 || changed >= ep->last_seen.time);
    record->still_for = now - (record->still_for_is_exact ? changed : ep->last_seen.time);
}

static void add_counters(const struct look *look, const struct dapl_qp_description *qp)
{
    for (size_t i = 0; i < DAPL_COUNT_OF(qp->counters) && qp->counters[i].name; i++) {
        NEW_RECORD(dapl_counter_record, record, DAPL_RECORD_COUNTER);
        PUT_TEXT(record.name, qp->counters[i].name);
        record.value = qp->counters[i].value;
        append(look->snapshot, &record, sizeof(record));
    }
}

READS_WITHOUT_LOCKS static void add_history(const struct look *look, const struct dapl_ep *ep)
{
    const uint64_t end = ep->transitions;
    for (uint64_t i = end - DAPL_MIN(end, DAPL_EP_HISTORY); i < end; i++) {
        const struct dapl_ep_transition step = ep->history[i % DAPL_EP_HISTORY];
        NEW_RECORD(dapl_transition_record, record, DAPL_RECORD_TRANSITION);
        record.age = look->now - DAPL_MIN(look->now, step.time);
        PUT_TEXT(record.from, dapl_ep_state_name(step.from));
        PUT_TEXT(record.to, dapl_ep_state_name(step.to));
        PUT_TEXT(record.input, dapl_ep_input_name(step.input));
        PUT_TEXT(record.why, step.why);
        append(look->snapshot, &record, sizeof(record));
    }
}

READS_WITHOUT_LOCKS static void note_connection(struct dapl_ep_record *record,
                                                const struct dapl_ep *ep)
{
    const enum dapl_ep_state state = ep->state;
    const struct dapl_evd *evd = ep->connect_evd;
    PUT_TEXT(record->state, dapl_ep_state_name(state));
    record->phase = phase_of(state);
    record->datagram = ep->view.datagram;
    if (record->phase == DAPL_PHASE_ENDED) {
        PUT_TEXT(record->end, dapl_ep_cause_name(ep->cause));
        record->ended_in_order = ep->cause == DAT_CONNECTION_EVENT_DISCONNECTED;
        record->end_is_untaken = evd && evd->first < ep->end_event;
    }
    if (ep->peer.host.any.sa_family) {
        PUT_TEXT(record->peer, dapl_address_format(&ep->peer.host).text);
        record->peer_qualifier = ep->peer.qualifier;
    }
}

READS_WITHOUT_LOCKS static void add_endpoint(const struct look *look, struct dapl_object *object)
{
    struct dapl_ep *ep = (struct dapl_ep *)object;
    NEW_RECORD(dapl_ep_record, record, DAPL_RECORD_EP);
    record.handle = (uintptr_t)ep;
    record.number = ep->view.number;
    record.request_evd = (uintptr_t)ep->request_evd;
    record.receive_evd = (uintptr_t)ep->receive_evd;
    record.connect_evd = (uintptr_t)ep->connect_evd;
    record.srq = (uintptr_t)ep->srq;
    const struct span requests = outstanding(&ep->requests), receives = outstanding(&ep->receives);
    record.requests = (uint32_t)(requests.tail - requests.head);
    record.receives = (uint32_t)(receives.tail - receives.head);
    note_connection(&record, ep);
    note_traffic(&record, ep);

    struct dapl_qp_description qp = {0};
    if (look->is_locked && ep->view.qp)
        dapl_tp_qp_describe(ep->view.qp, &qp);
    PUT_TEXT(record.path, qp.path);
    record.qp_number = qp.number;
    record.peer_qp_number = qp.peer_number;
    record.peer_pid = qp.peer_pid;
    record.send_waits = qp.send_waits;
    record.message_waits = qp.message_waits;
    if (look->is_locked)
        note_stillness(&record, ep, note_requests(&record, &ep->requests, &qp), look->now);

    append(look->snapshot, &record, sizeof(record));
    add_history(look, ep);
    add_counters(look, &qp);
}

/* Without the lock, a link may lead to a freed object or into another list; the walk ends there. */
READS_WITHOUT_LOCKS static void add_each(const struct look *look, enum dapl_kind kind,
                                         void (*add)(const struct look *, struct dapl_object *))
{
    const struct dapl_list *head = &look->ia->objects[kind];
    struct dapl_list *link = head->next;
    for (int i = 0; link && link != head && i < LONGEST_LIST; i++) {
        struct dapl_object *object = dapl_container_of(link, struct dapl_object, link);
        if (!look->is_locked && (!dapl_object_is(object, kind) || object->ia != look->ia))
            break;
        add(look, object);
        link = *(struct dapl_list *volatile *)&link->next;
    }
}

READS_WITHOUT_LOCKS static void add_ia(const struct look *look)
{
    const struct dapl_ia *ia = look->ia;
    NEW_RECORD(dapl_ia_record, record, DAPL_RECORD_IA);
    record.lock_is_stuck = !look->is_locked;
    record.cut_off = ia->cut_off;
    record.closing = ia->closing;
    PUT_TEXT(record.name, ia->name);
    PUT_TEXT(record.provider, dapl_cm_name);
    PUT_TEXT(record.device, ia->attr.adapter_name);
    PUT_TEXT(record.address, dapl_address_format(&ia->address).text);
    append(look->snapshot, &record, sizeof(record));
}

void dapl_snapshot_add(struct dapl_snapshot *snapshot, struct dapl_ia *ia, uint64_t deadline)
{
    struct look look = {snapshot, ia, dapl_ia_lock_until(ia, deadline), 0};
    look.now = dapl_now();
    add_ia(&look);
    add_each(&look, DAPL_KIND_EVD, add_evd);
    add_each(&look, DAPL_KIND_PSP, add_listener);
    add_each(&look, DAPL_KIND_RSP, add_listener);
    add_each(&look, DAPL_KIND_CSP, add_listener);
    add_each(&look, DAPL_KIND_SRQ, add_srq);
    add_each(&look, DAPL_KIND_EP, add_endpoint);
    if (look.is_locked)
        dapl_ia_unlock(ia);
}
