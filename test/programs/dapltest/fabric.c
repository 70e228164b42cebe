/*
 * Which pairs are measured when, and what the figures mean. Other work on a host can only make a
 * link look worse than it is. So a link keeps its best figures, and one that looks slow is
 * measured again, beside an ordinary one that shows how busy the hosts have become.
 */
#include "test/programs/dapltest/fabric.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RETESTS = 6, SECOND_OPINIONS = 2, MAX_PROBES = SECOND_OPINIONS * MAX_HOSTS };
enum { PROGRESS_LINES = 16 };

/* Probes that run at once. The memory is shared with their processes. */
struct batch {
    unsigned count;
    struct probe probes[MAX_PROBES];
};

static struct batch *batch;

static void add_probe(const struct host *caller, const struct host *callee)
{
    batch->probes[batch->count++] =
        (struct probe){.caller = caller, .callee = callee, .reason = "its process here was killed"};
}

/* Returns how many there were, and leaves their results in the batch. */
static unsigned run_probes(const struct fabric *fabric)
{
    unsigned count = batch->count;

    for (unsigned i = 0; i < count; i++)
        if (fork_child() == 0)
            probe_run(&batch->probes[i], fabric->options);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    batch->count = 0;
    return count;
}

static void show_progress(const char *step, unsigned done, unsigned total)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K%s %u of %u", step, done + 1, total);
    else if (done == 0 || done * PROGRESS_LINES / total != (done - 1) * PROGRESS_LINES / total)
        note("%s %u of %u", step, done + 1, total);
}

/* Hosts */

static void take_roll_call(struct fabric *fabric)
{
    for (unsigned i = 0, count = run_probes(fabric); i < count; i++) {
        const struct probe *probe = &batch->probes[i];
        struct host *host = &fabric->hosts[probe->caller - fabric->hosts];

        host->is_alive = host->answers_us = probe->passed;
        memcpy(host->address, probe->address, ADDRESS_BYTES);
        if (!probe->passed)
            memcpy(host->reason, probe->reason, REASON_BYTES);
    }
}

/* A host that is silent to us may only have lost its link to this one, so others try it too. */
static void find_hosts(struct fabric *fabric)
{
    struct host *first = fabric->hosts, *end = first + fabric->host_count;
    const struct host *helpers[SECOND_OPINIONS] = {NULL};

    note("calling %u hosts", fabric->host_count);
    for (const struct host *host = first; host < end; host++)
        add_probe(host, NULL);
    take_roll_call(fabric);

    for (const struct host *host = first; host < end; host++)
        if (host->answers_us)
            helpers[helpers[0] != NULL] = host;
    for (const struct host *host = first; host < end; host++)
        for (unsigned i = 0; i < SECOND_OPINIONS && !host->answers_us && *host->address; i++)
            if (helpers[i])
                add_probe(helpers[i], host);
    for (unsigned i = 0, count = run_probes(fabric); i < count; i++)
        first[batch->probes[i].callee - first].is_alive |= batch->probes[i].passed;
}

/* Pairs */

static void record(struct pair *pair, const struct probe *probe, bool is_reversed)
{
    const struct figures *new = &probe->figures;
    struct figures *best = &pair->best;
    bool is_first = pair->verdict == LINK_UNTESTED;

    if (!probe->passed) {
        pair->verdict = LINK_BROKEN;
        free(pair->reason);
        pair->reason = strdup(probe->reason);
        return;
    }
    pair->verdict = LINK_OK;
    best->connect_us = is_first ? new->connect_us : MIN(best->connect_us, new->connect_us);
    best->latency_us = is_first ? new->latency_us : MIN(best->latency_us, new->latency_us);
    for (unsigned way = 0; way < 2; way++)
        best->mb_per_second[way] =
            MAX(best->mb_per_second[way], new->mb_per_second[way ^ is_reversed]);
}

/* A failure may mean that a host has died, and then the rounds to come need not wait for it. */
static void look_for_deaths(struct fabric *fabric, struct pair **round, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        for (unsigned end = 0; end < 2 && round[i]->verdict == LINK_BROKEN; end++)
            if (fabric->hosts[round[i]->hosts[end]].answers_us)
                add_probe(&fabric->hosts[round[i]->hosts[end]], NULL);
    take_roll_call(fabric);
    for (unsigned i = 0; i < count; i++)
        for (unsigned end = 0; end < 2 && round[i]->verdict == LINK_BROKEN; end++)
            if (!fabric->hosts[round[i]->hosts[end]].is_alive)
                round[i]->verdict = LINK_UNTESTED;
}

