/*
 * Where siw, the kernel's software iWARP, breaks the rules of verbs. Its data path is wrapped, so
 * that neither the rest of the library nor another device pays for that. Safe under any lock.
 */
#ifndef DAPL_VERBS_SIW_H
#define DAPL_VERBS_SIW_H

#include "dapl/verbs/verbs.h"

/* These three do nothing to another device. The first comes before anything is made on it. */
void dapl_siw_open(struct dapl_device *device);
void dapl_siw_close(struct dapl_device *device);
/* Before the QP is destroyed. */
void dapl_siw_forget(struct ibv_qp *qp);

/*
 * Whether a failure may be just the connection's end. siw reports a request that the peer's close
 * cut short just as one with a bad key, but only then has it counted the request's bytes. Its
 * QP_FATAL and QP_REQ_ERR events mean either. If it is sending when a marker arrives, it answers
 * with stale bytes, which ends the stream with an access error; but all before the marker has
 * arrived.
 */
static inline bool dapl_siw_was_cut_short(const struct ibv_wc *wc, const struct dapl_dto *dto)
{
    if (dto->flags & DAPL_DTO_MARKER)
        return wc->status != IBV_WC_SUCCESS;
    return wc->status == IBV_WC_LOC_QP_OP_ERR &&
           wc->byte_len == (dto->op == DAPL_OP_READ ? 0 : dto->length);
}

/*
 * siw sends on a TCP socket from within the caller's system call, and a reset socket raises SIGPIPE
 * there. Between these two the signal is blocked, and then it is discarded. Both keep errno.
 */
bool dapl_siw_block_sigpipe(void);
void dapl_siw_restore_sigpipe(bool was_blocked);

#endif
