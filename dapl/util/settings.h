/*
 * Every environment setting, from one table. Each directory lists its own in a settings.def:
 *
 *   NUMBER(field, "NAME", default, least, most, "help")   an int64_t; decimal, or hex with 0x
 *   CHOICE(field, "NAME", "first|second", "help")         an int64_t index; the first is default
 *   TEXT(field, "NAME", "help")                           a string, "" by default
 *   IGNORED("NAME", "why")                                upstream's, with no use here; * ends a
 * prefix
 *
 * A NUMBER whose default is DAPL_AUTOMATIC is worked out by its reader unless it is set.
 */
#ifndef DAPL_UTIL_SETTINGS_H
#define DAPL_UTIL_SETTINGS_H

#include <stddef.h>
#include <stdint.h>

enum { DAPL_AUTOMATIC = -1, DAPL_SETTING_TEXT_MAX = 256 };

struct dapl_settings {
#define NUMBER(field, ...) int64_t field;
#define CHOICE(field, ...) int64_t field;
#define TEXT(field, ...) char field[DAPL_SETTING_TEXT_MAX];
#define IGNORED(...)
#include "dapl/util/settings.def"
};

enum dapl_setting_kind {
    DAPL_SETTING_NUMBER,
    DAPL_SETTING_CHOICE,
    DAPL_SETTING_TEXT,
    DAPL_SETTING_IGNORED,
};

struct dapl_setting {
    const char *name;
    const char *help;
    const char *choices;
    int64_t fallback, least, most;
    size_t offset;
    enum dapl_setting_kind kind;
};

extern const struct dapl_setting dapl_setting_table[];
extern const size_t dapl_setting_count;

/* Reads the environment in silence; a malformed value gives the default. Sets the log mask. */
void dapl_settings_load(struct dapl_settings *settings);

/* Warns of each malformed or misspelt DAPL_* variable, and counts them. Providers do so at open. */
int dapl_settings_check(void);

#endif
