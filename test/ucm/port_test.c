/* The decisions about addresses, on made-up ports. */
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <string.h>

#include "openib_ucm/port.h"
#include "test/ucm/unit.h"

#define LINK_LOCAL "fe80::202:c903:0:1"
#define OTHER_GID "fe80::202:c903:0:2"
#define IPV4 "::ffff:192.0.2.1"
#define IPV6 "2001:db8::1"

enum { V1 = IBV_GID_TYPE_ROCE_V1, V2 = IBV_GID_TYPE_ROCE_V2, IB = IBV_GID_TYPE_IB, LID = 7 };

static struct ibv_gid_entry table[8];
static struct ibv_port_attr attr;
static struct ucm_port_facts facts = {.number = 1, .attr = &attr, .gids = table};
static struct dapl_settings settings = {
    .ib_gid_index = DAPL_AUTOMATIC, .ib_sl = DAPL_AUTOMATIC, .hop_limit = 64};

static struct in6_addr parse(const char *text)
{
    struct in6_addr address;
    ck_assert_int_eq(inet_pton(AF_INET6, text, &address), 1);
    return address;
}

static bool is(const void *gid, const char *text)
{
    const struct in6_addr expected = parse(text);
    return memcmp(gid, &expected, sizeof(expected)) == 0;
}

static struct ibv_gid_entry *add_gid(const char *text, int type)
{
    attr.link_layer = type == IB ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    attr.lid = type == IB ? LID : 0;
    struct ibv_gid_entry *entry = &table[facts.gid_count];
    *entry = (struct ibv_gid_entry){
        .gid_index = (uint32_t)facts.gid_count++, .port_num = 1, .gid_type = (uint32_t)type};
    const struct in6_addr gid = parse(text);
    memcpy(entry->gid.raw, &gid, sizeof(gid));
    return entry;
}

static struct ucm_port choose(void)
{
    struct ucm_port port;
    ck_assert(ucm_port_choose(&port, &facts, &settings));
    return port;
}

static void add_both_versions(void)
{
    add_gid(LINK_LOCAL, V1);
    add_gid(LINK_LOCAL, V2);
    add_gid(IPV4, V1);
    add_gid(IPV4, V2);
}

START_TEST(ipv4_is_preferred_to_link_local)
{
    add_gid(LINK_LOCAL, V2);
    add_gid(IPV4, V2);
    ck_assert_int_eq(choose().gid_index, 1);
}

START_TEST(roce_v2_is_preferred_to_v1)
{
    add_both_versions();
    ck_assert_int_eq(choose().gid_index, 3);
    ck_assert_int_eq(choose().place.fabric, UCM_ROCE_V2);
}

START_TEST(the_gid_index_setting_wins_and_must_exist)
{
    add_both_versions();
    settings.ib_gid_index = 2;
    ck_assert_int_eq(choose().gid_index, 2);
    ck_assert_int_eq(choose().place.fabric, UCM_ROCE_V1);
    settings.ib_gid_index = 4;
    ck_assert(!ucm_port_choose(&(struct ucm_port){0}, &facts, &settings));
}

START_TEST(ipv6_is_used_only_without_ipv4)
{
    add_gid(LINK_LOCAL, V2);
    ck_assert_int_eq(choose().gid_index, 0);
    add_gid(IPV6, V2);
    ck_assert_int_eq(choose().gid_index, 1);
    add_gid(IPV4, V2);
    ck_assert_int_eq(choose().gid_index, 2);
}

START_TEST(the_gids_of_other_ports_are_not_taken)
{
    add_gid(IPV4, V2)->port_num = 2;
    ck_assert(!ucm_port_choose(&(struct ucm_port){0}, &facts, &settings));
}

START_TEST(a_named_interface_chooses_among_vlans)
{
    add_gid(IPV4, V2)->ndev_ifindex = 4;
    add_gid("::ffff:198.51.100.1", V2)->ndev_ifindex = 5;
    ck_assert_int_eq(choose().gid_index, 0);
    facts.preferred_interface = 5;
    ck_assert_int_eq(choose().gid_index, 1);
}

START_TEST(roce_paths_have_a_route_header_with_the_settings)
{
    add_both_versions();
    settings.hop_limit = 9, settings.traffic_class = 106, settings.ib_sl = 3;
    const struct ucm_port port = choose();
    const struct ucm_place remote = ucm_port_view(&port, (struct ucm_place){parse(IPV6), 99, 0, 0});
    const struct ibv_ah_attr path = ucm_port_path(&port, &remote);
    ck_assert(path.is_global && path.dlid == 0 && path.sl == 3 && path.port_num == 1);
    ck_assert(path.grh.sgid_index == 3 && path.grh.hop_limit == 9 && path.grh.traffic_class == 106);
    ck_assert(is(path.grh.dgid.raw, IPV6));
}

static struct ibv_ah_attr path_on_infiniband(bool remote_wants_header)
{
    const struct ucm_port port = choose();
    ck_assert(port.place.fabric == UCM_INFINIBAND && port.place.lid == LID && port.gid_index == 0);
    const struct ucm_place remote = ucm_port_view(
        &port, (struct ucm_place){parse(OTHER_GID), 12, UCM_INFINIBAND, remote_wants_header});
    const struct ibv_ah_attr path = ucm_port_path(&port, &remote);
    ck_assert_int_eq(path.dlid, 12);
    ck_assert(is(path.grh.dgid.raw, path.is_global ? OTHER_GID : "::"));
    return path;
}

