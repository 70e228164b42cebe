#include "dapl/soft/cm/conn.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "dapl/soft/link/sockets.h"
#include "dapl/soft/qp/adapter.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"

const char dapl_cm_name[] = "SOFT";

static DAT_RETURN run_out(void)
{
    const char *limit = soft_limit_reached();
    dapl_open_fault("soft: %s", limit ? limit : "out of memory");
    return DAPL_NO_MEMORY;
}

DAT_RETURN dapl_cm_open(struct dapl_ia *ia, const char *where, int port)
{
    (void)port;
    /* Without a descriptor to spare, the look-up would say that there is no such interface. */
    const int spare = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (spare < 0 && soft_limit_reached())
        return run_out();
    if (spare >= 0)
        close(spare);
    if (!dapl_address_find_local(where, &ia->address))
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    if (dapl_address_is_wildcard(&ia->address) || !soft_address_is_local(&ia->address)) {
        dapl_open_absent("%s is not an address of this machine, or its interface is down; "
                         "`ip address` lists them",
                         dapl_address_format(&ia->address).text);
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    }

    struct dapl_cm *cm = dapl_calloc(1, sizeof(*cm));
    if (!cm || !soft_adapter_open(ia)) {
        const DAT_RETURN result = run_out();
        free(cm);
        return result;
    }
    dapl_list_init(&cm->conns);
    dapl_list_init(&cm->silent);
    dapl_list_init(&cm->unready);
    ia->cm = cm;
    dapl_ia_add_attr(ia, "DAT_IB_DEVICE_NAME", "%s", where);
    dapl_ia_add_attr(ia, "DAT_IB_PORT_STATUS", "ACTIVE");
    return DAT_SUCCESS;
}

void dapl_cm_close(struct dapl_ia *ia)
{
    dapl_list_each (struct soft_conn, conn, &ia->cm->conns, link)
        soft_conn_destroy(conn);
    free(ia->cm);
    ia->cm = NULL;
    soft_adapter_close(ia);
}

void soft_conn_trace(const struct soft_conn *conn, const char *verb, const char *what)
{
    dapl_trace(DAPL_LOG_CM, "EP %" PRIu64 " %s %s: %s peer %s, qualifier %" PRIu64,
               conn->core.ep ? conn->core.ep->number : 0, verb, what, conn->local ? "shm" : "tcp",
               dapl_address_format(&conn->host).text, conn->qualifier);
}

struct soft_conn *soft_conn_create(struct dapl_ia *ia,
                                   void (*ready)(struct dapl_watch *watch, uint32_t events))
{
    struct soft_conn *conn = dapl_calloc(1, sizeof(*conn));
    if (!conn)
        return NULL;
    conn->ia = ia;
    conn->fd = conn->memory_fd = -1;
    conn->watch.ready = ready;
    dapl_list_append(&ia->cm->conns, &conn->link);
    return conn;
}

bool soft_conn_set_socket(struct soft_conn *conn, int fd, uint32_t events)
{
    if (dapl_watch_add(&conn->ia->loop, &conn->watch, fd, events) != 0) {
        soft_socket_close(fd);
        return false;
    }
    conn->fd = fd;
    return true;
}

void soft_conn_close_socket(struct soft_conn *conn)
{
    dapl_watch_remove(&conn->ia->loop, &conn->watch);
    dapl_timer_stop(&conn->ia->loop, &conn->timer);
    if (conn->data_link)
        conn->data_link->ops->destroy(conn->data_link);
    if (conn->memory_fd >= 0)
        close(conn->memory_fd);
    soft_socket_close(conn->fd);
    conn->data_link = NULL;
    conn->fd = conn->memory_fd = -1;
    conn->heard = 0;
    conn->cross_memory = conn->stalled = false;
}

void soft_conn_destroy(struct soft_conn *conn)
{
    soft_conn_close_socket(conn);
    conn->ia->cm->silent_count -= dapl_list_is_linked(&conn->silent_link);
    dapl_list_remove(&conn->silent_link);
    dapl_list_remove(&conn->unready_link);
    dapl_list_remove(&conn->link);
    free(conn);
}

void soft_conn_set_timer(struct soft_conn *conn, uint64_t delay,
                         void (*expired)(struct dapl_timer *timer))
{
    conn->timer.expired = expired;
    dapl_timer_start(&conn->ia->loop, &conn->timer, dapl_now() + delay);
}

static void report_ending(struct dapl_timer *timer)
{
    struct soft_conn *conn = dapl_container_of(timer, struct soft_conn, timer);
    const struct dapl_cm_report report = conn->ending;
    dapl_conn_report(&conn->core, &report);
}

void soft_conn_end(struct soft_conn *conn, enum dapl_cm_event what, const char *why)
{
    conn->has_ended = true;
    conn->ending.what = what;
    conn->ending.why = why;
    dapl_watch_remove(&conn->ia->loop, &conn->watch);
    soft_conn_set_timer(conn, 0, report_ending);
}
