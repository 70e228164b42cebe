#include "dat/catalog.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "dapl/util/cancel.h"
#include "dapl/util/log.h"
#include "dapl/util/settings.h"
#include "dat/conf.h"
#include "dat/paths.h"
#include "dat/ports.h"

/* A file that is not a dat.conf at all must not flood the output of every rank of a job. */
#define MAX_PROBLEMS_SHOWN 20

static struct {
    pthread_once_t once;
    char path[PATH_MAX]; /* empty if there is no file */
    bool overridden, unreadable;
    unsigned problems;
    struct dat_entries entries;
} conf = {.once = PTHREAD_ONCE_INIT};

static void report_problem(void *context, unsigned line, const char *cause)
{
    (void)context;
    if (line == 0) {
        conf.unreadable = true;
        dapl_error("%s%s: %s", conf.overridden ? "DAT_OVERRIDE=" : "", conf.path, cause);
    } else if (++conf.problems <= MAX_PROBLEMS_SHOWN) {
        dapl_error("%s:%u: %s", conf.path, line, cause);
    }
}

static void read_conf(void)
{
    struct dapl_settings settings;
    dapl_settings_load(&settings); /* for the log mask */

    struct dat_path storage;
    const char *path = dat_conf_path(&storage);
    if (!path)
        return;
    snprintf(conf.path, sizeof(conf.path), "%s", path);
    conf.overridden = dat_override_path() != NULL;
    dat_conf_read(path, &conf.entries, &(struct dat_conf_listener){.problem = report_problem});
    if (conf.problems > MAX_PROBLEMS_SHOWN)
        dapl_error("%s: %u more problems; 'datinfo --check' shows them all", conf.path,
                   conf.problems - MAX_PROBLEMS_SHOWN);
}

static struct dat_entries discover(void)
{
    struct dat_entries entries = {0};
    if (!conf.overridden) {
        struct dat_ports ports = dat_ports_scan();
        dat_ports_name(&ports, &conf.entries, &entries);
        free(ports.items);
    }
    return entries;
}

bool dat_key_serves(const DAT_PROVIDER_INFO *have, const DAT_PROVIDER_INFO *want)
{
    DAT_PROVIDER_INFO raised = *want;
    raised.dapl_version_minor = have->dapl_version_minor;
    return have->dapl_version_minor >= want->dapl_version_minor && dat_same_key(have, &raised);
}

/* How far an entry is from a request, nearest first. */
enum distance { SERVES, NONDEFAULT, OTHER_THREADING, OTHER_VERSION, OTHER_CASE, UNRELATED };

static enum distance distance_of(const struct dat_entry *entry, const DAT_PROVIDER_INFO *want)
{
    if (strcasecmp(entry->info.ia_name, want->ia_name) != 0)
        return UNRELATED;
    if (strcmp(entry->info.ia_name, want->ia_name) != 0)
        return OTHER_CASE;
    if (dat_key_serves(&entry->info, want))
        return entry->nondefault ? NONDEFAULT : SERVES;
    return !entry->info.is_thread_safe != !want->is_thread_safe ? OTHER_THREADING : OTHER_VERSION;
}

struct nearest {
    enum distance distance;
    const struct dat_entry *entry;
    const struct dat_entries *list;
};

static void search(const struct dat_entries *list, const DAT_PROVIDER_INFO *want,
                   struct nearest *best)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct dat_entry *entry = list->items[i];
        enum distance distance = distance_of(entry, want);
        if (distance < best->distance ||
            (distance == SERVES &&
             entry->info.dapl_version_minor < best->entry->info.dapl_version_minor))
            *best = (struct nearest){distance, entry, list};
    }
}

