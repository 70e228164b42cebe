/*
 * A copy that checks a permit first, and that is cut short if its thread is stopped, loses its
 * processor or takes a signal before the last byte: a restartable sequence, in Linux's terms.
 */
#ifndef DAPL_SOFT_GUARDED_COPY_H
#define DAPL_SOFT_GUARDED_COPY_H

#include <linux/rseq.h>
#include <stdbool.h>
#include <stdint.h>

#include "dapl/util/compiler.h"

/* From 2.35, glibc registers each thread's record with the kernel, and says where it lies. */
extern const ptrdiff_t libc_rseq_offset __asm__("__rseq_offset") __attribute__((weak));
extern const unsigned libc_rseq_size __asm__("__rseq_size") __attribute__((weak));

#if defined(__x86_64__)

static inline bool soft_can_guard_copies(void)
{
    return &libc_rseq_size && libc_rseq_size;
}

/* At least one byte. False if the permit is not `expected`, or the last byte was not stored. */
DAPL_INLINE bool soft_guarded_copy(void *to, const void *from, uint64_t length,
                                   const _Atomic uint64_t *permit, uint64_t expected)
{
    uint64_t scratch;
    __asm__ volatile(
        ".pushsection .data.rel.ro, \"aw\"\n"
        ".balign 32\n"
        "0: .quad 0, 1f, 7f - 1f, 6f\n" /* a struct rseq_cs */
        ".popsection\n"
        "   lea 0b(%%rip), %[scratch]\n"
        "   mov %[scratch], %%fs:%c[field](%[record])\n"
        "1: cmp %[expected], %[permit]\n"
        "   jne 6f\n"
        "   dec %%rcx\n"
        "   cmp $128, %%rcx\n"
        "   jb 3f\n"
        "   rep movsb\n"
        "   jmp 5f\n"
        "2: mov (%%rsi), %[scratch]\n" /* by words */
        "   mov %[scratch], (%%rdi)\n"
        "   add $8, %%rsi\n"
        "   add $8, %%rdi\n"
        "3: sub $8, %%rcx\n"
        "   jae 2b\n"
        "   add $8, %%rcx\n"
        "   jz 5f\n"
        "4: movzbl -1(%%rsi, %%rcx), %k[scratch]\n" /* by bytes */
        "   mov %b[scratch], -1(%%rdi, %%rcx)\n"
        "   dec %%rcx\n"
        "   jnz 4b\n"
        "5: movzbl (%[last_from]), %k[scratch]\n"
        "   mov %b[scratch], (%[last_to])\n"
        "7: xor %k[scratch], %k[scratch]\n"
        "   jmp 8f\n"
        "   .byte 0x0f, 0xb9, 0x3d\n" /* glibc's signature, as an operand of ud1 */
        "   .long 0x53053053\n"
        "6: mov $1, %k[scratch]\n"
        "8:"
        : [scratch] "=&r"(scratch), "+&D"(to), "+&S"(from), "+&c"(length)
        : [record] "r"(libc_rseq_offset), [field] "i"(offsetof(struct rseq, rseq_cs)),
          [permit] "m"(*(const uint64_t *)permit), [expected] "r"(expected),
          [last_to] "r"((char *)to + length - 1), [last_from] "r"((const char *)from + length - 1)
        : "memory", "cc");
    return !scratch;
}

#else

static inline bool soft_can_guard_copies(void)
{
    return false;
}

#define soft_guarded_copy(to, from, length, permit, expected)                                      \
    ((void)(to), (void)(from), (void)(permit), false)

#endif
#endif
