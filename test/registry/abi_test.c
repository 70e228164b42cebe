#include <dlfcn.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "test/registry/tests.h"

#include <dat2/dat_ib_extensions.h>

/* The headers come from the distribution. These are the sizes that existing binaries have. */
#ifdef __LP64__
#define ASSERT_SIZE(type, size) _Static_assert(sizeof(type) == (size), #type " has changed size")
ASSERT_SIZE(DAT_PROVIDER, 648);
ASSERT_SIZE(DAT_EVENT, 120);
ASSERT_SIZE(DAT_IA_ATTR, 688);
ASSERT_SIZE(DAT_PROVIDER_ATTR, 520);
ASSERT_SIZE(DAT_EP_ATTR, 88);
ASSERT_SIZE(DAT_EP_PARAM, 184);
ASSERT_SIZE(DAT_PROVIDER_INFO, 268);
ASSERT_SIZE(DAT_IB_EXTENSION_EVENT_DATA, 64);
ASSERT_SIZE(DAT_LMR_TRIPLET, 16);
ASSERT_SIZE(DAT_RMR_TRIPLET, 16);
#endif

START_TEST(the_library_under_test_is_ours)
{
    Dl_info info;
    struct stat loaded, built;
    ck_assert(dladdr(dlvsym(RTLD_DEFAULT, "dat_ia_openv", "DAT_2.0"), &info));
    ck_assert_int_eq(stat(info.dli_fname, &loaded), 0);
    ck_assert_int_eq(stat(beside_program("../lib/libdat2.so"), &built), 0);
    ck_assert(loaded.st_dev == built.st_dev && loaded.st_ino == built.st_ino);
}

static void assert_names(DAT_RETURN status, const char *major, const char *minor)
{
    const char *type, *subtype;
    ck_assert_uint_eq(dat_strerror(status, &type, &subtype), DAT_SUCCESS);
    ck_assert_str_eq(type, major);
    ck_assert_str_eq(subtype, minor);
}

START_TEST(strerror_gives_the_enumerators_names)
{
    assert_names(DAT_SUCCESS, "DAT_SUCCESS", "");
    assert_names(DAT_QUEUE_EMPTY, "DAT_QUEUE_EMPTY", "");
    assert_names(NOT_FOUND, "DAT_PROVIDER_NOT_FOUND", "DAT_NAME_NOT_REGISTERED");
    assert_names(DAT_ERROR(DAT_NOT_IMPLEMENTED, 0), "DAT_NOT_IMPLEMENTED", "");

    const char *type, *subtype;
    for (DAT_RETURN code = 0; code <= DAT_COMM_NOT_SUPPORTED; code += DAT_ABORT)
        ck_assert_uint_eq(dat_strerror(code, &type, NULL), DAT_SUCCESS);
    for (DAT_RETURN code = 0; code <= DAT_THREAD_SAFETY_NOT_FOUND; code++)
        ck_assert_uint_eq(dat_strerror(DAT_ABORT | code, &type, &subtype), DAT_SUCCESS);
}

START_TEST(strerror_refuses_unknown_codes_but_stores_text)
{
    const char *type = NULL, *subtype = NULL;
    ck_assert_uint_eq(DAT_GET_TYPE(dat_strerror(0x777ffff, &type, &subtype)),
                      DAT_INVALID_PARAMETER);
    assert_contains(type, "unknown");
    assert_contains(subtype, "unknown");
    ck_assert_uint_eq(DAT_GET_TYPE(dat_strerror(DAT_ABORT | 0xffff, &type, &subtype)),
                      DAT_INVALID_PARAMETER);
    ck_assert_str_eq(type, "DAT_ABORT");
    ck_assert_uint_eq(DAT_GET_TYPE(dat_strerror(DAT_ABORT, NULL, NULL)), DAT_INVALID_PARAMETER);
}

TCase *abi_tests(void)
{
    TCase *tests = tcase_create("abi");
    tcase_add_test(tests, the_library_under_test_is_ours);
    tcase_add_test(tests, strerror_gives_the_enumerators_names);
    tcase_add_test(tests, strerror_refuses_unknown_codes_but_stores_text);
    return tests;
}
