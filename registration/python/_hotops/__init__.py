"""The compiled half of hotops, and the `hotops` command. Not public.

A wheel installs the library, the driver and the CMake package into this folder. It is a package of
its own so that the command starts without the seconds that importing torch takes.
"""

import importlib.util
import json
import os
import runpy
import signal
import sys
from pathlib import Path

PREFIX = Path(__file__).parent
if not (PREFIX / "lib").exists():  # A checkout, whose build folder has the same layout.
    PREFIX = Path(os.environ.get("HOTOPS_BUILD_DIR", PREFIX.parents[2] / "build")).resolve()

REBUILD = "pip install --no-build-isolation --no-cache-dir --no-deps --force-reinstall SOURCE"


def build_info() -> dict[str, str]:
    """The versions of hotops and of the torch that it was built for."""
    try:
        return json.loads((PREFIX / "share/hotops/build.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"hotops has no build in {PREFIX}. Run `pip install --no-build-isolation .` in its "
            "checkout, or set HOTOPS_BUILD_DIR to its CMake build folder."
        ) from None


def check_torch(found: str) -> None:
    """Explains a mismatch here, since the loader could only name a missing symbol."""
    built = build_info()["torch"]
    if found.split(".")[:2] != built.split(".")[:2]:
        raise ImportError(
            f"hotops was built for torch {built}, but this is torch {found}. Run "
            f"`pip install torch=={built}`, or build hotops again from its source with `{REBUILD}`."
        )


def main() -> None:
    """Becomes the driver, on the libtorch of this environment."""
    try:
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise ImportError(
                f"hotops needs torch. Run `pip install torch=={build_info()['torch']}`."
            )
        torch_dir = Path(spec.origin).parent
        check_torch(runpy.run_path(str(torch_dir / "version.py"))["__version__"])
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    # Python ignores these signals, and the driver would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    search = filter(None, [str(torch_dir / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(search)}
    os.execve(PREFIX / "bin/hotops", ["hotops", *sys.argv[1:]], environment)
