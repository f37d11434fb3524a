"""Draws the ratios against peers as an SVG, with a bar for each on a logarithmic scale."""

from html import escape
from math import log10

_LEFT, _DECADE, _ROW, _LEAST, _MOST = 470, 100, 22, 0.1, 1000


def _x(ratio: float) -> float:
    return round(_LEFT + _DECADE * log10(min(max(ratio, _LEAST), _MOST) / _LEAST), 1)


def chart(bars: list[tuple[str, float, float]]) -> str:
    """Takes a label, a ratio and its goal for each."""
    height, parts = _ROW * (len(bars) + 3), []
    for tick in (0.1, 1, 10, 100, 1000):
        parts.append(f'<path d="M{_x(tick)} 40V{height - 24}" stroke="#ccc"/>')
        parts.append(f'<text x="{_x(tick)}" y="{height - 8}" text-anchor="middle">{tick:g}x</text>')
    for row, (label, ratio, goal) in enumerate(bars, 2):
        y, (low, high) = row * _ROW, sorted((_x(1), _x(ratio)))
        colour = "#2b6cb0" if ratio >= goal else "#dd6b20"
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{escape(label)}</text>')
        parts.append(f'<rect x="{low}" y="{y}" width="{high - low:.1f}" height="15" fill="{colour}"/>')
        parts.append(f'<path d="M{_x(goal)} {y - 2}v19" stroke="#000" stroke-width="2"/>')
        parts.append(f'<text x="{max(high, _x(goal)) + 6:.1f}" y="{y + 12}">{ratio:.3g}x</text>')
    font = 'font-family="sans-serif" font-size="12"'
    title = "Times as fast as the peer. A black mark is the goal, and an orange bar misses it."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="920" height="{height}" {font}>',
            f'<rect width="920" height="{height}" fill="#fff"/><text x="12" y="22" font-size="14">{title}</text>',
            *parts,
            "</svg>\n",
        ]
    )
