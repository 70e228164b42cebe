/* Sends and receives the messages that open a connection, with the IA's lock. */
#ifndef DAPL_SOFT_GREETING_H
#define DAPL_SOFT_GREETING_H

#include "dapl/soft/cm/conn.h"

enum soft_hearing { SOFT_HEARD_NOTHING, SOFT_HEARD, SOFT_HEARD_END, SOFT_HEARD_OTHER_VERSION };

struct soft_greeting soft_greeting_make(const struct soft_conn *conn, enum soft_greeting_type type,
                                        struct dapl_private_data data);
/* Passes memory_fd along unless it is -1. */
bool soft_greeting_send(struct soft_conn *conn, const struct soft_greeting *greeting,
                        int memory_fd);
/* Reads into conn->greeting. Garbage counts as the end. */
enum soft_hearing soft_greeting_hear(struct soft_conn *conn);

#endif
