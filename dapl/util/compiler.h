/* Hints to the compiler, and the few macros that every file wants. */
#ifndef DAPL_UTIL_COMPILER_H
#define DAPL_UTIL_COMPILER_H

#include <stddef.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define DAPL_ASSUME(x) ((x) ? (void)0 : __builtin_unreachable())

#define DAPL_EXPORT __attribute__((visibility("default")))
#define DAPL_INLINE static inline __attribute__((always_inline))
/* The data path: everything it calls is folded into it, except what is marked otherwise. */
#define DAPL_HOT __attribute__((hot, flatten))
#define DAPL_COLD __attribute__((cold, noinline))
#define DAPL_NOINLINE __attribute__((noinline))
#define DAPL_PRINTF(text, first) __attribute__((format(printf, text, first)))

#if defined(__SANITIZE_THREAD__)
#define DAPL_THREAD_SANITIZER 1
#elif defined(__has_feature)
#define DAPL_THREAD_SANITIZER __has_feature(thread_sanitizer)
#else
#define DAPL_THREAD_SANITIZER 0
#endif

#define DAPL_CACHE_LINE 64
#define DAPL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define DAPL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define DAPL_MAX(a, b) ((a) > (b) ? (a) : (b))
#define dapl_container_of(pointer, type, member)                                                   \
    ((type *)((char *)(pointer)-offsetof(type, member)))

/* Starts to fetch a line for writing. On x86 the builtin would need a -m flag to do that. */
DAPL_INLINE void dapl_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline void dapl_cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
