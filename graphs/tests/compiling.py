"""What the tests of the front ends share."""

import contextlib
import zipfile
from collections import Counter

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.lowering import lowerings
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.utils._pytree import tree_leaves


def without_code_generation(monkeypatch):
    """Inductor takes seconds to build a graph's C++. This runs the graphs that it would lower."""

    def up_to_lowering(module, inputs, config_patches, **_):
        def finish(part, _):
            config_patches["post_grad_custom_pre_pass"](part.graph)
            unknown = {node.target for node in part.graph.nodes} - lowerings.keys()
            assert not unknown & select_decomp_table().keys(), "Inductor could not lower these"
            part.graph.lint()
            part.recompile()
            return make_boxed_func(part)

        return aot_autograd(
            fw_compiler=finish,
            decompositions=select_decomp_table(),
            partition_fn=min_cut_rematerialization_partition,
            keep_inference_input_mutations=True,
        )(module, inputs)

    monkeypatch.setattr(compile_fx, "compile_fx", up_to_lowering)
    torch.compiler.reset()


@contextlib.contextmanager
def operators_run():
    """Counts of all the operators that the block runs, and of those that it calls itself."""
    every, own = Counter(), Counter()
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as trace:
        yield every, own
    for event in trace.events():
        every[event.name] += 1
        own[event.name] += not (event.cpu_parent and "::" in event.cpu_parent.name)


def extra_files(path):
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "/extra/" in name]
        return {name.split("/extra/")[1]: archive.read(name).decode() for name in names}


def with_gradients(model, inputs):
    """The results, and the gradients of the floating-point inputs and of the parameters."""
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    results = tree_leaves(model(*inputs))
    losses = [x.sin().sum() for x in results if x.requires_grad]
    sources = [x for x in [*inputs, *model.parameters()] if x.requires_grad]
    gradients = torch.autograd.grad(losses, sources, materialize_grads=True) if losses else ()
    return results, gradients


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Block(nn.Module):
    """A transformer's, 32 wide."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.gate, self.up, self.down = nn.Linear(32, 48), nn.Linear(32, 48), nn.Linear(48, 32)
        self.first, self.second = nn.RMSNorm(32), nn.LayerNorm(32)

    def forward(self, x):
        h = self.first(x)
        heads = (f(h).unflatten(2, (4, 8)).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.second(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Forces(nn.Module):
    """Gives an energy, and its gradient by the positions."""

    def __init__(self):
        super().__init__()
        layers = nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 16), nn.SiLU(), nn.Linear(16, 2)
        self.energy = nn.Sequential(*layers)

    def forward(self, positions):
        energy = self.energy(positions).sum()
        total = energy if self.training else energy.detach()
        return total, torch.autograd.grad(energy, positions, create_graph=self.training)[0]
