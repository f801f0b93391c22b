"""`torch.compile(model, backend="hotops")` with the rest of PyTorch."""

import functools

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from compiling import (
    Block,
    Forces,
    Function,
    operators_run,
    with_gradients,
    without_code_generation,
)
from hotops._fx import inductor

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture
def quickly(monkeypatch):
    without_code_generation(monkeypatch)


@pytest.fixture
def in_earnest(monkeypatch, empty_caches):
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
    counters.clear()


def compiled(model, **options):
    return torch.compile(model, backend="hotops", **{"fullgraph": True} | options)


def products_in(counts):
    """How many are ours, and how many stock's."""
    every, own = counts
    ours = sum(count for name, count in every.items() if name.startswith("hotops::matmul/"))
    return ours, sum(own[f"aten::{name}"] for name in ("mm", "addmm", "bmm", "linear", "matmul"))


@pytest.mark.usefixtures("in_earnest")
def test_one_graph_trains_at_all_sizes_on_our_operators(device):
    torch.manual_seed(0)
    model = Block().to(device)
    fast = compiled(model, dynamic=True)
    for shape in [(3, 6, 32), (5, 9, 32)]:
        x = [torch.randn(shape, device=device)]
        assert_close(with_gradients(fast, x), with_gradients(model, x), **CLOSE)
    assert counters["stats"]["unique_graphs"] == 1
    with operators_run() as counts:
        with_gradients(fast, x)
    assert counts[0]["hotops::_attention_backward"] == counts[0]["hotops::linears"] - 1 == 1
    assert products_in(counts)[1] == 0


@pytest.mark.usefixtures("in_earnest")
@torch.no_grad()
def test_inference_joins_layers_and_can_be_replayed(device):
    torch.manual_seed(0)
    model = Block().to(device)
    fast = compiled(model, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(3, 6, 32, device=device)
        assert_close(fast(x), model(x), **CLOSE)
    assert device == "cpu" or counters["inductor"]["cudagraph_skips"] == 0
    plain = compiled(model)  # A replay calls nothing.
    plain(x)
    with operators_run() as (every, _):
        plain(x)
    names = ("attention", "linears", "gated_linear", "linear_add")
    assert [every[f"hotops::{name}"] for name in names] == [1, 1, 1, 2]


class Marking(CustomGraphPass):
    def __init__(self, key):
        self.key, self.calls = key, 0

    def __call__(self, graph):
        self.calls += 1

    def uuid(self):
        return self.key


@pytest.mark.usefixtures("in_earnest")
@torch.no_grad()
def test_the_cache_serves_only_graphs_of_the_same_rewrites_and_version(monkeypatch):
    layer, x = Function(torch.mm), [torch.randn(4, 4), torch.randn(4, 4)]

    def compile_anew(backend="hotops", **options):
        torch.compiler.reset()
        counters.clear()
        fast = torch.compile(layer, backend=backend, options=options)
        fast(*x)
        with operators_run() as counts:
            fast(*x)
        return counters["inductor"]["fxgraph_cache_hit"], products_in(counts)

    assert compile_anew("inductor") == (0, (0, 1))
    assert compile_anew() == (0, (1, 0))
    assert compile_anew() == (1, (1, 0))
    assert compile_anew(**{"hotops.skip": ["linear"]}) == (0, (0, 1))
    assert compile_anew("inductor") == (1, (0, 1))
    for key, hits in [("a", 0), ("a", 1), ("b", 0)]:
        theirs = Marking(key)
        assert compile_anew(post_grad_custom_pre_pass=theirs) == (hits, (1, 0))
        assert theirs.calls == 1 - hits
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "never")
    assert compile_anew()[0] == 0
    monkeypatch.setattr(inductor, "_fingerprint", lambda: "another version")
    assert compile_anew() == (0, (1, 0))


def test_the_version_is_that_of_the_library_itself(monkeypatch, tmp_path):
    (tmp_path / "libhotops.so").write_bytes(b"built again")
    before = inductor._fingerprint()
    monkeypatch.setattr(inductor, "library_path", tmp_path / "libhotops.so")
    assert inductor._fingerprint.__wrapped__() != before


