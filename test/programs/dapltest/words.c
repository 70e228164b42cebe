#include "test/programs/dapltest/words.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "test/programs/common/program.h"

enum { MOST_BYTES = 1 << 20, OPERAND = 1 };

static const struct option long_options[] = {
    {"both", no_argument, NULL, OPTION_BOTH},
    {"compute", required_argument, NULL, OPTION_COMPUTE},
    {"cpu", required_argument, NULL, OPTION_CPU},
    {"csv", optional_argument, NULL, OPTION_CSV},
    {"help", no_argument, NULL, 'h'},
    {"hostfile", required_argument, NULL, OPTION_HOSTFILE},
    {"json", optional_argument, NULL, OPTION_JSON},
    {"max-latency", required_argument, NULL, OPTION_MAX_LATENCY},
    {"min-bandwidth", required_argument, NULL, OPTION_MIN_BANDWIDTH},
    {"size", required_argument, NULL, OPTION_SIZE},
    {"slow", required_argument, NULL, OPTION_SLOW},
    {"svg", required_argument, NULL, OPTION_SVG},
    {"target", required_argument, NULL, OPTION_TARGET},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"warmup", required_argument, NULL, OPTION_WARMUP},
    {0},
};

const char *long_option_name(int code)
{
    const struct option *option = long_options;

    while (option->name && option->val != code)
        option++;
    return option->name;
}

char *read_text_file(const char *path)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    static char *texts[2]; /* a script and a list of hosts, which last as long as the program */
    char *text = texts[texts[0] != NULL] = allocate(1, MOST_BYTES + 1);
    FILE *file = fopen(path, "r");
    size_t length = file ? fread(text, 1, MOST_BYTES + 1, file) : 0;

    if (!file || ferror(file))
        usage_error("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    if (length > MOST_BYTES || memchr(text, '\0', length))
        usage_error("%s is not a short text file in ASCII or UTF-8", path);
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    for (char *comment = text; (comment = strchr(comment, '#'));)
        memset(comment, ' ', strcspn(comment, "\r\n"));
    return text;
}

static void sort_words(struct words *words, int argc, char **argv, bool in_script);

static void read_script(struct words *words, const char *path)
{
    static char *script[MAX_WORDS + 2] = {"dapltest"};
    char *text = read_text_file(path);
    int count = 1;

    for (char *word; (word = strtok_r(text, BLANKS, &text));) {
        if (count > MAX_WORDS)
            usage_error("%s has more than %d words", path, MAX_WORDS);
        script[count++] = word;
    }
    sort_words(words, count, script, true);
}

static void add_operand(struct words *words, const char *operand)
{
    if (words->operand_count == MAX_WORDS)
        usage_error("too many arguments");
    words->operands[words->operand_count++] = operand;
}

/* An operation may come quoted, as one argument. */
static void add_operands(struct words *words, char *text)
{
    for (char *word; (word = strtok_r(text, BLANKS, &text));)
        add_operand(words, word);
}

/* -f flags an operation, names the function test's feature, or names a script. */
static void sort_words(struct words *words, int argc, char **argv, bool in_script)
{
    int option;

    optind = 0;
    while ((option = getopt_long(argc, argv, "-:T:D:n:R:s:i:t:w:m:p:v:dVPQrf::h", long_options,
                                 NULL)) != -1) {
        if (option == '?' || option == ':')
            bad_option(option, argv);
        if (option == OPERAND) {
            add_operands(words, optarg);
        } else if (option != 'f') {
            words->given[option] = optarg ? optarg : "";
            words->debug += option == 'd';
        } else if (words->operand_count > 0 && !optarg) {
            add_operand(words, "-f");
        } else if (!optarg && optind == argc) {
            usage_error("-f needs a value");
        } else if (words->given['T'] && *words->given['T'] == 'F') {
            words->given['f'] = optarg ? optarg : argv[optind++];
        } else if (in_script) {
            usage_error("only one script can be named");
        } else {
            int last = optarg ? optind - 1 : optind;

            read_script(words, optarg ? optarg : argv[last]);
            sort_words(words, argc - last, argv + last, true);
            return;
        }
    }
    for (; optind < argc; optind++)
        add_operands(words, argv[optind]);
}

void words_sort(struct words *words, int argc, char **argv)
{
    sort_words(words, argc, argv, false);
}
