"""What was released keeps working. Files under released/ are added to, and never changed."""

import io
from pathlib import Path

import pytest
import torch

import hotops

RELEASED = Path(__file__).parent / "released"


def schemas(version):
    lines = (RELEASED / version / "schemas.txt").read_text().splitlines()
    return [torch._C.parse_schema(line) for line in lines]


@pytest.mark.parametrize("version", sorted(folder.name for folder in RELEASED.iterdir()))
def test_schemas_accept_every_call_that_a_release_did(version):
    for old in schemas(version):
        new = torch._C._get_schema(old.name, old.overload_name)
        assert new.is_backward_compatible_with(old), f"{new} breaks {old}"


def test_every_public_operator_is_in_the_snapshot():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("hotops::")}
    public = {name for name in names if "::_" not in name}
    assert public == {schema.name for schema in schemas(hotops.__version__)}


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/*.pt")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_saved_models_give_their_recorded_outputs(path, device):
    files = {"record.pt": b""}
    model = torch.jit.load(path, device, _extra_files=files)
    x, outputs = torch.load(io.BytesIO(files["record.pt"]), device)
    torch.testing.assert_close(model(x), outputs, rtol=1.3e-6, atol=1e-6)
