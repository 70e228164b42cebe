/* Frames over two rings in shared memory. The Unix socket carries only wake-ups and the hang-up. */
#include "dapl/soft/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "dapl/util/cancel.h"
#include "dapl/util/inject.h"
#include "dapl/util/random.h"

enum {
    VISITS_BEFORE_NUDGE = 4096,
    BELL = 'b',
    NUDGE = 'n',
};

static uint32_t whole_lines(uint32_t size)
{
    return (size + DAPL_CACHE_LINE - 1) & -DAPL_CACHE_LINE;
}

static DAPL_NOINLINE void send_byte(const struct soft_shm *shm, char byte)
{
    DAPL_HOLD_OFF_CANCEL();
    send(shm->link.watch->fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void soft_shm_ring(struct soft_shm *shm)
{
    atomic_signal_fence(memory_order_seq_cst); /* progress.c says why this is enough */
    if (unlikely(soft_load(&shm->theirs->armed)) && atomic_exchange(&shm->theirs->armed, 0))
        send_byte(shm, BELL);
}

static bool has_loans(struct soft_shm *shm)
{
    if (shm->lends && (int32_t)(soft_acquire(&shm->theirs->slots_taken) - shm->loans_end) >= 0)
        shm->lends = false;
    return shm->lends;
}

DAPL_NOINLINE void soft_shm_nudge(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    if (qp->out.acked == qp->out.next || shm->nudged_at == qp->out.next ||
        soft_load(&shm->theirs->armed) || has_loans(shm))
        return;
    shm->nudged_at = qp->out.next;
    send_byte(shm, NUDGE);
}

void soft_shm_count_wait(struct dapl_qp *qp)
{
    if (unlikely(++qp->shm->overdue_visits % VISITS_BEFORE_NUDGE == 0))
        soft_shm_nudge(qp);
}

static void look_for_room(struct soft_shm *shm)
{
    shm->slot_limit = soft_acquire(&shm->theirs->slots_taken) + SOFT_SLOTS;
    shm->byte_limit = soft_acquire(&shm->theirs->bytes_taken) + SOFT_RING_BYTES;
}

bool soft_shm_has_slots(struct soft_shm *shm, uint32_t count)
{
    if (unlikely(shm->slot_limit - shm->slots_put < count))
        look_for_room(shm);
    return shm->slot_limit - shm->slots_put >= count;
}

static void lend(struct soft_shm *shm, struct soft_slot *slot, struct soft_frame *frame,
                 const struct soft_pieces *payload)
{
    const uint8_t *bytes = payload->iov[0].iov_base;
    frame->size = DAPL_MIN(frame->size, payload->iov[0].iov_len);
    frame->flags |= SOFT_LENT;
    slot->loan = (struct soft_loan){(uintptr_t)bytes, payload->first_key, bytes[frame->size - 1]};
    shm->loans_end = shm->slots_put + 1;
    shm->lends = true;
}

uint8_t *soft_shm_claim_bytes(struct soft_shm *shm, uint32_t size)
{
    const uint32_t offset = shm->bytes_put % SOFT_RING_BYTES;
    if (size > shm->byte_limit - shm->bytes_put)
        look_for_room(shm);
    if (size > shm->byte_limit - shm->bytes_put || size > SOFT_RING_BYTES - offset)
        return NULL;
    shm->bytes_put += whole_lines(size);
    shm->bytes_used = true;
    return shm->out_bytes + offset;
}

const uint8_t *soft_shm_next_bytes(struct soft_shm *shm, uint32_t size)
{
    const uint32_t offset = shm->bytes_taken % SOFT_RING_BYTES;
    if (size > SOFT_RING_BYTES - offset)
        return NULL;
    shm->bytes_taken += whole_lines(size);
    return shm->in_bytes + offset;
}

/* What is left of a lap is whole lines, so a frame that is cut short cannot pass for inline. */
static bool fill_ring(struct soft_shm *shm, struct soft_frame *frame,
                      const struct soft_pieces *payload)
{
    const uint32_t left = SOFT_RING_BYTES - shm->bytes_put % SOFT_RING_BYTES;
    const uint32_t size = DAPL_MIN(frame->size, DAPL_MIN(SOFT_RING_CHUNK, left));
    uint8_t *bytes = soft_shm_claim_bytes(shm, size);
    if (!bytes)
        return false;
    soft_pieces_gather(payload, bytes, size);
    frame->size = size;
    return true;
}

static bool shm_put(struct dapl_qp *qp, struct soft_frame *frame, const struct soft_pieces *payload)
{
    struct soft_shm *shm = qp->shm;
    if (!soft_shm_has_slots(shm, 1))
        return false;

    struct soft_slot *slot = &shm->mine->slots[shm->slots_put % SOFT_SLOTS];
    if (frame->size <= SOFT_INLINE_MAX)
        soft_pieces_gather(payload, slot->bytes, frame->size);
    else if (shm->cma && DAPL_MIN(frame->size, payload->iov[0].iov_len) > SOFT_RING_BEST_MAX)
        lend(shm, slot, frame, payload);
    else if (!fill_ring(shm, frame, payload))
        return false;

    memcpy(&slot->frame.size, &frame->size, sizeof(*frame) - sizeof(slot->lead));
    soft_release(&slot->lead,
                 soft_lead_of(frame->type, frame->flags, soft_mark_of(shm->slots_put++)));
    shm->has_news = true;
    shm->overdue_visits = 0;
    return true;
}

static void report_taken(struct soft_shm *shm)
{
    soft_release(&shm->mine->bytes_taken, shm->bytes_taken);
    soft_release(&shm->mine->slots_taken, shm->slots_taken);
    shm->slots_reported = shm->slots_taken;
    shm->bytes_reported = shm->bytes_taken;
    shm->has_news = true;
}

DAPL_NOINLINE void soft_shm_flush(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    if (soft_ack_is_due(qp)) {
        if (qp->stranded)
            soft_bump(&shm->mine->strandings);
        qp->out.ack_sent = qp->in.executed;
        report_taken(shm);
        soft_release(&shm->mine->ack, qp->in.executed);
    } else if (soft_shm_owes_report(shm) ||
               (qp->armed && shm->bytes_taken != shm->bytes_reported)) {
        /* The peer gives its ring's pages back only once it knows that they have been read. */
        report_taken(shm);
    }
    if (shm->has_news)
        soft_shm_ring(shm);
    shm->has_news = false;
}

static bool fetch_loan(struct dapl_qp *qp, const struct soft_loan *loan)
{
    struct soft_pieces pieces;
    struct soft_copy copy = {.remote = loan->address,
                             .remote_key = loan->key,
                             .permit = &qp->shm->theirs->loans_recalled};
    soft_inbound_place(qp, &pieces);
    for (int i = 0; i < pieces.count; i++, copy.remote += copy.length) {
        copy.local = pieces.iov[i].iov_base;
        copy.length = pieces.iov[i].iov_len;
        if (!soft_cma_copy(qp->shm, &copy, false))
            return false;
    }
    soft_inbound_placed(qp, qp->in.left - 1);
    return true;
}

static void take_loan(struct dapl_qp *qp, const struct soft_slot *slot)
{
    struct soft_shm *shm = qp->shm;
    const struct soft_loan loan = slot->loan;
    atomic_signal_fence(memory_order_seq_cst);
    if (!shm->cma) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    } else if (fetch_loan(qp, &loan)) {
        /* The lender must know that the loan is over before anybody can tell it so. */
        report_taken(shm);
        soft_inbound_bytes(qp, &loan.last_byte, 1);
    } else if (soft_load(&shm->theirs->loans_recalled)) {
        shm->halted = true; /* the peer is closing, and its goodbye will say why */
    } else {
        soft_qp_tell(qp, SOFT_NEWS_LOST);
    }
}

static void take_from_ring(struct dapl_qp *qp, uint32_t size)
{
    const uint8_t *bytes = soft_shm_next_bytes(qp->shm, size);
    if (!bytes) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
        return;
    }
    soft_inbound_bytes(qp, bytes, size);
    if (soft_shm_owes_report(qp->shm))
        report_taken(qp->shm);
}

