"""One model per operator and a pipeline of the three, each beside its stock twin.

    python graphs/examples/models.py FOLDER

saves NAME.pt, which calls hotops, and NAME_stock.pt, which computes the same with stock operators,
as TorchScript; and pipeline_stock.pt2, as an exported program. transformer_stock.pt and
cnn_stock.pt have no twins: they are for `hotops optimize`.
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


class TransformerBlock(nn.Module):
    """384 wide, with six heads."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(384, 3 * 384), nn.Linear(384, 384)
        self.mlp = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        self.first, self.second = nn.LayerNorm(384), nn.LayerNorm(384)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, 6, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = nn.functional.scaled_dot_product_attention(query, key, value)
        x = self.first(x + self.out(mixed.transpose(1, 2).flatten(2)))
        return self.second(x + self.mlp(x))


def conv_layer(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


def cnn() -> nn.Module:
    """A stem, and then depthwise and 1 x 1 layers in turn."""
    layers = [conv_layer(3, 32, 3, stride=2), nn.MaxPool2d(3, 2, 1)]
    for width in 32, 64, 128:
        layers += [conv_layer(width, width, 3, groups=width), conv_layer(width, 2 * width, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))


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
    transformer = nn.Sequential(TransformerBlock(), TransformerBlock())
    for name, model in ("transformer", transformer), ("cnn", cnn()):
        script(model.eval()).save(str(folder / f"{name}_stock.pt"))


if __name__ == "__main__":
    main()
