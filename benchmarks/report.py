"""A benchmark's command line, Markdown tables a row at a time, and a bar chart."""

import argparse
import sys
from collections.abc import Callable
from html import escape


def print_tables(*tables: Callable[[int], None]) -> None:
    """Calls the chosen ones with the rounds. `--call FUNCTION WORD...` is for a benchmark that starts itself again."""
    benchmark = sys.modules["__main__"]
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=benchmark.__doc__)
    parser.add_argument("--tables", nargs="+", choices=by_name, default=by_name)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        getattr(benchmark, options.call[0])(*options.call[1:])
    else:
        for name in options.tables:
            by_name[name](options.rounds)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*cells: str) -> None:
    print()
    row(*cells)
    row(*("---" for _ in cells))


def bar_chart(title: str, seconds: dict[str, float]) -> str:
    """An SVG picture, the longest bar first, with ddpnode's in colour."""
    height = 50 + 30 * len(seconds)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}">',
        "<style>text { font: 14px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="24">{escape(title)}</text>',
    ]
    for number, (label, value) in enumerate(sorted(seconds.items(), key=lambda item: -item[1])):
        top, width = 40 + 30 * number, round(420 * value / max(seconds.values()))
        colour = "#1565c0" if label.startswith("ddpnode") else "#b0b0b0"
        parts += [
            f'<text x="140" y="{top + 16}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="150" y="{top}" width="{width}" height="22" fill="{colour}"/>',
            f'<text x="{156 + width}" y="{top + 16}">{value:.1f} s</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])
