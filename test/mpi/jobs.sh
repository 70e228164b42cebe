# shellcheck shell=bash
# Sourced by the suites that run jobs in an MPI's manner.
# shellcheck source=test/kit/providers.sh
. test/kit/providers.sh

soft_job() { # PATH OPTION...  Its ranks never yield, and close straight after a last post.
    local settings
    choose_soft_path "$1"
    check "$1: mpi ${*:2}" isolated env "${settings[@]}" "$BUILD/test/mpi" soft -l -t 120 "${@:2}"
}

guest_job() { # IA PEER_IA OPTION...  Soft-RoCE may place the bytes of a packet in any order.
    DAT_OVERRIDE=$PWD/test/kit/guest-dat.conf check "mpi $*" "$BUILD/test/mpi" -m -y -t 120 "$@"
}
