"""The chart of speed-ups."""

from pathlib import Path


def draw(speedups: dict[str, list[float]], path: Path) -> None:
    """A pair of bars for each workload, from parity on a log scale, so that a loss points the other way."""
    from matplotlib import pyplot, rc_context  # Only a chart needs it.

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tbe", "font.family": "sans-serif"}):
        figure, axes = pyplot.subplots(figsize=(7.5, 1.1 + 0.42 * len(speedups)), layout="constrained")
        for part, (label, colour) in enumerate((("Forward", "#8fb8de"), ("Training step", "#1f4e79"))):
            ratios = [both[part] for both in speedups.values()]
            places = [row + 0.4 * part - 0.2 for row in range(len(ratios))]
            axes.barh(places, [ratio - 1 for ratio in ratios], height=0.38, left=1, color=colour, label=label)
            for place, ratio in zip(places, ratios, strict=True):
                axes.text(1.04 * max(ratio, 1), place, f"{ratio:.2f}", va="center", fontsize=8)
        most = max(map(max, speedups.values()))
        ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick <= most]
        axes.set(xscale="log", xlim=(min(0.75, *map(min, speedups.values())), 1.5 * most))
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_yticks(range(len(speedups)), speedups)
        axes.set_xlabel("Speed-up over FBGEMM, one thread each")
        axes.minorticks_off()
        axes.invert_yaxis()
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper right")
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
