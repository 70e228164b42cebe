#include "test/programs/dapltest/plan.h"

_Static_assert(sizeof(struct plan) <= MAX_CONTROL_BYTES, "a plan is one control message");

const char *const transfer_names[] = {"SR", "RW", "RR"};
const char *const target_names[] = {"idle", "spin", "poll"};

static bool within(uint32_t value, uint32_t most)
{
    return value >= 1 && value <= most;
}

static const char *transaction_fault(const struct plan *plan)
{
    static const char unpaired[] = "-f goes on a 'client SR' and on a 'server SR' that follows it";
    bool sends[2] = {false, false};
    int unanswered = 0;

    if (!within(plan->threads, MAX_THREADS) || !within(plan->endpoints, MAX_ENDPOINTS))
        return "the number of threads or endpoints is out of range";
    if (plan->polls && plan->uses_cno)
        return "-P does not go with -Q";
    for (const struct op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        if (op->reaped_late)
            unanswered += op->by_server ? -1 : 1;
        if (unanswered < 0 || (op->reaped_late && op->transfer != TRANSFER_SEND))
            return unpaired;
        sends[op->by_server] |= op->transfer == TRANSFER_SEND;
    }
    if (unanswered > 0)
        return unpaired;
    if (!plan->validates && !(sends[0] && sends[1]))
        return "to keep the sides in step, give -V, or both a 'client SR' and a 'server SR'";
    return NULL;
}

const char *plan_fault(const struct plan *plan)
{
    if (plan->test >= TEST_KINDS || plan->target >= TARGET_KINDS ||
        !within(plan->window, MAX_BURST))
        return "the test is of an unknown kind";
    if (plan->test < TEST_TRANSACTION || plan->test == TEST_CONNECT || plan->test == TEST_FUNCTIONS)
        return NULL;
    if (plan->op_count > MAX_OPS || (plan->op_count == 0 && plan->test != TEST_TRANSACTION))
        return "the test needs an operation";
    for (const struct op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        if (op->by_server > 1 || op->transfer >= TRANSFER_KINDS ||
            !within(op->segments, MAX_SEGMENTS))
            return "an operation is of an unknown kind";
        if (op->segment_size > MAX_TRANSFER / op->segments ||
            (op->segment_size == 0 && plan->test > TEST_PERFORMANCE))
            return "a transfer may be from 1 byte to 1G";
    }
    if ((plan->test == TEST_EAGER &&
         (plan->ops[0].transfer != TRANSFER_WRITE || plan->ops[0].segments > 1)) ||
        (plan->test == TEST_EXCHANGE && plan->ops[0].transfer != TRANSFER_SEND))
        return "the eager test is of RW in one segment, and the exchange test of SR";
    return plan->test == TEST_TRANSACTION ? transaction_fault(plan) : NULL;
}
