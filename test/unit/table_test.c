/* The state tables: every cell against grids that are written apart, and every order of inputs. */
#include <string.h>

#include "dapl/ep/connection/table.h"
#include "test/unit/cases.h"

/*
 * One row an input, one column a state. "x" is refused and "." ignored. Otherwise the first letter
 * is the next state, by the heading of its column. A digit is the terminal event that it decides: 1
 * peer rejected, 2 non-peer rejected, 3 accept error, 4 disconnected, 5 broken, 6 timed out, 7
 * unreachable. Other letters are actions, as `decode` lists them. Entering F always flushes.
 */
static const char states[] = "URPTNACDLSKZFX";
typedef const char *const grid[DAPL_EP_INPUTS][DAPL_EP_STATES];

/* clang-format off */
static grid connected = {
    /*                            U     R    P     T     N     A      C     D      L     S     K     Z     F     X  */
    [DAPL_ON_CONNECT]         = {"Ntr","x", "x",  "x",  "x",  "x",   "x",  "x",   "x",  "x",  "x",  "x",  "x",  "x"},
    [DAPL_ON_RESERVE]         = {"R",  "x", "x",  "x",  "x",  "x",   "x",  "x",   "x",  "x",  "x",  "x",  "x",  "x"},
    [DAPL_ON_ACCEPT]          = {"Ar", "x", "Ar", "Ar", "x",  "x",   "x",  "x",   "x",  "x",  "x",  "x",  "x",  "x"},
    [DAPL_ON_GRACEFUL_CLOSE]  = {"x",  "x", "x",  "x",  "F4", "F4",  "Dkw","D",   "L",  "S",  "Zk", "Zk", "F",  "X"},
    [DAPL_ON_ABRUPT_CLOSE]    = {"x",  "x", "x",  "x",  "F4", "F4",  "F4", "F4",  "F4", "F4", "F",  "F",  "F",  "X"},
    [DAPL_ON_RESET]           = {"U",  "x", "x",  "x",  "x",  "x",   "x",  "x",   "x",  "x",  "x",  "x",  "x",  "U"},
    [DAPL_ON_FREE]            = {"U",  "x", "x",  "x",  "F4", "F4",  "F4", "F4",  "F4", "F4", "F",  "F",  "F",  "X"},
    [DAPL_ON_USE]             = {".",  ".", ".",  ".",  ".",  ".",   ".",  ".",   ".",  ".",  ".",  ".",  "Xf", "."},
    [DAPL_ON_REQUEST]         = {"T",  "P", ".",  ".",  ".",  ".",   ".",  ".",   ".",  ".",  ".",  ".",  ".",  "."},
    [DAPL_ON_UNRESERVE]       = {".",  "U", "U",  "U",  ".",  ".",   ".",  ".",   ".",  ".",  ".",  ".",  ".",  "."},
    [DAPL_ON_ESTABLISHED]     = {".",  ".", ".",  ".",  "Ce", "Cke", ".",  ".",   ".",  ".",  ".",  ".",  ".",  "."},
    [DAPL_ON_REJECTED]        = {".",  ".", ".",  ".",  "F1", "F3",  ".",  ".",   ".",  ".",  ".",  ".",  ".",  "."},
    [DAPL_ON_REFUSED]         = {".",  ".", ".",  ".",  "F2", "F3",  "F5", "F5",  "F4", "F4", ".",  ".",  ".",  "."},
    [DAPL_ON_UNREACHABLE]     = {".",  ".", ".",  ".",  "F7", "F3",  "F5", "F5",  "F4", "F4", ".",  ".",  ".",  "."},
    [DAPL_ON_PEER_CLOSE]      = {".",  ".", ".",  ".",  "F2", "F3",  "F4", "Lc",  ".",  "F4", ".",  ".",  ".",  "."},
    [DAPL_ON_PEER_ABORT]      = {".",  ".", ".",  ".",  "F2", "F3",  "F4", "F4",  "F4", "F4", ".",  ".",  ".",  "."},
    [DAPL_ON_CLOSED]          = {".",  ".", ".",  ".",  ".",  ".",   ".",  ".",   ".",  "F4", ".",  ".",  ".",  "."},
    [DAPL_ON_BROKEN]          = {".",  ".", ".",  ".",  "F2", "F3",  "F5", "F5",  "F4", "F5", ".",  ".",  ".",  "."},
    [DAPL_ON_PORT_LOST]       = {".",  ".", ".",  ".",  "F7", "F3",  "F5", "F5",  "F4", "F5", "F",  "F",  ".",  "."},
    [DAPL_ON_DEVICE_LOST]     = {".",  ".", ".",  ".",  "F7", "F3",  "F5", "F5",  "F4", "F5", "F",  "F",  ".",  "."},
    [DAPL_ON_DATA]            = {".",  ".", ".",  ".",  ".",  "Ckye",".",  ".",   ".",  ".",  ".",  ".",  ".",  "."},
    [DAPL_ON_WATERMARK]       = {".",  ".", ".",  ".",  "F5", "F3",  "F5", "F5",  "F4", "F5", "F",  "F",  ".",  "."},
    [DAPL_ON_DTO_FAILED]      = {".",  ".", ".",  ".",  "F5", "F3",  "F5", "F5",  "F4", "F5", "F5", "F5", ".",  "."},
    [DAPL_ON_DTO_UNANSWERED]  = {".",  ".", ".",  ".",  "F5", "F3",  "F5", "F5",  "F4", "F5", "F",  "F",  ".",  "."},
    [DAPL_ON_DTO_FLUSHED]     = {".",  ".", ".",  ".",  ".",  "Ag",  "Cg", "Dg",  "F4", ".",  ".",  ".",  ".",  "."},
    [DAPL_ON_REQUESTS_DONE]   = {".",  ".", ".",  ".",  ".",  ".",   ".",  "Sqc", "F4", ".",  "F",  "F",  ".",  "."},
    [DAPL_ON_REQUESTS_FAILED] = {".",  ".", ".",  ".",  ".",  ".",   ".",  "Dg",  "F4", ".",  "F",  "F",  ".",  "."},
    [DAPL_ON_FLUSH_DONE]      = {".",  ".", ".",  ".",  ".",  ".",   ".",  ".",   ".",  ".",  ".",  ".",  "Xf", "."},
    [DAPL_ON_TIMEOUT]         = {".",  ".", ".",  ".",  "F6", "F3",  "F5", "F5",  "F4", "F4", "F",  "F",  "Xf", "."},
};

