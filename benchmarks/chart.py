"""The README's chart."""

from matplotlib.figure import Figure

from benchmarks.report import best_rows
from benchmarks.setup import DAY, WINDOW


def draw(results, path):
    rows = results["rows"]
    names = [name for name in ("comets-sv", "comets") if all(best_rows(rows, name))]
    figure = Figure(figsize=(5 * len(names), 2.4), layout="constrained")
    for panel, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        ours, peers = best_rows(rows, name)
        ours = [row for row in ours if "default" in row]
        labels = [f"jaxsynth, {row['setting'].split(', ')[-1]}" for row in ours] + [
            f"best PyTorch, {row['dtype']}" for row in peers
        ]
        days = [row["rate"] * WINDOW / DAY for row in ours + peers]
        bars = panel.barh(labels, days, 0.6, color=["#2a6fbb"] * len(ours) + ["#a6adb5"] * len(peers))
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set(title=name, xticks=[], xlim=(0, 1.2 * max(days)), ylim=(3.5, -0.5))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"30-stock trading days a second ({results['device']})")
    figure.savefig(path, dpi=120)
