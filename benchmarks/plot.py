"""Draws docs/speed.svg from the table of 12 s utterances in docs/benchmarks.md: python -m benchmarks.plot"""

import re
from pathlib import Path

from benchmarks.harness import OURS

DOCS = Path(__file__).parents[1] / "docs"
ROW, LEFT, BARS = 20, 230, 380


def render() -> str:
    table = (DOCS / "benchmarks.md").read_text().partition("12 s utterances:\n\n")[2].partition("\n\n")[0]
    found = re.findall(r"^\| (?!limit)(.+?) \| .+? \| ([\d,]+) \|", table, re.MULTILINE)
    speeds = sorted(((int(speed.replace(",", "")), name) for name, speed in found), reverse=True)
    parts = [f'<text x="{LEFT}" y="18" font-weight="bold">Seconds of audio a second: 12 s utterances, 2 cores</text>']
    for number, (speed, name) in enumerate(speeds, 2):
        width, colour = BARS * speed / speeds[0][0], "#3d7dca" if name == OURS else "#aab"
        parts += [
            f'<text x="{LEFT - 8}" y="{number * ROW}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{number * ROW - 12}" width="{width:.0f}" height="15" fill="{colour}"/>',
            f'<text x="{LEFT + width + 6:.0f}" y="{number * ROW}">{speed:,}</text>',
        ]
    size = f'width="{LEFT + BARS + 70}" height="{(len(speeds) + 2) * ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(render())
