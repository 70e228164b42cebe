/* The TCP link. link.h says which lock guards it. */
#ifndef DAPL_SOFT_TCP_H
#define DAPL_SOFT_TCP_H

#include "dapl/soft/link/link.h"

struct soft_link *soft_tcp_create(int fd);

#endif
