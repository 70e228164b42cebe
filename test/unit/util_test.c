/* The shared plumbing, each piece against a plain model of it. */
#include <stdlib.h>

#include "dapl/util/address.h"
#include "dapl/util/heap.h"
#include "dapl/util/inject.h"
#include "dapl/util/list.h"
#include "dapl/util/log.h"
#include "dapl/util/map.h"
#include "dapl/util/random.h"
#include "dapl/util/settings.h"
#include "test/unit/cases.h"

enum { ITEMS = 200, ROUNDS = 20000 };

START_TEST(heap_always_shows_the_earliest_deadline)
{
    static struct dapl_heap_node nodes[ITEMS];
    struct dapl_heap heap = {0};
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        const uint64_t draw = dapl_random_next(&seed);
        struct dapl_heap_node *node =
            draw % 5 == 0 && heap.least ? heap.least : &nodes[(draw >> 8) % ITEMS];
        if (draw % 3 == 0)
            dapl_heap_remove(&heap, node);
        else
            dapl_heap_set(&heap, node, (draw >> 32) % 1000);

        uint64_t least = UINT64_MAX;
        for (int i = 0; i < ITEMS; i++)
            if (dapl_heap_holds(&nodes[i]) && nodes[i].key < least)
                least = nodes[i].key;
        if ((heap.least ? heap.least->key : UINT64_MAX) != least)
            ck_abort_msg("wrong in round %d", round);
    }
}
END_TEST

START_TEST(map_finds_what_was_put_and_not_removed)
{
    static char values[ITEMS];
    bool present[ITEMS] = {0};
    struct dapl_map map = {0};
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        const uint64_t draw = dapl_random_next(&seed), key = (draw >> 8) % ITEMS;
        present[key] = draw % 2 && dapl_map_put(&map, key * 4096, &values[key]);
        if (!present[key])
            dapl_map_remove(&map, key * 4096);
        for (uint64_t i = 0; i < ITEMS; i++)
            if (dapl_map_get(&map, i * 4096) != (present[i] ? &values[i] : NULL))
                ck_abort_msg("wrong in round %d", round);
    }
    dapl_map_clear(&map);
}
END_TEST

START_TEST(list_walk_allows_removal_and_break)
{
    struct item {
        int value;
        struct dapl_list link;
    } items[] = {{.value = 1}, {.value = 2}, {.value = 3}, {.value = 4}};
    struct dapl_list head;
    dapl_list_init(&head);
    for (size_t i = 0; i < DAPL_COUNT_OF(items); i++)
        dapl_list_append(&head, &items[i].link);

    int seen = 0;
    dapl_list_each (struct item, item, &head, link) {
        seen = seen * 10 + item->value;
        if (item->value == 1)
            continue;
        if (item->value == 3)
            break;
        dapl_list_remove(&item->link);
    }
    dapl_list_each (struct item, item, &head, link)
        seen = seen * 10 + item->value;
    ck_assert_int_eq(seen, 123134);
}
END_TEST

START_TEST(malformed_settings_give_the_default_and_are_counted)
{
    clearenv();
    setenv("DAPL_DBG_TYPE", "0", 1);
    setenv("DAPL_IB_PKEY", "0x8001", 1);
    setenv("DAPL_SOFT_PATH", "TCP", 1);
    setenv("DAPL_MCM_SEGMENT_PO2", "17", 1);
    struct dapl_settings settings;
    dapl_settings_load(&settings);
    ck_assert_int_eq(dapl_settings_check(), 0);
    ck_assert_int_eq(settings.ib_pkey, 0x8001);
    ck_assert_int_eq(settings.soft_path, 2);

    setenv("DAPL_ACK_RETRY", "8", 1);
    setenv("DAPL_RNR_TIMER", "12ms", 1);
    setenv("DAPL_SOFT_PATH", "tc", 1);
    setenv("DAPL_IB_PKY", "1", 1);
    dapl_settings_load(&settings);
    ck_assert_int_eq(dapl_settings_check(), 4);
    ck_assert_int_eq(settings.ack_retry, 6);
    ck_assert_int_eq(settings.rnr_timer, 12);
    ck_assert_int_eq(settings.soft_path, 0);
}
END_TEST

static uint64_t drop_pattern(const char *plan)
{
    ck_assert(dapl_inject_start(plan));
    uint64_t pattern = 0;
    for (int i = 0; i < 64; i++)
        pattern = pattern << 1 | dapl_inject_drops();
    dapl_inject_stop();
    return pattern;
}

START_TEST(injected_faults_replay_from_their_seed)
{
    const uint64_t first = drop_pattern("seed=7,drop=50");
    ck_assert_uint_eq(drop_pattern("drop=50, seed=7"), first);
    ck_assert_uint_ne(drop_pattern("seed=8,drop=50"), first);
    ck_assert_uint_eq(drop_pattern("drop=100"), UINT64_MAX);
    ck_assert(!dapl_inject_drops());
}
END_TEST

START_TEST(malformed_fault_plans_are_refused)
{
    static const char *const plans[] = {
        "drop=101", "fail", "fail=", "fail=-1", "brake=1", "delay=1s"};
    dapl_log_mask = 0;
    for (size_t i = 0; i < DAPL_COUNT_OF(plans); i++)
        ck_assert_msg(!dapl_inject_start(plans[i]), "%s was taken", plans[i]);
    ck_assert(!dapl_inject_is_on());
}
END_TEST

START_TEST(qualifiers_map_to_the_ports_that_upstream_uses)
{
    ck_assert_uint_eq(dapl_qualifier_port(45248), 45248);
    ck_assert_uint_eq(dapl_qualifier_port(65535), 65535);
    ck_assert_uint_eq(dapl_qualifier_port(65536), 35068);
    ck_assert_uint_eq(dapl_qualifier_port(32001ULL * 3 - 1), 65534);
}
END_TEST

void add_util_tests(Suite *suite)
{
    ADD(heap_always_shows_the_earliest_deadline);
    ADD(map_finds_what_was_put_and_not_removed);
    ADD(list_walk_allows_removal_and_break);
    ADD(malformed_settings_give_the_default_and_are_counted);
    ADD(injected_faults_replay_from_their_seed);
    ADD(malformed_fault_plans_are_refused);
    ADD(qualifiers_map_to_the_ports_that_upstream_uses);
}
