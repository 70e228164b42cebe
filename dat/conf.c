#include "dat/conf.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dat/text.h"

#define BLANKS " \t"
#define DIGITS "0123456789"

enum field { NAME, API, THREADS, DEFAULT, LIBRARY, VERSION, INSTANCE, PLATFORM, FIELDS };

struct parser {
    const struct dat_conf_listener *listener;
    const char *next;
    unsigned next_line;
    char *scratch; /* holds one line's fields, unquoted */

    unsigned line; /* where the entry in hand began */
    const char *fields[FIELDS + 1];
    size_t count; /* may be more than fields holds */
    char instance[2 * DAT_NAME_MAX_LENGTH];
};

/* Always false, so that a check can end with `return complain(...)`. */
__attribute__((format(printf, 2, 3))) static bool complain(const struct parser *parser,
                                                           const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    parser->listener->problem(parser->listener->context, parser->line, cause);
    return false;
}

#define skip_line(parser, ...) complain(parser, "line skipped: " __VA_ARGS__)

static bool ends_line(char c)
{
    return c == '\n' || c == '\0';
}

static bool continues_line(const char *text)
{
    return *text == '\\' && text[1 + strspn(text + 1, BLANKS)] == '\n';
}

/* Copies one field to *out and moves both pointers past it. Returns what is wrong, or NULL. */
static const char *take_field(const char **in, char **out)
{
    const char *from = *in;
    char *to = *out;
    if (*from == '"' || *from == '\'') {
        for (char quote = *from++; *from != quote; *to++ = *from++) {
            from += *from == '\\';
            if (ends_line(*from))
                return "a quote is not closed; an entry must not break inside quotes";
        }
        from++;
    } else {
        for (; !ends_line(*from) && !strchr(BLANKS, *from) && !continues_line(from); from++) {
            if (*from == '"')
                return "a quote in the middle of a field; is a space or another quote missing?";
            *to++ = *from;
        }
    }
    *to++ = '\0';
    if (strchr(*out, DAT_TEXT_CONTROL))
        return "it holds a control character; save the file as plain text";
    *in = from;
    *out = to;
    return NULL;
}

/* Consumes one entry's text, whether or not it can be split. */
static bool split_line(struct parser *parser)
{
    const char *in = parser->next, *fault = NULL;
    char *out = parser->scratch;
    parser->line = parser->next_line++;
    parser->count = 0;
    for (in += strspn(in, BLANKS); !fault && !ends_line(*in) && *in != '#';
         in += strspn(in, BLANKS)) {
        if (continues_line(in)) {
            in += strcspn(in, "\n") + 1;
            parser->next_line++;
            continue;
        }
        if (parser->count <= FIELDS)
            parser->fields[parser->count] = out;
        parser->count++;
        fault = take_field(&in, &out);
    }
    in += strcspn(in, "\n");
    parser->next = in + (*in == '\n');
    return !fault || skip_line(parser, "%s", fault);
}

/* Ignores case, in any locale, and the separator in "non-default" or "thread_safe". */
static bool is_keyword(const char *field, const char *keyword)
{
    for (; *field; field++) {
        if (!strchr("-_", *field) && (*field | 0x20) != *keyword++)
            return false;
    }
    return *keyword == '\0';
}

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, DIGITS)];
}

static bool parse_version(const char *text, DAT_UINT32 *major, DAT_UINT32 *minor)
{
    size_t digits = strspn(text, DIGITS);
    const char *rest = text + digits + 1;
    if (digits == 0 || digits > 9 || text[digits] != '.' || !is_number(rest) || strlen(rest) > 9)
        return false;
    *major = strtoul(text, NULL, 10);
    *minor = strtoul(rest, NULL, 10);
    return true;
}

/*
 * Our providers take "<device> <port>". Restores that form when the spacing is odd, the port is
 * left out, or the quotes are, which makes the port a field of its own. Returns the fields used.
 */
static size_t tidy_instance(struct parser *parser, struct dat_entry *entry)
{
    enum dat_provider_kind kind = dat_provider_kind(entry->library);
    char device[DAT_NAME_MAX_LENGTH], port[16], extra;
    int words = kind == DAT_KIND_OTHER || strlen(entry->instance) >= sizeof(device)
                    ? 0
                    : sscanf(entry->instance, "%255s %15s %c", device, port, &extra);
    if (words != 1 && !(words == 2 && strlen(port) < sizeof(port) - 1))
        return FIELDS;

    bool unquoted = words == 1 && parser->count > PLATFORM && is_number(parser->fields[PLATFORM]);
    snprintf(parser->instance, sizeof(parser->instance), "%s %s", device,
             words == 2            ? port
             : unquoted            ? parser->fields[PLATFORM]
             : kind == DAT_KIND_UD ? "1"
                                   : "0");
    entry->instance = parser->instance;
    return FIELDS + unquoted;
}

