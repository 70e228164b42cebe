#include "dat/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { KEEP = -1, DROP = 0 };

/* The ASCII that a character stands for. */
static int plain(uint32_t code)
{
    static const struct {
        uint32_t first, last;
        int ascii;
    } ranges[] = {
        {'\n', '\n', '\n'},     {'\r', '\r', '\r'},     {'\t', '\t', '\t'},
        {'\v', '\f', ' '},      {0x1a, 0x1a, DROP},     {0x00, 0x1f, DAT_TEXT_CONTROL},
        {0x85, 0x85, '\n'},     {0xa0, 0xa0, ' '},      {0xab, 0xab, '"'},
        {0xad, 0xad, DROP},     {0xbb, 0xbb, '"'},      {0x2000, 0x200a, ' '},
        {0x200b, 0x200f, DROP}, {0x2010, 0x2015, '-'},  {0x2018, 0x201b, '\''},
        {0x201c, 0x201f, '"'},  {0x2028, 0x2029, '\n'}, {0x202f, 0x202f, ' '},
        {0x2033, 0x2033, '"'},  {0x205f, 0x205f, ' '},  {0x2060, 0x2060, DROP},
        {0x2212, 0x2212, '-'},  {0x3000, 0x3000, ' '},  {0xfeff, 0xfeff, DROP},
    };
    if (code >= ' ' && code < 0x80)
        return KEEP;
    for (size_t i = 0; i < sizeof(ranges) / sizeof(*ranges); i++) {
        if (code >= ranges[i].first && code <= ranges[i].last)
            return ranges[i].ascii;
    }
    return KEEP;
}

/* Returns the character's length. A byte that is not UTF-8 is read as Windows-1252. */
static size_t decode(const unsigned char *in, size_t left, uint32_t *code)
{
    static const uint32_t windows[] = {0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014};
    size_t length = in[0] >= 0xf0 ? 4 : in[0] >= 0xe0 ? 3 : in[0] >= 0xc2 ? 2 : 1;
    size_t used = 1;
    *code = in[0] & (0x7f >> length);
    while (used < length && used < left && (in[used] & 0xc0) == 0x80)
        *code = *code << 6 | (in[used++] & 0x3f);
    if (length > 1 && used == length)
        return length;
    *code = in[0] >= 0x91 && in[0] <= 0x97 ? windows[in[0] - 0x91] : in[0] == 0x85 ? 0x2026 : in[0];
    return 1;
}

static unsigned char *encode(unsigned char *out, uint32_t code)
{
    static const unsigned char lead[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = lead[more] | code >> 6 * more;
    while (more-- > 0)
        *out++ = 0x80 | (code >> 6 * more & 0x3f);
    return out;
}

/* Which byte of each UTF-16 unit is the high one, or -1 if this is not UTF-16. */
static int utf16_high_byte(const unsigned char *in, size_t size)
{
    for (int high = 0; high < 2 && size >= 2; high++) {
        bool marked = in[high] == 0xfe && in[!high] == 0xff;
        if (marked || (size >= 4 && !in[high] && !in[2 + high] && in[!high] && in[2 + !high]))
            return high;
    }
    return -1;
}

static size_t utf16_to_utf8(const unsigned char *in, size_t size, int high, unsigned char *start)
{
    unsigned char *out = start;
    uint32_t upper = 0;
    for (size_t i = 0; i + 1 < size; i += 2) {
        uint32_t unit = in[i + high] << 8 | in[i + !high];
        if ((unit & 0xfc00) == 0xd800)
            upper = 0x10000 + ((unit & 0x3ff) << 10);
        else
            out = encode(out, (unit & 0xfc00) == 0xdc00 && upper ? upper | (unit & 0x3ff) : unit);
    }
    return out - start;
}

char *dat_text_clean(const unsigned char *bytes, size_t size)
{
    unsigned char *text = malloc(2 * size + 1);
    if (!text)
        return NULL;
    int high = utf16_high_byte(bytes, size);
    if (high >= 0) {
        size = utf16_to_utf8(bytes, size, high, text);
        bytes = text; /* what follows never writes ahead of where it reads */
    }

    unsigned char *out = text;
    int previous = KEEP;
    for (size_t i = 0, length; i < size; i += length) {
        uint32_t code;
        length = decode(bytes + i, size - i, &code);
        int ascii = plain(code);
        if (ascii == KEEP) {
            memmove(out, bytes + i, length);
            out += length;
        } else if (ascii != DROP && !(ascii == '\n' && previous == '\r')) {
            *out++ = ascii == '\r' ? '\n' : ascii;
        }
        previous = ascii;
    }
    *out = '\0';
    return (char *)text;
}
