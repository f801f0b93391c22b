"""One model per operator and a pipeline of the three, each beside its stock twin.

    python graphs/examples/models.py FOLDER

saves NAME.pt, which calls hotops, and NAME_stock.pt, which computes the same with stock operators,
as TorchScript; and pipeline_stock.pt2, as an exported program.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.jit._script import script  # Recent releases no longer export it from torch.jit.

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("HOTOPS_BUILD_DIR", ROOT / "build"))


class MaskedCumsum(nn.Module):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return torch.ops.hotops.masked_cumsum(x, mask, 1)


class StockMaskedCumsum(nn.Module):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return torch.cumsum(x * mask, 1)


class Swish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.hotops.swish(x)


class StockSwish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(x)


class Matmul(nn.Module):
    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        return torch.ops.hotops.matmul(x, w)


class StockMatmul(nn.Module):
    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        return x @ w


class Pipeline(nn.Module):
    def forward(self, x: Tensor, w: Tensor, mask: Tensor) -> Tensor:
        hidden = torch.ops.hotops.matmul(x, w, activation="swish")
        return torch.ops.hotops.masked_cumsum(hidden, mask, 1)


class StockPipeline(nn.Module):
    def forward(self, x: Tensor, w: Tensor, mask: Tensor) -> Tensor:
        hidden = x @ w
        return torch.cumsum(hidden * torch.sigmoid(hidden) * mask, 1)


TWINS: dict[str, tuple[nn.Module, nn.Module]] = {
    "masked_cumsum": (MaskedCumsum(), StockMaskedCumsum()),
    "swish": (Swish(), StockSwish()),
    "matmul": (Matmul(), StockMatmul()),
    "pipeline": (Pipeline(), StockPipeline()),
}


def export_pipeline(path: Path) -> None:
    """For the device at hand. The example inputs are saved too, and `optimize` verifies on them."""
    device, inner = ("cuda", 2048) if torch.cuda.is_available() else ("cpu", 64)
    with torch.device(device):
        x, w = torch.randn(16, 1024, inner), torch.randn(inner, 768)
        program = torch.export.export(StockPipeline(), (x, w, torch.rand(16, 1024, 1) < 0.5))
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Saves the example models.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    export_pipeline(folder / "pipeline_stock.pt2")
    torch.ops.load_library(BUILD_DIR / "lib" / "libhotops.so")
    for name, (ours, stock) in TWINS.items():
        script(ours).save(str(folder / f"{name}.pt"))
        script(stock).save(str(folder / f"{name}_stock.pt"))


if __name__ == "__main__":
    main()
