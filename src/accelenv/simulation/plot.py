"""Draws the memory of the step that holds the peak, by role, as SVG."""

from __future__ import annotations

import itertools
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from accelenv.base.errors import BadInput
from accelenv.simulation import estimate_words as words
from accelenv.simulation.estimate import Estimate

# From the bottom up, so that what changes least lies lowest. The colours stay apart for the colour-blind.
_COLOURS = {
    "context": "#999999",
    "parameters": "#0072b2",
    "optimizer_state": "#009e73",
    "gradients": "#d55e00",
    "activations": "#e69f00",
    "workspaces": "#cc79a7",
    "cache": "#e3e3e3",
}
_LEFT, _TOP, _WIDTH, _HEIGHT = 90, 70, 640, 320
_PAGE_WIDTH, _ROW = 1000, 20
_LONGEST_LINE = 125
_TICKS = 4


def require_drawable(path: Path, device: str) -> None:
    if device != "cuda":
        raise BadInput(f"--plot draws the estimate, and there is none for {device}.", "Leave out --plot or --device.")
    if path.suffix.lower() != ".svg":
        raise BadInput(f"--plot writes only SVG, and {path} doesn't end in .svg.", "Give a name such as memory.svg.")


def _columns(estimate: Estimate) -> list[dict[str, int]]:
    """The bytes of each part over the step. Where one column covers several moments, it shows the fullest."""
    trace = estimate.trace
    start = max((end for end in trace.step_ends if end <= trace.peak[1]), default=0)
    stop = min((end for end in trace.step_ends if end > trace.peak[1]), default=len(trace.changes))
    fullest: dict[int, tuple[int, dict[str, int]]] = {}
    moments = itertools.islice(zip(trace.by_role(), trace.replay(estimate.room), strict=True), start, stop)
    for moment, (held, allocator) in enumerate(moments):
        column, total = moment * _WIDTH // (stop - start), sum(held.values())
        if column not in fullest or total > fullest[column][0]:
            fullest[column] = total, held | {"cache": allocator.reserved - total, "context": estimate.context}
    return [parts for _, parts in fullest.values()]


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})


def _write(parent: Element, x: float, y: float, text: str, **attributes: object) -> None:
    # XML can't hold control characters, even escaped.
    _add(parent, "text", x=x, y=y, **attributes).text = "".join(each if each.isprintable() else " " for each in text)


def _draw_chart(page: Element, estimate: Estimate) -> None:
    columns = _columns(estimate)
    shows_capacity = estimate.capacity and not estimate.limits_only_tensors and estimate.capacity < 2 * estimate.bytes
    capacity = (estimate.capacity or 0) if shows_capacity else 0
    top = max(estimate.bytes, capacity)

    def height_of(size: float) -> float:
        return round(_TOP + _HEIGHT * (1 - size / top), 1)

    edges = [round(_LEFT + _WIDTH * index / len(columns), 1) for index in range(len(columns) + 1)]
    totals = [sum(each.values()) for each in columns]
    # Each area reaches down to the axis, and the next lower one is painted over it.
    for row, (name, colour) in enumerate(reversed(_COLOURS.items())):
        steps = "".join(f"V{height_of(total)}H{edge}" for total, edge in zip(totals, edges[1:], strict=True))
        _add(page, "path", d=f"M{_LEFT} {height_of(0)}{steps}V{height_of(0)}Z", fill=colour, id=name)
        totals = [total - column[name] for total, column in zip(totals, columns, strict=True)]
        x, y = _LEFT + _WIDTH + 16, _TOP + _ROW * (row + 1)
        _add(page, "rect", x=x, y=y - 11, width=12, height=12, fill=colour)
        _write(page, x + 18, y, f"{words.TITLES[name]}: {words.binary_size(estimate.parts[name])}")
    _write(page, _LEFT + _WIDTH + 16, _TOP, "At the peak", font_weight="bold")
    for size in (top * tick / _TICKS for tick in range(_TICKS + 1)):
        _add(page, "path", d=f"M{_LEFT - 4} {height_of(size)}h4", stroke="black")
        _write(page, _LEFT - 8, height_of(size) + 4, words.binary_size(size), text_anchor="end")
    if capacity:
        _add(page, "path", d=f"M{_LEFT} {height_of(capacity)}h{_WIDTH}", stroke="black", stroke_dasharray=4)
        _write(page, _LEFT + 4, height_of(capacity) - 4, "capacity")
    span = "the step that holds the peak" if estimate.trace.step_ends else "the run"
    _write(page, _LEFT + _WIDTH / 2, height_of(0) + _ROW, f"Allocations of {span}, in order", text_anchor="middle")


def as_svg(estimate: Estimate) -> str:
    below = _TOP + _HEIGHT + 3 * _ROW
    height = below + _ROW * (len(estimate.lines) + 1)
    page = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {_PAGE_WIDTH} {height}"})
    page.attrib |= {"font-family": "sans-serif", "font-size": "13"}
    _add(page, "rect", width=_PAGE_WIDTH, height=height, fill="white")
    _write(page, _ROW, 24, words.headline(estimate), font_weight="bold")
    _write(page, _ROW, 24 + _ROW, f"{words.verdict(estimate)} Simulated, with no GPU.".lstrip())
    _draw_chart(page, estimate)
    _write(page, _ROW, below, "The lines that hold most at the peak", font_weight="bold")
    for row, line in enumerate(estimate.lines, 1):
        _write(page, _LEFT, below + _ROW * row, words.binary_size(line["bytes"]), text_anchor="end")
        text = f"{words.TITLES[line['role']]}, at {words.place(line)}: {line['at']['code']}"
        _write(page, _LEFT + 10, below + _ROW * row, text[:_LONGEST_LINE])
    return tostring(page, encoding="unicode") + "\n"
