# shellcheck shell=bash
# Sourced by the suites that run on the models, in the guest. Jobs mostly wait, so several run
# side by side, each on a pair of ports that nothing else is using.
. test/kit/suite.sh

# shellcheck disable=SC2034
models=(mlx4 mlx5 mlx5-vf hfi1 mlx5-roce mlx5-switchdev bnxt_re irdma-roce cxgb4 irdma-e810 irdma-x722)
lanes=${ADAPTER_LANES:-3}
job_names=() job_commands=()

driver_under() { # MODEL
    case $1 in cxgb4 | irdma-e810 | irdma-x722) echo siw ;; *) echo rxe ;; esac
}

providers_of() { # MODEL
    [ "$(driver_under "$1")" = siw ] && echo cma || echo cma ucm
}

job() { # MODEL NAME COMMAND...  The command ends with a summary line, as a suite does.
    job_names+=("$1 $2")
    job_commands+=("$(printf '%q ' "$1" "${@:3}")")
}

kit_job() { # MODEL PROVIDER PROGRAM [OPTION...]
    job "$1" "$2 $3" "$BUILD/test/$3" "${2}0" "${2}1" -1 "${@:4}"
}

use_ports() { # LANE DRIVER
    local name=$2_lane$1_ network=198.18.$1. side
    [ "$2" = rxe ] || network=198.19.$1.
    export RDMA_ADDR0=${network}1 RDMA_ADDR1=${network}2 VM_DRIVER=$2 DAT_OVERRIDE=$scratch/$name.conf
    [ ! -e "$DAT_OVERRIDE" ] || return 0
    sed -E "s/\"(rdma|rxe)/\"$name/" test/kit/guest-dat.conf >"$DAT_OVERRIDE"
    ip -batch - <<NET
link add ${name}0 mtu 9000 type veth peer name ${name}1 mtu 9000
address add $RDMA_ADDR0/24 dev ${name}0
address add $RDMA_ADDR1/24 dev ${name}1
link set ${name}0 up
link set ${name}1 up
NET
    for side in 0 1; do rdma link add "$name$side" type "$2" netdev "$name$side"; done
}

run_lane() { # LANE
    local number command began
    for number in "${!job_names[@]}"; do
        mkdir "$scratch/job$number" 2>/dev/null || continue
        eval "command=(${job_commands[number]})"
        use_ports "$1" "$(driver_under "${command[0]}")"
        began=$SECONDS
        test/adapters/as "${command[@]}" >"$scratch/job$number/log" 2>&1
        echo $? >"$scratch/job$number/status"
        # In one piece, since other lanes are printing too.
        sed "\$s|\$| ($((SECONDS - began)) s)|; s|^|${job_names[number]}: |" "$scratch/job$number/log" |
            dd bs=1M iflag=fullblock status=none
    done
}

replay() { cat "$1/log"; return "$(<"$1/status")"; }

run_jobs() {
    local lane number running=() ports
    for ((lane = 1; lane <= lanes; lane++)); do
        run_lane $lane &
        running+=($!)
    done
    wait "${running[@]}"
    for number in "${!job_names[@]}"; do
        include "${job_names[number]}" replay "$scratch/job$number" >/dev/null
    done
    for ports in "$scratch"/*_lane*.conf; do
        ports=$(basename "$ports" .conf)
        rdma link delete "${ports}0" && rdma link delete "${ports}1" && ip link delete "${ports}0"
    done
}
