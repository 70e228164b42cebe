#define KIT_SOURCE
#include "test/kit/process.h"
#include "test/kit/log_file.h"

#include <dirent.h>
#include <malloc.h>
#include <time.h>
#include <unistd.h>

#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
#define SANITIZED
#include <sanitizer/common_interface_defs.h>
/* gcc has the function but not its header. */
size_t __sanitizer_get_current_allocated_bytes(void);
#endif

static void *wait_once(void *argument)
{
    struct waiter *waiter = argument;
    waiter->triggered = waiter;
    waiter->id = gettid();
    waiter->result = waiter->threshold
                         ? dat_evd_wait(waiter->handle, DAT_TIMEOUT_INFINITE, waiter->threshold,
                                        &waiter->event, &waiter->more)
                         : dat_cno_wait(waiter->handle, DAT_TIMEOUT_INFINITE, &waiter->triggered);
    waiter->done = true;
    return NULL;
}

static bool is_asleep(pid_t thread)
{
    char path[64], state = '?';
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    bool asleep = fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && state == 'S';
    fclose(file);
    return asleep;
}

static struct waiter *waiter_start(DAT_HANDLE handle, DAT_COUNT threshold)
{
    struct waiter *waiter = kit_allocate(sizeof *waiter);
    waiter->handle = handle;
    waiter->threshold = threshold;
    CHECK(pthread_create(&waiter->thread, NULL, wait_once, waiter) == 0);

    /* Seen asleep several times running, it is not merely waiting for a lock. */
    int seen = 0;
    AWAIT(waiter->done || (seen = waiter->id && is_asleep(waiter->id) ? seen + 1 : 0) == 4);
    if (waiter->done)
        FAIL("the wait ended at once, with %s", return_name(waiter->result));
    return waiter;
}

struct waiter *wait_on_evd(DAT_EVD_HANDLE evd, DAT_COUNT threshold)
{
    return waiter_start(evd, threshold);
}

struct waiter *wait_on_cno(DAT_CNO_HANDLE cno)
{
    return waiter_start(cno, 0);
}

void expect_still_waiting(struct waiter *waiter)
{
    usleep(2 * MOMENT);
    if (waiter->done)
        FAIL("the waiter was woken, with %s", return_name(waiter->result));
}

DAT_RETURN waiter_result(struct waiter *waiter)
{
    AWAIT(waiter->done);
    CHECK(pthread_join(waiter->thread, NULL) == 0);
    return waiter->result;
}

struct worker {
    pthread_t thread;
    void (*work)(void *shared, int index);
    void *shared;
    int index;
    pthread_barrier_t *start;
};

static void *worker_run(void *argument)
{
    struct worker *worker = argument;
    pthread_barrier_wait(worker->start);
    worker->work(worker->shared, worker->index);
    return NULL;
}

void in_parallel(int count, void (*work)(void *shared, int index), void *shared)
{
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    struct worker *workers = kit_allocate(count * sizeof *workers);
    for (int i = 0; i < count; i++) {
        workers[i] = (struct worker){.work = work, .shared = shared, .index = i, .start = &start};
        CHECK(pthread_create(&workers[i].thread, NULL, worker_run, &workers[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
    pthread_barrier_destroy(&start);
}

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    CHECK(directory);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

static int count_mapped_files(void)
{
    FILE *file = fopen("/proc/self/maps", "r");
    CHECK(file);
    int count = 0;
    for (char line[4096]; fgets(line, sizeof line, file);)
        count += strchr(line, '/') || strstr(line, "anon_inode");
    fclose(file);
    return count;
}

static long heap_in_use(void)
{
#ifdef SANITIZED
    return __sanitizer_get_current_allocated_bytes();
#elif __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
#else
    struct mallinfo heap = mallinfo();
    return heap.uordblks + heap.hblkhd;
#endif
}

struct usage usage_now(void)
{
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    return (struct usage){
        .descriptors = count_entries("/proc/self/fd"),
        .threads = count_entries("/proc/self/task"),
        .mappings = count_mapped_files(),
        .heap = heap_in_use(),
        .resident = pages * sysconf(_SC_PAGESIZE),
        .cpu = cpu.tv_sec + 1e-9 * cpu.tv_nsec,
    };
}

void expect_released(struct usage before)
{
    /* The kernel lists a thread for a moment after it has been joined. */
    AWAIT(usage_now().threads <= before.threads);
    EQUAL(usage_now().descriptors, before.descriptors);
}

static int captured = -1, saved_output, saved_error;

static void send_sanitizer_reports_to(int fd)
{
#ifdef SANITIZED
    __sanitizer_set_report_fd((void *)(intptr_t)fd);
#endif
    (void)fd;
}

void capture_begin(void)
{
    fflush(NULL);
    captured = log_file_make();
    saved_output = dup(STDOUT_FILENO);
    saved_error = dup(STDERR_FILENO);
    send_sanitizer_reports_to(saved_error);
    CHECK(dup2(captured, STDOUT_FILENO) >= 0 && dup2(captured, STDERR_FILENO) >= 0);
}

char *capture_end(void)
{
    int file = captured;
    captured = -1;
    fflush(NULL);
    CHECK(dup2(saved_output, STDOUT_FILENO) >= 0 && dup2(saved_error, STDERR_FILENO) >= 0);
    send_sanitizer_reports_to(STDERR_FILENO);
    off_t size = lseek(file, 0, SEEK_END);
    char *text = kit_allocate(size + 1);
    CHECK(pread(file, text, size, 0) == size);
    close(file);
    close(saved_output);
    close(saved_error);
    return text;
}

void capture_abandon(void)
{
    if (captured >= 0)
        fputs(capture_end(), stderr);
}
