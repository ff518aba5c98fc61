"""The picture in docs/performance.md. Needs the `bench` extra."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cost import PEER, Curves

_OURS, _ALSO_OURS, _THEIRS = "#0b62a4", "#5b9fd0", "#777777"


def _panel(axes: Axes, curves: Curves, colours: list[str], title: str, across: str) -> None:
    for (name, curve), colour in zip(curves.items(), colours, strict=True):
        axes.plot(list(curve), list(curve.values()), "o-", color=colour, markersize=3.5, label=name)
        axes.set_xticks(list(curve))
    axes.legend(frameon=False)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=across, ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)


def draw(path: Path, stored: Curves, throughput: Curves) -> None:
    # Text stays text, and ids and metadata stay the same, so that the file is small and its diffs are too.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(7 if throughput else 3.5, 2.6), layout="constrained")
        [panels] = figure.subplots(1, 2 if throughput else 1, squeeze=False)
        megabytes = {name: {n: size / 1e6 for n, size in curve.items()} for name, curve in stored.items()}
        colours = [{PEER: _THEIRS, "goal_loop": _OURS}.get(name, _ALSO_OURS) for name in stored]
        _panel(panels[0], megabytes, colours, "Checkpoints, MB", "attempts")
        if throughput:
            _panel(panels[1], throughput, [_OURS, _ALSO_OURS], "Threads continued a second", "workers")
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