/* Returns what the next frame cost, or 0 if there is none to be had. */
static uint32_t take_frame(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    const struct soft_slot *slot = &shm->theirs->slots[shm->slots_taken % SOFT_SLOTS];
    const uint32_t lead = soft_acquire(&slot->lead);
    struct soft_frame frame;
    memcpy(&frame, &lead, sizeof(lead));
    if (frame.mark != soft_mark_of(shm->slots_taken) || shm->halted)
        return 0;
    memcpy(&frame.size, &slot->frame.size, sizeof(frame) - sizeof(lead));
    atomic_signal_fence(memory_order_seq_cst); /* from here on, only the copy is read */
    if (!soft_inbound_frame(qp, &frame) || qp->state != SOFT_QP_RUNNING)
        return 0;

    shm->slots_taken++;
    if (frame.size > SOFT_INLINE_MAX && (frame.flags & SOFT_LENT))
        take_loan(qp, slot);
    else if (frame.size > SOFT_INLINE_MAX)
        take_from_ring(qp, frame.size);
    else if (frame.size)
        soft_inbound_bytes(qp, slot->bytes, frame.size);
    return frame.size + SOFT_RING_BYTES / SOFT_SLOTS;
}

void soft_shm_read_ack(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    const uint32_t ack = soft_acquire(&shm->theirs->ack);
    /* Frames carry it too, so an old value may lie here until it looks like a future one. */
    if (ack == shm->ack_seen)
        return;
    shm->ack_seen = ack;
    soft_outbound_acknowledged(qp, ack);
}

