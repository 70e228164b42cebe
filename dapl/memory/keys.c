#include "dapl/memory/keys.h"

bool dapl_key_reserve(struct dapl_ia *ia)
{
    dapl_lock(&ia->key_lock);
    const bool has_room = dapl_map_reserve(&ia->remote_keys);
    dapl_unlock(&ia->key_lock);
    return has_room;
}

bool dapl_key_add(struct dapl_object *owner, DAT_RMR_CONTEXT key)
{
    dapl_lock(&owner->ia->key_lock);
    const bool added = dapl_map_put(&owner->ia->remote_keys, key, owner);
    dapl_unlock(&owner->ia->key_lock);
    return added;
}

void dapl_key_remove(struct dapl_object *owner, DAT_RMR_CONTEXT key)
{
    dapl_lock(&owner->ia->key_lock);
    if (dapl_map_get(&owner->ia->remote_keys, key) == owner)
        dapl_map_remove(&owner->ia->remote_keys, key);
    dapl_unlock(&owner->ia->key_lock);
}
