/* Test data that depends on a seed and on position, so stale and misplaced bytes both show. */
#ifndef COMMON_PATTERN_H
#define COMMON_PATTERN_H

#include <stddef.h>
#include <stdint.h>

void pattern_fill(uint8_t *bytes, size_t size, uint64_t seed);
/* Fails at the first wrong byte, naming `what` brought it. */
void pattern_check(const uint8_t *bytes, size_t size, uint64_t seed, const char *what);
/* The same for bytes that should all hold one value, which is how upstream's programs fill them. */
void pattern_check_filled(const uint8_t *bytes, size_t from, size_t to, uint8_t value,
                          const char *what);

/* The last byte of a write that its target spins on: never 0, nor that of the round before. */
static inline uint8_t pattern_mark(uint64_t round)
{
    return 0x80 | (uint8_t)round;
}

#endif
