"""The norms' own kernels against float64, at the sizes and on the values where they could fail."""

import itertools
import math
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from comparing import on_threads
from families.norm import KERNEL_DTYPES
from watching import has_kernels, taking

EPS = 1e-5
ROW_BOUND, GRADIENT_BOUND = 3e-7, 1e-6
ROUNDING = {torch.float32: 0, torch.float16: 2.0**-11, torch.bfloat16: 2.0**-8}

# Each power of two, its neighbours, and widths between them that are and are not whole vectors.
NEAR_POWERS = [2**k + step for k in range(3, 14) for step in (-1, 0, 1, 8)]
WIDTHS = [1, 2, 3, 4, 5, 6, 50, 96, 100, 192, 384, 576, 768, 1002, 1280, 3072, 5120, *NEAR_POWERS]


@dataclass
class Kind:
    """One of the four operators. Its inputs are a dict of x, residual, weight and bias."""

    name: str

    @property
    def is_centered(self):
        return "layer" in self.name

    @property
    def adds(self):
        return self.name.startswith("add_")

    def inputs(self, rows, width, dtype, device):
        inputs = {"x": torch.randn(rows, width), "weight": 1 + torch.randn(width) / 4}
        if self.adds:
            inputs["residual"] = torch.randn(rows, width)
        if self.is_centered:
            inputs["bias"] = torch.randn(width) / 8
        return {name: tensor.to(device, dtype) for name, tensor in inputs.items()}

    def ours(self, inputs):
        operator = getattr(torch.ops.hotops, self.name)
        return tree_leaves(operator(**inputs, shape=inputs["x"].shape[-1:], eps=EPS))

    def total(self, inputs):
        return inputs["x"] + inputs["residual"] if self.adds else inputs["x"]

    def stock(self, inputs):
        x = self.total(inputs)
        parameters = {name: inputs[name] for name in ("weight", "bias") if name in inputs}
        norm = F.layer_norm if self.is_centered else F.rms_norm
        return [norm(x, x.shape[-1:], **parameters, eps=EPS), x][: 1 + self.adds]


class Exact:
    """A norm and its gradients in float64. The sum is rounded to the dtype first, as in stock."""

    def __init__(self, kind, inputs):
        x = kind.total(inputs).detach().double()
        self.kind = kind
        self.weight = inputs["weight"].detach().double() if "weight" in inputs else 1
        self.scale = (self.mean(self.centered(x) ** 2) + EPS).rsqrt()
        self.unit = self.centered(x) * self.scale
        self.result = self.unit * self.weight + (inputs["bias"].detach() if "bias" in inputs else 0)

    @staticmethod
    def mean(x):
        return x.mean(-1, keepdim=True)

    def centered(self, x):
        return x - self.mean(x) if self.kind.is_centered else x

    def gradients(self, grad, sum_grad=None):
        """For each input, its gradient and the size of the terms that add up to that."""
        grad = grad.double()
        passed = 0 * grad if sum_grad is None else sum_grad.double()
        change = grad * self.weight * self.scale
        of_x = self.centered(change) - self.unit * self.mean(change * self.unit) + passed
        found = dict.fromkeys(["x", "residual"], (of_x, length(change) + length(passed)))
        for name, terms in [("weight", grad * self.unit), ("bias", grad)]:
            total = terms.flatten(0, -2).sum(0)
            found[name] = total, torch.maximum(length(total), length(terms.flatten()))
        return found


def length(x):
    return torch.linalg.vector_norm(x, dim=-1)


def assert_within(bound, ours, stock, exact, size, what):
    """In each row: `bound` times `size`, or twice stock's error. 16 bits get one rounding more."""
    assert (ours.shape, ours.dtype) == (exact.shape, stock.dtype), what
    allowed = (bound + ROUNDING[ours.dtype]) * size
    if ours.dtype == torch.float32:
        allowed = torch.maximum(allowed, 2 * length(stock.detach() - exact).nan_to_num(0, 0))
    elif ours.dtype == torch.float16:  # Its subnormal numbers are 2⁻²⁴ apart.
        allowed = allowed + 2.0**-25 * math.sqrt(ours.shape[-1])
    error = length(ours.detach() - exact)
    assert (error <= allowed).all(), f"{what}: {(error / allowed).max():.3g} times the bound"


def on_our_kernels(device):
    return taking(f"norm/{device}")


