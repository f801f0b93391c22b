"""A small message-passing force field, after SchNet, which differentiates inside `forward`."""

import math

import torch
from torch import Tensor, nn


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


class Interaction(nn.Module):
    """Each atom gathers its neighbours' features, weighted by a function of their distance."""

    def __init__(self, width: int, basis: int) -> None:
        super().__init__()
        self.weights = _mlp(basis, width, width)
        self.send = nn.Linear(width, width, bias=False)
        self.update = _mlp(width, width, width)

    def forward(self, atoms: Tensor, radial: Tensor, fade: Tensor, edges: Tensor) -> Tensor:
        messages = self.send(atoms).index_select(0, edges[0]) * self.weights(radial) * fade
        return atoms + self.update(torch.zeros_like(atoms).index_add(0, edges[1], messages))


class ForceField(nn.Module):
    def __init__(self, layers: int, width: int = 256, basis: int = 64, cutoff: float = 5.0) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.centres = nn.Buffer(torch.linspace(0, cutoff, basis))
        self.embedding = nn.Embedding(100, width)
        self.interactions = nn.ModuleList(Interaction(width, basis) for _ in range(layers))
        self.readout = _mlp(width, width // 2, 1)

    def forward(self, positions: Tensor, elements: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """The energy, and the force on each atom. `positions` must require a gradient."""
        offsets = positions.index_select(0, edges[0]) - positions.index_select(0, edges[1])
        distances = offsets.square().sum(1, keepdim=True).sqrt()
        radial = torch.exp(-10 * (distances - self.centres).square())
        fade = 0.5 + 0.5 * torch.cos(math.pi * (distances / self.cutoff).clamp(max=1))
        atoms = self.embedding(elements)
        for interaction in self.interactions:
            atoms = interaction(atoms, radial, fade, edges)
        energy = self.readout(atoms).sum()
        gradient = torch.autograd.grad([energy], [positions])[0]
        assert gradient is not None  # for TorchScript
        return energy.detach(), -gradient


def atoms_in_a_box(count: int, neighbours: int) -> tuple[Tensor, Tensor, Tensor]:
    """At about water's density, each with an edge from each of its nearest neighbours."""
    positions = torch.rand(count, 3) * (10 * count) ** (1 / 3)
    nearest = (
        torch.cdist(positions, positions).fill_diagonal_(math.inf).topk(neighbours, largest=False)
    )
    receivers = torch.arange(count).repeat_interleave(neighbours)
    edges = torch.stack([nearest.indices.flatten(), receivers])
    return positions.requires_grad_(), torch.randint(100, (count,)), edges
