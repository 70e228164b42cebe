/*
 * A thread announces its access, checks its permit, and calls the kernel. The owner withdraws the
 * permit and then waits for the access to end. It must not wait for a thread that was stopped
 * between the check and the call, so the call's iovec lies in shared memory, where the owner can
 * spoil it: after that only a thread that is running, or blocked in the kernel, can be copying.
 * The same holds for a store through a view, which such a thread gives up: see guarded_copy.h.
 */
#include "dapl/soft/link/cross_memory.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/util/cancel.h"
#include "dapl/util/priority.h"

enum { PAGE = 4096, OFFER_STATES = 4, SPINS_BEFORE_SPOILING = 2000 };
enum { SHARES = 256, LEAN_MAX = 48 };

#define HELPER_PATIENCE (200 * DAPL_USEC)
/* A dead peer's thread id could be reused, but not this soon after we saw it alive. */
#define ALIVE_TIME (250 * DAPL_MSEC)

/* Elsewhere, the stores of one system call may become visible in any order. */
#if defined(__x86_64__) || defined(__i386__)
enum { STORES_KEEP_ORDER = true };
#else
enum { STORES_KEEP_ORDER = false };
#endif

_Static_assert(sizeof(struct iovec) == 2 * sizeof(uintptr_t), "soft_access holds an iovec");

/*
 * Copies name the peer's progress thread, not its main one. That may have ended, or be running: the
 * two processors then contend for its kernel record, which adds an eighth to a small write.
 */
bool soft_cross_probe(struct soft_shm *shm, const struct soft_greeting *greeting)
{
    if (!(greeting->flags & SOFT_GREETS_CROSS_MEMORY) || !shm->is_same_user || shm->peer <= 0 ||
        (uint32_t)shm->peer != greeting->pid ||
        tgkill(shm->peer, (pid_t)greeting->thread, 0) != 0) /* only asks whose thread it is */
        return false;
    shm->peer_thread = (pid_t)greeting->thread;

    uint64_t nonce;
    const struct iovec local = {&nonce, sizeof(nonce)};
    const struct iovec remote = {soft_pointer(greeting->mapping), sizeof(nonce)};
    return process_vm_readv(shm->peer_thread, &local, 1, &remote, 1, 0) == sizeof(nonce) &&
           nonce == shm->shared->nonce;
}

void soft_cross_start(struct soft_shm *shm, bool both_can)
{
    shm->has_cross_memory = both_can;
    shm->process = getpid();
    if (!both_can)
        shm->peer_thread = 0;
}

