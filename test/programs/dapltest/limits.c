/* The limit tests: make objects of one kind until the provider refuses, then free them all. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "test/programs/dapltest/report.h"

enum { BUFFER_BYTES = 4096, QUEUE_LENGTH = 8, OBJECTS_PER_MEMORY_CHECK = 64 };

/* What an object needs around it. There are -w such sets, used in turn. */
struct object_set {
    struct adapter adapter;
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE completions, connection, requests;
    struct link receiver;
    struct region buffer;
};

struct trial {
    const struct options *options;
    struct object_set *set;
    DAT_CONN_QUAL next_port;
};

struct limit {
    const char *name, *noun;
    const char *upstream_label;
    DAT_RETURN (*create)(struct trial *trial, DAT_HANDLE *object);
    DAT_RETURN (*destroy)(DAT_HANDLE object);
};

static DAT_RETURN open_ia(struct trial *trial, DAT_HANDLE *ia)
{
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;

    return dat_ia_open((DAT_NAME_PTR)trial->options->venue.ia_name, QUEUE_LENGTH, &async, ia);
}

static DAT_RETURN close_ia(DAT_HANDLE ia)
{
    return dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG);
}

static DAT_RETURN create_pz(struct trial *trial, DAT_HANDLE *pz)
{
    return dat_pz_create(trial->set->adapter.ia, pz);
}

static DAT_RETURN create_cno(struct trial *trial, DAT_HANDLE *cno)
{
    return dat_cno_create(trial->set->adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, cno);
}

static DAT_RETURN create_evd(struct trial *trial, DAT_HANDLE *evd)
{
    return dat_evd_create(trial->set->adapter.ia, QUEUE_LENGTH, trial->set->cno, DAT_EVD_DTO_FLAG,
                          evd);
}

static DAT_RETURN create_ep(struct trial *trial, DAT_HANDLE *ep)
{
    const struct object_set *set = trial->set;

    return dat_ep_create(set->adapter.ia, set->adapter.pz, set->completions, set->completions,
                         set->connection, NULL, ep);
}

/* On the next port that is free. */
static DAT_RETURN create_service_point(struct trial *trial, DAT_EP_HANDLE ep, DAT_HANDLE *point)
{
    const struct object_set *set = trial->set;
    DAT_RETURN status = DAT_CONN_QUAL_IN_USE;

    while (DAT_GET_TYPE(status) == DAT_CONN_QUAL_IN_USE && trial->next_port <= UINT16_MAX)
        status = service_point_create(&set->adapter, trial->next_port++, ep, set->requests, point);
    return status;
}

static DAT_RETURN create_psp(struct trial *trial, DAT_HANDLE *psp)
{
    return create_service_point(trial, DAT_HANDLE_NULL, psp);
}

static DAT_RETURN create_rsp(struct trial *trial, DAT_HANDLE *rsp)
{
    DAT_EP_HANDLE ep;
    DAT_RETURN status = create_ep(trial, &ep);

    if (status != DAT_SUCCESS)
        return status;
    status = create_service_point(trial, ep, rsp);
    if (status != DAT_SUCCESS)
        MUST(dat_ep_free, ep);
    return status;
}

static DAT_RETURN free_rsp(DAT_HANDLE rsp)
{
    DAT_RSP_PARAM param;

    MUST(dat_rsp_query, rsp, DAT_RSP_FIELD_ALL, &param);
    MUST(dat_rsp_free, rsp);
    return dat_ep_free(param.ep_handle);
}

static DAT_RETURN register_memory(const struct object_set *set, void *bytes, size_t size,
                                  DAT_HANDLE *lmr)
{
    DAT_REGION_DESCRIPTION where = {.for_va = bytes};
    DAT_LMR_CONTEXT context;

    return dat_lmr_create(set->adapter.ia, DAT_MEM_TYPE_VIRTUAL, where, size, set->adapter.pz,
                          DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, lmr, &context, NULL, NULL, NULL);
}

static DAT_RETURN create_lmr(struct trial *trial, DAT_HANDLE *lmr)
{
    return register_memory(trial->set, trial->set->buffer.bytes, BUFFER_BYTES, lmr);
}

static DAT_RETURN post_receive(struct trial *trial, DAT_HANDLE *nothing)
{
    DAT_LMR_TRIPLET buffer = region_part(&trial->set->buffer, 0, BUFFER_BYTES);

    *nothing = DAT_HANDLE_NULL;
    return dat_ep_post_recv(trial->set->receiver.ep, 1, &buffer, (DAT_DTO_COOKIE){0},
                            DAT_COMPLETION_DEFAULT_FLAG);
}

static const struct limit limits[] = {
    {"limit_ia", "IAs", "IAs opened", open_ia, close_ia},
    {"limit_pz", "PZs", "PZs created", create_pz, dat_pz_free},
    {"limit_cno", "CNOs", "CNOs created", create_cno, dat_cno_free},
    {"limit_evd", "EVDs", "EVDs created", create_evd, dat_evd_free},
    {"limit_ep", "EPs", "EPs created", create_ep, dat_ep_free},
    {"limit_rsp", "RSPs", "RSPs created", create_rsp, free_rsp},
    {"limit_psp", "PSPs", "PSPs created", create_psp, dat_psp_free},
    {"limit_lmr", "LMRs", "LMRs created", create_lmr, dat_lmr_free},
    {"limit_rpost", "receives", "recv buffers posted per EP", post_receive, NULL},
    {"limit_size_lmr", "bytes in one LMR", NULL, NULL, NULL},
};

