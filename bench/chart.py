"""Draw the README's chart from the tables of docs/performance.md: python3 bench/chart.py > docs/speed.svg"""

import re
from pathlib import Path

ROWS = {
    "exact/sift": "Exact search, 128 dimensions",
    "exact/embed": "Exact search, 768 dimensions",
    "kmeans/sift-1024": "k-means, 1,024 clusters",
    "ivf-flat/sift-r95": "IVF-Flat, recall 0.95",
    "ivf-pq/sift-r95": "IVF-PQ, recall 0.95",
    "cagra/sift-build": "CAGRA, build",
    "cagra/sift-r95": "CAGRA, recall 0.95",
}
COLOURS = {"nearwarp": "#0072b2", "cuVS": "#999999", "FlashLib": "#e69f00"}
WIDTH, LABELS, LONGEST_BAR, BAR, GAP, TOP = 720, 210, 380, 14, 12, 44


def times(page: str, row: str) -> list[str]:
    """The milliseconds in a row's line, which are in the order of COLOURS."""
    (line,) = re.findall(rf"^\| `{row}` \|.*", page, re.MULTILINE)
    return [figure.replace(",", "") for figure in re.findall(r"([\d.,]+) ms", line)]


def text(x: float, y: float, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{words}</text>'


def svg(width: int, height: int, parts: list[str]) -> str:
    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>"])


def chart(page: str) -> str:
    group = len(COLOURS) * BAR + GAP
    parts = [
        text(12, 24, "One H100, 1 million rows, 10,000 queries. Shorter is better, and each group has its own scale.")
    ]
    for place, (row, label) in enumerate(ROWS.items()):
        figures, top = times(page, row), TOP + place * group
        parts.append(text(12, top + 2 * BAR - 3, label))
        for at, (name, figure) in enumerate(zip(COLOURS, figures, strict=True)):
            y, length = top + at * BAR, LONGEST_BAR * float(figure) / max(map(float, figures))
            parts.append(f'<rect x="{LABELS}" y="{y}" width="{length:.0f}" height="{BAR - 2}" fill="{COLOURS[name]}"/>')
            parts.append(text(LABELS + length + 6, y + BAR - 3, f"{figure} ms, {name}"))
    return svg(WIDTH, TOP + len(ROWS) * group, parts)


if __name__ == "__main__":
    print(chart((Path(__file__).parents[1] / "docs/performance.md").read_text()))
