/*
 * Frames over a TCP socket. Small ones are gathered in a buffer on the way out and in; a large
 * payload goes straight between the socket and the consumer's memory.
 */
#include "dapl/soft/link/tcp.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/util/inject.h"

enum {
    BUFFER_SIZE = 16384,
    COPIED_MAX = 4096, /* a larger payload is sent from where it lies */
    PEEK_SIZE = 512,   /* what is read beyond a large payload, as another is likely to follow */
    PENDING_MAX = SOFT_SEGMENTS_MAX + 2,
};

struct tcp {
    struct soft_link link;
    bool deaf;    /* the peer takes no more; what it sent before may still be read */
    bool drained; /* the last read of this turn emptied the socket */
    bool has_said_goodbye;

    /* To be sent: out[sent..staged], then the pending pieces. Nothing is staged behind those. */
    uint32_t sent, staged;
    int first_pending, pending_end;
    struct iovec pending[PENDING_MAX];
    void *spill; /* our copy of the pending bytes, once the consumer's memory is out of bounds */

    uint32_t used, filled;
    uint8_t *out, *in;
};

static struct tcp *tcp_of(const struct soft_link *link)
{
    return dapl_container_of(link, struct tcp, link);
}

static bool has_pending(const struct tcp *tcp)
{
    return tcp->first_pending < tcp->pending_end;
}

static bool has_output(const struct tcp *tcp)
{
    return tcp->sent < tcp->staged || has_pending(tcp);
}

static void forget_output(struct tcp *tcp)
{
    tcp->sent = tcp->staged = 0;
    tcp->first_pending = tcp->pending_end = 1; /* pending[0] is kept for the staged bytes */
    tcp->link.blocked = false;
    free(tcp->spill);
    tcp->spill = NULL;
}

static void count_sent(struct tcp *tcp, size_t count)
{
    const size_t staged = DAPL_MIN(count, tcp->staged - tcp->sent);
    tcp->sent += staged;
    for (count -= staged; count; tcp->first_pending++) {
        struct iovec *piece = &tcp->pending[tcp->first_pending];
        if (count < piece->iov_len) {
            *piece = (struct iovec){(char *)piece->iov_base + count, piece->iov_len - count};
            break;
        }
        count -= piece->iov_len;
    }
}

/* Bare system calls avoid libc's cancellation points, at less cost than DAPL_HOLD_OFF_CANCEL. */
static void send_output(struct tcp *tcp)
{
    if (!has_output(tcp))
        return;
    struct iovec *first = &tcp->pending[tcp->first_pending - 1];
    *first = (struct iovec){tcp->out + tcp->sent, tcp->staged - tcp->sent};
    const struct msghdr message = {.msg_iov = first,
                                   .msg_iovlen = tcp->pending_end - tcp->first_pending + 1};
    const long fd = tcp->link.fd, flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    const ssize_t count = has_pending(tcp) ? syscall(SYS_sendmsg, fd, &message, flags)
                                           : syscall(SYS_sendto, fd, first->iov_base,
                                                     first->iov_len, flags, NULL, 0L);
    if (count > 0)
        count_sent(tcp, (size_t)count);
    else if (errno != EAGAIN && errno != EINTR)
        tcp->deaf = true;

    tcp->link.blocked = true;
    if (tcp->deaf || !has_output(tcp))
        forget_output(tcp);
    if (count < 0 && errno == EFAULT)
        shutdown(fd, SHUT_RDWR); /* registered memory was unmapped: the stream cannot go on */
}

static bool has_room(const struct tcp *tcp, uint32_t size)
{
    return !has_pending(tcp) && size <= BUFFER_SIZE - tcp->staged;
}

