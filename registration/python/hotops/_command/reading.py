"""Loads an exported program, or says what else the file is."""

import contextlib
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from .errors import InputError, cause, listing

HOW_TO_EXPORT = "save the model with torch.export.save(torch.export.export(model, inputs), path)"

# A record that only such an archive has, and what to say of it.
OTHER_ARCHIVES = {
    "data/aotinductor/": "is an AOTInductor package, which is compiled already; 'hotops run' and "
    "'hotops bench' take it, and this command takes the exported program that it came from",
    "constants.pkl": "is a TorchScript model, not an exported program; use 'hotops optimize'",
    "data.pkl": f"is a torch.save file, which holds no program; {HOW_TO_EXPORT}",
    "serialized_exported_program.json": "is in the format of torch 2.7 and older; load it with "
    "torch.export.load, and save it again",
}


@contextlib.contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    """Opens a file. Any error in the block becomes an InputError with the file's name."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError("is not a regular file")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot read: {cause(error)}") from None
    except Exception as error:
        raise InputError(f"{path}: {cause(error)}") from None


def load_program(path: str) -> tuple[ExportedProgram, dict[str, str]]:
    """The program and the archive's extra files."""
    with reading(path) as file:
        _check_archive(file)
        file.seek(0)
        try:
            contents = load_pt2(file)  # torch.export.load would log the cause and raise another.
        except Exception as error:
            raise InputError(_why_unloadable(error)) from None
        return contents.exported_programs["model"], contents.extra_files


def _check_archive(file: BinaryIO) -> None:
    head = file.read(32)
    if head[4:8] == b"PTMF":  # TorchScript in a flatbuffer
        raise InputError(OTHER_ARCHIVES["constants.pkl"])
    if head.startswith(b"version https://git-lfs"):
        raise InputError("is a Git LFS pointer; fetch the content with 'git lfs pull'")
    if not head.startswith(b"PK"):
        raise InputError(f"is not an exported program; {HOW_TO_EXPORT}")
    try:
        with zipfile.ZipFile(file) as archive:
            # Torch keeps its records in one top folder.
            records = {name.split("/", 1)[-1]: name for name in archive.namelist()}
            _check_records(list(records))
            if damaged := archive.testzip():  # Torch would take damaged weights as they are.
                raise InputError(f"damaged: the checksum of '{damaged}' is wrong")
            missing = _missing_operators(archive.read(records["models/model.json"]).decode())
    except zipfile.BadZipFile:
        raise InputError("damaged: it starts as a zip archive, and is cut short") from None
    if missing:
        raise InputError(
            f"needs {listing(missing)}, which no loaded library provides; use --load LIBRARY"
        )


def _check_records(records: list[str]) -> None:
    for mark, refusal in OTHER_ARCHIVES.items():
        if any(record.startswith(mark) for record in records):
            raise InputError(refusal)
    models = [record for record in records if record.startswith(("models/", "data/executorch/"))]
    if not models:
        raise InputError(f"is not an exported program; {HOW_TO_EXPORT}")
    if models != ["models/model.json"]:
        raise InputError(
            f"holds {listing(models)}; save each program to its own file, with torch.export.save"
        )


def _missing_operators(program_json: str) -> list[str]:
    called = set(re.findall(r'"target": ?"torch\.ops\.(\w+)\.(\w+)', program_json))
    return sorted(
        f"{space}::{name}"
        for space, name in called
        if space != "higher_order" and not hasattr(getattr(torch.ops, space), name)
    )


def _why_unloadable(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    reason = cause(error)
    if "pytree" in reason:
        reason += "; --load MODULE imports the module that registers that type"
    return f"torch {torch.__version__} cannot load it: {reason}"
