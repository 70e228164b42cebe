#include "dapl/util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "dapl/util/cancel.h"

enum { MESSAGE_MAX = 640, REMEMBERED_MESSAGES = 256 };

atomic_uint dapl_log_mask = DAPL_LOG_ERROR;

/* Each thread's reason is on the heap, to keep the library's static TLS small. */
static pthread_key_t reason_key;

__attribute__((constructor)) static void make_reason_key(void)
{
    pthread_key_create(&reason_key, free);
}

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

static void set_reason(const char *text)
{
    const int saved_errno = errno;
    char *reason = pthread_getspecific(reason_key);
    if (!reason && *text)
        pthread_setspecific(reason_key, reason = malloc(MESSAGE_MAX));
    if (reason)
        snprintf(reason, MESSAGE_MAX, "%s", text);
    errno = saved_errno;
}

void dapl_open_absent(const char *format, ...)
{
    char text[MESSAGE_MAX];
    FORMAT_INTO(text, format);
    set_reason(text);
    if (dapl_log_enabled(DAPL_LOG_WARNING))
        emit("", text);
}

void dapl_open_fault(const char *format, ...)
{
    char text[MESSAGE_MAX];
    FORMAT_INTO(text, format);
    set_reason(text);
    dapl_error("%s", text);
}

const char *dapl_open_reason(void)
{
    const char *reason = pthread_getspecific(reason_key);
    return reason ? reason : "";
}

void dapl_open_reason_clear(void)
{
    set_reason("");
}