START_TEST(infiniband_goes_by_lid_unless_either_end_needs_a_route_header)
{
    add_gid(LINK_LOCAL, IB);
    add_gid(IPV6, IB);
    ck_assert(!path_on_infiniband(false).is_global);
    ck_assert(path_on_infiniband(true).is_global);
    attr.flags = IBV_QPF_GRH_REQUIRED;
    ck_assert(path_on_infiniband(false).is_global);
    attr.flags = 0, settings.global_routing = 1;
    ck_assert(path_on_infiniband(false).is_global);
}

START_TEST(a_sender_is_read_from_each_kind_of_header)
{
    uint8_t header[40] = {[32] = 192, 0, 2, 9};
    const struct in6_addr source = parse(OTHER_GID);
    memcpy(header + 8, &source, sizeof(source));
    struct ibv_wc completion = {.slid = 12, .wc_flags = IBV_WC_GRH};

    add_both_versions();
    for (int index = 0; index < 4; index++) {
        settings.ib_gid_index = index;
        const struct ucm_port port = choose();
        const struct ucm_place sender = ucm_port_sender(&port, &completion, header);
        ck_assert(is(&sender.gid, index == 3 ? "::ffff:192.0.2.9" : OTHER_GID));
    }

    settings.ib_gid_index = add_gid(LINK_LOCAL, IB)->gid_index;
    const struct ucm_port port = choose();
    completion.wc_flags = 0;
    const struct ucm_place sender = ucm_port_sender(&port, &completion, header);
    ck_assert(sender.lid == 12 && !sender.global && is(&sender.gid, "::"));
}

START_TEST(the_ipoib_interface_is_found_by_its_port_if_it_has_an_address)
{
    struct {
        uint8_t head[offsetof(struct sockaddr_ll, sll_addr)], queue_pair[4];
        struct in6_addr gid;
    } links[2] = {{.gid = parse(OTHER_GID)}, {.gid = parse(LINK_LOCAL)}};
    const struct sockaddr_ll head = {.sll_family = AF_PACKET, .sll_halen = 20};
    memcpy(links[0].head, &head, sizeof(links[0].head));
    memcpy(links[1].head, &head, sizeof(links[1].head));
    struct sockaddr_in ip = {.sin_family = AF_INET};
    struct ifaddrs all[] = {
        {&all[1], "ib0", .ifa_addr = (struct sockaddr *)&links[0]},
        {&all[2], "ib1", .ifa_addr = (struct sockaddr *)&links[1]},
        {&all[3], "tun0", .ifa_addr = NULL},
        {NULL, "ib1", .ifa_addr = (struct sockaddr *)&ip},
    };
    ck_assert_str_eq(ucm_ipoib_interface(all, &links[1].gid), "ib1");
    ck_assert_ptr_null(ucm_ipoib_interface(all, &links[0].gid));
}

START_TEST(the_default_route_names_an_interface)
{
    char routes[] = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\n"
                    "eth1\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\n"
                    "eth0\t00000000\t010200C0\t0003\t0\t0\t0\t00000000\t0\n";
    char name[IF_NAMESIZE];
    FILE *whole = fmemopen(routes, strlen(routes), "r");
    FILE *part = fmemopen(routes, (size_t)(strstr(routes, "eth0") - routes), "r");
    ck_assert(!ucm_default_interface(part, name));
    ck_assert(ucm_default_interface(whole, name));
    ck_assert_str_eq(name, "eth0");
    fclose(whole);
    fclose(part);
}

START_TEST(with_no_route_the_first_address_is_taken_as_upstream_would)
{
    struct sockaddr ipv4 = {.sa_family = AF_INET}, ipv6 = {.sa_family = AF_INET6};
    struct ifaddrs all[] = {
        {&all[1], "lo", IFF_UP | IFF_LOOPBACK, .ifa_addr = &ipv4},
        {&all[2], "ib0", IFF_UP, .ifa_addr = &ipv4},
        {&all[3], "eth0", 0, .ifa_addr = &ipv4},
        {&all[4], "eth1", IFF_UP, .ifa_addr = &ipv6},
        {NULL, "eth2", IFF_UP, .ifa_addr = &ipv4},
    };
    ck_assert_str_eq(ucm_first_interface(all)->ifa_name, "eth2");
    all[3].ifa_next = NULL;
    ck_assert_str_eq(ucm_first_interface(all)->ifa_name, "ib0");
    ck_assert_ptr_null(ucm_first_interface(&all[2]));
}

START_TEST(qualifiers_map_to_ports_that_anyone_may_bind)
{
    ck_assert_int_eq(ucm_qualifier_port(45248), 45248);
    for (uint64_t low = 0; low < 70000; low++) {
        for (int shift = 0; shift <= 47; shift += 47) {
            const uint16_t port = ucm_qualifier_port(low << shift);
            if (port < 1024 || port >= UCM_OWN_PORT_FIRST || port == 4791)
                ck_abort_msg("a qualifier maps to port %u", port);
        }
    }
}

void add_port_tests(Suite *suite)
{
    add_test(suite, ipv4_is_preferred_to_link_local);
    add_test(suite, roce_v2_is_preferred_to_v1);
    add_test(suite, the_gid_index_setting_wins_and_must_exist);
    add_test(suite, ipv6_is_used_only_without_ipv4);
    add_test(suite, the_gids_of_other_ports_are_not_taken);
    add_test(suite, a_named_interface_chooses_among_vlans);
    add_test(suite, roce_paths_have_a_route_header_with_the_settings);
    add_test(suite, infiniband_goes_by_lid_unless_either_end_needs_a_route_header);
    add_test(suite, a_sender_is_read_from_each_kind_of_header);
    add_test(suite, the_ipoib_interface_is_found_by_its_port_if_it_has_an_address);
    add_test(suite, the_default_route_names_an_interface);
    add_test(suite, with_no_route_the_first_address_is_taken_as_upstream_would);
    add_test(suite, qualifiers_map_to_ports_that_anyone_may_bind);
}