static bool has_hung_up(const struct soft_shm *shm)
{
    DAPL_HOLD_OFF_CANCEL();
    struct pollfd socket = {.fd = shm->link.fd, .events = POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

/* `text` is empty if the file cannot be read. */
static void read_thread_file(pid_t process, uint32_t thread, const char *name, char text[128])
{
    DAPL_HOLD_OFF_CANCEL();
    snprintf(text, 128, "/proc/%d/task/%u/%s", (int)process, thread, name);
    const int fd = open(text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = fd < 0 ? -1 : read(fd, text, 127);
    if (fd >= 0)
        close(fd);
    text[DAPL_MAX(size, 0)] = '\0';
}

static bool may_be_copying(const struct soft_shm *shm, uint32_t thread)
{
    char text[128];
    read_thread_file(shm->peer, thread, "stat", text);
    const char *name_end = strrchr(text, ')');
    if (!name_end || !name_end[1])
        return !has_hung_up(shm);
    if (name_end[2] != 'D')
        return name_end[2] == 'R';
    /* The first cgroup freezer shows its threads as blocked, but never freezes one in a copy. */
    read_thread_file(shm->peer, thread, "wchan", text);
    return !strstr(text, "refrigerator");
}

/* Returns once no copy of the peer's can use a permit that we have withdrawn. */
static void await_access(struct soft_shm *shm)
{
    struct soft_access *access = &shm->theirs->access;
    const uint64_t thread = atomic_load(&access->thread);
    if (!thread)
        return;
    for (int spins = 0; spins < SPINS_BEFORE_SPOILING; spins++) {
        if (soft_acquire(&access->thread) != thread)
            return;
        dapl_cpu_relax();
    }
    atomic_store(&access->length, UINTPTR_MAX); /* a negative length: the call fails as a whole */
    while (soft_acquire(&access->thread) == thread && may_be_copying(shm, (uint32_t)thread))
        dapl_give_way();
}

void soft_cross_grant(struct soft_shm *shm, uint32_t key, uint64_t start, uint64_t length,
                      uint32_t rights, const struct soft_backing *backing)
{
    struct soft_grant *grant = &shm->mine->grants[key % SOFT_GRANTS];
    if (!shm->has_cross_memory || (uint32_t)soft_load(&grant->permit) == key)
        return;
    soft_store(&grant->permit, 0);
    soft_release(&grant->start, start);
    soft_release(&grant->length, length);
    soft_release(&grant->rights, rights);
    soft_release(&grant->file, backing ? backing->fd : -1);
    if (backing) {
        soft_release(&grant->device, backing->device);
        soft_release(&grant->inode, backing->inode);
        soft_release(&grant->file_offset, backing->offset);
    }
    soft_release(&grant->permit, (uint64_t)++shm->serial << 32 | key);
}

void soft_cross_revoke(struct soft_shm *shm, uint32_t key)
{
    if (!shm->has_cross_memory)
        return;
    _Atomic uint64_t *permit = &shm->mine->grants[key % SOFT_GRANTS].permit;
    if ((uint32_t)soft_load(permit) == key)
        soft_store(permit, 0);
    soft_fence();
    await_access(shm);
}

void soft_cross_revoke_all(struct soft_shm *shm)
{
    if (!shm->has_cross_memory)
        return;
    shm->has_cross_memory = false;
    for (int i = 0; i < SOFT_GRANTS; i++)
        soft_store(&shm->mine->grants[i].permit, 0);
    soft_fence();
    await_access(shm);
}

/* The fields may be torn, but then the permit has changed, and the copy checks that again. */
bool soft_cross_find_grant(const struct soft_shm *shm, struct soft_cross_copy *copy,
                           uint32_t rights)
{
    const struct soft_grant *grant = &shm->theirs->grants[copy->key % SOFT_GRANTS];
    copy->permit = &grant->permit;
    copy->expected = soft_acquire(&grant->permit);
    const uint64_t offset = copy->remote - soft_acquire(&grant->start);
    const uint64_t length = soft_acquire(&grant->length);
    return copy->key && (uint32_t)copy->expected == copy->key &&
           (soft_acquire(&grant->rights) & rights) && offset <= length &&
           copy->length <= length - offset;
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

_Thread_local struct soft_identity soft_identity;

DAPL_COLD void soft_learn_identity(const struct soft_shm *shm)
{
    soft_identity = (struct soft_identity){shm->process, gettid()};
}

/* The kernel copies each local piece by itself, so a piece of its own puts the last byte last. */
static bool copy_part(struct soft_shm *shm, const struct soft_cross_copy *copy, uint32_t offset,
                      uint32_t length, bool last_apart)
{
    struct soft_access *access = &shm->mine->access;
    char *start = (char *)copy->local + offset;
    const struct iovec local[] = {{start, length - last_apart}, {start + length - 1, 1}};

    for (;;) {
        soft_store(&access->address, copy->remote + offset);
        soft_store(&access->length, length);
        soft_cross_begin_access(shm);
        const bool allowed = atomic_load(copy->permit) == copy->expected && is_alive(shm);
        const long count =
            allowed
                ? syscall(copy->to_peer ? SYS_process_vm_writev : SYS_process_vm_readv,
                          (long)shm->peer_thread, local, 1L + last_apart, &access->address, 1L, 0L)
                : -1;
        soft_cross_end_access(shm);
        /* It may have been spoilt for the sake of some other permit. */
        if (!allowed || count >= 0 || soft_load(&access->length) == length)
            return count == (long)length;
    }
}

static uint64_t open_offer(struct soft_shm *shm, const struct soft_cross_copy *copy,
                           uint32_t offset, uint32_t length)
{
    struct soft_offer *offer = &shm->mine->offer;
    const uint64_t serial = (uint64_t)++shm->serial * OFFER_STATES;
    soft_release(&offer->helper_address, copy->remote + offset);
    soft_release(&offer->initiator_address, (uintptr_t)copy->local + offset);
    soft_release(&offer->length, length);
    soft_release(&offer->helper_key, copy->key);
    soft_release(&offer->to_initiator, !copy->to_peer);
    soft_release(&offer->cpu, sched_getcpu());
    soft_release(&offer->state, serial + SOFT_OFFER_OPEN);
    struct soft_claim claim;
    if (soft_shm_claim(shm, SOFT_FULL_FORM,
                       &(struct soft_frame){.type = SOFT_HELP, .ack = shm->ack_put}, &claim))
        soft_publish(&claim);
    soft_shm_notify(shm, SOFT_WAKE_FOR_WORK);
    return serial;
}

/* Whether the peer made its half. Either way it has stopped. */
static bool close_offer(struct soft_shm *shm, uint64_t serial)
{
    _Atomic uint64_t *state = &shm->mine->offer.state;
    uint64_t seen = serial + SOFT_OFFER_OPEN;
    if (atomic_compare_exchange_strong(state, &seen, serial + SOFT_NO_OFFER))
        return false;
    /* Whoever had to wait makes a little more of the next one. */
    if (seen == serial + SOFT_OFFER_TAKEN ? shm->lean < LEAN_MAX : shm->lean > -LEAN_MAX)
        shm->lean += seen == serial + SOFT_OFFER_TAKEN ? 1 : -1;
    const uint64_t deadline = dapl_now() + HELPER_PATIENCE;
    while (seen == serial + SOFT_OFFER_TAKEN && dapl_now() < deadline) {
        dapl_cpu_relax();
        seen = soft_acquire(state);
    }
    if (seen == serial + SOFT_OFFER_TAKEN) {
        seen = atomic_exchange(state, serial + SOFT_NO_OFFER);
        await_access(shm);
    }
    return seen == serial + SOFT_OFFER_DONE;
}

bool soft_cross_copy(struct soft_shm *shm, const struct soft_cross_copy *copy, bool in_order)
{
    const uint32_t body = copy->length - in_order;
    /* Offers to a peer that is stopped must not fill the ring. */
    if (copy->length >= SOFT_OFFERED_MIN && soft_shm_has_slots(shm, SOFT_SLOTS / 4)) {
        const uint32_t half = (body / SHARES * (SHARES / 2 + shm->lean) + PAGE / 2) & -PAGE;
        const uint64_t serial = open_offer(shm, copy, half, body - half);
        const bool copied = copy_part(shm, copy, 0, half, false);
        const bool helped = close_offer(shm, serial);
        if (!copied || (!helped && !copy_part(shm, copy, half, body - half, false)))
            return false;
    } else if (STORES_KEEP_ORDER || !in_order) {
        return copy_part(shm, copy, 0, copy->length, in_order);
    } else if (body && !copy_part(shm, copy, 0, body, false)) {
        return false;
    }
    return !in_order || copy_part(shm, copy, body, 1, false);
}

bool soft_cross_find_offer(const struct soft_shm *shm, struct soft_cross_copy *copy)
{
    const struct soft_offer *offer = &shm->theirs->offer;
    const uint64_t state = soft_acquire(&offer->state);
    *copy = (struct soft_cross_copy){.local = soft_pointer(soft_acquire(&offer->helper_address)),
                                     .remote = soft_acquire(&offer->initiator_address),
                                     .length = soft_acquire(&offer->length),
                                     .key = soft_acquire(&offer->helper_key),
                                     .to_peer = soft_acquire(&offer->to_initiator),
                                     .permit = &offer->state,
                                     .expected = state - state % OFFER_STATES + SOFT_OFFER_TAKEN};
    /* On the initiator's own processor we would only be in its way. */
    return shm->has_cross_memory && soft_load(&offer->cpu) != (uint32_t)sched_getcpu();
}

bool soft_cross_help(struct soft_shm *shm, const struct soft_cross_copy *copy)
{
    _Atomic uint64_t *state = &shm->theirs->offer.state;
    const uint64_t serial = copy->expected - SOFT_OFFER_TAKEN;
    if (!atomic_compare_exchange_strong(state, &(uint64_t){serial + SOFT_OFFER_OPEN},
                                        copy->expected))
        return false;
    const bool made = copy_part(shm, copy, 0, copy->length, false);
    atomic_compare_exchange_strong(state, &(uint64_t){copy->expected},
                                   serial + (made ? SOFT_OFFER_DONE : SOFT_NO_OFFER));
    return made;
}
