"""Which convolutions we take from Inductor, and whether they run channels-last.

Inductor calls cuDNN, and fuses the steps behind that call with whatever follows them. Its layout is
kept, and so is each layer on which our kernel would not gain.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from .engine import FP32, Fusion, Rewrite, Rewriter, Rule, Target, WithInductor
from .nodes import arguments, equal, is_plain, readers, value
from .recorder import Recorder, with_shape
from .rules import conv

_MOST_SMALL_WORK = 2**22  # Multiply-adds, which take about a launch's time as plain sums.
_LEAST_PASS = 2**20  # Results. A pass over fewer is one launch, and our kernels add as much.
_SHORT_TENSORS = ["x", "weight", "bias", "running_mean", "running_var", "norm_weight", "norm_bias"]
_SHORT_TENSORS += ["residual"]
_SHORT_OPTIONS = ["eps", "addition", "activation"]


def cudnn_may_use_tf32() -> bool:
    cudnn: Any = torch.backends.cudnn  # Its stubs lack the settings for each kind of operator.
    return cudnn.conv.fp32_precision == "tf32"


def _typical(sizes: Any) -> Any:
    """With the numbers that the graph was traced at, or None for one that depends on data."""
    return map_aggregate(sizes, lambda n: n if isinstance(n := value(n), int) else n.node.hint)


def _has_known_sizes(node: Node) -> bool:
    """Where they depend on data, so does the result's layout, which Inductor must know ahead."""
    tensors = [value(x) for x in (node, *node.args[:2])]
    return None not in _typical([n for x in tensors for n in (*x.shape, *x.stride())])


def _is_on_a_gpu(node: Node) -> bool:
    return value(node).is_cuda


def _candidates(graph: Graph) -> list[Node]:
    nodes = graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    return [
        node
        for node in nodes
        if is_plain(y := value(node))
        and y.dtype == torch.float32
        and _is_on_a_gpu(node)
        and not arguments(node)["transposed"]
        and _has_known_sizes(node)
    ]


def _is_on_hopper(node: Node) -> bool:
    return torch.cuda.get_device_capability(value(node).device) == (9, 0)


def _stand_in(example: Tensor, is_channels_last: bool) -> Tensor:
    """A real tensor like the example, which holds no values."""
    sizes, strides = _typical([[*example.shape], example.stride()])
    if is_channels_last and example.dim() == 4:
        strides = torch._prims_common.make_channels_last_2d_strides_for(sizes)
    return torch.empty_strided(sizes, strides, dtype=example.dtype, device=example.device)


def _saves_a_pass(node: Node) -> bool:
    """Before a reduction, such as a group norm, Inductor adds the bias at no cost."""
    return _typical(value(node).numel()) >= _LEAST_PASS and all(
        torch.Tag.pointwise in getattr(user.target, "tags", ()) for user in readers(node)
    )


def _gains(node: Node, is_channels_last: bool) -> bool:
    """By the cost model that routes each call."""
    given = arguments(node)
    x, weight = value(given["input"]), value(given["weight"])
    options = _typical([given[name] for name in ("stride", "padding", "dilation", "groups")])
    with unset_fake_temporarily():
        operands = _stand_in(x, is_channels_last), _stand_in(weight, False)
        return torch.ops.hotops._conv_gains(*operands, *options, _saves_a_pass(node))


def _is_small_product(node: Node) -> bool:
    """Whether it maps one pixel to one, as a squeeze-and-excitation block's layers do."""
    given = arguments(node)
    x, weight, y = value(given["input"]), value(given["weight"]), value(node)
    is_one_pixel = all(equal(size, 1) for each in (x, weight, y) for size in each.shape[2:])
    if not is_one_pixel or any(given["padding"]) or given["groups"] != 1:
        return False
    return 0 < _typical(x.shape[0] * weight.numel()) <= _MOST_SMALL_WORK


def _as_sums(node: Node, _: Rewriter) -> Fusion | None:
    """Inductor makes one kernel of these and the steps behind them, and that spares a launch."""

    def build(use: Recorder) -> Tensor:
        x, weight, bias = use(node.args[:3])
        rows = with_shape(x, [x.shape[0], 1, x.shape[1]])
        y = (rows * with_shape(weight, weight.shape[:2])).sum([2])
        return with_shape(y if bias is None else y + bias, value(node).shape)

    return Fusion([node], [node], [], build) if node.meta.get(conv.CHOSEN) else None


_AS_SUMS = [Rule("conv", "convolution of one pixel", _as_sums, FP32, WithInductor.ALWAYS)]


def _take(
    graph: Graph, is_wanted: Callable[[Node], bool], rules: Sequence[Rule] = conv.RULES
) -> list[Rewrite]:
    candidates = _candidates(graph)
    for node in candidates:
        node.meta[conv.CHOSEN] = is_wanted(node)
    rewriter = Rewriter(rules, Target.PACKAGE)
    if any(node.meta[conv.CHOSEN] for node in candidates):
        rewriter.rewrite(graph)
    return rewriter.made


def _inductor_turns_channels_last(graph: Graph) -> bool:
    return GraphLowering.decide_layout_opt(graph.owning_module, is_inference=True)


def take_convolutions(graph: Graph, is_inference: bool) -> tuple[list[Rewrite], bool]:
    """What was rewritten, and whether the new blocks are to get channels-last inputs."""
    if not _candidates(graph):
        return [], False
    if not cudnn_may_use_tf32():  # Its FP32 kernels lose to ours, and are fastest in planes.
        made = _take(graph, _is_small_product, _AS_SUMS) if is_inference else []
        return made + _take(graph, _is_on_hopper), False
    # Inductor hands a branch its operands in whatever layout they have come to have.
    if not is_inference or graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        return [], False
    was_channels_last = _inductor_turns_channels_last(graph)
    made = _take(graph, _is_small_product, _AS_SUMS)
    made += _take(graph, lambda node: _gains(node, was_channels_last))
    if not made:
        return [], False
    if _inductor_turns_channels_last(graph):
        return made, True
    # Inductor judges by the layers that are left. In planes, they would transpose to and fro.
    if was_channels_last:
        made += _take(graph, lambda node: value(node).dim() == 4)
    return made, was_channels_last


def shorten_call(node: Node) -> None:
    """Turns a `conv_block` into the form that Python calls faster, if that can stand for it."""
    given = arguments(node)
    window = [*given["stride"], *given["padding"], *given["dilation"], given["groups"]]
    is_even = len(given["stride"]) == len(given["padding"]) == len(given["dilation"])
    is_common = node.kwargs.keys() <= {*_SHORT_TENSORS, *_SHORT_OPTIONS}
    if is_even and is_common and all(isinstance(number, int) for number in window):
        node.target, node.kwargs = torch.ops.hotops._short_conv_block.default, {}
        node.args = (*map(given.get, _SHORT_TENSORS), window, *map(given.get, _SHORT_OPTIONS))
