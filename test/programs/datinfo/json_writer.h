/* Writes JSON on stdout. A key is NULL for an element of an array. */
#ifndef TEST_DATINFO_JSON_WRITER_H
#define TEST_DATINFO_JSON_WRITER_H

#include <stdbool.h>

void json_open_document(void);
void json_open_group(const char *key, const char *bracket);
void json_close_group(const char *bracket);

/* What is not known, and a NULL text, are written as null. */
void json_boolean(const char *key, bool value);
void json_number(const char *key, bool known, unsigned long long value);
void json_string(const char *key, const char *text);

#endif
