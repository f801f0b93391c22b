"""--replay in `run` and `bench`. cpp_tests/graphs/replay tests replay itself."""

import json

import pytest
import torch

from quick_inductor import QUICK_INDUCTOR

NO_GPU = "the model is not on a CUDA GPU"


@pytest.fixture
def layers(hotops):
    model = torch.nn.Sequential(*[torch.nn.Linear(16, 16), torch.nn.GELU()] * 20)
    torch.jit.script(model).save("layers.pt")
    return "layers.pt"


def test_run_gives_the_ordinary_result_and_says_where_it_came_from(hotops, layers, device):
    words = [layers, "randn:2x16", "--device", device]
    assert hotops.result(*words, "--replay").equal(hotops.result(*words))
    assert "replay" not in hotops.json("run", *words)
    outcome = hotops("run", *words, "--replay", "--json")
    replay = json.loads(outcome.out)["replay"]
    if device == "cuda":
        assert (replay["graphs"], replay["replayed_calls"], replay["notes"]) == (1, 1, [])
        assert outcome.err == ""
    else:
        assert (replay["graphs"], replay["ordinary_calls"], replay["notes"]) == (0, 1, [NO_GPU])
        assert outcome.err == f"hotops: warning: layers.pt: not replayed, because {NO_GPU}\n"


class Counts(torch.nn.Module):
    """Its code does not show which buffer it changes."""

    def __init__(self):
        super().__init__()
        self.counts = [torch.zeros(2), torch.zeros(2)]

    def forward(self, x):
        count = self.counts[0] if x.dim() == 1 else self.counts[1]
        return x + count.add_(1)


class Noisy(torch.nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


class Overwrites(torch.nn.Module):
    def forward(self, x):
        return x.add_(1)


class Prints(torch.nn.Module):
    def forward(self, x):
        print("called")
        return x + 1


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Counts, "changes state.counts.0"),
        (Noisy, "draws random numbers"),
        (Overwrites, "writes to an argument"),
        (Prints, "prints"),
    ],
)
def test_run_shows_no_trace_of_the_calls_before_its_own(hotops, device, model, reason):
    torch.jit.script(model()).save("model.pt")
    words = ["run", "model.pt", "randn:2", "--device", device]
    outcome = hotops(*words, "--replay")
    assert (outcome.status, outcome.out) == (0, hotops.ok(*words))
    assert (reason if device == "cuda" else NO_GPU) in outcome.err


def test_bench_replays_both_models_and_for_all_clients(hotops, layers, device):
    hotops.ok("optimize", layers, "-o", "fast.pt")
    words = ["bench", "fast.pt", "randn:2x16", "--against", layers, "--device", device]
    words += ["--replay", "--clients", 2, "--iters", 5]
    report, text = hotops.json(*words), hotops.ok(*words)
    assert report["differences"][0]["relative_error"] < 1e-6
    for measured in report, report["against"]:
        replay = measured["replay"]
        assert measured["clients"]["latency"]["iterations"] == 10
        if device == "cuda":
            assert replay["graphs"] in (1, 2)
            assert replay["replayed_calls"] > 20
            assert replay["ordinary_latency"]["iterations"] == 5
            assert (replay["notes"], text.count("  replayed from ")) == ([], 2)
        else:
            assert (replay["replayed_calls"], "ordinary_latency" in replay) == (0, False)
            assert f"Note: {measured['model']}: not replayed, because {NO_GPU}.\n" in text


class BusyHost(torch.nn.Module):
    """The host counts for thousands of times as long as its kernels run, on a shared GPU too."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def forward(self, x):
        count = x.size(0)
        for step in range(200_000):
            count = (count * 3 + step) % 7
        return self.layer(x).relu() + count


def test_optimize_suggests_replay_where_a_gpu_waits_for_the_host(hotops, device):
    torch.jit.script(BusyHost()).save("busy.pt")
    words = ["optimize", "busy.pt", "randn:1x16", "-o", "fast.pt", "--device", device]
    assert ("--replay" in hotops.ok(*words, "--iters", 5)) == (device == "cuda")
    assert "--replay" not in hotops.ok(*words, "--iters", 0)


class Accumulates(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x):
        self.total += x.add_(1)
        return self.total * 2


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_package_changes_its_buffer_and_its_input_once_in_each_call(hotops):
    torch._inductor.aoti_compile_and_package(
        torch.export.export(Accumulates().cuda(), (torch.zeros(2, 4, device="cuda"),)),
        package_path="model.pt2",
        inductor_configs=dict(QUICK_INDUCTOR),
    )
    torch.jit.script(Accumulates()).save("model.pt")
    words = ["model.pt2", "ones:2x4", "--device", "cuda", "--replay"]
    assert hotops.result(*words).eq(4).all()
    report = hotops.json("bench", *words, "--against", "model.pt", "--iters", 5)
    assert report["replay"]["replayed_calls"] > 5
    assert report["against"]["replay"]["replayed_calls"] == 0
    assert report["differences"][0]["max_error"] == 0
