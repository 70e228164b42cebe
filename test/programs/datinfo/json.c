/* Output for scripts; datinfo(1) lists the members. */
#include <stdlib.h>

#include "dapl/util/settings.h"
#include "test/programs/datinfo/datinfo.h"
#include "test/programs/datinfo/json_writer.h"

static void entry_members(const struct dat_entry *entry)
{
    char version[32];
    snprintf(version, sizeof(version), "%u.%u", entry->info.dapl_version_major,
             entry->info.dapl_version_minor);
    json_string("name", entry->info.ia_name);
    json_string("version", version);
    json_boolean("thread_safe", entry->info.is_thread_safe);
    json_string("library", entry->library);
    json_string("instance", entry->instance);
    json_number("line", entry->line, entry->line);
}

static void conf_members(const struct conf *conf)
{
    json_string("dat_conf", conf->path);
    json_open_group("problems", "[");
    for (size_t i = 0; i < conf->problem_count; i++) {
        json_open_group(NULL, "\n  {");
        json_number("line", conf->problems[i].line, conf->problems[i].line);
        json_string("cause", conf->problems[i].cause);
        json_close_group("}");
    }
    json_close_group("]");
}

static void fact_members(const struct facts *facts, enum fact_group group, const char *key)
{
    if (facts->count == 0) {
        json_string(key, NULL);
        return;
    }
    json_open_group(key, "{");
    for (const struct fact *fact = facts->items; fact < facts->items + facts->count; fact++) {
        if (fact->group != group)
            continue;
        if (group == FACTS_ADAPTER)
            json_string(fact->key, fact->text[0] ? fact->text : NULL);
        else if (group == FACTS_LIMITS)
            json_number(fact->key, true, fact->value);
        else
            json_boolean(fact->key, fact->value);
    }
    json_close_group("}");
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
    json_string("source", sources[ia->source]);
    json_string("device", port ? port->device : NULL);
    json_number("port", port, port ? port->number : 0);
    json_string("link", port ? link_name(port->link) : NULL);
    json_string("address", verdict->address[0] ? verdict->address : NULL);
    json_boolean("usable", usable);
    json_string("fault", fault_name(verdict->fault));
    json_string("reason", usable ? NULL : verdict->reason);
    json_string("cure", usable ? NULL : verdict->cure);
    fact_members(&verdict->facts, FACTS_ADAPTER, "adapter");
    fact_members(&verdict->facts, FACTS_LIMITS, "limits");
    fact_members(&verdict->facts, FACTS_ABILITIES, "abilities");
}

void json_survey(const struct survey *survey)
{
    json_open_document();
    json_boolean("healthy", survey->healthy);
    json_number("memlock_bytes", survey->memlock != RLIM_INFINITY, survey->memlock);
    conf_members(&survey->conf);
    json_open_group("ias", "[");
    for (size_t i = 0; i < survey->count; i++) {
        json_open_group(NULL, "\n  {");
        ia_members(&survey->ias[i]);
        json_close_group("}");
    }
    json_close_group("]}\n");
}

void json_check(const struct conf *conf)
{
    json_open_document();
    conf_members(conf);
    json_open_group("entries", "[");
    for (size_t i = 0; i < conf->entries.count; i++) {
        json_open_group(NULL, "\n  {");
        entry_members(conf->entries.items[i]);
        json_boolean("listed", dat_entry_is_listed(conf->entries.items[i]));
        json_close_group("}");
    }
    json_close_group("]}\n");
}

void json_settings(void)
{
    json_open_document();
    json_open_group("settings", "[");
    for (size_t i = 0; i < dapl_setting_count; i++) {
        const struct dapl_setting *setting = &dapl_setting_table[i];
        bool ignored = setting->kind == DAPL_SETTING_IGNORED;
        json_open_group(NULL, "\n  {");
        json_string("name", setting->name);
        json_boolean("ignored", ignored);
        json_string("values", ignored ? NULL : setting_values(setting).text);
        json_string("default", ignored ? NULL : setting_default(setting).text);
        json_string("value", getenv(setting->name));
        json_string("meaning", setting->help);
        json_close_group("}");
    }
    json_close_group("]}\n");
}
