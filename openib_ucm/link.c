#include "openib_ucm/link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/random.h"

#define CLOSING_TIME (500 * DAPL_MSEC)
#define LONG_YIELD (2 * DAPL_MSEC)
#define CROWDED_TIME (50 * DAPL_MSEC)

/*
 * The memory is the receive slots, the send slots, and a spill area. Every receive ends in the
 * spill area, because a datagram that overruns its buffer would put the QP in error.
 */
enum {
    GRH_SIZE = sizeof(struct ibv_grh),
    RECEIVE_SLOT = GRH_SIZE + UCM_MESSAGE_MAX,
    SPILL_SIZE = 4096,
    LEAST_DEPTH = 16,
    MOST_SENDS = 256,
    BACKLOG_MAX = 16384,
    POLL_BATCH = 16,
};

struct queued_message {
    struct dapl_list link;
    struct ucm_target to;
    uint64_t due;
    size_t size;
    uint8_t bytes[];
};

static uint8_t *receive_slot(const struct ucm_link *link, uint64_t index)
{
    return link->memory + index * RECEIVE_SLOT;
}

static uint8_t *send_slot(const struct ucm_link *link, uint64_t number)
{
    return receive_slot(link, link->receive_depth) + number % link->send_depth * UCM_MESSAGE_MAX;
}

static int post_receive(const struct ucm_link *link, uint64_t index)
{
    struct ibv_sge segments[] = {
        {(uintptr_t)receive_slot(link, index), RECEIVE_SLOT, link->mr->lkey},
        {(uintptr_t)(link->memory + link->memory_size - SPILL_SIZE), SPILL_SIZE, link->mr->lkey},
    };
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = segments, .num_sge = 2}, *refused;
    return ibv_post_recv(link->qp, &request, &refused);
}

static void reap_sends(struct ucm_link *link)
{
    struct ibv_wc done[POLL_BATCH];
    for (int count = POLL_BATCH; count == POLL_BATCH;) {
        count = ibv_poll_cq(link->send_cq, POLL_BATCH, done);
        for (int i = 0; i < count; i++) {
            link->completed = done[i].wr_id + 1;
            if (done[i].status != IBV_WC_SUCCESS)
                dapl_task_defer(&link->ia->loop, &link->repair_task);
        }
    }
}

static bool has_room(struct ucm_link *link)
{
    reap_sends(link);
    return link->posted - link->completed < link->send_depth;
}

static void post_send(struct ucm_link *link, struct ucm_target to, const uint8_t *bytes,
                      size_t size)
{
    struct ucm_path *path = ucm_path_of(to.route);
    if (!path->ah)
        return;
    struct ibv_sge segment = {(uintptr_t)bytes, (uint32_t)size, link->mr->lkey};
    struct ibv_send_wr *refused, request = {
                                     .wr_id = link->posted,
                                     .sg_list = &segment,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .wr.ud = {path->ah, to.qpn, DAPL_VERBS_QKEY},
                                 };
    if (size <= link->max_inline)
        request.send_flags = IBV_SEND_INLINE;
    else
        segment.addr = (uintptr_t)memcpy(send_slot(link, link->posted), bytes, size);
    if (link->posted + 1 - link->last_signalled >= link->signal_every || link->ia->closing)
        request.send_flags |= IBV_SEND_SIGNALED;
    if (ibv_post_send(link->qp, &request, &refused) != 0)
        return;
    path->last_send = ++link->posted;
    if (request.send_flags & IBV_SEND_SIGNALED)
        link->last_signalled = link->posted;
}

static void dequeue(struct ucm_link *link, struct queued_message *message)
{
    message->to.route->holders--;
    dapl_list_remove(&message->link);
    link->backlog_count--;
    free(message);
}

static void discard_backlog(struct ucm_link *link)
{
    dapl_list_each (struct queued_message, message, &link->backlog, link)
        dequeue(link, message);
}