/* In the next grids, a cell that is left out is as above. */
#define CDL(c, d, l) {[DAPL_EP_CONNECTED] = (c), [DAPL_EP_DRAINING] = (d), [DAPL_EP_LINGERING] = (l)}
static grid infiniband = {
    [DAPL_ON_REFUSED]         = CDL("K5aw", "Z5a", "La"),
    [DAPL_ON_UNREACHABLE]     = CDL("K5aw", "Z5a", "La"),
    [DAPL_ON_PEER_CLOSE]      = CDL("K4aw", NULL,  NULL),
    [DAPL_ON_PEER_ABORT]      = CDL("K4aw", "Z4a", "La"),
    [DAPL_ON_BROKEN]          = CDL("K5aw", "Z5a", "La"),
};
static grid iwarp = {
    [DAPL_ON_GRACEFUL_CLOSE]  = CDL("Dkp",  NULL,  NULL),
    [DAPL_ON_PEER_CLOSE]      = CDL(NULL,   "F4",  NULL),
};

/* Here it is refused or ignored, but in F and X. */
#define UC(u, c) {[DAPL_EP_UNCONNECTED] = (u), [DAPL_EP_CONNECTED] = (c)}
static grid datagram = {
    [DAPL_ON_CONNECT]         = UC("U",  "C"),
    [DAPL_ON_ACCEPT]          = UC("U",  "C"),
    [DAPL_ON_GRACEFUL_CLOSE]  = UC("U",  "C"),
    [DAPL_ON_ABRUPT_CLOSE]    = UC("U",  "C"),
    [DAPL_ON_RESET]           = UC("U",  "x"),
    [DAPL_ON_FREE]            = UC("F4", "F4"),
    [DAPL_ON_ESTABLISHED]     = UC("C",  "C"),
    [DAPL_ON_DEVICE_LOST]     = UC("F5", "F5"),
    [DAPL_ON_WATERMARK]       = UC("F5", "F5"),
    [DAPL_ON_DTO_FAILED]      = UC("F5", "F5"),
    [DAPL_ON_DTO_UNANSWERED]  = UC("F5", "F5"),
    [DAPL_ON_DTO_FLUSHED]     = UC("F5", "F5"),
};
/* clang-format on */

