/* One thread of a worker: a listener, one EVD for everything, and a few connections at a time. */
#include "test/chaos/chaos.h"

#include <inttypes.h>
#include <unistd.h>

enum { CLIENTS = 3, SLOTS = 12, IS_RECEIVE = 1 << 8 };

/* Each area has room for every step. Own steps use the first two, the peer's the others. */
enum area { SOURCES, FETCHED, INCOMING, OFFERED, AREAS };

/* The private data of a request and of an accept. */
struct greeting {
    uint64_t connection, address;
    DAT_RMR_CONTEXT context;
};

struct slot {
    DAT_EP_HANDLE ep;
    struct region memory;
    struct windows windows;
    struct conversation {
        bool active, ended, freed, awaits_marker;
        uint64_t number;
        enum side side;
        double began;
        struct script mine, theirs;
        struct greeting peer;
        struct account account;
        int events, requests_done, receives_posted, receives_done, received;
    } now;
};

struct lane {
    struct node *node;
    struct lane_page *page;
    DAT_EVD_HANDLE evd;
    struct pool pool;
    uint64_t random;
    struct slot slots[SLOTS];
};

#define VIOLATION(slot, format, ...)                                                               \
    FAIL("connection %" PRIu64 ", %s: " format, (slot)->now.number,                                \
         (slot)->now.side == CLIENT ? "client" : "server", ##__VA_ARGS__)

static size_t offset_of(enum area area, int step)
{
    return ((size_t)area * OPERATIONS + step) * LARGEST;
}

static unsigned char *bytes_of(const struct slot *slot, enum area area, int step)
{
    return slot->memory.bytes + offset_of(area, step);
}

static DAT_DTO_COOKIE cookie_for(const struct lane *lane, const struct slot *slot, int what)
{
    return COOKIE(slot->now.number << 24 | (uint64_t)(slot - lane->slots) << 16 | what);
}

static int step_of_send(const struct script *script, int send)
{
    int step = 0;
    while (script->steps[step].operation != SEND || send-- > 0)
        step++;
    return step;
}

static void post_receives_up_to(struct lane *lane, struct slot *slot, int count)
{
    if (slot->now.mine.uses_srq)
        return;
    for (struct conversation *c = &slot->now; c->receives_posted < count; c->receives_posted++) {
        int step = step_of_send(&c->theirs, c->receives_posted);
        OK(dat_ep_post_recv(slot->ep, 1, LOCAL(slot->memory, offset_of(INCOMING, step), LARGEST),
                            cookie_for(lane, slot, IS_RECEIVE | c->receives_posted), 0));
    }
}

static DAT_RETURN post_step(struct lane *lane, struct slot *slot, int index)
{
    const struct conversation *c = &slot->now;
    const struct step *step = &c->mine.steps[index];
    const bool reads = step->operation == READ;
    DAT_LMR_TRIPLET *near =
        LOCAL(slot->memory, offset_of(reads ? FETCHED : SOURCES, index), step->size);
    const DAT_RMR_TRIPLET far = {c->peer.address + offset_of(reads ? OFFERED : INCOMING, index),
                                 step->size, c->peer.context};
    const DAT_DTO_COOKIE cookie = cookie_for(lane, slot, index);
    const DAT_COMPLETION_FLAGS flags = step->suppressed ? DAT_COMPLETION_SUPPRESS_FLAG : 0;
    switch (step->operation) {
    case SEND:
        return dat_ep_post_send(slot->ep, 1, near, cookie, flags);
    case WRITE:
        return dat_ep_post_rdma_write(slot->ep, 1, near, cookie, &far, flags);
    case READ:
        return dat_ep_post_rdma_read(slot->ep, 1, near, cookie, &far, flags);
    default:
        return windows_bind(&slot->windows, step->operation, &slot->memory, slot->ep, cookie,
                            flags);
    }
}

static void create_endpoint(struct lane *lane, struct slot *slot)
{
    const struct node *node = lane->node;
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_recv_dtos = attr.max_request_dtos = OPERATIONS;
    if (slot->now.mine.uses_srq)
        OK(dat_ep_create_with_srq(node->ia, node->pz, lane->evd, lane->evd, lane->evd,
                                  lane->pool.srq, &attr, &slot->ep));
    else
        OK(dat_ep_create(node->ia, node->pz, lane->evd, lane->evd, lane->evd, &attr, &slot->ep));
}

static void begin(struct lane *lane, struct slot *slot, uint64_t number, enum side side)
{
    /* Nothing of the last connection may have landed since it ended. */
    struct conversation *c = &slot->now;
    for (int i = 0; i < c->theirs.count; i++)
        expect_zeros(bytes_of(slot, INCOMING, i), c->theirs.steps[i].size);
    for (int i = 0; i < c->mine.count; i++)
        expect_zeros(bytes_of(slot, FETCHED, i), c->mine.steps[i].size);

    *c = (struct conversation){.active = true,
                               .number = number,
                               .side = side,
                               .began = seconds_now(),
                               .mine = script_for(number, side),
                               .theirs = script_for(number, !side)};
    lane->page->busy++;
    for (int i = 0; i < c->mine.count; i++)
        pattern_fill(bytes_of(slot, SOURCES, i), c->mine.steps[i].size, c->mine.steps[i].seed);
    for (int i = 0; i < c->theirs.count; i++)
        if (c->theirs.steps[i].operation == READ)
            pattern_fill(bytes_of(slot, OFFERED, i), c->theirs.steps[i].size,
                         c->theirs.steps[i].seed);

    if (slot->ep && c->mine.uses_srq != (ep_parameters(slot->ep).srq_handle != NULL)) {
        OK(dat_ep_free(slot->ep));
        slot->ep = NULL;
    }
    if (!slot->ep)
        create_endpoint(lane, slot);
    post_receives_up_to(lane, slot, c->mine.early_receives);
}

static void finish(struct lane *lane, struct slot *slot)
{
    struct conversation *c = &slot->now;
    for (int i = 0; i < c->theirs.count; i++) {
        const struct step *step = &c->theirs.steps[i];
        if (step->operation == WRITE &&
            has_pattern(bytes_of(slot, INCOMING, i), step->size, step->seed))
            c->account.arrived |= 1 << i;
        zero_fill(bytes_of(slot, INCOMING, i), step->size);
    }
    for (int i = 0; i < c->mine.count; i++)
        zero_fill(bytes_of(slot, FETCHED, i), c->mine.steps[i].size);
    windows_after_connection(&slot->windows, &c->mine, &c->account);
    ledger_file(c->number, c->side, c->account);

    if (!c->freed)
        OK(c->mine.recycles ? dat_ep_reset(slot->ep) : dat_ep_free(slot->ep));
    if (c->freed || !c->mine.recycles)
        slot->ep = NULL;
    c->active = false;
    lane->page->busy--;
}

static void close_as_scripted(struct lane *lane, struct slot *slot)
{
    struct conversation *c = &slot->now;
    c->account.closed_itself = true;
    c->account.was_graceful = c->mine.ending == CLOSE_GRACEFULLY;
    if (c->mine.ending != FREE_ENDPOINT) {
        OK(dat_ep_disconnect(slot->ep, c->account.was_graceful ? GRACEFUL : ABRUPT));
        return;
    }
    /* Events from before the free may still be queued. None may follow this marker. */
    OK(dat_ep_free(slot->ep));
    OK(post_software_event(lane->evd, slot - lane->slots));
    c->freed = c->awaits_marker = true;
}

static void advance(struct lane *lane, struct slot *slot)
{
    struct conversation *c = &slot->now;
    if (c->events++ == c->mine.ends_after && !c->ended && c->mine.ending != WAIT_FOR_PEER)
        close_as_scripted(lane, slot);
    if ((c->freed ? !c->awaits_marker : c->ended) && c->requests_done == c->account.posted &&
        c->receives_done == c->receives_posted)
        finish(lane, slot);
}

static struct greeting greeting_of(const struct slot *slot)
{
    return (struct greeting){slot->now.number, (uintptr_t)slot->memory.bytes,
                             slot->windows.context ? slot->windows.context
                                                   : slot->memory.rmr_context};
}

static void start_client(struct lane *lane, struct slot *slot)
{
    const struct worker_page *worker = &ledger->workers[random_next(&lane->random) % WORKERS];
    struct listener to = {.qualifier = worker->lanes[random_next(&lane->random) % LANES].qualifier};
    if (!to.qualifier)
        return;
    to.address = worker->address;
    begin(lane, slot, ledger_open_entry(), CLIENT);
    struct greeting greeting = greeting_of(slot);
    OK(connect_with(&(struct end){.ep = slot->ep}, &to, slot->now.mine.timeout, sizeof greeting,
                    &greeting));
    advance(lane, slot);
}

static void on_request(struct lane *lane, DAT_CR_HANDLE request)
{
    struct greeting peer;
    DAT_CR_PARAM parameters = request_parameters(request);
    CHECK(parameters.private_data_size >= (int)sizeof peer);
    memcpy(&peer, parameters.private_data, sizeof peer);
    ledger_note_request(peer.connection);

    struct slot *slot = lane->slots + CLIENTS;
    while (slot < lane->slots + SLOTS && slot->now.active)
        slot++;
    if (slot == lane->slots + SLOTS || script_for(peer.connection, SERVER).ending == REJECT) {
        OK(dat_cr_reject(request, 0, NULL));
        return;
    }
    begin(lane, slot, peer.connection, SERVER);
    slot->now.peer = peer;
    struct greeting greeting = greeting_of(slot);
    OK(dat_cr_accept(request, slot->ep, sizeof greeting, &greeting));
    advance(lane, slot);
}

static struct slot *slot_of_endpoint(struct lane *lane, DAT_EP_HANDLE ep)
{
    /* A freed handle may be in use again, but the events of its older use come first. */
    struct slot *found = NULL;
    for (struct slot *slot = lane->slots; slot < lane->slots + SLOTS; slot++) {
        const struct conversation *c = &slot->now;
        bool expects_events = c->active && (!c->freed || c->awaits_marker);
        if (expects_events && slot->ep == ep && (!found || c->began < found->now.began))
            found = slot;
    }
    return found;
}

static void check_message(struct slot *slot, const unsigned char *bytes, size_t length)
{
    struct conversation *c = &slot->now;
    if (c->ended || c->received == c->theirs.sends)
        VIOLATION(slot, "a message came after the last, or after the terminal event");
    int step = step_of_send(&c->theirs, c->received++);
    const struct step *sent = &c->theirs.steps[step];
    if (length != sent->size ||
        !has_pattern(bytes ? bytes : bytes_of(slot, INCOMING, step), sent->size, sent->seed))
        VIOLATION(slot, "message %d has the wrong bytes", c->received - 1);
    c->account.arrived |= 1 << step;
}

static void check_receive(struct slot *slot, int index, const DAT_DTO_COMPLETION_EVENT_DATA *dto)
{
    struct conversation *c = &slot->now;
    if (index != c->receives_done++ || c->receives_done > c->receives_posted)
        VIOLATION(slot, "receive %d completed twice or out of turn", index);
    if (dto->status != DAT_DTO_SUCCESS)
        return;
    if (index != c->received)
        VIOLATION(slot, "receive %d succeeded after one had failed", index);
    check_message(slot, NULL, dto->transfered_length);
}

static void check_success(struct slot *slot, int index)
{
    struct conversation *c = &slot->now;
    if (index != c->account.succeeded++)
        VIOLATION(slot, "request %d succeeded after one had failed", index);
    const struct step *step = &c->mine.steps[index];
    if (step->operation == READ &&
        !has_pattern(bytes_of(slot, FETCHED, index), step->size, step->seed))
        VIOLATION(slot, "read %d has the wrong bytes", index);
    ledger->bytes += step->operation <= READ ? step->size : 0;
}

static void check_request(struct slot *slot, int index, bool succeeded)
{
    struct conversation *c = &slot->now;
    /* A suppressed request that has no event has succeeded. */
    while (c->requests_done < index && c->mine.steps[c->requests_done].suppressed)
        check_success(slot, c->requests_done++);
    if (index != c->requests_done++ || c->requests_done > c->account.posted)
        VIOLATION(slot, "request %d completed twice or out of turn", index);
    if (succeeded && (c->ended || c->mine.steps[index].suppressed))
        VIOLATION(slot, "request %d had an event of success, suppressed or after the end", index);
    if (succeeded)
        check_success(slot, index);
}

static struct slot *slot_of_cookie(struct lane *lane, uint64_t cookie)
{
    CHECK((cookie >> 16 & 0xff) < SLOTS);
    struct slot *slot = &lane->slots[cookie >> 16 & 0xff];
    if (!slot->now.active || slot->now.number != cookie >> 24)
        FAIL("connection %" PRIu64 " had a completion after it was over", cookie >> 24);
    return slot;
}

static void on_pool_buffer(struct lane *lane, const DAT_DTO_COMPLETION_EVENT_DATA *dto)
{
    const int buffer = (int)(dto->user_cookie.as_64 & ~IS_FROM_POOL);
    struct slot *slot = slot_of_endpoint(lane, dto->ep_handle);
    CHECK(slot && slot->now.mine.uses_srq && buffer < lane->pool.buffers);
    if (dto->status == DAT_DTO_SUCCESS)
        check_message(slot, lane->pool.memory.bytes + (size_t)buffer * LARGEST,
                      dto->transfered_length);
    pool_supply(&lane->pool, buffer);
    advance(lane, slot);
}

static void on_completion(struct lane *lane, const DAT_DTO_COMPLETION_EVENT_DATA *dto)
{
    const uint64_t cookie = dto->user_cookie.as_64;
    struct slot *slot = slot_of_cookie(lane, cookie);
    EQUAL(dto->ep_handle, slot->ep);
    if (cookie & IS_RECEIVE)
        check_receive(slot, cookie & 0xff, dto);
    else
        check_request(slot, cookie & 0xff, dto->status == DAT_DTO_SUCCESS);
    advance(lane, slot);
}

static void on_bind(struct lane *lane, const DAT_RMR_BIND_COMPLETION_EVENT_DATA *bind)
{
    struct slot *slot = slot_of_cookie(lane, bind->user_cookie.as_64);
    check_request(slot, bind->user_cookie.as_64 & 0xff, bind->status == DAT_DTO_SUCCESS);
    advance(lane, slot);
}

static void on_established(struct lane *lane, struct slot *slot, const DAT_EVENT *event)
{
    struct conversation *c = &slot->now;
    if (c->account.established)
        VIOLATION(slot, "established twice");
    c->account.established = true;
    if (c->freed)
        return;
    if (c->side == CLIENT) {
        CHECK(CONNECTION(*event).private_data_size >= (int)sizeof c->peer);
        memcpy(&c->peer, CONNECTION(*event).private_data, sizeof c->peer);
        EQUAL(c->peer.connection, c->number);
    }
    post_receives_up_to(lane, slot, c->theirs.sends);
    while (!c->account.closed_itself && c->account.posted < c->mine.count)
        OK(post_step(lane, slot, c->account.posted++));
}

static void on_connection_event(struct lane *lane, const DAT_EVENT *event)
{
    struct slot *slot = slot_of_endpoint(lane, CONNECTION(*event).ep_handle);
    if (!slot)
        FAIL("%s for an endpoint that has no connection", event_name(event->event_number));
    struct conversation *c = &slot->now;
    if (c->ended)
        VIOLATION(slot, "%s after %s", event_name(event->event_number),
                  event_name(c->account.event));
    if (event->event_number == ESTABLISHED) {
        on_established(lane, slot, event);
    } else {
        CHECK(event->event_number > ESTABLISHED &&
              event->event_number <= DAT_CONNECTION_EVENT_UNREACHABLE);
        if (!c->freed)
            expect_state(&(struct end){.ep = slot->ep}, DAT_EP_STATE_DISCONNECTED);
        c->ended = true;
        c->account.event = event->event_number;
    }
    advance(lane, slot);
}

static void dispatch(struct lane *lane, const DAT_EVENT *event)
{
    if (event->event_number == DAT_CONNECTION_REQUEST_EVENT) {
        on_request(lane, ARRIVAL(*event).cr_handle);
    } else if (event->event_number == DAT_DTO_COMPLETION_EVENT) {
        (DTO(*event).user_cookie.as_64 & IS_FROM_POOL ? on_pool_buffer
                                                      : on_completion)(lane, &DTO(*event));
    } else if (event->event_number == DAT_RMR_BIND_COMPLETION_EVENT) {
        on_bind(lane, &BIND(*event));
    } else if (event->event_number == DAT_SOFTWARE_EVENT) {
        struct slot *slot = &lane->slots[(uintptr_t)event->event_data.software_event_data.pointer];
        slot->now.awaits_marker = false;
        advance(lane, slot);
    } else {
        on_connection_event(lane, event);
    }
}

static void check_for_hangs(const struct lane *lane)
{
    double oldest_allowed = seconds_now() - 1e-6 * options.limit;
    for (const struct slot *slot = lane->slots; slot < lane->slots + SLOTS; slot++) {
        const struct conversation *c = &slot->now;
        if (c->active && c->began < oldest_allowed)
            VIOLATION(slot,
                      "hangs in state %d (established %d, closed %d, ended %d, endings %d and %d, "
                      "requests %d of %d, receives %d of %d, peer has filed %d)",
                      c->freed ? -1 : (int)ep_parameters(slot->ep).ep_state, c->account.established,
                      c->account.closed_itself, c->ended, c->mine.ending, c->theirs.ending,
                      c->requests_done, c->account.posted, c->receives_done, c->receives_posted,
                      ledger->entries[c->number].filed != 0);
    }
}

void lane_run(struct node *node, struct lane_page *page)
{
    struct lane *lane = kit_allocate(sizeof *lane);
    *lane = (struct lane){.node = node, .page = page, .random = ledger->seed ^ gettid()};
    lane->evd = evd_make(node, 1024,
                         DAT_EVD_SOFTWARE_FLAG | DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG |
                             DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
    lane->pool = pool_make(node, SLOTS * OPERATIONS);
    for (int i = 0; i < SLOTS; i++) {
        lane->slots[i].windows = windows_make(node);
        lane->slots[i].memory = region_make(node, offset_of(AREAS, 0), ALL_ACCESS);
    }
    DAT_PSP_HANDLE psp;
    DAT_CONN_QUAL qualifier;
    OK(dat_psp_create_any(node->ia, &qualifier, lane->evd, DAT_PSP_CONSUMER_FLAG, &psp));
    page->qualifier = qualifier;

    while (!ledger->over) {
        for (int i = 0; i < CLIENTS && ledger->lifetimes < ledger->quota; i++)
            if (!lane->slots[i].now.active)
                start_client(lane, &lane->slots[i]);

        DAT_EVENT event;
        DAT_RETURN result = random_next(&lane->random) % 2
                                ? dat_evd_dequeue(lane->evd, &event)
                                : dat_evd_wait(lane->evd, 2 * MOMENT, 1, &event, &(DAT_COUNT){0});
        if (result == DAT_SUCCESS)
            dispatch(lane, &event);
        else if (result != DAT_QUEUE_EMPTY && result != DAT_TIMEOUT_EXPIRED)
            FAILS(DAT_INTERRUPTED_CALL, result);
        check_for_hangs(lane);
        /* Each end of an endpoint on an SRQ posts one of these. */
        while (dat_evd_dequeue(node->async, &event) == DAT_SUCCESS)
            EQUAL(event.event_number, DAT_ASYNC_ERROR_EP_BROKEN);
    }
    pool_expect_full(&lane->pool);
}
