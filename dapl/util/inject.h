/*
 * Fault injection (DAPL_INJECT), and the allocator that it can make fail. The plan is shared by
 * a provider's IAs: opening one with the setting starts it afresh, and it ends when the last such
 * IA closes. Safe from any thread and under any lock.
 */
#ifndef DAPL_UTIL_INJECT_H
#define DAPL_UTIL_INJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "dapl/util/compiler.h"

extern atomic_uint dapl_inject_users;

/* False, with the reason recorded for the open, if the plan is malformed. */
bool dapl_inject_start(const char *plan);
void dapl_inject_stop(void);

static inline bool dapl_inject_is_on(void)
{
    return unlikely(atomic_load_explicit(&dapl_inject_users, memory_order_relaxed));
}

bool dapl_inject_decide_failure(const char *call);

/* Ask before each call that acquires something. If it is to fail, errno is ENOMEM. */
static inline bool dapl_inject_fails(const char *call)
{
    return dapl_inject_is_on() && dapl_inject_decide_failure(call);
}

bool dapl_inject_decide_by_name(const char *call);

/* For a call that acquires nothing, which fails only if the plan names it. */
static inline bool dapl_inject_names(const char *call)
{
    return dapl_inject_is_on() && dapl_inject_decide_by_name(call);
}

/* DAPL_TRY(NULL, ibv_alloc_pd, context): the call's result, or `failure` if it is made to fail. */
#define DAPL_TRY(failure, call, ...) (dapl_inject_fails(#call) ? (failure) : call(__VA_ARGS__))

/* Whether this request is the one that breaks its connection. */
bool dapl_inject_breaks(void);
bool dapl_inject_wants_breaks(void);

/* For each connection message on a channel that can lose it: its fate, and its delay in ns. */
bool dapl_inject_drops(void);
uint64_t dapl_inject_delay(void);
/* For a reliable channel, where a loss shows only as the wait for a retransmission. */
uint64_t dapl_inject_stall(void);

/* Zeroed memory, to be released with free(). */
static inline void *dapl_calloc(size_t count, size_t size)
{
    return DAPL_TRY(NULL, calloc, count, size);
}

static inline void *dapl_realloc(void *memory, size_t count, size_t size)
{
    return DAPL_TRY(NULL, reallocarray, memory, count, size);
}

#endif
