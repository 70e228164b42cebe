/*
 * What the machine itself can do, for comparison. Each test prints one number.
 *
 *   machine-limits cache-line CPU CPU      us for a store to be seen on the other CPU
 *   machine-limits vm-write CPU CPU        us for an 8-byte process_vm_writev to a spinning process
 *   machine-limits cold-write CPU CPU      the same after 5 ms of computing
 *   machine-limits memcpy CPU CPU          us to copy 1 MiB, again and again, on the first CPU
 */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/programs/common/program.h"

enum { COPY_BYTES = 1 << 20, ROUNDS_PER_LOOK = 256, COLD_ROUNDS = 40 };

static const double WARMUP_S = 0.02, RUN_S = 0.1, COMPUTE_S = 5e-3;

/* One cache line each way, too far apart to be prefetched together. */
static struct lines {
    _Alignas(256) _Atomic uint64_t ping;
    _Alignas(256) _Atomic uint64_t pong;
} * lines;

static _Alignas(256) _Atomic uint64_t private_word;
static pid_t partner;
static char *copy_from, *copy_to;

static void echo(void)
{
    for (uint64_t round = 1;; round++) {
        while (atomic_load_explicit(&lines->ping, memory_order_acquire) != round)
            continue;
        atomic_store_explicit(&lines->pong, round, memory_order_release);
    }
}

static void bounce(uint64_t round)
{
    atomic_store_explicit(&lines->ping, round, memory_order_release);
    while (atomic_load_explicit(&lines->pong, memory_order_acquire) != round)
        continue;
}

static void watch_own_memory(void)
{
    while (private_word != UINT64_MAX)
        continue;
}

static void write_to_partner(uint64_t round)
{
    struct iovec here = {&round, sizeof round}, there = {(void *)&private_word, sizeof round};

    if (process_vm_writev(partner, &here, 1, &there, 1, 0) != sizeof round)
        fail("process_vm_writev: %s", strerror(errno));
}

static void copy(uint64_t round)
{
    copy_from[0] = (char)round;
    memcpy(copy_to, copy_from, COPY_BYTES);
    __asm__ volatile("" : : "r"(copy_to) : "memory"); /* or the compiler may drop the copy */
}

static void start_partner(void (*work)(void), unsigned cpu)
{
    partner = fork();
    if (partner < 0)
        fail("fork: %s", strerror(errno));
    if (partner > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pin_to_cpu(cpu);
    work();
    _exit(0);
}

static inline double us_per_round(void (*step)(uint64_t round), double seconds)
{
    static uint64_t round;
    uint64_t first = round;
    double began = seconds_now(), took;

    do {
        for (int i = 0; i < ROUNDS_PER_LOOK; i++)
            step(++round);
        took = seconds_now() - began;
    } while (took < seconds);
    return took * 1e6 / (round - first);
}

static inline double warm_us_per_round(void (*step)(uint64_t round))
{
    us_per_round(step, WARMUP_S);
    return us_per_round(step, RUN_S);
}

static double cold_us(void (*step)(uint64_t round))
{
    double sum = 0;

    for (int round = 0; round <= COLD_ROUNDS; round++) {
        double began = seconds_now();

        for (double end = began + COMPUTE_S; began < end;)
            began = seconds_now();
        step(round);
        sum += round ? seconds_now() - began : 0;
    }
    return sum * 1e6 / COLD_ROUNDS;
}

int main(int argc, char **argv)
{
    program.name = "machine-limits";
    if (argc != 4)
        fail("usage: machine-limits cache-line|vm-write|cold-write|memcpy CPU CPU");
    unsigned other_cpu = parse_number("a CPU", argv[3], 0, UINT16_MAX);
    pin_to_cpu(other_cpu); /* to fail here, and not in the partner */
    pin_to_cpu(parse_number("a CPU", argv[2], 0, UINT16_MAX));

    if (strcmp(argv[1], "cache-line") == 0) {
        lines =
            mmap(NULL, sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (lines == MAP_FAILED)
            fail("mmap: %s", strerror(errno));
        start_partner(echo, other_cpu);
        printf("%.4f\n", warm_us_per_round(bounce) / 2);
    } else if (strcmp(argv[1], "vm-write") == 0) {
        start_partner(watch_own_memory, other_cpu);
        printf("%.4f\n", warm_us_per_round(write_to_partner));
    } else if (strcmp(argv[1], "cold-write") == 0) {
        start_partner(watch_own_memory, other_cpu);
        printf("%.4f\n", cold_us(write_to_partner));
    } else if (strcmp(argv[1], "memcpy") == 0) {
        copy_from = memset(allocate(1, COPY_BYTES), 1, COPY_BYTES);
        copy_to = allocate(1, COPY_BYTES);
        printf("%.4f\n", warm_us_per_round(copy));
    } else {
        fail("there is no test '%s'", argv[1]);
    }
    if (partner) {
        kill(partner, SIGKILL);
        waitpid(partner, NULL, 0);
    }
    return 0;
}
