"""masked_cumsum beside cumsum(x * mask)."""

import functools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .. import measure
from ..measure import Call, Row, Table

# Stock walks an outer dim one row at a time, for minutes on the longest. The sweep times it on
# this many rows alone, which can only flatter it.
STOCK_ROWS = 2**15


@dataclass
class Case:
    shape: tuple[int, ...]
    dim: int
    dtype: torch.dtype = torch.float32
    reverse: bool = False

    def __str__(self) -> str:
        return (
            f"{measure.shape_text(self.shape, self.dtype)} dim {self.dim}"
            + " reversed" * self.reverse
        )

    def inputs(self, device: str) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.rand(self.shape, device=device)
        if self.dtype == torch.float16:  # Centred, or long lines would overflow.
            x -= 0.5
        mask = torch.randint(2, self.shape, dtype=torch.bool, device=device)
        return (x if self.dtype.is_floating_point else x * 100).to(self.dtype), mask

    def ours(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.ops.hotops.masked_cumsum(x, mask, self.dim, reverse=self.reverse)

    def stock(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.reverse:
            return (x * mask).flip(self.dim).cumsum(self.dim).flip(self.dim)
        return (x * mask).cumsum(self.dim)

    def exact(self, terms: torch.Tensor) -> torch.Tensor:
        """The scan in float64, with the lines laid out whichever way stock is quick at."""
        place = 0 if self.shape[self.dim] < 256 else -1
        lines = terms.movedim(self.dim, place).to(
            torch.float64, memory_format=torch.contiguous_format
        )
        sums = lines.flip(place).cumsum(place).flip(place) if self.reverse else lines.cumsum(place)
        return sums.movedim(place, self.dim)


HEADLINE = Case((32768, 32768), 1)
LARGE = [
    HEADLINE,
    Case((32768, 32768), 1, reverse=True),
    Case((32768, 32768), 0),
    Case((2**28,), 0),
    Case((8, 2**24), 1),
    Case((2**23, 32), 1),
    Case((2**22, 32), 0),
    Case((64, 4096, 1024), 1),
    Case((4096, 50257), 1),
    Case((32768, 32768), 1, torch.bfloat16),
]
SMALL = Case((128, 4000), 1)
ON_CPU = [Case((8192, 8192), 1), Case((8192, 8192), 0), Case((2**26,), 0), SMALL]


def _row(name: str, case: Case, x: torch.Tensor, mask: torch.Tensor, peers: dict[str, Call]) -> Row:
    def ours() -> torch.Tensor:
        return case.ours(x, mask)

    error = measure.checked_error(name, ours(), case.exact(x * mask))
    row = Row(
        name,
        measure.routes_of(ours),
        error,
        measure.time_calls({"ours": ours, **peers}, x.device.type),
    )
    if x.is_cuda:
        result_bytes = ours().nbytes
        row.ms["floor"] = measure.floor_ms(x.nbytes + mask.nbytes + result_bytes)
        row.notes["scratch %"] = 100 * measure.scratch_bytes(ours) / result_bytes
    return row


def _beside_stock(case: Case, device: str, with_compile: bool = False) -> Row:
    x, mask = case.inputs(device)
    peers: dict[str, Call] = {"stock": lambda: case.stock(x, mask)}
    if with_compile:
        fused = measure.compiled(case.stock)
        peers["compile"] = lambda: fused(x, mask)
    return _row(str(case), case, x, mask, peers)


def _backward(case: Case) -> Row:
    x, mask = case.inputs("cuda")
    grad = torch.rand_like(x.requires_grad_())

    def gradient_of(y: torch.Tensor) -> Call:
        return lambda: torch.autograd.grad(y, x, grad, retain_graph=True)[0]

    name = f"{case} backward"
    ours = gradient_of(case.ours(x, mask))
    error = measure.checked_error(
        name, ours(), Case(case.shape, case.dim, reverse=True).exact(grad).mul_(mask)
    )
    ms = measure.time_calls({"ours": ours, "stock": gradient_of(case.stock(x, mask))}, "cuda")
    return Row(
        name,
        measure.routes_of(ours),
        error,
        ms | {"floor": measure.floor_ms(2 * x.nbytes + mask.nbytes)},
    )


def large(with_compile: bool) -> Iterator[Row]:
    for case in LARGE:
        yield _beside_stock(case, "cuda", with_compile)
    yield _backward(HEADLINE)


def other() -> Iterator[Row]:
    """Views, a padding mask, and growth with size."""
    case = Case((64, 4096, 1024), 1)
    x, mask = case.inputs("cuda")
    for name, x_view, mask_view, dim in [
        ("padding mask", x, mask[..., :1].contiguous(), 1),
        ("sliced", x[..., 1:], mask[..., 1:], 1),
        ("transposed", x.mT, mask.mT, 1),
        ("transposed", x.mT, mask.mT, 2),
    ]:
        view = Case(tuple(x_view.shape), dim)
        stock = functools.partial(view.stock, x_view, mask_view)
        yield _row(f"{view} {name}", view, x_view, mask_view, {"stock": stock})
    for length in (10**8, 10**9):
        yield _beside_stock(Case((length,), 0), "cuda")


def small() -> Iterator[Row]:
    """A scan so small that the launch is all."""
    x, mask = SMALL.inputs("cuda")
    calls: dict[str, Call] = {
        "ours": lambda: torch.ops.hotops.masked_cumsum(x, mask, 1),
        "stock": lambda: torch.cumsum(x, 1),
    }
    # First, because every launch is slower in a process that has used the profiler.
    from_python = measure.time_from_python(calls)
    row = _beside_stock(SMALL, "cuda")
    yield row
    yield Row(f"{SMALL} from Python, beside cumsum alone", row.route, row.error, from_python)


def _random_case(rng: random.Random) -> Case:
    elements = 2 ** rng.uniform(24, 28)
    narrow = [rng.randint(2, 7)] if rng.random() < 0.2 else []
    cuts = sorted(rng.random() for _ in range(rng.randint(0, 2 - len(narrow))))
    shares = [high - low for low, high in zip([0, *cuts], [*cuts, 1], strict=True)]
    sizes = [math.ceil((elements / math.prod(narrow)) ** share) for share in shares]
    if rng.random() < 0.4:  # Models mostly have round sizes.
        sizes = [size if size < 64 else size // 64 * 64 for size in sizes]
    largest = sizes.index(max(sizes))
    sizes[largest] = math.ceil(elements / (math.prod(sizes + narrow) // sizes[largest]))
    floats = [torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64]
    dtype = rng.choice([*floats, torch.int32, torch.int64])
    return Case((*sizes, *narrow), len(sizes) - 1 if narrow else rng.randrange(len(sizes)), dtype)


def sweep() -> Iterator[Row]:
    rng = random.Random(0)
    for _ in range(100):
        case = _random_case(rng)
        x, mask = case.inputs("cuda")
        outer_dim = case.dim < x.dim() - 1
        rows = min(x.size(case.dim), STOCK_ROWS) if outer_dim else x.size(case.dim)
        stock = functools.partial(
            case.stock, x.narrow(case.dim, 0, rows), mask.narrow(case.dim, 0, rows)
        )
        yield _row(str(case), case, x, mask, {"stock": stock})


def on_cpu() -> Iterator[Row]:
    for case in ON_CPU:
        yield _beside_stock(case, "cpu")


TABLES = [
    Table("scans-small", lambda _: small(), wall_clock=True),
    Table("scans", large),
    Table("scans-other", lambda _: other()),
    Table("scans-sweep", lambda _: sweep()),
    Table("cpu", lambda _: on_cpu(), needs_gpu=False),
]
