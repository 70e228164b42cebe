/* What the providers in this process ask of libibverbs. Read it once the connections are made. */
#ifndef TEST_UCM_SPY_H
#define TEST_UCM_SPY_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

extern struct spy {
    struct spied_qp {
        struct ibv_qp_attr rtr, rts;
    } qps[2]; /* the first two reliable QPs to be connected, one after the other */
    atomic_int connected;
    void (*_Atomic before_address_handle)(struct ibv_pd *pd); /* optional */
    struct ibv_pd *_Atomic last_pd;                           /* to be allocated */
    atomic_int freed_pds;
} spy;

#endif
