/* Messages, all to stderr, one line each. Safe from any thread and under any lock. */
#ifndef DAPL_UTIL_LOG_H
#define DAPL_UTIL_LOG_H

#include <stdatomic.h>
#include <stdbool.h>

#include "dapl/util/compiler.h"

/* The bits of DAPL_DBG_TYPE, which are upstream's. */
enum dapl_log_type {
    DAPL_LOG_ERROR = 0x1,   /* faults that name their cure; on by default */
    DAPL_LOG_WARNING = 0x2, /* why an absent adapter did not open; failed operations */
    DAPL_LOG_EVD = 0x4,
    DAPL_LOG_CM = 0x8,  /* connection messages */
    DAPL_LOG_EP = 0x10, /* endpoint transitions */
    DAPL_LOG_UTIL = 0x20,
};

extern atomic_uint dapl_log_mask; /* set by dapl_settings_load */

static inline bool dapl_log_enabled(enum dapl_log_type type)
{
    return unlikely(atomic_load_explicit(&dapl_log_mask, memory_order_relaxed) & type);
}

/* Something that the user has to put right. The same text is printed only once. */
void dapl_error(const char *format, ...) DAPL_PRINTF(1, 2);

/* Prints always, with a time stamp. */
void dapl_log_line(const char *format, ...) DAPL_PRINTF(1, 2);

#define dapl_trace(type, ...) (dapl_log_enabled(type) ? dapl_log_line(__VA_ARGS__) : (void)0)

/*
 * Record, for this thread, why an adapter does not open. Programs probe for absent adapters as a
 * matter of course, so that is printed only on request; a fault is printed like dapl_error.
 */
void dapl_open_absent(const char *format, ...) DAPL_PRINTF(1, 2);
void dapl_open_fault(const char *format, ...) DAPL_PRINTF(1, 2);
const char *dapl_open_reason(void); /* "" if there is none */
void dapl_open_reason_clear(void);

#endif
