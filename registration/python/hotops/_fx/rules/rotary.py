"""x * cos + cat([-back, front]) * sin becomes rotary, where those are the halves of x."""

import itertools
from typing import Any

import torch
from torch._inductor.pattern_matcher import Match
from torch.fx import Node

from ..engine import FLOATS, Fusion, Rewriter, Rule
from ..nodes import arguments, equal, is_last_dim, name_of, value
from ..patterns import argument, op, plus, tensor, times

_turned = op("cat", [op("neg", tensor("back")), tensor("front")], argument("dim"))
_rotation = plus(times(_turned, tensor("sin")), op("mul", tensor("one"), tensor("other")))


def _part(node: Any) -> tuple[Node, Any, list[Node]] | None:
    """For a range of a tensor's last dim: that tensor, the start, and the nodes that cut it."""
    is_item = name_of(node) == "getitem"
    cut = node.args[0] if is_item else node
    if name_of(cut) not in ("slice", "narrow", "chunk", "split", "split_with_sizes"):
        return None
    given, whole = arguments(cut), cut.args[0]
    if not is_last_dim(given["dim"], value(whole)) or given.get("step", 1) != 1:
        return None
    if is_item:
        starts = [0, *itertools.accumulate(part.shape[-1] for part in value(cut))]
        return whole, starts[node.args[1] % len(value(cut))], [node, cut]
    start = value(given["start"])
    if isinstance(start, int) and start < 0:
        start += value(whole).shape[-1]
    return whole, 0 if start is None else start, [node]


def _find(node: Node, _: Rewriter) -> Fusion | None:
    match = _rotation.match(node)
    if not isinstance(match, Match):
        return None
    found = match.kwargs
    front, back = _part(found["front"]), _part(found["back"])
    if not front or not back or front[0] is not back[0]:
        return None
    x, factors = front[0], [found["one"], found["other"]]
    if x not in factors or not is_last_dim(found["dim"], value(x)):
        return None
    factors.remove(x)
    width = value(x).shape[-1]
    sizes = [value(found[half]).shape[-1] for half in ("front", "back")]
    if not all(
        map(equal, [front[1], back[1], *sizes], [0, width // 2, width // 2, width - width // 2])
    ):
        return None
    return Fusion(
        [node],
        match.nodes,
        front[2] + back[2],
        lambda use: torch.ops.hotops.rotary(*use([x, factors[0], found["sin"]])),
    )


RULES = [Rule("rotary", "x * cos + rotate_half(x) * sin", _find, FLOATS)]
