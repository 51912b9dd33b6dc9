#!/bin/sh
# Installs libibwatch, its header and its pkg-config file, once
# `cargo build --release -p ibwatch-capi` has built them.
#
# Usage: install.sh [PREFIX]    The default is /usr/local.
#   LIBDIR   where the libraries go, if not PREFIX/lib
#   DESTDIR  a staging folder, for packages
#   BUILT    where Cargo put the libraries, if not target/release
set -eu

here=$(dirname "$0")
prefix=${1:-/usr/local}
libdir=${LIBDIR:-$prefix/lib}
built=${BUILT:-${CARGO_TARGET_DIR:-$here/../../target}/release}
lib=${DESTDIR:-}$libdir
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$here/../../Cargo.toml")

case $prefix in
/*) ;;
*) echo "error: the prefix must be an absolute path, not $prefix" >&2; exit 2 ;;
esac
if [ ! -f "$built/libibwatch.so" ]; then
    echo "error: $built has no libibwatch.so" >&2
    echo "hint: run \`cargo build --release -p ibwatch-capi\` first" >&2
    exit 1
fi

install -D -m 644 "$here/include/ibwatch.h" "${DESTDIR:-}$prefix/include/ibwatch.h"
install -D -m 644 "$built/libibwatch.a" "$lib/libibwatch.a"
install -m 755 "$built/libibwatch.so" "$lib/libibwatch.so.1"
ln -sf libibwatch.so.1 "$lib/libibwatch.so"
mkdir -p "$lib/pkgconfig"
sed -e "s|@PREFIX@|$prefix|" -e "s|@LIBDIR@|$libdir|" -e "s|@VERSION@|$version|" \
    "$here/ibwatch.pc.in" > "$lib/pkgconfig/ibwatch.pc"
