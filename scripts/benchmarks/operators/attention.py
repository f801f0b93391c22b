"""attention beside scaled_dot_product_attention in FP32."""

import functools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import measure
from ..measure import Row, Table
from .attention_accuracy import backward_call, contenders, heads, math_attention


def _triangle(case: "Case") -> Tensor:
    return torch.ones(case.queries, case.keys, dtype=torch.bool, device="cuda").tril()


def _padding(case: "Case") -> Tensor:
    """For lengths from half to full."""
    lengths = torch.randint((case.keys + 1) // 2, case.keys + 1, (case.batch, 1, 1, 1))
    return (torch.arange(case.keys) < lengths).cuda()


def _as_lowest(mask: Tensor) -> Tensor:
    return torch.where(mask, 0, torch.finfo(torch.float32).min)


MASKS: dict[str, Callable[["Case"], Tensor | None]] = {
    "": lambda _: None,
    "causal": lambda _: None,
    "causal bools": _triangle,
    "causal floats": lambda case: _as_lowest(_triangle(case) & _padding(case)),
    "padding": _padding,
    "bias": lambda case: torch.randn(1, case.heads, case.queries, case.keys, device="cuda"),
    "random bools": lambda case: torch.rand(case.queries, case.keys, device="cuda") < 0.7,
}
LAYOUTS: dict[str, Callable[..., Tensor]] = {
    "": heads,
    "contiguous": lambda *shape: torch.randn(shape, device="cuda"),
    "packed": lambda batch, count, *rest: heads(batch, 3 * count, *rest)[:, count : 2 * count],
}


@dataclass
class Case:
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    mask: str = ""
    layout: str = ""
    group: int = 1

    def __str__(self) -> str:
        lengths = self.queries if self.queries == self.keys else f"({self.queries}, {self.keys})"
        group = f"groups of {self.group}" * (self.group > 1)
        words = [f"{self.batch}x{self.heads}x{lengths}x{self.size}", self.mask, self.layout, group]
        return " ".join(word for word in words if word)

    def inputs(self) -> list[Tensor | None]:
        make = LAYOUTS[self.layout]
        key_shape = (self.batch, self.heads // self.group, self.keys, self.size)
        query = make(self.batch, self.heads, self.queries, self.size)
        return [query, make(*key_shape), make(*key_shape), MASKS[self.mask](self)]

    def options(self) -> dict[str, bool]:
        return {"is_causal": self.mask == "causal", "enable_gqa": self.group > 1}

    def flops(self) -> float:
        share = 0.5 if self.mask.startswith("causal") else 1
        return 4 * self.batch * self.heads * self.queries * self.keys * self.size * share


CASES = [
    Case(32, 12, 256, 256, 64),
    Case(16, 12, 512, 512, 64, "causal"),
    Case(16, 8, 1536, 1536, 64),
    Case(4, 16, 4096, 4096, 64),
    Case(4, 16, 4096, 4096, 128, "causal"),
    Case(128, 12, 128, 128, 32),
]
MASKED_CASES = [
    Case(16, 12, 512, 512, 64, "causal bools"),
    Case(16, 12, 512, 512, 64, "causal floats"),
    Case(4, 16, 4096, 4096, 128, "causal bools"),
    Case(32, 12, 256, 256, 64, "padding"),
    Case(32, 8, 512, 512, 64, "bias"),
]


def _last_head(x: Tensor | None) -> Tensor | None:
    if x is None:
        return None
    x = x[-1:, -1:] if x.dim() == 4 else x
    return x.double() if x.is_floating_point() else x


def _row(case: Case) -> Row:
    """The error is that of the last head."""
    inputs, options = case.inputs(), case.options()
    ours = functools.partial(torch.ops.hotops.attention, *inputs, **options)
    stock = functools.partial(F.scaled_dot_product_attention, *inputs, **options)  # type: ignore[arg-type]
    route = measure.routes_of(ours)
    result, exact = ours()[-1:, -1:], math_attention(*map(_last_head, inputs), **options)
    if route == "attention/hopper":
        error = measure.checked_error(str(case), result, exact)
    else:
        error = measure.relative_error(result, exact)
    ms = measure.time_calls({"ours": ours, "stock": stock}, "cuda")
    input_bytes = sum(x.nbytes for x in inputs[:3] if x is not None)
    notes = {
        "TFLOP/s": case.flops() / ms["ours"] / 1e9,
        "scratch %": 100 * measure.scratch_bytes(ours) / input_bytes,
    }
    return Row(str(case), route, error, ms, notes)


def _with_backward(case: Case) -> Row:
    row = _row(case)
    inputs, options = case.inputs(), case.options()
    calls = {name: backward_call(f, *inputs, **options) for name, f in contenders().items()}
    ms = measure.time_calls(calls, "cuda")
    row.notes |= {"backward ms": ms["ours"], "backward speed-up": ms["stock"] / ms["ours"]}
    return row


def random_case(rng: random.Random) -> Case:
    queries = rng.choice([1, round(2 ** rng.uniform(0, 7)), *[round(2 ** rng.uniform(5, 12))] * 3])
    keys = rng.choice([queries, round(2 ** rng.uniform(2, 13))])
    size = rng.choice([8, 16, 24, 32, 40, 64, 64, 64, 80, 96, 128, 128])
    count = rng.choice([1, 4, 8, 12, 16, 32])
    most = 2**26 // (count * max(queries * keys // 4, max(queries, keys) * size))
    batch = round(2 ** rng.uniform(0, math.log2(min(max(most, 1), 4096))))
    mask, layout = rng.choice(["", *MASKS]), rng.choice(list(LAYOUTS))
    group = 4 if count > 1 and rng.random() < 0.15 else 1
    return Case(batch, count, queries, keys, size, mask, layout, group)


def sweep() -> Iterator[Row]:
    rng = random.Random(0)
    return (_row(random_case(rng)) for _ in range(100))


def from_python() -> Iterator[Row]:
    """Calls so small that the host's time is all that counts."""
    for case in (Case(1, 12, 1, 128, 64), Case(1, 12, 128, 128, 64, "padding")):
        inputs = case.inputs()
        calls = {name: functools.partial(f, *inputs) for name, f in contenders().items()}
        error = measure.relative_error(calls["ours"](), calls["stock"]())
        yield Row(f"{case} from Python", "", error, measure.time_from_python(calls))


TABLES = [
    Table("attention", lambda _: map(_with_backward, CASES)),
    Table("attention-masks", lambda _: map(_with_backward, MASKED_CASES)),
    Table("attention-sweep", lambda _: sweep()),
    Table("attention-small", lambda _: from_python(), wall_clock=True),
]
