"""What was released keeps working. Files under released/ are added to, and never changed."""

import io
import pickle
from pathlib import Path

import pytest
import torch

import hotops
import record_release

RELEASED = Path(__file__).parent / "released"


def check_schemas(folder):
    lines = (folder / "schemas.txt").read_text().splitlines()
    assert lines
    for old in map(torch._C.parse_schema, lines):
        new = torch._C._get_schema(old.name, old.overload_name)
        assert new.is_backward_compatible_with(old), f"{new} breaks {old}"


def check_model(path, device):
    files = {"record.pt": b""}
    model = torch.jit.load(path, device, _extra_files=files)
    x, outputs = torch.load(io.BytesIO(files["record.pt"]), device)
    torch.testing.assert_close(model(x), outputs, rtol=1.3e-6, atol=1e-6)


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def test_schemas_accept_every_call_that_a_release_did(folder):
    check_schemas(folder)


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/*.pt")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_saved_models_give_their_recorded_outputs(path, device):
    check_model(path, device)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("_functions", "cumsum linear masked_cumsum matmul swiglu swish"),
        ("_modules", "Linear MaskedCumsum SwiGLU Swish TensorMatmul"),
    ],
)
def test_pickles_find_functions_and_layers_where_0_1_0_had_them(module, names):
    for name in names.split():
        assert pickle.loads(f"chotops.{module}\n{name}\n.".encode()) is getattr(hotops, name)


def test_every_public_operator_has_a_record_and_so_enters_the_next_release():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("hotops::")}
    public = {name for name in names if "::_" not in name}
    assert public == {f"hotops::{call.name}" for call in record_release.CALLS}


def test_this_build_can_be_recorded_as_a_release(tmp_path):
    record_release.record(tmp_path / "next")
    check_schemas(tmp_path / "next")
    check_model(tmp_path / "next/traced.pt", "cpu")
