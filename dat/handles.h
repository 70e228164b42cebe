/*
 * The table of open IAs. A consumer knows an IA by a small number; every other handle is a
 * provider's pointer. Look-ups take no lock, so a provider may make them while holding its own.
 */
#ifndef DAT_HANDLES_H
#define DAT_HANDLES_H

#include <stdbool.h>
#include <stdint.h>

#include "dat/api.h"

/* No object lives in the first page, so anything below this is NULL or an IA's number. */
#define DAT_HANDLE_LIMIT 4096

struct dat_registration;

static inline bool dat_is_pointer(DAT_HANDLE handle)
{
    return __builtin_expect((uintptr_t)handle >= DAT_HANDLE_LIMIT, 1);
}

/* Atomic, because a provider rewrites this word when another thread frees the object. */
static inline const DAT_PROVIDER *dat_table_of(DAT_HANDLE pointer)
{
    return __atomic_load_n((const DAT_PROVIDER **)pointer, __ATOMIC_RELAXED);
}

/* The provider's pointer for an open IA, given its number or that pointer; otherwise NULL. */
DAT_IA_HANDLE dat_ia_pointer(DAT_IA_HANDLE ia);

static inline DAT_HANDLE dat_any_pointer(DAT_HANDLE handle)
{
    return dat_is_pointer(handle) ? handle : dat_ia_pointer(handle);
}

/* Returns the new IA's number, or NULL if the table is full. */
DAT_IA_HANDLE dat_handle_add(DAT_IA_HANDLE pointer, struct dat_registration *registration);

/* The right to close an IA, which one thread holds at a time. The IA can be looked up meanwhile. */
struct dat_claim {
    uintptr_t number;
    DAT_IA_HANDLE pointer;
    struct dat_registration *registration;
};

bool dat_handle_claim(DAT_IA_HANDLE ia, struct dat_claim *claim);
void dat_handle_unclaim(const struct dat_claim *claim);
void dat_handle_remove(const struct dat_claim *claim);

#endif
