"""The words in which the estimate is told."""

from __future__ import annotations

import os
import textwrap

from accelenv.base import messages
from accelenv.simulation.estimate import DOES_NOT_FIT, FITS, TIGHT, Estimate
from accelenv.simulation.findings import Event

TITLES = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer_state": "optimizer state",
    "activations": "activations and all else",
    "workspaces": "libraries' workspaces",
    "cache": "the allocator's cache",
    "context": "CUDA's context",
}
_VERDICTS = {FITS: "It fits in", TIGHT: "It is tight in", DOES_NOT_FIT: "It doesn't fit in"}
_LINES_TOLD = 3


def binary_size(count: float) -> str:
    """In binary units, as torch and nvidia-smi print memory."""
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:.2f} {name}"
    return f"{count:.0f} bytes"


def headline(estimate: Estimate) -> str:
    size, device = binary_size(estimate.bytes), estimate.trace.device
    if estimate.is_partial:
        return f"Estimate: it needed {size} on {device} until the run failed, and may need more."
    if estimate.verdict == DOES_NOT_FIT:
        return f"Estimate: it needs {size} on {device}, give or take {estimate.error:.0%}."
    return f"Estimate: nvidia-smi would show {size} on {device}, give or take {estimate.error:.0%}."


def verdict(estimate: Estimate) -> str:
    if estimate.verdict is None or estimate.capacity is None:
        return ""
    capacity = binary_size(estimate.capacity)
    if estimate.limits_only_tensors:
        room = f"{capacity}, counting only tensors, because no card is that small"
    else:
        room = f"the {capacity} that the card offers" if estimate.card else capacity
    return f"{_VERDICTS[estimate.verdict]} {room}."


def place(line: Event) -> str:
    """A library's file is named from its package."""
    file = line["at"]["file"].removeprefix(os.getcwd() + os.sep).rpartition("-packages" + os.sep)[2]
    return f"{file}:{line['at']['line']}"


def summary(estimate: Estimate) -> str:
    parts = [[TITLES[name], binary_size(size)] for name, size in estimate.parts.items() if size]
    lines = [messages.columns(parts)]
    if estimate.lines:
        largest = [[binary_size(each["bytes"]), place(each), each["at"]["code"][:60]] for each in estimate.lines]
        lines += ["Most was allocated at:", textwrap.indent(messages.columns(largest[:_LINES_TOLD]), "  ")]
    if estimate.smallest_cards:
        lines.append(f"The smallest cards with room to spare: {messages.either(estimate.smallest_cards)}.")
    elif not estimate.is_partial:
        lines.append("No single card that accelenv knows has room to spare.")
    if estimate.is_of_one_step:
        lines.append("This is one step. The next may need more, because it starts with the optimizer's state.")
    return f"{headline(estimate)} {verdict(estimate)}".rstrip() + "\n" + textwrap.indent("\n".join(lines), "  ")