static void take_hang_up(struct dapl_qp *qp)
{
    const struct soft_end *theirs = qp->shm->theirs;
    if (soft_acquire(&theirs->has_left)) {
        const struct soft_frame goodbye = {.type = SOFT_GOODBYE,
                                           .flags = theirs->goodbye.flags,
                                           .ack = theirs->goodbye.ack,
                                           .key = theirs->goodbye.key,
                                           .value = theirs->goodbye.value};
        atomic_signal_fence(memory_order_seq_cst);
        soft_inbound_frame(qp, &goodbye);
    }
    soft_qp_tell(qp, SOFT_NEWS_LOST);
}

static void shm_receive(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    const unsigned traffic = soft_load(&qp->traffic);
    uint32_t spent = 0;
    for (uint32_t cost; spent < SOFT_RING_BYTES && qp->state == SOFT_QP_RUNNING; spent += cost)
        if (!(cost = take_frame(qp)))
            break;
    if (qp->state != SOFT_QP_RUNNING)
        return;
    soft_shm_read_ack(qp);
    if (shm->cma)
        soft_cma_help(qp);

    if (spent >= SOFT_RING_BYTES)
        qp->unfinished = true;
    else if (unlikely(shm->hung_up))
        take_hang_up(qp);

    if (traffic != soft_load(&qp->traffic))
        shm->overdue_visits = 0;
    soft_shm_count_wait(qp);
}

static void shm_arm(struct dapl_qp *qp)
{
    /* A thread that lingers needs no bell. */
    if (!qp->shm->linger_until)
        atomic_exchange(&qp->shm->mine->armed, qp->armed);
}

