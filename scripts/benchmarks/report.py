"""Prints rows as they come, and sums each table up."""

import statistics
from collections.abc import Iterable

from .measure import Row


def ratios(row: Row) -> dict[str, float]:
    """How many times the floor we take, and how many times faster than each peer we are."""
    ours = row.ms["ours"]
    peers = {name: ms for name, ms in row.ms.items() if name != "ours"}
    return {name: ours / ms if name == "floor" else ms / ours for name, ms in peers.items()}


def print_table(title: str, rows: Iterable[Row]) -> list[Row]:
    print(f"\n{title}: ms (our speed-up; for the floor, our time over it)", flush=True)
    done = []
    for row in rows:
        peers = [f"{name} {row.ms[name]:.4g} ({ratio:.2f}x)" for name, ratio in ratios(row).items()]
        notes = [f"{name} {value:.3g}" for name, value in row.notes.items()]
        cells = [
            f"{row.case:44} {row.route:13} ours {row.ms['ours']:<8.4g}",
            *(f"{p:22}" for p in peers),
        ]
        print(" ", *cells, f"error {row.error:.1e}", *notes, sep=" ", flush=True)
        done.append(row)
    for name in dict.fromkeys(name for row in done for name in ratios(row)):
        values = {row.case: ratios(row)[name] for row in done if name in row.ms}
        worst = (max if name == "floor" else min)(values, key=values.__getitem__)
        mean = statistics.geometric_mean(values.values())
        print(f"  = {name}: geometric mean {mean:.2f}x, worst {values[worst]:.2f}x ({worst})")
    return done
