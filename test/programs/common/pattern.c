#include "test/programs/common/pattern.h"

#include <endian.h>
#include <string.h>

#include "test/programs/common/program.h"

static uint64_t word_at(size_t offset, uint64_t seed)
{
    uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15 + offset;

    word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
    return word ^ word >> 32;
}

static uint8_t byte_at(size_t offset, uint64_t seed)
{
    return word_at(offset - offset % 8, seed) >> offset % 8 * 8;
}

void pattern_fill(uint8_t *bytes, size_t size, uint64_t seed)
{
    size_t at = 0;

    for (; at + 8 <= size; at += 8) {
        uint64_t word = htole64(word_at(at, seed));

        memcpy(bytes + at, &word, sizeof word);
    }
    for (; at < size; at++)
        bytes[at] = byte_at(at, seed);
}

static void check_word(uint64_t found, size_t at, size_t size, uint64_t seed, const char *what)
{
    for (size_t i = at; i < size && i < at + 8; i++, found >>= 8)
        if ((uint8_t)found != byte_at(i, seed))
            fail("wrong data from %s: byte %zu of %zu is 0x%02x, not 0x%02x", what, i, size,
                 (uint8_t)found, byte_at(i, seed));
}

/* Each byte is read once, so one that arrives late cannot put itself right unseen. */
void pattern_check(const uint8_t *bytes, size_t size, uint64_t seed, const char *what)
{
    size_t at = 0;
    uint64_t found;

    for (; at + 8 <= size; at += 8) {
        memcpy(&found, bytes + at, sizeof found);
        if (le64toh(found) != word_at(at, seed))
            check_word(le64toh(found), at, size, seed, what);
    }
    found = 0;
    memcpy(&found, bytes + at, size - at);
    check_word(le64toh(found), at, size, seed, what);
}

void pattern_check_filled(const uint8_t *bytes, size_t from, size_t to, uint8_t value,
                          const char *what)
{
    for (size_t at = from; at < to; at++)
        if (bytes[at] != value)
            fail("wrong data from %s: byte %zu is 0x%02x, not 0x%02x", what, at, bytes[at], value);
}