static const struct {
    unsigned traits;
    grid *grid;
} machines[] = {
    {0, &connected},
    {DAPL_TRAIT_END_OVERTAKES_ACKS, &infiniband},
    {DAPL_TRAIT_NO_HALF_CLOSE | DAPL_TRAIT_LOCAL_COMPLETIONS, &iwarp},
    {DAPL_TRAIT_DATAGRAM | DAPL_TRAIT_END_OVERTAKES_ACKS, &datagram},
};

static struct dapl_ep_step decode(const char *cell, enum dapl_ep_state state)
{
    static const unsigned actions[] = {
        ['k'] = DAPL_DO_KEEP_TIMER,        ['t'] = DAPL_DO_START_CONNECT_TIMER,
        ['c'] = DAPL_DO_START_CLOSE_TIMER, ['a'] = DAPL_DO_START_ACK_TIMER,
        ['g'] = DAPL_DO_START_GRACE_TIMER, ['r'] = DAPL_DO_POST_RECEIVES,
        ['y'] = DAPL_DO_CONFIRM,           ['e'] = DAPL_DO_POST_ESTABLISHED,
        ['w'] = DAPL_DO_AWAIT_REQUESTS,    ['p'] = DAPL_DO_AWAIT_ARRIVAL,
        ['q'] = DAPL_DO_DISCONNECT,        ['f'] = DAPL_DO_FINISH,
    };
    if (cell[0] == 'x' || cell[0] == '.')
        return (struct dapl_ep_step){
            .verdict = cell[0] == 'x' ? DAPL_STEP_REFUSED : DAPL_STEP_IGNORED, .next = state};
    struct dapl_ep_step step = {.verdict = DAPL_STEP_TAKEN,
                                .next = strchr(states, cell[0]) - states};
    if (step.next == DAPL_EP_FLUSHING && state != DAPL_EP_FLUSHING)
        step.actions = DAPL_DO_FLUSH;
    for (cell++; *cell; cell++) {
        if (*cell <= '9')
            step.cause = DAT_CONNECTION_EVENT_ESTABLISHED + (*cell - '0');
        else
            step.actions |= actions[(unsigned char)*cell];
    }
    return step;
}

static const char *cell_of(grid *own, enum dapl_ep_state state, enum dapl_ep_input input)
{
    if ((*own)[input][state])
        return (*own)[input][state];
    if (own != &datagram || state == DAPL_EP_FLUSHING || state == DAPL_EP_DISCONNECTED)
        return connected[input][state];
    return input <= DAPL_ON_FREE ? "x" : ".";
}

START_TEST(every_cell_is_as_specified)
{
    for (enum dapl_ep_state state = 0; state < DAPL_EP_STATES; state++) {
        for (enum dapl_ep_input input = 0; input < DAPL_EP_INPUTS; input++) {
            const char *cell = cell_of(machines[_i].grid, state, input);
            ck_assert_msg(cell, "the grid has no row for %s", dapl_ep_input_name(input));
            const struct dapl_ep_step wanted = decode(cell, state),
                                      got = dapl_ep_next(machines[_i].traits, state, input);
            ck_assert_msg(got.verdict == wanted.verdict && got.next == wanted.next &&
                              got.actions == wanted.actions && got.cause == wanted.cause,
                          "%s on %s should be \"%s\", but goes to %s with actions %#x",
                          dapl_ep_state_name(state), dapl_ep_input_name(input), cell,
                          dapl_ep_state_name(got.next), got.actions);
        }
    }
}
END_TEST

