/* Every cell of the state table, against a grid that is written apart from it. */
#include <string.h>

#include "dapl/ep/table.h"
#include "test/unit/cases.h"

/*
 * One row an input, one column a state. "x" is refused and "." ignored. Otherwise the first letter
 * is the next state, by the heading of its column. After F comes the terminal event: disconnected,
 * broken, peer rejected, non-peer rejected, accept error, timed out, unreachable. Other letters are
 * actions: established, drain, DREQ (q), close timer, grace timer, finish.
 */
static const char states[] = "URPTNACDLSFX";
static const char *const grid[DAPL_EP_INPUTS][DAPL_EP_STATES] = {
    /* clang-format off */
    /*                           U     R    P    T    N     A     C     D      L     S     F     X  */
    [DAPL_ON_CONNECT]        = {"N",  "x", "x", "x", "x",  "x",  "x",  "x",   "x",  "x",  "x",  "x"},
    [DAPL_ON_RESERVE]        = {"R",  "x", "x", "x", "x",  "x",  "x",  "x",   "x",  "x",  "x",  "x"},
    [DAPL_ON_ACCEPT]         = {"A",  "x", "A", "A", "x",  "x",  "x",  "x",   "x",  "x",  "x",  "x"},
    [DAPL_ON_GRACEFUL_CLOSE] = {"x",  "x", "x", "x", "Fd", "Fd", "Dd", "D",   "L",  "S",  "F",  "X"},
    [DAPL_ON_ABRUPT_CLOSE]   = {"x",  "x", "x", "x", "Fd", "Fd", "Fd", "Fd",  "Fd", "Fd", "F",  "X"},
    [DAPL_ON_RESET]          = {"U",  "x", "x", "x", "x",  "x",  "x",  "x",   "x",  "x",  "x",  "U"},
    [DAPL_ON_REQUEST]        = {"T",  "P", ".", ".", ".",  ".",  ".",  ".",   ".",  ".",  ".",  "."},
    [DAPL_ON_UNRESERVE]      = {".",  "U", "U", "U", ".",  ".",  ".",  ".",   ".",  ".",  ".",  "."},
    [DAPL_ON_ESTABLISHED]    = {".",  ".", ".", ".", "Ce", "Ce", ".",  ".",   ".",  ".",  ".",  "."},
    [DAPL_ON_REJECTED]       = {".",  ".", ".", ".", "Fp", "Fa", ".",  ".",   ".",  ".",  ".",  "."},
    [DAPL_ON_REFUSED]        = {".",  ".", ".", ".", "Fn", "Fa", "Fb", "Fb",  "Fd", "Fd", ".",  "."},
    [DAPL_ON_UNREACHABLE]    = {".",  ".", ".", ".", "Fu", "Fa", "Fb", "Fb",  "Fd", "Fd", ".",  "."},
    [DAPL_ON_PEER_CLOSE]     = {".",  ".", ".", ".", "Fn", "Fa", "Fd", "Lc",  ".",  "Fd", ".",  "."},
    [DAPL_ON_PEER_ABORT]     = {".",  ".", ".", ".", "Fn", "Fa", "Fd", "Fd",  "Fd", "Fd", ".",  "."},
    [DAPL_ON_CLOSED]         = {".",  ".", ".", ".", ".",  ".",  ".",  ".",   ".",  "Fd", ".",  "."},
    [DAPL_ON_BROKEN]         = {".",  ".", ".", ".", "Fn", "Fa", "Fb", "Fb",  "Fd", "Fb", ".",  "."},
    [DAPL_ON_DTO_FAILED]     = {"Fb", ".", ".", ".", "Fb", "Fa", "Fb", "Fb",  "Fd", "Fb", ".",  "."},
    [DAPL_ON_DTO_FLUSHED]    = {".",  ".", ".", ".", ".",  "Ag", "Cg", "Dg",  "Fd", ".",  ".",  "."},
    [DAPL_ON_REQUESTS_DONE]  = {".",  ".", ".", ".", ".",  ".",  ".",  "Sqc", "Fd", ".",  ".",  "."},
    [DAPL_ON_FLUSH_DONE]     = {".",  ".", ".", ".", ".",  ".",  ".",  ".",   ".",  ".",  "Xf", "."},
    [DAPL_ON_TIMEOUT]        = {".",  ".", ".", ".", "Ft", "Fa", "Fb", "Fb",  "Fd", "Fd", "Xf", "."},
    [DAPL_ON_RESOLVED]       = {"C",  ".", ".", ".", ".",  ".",  ".",  ".",   ".",  ".",  ".",  "."},
    /* clang-format on */
};

