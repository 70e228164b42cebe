/* Listing, opening and closing by name, and the provider's life cycle behind them. */
#include <dlfcn.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "test/registry/tests.h"

#include <dat2/dat_ib_extensions.h>

static void close_ia(DAT_IA_HANDLE ia)
{
    ck_assert_uint_eq(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG), DAT_SUCCESS);
}

static DAT_RETURN open_as(char *name, DAT_UINT32 minor, DAT_BOOLEAN thread_safe)
{
    DAT_IA_HANDLE ia;
    return dat_ia_openv(name, 8, &(DAT_EVD_HANDLE){0}, &ia, 2, minor, thread_safe);
}

static bool is_loaded(const char *path)
{
    return dlopen(path, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

START_TEST(init_and_fini_bracket_the_opens_of_each_name)
{
    use_conf(FAKE("a", " odd  data") FAKE("b", ""));
    DAT_IA_HANDLE first = must_open("a"), second = must_open("a");
    ck_assert_ptr_ne(first, second);
    ck_assert_int_eq(fake()->inits, 1);
    ck_assert_str_eq(fake()->info.ia_name, "a");
    ck_assert_str_eq(fake()->instance, " odd  data");
    close_ia(must_open("b"));
    ck_assert(fake()->inits == 2 && fake()->finis == 1);
    close_ia(first);
    ck_assert_int_eq(fake()->finis, 1);
    close_ia(second);
    close_ia(must_open("a"));
    ck_assert(fake()->inits == 3 && fake()->finis == 3);
    ck_assert_str_eq(stderr_text(), "");
}

START_TEST(a_refused_close_leaves_the_ia_open)
{
    use_conf(FAKE("a", ""));
    DAT_IA_HANDLE ia = must_open("a");
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG)), DAT_INVALID_STATE);
    ck_assert_uint_eq(dat_ia_query(ia, NULL, 0, NULL, 0, NULL), DAT_SUCCESS);
    ck_assert_int_eq(fake()->finis, 0);
    close_ia(ia);
}

START_TEST(a_providers_refusal_is_silent_and_explained_on_request)
{
    use_conf(FAKE("absent", "absent") FAKE("mute", "mute") FAKE("shy", "decline") FAKE("a", ""));
    DAT_IA_HANDLE ia;
    ck_assert_uint_eq(DAT_GET_TYPE(open_ia("absent", &ia)), DAT_INVALID_ADDRESS);
    ck_assert_str_eq(dat_open_failure(), FAKE_ABSENT_REASON);
    ck_assert_uint_eq(DAT_GET_TYPE(open_ia("mute", &ia)), DAT_INVALID_ADDRESS);
    assert_contains(dat_open_failure(), "answered DAT_INVALID_ADDRESS");
    ck_assert_int_eq(fake()->finis, 2);
    ck_assert_uint_eq(open_ia("shy", &ia), NOT_FOUND);
    assert_contains(dat_open_failure(), "declined the instance data \"decline\"");
    close_ia(must_open("a"));
    ck_assert_str_eq(dat_open_failure(), "");
    ck_assert_str_eq(stderr_text(), "");
}

static const struct {
    const char *name, *reason;
} mistakes[] = {
    {"mistyped", "no IA is named 'mistyped'"},
    {"Good", "did you mean 'good'?"},
    {"old", "is a u1.2 entry"},
    {"safe", "is threadsafe in"},
    {"spare", "marked nondefault"},
    {"lost", "cannot load the provider library libnone.so.2"},
    {"libc", "is not a DAT provider"},
};

START_TEST(each_mistake_has_upstreams_code_and_its_own_message_once)
{
    use_conf(FAKE("good", "") "old u1.2 nonthreadsafe default @ dapl.1.2 \"\" \"\"\n"
                              "safe u2.0 threadsafe default @ dapl.2.0 \"\" \"\"\n"
                              "spare u2.0 nonthreadsafe nondefault @ dapl.2.0 \"\" \"\"\n"
                              "lost u2.0 nonthreadsafe default libnone.so.2 dapl.2.0 \"\" \"\"\n"
                              "libc u2.0 nonthreadsafe default libc.so.6 dapl.2.0 \"\" \"\"\n");
    DAT_IA_HANDLE ia;
    ck_assert_uint_eq(open_ia(mistakes[_i].name, &ia), NOT_FOUND);
    ck_assert_uint_eq(open_ia(mistakes[_i].name, &ia), NOT_FOUND);
    assert_contains(dat_open_failure(), mistakes[_i].reason);
    assert_contains(stderr_text(), dat_open_failure());
    ck_assert_str_eq(strchr(stderr_text(), '\n'), "\n");
}