/* An endpoint's state, and all that its connection has done so far. */
struct life {
    enum dapl_ep_state state;
    bool established, has_cause, flushed, ended, timer_runs;
};

static struct life after(unsigned traits, struct life life, enum dapl_ep_input input)
{
    const unsigned timers = DAPL_DO_START_CONNECT_TIMER | DAPL_DO_START_CLOSE_TIMER |
                            DAPL_DO_START_ACK_TIMER | DAPL_DO_START_GRACE_TIMER;
    const struct dapl_ep_step step = dapl_ep_next(traits, life.state, input);
    if (step.verdict != DAPL_STEP_TAKEN)
        return life;
    if (input == DAPL_ON_RESET)
        return (struct life){.state = step.next};

    ck_assert(!life.ended || !step.actions);
    ck_assert(!life.flushed || (!step.cause && !(step.actions & ~DAPL_DO_FINISH)));
    ck_assert(!life.has_cause || !step.cause || input == DAPL_ON_DTO_FAILED);
    if (step.actions & DAPL_DO_POST_ESTABLISHED) {
        ck_assert(!life.established && !life.has_cause);
        life.established = true;
    }
    life.has_cause |= step.cause != 0;
    life.flushed |= (step.actions & DAPL_DO_FLUSH) != 0;
    life.ended |= (step.actions & DAPL_DO_FINISH) != 0;
    ck_assert(life.has_cause >= life.flushed && life.flushed >= life.ended);

    /* Nothing but the terminal event takes a connection away. */
    const bool had = dapl_ep_properties(traits, life.state) & DAPL_EP_HAS_CONNECTION;
    const bool has = dapl_ep_properties(traits, step.next) & DAPL_EP_HAS_CONNECTION;
    ck_assert_int_eq(had && !has, (step.actions & DAPL_DO_FINISH) != 0);

    if (input == DAPL_ON_TIMEOUT ||
        (step.next != life.state && !(step.actions & DAPL_DO_KEEP_TIMER)))
        life.timer_runs = false;
    life.timer_runs |= (step.actions & timers) != 0;
    life.state = step.next;
    return life;
}

static void expect_ways_out(unsigned traits, struct life life)
{
    if (!(dapl_ep_properties(traits, life.state) & DAPL_EP_HAS_CONNECTION))
        return;
    ck_assert(after(traits, after(traits, life, DAPL_ON_FREE), DAPL_ON_USE).ended);
    ck_assert(after(traits, after(traits, life, DAPL_ON_DEVICE_LOST), DAPL_ON_FLUSH_DONE).ended);
    /* Once the end is decided, it needs no more from the consumer or the peer. */
    if (life.has_cause && !life.flushed)
        ck_assert(life.timer_runs && after(traits, life, DAPL_ON_TIMEOUT).flushed);
}

static void explore(unsigned traits, struct life life, bool seen[DAPL_EP_STATES][32])
{
    bool *mark = &seen[life.state][life.established | life.has_cause << 1 | life.flushed << 2 |
                                   life.ended << 3 | life.timer_runs << 4];
    if (*mark)
        return;
    *mark = true;
    expect_ways_out(traits, life);
    for (enum dapl_ep_input input = 0; input < DAPL_EP_INPUTS; input++)
        explore(traits, after(traits, life, input), seen);
}

START_TEST(each_connection_ends_in_one_terminal_event_whatever_the_order_of_inputs)
{
    bool seen[DAPL_EP_STATES][32] = {0};
    explore(_i, (struct life){.state = DAPL_EP_UNCONNECTED}, seen);
    ck_assert(memchr(seen[DAPL_EP_DISCONNECTED], true, sizeof(seen[0])));
}
END_TEST

void add_table_tests(Suite *suite)
{
    ADD_LOOP(every_cell_is_as_specified, DAPL_COUNT_OF(machines));
    ADD_LOOP(each_connection_ends_in_one_terminal_event_whatever_the_order_of_inputs,
             DAPL_EP_TRAIT_SETS);
}
