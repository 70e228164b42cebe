# shellcheck shell=bash
# Sourced by suites: runs one of the kit's programs on a provider, and adds up its results.
. test/kit/suite.sh
plain_build=$BUILD

# A network namespace keeps the tests' listeners and refused connects to themselves.
isolated() { # COMMAND...
    if unshare -rn true 2>/dev/null; then
        unshare -rn sh -c 'ip link set lo up && exec "$@"' sh "$@"
    else
        "$@"
    fi
}

# shellcheck disable=SC2034
soft_paths=(shm shm-no-cma shm-no-lease shm-lease tcp tcp-lease)

choose_soft_path() { # PATH  Puts what forces it in the caller's `settings`.
    settings=(DAPL_SOFT_PATH="${1%%-*}")
    case $1 in
    *-no-cma) settings+=(DAPL_SOFT_CMA=0) ;;
    *-no-lease) settings+=(DAPL_SOFT_LEASE=never) ;;
    *-lease) settings+=(DAPL_SOFT_LEASE=always) ;;
    esac
}

on_soft() { # PATH|tcp-ipv6 PROGRAM [OPTION...]
    local settings ia=(soft)
    choose_soft_path "$1"
    if [ "$1" = tcp-ipv6 ]; then
        if ! isolated ip -6 address show dev lo | grep -q '::1/'; then
            skip "$2 on $1" 'this host has no IPv6'
            return
        fi
        echo 'soft6 u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "::1 0" ""' >"$scratch/dat.conf"
        settings+=(DAT_OVERRIDE="$scratch/dat.conf") ia=(soft6 -6)
    fi
    include "$2 on $1" isolated env "${settings[@]}" "$BUILD/test/$2" "${ia[@]}" "${@:3}"
}

# In the guest, where a process for each test would double the time.
on_verbs() { # cma|ucm PROGRAM [OPTION...]
    DAT_OVERRIDE=${DAT_OVERRIDE:-$PWD/test/kit/guest-dat.conf} \
        include "$2 on $1" "$BUILD/test/$2" "${1}0" "${1}1" -1 "${@:3}"
}

on_spare_ports() { # -4|-6 cma|ucm PROGRAM [OPTION...]
    local family=() peer=1
    # Over IPv6 one port of the guest does not reach the other, so both sides share one.
    [ "$1" = -4 ] || family=(-6) peer=0
    include "$3 on $2, spare IPv${1#-} ports" test/faults/on-spare-ports "${family[@]}" \
        "$BUILD/test/$3" "${2}0" "$2$peer" -1 "${family[@]}" "${@:4}"
}

# Builds everything in $BUILD/NAME, which becomes $BUILD.
use_sanitizers() { # NAME SANITIZERS
    BUILD=$plain_build/$1
    check "builds with -fsanitize=$2" \
        make -j"$(nproc)" BUILD="$(realpath -m --relative-base=. "$BUILD")" SANITIZE="$2" tests
}

# The tests that depend on the family of the IA's address.
# shellcheck disable=SC2034
addressing_tests=(-k connect/accept -k connect/plain -k connect/no_listener -k connect/dup
    -k service_point/csp -k service_point/taken -k datagram/resolve -k ia/address -k endpoint/query
    -k only_this_builds -k both_processes)