bool soft_shm_woken(struct soft_shm *shm)
{
    char bytes[64];
    const ssize_t count = recv(shm->link.watch->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        shm->hung_up = true;
    return count > 0 && memchr(bytes, NUDGE, count);
}

static bool has_lent(struct soft_shm *shm, uint32_t key)
{
    if (!has_loans(shm))
        return false;
    const uint32_t untaken = shm->slots_put - soft_acquire(&shm->theirs->slots_taken);
    for (uint32_t back = DAPL_MIN(untaken, SOFT_SLOTS); back; back--) {
        const struct soft_slot *slot = &shm->mine->slots[(shm->slots_put - back) % SOFT_SLOTS];
        if ((slot->frame.flags & SOFT_LENT) && slot->loan.key == key)
            return true;
    }
    return false;
}

static void shm_revoke(struct dapl_qp *qp, uint32_t key)
{
    struct soft_shm *shm = qp->shm;
    if (!shm->cma)
        return;
    _Atomic uint64_t *permit = &shm->mine->grants[key % SOFT_GRANTS].permit;
    if ((uint32_t)soft_load(permit) == key)
        atomic_store(permit, 0);
    if (has_lent(shm, key)) {
        atomic_store(&shm->mine->loans_recalled, 1);
        soft_qp_fail(qp);
    }
    soft_cma_quiesce(shm);
}

static void shm_seal(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    if (!shm->cma)
        return;
    for (int i = 0; i < SOFT_GRANTS; i++)
        soft_store(&shm->mine->grants[i].permit, 0);
    atomic_store(&shm->mine->loans_recalled, 1);
    soft_cma_quiesce(shm);
}

static void shm_rest(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    if (!shm->bytes_used || soft_acquire(&shm->theirs->bytes_taken) != shm->bytes_put)
        return;
    madvise(shm->out_bytes, SOFT_RING_BYTES, MADV_REMOVE);
    shm->bytes_used = false;
}

static bool shm_part(struct soft_link *link)
{
    struct soft_end *mine = soft_shm_of(link)->mine;
    mine->goodbye = link->goodbye;
    soft_release(&mine->has_left, 1);
    return true;
}

static void shm_destroy(struct soft_link *link)
{
    struct soft_shm *shm = soft_shm_of(link);
    munmap(shm->shared, SOFT_SHARED_SIZE);
    free(shm);
}

static const struct soft_link_ops ops = {.receive = shm_receive,
                                         .put = shm_put,
                                         .flush = soft_shm_flush,
                                         .arm = shm_arm,
                                         .revoke = shm_revoke,
                                         .seal = shm_seal,
                                         .rest = shm_rest,
                                         .part = shm_part,
                                         .destroy = shm_destroy};

struct soft_shm *soft_shm_of(struct soft_link *link)
{
    return link->ops == &ops ? dapl_container_of(link, struct soft_shm, link) : NULL;
}

static struct soft_shm *map(struct dapl_loop *loop, struct dapl_watch *watch, int fd, int end)
{
    struct soft_shm *shm = dapl_calloc(1, sizeof(*shm));
    if (!shm)
        return NULL;
    uint8_t *memory = DAPL_TRY(MAP_FAILED, mmap, NULL, SOFT_SHARED_SIZE, PROT_READ | PROT_WRITE,
                               MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        free(shm);
        return NULL;
    }
    madvise(memory, SOFT_SHARED_SIZE, MADV_DONTFORK);
    shm->link = (struct soft_link){.ops = &ops, .loop = loop, .watch = watch};
    shm->shared = (struct soft_shared *)memory;
    shm->mine = &shm->shared->ends[end];
    shm->theirs = &shm->shared->ends[!end];
    shm->out_bytes = memory + SOFT_PAGE_MAX + (size_t)end * SOFT_RING_BYTES;
    shm->in_bytes = memory + SOFT_PAGE_MAX + (size_t)!end * SOFT_RING_BYTES;
    soft_store(&shm->mine->armed, 1);
    return shm;
}

struct soft_link *soft_shm_create(struct dapl_loop *loop, struct dapl_watch *watch, int *memory_fd)
{
    const int fd = DAPL_TRY(-1, memfd_create, "dapl-soft", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return NULL;
    struct soft_shm *shm = NULL;
    if (DAPL_TRY(-1, ftruncate, fd, SOFT_SHARED_SIZE) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        shm = map(loop, watch, fd, 0);
    if (!shm) {
        close(fd);
        return NULL;
    }
    shm->shared->nonce = dapl_random_fresh();
    *memory_fd = fd;
    return &shm->link;
}

/* Memory that the peer could shrink would crash us. */
struct soft_link *soft_shm_adopt(struct dapl_loop *loop, struct dapl_watch *watch, int memory_fd)
{
    const int seals = fcntl(memory_fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(memory_fd, &status) != 0 ||
        status.st_size != SOFT_SHARED_SIZE)
        return NULL;
    struct soft_shm *shm = map(loop, watch, memory_fd, 1);
    return shm ? &shm->link : NULL;
}

uint64_t soft_shm_mapping(const struct soft_link *link)
{
    return (uintptr_t)dapl_container_of(link, struct soft_shm, link)->shared;
}
