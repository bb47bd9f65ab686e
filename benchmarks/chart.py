"""Draw streambird beside its peers, from the rows that `python -m benchmarks.peers --json FILE` wrote."""

import argparse
import json
import statistics
from html import escape
from pathlib import Path
from typing import NamedTuple

from benchmarks.command import ROOT

WIDTH, LEFT, LONGEST, TOP, STEP, THICKNESS = 720, 165, 370, 54, 30, 18
# The card has a background of its own, since a page's theme need not be the one that the browser prefers.
STYLE = """\
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #8c959f }
.strong { font-weight: 600 } .quiet { fill: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .quiet { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}"""
TITLE = "Events a second, counted from Kafka into Redis"


class Bar(NamedTuple):
    rate: float
    name: str
    guarantee: str


def draw(rows: dict[str, dict]) -> str:
    peers = {name.removeprefix("peer, "): row for name, row in rows.items() if name.startswith("peer, ")}
    if not peers:
        raise SystemExit("the file has no peers: write them with python -m benchmarks.peers --json FILE")
    ours = Bar(statistics.median(row["ours"] for row in peers.values()), "streambird", "exactly once")
    bars = sorted([ours, *(Bar(row["baseline"], name, row["note"]) for name, row in peers.items())], reverse=True)
    height, machine = TOP + STEP * len(bars) + 8, next(iter(peers.values()))["machine"].partition(",")[0]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{TITLE}</title>",
        f"<style>\n{STYLE}\n</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        _label(16, 30, TITLE, f"on {machine}"),
    ]
    for number, bar in enumerate(bars):
        top, length = TOP + STEP * number, max(1, round(LONGEST * bar.rate / bars[0].rate))
        kind, weight = ("ours", ' class="strong"') if bar is ours else ("peer", "")
        lines += [
            f'<text x="{LEFT - 10}" y="{top + 14}" text-anchor="end"{weight}>{escape(bar.name)}</text>',
            f'<rect class="{kind}" x="{LEFT}" y="{top}" width="{length}" height="{THICKNESS}" rx="2"/>',
            _label(LEFT + length + 8, top + 14, f"{float(f'{bar.rate:.3g}'):,.0f}", bar.guarantee),
        ]
    return "\n".join([*lines, "</svg>", ""])


def _label(x: int, y: int, strong: str, quiet: str) -> str:
    parts = f'<tspan class="strong">{escape(strong)}</tspan><tspan class="quiet" dx="8">{escape(quiet)}</tspan>'
    return f'<text x="{x}" y="{y}">{parts}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/images/peers.svg", metavar="SVG")
    options = parser.parse_args()
    chart = draw(json.loads(options.results.read_text()))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(chart)


if __name__ == "__main__":
    main()
