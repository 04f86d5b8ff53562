#!/usr/bin/env bash
# tidy.sh --prepare precompiles the libraries' headers; tidy.sh FILE runs clang-tidy with them.
set -euo pipefail

# A precompiled header is taken only under the very flags that made it.
flags=(-std=c++20 -O2 -DNDEBUG -DFMT_SHARED -fPIC -fno-openmp -fvisibility=hidden -fvisibility-inlines-hidden)

if [[ $1 == --prepare ]]; then
  for name in standard llvm; do
    clang++-22 "${flags[@]}" -isystem "$(llvm-config-22 --includedir)" -fpch-instantiate-templates \
      -x c++-header "cmake/lint/$name.hpp" -o "build/release/$name.pch"
  done
  exit
fi

case $1 in
  # These need OpenMP, other instructions, or Python.h first. clang does not have GCC's omp.h.
  benchmarks/micro.cpp | runtime/cpu/* | tests/runtime/* | python/*) flags=() ;;
  jit/* | tests/jit/*) flags+=(-include-pch "$PWD/build/release/llvm.pch") ;;
  *) flags+=(-include-pch "$PWD/build/release/standard.pch") ;;
esac
flags+=(-Wno-unknown-warning-option "-idirafter$(g++ -print-file-name=include)")
exec clang-tidy-22 -p build/release --quiet "${flags[@]/#/--extra-arg=}" "$1"
