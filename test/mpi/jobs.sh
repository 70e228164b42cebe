# shellcheck shell=bash
# Sourced by the suites that run jobs in an MPI's manner.
# shellcheck source=test/kit/providers.sh
. test/kit/providers.sh

job() { # PREFIX OPTION...  One case. PREFIX names it, and the options say the rest.
    check "$1: mpi ${*:2}" isolated "$BUILD/test/mpi" "${@:2}"
}

guest_job() { # IA PEER_IA OPTION...  Soft-RoCE may place the bytes of a packet in any order.
    DAT_OVERRIDE=$PWD/test/kit/guest-dat.conf check "mpi $*" "$BUILD/test/mpi" -m -y -t 120 "$@"
}