/* Leaves the timer or the send CQ armed for what remains. */
static void send_backlog(struct ucm_link *link, uint64_t now)
{
    dapl_list_each (struct queued_message, message, &link->backlog, link) {
        if (message->due > now) {
            dapl_timer_start(&link->ia->loop, &link->backlog_timer, message->due);
            return;
        }
        if (!has_room(link) && (ibv_req_notify_cq(link->send_cq, 0) != 0 || !has_room(link)))
            return;
        post_send(link, message->to, message->bytes, message->size);
        dequeue(link, message);
    }
}

static void on_backlog_due(struct dapl_timer *timer)
{
    send_backlog(dapl_container_of(timer, struct ucm_link, backlog_timer), dapl_now());
}

void ucm_link_send(struct ucm_link *link, struct ucm_target to, const uint8_t *bytes, size_t size)
{
    if (link->dead || dapl_inject_drops())
        return;
    const uint64_t delay = dapl_inject_delay();
    if (!delay && !link->backlog_count && has_room(link)) {
        post_send(link, to, bytes, size);
        return;
    }

    struct queued_message *message =
        link->backlog_count < BACKLOG_MAX ? dapl_calloc(1, sizeof(*message) + size) : NULL;
    if (!message)
        return;
    const uint64_t now = dapl_now();
    *message = (struct queued_message){.to = to, .due = now + delay, .size = size};
    memcpy(message->bytes, bytes, size);
    to.route->holders++;
    dapl_list_append(&link->backlog, &message->link);
    if (link->backlog_count++ == 0)
        send_backlog(link, now);
}

/* True if the queue may hold more. */
static bool receive_batch(struct ucm_link *link)
{
    struct ibv_wc arrived[POLL_BATCH];
    const int count = ibv_poll_cq(link->receive_cq, POLL_BATCH, arrived);
    for (const struct ibv_wc *completion = arrived; completion < arrived + count; completion++) {
        if (completion->status != IBV_WC_SUCCESS) {
            dapl_task_defer(&link->ia->loop, &link->repair_task);
            return false;
        }
        const uint8_t *slot = receive_slot(link, completion->wr_id);
        const struct ucm_place sender = ucm_port_sender(&link->port, completion, slot);
        /* A size beyond the slot is refused before any byte is read. */
        link->saw_handshake |= link->deliver(link, slot + GRH_SIZE,
                                             DAPL_MAX(completion->byte_len, GRH_SIZE) - GRH_SIZE,
                                             &sender, completion->src_qp);
        post_receive(link, completion->wr_id);
    }
    return count > 0;
}

