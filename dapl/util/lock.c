#include "dapl/util/lock.h"

#include <linux/membarrier.h>
#include <stdlib.h>

#include "dapl/util/futex.h"
#include "dapl/util/priority.h"

enum { SPINS_BEFORE_YIELD = 200, FIRST_RUN = 32, DOUBLINGS_MAX = 9 };

/* Far longer than any processor holds back a store. */
#define STORE_TIME DAPL_MSEC
/* A bias that lasts this long has paid for its revocation many times over. */
#define LONG_BIAS (100 * DAPL_MSEC)

/* A lock may stay biased towards a thread that has ended, so these are reused and never freed. */
struct thread {
    _Alignas(DAPL_CACHE_LINE) dapl_lock_word words[DAPL_DATA_PATH_RANKS];
    struct thread *next;
    atomic_bool in_use;
};

static struct thread *_Atomic threads;
static pthread_key_t thread_key;
static bool can_bias;

/* Shared by threads that have no words of their own yet. No lock is biased towards it. */
static dapl_lock_word no_word;
_Thread_local dapl_lock_word *dapl_lock_words[DAPL_DATA_PATH_RANKS] = {&no_word, &no_word, &no_word,
                                                                       &no_word, &no_word};
static _Thread_local bool declines_bias;

static void return_words(void *argument)
{
    for (int rank = 0; rank < DAPL_DATA_PATH_RANKS; rank++)
        dapl_lock_words[rank] = &no_word;
    ((struct thread *)argument)->in_use = false;
}

/* Registering takes milliseconds once a process has threads, so it comes before we start ours. */
__attribute__((constructor)) static void prepare_for_bias(void)
{
    can_bias = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
               pthread_key_create(&thread_key, return_words) == 0;
}

static struct thread *unused_thread(void)
{
    struct thread *thread = threads;
    while (thread && atomic_exchange(&thread->in_use, true))
        thread = thread->next;
    if (thread || !(thread = aligned_alloc(DAPL_CACHE_LINE, sizeof(*thread))))
        return thread;
    *thread = (struct thread){.in_use = true, .next = threads};
    while (!atomic_compare_exchange_weak(&threads, &thread->next, thread))
        continue;
    return thread;
}

static DAPL_COLD void take_words(void)
{
    struct thread *thread = unused_thread();
    if (!thread)
        return;
    for (int rank = 0; rank < DAPL_DATA_PATH_RANKS; rank++)
        dapl_lock_words[rank] = &thread->words[rank];
    if (pthread_setspecific(thread_key, thread) != 0)
        return_words(thread);
}

void dapl_lock_decline_bias(void)
{
    declines_bias = true;
}

static void back_off(unsigned *spins)
{
    if (++*spins < SPINS_BEFORE_YIELD)
        dapl_cpu_relax();
    else
        dapl_give_way();
}

/* A system call filter may have come since we registered. */
static void fence_every_thread(void)
{
    const int error = errno;
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        for (const uint64_t end = dapl_now() + STORE_TIME; dapl_now() < end;)
            dapl_give_way();
    errno = error;
}

/* Leaves the caller holding the lock, since `taken` has been set all along. */
static void revoke_bias(struct dapl_lock *lock)
{
    const dapl_lock_word *word = atomic_exchange(&lock->bias, NULL);
    /* The other thread may open the short path once more, before it sees that the bias is gone. */
    do {
        lock->short_path = NULL;
        if (word != dapl_lock_words[lock->rank])
            fence_every_thread();
        for (unsigned spins = 0; *word == lock;)
            back_off(&spins);
    } while (lock->short_path || *word == lock);

    if (dapl_now_roughly() - lock->bias_time >= LONG_BIAS)
        lock->short_biases = 0;
    else if (lock->short_biases < DOUBLINGS_MAX)
        lock->short_biases++;
}

static bool try_to_take(struct dapl_lock *lock)
{
    return !atomic_load_explicit(&lock->taken, memory_order_relaxed) &&
           !atomic_exchange_explicit(&lock->taken, lock, memory_order_acquire);
}

static DAPL_COLD void contend(struct dapl_lock *lock)
{
    unsigned vacant = 0;
    if (!atomic_compare_exchange_strong(&lock->wanted, &vacant, 1))
        while (atomic_exchange(&lock->wanted, 2) != 0)
            dapl_futex_wait(&lock->wanted, 2, DAPL_NEVER);

    for (unsigned spins = 0; !try_to_take(lock); back_off(&spins)) {
        if (lock->bias) {
            revoke_bias(lock);
            break;
        }
    }

    if (atomic_exchange(&lock->wanted, 0) == 2)
        dapl_futex_wake(&lock->wanted, 1);
}

static void take_unbiased(struct dapl_lock *lock)
{
    if (atomic_load_explicit(&lock->wanted, memory_order_relaxed) || !try_to_take(lock))
        contend(lock);
    lock->held_through = &lock->taken;
}

static DAPL_COLD void consider_bias(struct dapl_lock *lock, dapl_lock_word *word)
{
    lock->run = 0;
    if (word == &no_word || *word || declines_bias)
        return;
    lock->bias_time = dapl_now_roughly();
    lock->held_through = word;
    *word = lock;
    lock->bias = word;
}

DAPL_NOINLINE void dapl_lock_slowly(struct dapl_lock *lock)
{
    if (unlikely(dapl_lock_words[0] == &no_word) && can_bias)
        take_words();
    dapl_lock_word *word = dapl_lock_words[lock->rank];
    take_unbiased(lock);
    lock->run = lock->last_holder == word ? lock->run + 1 : 0;
    lock->last_holder = word;
    if (lock->run >= FIRST_RUN << lock->short_biases)
        consider_bias(lock, word);
}

void dapl_lock_forget(struct dapl_lock *lock)
{
    dapl_note_locked(lock, lock->rank);
    take_unbiased(lock);
    lock->run = lock->short_biases = 0;
    dapl_unlock(lock);
}
