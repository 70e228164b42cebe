/* Service points: public (PSP), reserved (RSP) and common (CSP). The IA's lock guards them. */
#ifndef DAPL_LISTEN_SP_H
#define DAPL_LISTEN_SP_H

#include "dapl/ep/ep.h"

struct dapl_sp {
    struct dapl_object object;
    struct dapl_sp_view view;
    enum dapl_kind kind;
    struct dapl_evd *evd;
    DAT_PSP_FLAGS flags;
    DAT_COMM comm;
    union dapl_address address;
    struct dapl_ep *reserved_ep;
    bool spent;                /* an RSP that has delivered its request */
    struct dapl_list requests; /* unanswered */
    int request_count;
};

#endif
