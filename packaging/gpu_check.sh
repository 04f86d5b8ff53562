#!/usr/bin/env bash
# usage: gpu_check.sh [--rehearse [PYTHON [ARGS…]]]
# Builds dist/hostjit-gpu-check.tar.gz. A rehearsal unpacks it elsewhere and runs it on the emulator
# driver, with PYTHON (3.12 with PyTorch; by default a new environment, with 2.11) and ARGS for check.py.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/python.sh

name=hostjit-gpu-check
build=build/wheel-cp312
bundle=build/$name
archive=$PWD/dist/$name.tar.gz
max_bytes=$((64 << 20))

# The tests run against the wheel's own library.
add_programs() {
  cmake -S . -B $build --log-level=WARNING -DHOSTJIT_TESTS=ON
  cmake --build $build --target cuda_stand_in random_programs test_cuda
  local program file
  for program in cuda/libcuda_stand_in.so cuda/test_cuda random/random_programs; do
    file=$bundle/bin/${program#*/}
    strip -o "$file" "$build/tests/$program"
    # An RPATH, unlike a RUNPATH, also serves the needs of the libraries.
    # shellcheck disable=SC2016
    build/environment-cp312/bin/patchelf --force-rpath --set-rpath '$ORIGIN:$ORIGIN/../python/hostjit' "$file"
    ldd "$build/tests/$program" | awk '/lib(fmt|spdlog|zstd)\./ { print $3 }' | xargs -r cp -Lt $bundle/bin
  done
}

make_bundle() {
  packaging/wheel.sh 3.12
  rm -rf $bundle
  mkdir -p $bundle/{bin,examples,python,samples,tests}
  .venv/bin/python -m zipfile -e dist/hostjit-*-cp312-*.whl $bundle/python
  chmod +x $bundle/python/hostjit/hostjit
  add_programs
  cp tests/gpu_check/{check,parts,torch_checks}.py $bundle
  PYTHONPATH=tests/python .venv/bin/python tests/gpu_check/make_samples.py $bundle/samples
  cp benchmarks/*.py $bundle/python
  cp examples/*.hir $bundle/examples
  cp -r tests/cases $bundle/tests
  { git describe --always --dirty || echo unknown; } >$bundle/revision.txt
  tar -czf "$archive" -C build $name
  local bytes
  bytes=$(stat -c %s "$archive")
  if ((bytes >= max_bytes)); then
    echo "$archive has $bytes bytes, and may have $max_bytes" >&2
    exit 1
  fi
  echo "$archive ($((bytes >> 20)) MiB); on a machine with a GPU, run:"
  echo "  tar -xzf $name.tar.gz && python3 $name/check.py"
}

rehearse() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python=${1:-$scratch/environment/bin/python}
  if (($# == 0)); then
    "$uv" venv --quiet --python "$(find_python 3.12)" "$scratch/environment"
    # Each part imports PyTorch anew, against the clock.
    "$uv" pip install --quiet --compile-bytecode --python "$python" numpy 'torch==2.11.*' transformers
  fi
  tar -xzf "$archive" -C "$scratch"
  "$python" "$scratch/$name/check.py" --rehearse --out dist/rehearsal "${@:2}"
)

if (($# > 0)) && [[ $1 != --rehearse ]]; then
  echo "usage: ./dev gpu-check [--rehearse [PYTHON [ARGS…]]]" >&2
  exit 2
fi
make_bundle
if (($# > 0)); then
  rehearse "${@:2}"
fi
