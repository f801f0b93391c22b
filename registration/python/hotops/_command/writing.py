"""Saves a rewritten program, as it is or compiled, with the original's extra files."""

import json
import zipfile
from typing import Any

import torch
from torch.export import ExportedProgram

from .._fx import Rewrite
from .._library import __version__
from .atomic_file import AtomicFile
from .errors import InputError, ModelError, cause

RECORD_FILE = "hotops.json"


def with_record(extra_files: dict[str, str], rewrites: list[Rewrite]) -> dict[str, str]:
    """The record names this version, and the passes that were applied now or before."""
    passes = [rewrite.pass_name for rewrite in rewrites]
    try:
        passes = list(dict.fromkeys(json.loads(extra_files[RECORD_FILE])["passes"] + passes))
    except (KeyError, TypeError, ValueError):
        passes = list(dict.fromkeys(passes))
    return extra_files | {RECORD_FILE: json.dumps({"version": __version__, "passes": passes})}


def save_program(program: ExportedProgram, extra_files: dict[str, str], file: AtomicFile) -> None:
    with file.stream() as stream:
        try:
            torch.export.save(program, stream, extra_files=extra_files)
        except Exception as error:
            raise ModelError(f"the rewritten program cannot be saved ({cause(error)})") from None


def save_package(program: ExportedProgram, file: AtomicFile, options: dict[str, Any]) -> None:
    from torch._inductor import aoti_compile_and_package

    # The package then draws the random numbers that the program does, so the two compare.
    options = {"fallback_random": True} | options
    # Export records 2 as the least of a size that may be anything, and a program takes 1 too.
    if all(sizes.lower <= 2 for sizes in program.range_constraints.values()):
        options["aot_inductor.check_lowerbound"] = False
    with file.stream() as stream:
        try:
            aoti_compile_and_package(program, package_path=stream, inductor_configs=options)
        except Exception as error:
            raise _compiler_error(error) from None


def add_to_package(extra_files: dict[str, str], file: AtomicFile) -> None:
    with file.stream() as stream, zipfile.ZipFile(stream, "a") as archive:
        top_folder = archive.namelist()[0].split("/")[0]
        for name, content in extra_files.items():
            archive.writestr(f"{top_folder}/extra/{name}", content)


def _compiler_error(error: Exception) -> Exception:
    text = str(error)
    for symptom in "No space left on device", "File too large", "File size limit exceeded":
        if symptom in text:
            return InputError(
                f"cannot write to the compiler's folder, TORCHINDUCTOR_CACHE_DIR: {symptom}"
            )
    # A C++ compiler's output comes after its long command line.
    reason = cause(Exception(text.rpartition("\nOutput:\n")[2]))
    return ModelError(f"AOTInductor cannot compile the program ({reason})")
