"""An eval's scores against their cost, as SVG."""

import math
from collections.abc import Callable, Iterator, Sequence

from relaycli.cli.render import figures
from relaycli.cli.render.web_page import html
from relaycli.core.plumbing.text import one_line
from relaycli.evals.scores import EvalScore
from relaycli.evals.statistics import wilson_interval

# The Okabe-Ito palette: safe for the colour-blind, on white and on black.
_COLOURS = ("#2f8fd6", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#8a8a8a")
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 560, 16, 300
_LABEL_HEIGHT, _LETTER_WIDTH = 17, 8.5


def plot(scores: Sequence[EvalScore], names: Sequence[str], repeat: int) -> str:
    """Draw each score with its interval. Unless all have a price, latency stands in for cost."""
    title, amounts, format_amount = _x_axis(scores, repeat)
    heights = [each.passed / each.cases for each in scores]
    intervals = [wilson_interval(each.passed, each.cases) for each in scores]
    x_ticks = _ticks(0, max(amounts) * 1.1 or 1)
    shares = _ticks(min(low for low, _ in intervals), max(high for _, high in intervals))

    def x(amount: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * amount / x_ticks[-1], 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (share - shares[0]) / (shares[-1] - shares[0]), 1)

    labels = [f"{s.score:.1%} {one_line(name, 80)}" for s, name in zip(scores, names, strict=True)]
    width = round(_RIGHT + 20 + _LETTER_WIDTH * max(map(len, labels)))
    size = f'width="{width}" viewBox="0 0 {width} 350"'
    parts = [f'<svg {size} role="img" aria-label="Score against {title}">']
    for share in shares:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(share)}H{_RIGHT}"/>')
        parts.append(_text(_LEFT - 8, y(share) + 4, f"{share * 100:g}%", "end"))
    parts += [_text(x(amount), _BOTTOM + 20, format_amount(amount), "middle") for amount in x_ticks]
    parts.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 44, title.capitalize(), "middle"))
    for at, label_y in _label_heights([y(height) for height in heights]):
        left, middle = x(amounts[at]), y(heights[at])
        low, high = map(y, intervals[at])
        parts += [
            f'<g color="{_COLOURS[at % len(_COLOURS)]}">',
            f'<path class="lead" d="M{left} {middle}H{_RIGHT}L{_RIGHT + 16} {label_y}"/>',
            f'<path class="bar" d="M{left - 5} {low}h10m-5 0V{high}m-5 0h10"/>',
            f'<circle cx="{left}" cy="{middle}" r="5"/>',
            _text(_RIGHT + 20, label_y + 4, labels[at], "start"),
            "</g>",
        ]
    return "".join([*parts, "</svg>"])


def _x_axis(
    scores: Sequence[EvalScore], repeat: int
) -> tuple[str, list[float], Callable[[float], str]]:
    if any(each.answers_bill.unpriced_calls == each.answers_bill.calls for each in scores):
        latencies = [each.median_latency_ms or 0 for each in scores]
        return "median latency, since not every model has a price", latencies, figures.duration
    costs = [each.answers_bill.usd * 1000 / (each.cases * repeat) for each in scores]
    return "cost of 1,000 answers", costs, lambda usd: f"${usd:,g}"


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose a range."""
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * 6 >= high - low)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(at * step, 12) for at in range(first, last + 1)]


def _label_heights(heights: Sequence[float]) -> Iterator[tuple[int, float]]:
    """Move each label down until it is clear of the one above, and leave room for those below."""
    least = -math.inf
    for rank, at in enumerate(sorted(range(len(heights)), key=heights.__getitem__)):
        own = max(min(heights[at], _BOTTOM - _LABEL_HEIGHT * (len(heights) - rank - 1)), least)
        least = own + _LABEL_HEIGHT
        yield at, own


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html(text)}</text>'
