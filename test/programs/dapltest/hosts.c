/* A list of hosts, as people, Slurm and MPI launchers write it. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "test/programs/dapltest/fabric.h"
#include "test/programs/dapltest/words.h"

#define DIGITS "0123456789"

enum { NAME_BYTES = sizeof(((struct host *)NULL)->name), MOST_NAMES = 1 << 20 };

struct reader {
    struct fabric *fabric;
    const char *word; /* as it was written */
    unsigned names;   /* with the repeats */
};

static _Noreturn void refuse(const struct reader *reader, const char *why)
{
    const char *path = reader->fabric->options->fabric.host_file;

    usage_error("%s%s'%.80s' %s", path ? path : "", path ? ": " : "", reader->word, why);
}

/* A batch system lists a host once for each slot, or as NAME:SLOTS. */
static void add_host(struct reader *reader, char *name)
{
    struct fabric *fabric = reader->fabric;
    char *colon = strchr(name, ':');

    if (colon && colon[1] && !colon[1 + strspn(colon + 1, DIGITS)])
        *colon = '\0';
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("._-:%", *c))
            refuse(reader, "is not a host's name or address");
    /* The resolver would take a bare number for an address. */
    if (*name == '-' || !name[strspn(name, DIGITS)])
        refuse(reader, "is not a host's name or address");
    if (++reader->names > MOST_NAMES)
        refuse(reader, "repeats its hosts too often");
    for (unsigned i = fabric->host_count; i-- > 0;)
        if (strcasecmp(fabric->hosts[i].name, name) == 0)
            return;
    if (fabric->host_count == MAX_HOSTS)
        usage_error("the fabric test takes at most %d hosts", MAX_HOSTS);
    snprintf(fabric->hosts[fabric->host_count++].name, NAME_BYTES, "%s", name);
}

static unsigned long read_number(const struct reader *reader, const char **text)
{
    size_t length = strspn(*text, DIGITS);
    unsigned long number = strtoul(*text, NULL, 10);

    if (length == 0 || length > 9)
        refuse(reader, "needs brackets like node[01-16,20]");
    *text += length;
    return number;
}

/* Adds every name that is `prefix` and then an expansion of `rest`. */
static void expand(struct reader *reader, const char *prefix, const char *rest)
{
    int plain = strcspn(rest, "[");
    const char *range = rest + plain, *end = strchr(range, ']');
    char name[NAME_BYTES];

    if (!*range) {
        if (snprintf(name, sizeof name, "%s%s", prefix, rest) >= NAME_BYTES)
            refuse(reader, "is too long");
        add_host(reader, name);
        return;
    }
    do {
        int width = strspn(++range, DIGITS);
        unsigned long first = read_number(reader, &range), last = first;

        if (*range == '-') {
            range++;
            last = read_number(reader, &range);
        }
        if (!end || last < first || (*range != ',' && range != end))
            refuse(reader, "needs brackets like node[01-16,20]");
        for (unsigned long number = first; number <= last; number++) {
            if (snprintf(name, sizeof name, "%s%.*s%0*lu", prefix, plain, rest, width, number) >=
                NAME_BYTES)
                refuse(reader, "is too long");
            expand(reader, name, end + 1);
        }
    } while (range != end);
}

/* Cuts off the next word. Blanks, commas and semicolons end one, but not a comma in brackets. */
static char *next_word(char **text)
{
    char *word = *text + strspn(*text, BLANKS ",;"), *end = word;

    for (bool in_brackets = false; *end && !strchr(in_brackets ? BLANKS : BLANKS ",;", *end); end++)
        in_brackets = *end == '[' || (in_brackets && *end != ']');
    *text = *end ? end + 1 : end;
    *end = '\0';
    return *word ? word : NULL;
}

void hosts_parse(struct fabric *fabric, const struct options *options)
{
    struct reader reader = {.fabric = fabric};
    char *list = options->venue.host ? strdup(options->venue.host) : NULL;
    char *text = list ? list : read_text_file(options->fabric.host_file);

    fabric->hosts = allocate(MAX_HOSTS, sizeof *fabric->hosts);
    while ((reader.word = next_word(&text)))
        if (!strchr(reader.word, '=')) /* such as slots=4 */
            expand(&reader, "", reader.word);
    free(list);
    if (fabric->host_count < 2)
        usage_error("the fabric test needs at least two hosts, and has %u", fabric->host_count);
}
