"""Which convolutions the backend takes from Inductor, with which steps, and in which layout."""

import json

import pytest
import torch
from torch import nn
from torch._inductor import config
from torch.nn import functional as F
from torch.testing import assert_close

from compiling import Function, extra_files, operators_run, with_gradients, without_code_generation
from hotops._fx import convolutions, inductor
from hotops._fx.nodes import arguments, name_of
from quick_inductor import QUICK_INDUCTOR
from rewrite_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
CLOSE = {"rtol": 2e-5, "atol": 2e-5}


@pytest.fixture
def blocks(monkeypatch, empty_caches):
    """The nodes of the `conv_block`s that Inductor gets."""
    nodes, keep_whole = [], inductor._keep_whole

    def note(node, channels_last):
        keep_whole(node, channels_last)
        nodes.extend([node] * name_of(node).endswith("conv_block"))

    monkeypatch.setattr(inductor, "_keep_whole", note)
    return nodes


@pytest.fixture
def take(monkeypatch):
    """Stands in for a GPU and its cost model: takes the layers whose weight passes a test."""

    def only(is_wanted):
        monkeypatch.setattr(convolutions, "_is_on_a_gpu", lambda _: True)
        monkeypatch.setattr(convolutions, "_is_on_hopper", lambda _: True)
        monkeypatch.setattr(convolutions, "_gains", lambda n, _: is_wanted(n.args[1].meta["val"]))

    # The backend then acts as it does with TF32, while cuDNN's results stay exact.
    monkeypatch.setattr(convolutions, "cudnn_may_use_tf32", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "always")
    return only


def check(model, *inputs, **options):
    """Returns the operators that a compiled call runs itself."""
    fast = torch.compile(model, backend="hotops", fullgraph=True, **options)
    with torch.no_grad():
        first, expected = fast(*inputs), model(*inputs)  # It runs under a mode, on stock's route.
        with operators_run() as (_, own):
            result = fast(*inputs)
    assert_close((first, result), (expected, expected), check_stride=True, **CLOSE)
    return +own


def count_blocks(own):
    return own["hotops::conv_block"] + own["hotops::_short_conv_block"]


def norm(kind=nn.BatchNorm2d, channels=8, **options):
    layer = kind(channels, eps=0.01, **options)
    for values in [*layer.parameters(), layer.running_mean, layer.running_var]:
        nn.init.uniform_(values, 0.5, 2)
    return layer


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("conv")])
def test_every_case_is_right_on_our_operator(name, device, take, monkeypatch):
    without_code_generation(monkeypatch)
    take(lambda _: True)
    case = CASES[name]
    model, inputs = case.model(device), case.inputs(device, 3, 5)
    own = check(model, *inputs)
    assert count_blocks(own) == (not name.endswith(("transposed", "max_pool2d")))


STEPS = {
    "none": nn.Identity(),
    "relu": nn.ReLU(),
    "relu6": nn.ReLU6(),
    "swish": nn.SiLU(),
    "hardswish": nn.Hardswish(),
    "leaky_relu": nn.LeakyReLU(0.2),
    "gelu_erf": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
}


@pytest.mark.parametrize(
    ("dims", "affine", "activation"),
    [(2, True, name) for name in STEPS]
    + [(1, True, "relu"), (3, True, "relu"), (2, False, "relu")],
)
def test_a_norm_and_an_activation_join_as_inductor_writes_them(
    dims, affine, activation, blocks, take, monkeypatch
):
    without_code_generation(monkeypatch)
    take(lambda _: True)
    torch.manual_seed(0)
    layer = getattr(nn, f"Conv{dims}d")(4, 8, 3)
    normed = norm(getattr(nn, f"BatchNorm{dims}d"), affine=affine)
    model = nn.Sequential(layer, normed, STEPS[activation]).eval()
    own = check(model, 3 * torch.randn(2, 4, *[5] * dims))
    assert count_blocks(own) == 1
    assert [user.op for user in blocks[0].users] == ["output"]
    assert arguments(blocks[0])["activation"] == activation


def normed_by(y, values):
    return (y - values.unsqueeze(-1)) * (values + 1).rsqrt().unsqueeze(-1)


