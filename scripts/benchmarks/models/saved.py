"""Takes a model the way a user does: traced, saved, through `hotops optimize`, and loaded again."""

import json
import os
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# Newer releases of torch no longer export these from torch.jit.
from torch.jit._script import script
from torch.jit._serialization import load
from torch.jit._trace import trace

Inputs = tuple[torch.Tensor, ...]


class FirstOutput(torch.nn.Module):
    """A transformers model that takes tensors by position and returns one, so that it traces."""

    def __init__(self, model: torch.nn.Module, *input_names: str) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]


@dataclass
class Optimized:
    original: torch.nn.Module
    optimized: torch.nn.Module
    report: dict[str, Any]


def differentiates(inputs: Inputs) -> bool:
    """Whether the model that takes these calls `autograd.grad` in its `forward`."""
    return any(x.requires_grad for x in inputs)


def optimize(model: torch.nn.Module, inputs: Inputs, stem: Path, *arguments: str) -> Optimized:
    """Writes STEM.pt and STEM-optimized.pt. A trace holds its device, so they run only there."""
    build = Path(os.environ["HOTOPS_BUILD_DIR"])
    original, optimized = f"{stem}.pt", f"{stem}-optimized.pt"
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        if differentiates(inputs):  # Tracing would miss a backward pass on another thread.
            script(model.eval()).save(original)
        else:
            trace(model.eval(), inputs, check_trace=False).save(original)
        command = [
            build / "bin/hotops",
            "optimize",
            original,
            *arguments,
            "-o",
            optimized,
            "--json",
        ]
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip() or f"hotops ended with {done.returncode}")
        torch.ops.load_library(str(build / "lib/libhotops.so"))
        return Optimized(load(original), load(optimized), json.loads(done.stdout))
