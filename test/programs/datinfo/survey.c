/* Gathers the IAs in the registry's order, and has each one judged. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dat/conf.h"
#include "test/programs/datinfo/datinfo.h"

_Noreturn void fail_with_errno(const char *what)
{
    fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, strerror(errno));
    exit(EXIT_TROUBLE);
}

void *grow(void *array, size_t count, size_t size)
{
    /* Doubles whenever the count reaches a power of two. */
    if ((count & (count - 1)) == 0 && !(array = reallocarray(array, 2 * count + 1, size)))
        fail_with_errno("cannot allocate");
    return array;
}

static void keep_problem(void *context, unsigned line, const char *cause)
{
    struct conf *conf = context;
    char *copy = strdup(cause);
    if (!copy)
        fail_with_errno("cannot allocate");
    conf->problems = grow(conf->problems, conf->problem_count, sizeof(*conf->problems));
    conf->problems[conf->problem_count++] = (struct problem){line, copy};
}

void conf_load(struct conf *conf, const char *path)
{
    *conf = (struct conf){.path = path};
    if (path)
        dat_conf_read(path, &conf->entries, &(struct dat_conf_listener){keep_problem, conf});
}

void conf_free(struct conf *conf)
{
    for (size_t i = 0; i < conf->problem_count; i++)
        free(conf->problems[i].cause);
    free(conf->problems);
    dat_entries_free(&conf->entries);
}

static void add(struct survey *survey, const struct dat_entry *entry, enum source source)
{
    survey->ias = grow(survey->ias, survey->count, sizeof(*survey->ias));
    survey->ias[survey->count++] = (struct ia){entry, source, diagnose(entry, survey)};
}

static bool is_wanted(const struct dat_entry *entry, const char *name)
{
    return dat_entry_is_listed(entry) && (!name || strcmp(entry->info.ia_name, name) == 0);
}

static void add_named(struct survey *survey, const char *name)
{
    const struct dat_entries *file = &survey->conf.entries, *discovered = &survey->discovered;
    for (size_t i = 0; i < file->count; i++) {
        if (is_wanted(file->items[i], name))
            add(survey, file->items[i], SOURCE_FILE);
    }
    for (size_t i = 0; i < discovered->count; i++) {
        if (is_wanted(discovered->items[i], name))
            add(survey, discovered->items[i], SOURCE_DISCOVERED);
    }
    if (is_wanted(&dat_soft_entry, name) && !dat_entries_find(file, &dat_soft_entry.info))
        add(survey, &dat_soft_entry, SOURCE_BUILT_IN);
}

/* A name with no entry gets one with no library; the registry then says what is wrong with it. */
static void add_unknown(struct survey *survey, const char *name)
{
    struct dat_entry entry = {.info = dat_soft_entry.info, .library = "", .instance = ""};
    snprintf(entry.info.ia_name, sizeof(entry.info.ia_name), "%s", name);
    if (!dat_entries_add(&survey->unknown, &entry))
        fail_with_errno("cannot allocate");
    add(survey, survey->unknown.items[survey->unknown.count - 1], SOURCE_NONE);
}

static bool any_usable(const struct survey *survey, size_t first, bool count_built_in)
{
    for (size_t i = first; i < survey->count; i++) {
        const struct ia *ia = &survey->ias[i];
        if (ia->verdict.fault == FAULT_NONE && (count_built_in || ia->source != SOURCE_BUILT_IN))
            return true;
    }
    return false;
}

void survey_take(struct survey *survey, char *const *names, size_t name_count)
{
    struct rlimit memlock;
    if (getrlimit(RLIMIT_MEMLOCK, &memlock) != 0)
        fail_with_errno("cannot read the limit on locked memory");
    *survey = (struct survey){.ports = dat_ports_scan(), .memlock = memlock.rlim_cur};
    conf_load(&survey->conf, dat_conf_path(&survey->path_storage));
    if (!dat_override_path())
        dat_ports_name(&survey->ports, &survey->conf.entries, &survey->discovered);

    survey->complete = name_count == 0;
    if (survey->complete)
        add_named(survey, NULL);
    /* A node that has lost its adapter must not pass for healthy on the strength of `soft`. */
    survey->healthy = !survey->complete || any_usable(survey, 0, false);
    for (size_t i = 0; i < name_count; i++) {
        size_t first = survey->count;
        add_named(survey, names[i]);
        if (survey->count == first)
            add_unknown(survey, names[i]);
        survey->healthy &= any_usable(survey, first, true);
    }
}

void survey_free(struct survey *survey)
{
    conf_free(&survey->conf);
    dat_entries_free(&survey->discovered);
    dat_entries_free(&survey->unknown);
    free(survey->ports.items);
    free(survey->ias);
}
