/* Undoes what editors, mail and web pages do to plain text. */
#ifndef DAT_TEXT_H
#define DAT_TEXT_H

#include <stddef.h>

/* Stands in the result for a control character, NUL included. */
#define DAT_TEXT_CONTROL '\x7f'

/*
 * Turns UTF-8, UTF-16 or Windows-1252 into a string whose lines end in \n and whose spaces, quotes
 * and dashes are ASCII, with no byte-order mark. For free(); NULL if there is no memory.
 */
char *dat_text_clean(const unsigned char *bytes, size_t size);

#endif