/* False for a line that gives no entry. */
static bool interpret_line(struct parser *parser, struct dat_entry *entry)
{
    static const char *const titles[] = {
        "name",    "API version",      "thread safety", "default or nondefault",
        "library", "provider version", "instance data",
    };
    const char *const *field = parser->fields;
    DAT_PROVIDER_INFO *info = &entry->info;
    size_t count = parser->count;
    DAT_UINT32 unused;

    if (count > API) {
        if (!field[API][0] || !strchr("uUkK", field[API][0]) ||
            !parse_version(field[API] + 1, &info->dapl_version_major, &info->dapl_version_minor))
            return skip_line(parser,
                             "'%.40s' is not an API version such as u2.0; "
                             "a comment starts with #",
                             field[API]);
        if (strchr("kK", field[API][0]))
            return false; /* for the kernel's registry */
    }
    if (count > THREADS) {
        info->is_thread_safe = is_keyword(field[THREADS], "threadsafe");
        if (!info->is_thread_safe && !is_keyword(field[THREADS], "nonthreadsafe"))
            return skip_line(parser, "'%.40s' should be nonthreadsafe or threadsafe",
                             field[THREADS]);
    }
    if (count > DEFAULT) {
        entry->nondefault = is_keyword(field[DEFAULT], "nondefault");
        if (!entry->nondefault && !is_keyword(field[DEFAULT], "default"))
            return skip_line(parser, "'%.40s' should be default or nondefault", field[DEFAULT]);
    }
    if (count > VERSION) {
        const char *dot = strchr(field[VERSION], '.');
        if (!dot || !parse_version(dot + 1, &unused, &unused))
            return skip_line(parser, "'%.40s' is not a provider version such as dapl.2.0",
                             field[VERSION]);
    }
    if (count <= INSTANCE)
        return skip_line(parser, "it ends before field %zu (%s)", count + 1, titles[count]);

    size_t name_length = strlen(field[NAME]);
    if (name_length == 0 || name_length >= sizeof(info->ia_name))
        return skip_line(parser, "a name takes 1 to %zu bytes", sizeof(info->ia_name) - 1);
    if (!field[LIBRARY][0])
        return skip_line(parser, "the library's name is empty");
    memcpy(info->ia_name, field[NAME], name_length + 1);
    entry->library = field[LIBRARY];
    entry->instance = field[INSTANCE];
    entry->line = parser->line;
    if (count > tidy_instance(parser, entry))
        return skip_line(parser,
                         "%zu fields where %d belong; quote a field that holds spaces, "
                         "and give each entry its own line",
                         count, FIELDS);
    return true;
}

/* False if reading has to stop. */
static bool add_entry(struct parser *parser, struct dat_entry *entry, struct dat_entries *entries)
{
    if (entries->count >= DAT_CONF_MAX_ENTRIES)
        return complain(parser, "the rest is skipped: the limit is %d entries",
                        DAT_CONF_MAX_ENTRIES);
    const struct dat_entry *first =
        entry->nondefault ? NULL : dat_entries_find(entries, &entry->info);
    if (first) {
        entry->duplicate = true;
        complain(parser,
                 "'%s' is a duplicate of line %u, which wins if its library loads; "
                 "remove or rename one",
                 entry->info.ia_name, first->line);
    }
    return dat_entries_add(entries, entry) ||
           complain(parser, "the rest is skipped: out of memory");
}

void dat_conf_parse(const void *bytes, size_t size, struct dat_entries *entries,
                    const struct dat_conf_listener *listener)
{
    struct parser parser = {.listener = listener, .next_line = 1};
    if (size > DAT_CONF_MAX_BYTES) {
        complain(&parser, "not read: it is over the limit of %d KiB; is it the right file?",
                 DAT_CONF_MAX_BYTES / 1024);
        return;
    }
    char *text = dat_text_clean(bytes, size);
    parser.next = text;
    parser.scratch = text ? malloc(strlen(text) + 1) : NULL;
    bool reading = parser.scratch != NULL;
    if (!reading)
        complain(&parser, "not read: out of memory");
    while (reading && *parser.next) {
        struct dat_entry entry = {0};
        if (split_line(&parser) && parser.count > 0 && interpret_line(&parser, &entry))
            reading = add_entry(&parser, &entry, entries);
    }
    free(parser.scratch);
    free(text);
}

void dat_conf_read(const char *path, struct dat_entries *entries,
                   const struct dat_conf_listener *listener)
{
    FILE *file = fopen(path, "re");
    char *bytes = file ? malloc(DAT_CONF_MAX_BYTES + 1) : NULL;
    size_t size = bytes ? fread(bytes, 1, DAT_CONF_MAX_BYTES + 1, file) : 0;
    if (bytes && !ferror(file))
        dat_conf_parse(bytes, size, entries, listener);
    else
        complain(&(struct parser){.listener = listener}, "not read: %s", strerror(errno));
    free(bytes);
    if (file)
        fclose(file);
}

static void write_field(FILE *file, const char *field, bool quoted)
{
    if (!quoted && !strpbrk(field, BLANKS "\"'#\\")) {
        fputs(field, file);
        return;
    }
    fputc('"', file);
    for (; *field; field++) {
        if (strchr("\"\\", *field))
            fputc('\\', file);
        fputc(*field, file);
    }
    fputc('"', file);
}

void dat_conf_write(FILE *file, const struct dat_entry *entry)
{
    const DAT_PROVIDER_INFO *info = &entry->info;
    write_field(file, info->ia_name, false);
    fprintf(file, " u%u.%u %sthreadsafe %sdefault ", info->dapl_version_major,
            info->dapl_version_minor, info->is_thread_safe ? "" : "non",
            entry->nondefault ? "non" : "");
    write_field(file, entry->library, false);
    fprintf(file, " dapl.%u.%u ", info->dapl_version_major, info->dapl_version_minor);
    write_field(file, entry->instance, true);
    fputs(" \"\"\n", file);
}
