"""Attention as flash-attn and xformers run it: one operator that keeps its inputs, its output and a number a row.

Tensors are laid out as [batch, position, head, feature]. The values are computed in float32, one sequence at a time.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from accelenv_guest.simulator.calls import Arguments, Keywords, run_on
from accelenv_guest.simulator.mode import handles
from accelenv_guest.simulator.tags import place_of

_OPERANDS = "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? slopes, Tensor? starts, Tensor? key_starts"
_OPTIONS = "float scale, int left, int right, float softcap, float dropout, int seed"


class Options(NamedTuple):
    scale: float
    # How far a query sees to each side, or -1 for no end. The last query lines up with the last key.
    left: int = -1
    right: int = -1
    softcap: float = 0.0
    dropout: float = 0.0
    seed: int = 0


class _Operands(NamedTuple):
    query: Any
    key: Any
    value: Any
    bias: Any  # it is added to the scores
    slopes: Any  # ALiBi's, for each head
    starts: Any  # where each sequence begins and the last ends, if they are packed into one
    key_starts: Any


class _Sequence(NamedTuple):
    number: int
    row: int
    queries: slice
    keys: slice


def _sequences(given: _Operands) -> Iterator[_Sequence]:
    if given.starts is None:
        yield from (_Sequence(row, row, slice(None), slice(None)) for row in range(len(given.query)))
        return
    bounds = zip(*(itertools.pairwise(each.tolist()) for each in (given.starts, given.key_starts)), strict=True)
    yield from (_Sequence(number, 0, slice(*queries), slice(*keys)) for number, (queries, keys) in enumerate(bounds))


class _Scores:
    """The attention of one sequence, with the heads first."""

    def __init__(self, given: _Operands, options: Options, part: _Sequence) -> None:
        self.query = given.query[part.row, part.queries].transpose(0, 1).float()
        self.groups = given.query.shape[2] // given.key.shape[2]
        self.key, self.value = (
            each[part.row, part.keys].transpose(0, 1).float().repeat_interleave(self.groups, 0)
            for each in (given.key, given.value)
        )
        scores = self.query @ self.key.mT * options.scale
        self.slope = options.scale  # of the scores, against the products
        if options.softcap:
            capped = (scores / options.softcap).tanh()
            scores, self.slope = capped * options.softcap, (1 - capped**2) * options.scale
        queries, keys = scores.shape[1:]
        ahead = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
        if given.slopes is not None:
            slopes = given.slopes[part.number] if given.slopes.ndim == 2 else given.slopes
            scores = scores - slopes[:, None, None] * ahead.abs()
        if given.bias is not None:
            scores = scores + given.bias[part.row]
        for reach, distance in ((options.left, -ahead), (options.right, ahead)):
            if reach >= 0:
                scores = scores.masked_fill(distance > reach, -torch.inf)
        self.log_sums = scores.logsumexp(-1)
        # A query that sees no key gives 0.
        self.weights = scores.softmax(-1).masked_fill(self.log_sums.isneginf()[..., None], 0)
        self.kept = 1.0
        if options.dropout:
            dice = type(torch.default_generator)().manual_seed(options.seed + part.number)
            self.kept = (torch.rand(scores.shape, generator=dice) >= options.dropout) / (1 - options.dropout)


def _split(arguments: Arguments) -> tuple[_Operands, Options]:
    count = len(_Operands._fields)
    return _Operands(*arguments[:count]), Options(*arguments[count:])


def _results(query: Any, key: Any, value: Any, *_: Any) -> tuple[Any, Any]:
    batch, positions, heads = query.shape[:3]
    log_sums = query.new_zeros(batch, heads, positions, dtype=torch.float32)
    return query.new_zeros(batch, positions, heads, value.shape[-1]), log_sums


def _forward(*arguments: Any) -> tuple[Any, Any]:
    (given, options), (output, log_sums) = _split(arguments), _results(*arguments)
    for part in _sequences(given):
        scores = _Scores(given, options, part)
        output[part.row, part.queries] = (scores.weights * scores.kept @ scores.value).transpose(0, 1)
        log_sums[part.row, :, part.queries] = scores.log_sums
    return output, log_sums


def _gradients(gradient: Any, for_bias: bool, query: Any, key: Any, value: Any, bias: Any, *_: Any) -> tuple[Any, ...]:
    """The last is the buffer in which a GPU sums the queries' gradient, in float32."""
    of_bias = query.new_zeros(bias.shape if for_bias else 0)
    summed = query.new_zeros(query.shape, dtype=torch.float32)
    return *(each.new_zeros(each.shape) for each in (query, key, value)), of_bias, summed


