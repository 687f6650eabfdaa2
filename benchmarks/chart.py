"""The engine's CPU as a share of the baseline's, as an SVG bar chart."""

from collections.abc import Sequence

from benchmarks.report import Pair

_LEFT, _BAR, _RIGHT, _TOP, _ROW = 170, 420, 190, 52, 24


def _text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def chart(pairs: Sequence[Pair]) -> str:
    pairs = [pair for pair in pairs if pair[0].workload != "one-idle"]
    shares = [engine.cpu_seconds / baseline.cpu_seconds for engine, baseline in pairs]
    full = _BAR / max([1, *shares])
    width, bottom = _LEFT + _BAR + _RIGHT, _TOP + _ROW * len(pairs)
    title = "CPU per change: the engine (blue) and the plain SDK loop (grey, always 1)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 12}" role="img"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 22, title, weight="bold"),
    ]
    for row, ((engine, baseline), share) in enumerate(zip(pairs, shares, strict=True)):
        y, costs = _TOP + row * _ROW, f"{engine.cpu_per_change * 1e6:,.0f} µs / {baseline.cpu_per_change * 1e6:,.0f} µs"
        parts += [
            _text(_LEFT - 8, y + 14, f"{engine.workload}, {engine.size:,}", "end"),
            f'<rect x="{_LEFT}" y="{y}" width="{full:.1f}" height="18" fill="#d8dee4"/>',
            f'<rect x="{_LEFT}" y="{y + 3}" width="{full * share:.1f}" height="12" fill="#0969da"/>',
            _text(_LEFT + _BAR + 8, y + 14, costs),
        ]
    for label, share in ("1/10", 1 / 10), ("1/6", 1 / 6), ("1/2", 1 / 2), ("1", 1):
        x = _LEFT + full * share
        parts.append(f'<path d="M{x:.1f} {_TOP - 4}V{bottom}" stroke="#57606a" stroke-dasharray="2 3"/>')
        parts.append(_text(x, _TOP - 8, label, "middle"))
    return "\n".join([*parts, "</svg>\n"])
