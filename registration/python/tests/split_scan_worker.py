"""The four processes of test_split_scans.py. Three of them form a line, and all four a square."""

import itertools
import math
import sys
from datetime import timedelta

import pytest
import torch
import torch._inductor.compile_fx  # Imported once, before the processes fork.
import torch.distributed as dist
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard
from torch.distributed.tensor import distribute_tensor as distribute
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import hotops
from quick_inductor import QUICK_INDUCTOR

DIRECTIONS = [{"reverse": r, "exclusive": e} for r, e in itertools.product([False, True], repeat=2)]
INF, NAN = math.inf, math.nan


class Traffic(TorchDispatchMode):
    """Notes each collective, with the number of elements that this rank gives it."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # To see what DTensor makes of the call.
        name = operator._opname
        if "c10d" in operator.namespace and not name.startswith(("wait", "_wrap")):
            self.sent.append((name, args[0].numel()))
        return operator(*args, **(kwargs or {}))


def gathers(*sizes):
    return [("all_gather_into_tensor", size) for size in sizes]


def split(x, mesh, *dims):
    placements = [Replicate() if dim is None else Shard(dim) for dim in dims]
    return distribute(x.detach(), mesh, placements, src_data_rank=None)


def integers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-4, 5, shape).to(dtype)


def assert_same(actual, expected, *dims):
    """`actual` is `expected` to the bit, split along `dims`."""
    wanted = split(expected, actual.device_mesh, *dims)
    assert (actual.placements, actual.shape) == (wanted.placements, wanted.shape)
    assert actual.is_contiguous() and actual.dtype == expected.dtype
    assert_close(actual.to_local(), wanted.to_local(), rtol=0, atol=0, equal_nan=True)


def check(scan, inputs, shards, dims, sent, **options):
    """The result, and the first input's gradient if it wants one, each at the cost of `sent`."""
    trains = inputs[0].requires_grad
    shards[0].requires_grad_(trains)
    expected = scan(*inputs, **options)
    with Traffic() as forward:
        actual = scan(*shards, **options)
    assert_same(actual, expected, *dims)
    assert forward.sent == sent, forward.sent
    if not trains:
        return
    grad = integers(*expected.shape, dtype=expected.dtype)
    grad_shards = split(grad, actual.device_mesh, *dims)
    with Traffic() as backward:
        (actual_grad,) = torch.autograd.grad(actual, shards[0], grad_shards)
    assert_same(actual_grad, *torch.autograd.grad(expected, inputs[0], grad), *dims)
    assert backward.sent == sent, backward.sent


def check_both(line, x, mask, **options):
    """Along the rows of a matrix, in each direction."""
    sent = gathers(len(x))
    for direction in DIRECTIONS:
        chosen = {"dim": -1} | direction | options
        check(hotops.cumsum, [x], [split(x, line, 1)], [1], sent, **chosen)
        for drop in (False, True):
            shards = [split(x, line, 1), split(mask, line, 1)]
            check(hotops.masked_cumsum, [x, mask], shards, [1], sent, drop_masked=drop, **chosen)


def check_uneven_and_empty_shards(line):
    for shape in [(2, 7), (2, 4), (2, 1), (2, 0), (0, 5)]:  # 3 + 3 + 1, 2 + 2 + 0, and so on.
        check_both(line, integers(*shape).requires_grad_(), integers(*shape))


def check_dtypes(line):
    x = integers(2, 7)
    mask = x.roll(1) > 0
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.complex64):
        check_both(line, x.abs().to(dtype), mask)
    check_both(line, x.long() * (2**62 + 1), x.int())  # These wrap,
    check_both(line, x.to(torch.int8) * 30, x.to(torch.int8), dtype=torch.int16)  # and these.
    check_both(line, x * 0.75, mask, dtype=torch.int32)  # Each term is cut, not each sum.
    check_both(line, x.half().requires_grad_(), mask, dtype=torch.float64)
    check_both(line, x.int(), x * 0.5)


def check_that_16_bits_are_rounded_once(line):
    for dtype in (torch.float16, torch.bfloat16):
        x, mask = ((torch.randint(1, 256, (2, 1000)) / 64).to(dtype) for _ in range(2))
        check_both(line, x.requires_grad_(), mask)
    # The total of the second shard is beyond float16, and no sum is.
    x = torch.tensor([[-6e4, 0, 6e4, 6e4, -6e4, 1]], dtype=torch.float16)
    check_both(line, x, torch.ones_like(x))


def check_nan_and_infinity(line):
    x = integers(5, 7)
    x[0, 2], x[1, 3], x[2, 0], x[2, 6], x[3, 5] = NAN, INF, INF, -INF, -INF
    x[4] = torch.tensor([-2, 0, 0, 2, 2, 0, -2]) * 2.0**126  # Only a shard's total overflows.
    for mask in (torch.ones_like(x), x.isfinite()):
        check_both(line, x.requires_grad_(), mask)


