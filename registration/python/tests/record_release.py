"""Adds this version's schemas and models to released/. Run it once for each release:

PYTHONPATH=registration/python:scripts python registration/python/tests/record_release.py
"""

import io
import zipfile
from pathlib import Path

import torch
from torch.jit._trace import trace  # torch 2.16 has no public name for it.

import hotops
from composites import COMPOSITES
from families import calls

CALLS = calls("variants", "corners", "composites") + COMPOSITES


class EveryCall(torch.nn.Module):
    def forward(self, inputs):
        return tuple(call.ours(*own) for call, own in zip(CALLS, inputs, strict=True))


def save(model, x, path):
    """The input and outputs go in as an extra file. Debug records hold local paths, so stay out."""
    record, archive = io.BytesIO(), io.BytesIO()
    torch.save((x, model(x)), record)
    archive.write(model.save_to_buffer(_extra_files={"record.pt": record.getvalue()}))
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(path, "x") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))


def record(folder):
    folder.mkdir()
    public = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("hotops::")]
    lines = sorted(f"{schema}\n" for schema in public if "::_" not in schema.name)
    (folder / "schemas.txt").write_text("".join(lines))

    inputs = tuple(call.inputs() for call in CALLS)
    save(trace(EveryCall(), (inputs,)), inputs, folder / "traced.pt")


if __name__ == "__main__":
    record(Path(__file__).parent / "released" / hotops.__version__)
