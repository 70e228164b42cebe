/*
 * connect-rate ROUNDS DEVICE GID_INDEX IA_NAME...
 *
 * Connects and closes a second between two processes, on each IA and on bare verbs. The
 * contenders take turns within each round, so that all meet the same noise. A phase ends when both
 * sides have all their events. Making and freeing endpoints is not timed. Prints a line for each
 * contender: the median rates of connects and graceful closes one at a time, of both in bursts,
 * and of abrupt closes one at a time.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/bench/connect_floor.h"
#include "test/programs/common/adapter.h"

enum { CONNECTIONS = 32, MOST_ROUNDS = 99, FIRST_QUALIFIER = 20000, PATIENCE_US = 30000000 };
enum phase { CONNECT, CLOSE, CONNECT_BURST, CLOSE_BURST, CONNECT_AGAIN, ABORT, PHASES };

struct contender {
    const char *name; /* NULL for bare verbs */
    struct adapter adapter;
    DAT_EVD_HANDLE events, completions;
    DAT_CONN_QUAL qualifier;
    void *ends[CONNECTIONS]; /* endpoints, or QPs */
    double rates[PHASES][MOST_ROUNDS + 1];
};

static int partner;
static bool is_server;

/* Waits for the other process, and returns the later of the two times of arrival. */
static double meet(void)
{
    double ours = seconds_now(), theirs;
    if (write(partner, &ours, sizeof(ours)) != sizeof(ours) ||
        read(partner, &theirs, sizeof(theirs)) != sizeof(theirs))
        fail("the other process has ended");
    return MAX(ours, theirs);
}

static void open_contender(struct contender *contender)
{
    adapter_open(&contender->adapter, contender->name);
    contender->completions = adapter_evd(&contender->adapter, 4 * CONNECTIONS, DAT_EVD_DTO_FLAG);
    contender->events = adapter_evd(&contender->adapter, 4 * CONNECTIONS,
                                    DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    DAT_PSP_HANDLE psp;
    if (is_server)
        MUST(dat_psp_create, contender->adapter.ia, contender->qualifier, contender->events,
             DAT_PSP_CONSUMER_FLAG, &psp);
}

static void *create_end(const struct contender *contender)
{
    DAT_EP_ATTR attr = {.service_type = DAT_SERVICE_TYPE_RC,
                        .max_recv_dtos = 1,
                        .max_request_dtos = 1,
                        .max_recv_iov = 1,
                        .max_request_iov = 1,
                        .max_rdma_read_in = 1,
                        .max_rdma_read_out = 1};
    if (!contender->name)
        return floor_create();
    DAT_EP_HANDLE ep;
    MUST(dat_ep_create, contender->adapter.ia, contender->adapter.pz, contender->completions,
         contender->completions, contender->events, &attr, &ep);
    return ep;
}

static bool closes(enum phase phase)
{
    return phase == CLOSE || phase == CLOSE_BURST || phase == ABORT;
}

static int window_of(enum phase phase)
{
    return phase == CONNECT || phase == CLOSE || phase == ABORT ? 1 : CONNECTIONS;
}

static void start(const struct contender *contender, DAT_EP_HANDLE ep, enum phase phase)
{
    if (closes(phase))
        MUST(dat_ep_disconnect, ep,
             phase == ABORT ? DAT_CLOSE_ABRUPT_FLAG : DAT_CLOSE_GRACEFUL_FLAG);
    else
        MUST(dat_ep_connect, ep, contender->adapter.attr.ia_address_ptr, contender->qualifier,
             PATIENCE_US, 0, NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
}

static void run_dat(const struct contender *contender, enum phase phase)
{
    const int window = window_of(phase);
    const DAT_EVENT_NUMBER wanted =
        closes(phase) ? DAT_CONNECTION_EVENT_DISCONNECTED : DAT_CONNECTION_EVENT_ESTABLISHED;
    for (int begun = 0, done = 0; done < CONNECTIONS;) {
        while (!is_server && begun < MIN(CONNECTIONS, done + window))
            start(contender, contender->ends[begun++], phase);
        DAT_EVENT event;
        MUST(dat_evd_wait, contender->events, PATIENCE_US, 1, &event, &(DAT_COUNT){0});
        if (event.event_number == wanted)
            done++;
        else if (event.event_number == DAT_CONNECTION_REQUEST_EVENT && begun < CONNECTIONS)
            MUST(dat_cr_accept, event.event_data.cr_arrival_event_data.cr_handle,
                 contender->ends[begun++], 0, NULL);
        else
            fail("%s gave event %#x", contender->name, event.event_number);
    }
}

/* One at a time, a connection's two ends move one after the other; in a burst they overlap. */
static void run_floor(const struct contender *contender, enum phase phase)
{
    const int window = window_of(phase);
    if (window == 1 && !is_server)
        meet();
    for (int i = 0; i < CONNECTIONS; i++)
        (closes(phase) ? floor_close : floor_connect)(contender->ends[i]);
    if (window == 1 && is_server)
        meet();
}

static void run_phase(struct contender *contender, enum phase phase, unsigned round)
{
    const bool closing = closes(phase);
    for (int i = 0; i < CONNECTIONS && !closing; i++)
        contender->ends[i] = create_end(contender);

    meet();
    const double began = meet();
    (contender->name ? run_dat : run_floor)(contender, phase);
    contender->rates[phase][round] = CONNECTIONS / (meet() - began);

    for (int i = 0; i < CONNECTIONS && closing; i++)
        if (contender->name)
            MUST(dat_ep_free, contender->ends[i]);
        else
            ibv_destroy_qp(contender->ends[i]);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Round 0 was a warm-up. */
static void print_medians(struct contender *contender, unsigned rounds)
{
    printf("%s", contender->name ? contender->name : "verbs");
    for (enum phase phase = 0; phase < PHASES; phase++) {
        double *rates = contender->rates[phase] + 1;
        qsort(rates, rounds, sizeof(*rates), compare);
        if (phase != CONNECT_AGAIN)
            printf(" %.0f", rates[rounds / 2]);
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    program.name = "connect-rate";
    if (argc < 5)
        fail("usage: connect-rate ROUNDS DEVICE GID_INDEX IA_NAME...");
    const unsigned rounds = parse_number("ROUNDS", argv[1], 1, MOST_ROUNDS);
    int pair[2];
    const pid_t server = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 ? fork() : -1;
    if (server < 0)
        fail("cannot start the server");
    is_server = server == 0;
    partner = pair[is_server];
    close(pair[!is_server]);

    const int count = argc - 3; /* the last is bare verbs, since argv ends in NULL */
    struct contender *contenders = allocate((size_t)count, sizeof(*contenders));
    floor_open(argv[2], (int)parse_number("GID_INDEX", argv[3], 0, UINT8_MAX));
    for (int i = 0; i < count; i++) {
        contenders[i].name = argv[4 + i];
        contenders[i].qualifier = FIRST_QUALIFIER + i;
        if (contenders[i].name)
            open_contender(&contenders[i]);
    }
    for (unsigned round = 0; round <= rounds; round++)
        for (int i = 0; i < count; i++)
            for (enum phase phase = 0; phase < PHASES; phase++)
                run_phase(&contenders[i], phase, round);

    meet();
    for (int i = 0; i < count && !is_server; i++)
        print_medians(&contenders[i], rounds);
    flush_output();
    int status = 0;
    if (!is_server)
        waitpid(server, &status, 0);
    _exit(status != 0); /* upstream's threads are still at work, so no destructor may run */
}
