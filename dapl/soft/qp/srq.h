/* Shared receive queues. The SRQ's lock guards one; a QP takes it under its EP's. */
#ifndef DAPL_SOFT_SRQ_H
#define DAPL_SOFT_SRQ_H

#include "dapl/soft/qp/qp.h"

/* If it is empty, the QP gets a turn when a buffer is posted. */
struct soft_work *soft_srq_take(struct dapl_qp *qp);
void soft_srq_forget(struct dapl_qp *qp);

#endif
