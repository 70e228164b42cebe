#include "dat/handles.h"

#include <pthread.h>
#include <stdatomic.h>

#include "dat/locks.h"

static struct slot {
    _Atomic(DAT_IA_HANDLE) pointer;                  /* NULL while the number is free */
    _Atomic(struct dat_registration *) registration; /* NULL while it is free or claimed */
} slots[DAT_HANDLE_LIMIT];

static atomic_uintptr_t newest;

/*
 * Returns 0 for a stranger. Newest first: that finds most IAs at once, and prefers a new IA to a
 * closed one that had the same address and has yet to leave the table.
 */
static uintptr_t number_of(DAT_IA_HANDLE ia)
{
    if (!dat_is_pointer(ia))
        return (uintptr_t)ia;
    uintptr_t start = newest;
    for (uintptr_t age = 0; age < DAT_HANDLE_LIMIT; age++) {
        uintptr_t number = (start - age) % DAT_HANDLE_LIMIT;
        if (slots[number].pointer == ia)
            return number;
    }
    return 0;
}

DAT_IA_HANDLE dat_ia_pointer(DAT_IA_HANDLE ia)
{
    return slots[number_of(ia)].pointer;
}

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE from, DAT_IA_HANDLE *to)
{
    uintptr_t number = number_of(from);
    DAT_IA_HANDLE pointer = slots[number].pointer;
    if (!pointer)
        return DAT_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
    if (!to)
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    *to = dat_is_pointer(from) ? (DAT_IA_HANDLE)number : pointer;
    return DAT_SUCCESS;
}

/* Numbers are handed out in rotation, so that a stale one stays invalid for as long as it can. */
DAT_IA_HANDLE dat_handle_add(DAT_IA_HANDLE pointer, struct dat_registration *registration)
{
    uintptr_t found = 0;
    pthread_mutex_lock(&dat_table_lock);
    for (uintptr_t step = 1; step <= DAT_HANDLE_LIMIT && !found; step++) {
        uintptr_t number = (newest + step) % DAT_HANDLE_LIMIT;
        if (!slots[number].pointer)
            found = number;
    }
    if (found) {
        slots[found].pointer = pointer;
        slots[found].registration = registration;
        newest = found;
    }
    pthread_mutex_unlock(&dat_table_lock);
    return (DAT_IA_HANDLE)found;
}

bool dat_handle_claim(DAT_IA_HANDLE ia, struct dat_claim *claim)
{
    claim->number = number_of(ia);
    claim->registration = atomic_exchange(&slots[claim->number].registration, NULL);
    claim->pointer = slots[claim->number].pointer;
    return claim->registration != NULL;
}

void dat_handle_unclaim(const struct dat_claim *claim)
{
    slots[claim->number].registration = claim->registration;
}

void dat_handle_remove(const struct dat_claim *claim)
{
    slots[claim->number].pointer = NULL;
}
