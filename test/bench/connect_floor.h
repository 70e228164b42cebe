/* The floor under any connection manager: the same QP transitions, with no message and no event. */
#ifndef BENCH_CONNECT_FLOOR_H
#define BENCH_CONNECT_FLOOR_H

#include <infiniband/verbs.h>

void floor_open(const char *device_name, int gid_index);
struct ibv_qp *floor_create(void); /* in INIT, as an endpoint's is */
void floor_connect(struct ibv_qp *qp);
void floor_close(struct ibv_qp *qp);

#endif