/* Measures the first pairs that share no host. Returns how many are left in the list. */
static unsigned run_round(struct fabric *fabric, struct pair **list, unsigned count)
{
    struct pair *round[MAX_HOSTS / 2];
    bool is_busy[MAX_HOSTS] = {false};
    unsigned left = 0, size = 0;

    for (unsigned i = 0; i < count; i++) {
        const unsigned *ends = list[i]->hosts;
        const struct host *a = &fabric->hosts[ends[0]], *b = &fabric->hosts[ends[1]];

        if (is_busy[ends[0]] || is_busy[ends[1]]) {
            list[left++] = list[i];
            continue;
        }
        /* A pair that cannot be measured keeps its place, so that the later rounds stay full. */
        is_busy[ends[0]] = is_busy[ends[1]] = true;
        if (a->is_alive && b->is_alive && (a->answers_us || b->answers_us)) {
            round[size++] = list[i];
            add_probe(a->answers_us ? a : b, a->answers_us ? b : a);
        }
    }
    run_probes(fabric);
    for (unsigned i = 0; i < size; i++)
        record(round[i], &batch->probes[i], batch->probes[i].caller > batch->probes[i].callee);
    look_for_deaths(fabric, round, size);
    return left;
}

/* In the order of a round-robin tournament: one host stays, and the others turn around it. */
static void measure_every_pair(struct fabric *fabric, struct pair **list)
{
    unsigned hosts = fabric->host_count, turning = hosts - 1 + hosts % 2, count = 0;

    for (unsigned round = 0; round < turning; round++)
        for (unsigned step = 0; step <= turning / 2; step++) {
            unsigned a = (round + step) % turning;
            unsigned b = step == 0 ? turning : (round + turning - step) % turning;

            if (b == hosts)
                continue;
            list[count] = pair_of(fabric, a, b);
            *list[count++] = (struct pair){.hosts = {MIN(a, b), MAX(a, b)}};
        }
    for (; count > 0; fabric->rounds++) {
        show_progress("round", fabric->rounds, turning);
        count = run_round(fabric, list, count);
    }
}

/* Judging */

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of an even number of links, the better of the two in the middle. */
static struct figures median_of(const struct pair *pairs, unsigned pair_count)
{
    double *connects = allocate(4 * (size_t)pair_count, sizeof *connects);
    double *latencies = connects + pair_count, *rates = latencies + pair_count;
    struct figures median = {0};
    size_t count = 0;

    for (const struct pair *pair = pairs; pair < pairs + pair_count; pair++)
        if (is_measured(pair)) {
            connects[count] = pair->best.connect_us;
            latencies[count] = pair->best.latency_us;
            memcpy(&rates[2 * count++], pair->best.mb_per_second, 2 * sizeof *rates);
        }
    qsort(connects, count, sizeof *connects, compare_numbers);
    qsort(latencies, count, sizeof *latencies, compare_numbers);
    qsort(rates, 2 * count, sizeof *rates, compare_numbers);
    if (count > 0)
        median = (struct figures){
            connects[(count - 1) / 2], latencies[(count - 1) / 2], {rates[count], rates[count]}};
    free(connects);
    return median;
}

static double least_rate(const struct figures *figures)
{
    return MIN(figures->mb_per_second[0], figures->mb_per_second[1]);
}

/* How many times worse than `usual` it is, at its worst. */
static double slowness(const struct figures *figures, const struct figures *usual)
{
    return MAX(figures->latency_us / usual->latency_us, least_rate(usual) / least_rate(figures));
}

/* Returns how many are slow, which it puts in the list. */
static unsigned judge(struct fabric *fabric, const struct figures *usual, struct pair **list)
{
    const struct fabric_options *limits = &fabric->options->fabric;
    unsigned count = 0;

    for (struct pair *pair = fabric->pairs; pair < fabric->pairs + fabric->pair_count; pair++) {
        if (!is_measured(pair))
            continue;
        double latency_us = pair->best.latency_us;
        double least = MAX(least_rate(usual) / limits->slow_factor, limits->least_mb_per_second);

        pair->has_slow_latency = latency_us > usual->latency_us * limits->slow_factor ||
                                 (limits->most_latency_us && latency_us > limits->most_latency_us);
        for (unsigned way = 0; way < 2; way++)
            pair->has_slow_way[way] = pair->best.mb_per_second[way] < least;
        pair->verdict = pair->has_slow_latency || pair->has_slow_way[0] || pair->has_slow_way[1]
                            ? LINK_SLOW
                            : LINK_OK;
        if (pair->verdict == LINK_SLOW)
            list[count++] = pair;
    }
    return count;
}

/* Chance does not pick on one host twice, and its links can only be measured one at a time. */
static unsigned drop_links_of_slow_hosts(const struct fabric *fabric, struct pair **list,
                                         unsigned count)
{
    unsigned slow[MAX_HOSTS] = {0}, left = 0, most = MAX(2, fabric->host_count / 2);

    for (unsigned i = 0; i < count; i++) {
        slow[list[i]->hosts[0]]++;
        slow[list[i]->hosts[1]]++;
    }
    for (unsigned i = 0; i < count; i++)
        if (slow[list[i]->hosts[0]] <= most && slow[list[i]->hosts[1]] <= most)
            list[left++] = list[i];
    return left;
}