static void acknowledge_event(const struct ucm_link *link)
{
    struct ibv_cq *cq;
    void *context;
    if (ibv_get_cq_event(link->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
}

/* If another thread keeps the core, being woken is quicker than waiting for a turn. */
static void yield_core(struct ucm_link *link)
{
    const uint64_t before = dapl_now();
    dapl_ia_unlock(link->ia);
    sched_yield();
    dapl_ia_lock(link->ia);
    const uint64_t now = dapl_now();
    if (now - before > LONG_YIELD)
        link->crowded_until = now + CROWDED_TIME;
}

static bool expects_more(struct ucm_link *link)
{
    const uint64_t now = dapl_now();
    if (link->saw_handshake)
        link->poll_until = now + (uint64_t)link->ia->settings.ucm_poll_time * DAPL_USEC;
    link->saw_handshake = false;
    return now < link->poll_until && now >= link->crowded_until;
}

/*
 * Each turn takes one batch, so that a flood cannot keep the lock. The CQ's event is left unread
 * for as long as there is reason to look again, which makes the loop call this at every turn.
 */
static void on_event(struct dapl_watch *watch, uint32_t events)
{
    struct ucm_link *link = dapl_container_of(watch, struct ucm_link, watch);
    if (events & (EPOLLHUP | EPOLLERR)) {
        dapl_watch_remove(&link->ia->loop, watch); /* the device is gone */
        link->dead = true;
        return;
    }
    if (link->backlog_count)
        send_backlog(link, dapl_now());
    if (receive_batch(link))
        return;
    if (expects_more(link)) {
        yield_core(link);
        receive_batch(link);
        return;
    }
    acknowledge_event(link);
    ibv_req_notify_cq(link->receive_cq, 0);
    for (uint32_t taken = 0; taken < link->receive_depth && receive_batch(link);
         taken += POLL_BATCH)
        continue;
    if (link->backlog_count)
        send_backlog(link, dapl_now());
}

static int start_qp(struct ucm_link *link)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = link->ia->device->pkey_index,
                               .port_num = link->port.number,
                               .qkey = DAPL_VERBS_QKEY};
    int error = DAPL_TRY(ENOMEM, ibv_modify_qp, link->qp, &attr,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (uint32_t i = 0; i < link->receive_depth && !error; i++)
        error = post_receive(link, i);
    if (!error)
        error = ibv_req_notify_cq(link->receive_cq, 0);
    attr.qp_state = IBV_QPS_RTR;
    if (!error)
        error = DAPL_TRY(ENOMEM, ibv_modify_qp, link->qp, &attr, IBV_QP_STATE);
    attr.qp_state = IBV_QPS_RTS;
    return error ? error
                 : DAPL_TRY(ENOMEM, ibv_modify_qp, link->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static bool create_qp(struct ucm_link *link)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = link->send_cq,
        .recv_cq = link->receive_cq,
        .cap = {.max_send_wr = link->send_depth,
                .max_recv_wr = link->receive_depth,
                .max_send_sge = 1,
                .max_recv_sge = 2},
        .qp_type = IBV_QPT_UD,
    };
    link->qp = DAPL_TRY(NULL, ibv_create_qp, link->pd, &attr);
    link->max_inline = attr.cap.max_inline_data;
    return link->qp;
}

static void discard_completions(const struct ucm_link *link)
{
    struct ibv_wc stale[POLL_BATCH];
    while (ibv_poll_cq(link->receive_cq, POLL_BATCH, stale) > 0 ||
           ibv_poll_cq(link->send_cq, POLL_BATCH, stale) > 0)
        continue;
}

static bool reset_qp(struct ucm_link *link)
{
    if (ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE))
        return false;
    discard_completions(link);
    return start_qp(link) == 0;
}

/* On irdma a QP never comes back from RESET. */
static bool replace_qp(struct ucm_link *link)
{
    if (ibv_destroy_qp(link->qp) != 0)
        return false;
    discard_completions(link);
    if (!create_qp(link) || start_qp(link) != 0)
        return false;
    link->renumbered(link);
    return true;
}

void ucm_link_restart(struct ucm_link *link)
{
    dapl_trace(DAPL_LOG_WARNING, "%s restarts the QP of its connection messages", link->ia->name);
    link->completed = link->last_signalled = link->posted;
    discard_backlog(link);
    dapl_task_cancel(&link->ia->loop, &link->repair_task);
    link->dead = !link->qp || !(reset_qp(link) || replace_qp(link));
    if (link->dead && !link->ia->failed)
        dapl_ia_fail(link->ia, true, "the queue pair of its connection messages has failed");
}

static void repair(struct dapl_task *task)
{
    ucm_link_restart(dapl_container_of(task, struct ucm_link, repair_task));
}

/* The consumer needs most of a small memlock limit for itself. */
static void choose_depths(struct ucm_link *link)
{
    const struct dapl_device *device = link->ia->device;
    uint64_t depth = (uint64_t)DAPL_MIN(link->ia->settings.ucm_qp_size, device->attr.max_qp_wr);
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
        depth = DAPL_MIN(depth, DAPL_MAX(limit.rlim_cur / 8 / RECEIVE_SLOT, LEAST_DEPTH));
    link->receive_depth = (uint32_t)depth;
    link->send_depth = DAPL_MIN(link->receive_depth, MOST_SENDS);
    link->signal_every = (uint32_t)DAPL_MIN(link->ia->settings.ucm_tx_burst, link->send_depth / 2);
    link->memory_size = depth * RECEIVE_SLOT + link->send_depth * UCM_MESSAGE_MAX + SPILL_SIZE;
}