def run_both(model, *inputs, **options):
    """Checks results and gradients, and returns the operators that they took."""
    fast = compiled(model, **options)
    assert_close(with_gradients(fast, inputs), with_gradients(model, inputs), **CLOSE)
    with operators_run() as counts:
        with_gradients(fast, inputs)
    return counts


def frozen_in_between(x, w):
    product = x @ w
    with torch.no_grad():
        gate, turned = product.relu(), w.t()
    return gate * x + x @ turned


def written_by_a_view(x, w):
    product = x @ w
    product.view(-1)[::2] = 0
    result = functional.gelu(product)
    result += x @ w
    return result


def reshaped_in_place(x, w):
    product = x @ w
    return product.relu(), product.clone().t_() @ x


def mapped(x, w):
    return torch.func.vmap(torch.func.grad(lambda row: (row @ w).sin().sum()))(x)


def by_the_data(x, w):
    rows = x[x[:, 0] > 0]
    return functional.linear(rows, w, w[0]).relu().cumsum(0)


@pytest.mark.usefixtures("quickly")
@pytest.mark.parametrize(
    "function",
    [
        frozen_in_between,
        written_by_a_view,
        reshaped_in_place,
        mapped,
        lambda x, w: torch.addmm(w[0], x, w).unsqueeze_(0),
        by_the_data,
        lambda x, w: checkpoint(lambda y: (y @ w).relu() @ w, x, use_reentrant=False),
        lambda x, w: torch.cond(x.sum() > 0, torch.mm, lambda a, b: (a @ b).relu(), (x, w)),
    ],
)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_products_are_ours_and_right_whatever_is_around_them(function):
    torch.manual_seed(0)
    ours, stock = products_in(run_both(Function(function), torch.randn(6, 8), torch.randn(8, 8)))
    assert ours > 0
    assert stock == 0


@pytest.mark.usefixtures("quickly")
def test_a_selective_checkpoint_still_saves_the_products_that_it_names():
    policy = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])

    def layers(x, w):
        body = lambda y: ((y @ w).sin() @ w).sin()  # noqa: E731
        return checkpoint(body, x, use_reentrant=False, context_fn=policy)

    assert products_in(run_both(Function(layers), torch.randn(6, 8), torch.randn(8, 8))) == (6, 0)


@pytest.mark.usefixtures("quickly")
def test_autocast_is_left_to_inductor():
    model, x = Block(), torch.randn(3, 6, 32)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        fast = compiled(model)
        assert_close(fast(x), model(x), rtol=0.02, atol=0.02)
        with operators_run() as (every, _):
            fast(x)
    assert not [name for name in +every if "hotops" in name]


@pytest.mark.gpu
@pytest.mark.usefixtures("quickly")
def test_products_in_tf32_are_left_to_inductor(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    x = torch.ones(64, 64, device="cuda")
    assert products_in(run_both(Function(torch.mm), x, x)) == (0, 3)


@pytest.mark.usefixtures("quickly")
def test_a_model_that_differentiates_gets_our_products_both_ways():
    model, x = Forces().eval(), torch.randn(5, 3, requires_grad=True)
    fast = compiled(model, fullgraph=False)
    assert_close(fast(x), model(x))
    with operators_run() as counts:
        fast(x)
    ours, stock = products_in(counts)
    assert (ours >= 6, stock) == (True, 0)


@pytest.mark.usefixtures("quickly")
@torch._dynamo.config.patch(trace_autograd_ops=True)
def test_such_a_model_can_be_trained_on_its_forces():
    ours, stock = products_in(run_both(Forces(), torch.randn(5, 3)))
    assert (ours > 9, stock) == (True, 0)


@pytest.mark.usefixtures("quickly")
def test_pytorchs_encoder_layer_is_ours_in_both_modes(device, monkeypatch):
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 48, dropout=0, batch_first=True).to(device)
    x = torch.randn(3, 6, 32, device=device)
    every, _ = run_both(layer, x)
    assert every["hotops::_attention_backward"] == 1
    with torch.no_grad():
        layer.eval()
        fast, expected = compiled(layer), layer(x)
        assert_close(fast(x), expected, **CLOSE)
        with operators_run() as (every, _):
            fast(x)
    assert every["hotops::encoder_layer"] == every["hotops::attention"] == 1


