/* UD endpoints: one UDP socket each. Sending and receiving have the EP's lock; the rest, the IA's.
 */
#ifndef DAPL_SOFT_DATAGRAM_H
#define DAPL_SOFT_DATAGRAM_H

#include "dapl/soft/qp/qp.h"

DAT_RETURN soft_datagram_open(struct dapl_qp *qp);
void soft_datagram_close(struct dapl_qp *qp);
uint32_t soft_datagram_qpn(const struct dapl_qp *qp);
struct dapl_ah *soft_ah_create(const union dapl_address *host);

void soft_datagram_send(struct dapl_qp *qp, struct soft_request *request, const struct dapl_ah *ah,
                        uint32_t qpn);
/* Returns about how many bytes it moved. One that finds no receive is lost, as on hardware. */
uint32_t soft_datagram_receive(struct dapl_qp *qp);

#endif