def check(kind, inputs, wanted=None, grads=None):
    """The results, and the gradients of the inputs that are named in `wanted`, or of all."""
    wanted = list(inputs if wanted is None else wanted)
    inputs = {name: x.detach().requires_grad_(name in wanted) for name, x in inputs.items()}
    before = {name: x.detach().clone() for name, x in inputs.items()}
    case = f"{list(inputs)} of {tuple(inputs['x'].shape)}"
    leaves = [inputs[name] for name in wanted]
    stock, exact = kind.stock(inputs), Exact(kind, inputs)
    grads = grads or [torch.randn(y.shape).to(y) for y in stock if y.requires_grad]

    def gradients(results):
        return torch.autograd.grad(results[: len(grads)], leaves, grads) if wanted else []

    with on_our_kernels(inputs["x"].device.type):
        ours = kind.ours(inputs)
        our_gradients = gradients(ours)
    assert_within(ROW_BOUND, ours[0], stock[0], exact.result, length(exact.result), case)
    assert all(map(torch.equal, ours[1:], stock[1:])), f"the sum, {case}"

    if wanted:
        expected = exact.gradients(*grads)
        for name, own, stocks in zip(wanted, our_gradients, gradients(stock), strict=True):
            what = f"the gradient of {name} among {wanted}, {case}"
            assert_within(GRADIENT_BOUND, own, stocks, *expected[name], what)
    assert all(torch.equal(inputs[name], x) for name, x in before.items()), "an input changed"


@pytest.fixture(params=["layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm"])
def kind(request):
    return Kind(request.param)


@pytest.fixture(params=KERNEL_DTYPES, ids=str)
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded(device):
    if not has_kernels(torch.empty(0, device=device)):
        pytest.skip("this build has no CUDA kernels")
    torch.manual_seed(0)


def test_every_class_of_width(kind, dtype, device):
    for width in WIDTHS:
        check(kind, kind.inputs(5 if width > 300 else 37, width, dtype, device))


@pytest.mark.parametrize("shape", [(1, 768), (3, 20_000), (2, 200_000), (2, 70_001)], ids=str)
def test_few_wide_rows(kind, dtype, shape, device):
    check(kind, kind.inputs(*shape, dtype, device))


def test_many_rows(kind, dtype, device):
    """Enough that each of a GPU's blocks takes several, for each way to cut a row up."""
    on_gpu = [(70_000, 64), (9_001, 130), (4_099, 768), (1_201, 4_096), (601, 8_193), (300, 20_000)]
    for shape in [(70_000, 7), *(on_gpu if device == "cuda" else [(2_101, 65), (600_000, 3)])]:
        check(kind, kind.inputs(*shape, dtype, device))


def test_misaligned_slices(kind, dtype, device):
    def sliced(x, before, after):
        return F.pad(x, (before, after), value=math.nan)[..., before : before + x.shape[-1]]

    # The rows start off a vector's boundary, or only the first is on one, or all are but have gaps.
    for width, cut in [(64, (1, 7)), (1024, (0, 1)), (4096, (2, 0)), (256, (8, 8))]:
        inputs = kind.inputs(6, width, dtype, device)
        for name in inputs:
            check(kind, inputs | {name: sliced(inputs[name], *cut)})
        grads = [torch.randn_like(inputs["x"]) for _ in range(1 + kind.adds)]
        for i, grad in enumerate(grads):
            check(kind, inputs, grads=[*grads[:i], sliced(grad, *cut), *grads[i + 1 :]])


@pytest.mark.parametrize("width", [48, 1027])
def test_permuted_and_repeated_rows(kind, dtype, width, device):
    inputs = kind.inputs(1, width, dtype, device)
    base = torch.randn(3, 5, 7, width).to(device, dtype)
    views = [base[:, :4, 1:6], base[:, :5, :4].transpose(1, 2), base[:, :1, :5].expand(3, 4, 5, -1)]
    for x, other in [*itertools.pairwise(views), (views[2], views[0])]:
        addends = {"x": x, "residual": other} if kind.adds else {"x": x}
        check(kind, inputs | addends, grads=[other, x][: len(addends)])
    if kind.adds:
        for residual in [base[0, 0, 0], base[0, 0], base[:, :, :1]]:
            check(kind, inputs | {"x": base, "residual": residual}, wanted=["x", "weight"])


@pytest.mark.parametrize(
    ("width", "dtype"), [(40, torch.bfloat16), (1031, torch.float32), (20_000, torch.float16)]
)
def test_any_inputs_may_be_absent_or_want_gradients(kind, width, dtype, device):
    def subsets(names):
        return [s for n in range(len(names) + 1) for s in itertools.combinations(names, n)]

    inputs = kind.inputs(3, width, dtype, device)
    for absent in subsets([name for name in ("weight", "bias") if name in inputs]):
        given = {name: x for name, x in inputs.items() if name not in absent}
        for wanted in subsets(list(given)):
            check(kind, given, wanted)
    check(kind, inputs, grads=[torch.randn_like(inputs["x"])])  # The sum is not used again.


HARD_ROWS = {
    "a mean of 1e6": lambda noise: 1e6 + noise,
    "a mean of -300": lambda noise: noise / 100 - 300,
    "a mean of 1": lambda noise: 1 + noise,
    "sorted": lambda noise: (1e3 + noise).sort().values,
    "a huge first element": lambda noise: noise.index_fill(1, torch.tensor(0), 3e3),
    "constant": lambda noise: 1e3 * noise[:, :1].expand_as(noise).contiguous(),
    "zero": lambda noise: 0 * noise,
    "large": lambda noise: 1e15 * noise,
    "small": lambda noise: 1e-15 * noise,
}