static bool tcp_put(struct soft_link *link, struct soft_frame *frame,
                    const struct soft_pieces *payload)
{
    struct tcp *tcp = tcp_of(link);
    const uint32_t copied = frame->size <= COPIED_MAX ? frame->size : 0;
    if (!has_room(tcp, sizeof(*frame) + copied))
        send_output(tcp);
    if (tcp->deaf || !has_room(tcp, sizeof(*frame) + copied))
        return false;

    memcpy(tcp->out + tcp->staged, frame, sizeof(*frame));
    soft_pieces_gather(payload, tcp->out + tcp->staged + sizeof(*frame), copied);
    tcp->staged += sizeof(*frame) + copied;
    const struct iovec *piece = payload->iov;
    for (size_t left = frame->size - copied; left; piece++) {
        const size_t part = DAPL_MIN(left, piece->iov_len);
        tcp->pending[tcp->pending_end++] = (struct iovec){piece->iov_base, part};
        left -= part;
    }
    return true;
}

static bool tcp_attend(struct soft_link *link)
{
    const uint32_t events = EPOLLIN | EPOLLRDHUP | (link->blocked ? EPOLLOUT : 0);
    return soft_link_watch(link, link->attention & SOFT_WAKE ? events : 0);
}

static bool tcp_flush(struct soft_link *link)
{
    const bool was_blocked = link->blocked;
    tcp_of(link)->drained = false;
    send_output(tcp_of(link));
    return was_blocked && !link->blocked;
}

/* Reads into `iov`, whose last piece is the buffer. Returns the count, or -1 at the end. */
static ssize_t read_socket(struct tcp *tcp, struct iovec *iov, int count, size_t size)
{
    if (tcp->drained)
        return 0;
    const long fd = tcp->link.fd, flags = MSG_DONTWAIT;
    const ssize_t got =
        count > 1
            ? syscall(SYS_recvmsg, fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = count}, flags)
            : syscall(SYS_recvfrom, fd, iov->iov_base, size, flags, NULL, NULL);
    tcp->drained = got < (ssize_t)size;
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    return got;
}

/* False at the end of the stream. */
static bool fill_buffer(struct tcp *tcp)
{
    tcp->filled -= tcp->used;
    if (tcp->filled)
        memmove(tcp->in, tcp->in + tcp->used, tcp->filled);
    tcp->used = 0;
    struct iovec room = {tcp->in + tcp->filled, BUFFER_SIZE - tcp->filled};
    const ssize_t got = read_socket(tcp, &room, 1, room.iov_len);
    tcp->filled += DAPL_MAX(got, 0);
    return got >= 0;
}

static enum soft_input tcp_next(struct soft_link *link, struct soft_frame *frame)
{
    struct tcp *tcp = tcp_of(link);
    if (tcp->filled - tcp->used < sizeof(*frame) && !fill_buffer(tcp))
        return SOFT_INPUT_END;
    if (tcp->filled - tcp->used < sizeof(*frame))
        return SOFT_INPUT_NONE;
    memcpy(frame, tcp->in + tcp->used, sizeof(*frame));
    tcp->used += sizeof(*frame);
    return frame->size > SOFT_FRAME_MAX ? SOFT_INPUT_GARBAGE : SOFT_INPUT_FRAME;
}

/* The last byte goes through the buffer, so that it is stored last. */
static int32_t read_in_place(struct tcp *tcp, const struct soft_pieces *to, uint32_t left)
{
    struct iovec iov[SOFT_SEGMENTS_MAX + 1];
    memcpy(iov, to->iov, to->count * sizeof(*iov));
    iov[to->count - 1].iov_len--;
    iov[to->count] = (struct iovec){tcp->in, PEEK_SIZE};
    const ssize_t got = read_socket(tcp, iov, to->count + 1, left - 1 + PEEK_SIZE);
    const ssize_t placed = DAPL_MIN(got, (ssize_t)left - 1);
    tcp->used = 0;
    tcp->filled = got - placed;
    return (int32_t)placed;
}