@pytest.mark.parametrize(
    ("after", "joined"),
    [
        (lambda y, v: y * v.view(8, 1, 1) + v.view(1, 8, 1, 1), {"scale", "shift"}),
        (lambda y, v: y * v + v, set()),
        (lambda y, v: y * v.view(8, 1, 1, 1) + v.view(8, 1, 1), set()),
        (lambda y, v: (y + v.view(8, 1, 1)).relu(), set()),
        (lambda y, v: y * v.view(8, 1) + v.view(8, 1), set()),
        (normed_by, set()),
        (lambda y, v: normed_by(y, v.view(8, 1)), set()),
    ],
)
def test_steps_that_our_kernel_would_not_compute_stay_with_inductor(
    after, joined, blocks, take, monkeypatch
):
    without_code_generation(monkeypatch)
    take(lambda _: True)
    torch.manual_seed(0)
    model = Function(lambda x, weight, values: after(F.conv2d(x, weight), values))
    check(model, torch.randn(8, 8, 8, 8), torch.randn(8, 8, 1, 1), torch.rand(8))
    given = arguments(blocks[0])
    steps = {name for name in ("running_mean", "scale", "shift", "residual") if given.get(name)}
    assert (steps, given["activation"]) == (joined, "none")


class Bottleneck(nn.Module):
    def __init__(self, inputs=3, groups=1):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(inputs, 16, 3), norm(channels=16), nn.ReLU())
        self.wide = nn.Conv2d(16, 16, 3, padding=1, groups=groups)
        self.last = nn.Sequential(nn.Conv2d(16, 16, 1), norm(channels=16))
        self.gate = nn.Conv2d(16, 16, 1)

    def forward(self, x):
        x = self.stem(x)
        y = (self.last(self.wide(x).tanh()) + x).relu()
        gated = y * self.gate(y.mean((2, 3), keepdim=True)).sigmoid()
        return y, gated.flatten(1), 2 * y.as_strided((2, 5), (7, 3))


def is_channels_last(block):
    x = block.meta["eager_input_vals"][0][0]
    return x.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("inputs", [1, 3])
def test_blocks_share_inductors_layout_and_results_keep_their_own(inputs, device, blocks, take):
    take(lambda weight: weight.shape[:3] != (16, 16, 3))
    torch.manual_seed(0)
    own = check(Bottleneck(inputs).to(device).eval(), torch.randn(2, inputs, 9, 8, device=device))
    assert (own["hotops::_short_conv_block"], own["aten::convolution"]) == (2, 1)
    assert all(map(is_channels_last, blocks))


@pytest.mark.parametrize(
    ("decisions", "count", "is_last"),
    [
        ([True, True], 1, True),
        ([False, True], 1, True),
        ([False, False], 1, False),
        ([True, False], 3, True),
    ],
)
def test_the_layout_is_the_one_of_the_whole_network(
    decisions, count, is_last, blocks, take, monkeypatch
):
    without_code_generation(monkeypatch)
    take(lambda weight: weight.shape[1] == 3)
    answers = iter(decisions)
    monkeypatch.setattr(convolutions, "_inductor_turns_channels_last", lambda _: next(answers))
    torch.manual_seed(0)
    check(Bottleneck(groups=2).eval(), torch.randn(2, 3, 9, 8))
    assert (len(blocks), is_channels_last(blocks[0])) == (count, is_last)


