# shellcheck shell=bash
# Sourced by what runs Debian's programs. Their acceptors send first, and siw fails about one connect
# in 70 for that, whichever library they run on. Its own log tells that from any other failure.

again_if_siw_fails_a_connect() { # CLEAN_UP COMMAND...
    [[ ${VM_DRIVER:-} == siw && ${RDMA_ADDR0:-} ]] || { "${@:2}"; return; }
    echo 'module siw func siw_cm_upcall +p' >/proc/dynamic_debug/control
    for _ in 1 2; do
        dmesg --clear
        ! "${@:2}" || return 0
        [[ $(dmesg) == *'reason=2, status=-22'* ]] || return 1 # IW_CM_EVENT_CONNECT_REPLY, EINVAL
        echo 'siw failed the connect; starting again'
        "$1"
    done
    "${@:2}"
}
