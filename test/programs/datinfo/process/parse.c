/* Arranges a library's records, trusting none of them, and compares two looks at a process. */
#include <stdlib.h>
#include <string.h>

#include "test/programs/datinfo/process/process.h"

#define CLEAN(field) make_printable(field, sizeof(field))
#define APPEND(array, count) ((array) = grow(array, count, sizeof(*(array))), &(array)[(count)++])

static const size_t record_sizes[DAPL_RECORD_KINDS] = {
    [DAPL_RECORD_IA] = sizeof(struct dapl_ia_record),
    [DAPL_RECORD_EVD] = sizeof(struct dapl_evd_record),
    [DAPL_RECORD_LISTENER] = sizeof(struct dapl_listener_record),
    [DAPL_RECORD_SRQ] = sizeof(struct dapl_srq_record),
    [DAPL_RECORD_EP] = sizeof(struct dapl_ep_record),
    [DAPL_RECORD_TRANSITION] = sizeof(struct dapl_transition_record),
    [DAPL_RECORD_COUNTER] = sizeof(struct dapl_counter_record),
};

/* In this order, the records of one kind that belong to one object lie side by side. */
static bool may_follow(uint32_t kind, uint32_t previous)
{
    if (previous == DAPL_RECORD_KINDS || kind == DAPL_RECORD_IA)
        return kind == DAPL_RECORD_IA;
    if (kind > DAPL_RECORD_EP && previous < DAPL_RECORD_EP)
        return false;
    return kind >= previous || kind == DAPL_RECORD_EP;
}

static void add_ia(struct process *process, struct dapl_ia_record *record)
{
    CLEAN(record->name);
    CLEAN(record->provider);
    CLEAN(record->device);
    CLEAN(record->address);
    const struct open_ia ia = {.record = record, .number = process->ia_count + 1};
    *APPEND(process->ias, process->ia_count) = ia;
}

static void add_endpoint(struct open_ia *ia, struct dapl_ep_record *record)
{
    CLEAN(record->state);
    CLEAN(record->end);
    CLEAN(record->oldest);
    CLEAN(record->path);
    CLEAN(record->peer);
    *APPEND(ia->endpoints, ia->endpoint_count) = (struct endpoint){.record = record};
}

static void add_transition(struct endpoint *endpoint, struct dapl_transition_record *record)
{
    CLEAN(record->from);
    CLEAN(record->to);
    CLEAN(record->input);
    CLEAN(record->why);
    if (endpoint->transition_count++ == 0)
        endpoint->transitions = record;
}

static void add_counter(struct endpoint *endpoint, struct dapl_counter_record *record)
{
    CLEAN(record->name);
    for (char *c = record->name; *c; c++) /* it becomes a key in JSON */
        *c = *c == '"' || *c == '\\' || (unsigned char)*c > '~' ? '?' : *c;
    if (endpoint->counter_count++ == 0)
        endpoint->counters = record;
}

static void add_to_ia(struct open_ia *ia, uint32_t kind, void *record)
{
    if (kind == DAPL_RECORD_EVD) {
        const struct evd evd = {.record = record, .number = ia->evd_count + 1};
        *APPEND(ia->evds, ia->evd_count) = evd;
    } else if (kind == DAPL_RECORD_LISTENER) {
        CLEAN(((struct dapl_listener_record *)record)->type);
        *APPEND(ia->listeners, ia->listener_count) = (struct listener){.record = record};
    } else if (kind == DAPL_RECORD_SRQ) {
        if (ia->srq_count++ == 0)
            ia->srqs = record;
    } else if (kind == DAPL_RECORD_EP) {
        add_endpoint(ia, record);
    } else if (kind == DAPL_RECORD_TRANSITION) {
        add_transition(&ia->endpoints[ia->endpoint_count - 1], record);
    } else {
        add_counter(&ia->endpoints[ia->endpoint_count - 1], record);
    }
}

static void put(struct dapl_map *map, uint64_t handle, const void *value)
{
    if (handle && !dapl_map_put(map, handle, (void *)value))
        fail_with_errno("cannot allocate");
}

static void *get(const struct dapl_map *map, uint64_t handle)
{
    return handle ? dapl_map_get(map, handle) : NULL;
}

static const struct evd *link_queue(const struct dapl_map *evds, uint64_t handle,
                                    uint32_t outstanding, bool is_srq)
{
    struct evd *evd = get(evds, handle);
    if (evd) {
        evd->outstanding += outstanding;
        evd->serves_srq |= is_srq;
    }
    return evd;
}

