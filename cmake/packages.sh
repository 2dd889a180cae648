# shellcheck shell=bash
# What ./run and CI install, and how. Sourced from the repository's root.

source cmake/cores.sh

build_packages=(g++ cmake ninja-build libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev zlib1g-dev)
test_packages=(make libgtest-dev python3-dev python3-venv clang pkg-config git openmpi-bin libopenmpi-dev)

# Compiling all of PyTorch to bytecode would take a minute, so pip leaves that to the first import, which must keep it.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$PWD/build-bytecode

# Without dpkg there is nothing to ask, and CMake names what is missing.
need_packages() {
  command -v dpkg-query >/dev/null || return 0
  local missing=() as_root=()
  for package in "$@"; do
    dpkg-query -W -f='${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing missing packages: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "As root, run: apt-get install ${missing[*]}" >&2; exit 2; }
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Makes .venv hold the packages of a requirements file, and puts it first on the PATH.
need_python() {
  [[ -x .venv/bin/python ]] || python3 -m venv .venv
  export PATH=$PWD/.venv/bin:$PATH
  local installed=.venv/installed-${1//\//-}
  cmp -s "$1" "$installed" && return 0
  echo "Installing the Python packages of $1 into .venv"
  python -m pip install --quiet --no-compile -r "$1" || return
  cp "$1" "$installed"
}

# Installs from conda-forge: need_conda FOLDER PACKAGE...
need_conda() {
  [[ -d $1/conda-meta ]] || micromamba create -qy -p "$PWD/$1" --override-channels -c conda-forge "${@:2}"
}

# need_llama NAME BUILD_NUMBER
need_llama() { need_conda "build-llama/$1" "llama.cpp=$2=cpu*"; }