START_TEST(bad_arguments_to_open_are_refused)
{
    char name[DAT_NAME_MAX_LENGTH + 1] = "";
    DAT_IA_HANDLE ia;
    use_conf(FAKE("a", ""));
    ck_assert_uint_eq(DAT_GET_TYPE(open_ia(NULL, &ia)), DAT_INVALID_PARAMETER);
    ck_assert_uint_eq(DAT_GET_TYPE(open_ia("a", NULL)), DAT_INVALID_PARAMETER);
    ck_assert_uint_eq(open_ia(memset(name, 'x', sizeof(name) - 2), &ia), NOT_FOUND);
    ck_assert_uint_eq(DAT_GET_TYPE(open_ia(memset(name, 'x', sizeof(name) - 1), &ia)),
                      DAT_INVALID_PARAMETER);
    ck_assert_int_eq(fake()->inits, 0);
}

START_TEST(the_nearest_minor_version_that_is_high_enough_serves)
{
    use_conf("a u2.7 nonthreadsafe default @ dapl.2.0 seven\n"
             "a u2.3 nonthreadsafe default @ dapl.2.0 three\n"
             "a u2.0 threadsafe default @ dapl.2.0 safe\n");
    ck_assert_uint_eq(open_as("a", 4, DAT_FALSE), DAT_SUCCESS);
    ck_assert_str_eq(fake()->instance, "seven");
    ck_assert_uint_eq(open_as("a", 0, DAT_FALSE), DAT_SUCCESS);
    ck_assert_str_eq(fake()->instance, "three");
    ck_assert_uint_eq(fake()->info.dapl_version_minor, 3);
    ck_assert_uint_eq(open_as("a", 1, DAT_FALSE), DAT_SUCCESS);
    ck_assert_int_eq(fake()->inits, 2);
    ck_assert_uint_eq(open_as("a", 8, DAT_FALSE), NOT_FOUND);
    ck_assert_uint_eq(open_as("a", 0, DAT_TRUE), DAT_SUCCESS);
    ck_assert_str_eq(fake()->instance, "safe");
}

START_TEST(of_duplicates_the_first_whose_library_loads_wins)
{
    use_conf("a u2.0 nonthreadsafe default libnone.so.2 dapl.2.0 \"\" \"\"\n" FAKE("a", "absent")
                 FAKE("a", "third"));
    DAT_IA_HANDLE ia;
    ck_assert_uint_eq(DAT_GET_TYPE(open_ia("a", &ia)), DAT_INVALID_ADDRESS);
    ck_assert_int_eq(fake()->inits, 1);
    assert_contains(stderr_text(), ":3: 'a' is a duplicate of line 1");
}

START_TEST(listing_keeps_file_order_and_loads_nothing)
{
    use_conf(FAKE("z", "") "old u1.2 threadsafe default @ dapl.1.2 \"\" \"\"\n" FAKE(
        "z", "") "spare u2.0 nonthreadsafe nondefault @ dapl.2.0 \"\" \"\"\n" FAKE("a", ""));
    DAT_PROVIDER_INFO info[4] = {0}, *list[] = {&info[0], &info[1], &info[2], &info[3]};
    DAT_COUNT count;
    ck_assert_uint_eq(dat_registry_list_providers(2, &count, list), DAT_SUCCESS);
    ck_assert(count == 2 && !info[2].ia_name[0]);
    ck_assert_uint_eq(dat_registry_list_providers(4, &count, list), DAT_SUCCESS);
    ck_assert_int_eq(count, 3);
    ck_assert_str_eq(info[0].ia_name, "z");
    ck_assert(info[1].dapl_version_major == 1 && info[1].dapl_version_minor == 2 &&
              info[1].is_thread_safe);
    ck_assert_str_eq(info[2].ia_name, "a");
    ck_assert(!is_loaded(beside_program("libfake.so.2")));

    count = 0;
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_list_providers(0, &count, NULL)),
                      DAT_INVALID_PARAMETER);
    ck_assert_int_eq(count, 3);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_list_providers(4, NULL, list)),
                      DAT_INVALID_PARAMETER);
    list[1] = NULL;
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_list_providers(4, &count, list)),
                      DAT_INVALID_PARAMETER);
}

