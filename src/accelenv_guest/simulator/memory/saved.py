"""Counts large tensors that an operator keeps for its backward pass, and that never reach Python.

Only those are listed that CUDA's kernel keeps too, as torch's derivatives.yaml declares.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.card import TORCH
from accelenv_guest.simulator.machine import CPU, KIND, Place, thread
from accelenv_guest.simulator.memory import counting
from accelenv_guest.simulator.memory.ledger import DeviceTag
from accelenv_guest.simulator.mode import wrap_handlers
from accelenv_guest.simulator.tags import mark, place_of, storage_of, tensors_in

_PRODUCTS = """linear matmul __matmul__ mm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    scaled_dot_product_attention"""


def _log_probabilities(node: Any, place: Place) -> None:
    if node.name().startswith("NllLoss"):
        mark(node._saved_self, place)


def _indices(node: Any, place: Place) -> None:
    if "WithIndices" in node.name():
        mark(node._saved_result1, place)


def _mask(node: Any, place: Place) -> None:
    """The CPU multiplies by a tensor of numbers, where CUDA keeps one byte for each element."""
    if node.name() == "MulBackward0":
        noise = node._saved_other
        if noise is not None and (storage := storage_of(noise)) is not None and storage._simulated is None:
            storage._simulated = DeviceTag(place, noise.numel())


def _counting(count_saved: Callable[[Any, Place], None]) -> Callable[[Handler], Handler]:
    def wrap(handler: Handler) -> Handler:
        def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
            result = handler(func, args, kwargs)
            # Under checkpointing nothing is kept, and reading a saved tensor would compute it again.
            if type(result) is torch.Tensor and not thread.saving_hooks and (node := result.grad_fn) is not None:
                place = place_of(result)
                if place is not CPU and not (args and result is args[0]):
                    count_saved(node, place)
            return result

        return handle

    return wrap


def _keeping_factors(handler: Handler) -> Handler:
    """In compiled code, count each factor of a product that the other's gradient needs. No fusion removes those."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        if thread.fusion is counting.COMPILED and torch.is_grad_enabled():
            factors = list(tensors_in(args[: 3 if func.__name__ == "scaled_dot_product_attention" else 2]))
            for index, factor in enumerate(factors):
                storage = storage_of(factor)
                is_needed = any(other.requires_grad for other in factors[:index] + factors[index + 1 :])
                # Of a larger tensor, the compiler may keep only the part that is used.
                is_whole = storage is not None and factor.layout is torch.strided and factor.nbytes >= storage.nbytes()
                if is_needed and is_whole and (tag := storage._simulated) is not None and tag.is_provisional:
                    tag.count(storage.nbytes())
        return handler(func, args, kwargs)

    return handle


def _run_as(how: str) -> Callable[[Handler], Handler]:
    def wrap(handler: Handler) -> Handler:
        def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
            # CUDA's fused norm takes only a weight of the input's dtype.
            if thread.fusion or len({each.dtype for each in tensors_in((args, kwargs))}) > 1:
                return handler(func, args, kwargs)
            with counting.fused(how):
                return handler(func, args, kwargs)

        return handle

    return wrap


def install() -> None:
    """This must come before autocast's, so that it sees the tensors that autocast has made."""
    wrap_handlers(_PRODUCTS, _keeping_factors)
    wrap_handlers("cross_entropy_loss", _counting(_log_probabilities))
    if KIND == "cuda":
        wrap_handlers("max_pool2d max_pool3d", _counting(_indices))
        wrap_handlers("dropout", _counting(_mask))
        wrap_handlers("dropout", _run_as(counting.DROPOUT))
        if TORCH >= (2, 9):
            wrap_handlers("rms_norm", _run_as(counting.ONE_KERNEL))
