"""Request rates as a bar chart, in SVG."""

from collections.abc import Mapping
from html import escape

_COLOURS = {"Sitegate": "#2563eb", "nginx": "#64748b", "Caddy": "#a3b1c4", "StaticFiles": "#d0d8e3"}
_LEFT, _WIDTH, _BAR = 100, 440, 18


def chart(rates_by_work: Mapping[str, Mapping[str, float]]) -> str:
    """Each group is scaled to its own fastest server."""
    parts, y = [], 8
    for work, rates in rates_by_work.items():
        y += 22
        parts.append(f'<text x="12" y="{y - 6}" font-weight="600">{escape(work)}</text>')
        for name, rate in rates.items():
            width = max(1, round(_WIDTH * rate / max(rates.values())))
            parts += [
                f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>',
                f'<rect x="{_LEFT}" y="{y}" width="{width}" height="15" fill="{_COLOURS[name]}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y + 12}">{rate:,.0f}/s</text>',
            ]
            y += _BAR
        y += 6
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 90} {y + 6}" width="{_LEFT + _WIDTH + 90}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 12px sans-serif">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
