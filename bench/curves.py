"""Draw queries a second against recall: python3 bench/curves.py > docs/curves.svg

Our points are the scoreboard's `curves/` rows, kept in curves-h100.jsonl. A peer's curve joins its best points over
every index that was tried.
"""

import json
import math
from pathlib import Path

from at_recall import Point, frontier, read_curves
from chart import COLOURS, svg, text

HERE = Path(__file__).parent
QUERIES = 10_000
SETS = {"sift": "sift-1m", "embed": "embed-1m", "deep": "deep-10m"}
# For each kind of index, its title and each peer's operations of that kind.
KINDS = {
    "ivf-flat": ("IVF-Flat", {"cuVS": ["ivf_flat", "ivf_sq"], "FlashLib": ["flash_ivf_flat"]}),
    "ivf-pq": ("IVF-PQ", {"cuVS": ["ivf_pq"], "FlashLib": ["flash_ivf_pq"]}),
    "cagra": ("CAGRA", {"cuVS": ["cagra", "cagra_int8"], "FlashLib": ["flash_cagra"]}),
}
RECALLS = (0.8, 0.9, 0.95, 0.99, 0.997)
RATES = {1e4: "10k", 1e5: "100k", 1e6: "1M", 1e7: "10M"}
TOP_RATE = 5e7
PLOT_WIDTH, PLOT_HEIGHT = 220, 160
LEFT, TOP, COLUMN, ROW = 50, 80, 280, 215


def x_of(recall: float) -> float:
    """Recall is drawn by the logarithm of what it misses, which spreads out the high end."""
    missed = max(1 - recall, 1e-6)
    return PLOT_WIDTH * math.log((1 - RECALLS[0]) / missed) / math.log((1 - RECALLS[0]) / (1 - RECALLS[-1]))


def y_of(rate: float) -> float:
    return PLOT_HEIGHT * math.log(TOP_RATE / rate) / math.log(TOP_RATE / min(RATES))


def panel(title: str, curves: dict[str, list[Point]]) -> list[str]:
    parts = [text(0, -8, title)]
    for recall in RECALLS:
        parts.append(f'<path d="M{x_of(recall):.0f} 0V{PLOT_HEIGHT}" stroke="#e5e5e5"/>')
        parts.append(text(x_of(recall) - 12, PLOT_HEIGHT + 15, str(recall)))
    for rate, label in RATES.items():
        parts.append(f'<path d="M0 {y_of(rate):.0f}H{PLOT_WIDTH}" stroke="#e5e5e5"/>')
        parts.append(text(-34, y_of(rate) + 4, label))
    # An inner image clips the curves to the plot.
    parts.append(f'<svg width="{PLOT_WIDTH}" height="{PLOT_HEIGHT}">')
    for name, points in curves.items():
        places = " ".join(f"{x_of(recall):.0f},{y_of(1e3 * QUERIES / ms):.0f}" for ms, recall in frontier(points))
        parts.append(f'<polyline points="{places}" fill="none" stroke="{COLOURS[name]}" stroke-width="2"/>')
    return [*parts, "</svg>"]


def chart() -> str:
    lines = map(json.loads, (HERE / "curves-h100.jsonl").read_text().splitlines())
    ours = {line["row"]: [(point["ms"], point["recall"]) for point in line["points"]] for line in lines}
    peers = read_curves(HERE / "peers-h100.jsonl")
    parts = [text(12, 22, "Queries a second against recall, in batches of 10,000 on one H100. Higher is better.")]
    for place, (name, colour) in enumerate(COLOURS.items()):
        parts.append(f'<rect x="{12 + 110 * place}" y="39" width="20" height="3" fill="{colour}"/>')
        parts.append(text(38 + 110 * place, 45, name))
    for row, (kind, (title, operations)) in enumerate(KINDS.items()):
        for column, (short_name, data) in enumerate(SETS.items()):
            curves = {"nearwarp": ours[f"curves/{kind}-{short_name}"]}
            for peer, own_operations in operations.items():
                indexes = [index for op in own_operations for index in peers.get((data, op, QUERIES, 10), [])]
                curves[peer] = [point for index in indexes for point in index]
            parts.append(f'<g transform="translate({LEFT + column * COLUMN} {TOP + row * ROW})">')
            parts += [*panel(f"{title} on {short_name}", curves), "</g>"]
    return svg(LEFT + len(SETS) * COLUMN - 30, TOP + len(KINDS) * ROW - 25, parts)


if __name__ == "__main__":
    print(chart())
