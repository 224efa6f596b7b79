"""Draws docs/speed.svg from the tables of docs/performance.md: `python -m bench.chart`."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# A heading, and what its first table's last column is a ratio to.
SECTIONS = {"Training": "the fastest of TensorFlow, JAX and PyTorch", "Inference": "ONNX Runtime"}
LEFT, UNIT, LINE, GOAL = 170, 110, 20, 2


def ratios(page: str, heading: str) -> list[tuple[str, float]]:
    table = re.split(r"\n\n", page[page.index("\n|", page.index(f"\n## {heading}\n")) :].strip())[0]
    rows = [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    return [(row[0], float(row[-1])) for row in rows]


def draw(page: str) -> str:
    parts, top, widest = [], 0, 0.0
    for heading, peer in SECTIONS.items():
        rows, top = ratios(page, heading), top + 30
        parts.append(f'<text x="10" y="{top}" font-weight="bold">{heading}: times as fast as {peer}</text>')
        start = top + 6
        for name, ratio in rows:
            top, widest = top + LINE, max(widest, ratio)
            parts.append(f'<text x="{LEFT - 8}" y="{top}" text-anchor="end">{name}</text>')
            parts.append(f'<rect x="{LEFT}" y="{top - 12}" width="{ratio * UNIT:.0f}" height="15" fill="#7aa6d6"/>')
            parts.append(f'<text x="{LEFT + 5}" y="{top}">{ratio:.2f}</text>')
        for mark, dashes, label in ((1, "none", "peer"), (GOAL, "4", "goal")):
            x = LEFT + mark * UNIT
            parts.append(f'<path d="M{x} {start}V{top + 6}" stroke="#444" stroke-dasharray="{dashes}"/>')
            parts.append(f'<text x="{x}" y="{top + 18}" text-anchor="middle" fill="#444">{label}</text>')
        top += 14
    size = f'width="{max(560, LEFT + widest * UNIT + 20):.0f}" height="{top + 16}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw((DOCS / "performance.md").read_text()))
