"""Markdown tables, a row at a time, and a bar chart."""

from html import escape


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
