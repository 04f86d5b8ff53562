#!/usr/bin/env bash
# usage: wheel.sh [--test] [PYTHON…]
# Builds a self-contained wheel in dist/ for each Python, by default that of .venv.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/python.sh
# CMake's own choice. Python would name g++, which ccache takes for another compiler.
export CXX=${CXX:-c++}

platform=manylinux_2_35_$(uname -m)

# The environment stays, unlike pip's, so that its headers keep their paths and ccache knows them.
make_build_environment() {
  local python=$1 environment=$2
  [[ -x $environment/bin/python ]] || "$uv" venv --quiet --python "$python" "$environment"
  "$python" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
    "$uv" pip install --quiet --python "$environment/bin/python" --group wheel -r -
}

build_wheel() {
  local python=$1 tag=$2
  local folder=build/wheel-$tag environment=build/environment-$tag
  make_build_environment "$python" "$environment"
  rm -rf "$folder/unrepaired" dist/hostjit-*-"$tag"-*.whl
  "$uv" build --wheel --no-build-isolation --python "$environment/bin/python" --out-dir "$folder/unrepaired" \
    -Cbuild-dir="$folder" -Ccmake.define.HOSTJIT_SELF_CONTAINED=ON
  # It adds fmt, spdlog and zstd under names of their own, and fails if the wheel needs a newer system.
  PATH=$PWD/$environment/bin:$PATH auditwheel repair --plat "$platform" --wheel-dir dist "$folder"/unrepaired/*.whl
}

# In a new environment outside the checkout: first with no PyTorch, then with it.
test_wheel() (
  python=$1 wheel=$2 check=$PWD/tests/package/check.py
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  "$uv" venv --quiet --python "$python" environment
  "$uv" pip install --quiet --python environment/bin/python "$wheel"
  environment/bin/python "$check" --self-contained
  "$uv" pip install --quiet --python environment/bin/python "$wheel[torch]"
  environment/bin/python "$check" --self-contained --torch
)

tests=false
if [[ ${1:-} == --test ]]; then
  tests=true
  shift
fi
for request in "${@:-.venv/bin/python}"; do
  python=$(readlink -f "$(find_python "$request")")
  tag=$(tag_of "$python")
  build_wheel "$python" "$tag"
  wheel=$(echo "$PWD"/dist/hostjit-*-"$tag"-*.whl)
  if $tests; then
    test_wheel "$python" "$wheel"
  fi
  echo "$wheel"
done
