/* What an adapter is, and its limits and abilities: one list, for people, JSON and datcheck. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/compiler.h"
#include "test/programs/datinfo/datinfo.h"

#include <dat2/dat_ib_extensions.h>

static struct fact *add(struct facts *facts, enum fact_group group, const char *key,
                        const char *label, uint64_t value)
{
    if (facts->count == DAPL_COUNT_OF(facts->items))
        abort();
    struct fact *fact = &facts->items[facts->count++];
    *fact = (struct fact){group, key, label, value, ""};
    return fact;
}

static void add_text(struct facts *facts, const char *key, const char *label, const char *text)
{
    struct fact *fact = add(facts, FACTS_ADAPTER, key, label, 0);
    snprintf(fact->text, sizeof(fact->text), "%.*s", (int)strcspn(text, "\n"), text);
}

static const char *named(const DAT_PROVIDER_ATTR *provider, const char *name)
{
    for (int i = 0; i < provider->num_provider_specific_attr; i++) {
        if (strcmp(provider->provider_specific_attr[i].name, name) == 0)
            return provider->provider_specific_attr[i].value;
    }
    return "";
}

static void sysfs_path(char path[PATH_MAX], const struct dat_port *port, const char *file)
{
    const char *root = getenv("SYSFS_PATH");
    snprintf(path, PATH_MAX, "%s/class/infiniband/%s/%s", root ? root : "/sys", port->device, file);
}

static void add_sysfs(struct facts *facts, const char *key, const char *label,
                      const struct dat_port *port, const char *file)
{
    char path[PATH_MAX], line[128] = "";
    if (port)
        sysfs_path(path, port, file);
    FILE *stream = port ? fopen(path, "r") : NULL;
    add_text(facts, key, label, stream && fgets(line, sizeof(line), stream) ? line : "");
    if (stream)
        fclose(stream);
}

static void add_driver(struct facts *facts, const struct dat_port *port)
{
    char path[PATH_MAX], target[PATH_MAX] = "";
    if (port)
        sysfs_path(path, port, "device/driver");
    const bool known = port && readlink(path, target, sizeof(target) - 1) > 0;
    add_text(facts, "driver", "driver", known ? basename(target) : "");
}

static void gather_adapter(struct facts *facts, const DAT_IA_ATTR *ia,
                           const DAT_PROVIDER_ATTR *provider, const struct dat_port *port)
{
    char rate[32];
    snprintf(rate, sizeof(rate), "ports/%u/rate", port ? port->number : 0);
    add_text(facts, "provider", "provider", named(provider, "DAT_IB_PROVIDER_NAME"));
    add_text(facts, "name", "name", ia->adapter_name);
    add_sysfs(facts, "description", "description", port, "node_desc");
    add_text(facts, "vendor", "vendor", ia->vendor_name);
    add_sysfs(facts, "model", "model", port, "hca_type");
    add_sysfs(facts, "board", "board", port, "board_id");
    add_driver(facts, port);
    add_sysfs(facts, "firmware", "firmware", port, "fw_ver");
    add_sysfs(facts, "rate", "rate", port, rate);
    add_text(facts, "guid", "node GUID", named(provider, "DAT_IB_NODE_GUID"));
    add_text(facts, "gid", "GID", named(provider, "DAT_IB_GID"));
}

/* The keys are the names that dat_ia_query gives them. */
static void gather_limits(struct facts *facts, const DAT_IA_ATTR *ia,
                          const DAT_PROVIDER_ATTR *provider)
{
#define LIMIT(attr, field, label)                                                                  \
    add(facts, FACTS_LIMITS, #field, label, (attr)->field > 0 ? (uint64_t)(attr)->field : 0)
    LIMIT(ia, max_eps, "endpoints");
    LIMIT(ia, max_dto_per_ep, "operations in a queue");
    LIMIT(ia, max_iov_segments_per_dto, "segments in an operation");
    LIMIT(ia, max_iov_segments_per_rdma_read, "segments in an RDMA read");
    LIMIT(ia, max_rdma_read_per_ep_in, "RDMA reads into an endpoint");
    LIMIT(ia, max_rdma_read_per_ep_out, "RDMA reads out of an endpoint");
    LIMIT(ia, max_message_size, "bytes in a message");
    LIMIT(ia, max_rdma_size, "bytes in an RDMA transfer");
    LIMIT(provider, max_private_data_size, "bytes of private data");
    add(facts, FACTS_LIMITS, "mtu", "MTU",
        strtoull(named(provider, "DAT_IB_TRANSPORT_MTU"), NULL, 10));
    LIMIT(ia, max_evds, "EVDs");
    LIMIT(ia, max_evd_qlen, "events in an EVD");
    LIMIT(ia, max_pzs, "protection zones");
    LIMIT(ia, max_lmrs, "memory regions");
    LIMIT(ia, max_lmr_block_size, "bytes in a region");
    LIMIT(ia, max_rmrs, "memory windows");
    LIMIT(ia, max_srqs, "SRQs");
    LIMIT(ia, max_recv_per_srq, "receives in an SRQ");
}

static void gather_abilities(struct facts *facts, const DAT_IA_ATTR *ia,
                             const DAT_PROVIDER_ATTR *provider)
{
#define ABILITY(key, label, value) add(facts, FACTS_ABILITIES, key, label, value)
#define OFFERS(name) (strcmp(named(provider, name), "TRUE") == 0)
    const DAT_RMR_SCOPE scope = provider->rmr_scope_supported;
    ABILITY("rdma_read", "RDMA read", ia->max_rdma_read_per_ep_out > 0);
    ABILITY("read_needs_remote_write", "a read's sink needs remote write",
            provider->rdma_write_for_rdma_read_req);
    ABILITY("immediate_data", "immediate data", OFFERS(DAT_IB_ATTR_IMMED_DATA));
    ABILITY("atomics", "atomics", OFFERS(DAT_IB_ATTR_FETCH_AND_ADD));
    ABILITY("datagrams", "UD endpoints", OFFERS(DAT_IB_ATTR_UD));
    ABILITY("srq", "SRQs", provider->srq_supported);
    ABILITY("pz_windows", "windows of a PZ", ia->max_rmrs > 0 && scope != DAT_RMR_SCOPE_EP);
    ABILITY("ep_windows", "windows of an endpoint", ia->max_rmrs > 0 && scope != DAT_RMR_SCOPE_PZ);
    ABILITY("counters", "counters", OFFERS(DAT_IB_ATTR_COUNTERS));
}

void facts_gather(struct facts *facts, DAT_IA_HANDLE handle, const struct dat_port *port)
{
    DAT_IA_ATTR ia = {0};
    DAT_PROVIDER_ATTR provider = {0};
    if (dat_ia_query(handle, NULL, DAT_IA_FIELD_ALL, &ia, DAT_PROVIDER_FIELD_ALL, &provider) !=
        DAT_SUCCESS)
        return;
    gather_adapter(facts, &ia, &provider, port);
    gather_limits(facts, &ia, &provider);
    gather_abilities(facts, &ia, &provider);
}

void facts_print(FILE *out, const struct facts *facts)
{
    static const char *const headings[] = {"Adapter", "Limits", "Abilities"};
    for (const struct fact *fact = facts->items; fact < facts->items + facts->count; fact++) {
        if (fact == facts->items || fact[-1].group != fact->group)
            fprintf(out, "  %s\n", headings[fact->group]);
        if (fact->group == FACTS_LIMITS)
            fprintf(out, "    %-33s %" PRIu64 "\n", fact->label, fact->value);
        else if (fact->group == FACTS_ABILITIES)
            fprintf(out, "    %-33s %s\n", fact->label, fact->value ? "yes" : "no");
        else if (fact->text[0])
            fprintf(out, "    %-33s %s\n", fact->label, fact->text);
    }
}
