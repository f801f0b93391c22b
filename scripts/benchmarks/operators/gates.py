"""swish and swiglu beside their stock expressions and PyTorch's own fused kernels."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F

from .. import measure
from ..measure import Call, Row, Table

Gate = Callable[..., torch.Tensor]

# float64 copies of the largest inputs would not fit, so every this-many-th row is checked.
CHECK_STRIDE = 7


def _swish(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(x)


def _swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return _swish(gate) * up


def _silu_glu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach()[::CHECK_STRIDE].double()


def _forward(name: str, gates: dict[str, Gate], inputs: tuple[torch.Tensor, ...]) -> Row:
    def bound(gate: Gate) -> Call:
        return lambda: gate(*inputs)

    calls = {peer: bound(gate) for peer, gate in gates.items()}
    exact = gates["stock"](*map(_sample, inputs))
    error = measure.checked_error(name, calls["ours"]()[::CHECK_STRIDE], exact)
    x = inputs[0]
    row = Row(
        name, measure.routes_of(calls["ours"]), error, measure.time_calls(calls, x.device.type)
    )
    if x.is_cuda:
        row.ms["floor"] = measure.floor_ms((len(inputs) + 1) * x.nbytes)
        row.notes["scratch %"] = 100 * measure.scratch_bytes(calls["ours"]) / x.nbytes
    return row


def _backward(name: str, gates: dict[str, Gate], inputs: tuple[torch.Tensor, ...]) -> Row:
    def gradients(gate: Gate, tensors: list[torch.Tensor], grad: torch.Tensor) -> Call:
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        y = gate(*leaves)
        return lambda: torch.autograd.grad(y, leaves, grad, retain_graph=True)

    grad = torch.randn_like(inputs[0])
    calls = {peer: gradients(gates[peer], list(inputs), grad) for peer in ("ours", "silu")}
    exact = gradients(gates["stock"], [_sample(tensor) for tensor in inputs], _sample(grad))()
    pairs = zip(calls["ours"](), exact, strict=True)
    error = max(measure.checked_error(name, got[::CHECK_STRIDE], wanted) for got, wanted in pairs)
    ms = measure.time_calls(calls, "cuda")
    ms["floor"] = measure.floor_ms((2 * len(inputs) + 1) * grad.nbytes)
    return Row(name, measure.routes_of(calls["ours"]), error, ms)


def _swishes() -> dict[str, Gate]:
    return {"ours": torch.ops.hotops.swish, "stock": _swish, "silu": F.silu}


def on_gpu(with_compile: bool) -> Iterator[Row]:
    swiglus: dict[str, Gate] = {
        "ours": torch.ops.hotops.swiglu,
        "stock": _swiglu,
        "silu": _silu_glu,
    }
    for operator, gates, shape, dtype in [
        ("swish", _swishes(), (4096, 393216), torch.float32),
        ("swish", _swishes(), (4096, 393216), torch.bfloat16),
        ("swiglu, halves of", swiglus, (16384, 28672), torch.bfloat16),
        ("swiglu, halves of", swiglus, (16384, 28672), torch.float32),
    ]:
        name = f"{operator} {measure.shape_text(shape, dtype)}"
        inputs = torch.randn(shape, dtype=dtype, device="cuda").chunk(
            2 if gates is swiglus else 1, 1
        )
        peers = {"compile": measure.compiled(gates["stock"])} if with_compile else {}
        yield _forward(name, gates | peers, inputs)
        yield _backward(f"{name} backward", gates, inputs)


def on_cpu() -> Iterator[Row]:
    for shape in [(256, 393216), (128, 4096), (1, 64)]:
        yield _forward(f"swish {measure.shape_text(shape)}", _swishes(), (torch.randn(shape),))


TABLES = [Table("gates", on_gpu), Table("cpu", lambda _: on_cpu(), needs_gpu=False)]
