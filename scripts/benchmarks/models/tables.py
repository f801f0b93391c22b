"""The columns of the benchmark's tables, over rows of figures."""

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]
Table = dict[str, Callable[[Row], str]]


def _figure(key: str, form: str = ".2f") -> Callable[[Row], str]:
    return lambda row: format(row[key], form) if key in row else "-"


def _ratio(over: str, under: str) -> Callable[[Row], str]:
    return lambda row: f"{row[over] / row[under]:.2f}x" if {over, under} <= set(row) else "-"


def _beside_plain(prefix: str) -> Table:
    return {
        "plain ms": _figure(f"{prefix}plain_ms"),
        "hotops ms": _figure(f"{prefix}hotops_ms"),
        "speed-up": _ratio(f"{prefix}plain_ms", f"{prefix}hotops_ms"),
        "difference": _figure(f"{prefix}relative_error", ".1e"),
        "plain comp s": _figure(f"{prefix}plain_compile_s", ".1f"),
        "compile time": _ratio(f"{prefix}hotops_compile_s", f"{prefix}plain_compile_s"),
    }


# Each goes by the name of the job that fills it.
TABLES: dict[str, Table] = {
    "torchscript": {
        "original ms": _figure("original_ms"),
        "optimized ms": _figure("optimized_ms"),
        "speed-up": _ratio("original_ms", "optimized_ms"),
        "TF32 ms": _figure("tf32_ms"),
        "over TF32": _ratio("tf32_ms", "optimized_ms"),
        "compile ms": _figure("compiled_ms"),
        "over compile": _ratio("compiled_ms", "optimized_ms"),
        "error": _figure("relative_error", ".1e"),
        "TF32 error": _figure("tf32_relative_error", ".1e"),
    },
    "replay": {
        "original ms": _figure("original_ms"),
        "optimized ms": _figure("optimized_ms"),
        "speed-up": _ratio("original_ms", "optimized_ms"),
        "orig. replay": _figure("original_replayed_ms", ".3f"),
        "opt. replay": _figure("optimized_replayed_ms", ".3f"),
        "over replay": _ratio("original_replayed_ms", "optimized_replayed_ms"),
        "in all": _ratio("original_ms", "optimized_replayed_ms"),
        "error": _figure("relative_error", ".1e"),
    },
    "fp32": {
        "FP32 ms": _figure("fp32_ms"),
        "optimized ms": _figure("optimized_ms"),
        "speed-up": _ratio("fp32_ms", "optimized_ms"),
        "file ms": _figure("original_ms"),
        "over file": _ratio("original_ms", "optimized_ms"),
        "error": _figure("optimized_error", ".1e"),
        "FP32 error": _figure("fp32_error", ".1e"),
        "file error": _figure("original_error", ".1e"),
    },
    "onnxruntime": {
        "original ms": _figure("original_ms"),
        "optimized ms": _figure("optimized_ms"),
        "speed-up": _ratio("original_ms", "optimized_ms"),
        "ONNX ms": _figure("onnx_ms"),
        "over ONNX": _ratio("onnx_ms", "optimized_ms"),
        "error": _figure("relative_error", ".1e"),
    },
    "inference": _beside_plain(""),
    "graphs": _beside_plain("graphs_"),
    "training": _beside_plain("training_")
    | {"peak memory": _ratio("training_hotops_peak_bytes", "training_plain_peak_bytes")},
    "package": {
        "driver ms": _figure("package_ms"),
        "compiled ms": _figure("hotops_alone_ms"),
        "of compiled": _ratio("package_ms", "hotops_alone_ms"),
        "speed-up": _ratio("plain_ms", "package_ms"),
        "difference": _figure("package_relative_error", ".1e"),
    },
}


def failures(row: Row) -> list[str]:
    return [key for key in row if key.endswith("_failure")]


def _line(name: str, cells: list[str]) -> str:
    return name.ljust(14) + "".join(cell.rjust(13) for cell in cells)


def heading(title: str, table: Table) -> str:
    return _line(title, list(table))


def format_row(name: str, row: Row, table: Table) -> str:
    line = _line(name, [cell(row) for cell in table.values()])
    return line + "".join(f"  {key}: {row[key]}" for key in failures(row))
