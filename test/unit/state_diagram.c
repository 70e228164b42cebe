/* Prints the generated part of doc/connections.md from the state table itself. */
#include <stdbool.h>
#include <stdio.h>

#include "dapl/ep/connection/table.h"

static unsigned traits; /* of the machine that is being printed */

static bool same_outcome(struct dapl_ep_step a, struct dapl_ep_step b, bool by_cause)
{
    return a.next == b.next && (!by_cause || a.cause == b.cause);
}

/* Whether no earlier input has the same outcome, so that each is printed once. */
static bool is_first(enum dapl_ep_state state, enum dapl_ep_input input, bool by_cause)
{
    const struct dapl_ep_step step = dapl_ep_next(traits, state, input);
    for (enum dapl_ep_input earlier = 0; earlier < input; earlier++)
        if (same_outcome(dapl_ep_next(traits, state, earlier), step, by_cause))
            return false;
    return step.next != state;
}

static void print_inputs(enum dapl_ep_state state, struct dapl_ep_step step)
{
    const char *separator = "";
    for (enum dapl_ep_input input = 0; input < DAPL_EP_INPUTS; input++) {
        if (same_outcome(dapl_ep_next(traits, state, input), step, true)) {
            printf("%s%s", separator, dapl_ep_input_name(input));
            separator = ", ";
        }
    }
}

static void print_arrow(enum dapl_ep_state state, struct dapl_ep_step step)
{
    printf("    %s --> %s", dapl_ep_state_name(state), dapl_ep_state_name(step.next));
    if (step.next != DAPL_EP_FLUSHING) {
        printf(": ");
        print_inputs(state, step);
    }
    printf("\n");
}

static void print_row(enum dapl_ep_state state, struct dapl_ep_step step)
{
    if (!step.cause && step.next != DAPL_EP_FLUSHING)
        return;
    printf("| %s | ", dapl_ep_state_name(state));
    print_inputs(state, step);
    printf(" | %s | %s |\n", dapl_ep_state_name(step.next),
           step.cause ? dapl_ep_cause_name(step.cause) : "as decided");
}

static void walk(void (*print)(enum dapl_ep_state, struct dapl_ep_step), bool by_cause)
{
    for (enum dapl_ep_state state = 0; state < DAPL_EP_STATES; state++)
        for (enum dapl_ep_input input = 0; input < DAPL_EP_INPUTS; input++)
            if (is_first(state, input, by_cause))
                print(state, dapl_ep_next(traits, state, input));
}

static void print_table(void)
{
    printf("| From | On | To | Terminal event |\n|---|---|---|---|\n");
    walk(print_row, true);
}

int main(void)
{
    traits = DAPL_TRAIT_END_OVERTAKES_ACKS;
    printf("```mermaid\nstateDiagram-v2\n    [*] --> UNCONNECTED\n");
    walk(print_arrow, false);
    printf("```\n\n");
    print_table();
    traits = DAPL_TRAIT_DATAGRAM;
    printf("\nA datagram endpoint:\n\n");
    print_table();
    return 0;
}
