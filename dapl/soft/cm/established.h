/* A connection's life from its last greeting on, with the IA's lock. */
#ifndef DAPL_SOFT_ESTABLISHED_H
#define DAPL_SOFT_ESTABLISHED_H

#include "dapl/soft/cm/conn.h"

/* Starts the QP, or resolves the address, and reports ESTABLISHED. */
void soft_conn_establish(struct soft_conn *conn, const struct soft_greeting *peer,
                         struct dapl_private_data data);

#endif
