"""Holds the driver to its releases: the files that they wrote, their flags and their JSON fields.

Each folder of released/ has a model, original.pt. To record the rest for a new release, copy that
into a new folder and run: python graphs/tests/test_released.py PROGRAM FOLDER
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
INPUTS = "randn:6x8 mask:6x8"
CALL = f"original.pt {INPUTS} --device cpu"
COMMANDS = ["run", "bench", "optimize", "inspect", "ops", "doctor"]
REPORTS = [
    f"run {CALL} --method forward --seed 3",
    f"bench optimized.pt {INPUTS} --device cpu --against original.pt --warmup 1 --iters 2",
    f"optimize {CALL} -o new.pt --only swish,cumsum --skip cumsum",
    f"optimize {CALL} -o new.pt --rtol 0 --atol 0",  # A fused GELU rounds otherwise: this fails.
    "optimize original.pt -o new.pt",
    "inspect original.pt",
    "inspect optimized.pt",
    "ops",
    "doctor --device cpu",
]


def fields(value, path=""):
    """Each field of a report, as "latency.median_ms: number". One that is null may be anything."""
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(fields(item, f"{path}[]") for item in value))
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return {prefix + key for key in value}.union(
            *(fields(item, prefix + key) for key, item in value.items())
        )
    kinds = {bool: "bool", int: "number", float: "number", str: "string"}
    return set() if value is None else {f"{path}: {kinds[type(value)]}"}


def flags(help_text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", help_text))


def recorded(release):
    return json.loads((release / "interface.json").read_text())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return request.param


def test_a_released_file_gives_the_originals_results(hotops, release, device):
    results = [
        hotops.result(model, *INPUTS.split(), "--device", device)
        for model in ("optimized.pt", "original.pt")
    ]
    assert_close(*results)
    inputs = torch.randn(6, 8, device=device), torch.randn(6, 8, device=device) > 0
    assert_close(*(torch.jit.load(m, device)(*inputs) for m in ("optimized.pt", "original.pt")))


def test_a_released_file_shows_its_record_and_can_be_optimized_again(hotops, release):
    record = hotops.json("inspect", "optimized.pt")["optimized"]
    assert record["version"] == release.name
    report = hotops.json("optimize", "optimized.pt", *INPUTS.split(), "-o", "new.pt")
    assert report["verified"]
    assert set(record["passes"]) <= set(hotops.json("inspect", "new.pt")["optimized"]["passes"])


def test_released_flags_remain(hotops, release):
    for command, released in recorded(release)["flags"].items():
        assert set(released) <= flags(hotops.ok(*command.split(), "--help")), command


def test_released_commands_keep_their_status_and_fields(hotops, release):
    for command, released in recorded(release)["reports"].items():
        outcome = hotops(*command.split(), "--json")
        assert outcome.status == released["status"], (command, outcome.err)
        assert set(released["fields"]) - fields(json.loads(outcome.out)) == set(), command


def record(program, folder):
    def run(command, where):
        words = [program, *command.split()]
        return subprocess.run(words, cwd=where, env={}, capture_output=True, text=True)

    run(f"optimize {CALL} -o optimized.pt", folder).check_returncode()
    interface = {"flags": {}, "reports": {}}
    for command in "", *COMMANDS:
        interface["flags"][command] = sorted(flags(run(f"{command} --help", folder).stdout))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        for command in REPORTS:
            done = run(f"{command} --json", scratch)
            found = fields(json.loads(done.stdout))
            typed = {field.split(": ")[0] for field in found if ": " in field}
            interface["reports"][command] = {
                "status": done.returncode,
                "fields": sorted(found - typed),
            }
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
