#!/bin/sh
# Checks an installed totemiba: pkg-config's flags alone link a host, add nothing to its exports,
# and ask for an rdma-core that is new enough.
set -eu

source=$(dirname "$0")/check-link.c
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cflags=$(${PKG_CONFIG:-pkg-config} --cflags totemiba)
libs=$(${PKG_CONFIG:-pkg-config} --libs totemiba)

# shellcheck disable=SC2086 # The flags are lists of words.
link() {
    ${CC:-cc} -Wall -Wextra -Werror $cflags "$@" "$source" $libs
}

# Rust's mangled names start with _R or _Z.
check_exports() {
    nm --dynamic --defined-only --portability "$1" >"$scratch/exports"
    grep -q '^main ' "$scratch/exports"
    if grep -E '^(totemiba|rust_|__rust|_R|_Z)' "$scratch/exports" >"$scratch/leaked"; then
        echo "$2 exports $(wc -l <"$scratch/leaked") of the archive's symbols, such as:" >&2
        head -n 5 "$scratch/leaked" >&2
        exit 1
    fi
}

# An rdma-core library of version 1.8.28 has the symbol versions up to 1.8.
check_oldest() {
    promised=$(${PKG_CONFIG:-pkg-config} --print-requires totemiba | sed -n "s/^$1 >= 1\.\([0-9]*\)\..*/\1/p")
    objdump --dynamic-syms "$scratch/library.so" >"$scratch/symbols"
    needed=$(sed -n "s/.*$2_1\.\([0-9]*\).*/\1/p" "$scratch/symbols" | sort -n | tail -n 1)
    if ! [ "$needed" -le "$promised" ]; then
        echo "totemiba.pc accepts $1 1.$promised, which lacks:" >&2
        grep -w "$2_1\.$needed" "$scratch/symbols" >&2
        exit 1
    fi
}

# As corosync 3 links it.
link -rdynamic -o "$scratch/program"
"$scratch/program"
check_exports "$scratch/program" "A program"

# As corosync 1.4 and 2.x do.
link -shared -fPIC -Wl,--no-undefined -o "$scratch/library.so"
check_exports "$scratch/library.so" "A shared library"
check_oldest libibverbs IBVERBS
check_oldest librdmacm RDMACM

echo "totemiba links into a program and a shared library, and neither exports its symbols"
