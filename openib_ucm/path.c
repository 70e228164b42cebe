/* The cache of address handles. */
#include <errno.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "openib_ucm/link.h"

#define TRUSTED_AGE (60 * DAPL_SEC) /* after this, another adapter may have the same address */

enum { SPARE_PATHS = 1024, EVICTION_TRIES = 4 };

static bool is_unused(const struct ucm_link *link, const struct ucm_path *path)
{
    return !path->route.holders && path->last_send <= link->completed;
}

static void drop_handle(struct ucm_path *path)
{
    if (path->ah)
        ibv_destroy_ah(path->ah);
    path->ah = NULL;
}

static void free_path(struct ucm_link *link, struct ucm_path *path)
{
    drop_handle(path);
    dapl_list_remove(&path->link);
    dapl_map_remove(&link->paths, path->key);
    free(path);
}

void ucm_paths_drop(struct ucm_link *link)
{
    dapl_list_each (struct ucm_path, path, &link->path_list, link) {
        drop_handle(path);
        if (!path->route.holders)
            free_path(link, path);
    }
}

static void touch(struct ucm_link *link, struct ucm_path *path)
{
    dapl_list_remove(&path->link);
    dapl_list_append(&link->path_list, &path->link);
}

/* Each new path examines several old ones, so the unused ones cannot pile up. */
static void evict(struct ucm_link *link)
{
    for (int i = 0; i < EVICTION_TRIES && link->paths.count > SPARE_PATHS; i++) {
        struct ucm_path *oldest = dapl_container_of(link->path_list.next, struct ucm_path, link);
        if (is_unused(link, oldest))
            free_path(link, oldest);
        else
            touch(link, oldest);
    }
}

static struct ucm_path *add_path(struct ucm_link *link, const struct ucm_place *place, uint64_t key)
{
    evict(link);
    struct ucm_path *path = dapl_calloc(1, sizeof(*path));
    if (!path || !dapl_map_put(&link->paths, key, path)) {
        free(path);
        return NULL;
    }
    path->place = *place;
    path->key = key;
    return path;
}

/* Only this thread frees paths, so the path outlives the gap in the lock. */
static void make_handle(struct ucm_link *link, struct ucm_path *path)
{
    struct ibv_ah_attr attr = ucm_port_path(&link->port, &path->place);
    dapl_ia_unlock(link->ia);
    dapl_assert_no_lock();
    struct ibv_ah *ah = DAPL_TRY(NULL, ibv_create_ah, link->pd, &attr);
    const int error = errno;
    dapl_ia_lock(link->ia);
    path->ah = ah;
    path->made_at = dapl_now();
    if (!ah)
        dapl_trace(DAPL_LOG_WARNING, "%s cannot make an address handle: %s", link->ia->name,
                   strerror(error));
}

struct ucm_route *ucm_path_to(struct ucm_link *link, struct ucm_place place)
{
    place = ucm_port_view(&link->port, place);
    const uint64_t key = ucm_address_key(link->salt, &place.gid, place.lid);
    struct ucm_path *path = dapl_map_get(&link->paths, key);
    if (!path)
        path = add_path(link, &place, key);
    else if (is_unused(link, path) && dapl_now() - path->made_at > TRUSTED_AGE)
        drop_handle(path);
    if (!path)
        return NULL;

    touch(link, path);
    if (!path->ah)
        make_handle(link, path);
    return path->ah ? &path->route : NULL;
}
