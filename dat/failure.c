#include "dat/failure.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "dat/api.h"

static _Thread_local char reason[768];

const char *dat_open_failure(void)
{
    return reason;
}

void dat_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
}

void dat_failure_clear(void)
{
    reason[0] = '\0';
}

void dat_failure_announce(void)
{
    /* Hashes of what has been said. Once it is full, the process has said enough. */
    static _Atomic uint64_t said[64];
    uint64_t hash = 1;
    for (const char *c = reason; *c; c++)
        hash = hash * 1099511628211 + (unsigned char)*c;

    for (size_t i = 0; i < sizeof(said) / sizeof(*said); i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&said[i], &found, hash))
            dat_warn("%s", reason);
        if (found == 0 || found == hash)
            return;
    }
}

void dat_warn(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "dapl: %s\n", text);
}
