"""The `tf_function` results as one chart."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

from benchmarks.results import Result

COLOURS = {
    "batchwell, cached": "#1667c9",
    "batchwell, uncached": "#7fb0ec",
    "tf.data service, best": "#e08a1e",
    "local tf.data, tuned": "#7d8794",
}


def draw_chart(results: list[Result], path: Path) -> None:
    rates = {}
    for result in results:
        case, mode = result.case.split(", ")
        rates[case, f"batchwell, {mode}"], rates[case, result.peer] = (
            result.value,
            result.peer_value,
        )

    pyplot.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for panel, title in zip(panels, ("MNIST", "CIFAR"), strict=True):
        cases = list(dict.fromkeys(case for case, _ in rates if case.startswith(title)))
        for index, (series, colour) in enumerate(COLOURS.items()):
            heights = [rates[case, series] for case in cases]
            centres = np.arange(len(cases)) + (index - 1.5) * 0.21
            bars = panel.bar(centres, heights, 0.2, color=colour, label=series)
            panel.bar_label(bars, fmt="{:,.0f}", fontsize=7)
        panel.set_xticks(range(len(cases)), [f"batch {case.split()[1]}" for case in cases])
        panel.set(title=f"{title}: thousands of rows a second", yticks=[])
        panel.spines[["left", "top", "right"]].set_visible(False)
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
