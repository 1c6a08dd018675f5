"""Results as a chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt

from racing.engines import BASELINE, PRODUCT
from racing.heat import Result
from racing.report import best_peer, by_request, speed_up


def draw(results: Sequence[Result], path: Path) -> None:
    """For each model, our speed and the best peer's as multiples of TensorFlow's."""
    rows = by_request(results)
    requests = list(dict.fromkeys(request for _, request in rows))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9})
    figure, panels = plt.subplots(
        1, len(requests), sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for panel, request in zip(panels[0], requests, strict=True):
        own = {model: row for (model, name), row in rows.items() if name == request}
        ours = [speed_up(row[PRODUCT], row[BASELINE]) or 0 for row in own.values()]
        theirs = [speed_up(best_peer(row), row[BASELINE]) or 0 for row in own.values()]
        bars = panel.barh(list(own), ours, color="#d9541e", label="Ferroflow")
        panel.barh(
            list(own),
            theirs,
            0.35,
            color="#333",
            label="The best of TensorFlow, XLA, ONNX Runtime, OpenVINO and LiteRT",
        )
        panel.bar_label(bars, fmt="%.1fx", padding=2)
        panel.set(
            title=f"{request.capitalize()} request",
            xscale="log",
            xlim=(0.9, 100),
            xlabel="Speed against TensorFlow",
        )
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.yaxis.set_inverted(True)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *panels[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.set_size_inches(8, 4.2)
    figure.savefig(path, metadata={"Date": None})