uint32_t limit_named(const char *name)
{
    for (unsigned i = 0; i < COUNT_OF(limits); i++)
        if (strcmp(limits[i].name, name) == 0)
            return 1U << i;
    return 0;
}

static size_t free_memory(void)
{
    return (size_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

/* A provider may have no limit but memory, and the test must not bring the host down. */
static const char MEMORY_GUARD[] = "stopped at half of the free memory";

static const char STOPPED_BY_M[] = "stopped by -m";

static void print_outcome(const struct limit *limit, size_t count, const char *why)
{
    printf("%-15s %11zu %-17s %s\n", limit->name, count, limit->noun, why);
    if (limit->upstream_label)
        printf("LimitTest: %s: %zu\n", limit->upstream_label, count);
    else
        printf("LimitTest: LMR of %#zx bytes OK - stopping now.\n", count);
    if (count == 0 && why != STOPPED_BY_M)
        fail("%s: the provider refused the very first", limit->name);
}

static void exhaust(const struct limit *limit, const struct options *options,
                    struct object_set *sets)
{
    struct trial trial = {.options = options, .set = sets, .next_port = options->venue.port};
    size_t count = 0, room = 0, reserve = free_memory() / 2;
    DAT_HANDLE *objects = NULL;
    const char *why = STOPPED_BY_M;

    for (; count < options->most_objects; count++) {
        if (count == room) {
            room = 2 * room + 1024;
            DAT_HANDLE *larger = realloc(objects, room * sizeof *objects);
            if (!larger)
                fail("out of memory");
            objects = larger;
        }
        if (count % OBJECTS_PER_MEMORY_CHECK == 0 && free_memory() < reserve) {
            why = MEMORY_GUARD;
            break;
        }
        DAT_RETURN status = limit->create(&trial, &objects[count]);
        if (status != DAT_SUCCESS) {
            why = status_name(status);
            break;
        }
        if (++trial.set == sets + options->width)
            trial.set = sets;
    }
    print_outcome(limit, count, why);
    for (size_t i = 0; limit->destroy && i < count; i++) {
        DAT_RETURN status = limit->destroy(objects[i]);

        if (status != DAT_SUCCESS)
            fail("%s: freeing number %zu returned %s", limit->name, i + 1, status_name(status));
    }
    free(objects);
}

static void probe_lmr_size(const struct limit *limit, const struct options *options,
                           const struct object_set *set)
{
    size_t largest = 0, budget = free_memory() / 2;
    const char *why = STOPPED_BY_M;

    for (uint32_t attempt = 0; attempt < options->most_objects; attempt++) {
        size_t size = MAX(BUFFER_BYTES, 2 * largest);
        DAT_LMR_HANDLE lmr;

        if (size > budget) {
            why = MEMORY_GUARD;
            break;
        }
        void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (bytes == MAP_FAILED) {
            why = "no more memory could be mapped";
            break;
        }
        DAT_RETURN status = register_memory(set, bytes, size, &lmr);
        if (status == DAT_SUCCESS)
            MUST(dat_lmr_free, lmr);
        munmap(bytes, size);
        if (status != DAT_SUCCESS) {
            why = status_name(status);
            break;
        }
        largest = size;
    }
    print_outcome(limit, largest, why);
}

static void create_set(struct object_set *set, const struct options *options)
{
    struct adapter *adapter = &set->adapter;

    adapter_open(adapter, options->venue.ia_name);
    MUST(dat_cno_create, adapter->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &set->cno);
    set->completions = adapter_evd(adapter, QUEUE_LENGTH, DAT_EVD_DTO_FLAG);
    set->connection = adapter_evd(adapter, QUEUE_LENGTH, DAT_EVD_CONNECTION_FLAG);
    set->requests = adapter_evd(adapter, QUEUE_LENGTH, DAT_EVD_CR_FLAG);
    region_create(&set->buffer, adapter, BUFFER_BYTES);

    unsigned deepest = MIN(adapter->attr.max_dto_per_ep, adapter->attr.max_evd_qlen - 1);
    struct link_shape shape = {
        .requests = 1, .receives = MIN(deepest, options->most_objects), .segments = 1};
    link_create(&set->receiver, adapter, &shape);
}

static void free_set(struct object_set *set)
{
    link_free(&set->receiver);
    region_free(&set->buffer);
    MUST(dat_evd_free, set->completions);
    MUST(dat_evd_free, set->connection);
    MUST(dat_evd_free, set->requests);
    MUST(dat_cno_free, set->cno);
    adapter_close(&set->adapter);
}

/* Each test makes its sets afresh, which shows that the one before gave everything back. */
void limits_run(const struct options *options)
{
    struct object_set *sets = allocate(options->width, sizeof *sets);

    for (unsigned i = 0; i < COUNT_OF(limits); i++) {
        if (options->chosen && !(options->chosen & 1U << i))
            continue;
        for (unsigned set = 0; set < options->width; set++)
            create_set(&sets[set], options);
        if (limits[i].create)
            exhaust(&limits[i], options, sets);
        else
            probe_lmr_size(&limits[i], options, sets);
        for (unsigned set = 0; set < options->width; set++)
            free_set(&sets[set]);
    }
    free(sets);
    puts("PASSED");
}
