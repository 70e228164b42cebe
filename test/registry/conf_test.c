/* dat.conf as people save and type it. */
#include <iconv.h>
#include <stdlib.h>

#include "dat/conf.h"
#include "test/registry/tests.h"

#define HEAD "ib u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "
#define UD_HEAD "ib u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 "
#define OTHER_HEAD "ib u2.0 nonthreadsafe default libother.so dapl.2.0 "
#define CLEAN HEAD "\"ib0 0\" \"\"\n"
#define OTHER "x u1.2 threadsafe default /opt/libx.so dapl.1.2 \"a b\" \"\"\n"

/* The entries that were read, written out clean, and the problems as "LINE: cause". */
static char entries_text[4096], problems[4096];
static size_t entry_count;

static void note_problem(void *context, unsigned line, const char *cause)
{
    fprintf(context, "%u: %s\n", line, cause);
}

static void parse_bytes(const char *bytes, size_t size)
{
    entries_text[0] = problems[0] = '\0';
    FILE *written = fmemopen(entries_text, sizeof(entries_text), "w");
    FILE *noted = fmemopen(problems, sizeof(problems), "w");
    struct dat_entries entries = {0};
    dat_conf_parse(bytes, size, &entries, &(struct dat_conf_listener){note_problem, noted});
    entry_count = entries.count;
    for (size_t i = 0; i < entries.count; i++)
        dat_conf_write(written, entries.items[i]);
    dat_entries_free(&entries);
    fclose(written);
    fclose(noted);
}

static void parse(const char *text)
{
    parse_bytes(text, strlen(text));
}

static const struct {
    const char *typed, *meant;
} forgiven[] = {
    {CLEAN OTHER, CLEAN OTHER},
    {"", ""},
    {"# c\r\n" HEAD "\"ib0 0\" \"\"\r\n\r\n" OTHER, CLEAN OTHER},
    {"# c\r" HEAD "\"ib0 0\" \"\"\r" OTHER "\x1a", CLEAN OTHER},
    {HEAD "\"ib0 0\" \"\"", CLEAN},
    {"\ufeff" CLEAN "\ufeff" OTHER, CLEAN OTHER},
    {" \tib\tu2.0\u00a0nonthreadsafe\u2003default\u200b libdaplofa.so.2  dapl.2.0 \"ib0\u00a00\" "
     "\"\" \n",
     CLEAN},
    {HEAD "\u201cib0 0\u201d \u201c\u201d\n", CLEAN},
    {HEAD "\x93ib0\xa0"
          "0\x94 \x93\x94\n",
     CLEAN},
    {HEAD "'ib0 0' ''\n", CLEAN},
    {"a\u2013" CLEAN, "a-" CLEAN},
    {"caf\u00e9" CLEAN, "caf\u00e9" CLEAN},
    {"\"ib\" \"u2.0\" \"nonthreadsafe\" \"default\" \"libdaplofa.so.2\" \"dapl.2.0\" \"ib0 0\" "
     "\"\"",
     CLEAN},
    {"ib U2.0 Non-ThreadSafe DEFAULT libdaplofa.so.2 DAPL.2.0 \"ib0 0\" \"\"\n", CLEAN},
    {HEAD "\"ib0 0\" \"\"# it's \"a comment\\\n" OTHER, CLEAN OTHER},
    {HEAD "\\ \r\n   \"ib0 0\" \"\"\n", CLEAN},
    {HEAD "\"ib0 0\"\n", CLEAN},
    {HEAD "\"ib0\" \"\"\n", CLEAN},
    {HEAD "ib0\n", CLEAN},
    {HEAD "ib0 0 \"\"\n", CLEAN},
    {HEAD "\" ib0 \t 0 \" \"\"\n", CLEAN},
    {UD_HEAD "\"mlx5_0\" \"\"\n", UD_HEAD "\"mlx5_0 1\" \"\"\n"},
    {UD_HEAD "mlx5_0 2\n", UD_HEAD "\"mlx5_0 2\" \"\"\n"},
    {OTHER_HEAD "\" a  \\\"#\\\\\" 2\n", OTHER_HEAD "\" a  \\\"#\\\\\" \"\"\n"},
    {OTHER_HEAD "\"\" \"\"\n", OTHER_HEAD "\"\" \"\"\n"},
    {"k k2.0 threadsafe default module m.1.0 \"\" \"\"\n" CLEAN, CLEAN},
};

START_TEST(a_clear_meaning_gives_the_clean_result)
{
    parse(forgiven[_i].typed);
    ck_assert_str_eq(problems, "");
    ck_assert_str_eq(entries_text, forgiven[_i].meant);
}

