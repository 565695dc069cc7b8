"""Works out an operator's results without computing them, from torch's meta kernels."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from accelenv_guest.simulator.calls import Arguments, Keywords
from accelenv_guest.simulator.tags import tensors_in

_META = torch.device("meta")
_MOST_PLANS = 50_000  # `generate` makes new shapes for every token
# The meta kernels of these take dtypes that the real ones refuse, as do those of pointwise operators.
_STRICT_ABOUT_DTYPES = frozenset(
    """mm addmm bmm baddbmm addbmm mv addmv dot convolution native_layer_norm native_batch_norm nll_loss_forward
    nll_loss2d_forward embedding index_select gather scatter scatter_add index_add index_copy index_put
    binary_cross_entropy mse_loss_backward""".split()  # noqa: SIM905
)
_ABOUT_DTYPES = re.compile(r"dtype|scalar ?type|type \(|can't be cast|same type", re.IGNORECASE)


class Layout(NamedTuple):
    size: Any
    stride: tuple[int, ...]
    dtype: Any
    nbytes: int


class Operand(NamedTuple):
    """A result that is one of the operator's own tensors, and the shape that it has afterwards."""

    position: int
    layout: Layout


_plans: dict[Any, Any] = {}


def plan(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Return the operator's result, with a Layout or an Operand in place of each tensor."""
    key = (operator, _key(args), _key(tuple(kwargs.items())), torch.get_default_dtype())
    if key not in _plans:
        if len(_plans) > _MOST_PLANS:
            _plans.clear()
        _require_fitting_dtypes(operator, args, kwargs)
        _require_same_shape_in_place(operator, args)
        _plans[key] = _run_on_meta(operator, args, kwargs)
    return _plans[key]


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_key, value))
    if isinstance(value, (torch.Generator, torch.ScriptObject)):
        return None
    return type(value), value


def _run_on_meta(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    def twin(tensor: Any) -> Any:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)

    args, kwargs = tree_map_only(torch.Tensor, twin, (args, kwargs))
    if any(each.name == "device" and each.kwarg_only for each in operator._schema.arguments):
        kwargs["device"] = _META
    if "generator" in kwargs:
        kwargs["generator"] = None
    positions = {id(each): position for position, each in enumerate(tensors_in((args, kwargs)))}
    is_mutable = operator._schema.is_mutable

    def describe(result: Any) -> Any:
        if isinstance(result, (list, tuple)):
            return type(result)(map(describe, result)) if type(result) is list else tuple(map(describe, result))
        if not isinstance(result, torch.Tensor):
            return result
        layout = layout_of(result)
        return Operand(positions[id(result)], layout) if is_mutable and id(result) in positions else layout

    return describe(operator(*args, **kwargs))


def layout_of(tensor: Any) -> Layout:
    """A meta kernel written in Python may return a view of something larger, which the real one never makes."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return Layout(tensor.shape, tensor.stride(), tensor.dtype, span * tensor.element_size() if tensor.numel() else 0)


def dense(size: Any, dtype: Any) -> Layout:
    return layout_of(torch.empty(size, dtype=dtype, device=_META))


def layouts_in(planned: Any) -> list[Layout]:
    if type(planned) in (list, tuple):
        return [layout for each in planned for layout in layouts_in(each)]
    return [planned] if type(planned) is Layout else []


def _require_fitting_dtypes(operator: Any, args: Arguments, kwargs: Keywords) -> None:
    """Try the real kernel on one element of each tensor, and keep only its complaints about dtypes."""
    is_strict = operator._opname.removesuffix("_") in _STRICT_ABOUT_DTYPES or torch.Tag.pointwise in operator.tags
    if not is_strict or len({each.dtype for each in tensors_in((args, kwargs))}) < 2:
        return

    def shrink(tensor: Any) -> Any:
        return torch.zeros([1] * tensor.ndim, dtype=tensor.dtype)

    tiny, options = tree_map_only(torch.Tensor, shrink, (list(args), kwargs))
    for position, declared in enumerate(operator._schema.arguments[: len(tiny)]):
        if declared.name == "groups":
            tiny[position] = 1
        elif declared.name == "normalized_shape":
            tiny[position] = [1] * len(tiny[position])
    try:
        operator(*tiny, **options)
    except (RuntimeError, IndexError, ValueError) as error:
        if _ABOUT_DTYPES.search(str(error)):
            raise


def _require_same_shape_in_place(operator: Any, args: Arguments) -> None:
    name = operator._opname
    if name == "copy_" or (name.endswith("_") and torch.Tag.pointwise in operator.tags):
        own = args[0].shape
        if (shape := torch.broadcast_shapes(*(each.shape for each in tensors_in(args)))) != own:
            raise RuntimeError(f"output with shape {list(own)} doesn't match the broadcast shape {list(shape)}")


def needs_values(error: Exception) -> bool:
    """Whether a meta kernel is missing or gave up, as opposed to having found a fault."""
    return bool(
        re.search(r"meta tensor|'Meta' backend|meta kernel|fake impl|data.dependent", str(error), re.IGNORECASE)
    )
