/* Output for scripts; datinfo(1) lists the members. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "dapl/util/settings.h"
#include "test/programs/datinfo/datinfo.h"

static const char *separator = "";

static void begin(const char *key)
{
    fputs(separator, stdout);
    if (key)
        printf("\"%s\": ", key);
    separator = ", ";
}

static void open_group(const char *key, const char *bracket)
{
    begin(key);
    fputs(bracket, stdout);
    separator = "";
}

static void close_group(const char *bracket)
{
    fputs(bracket, stdout);
    separator = ",";
}

static void literal(const char *key, const char *text)
{
    begin(key);
    fputs(text, stdout);
}

static void boolean(const char *key, bool value)
{
    literal(key, value ? "true" : "false");
}

static void number(const char *key, bool known, unsigned long long value)
{
    begin(key);
    if (known)
        printf("%llu", value);
    else
        fputs("null", stdout);
}

/* Bytes that are not UTF-8 are taken for Latin-1, so that the output is always valid. */
static void string(const char *key, const char *text)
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

static void open_document(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    open_group(NULL, "{");
}

static void entry_members(const struct dat_entry *entry)
{
    char version[32];
    snprintf(version, sizeof(version), "%u.%u", entry->info.dapl_version_major,
             entry->info.dapl_version_minor);
    string("name", entry->info.ia_name);
    string("version", version);
    boolean("thread_safe", entry->info.is_thread_safe);
    string("library", entry->library);
    string("instance", entry->instance);
    number("line", entry->line, entry->line);
}

static void conf_members(const struct conf *conf)
{
    string("dat_conf", conf->path);
    open_group("problems", "[");
    for (size_t i = 0; i < conf->problem_count; i++) {
        open_group(NULL, "\n  {");
        number("line", conf->problems[i].line, conf->problems[i].line);
        string("cause", conf->problems[i].cause);
        close_group("}");
    }
    close_group("]");
}

static void ia_members(const struct ia *ia)
{
    static const char *const sources[] = {
        [SOURCE_FILE] = "dat.conf",
        [SOURCE_DISCOVERED] = "discovered",
        [SOURCE_BUILT_IN] = "built-in",
        [SOURCE_NONE] = NULL,
    };
    const struct verdict *verdict = &ia->verdict;
    const struct dat_port *port = verdict->port;
    bool usable = verdict->fault == FAULT_NONE;
    entry_members(ia->entry);
    string("source", sources[ia->source]);
    string("device", port ? port->device : NULL);
    number("port", port, port ? port->number : 0);
    string("link", port ? link_name(port->link) : NULL);
    string("address", verdict->address[0] ? verdict->address : NULL);
    boolean("usable", usable);
    string("fault", fault_name(verdict->fault));
    string("reason", usable ? NULL : verdict->reason);
    string("cure", usable ? NULL : verdict->cure);
}

void json_survey(const struct survey *survey)
{
    open_document();
    boolean("healthy", survey->healthy);
    number("memlock_bytes", survey->memlock != RLIM_INFINITY, survey->memlock);
    conf_members(&survey->conf);
    open_group("ias", "[");
    for (size_t i = 0; i < survey->count; i++) {
        open_group(NULL, "\n  {");
        ia_members(&survey->ias[i]);
        close_group("}");
    }
    close_group("]}\n");
}

void json_check(const struct conf *conf)
{
    open_document();
    conf_members(conf);
    open_group("entries", "[");
    for (size_t i = 0; i < conf->entries.count; i++) {
        open_group(NULL, "\n  {");
        entry_members(conf->entries.items[i]);
        boolean("listed", dat_entry_is_listed(conf->entries.items[i]));
        close_group("}");
    }
    close_group("]}\n");
}

void json_settings(void)
{
    open_document();
    open_group("settings", "[");
    for (size_t i = 0; i < dapl_setting_count; i++) {
        const struct dapl_setting *setting = &dapl_setting_table[i];
        bool ignored = setting->kind == DAPL_SETTING_IGNORED;
        open_group(NULL, "\n  {");
        string("name", setting->name);
        boolean("ignored", ignored);
        string("values", ignored ? NULL : setting_values(setting).text);
        string("default", ignored ? NULL : setting_default(setting).text);
        string("value", getenv(setting->name));
        string("meaning", setting->help);
        close_group("}");
    }
    close_group("]}\n");
}
