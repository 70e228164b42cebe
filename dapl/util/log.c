#include "dapl/util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "dapl/util/cancel.h"

enum { MESSAGE_MAX = 640, REMEMBERED_MESSAGES = 256 };

atomic_uint dapl_log_mask = DAPL_LOG_ERROR;
static _Thread_local char open_reason[MESSAGE_MAX];

/* One write, past stdio, so that the lines of threads and ranks do not mix. */
static void emit(const char *stamp, const char *text)
{
    DAPL_HOLD_OFF_CANCEL();
    const int saved_errno = errno;
    char line[MESSAGE_MAX + 64];
    const int length = snprintf(line, sizeof(line), "dapl[%d]%s: %s\n", (int)getpid(), stamp, text);
    while (write(STDERR_FILENO, line, DAPL_MIN((size_t)length, sizeof(line) - 1)) < 0 &&
           errno == EINTR)
        continue;
    errno = saved_errno;
}

static bool is_new(const char *text)
{
    static _Atomic uint64_t seen[REMEMBERED_MESSAGES];
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);

    for (size_t i = 0; i < REMEMBERED_MESSAGES; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[i], &found, hash))
            return true;
        if (found == hash)
            return false;
    }
    return true;
}

#define FORMAT_INTO(buffer, format)                                                                \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(buffer, sizeof(buffer), format, arguments);                                      \
        va_end(arguments);                                                                         \
    } while (0)

DAPL_COLD void dapl_error(const char *format, ...)
{
    char text[MESSAGE_MAX];
    FORMAT_INTO(text, format);
    if (dapl_log_enabled(DAPL_LOG_ERROR) && is_new(text))
        emit("", text);
}

DAPL_COLD void dapl_log_line(const char *format, ...)
{
    char text[MESSAGE_MAX], stamp[40];
    FORMAT_INTO(text, format);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(stamp, sizeof(stamp), " %02d:%02d:%02d.%06ld", (int)(now.tv_sec / 3600 % 24),
             (int)(now.tv_sec / 60 % 60), (int)(now.tv_sec % 60), now.tv_nsec / 1000);
    emit(stamp, text);
}

void dapl_open_absent(const char *format, ...)
{
    FORMAT_INTO(open_reason, format);
    if (dapl_log_enabled(DAPL_LOG_WARNING))
        emit("", open_reason);
}

void dapl_open_fault(const char *format, ...)
{
    FORMAT_INTO(open_reason, format);
    dapl_error("%s", open_reason);
}

const char *dapl_open_reason(void)
{
    return open_reason;
}

void dapl_open_reason_clear(void)
{
    open_reason[0] = '\0';
}
