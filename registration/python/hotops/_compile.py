"""The ways in for `torch.export` and `torch.compile`. They import the compiler when first used."""

from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule


def optimize(
    program: ExportedProgram, only: Iterable[str] | None = None, skip: Iterable[str] | None = None
) -> ExportedProgram:
    """A program like this one that calls the hotops operators. The two share their weights.

    `only` and `skip` choose among the passes: "attention", "rotary", "swish", "swiglu", "cumsum",
    "scan", "linear", "conv", "norm" and "copies".
    """
    from ._fx import rewrite_program

    return rewrite_program(program, only, skip)[0]


class _Backend:
    """`torch.compile(model, backend="hotops")`: our rewrites, and then Inductor."""

    __name__ = "hotops"

    def __call__(
        self,
        module: GraphModule,
        inputs: list[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Callable[..., Any]:
        from ._fx.inductor import compile_graph

        return compile_graph(module, inputs, mode, options or {})

    def reset(self) -> None:
        """For `torch.compiler.reset`, which frees the CUDA graphs of "reduce-overhead"."""
        if torch.cuda.is_initialized():
            from torch._inductor.cudagraph_trees import reset_cudagraph_trees

            reset_cudagraph_trees()


backend = _Backend()

# torch 2.11 cannot trace the kernel of `nn.TransformerEncoderLayer` at dynamic sizes, and would run
# such a model uncompiled from its second input shape on.
_ENCODER_LAYER = "aten::_transformer_encoder_layer_fwd"
if not torch._C._dispatch_has_kernel_for_dispatch_key(_ENCODER_LAYER, "Meta"):
    torch.library.impl(_ENCODER_LAYER, "Meta", lambda x, *_, **__: x.new_empty(x.shape))

# An installed package declares this entry point. A checkout hands it to Dynamo, which takes a
# second to import. `register_backend` would clash with Dynamo's own call, once it has loaded this.
_ENTRY = EntryPoint("hotops", f"{__name__}:backend", "torch_dynamo_backends")
if not entry_points(group=_ENTRY.group, name=_ENTRY.name):
    from torch._dynamo.backends import registry

    registry._BACKENDS.setdefault(_ENTRY.name, _ENTRY)
