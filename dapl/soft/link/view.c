#include "dapl/soft/link/view.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dapl/util/cancel.h"
#include "dapl/util/inject.h"

enum { WRITES_BEFORE_MAPPING = 16 }; /* which cost about as much as mapping does */

static size_t place_in_page(uint64_t offset)
{
    return offset % (uint64_t)sysconf(_SC_PAGESIZE);
}

static void drop(struct soft_view *view)
{
    const size_t lead = place_in_page((uintptr_t)view->bytes);
    if (view->length)
        munmap(view->bytes - lead, lead + view->length);
    *view = (struct soft_view){0};
}

/* The peer may have closed the descriptor since, and this /proc may be another namespace's. */
static int open_peers_file(const struct soft_shm *shm, const struct soft_grant *grant)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)shm->peer_thread,
             (int)soft_acquire(&grant->file));
    const int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return -1;
    struct stat file;
    const bool is_right = fstat(handle, &file) == 0 &&
                          file.st_dev == soft_acquire(&grant->device) &&
                          file.st_ino == soft_acquire(&grant->inode);
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", handle);
    const int fd = is_right ? open(path, O_RDWR | O_CLOEXEC) : -1;
    close(handle);
    return fd;
}

/* The fields may be torn, but then the permit has changed, and no copy passes its guard. */
static void map(const struct soft_shm *shm, const struct soft_grant *grant, struct soft_view *view)
{
    DAPL_HOLD_OFF_CANCEL();
    const uint64_t start = soft_acquire(&grant->start), length = soft_acquire(&grant->length);
    const uint64_t offset = soft_acquire(&grant->file_offset);
    const int fd = open_peers_file(shm, grant);
    if (fd < 0)
        return;
    const size_t lead = place_in_page(offset);
    uint8_t *memory = DAPL_TRY(MAP_FAILED, mmap, NULL, lead + length, PROT_READ | PROT_WRITE,
                               MAP_SHARED, fd, (off_t)(offset - lead));
    close(fd);
    if (memory == MAP_FAILED)
        return;
    madvise(memory, lead + length, MADV_DONTFORK);
    view->start = start;
    view->length = length;
    view->bytes = memory + lead;
}

/* They would keep the memory of files that the peer has done with. */
static void drop_withdrawn(struct soft_shm *shm)
{
    for (int i = 0; i < SOFT_GRANTS; i++)
        if (shm->views[i].permit &&
            shm->views[i].permit != soft_load(&shm->theirs->grants[i].permit))
            drop(&shm->views[i]);
}

void soft_view_consider(struct soft_shm *shm, const struct soft_cross_copy *copy)
{
    const struct soft_grant *grant = &shm->theirs->grants[copy->key % SOFT_GRANTS];
    if (soft_load(&grant->file) < 0 || !soft_can_guard_copies() ||
        (!shm->views && !(shm->views = dapl_calloc(SOFT_GRANTS, sizeof(*shm->views)))))
        return;
    struct soft_view *view = &shm->views[copy->key % SOFT_GRANTS];
    if (view->permit != copy->expected) {
        drop(view);
        drop_withdrawn(shm);
        view->permit = copy->expected;
    }
    if (!view->length && ++view->writes == WRITES_BEFORE_MAPPING)
        map(shm, grant, view);
}

void soft_views_drop(struct soft_shm *shm)
{
    for (int i = 0; shm->views && i < SOFT_GRANTS; i++)
        drop(&shm->views[i]);
    free(shm->views);
    shm->views = NULL;
}
