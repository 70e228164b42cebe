/*
 * Copies between the two processes by cross-memory attach, and their revocation.
 *
 * A visitor announces itself, checks its permit, and calls the kernel. The owner withdraws the
 * permit and then waits for the visitor to leave. It must not wait for one that a signal stopped
 * between the check and the call, so the call's iovec lies in shared memory, where the owner can
 * spoil it: after that only a thread that is running, or blocked in the kernel, can be copying.
 */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/shm.h"
#include "dapl/util/cancel.h"

enum { SHARED_MIN = 64 << 10, PAGE = 4096, OFFER_STATES = 4, QUIESCE_SPINS = 2000 };

#define HELPER_PATIENCE (200 * DAPL_USEC)
/* The progress thread stays up this long after an offer, since it wakes too late for the first. */
#define LINGER_TIME (200 * DAPL_USEC)
/* A dead peer's thread id could be reused, but not this soon after we saw it alive. */
#define ALIVE_TIME (20 * DAPL_MSEC)

/* Elsewhere, the stores of one system call may become visible in any order. */
#if defined(__x86_64__) || defined(__i386__)
enum { STORES_KEEP_ORDER = true };
#else
enum { STORES_KEEP_ORDER = false };
#endif

_Static_assert(sizeof(struct iovec) == 2 * sizeof(uintptr_t), "soft_visit holds an iovec");

/*
 * Copies name the peer's progress thread, not its main one. That may have ended, or be running: the
 * two processors then contend for its kernel record, which adds an eighth to a small write.
 */
