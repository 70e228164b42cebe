/*
 * The interface adapter: one open of a dat.conf name. Its mutex guards every object's life cycle,
 * the endpoint state machine and the connection manager. The data path never takes it.
 */
#ifndef DAPL_IA_H
#define DAPL_IA_H

#include "dapl/base/object.h"
#include "dapl/util/address.h"
#include "dapl/util/cancel.h"
#include "dapl/util/loop.h"
#include "dapl/util/settings.h"

/* The provider version that dat.conf lines give as dapl.2.0. */
enum { DAPL_PROVIDER_MAJOR = 2, DAPL_PROVIDER_MINOR = 0 };
enum { DAPL_NAMED_ATTR_MAX = 24, DAPL_NAMED_VALUE_MAX = 72 };

/* What the provider can do beyond DAT_IA_ATTR. dapl_cm_open fills it. */
struct dapl_abilities {
    int max_connect_data, max_accept_data, max_reject_data; /* at most DAPL_PRIVATE_DATA_MAX */
    int max_srq_segments;
    int max_depth; /* of a queue that is worth trying, if that is more than is advertised */
    uint32_t mtu;  /* the largest datagram, 256 to 4096 */
    bool atomics, immediate_data, datagrams;
    bool pz_windows, ep_windows;
    bool reads_need_remote_write; /* as on iWARP */
    bool end_overtakes_acks;      /* the CM's messages do not keep their place among the data */
    bool no_half_close;           /* either side's close ends both directions, as on iWARP */
    bool local_completions;       /* a send or write completes before it has arrived, as there */
    bool skips_completions; /* honours DAPL_DTO_UNREPORTED; otherwise the core never sets it */
    uint64_t wait_spin;     /* ns for which dat_evd_wait polls before it sleeps */
    /* Optional: hears, under its lock, of every 32nd dequeue in vain from an EVD with no CQ. */
    void (*note_empty_polls)(void);
};

struct dapl_evd;

struct dapl_ia {
    struct dapl_object object;
    pthread_mutex_t mutex;
    int cancel_state; /* that the holder had before */
    struct dapl_loop loop;
    struct dapl_settings settings;
    const char *name;
    const DAT_PROVIDER *table; /* what its objects dispatch through */

    /* Filled by dapl_cm_open, and constant after it. */
    struct dapl_cm *cm;         /* the connection manager's own */
    struct dapl_device *device; /* the transport's own */
    union dapl_address address;
    DAT_IA_ATTR attr; /* the name, versions and max_* fields; the core fills the rest */
    struct dapl_abilities can;
    DAT_NAMED_ATTR named[DAPL_NAMED_ATTR_MAX];
    char named_values[DAPL_NAMED_ATTR_MAX][DAPL_NAMED_VALUE_MAX];
    int named_count;

    struct dapl_list objects[DAPL_KINDS];
    struct dapl_map service_points; /* by qualifier */
    struct dapl_lock key_lock;      /* a leaf */
    struct dapl_map remote_keys;    /* the LMR or RMR behind each rmr_context */
    struct dapl_evd *discard_evd;   /* stands in for an EP's NULL DTO EVD */
    struct dapl_evd *async_evd;     /* see evd/async.h */
    struct dapl_list async_link;
    struct dapl_list inspect_link; /* see inspect/server.c */
    bool owns_async_evd;
    bool injecting, closing, failed, cut_off;
    atomic_uint slow_calls;
    uint64_t random;
    uint64_t last_ep_number;
    uint64_t counters[DCNT_IA_ALL_COUNTERS];
};

#define dapl_assert_ia_locked(ia) dapl_assert_locked(&(ia)->mutex)

static inline void dapl_ia_lock(struct dapl_ia *ia)
{
    dapl_loop_lock(&ia->loop);
    ia->cancel_state = dapl_cancel_hold_off();
}

static inline void dapl_ia_unlock(struct dapl_ia *ia)
{
    dapl_cancel_restore(&ia->cancel_state);
    dapl_loop_unlock(&ia->loop);
}

/* For a thread that must not wait for ever. False, with no lock, if the deadline passes. */
bool dapl_ia_lock_until(struct dapl_ia *ia, uint64_t deadline);

/* Unlocks and passes the result on, to end a call that began with dapl_object_enter. */
static inline DAT_RETURN dapl_ia_leave(struct dapl_ia *ia, DAT_RETURN result)
{
    dapl_ia_unlock(ia);
    return result;
}

static inline void dapl_count(struct dapl_ia *ia, DAT_IA_COUNTERS counter)
{
    ia->counters[counter]++;
}

/* Whether the figure is from 0 to the limit. If it is too large, a message says so. */
bool dapl_ia_allows(const struct dapl_ia *ia, const char *what, int64_t figure, int64_t limit);

/* The handle by which the consumer knows this IA. */
DAT_IA_HANDLE dapl_ia_handle(struct dapl_ia *ia);

/* Adds a provider-specific attribute while the IA opens. `name` must be a literal. */
void dapl_ia_add_attr(struct dapl_ia *ia, const char *name, const char *format, ...)
    DAPL_PRINTF(3, 4);

/*
 * Let go of the lock round a slow device call, and take it again. The IA is not closed meanwhile,
 * but anything else may happen.
 */
void dapl_ia_begin_slow_call(struct dapl_ia *ia);
void dapl_ia_end_slow_call(struct dapl_ia *ia);
void dapl_ia_await_slow_calls(struct dapl_ia *ia);

#endif
