"""Draws speed-ups over FBGEMM."""

import re
from pathlib import Path

PARTS = (("Forward", "#8fb8de"), ("Training step", "#1f4e79"))


def processor() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else "This machine"


def draw(speedups: dict[str, list[float]], path: Path) -> None:
    """`speedups` has forward's and a step's for each workload. Bars start from parity, so a loss points left."""
    from matplotlib import pyplot, rc_context  # Only a chart needs it.

    everything = [ratio for both in speedups.values() for ratio in both]
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick <= 1.5 * max(everything)]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tbe", "font.family": "sans-serif"}):
        figure, axes = pyplot.subplots(figsize=(7.5, 1.4 + 0.42 * len(speedups)), layout="constrained")
        for part, (label, colour) in enumerate(PARTS):
            ratios = [both[part] for both in speedups.values()]
            places = [row + 0.4 * part - 0.2 for row in range(len(ratios))]
            axes.barh(places, [ratio - 1 for ratio in ratios], height=0.38, left=1, color=colour, label=label)
            for place, ratio in zip(places, ratios, strict=True):
                axes.text(1.04 * max(ratio, 1), place, f"{ratio:.2f}", va="center", fontsize=8)
        axes.set(xscale="log", xlim=(min(0.75, *everything), 1.5 * max(everything)))
        axes.set_title(processor(), fontsize=10)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_yticks(range(len(speedups)), speedups)
        axes.set_xlabel("Speed-up over FBGEMM, one thread each")
        axes.minorticks_off()
        axes.invert_yaxis()
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(frameon=False, loc="outside lower center", ncols=2)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
