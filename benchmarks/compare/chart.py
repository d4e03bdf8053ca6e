"""Draws speed-ups over FBGEMM from a CSV file with the columns processor, workload, forward and step."""

import argparse
import csv
from pathlib import Path

# For each workload, the speed-ups of forward and of a step.
Speedups = dict[str, list[float]]

PARTS = (("Forward", "#8fb8de"), ("Training step", "#1f4e79"))


def draw_panels(processors: dict[str, Speedups], path: Path) -> None:
    """Draws a panel for each processor. Bars start from parity on one log scale, so a loss points the other way."""
    from matplotlib import pyplot, rc_context  # Only a chart needs it.

    everything = [ratio for speedups in processors.values() for both in speedups.values() for ratio in both]
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick <= 1.5 * max(everything)]
    height = 1.4 + 0.42 * max(map(len, processors.values()))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tbe", "font.family": "sans-serif"}):
        figure = pyplot.figure(figsize=(max(7.5, 3.7 * len(processors)), height), layout="constrained")
        for panel, (processor, speedups) in enumerate(processors.items()):
            axes = figure.add_subplot(1, len(processors), panel + 1)
            for part, (label, colour) in enumerate(PARTS):
                ratios = [both[part] for both in speedups.values()]
                places = [row + 0.4 * part - 0.2 for row in range(len(ratios))]
                axes.barh(places, [ratio - 1 for ratio in ratios], height=0.38, left=1, color=colour, label=label)
                for place, ratio in zip(places, ratios, strict=True):
                    axes.text(1.04 * max(ratio, 1), place, f"{ratio:.2f}", va="center", fontsize=8)
            axes.set(xscale="log", xlim=(min(0.75, *everything), 1.5 * max(everything)))
            axes.set_title(processor, fontsize=10)
            axes.set_xticks(ticks, map(str, ticks))
            axes.set_yticks(range(len(speedups)), speedups)
            axes.set_xlabel("Speed-up over FBGEMM, one thread each")
            axes.minorticks_off()
            axes.invert_yaxis()
            axes.axvline(1, color="black", linewidth=0.8)
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=2)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def draw(speedups: Speedups, path: Path) -> None:
    """Draws the results of one run."""
    draw_panels({"This machine": speedups}, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the CSV file, such as docs/speed.csv")
    parser.add_argument("chart", type=Path, help="the SVG or PNG file to write")
    arguments = parser.parse_args()
    processors: dict[str, Speedups] = {}
    for row in csv.DictReader(arguments.data.read_text().splitlines()):
        processors.setdefault(row["processor"], {})[row["workload"]] = [float(row["forward"]), float(row["step"])]
    draw_panels(processors, arguments.chart)


if __name__ == "__main__":
    main()
