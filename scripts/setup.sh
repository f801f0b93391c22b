# shellcheck shell=bash
# The set-up that the other scripts share. Sourcing it moves to the repository's root, installs
# what is missing, configures CMake, and leaves these behind:
#
#   $PYTHON  $HOTOPS_BUILD_DIR  $HOTOPS_JOBS
#   build [TARGET...]     builds the targets, or everything
#   step MESSAGE          shows progress on standard error
#
# It reads:
#   HOTOPS_PYTHON       a Python that has torch already; nothing is then installed or downloaded
#   HOTOPS_VENV         the virtual environment to make otherwise (.venv)
#   HOTOPS_TORCH        the torch to put there, as pip's arguments (torch==2.11.0)
#   HOTOPS_BUILD_DIR    the build folder (build)
#   HOTOPS_JOBS         jobs to run at once (one for each core)
#   HOTOPS_CMAKE_ARGS   more arguments for CMake, such as -DHOTOPS_CUDA=OFF

step() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Installs those of the given Debian packages that are missing. Fails if it may not, or cannot.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  command -v apt-get >/dev/null || return 1
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID)); then
    sudo -n true 2>/dev/null || return 1
    apt=(sudo -n "${apt[@]}")
  fi
  step "Installing ${missing[*]}"
  "${apt[@]}" update >&2 && "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

has_recent_cmake() {
  local version
  version=$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }') &&
    printf '3.25\n%s\n' "$version" | sort -CV
}

# Makes the virtual environment $1, unless it was last made from the same requirements.
make_venv() {
  local stamp=$1/hotops-requirements.txt torch wanted
  read -ra torch <<<"${HOTOPS_TORCH:-torch==2.11.0}"
  wanted=$(echo "${torch[*]}" && cat scripts/requirements.txt)
  [[ -x $1/bin/python && -f $stamp && $(<"$stamp") == "$wanted" ]] && return

  if ! "$1/bin/python" -m pip --version &>/dev/null; then
    step "Making a virtual environment in $1"
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv python3-dev ||
      fail "python3 with its venv module is needed; install it, or set HOTOPS_PYTHON"
    python3 -m venv "$1"
  fi
  step "Installing ${torch[*]} and the tools; the first time takes a few minutes"
  local pip=("$1/bin/python" -m pip install --disable-pip-version-check)
  "${pip[@]}" "${torch[@]}" >&2
  "${pip[@]}" --quiet -r scripts/requirements.txt >&2
  PATH=$1/bin:$PATH has_recent_cmake || "${pip[@]}" --quiet 'cmake>=3.25' >&2
  echo "$wanted" >"$stamp"
}

# Runs CMake, unless it last ran with the same arguments; the build notices all other changes.
configure() {
  local stamp=$HOTOPS_BUILD_DIR/hotops-arguments.txt torch arguments generator=()
  # Finding torch is instant, where importing it takes seconds.
  torch=$("$PYTHON" -c 'import importlib.util as u, os
print(os.path.dirname(u.find_spec("torch").origin))' 2>/dev/null) ||
    fail "$PYTHON has no torch; install torch 2.11 or newer there, or unset HOTOPS_PYTHON"
  read -ra arguments <<<"${HOTOPS_CMAKE_ARGS:-}"
  arguments+=("-DCMAKE_PREFIX_PATH=$torch")
  [[ -f $stamp && $(<"$stamp") == "${arguments[*]}" ]] && return

  if [[ -z ${HOTOPS_PYTHON:-} ]]; then
    install_packages g++ git ccache libcli11-dev nlohmann-json3-dev libgtest-dev libzip-dev ||
      step "No system packages were installed; CMake downloads the libraries that it lacks"
  fi
  has_recent_cmake || fail "CMake 3.25 or newer is needed; install it, or unset HOTOPS_PYTHON"
  if [[ ! -f $HOTOPS_BUILD_DIR/CMakeCache.txt ]] && command -v ninja >/dev/null; then
    generator=(-G Ninja)
  fi
  step "Configuring $HOTOPS_BUILD_DIR"
  cmake -S . -B "$HOTOPS_BUILD_DIR" "${generator[@]}" -U 'Libtorch_*' "${arguments[@]}" >&2
  echo "${arguments[*]}" >"$stamp"
}

build() {
  step "Building ${*:-everything}"
  cmake --build "$HOTOPS_BUILD_DIR" --parallel "$HOTOPS_JOBS" --target "${@:-all}" >&2
}

set -euo pipefail
if [[ -n ${HOTOPS_PYTHON:-} ]]; then
  PYTHON=$(command -v "$HOTOPS_PYTHON") || fail "HOTOPS_PYTHON is $HOTOPS_PYTHON: no such program"
  PYTHON=$(realpath --no-symlinks "$PYTHON")
fi
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [[ -z ${HOTOPS_PYTHON:-} ]]; then
  HOTOPS_VENV=$(realpath -m "${HOTOPS_VENV:-.venv}")
  make_venv "$HOTOPS_VENV"
  PYTHON=$HOTOPS_VENV/bin/python
fi
PATH=$(dirname "$PYTHON"):$PATH
HOTOPS_BUILD_DIR=$(realpath -m "${HOTOPS_BUILD_DIR:-build}")
HOTOPS_JOBS=${HOTOPS_JOBS:-$(env -u OMP_NUM_THREADS nproc)}
export PYTHON HOTOPS_BUILD_DIR
configure
