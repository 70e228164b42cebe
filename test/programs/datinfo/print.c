/* Output for people. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/settings.h"
#include "dat/conf.h"
#include "test/programs/datinfo/datinfo.h"

enum { WIDTH = 79, INDENT = 4, ENTRIES_TRIED_BY_SOME_MPIS = 10 };

const char *fault_name(enum fault fault)
{
    static const char *const names[] = {
        [FAULT_ENTRY] = "entry",
        [FAULT_LIBRARY] = "library",
        [FAULT_DEVICE] = "device",
        [FAULT_PORT] = "port",
        [FAULT_ADDRESS] = "address",
        [FAULT_GID] = "gid",
        [FAULT_PERMISSIONS] = "permissions",
        [FAULT_MEMLOCK] = "memlock",
        [FAULT_PROVIDER] = "provider",
    };
    return names[fault];
}

const char *link_name(enum dat_link link)
{
    return link == DAT_LINK_ROCE ? "RoCE" : link == DAT_LINK_IWARP ? "iWARP" : "InfiniBand";
}

static void print_problems(const struct conf *conf)
{
    for (size_t i = 0; i < conf->problem_count; i++) {
        const struct problem *problem = &conf->problems[i];
        if (problem->line)
            fprintf(stderr, "%s:%u: %s\n", conf->path, problem->line, problem->cause);
        else
            fprintf(stderr, "%s: %s\n", conf->path, problem->cause);
    }
}

static void print_ia(const struct ia *ia, int name_width, bool with_cure)
{
    const struct verdict *verdict = &ia->verdict;
    printf("%-*s  ", name_width, ia->entry->info.ia_name);
    if (verdict->fault != FAULT_NONE) {
        printf("%-7s %s: %s\n", verdict->fault == FAULT_DEVICE ? "absent" : "faulty",
               fault_name(verdict->fault), verdict->reason);
        if (with_cure)
            printf("%*s  %-7s fix: %s\n", name_width, "", "", verdict->cure);
        return;
    }
    printf("%-7s %s", "usable", ia->entry->library);
    if (verdict->port)
        printf(", %s port %u (%s)", verdict->port->device, verdict->port->number,
               link_name(verdict->port->link));
    printf("%s%s\n", verdict->address[0] ? ", " : "", verdict->address);
}

static void print_advice(const struct survey *survey)
{
    size_t usable = 0, absent = 0, first_usable = 0;
    bool pins_memory = false;
    for (size_t i = 0; i < survey->count; i++) {
        const struct ia *ia = &survey->ias[i];
        absent += ia->verdict.fault == FAULT_DEVICE;
        if (ia->verdict.fault != FAULT_NONE || ia->source == SOURCE_BUILT_IN)
            continue;
        pins_memory |= ia->verdict.port != NULL;
        if (usable++ == 0)
            first_usable = i;
    }

    putchar('\n');
    if (absent > 0 && survey->lists_absent)
        puts("Absent entries do no harm. 'rdma link' and 'ip address' list what this machine has.");
    else if (absent > 0)
        printf("%zu %s absent here, which does no harm; 'datinfo --all' lists every entry.\n",
               absent, absent == 1 ? "entry's device is" : "entries' devices are");
    if (survey->ports.count == 0)
        puts("No RDMA port was found. If there is an adapter, load its driver; 'soft' needs none.");
    else if (dat_override_path())
        puts("DAT_OVERRIDE is set, so ports that its file does not name are left out.");
    if (first_usable >= ENTRIES_TRIED_BY_SOME_MPIS)
        printf("The first usable entry is number %zu, and some MPIs try only %d.\n"
               "'datinfo --generate' prints a dat.conf with the usable ones first.\n",
               first_usable + 1, ENTRIES_TRIED_BY_SOME_MPIS);
    if (pins_memory && survey->memlock != RLIM_INFINITY)
        printf("An ordinary user can register only %llu KiB of memory. To lift that, %s.\n",
               (unsigned long long)survey->memlock / 1024, MEMLOCK_CURE);

    printf("dat.conf: %s\nUsable:", survey->conf.path ? survey->conf.path : "none");
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->ias[i].verdict.fault == FAULT_NONE)
            printf(" %s", survey->ias[i].entry->info.ia_name);
    }
    putchar('\n');
}

enum rank { RANK_USABLE, RANK_FAULTY, RANK_ABSENT };

static enum rank rank_of(const struct ia *ia)
{
    const enum fault fault = ia->verdict.fault;
    return fault == FAULT_NONE ? RANK_USABLE : fault == FAULT_DEVICE ? RANK_ABSENT : RANK_FAULTY;
}

static void print_named(const struct survey *survey)
{
    for (const struct ia *ia = survey->ias; ia < survey->ias + survey->count; ia++) {
        if (ia > survey->ias)
            putchar('\n');
        print_ia(ia, (int)strlen(ia->entry->info.ia_name), true);
        facts_print(stdout, &ia->verdict.facts);
    }
}

static void print_ranked(const struct survey *survey)
{
    const struct ia *end = survey->ias + survey->count;
    const enum rank last = survey->lists_absent ? RANK_ABSENT : RANK_FAULTY;
    int name_width = 0;
    for (const struct ia *ia = survey->ias; ia < end; ia++) {
        int length = strlen(ia->entry->info.ia_name);
        name_width = rank_of(ia) <= last && length > name_width ? length : name_width;
    }
    for (enum rank rank = RANK_USABLE; rank <= last; rank++) {
        for (const struct ia *ia = survey->ias; ia < end; ia++) {
            if (rank_of(ia) == rank)
                print_ia(ia, name_width, rank != RANK_ABSENT);
        }
    }
    print_advice(survey);
}

void print_survey(const struct survey *survey)
{
    print_problems(&survey->conf);
    (survey->complete ? print_ranked : print_named)(survey);
}

/* With the duplicates that stand behind it. */
static void write_entry(const struct survey *survey, const struct dat_entry *entry)
{
    dat_conf_write(stdout, entry);
    for (size_t i = 0; i < survey->conf.entries.count; i++) {
        const struct dat_entry *other = survey->conf.entries.items[i];
        if (other->duplicate && dat_same_key(&other->info, &entry->info))
            dat_conf_write(stdout, other);
    }
}

