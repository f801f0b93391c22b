"""Draws the README's chart from a run's JSON."""

from pathlib import Path
from typing import Any

PANELS = {
    "scans": "masked_cumsum",
    "gates": "swish and swiglu",
    "matmul": "FP32 matmul",
    "matmul-shapes": "FP32 matmul",
}
SERIES = {"ours": ("hotops", "#d9480f"), "compile": ("torch.compile", "#868e96")}


def draw(results: dict[str, Any], path: Path) -> None:
    """Speed-ups over the stock expression, on a logarithmic axis."""
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    panels: dict[str, list[dict[str, Any]]] = {}
    for table, title in PANELS.items():
        rows = [row for row in results["tables"].get(table, []) if "stock" in row["ms"]]
        if rows:
            panels.setdefault(title, []).extend(rows)
    if not panels:
        raise SystemExit(f"there is nothing to draw: the chart needs one of {', '.join(PANELS)}")

    pyplot.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "hotops"})
    heights = [len(rows) + 1 for rows in panels.values()]
    figure, axes = pyplot.subplots(
        len(panels),
        figsize=(8, 0.27 * sum(heights) + 1),
        height_ratios=heights,
        layout="constrained",
        squeeze=False,
    )
    for axis, (title, rows) in zip(axes[:, 0], panels.items(), strict=True):
        for shift, (name, (label, colour)) in zip((-0.2, 0.2), SERIES.items(), strict=True):
            gains = {
                y: r["ms"]["stock"] / r["ms"][name] for y, r in enumerate(rows) if name in r["ms"]
            }
            if not gains:
                continue
            bars = axis.barh(
                [y + shift for y in gains],
                [g - 1 for g in gains.values()],
                0.4,
                left=1,
                color=colour,
                label=label,
            )
            axis.bar_label(
                bars,
                [f"{g:,.{0 if g >= 100 else 1}f}x" for g in gains.values()],
                padding=2,
                fontsize=7,
            )
        axis.set(
            xscale="log", xticks=[], yticks=range(len(rows)), yticklabels=[r["case"] for r in rows]
        )
        axis.set_xlim(axis.get_xlim()[0] * 0.8, axis.get_xlim()[1] ** 1.08)
        axis.set_title(title, loc="left", fontweight="bold")
        axis.minorticks_off()
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0, 0].legend(loc="upper right", frameon=False)
    figure.suptitle(
        f"Speed-up over stock PyTorch {results['torch']} on an {results['gpu']} (log scale)"
    )
    figure.savefig(path, metadata={"Date": None})