static const struct pair *most_typical(const struct fabric *fabric)
{
    const struct pair *found = NULL;
    double least = 0;

    for (const struct pair *pair = fabric->pairs; pair < fabric->pairs + fabric->pair_count;
         pair++) {
        if (!is_measured(pair))
            continue;
        double distance =
            MAX(slowness(&pair->best, &fabric->typical), slowness(&fabric->typical, &pair->best));

        if (!found || distance < least) {
            found = pair;
            least = distance;
        }
    }
    return found;
}

static void find_slow_links(struct fabric *fabric, struct pair **list)
{
    struct pair controls[RETESTS] = {0};

    fabric->typical = median_of(fabric->pairs, fabric->pair_count);
    const struct pair *ordinary = most_typical(fabric);
    struct figures usual = fabric->typical;

    for (unsigned retest = 0; ordinary;) {
        unsigned count = judge(fabric, &usual, list);

        if (retest > 0)
            count = drop_links_of_slow_hosts(fabric, list, count);
        if (count == 0 || retest == RETESTS)
            break;
        show_progress("measuring slow links again, turn", retest, RETESTS);
        memcpy(controls[retest].hosts, ordinary->hosts, sizeof ordinary->hosts);
        list[count++] = &controls[retest++];
        while (count > 0)
            count = run_round(fabric, list, count);

        struct figures now = median_of(controls, retest);
        if (now.latency_us > 0) {
            usual.latency_us = MAX(fabric->typical.latency_us, now.latency_us);
            usual.mb_per_second[0] = MIN(least_rate(&fabric->typical), least_rate(&now));
        }
    }
    for (unsigned i = 0; i < RETESTS; i++)
        free(controls[i].reason);
}

/* Returns how many of its links are faulty that no host which is already named explains. */
static unsigned faults_of(const struct fabric *fabric, unsigned host, unsigned *tested)
{
    unsigned faults = 0;

    *tested = 0;
    for (unsigned other = 0; other < fabric->host_count; other++) {
        if (other == host || fabric->hosts[other].is_common || fabric->hosts[host].is_common)
            continue;
        *tested += pair_of(fabric, host, other)->verdict != LINK_UNTESTED;
        faults += pair_of(fabric, host, other)->verdict >= LINK_SLOW;
    }
    return faults;
}

/* A host is named if it is in all the faulty links, or half of its own are; but not if all are. */
static void find_common_hosts(struct fabric *fabric)
{
    unsigned unexplained = fabric->counts[LINK_SLOW] + fabric->counts[LINK_BROKEN];

    while (unexplained > 1 && fabric->counts[LINK_OK] > 0) {
        unsigned worst = 0, most = 0, tested;

        for (unsigned host = 0; host < fabric->host_count; host++)
            if (faults_of(fabric, host, &tested) > most)
                most = faults_of(fabric, worst = host, &tested);
        faults_of(fabric, worst, &tested);
        if (most < 2 || (most < unexplained && 2 * most < tested))
            return;
        fabric->hosts[worst].is_common = true;
        unexplained -= most;
    }
}

bool fabric_passed(const struct fabric *fabric)
{
    return fabric->counts[LINK_OK] == fabric->pair_count && fabric->dead == 0;
}

bool fabric_run(const struct options *options)
{
    struct fabric fabric = {.options = options};
    struct adapter adapter;

    hosts_parse(&fabric, options);
    fabric_check_outputs(options);
    /* So that our own adapter's fault is not blamed on every host. */
    adapter_open(&adapter, options->venue.ia_name);
    adapter_close(&adapter);
    signal(SIGCHLD, SIG_DFL);
    batch = mmap(NULL, sizeof *batch, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (batch == MAP_FAILED)
        fail("out of memory");
    fabric.pair_count = fabric.host_count * (fabric.host_count - 1) / 2;
    fabric.pairs = allocate(fabric.pair_count, sizeof *fabric.pairs);
    struct pair **list = allocate(fabric.pair_count + 1, sizeof(struct pair *));

    find_hosts(&fabric);
    measure_every_pair(&fabric, list);
    find_slow_links(&fabric, list);
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
    for (unsigned i = 0; i < fabric.host_count; i++)
        fabric.dead += !fabric.hosts[i].is_alive;
    for (unsigned i = 0; i < fabric.pair_count; i++)
        fabric.counts[fabric.pairs[i].verdict]++;
    find_common_hosts(&fabric);
    fabric_report(&fabric);

    for (unsigned i = 0; i < fabric.pair_count; i++)
        free(fabric.pairs[i].reason);
    free(list);
    free(fabric.pairs);
    free(fabric.hosts);
    return fabric_passed(&fabric);
}