@pytest.mark.parametrize(
    ("layer", "shape", "is_small"),
    [
        (nn.Conv2d(8, 4, 1), (3, 8, 1, 1), True),
        (nn.Conv1d(8, 4, 1, stride=2, bias=False), (3, 8, 1), True),
        (nn.Conv2d(8, 4, 1), (3, 8, 1, 2), False),
        (nn.Conv2d(8, 4, 1, stride=3, padding=1), (3, 8, 1, 1), False),
        (nn.Conv2d(8, 4, 3, padding=1), (3, 8, 1, 1), False),
        (nn.Conv2d(8, 4, 1, groups=2), (3, 8, 1, 1), False),
        (nn.Conv2d(256, 256, 1), (65, 256, 1, 1), False),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_small_convolution_of_one_pixel_is_written_as_sums(
    layer, shape, is_small, dynamic, take, monkeypatch
):
    without_code_generation(monkeypatch)
    take(lambda _: False)
    torch.manual_seed(0)
    own = check(nn.Sequential(layer, nn.SiLU()), torch.randn(shape), dynamic=dynamic)
    assert (own["aten::sum"], own["aten::convolution"]) == (is_small, not is_small)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("allows_tf32", [False, True])
def test_a_sum_has_the_strides_of_its_first_term(is_first, allows_tf32, blocks, take, monkeypatch):
    def summed(x, weight, residual):
        y = F.conv2d(x, weight, padding=1)
        return (residual + y if is_first else y + residual).as_strided((4, 5), (7, 3))

    take(lambda _: True)
    monkeypatch.setattr(convolutions, "cudnn_may_use_tf32", lambda: allows_tf32)
    torch.manual_seed(0)
    residual = torch.randn(2, 5, 6, 8).permute(0, 3, 1, 2)
    check(summed, torch.randn(2, 4, 5, 6), torch.randn(8, 4, 3, 3), residual)
    assert arguments(blocks[0])["residual"]


@pytest.mark.parametrize("allows_tf32", [False, True])
def test_a_map_of_one_channel_starts_the_layout_that_inductor_expects(
    allows_tf32, blocks, take, monkeypatch
):
    def network(x, first, narrow, wide):
        y = F.conv2d(F.conv2d(x, first).relu(), narrow)
        return F.conv2d(x + y, wide).mean((2, 3))

    take(lambda _: True)
    monkeypatch.setattr(convolutions, "cudnn_may_use_tf32", lambda: allows_tf32)
    torch.manual_seed(0)
    x = torch.randn(2, 5, 6, 1).permute(0, 3, 1, 2)
    check(network, x, *map(torch.randn, [(8, 1, 1, 1), (1, 8, 1, 1), (8, 1, 3, 3)]))
    assert len(blocks) == 3


@config.patch(layout_optimization=False)  # With that, Inductor alone fails on such a layer.
def test_a_layer_whose_sizes_depend_on_data_is_left(blocks, take, monkeypatch):
    def selecting(x, first, second):
        x = F.conv2d(x, first).relu()
        chosen = x[x.mean((1, 2, 3)) > 0]
        torch._check(chosen.shape[0] > 1)
        return F.conv2d(chosen, second).sum((2, 3))

    take(lambda _: True)
    monkeypatch.setattr(convolutions, "cudnn_may_use_tf32", lambda: False)
    torch.manual_seed(0)
    x = torch.randn(3, 4, 5, 6)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        own = check(selecting, x, torch.randn(8, 4, 1, 1), torch.randn(2, 8, 3, 3))
    assert (len(blocks), own["aten::convolution"]) == (1, 1)


@torch.no_grad()
def test_views_that_are_returned_share_a_blocks_memory(blocks, take, monkeypatch):
    def split(x, first, second):
        y = F.conv2d(F.conv2d(x, first).relu(), second).relu()
        return *y.chunk(2, 1), y[:, 0]

    take(lambda _: True)
    monkeypatch.setattr(convolutions, "_inductor_turns_channels_last", lambda _: True)
    torch.manual_seed(0)
    inputs = torch.randn(2, 4, 5, 6), torch.randn(8, 4, 1, 1), torch.randn(8, 8, 3, 3)
    results, expected = torch.compile(split, backend="hotops")(*inputs), split(*inputs)
    results[0].add_(1), expected[0].add_(1)
    assert_close(results, expected, check_stride=True, **CLOSE)
    assert [*map(is_channels_last, blocks)] == [True, False]


def test_a_graph_with_a_branch_keeps_inductors_layout(blocks, take, monkeypatch):
    def branching(x, weight):
        return torch.cond(x.sum() > 0, lambda y: y.cos(), lambda y: y.sin(), (F.conv2d(x, weight),))

    without_code_generation(monkeypatch)
    take(lambda _: True)
    own = check(branching, torch.ones(2, 4, 5, 6), torch.ones(8, 4, 3, 3))
    assert (blocks, own["aten::convolution"]) == ([], 1)


def test_training_without_tf32_takes_every_convolution(device, blocks, take, monkeypatch):
    without_code_generation(monkeypatch)
    take(lambda _: False)
    monkeypatch.setattr(convolutions, "cudnn_may_use_tf32", lambda: False)
    torch.manual_seed(0)
    model, x = Bottleneck(groups=2).to(device), [torch.randn(2, 3, 9, 8, device=device)]
    fast = torch.compile(model, backend="hotops")
    expected = with_gradients(model, x)
    for _ in range(2):
        assert_close(with_gradients(fast, x), expected, rtol=1e-4, atol=1e-3)
    assert len(blocks) == 4


def test_training_with_tf32_keeps_cudnns_convolutions(blocks, take, monkeypatch):
    without_code_generation(monkeypatch)
    take(lambda _: True)
    model, x = nn.Conv2d(4, 8, 1), [torch.randn(2, 4, 5, 5)]
    fast = torch.compile(model, backend="hotops")
    assert_close(with_gradients(fast, x), with_gradients(model, x))
    assert not blocks


class Mixed(nn.Sequential):
    """Of its layers, the first two gain on our kernels, and the others are better left."""

    def __init__(self):
        super().__init__(
            *[nn.Conv2d(64, 256, 1), norm(channels=256), nn.ReLU()],
            *[nn.Conv2d(256, 256, 3, padding=1, groups=256), nn.SiLU()],
            *[nn.Conv2d(256, 256, 3, padding=1), nn.ReLU()],
            nn.Conv2d(256, 256, 3, padding=2, dilation=2, groups=256),
        )


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_cost_model_is_asked_at_the_traced_sizes_and_takes_nothing_on_a_cpu(
    dynamic, blocks, take, monkeypatch
):
    without_code_generation(monkeypatch)
    gains, ask, questions = convolutions._gains, torch.ops.hotops._conv_gains, []
    take(None)
    monkeypatch.setattr(convolutions, "_gains", gains)
    monkeypatch.setattr(convolutions, "_inductor_turns_channels_last", lambda _: True)

    def noting(x, *others):
        questions.append((x.shape, x.stride(1), others[-1]))
        return ask(x, *others)

    noting.default = ask.default  # The dispatcher looks it up by name.
    monkeypatch.setattr(torch.ops.hotops, "_conv_gains", noting)
    torch.manual_seed(0)
    first, second, third = nn.Conv2d(2, 8, 1), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 4, 1)
    model = nn.Sequential(first, nn.ReLU(), second, nn.GroupNorm(2, 8), third, nn.ReLU())
    check(model, torch.randn(4, 2, 256, 128), dynamic=dynamic)
    # Only the first saves a pass: a reduction follows the second, and the third is too small.
    asked = [((4, 2, 256, 128), 1, True), *[((4, 8, 256, 128), 1, False)] * 2]
    assert (questions, blocks) == (asked, [])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("allow_tf32", "dynamic", "taken"), [(True, False, 2), (True, True, 2), (False, False, 4)]
)
@pytest.mark.usefixtures("hopper", "empty_caches")
@torch.no_grad()
def test_the_cost_model_chooses_unless_tf32_is_forbidden(allow_tf32, dynamic, taken):
    model, x = Mixed().cuda().eval(), torch.randn(32, 64, 56, 56, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allow_tf32):
        fast = torch.compile(model, backend="hotops", dynamic=dynamic)
        fast(x)
        with operators_run() as (every, own):
            result = fast(x)
    exact = model.double()(x.double())
    assert (result - exact).norm() <= (1e-3 if allow_tf32 else 2e-6) * exact.norm()
    assert result.is_contiguous()
    assert every["hotops::conv/hopper"] == every["hotops::conv/cuda"] == taken // 2
    assert (count_blocks(own), own["aten::convolution"]) == (taken, 4 - taken)


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
@config.patch(QUICK_INDUCTOR)
def test_a_package_runs_and_reports_its_convolutions(python_hotops):
    model, x = Mixed().cuda().eval(), torch.randn(32, 64, 56, 56, device="cuda")
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    words = "model.pt2", "-o", "fast.pt2", "--compile", "--iters=0", "--device", "cuda"
    report = python_hotops.json("optimize", *words)
    counts = {one["pattern"]: one["count"] for one in report["rewrites"]}
    assert (counts["convolution"], counts["batch norm after a convolution"]) == (2, 1)
    assert "hotops::conv/hopper" in str(report["routes"])
    assert json.loads(extra_files("fast.pt2")["hotops.json"])["passes"] == ["conv"]


@config.patch(QUICK_INDUCTOR)
def test_a_wrong_convolution_in_a_package_is_refused_with_a_way_out(
    python_hotops, take, monkeypatch
):
    def spoil(node, channels_last):
        node.update_kwarg("activation", "relu")
        keep_whole(node, channels_last)

    take(lambda _: True)
    keep_whole = inductor._keep_whole
    monkeypatch.setattr(inductor, "_keep_whole", spoil)
    torch.manual_seed(0)
    program = torch.export.export(nn.Conv2d(4, 8, 3), (torch.randn(2, 4, 5, 6),))
    torch.export.save(program, "model.pt2")
    outcome = python_hotops("optimize", "model.pt2", "-o", "fast.pt2", "--compile", "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["written"]) == (1, False)
    assert report["failure"].endswith("try --skip conv")
