/* Reads and writes dat.conf. It keeps no state; dat.conf(5) gives the format. */
#ifndef DAT_CONF_H
#define DAT_CONF_H

#include <stdio.h>

#include "dat/entry.h"

#define DAT_CONF_MAX_BYTES (1024 * 1024)
#define DAT_CONF_MAX_ENTRIES 4096

struct dat_conf_listener {
    /* Told of each line that is skipped or repeats a key. Line 0 means the whole file. */
    void (*problem)(void *context, unsigned line, const char *cause);
    void *context;
};

/* Both append to entries. */
void dat_conf_parse(const void *bytes, size_t size, struct dat_entries *entries,
                    const struct dat_conf_listener *listener);
void dat_conf_read(const char *path, struct dat_entries *entries,
                   const struct dat_conf_listener *listener);

/* Writes the line that reads back as this entry. */
void dat_conf_write(FILE *file, const struct dat_entry *entry);

#endif
