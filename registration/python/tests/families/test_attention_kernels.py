"""The Hopper attention kernels against float64, in each of their paths and on hard data."""

import math

import pytest
import torch

from benchmarks import measure
from benchmarks.operators import attention_accuracy as accuracy
from benchmarks.operators.attention_accuracy import heads, math_attention, with_gradients
from watching import taking

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("hopper", "forced_kernels")]
LOWEST = torch.finfo(torch.float32).min
ours = torch.ops.hotops.attention


def inputs(queries, keys, size=64, batch=2, count=2, group=1, value_size=None):
    return [
        heads(batch, count, queries, size),
        heads(batch, count // group, keys, size),
        heads(batch, count // group, keys, value_size or size),
    ]


def shares_of_bound(attention, tensors, **options):
    found = accuracy.errors(attention, tensors, **options)
    return {name: accuracy.share_of_bound(*pair) for name, pair in found.items()}


def assert_within_bound(tensors, **options):
    with taking("attention/hopper"):
        shares = shares_of_bound(ours, tensors, **options)
    assert all(share <= 1 for share in shares.values()), shares


def assert_right_without_repair(tensors, **options):
    """Repair would hide a fault in the fast kernels. Its results are float64's, rounded."""
    assert_within_bound(tensors, **options)
    grad = torch.randn_like(ours(*tensors, **options))
    exact = with_gradients(math_attention, tensors, grad, torch.float64, **options)
    for result, wide in zip(with_gradients(ours, tensors, grad, **options), exact, strict=True):
        rounded = ((result == wide.float()) & (wide != 0)).sum((-2, -1))
        assert (rounded <= 0.6 * (wide != 0).sum((-2, -1))).all()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("size", [24, 64, 128])
@pytest.mark.parametrize("family", accuracy.FAMILIES)
def test_every_family_is_within_the_bound(family, size, causal):
    assert_within_bound(accuracy.FAMILIES[family](*inputs(1000, 1000, size)), is_causal=causal)


def test_plain_tf32_would_fail():
    def in_tf32(*tensors):
        rounded = [(x.detach().view(torch.int32) + 2**12 & -(2**13)).view(x.dtype) for x in tensors]
        return math_attention(
            *(x + (r - x).detach() for x, r in zip(tensors, rounded, strict=True))
        )

    assert min(shares_of_bound(in_tf32, inputs(256, 256)).values()) > 10


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("size", "value_size"), [(8, 8), (32, 20), (40, 64), (80, 80), (96, 32), (128, 128), (13, 127)]
)
def test_lengths_around_the_edges_of_tiles(size, value_size, causal):
    for queries, keys in [(63, 65), (64, 128), (129, 64), (200, 331), (385, 127)]:
        tensors = inputs(queries, keys, size, value_size=value_size)
        assert_right_without_repair(tensors, is_causal=causal)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 3000), (3000, 1), (2, 60000)])
def test_single_rows(queries, keys):
    assert_within_bound(inputs(queries, keys))


@pytest.mark.parametrize("mask", ["none", "causal", "padding", "bias"])
@pytest.mark.parametrize("group", [3, 12])
def test_single_queries_of_a_group_share_their_keys(mask, group):
    tensors = inputs(1, 333, batch=3, count=12, group=group)
    masks = {
        "padding": [torch.arange(333).lt(torch.tensor([5, 200, 333]).view(3, 1, 1, 1)).cuda()],
        "bias": [torch.randn(3, 12, 1, 333, device="cuda")],
    }
    options = {"is_causal": mask == "causal", "enable_gqa": True}
    tensors += masks.get(mask, [])
    with taking("attention/hopper"):
        result = ours(*tensors, **options)
    exact = math_attention(
        *(x.double() if x.is_floating_point() else x for x in tensors), **options
    )
    assert accuracy.head_errors(result, exact).max() <= 1e-6