bool soft_shm_probe(struct soft_link *link, const struct soft_greeting *greeting)
{
    struct soft_shm *shm = soft_shm_of(link);
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (!(greeting->flags & SOFT_GREETS_CMA) ||
        getsockopt(link->watch->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        peer.uid != geteuid() || peer.pid <= 0 || (uint32_t)peer.pid != greeting->pid ||
        tgkill(peer.pid, (pid_t)greeting->thread, 0) != 0) /* only asks whose thread it is */
        return false;
    shm->peer = peer.pid;
    shm->peer_thread = (pid_t)greeting->thread;

    uint64_t nonce;
    const struct iovec local = {&nonce, sizeof(nonce)};
    const struct iovec remote = {soft_pointer(greeting->mapping), sizeof(nonce)};
    return process_vm_readv(shm->peer_thread, &local, 1, &remote, 1, 0) == sizeof(nonce) &&
           nonce == shm->shared->nonce;
}

void soft_shm_allow_cma(struct soft_link *link)
{
    soft_shm_of(link)->cma = true;
}

void soft_cma_grant(struct soft_shm *shm, const struct soft_region *region, uint32_t key)
{
    struct soft_grant *grant = &shm->mine->grants[key % SOFT_GRANTS];
    if (!shm->cma || (uint32_t)soft_load(&grant->permit) == key)
        return;
    soft_store(&grant->permit, 0);
    soft_release(&grant->start, region->start);
    soft_release(&grant->length, region->length);
    soft_release(&grant->rights, region->rights);
    soft_release(&grant->permit, (uint64_t)++shm->serial << 32 | key);
}

static bool has_hung_up(const struct soft_shm *shm)
{
    DAPL_HOLD_OFF_CANCEL();
    struct pollfd socket = {.fd = shm->link.watch->fd, .events = POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

static bool is_alive(struct soft_shm *shm)
{
    const uint64_t now = dapl_now_roughly();
    if (now < shm->alive_until)
        return true;
    if (has_hung_up(shm))
        return false;
    shm->alive_until = now + ALIVE_TIME;
    return true;
}

static _Thread_local pid_t own_thread_id;

static void forget_thread_id(void)
{
    own_thread_id = 0;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_thread_id);
}

/* The kernel copies each local piece by itself, so a piece of its own puts the last byte last. */
static bool visit(struct soft_shm *shm, const struct soft_copy *copy, uint32_t offset,
                  uint32_t length, bool last_apart)
{
    struct soft_visit *visit = &shm->mine->visit;
    char *start = (char *)copy->local + offset;
    const struct iovec local[] = {{start, length - last_apart}, {start + length - 1, 1}};
    if (!own_thread_id)
        own_thread_id = gettid();

    for (;;) {
        soft_store(&visit->address, copy->remote + offset);
        soft_store(&visit->length, length);
        atomic_exchange(&visit->visitor, (uint64_t)++shm->serial << 32 | (uint32_t)own_thread_id);
        const bool allowed = atomic_load(copy->permit) == copy->expected && is_alive(shm);
        const long count =
            allowed
                ? syscall(copy->to_peer ? SYS_process_vm_writev : SYS_process_vm_readv,
                          (long)shm->peer_thread, local, 1L + last_apart, &visit->address, 1L, 0L)
                : -1;
        soft_release(&visit->visitor, 0);
        /* It may have been spoilt for the sake of some other permit. */
        if (!allowed || count >= 0 || soft_load(&visit->length) == length)
            return count == (long)length;
    }
}

static bool may_be_copying(const struct soft_shm *shm, uint32_t thread)
{
    DAPL_HOLD_OFF_CANCEL();
    char text[128];
    snprintf(text, sizeof(text), "/proc/%d/task/%u/stat", (int)shm->peer, thread);
    const int fd = open(text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    if (fd >= 0)
        close(fd);
    text[DAPL_MAX(size, 0)] = '\0';
    const char *name_end = strrchr(text, ')');
    if (!name_end || !name_end[1])
        return !has_hung_up(shm);
    return name_end[2] == 'R' || name_end[2] == 'D';
}

void soft_cma_quiesce(struct soft_shm *shm)
{
    struct soft_visit *visit = &shm->theirs->visit;
    const uint64_t visitor = atomic_load(&visit->visitor);
    if (!visitor)
        return;
    for (int spins = 0; spins < QUIESCE_SPINS; spins++) {
        if (soft_acquire(&visit->visitor) != visitor)
            return;
        dapl_cpu_relax();
    }
    atomic_store(&visit->length, UINTPTR_MAX); /* a negative length: the call fails as a whole */
    while (soft_acquire(&visit->visitor) == visitor && may_be_copying(shm, (uint32_t)visitor))
        sched_yield();
}

static uint64_t offer_half(struct soft_shm *shm, const struct soft_copy *copy, uint32_t offset,
                           uint32_t length)
{
    struct soft_offer *offer = &shm->mine->offer;
    const uint64_t serial = (uint64_t)++shm->serial * OFFER_STATES;
    soft_release(&offer->helper_address, copy->remote + offset);
    soft_release(&offer->driver_address, (uintptr_t)copy->local + offset);
    soft_release(&offer->length, length);
    soft_release(&offer->helper_key, copy->remote_key);
    soft_release(&offer->to_driver, !copy->to_peer);
    soft_release(&offer->cpu, sched_getcpu());
    atomic_store(&offer->state, serial + SOFT_OFFERED_HALF);
    soft_shm_ring(shm);
    return serial;
}

/* Whether the peer made its half. Either way it has stopped. */
static bool close_offer(struct soft_shm *shm, uint64_t serial)
{
    _Atomic uint64_t *state = &shm->mine->offer.state;
    uint64_t seen = serial + SOFT_OFFERED_HALF;
    if (atomic_compare_exchange_strong(state, &seen, serial + SOFT_NO_OFFER))
        return false;
    const uint64_t deadline = dapl_now() + HELPER_PATIENCE;
    while (seen == serial + SOFT_HALF_TAKEN && dapl_now() < deadline) {
        dapl_cpu_relax();
        seen = soft_acquire(state);
    }
    if (seen == serial + SOFT_HALF_TAKEN) {
        atomic_store(state, serial + SOFT_NO_OFFER);
        soft_cma_quiesce(shm);
    }
    return seen == serial + SOFT_HALF_DONE;
}

bool soft_cma_copy(struct soft_shm *shm, const struct soft_copy *copy, bool in_order)
{
    const uint32_t body = copy->length - in_order;
    if (copy->length >= SHARED_MIN) {
        const uint32_t half = (body / 2 + PAGE / 2) & -PAGE;
        const uint64_t serial = offer_half(shm, copy, half, body - half);
        const bool copied = visit(shm, copy, 0, half, false);
        const bool helped = close_offer(shm, serial);
        if (!copied || (!helped && !visit(shm, copy, half, body - half, false)))
            return false;
    } else if (STORES_KEEP_ORDER || !in_order) {
        return visit(shm, copy, 0, copy->length, in_order);
    } else if (body && !visit(shm, copy, 0, body, false)) {
        return false;
    }
    return !in_order || visit(shm, copy, body, 1, false);
}

static void make_half(struct dapl_qp *qp, uint64_t offered)
{
    struct soft_offer *offer = &qp->shm->theirs->offer;
    const uint64_t serial = offered - SOFT_OFFERED_HALF,
                   address = soft_acquire(&offer->helper_address);
    const struct soft_copy copy = {.local = soft_pointer(address),
                                   .remote = soft_acquire(&offer->driver_address),
                                   .length = soft_acquire(&offer->length),
                                   .to_peer = soft_acquire(&offer->to_driver),
                                   .permit = &offer->state,
                                   .expected = serial + SOFT_HALF_TAKEN};
    const uint32_t rights = copy.to_peer
                                ? DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG
                                : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
    if (!soft_key_find(&qp->keys, soft_acquire(&offer->helper_key), address, copy.length, rights) ||
        !atomic_compare_exchange_strong(&offer->state, &offered, copy.expected))
        return;
    const bool made = visit(qp->shm, &copy, 0, copy.length, false);
    uint64_t taken = copy.expected;
    atomic_compare_exchange_strong(&offer->state, &taken,
                                   serial + (made ? SOFT_HALF_DONE : SOFT_NO_OFFER));
}

bool soft_cma_has_offer(const struct soft_shm *shm)
{
    return soft_load(&shm->theirs->offer.state) / OFFER_STATES != shm->offer_seen;
}

void soft_cma_help(struct dapl_qp *qp)
{
    struct soft_shm *shm = qp->shm;
    const struct soft_offer *offer = &shm->theirs->offer;
    const uint64_t state = soft_acquire(&offer->state);
    if (state / OFFER_STATES != shm->offer_seen) {
        shm->offer_seen = state / OFFER_STATES;
        soft_bump(&qp->traffic);
        /* On the driver's own processor we would only be in its way. */
        const bool can_help = soft_load(&offer->cpu) != (uint32_t)sched_getcpu();
        if (can_help && state % OFFER_STATES == SOFT_OFFERED_HALF)
            make_half(qp, state);
        if (can_help && qp->armed) {
            shm->linger_until = dapl_now() + LINGER_TIME;
            soft_store(&shm->mine->armed, 0);
        }
    }
    if (likely(!shm->linger_until))
        return;
    qp->unfinished = true;
    if (!qp->armed || dapl_now() >= shm->linger_until) {
        shm->linger_until = 0;
        shm->link.ops->arm(qp);
    }
}
