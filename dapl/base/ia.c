#include "dapl/base/ia.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "dapl/util/futex.h"
#include "dapl/util/log.h"

/* libdat2 exports it, but no header declares it. */
DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE in, DAT_IA_HANDLE *out);

DAT_IA_HANDLE dapl_ia_handle(struct dapl_ia *ia)
{
    DAT_IA_HANDLE handle;
    return dats_get_ia_handle(ia, &handle) == DAT_SUCCESS ? handle : ia;
}

bool dapl_ia_allows(const struct dapl_ia *ia, const char *what, int64_t figure, int64_t limit)
{
    if (figure > limit)
        dapl_error("%s: %s is %" PRId64 ", and this adapter's limit is %" PRId64, ia->name, what,
                   figure, limit);
    return figure >= 0 && figure <= limit;
}

void dapl_ia_add_attr(struct dapl_ia *ia, const char *name, const char *format, ...)
{
    if (ia->named_count == DAPL_NAMED_ATTR_MAX)
        return;
    char *value = ia->named_values[ia->named_count];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, DAPL_NAMED_VALUE_MAX, format, arguments);
    va_end(arguments);
    ia->named[ia->named_count++] = (DAT_NAMED_ATTR){name, value};
}

bool dapl_ia_lock_until(struct dapl_ia *ia, uint64_t deadline)
{
    const uint64_t now = dapl_now(), left = deadline > now ? deadline - now : 0;
    const struct timespec until = dapl_timespec(dapl_read_clock(CLOCK_REALTIME) + left);
    ia->loop.callers++;
    const bool locked = pthread_mutex_timedlock(&ia->mutex, &until) == 0;
    ia->loop.callers--;
    if (locked) {
        dapl_note_locked(&ia->mutex, DAPL_RANK_IA);
        ia->cancel_state = dapl_cancel_hold_off();
    }
    return locked;
}

void dapl_ia_begin_slow_call(struct dapl_ia *ia)
{
    ia->slow_calls++;
    dapl_ia_unlock(ia);
    dapl_assert_no_lock();
}

void dapl_ia_end_slow_call(struct dapl_ia *ia)
{
    dapl_ia_lock(ia);
    if (--ia->slow_calls == 0 && ia->closing)
        dapl_futex_wake(&ia->slow_calls, 1);
}

void dapl_ia_await_slow_calls(struct dapl_ia *ia)
{
    for (unsigned calls; (calls = ia->slow_calls);) {
        dapl_ia_unlock(ia);
        dapl_futex_wait(&ia->slow_calls, calls, DAPL_NEVER);
        dapl_ia_lock(ia);
    }
}
