"""Attention becomes ours: PyTorch's function, its kernels, its fused layers, or written out."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...engine import FP32, Fusion, Rewriter, Rule, WithInductor, same_call
from ...nodes import arguments, equal, name_of, value
from ...recorder import Recorder
from . import written_out
from .operands import factor_of, is_grouped, operand

ops = torch.ops.hotops

# What `scaled_dot_product_attention` decomposes into in FP32. Their first result is the attention.
_KERNELS = (
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
)


def _find_call(node: Any, rewriter: Rewriter) -> Fusion | None:
    is_kernel = (
        name_of(node) == "getitem" and name_of(node.args[0]) in _KERNELS and node.args[1] == 0
    )
    if not is_kernel and name_of(node) != "scaled_dot_product_attention":
        return None
    call: Node = node.args[0] if is_kernel else node
    given = arguments(call)
    if given["dropout_p"] != 0:
        return None

    inputs = [given[name] for name in ("query", "key", "value")]
    shapes = [value(x).shape for x in inputs]
    has_heads = min(map(len, shapes)) > 2
    is_even = has_heads and all(equal(shape[-3], shapes[0][-3]) for shape in shapes)
    scale, size = given["scale"], shapes[0][-1]
    if scale is None and isinstance(size, int) and size > 0:
        scale = size**-0.5
    is_known, heads = isinstance(scale, float), shapes[0][-3] if is_even else 1
    found = [
        operand(x).traced_back(call, rewriter.effects, with_factor=with_factor, heads=count)
        for x, with_factor, count in zip(
            inputs, [is_known, is_known, False], [1, heads, heads], strict=True
        )
    ]
    factor = factor_of(*found)

    def build(use: Recorder) -> Tensor:
        return ops.attention(
            *(x.as_batch(use, shape[:-2]) for x, shape in zip(found, shapes, strict=True)),
            use(given.get("attn_mask", given.get("attn_bias"))),
            is_causal=use(given["is_causal"]),
            scale=use(given["scale"]) if factor == 1 else scale * factor,
            enable_gqa=given.get("enable_gqa", not is_even) or is_grouped(*found),
        )

    return Fusion([node], [node, call], [step for x in found for step in x.passed], build)


RULES = [
    Rule("attention", name, find, FP32, WithInductor.ALWAYS)
    for name, find in [
        ("scaled_dot_product_attention", _find_call),
        ("written-out attention", written_out.find),
        (
            "nn.MultiheadAttention",
            same_call("_native_multi_head_attention", ops.multi_head_attention),
        ),
        (
            "nn.TransformerEncoderLayer",
            same_call("_transformer_encoder_layer_fwd", ops.encoder_layer),
        ),
    ]
]
