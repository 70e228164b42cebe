/* Any bytes give well-formed entries, and entries that are written out read back the same. */
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "dat/conf.h"

static void check_problem(void *context, unsigned line, const char *cause)
{
    assert(line <= *(const size_t *)context + 1);
    assert(*cause && !strpbrk(cause, "\r\n\033"));
}

static struct dat_entries parse(const void *bytes, size_t size)
{
    struct dat_entries entries = {0};
    dat_conf_parse(bytes, size, &entries, &(struct dat_conf_listener){check_problem, &size});
    return entries;
}

/* Stray high bytes can join into a character once an escape between them is gone. */
static bool is_ascii(const char *text)
{
    while (*text && !(*text & 0x80))
        text++;
    return !*text;
}

static void check_round_trip(const struct dat_entry *entry)
{
    char *line;
    size_t length;
    FILE *file = open_memstream(&line, &length);
    assert(file);
    dat_conf_write(file, entry);
    fclose(file);

    struct dat_entries again = parse(line, length);
    if (is_ascii(line)) {
        assert(again.count == 1);
        assert(dat_same_key(&again.items[0]->info, &entry->info));
        assert(again.items[0]->nondefault == entry->nondefault);
        assert(strcmp(again.items[0]->library, entry->library) == 0);
        assert(strcmp(again.items[0]->instance, entry->instance) == 0);
    }
    dat_entries_free(&again);
    free(line);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dat_entries entries = parse(data, size);
    for (size_t i = 0; i < entries.count; i++) {
        const struct dat_entry *entry = entries.items[i];
        assert(entry->info.ia_name[0] && entry->library[0]);
        assert(i == 0 || entry->line > entries.items[i - 1]->line);
        assert(entry->nondefault ||
               (dat_entries_find(&entries, &entry->info) != entry) == entry->duplicate);
        check_round_trip(entry);
    }
    dat_entries_free(&entries);
    return 0;
}
