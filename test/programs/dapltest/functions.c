/*
 * The function tests: one simple use or misuse of a call each. They have the features and case
 * numbers of upstream's -T F. Each case gets an IA and one object of most kinds.
 */
#include <stdio.h>
#include <string.h>

#include "test/programs/dapltest/dapltest.h"

enum { BYTES = 4096, QUEUE_LENGTH = 8, WAIT_US = 100000 };

struct objects {
    const char *ia_name;
    struct adapter adapter;
    struct link link;
    struct region region;
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE requests;
    DAT_PSP_HANDLE psp;
    DAT_CONN_QUAL port;
};

static const struct link_shape shape = {.requests = 1, .receives = 1, .segments = 1};

static void expect(const char *function, DAT_RETURN status, DAT_RETURN_TYPE wanted)
{
    if (DAT_GET_TYPE(status) != wanted)
        fail_call(function, status);
}

#define REFUSED(wanted, function, ...) expect(#function, function(__VA_ARGS__), wanted)
#define HOLDS(condition) ((condition) ? (void)0 : fail("it is not so that %s", #condition))

static void open_and_close(struct objects *all)
{
    struct adapter second;

    adapter_open(&second, all->ia_name);
    adapter_close(&second);
}

static void open_unknown_name(struct objects *all)
{
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    char name[DAT_NAME_MAX_LENGTH];

    snprintf(name, sizeof name, "not-%s", all->ia_name);
    REFUSED(DAT_PROVIDER_NOT_FOUND, dat_ia_open, name, QUEUE_LENGTH, &async, &ia);
}

static void close_null(struct objects *all)
{
    (void)all;
    REFUSED(DAT_INVALID_HANDLE, dat_ia_close, DAT_HANDLE_NULL, DAT_CLOSE_ABRUPT_FLAG);
}

static void close_with_endpoint(struct objects *all)
{
    struct adapter second;
    struct link link;

    adapter_open(&second, all->ia_name);
    link_create(&link, &second, &shape);
    REFUSED(DAT_INVALID_STATE, dat_ia_close, second.ia, DAT_CLOSE_GRACEFUL_FLAG);
    MUST(dat_ia_close, second.ia, DAT_CLOSE_ABRUPT_FLAG);
}

static void endpoint_with_defaults(struct objects *all)
{
    DAT_EP_HANDLE ep;

    MUST(dat_ep_create, all->adapter.ia, all->adapter.pz, all->link.completions,
         all->link.completions, all->link.connection, NULL, &ep);
    MUST(dat_ep_free, ep);
}

static void endpoint_in_freed_zone(struct objects *all)
{
    DAT_PZ_HANDLE pz;
    DAT_EP_HANDLE ep;

    MUST(dat_pz_create, all->adapter.ia, &pz);
    MUST(dat_pz_free, pz);
    REFUSED(DAT_INVALID_HANDLE, dat_ep_create, all->adapter.ia, pz, all->link.completions,
            all->link.completions, all->link.connection, NULL, &ep);
}

static void free_with_receive(struct objects *all)
{
    DAT_LMR_TRIPLET buffer = region_part(&all->region, 0, BYTES);
    struct link link;

    link_create(&link, &all->adapter, &shape);
    link_post_receive(&link, 1, &buffer);
    link_free(&link);
}

/* A zone cannot be freed while an endpoint or a region is in it. */
static void use_zone(struct objects *all, bool for_endpoint, bool for_region)
{
    struct adapter zone = all->adapter;
    struct region region;
    struct link link;

    MUST(dat_pz_create, zone.ia, &zone.pz);
    if (for_endpoint) {
        link_create(&link, &zone, &shape);
        REFUSED(DAT_INVALID_STATE, dat_pz_free, zone.pz);
        link_free(&link);
    }
    if (for_region) {
        region_create(&region, &zone, BYTES);
        REFUSED(DAT_INVALID_STATE, dat_pz_free, zone.pz);
        region_free(&region);
    }
    MUST(dat_pz_free, zone.pz);
}

static void empty_zone(struct objects *all)
{
    use_zone(all, false, false);
}

static void zone_with_endpoint(struct objects *all)
{
    use_zone(all, true, false);
}

static void zone_with_region(struct objects *all)
{
    use_zone(all, false, true);
}

static DAT_RETURN register_and_free(struct objects *all, DAT_PZ_HANDLE pz, size_t size)
{
    DAT_REGION_DESCRIPTION where = {.for_va = all->region.bytes};
    DAT_LMR_CONTEXT context;
    DAT_LMR_HANDLE lmr;
    DAT_RETURN status =
        dat_lmr_create(all->adapter.ia, DAT_MEM_TYPE_VIRTUAL, where, size, pz,
                       DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &context, NULL, NULL, NULL);

    return status == DAT_SUCCESS ? dat_lmr_free(lmr) : status;
}

static void register_once(struct objects *all)
{
    MUST(register_and_free, all, all->adapter.pz, BYTES);
}

