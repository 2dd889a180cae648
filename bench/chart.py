"""Draws the chart of bandwidth from the figures of `./run bench`: chart.py build/bench.json > docs/bandwidth.svg."""

import html
import json
import sys
from pathlib import Path

JOBS = [f"{job} {dtype}" for job in ("summarize", "compare") for dtype in ("f32", "bf16", "e4m3fn")]
COLOURS = {"kernelscope": "#2a78d6", "torch.compile": "#e08a1e", "eager PyTorch": "#8b929b"}
LEFT, WIDTH, TOP, BAR, GAP = 140, 520, 62, 13, 12


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    figures = {figure["name"]: figure for figure in results["figures"]}
    card = results["machine"]["devices"][0]["name"]
    parts = [text(12, 20, f"Share of the bandwidth of a kernel that only reads: 1 GiB a tensor, {card}")]
    for position, (name, colour) in enumerate(COLOURS.items()):
        parts += [box(LEFT + 130 * position, 34, 11, colour), text(LEFT + 130 * position + 16, 44, name)]
    y = TOP
    for job in JOBS:
        figure = figures[job]
        parts.append(text(LEFT - 10, y + 1.5 * BAR + 3, job, "end"))
        for name, colour in COLOURS.items():
            share = figure["peers"].get(name, figure["value"]) / figure["against_value"]
            parts += [box(LEFT, y, WIDTH * share, colour), text(LEFT + WIDTH * share + 5, y + 10, f"{share:.0%}")]
            y += BAR
        y += GAP
    size = f'width="{LEFT + WIDTH + 40}" height="{y}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#24292f">')
    print(f'<rect {size} fill="#fff"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
