#include "test/programs/datinfo/json_writer.h"

#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

static const char *separator = "";

static void begin(const char *key)
{
    fputs(separator, stdout);
    if (key)
        printf("\"%s\": ", key);
    separator = ", ";
}

void json_open_group(const char *key, const char *bracket)
{
    begin(key);
    fputs(bracket, stdout);
    separator = "";
}

void json_close_group(const char *bracket)
{
    fputs(bracket, stdout);
    separator = ",";
}

static void literal(const char *key, const char *text)
{
    begin(key);
    fputs(text, stdout);
}

void json_boolean(const char *key, bool value)
{
    literal(key, value ? "true" : "false");
}

void json_number(const char *key, bool known, unsigned long long value)
{
    begin(key);
    if (known)
        printf("%llu", value);
    else
        fputs("null", stdout);
}

/* Bytes that are not UTF-8 are taken for Latin-1, so that the output is always valid. */
void json_string(const char *key, const char *text)
{
    if (!text) {
        literal(key, "null");
        return;
    }
    literal(key, "\"");
    while (*text) {
        wchar_t code;
        size_t length = mbrtowc(&code, text, strlen(text), &(mbstate_t){0});
        bool valid = length <= MB_LEN_MAX && code <= 0x10ffff;
        if (!valid || code < ' ')
            printf("\\u%04x", (unsigned char)*text);
        else
            printf("%s%.*s", strchr("\"\\", *text) ? "\\" : "", (int)length, text);
        text += valid ? length : 1;
    }
    putchar('"');
}

void json_open_document(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    separator = "";
    json_open_group(NULL, "{");
}