static void write_group(const struct survey *survey, bool usable, const char *heading)
{
    for (size_t i = 0; i < survey->count; i++) {
        const struct ia *ia = &survey->ias[i];
        if (ia->source == SOURCE_BUILT_IN || (ia->verdict.fault == FAULT_NONE) != usable)
            continue;
        fputs(heading, stdout);
        heading = "";
        write_entry(survey, ia->entry);
    }
}

void print_generated_conf(const struct survey *survey)
{
    print_problems(&survey->conf);
    puts("# Written by datinfo --generate. See dat.conf(5).");
    write_group(survey, true, "\n# Usable\n");
    write_group(survey, false, "\n# Not usable when this was written; datinfo says why\n");
    for (size_t i = 0; i < survey->conf.entries.count; i++) {
        if (survey->conf.entries.items[i]->nondefault)
            dat_conf_write(stdout, survey->conf.entries.items[i]);
    }
    if (survey->ias[survey->count - 1].source == SOURCE_BUILT_IN) {
        fputs("\n# 'soft' opens without a line. With one, an MPI may choose it.\n#", stdout);
        dat_conf_write(stdout, &dat_soft_entry);
    }
}

void print_check(const struct conf *conf)
{
    for (size_t i = 0; i < conf->entries.count; i++)
        dat_conf_write(stdout, conf->entries.items[i]);
    printf("# entries: %zu, problems: %zu\n", conf->entries.count, conf->problem_count);
    fflush(stdout);
    print_problems(conf);
}

struct setting_text setting_default(const struct dapl_setting *setting)
{
    struct setting_text out = {"unset"};
    if (setting->kind == DAPL_SETTING_CHOICE)
        snprintf(out.text, sizeof(out.text), "%.*s", (int)strcspn(setting->choices, "|"),
                 setting->choices);
    else if (setting->kind == DAPL_SETTING_NUMBER && setting->fallback == DAPL_AUTOMATIC)
        out = (struct setting_text){"automatic"};
    else if (setting->kind == DAPL_SETTING_NUMBER)
        snprintf(out.text, sizeof(out.text), "%" PRId64, setting->fallback);
    return out;
}

struct setting_text setting_values(const struct dapl_setting *setting)
{
    struct setting_text out = {"text"};
    if (setting->kind == DAPL_SETTING_CHOICE)
        snprintf(out.text, sizeof(out.text), "%s", setting->choices);
    else if (setting->kind == DAPL_SETTING_NUMBER)
        snprintf(out.text, sizeof(out.text), "%" PRId64 " to %" PRId64, setting->least,
                 setting->most);
    return out;
}

static void print_wrapped(const char *text)
{
    while (*text) {
        int length = strnlen(text, WIDTH - INDENT);
        const char *space = text[length] ? memrchr(text, ' ', length + 1) : NULL;
        if (space)
            length = space - text;
        printf("%*s%.*s\n", INDENT, "", length, text);
        text += length + (space != NULL);
    }
}

void print_settings(void)
{
    for (size_t i = 0; i < dapl_setting_count; i++) {
        const struct dapl_setting *setting = &dapl_setting_table[i];
        const char *value = getenv(setting->name);
        if (setting->kind == DAPL_SETTING_IGNORED)
            continue;
        printf("%s  (%s; default %s%s%s)\n", setting->name, setting_values(setting).text,
               setting_default(setting).text, value ? "; set to " : "", value ? value : "");
        print_wrapped(setting->help);
    }
    puts("\nUpstream's settings that are accepted and have no effect:");
    for (size_t i = 0; i < dapl_setting_count; i++) {
        if (dapl_setting_table[i].kind == DAPL_SETTING_IGNORED) {
            puts(dapl_setting_table[i].name);
            print_wrapped(dapl_setting_table[i].help);
        }
    }
}
