"""The functions, the layers and `patch`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hotops
from families import calls, gate, matmul, scan
from watching import Calls


@pytest.mark.parametrize("call", calls("corners"), ids=str)
def test_functions_pass_their_options_on_and_can_be_scripted(call):
    function, inputs = getattr(hotops, call.name), call.inputs()
    for version in (function, torch.jit.script(function)):
        assert_close(call.apply(version, *inputs), call.stock(*inputs))


def test_functions_pass_the_dtype_on():
    x = torch.ones(3)
    assert hotops.cumsum(x, 0, torch.int32).dtype == torch.int32
    assert hotops.masked_cumsum(x, x, 0, torch.float64).dtype == torch.float64


@pytest.mark.parametrize(
    ("layer", "expression", "options"),
    [
        (hotops.MaskedCumsum, scan.masked_cumsum, {"dim": 1, "reverse": True}),
        (hotops.MaskedCumsum, scan.masked_cumsum, {"dim": 0, "exclusive": True}),
        (hotops.MaskedCumsum, scan.masked_cumsum, {"dim": 0, "drop_masked": True}),
        (hotops.Swish, gate.swish, {"beta": 2}),
        (hotops.SwiGLU, gate.swiglu, {}),
        (hotops.TensorMatmul, matmul.matmul, {"activation": "gelu"}),
    ],
)
def test_layers_compute_their_expression_scripted_or_not(layer, expression, options):
    inputs = torch.randn(1 if layer is hotops.Swish else 2, 3, 3)
    model = layer(**options)
    for version in (model, torch.jit.script(model)):
        assert_close(version(*inputs), expression(*inputs, **options))
    assert all(f"{name}={value}" in repr(model) for name, value in options.items())


@pytest.mark.parametrize("bias", [True, False])
def test_linear_takes_the_state_of_nn_linear(bias):
    stock, ours, x = (
        nn.Linear(4, 3, bias),
        hotops.Linear(4, 3, bias, activation="relu"),
        torch.randn(5, 4),
    )
    ours.load_state_dict(stock.state_dict())
    for version in (ours, torch.jit.script(ours)):
        assert_close(version(x), stock(x).relu())


def test_patch_swaps_layers_and_keeps_parameters_ties_and_hooks():
    model = nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Sequential(nn.Linear(4, 4, bias=False)))
    model[2][0].weight = model[0].weight
    hook = model[1].register_forward_hook(lambda layer, inputs, output: output + 1)
    original, parameters, x = copy.deepcopy(model), list(model.parameters()), torch.randn(2, 4)

    assert hotops.patch(hotops.patch(model)) is model
    with Calls() as seen:
        result = model(x)
    assert seen.names == ["hotops::linear", "hotops::swish", "aten::add", "hotops::linear"]
    assert_close(result, original(x))
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert_close(model.state_dict(), original.state_dict())
    hook.remove()
    assert_close(torch.jit.script(model)(x), pickle.loads(pickle.dumps(model))(x))


def test_patch_leaves_alone_what_is_not_plain():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Quantized(torch.Tensor):
        pass

    quantized, tagged = nn.Linear(2, 2), nn.Linear(2, 2)
    quantized.weight = nn.Parameter(torch.ones(2, 2).as_subclass(Quantized))
    tagged.activation = nn.Tanh()
    layers = [Doubling(2, 2), nn.SiLU(inplace=True), nn.LazyLinear(2), quantized, tagged]
    kinds = list(map(type, layers))
    assert list(map(type, hotops.patch(nn.ModuleList(layers)))) == kinds
