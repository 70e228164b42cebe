#include "dapl/util/inject.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "dapl/util/log.h"
#include "dapl/util/process_lock.h"
#include "dapl/util/random.h"
#include "dapl/util/settings.h"

#define RETRANSMISSION_TIME (200 * DAPL_MSEC)

struct plan {
    uint64_t random, break_every, drop_percent, delay_ms, fail_at;
    char fail_call[64];
    uint64_t requests, calls;
};

atomic_uint dapl_inject_users;
static struct dapl_process_lock lock = {.rank = DAPL_RANK_PROCESS};
static struct plan current;

static bool parse_item(struct plan *plan, char *item)
{
    const struct {
        const char *key;
        uint64_t *value, most;
    } numbers[] = {
        {"seed", &plan->random, UINT64_MAX},  {"break", &plan->break_every, UINT64_MAX},
        {"drop", &plan->drop_percent, 100},   {"delay", &plan->delay_ms, 3600000},
        {"fail", &plan->fail_at, UINT64_MAX},
    };
    const char *key = strsep(&item, "=");
    if (!item || !*item)
        return false;
    if (strcmp(key, "fail-call") == 0)
        return snprintf(plan->fail_call, sizeof(plan->fail_call), "%s", item) <
               (int)sizeof(plan->fail_call);

    for (size_t i = 0; i < DAPL_COUNT_OF(numbers); i++) {
        if (strcmp(key, numbers[i].key) != 0)
            continue;
        char *end;
        errno = 0;
        *numbers[i].value = strtoull(item, &end, 10);
        return isdigit((unsigned char)*item) && !errno && !*end &&
               *numbers[i].value <= numbers[i].most;
    }
    return false;
}

bool dapl_inject_start(const char *text)
{
    struct plan plan = {0};
    char copy[DAPL_SETTING_TEXT_MAX], *rest;
    snprintf(copy, sizeof(copy), "%s", text);
    for (char *item = strtok_r(copy, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        if (!parse_item(&plan, item)) {
            dapl_open_fault(
                "DAPL_INJECT=%s is malformed at \"%s\": it takes a comma list of seed=N, "
                "break=N, drop=PERCENT, delay=MS, fail=N and fail-call=NAME",
                text, item);
            return false;
        }
    }
    dapl_process_lock(&lock);
    current = plan;
    dapl_process_unlock(&lock);
    atomic_fetch_add(&dapl_inject_users, 1);
    return true;
}

void dapl_inject_stop(void)
{
    atomic_fetch_sub(&dapl_inject_users, 1);
}

DAPL_COLD bool dapl_inject_decide_failure(const char *call)
{
    dapl_process_lock(&lock);
    const uint64_t number = ++current.calls;
    const bool counted = number == current.fail_at;
    const bool named = strcmp(call, current.fail_call) == 0;
    dapl_process_unlock(&lock);

    if (counted)
        dapl_log_line("injected a failure into call %" PRIu64 ", %s", number, call);
    else if (named)
        dapl_error("injected a failure into every %s", call);
    else
        return false;
    errno = ENOMEM;
    return true;
}

DAPL_COLD bool dapl_inject_decide_by_name(const char *call)
{
    dapl_process_lock(&lock);
    const bool named = strcmp(call, current.fail_call) == 0;
    dapl_process_unlock(&lock);
    if (named)
        dapl_error("injected a failure into every %s", call);
    return named;
}

bool dapl_inject_wants_breaks(void)
{
    dapl_process_lock(&lock);
    const bool wanted = dapl_inject_is_on() && current.break_every;
    dapl_process_unlock(&lock);
    return wanted;
}

bool dapl_inject_breaks(void)
{
    dapl_process_lock(&lock);
    const bool breaks = current.break_every && ++current.requests % current.break_every == 0;
    dapl_process_unlock(&lock);
    return breaks;
}

bool dapl_inject_drops(void)
{
    if (!dapl_inject_is_on())
        return false;
    dapl_process_lock(&lock);
    const bool drops = dapl_random_next(&current.random) % 100 < current.drop_percent;
    dapl_process_unlock(&lock);
    return drops;
}

uint64_t dapl_inject_delay(void)
{
    if (!dapl_inject_is_on())
        return 0;
    dapl_process_lock(&lock);
    const uint64_t delay = current.delay_ms * DAPL_MSEC;
    dapl_process_unlock(&lock);
    return delay;
}

uint64_t dapl_inject_stall(void)
{
    return dapl_inject_delay() + (dapl_inject_drops() ? RETRANSMISSION_TIME : 0);
}