@pytest.mark.parametrize("rows", HARD_ROWS)
def test_hard_rows_keep_their_digits(kind, rows, device):
    for width in [3, 41, 64, 769, 4096, 20_000]:
        inputs = kind.inputs(4, width, torch.float32, device)
        inputs["x"] = HARD_ROWS[rows](torch.randn(4, width)).to(device)
        if kind.adds:
            inputs["residual"] = inputs["x"] / 4
        check(kind, inputs)


@pytest.mark.parametrize("width", [64, 4097, 200_000, 5_000_000])
def test_a_large_mean_costs_nothing_where_a_variance_in_one_pass_is_lost(width, device):
    """Stock's error is large here, so the usual bound would say little."""
    kind, x = Kind("layer_norm"), (1e6 + torch.randn(3, width)).to(device)
    exact = Exact(kind, {"x": x}).result
    one_pass = (x - Exact.mean(x)) * (Exact.mean(x * x) - Exact.mean(x) ** 2 + EPS).rsqrt()
    with on_our_kernels(device):
        (ours,) = kind.ours({"x": x})
    assert (length(ours - exact) <= ROW_BOUND * length(exact)).all()
    assert not (length(one_pass - exact) <= 1e-3 * length(exact)).all()


@pytest.mark.parametrize("width", [41, 64, 656])
def test_a_constant_row_becomes_zeros(width, device):
    x = torch.tensor([[1.1], [1e6], [-1e9]], device=device).repeat(1, width)
    with on_our_kernels(device):
        assert not torch.ops.hotops.layer_norm(x, [width]).any()


@pytest.mark.parametrize(("dtype", "trains_x"), [(torch.bfloat16, True), (torch.float32, False)])
def test_x_may_be_overwritten_where_stocks_rms_norm_allows_it(dtype, trains_x):
    def weight_gradient(norm):
        torch.manual_seed(0)
        x = torch.randn(4, 8, dtype=dtype, requires_grad=trains_x).clone()
        weight = torch.ones(8, dtype=dtype, requires_grad=True)
        x += norm(x, [8], weight, EPS)
        return torch.autograd.grad(x.sum(), weight)[0]

    ours = weight_gradient(torch.ops.hotops.rms_norm)
    torch.testing.assert_close(ours, weight_gradient(torch.rms_norm))


def test_known_answers(device):
    norm = torch.ops.hotops.layer_norm
    with on_our_kernels(device):
        large = norm(1e6 + torch.tensor([0.0, 2, 4], device=device), [3])
        many = norm(torch.tensor([1.0, 3], device=device).repeat(70_000, 1), [2])
    assert_close(large.cpu(), torch.tensor([-1.224743, 0, 1.224743]), rtol=0, atol=1e-6)
    expected = torch.tensor([-0.999995, 0.999995]).expand(70_000, 2)
    assert_close(many.cpu(), expected, rtol=0, atol=2e-7)


def results_and_gradients(kind, inputs):
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    x = inputs["x"]
    grad = torch.arange(x.numel(), device=x.device).view(x.shape).sin().to(x.dtype)
    with on_our_kernels(x.device.type):
        results = kind.ours(leaves)
        return [*results, *torch.autograd.grad(results, [*leaves.values()], [grad] * len(results))]


@pytest.mark.parametrize("width", [5, 64, 1000, 20_001])
def test_infinities_and_nan_spoil_their_own_rows_as_in_float64(kind, dtype, width, device):
    clean = kind.inputs(8, width, dtype, device)
    x = clean["x"].clone()
    x[1, 0], x[3, -1], x[4, width // 2] = math.inf, -math.inf, math.nan
    x[6, 1], x[6, 2] = math.inf, -math.inf
    spoiled = clean | {"x": x}
    ours, exact = results_and_gradients(kind, spoiled), Exact(kind, spoiled).result
    assert torch.equal(ours[0].isnan(), exact.isnan())
    assert_close(ours[0][[1, 3, 4, 6]].double(), exact[[1, 3, 4, 6]], equal_nan=True)
    for got, usual in zip(ours, results_and_gradients(kind, clean), strict=True):
        if got.shape == x.shape:
            assert torch.equal(got[[0, 2, 5, 7]], usual[[0, 2, 5, 7]])
    assert ours[1 + kind.adds][[1, 3, 4, 6]].isnan().all(), "the gradient of x"


@pytest.mark.parametrize("shape", [(3_001, 72), (41, 4_099)], ids=str)
def test_results_and_gradients_repeat_on_any_number_of_threads(kind, dtype, shape, device):
    inputs = kind.inputs(*shape, dtype, device)
    first = results_and_gradients(kind, inputs)
    for again in on_threads((1, 3), lambda: results_and_gradients(kind, inputs)):
        assert all(map(torch.equal, again, first))
