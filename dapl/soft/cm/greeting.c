#include "dapl/soft/cm/greeting.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "dapl/soft/link/sockets.h"
#include "dapl/soft/qp/datagram.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"

union one_descriptor {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static const struct {
    const char *name;
    DAT_IA_COUNTERS sent, received;
} kinds[] = {
    [SOFT_REQUEST] = {"REQ", DCNT_IA_CM_REQ_TX, DCNT_IA_CM_REQ_RX},
    [SOFT_ACCEPT] = {"REP", DCNT_IA_CM_REP_TX, DCNT_IA_CM_REP_RX},
    [SOFT_READY] = {"RTU", DCNT_IA_CM_RTU_TX, DCNT_IA_CM_RTU_RX},
    [SOFT_REJECT] = {"REJ (consumer)", DCNT_IA_CM_USER_REJ_TX, DCNT_IA_CM_USER_REJ_RX},
    [SOFT_REFUSE] = {"REJ (provider)", DCNT_IA_CM_ERR_REJ_TX, DCNT_IA_CM_ERR_REJ_RX},
    [SOFT_UNHEARD] = {"REJ (no listener)", DCNT_IA_CM_ERR_REJ_TX, DCNT_IA_CM_ERR_REJ_RX},
};

struct soft_greeting soft_greeting_make(const struct soft_conn *conn, enum soft_greeting_type type,
                                        struct dapl_private_data data)
{
    struct soft_greeting greeting = {.magic = SOFT_MAGIC,
                                     .version = SOFT_VERSION,
                                     .type = type,
                                     .data_size = data.size,
                                     .qualifier = conn->qualifier,
                                     .host = conn->ia->address};
    if (conn->core.ep && conn->core.ep->datagram) {
        greeting.flags = SOFT_GREETS_DATAGRAM;
        greeting.qpn = soft_datagram_qpn(conn->core.ep->qp);
    }
    if (conn->core.ep && conn->core.ep->srq)
        greeting.flags |= SOFT_GREETS_SRQ;
    if (data.size)
        memcpy(greeting.data, data.bytes, data.size);
    return greeting;
}

/* The socket is all but empty, so it takes the whole of so short a message or is dead. */
bool soft_greeting_send(struct soft_conn *conn, const struct soft_greeting *greeting, int memory_fd)
{
    struct soft_greeting copy = *greeting;
    if (conn->cross_memory) {
        copy.flags |= SOFT_GREETS_CROSS_MEMORY;
        copy.mapping = (uintptr_t)soft_shm_of(conn->data_link)->shared;
        copy.pid = getpid();
        copy.thread = conn->ia->loop.thread_id;
    }
    struct iovec iov = {&copy, sizeof(copy)};
    struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1};
    union one_descriptor control = {0};
    if (memory_fd >= 0) {
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), &memory_fd, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    dapl_count(conn->ia, kinds[copy.type].sent);
    soft_conn_trace(conn, "sent", kinds[copy.type].name);
    return sendmsg(conn->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)sizeof(copy);
}

static void keep_descriptors(struct soft_conn *conn, const struct cmsghdr *header)
{
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return;
    for (size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
        if (conn->memory_fd >= 0)
            close(conn->memory_fd);
        memcpy(&conn->memory_fd, CMSG_DATA(header) + offset, sizeof(int));
    }
}

/* Never reads beyond the greeting: frames may follow it. */
static bool read_more(struct soft_conn *conn)
{
    struct iovec iov = {(char *)&conn->greeting + conn->heard,
                        sizeof(conn->greeting) - conn->heard};
    union one_descriptor control;
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    const ssize_t count = recvmsg(conn->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count <= 0)
        return count < 0 && (errno == EAGAIN || errno == EINTR);
    if (message.msg_flags & MSG_CTRUNC) { /* there was no room for the descriptor */
        errno = EMFILE;
        soft_report_limit();
    }
    keep_descriptors(conn, CMSG_FIRSTHDR(&message));
    conn->heard += count;
    return true;
}

static void end_stall(struct dapl_timer *timer)
{
    struct soft_conn *conn = dapl_container_of(timer, struct soft_conn, timer);
    dapl_watch_change(&conn->ia->loop, &conn->watch, EPOLLIN | EPOLLRDHUP);
    conn->watch.ready(&conn->watch, EPOLLIN);
}

static bool is_stalled(struct soft_conn *conn)
{
    if (conn->stalled)
        return dapl_heap_holds(&conn->timer.node);
    const uint64_t stall = dapl_inject_stall();
    if (!stall)
        return false;
    conn->stalled = true;
    dapl_watch_change(&conn->ia->loop, &conn->watch, EPOLLONESHOT);
    soft_conn_set_timer(conn, stall, end_stall);
    return true;
}

static enum soft_hearing garbage(struct soft_conn *conn)
{
    dapl_count(conn->ia, DCNT_IA_CM_ERR_UNEXPECTED);
    soft_conn_trace(conn, "received", "garbage");
    return SOFT_HEARD_END;
}

enum soft_hearing soft_greeting_hear(struct soft_conn *conn)
{
    const struct soft_greeting *greeting = &conn->greeting;
    if (conn->heard < sizeof(*greeting) && !read_more(conn))
        return SOFT_HEARD_END;
    if (conn->heard < offsetof(struct soft_greeting, type))
        return SOFT_HEARD_NOTHING;
    if (greeting->magic != SOFT_MAGIC)
        return garbage(conn);
    if (greeting->version != SOFT_VERSION) {
        /* The text leaves out what a peer could vary, so that it is printed only once. */
        dapl_error("soft: a peer speaks another version of the protocol than this library's %d; "
                   "install the same libdaplsoft.so.2 on both sides",
                   SOFT_VERSION);
        return SOFT_HEARD_OTHER_VERSION;
    }
    if (conn->heard < sizeof(*greeting))
        return SOFT_HEARD_NOTHING;
    if (greeting->type < SOFT_REQUEST || greeting->type > SOFT_UNHEARD ||
        greeting->data_size > sizeof(greeting->data))
        return garbage(conn);
    if (is_stalled(conn))
        return SOFT_HEARD_NOTHING;

    conn->heard = 0;
    conn->stalled = false;
    dapl_count(conn->ia, kinds[greeting->type].received);
    soft_conn_trace(conn, "received", kinds[greeting->type].name);
    return SOFT_HEARD;
}
