"""Undoes what torch does differently under a dispatch mode, such as that of counting.py, where a program could tell."""

from __future__ import annotations

from typing import Any

import torch

from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.mode import wrap_handlers
from accelenv_guest.simulator.tags import mark, place_of

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _keeping_dtype(handler: Handler) -> Handler:
    """`linear` adds its bias out of place under a mode, so a wider bias would widen the result."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = handler(func, args, kwargs)
        is_plain = len(args) == 3 and type(args[0]) in _PLAIN and type(args[1]) in _PLAIN and type(args[2]) in _PLAIN
        if is_plain and result.dtype is args[2].dtype is not args[0].dtype and not torch.is_autocast_enabled("cpu"):
            return mark(result.to(args[0].dtype), place_of(result))
        return result

    return handle


def install() -> None:
    """This must come before autocast's, so that it sees the dtypes that autocast has chosen."""
    wrap_handlers("linear", _keeping_dtype)