def check_broadcasting(line):
    x = integers(2, 7, 3).requires_grad_()
    for shape, mask_dim in [
        ((7, 1), 0),
        ((7, 3), None),
        ((2, 1, 3), None),
        ((3,), None),
        ((), None),
    ]:
        mask = integers(*shape)
        shards = [split(x, line, 1), split(mask, line, mask_dim).requires_grad_()]
        check(hotops.masked_cumsum, [x, mask], shards, [1], gathers(6), dim=1)
    row, mask = integers(3), integers(7, 3)  # Only the mask has the scanned dim.
    for drop in (False, True):
        shards = [split(row, line, None), split(mask, line, 0)]
        check(hotops.masked_cumsum, [row, mask], shards, [0], gathers(3), dim=0, drop_masked=drop)


def check_higher_derivatives_and_those_of_masks(line):
    def derivatives(x, mask):
        y = hotops.masked_cumsum(x.requires_grad_(), mask.requires_grad_(), 1, reverse=True)
        first = torch.autograd.grad(y, [x, mask], y, create_graph=True)
        return [*first, *torch.autograd.grad(first[0], [x, mask], y.detach())]

    x, mask = integers(2, 7), integers(2, 7)
    with Traffic() as traffic:
        actual = derivatives(split(x, line, 1), split(mask, line, 1))
    assert set(traffic.sent) == set(gathers(2))
    for ours, expected in zip(actual, derivatives(x, mask), strict=True):
        assert_same(ours, expected, 1)


def check_other_inputs(line, square):
    x = integers(4, 7)
    shards = split(x, line, 1)
    check(hotops.cumsum, [x], [shards], [1], [], dim=0)
    check(hotops.cumsum, [x.t()], [shards.t()], [0], gathers(4), dim=0)
    terms = DTensor.from_local(x, line, [Partial()])
    assert_same(hotops.cumsum(terms, 1), 3 * x.cumsum(1), None)
    assert_same(hotops.masked_cumsum(shards, torch.tensor(2), 1), 2 * x.cumsum(1), 1)
    with torch.inference_mode():
        assert_same(hotops.cumsum(shards, 1), x.cumsum(1), 1)
    with pytest.raises(IndexError, match="Dimension out of range"):
        hotops.cumsum(shards, 2)
    with pytest.raises(RuntimeError, match=r"a plain tensor of shape \[4, 7\]"):
        hotops.masked_cumsum(shards, x, 1)
    with pytest.raises(ValueError, match="on two meshes"):
        hotops.masked_cumsum(shards, split(x, square, 0, 1), 1)


