"""Indices, labels and probabilities that a CUDA kernel checks with a device-side assert.

The CPU refuses the same values, with other errors. So good calls cost nothing: only a call that has failed is run
again, to find the operator and the value. Sources are in aten/src/ATen/native/cuda of torch 2.6.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from accelenv_guest.simulator import frames
from accelenv_guest.simulator.calls import Arguments, Keywords, on_error
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND, SETTINGS
from accelenv_guest.simulator.rules import support
from accelenv_guest.simulator.rules.declarations import TORCH_VERSION, named_arguments
from accelenv_guest.simulator.rules.operators import trace
from accelenv_guest.simulator.tags import place_of, tensors_in

Given = dict[str, Any]  # an operator's arguments, by name
Finder = Callable[[Given], str | None]  # describes the bad value, if there is one

_CPU_SAYS = re.compile(
    r"out of (DATA )?(bounds|range)|between 0 and 1|Class values must|probability tensor|invalid multinomial|p_in >= 0"
    r"|Poisson rate|invalid max index|in the valid range|idx >= 0|number of ones in mask|allocated size does not match"
)


def _outside(values: Any, low: float, high: float, noun: str, meaning: str = "") -> str | None:
    if high < low:
        return None  # the host refuses to index an empty dimension
    values = values.long() if values.dtype == torch.uint8 else values
    bad = values[~((values >= low) & (values <= high))]
    if not bad.numel():
        return None
    value = bad[0].item()
    allowed = f"{low} or more" if high == math.inf else f"{low} to {high}"
    return f"{noun} {value} is outside the allowed range, {allowed}{meaning}."


def _along_dim(wraps: bool) -> Finder:
    def find(given: Given) -> str | None:
        size = given["self"].shape[given["dim"]] if given["self"].ndim else 1
        meaning = f", as dimension {given['dim']} has size {size}"
        return _outside(given["index"], -size if wraps else 0, size - 1, "Index", meaning)

    return find


def _flat_index(given: Given) -> str | None:
    size = given["self"].numel()
    return _outside(given["index"], -size, size - 1, "Index", f", as the tensor has {size} elements")


def _advanced_index(given: Given) -> str | None:
    dim = 0
    for index in given["indices"]:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            dim += index.ndim
            continue
        if index is not None and (found := _along_dim(wraps=True)({**given, "dim": dim, "index": index})):
            return found
        dim += 1
    return None


def _embedding_row(given: Given) -> str | None:
    rows = len(given["weight"] if "weight" in given else given["self"])
    return _outside(given["indices"], 0, rows - 1, "Index", f", as the embedding has {rows} rows")


def _label(given: Given) -> str | None:
    scores, labels = given["self"], given["target"].long()
    classes = scores.shape[1 if scores.ndim > 1 else 0]
    if "ignore_index" in given:
        labels = labels[labels != given["ignore_index"]]
    return _outside(labels, 0, classes - 1, "Label", f", as the input has {classes} classes")


def _one_hot_class(given: Given) -> str | None:
    classes = given["num_classes"] if given["num_classes"] != -1 else int(given["self"].max()) + 1
    return _outside(given["self"], 0, classes - 1, "Label", f", as there are {classes} classes")


def _binary_probability(given: Given) -> str | None:
    advice = ". For logits, use `BCEWithLogitsLoss`"
    return _outside(given["self"], 0, 1, "Input", advice) or _outside(given["target"], 0, 1, "Target")


def _multinomial_weight(given: Given) -> str | None:
    if TORCH_VERSION < (2, 6) and (given["num_samples"] == 1 or not given["replacement"]):
        return None  # ../Distributions.cpp checked these on the host
    weights = given["self"]
    if weights.isinf().any():
        return "A probability is inf. Each must be finite, and 0 or more."
    if (weights.sum(-1) == 0).any() and not weights.lt(0).any():
        return "The probabilities of one distribution are all 0. Their sum must be above 0."
    return _outside(weights, 0, math.inf, "Probability")


def _bernoulli_probability(given: Given) -> str | None:
    probabilities = given.get("p", given["self"])
    return _outside(probabilities, 0, 1, "Probability") if isinstance(probabilities, torch.Tensor) else None


def _unpooled_index(given: Given) -> str | None:
    return _outside(given["indices"], 0, math.prod(given["output_size"]) - 1, "Index")


def _too_few_values(given: Given) -> str | None:
    wanted = int(torch.broadcast_tensors(given["mask"], given["self"])[0].sum())
    found = given["source"].numel()
    return f"The mask selects {wanted} elements, but the source has only {found}." if wanted > found else None


def _wrong_output_size(given: Given) -> str | None:
    if "repeats" not in given or "self" in given or given["output_size"] is None:
        return None
    total = int(given["repeats"].sum())
    return f"`output_size` is {given['output_size']}, but must be {total}." if total != given["output_size"] else None


class Assertion(NamedTuple):
    operators: str
    source: str
    find: Finder


_ASSERTIONS = [
    Assertion("embedding embedding_renorm", "Indexing.cu", _embedding_row),
    Assertion("_embedding_bag _embedding_bag_forward_only", "EmbeddingBag.cu", _embedding_row),
    Assertion("index_select index_add index_reduce", "Indexing.cu", _along_dim(wraps=False)),
    Assertion("gather scatter scatter_add scatter_reduce", "ScatterGatherKernel.cu", _along_dim(wraps=False)),
    Assertion("one_hot", "ScatterGatherKernel.cu", _one_hot_class),
    Assertion("index index_put _index_put_impl", "IndexKernel.cu", _advanced_index),
    Assertion("index_copy", "IndexKernel.cu", _along_dim(wraps=False)),
    Assertion("index_fill", "IndexKernel.cu", _along_dim(wraps=True)),
    Assertion("take put", "IndexKernel.cu", _flat_index),
    Assertion("masked_scatter", "IndexKernel.cu", _too_few_values),
    Assertion("nll_loss_forward", "Loss.cu", _label),
    Assertion("nll_loss2d_forward", "NLLLoss2d.cu", _label),
    Assertion("multi_margin_loss", "MultiMarginLoss.cu", _label),
    Assertion("binary_cross_entropy", "Loss.cu", _binary_probability),
    Assertion("multinomial", "MultinomialKernel.cu", _multinomial_weight),
    Assertion("bernoulli", "DistributionTemplates.h", _bernoulli_probability),
    Assertion("poisson", "Distributions.cu", lambda given: _outside(given["self"], 0, math.inf, "Rate")),
    Assertion("max_unpool2d max_unpool3d", "MaxUnpooling.cu", _unpooled_index),
    Assertion("repeat_interleave", "Repeat.cu", _wrong_output_size),
]
_FINDERS = {name: each.find for each in _ASSERTIONS for name in each.operators.split()}


def _bad_value(func: Any, args: Arguments, kwargs: Keywords) -> str | None:
    calls: list[tuple[Any, Arguments, Keywords]] = []
    # The CPU's `one_hot` checks the values before it calls any operator that would.
    if getattr(func, "__name__", "") == "one_hot":
        calls.append((torch.ops.aten.one_hot.default, args or (kwargs["input"],), kwargs))
    else:
        with contextlib.suppress(IndexError, RuntimeError), torch.no_grad():
            trace(func, args, kwargs, lambda *call: calls.append(call))
    if not calls or not (find := _FINDERS.get(calls[-1][0]._opname.removesuffix("_"))):
        return None
    # A dimension that doesn't exist is the host's to refuse.
    with contextlib.suppress(IndexError), torch.no_grad():
        return find(named_arguments(*calls[-1]))
    return None


def is_about_values(error: Exception) -> bool:
    return bool(_CPU_SAYS.search(str(error)))


def require_good_values(operator: Any, args: Arguments, kwargs: Keywords, is_invented: Callable[[Any], bool]) -> None:
    """Check the indices and labels of an operator that is not run, if they are real."""
    if find := _FINDERS.get(operator._opname.removesuffix("_")):
        given = named_arguments(operator, args, kwargs)
        checked = list(tensors_in([given.get(name) for name in ("index", "indices", "target")]))
        are_real = find is not _binary_probability and checked and not any(map(is_invented, checked))
        if are_real and (finding := find(given)):
            raise IndexError(f"index out of range: {finding}")


def _translate(func: Any, args: Arguments, kwargs: Keywords, error: Exception) -> None:
    if not is_about_values(error):
        return
    first = next(tensors_in((args, kwargs)), None)
    if first is None or place_of(first) is CPU or not (finding := _bad_value(func, args, kwargs)):
        return
    # With --keep-going the device stays usable, so that a program which catches the error can show its other faults.
    if not SETTINGS.keep_going:
        where = frames.describe(frames.nearest_site())
        support.verdicts.lose_device(f"{finding} It is at {where['file']}:{where['line']}." if where else finding)
    fix = f"{finding} A real GPU may report this at a later line, and is unusable until the process restarts."
    refuse("device-side-assert", support.device_side_assert(), fix=fix, repairable=False)


def install() -> None:
    if KIND == "cuda":
        on_error(_translate)
