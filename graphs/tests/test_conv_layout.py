"""Both front ends let a network run channels-last only where nothing can tell."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from hotops import optimize
from watching import has_hopper_kernels

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
each_front_end = pytest.mark.parametrize("front_end", ["TorchScript", "export"])


def pooled(y):
    return F.adaptive_avg_pool2d(y, 1)


# What becomes of the last feature map.
UNSEEN = {
    "mean": lambda y: y.mean((2, 3)),
    "clamped": lambda y: y.clamp(0, 1).tanh().mean(1),
    "pooled and flattened": lambda y: pooled(y).flatten(1),
    "pooled and viewed": lambda y: pooled(y).view(y.size(0), -1),
    "gated by its mean": lambda y: F.max_pool2d(y * y.mean((2, 3), True).sigmoid(), 2).mean(1),
    "dropout in eval mode": lambda y: F.dropout(y, 0.5, False).mean(1),
}
SEEN = {
    "returned": lambda y: y,
    "returned after a step": lambda y: (y.mean(1), y.sigmoid()),
    "pooled and returned": pooled,
    "viewed": lambda y: y.view(y.size(0), -1),
    "flattened": lambda y: y.flatten(1),
    "pooled and flattened in part": lambda y: pooled(y).flatten(2),
    "pooled to more pixels": lambda y: F.adaptive_avg_pool2d(y, 2).flatten(1),
    "dropout in training": lambda y: F.dropout(y, 0.5, True).mean(1),
}


class Network(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.depthwise, self.pointwise = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1)
        self.head = head

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 3, 2, 1)
        return self.head(F.relu(self.pointwise(self.depthwise(x)) + x))


def optimized(hotops, front_end, model, x):
    """The module, and the `any_layout` of each of its convolutions."""
    if front_end == "export":
        program = optimize(torch.export.export(model, (x,)))
        block = torch.ops.hotops.conv_block.default
        blocks = program.graph.find_nodes(op="call_function", target=block)
        return program.module(), [node.kwargs.get("any_layout", False) for node in blocks]
    torch.jit.trace(model, x, check_trace=False).save("model.pt")
    hotops.ok("optimize", "model.pt", "-o", "fast.pt")
    fast = torch.jit.load("fast.pt")
    graph = fast.inlined_graph
    blocks = graph.findAllNodes("hotops::conv_block")
    return fast, [node.namedInput("any_layout").toIValue() for node in blocks]


@each_front_end
@pytest.mark.parametrize("head", UNSEEN | SEEN)
def test_the_first_convolution_is_freed_if_no_layout_is_seen(hotops, front_end, head):
    model, x = Network((UNSEEN | SEEN)[head]).eval(), torch.randn(2, 3, 16, 16)
    assert optimized(hotops, front_end, model, x)[1] == [head in UNSEEN, False, False]


def test_a_scripted_network_is_freed_too(hotops):
    torch.jit.script(Network(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))).save("model.pt")
    assert "a network in any layout" in hotops.ok("optimize", "model.pt", "-o", "fast.pt")


class FrozenStem(Network):
    def forward(self, x):
        with torch.no_grad():
            y = self.stem(x)
        return self.pointwise(y).mean((2, 3))


def test_a_stem_that_turns_grad_mode_off_keeps_its_layout(hotops):
    torch.jit.script(FrozenStem(None)).save("model.pt")
    report = hotops.ok("optimize", "model.pt", "-o", "fast.pt")
    assert "convolution" in report and "a network in any layout" not in report


@pytest.mark.gpu
@each_front_end
@pytest.mark.parametrize("head", UNSEEN)
def test_a_large_batch_gives_the_values_and_strides_of_the_original(hotops, front_end, head):
    torch.manual_seed(0)
    model, x = Network(UNSEEN[head]).cuda().eval(), torch.randn(32, 3, 256, 256, device="cuda")
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        fast, _ = optimized(hotops, front_end, model, x)
        result, expected = fast(x), model(x)
        exact = model.double()(x.double())
    assert result.stride() == expected.stride()
    assert (result - exact).norm() <= 1e-3 * exact.norm()  # TF32's error


@pytest.mark.parametrize(
    ("batch", "allow_tf32", "trains"),
    [(32, True, False), (2, True, False), (32, False, False), (32, True, True)],
)
def test_a_free_block_is_channels_last_only_where_that_gains(device, batch, allow_tf32, trains):
    x = torch.randint(-3, 4, (batch, 3, 256, 256), device=device).float()
    weight = torch.randint(-3, 4, (8, 3, 3, 3), device=device).float()
    options = {"activation": "relu", "allow_tf32": allow_tf32, "any_layout": True}
    with torch.set_grad_enabled(trains):
        y = torch.ops.hotops.conv_block(x, weight, None, [2], [1], [1], 1, **options)
    assert_close(y, F.conv2d(x.double(), weight.double(), None, 2, 1).relu().float())
    is_last = batch == 32 and allow_tf32 and not trains and x.is_cuda and has_hopper_kernels()
    assert y.is_contiguous(
        memory_format=torch.channels_last if is_last else torch.contiguous_format
    )
