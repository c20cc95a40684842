"""Draws ratios as an SVG: a panel of bars for each measure, and a row for each workload."""

from collections.abc import Iterator

LABELS, PANEL, LONGEST_BAR, ROW, TOP = 130, 190, 135, 24, 58
WIN, LOSS = "#2166ac", "#b2532e"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " " + style}>{words}</text>'


def panel(left: int, title: str, ratios: list[float]) -> Iterator[str]:
    scale = LONGEST_BAR / max(1.0, *ratios)
    yield text(left, TOP - 10, title, 'font-weight="bold"')
    for row, ratio in enumerate(ratios):
        top, colour = TOP + row * ROW, WIN if ratio >= 1 else LOSS
        yield f'<rect x="{left}" y="{top + 3}" width="{ratio * scale:.1f}" height="{ROW - 6}" fill="{colour}"/>'
        yield text(left + max(ratio, 1) * scale + 5, top + 16, f"{ratio:.2f}")
    yield f'<path d="M{left + scale:.1f} {TOP - 2}v{len(ratios) * ROW + 4}" stroke="black" stroke-dasharray="3 2"/>'


def draw(caption: str, rows: list[str], panels: dict[str, list[float]]) -> str:
    """Each panel has a scale of its own, and a dashed line at 1."""
    width, height = LABELS + PANEL * len(panels), TOP + ROW * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 22, caption),
        *(text(LABELS - 8, TOP + row * ROW + 16, name, 'text-anchor="end"') for row, name in enumerate(rows)),
    ]
    for index, (title, ratios) in enumerate(panels.items()):
        parts += panel(LABELS + index * PANEL, title, ratios)
    return "\n".join([*parts, "</svg>\n"])
