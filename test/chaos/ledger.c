#include "test/chaos/chaos.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

struct ledger *ledger;

uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static size_t random_size(uint64_t *random)
{
    static const size_t limits[] = {8, 64, 64, 256, 256, 2000, 9000, 9000};
    size_t limit = random_next(random) % 64 ? limits[random_next(random) % COUNT(limits)] : LARGEST;
    return 1 + random_next(random) % limit;
}

static bool uses_srq(uint64_t connection, enum side side)
{
    return ledger->has_srq && (connection / 3 + side) % 4 == 0;
}

static struct script transfers_for(uint64_t connection, enum side side, uint64_t *random)
{
    *random = (ledger->seed << 40) ^ (2 * connection + side);
    *random = random_next(random);
    struct script script = {.count = random_next(random) % (OPERATIONS + 1),
                            .uses_srq = uses_srq(connection, side)};
    for (struct step *step = script.steps; step < script.steps + script.count; step++) {
        static const enum operation operations[] = {SEND, SEND, WRITE, READ};
        step->operation = operations[random_next(random) % COUNT(operations)];
        const bool may_bind =
            !ledger->repeats_binds || step == script.steps || step[-1].operation > READ;
        if (ledger->has_windows && may_bind && random_next(random) % 5 == 0)
            step->operation = random_next(random) % 2 ? BIND_FOR_ZONE : BIND_FOR_ENDPOINT;
        step->size = random_size(random);
        if (step->operation == SEND && ledger->loses_half_filled_buffers &&
            uses_srq(connection, !side))
            step->size = 1 + step->size % SLOT;
        step->suppressed = step + 1 < script.steps + script.count && random_next(random) % 3 == 0;
        step->seed = random_next(random);
        script.sends += step->operation == SEND;
    }
    return script;
}

struct script script_for(uint64_t connection, enum side side)
{
    static const enum ending endings[] = {CLOSE_GRACEFULLY, CLOSE_GRACEFULLY, CLOSE_ABRUPTLY,
                                          FREE_ENDPOINT};
    uint64_t random;
    int receives = transfers_for(connection, !side, &random).sends;
    struct script script = transfers_for(connection, side, &random);

    /* The client closes, or the server, or both. */
    script.ending =
        connection % 3 == side ? WAIT_FOR_PEER : endings[random_next(&random) % COUNT(endings)];
    if (side == SERVER && random_next(&random) % 32 == 0)
        script.ending = REJECT;
    int events = 1 + receives;
    for (int i = 0; i < script.count; i++)
        events += !script.steps[i].suppressed;
    script.ends_after = random_next(&random) % 12 ? 1 + random_next(&random) % events : 0;
    script.early_receives = random_next(&random) % (receives + 1);
    if (ledger->is_iwarp)
        script.early_receives = receives;
    script.timeout = random_next(&random) % 32 ? 5000000 : 1 + random_next(&random) % 3000;
    script.recycles = random_next(&random) % 2;
    return script;
}

void ledger_create(uint64_t lifetimes, uint64_t seed)
{
    uint64_t capacity = 20 * lifetimes + 10000;
    ledger = mmap(NULL, sizeof *ledger + capacity * sizeof(struct entry), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(ledger != MAP_FAILED);
    ledger->capacity = capacity;
    ledger->seed = seed;
}

uint64_t ledger_open_entry(void)
{
    uint64_t connection = ledger->attempts++;
    if (connection >= ledger->capacity)
        FAIL("hardly any attempt to connect succeeds");
    return connection;
}

void ledger_note_request(uint64_t connection)
{
    CHECK(connection < ledger->attempts);
    if (atomic_exchange(&ledger->entries[connection].acceptor, getpid()) == getpid())
        FAIL("connection %" PRIu64 " was requested twice", connection);
}

static void compare(uint64_t connection, enum side side)
{
    const struct account *mine = &ledger->entries[connection].accounts[side];
    const struct account *theirs = &ledger->entries[connection].accounts[!side];
    const char *who = side == CLIENT ? "client" : "server";
    struct script script = script_for(connection, side);
    /* On iWARP a success shows arrival only in a read, of everything before it. */
    int proven = mine->succeeded;
    while (ledger->is_iwarp && proven > 0 && script.steps[proven - 1].operation != READ)
        proven--;
    if (mine->was_graceful && mine->event == DISCONNECTED && theirs->established &&
        !theirs->closed_itself && !ledger->faults_are_injected)
        proven = mine->succeeded;
    for (int i = 0; i < proven; i++)
        if (script.steps[i].operation <= WRITE && !(theirs->arrived & 1 << i))
            FAIL("connection %" PRIu64 ": the %s's %s %d completed, but did not arrive", connection,
                 who, script.steps[i].operation == SEND ? "send" : "write", i);

    if (mine->event == DAT_CONNECTION_EVENT_PEER_REJECTED &&
        script_for(connection, !side).ending != REJECT)
        FAIL("connection %" PRIu64 ": the %s saw a reject that nobody made", connection, who);

    /* Both lived to file their accounts, so neither was killed. */
    if (ledger->faults_are_injected || !mine->established || !theirs->established)
        return;
    if (mine->event && mine->event != DISCONNECTED)
        FAIL("connection %" PRIu64 ": the %s saw %s, though it was closed on purpose", connection,
             who, event_name(mine->event));
    if (mine->was_graceful && !theirs->closed_itself && mine->succeeded != mine->posted)
        FAIL("connection %" PRIu64 ": the %s's graceful close finished %d requests of %d",
             connection, who, mine->succeeded, mine->posted);
    if (!mine->closed_itself && !theirs->closed_itself)
        FAIL("connection %" PRIu64 " ended, though neither side closed it", connection);
}

void ledger_file(uint64_t connection, enum side side, struct account account)
{
    struct entry *entry = &ledger->entries[connection];
    entry->accounts[side] = account;
    ledger->endings[account.event ? account.event - ESTABLISHED : 0]++;
    if (side == CLIENT && account.established)
        ledger->lifetimes++;
    if (atomic_fetch_or(&entry->filed, 1u << side) != 1u << !side)
        return;
    compare(connection, CLIENT);
    compare(connection, SERVER);
    ledger->compared++;
}
