# shellcheck shell=bash
# Sourced by the suites that run dtest, dapltest and the examples as a user would.
. test/kit/suite.sh

PATH=$BUILD/bin:$BUILD/test:$PATH
declare -A pids
port=$((20000 + $$ % 500 * 20)) # below the ephemeral ports, with room for those that follow it

# Cases

try() { # NAME COMMAND...  A case that leaves no process behind.
    check "$@"
    end_processes
}

end_processes() {
    local name
    for name in "${!pids[@]}"; do
        signal KILL "$name"
        wait "${pids[$name]}"
    done 2>/dev/null
    pids=()
    [ -z "${IN_OWN_NETWORK:-}" ] || eventually has_no_listener
}

# A server's children die a moment after it does, and only then are its ports free.
has_no_listener() { [ -z "$("$@" ss -Hltx)" ]; } # [COMMAND...]

# Processes. Each has a name, and its output goes to $scratch/NAME.

start() { # NAME COMMAND...
    : >"$scratch/$1"
    "${@:2}" >>"$scratch/$1" 2>&1 &
    pids[$1]=$!
}

signal() { kill "-$1" "${pids[$2]}"; }

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*"; return 1; }
        sleep 0.02
    done
}

is_gone() { ! kill -0 "${pids[$1]}" 2>/dev/null; }
has_said() { grep -qE -- "$2" "$scratch/$1"; }
has_said_or_is_gone() { has_said "$@" || is_gone "$1"; }

said() { # NAME PATTERN...
    local pattern
    for pattern in "${@:2}"; do
        has_said "$1" "$pattern" || { cat "$scratch/$1"; echo "$1 never said /$pattern/"; return 1; }
    done
}

says() { eventually has_said_or_is_gone "$@" && said "$@"; } # NAME PATTERN

ends() { # NAME STATUS PATTERN...
    eventually is_gone "$1" || { cat "$scratch/$1"; return 1; }
    wait "${pids[$1]}"
    local status=$?
    unset "pids[$1]"
    ((status == $2)) || { cat "$scratch/$1"; echo "$1 ended with $status, not $2"; return 1; }
    said "$1" "${@:3}"
}

gives() { start it "${@:3}" && ends it "$1" "$2"; } # STATUS PATTERN COMMAND...
passes() { gives 0 '^PASSED$' "${@:2}" && said it "$1"; } # PATTERN COMMAND...

refuses() { # PATTERN PROGRAM ARGUMENT...
    try "refuses: ${*:3}" gives 2 "^$2: .*$1" "${@:2}"
}

notices() { # send|write|read COMMAND...  The command must move 777 bytes at a time.
    gives 1 'wrong data from' env SABOTAGE="$1" LD_PRELOAD="$BUILD/test/sabotage.so" "${@:2}" &&
        ! has_said it PASSED
}

# For a suite that uses fixed ports or makes hosts. Its first act: it starts the suite again.
enter_own_network() {
    [ -z "${IN_OWN_NETWORK:-}" ] || { ip link set lo up; return; }
    if unshare -rnm ip link add type veth 2>/dev/null; then
        rm -rf "$scratch"
        IN_OWN_NETWORK=yes exec unshare -rnm "$0"
    fi
    skip "${0##*/}" 'no network namespace with a veth pair can be made here'
    finish
    exit
}

name_hosts() { # LINE...  They replace /etc/hosts, in that network.
    printf '%s\n' '127.0.0.1 localhost' "$@" >"$scratch/hosts" && mount --bind "$scratch/hosts" /etc/hosts
}

# Cases for any adapter

hello_is_answered() { # IA ADDRESS
    start server hello "$1" $port && says server listening &&
        gives 0 '^the server says: Hello, DAT$' hello "$1" $port "$2" 'Hello, DAT' &&
        ends server 0 '^the client says: Hello, DAT$'
}

epoll_server_takes_client_after_client() { # IA ADDRESS
    local client
    start server epoll_server "$1" $port && says server listening || return
    for client in one two three; do
        start $client hello "$1" $port "$2" "I am $client"
    done
    for client in one two three; do
        ends $client 0 "^the server says: I am $client$" || return
    done
    signal TERM server && ends server 0 'connection ended'
}

dapltest_serves_until_told_to_quit() { # SERVER_IA CLIENT_IA ADDRESS
    local client=(dapltest -D "$2" -n "$port" -s "$3")
    start server dapltest -T S -D "$1" -n $port && says server '^listening at' &&
        passes '^transaction ' "${client[@]}" -T T -i 5 -V -r -w 2 client RW 100 2 server RR 50 3 &&
        passes '^RR +2000 +20 ' "${client[@]}" -T P -i 20 -V RR 1000 2 &&
        gives 0 'the server is quitting' "${client[@]}" -T Q &&
        ends server 0 'transaction test: passed' 'performance test: passed'
}
