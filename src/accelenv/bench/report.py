"""The measurements as tables, as JSON and as an SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from typing import Any

from accelenv.base.messages import columns
from accelenv.bench import analysis
from accelenv.bench.analysis import Series

FORMAT = 1
_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # told apart with any colour vision
_WIDTH, _HEIGHT, _HEADING = 440, 290, 44
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 416, 52, 240


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-5 else "0 ms"


def as_document(series: list[Series]) -> dict[str, Any]:
    return {
        "series": [
            {
                "comparison": each.comparison,
                "model": each.model,
                "side": each.side,
                "points": [
                    {key: row[key] for key in ("batch", "first", "transfer", "step")} for row in each.points.values()
                ],
                "ended": each.ended,
                "wins_from": None if each is panel[0] else analysis.crossover(panel[0], each),
            }
            for panel in analysis.panels(series)
            for each in panel
        ],
        "advice": analysis.advice(series),
    }


def as_text(series: list[Series]) -> str:
    batches = sorted({batch for each in series for batch in each.points})
    rows = [["a step, at batch", "", *map(str, batches), "first step", "transfer", "wins from", ""]]
    for panel in analysis.panels(series):
        for each in panel:
            times = [duration(each.seconds(batch)) if batch in each.points else "-" for batch in batches]
            first = duration(each.points[min(each.points)]["first"]) if each.points else "-"
            moved = each.points and each.comparison == "devices" and each is not panel[0]
            transfer = f"{each.transfer_share():.0%}" if moved else "-"
            wins = "" if each is panel[0] else str(analysis.crossover(panel[0], each) or "-")
            title = analysis.title(panel) if each is panel[0] else ""
            rows.append([title, each.side, *times, first, transfer, wins, each.ended or ""])
    if series[0].comparison != "devices":
        rows = [[*row[:-3], *row[-2:]] for row in rows]
    return "\n".join([columns(rows), "", *analysis.advice(series)])


def own_steps_as_text(result: dict[str, Any]) -> str:
    seconds = result["seconds"]
    names = {"data": "waiting for data", "transfer": "transfers", "compute": "compute", "total": "a step"}
    rows = [[name, duration(seconds[key]), f"{seconds[key] / seconds['total']:.0%}"] for key, name in names.items()]
    if result["first_step"]:
        rows.append(["the first step", duration(result["first_step"]), ""])
    return "\n".join(
        [f"The mean of {result['steps']} steps on {result['device']}:", columns(rows), "", *result["advice"]]
    )


def as_svg(series: list[Series], heading: str) -> str:
    panels = [panel for panel in analysis.panels(series) if any(each.points for each in panel)]
    width, height = 2 * _WIDTH, _HEADING + _HEIGHT * math.ceil(len(panels) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(16, 28, f"{heading}: the time of a training step. Lower is better; both axes are logarithmic.", size=14),
    ]
    for number, panel in enumerate(panels):
        parts.append(f'<g transform="translate({number % 2 * _WIDTH} {_HEADING + number // 2 * _HEIGHT})">')
        parts += [*_panel(panel), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222222", size: int = 12) -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-size="{size}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def _line(points: list[tuple[float, float]], colour: str, style: str = "") -> str:
    return (
        f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" fill="none" stroke="{colour}" {style}/>'
    )


def _panel(panel: list[Series]) -> Iterator[str]:
    batches = sorted({batch for each in panel for batch in each.points})
    times = [math.log10(each.seconds(batch)) for each in panel for batch in each.points]
    low, high = min(times) - 0.15, max(times) + 0.15

    def x(batch: int) -> float:
        span = math.log(batches[-1] / batches[0])
        return _LEFT + (_RIGHT - _LEFT) * (math.log(batch / batches[0]) / span if span else 0.5)

    def y(seconds: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(seconds) - low) / (high - low)

    yield _text(_LEFT, 18, analysis.title(panel), size=14)
    factors = (1, 2, 3, 5, 7) if high - low < 0.8 else (1, 2, 5) if high - low < 2.2 else (1,)
    for tick in (factor * 10.0**power for power in range(math.floor(low), math.ceil(high)) for factor in factors):
        if low <= math.log10(tick) <= high:
            yield _line([(_LEFT, y(tick)), (_RIGHT, y(tick))], "#e4e4e4")
            yield _text(_LEFT - 8, y(tick) + 4, duration(tick), "end")
    yield _line([(_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], "#999999")
    yield from (_text(x(batch), _BOTTOM + 17, str(batch), "middle") for batch in batches)
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 35, "batch size", "middle", "#666666")
    for number, each in enumerate(panel):
        colour, points = _COLOURS[number % len(_COLOURS)], [(x(batch), y(each.seconds(batch))) for batch in each.points]
        yield _text(_LEFT + number * min(105, 370 / len(panel)), 38, f"● {each.side}", colour=colour)
        yield _line(points, colour, 'stroke-width="2"')
        yield from (f'<circle cx="{at[0]:.1f}" cy="{at[1]:.1f}" r="3" fill="{colour}"/>' for at in points)
        if points and each.ended and not each.ended.startswith("out of time"):
            yield _text(points[-1][0], points[-1][1] + 18, f"then {each.ended.partition(':')[0]}", "end", colour)
    if panel[0].comparison == "devices" and len(panel) > 1 and (winning := analysis.crossover(*panel[:2])):
        yield _line([(x(winning), _TOP), (x(winning), _BOTTOM)], _COLOURS[1], 'stroke-dasharray="4 3"')
        yield _text(_RIGHT, 18, f"{panel[1].side} wins from batch {winning}", "end", _COLOURS[1])