START_TEST(soft_opens_from_beside_libdat2_whatever_the_override_says)
{
    use_conf("");
    setenv("DAT_OVERRIDE", "/nonexistent/dat.conf", 1);
    ck_assert_int_eq(chdir("/"), 0);
    close_ia(must_open("soft"));
    ck_assert(is_loaded(beside_program("../lib/libdaplsoft.so.2")));
    assert_contains(stderr_text(), "DAT_OVERRIDE=/nonexistent/dat.conf: not read");

    DAT_COUNT count;
    dat_registry_list_providers(0, &count, NULL);
    ck_assert_int_eq(count, 0);
}

START_TEST(dat_conf_can_redefine_soft)
{
    use_conf(FAKE("soft", "mine"));
    close_ia(must_open("soft"));
    ck_assert_str_eq(fake()->instance, "mine");
}

START_TEST(a_bare_name_means_our_provider_and_not_the_systems)
{
    use_conf("a u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"ib99 0\" \"\"\n");
    DAT_IA_HANDLE ia;
    ck_assert_uint_ne(open_ia("a", &ia), DAT_SUCCESS);
    ck_assert(is_loaded(beside_program("../lib/libdaplofa.so.2")));
}

START_TEST(a_query_only_open_holds_the_provider_until_its_close)
{
    use_conf(FAKE("a", "queried") FAKE("absent", "absent"));
    DAT_HANDLE query;
    DAT_IA_ATTR attr;
    ck_assert_uint_eq(dat_ib_open_query("a", &query, DAT_IA_FIELD_ALL, &attr, 0, NULL),
                      DAT_SUCCESS);
    ck_assert_str_eq(attr.adapter_name, "queried");
    ck_assert_int_eq(fake()->finis, 0);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ia_close(query, 0)), DAT_INVALID_HANDLE);
    ck_assert_uint_eq(dat_ib_close_query(query), DAT_SUCCESS);
    ck_assert(fake()->finis == 1 && fake()->open_ias == 0);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ib_close_query(query)), DAT_INVALID_HANDLE);

    ck_assert_uint_eq(DAT_GET_TYPE(dat_ib_open_query("absent", &query, 0, NULL, 0, NULL)),
                      DAT_INVALID_ADDRESS);
    ck_assert_str_eq(dat_open_failure(), FAKE_ABSENT_REASON);
    ck_assert_int_eq(fake()->finis, 2);
    ck_assert_uint_eq(dat_ib_open_query("none", &query, 0, NULL, 0, NULL), NOT_FOUND);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_ib_open_query("a", NULL, 0, NULL, 0, NULL)),
                      DAT_INVALID_PARAMETER);
}

START_TEST(extensions_pass_through_once_an_ia_has_reported_them)
{
    use_conf(FAKE("plain", "plain") FAKE("a", ""));
    int copy = 0;
    DAT_IA_HANDLE ia = must_open("plain");
    ck_assert_uint_eq(DAT_GET_TYPE(dat_extension_op(ia, FAKE_ECHO_OP, 5, &copy)),
                      DAT_NOT_IMPLEMENTED);
    close_ia(ia);
    ia = must_open("a");
    ck_assert_uint_eq(dat_extension_op(ia, FAKE_ECHO_OP, 5, &copy), DAT_SUCCESS);
    ck_assert_int_eq(copy, 5);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_extension_op(ia, 9999)), DAT_NOT_IMPLEMENTED);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_extension_op(ia, 5000)), DAT_NOT_IMPLEMENTED);
    close_ia(ia);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_extension_op(ia, FAKE_ECHO_OP, 5, &copy)),
                      DAT_INVALID_HANDLE);
}

static DAT_HA_RELATIONSHIP relationship(char *first, char *second)
{
    DAT_HA_RELATIONSHIP answer;
    ck_assert_uint_eq(dat_registry_providers_related(first, second, &answer), DAT_SUCCESS);
    return answer;
}

