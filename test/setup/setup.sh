# shellcheck shell=bash
# What the set-up suites share. Sources suite.sh.
. test/kit/suite.sh
unset "${!DAPL_@}" DAT_OVERRIDE SYSFS_PATH LD_LIBRARY_PATH
export LC_ALL=C
out=$scratch/out err=$scratch/err
touch "$out" "$err"

scenario() { # FUNCTION ARG...  A case named by its function, in a subshell; any failing command ends it.
    local name=$* status
    (set -eE; trap 'show_failure "line $LINENO: $BASH_COMMAND"' ERR; "$@") \
        >"$scratch/scenario.log" 2>&1
    status=$? # not tested directly, which would switch -e off
    check "${name//_/ }" replay $status
}
replay() { cat "$scratch/scenario.log"; return "$1"; }
show_failure() { echo "$1"; tail -n 15 "$out" "$err"; } >&2

exits() { # STATUS COMMAND...  Leaves its output in $out and $err.
    local status=0
    timeout 120 "${@:2}" >"$out" 2>"$err" || status=$?
    [ $status = "$1" ] || { echo "'${*:2}' gave status $status, not $1"; return 1; }
}

try_open() { exits 0 "${as_user[@]}" "$BUILD/test/try-open" "$BUILD/lib/libdat2.so.2" "$@"; }
datinfo() { exits "$1" "${as_user[@]}" "$BUILD/bin/datinfo" "${@:2}"; } # STATUS ARG...
as_user=()

said() { grep -qE -- "$1" "$out"; }
warned() { grep -qE -- "$1" "$err"; }
lacks() { ! grep -E -- "$1" "$2"; } # PATTERN FILE
warnings() { [ "$(wc -l <"$err")" = "$1" ]; } # COUNT
printed() { diff <(printf '%s\n' "$@") "$out"; } # LINE...
json_has() { jq -e "$1" "$out" >/dev/null; }

verdict_is() { # NAME FAULT PATTERN  FAULT as in datinfo --json; PATTERN is sought in "reason; cure".
    jq -e --arg name "$1" --arg fault "$2" --arg pattern "$3" '.ias[] | select(.name == $name) |
        .usable == false and .fault == $fault and ("\(.reason); \(.cure)" | test($pattern))' \
        "$out" >/dev/null
}

entry() { # NAME LIBRARY INSTANCE
    echo "$1 u2.0 nonthreadsafe default $2 dapl.2.0 \"$3\" \"\""
}

use_conf() { # Standard input becomes the dat.conf.
    export DAT_OVERRIDE=$scratch/dat.conf
    cat >"$DAT_OVERRIDE"
}

use_copy_of_build() {
    local copy
    copy=$(mktemp -dp "$scratch")
    mkdir "$copy/bin" "$copy/test"
    cp -a "$BUILD/lib" "$copy"
    cp "$BUILD/bin/datinfo" "$copy/bin"
    cp "$BUILD/test/try-open" "$copy/test"
    chmod -R a+rX "$copy"
    BUILD=$copy
}

become_ordinary() { # From here on, programs run without root's privileges.
    [ $EUID != 0 ] || as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    chmod 755 "$scratch"
}