static void register_twice(struct objects *all)
{
    register_once(all);
    register_once(all);
}

static void register_nothing(struct objects *all)
{
    REFUSED(DAT_LENGTH_ERROR, register_and_free, all, all->adapter.pz, 0);
}

static void register_without_zone(struct objects *all)
{
    REFUSED(DAT_INVALID_HANDLE, register_and_free, all, DAT_HANDLE_NULL, BYTES);
}

static void free_null_region(struct objects *all)
{
    (void)all;
    REFUSED(DAT_INVALID_HANDLE, dat_lmr_free, DAT_HANDLE_NULL);
}

static void wait_in_vain(struct objects *all, DAT_TIMEOUT us)
{
    double began = seconds_now();
    DAT_EVENT event;
    DAT_COUNT more;

    REFUSED(DAT_TIMEOUT_EXPIRED, dat_evd_wait, all->requests, us, 1, &event, &more);
    HOLDS(seconds_now() - began >= us * 1e-6);
}

static void wait_a_while(struct objects *all)
{
    wait_in_vain(all, WAIT_US);
}

static void wait_no_time(struct objects *all)
{
    wait_in_vain(all, 0);
}

static void query_ia(struct objects *all)
{
    DAT_PROVIDER_ATTR provider;
    DAT_IA_ATTR attr;

    MUST(dat_ia_query, all->adapter.ia, NULL, DAT_IA_FIELD_ALL, &attr, DAT_PROVIDER_FIELD_ALL,
         &provider);
    HOLDS(attr.max_eps > 0 && provider.dapl_version_major == 2);
}

static void query_cno(struct objects *all)
{
    DAT_CNO_PARAM param;

    MUST(dat_cno_query, all->cno, DAT_CNO_FIELD_ALL, &param);
    HOLDS(param.ia_handle == all->adapter.ia);
}

static void query_evd(struct objects *all)
{
    DAT_EVD_PARAM param;

    MUST(dat_evd_query, all->requests, DAT_EVD_FIELD_ALL, &param);
    HOLDS(param.evd_qlen >= QUEUE_LENGTH && param.evd_flags == DAT_EVD_CR_FLAG);
}

static void query_psp(struct objects *all)
{
    DAT_PSP_PARAM param;

    MUST(dat_psp_query, all->psp, DAT_PSP_FIELD_ALL, &param);
    HOLDS(param.conn_qual == all->port && param.evd_handle == all->requests);
}

static void query_rsp(struct objects *all)
{
    DAT_RSP_PARAM param;

    MUST(dat_psp_free, all->psp);
    MUST(dat_rsp_create, all->adapter.ia, all->port, all->link.ep, all->requests, &all->psp);
    MUST(dat_rsp_query, all->psp, DAT_RSP_FIELD_ALL, &param);
    HOLDS(param.conn_qual == all->port && param.ep_handle == all->link.ep);
}

static void query_request(struct objects *all)
{
    dial(all->link.ep, all->adapter.attr.ia_address_ptr, all->port, DAT_QOS_BEST_EFFORT,
         PURPOSE_DATA);
    HOLDS(caller_await(all->requests, false).purpose == PURPOSE_DATA);
}

static void query_endpoint(struct objects *all)
{
    DAT_EP_PARAM param;

    MUST(dat_ep_query, all->link.ep, DAT_EP_FIELD_ALL, &param);
    HOLDS(param.ep_state == DAT_EP_STATE_UNCONNECTED && param.pz_handle == all->adapter.pz);
}

static void query_zone(struct objects *all)
{
    DAT_PZ_PARAM param;

    MUST(dat_pz_query, all->adapter.pz, DAT_PZ_FIELD_ALL, &param);
    HOLDS(param.ia_handle == all->adapter.ia);
}

static void query_region(struct objects *all)
{
    DAT_LMR_PARAM param;

    MUST(dat_lmr_query, all->region.lmr, DAT_LMR_FIELD_ALL, &param);
    HOLDS(param.length >= BYTES && param.lmr_context == all->region.lmr_context);
}

/* An adapter with no windows has to say so. */
static void query_window(struct objects *all)
{
    DAT_RMR_HANDLE rmr;
    DAT_RMR_PARAM param;

    if (all->adapter.attr.max_rmrs == 0) {
        REFUSED(DAT_MODEL_NOT_SUPPORTED, dat_rmr_create, all->adapter.pz, &rmr);
        return;
    }
    MUST(dat_rmr_create, all->adapter.pz, &rmr);
    MUST(dat_rmr_query, rmr, DAT_RMR_FIELD_ALL, &param);
    HOLDS(param.pz_handle == all->adapter.pz);
}

static void query_ia_into_null(struct objects *all)
{
    REFUSED(DAT_INVALID_PARAMETER, dat_ia_query, all->adapter.ia, NULL, DAT_IA_FIELD_ALL, NULL, 0,
            NULL);
}