@pytest.mark.parametrize("family", ["a channel of q times 10^4", "a channel of k times 10^4"])
def test_huge_scores_are_within_the_bound_in_each_of_many_heads(family):
    assert_within_bound(accuracy.FAMILIES[family](*inputs(300, 300, 128, batch=8, count=16)))


@pytest.mark.parametrize("size", [32, 64, 96, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_more_jobs_than_blocks(size, causal):
    tensors = inputs(300, 300, size, batch=11, count=18, group=3)
    assert_right_without_repair(tensors, is_causal=causal, enable_gqa=True)


@pytest.mark.parametrize("size", [32, 64, 96, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_operands_that_are_converted_ahead(size, causal):
    tensors = inputs(3700, 3600, size, batch=1, count=4, group=2)
    options = {"is_causal": causal, "enable_gqa": True}
    assert measure.scratch_bytes(lambda: ours(*tensors, **options)) > 2 * tensors[1].nbytes
    assert_right_without_repair(tensors, **options)


def window(queries, keys, before, after):
    return torch.ones(queries, keys, dtype=torch.bool, device="cuda").tril(after).triu(-before)


def with_whole_rows(mask):
    mask[5], mask[130] = LOWEST, -math.inf
    return mask


MASKS = {
    "random": lambda q, k: torch.rand(2, 1, q, k, device="cuda") < 0.5,
    "triangle": lambda q, k: window(q, k, q, 0),
    "window": lambda q, k: window(q, k, 20, 70),
    "window of -inf": lambda q, k: torch.where(window(q, k, 20, 70), 0, -math.inf),
    "window of the lowest": lambda q, k: torch.where(window(q, k, 20, 70), 0, LOWEST),
    "whole rows": lambda q, k: with_whole_rows(torch.where(window(q, k, q, 0), 0, LOWEST)),
    "padding": lambda q, k: torch.arange(k).lt(torch.tensor([70, k]).view(2, 1, 1, 1)).cuda(),
    "expanded padding": lambda q, k: torch.arange(k, device="cuda").ge(140).expand(2, 2, q, k),
    "padded queries": lambda q, k: torch.arange(q, device="cuda").lt(100).view(q, 1),
    "bias": lambda q, k: torch.randn(2, 2, q, k, device="cuda"),
    "misaligned bias": lambda q, k: torch.randn(2, q, k + 1, device="cuda")[..., 1:],
    "transposed bias": lambda q, k: torch.randn(k, q, 2, device="cuda").permute(2, 1, 0),
}


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_are_read_in_place(mask, size):
    for queries, keys in [(384, 384), (201, 330)]:
        tensors = [*inputs(queries, keys, size), MASKS[mask](queries, keys)]
        assert_right_without_repair(tensors)
        assert measure.scratch_bytes(lambda tensors=tensors: ours(*tensors)) <= 512


@pytest.mark.parametrize("out", [False, -math.inf, LOWEST])
def test_tiles_that_a_mask_rules_out_are_never_read(out):
    q, k, v = inputs(300, 400)
    seen = torch.arange(400, device="cuda") // 64 % 2 == 0
    mask = (seen if out is False else torch.where(seen, 0, out)).repeat(300, 1)
    grad = torch.randn_like(q)
    clean = with_gradients(ours, [q, k, v, mask], grad)
    k[:, :, ~seen] = v[:, :, ~seen] = math.nan
    assert all(map(torch.equal, with_gradients(ours, [q, k, v, mask], grad), clean))


def test_a_key_after_the_diagonal_does_not_outweigh_the_lowest_float():
    q, k, v = inputs(256, 256)
    mask = torch.where(torch.arange(256, device="cuda") < 128, LOWEST, 0).repeat(256, 1)
    means = v.cumsum(2) / torch.arange(1, 257, device="cuda")[:, None]
    result = ours(q, k, v, mask, is_causal=True)
    torch.testing.assert_close(result[:, :, :128], means[:, :, :128])


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("operand", range(4))
def test_infinity_and_nan_reach_what_they_do_in_float64(operand, value):
    tensors = [*inputs(200, 200), heads(2, 2, 200, 64)]
    tensors[operand][1, 0, 77, 5] = value
    with taking("attention/hopper"):
        results = with_gradients(ours, tensors[:3], tensors[3])
    exact = with_gradients(math_attention, tensors[:3], tensors[3], torch.float64)
    torch.testing.assert_close(results[0], exact[0].float(), equal_nan=True)
    for result, wide in zip(results[1:], exact[1:], strict=True):
        assert torch.equal(result.isfinite(), wide.isfinite())
        torch.testing.assert_close(result[wide.isfinite()], wide[wide.isfinite()].float())


@pytest.mark.parametrize("octaves", [-100, -50, -20, 20, 50, 100])
def test_magnitudes_across_the_range_of_fp32(octaves):
    q, k, v = inputs(200, 200)
    factor = 2.0**octaves
    assert_within_bound([q * factor, k / factor, v])
    assert_within_bound([q, k, v * factor])


def test_tiny_weights_that_meet_huge_values():
    q, k, v = inputs(200, 200)
    bias = torch.zeros(1, 200, device="cuda")
    bias[:, ::2] = -30
    v[:, :, ::2] *= math.exp(30)
    assert_within_bound([q, k, v, bias])


def test_a_gradient_graded_against_the_values():
    q, k, v = inputs(200, 200)
    grades = torch.linspace(-20, 20, 64, device="cuda").exp2()
    assert_within_bound([q, k, v * grades])
    shares = shares_of_bound(lambda q, k, v: ours(q, k, v * grades) / grades, [q, k, v])
    # The result's bound is for its norm before the division.
    assert max(shares[name] for name in ("dq", "dk", "dv")) <= 1, shares


def test_zeros_that_meet_huge_numbers():
    q, k, v = inputs(200, 200)
    k[:, :, 70, 0] = 1e15
    for tensors in ([0 * q, k, v], [k, 0 * q, v]):
        assert_within_bound(tensors)
    assert not any(x.any() for x in with_gradients(ours, [q, v, k], 0 * q)[1:])


def test_even_weights_on_values_that_cancel():
    q, k, v = inputs(128, 16, count=12)
    assert_within_bound([q / 10, k, v - v.mean(2, keepdim=True)])


def test_faint_weights_on_every_channel():
    q, k, v = inputs(64, 64)
    v[:, :, 1:], v[:, :, 0], v[:, :, 0, 0] = 16256, 0, 1.01
    bias = torch.full((1, 64), -27.8, device="cuda")
    bias[0, 0] = 0
    tensors = [0 * q, k, v, bias]
    exact = math_attention(*(x.double() for x in tensors))
    assert accuracy.head_errors(ours(*tensors), exact).max() <= 1e-6


def test_a_steadily_rising_bias():
    bias = 3e-4 * torch.arange(16384.0, device="cuda")[None]
    q, k, v = inputs(64, 16384)
    assert_within_bound([0 * q, k, v, bias])


def test_zeros_give_zeros():
    q, k, v = inputs(200, 200)
    result, of_query, of_key, _ = with_gradients(ours, [q, k, 0 * v], q)
    assert not any(x.any() for x in (result, of_query, of_key))
    assert not any(x.any() for x in with_gradients(ours, [q, k, v], 0 * q)[1:])


@pytest.mark.parametrize("family", ["normal", "uniform", "q and k graded by 2^±20"])
def test_results_and_gradients_are_repeatable(family):
    tensors = accuracy.FAMILIES[family](*inputs(700, 700, batch=4, count=12, group=4))
    grad = torch.randn_like(tensors[0])
    first, *others = (
        with_gradients(ours, tensors, grad, is_causal=True, enable_gqa=True) for _ in range(4)
    )
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_training_takes_memory_linear_in_the_length():
    tensors = inputs(16384, 16384, batch=1)
    peak = measure.peak_bytes(lambda: with_gradients(ours, tensors, tensors[0]))
    assert peak <= 7 * tensors[0].nbytes
