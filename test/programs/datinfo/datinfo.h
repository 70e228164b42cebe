/* datinfo surveys the IAs (survey.c), judges each one (diagnose.c), and prints what it found. */
#ifndef TEST_DATINFO_DATINFO_H
#define TEST_DATINFO_DATINFO_H

#include <netinet/in.h>
#include <stdio.h>
#include <sys/resource.h>

#include "dat/paths.h"
#include "dat/ports.h"

#define MEMLOCK_CURE                                                                               \
    "run 'ulimit -l unlimited', after raising memlock in /etc/security/limits.conf, "              \
    "or LimitMEMLOCK for the batch system's service"

enum { EXIT_GOOD, EXIT_BAD, EXIT_TROUBLE };

enum fault {
    FAULT_NONE,
    FAULT_ENTRY,
    FAULT_LIBRARY,
    FAULT_DEVICE,
    FAULT_PORT,
    FAULT_ADDRESS,
    FAULT_GID,
    FAULT_PERMISSIONS,
    FAULT_MEMLOCK,
    FAULT_PROVIDER,
};

enum fact_group { FACTS_ADAPTER, FACTS_LIMITS, FACTS_ABILITIES, FACT_GROUPS };

/* Something that an open IA says of itself: a text, a number, or a yes or no, by its group. */
struct fact {
    enum fact_group group;
    const char *key, *label; /* literals: for JSON, and for people */
    uint64_t value;
    char text[72];
};

struct facts {
    struct fact items[64];
    size_t count;
};

struct verdict {
    enum fault fault;
    char reason[640], cure[320];
    char address[INET6_ADDRSTRLEN]; /* empty if it has none */
    const struct dat_port *port;    /* NULL if it has none */
    struct facts facts;             /* none unless it opened */
};

enum source { SOURCE_FILE, SOURCE_DISCOVERED, SOURCE_BUILT_IN, SOURCE_NONE };

struct ia {
    const struct dat_entry *entry;
    enum source source;
    struct verdict verdict;
};

struct problem {
    unsigned line; /* 0 for the whole file */
    char *cause;
};

struct conf {
    const char *path; /* NULL if there is no file */
    struct dat_entries entries;
    struct problem *problems;
    size_t problem_count;
};

struct survey {
    struct conf conf;
    struct dat_path path_storage;
    struct dat_ports ports;
    struct dat_entries discovered, unknown;
    struct ia *ias;
    size_t count;
    rlim_t memlock;
    bool complete; /* no names were given, so there is at least `soft` */
    bool healthy;
    bool lists_absent;
};

_Noreturn void fail_with_errno(const char *what);
/* Makes room for one more in an array that only this function has sized. */
void *grow(void *array, size_t count, size_t size);

void conf_load(struct conf *conf, const char *path);
void conf_free(struct conf *conf);

/* Of the names given, or of every IA if there are none. */
void survey_take(struct survey *survey, char *const *names, size_t name_count);
void survey_free(struct survey *survey);

/* Opens the IA and uses it a little, in a child, so that a hang or a crash is a verdict too. */
struct verdict diagnose(const struct dat_entry *entry, const struct survey *survey);

void facts_gather(struct facts *facts, DAT_IA_HANDLE ia, const struct dat_port *port);
void facts_print(FILE *out, const struct facts *facts);

const char *fault_name(enum fault fault);
const char *link_name(enum dat_link link);

struct setting_text {
    char text[128];
};
struct dapl_setting;
struct setting_text setting_default(const struct dapl_setting *setting);
struct setting_text setting_values(const struct dapl_setting *setting);

void print_survey(const struct survey *survey);
void print_generated_conf(const struct survey *survey);
void print_check(const struct conf *conf);
void print_settings(void);

void json_survey(const struct survey *survey);
void json_check(const struct conf *conf);
void json_settings(void);

#endif
