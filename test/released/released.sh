# shellcheck shell=bash
# Sourced by the suites that hold this build to the last release, which git's history supplies.
# shellcheck source=test/kit/providers.sh
. test/kit/providers.sh

release=2d56ff4
old=$BUILD/released/$release/build     # its libraries and programs
old_on_new=$BUILD/released/on-new      # its programs, and this build's libraries

release_is_built() { [ -e "$old/complete" ]; }
release_is_in_history() { git cat-file -e "$release^{commit}" 2>/dev/null; }

build_release() {
    rm -rf "${old%/*}" && mkdir -p "${old%/*}" &&
        git archive $release | tar -xC "${old%/*}" --no-same-owner &&
        env -u MAKEFLAGS -u BUILD make -C "${old%/*}" -j"$(nproc)" CFLAGS=-O0 LTO= \
            all build/test/{conformance,hello,epoll_server} &&
        touch "$old/complete"
}

# Programs find their libraries in ../lib, and one of the conformance tests checks that they did.
put_old_programs_on_new_libraries() {
    rm -rf "$old_on_new" && mkdir -p "$old_on_new" && cp -R "$old"/{bin,test} "$old_on_new" &&
        ln -s "$BUILD/lib" "$old_on_new/lib"
}

old_conformance() { # on_soft|on_verbs PATH|PROVIDER
    local but_wrong_results
    mapfile -t but_wrong_results < <(sed -nE "s/^(${1#on_}|both) +/-x/p" test/released/wrong-results)
    BUILD=$old_on_new "$@" conformance "${but_wrong_results[@]}" >"$scratch/conformance.log"
    # The library prints a line for each failure that the tests provoke.
    grep -v ': dapl\[[0-9]*\]: ' "$scratch/conformance.log"
}
