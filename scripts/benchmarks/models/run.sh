# shellcheck shell=bash
# The set-up of scripts/bench-models and scripts/check-models, which need more than the tests do.

caller_directory=$PWD
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../setup.sh"

# run_module NAME ARGUMENT...
run_module() {
  local torch
  if [[ -z ${HOTOPS_PYTHON:-} ]]; then
    # Naming the installed torch makes pip choose the torchvision that goes with it.
    torch=$("$PYTHON" -c 'import importlib.metadata as m; print(m.version("torch"))')
    "$PYTHON" -m pip install --quiet --disable-pip-version-check \
      "torch==$torch" 'transformers>=5,<6' timm >&2
  fi
  build hotops_driver
  export PYTHONPATH=$PWD/scripts:$PWD/graphs/examples:$PWD/registration/python${PYTHONPATH:+:$PYTHONPATH}
  cd "$caller_directory" || exit
  exec "$PYTHON" -m "benchmarks.models.$1" "${@:2}"
}
