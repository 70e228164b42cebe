/*
 * Frames over a TCP socket. Small ones are gathered in a buffer on the way out and in; a large
 * payload goes straight between the socket and the consumer's memory.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/qp.h"
#include "dapl/util/inject.h"

enum {
    BUFFER_SIZE = 16384,
    COPIED_MAX = 4096, /* a larger payload is sent from where it lies */
    PEEK_SIZE = 512,   /* what is read beyond a large payload, as another is likely to follow */
    READS_PER_TURN = 16,
    PENDING_MAX = SOFT_SEGMENTS_MAX + 2,
};

struct tcp {
    struct soft_link link;
    uint32_t interest;
    bool blocked; /* the socket is full */
    bool deaf;    /* the peer takes no more; what it sent before may still be read */
    bool parting;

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
    tcp->blocked = false;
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

/*
 * Returns whether anything went. Here and in read_socket, bare system calls avoid libc's
 * cancellation points without the cost of DAPL_HOLD_OFF_CANCEL on every poll.
 */
static bool send_output(struct tcp *tcp)
{
    if (!has_output(tcp))
        return false;
    struct iovec *first = &tcp->pending[tcp->first_pending - 1];
    *first = (struct iovec){tcp->out + tcp->sent, tcp->staged - tcp->sent};
    const struct msghdr message = {.msg_iov = first,
                                   .msg_iovlen = tcp->pending_end - tcp->first_pending + 1};
    const long fd = tcp->link.watch->fd, flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    const ssize_t count = has_pending(tcp) ? syscall(SYS_sendmsg, fd, &message, flags)
                                           : syscall(SYS_sendto, fd, first->iov_base,
                                                     first->iov_len, flags, NULL, 0L);
    if (count > 0)
        count_sent(tcp, (size_t)count);
    else if (errno != EAGAIN && errno != EINTR)
        tcp->deaf = true;

    tcp->blocked = true;
    if (tcp->deaf || !has_output(tcp))
        forget_output(tcp);
    if (count < 0 && errno == EFAULT)
        shutdown(fd, SHUT_RDWR); /* registered memory was unmapped: the stream cannot go on */
    return count > 0;
}

static bool has_room(const struct tcp *tcp, uint32_t size)
{
    return !has_pending(tcp) && size <= BUFFER_SIZE - tcp->staged;
}

static bool tcp_put(struct dapl_qp *qp, struct soft_frame *frame, const struct soft_pieces *payload)
{
    struct tcp *tcp = tcp_of(qp->link);
    const uint32_t copied = frame->size <= COPIED_MAX ? frame->size : 0;
    if (!has_room(tcp, sizeof(*frame) + copied) && send_output(tcp))
        soft_bump(&qp->traffic);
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

/* A socket that epoll does not know of at all delivers each packet sooner. */
static bool set_interest(struct tcp *tcp, uint32_t interest)
{
    const struct dapl_watch *watch = tcp->link.watch;
    if (interest == tcp->interest || !watch->id)
        return true;
    const int change = !interest ? EPOLL_CTL_DEL : tcp->interest ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(tcp->link.loop->epoll_fd, change, watch->fd,
                  &(struct epoll_event){.events = interest, .data.u64 = watch->id}) != 0)
        return false;
    tcp->interest = interest;
    return true;
}

static void tcp_arm(struct dapl_qp *qp)
{
    struct tcp *tcp = tcp_of(qp->link);
    if (!set_interest(tcp, qp->armed ? EPOLLIN | EPOLLRDHUP | (tcp->blocked ? EPOLLOUT : 0) : 0))
        soft_qp_fail(qp);
}

static void tcp_flush(struct dapl_qp *qp)
{
    struct tcp *tcp = tcp_of(qp->link);
    const bool was_blocked = tcp->blocked;
    bool owed = soft_ack_is_due(qp);
    soft_put_notice(qp, &owed, SOFT_ACK);
    if (send_output(tcp))
        soft_bump(&qp->traffic);
    if (was_blocked && !tcp->blocked)
        qp->unfinished = true;
    tcp_arm(qp);
}

/* False if a frame has to wait. */
static bool consume_buffer(struct dapl_qp *qp, struct tcp *tcp)
{
    while (qp->state == SOFT_QP_RUNNING && tcp->used < tcp->filled) {
        const uint32_t available = tcp->filled - tcp->used;
        if (qp->in.left) {
            const uint32_t length = DAPL_MIN(available, qp->in.left);
            soft_inbound_bytes(qp, tcp->in + tcp->used, length);
            tcp->used += length;
            continue;
        }
        struct soft_frame frame;
        if (available < sizeof(frame))
            break;
        memcpy(&frame, tcp->in + tcp->used, sizeof(frame));
        if (!soft_inbound_frame(qp, &frame))
            return false;
        tcp->used += sizeof(frame);
    }
    tcp->filled -= tcp->used;
    if (tcp->filled)
        memmove(tcp->in, tcp->in + tcp->used, tcp->filled);
    tcp->used = 0;
    return qp->state == SOFT_QP_RUNNING;
}

/* Returns whether the socket may hold more. */
static bool read_socket(struct dapl_qp *qp, struct tcp *tcp)
{
    const long fd = tcp->link.watch->fd, flags = MSG_DONTWAIT;
    struct soft_pieces pieces;
    const size_t direct = qp->in.left > COPIED_MAX ? soft_inbound_place(qp, &pieces) : 0;
    const size_t buffered = direct ? PEEK_SIZE : BUFFER_SIZE - tcp->filled;
    ssize_t count;
    if (direct) {
        struct iovec iov[SOFT_SEGMENTS_MAX + 1];
        memcpy(iov, pieces.iov, pieces.count * sizeof(*iov));
        iov[pieces.count] = (struct iovec){tcp->in, buffered};
        count = syscall(SYS_recvmsg, fd,
                        &(struct msghdr){.msg_iov = iov, .msg_iovlen = pieces.count + 1}, flags);
    } else {
        count = syscall(SYS_recvfrom, fd, tcp->in + tcp->filled, buffered, flags, NULL, NULL);
    }

    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            soft_qp_tell(qp, SOFT_NEWS_LOST);
        return false;
    }
    const size_t placed = DAPL_MIN((size_t)count, direct);
    soft_inbound_placed(qp, placed);
    tcp->filled += count - placed;
    soft_bump(&qp->traffic);
    return (size_t)count == direct + buffered;
}

