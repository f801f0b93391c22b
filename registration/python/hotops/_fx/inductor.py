"""Our rewrites around Inductor, which happen twice.

The first round is before autograd, so that attention and products bring their own backward passes.
The second is on the graphs that Inductor is about to lower, forward and backward. It takes the
products that came of taking other operators apart, and joins layers into the composites that
tracing would have taken apart again. Convolutions wait for that round, which knows their layout.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, lowering
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .._library import library_path
from .convolutions import cudnn_may_use_tf32, shorten_call, take_convolutions
from .effects import returned_views
from .engine import Rewrite, Rewriter, Target
from .lower import has_true_examples, lower
from .nodes import arguments, name_of, value
from .recorder import on_examples
from .rules import chosen_passes, rules_of

_HOOK = "post_grad_custom_pre_pass"


@functools.cache
def _fingerprint() -> str:
    """Of all that a cached graph depends on: these rules, and the library's shapes and formulas."""
    digest = hashlib.sha256()
    for path in [Path(library_path), *sorted(Path(__file__).parent.rglob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _feature_maps(block: Node) -> list[Node]:
    """Those that may become channels-last. A returned view of the result would then be a copy."""
    if returned_views([block]) - {block}:
        return []
    given = arguments(block)
    return [x for x in (given["x"], given["residual"]) if x is not None and value(x).dim() == 4]


def _keep_whole(node: Node, channels_last: Collection[Node]) -> None:
    """Has Inductor call the operator, a composite too, on operands with the traced strides.

    It lays those in `channels_last` out so instead, and then follows the result's new strides.
    """

    def example_of(operand: Node) -> Any:
        example = value(operand)
        if operand not in channels_last:
            return example
        with on_examples(example.fake_mode):
            return torch.empty_like(example, memory_format=torch.channels_last)

    node.meta.setdefault("eager_input_vals", map_arg((node.args, node.kwargs), example_of))
    if node.target not in lowering.lowerings:
        exact = lowering.constrain_to_fake_tensors
        lowering.make_fallback(node.target, exact, warn=False, override_decomp=True)


@dataclass(eq=False)
class _SecondRound(CustomGraphPass):
    """Inductor has one hook here, so this also runs whatever the user had put there."""

    passes: Sequence[str]
    theirs: Sequence[Any]
    is_inference: bool
    on_convolutions: Callable[[list[Rewrite]], None] | None

    def __call__(self, graph: Graph) -> None:
        for other in self.theirs:
            other(graph)
        # Inductor cannot write C++ for a call that returns None, as `linears` does for two layers.
        is_python = not (config.cpp_wrapper or V.aot_compilation)
        rules = rules_of(self.passes, skip="conv")
        Rewriter(rules, Target.PACKAGE, allows_none=is_python).rewrite(graph)
        is_channels_last = False
        if "conv" in self.passes:
            made, is_channels_last = take_convolutions(graph, self.is_inference)
            if self.on_convolutions:
                self.on_convolutions(made)
        for node in graph.nodes:
            if name_of(node).startswith("hotops."):
                is_block = name_of(node) == "hotops.conv_block"
                channels_last = _feature_maps(node) if is_block and is_channels_last else []
                if is_block and is_python:
                    shorten_call(node)
                _keep_whole(node, channels_last)

    def uuid(self) -> str | None:
        """Part of the key of Inductor's caches. None turns them off."""
        others = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self.theirs]
        routes = cudnn_may_use_tf32(), os.environ.get("HOTOPS_TENSOR_CORES")
        key = _fingerprint(), self.passes, self.is_inference, routes, others
        return repr(key) if all(others) else None


def inductor_options(
    passes: Sequence[str],
    options: dict[str, Any],
    *,
    is_inference: bool,
    on_convolutions: Callable[[list[Rewrite]], None] | None = None,
) -> dict[str, Any]:
    """`options` for Inductor, with the second round added."""
    options = {name.replace("-", "_"): setting for name, setting in options.items()}
    theirs = options.get(_HOOK, getattr(config, _HOOK))
    theirs = theirs if isinstance(theirs, list | tuple) else [theirs] if theirs else []
    return options | {_HOOK: _SecondRound(passes, theirs, is_inference, on_convolutions)}


def compile_graph(
    module: GraphModule, inputs: list[Any], mode: str | None, options: dict[str, Any]
) -> Callable[..., Any]:
    options = dict(options)
    only, skip = options.pop("hotops.only", None), options.pop("hotops.skip", None)
    passes = chosen_passes(only, skip)
    if has_true_examples(module):
        lower(module)
        Rewriter(rules_of(passes, skip="conv"), Target.COMPILE).rewrite_module(module)
    results = map(value, module.graph.output_node().all_input_nodes)
    is_inference = not any(getattr(result, "requires_grad", False) for result in results)
    options = inductor_options(passes, options, is_inference=is_inference)
    return torch._TorchCompileInductorWrapper(mode, options, None)(module, inputs)