static struct dapl_ep_step decode(const char *cell, enum dapl_ep_state state)
{
    if (cell[0] == 'x' || cell[0] == '.')
        return (struct dapl_ep_step){
            .verdict = cell[0] == 'x' ? DAPL_STEP_REFUSED : DAPL_STEP_IGNORED, .next = state};
    struct dapl_ep_step step = {.verdict = DAPL_STEP_TAKEN,
                                .next = strchr(states, cell[0]) - states};
    if (cell[0] == 'F' && cell[1]) {
        static const char causes[] = "pnadbtu";
        step.actions = DAPL_DO_FLUSH;
        step.cause = DAT_CONNECTION_EVENT_PEER_REJECTED + (strchr(causes, cell[1]) - causes);
        return step;
    }
    static const unsigned actions[] = {
        ['e'] = DAPL_DO_POST_ESTABLISHED,  ['d'] = DAPL_DO_DRAIN,
        ['q'] = DAPL_DO_DISCONNECT,        ['c'] = DAPL_DO_START_CLOSE_TIMER,
        ['g'] = DAPL_DO_START_GRACE_TIMER, ['f'] = DAPL_DO_FINISH,
    };
    for (cell++; *cell; cell++)
        step.actions |= actions[(unsigned char)*cell];
    return step;
}

START_TEST(every_cell_of_a_state_is_as_specified)
{
    const enum dapl_ep_state state = _i;
    for (enum dapl_ep_input input = 0; input < DAPL_EP_INPUTS; input++) {
        ck_assert_msg(grid[input][state], "the grid has no row for %s", dapl_ep_input_name(input));
        const struct dapl_ep_step wanted = decode(grid[input][state], state),
                                  got = dapl_ep_next(state, input);
        ck_assert_msg(got.verdict == wanted.verdict && got.next == wanted.next &&
                          got.actions == wanted.actions && got.cause == wanted.cause,
                      "%s on %s should be \"%s\", but goes to %s with actions %#x",
                      dapl_ep_state_name(state), dapl_ep_input_name(input), grid[input][state],
                      dapl_ep_state_name(got.next), got.actions);
    }
}
END_TEST

/* With no way back either, these make one ESTABLISHED at most and exactly one terminal event. */
START_TEST(a_connection_only_moves_forward_and_ends_through_flushing)
{
    for (enum dapl_ep_state state = DAPL_EP_CONNECTING; state < DAPL_EP_DISCONNECTED; state++) {
        for (enum dapl_ep_input input = 0; input < DAPL_EP_INPUTS; input++) {
            const struct dapl_ep_step step = dapl_ep_next(state, input);
            ck_assert_int_ge(step.next, state);
            ck_assert_int_eq(step.next == DAPL_EP_DISCONNECTED,
                             (step.actions & DAPL_DO_FINISH) != 0);
            ck_assert(step.next != DAPL_EP_DISCONNECTED || state == DAPL_EP_FLUSHING);
            ck_assert_int_eq(step.next == DAPL_EP_FLUSHING && state != DAPL_EP_FLUSHING,
                             step.cause != 0);
        }
        ck_assert_int_eq(dapl_ep_next(state, DAPL_ON_ABRUPT_CLOSE).next, DAPL_EP_FLUSHING);
        ck_assert_int_ge(dapl_ep_next(state, DAPL_ON_TIMEOUT).next, DAPL_EP_FLUSHING);
    }
}
END_TEST

void add_fsm_tests(Suite *suite)
{
    ADD_LOOP(every_cell_of_a_state_is_as_specified, DAPL_EP_STATES);
    ADD(a_connection_only_moves_forward_and_ends_through_flushing);
}
