# shellcheck shell=bash
# What the tarball, the RPMs and the Debian packages must all do once unpacked. Sources setup.sh.
. test/setup/setup.sh
unset MAKEFLAGS

# An ordinary user runs it in a directory of their own. `hidden` is a directory that looks empty.
hidden=
user_runs() { # COMMAND...
    local hide=()
    become_ordinary
    install -d -m 777 "$scratch/home"
    # shellcheck disable=SC2016 # for the inner shell
    [ -z "$hidden" ] || hide=(unshare "-m$([ $EUID = 0 ] || echo r)" sh -c 'mount -t tmpfs none "$0" && exec "$@"' "$hidden")
    exits 0 "${hide[@]}" "${as_user[@]}" env -C "$scratch/home" HOME="$scratch/home" "$@"
}

# These expect the environment to lead to the libraries and to dat2.pc.

its_programs_pass() { # PREFIX LIBDIR
    user_runs "$1/bin/dtest" -P soft --both
    said PASSED
    user_runs "$1/bin/dapltest" --both -T latency -i 10 -m b
    user_runs "$1/bin/datinfo" soft
    rm -f "$scratch/home/report.txt"
    user_runs "$1/bin/datcheck" -k library/ -k transfer/ -o report.txt soft
    said '[1-9][0-9]* passed, 0 failed'
    grep -F "$2/libdaplsoft.so.2" "$scratch/home/report.txt"
}

an_example_builds_and_runs() { # EXAMPLES LIBDIR
    # Through a second shell, as in a Makefile, because the flags may have spaces in them.
    # shellcheck disable=SC2016
    user_runs sh -c 'eval "cc -o srq \"\$0/srq.c\" $(pkg-config --cflags --libs dat2)"' "$1"
    user_runs ldd srq
    realpath "$(sed -nE 's/.*libdat2.so.2 => (.*) \(.*/\1/p' "$out")" | grep -F "$2/"
    user_runs ./srq soft
}

each_call_has_a_page() { # PREFIX
    user_runs man -M "$1/share/man" dat_ep_post_send
    said dat_ep_post_rdma_write
    user_runs man -M "$1/share/man" -w datinfo dtest dapltest datcheck dat.conf
}

unpacked_package_works() { # ROOT LIBDIR
    cp -R doc/examples "$1"
    chmod -R a+rX "$1"
    export LD_LIBRARY_PATH=$1$2 PKG_CONFIG_PATH=$1$2/pkgconfig PKG_CONFIG_SYSROOT_DIR=$1
    its_programs_pass "$1/usr" "$1$2"
    an_example_builds_and_runs "$1/examples" "$1$2"
    each_call_has_a_page "$1/usr"
}