def _backward(gradient: Any, for_bias: bool, *arguments: Any) -> tuple[Any, ...]:
    given, options = _split(arguments)
    of_query, of_key, of_value, of_bias, _ = results = _gradients(gradient, for_bias, *arguments)
    for part in _sequences(given):
        scores = _Scores(given, options, part)
        incoming = gradient[part.row, part.queries].transpose(0, 1).float()
        of_weights = incoming @ scores.value.mT * scores.kept
        of_scores = scores.weights * (of_weights - (of_weights * scores.weights).sum(-1, keepdim=True))
        of_products = of_scores * scores.slope
        of_query[part.row, part.queries] = (of_products @ scores.key).transpose(0, 1)
        shared = (of_key, of_products.mT @ scores.query), (of_value, (scores.weights * scores.kept).mT @ incoming)
        for result, by_head in shared:
            result[part.row, part.keys] = by_head.unflatten(0, (-1, scores.groups)).sum(1).transpose(0, 1)
        if for_bias:
            of_bias[part.row] = of_scores
    return results


@functools.cache
def _operators() -> Any:
    """As operators, the passes are one step each for what counts memory, and need only their shapes without values."""
    library = torch.library.Library("accelenv", "FRAGMENT")
    library.define(f"attention({_OPERANDS}, {_OPTIONS}) -> (Tensor, Tensor)")
    five = ", ".join(["Tensor"] * 5)
    library.define(f"attention_backward(Tensor gradient, bool for_bias, {_OPERANDS}, {_OPTIONS}) -> ({five})")
    for name, values, shapes in (("attention", _forward, _results), ("attention_backward", _backward, _gradients)):
        library.impl(name, functools.partial(_plainly, values), "CPU")
        library.impl(name, shapes, "Meta")
    return library  # it unregisters them when it is freed


def _plainly(kernel: Any, *arguments: Any) -> Any:
    with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
        return kernel(*arguments)


@handles("accelenv::attention", "accelenv::attention_backward")
def _on_device(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A mask that only stands for its description is on the CPU, where it takes none of the device's memory."""
    return run_on(place_of(args[0]), func, args, kwargs)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, options: Options, *operands: Any) -> Any:
        output, log_sums = torch.ops.accelenv.attention.default(*operands, *options)
        context.options = options
        context.save_for_backward(*operands, output, log_sums)
        return output

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        operands, for_bias = context.saved_tensors[:-2], context.needs_input_grad[4]
        found = torch.ops.accelenv.attention_backward.default(gradient, for_bias, *operands, *context.options)
        return None, *found[:3], found[3] if for_bias else None, None, None, None


def attend(
    query: Any,
    key: Any,
    value: Any,
    options: Options,
    *,
    bias: Any = None,
    slopes: Any = None,
    starts: tuple[Any, Any] = (None, None),
) -> Any:
    _operators()
    if options.dropout:
        # Drawn from torch's generator, which checkpointing restores before it runs the call again.
        with torch._C.DisableTorchFunction():
            options = options._replace(seed=int(torch.randint(1 << 31, ())))
    return _Attention.apply(options, query, key, value, bias, slopes, *starts)