START_TEST(both_providers_are_asked_whether_they_are_related)
{
    use_conf(FAKE("a", "twin b") FAKE("b", "twin a") FAKE("c", "twin a") FAKE("d", "single")
                 FAKE("e", ""));
    ck_assert_int_eq(relationship("a", "b"), DAT_HA_TRUE);
    ck_assert_int_eq(relationship("a", "c"), DAT_HA_CONFLICTING);
    ck_assert_int_eq(relationship("a", "d"), DAT_HA_FALSE);
    ck_assert_int_eq(relationship("e", "d"), DAT_HA_FALSE);
    ck_assert_int_eq(relationship("e", "e"), DAT_HA_UNKNOWN);

    DAT_HA_RELATIONSHIP answer;
    ck_assert_uint_eq(dat_registry_providers_related("a", "none", &answer), NOT_FOUND);
    ck_assert_uint_eq(DAT_GET_TYPE(dat_registry_providers_related("a", NULL, &answer)),
                      DAT_INVALID_PARAMETER);
    ck_assert(fake()->open_ias == 0 && fake()->inits == fake()->finis);
}

START_TEST(a_full_table_refuses_and_then_reuses_numbers)
{
    use_conf(FAKE("a", ""));
    DAT_IA_HANDLE ia;
    int count = 0;
    DAT_RETURN status;
    while ((status = open_ia("a", &ia)) == DAT_SUCCESS)
        count++;
    ck_assert_uint_eq(DAT_GET_TYPE(status), DAT_INSUFFICIENT_RESOURCES);
    ck_assert(count == 4095 && fake()->open_ias == count);
    close_ia((DAT_IA_HANDLE)7);
    ck_assert_ptr_eq(must_open("a"), (DAT_IA_HANDLE)7);
}

static void *open_and_close(void *name)
{
    for (int i = 0; i < 300; i++) {
        DAT_IA_HANDLE ia, missing, pointer, number;
        if (open_ia(name, &ia) != DAT_SUCCESS || *dat_open_failure() ||
            open_ia("absent", &missing) == DAT_SUCCESS || !*dat_open_failure() ||
            dats_get_ia_handle(ia, &pointer) || dats_get_ia_handle(pointer, &number) ||
            number != ia || dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG) != DAT_SUCCESS)
            return name;
    }
    return NULL;
}

START_TEST(threads_open_and_close_at_once)
{
    use_conf(FAKE("a", "") FAKE("b", "") FAKE("absent", "absent"));
    pthread_t threads[8];
    for (int i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, open_and_close, i % 2 ? "a" : "b"), 0);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        ck_assert_ptr_null(failed);
    }
    ck_assert(fake()->open_ias == 0 && fake()->inits == fake()->finis);
}

TCase *open_tests(void)
{
    TCase *tests = tcase_create("open");
    tcase_add_test(tests, init_and_fini_bracket_the_opens_of_each_name);
    tcase_add_test(tests, a_refused_close_leaves_the_ia_open);
    tcase_add_test(tests, a_providers_refusal_is_silent_and_explained_on_request);
    tcase_add_loop_test(tests, each_mistake_has_upstreams_code_and_its_own_message_once, 0,
                        COUNT_OF(mistakes));
    tcase_add_test(tests, bad_arguments_to_open_are_refused);
    tcase_add_test(tests, the_nearest_minor_version_that_is_high_enough_serves);
    tcase_add_test(tests, of_duplicates_the_first_whose_library_loads_wins);
    tcase_add_test(tests, listing_keeps_file_order_and_loads_nothing);
    tcase_add_test(tests, soft_opens_from_beside_libdat2_whatever_the_override_says);
    tcase_add_test(tests, dat_conf_can_redefine_soft);
    tcase_add_test(tests, a_bare_name_means_our_provider_and_not_the_systems);
    tcase_add_test(tests, a_query_only_open_holds_the_provider_until_its_close);
    tcase_add_test(tests, extensions_pass_through_once_an_ia_has_reported_them);
    tcase_add_test(tests, both_providers_are_asked_whether_they_are_related);
    tcase_add_test(tests, a_full_table_refuses_and_then_reuses_numbers);
    tcase_add_test(tests, threads_open_and_close_at_once);
    return tests;
}
