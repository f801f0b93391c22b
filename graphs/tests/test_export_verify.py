"""The verdicts of `python -m hotops optimize`, on programs whose rewrite is made to go wrong."""

import itertools
import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn

from hotops._command import optimize, tolerance, values

ours = torch.ops.hotops
ticks = itertools.count()


@torch.library.custom_op("export_verify::drift", mutates_args=())
def drift(x: torch.Tensor) -> torch.Tensor:
    return x + next(ticks)


drift.register_fake(torch.empty_like)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("kept", torch.zeros(4))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long), persistent=False)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture
def check(python_hotops, monkeypatch):
    """Optimizes a function of (self, x). `spoil` changes the node of the last `cumsum` of ours."""

    def run(function, *words, spoil=None, x=None):
        x = torch.linspace(1, 2, 4) if x is None else x
        torch.export.save(torch.export.export(Function(function), (x,)), "model.pt2")
        rewrite = optimize.rewrite_program

        def scans(program):
            return list(program.graph.find_nodes(op="call_function", target=ours.cumsum.default))

        def spoiled(original, *arguments, **options):
            program, rewrites = rewrite(original, *arguments, **options)
            if len(scans(program)) == len(scans(rewrite(original)[0])):
                spoil(scans(program)[-1])
                program.graph_module.recompile()
            return program, rewrites

        with monkeypatch.context() as patch:
            if spoil:
                patch.setattr(optimize, "rewrite_program", spoiled)
            command = ["optimize", "model.pt2", "-o", "fast.pt2", "--iters", "0", "--json"]
            outcome = python_hotops(*command, *words)
        report = json.loads(outcome.out)
        assert outcome.status == (0 if report["written"] else 1), outcome.err
        assert Path("fast.pt2").exists() == report["written"]
        Path("fast.pt2").unlink(missing_ok=True)
        assert os.listdir() == ["model.pt2"]
        verdicts = {one["name"]: one["verdict"] for one in report.get("differences", [])}
        return report | {"verdicts": verdicts, "notes": " ".join(report.get("notes", []))}

    return run


def reverse(node):
    node.update_kwarg("reverse", True)


def two_scans(self, x):
    first = x.cumsum(0)
    return first, (x + 1).cumsum(0)


def test_a_wrong_rewrite_is_refused_and_found(check):
    report = check(two_scans, spoil=reverse)
    assert report["verdicts"] == {"output.0": "agrees", "output.1": "differs"}
    assert not report["written"] and not report["verified"]
    assert report["pass_at_fault"] == "cumsum"
    assert "test_export_verify.py:" in report["place_at_fault"]["source"]


def test_the_fault_is_found_among_other_passes(check):
    def function(self, x):
        return (x * x.sigmoid()).cumsum(0) @ x

    report = check(function, spoil=reverse)
    assert {one["pass"] for one in report["rewrites"]} == {"swish", "cumsum", "linear"}
    assert report["pass_at_fault"] == "cumsum"


def test_a_rewritten_program_that_raises_is_refused(check):
    def add_a_failing_check(node):
        with node.graph.inserting_after(node):
            node.graph.call_function(torch.ops.aten._assert_async.msg, (node, "spoiled"))

    report = check(two_scans, spoil=add_a_failing_check)
    assert report["failure"].startswith("the rewritten model fails (forward raised: ")
    assert report["pass_at_fault"] == "cumsum"


def test_an_ignored_value_or_a_wide_tolerance_lets_it_pass(check):
    report = check(two_scans, "--ignore", "output.1", spoil=reverse)
    assert report["verified"] and report["verdicts"]["output.1"] == "ignored"
    assert check(two_scans, "--atol", "100", spoil=reverse)["verdicts"]["output.1"] == "agrees"


@pytest.mark.parametrize("name", ["argument.x", "state.kept"])
def test_what_a_call_changes_is_compared(check, name):
    def function(self, x):
        (x if name == "argument.x" else self.kept).add_(x.cumsum(0))
        return torch.ones(1)

    assert check(function)["verdicts"] == {"output": "agrees", name: "agrees"}
    assert check(function, spoil=reverse)["verdicts"] == {"output": "agrees", name: "differs"}


def test_a_value_that_varies_is_not_verified_and_excuses_no_other(check):
    def function(self, x):
        return drift(x), x.cumsum(0)

    report = check(function)
    assert report["verdicts"] == {"output.0": "varies", "output.1": "agrees"}
    assert report["written"] and not report["verified"]
    assert not check(function, spoil=reverse)["written"]


def test_a_random_program_runs_from_one_seed(check, device):
    report = check(lambda self, x: (x + torch.rand_like(x)).cumsum(0), "--device", device)
    assert report["verified"] and "the model is random" in report["notes"]


def test_float64_excuses_rounding_unless_a_tolerance_is_set(check):
    def function(self, x):
        return ((x.float() + torch.ones(4) * 1000) - 1000).cumsum(0)

    def round_less(node):
        node.update_arg(0, node.graph.find_nodes(op="placeholder")[-1])

    x = torch.linspace(0.001, 0.002, 4)
    report = check(function, spoil=round_less, x=x)
    assert report["verified"] and report["verdicts"] == {"output": "rounding"}
    assert "more exact than the original" in report["notes"]
    assert not check(function, "--rtol", "2e-5", spoil=round_less, x=x)["written"]


def test_a_program_that_fills_a_cache_is_compared_in_its_first_call(check):
    def function(self, x):
        self.kept.index_copy_(0, self.position, x[:1])
        self.position.add_(3)
        return x.cumsum(0)

    report = check(function, "--iters", "1")
    assert report["verified"] and report["ran_our_kernels"] and "speedup" not in report
    assert "first calls were compared" in report["notes"]


def test_a_program_that_fills_a_cache_later_is_verified_and_not_timed(check):
    def function(self, x):
        self.kept.index_copy_(0, self.position, x[:1])
        self.position.add_(1)
        return x.cumsum(0)

    report = check(function, "--iters", "5")
    assert report["verified"] and "the model could not be timed" in report["notes"]


NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("new", "old", "is_excessive"),
    [
        ([1.00001, NAN, INF], [1.0, NAN, INF], False),
        ([1.0001], [1.0], True),
        ([1.1, -1e9], [1.0, -1e9], True),
        ([NAN], [1.0], True),
        ([-INF], [INF], True),
        ([2**62 + 1], [2**62], True),
        ([1], [1.0], True),
        ([1.0, 1.0], [1.0], True),
        ([1 + 1e-3j], [1 + 0j], True),
        ([], [], False),
    ],
)
def test_the_tolerance_is_the_drivers(new, old, is_excessive):
    difference = values.compare("output", torch.tensor(new), torch.tensor(old))
    assert tolerance.is_excessive(difference, None, None) == is_excessive


@pytest.mark.parametrize(
    ("new", "old", "exact", "excuse"),
    [
        ([1.001], [1.01], [1.0], "more exact than"),
        ([0.985], [1.01], [1.0], "as exact as"),
        ([1.03], [1.01], [1.0], None),
        ([1.5], [2.0], [1.0], None),
        ([3e-7], [0.0], [0.0], "0 but for rounding"),
        ([1e-3], [1e-8], [0.0], None),
    ],
)
def test_rounding_is_judged_against_float64(new, old, exact, excuse):
    found = tolerance.excuse_as_rounding(
        torch.tensor(new), torch.tensor(old), torch.tensor(exact, dtype=torch.float64)
    )
    assert found is None if excuse is None else excuse in found
