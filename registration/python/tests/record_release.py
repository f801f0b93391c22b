"""Adds this version's schemas and models to released/. Run it once for each release."""

import io
import zipfile
from pathlib import Path

import torch

import hotops


class EveryOperator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = hotops.Linear(4, 4, activation="gelu")

    def forward(self, x):
        mask, weight = x > 0, self.layer.weight
        return (
            torch.ops.hotops.cumsum(x, 0),
            torch.ops.hotops.cumsum(x, -1, dtype=torch.float64, reverse=True, exclusive=True),
            torch.ops.hotops.masked_cumsum(x, mask, 1),
            torch.ops.hotops.masked_cumsum(x, x, 0, reverse=True),
            torch.ops.hotops.masked_cumsum(x.log(), mask, 1, exclusive=True, drop_masked=True),
            torch.ops.hotops.swish(x),
            torch.ops.hotops.swish(x, 1.702),
            torch.ops.hotops.swiglu(x, x[0]),
            torch.ops.hotops.matmul(x, weight),
            torch.ops.hotops.matmul(x, weight, x[0], activation="swish"),
            torch.ops.hotops.matmul(x, weight, activation="relu"),
            torch.ops.hotops.linear(x, weight, activation="gelu_tanh"),
            self.layer(x),
        )


def save(model, x, path):
    """The input and outputs go in as an extra file. Debug records hold local paths, so stay out."""
    record, archive = io.BytesIO(), io.BytesIO()
    torch.save((x, model(x)), record)
    torch.jit.save(model, archive, {"record.pt": record.getvalue()})
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(path, "x") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))


def main():
    folder = Path(__file__).parent / "released" / hotops.__version__
    folder.mkdir()
    public = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("hotops::")]
    lines = sorted(f"{schema}\n" for schema in public if "::_" not in schema.name)
    (folder / "schemas.txt").write_text("".join(lines))

    torch.manual_seed(0)
    model, x = EveryOperator().eval().requires_grad_(False), torch.randn(3, 4)
    save(torch.jit.script(model), x, folder / "scripted.pt")
    save(torch.jit.trace(model, x), x, folder / "traced.pt")


if __name__ == "__main__":
    main()
