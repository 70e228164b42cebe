/* One QP's share of a poll. */
#ifndef DAPL_SOFT_VISIT_H
#define DAPL_SOFT_VISIT_H

#include "dapl/soft/qp/qp.h"

/* Has the EVD's lock, and takes the EP's. True if it has left the CQ with a completion. */
bool soft_visit(struct dapl_qp *qp, struct dapl_cq *cq);

#endif
