"""A stock route costs what the stock expression does. The profiler shows which operators each runs.

A dispatch mode could not, since stock's products choose otherwise under one.
"""

import itertools
import math
from collections import Counter

import pytest
from torch.profiler import ProfilerActivity, profile, record_function

from benchmarks.operators.stock_routes import LAYOUTS, MODES, Case, products

PASSES = {"aten::copy_", "aten::add", "aten::add_", "aten::sum"}


def work_in(event):
    """The multiplications, those of them that are batched, and the elements in other passes."""
    work = sum(map(work_in, event.cpu_children), Counter())
    if event.name in ("aten::mm", "aten::addmm", "aten::bmm"):
        left, right = event.input_shapes[event.name == "aten::addmm" :][:2]
        count = math.prod(left) * right[-1]
        work.update(multiplied=count, batched=count * (event.name == "aten::bmm"))
    elif event.name in PASSES:
        work["moved"] = math.prod(event.input_shapes[0])
    return work


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "stock", "shapes"),
    products(m=5, k=12, n=10, batch=3),
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_no_layout_costs_more_than_in_stock(name, stock, shapes, mode):
    bias = len(shapes) - 2
    cases = [
        Case(
            name,
            stock,
            shapes,
            [a, b, *["plain"] * bias, grad],
            [*wanted, *wanted[1:] * bias],
            mode,
        )
        for a, b in itertools.product(LAYOUTS, ["plain", "columns", "swapped"])
        for grad in (["plain", "swapped"] if mode == "backward" else ["plain"])
        for wanted in [(True, True), (True, False), (False, True)]
    ]
    calls = [call for case in cases for call in case.calls("cpu").values()]
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True, acc_events=True) as trace:
        for call in calls:
            with MODES[mode](), record_function("call"):
                call()
    work = [work_in(event) for event in trace.events() if event.name == "call"]
    assert all(each["multiplied"] for each in work)
    pairs = zip(cases, work[::2], work[1::2], strict=True)
    assert [f"{case}: {ours} for {stock}" for case, ours, stock in pairs if ours - stock] == []