static const char *const encodings[] = {"UTF-16", "UTF-16LE", "UTF-16BE"};

START_TEST(utf16_is_read)
{
    char text[] = "# c\r\n\u00e9\U0001f600" CLEAN OTHER, wide[2 * sizeof(text)];
    char *in = text, *out = wide;
    size_t left = strlen(text), room = sizeof(wide);
    iconv_t converter = iconv_open(encodings[_i], "UTF-8");
    ck_assert_uint_eq(iconv(converter, &in, &left, &out, &room), 0);
    iconv_close(converter);
    parse_bytes(wide, out - wide);
    ck_assert_str_eq(problems, "");
    ck_assert_str_eq(entries_text, "\u00e9\U0001f600" CLEAN OTHER);
}

#define X16 "xxxxxxxxxxxxxxxx"
#define X64 X16 X16 X16 X16

static const struct {
    const char *line, *cause;
} refused[] = {
    {HEAD "\"ib0 0", "quote is not closed"},
    {HEAD "\"ib0 0\\", "quote is not closed"},
    {HEAD "ib0 0\" \"\"", "quote in the middle"},
    {HEAD, "before field 7 (instance data)"},
    {"ib", "before field 2"},
    {HEAD "\"ib0 0\" \"\" extra", "9 fields"},
    {OTHER_HEAD "ib0 0 \"\"", "9 fields"},
    {"Our cluster's adapters", "'cluster's' is not an API version"},
    {"ib u2 nonthreadsafe", "'u2' is not an API version"},
    {"ib u4294967298.0 nonthreadsafe", "is not an API version"},
    {"ib u2.0 default libdaplofa.so.2", "'default' should be nonthreadsafe"},
    {"ib u2.0 nonthreadsafe defualt", "'defualt' should be default"},
    {"ib u2.0 nonthreadsafe default lib.so \"ib0 0\" \"\"", "not a provider version"},
    {"ib u2.0 nonthreadsafe default \"\" dapl.2.0 \"ib0 0\" \"\"", "library's name is empty"},
    {X64 X64 X64 X64 " u2.0 nonthreadsafe default lib.so dapl.2.0 \"\" \"\"", "1 to 255 bytes"},
    {HEAD "\"ib\0330 0\" \"\"", "control character"},
};

START_TEST(a_bad_line_is_skipped_with_its_number_and_cause)
{
    char text[1024];
    snprintf(text, sizeof(text), "# c\r\n%s%s\n%s", OTHER, refused[_i].line, CLEAN);
    parse(text);
    ck_assert_str_eq(entries_text, OTHER CLEAN);
    ck_assert_ptr_eq(strstr(problems, "3: line skipped"), problems);
    ck_assert_str_eq(strchr(problems, '\n'), "\n");
    assert_contains(problems, refused[_i].cause);
}

START_TEST(a_duplicate_names_the_line_that_wins)
{
    parse(OTHER CLEAN "ib u1.2 nonthreadsafe default old.so dapl.1.2 \"\" \"\"\n" CLEAN);
    ck_assert_ptr_eq(strstr(problems, "4: 'ib' is a duplicate of line 2"), problems);
}

START_TEST(size_and_entries_are_limited)
{
    static char text[DAT_CONF_MAX_BYTES + 1] = CLEAN;
    memset(text + strlen(CLEAN), '#', sizeof(text) - strlen(CLEAN));
    parse_bytes(text, DAT_CONF_MAX_BYTES);
    ck_assert_str_eq(entries_text, CLEAN);
    parse_bytes(text, DAT_CONF_MAX_BYTES + 1);
    ck_assert_uint_eq(entry_count, 0);
    assert_contains(problems, "over the limit of 1024 KiB");

    size_t length = 0;
    for (int i = 0; i < DAT_CONF_MAX_ENTRIES + 2; i++)
        length += sprintf(text + length, "%d" CLEAN, i);
    parse(text);
    ck_assert_uint_eq(entry_count, DAT_CONF_MAX_ENTRIES);
    ck_assert_str_eq(problems, "4097: the rest is skipped: the limit is 4096 entries\n");
}

TCase *conf_tests(void)
{
    TCase *tests = tcase_create("conf");
    tcase_add_loop_test(tests, a_clear_meaning_gives_the_clean_result, 0, COUNT_OF(forgiven));
    tcase_add_loop_test(tests, utf16_is_read, 0, COUNT_OF(encodings));
    tcase_add_loop_test(tests, a_bad_line_is_skipped_with_its_number_and_cause, 0,
                        COUNT_OF(refused));
    tcase_add_test(tests, a_duplicate_names_the_line_that_wins);
    tcase_add_test(tests, size_and_entries_are_limited);
    return tests;
}
