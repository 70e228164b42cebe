/*
 * The provider's sockets. A forked child closes them all at once: otherwise it would keep its
 * parent's connections and qualifiers alive after the parent's death. Safe under any lock.
 */
#ifndef DAPL_SOFT_SOCKETS_H
#define DAPL_SOFT_SOCKETS_H

#include <sys/un.h>

#include "dapl/base/ia.h"

/* Non-blocking and close-on-exec. These return -1 and set errno on failure. */
int soft_socket(int family, int type);
int soft_socket_accept(int listener);
/* Ignores -1, and leaves errno alone. */
void soft_socket_close(int fd);

/* No delay, and keep-alives that find a dead host. */
void soft_socket_tune(int fd);

/* The name, in the abstract namespace, of the listener for a qualifier. Returns its size. */
socklen_t soft_local_name(struct sockaddr_un *name, const union dapl_address *host,
                          DAT_CONN_QUAL qualifier);
/* Whether the address belongs to this network namespace. */
bool soft_address_is_local(const union dapl_address *host);

/* The limit of the process that errno points to, with its cure; or NULL. */
const char *soft_limit_reached(void);
/* Prints that, if there is one, and returns the result for the call that met it. */
DAT_RETURN soft_report_limit(void);

#endif
