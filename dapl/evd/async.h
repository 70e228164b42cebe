/*
 * Where an IA's asynchronous events go. One IA may use another's EVD, and either may close first,
 * so ia->async_evd has a lock of its own. These take it, and must hold no EVD's.
 */
#ifndef DAPL_EVD_ASYNC_H
#define DAPL_EVD_ASYNC_H

#include "dapl/evd/evd.h"

/* The handle is an EVD of this provider's, or DAT_EVD_ASYNC_EXISTS. */
DAT_RETURN dapl_async_open(struct dapl_ia *ia, DAT_EVD_HANDLE handle);
void dapl_async_close(struct dapl_ia *ia);
DAT_EVD_HANDLE dapl_async_handle(struct dapl_ia *ia);
void dapl_async_adopt(struct dapl_evd *evd); /* if its IA has none */
bool dapl_async_is_shared(const struct dapl_evd *evd);
void dapl_async_forget(const struct dapl_evd *evd);

/* Needs the IA's lock. */
void dapl_async_post(struct dapl_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE subject,
                     DAT_COUNT reason);

#endif