static int32_t tcp_read(struct soft_link *link, const struct soft_pieces *to, uint32_t left)
{
    struct tcp *tcp = tcp_of(link);
    if (tcp->used == tcp->filled && to && left > COPIED_MAX)
        return read_in_place(tcp, to, left);
    if (tcp->used == tcp->filled && !fill_buffer(tcp))
        return -1;
    const uint32_t length = DAPL_MIN(tcp->filled - tcp->used, left);
    if (to)
        soft_pieces_scatter(to, tcp->in + tcp->used, length);
    tcp->used += length;
    return (int32_t)length;
}

/* The rest of a frame has to follow, or the peer could make no sense of the goodbye. */
static void tcp_release_memory(struct soft_link *link)
{
    struct tcp *tcp = tcp_of(link);
    if (!has_pending(tcp) || tcp->spill)
        return;
    size_t length = 0;
    for (int i = tcp->first_pending; i < tcp->pending_end; i++)
        length += tcp->pending[i].iov_len;
    char *end = tcp->spill = DAPL_TRY(NULL, malloc, length);
    if (!tcp->spill) {
        tcp->deaf = true;
        forget_output(tcp);
        shutdown(tcp->link.fd, SHUT_RDWR);
        return;
    }
    for (int i = tcp->first_pending; i < tcp->pending_end; i++)
        end = mempcpy(end, tcp->pending[i].iov_base, tcp->pending[i].iov_len);
    tcp->pending[tcp->first_pending] = (struct iovec){tcp->spill, length};
    tcp->pending_end = tcp->first_pending + 1;
}

/* Closing a socket with unread input discards its output, so all of that has to have left. */
static uint32_t tcp_close(struct soft_link *link)
{
    struct tcp *tcp = tcp_of(link);
    const int fd = link->fd;
    send_output(tcp);
    if (!tcp->has_said_goodbye && !tcp->deaf && has_room(tcp, sizeof(link->goodbye))) {
        memcpy(tcp->out + tcp->staged, &link->goodbye, sizeof(link->goodbye));
        tcp->staged += sizeof(link->goodbye);
        tcp->has_said_goodbye = true;
        send_output(tcp);
    }
    const ssize_t dropped = recv(fd, tcp->in, BUFFER_SIZE, MSG_DONTWAIT);
    if (tcp->deaf || dropped == 0 || (dropped < 0 && errno != EAGAIN))
        return 0;

    const bool written = tcp->has_said_goodbye && !has_output(tcp);
    int unsent = 0;
    if (written && (ioctl(fd, SIOCOUTQNSD, &unsent) != 0 || !unsent))
        return 0;
    return EPOLLIN | EPOLLRDHUP | (written ? 0 : EPOLLOUT);
}

static void tcp_trim(struct soft_link *link)
{
    struct tcp *tcp = tcp_of(link);
    if (!tcp->staged && tcp->used == tcp->filled)
        madvise(tcp->out, 2 * (size_t)BUFFER_SIZE, MADV_DONTNEED);
}

static void tcp_destroy(struct soft_link *link)
{
    struct tcp *tcp = tcp_of(link);
    free(tcp->spill);
    munmap(tcp->out, 2 * (size_t)BUFFER_SIZE);
    free(tcp);
}

struct soft_link *soft_tcp_create(int fd)
{
    static const struct soft_link_ops ops = {.next = tcp_next,
                                             .read = tcp_read,
                                             .put = tcp_put,
                                             .flush = tcp_flush,
                                             .attend = tcp_attend,
                                             .release_memory = tcp_release_memory,
                                             .trim = tcp_trim,
                                             .close = tcp_close,
                                             .destroy = tcp_destroy};
    struct tcp *tcp = dapl_calloc(1, sizeof(*tcp));
    if (!tcp)
        return NULL;
    /* Pages of their own, so that an idle connection can give them back. */
    tcp->out = DAPL_TRY(MAP_FAILED, mmap, NULL, 2 * (size_t)BUFFER_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (tcp->out == MAP_FAILED) {
        free(tcp);
        return NULL;
    }
    tcp->in = tcp->out + BUFFER_SIZE;
    tcp->link = (struct soft_link){.ops = &ops, .fd = fd};
    forget_output(tcp);
    return &tcp->link;
}
