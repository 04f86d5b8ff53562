#!/usr/bin/env bash
# usage: installed.sh BUILD_FOLDER LIBDIR
# Installs hostjit, moves the tree, and builds and runs the examples by find_package and by pkg-config.
set -euxo pipefail
examples=$(readlink -f "$(dirname "$0")/../examples")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOSTJIT_CACHE=0

cmake --install "$1" --prefix "$scratch/before"
cd "$scratch"
mv before prefix
prefix/bin/hostjit info

cmake -S "$examples" -B build -DCMAKE_PREFIX_PATH="$scratch/prefix"
grep -F "hostjit_DIR:PATH=$scratch/prefix/" build/CMakeCache.txt
cmake --build build --target example_embed example_framework
build/example_embed
build/example_framework

export PKG_CONFIG_LIBDIR=$scratch/prefix/$2/pkgconfig
read -ra flags < <(pkg-config --cflags --libs hostjit)
"${CC:-cc}" "$examples/embed.c" "${flags[@]}" -o embed
LD_LIBRARY_PATH=$(pkg-config --variable=libdir hostjit) ./embed
