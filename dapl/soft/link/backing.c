#include "dapl/soft/link/backing.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "dapl/util/inject.h"

/* A line of /proc/self/maps. */
struct mapping {
    uint64_t start, end, offset;
    dev_t device;
    ino_t inode;
    const char *path;
};

static bool parse_if_shared(char *line, struct mapping *mapping)
{
    mapping->start = strtoull(line, &line, 16);
    mapping->end = strtoull(line + 1, &line, 16);
    if (strncmp(line, " rw", 3) != 0 || line[4] != 's')
        return false;
    mapping->offset = strtoull(line + 5, &line, 16);
    const unsigned major = strtoul(line, &line, 16), minor = strtoul(line + 1, &line, 16);
    mapping->device = makedev(major, minor);
    mapping->inode = strtoull(line, &line, 10);
    line[strcspn(line, "\n")] = '\0';
    mapping->path = line + strspn(line, " ");
    return true;
}

static int open_if_mapped(int directory, const char *name, const struct mapping *mapping)
{
    const int fd = openat(directory, name, O_PATH | O_CLOEXEC);
    struct stat file;
    struct statfs system;
    if (fd < 0 || (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
                   file.st_dev == mapping->device && file.st_ino == mapping->inode &&
                   fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC))
        return fd;
    close(fd);
    return -1;
}

static int open_file_of(const struct mapping *mapping)
{
    int fd = open_if_mapped(AT_FDCWD, mapping->path, mapping);
    DIR *open_files = fd < 0 ? opendir("/proc/self/fd") : NULL;
    if (!open_files)
        return fd;
    for (const struct dirent *entry; fd < 0 && (entry = readdir(open_files));)
        fd = open_if_mapped(dirfd(open_files), entry->d_name, mapping);
    closedir(open_files);
    return fd;
}

static struct soft_backing search_maps(uint64_t address, uint64_t length)
{
    struct soft_backing found = {.fd = -1};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return found;
    char *line = NULL;
    for (size_t room = 0; found.fd < 0 && getline(&line, &room, maps) > 0;) {
        struct mapping mapping;
        if (parse_if_shared(line, &mapping) && mapping.start <= address &&
            address + length <= mapping.end)
            found = (struct soft_backing){open_file_of(&mapping), mapping.device, mapping.inode,
                                          mapping.offset + address - mapping.start};
    }
    free(line);
    fclose(maps);
    return found;
}

struct soft_backing *soft_backing_find(uint64_t address, uint64_t length)
{
    struct soft_backing *backing = dapl_calloc(1, sizeof(*backing));
    if (backing && (*backing = search_maps(address, length)).fd >= 0)
        return backing;
    free(backing);
    return NULL;
}

void soft_backing_free(struct soft_backing *backing)
{
    if (backing)
        close(backing->fd);
    free(backing);
}