@pytest.mark.usefixtures("quickly")
@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_pytorchs_encoder_is_ours_at_all_sizes(norm_first, device, monkeypatch):
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(device).eval()
    fast = compiled(model)
    counters.clear()
    for batch, length in [(3, 6), (4, 7), (5, 9)]:
        x = torch.randn(length, batch, 32, device=device).transpose(0, 1)
        fast(x)
        with operators_run() as (every, _):
            result = fast(x)
        assert_close(result, model(x), check_stride=True, **CLOSE)
        assert every["hotops::encoder_layer"] == every["hotops::attention"] == 2
    assert counters["stats"]["unique_graphs"] == 2


@pytest.mark.usefixtures("quickly")
@pytest.mark.parametrize("is_cpp", [False, True])
@torch.no_grad()
def test_no_call_returns_none_where_inductor_writes_cpp(is_cpp):
    fast = compiled(lambda x, a, b: functional.linear(x, a) * functional.linear(x, b))
    inputs = [torch.ones(4, 4) for _ in range(3)]
    with config.patch(cpp_wrapper=is_cpp):
        assert fast(*inputs).unique().tolist() == [16]
        with operators_run() as (_, own):
            fast(*inputs)
    assert (own["hotops::linears"], own["hotops::linear"]) == ((0, 2) if is_cpp else (1, 0))


def test_an_unknown_pass_is_named():
    with pytest.raises(Exception, match="unknown pass 'all'"):
        compiled(torch.mm, options={"hotops.only": ["all"]})(torch.ones(2, 2), torch.ones(2, 2))


@pytest.mark.usefixtures("in_earnest")
@torch.no_grad()
def test_a_transposed_stream_is_copied_once_and_then_added_by_the_products(device, monkeypatch):
    def stream(x, weight):
        x = x.sin().transpose(1, 2)
        for _ in range(2):
            x = x + functional.linear(functional.layer_norm(x, (16,)), weight)
        return functional.layer_norm(x, (16,))

    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "always")
    torch.manual_seed(0)
    inputs = torch.randn(3, 16, 24, device=device), torch.randn(16, 16, device=device)
    fast = compiled(stream)
    fast(*inputs)
    with operators_run() as (every, _):
        result = fast(*inputs)
    assert_close(result, stream(*inputs), check_stride=True, **CLOSE)
    assert (every["hotops::linear_add"], every["aten::add"] + every["aten::add_"]) == (2, 0)


@pytest.mark.usefixtures("in_earnest")
@torch.no_grad()
def test_a_stream_that_a_branch_reads_stays_transposed():
    def stream(x, weight):
        y = x.sin().mT + functional.linear(x.mT, weight)
        return torch.cond(x.sum() > 0, lambda z: z.cos(), lambda z: z.sin(), (y,))

    torch.manual_seed(0)
    inputs = torch.randn(3, 16, 24), torch.randn(16, 16)
    assert_close(compiled(stream)(*inputs), stream(*inputs), check_stride=True, **CLOSE)


@pytest.mark.usefixtures("in_earnest")
@torch.no_grad()
def test_two_copies_of_a_transposed_stream_stay_apart():
    def stream(x, weight):
        y = x.sin().mT + functional.linear(x.mT, weight)
        return y.contiguous(), y.reshape(-1)

    torch.manual_seed(0)
    inputs = torch.randn(3, 16, 24), torch.randn(16, 16)
    first, second = compiled(stream)(*inputs)
    first.zero_()
    assert_close(second, stream(*inputs)[1], **CLOSE)
