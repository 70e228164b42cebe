/*
 * Looking at running processes. system.c asks the kernel about one, fetch.c asks its libraries,
 * parse.c arranges the answer, findings.c judges it, and print.c and json.c show it.
 */
#ifndef TEST_DATINFO_PROCESS_H
#define TEST_DATINFO_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

#include "dapl/inspect/format.h"
#include "dapl/util/map.h"
#include "test/programs/datinfo/datinfo.h"

/* Each of these points into the process's answers. Numbers are for people, and count from 1. */
struct evd {
    const struct dapl_evd_record *record;
    unsigned number;
    bool is_polled;       /* found empty since the look before */
    uint64_t outstanding; /* operations that will complete here, or have and are not yet polled */
    bool serves_srq;
    double dequeue_rate;
};

struct listener {
    const struct dapl_listener_record *record;
    const struct evd *evd;
    bool was_unanswered;
};

struct endpoint {
    const struct dapl_ep_record *record;
    const struct dapl_transition_record *transitions;
    const struct dapl_counter_record *counters;
    size_t transition_count, counter_count;
    const struct evd *request_evd, *receive_evd, *connect_evd; /* or NULL */
    unsigned srq_number;
    pid_t peer_pid; /* 0 unless it is known, and on this host */
    bool peer_is_stopped;
    struct rate {
        double operations, bytes; /* a second, since the look before */
    } out, in;
};

struct open_ia {
    const struct dapl_ia_record *record;
    unsigned number;
    struct evd *evds;
    struct listener *listeners;
    const struct dapl_srq_record *srqs;
    struct endpoint *endpoints;
    size_t evd_count, listener_count, srq_count, endpoint_count;
};

struct finding {
    const char *kind;
    const struct open_ia *ia; /* NULL if it concerns the whole process */
    const struct endpoint *endpoint;
    char *text;
};

enum process_status {
    PROCESS_ANSWERED,
    PROCESS_STOPPED,
    PROCESS_SILENT,
    /* The rest show nothing about it. */
    PROCESS_ABSENT,
    PROCESS_WITHOUT_IA,
    PROCESS_REFUSED,
    PROCESS_UNREACHABLE,
    PROCESS_UNREADABLE,
};

struct process {
    pid_t pid, own_pid; /* the second is what it calls itself, in a PID namespace */
    bool shares_our_pids;
    uid_t uid;
    char command[64], user[64];
    enum process_status status;
    char trouble[256]; /* completes "process N ...", unless it answered */
    double time;

    void **answers; /* one from each provider library */
    struct open_ia *ias;
    struct finding *findings;
    size_t answer_count, ia_count, finding_count;
};

/* system.c */
bool process_identify(struct process *process, pid_t pid); /* false if there is none */
void process_name_user(struct process *process);
const char *process_stoppage(pid_t pid); /* NULL if it can run */
void make_printable(char *text, size_t size);

/* The names of the libraries' sockets in a network namespace, from its /proc/net/unix. */
struct sockets {
    struct socket_name {
        pid_t own_pid;
        char text[64];
    } * items;
    size_t count;
};
struct sockets sockets_list(const char *path);
bool sockets_have(const struct sockets *sockets, pid_t own_pid);

/* fetch.c. Sets the status, and the IAs if it answers. It may look beyond our namespace. */
void process_fetch(struct process *process, const struct sockets *ours, bool anywhere);
void process_fail(struct process *process, enum process_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* parse.c. Takes over the bytes, and is false if they are not records. */
bool process_parse(struct process *process, char *bytes, size_t size);
void process_compare(struct process *process, const struct process *before);
void process_free(struct process *process);

/* peers.c */
void process_find_peers(struct process *process);

/* findings.c */
void process_judge(struct process *process);

/* print.c and json.c */
struct short_text {
    char text[160];
};
struct short_text duration_text(uint64_t nanoseconds);
struct short_text peer_text(const struct endpoint *endpoint);
const char *stream_name(unsigned stream); /* of one DAT_EVD_FLAGS bit; NULL if it has none */
const char *traffic_name(enum dapl_traffic_kind kind);
void print_process(const struct process *process, bool briefly);
void print_processes(const struct process *processes, size_t count);
void json_processes(const struct process *processes, size_t count);

/* watch.c. A PID of 0 stands for all of this user's. Returns the exit status. */
int show_processes(pid_t pid, bool watch, bool json);

#endif
