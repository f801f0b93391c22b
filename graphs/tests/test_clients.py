"""Several threads call one model: `hotops bench --clients`, and the manual's server."""

import re
import subprocess
import threading
from collections import defaultdict

import pytest
import torch

SPY = "def forward(self, x):\n  return torch.ops.clients_test.spy(x)"


class Spy:
    """An operator that notes its calls from threads other than the test's, and may run `hook`."""

    def __init__(self):
        self.calls, self.hook = defaultdict(list), lambda: None

    def __call__(self, x):
        if threading.current_thread() is not threading.main_thread():
            self.calls[threading.get_native_id()].append(x)
            self.hook()
        return x + 1


@pytest.fixture
def spy():
    with torch.library._scoped_library("clients_test", "DEF") as library:
        library.define("spy(Tensor x) -> Tensor")
        library.impl("spy", spy := Spy(), "CPU")
        yield spy


def test_clients_call_at_once_and_each_has_its_own_equal_input(hotops, save_script, spy):
    together = threading.Barrier(3, timeout=120)
    spy.hook = lambda: len(spy.calls[threading.get_native_id()]) == 1 and together.wait()
    words = ["randn:8", "--clients", 3, "--warmup", 2, "--iters", 4]
    report = hotops.json("bench", save_script(SPY), *words)

    assert sum(map(len, spy.calls.values())) == 3 * (2 + 4)
    inputs = [calls[0] for calls in spy.calls.values()]
    assert len({x.data_ptr() for x in inputs}) == 3
    assert all(x.equal(inputs[0]) for x in inputs)
    clients = report["clients"]
    assert (clients["count"], clients["latency"]["iterations"]) == (3, 12)
    assert clients["changed_state"] == []
    # The other fields are those of one caller.
    assert (report["latency"]["iterations"], len(report["warmup_ms"])) == (4, 2)


def test_two_models_are_compared_by_their_throughput(hotops, identity, device):
    words = ["bench", identity, "ones:1", "--against", identity, "--iters", 3, "--device", device]
    assert not {"clients", "throughput_speedup"} & hotops.json(*words).keys()
    for count in (1, 3):
        report = hotops.json(*words, "--clients", count)
        first, second = report["clients"], report["against"]["clients"]
        assert first["latency"]["iterations"] == second["latency"]["iterations"] == 3 * count
        assert (
            report["throughput_speedup"] == first["calls_per_second"] / second["calls_per_second"]
        )
    text = hotops.ok(*words, "--clients", 2)
    assert len(re.findall(r"2 clients: [\d.]+ calls/s  median .* p99 .* over 6 calls", text)) == 2
    assert re.search(r"\nthroughput [\d.]+x\n", text)


@pytest.mark.parametrize("warmup", [0, 5])
def test_an_error_in_one_client_ends_the_run(hotops, save_script, spy, warmup):
    once = threading.Lock()

    def fail_once():
        if once.acquire(blocking=False):
            raise ValueError("out of luck")

    spy.hook = fail_once
    words = ["ones:1", "--clients", 4, "--warmup", warmup, "--iters", 5]
    message = hotops.error("bench", save_script(SPY), *words, status=1)
    assert re.search("forward raised: .*out of luck", message)


def test_the_number_of_clients_has_a_limit(hotops, identity, device):
    words = ["bench", identity, "ones:1", "--iters", 1, "--device", device, "--clients"]
    most = {"cpu": 256, "cuda": 32}[device]
    assert hotops.json(*words, most)["clients"]["latency"]["iterations"] == most
    for count in (0, most + 1):
        assert re.search(r"clients.*\b(256|32)\b", hotops.error(*words, count))


class Stateful(torch.nn.Module):
    """Each method but `forward` changes the state in its own way."""

    history: list[int]

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(2)
        self.register_buffer("scratch", torch.zeros(4, 2))
        self.last, self.history = torch.ones(3, 2), []

    def forward(self, x):
        x += self.last
        return self.norm(x).relu_()

    @torch.jit.export
    def assign(self, x):
        self.last = x
        return x

    @torch.jit.export
    def fill(self, x):
        self.scratch[:3] = x
        return self.scratch.sum()

    @torch.jit.export
    def append(self, x):
        self.history.append(1)
        return x

    @torch.jit.export
    def normalize(self, x):
        return torch.batch_norm(
            x, None, None, self.scratch[0], self.scratch[1], True, 0.01, 1.0, False
        )


@pytest.mark.parametrize(
    ("method", "changed"),
    [
        ("forward", []),
        ("assign", ["state.last"]),
        ("fill", ["state.scratch"]),
        ("append", ["state.history"]),
        ("normalize", ["state.scratch"]),
    ],
)
def test_changed_state_is_named(hotops, method, changed):
    torch.jit.script(Stateful()).save("model.pt")
    words = ["bench", "model.pt", "ones:3x2", "--method", method, "--clients", 2, "--iters", 2]
    assert hotops.json(*words)["clients"]["changed_state"] == changed


def test_each_client_has_its_own_copy_of_a_model_with_state(hotops, spy):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self):
            return torch.ops.clients_test.spy(self.count.add_(1))

    torch.jit.script(Counter()).save("model.pt")
    text = hotops.ok("bench", "model.pt", "--clients", 3, "--iters", 2)
    assert "each client has its own copy of the model, which changes state.count\n" in text
    assert len({calls[0].data_ptr() for calls in spy.calls.values()}) == 3


def test_the_manuals_server_answers_and_refuses_a_model_with_state(hotops, build_dir, save_script):
    def serve(model):
        command = [build_dir / "bin/serving_example", model, "ones:3"]
        return subprocess.run(command, capture_output=True, text=True)

    done = serve(save_script("def forward(self, x):\n  return torch.ops.hotops.cumsum(x, 0)"))
    assert (done.returncode, done.stdout) == (0, "answered 100 requests\n"), done.stderr
    done = serve(save_script("def forward(self, x):\n  self.training = False\n  return x"))
    assert (done.returncode, done.stderr) == (1, "threads cannot share state.training\n")