static void tcp_receive(struct dapl_qp *qp)
{
    struct tcp *tcp = tcp_of(qp->link);
    const uint32_t executed = qp->in.executed;
    bool more = true;
    for (int reads = 0; consume_buffer(qp, tcp) && more && reads < READS_PER_TURN; reads++) {
        if (qp->in.executed != executed && qp->in.left)
            break; /* let the consumer and the peer hear of that before another long copy */
        more = read_socket(qp, tcp);
    }
}

/* The rest of a frame has to follow, or the peer could make no sense of the goodbye. */
static void tcp_seal(struct dapl_qp *qp)
{
    struct tcp *tcp = tcp_of(qp->link);
    if (!has_pending(tcp) || tcp->spill)
        return;
    size_t length = 0;
    for (int i = tcp->first_pending; i < tcp->pending_end; i++)
        length += tcp->pending[i].iov_len;
    char *end = tcp->spill = DAPL_TRY(NULL, malloc, length);
    if (!tcp->spill) {
        tcp->deaf = true;
        forget_output(tcp);
        shutdown(tcp->link.watch->fd, SHUT_RDWR);
        return;
    }
    for (int i = tcp->first_pending; i < tcp->pending_end; i++)
        end = mempcpy(end, tcp->pending[i].iov_base, tcp->pending[i].iov_len);
    tcp->pending[tcp->first_pending] = (struct iovec){tcp->spill, length};
    tcp->pending_end = tcp->first_pending + 1;
}

static void tcp_revoke(struct dapl_qp *qp, uint32_t key)
{
    (void)key;
    tcp_seal(qp);
}

/* Closing a socket with unread input discards its output, so all of that has to have left. */
static bool tcp_part(struct soft_link *link)
{
    struct tcp *tcp = tcp_of(link);
    const int fd = link->watch->fd;
    send_output(tcp);
    if (!tcp->parting && !tcp->deaf && has_room(tcp, sizeof(link->goodbye))) {
        memcpy(tcp->out + tcp->staged, &link->goodbye, sizeof(link->goodbye));
        tcp->staged += sizeof(link->goodbye);
        tcp->parting = true;
        send_output(tcp);
    }
    const ssize_t dropped = recv(fd, tcp->in, BUFFER_SIZE, MSG_DONTWAIT);
    if (tcp->deaf || dropped == 0 || (dropped < 0 && errno != EAGAIN))
        return true;

    const bool written = tcp->parting && !has_output(tcp);
    int unsent = 0;
    if (written && (ioctl(fd, SIOCOUTQNSD, &unsent) != 0 || !unsent))
        return true;
    return !set_interest(tcp, EPOLLIN | EPOLLRDHUP | (written ? 0 : EPOLLOUT));
}

static void tcp_rest(struct dapl_qp *qp)
{
    struct tcp *tcp = tcp_of(qp->link);
    if (!tcp->staged && !tcp->filled)
        madvise(tcp->out, 2 * (size_t)BUFFER_SIZE, MADV_DONTNEED);
}

static void tcp_destroy(struct soft_link *link)
{
    struct tcp *tcp = tcp_of(link);
    free(tcp->spill);
    munmap(tcp->out, 2 * (size_t)BUFFER_SIZE);
    free(tcp);
}

struct soft_link *soft_tcp_create(struct dapl_loop *loop, struct dapl_watch *watch)
{
    static const struct soft_link_ops ops = {.receive = tcp_receive,
                                             .put = tcp_put,
                                             .flush = tcp_flush,
                                             .arm = tcp_arm,
                                             .revoke = tcp_revoke,
                                             .seal = tcp_seal,
                                             .rest = tcp_rest,
                                             .part = tcp_part,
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
    tcp->link = (struct soft_link){.ops = &ops, .loop = loop, .watch = watch};
    tcp->interest = EPOLLIN | EPOLLRDHUP;
    forget_output(tcp);
    return &tcp->link;
}
