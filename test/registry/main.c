#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/registry/tests.h"

const char *beside_program(const char *name)
{
    static char path[2 * PATH_MAX];
    char program[PATH_MAX];
    ck_assert(realpath("/proc/self/exe", program));
    *strrchr(program, '/') = '\0';
    snprintf(path, sizeof(path), "%s/%s", program, name);
    return path;
}

void use_conf(const char *text)
{
    int file = memfd_create("dat.conf", 0);
    for (; *text; text++) {
        if (*text == '@')
            dprintf(file, "\"%s\"", beside_program("libfake.so.2"));
        else
            dprintf(file, "%c", *text);
    }
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    setenv("DAT_OVERRIDE", path, 1);
    unsetenv("DAPL_DBG_TYPE");
    divert_stderr();
}

struct fake_record *fake(void)
{
    void *library = dlopen(beside_program("libfake.so.2"), RTLD_NOW);
    ck_assert_msg(library, "%s", dlerror());
    return dlsym(library, "fake_record");
}

DAT_RETURN open_ia(const char *name, DAT_IA_HANDLE *ia)
{
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    return dat_ia_open((char *)name, 8, &async_evd, ia);
}

DAT_IA_HANDLE must_open(const char *name)
{
    DAT_IA_HANDLE ia;
    ck_assert_msg(open_ia(name, &ia) == DAT_SUCCESS, "%s", dat_open_failure());
    return ia;
}

int main(void)
{
    Suite *suite = suite_create("registry");
    TCase *cases[] = {abi_tests(), conf_tests(), dispatch_tests(), open_tests(), NULL};
    for (int i = 0; cases[i]; i++) {
        tcase_set_timeout(cases[i], 120);
        suite_add_tcase(suite, cases[i]);
    }
    return test_run_suite(suite);
}
