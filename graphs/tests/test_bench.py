"""How `hotops bench` reports time."""

import re
import time

import pytest
import torch

SLEEPER = "def forward(self, x):\n  return torch.ops.bench_test.sleep(x)"


@pytest.fixture
def sleeper(save_script):
    """Gives a model that sleeps for each of these seconds in turn, and then no more."""
    pauses = []

    def sleep(x):
        time.sleep(pauses.pop(0) if pauses else 0)
        return x + 1

    def save(*seconds):
        pauses.extend(seconds)
        return save_script(SLEEPER)

    with torch.library._scoped_library("bench_test", "DEF") as library:
        library.define("sleep(Tensor x) -> Tensor")
        library.impl("sleep", sleep, "CPU")
        yield save


def test_the_warm_up_shows_each_first_call_and_long_times_are_in_seconds(hotops, sleeper):
    text = hotops.ok("bench", sleeper(1.0), "ones:1", "--iters", 1)
    assert re.search(r"warm-up [\d.]+ s over 5 calls: [\d.]+ s, ", text)
    assert "e+" not in text


@pytest.mark.parametrize("warmup", [0, 1, 3])
def test_warm_up_calls_are_listed_apart_from_timed_ones(hotops, sleeper, identity, warmup):
    words = ["ones:1", "--warmup", warmup, "--iters", 2]
    alone = hotops.json("bench", identity, *words)
    assert (len(alone["warmup_ms"]), alone["latency"]["iterations"]) == (warmup, 2)
    # The call whose results are compared is the first, and so counts as warm-up.
    both = hotops.json("bench", identity, *words, "--against", sleeper(0.05))
    assert len(both["against"]["warmup_ms"]) == max(warmup, 1)
    assert both["against"]["warmup_ms"][0] >= 50


def test_a_few_calls_decide_nothing(hotops, sleeper, identity):
    words = ["ones:1", "--against", identity, "--iters", 3]
    assert "too few calls to judge" in hotops.ok("bench", identity, *words)
    assert hotops.json("bench", sleeper(), *words)["slower"] is False
