"""Operands of different precisions, where CUDA's kernels accept other mixtures than the CPU's.

The rules are those that an H100 showed, with torch 2.11.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.mode import wrap_handlers
from accelenv_guest.simulator.rules.determinism import cudnn_accepts
from accelenv_guest.simulator.rules.layers import RecurrentCall
from accelenv_guest.simulator.rules.support import dtype_name
from accelenv_guest.simulator.tags import MIXED, common_place, mark, place_of, tensors_in

Given = dict[str, Any]  # a call's arguments, by name
# Refuses a mixture, and otherwise returns the dtype in which the CPU can take each operand that needs a cast.
Rule = Callable[[Given], dict[str, Any]]

_HALVES = (torch.float16, torch.bfloat16)
_RUNNING = ("running_mean", "running_var")
_FIX = "Give the layer and its input one dtype, as with `x.to(layer.weight.dtype)`, or run it under `torch.autocast`."


def _refuse(problem: str, stray: Any, fix: str = _FIX) -> None:
    refuse("dtype-mismatch", RuntimeError(problem), stray, fix)


def _present(given: Given, *names: str) -> list[str]:
    return [name for name in names if isinstance(given.get(name), torch.Tensor)]


def _layer_norm(given: Given) -> dict[str, Any]:
    """The CPU takes half-precision input with float32 weights. CUDA takes no mixture."""
    values = given["input"]
    odd = [name for name in _present(given, "weight", "bias") if given[name].dtype != values.dtype]
    if odd and values.numel():
        _refuse(f"expected scalar type {dtype_name(values)} but found {dtype_name(given[odd[0]])}", given[odd[0]])
    return dict.fromkeys(odd, values.dtype)


def _batch_norm(given: Given, may_use_cudnn: bool = False) -> dict[str, Any]:
    """The weight has the input's dtype, or float32 beside half precision. Only cuDNN minds that of the statistics."""
    values, weight, bias = given["input"], given.get("weight"), given.get("bias")
    wide = torch.float32 if values.dtype in _HALVES else values.dtype
    if weight is not None and weight.dtype not in (values.dtype, wide):
        expected = "Double" if wide is torch.float64 else "Float"
        _refuse(f"Expected weight to have type {expected} but got {dtype_name(weight)}", weight)
    elif weight is not None and bias is not None and bias.dtype != weight.dtype:
        _refuse(f"Expected bias to have type {dtype_name(weight)} but got {dtype_name(bias)}", bias)
    elif may_use_cudnn and _cudnn_normalizes(given, wide):
        for name in _present(given, *_RUNNING):
            if given[name].dtype != wide:
                problem = f"Expected tensor for argument 'weight' to have the same type as tensor for argument '{name}'"
                _refuse(problem, given[name], "Cast the layer as a whole, with its buffers.")
                break
    operands = _present(given, "weight", "bias", *_RUNNING)
    if all(given[name].dtype == values.dtype for name in operands):
        return {}
    return {name: wide for name in operands if given[name].dtype != wide}


def _cudnn_normalizes(given: Given, wide: Any) -> bool:
    values, is_affine = given["input"], len(_present(given, "weight", "bias")) == 2
    takes_dtypes = is_affine and values.dtype is not torch.bfloat16 and given["weight"].dtype == wide
    return bool(takes_dtypes and values.ndim >= 3 and torch.backends.cudnn.enabled)


def _convolution(given: Given) -> dict[str, Any]:
    """Some of the CPU's kernels cast the bias."""
    values, bias = given["input"], given.get("bias")
    if bias is None or bias.dtype == values.dtype or given["weight"].dtype != values.dtype:
        return {}
    types = (f"torch.cuda.{dtype_name(each)}Tensor" for each in (values, bias))
    _refuse("Input type ({}) and bias type ({}) should be the same".format(*types), bias)
    return {"bias": values.dtype}


_BATCH_NORM = "input weight bias running_mean running_var"
# The functions, the names of their first arguments, and their rule.
_RULES: list[tuple[str, str, Rule]] = [
    ("layer_norm native_layer_norm", "input normalized_shape weight bias", _layer_norm),
    ("group_norm", "input num_groups weight bias", _layer_norm),
    ("batch_norm", _BATCH_NORM, functools.partial(_batch_norm, may_use_cudnn=True)),
    ("instance_norm native_batch_norm", _BATCH_NORM, _batch_norm),
    ("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", "input weight bias", _convolution),
]


def _is_mixture_on_device(args: Arguments, kwargs: Keywords) -> bool:
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if len({each.dtype for each in tensors}) < 2 or not all(each.is_floating_point() for each in tensors):
        return False
    return common_place(tensors) not in (CPU, MIXED)


def _checked(names: list[str], rule: Rule, handler: Handler) -> Handler:
    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        if not _is_mixture_on_device(args, kwargs):
            return handler(func, args, kwargs)
        given = dict(zip(names, args, strict=False)) | kwargs
        if "input" not in given or not (dtypes := rule(given)):
            return handler(func, args, kwargs)
        cast = {name: mark(given[name].to(dtype), place_of(given[name])) for name, dtype in dtypes.items()}
        leading = [cast.get(name, value) for name, value in zip(names, args, strict=False)]
        keywords = {name: cast.get(name, value) for name, value in kwargs.items()}
        result = handler(func, (*leading, *args[len(leading) :]), keywords)
        for name in cast.keys() & _RUNNING:  # the call has updated the copies
            given[name].data.copy_(cast[name])
        return result

    return handle


def _recurrent(handler: Handler) -> Handler:
    """The CPU's LSTM casts some operands that cuDNN doesn't."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (call := RecurrentCall.of(args)) and place_of(args[0]) is not CPU and cudnn_accepts(args[0]):
            for role, operands in (("hidden", call.hidden), ("parameter", call.weights)):
                if odd := [each for each in tensors_in(operands) if each.dtype != args[0].dtype]:
                    problem = (
                        f"Input and {role} tensors are not the same dtype, found input tensor with "
                        f"{dtype_name(args[0])} and {role} tensor with {dtype_name(odd[0])}"
                    )
                    _refuse(problem, odd[0])
        return handler(func, args, kwargs)

    return handle


def _masked_assignment(handler: Handler) -> Handler:
    """torch fills through a mask, and so casts, only if the one value is on the CPU. Here every value really is."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        if len(args) > 2 and isinstance(value := args[2], torch.Tensor) and value.dtype != args[0].dtype:
            masks = [each for each in tensors_in(args[1]) if each.dtype is torch.bool and each.ndim]
            if masks and value.numel() == 1 and common_place((args[0], value)) not in (CPU, MIXED):
                problem = (
                    "Index put requires the source and destination dtypes match, got "
                    f"{dtype_name(args[0])} for the destination and {dtype_name(value)} for the source."
                )
                _refuse(problem, value, "Cast the value first, as in `x[mask] = value.to(x.dtype)`.")
        return handler(func, args, kwargs)

    return handle


def install() -> None:
    """This must come before autocast's, so that the rules see the dtypes that autocast has chosen."""
    if KIND == "cuda":
        for functions, names, rule in _RULES:
            wrap_handlers(functions, functools.partial(_checked, names.split(), rule))
        wrap_handlers("lstm", _recurrent)
        wrap_handlers("__setitem__ index_put index_put_", _masked_assignment)