static void link_objects(struct open_ia *ia)
{
    struct dapl_map evds = {0};
    for (size_t i = 0; i < ia->evd_count; i++)
        put(&evds, ia->evds[i].record->handle, &ia->evds[i]);
    for (size_t i = 0; i < ia->listener_count; i++)
        ia->listeners[i].evd = get(&evds, ia->listeners[i].record->evd);
    for (size_t i = 0; i < ia->endpoint_count; i++) {
        struct endpoint *endpoint = &ia->endpoints[i];
        const struct dapl_ep_record *ep = endpoint->record;
        endpoint->request_evd = link_queue(&evds, ep->request_evd, ep->requests, false);
        endpoint->receive_evd = link_queue(&evds, ep->receive_evd, ep->receives, ep->srq);
        endpoint->connect_evd = get(&evds, ep->connect_evd);
        for (size_t srq = 0; ep->srq && srq < ia->srq_count; srq++) {
            if (ia->srqs[srq].handle == ep->srq)
                endpoint->srq_number = srq + 1;
        }
    }
    dapl_map_clear(&evds);
}

bool process_parse(struct process *process, char *bytes, size_t size)
{
    *APPEND(process->answers, process->answer_count) = bytes;
    const size_t first = process->ia_count;
    uint32_t kind, previous = DAPL_RECORD_KINDS;
    for (size_t at = 0; at < size; at += record_sizes[kind], previous = kind) {
        if (size - at < sizeof(kind))
            return false;
        memcpy(&kind, bytes + at, sizeof(kind));
        if (kind >= DAPL_RECORD_KINDS || size - at < record_sizes[kind] ||
            !may_follow(kind, previous))
            return false;
        if (kind == DAPL_RECORD_IA)
            add_ia(process, (void *)(bytes + at));
        else
            add_to_ia(&process->ias[process->ia_count - 1], kind, bytes + at);
    }
    for (size_t i = first; i < process->ia_count; i++)
        link_objects(&process->ias[i]);
    return true;
}

/* A consumer may have reset the counter. */
static double rate(uint64_t now, uint64_t before, double seconds)
{
    return (double)(now >= before ? now - before : now) / seconds;
}

static void compare_endpoint(struct endpoint *endpoint, const struct dapl_ep_record *before,
                             double seconds)
{
    static const struct dapl_ep_record unborn;
    if (!before || before->number != endpoint->record->number)
        before = &unborn;
    for (int kind = 0; kind < DAPL_TRAFFIC_KINDS; kind++) {
        const struct dapl_traffic *now = &endpoint->record->traffic[kind];
        const bool inward = kind == DAPL_TRAFFIC_ARRIVALS || kind == DAPL_TRAFFIC_READS;
        struct rate *sum = inward ? &endpoint->in : &endpoint->out;
        sum->operations += rate(now->count, before->traffic[kind].count, seconds);
        sum->bytes += rate(now->bytes, before->traffic[kind].bytes, seconds);
    }
}

void process_compare(struct process *process, const struct process *before)
{
    const double seconds = process->time - before->time;
    struct dapl_map evds = {0}, listeners = {0}, endpoints = {0};
    for (size_t n = 0; n < before->ia_count; n++) {
        const struct open_ia *ia = &before->ias[n];
        for (size_t i = 0; i < ia->evd_count; i++)
            put(&evds, ia->evds[i].record->handle, ia->evds[i].record);
        for (size_t i = 0; i < ia->listener_count; i++)
            put(&listeners, ia->listeners[i].record->handle, ia->listeners[i].record);
        for (size_t i = 0; i < ia->endpoint_count; i++)
            put(&endpoints, ia->endpoints[i].record->handle, ia->endpoints[i].record);
    }
    for (size_t n = 0; n < process->ia_count && before->status == PROCESS_ANSWERED; n++) {
        const struct open_ia *ia = &process->ias[n];
        for (size_t i = 0; i < ia->evd_count; i++) {
            struct evd *evd = &ia->evds[i];
            const struct dapl_evd_record *now = evd->record, *old = get(&evds, now->handle);
            evd->is_polled =
                old && (now->found_empty != old->found_empty || now->waits != old->waits);
            evd->dequeue_rate = old ? rate(now->dequeued, old->dequeued, seconds) : 0;
        }
        for (size_t i = 0; i < ia->listener_count; i++) {
            const struct dapl_listener_record *old =
                get(&listeners, ia->listeners[i].record->handle);
            ia->listeners[i].was_unanswered = old && old->unanswered;
        }
        for (size_t i = 0; i < ia->endpoint_count; i++)
            compare_endpoint(&ia->endpoints[i], get(&endpoints, ia->endpoints[i].record->handle),
                             seconds);
    }
    dapl_map_clear(&evds);
    dapl_map_clear(&listeners);
    dapl_map_clear(&endpoints);
}

void process_free(struct process *process)
{
    for (size_t i = 0; i < process->ia_count; i++) {
        free(process->ias[i].evds);
        free(process->ias[i].listeners);
        free(process->ias[i].endpoints);
    }
    for (size_t i = 0; i < process->answer_count; i++)
        free(process->answers[i]);
    for (size_t i = 0; i < process->finding_count; i++)
        free(process->findings[i].text);
    free(process->ias);
    free(process->answers);
    free(process->findings);
}
