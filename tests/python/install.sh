#!/usr/bin/env bash
# Installs the last commit as users would, with no nvcc in sight, into new environments outside the checkout, and runs
# the main job from each. The arguments choose among the checks: wheel and git. By default both run.
#
# PYTHON names the interpreter, which must have PyTorch. CMAKE_ARGS reaches the build: with ccache as the launcher and the
# flags of an earlier build in build/, only the binding is compiled again.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
commit=$(git -C "$repository" rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

python=$(command -v "${PYTHON:-python3}")
IFS=: read -ra folders <<<"$PATH"
PATH=$(for folder in "${folders[@]}"; do [[ -x $folder/nvcc && ! -x $folder/sh ]] || printf '%s:' "$folder"; done)
PATH=${PATH%:}
unset PYTHONPATH CUDACXX CUDA_PATH CUDA_HOME KERNELSCOPE_GPU
# An nvcc among the system's own programs cannot be hidden.
if command -v nvcc >/dev/null; then export KERNELSCOPE_GPU=none; fi
# ccache goes by the compiler's name, and by paths relative to the build folder.
export CXX=${CXX:-c++}
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build PIP_DISABLE_PIP_VERSION_CHECK=1

environment() { "$python" -m venv "$work/$1"; }

main_job() {
  "$1/bin/python" - "$1" <<'PYTHON'
import importlib.util, sys
import numpy as np
import kernelscope as ks

assert importlib.util.find_spec("torch") is None and ks.devices().reason
x = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
for name, y in ("reference", x @ x), ("run", (x @ x).T):
    with ks.trace(f"{sys.argv[1]}/{name}"):
        ks.record("x", x)
        ks.record("y", y)
fault = ks.diff(f"{sys.argv[1]}/reference", f"{sys.argv[1]}/run").first_fault
assert (fault.name, fault.pattern) == ("y", "transposed"), fault
PYTHON
  # PyTorch takes gigabytes, so the calling interpreter lends its own.
  local packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$python" -c "$packages" >"$("$1/bin/python" -c "$packages")/lent.pth"
  cp "$repository/tests/python/programs/main_job.py" "$1"
  (mkdir "$1/job" && cd "$1/job" && "$work/$1/bin/python" "$work/$1/main_job.py")
}

link_against() {
  mkdir consumer
  cat >consumer/main.cpp <<'CPP'
#include <kernelscope/summarize.hpp>
int main() {
  const float x[] = {1, 2};
  return kernelscope::summarize(kernelscope::view(x, {2})).sum == 3 ? 0 : 1;
}
CPP
  cat >consumer/CMakeLists.txt <<'CMAKE'
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)
find_package(kernelscope REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer kernelscope::kernelscope)
CMAKE
  ask() { "$1/bin/python" -c "import kernelscope; print(kernelscope.$2())"; }
  cmake -S consumer -B consumer/build -Dkernelscope_DIR="$(ask "$1" cmake_dir)" >/dev/null
  cmake --build consumer/build >/dev/null
  consumer/build/consumer
  local libraries
  libraries=$(ask "$1" library_dir)
  c++ -std=c++17 consumer/main.cpp -I"$(ask "$1" include_dir)" -L"$libraries" -Wl,-rpath,"$libraries" -lkernelscope
  ./a.out
}

check_wheel() {
  git clone -q "$repository" source
  git -C source checkout -q "$commit"
  # This makes the source archive, and the wheel from that.
  "$python" -m build --outdir dist source >log 2>&1 || { cat log && return 1; }
  rm -rf source
  environment from-wheel
  from-wheel/bin/pip install -q --no-compile dist/kernelscope-*.whl
  main_job from-wheel
  link_against from-wheel
}

check_git() {
  environment from-git
  from-git/bin/pip install -q --no-compile "git+file://$repository@$commit"
  main_job from-git
}

(($# > 0)) || set -- wheel git
for check in "$@"; do
  "check_$check"
  echo "$check: passed after $SECONDS s"
done