/* Its own pages, so that a fork cannot make the adapter and this process see different ones. */
static bool register_memory(struct ucm_link *link)
{
    void *memory = DAPL_TRY(MAP_FAILED, mmap, NULL, link->memory_size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    link->memory = memory;
    madvise(memory, link->memory_size, MADV_DONTFORK);
    link->mr =
        DAPL_TRY(NULL, ibv_reg_mr, link->pd, memory, link->memory_size, IBV_ACCESS_LOCAL_WRITE);
    return link->mr;
}

static bool create_cqs(struct ucm_link *link)
{
    const struct dapl_device *device = link->ia->device;
    const int entries = (int)DAPL_MAX(
        DAPL_MIN(link->ia->settings.ucm_cq_size, device->attr.max_cqe), link->receive_depth);
    link->receive_cq =
        DAPL_TRY(NULL, ibv_create_cq, device->context, entries, NULL, link->channel, 0);
    if (!link->receive_cq)
        return false;
    link->send_cq = DAPL_TRY(NULL, ibv_create_cq, device->context, (int)link->send_depth, NULL,
                             link->channel, 0);
    return link->send_cq;
}

/* What could not be made, with errno set, or NULL. */
static const char *build(struct ucm_link *link)
{
    struct ibv_context *context = link->ia->device->context;
    link->pd = DAPL_TRY(NULL, ibv_alloc_pd, context);
    if (!link->pd)
        return "protection domain";
    if (!register_memory(link))
        return "registered memory (is `ulimit -l` too low?)";
    link->channel = DAPL_TRY(NULL, ibv_create_comp_channel, context);
    if (!link->channel || fcntl(link->channel->fd, F_SETFL, O_NONBLOCK) != 0)
        return "completion channel";
    if (!create_cqs(link) || !create_qp(link))
        return "queues";
    errno = start_qp(link);
    if (!errno)
        errno = dapl_watch_add(&link->ia->loop, &link->watch, link->channel->fd, EPOLLIN);
    return errno ? "queue pair" : NULL;
}

DAT_RETURN ucm_link_open(struct ucm_link *link)
{
    link->watch.ready = on_event;
    link->backlog_timer.expired = on_backlog_due;
    link->repair_task.run = repair;
    link->salt = dapl_random_fresh();
    dapl_list_init(&link->backlog);
    dapl_list_init(&link->path_list);
    choose_depths(link);

    const char *missing = build(link);
    if (!missing)
        return DAT_SUCCESS;
    dapl_open_fault("%s cannot get the %s for its connection messages: %s", link->ia->name, missing,
                    strerror(errno));
    ucm_link_close(link);
    return DAPL_NO_DEVICE_RESOURCE;
}

/* A QP that is destroyed takes its unsent messages with it. */
static void finish_sending(struct ucm_link *link)
{
    const uint64_t deadline = dapl_now() + CLOSING_TIME;
    for (uint64_t now; !link->dead && (now = dapl_now()) < deadline; acknowledge_event(link)) {
        if (ibv_req_notify_cq(link->send_cq, 0) != 0)
            return;
        send_backlog(link, DAPL_NEVER);
        reap_sends(link);
        if (!link->backlog_count && link->completed >= link->last_signalled)
            return;
        poll(&(struct pollfd){.fd = link->channel->fd, .events = POLLIN}, 1,
             (int)((deadline - now) / DAPL_MSEC) + 1);
    }
}

void ucm_link_close(struct ucm_link *link)
{
    struct dapl_loop *loop = &link->ia->loop;
    if (link->posted || link->backlog_count)
        finish_sending(link);
    discard_backlog(link);
    dapl_watch_remove(loop, &link->watch);
    dapl_timer_stop(loop, &link->backlog_timer);
    dapl_task_cancel(loop, &link->repair_task);

    if (link->qp)
        ibv_destroy_qp(link->qp);
    ucm_paths_drop(link);
    dapl_map_clear(&link->paths);
    if (link->send_cq)
        ibv_destroy_cq(link->send_cq);
    if (link->receive_cq)
        ibv_destroy_cq(link->receive_cq);
    if (link->channel)
        ibv_destroy_comp_channel(link->channel);
    if (link->mr)
        ibv_dereg_mr(link->mr);
    if (link->memory)
        munmap(link->memory, link->memory_size);
    if (link->pd)
        ibv_dealloc_pd(link->pd);
}
