"""Scans of DTensors, which stay split even along the scanned dim.

Each rank scans its own shard. Its carry is what that shard passes on to the next: for a sum, the
total of each line. The ranks gather their carries, and each combines those of the shards before its
own into its result. A backward pass is a scan too, so it works alike.

    shards   1 2 3    4  5     6
    scanned  1 3 6    4  9     6
    carries      6       9     6
    result   1 3 6   10 15    21

A sharding rule cannot communicate, so these operators take over DTensor's dispatch instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ._sharding import Labels, broadcast_labels, hand_over

if torch.distributed.is_available():
    from torch.distributed import distributed_c10d as c10d
    from torch.distributed.tensor import DeviceMesh, DTensor, Placement, Replicate, Shard

ShardScan = TypeVar("ShardScan", bound=Callable[..., Any])


@dataclass
class Ranks:
    """The ranks among which the scanned dim is split."""

    mesh: DeviceMesh
    mesh_dims: list[int]  # Those that split it. The first cuts the largest pieces.

    def carry_in(
        self, carry: Tensor, combine: Callable[[Tensor], Tensor], reverse: bool = False
    ) -> Tensor:
        """What enters this rank's shard, given the carry that each rank's own shard leaves.

        `combine` is an exclusive scan along dim 0, of all carries in the order of the scan.
        """
        placements = [
            Shard(0) if dim in self.mesh_dims else Replicate() for dim in range(self.mesh.ndim)
        ]
        carries = DTensor.from_local(carry[None], self.mesh, placements).full_tensor()
        entering = combine(carries.flip(0)).flip(0) if reverse else combine(carries)
        return _own_row(
            entering, " ".join(self.mesh.get_group(d).group_name for d in self.mesh_dims)
        )


@torch.library.custom_op("hotops_dtensor::own_row", mutates_args=())
def _own_row(rows: Tensor, group_names: str) -> Tensor:
    """This rank's row of what was gathered over these process groups.

    As an operator, it keeps the rank out of compiled graphs, which ranks may share through a cache.
    """
    row = 0
    for name in group_names.split():
        group = c10d._resolve_process_group(c10d.GroupName(name))
        row = row * group.size() + group.rank()
    return rows[row].clone(memory_format=torch.contiguous_format)


_own_row.register_fake(lambda rows, group_names: rows.new_empty(rows.shape[1:]))


def scans_shards(name: str) -> Callable[[ShardScan], ShardScan]:
    """Makes the decorated function compute one rank's part of this operator's result.

    It gets the `Ranks`, and then the operator's arguments by name, with shards in place of the
    tensors. Those must broadcast to the result's shape, but for `initial`, which lacks `dim`.
    """

    def decorate(scan: ShardScan) -> ShardScan:
        hand_over(name, functools.partial(_run, scan))
        return scan

    return decorate


@torch.no_grad()
def _run(
    scan: Callable[..., Any],
    operator: torch._ops.OpOverload,
    args: Sequence[Any],
    options: dict[str, Any],
) -> Any:
    given = dict(zip((x.name for x in operator._schema.arguments), args, strict=False)) | options
    mesh = next(x.device_mesh for x in given.values() if isinstance(x, DTensor))
    inputs = {k: _on_mesh(x, mesh, operator) for k, x in given.items() if isinstance(x, Tensor)}
    shape = torch.broadcast_shapes(*(x.shape for k, x in inputs.items() if k != "initial"))
    scanned = torch._prims_common.canonicalize_dim(len(shape), given["dim"])
    labels = {k: _labels(k, x.shape, shape, scanned) for k, x in inputs.items()}

    splits = [
        _result_split([*inputs.values()], [*labels.values()], scanned, mesh_dim)
        for mesh_dim in range(mesh.ndim)
    ]
    shards = {k: _shard(x, labels[k], splits) for k, x in inputs.items()}
    ranks = Ranks(mesh, [i for i, split in enumerate(splits) if split == scanned])
    if mesh.get_coordinate() is None:  # This rank holds no part, and needs only the dtype.
        empty = {k: shards[k].new_empty([1] * x.dim()) for k, x in inputs.items()}
        results = operator(**given | empty)
    elif ranks.mesh_dims:
        results = scan(ranks, **given | shards | {"dim": scanned})
    else:
        results = operator(**given | shards)
    strides = torch._prims_common.make_contiguous_strides_for(shape)

    def joined(result: Tensor) -> DTensor:
        placements = _placements(splits)
        return DTensor.from_local(
            result.contiguous(), mesh, placements, shape=shape, stride=strides
        )

    return tree_map_only(Tensor, joined, results)


def _labels(name: str, own: torch.Size, shape: torch.Size, scanned: int) -> Labels:
    if name != "initial":
        return broadcast_labels(own, shape)
    dims = [dim for dim in range(len(shape)) if dim != scanned]
    across = torch.Size(shape[dim] for dim in dims)
    if torch.broadcast_shapes(own, across) != across:
        raise RuntimeError(
            f"hotops::recurrence: initial has shape {list(own)}, which does not broadcast to "
            f"{list(across)}, the shape of the result without dim {scanned}"
        )
    return [dims[d] if isinstance(d, int) else None for d in broadcast_labels(own, across)]


def _on_mesh(x: Tensor, mesh: DeviceMesh, operator: torch._ops.OpOverload) -> DTensor:
    """As for stock operators, a plain tensor counts as replicated if it is one number."""
    if isinstance(x, DTensor):
        if x.device_mesh != mesh:
            raise ValueError(
                f"{operator}: the inputs are on two meshes, {mesh} and {x.device_mesh}"
            )
        return x
    if x.numel() != 1 and not DTensor._op_dispatcher._allow_implicit_replication:
        raise RuntimeError(
            f"{operator}: got a DTensor and a plain tensor of shape {list(x.shape)}; "
            "pass that through distribute_tensor or DTensor.from_local"
        )
    return DTensor.from_local(x, mesh)


def _result_split(
    inputs: list[DTensor], labels: list[Labels], scanned: int, mesh_dim: int
) -> int | None:
    """The dim of the result that a mesh dim splits: one that it splits in an input, if any."""
    offers = [
        own[placement.dim]
        for x, own in zip(inputs, labels, strict=True)
        if type(placement := x.placements[mesh_dim]) is Shard
    ]
    return scanned if scanned in offers else next((d for d in offers if isinstance(d, int)), None)


def _shard(x: DTensor, labels: Labels, splits: list[int | None]) -> Tensor:
    """This rank's part of `x`, for a result that each mesh dim splits along one of `splits`."""
    wanted = _placements(
        [labels.index(d) if d is not None and d in labels else None for d in splits]
    )
    if x.placements != wanted:
        # Autograd has recorded the scan already.
        x = cast(DTensor, x.detach()).redistribute(placements=wanted)
    return x.to_local()


def _placements(splits: list[int | None]) -> tuple[Placement, ...]:
    return tuple(Replicate() if dim is None else Shard(dim) for dim in splits)
