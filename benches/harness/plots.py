"""Draws the curves of one kind of window: a column for each operation, a row for each measure."""

from math import log2
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from . import units
from .contenders import FERRY
from .curves import MEASURES, Chart, Curve, Results, cliffs, medians

# Text stays text, which keeps the file small, and the same figures give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "ferry", "font.size": 9}
COLOURS = {"sm": "#009e73", "rdma": "#0072b2", "ucx": "#e69f00", "pt2pt": "#cc79a7"}


def line_style(name: str) -> dict[str, object]:
    if name == FERRY:
        return {"color": "black", "linewidth": 2.2, "zorder": 3}
    version, _, component = name.partition("/")
    dashes = "--" if version == "5.0" else "-"
    return {"color": COLOURS.get(component, "grey"), "linewidth": 1.1, "linestyle": dashes}


def draw_chart(axes: Any, chart: Chart, curves: dict[str, Curve]) -> None:
    for name, curve in curves.items():
        values = {size: chart.value(size, time) for size, time in medians(curve).items()}
        marker = "o" if len(values) == 1 else None
        axes.plot(
            list(values), list(values.values()), label=name, marker=marker, **line_style(name)
        )
        for cliff in cliffs(curve) if name == FERRY else []:
            axes.axvspan(cliff.smaller, cliff.larger, color="red", alpha=0.15, lw=0, label="cliff")
    axes.set_title(f"{chart.operation} {chart.measure}")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    smallest, largest = axes.get_xlim()
    doublings_per_tick = max(1, round(log2(largest / smallest) / 4.5))
    axes.xaxis.set_major_locator(LogLocator(base=2**doublings_per_tick, numticks=40))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda size, _: units.size(size))
    axes.yaxis.set_major_formatter(lambda value, _: chart.format(value))
    low, high = axes.get_ylim()
    if high > 10 * low:
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.yaxis.set_minor_formatter(lambda value, _: chart.format(value))
    axes.grid(color="0.9")


def draw(results: Results, flavour: str, title: str, file: Path) -> None:
    operations = list(dict.fromkeys(c.operation for c in results if c.flavour == flavour))
    if not operations:
        return
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(1.5 + 3.5 * len(operations), 6), layout="constrained")
        grid = figure.subplots(len(MEASURES), len(operations), squeeze=False)
        legend: dict[str, Any] = {}
        for row, measure in zip(grid, MEASURES, strict=True):
            for axes, operation in zip(row, operations, strict=True):
                chart = Chart(flavour, operation, measure)
                draw_chart(axes, chart, results.get(chart, {}))
                handles, labels = axes.get_legend_handles_labels()
                legend |= dict(zip(labels, handles, strict=True))
        grid[0][-1].legend(
            legend.values(), legend.keys(), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        figure.suptitle(title)
        figure.savefig(file, metadata={"Date": None})