def check_close(scan, inputs, mesh, dims, lines):
    """The result and all gradients. `dims` has the splits of each input, and last the result's."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    pairs = zip(leaves, dims, strict=False)
    shards = [split(x, mesh, *own).requires_grad_(x.requires_grad) for x, own in pairs]
    expected = scan(*leaves)
    with Traffic() as traffic:
        actual = scan(*shards)
    assert actual.placements == split(expected, mesh, *dims[-1]).placements
    assert traffic.sent[0][1] <= 2 * lines and len(traffic.sent) <= mesh.ndim, traffic.sent
    assert_close(actual.full_tensor(), expected, equal_nan=True)
    if expected.requires_grad:
        grad = integers(*expected.shape, dtype=expected.dtype)
        expected.backward(grad)
        actual.backward(split(grad, mesh, *dims[-1]))
        for shard, leaf in zip(shards, leaves, strict=True):
            assert leaf.grad is None or torch.allclose(
                shard.grad.full_tensor(), leaf.grad, 1e-4, 1e-5
            )


def check_the_other_scans(mesh, length, reverse):
    along, whole = [1] * mesh.ndim, [None] * mesh.ndim
    a, b, initial = torch.randn(2, length), torch.randn(2, length), torch.randn(2)
    masked = b.masked_fill(a > 0.5, -INF)

    def recurrence(a, b, initial=None):
        return hotops.recurrence(a, b, 1, initial, reverse)

    for scan, inputs, dims in [
        (recurrence, [a, b, initial], [along, along, whole, along]),
        (recurrence, [initial[:, None], b], [whole, along]),
        (recurrence, [(a * 3).long(), (b * 3).int()], [along, along]),
        (lambda x: hotops.cumprod(x, 1, None, reverse), [a * (b < 1)], [along]),
        (lambda x: hotops.logcumsumexp(x, 1, reverse), [masked], [along]),
        (lambda x, s: hotops.segmented_cumsum(x, s, 1, None, reverse), [a, b > 0.5], [along] * 2),
        (
            lambda x, s: hotops.segmented_cumsum(x, s, 1, None, reverse, True),
            [a, b > 0],
            [along] * 2,
        ),
    ]:
        check_close(scan, inputs, mesh, dims, lines=2)


def check_that_a_shards_product_may_overflow(line):
    x = torch.full((1, 40), 1e30)
    x[0, 0] = 0
    assert_same(hotops.cumprod(split(x, line, 1), 1), torch.zeros_like(x), 1)
    with pytest.raises(RuntimeError, match=r"initial has shape \[1, 1\]"):
        hotops.recurrence(*[split(x, line, 1)] * 2, 1, split(x[:, :1], line, None))


def check_that_a_single_gates_gradient_is_not_rounded_to_16_bits(line):
    """With a gradient of 1000, even the shares of single steps are beyond float16."""
    for dtype, scale in itertools.product([torch.float16, torch.bfloat16], [1, 1000]):
        a, b = torch.tensor(0.9, requires_grad=True), torch.ones(4, 256, 8, dtype=dtype)
        grad, gate = torch.full_like(b, scale), split(a, line, None).requires_grad_()
        h = hotops.recurrence(a, b, 1)
        h.backward(grad)
        hotops.recurrence(gate, split(b, line, 1), 1).backward(split(grad, line, 1))
        later = (1 - a.item() ** torch.arange(255, 0, -1, dtype=torch.float64)) / (1 - a.item())
        exact = scale * (h.detach()[:, :-1] * later[:, None]).sum().float()
        assert_close([gate.grad.full_tensor(), a.grad], [exact, exact], rtol=1e-6, atol=0)


def check_square(square):
    for length, reverse in [(5, False), (2, True)]:
        check_the_other_scans(square, length, reverse)
    for length, options in itertools.product([7, 5, 2], DIRECTIONS):
        x, mask = integers(3, length).requires_grad_(), integers(length)
        rows = [2 - coordinate for coordinate in square.get_coordinate()]  # Of 3, split in two.
        for dims, sent in [
            ([1, 1], gathers(3, 6)),
            ([0, 1], gathers(rows[0])),
            ([1, 0], gathers(rows[1])),
            ([None, 1], gathers(3)),
        ]:
            shards = [split(x, square, *dims), split(mask, square, None, None)]
            check(hotops.masked_cumsum, [x, mask], shards, dims, sent, dim=1, **options)


def check_compiled(line, backend, x):
    def model(x, mask):
        return hotops.masked_cumsum(x, mask, 1, exclusive=True)

    torch.compiler.reset()
    compiled, mask = torch.compile(model, backend=backend, fullgraph=True), integers(*x.shape)
    shards = [split(x, line, 1).requires_grad_(x.requires_grad), split(mask, line, 1)]
    actual, expected = compiled(*shards), model(x, mask)
    assert_same(actual, expected, 1)
    if x.requires_grad:
        grad = integers(*x.shape)
        actual_grad = torch.autograd.grad(actual, shards[0], split(grad, line, 1))
        assert_same(*actual_grad, *torch.autograd.grad(expected, x, grad), 1)


def check_that_all_ranks_compile_the_same_graphs(line):
    """torch's cache may hand one rank's graphs to another."""
    codes = []

    def note(module, _):
        codes.append(module.code)
        return make_boxed_func(module)

    check_compiled(line, aot_autograd(fw_compiler=note), integers(2, 6).requires_grad_())
    gathered = [None] * 3
    dist.all_gather_object(gathered, codes, line.get_group())
    assert gathered == [codes] * 3
    assert [code.count(".all_gather_into_tensor.default(") for code in codes] == [1, 1]


def main(rank, store):
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(minutes=5), rank=rank, world_size=4
    )
    line, square = DeviceMesh("cpu", [0, 1, 2]), DeviceMesh("cpu", [[0, 1], [2, 3]])
    torch.manual_seed(0)
    check_square(square)
    if rank == 3:
        outside = hotops.cumsum(split(torch.ones(2, 7, dtype=torch.int32), line, 1), 1)
        assert (outside.shape, outside.dtype) == ((2, 7), torch.int64)
        assert outside.to_local().numel() == 0
    else:
        check_uneven_and_empty_shards(line)
        for length, reverse in itertools.product([7, 4], [False, True]):
            check_the_other_scans(line, length, reverse)
        check_that_a_shards_product_may_overflow(line)
        check_that_a_single_gates_gradient_is_not_rounded_to_16_bits(line)
        check_dtypes(line)
        check_that_16_bits_are_rounded_once(line)
        check_nan_and_infinity(line)
        check_broadcasting(line)
        check_higher_derivatives_and_those_of_masks(line)
        check_other_inputs(line, square)
        check_that_all_ranks_compile_the_same_graphs(line)
        check_compiled(line, "aot_eager", integers(2, 7).requires_grad_())
        with torch._inductor.config.patch(QUICK_INDUCTOR | {"compile_threads": 1}):
            # The rank with an empty shard must still send its carry.
            check_compiled(line, "inductor", integers(2, 4))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), nprocs=4, start_method="fork")
