"""One of the two processes of test_distributed.py. Each check holds it to one process's result."""

import copy
import itertools
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import hotops
from compiling import Function, operators_run, without_code_generation
from families import FAMILIES
from records import loss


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


def check_compiled_training(mesh):
    stock = Function(nn.Sequential(nn.Linear(6, 8), nn.SiLU(), nn.Linear(8, 6)))
    batches = torch.randn(2, 4, 5, 6)
    own_half = batches.chunk(2, dim=1)[mesh.get_rank()]
    ddp, fsdp, split = (copy.deepcopy(stock) for _ in range(3))
    expected = train(stock, batches)

    # Buckets this small make Dynamo cut the graph, and call the backend for each piece.
    ddp = nn.parallel.DistributedDataParallel(ddp, bucket_cap_mb=1e-4)
    fsdp.compile(backend="hotops")
    parallelize_module(split.function, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    for model, given in [
        (torch.compile(ddp, backend="hotops"), own_half),
        (fully_shard(nn.Sequential(fsdp), mesh=mesh), own_half),
        (torch.compile(split, backend="hotops"), batches),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            without_code_generation(patch)
            patch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 100)
            assert_close(train(model, given), expected)
            with operators_run() as (every, own):
                train(model, given[:1])
        assert every["hotops::linear"] + every["hotops::matmul"] == 5, model
        assert not own["aten::mm"] + own["aten::addmm"]


def check_every_placement(mesh, call):
    inputs = call.inputs(grad=True)
    result = call.stock(*inputs)
    expected = [result, *torch.autograd.grad(loss(result), inputs)]
    choices = [[Replicate(), *map(Shard, range(x.dim()))] for x in inputs[:2]]
    for placements in itertools.product(*choices):
        pairs = itertools.zip_longest(inputs, placements, fillvalue=Replicate())
        shards = [distribute_tensor(x.detach(), mesh, [p]).requires_grad_() for x, p in pairs]
        result = tree_map(whole, call.ours(*shards))
        actual = [result, *map(whole, torch.autograd.grad(loss(result), shards))]
        assert_close(actual, expected, msg=lambda text, p=placements: f"{call} {p}: {text}")


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    mesh = init_device_mesh("cpu", (2,))

    def split(x, dim):
        return distribute_tensor(x, mesh, [Replicate() if dim is None else Shard(dim)])

    torch.manual_seed(0)
    check_training(mesh)
    check_compiled_training(mesh)
    for family in FAMILIES:
        family.check_shards(split)
        for call in family.sharded:
            check_every_placement(mesh, call)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
