"""One of the two processes of test_distributed.py. Each check holds it to one process's result."""

import copy
import itertools
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import expressions
import hotops
from expressions import Call


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        optimizer.zero_grad()
        hotops.masked_cumsum(model(x), x > 0, 1).square().mean().backward()
        optimizer.step()
    return [whole(parameter) for parameter in model.parameters()]


def check_training(mesh):
    stock = nn.Sequential(nn.Linear(6, 8), nn.SiLU(), nn.Linear(8, 6)).double()
    ddp, fsdp, split = (hotops.patch(copy.deepcopy(stock)) for _ in range(3))
    batches = torch.randn(3, 4, 5, 6, dtype=torch.float64)
    expected = train(stock, batches)

    own_half = batches.chunk(2, dim=1)[mesh.get_rank()]
    assert_close(train(nn.parallel.DistributedDataParallel(ddp), own_half), expected)
    assert_close(train(fully_shard(fsdp, mesh=mesh), own_half), expected)
    parallelize_module(split, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    assert_close(train(split, batches), expected)


def check_every_placement(mesh, call):
    inputs = call.inputs(grad=True)
    result = call.stock(*inputs)
    expected = [result, *torch.autograd.grad(result.sin().sum(), inputs)]
    choices = [[Replicate(), *map(Shard, range(x.dim()))] for x in inputs[:2]]
    for placements in itertools.product(*choices):
        pairs = itertools.zip_longest(inputs, placements, fillvalue=Replicate())
        shards = [distribute_tensor(x.detach(), mesh, [p]).requires_grad_() for x, p in pairs]
        result = call.ours(*shards).full_tensor()
        actual = [result, *map(whole, torch.autograd.grad(result.sin().sum(), shards))]
        assert_close(actual, expected, msg=lambda text, p=placements: f"{call} {p}: {text}")


def check_shards_stay_in_place(mesh):
    rows, columns, copied = (
        distribute_tensor(torch.randn(4, 4), mesh, [p]) for p in (Shard(0), Shard(1), Replicate())
    )
    for result, placement in [
        (hotops.cumsum(rows, 1), Shard(0)),
        (hotops.masked_cumsum(columns, columns, 0), Shard(1)),
        (hotops.swish(columns), Shard(1)),
        (hotops.swiglu(rows, rows), Shard(0)),
        (hotops.matmul(rows, copied), Shard(0)),
        (hotops.linear(copied, rows), Shard(1)),
        (hotops.matmul(columns, rows), Partial()),
    ]:
        assert result.placements == (placement,)
    # The same inputs with other options must not get the cached answer.
    bent = hotops.matmul(columns, rows, activation="relu")
    assert_close(whole(bent), (whole(columns) @ whole(rows)).relu())
    wide = rows.double()
    assert hotops.masked_cumsum(rows, wide, 1).dtype == torch.float64
    assert hotops.masked_cumsum(rows, wide, 1, drop_masked=True).dtype == torch.float32


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    check_training(mesh)
    check_shards_stay_in_place(mesh)
    for call in [
        *expressions.ONE_OF_EACH[:4],
        # Stock's own backward cannot fold rows that are split unevenly, or along an inner dim.
        Call(expressions.matmul, [(3, 4), (4, 5), (5,)], {"activation": "swish"}),
        Call(expressions.linear, [(3, 4), (5, 4), (5,)]),
    ]:
        check_every_placement(mesh, call)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
