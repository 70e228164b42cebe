/*
 * What a process tells `datinfo --pid`. Each provider library with an IA open listens on the
 * abstract Unix socket "dapl-inspect/PID/RANDOM". A reader connects and sends nothing; it is sent
 * a header, then records that each begin with their kind.
 *
 * An IA is followed by its EVDs, listeners, SRQs and endpoints, and an endpoint by its transitions,
 * oldest first, and then its transport's counters. Times are in nanoseconds. Any change to a record
 * needs a new version; the header never changes. No record may hold a memory key, an address of the
 * consumer's memory, a cookie, private data or payload.
 */
#ifndef DAPL_INSPECT_FORMAT_H
#define DAPL_INSPECT_FORMAT_H

#include <stdint.h>

#define DAPL_INSPECT_SOCKET "dapl-inspect/"

enum { DAPL_INSPECT_VERSION = 1 };
enum dapl_inspect_status { DAPL_INSPECT_ANSWERED, DAPL_INSPECT_REFUSED, DAPL_INSPECT_NO_MEMORY };

struct dapl_inspect_header {
    uint32_t version, status;
    uint64_t size; /* of the records that follow */
};

enum dapl_record_kind {
    DAPL_RECORD_IA,
    DAPL_RECORD_EVD,
    DAPL_RECORD_LISTENER,
    DAPL_RECORD_SRQ,
    DAPL_RECORD_EP,
    DAPL_RECORD_TRANSITION,
    DAPL_RECORD_COUNTER,
    DAPL_RECORD_KINDS,
};

/* A flag is a uint8_t that is 0 or not. Sizes are multiples of 8, so that all stay aligned. */
#define DAPL_RECORD_START _Alignas(8) uint32_t kind

struct dapl_ia_record {
    DAPL_RECORD_START;
    uint8_t lock_is_stuck; /* then its endpoints have no path, oldest request or time of movement */
    uint8_t cut_off, closing;
    char name[256], provider[16], device[64], address[48];
};

struct dapl_evd_record {
    DAPL_RECORD_START;
    uint32_t streams; /* DAT_EVD_FLAGS */
    uint64_t handle;
    uint64_t dequeued, found_empty, waits;
    uint32_t length, queued; /* completions that are still in the device's queue are not counted */
    uint8_t has_waiter, has_cno;
    uint8_t is_reaped; /* by the progress thread, whether or not the consumer asks */
    uint8_t overflowed;
};

struct dapl_listener_record {
    DAPL_RECORD_START;
    char type[4];
    uint64_t handle, qualifier, evd;
    uint32_t backlog, unanswered;
};

struct dapl_srq_record {
    DAPL_RECORD_START;
    uint32_t depth;
    uint64_t handle;
    uint32_t receives;
};

enum dapl_ep_phase {
    DAPL_PHASE_IDLE,
    DAPL_PHASE_CONNECTING,
    DAPL_PHASE_CONNECTED,
    DAPL_PHASE_CLOSING,
    DAPL_PHASE_ENDED,
};

/* Posted by this side, but for the last. */
enum dapl_traffic_kind {
    DAPL_TRAFFIC_SENDS,
    DAPL_TRAFFIC_WRITES,
    DAPL_TRAFFIC_READS,
    DAPL_TRAFFIC_ATOMICS,
    DAPL_TRAFFIC_ARRIVALS,
    DAPL_TRAFFIC_KINDS,
};

struct dapl_ep_record {
    DAPL_RECORD_START;
    uint32_t phase;
    uint64_t handle, number;
    uint64_t request_evd, receive_evd, connect_evd, srq; /* handles, or 0 */
    uint64_t peer_qualifier;
    uint64_t still_for; /* since a post, a completion or a transition: at least this long */
    struct dapl_traffic {
        uint64_t count, bytes;
    } traffic[DAPL_TRAFFIC_KINDS];
    uint32_t qp_number, peer_qp_number;
    int32_t peer_pid;            /* as the process sees it */
    uint32_t requests, receives; /* posted, and not yet seen to complete */
    uint32_t silent_requests;    /* of those, how many will not report their success */
    uint32_t oldest_length;
    uint8_t oldest_needs_receive;
    uint8_t oldest_is_unfinished;      /* for certain; otherwise only a poll can tell */
    uint8_t send_waits, message_waits; /* as in struct dapl_qp_description */
    uint8_t datagram, still_for_is_exact, end_is_untaken, ended_in_order;
    char state[24], end[32], oldest[24], path[40], peer[48];
};

struct dapl_transition_record {
    DAPL_RECORD_START;
    char from[24], to[24], input[36];
    uint64_t age;
    char why[96];
};

struct dapl_counter_record {
    DAPL_RECORD_START;
    char name[28];
    uint64_t value;
};

#endif
