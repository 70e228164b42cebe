/* The command line and the files that it names, cut into words but not yet understood. */
#ifndef DAPLTEST_WORDS_H
#define DAPLTEST_WORDS_H

#define BLANKS " \t\r\n"

enum { MAX_WORDS = 1024 };

/* Codes for the long options, as letters that no short option uses. */
enum {
    OPTION_BOTH = 'B',
    OPTION_COMPUTE = 'U',
    OPTION_CPU = 'C',
    OPTION_CSV = 'c',
    OPTION_HOSTFILE = 'H',
    OPTION_JSON = 'j',
    OPTION_MAX_LATENCY = 'L',
    OPTION_MIN_BANDWIDTH = 'M',
    OPTION_SIZE = 'S',
    OPTION_SLOW = 'l',
    OPTION_SVG = 'G',
    OPTION_TARGET = 'g',
    OPTION_TIMEOUT = 'o',
    OPTION_VERSION = 'E',
    OPTION_WARMUP = 'W',
};

struct words {
    const char *given[128]; /* by option: its value, or "" for a flag */
    const char *operands[MAX_WORDS + 1];
    unsigned operand_count, debug;
};

void words_sort(struct words *words, int argc, char **argv);
/* NULL for a short option. */
const char *long_option_name(int code);
/* Of a script or a list of hosts: the text, less its comments. A '#' starts one. */
char *read_text_file(const char *path);

#endif
