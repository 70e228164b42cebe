#include "dapl/util/settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/log.h"

#define PLACE(field) .offset = offsetof(struct dapl_settings, field)

const struct dapl_setting dapl_setting_table[] = {
#define NUMBER(field, label, usual, low, high, text)                                               \
    {.kind = DAPL_SETTING_NUMBER,                                                                  \
     PLACE(field),                                                                                 \
     .name = (label),                                                                              \
     .fallback = (usual),                                                                          \
     .least = (low),                                                                               \
     .most = (high),                                                                               \
     .help = (text)},
#define CHOICE(field, label, words, text)                                                          \
    {.kind = DAPL_SETTING_CHOICE,                                                                  \
     PLACE(field),                                                                                 \
     .name = (label),                                                                              \
     .choices = (words),                                                                           \
     .help = (text)},
#define TEXT(field, label, text)                                                                   \
    {.kind = DAPL_SETTING_TEXT, PLACE(field), .name = (label), .help = (text)},
#define IGNORED(label, text) {.kind = DAPL_SETTING_IGNORED, .name = (label), .help = (text)},
#include "dapl/util/settings.def"
};
const size_t dapl_setting_count = DAPL_COUNT_OF(dapl_setting_table);

enum { NAME_MAX_LENGTH = 64, NEAR_MISS = 3 };

static bool parse_number(const struct dapl_setting *setting, const char *text, int64_t *value)
{
    char *end;
    errno = 0;
    const int64_t number = strtoll(text, &end, 0);
    const bool has_digits = end != text;
    while (isspace((unsigned char)*end))
        end++;
    if (errno || !has_digits || *end || number < setting->least || number > setting->most)
        return false;
    *value = number;
    return true;
}

static bool parse_choice(const struct dapl_setting *setting, const char *text, int64_t *value)
{
    const char *word = setting->choices;
    for (int64_t index = 0; *word; index++) {
        const size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncasecmp(word, text, length) == 0) {
            *value = index;
            return true;
        }
        word += length + (word[length] == '|');
    }
    return false;
}

/* Leaves the field alone if the text is malformed. */
static bool parse(const struct dapl_setting *setting, const char *text, struct dapl_settings *into)
{
    void *field = (char *)into + setting->offset;
    switch (setting->kind) {
    case DAPL_SETTING_NUMBER:
        return parse_number(setting, text, field);
    case DAPL_SETTING_CHOICE:
        return parse_choice(setting, text, field);
    case DAPL_SETTING_TEXT:
        if (strlen(text) >= DAPL_SETTING_TEXT_MAX)
            return false;
        memcpy(field, text, strlen(text) + 1);
        break;
    case DAPL_SETTING_IGNORED:
        break;
    }
    return true;
}

void dapl_settings_load(struct dapl_settings *settings)
{
    memset(settings, 0, sizeof(*settings));
    for (size_t i = 0; i < dapl_setting_count; i++) {
        const struct dapl_setting *setting = &dapl_setting_table[i];
        if (setting->kind == DAPL_SETTING_NUMBER)
            memcpy((char *)settings + setting->offset, &setting->fallback, sizeof(int64_t));
        const char *text = secure_getenv(setting->name);
        if (text && *text)
            parse(setting, text, settings);
    }
    atomic_store_explicit(&dapl_log_mask, (unsigned)settings->debug_mask, memory_order_relaxed);
}

static const struct dapl_setting *find(const char *name)
{
    for (size_t i = 0; i < dapl_setting_count; i++) {
        const char *known = dapl_setting_table[i].name;
        const size_t stem = strcspn(known, "*");
        if (strncmp(known, name, stem) == 0 && (known[stem] || !name[stem]))
            return &dapl_setting_table[i];
    }
    return NULL;
}

/* Levenshtein's, blind to case. `typed` is shorter than NAME_MAX_LENGTH. */
static size_t edit_distance(const char *known, const char *typed)
{
    const size_t length = strlen(typed);
    size_t row[NAME_MAX_LENGTH];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const size_t replaced = diagonal + (*known != toupper((unsigned char)typed[j - 1]));
            const size_t shifted = DAPL_MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = DAPL_MIN(replaced, shifted);
        }
    }
    return row[length];
}

static void warn_unknown(const char *name)
{
    const char *nearest = NULL;
    size_t best = NEAR_MISS + 1;
    for (size_t i = 0; i < dapl_setting_count; i++) {
        const size_t distance = edit_distance(dapl_setting_table[i].name, name);
        if (distance < best) {
            best = distance;
            nearest = dapl_setting_table[i].name;
        }
    }
    if (nearest)
        dapl_error("%s is not a setting and is ignored; did you mean %s?", name, nearest);
    else
        dapl_error("%s is not a setting and is ignored; datinfo --settings lists them", name);
}

static void warn_malformed(const struct dapl_setting *setting, const char *text)
{
    if (setting->kind == DAPL_SETTING_NUMBER)
        dapl_error("%s=%s is ignored: it takes a whole number from %" PRId64 " to %" PRId64,
                   setting->name, text, setting->least, setting->most);
    else if (setting->kind == DAPL_SETTING_CHOICE)
        dapl_error("%s=%s is ignored: it takes one of %s", setting->name, text, setting->choices);
    else
        dapl_error("%s is ignored: it is longer than %d bytes", setting->name,
                   DAPL_SETTING_TEXT_MAX - 1);
}

int dapl_settings_check(void)
{
    int faults = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (strncmp(*entry, "DAPL_", strlen("DAPL_")) != 0 || !equals)
            continue;
        char name[NAME_MAX_LENGTH];
        snprintf(name, sizeof(name), "%.*s", (int)(equals - *entry), *entry);

        struct dapl_settings scratch;
        const struct dapl_setting *setting = find(name);
        if (!setting)
            warn_unknown(name);
        else if (equals[1] && !parse(setting, equals + 1, &scratch))
            warn_malformed(setting, equals + 1);
        else
            continue;
        faults++;
    }
    return faults;
}
