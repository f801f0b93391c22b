"""The command line of scripts/bench."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
from pathlib import Path
from typing import Any

import torch

from . import chart, operators, report
from .measure import Table


def find_tables() -> dict[str, list[Table]]:
    """In the order in which they run by default."""
    found = [
        table
        for module in pkgutil.iter_modules(operators.__path__)
        for table in importlib.import_module(f".{module.name}", operators.__name__).TABLES
    ]
    tables: dict[str, list[Table]] = {}
    for table in sorted(found, key=lambda table: (not table.wall_clock, not table.needs_gpu)):
        tables.setdefault(table.name, []).append(table)
    return tables


TABLES = find_tables()


def parse_arguments(build: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description="Checks the operators against float64, then times them beside their peers.",
        epilog="The largest GPU cases need 60 GB. "
        "THP_MEM_ALLOC_ENABLE=1 gives stock huge pages too.",
    )
    parser.add_argument(
        "tables",
        nargs="*",
        metavar="TABLE",
        help=f"{', '.join(TABLES)} (default: all that this machine can run)",
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile and Triton"
    )
    parser.add_argument("--threads", type=int, help="CPU threads")
    parser.add_argument(
        "--json", type=Path, default=build / "bench.json", help="(default: %(default)s)"
    )
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the speed-ups")
    arguments = parser.parse_args()
    runnable = [
        name
        for name, parts in TABLES.items()
        if torch.cuda.is_available() or not parts[0].needs_gpu
    ]
    for table in arguments.tables:
        if table not in runnable:
            parser.error(
                f"{table} needs a GPU" if table in TABLES else f"there is no table {table}"
            )
    arguments.tables = arguments.tables or runnable
    return arguments


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)


def main() -> None:
    build = Path(os.environ["HOTOPS_BUILD_DIR"])
    arguments = parse_arguments(build)
    torch.ops.load_library(build / "lib" / "libhotops.so")
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    results: dict[str, Any] = {
        "torch": torch.__version__,
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "cpu": f"{torch.get_num_threads()} {torch.backends.cpu.get_cpu_capability()} threads",
        "stock_huge_pages": os.environ.get("THP_MEM_ALLOC_ENABLE") == "1",
    }
    print(", ".join(f"{name} {value}" for name, value in results.items()))
    results["tables"] = {}
    for table in arguments.tables:
        torch.manual_seed(0)
        parts = (part.rows(not arguments.no_compile) for part in TABLES[table])
        rows = report.print_table(table, (row for part in parts for row in part))
        results["tables"][table] = [dataclasses.asdict(row) for row in rows]
        write_whole(arguments.json, json.dumps(results, indent=1))
    if arguments.chart:
        chart.draw(results, arguments.chart)


if __name__ == "__main__":
    main()