static void explain_unknown(const char *name)
{
    const char *cure = "run datinfo to see the names that work";
    if (conf.unreadable)
        dapl_open_absent("no IA is named '%s': %s could not be read; %s", name, conf.path,
                         conf.overridden ? "correct or unset DAT_OVERRIDE" : cure);
    else if (conf.overridden)
        dapl_open_absent(
            "no IA is named '%s' in %s, the only place looked in while DAT_OVERRIDE is set; %s",
            name, conf.path, cure);
    else if (conf.path[0])
        dapl_open_absent("no IA is named '%s' in %s or among the RDMA ports; %s", name, conf.path,
                         cure);
    else
        dapl_open_absent("no IA is named '%s' among the RDMA ports, and there is no dat.conf; %s",
                         name, cure);
}

static void explain(const struct nearest *best, const DAT_PROVIDER_INFO *want)
{
    const char *name = want->ia_name;
    if (best->distance == UNRELATED) {
        explain_unknown(name);
        return;
    }
    const DAT_PROVIDER_INFO *have = &best->entry->info;
    char place[PATH_MAX + 32] = "its built-in entry";
    if (best->entry->line)
        snprintf(place, sizeof(place), "%s:%u", conf.path, best->entry->line);

    if (best->distance == OTHER_CASE)
        dapl_open_absent("no IA is named '%s'; case matters, so did you mean '%s'?", name,
                         have->ia_name);
    else if (best->distance == NONDEFAULT)
        dapl_open_absent("'%s' is marked nondefault in %s; change that to default", name, place);
    else if (best->distance == OTHER_THREADING)
        dapl_open_absent(
            "'%s' is %s in %s, but the program asks for %s; add a dat.conf line that says so", name,
            have->is_thread_safe ? "threadsafe" : "nonthreadsafe", place,
            want->is_thread_safe ? "threadsafe" : "nonthreadsafe");
    else
        dapl_open_absent("'%s' is a u%u.%u entry in %s, but the program needs u%u.%u; "
                         "choose a name of that version from datinfo's list",
                         name, have->dapl_version_major, have->dapl_version_minor, place,
                         want->dapl_version_major, want->dapl_version_minor);
}

bool dat_catalog_match(const DAT_PROVIDER_INFO *want, struct dat_entries *matches)
{
    struct dat_entry soft = dat_soft_entry, *built_in_items[] = {&soft};
    struct dat_entries built_in = {.items = built_in_items, .count = 1}, discovered = {0};
    struct nearest best = {.distance = UNRELATED};

    pthread_once(&conf.once, read_conf);
    search(&conf.entries, want, &best);
    if (best.distance != SERVES)
        search(&built_in, want, &best);
    if (best.distance != SERVES) {
        discovered = discover();
        search(&discovered, want, &best);
    }

    if (best.distance != SERVES) {
        explain(&best, want);
    } else {
        for (size_t i = 0; i < best.list->count; i++) {
            const struct dat_entry *entry = best.list->items[i];
            if (!entry->nondefault && dat_same_key(&entry->info, &best.entry->info) &&
                !dat_entries_add(matches, entry))
                dapl_open_absent("out of memory");
        }
    }
    dat_entries_free(&discovered);
    return matches->count > 0;
}

DAT_RETURN dat_registry_list_providers(DAT_COUNT room, DAT_COUNT *count, DAT_PROVIDER_INFO *list[])
{
    DAPL_HOLD_OFF_CANCEL();
    if (!count)
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    pthread_once(&conf.once, read_conf);
    struct dat_entries discovered = discover();

    DAT_COUNT total = 0;
    DAT_RETURN status = room <= 0 ? DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1)
                        : !list   ? DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3)
                                  : DAT_SUCCESS;
    for (size_t i = 0, in_file = conf.entries.count; i < in_file + discovered.count; i++) {
        const struct dat_entry *entry =
            i < in_file ? conf.entries.items[i] : discovered.items[i - in_file];
        if (!dat_entry_is_listed(entry))
            continue;
        if (status == DAT_SUCCESS && total < room) {
            if (list[total])
                *list[total] = entry->info;
            else
                status = DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
        }
        total++;
    }
    dat_entries_free(&discovered);
    /* A short array is no error: Open MPI passes a fixed size, and gives up on any failure. */
    *count = status == DAT_SUCCESS && total > room ? room : total;
    return status;
}
