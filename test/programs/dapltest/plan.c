#include "test/programs/dapltest/plan.h"

_Static_assert(sizeof(struct plan) <= MAX_CONTROL_BYTES, "a plan is one control message");

const char *const transfer_names[] = {"SR", "RW", "RR"};
const char *const target_names[] = {"idle", "spin", "poll"};

static bool within(uint32_t value, uint32_t most)
{
    return value >= 1 && value <= most;
}

static bool is_late_send(const struct plan *plan, uint32_t index, bool by_server)
{
    return index < plan->op_count && plan->ops[index].reaped_late &&
           plan->ops[index].by_server == by_server;
}

static const char *transaction_fault(const struct plan *plan)
{
    bool sends[2] = {false, false};

    if (!within(plan->threads, MAX_THREADS) || !within(plan->endpoints, MAX_ENDPOINTS))
        return "the number of threads or endpoints is out of range";
    if (plan->polls && plan->uses_cno)
        return "-P does not go with -Q";
    for (uint32_t i = 0; i < plan->op_count; i++) {
        const struct op *op = &plan->ops[i];
        bool paired =
            op->by_server ? is_late_send(plan, i - 1, false) : is_late_send(plan, i + 1, true);

        if (op->reaped_late && (op->transfer != TRANSFER_SEND || !paired))
            return "-f goes on a 'client SR' and on the 'server SR' that follows it";
        sends[op->by_server] |= op->transfer == TRANSFER_SEND;
    }
    if (!plan->validates && !(sends[0] && sends[1]))
        return "to keep the sides in step, give -V, or both a 'client SR' and a 'server SR'";
    return NULL;
}

const char *plan_fault(const struct plan *plan)
{
    if (plan->test >= TEST_KINDS || plan->target >= TARGET_KINDS ||
        !within(plan->window, MAX_BURST))
        return "the test is of an unknown kind";
    if (plan->test < TEST_TRANSACTION || plan->test == TEST_CONNECT)
        return NULL;
    if (!within(plan->op_count, MAX_OPS))
        return "the test needs an operation";
    for (const struct op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        if (op->by_server > 1 || op->transfer >= TRANSFER_KINDS ||
            !within(op->segments, MAX_SEGMENTS))
            return "an operation is of an unknown kind";
        if (!within(op->segment_size, MAX_TRANSFER / op->segments))
            return "a transfer may be from 1 byte to 1G";
    }
    return plan->test == TEST_TRANSACTION ? transaction_fault(plan) : NULL;
}
