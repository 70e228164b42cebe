/* Check runs each test in a process of its own, so each can choose the dat.conf that is read. */
#ifndef TEST_REGISTRY_TESTS_H
#define TEST_REGISTRY_TESTS_H

#include "test/kit/runner.h"
#include "test/kit/stderr.h"
#include "test/registry/fake_provider.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof(*(array))))
#define NOT_FOUND DAT_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)

/* A dat.conf line for the fake provider; use_conf puts its path in place of the @. */
#define FAKE(name, instance) name " u2.0 nonthreadsafe default @ dapl.2.0 \"" instance "\" \"\"\n"

/* Also diverts stderr, which stderr_text returns. */
void use_conf(const char *text);

const char *beside_program(const char *name);
struct fake_record *fake(void);
DAT_RETURN open_ia(const char *name, DAT_IA_HANDLE *ia);
DAT_IA_HANDLE must_open(const char *name);

#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

TCase *abi_tests(void);
TCase *conf_tests(void);
TCase *dispatch_tests(void);
TCase *open_tests(void);

#endif
