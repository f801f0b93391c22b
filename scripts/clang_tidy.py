"""Runs clang-tidy on a build's C++ and CUDA files.

The build's commands are meant for g++ and nvcc, so each is cut down to the flags that change how a
file is parsed. A unity file is checked as one unit, which parses torch's headers only once.
"""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = [
    "clang-tidy-22",
    "--quiet",
    f"--config-file={ROOT / '.clang-tidy'}",
    "--checks=-bugprone-suspicious-include",  # A unity file includes .cpp files.
]


def parsing_flags(words: list[str], directory: Path) -> Iterator[str]:
    rest = iter(words)
    for word in rest:
        if word == "--options-file":
            yield from parsing_flags(shlex.split((directory / next(rest)).read_text()), directory)
        elif word in ("-isystem", "-include"):
            # Without -Xclang, clang would pick up g++'s precompiled header.
            yield from ("-Xclang", word, "-Xclang", next(rest))
        elif word.startswith("-isystem="):
            yield from word.split("=", 1)
        elif word.startswith(("-D", "-U", "-I", "-std=", "-mavx", "-mfma", "-mf16c")):
            yield word


def cuda_flags(nvcc: Path) -> list[str]:
    toolkit = nvcc.resolve().parent.parent
    return [
        "-xcuda",
        "-D_CG_CLUSTER_INTRINSICS_AVAILABLE",
        "--cuda-host-only",  # This pass parses the kernels too.
        f"--cuda-path={toolkit}",
        f"-isystem{toolkit}/include/cccl",
    ]


def check(entry: dict[str, str]) -> bool:
    compiler, *words = shlex.split(entry["command"])
    directory = Path(entry["directory"])
    flags = ["-w", *parsing_flags(words, directory)]
    if entry["file"].endswith(".cu"):
        flags += cuda_flags(Path(compiler))
    command = [*TIDY, entry["file"], "--", *flags]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="check the files whose path holds this text")
    arguments = parser.parse_args()

    entries = json.loads((arguments.build_dir / "compile_commands.json").read_text())
    ours = [e for e in entries if "/_deps/" not in e["file"] and arguments.only in e["file"]]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = sum(pool.map(check, ours))
    print(f"{passed} of {len(ours)} files are clean")
    return int(passed < len(ours))


if __name__ == "__main__":
    sys.exit(main())