static void query_null_ia(struct objects *all)
{
    REFUSED(DAT_INVALID_HANDLE, dat_ia_query, DAT_HANDLE_NULL, NULL, DAT_IA_FIELD_ALL,
            &all->adapter.attr, 0, NULL);
}

static void query_cno_into_null(struct objects *all)
{
    REFUSED(DAT_INVALID_PARAMETER, dat_cno_query, all->cno, DAT_CNO_FIELD_ALL, NULL);
}

static void query_evd_as_cno(struct objects *all)
{
    REFUSED(DAT_INVALID_HANDLE, dat_cno_query, all->requests, DAT_CNO_FIELD_ALL,
            &(DAT_CNO_PARAM){0});
}

static void query_evd_into_null(struct objects *all)
{
    REFUSED(DAT_INVALID_PARAMETER, dat_evd_query, all->requests, DAT_EVD_FIELD_ALL, NULL);
}

static void query_cno_as_evd(struct objects *all)
{
    REFUSED(DAT_INVALID_HANDLE, dat_evd_query, all->cno, DAT_EVD_FIELD_ALL, &(DAT_EVD_PARAM){0});
}

static void query_psp_into_null(struct objects *all)
{
    REFUSED(DAT_INVALID_PARAMETER, dat_psp_query, all->psp, DAT_PSP_FIELD_ALL, NULL);
}

static void query_cno_as_psp(struct objects *all)
{
    REFUSED(DAT_INVALID_HANDLE, dat_psp_query, all->cno, DAT_PSP_FIELD_ALL, &(DAT_PSP_PARAM){0});
}

#define CASE(feature, function)                                                                    \
    {                                                                                              \
        feature, #function, function                                                               \
    }

/* The cases of a feature are numbered in this order, from 0. */
/* clang-format off */
static const struct function_case {
    const char *feature, *name;
    void (*run)(struct objects *all);
} cases[] = {
    CASE("hwconn", open_and_close), CASE("hwconn", open_unknown_name),
    CASE("hwconn", close_null), CASE("hwconn", close_with_endpoint),
    CASE("endpoint", endpoint_with_defaults), CASE("endpoint", endpoint_in_freed_zone),
    CASE("endpoint", free_with_receive),
    CASE("pz", empty_zone), CASE("pz", zone_with_endpoint), CASE("pz", zone_with_region),
    CASE("mem", register_once), CASE("mem", register_twice), CASE("mem", register_nothing),
    CASE("mem", register_without_zone), CASE("mem", free_null_region),
    CASE("connmgt", wait_a_while), CASE("connmgt", wait_no_time),
    CASE("queryinfo", query_ia), CASE("queryinfo", query_cno), CASE("queryinfo", query_evd),
    CASE("queryinfo", query_psp), CASE("queryinfo", query_rsp), CASE("queryinfo", query_request),
    CASE("queryinfo", query_endpoint), CASE("queryinfo", query_zone),
    CASE("queryinfo", query_region), CASE("queryinfo", query_window),
    CASE("queryinfo", query_ia_into_null), CASE("queryinfo", query_null_ia),
    CASE("queryinfo", query_cno_into_null), CASE("queryinfo", query_evd_as_cno),
    CASE("queryinfo", query_evd_into_null), CASE("queryinfo", query_cno_as_evd),
    CASE("queryinfo", query_psp_into_null), CASE("queryinfo", query_cno_as_psp),
};
/* clang-format on */

unsigned feature_case_count(const char *feature)
{
    unsigned count = 0;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        count += strcmp(cases[i].feature, feature) == 0;
    return count;
}

static void run_case(const struct function_case *which, const char *ia_name)
{
    struct objects all = {.ia_name = ia_name};

    adapter_open(&all.adapter, ia_name);
    link_create(&all.link, &all.adapter, &shape);
    region_create(&all.region, &all.adapter, BYTES);
    MUST(dat_cno_create, all.adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &all.cno);
    all.requests = adapter_evd(&all.adapter, QUEUE_LENGTH, DAT_EVD_CR_FLAG);
    MUST(dat_psp_create_any, all.adapter.ia, &all.port, all.requests, DAT_PSP_CONSUMER_FLAG,
         &all.psp);
    which->run(&all);
    region_free(&all.region);
    MUST(dat_ia_close, all.adapter.ia, DAT_CLOSE_ABRUPT_FLAG);
}

void functions_run(const struct options *options)
{
    unsigned number = 0;

    program.last_words = "Result: FAIL";
    for (const struct function_case *which = cases; which < cases + COUNT_OF(cases); which++) {
        if (strcmp(which->feature, options->feature) != 0)
            continue;
        if (!options->chosen || options->chosen & 1U << number) {
            printf("Function feature: %s (%s) case: %u\n", which->feature, which->name, number);
            run_case(which, options->venue.ia_name);
            puts("Result: PASS");
        }
        number++;
    }
    puts("PASSED");
}
