#include "dapl/soft/link/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dapl/util/cancel.h"
#include "dapl/util/inject.h"
#include "dapl/util/random.h"

enum { WAKE_UP = 'w', REMINDER = 'r' };
/* Of a payload that takes several slots: the peer empties one as we fill the next. */
enum { PART_MAX = 16 << 10 };

static struct soft_shm *shm_of(struct soft_link *link)
{
    return dapl_container_of(link, struct soft_shm, link);
}

static void send_byte(struct soft_shm *shm, char byte)
{
    DAPL_HOLD_OFF_CANCEL();
    send(shm->link.fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    shm->wake_ups++;
}

/* We store and then read its attention; it sets that and then reads what we stored. */
DAPL_NOINLINE void soft_shm_wake(struct soft_shm *shm, unsigned reason)
{
    _Atomic uint32_t *attention = &shm->theirs->attention;
    soft_fence();
    if ((soft_load(attention) & reason) && (atomic_fetch_and(attention, ~SOFT_WAKE) & SOFT_WAKE))
        send_byte(shm, WAKE_UP);
}

void soft_shm_remind(struct soft_shm *shm)
{
    send_byte(shm, REMINDER);
}

bool soft_shm_read_socket(struct soft_shm *shm)
{
    char bytes[64];
    const ssize_t count = recv(shm->link.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        shm->hung_up = true;
    shm->link.attention &= ~SOFT_WAKE; /* as the peer has done to the shared copy */
    return count > 0 && memchr(bytes, REMINDER, count);
}

static bool shm_attend(struct soft_link *link)
{
    soft_store(&shm_of(link)->mine->attention, link->attention);
    soft_fence();
    return soft_link_watch(link, EPOLLIN | EPOLLRDHUP);
}

DAPL_NOINLINE void soft_shm_report(struct soft_shm *shm)
{
    soft_release(&shm->mine->bytes_taken, shm->bytes_taken);
    soft_release(&shm->mine->slots_taken, shm->slots_taken);
    shm->slots_reported = shm->slots_taken;
    shm->bytes_reported = shm->bytes_taken;
    soft_shm_notify(shm, SOFT_WAKE_FOR_NEWS);
}

void soft_shm_put_ack(struct soft_shm *shm, uint32_t ack)
{
    soft_release(&shm->mine->ack, ack);
    soft_shm_report(shm);
}

static bool shm_put(struct soft_link *link, struct soft_frame *frame,
                    const struct soft_pieces *payload)
{
    struct soft_shm *shm = shm_of(link);
    if (frame->type == SOFT_ACK) {
        soft_shm_put_ack(shm, frame->ack);
        return true;
    }
    if (DAPL_MAX(frame->size, frame->total) > SOFT_CHUNK_MAX)
        frame->size = DAPL_MIN(frame->size, PART_MAX);
    const enum soft_form form = soft_shm_fits_short_form(shm, frame) ? frame->type : SOFT_FULL_FORM;
    struct soft_claim claim;
    const bool has_room = soft_shm_claim(shm, form, frame, &claim);
    shm->to_notify |= has_room && (frame->flags & SOFT_PLACED) && !frame->size ? SOFT_WAKE_FOR_NEWS
                                                                               : SOFT_WAKE_FOR_WORK;
    if (!has_room)
        return false;
    soft_pieces_gather(payload, claim.bytes, frame->size);
    soft_publish(&claim);
    return true;
}

static bool shm_flush(struct soft_link *link)
{
    struct soft_shm *shm = shm_of(link);
    if (shm->to_notify)
        soft_shm_notify(shm, shm->to_notify);
    shm->to_notify = 0;
    return false;
}

static int32_t shm_read(struct soft_link *link, const struct soft_pieces *to, uint32_t left)
{
    struct soft_shm *shm = shm_of(link);
    if (to)
        soft_pieces_scatter(to, shm->current.bytes, left);
    soft_shm_give_back_lines(shm, &shm->current);
    soft_shm_consume(shm, &shm->current);
    if (soft_shm_owes_report(shm))
        soft_shm_report(shm);
    return (int32_t)left;
}

/* What travels beside the ring. The hang-up was seen before the ring was found empty. */
static enum soft_input next_outside_ring(struct soft_shm *shm, struct soft_frame *frame)
{
    *frame = (struct soft_frame){.type = SOFT_ACK};
    if (soft_shm_take_ack(shm, &frame->ack))
        return SOFT_INPUT_FRAME;
    /* The peer gives its ring's pages back only once it knows that they have been read. */
    if (!(shm->link.attention & SOFT_POLLED) && shm->bytes_reported != shm->bytes_taken)
        soft_shm_report(shm);
    if (likely(!shm->hung_up))
        return SOFT_INPUT_NONE;
    if (!soft_acquire(&shm->theirs->has_left))
        return SOFT_INPUT_END;
    *frame = shm->theirs->goodbye;
    atomic_signal_fence(memory_order_seq_cst); /* from here on, only the copy is read */
    return frame->type == SOFT_GOODBYE && !frame->size ? SOFT_INPUT_FRAME : SOFT_INPUT_GARBAGE;
}

static enum soft_input shm_next(struct soft_link *link, struct soft_frame *frame)
{
    struct soft_shm *shm = shm_of(link);
    struct soft_message *message = &shm->current;
    const uint32_t lead = soft_shm_lead(shm);
    if (!soft_has_arrived(lead))
        return next_outside_ring(shm, frame);
    *message = soft_shm_peek(shm, lead, soft_form_of(lead));
    if (message->form == SOFT_FULL_FORM) {
        *frame = soft_shm_oldest_slot(shm)->full.frame;
        atomic_signal_fence(memory_order_seq_cst);
        message->ack_step = frame->ack - shm->ack_taken;
        if (frame->type == SOFT_WRITE)
            shm->high_address_taken = (uint32_t)(frame->address >> 32);
    } else {
        *frame = (struct soft_frame){.type = message->form,
                                     .size = message->size,
                                     .ack = shm->ack_taken + message->ack_step,
                                     .total = message->size,
                                     .address = message->address,
                                     .key = message->key};
    }
    if (frame->size != message->size || message->form > SOFT_SHORT_WRITE)
        return SOFT_INPUT_GARBAGE;
    if (!frame->size)
        shm_read(link, NULL, 0);
    return SOFT_INPUT_FRAME;
}

static void shm_trim(struct soft_link *link)
{
    struct soft_shm *shm = shm_of(link);
    if (shm->bytes_trimmed == shm->bytes_put ||
        soft_acquire(&shm->theirs->bytes_taken) != shm->bytes_put)
        return;
    madvise(shm->out_bytes, SOFT_RING_BYTES, MADV_REMOVE);
    shm->bytes_trimmed = shm->bytes_put;
}

static uint32_t shm_close(struct soft_link *link)
{
    struct soft_end *mine = shm_of(link)->mine;
    mine->goodbye = link->goodbye;
    soft_release(&mine->has_left, 1);
    return 0;
}

static void shm_destroy(struct soft_link *link)
{
    munmap(shm_of(link)->shared, SOFT_SHARED_SIZE);
    free(shm_of(link));
}

static const struct soft_link_ops ops = {.next = shm_next,
                                         .read = shm_read,
                                         .put = shm_put,
                                         .flush = shm_flush,
                                         .attend = shm_attend,
                                         .trim = shm_trim,
                                         .close = shm_close,
                                         .destroy = shm_destroy};

struct soft_shm *soft_shm_of(struct soft_link *link)
{
    return link->ops == &ops ? shm_of(link) : NULL;
}

static struct soft_link *map(int fd, int memory_fd, int end)
{
    struct soft_shm *shm = dapl_calloc(1, sizeof(*shm));
    if (!shm)
        return NULL;
    uint8_t *memory = DAPL_TRY(MAP_FAILED, mmap, NULL, SOFT_SHARED_SIZE, PROT_READ | PROT_WRITE,
                               MAP_SHARED, memory_fd, 0);
    if (memory == MAP_FAILED) {
        free(shm);
        return NULL;
    }
    madvise(memory, SOFT_SHARED_SIZE, MADV_DONTFORK);
    shm->link = (struct soft_link){.ops = &ops, .fd = fd};
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0) {
        shm->peer = peer.pid;
        shm->is_same_user = peer.uid == geteuid();
    }
    shm->stores_move_lines = soft_stores_move_lines();
    shm->shared = (struct soft_shared *)memory;
    shm->mine = &shm->shared->ends[end];
    shm->theirs = &shm->shared->ends[!end];
    shm->out_slots = shm->mine->slots;
    shm->in_slots = shm->theirs->slots;
    shm->out_bytes = memory + SOFT_PAGE_MAX + (size_t)end * SOFT_RING_BYTES;
    shm->in_bytes = memory + SOFT_PAGE_MAX + (size_t)!end * SOFT_RING_BYTES;
    return &shm->link;
}

struct soft_link *soft_shm_create(int fd, int *memory_fd)
{
    /* The system would answer the ftruncate with SIGXFSZ. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < SOFT_SHARED_SIZE) {
        errno = EFBIG;
        return NULL;
    }
    const int made = DAPL_TRY(-1, memfd_create, "dapl-soft", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (made < 0)
        return NULL;
    struct soft_link *link = NULL;
    if (DAPL_TRY(-1, ftruncate, made, SOFT_SHARED_SIZE) == 0 &&
        fcntl(made, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        link = map(fd, made, 0);
    if (!link) {
        close(made);
        return NULL;
    }
    shm_of(link)->shared->nonce = dapl_random_fresh();
    *memory_fd = made;
    return link;
}

/* Memory that the peer could shrink would crash us. */
struct soft_link *soft_shm_adopt(int fd, int memory_fd)
{
    const int seals = fcntl(memory_fd, F_GET_SEALS);
    struct stat status;
    if (seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(memory_fd, &status) == 0 &&
        status.st_size == SOFT_SHARED_SIZE)
        return map(fd, memory_fd, 1);
    errno = EPROTO;
    return NULL;
}
