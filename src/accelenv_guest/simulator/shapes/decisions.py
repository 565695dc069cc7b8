"""Where an invented value reaches Python or decides a shape: the line is recorded, and the larger case assumed."""

from __future__ import annotations

import math
import os
import re
from typing import Any

import torch

from accelenv_guest.hooks import around
from accelenv_guest.simulator import frames, journal
from accelenv_guest.simulator.calls import Arguments, Keywords
from accelenv_guest.simulator.rules.declarations import named_arguments
from accelenv_guest.simulator.shapes import planning, values
from accelenv_guest.simulator.shapes.planning import dense
from accelenv_guest.simulator.tags import storage_of

_IS_A_TEST = re.compile(r"(if|elif|while|assert)\b|.*\bif\b.*\belse\b")
_MASKS = (torch.bool, torch.uint8)
_UNIQUE = ("_unique2", "unique_consecutive", "unique_dim")
_TORCH = os.path.dirname(torch.__file__) + os.sep
_noted: set[Any] = set()


def note(kind: str) -> None:
    """`kind` is "branch", "shape" or "number". A number that is read in a condition counts as a branch."""
    site = frames.nearest_site()
    reader = next((each for each in frames.stack() if not each.f_code.co_filename.startswith(_TORCH)), None)
    inner = (reader.f_code, reader.f_lasti) if reader else site
    if (kind, site, inner) not in _noted:
        _noted.add((kind, site, inner))
        at, inside = frames.describe(site), frames.describe(inner)
        is_tested = kind == "number" and inside and _IS_A_TEST.match(inside["code"])
        kind = "branch" if is_tested else kind
        journal.record(event="assumed", kind=kind, at=at, inside=None if inside == at else inside)


def read(tensor: Any, operator: Any) -> Any:
    """Answer `item()`."""
    note("branch" if tensor.dtype is torch.bool else "number")
    storage = storage_of(tensor)
    if not storage._hollow:
        return operator(tensor)
    return storage._truth if tensor.dtype is torch.bool else 0.75 if tensor.is_floating_point() else 0


def largest_result(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """If invented values decide the shape of the result, return the plan of the largest that it can be."""
    name = operator._opname
    if name == "index":
        if not any(each is not None and each.dtype in _MASKS for each in args[1]):
            return None
        return planning.plan(operator, (args[0], positions_for_masks(args[1])), kwargs)
    if name == "masked_select":
        count = _selected(args[1].expand(torch.broadcast_shapes(args[0].shape, args[1].shape)))
        return dense([count], args[0].dtype)
    source = args[0]
    if name == "nonzero":
        return dense([_selected(source), source.ndim], torch.int64)
    if name not in (*_UNIQUE, "bincount", "repeat_interleave", "nms"):
        return None
    given = named_arguments(operator, args, kwargs)
    if name == "repeat_interleave":
        return None if given.get("output_size") is not None else _without_a_bound(source, source.numel())
    if name == "bincount":
        dtype = torch.int64 if given["weights"] is None else given["weights"].dtype
        return _without_a_bound(source, max(given["minlength"], 1), dtype)
    note("shape")
    if name == "nms":
        return dense([len(source)], torch.int64)
    dim = given.get("dim")
    count = source.numel() if dim is None else source.shape[dim]
    return (
        dense([count] if dim is None else source.shape, source.dtype),
        dense((source.shape if dim is None else [count]) if given["return_inverse"] else [0], torch.int64),
        dense([count if given["return_counts"] else 0], torch.int64),
    )


def _without_a_bound(source: Any, guess: int, dtype: Any = torch.int64) -> Any:
    if values.is_invented(source):
        note("shape")
    return dense([guess], dtype) if values.is_hollow(source) else None


def positions_for_masks(indices: Any) -> list[Any]:
    """Replace each mask among the indices by as many positions as it selects, which a meta kernel can work with."""
    replaced = []
    for index in indices:
        if index is not None and index.dtype in _MASKS:
            replaced += [torch.empty(_selected(index), dtype=torch.int64, device="meta")] * index.ndim
        else:
            replaced.append(index)
    return replaced


def _selected(mask: Any) -> int:
    if not values.is_invented(mask):
        return int(mask.count_nonzero())
    note("shape")
    if mask.dtype is torch.bool and not values.is_hollow(mask) and 0 not in mask.stride():
        mask.fill_(True)  # so that the program's own count of it agrees
    return math.prod(mask.shape)


def install() -> None:
    for name in ("tolist", "numpy"):

        @around(torch.Tensor, name)
        def _(convert: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if values.is_invented(tensor):
                note("number")
            return convert(tensor, *args, **kwargs)

    # Invented probabilities don't add up to 1.
    torch.distributions.Distribution.set_default_validate_args(False)
