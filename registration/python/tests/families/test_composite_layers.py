"""PyTorch's attention and encoder layers after `patch`, which calls the two fused composites."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hotops
from benchmarks.measure import recorded_routes
from composites import ops, run_and_tell

pytestmark = [
    pytest.mark.usefixtures("decomposed"),
    pytest.mark.filterwarnings("ignore:.*nested.tensor"),
]
assert_near = partial(assert_close, rtol=1e-5, atol=1e-5, equal_nan=True)


def pair(model, device):
    """The model in eval mode with biases that count, and a patched copy."""
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 10
    return model.to(device).eval(), hotops.patch(copy.deepcopy(model))


def encoders(device, nested=True, **options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, **options)
    return pair(nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested), device)


def padding(lengths, device):
    return torch.arange(7, device=device) >= torch.tensor(lengths, device=device)[:, None]


def masks(kind, device):
    """An attention mask and a padding mask, either of which may be None."""
    causal = torch.ones(7, 7, dtype=torch.bool, device=device).triu(1)
    return {
        "none": (None, None),
        "causal": (causal, None),
        "by head": (torch.rand(12, 7, 7, device=device) < 0.3, None),
        "padded": (None, padding([5, 1, 6], device)),
        "equally padded": (None, padding([5, 5, 5], device)),
        "one empty": (None, padding([7, 0, 2], device)),
        "padded in front": (causal, padding([7, 3, 4], device).flip(1)),
    }[kind]


each_mask = pytest.mark.parametrize(
    "kind",
    ["none", "causal", "by head", "padded", "equally padded", "one empty", "padded in front"],
)


@each_mask
@pytest.mark.parametrize(
    "options",
    [{}, {"nested": False}, {"activation": "gelu"}, {"norm_first": True, "activation": "gelu"}],
    ids=str,
)
@torch.no_grad()
def test_an_encoder_gives_the_same_at_every_position(kind, options, device):
    stock, ours = encoders(device, **options)
    inputs = torch.randn(3, 7, 32, device=device), *masks(kind, device)
    actual, is_decomposed = run_and_tell(partial(ours, *inputs))
    assert is_decomposed
    assert_near(actual, stock(*inputs))


@each_mask
@pytest.mark.parametrize("weights", [None, "averaged", "by head"])
@torch.no_grad()
def test_self_attention_gives_the_same_results_and_weights(kind, weights, device):
    torch.manual_seed(0)
    stock, ours = pair(nn.MultiheadAttention(32, 4, batch_first=True), device)
    x, (mask, padded) = torch.randn(3, 7, 32, device=device), masks(kind, device)
    inputs = x, x, x, padded, weights is not None, mask, weights == "averaged"
    actual, is_decomposed = run_and_tell(partial(ours, *inputs))
    assert is_decomposed
    assert_near(actual, stock(*inputs))


@torch.no_grad()
def test_a_nested_batch_stays_nested_and_its_sequences_apart(device):
    stock, ours = (model.layers[0] for model in encoders(device))
    sequences = [torch.randn(n, 32, device=device) for n in (3, 2, 6)]
    sequences[0][0, 0] = torch.nan
    batch = torch.nested.nested_tensor(sequences)
    actual, is_decomposed = run_and_tell(partial(ours, batch))
    assert is_decomposed
    assert_near(actual.unbind()[1:], stock(batch).unbind()[1:])
    assert actual.unbind()[0].isnan().all()


def test_the_operator_takes_other_keys_and_values_and_leaves_errors_to_stock(device):
    xs = torch.randn(3, 2, 5, 16, device=device).unbind()
    weight, bias = torch.randn(48, 16, device=device) / 4, torch.randn(48, device=device)
    options = [16, 2, weight, bias, weight[:16], bias[:16], xs[0][0, :, :5] > 1, False, True, 0]
    actual, is_decomposed = run_and_tell(partial(ops.multi_head_attention, *xs, *options))
    assert is_decomposed
    assert_near(actual, torch._native_multi_head_attention(*xs, *options))
    with pytest.raises(RuntimeError, match="must divide evenly"):
        ops.multi_head_attention(*xs, 16, 3, *options[2:])
    with pytest.raises(RuntimeError, match="shapes to match"):
        ops.multi_head_attention(xs[0][:, :3], *xs[1:], *options)


@pytest.mark.parametrize("options", [{}, {"batch_first": True}, {"kdim": 16, "vdim": 16}], ids=str)
def test_training_and_cross_attention_take_our_operators_too(options, device):
    stock, ours = pair(nn.MultiheadAttention(32, 4, **options), device)
    x, memory = torch.randn(5, 5, 32, device=device), torch.randn(5, 5, stock.kdim, device=device)

    def step(model):
        result = model.train()(x, memory, memory, need_weights=False)[0]
        return result, torch.autograd.grad(result.sin().sum(), list(model.parameters()))

    with recorded_routes() as routes:
        actual = step(ours)
    assert {route.split("/")[0] for route in routes} == {"attention", "matmul"}
    assert_near(actual, step(stock))


@torch.no_grad()
def test_a_patched_encoder_keeps_its_state_and_can_be_pickled_scripted_traced_and_compiled():
    stock, ours = encoders("cpu")
    assert type(ours.layers[0]) is hotops.TransformerEncoderLayer
    assert type(ours.layers[0].self_attn) is hotops.MultiheadAttention
    assert_close(ours.state_dict(), stock.state_dict())
    x = torch.randn(3, 7, 32)
    traced = torch.jit.trace(ours, x, check_trace=False)
    assert "hotops::encoder_layer" in str(traced.inlined_graph)
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    for version in (pickle.loads(pickle.dumps(ours)), torch.jit.script(ours), traced, compiled):
        assert_near(version(x), stock(x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_torchscript_does_not_merge_two_calls_that_drop():
    layer = hotops.patch(nn.MultiheadAttention(32, 4, dropout=0.5)).requires_grad_(False)
    x = torch.randn(3, 7, 32)

    def by_layer(x):
        return layer(x, x, x, need_weights=False)[0], layer(x, x, x, need_weights=False)[0]

    def by_function(x):
        return hotops.attention(x, x, x, None, 0.5), hotops.attention(x, x, x, None, 0.5)

    for twice in (torch.jit.trace(by_layer, x, check_trace=False), torch.jit.script(by_function)):
        assert not torch.equal(*twice(x))
