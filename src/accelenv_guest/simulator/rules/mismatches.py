"""Rules for an operator whose operands are in different places.

Each rule returns the place of the result, or raises the error that a real device would.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND, Place
from accelenv_guest.simulator.rules import declarations
from accelenv_guest.simulator.rules.support import dtype_name


class Operand(NamedTuple):
    argument: Any
    tensor: Any
    place: Place

    @property
    def is_written(self) -> bool:
        return bool(self.argument.alias_info and self.argument.alias_info.is_write)

    @property
    def is_cpu_scalar(self) -> bool:
        return self.place is CPU and self.tensor.ndim == 0 and not self.is_written


Rule = Callable[[Any, list[Operand]], Place]
_RULES: dict[str, Rule] = {}


def _rule_for(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def has_own_rule(operator: Any) -> bool:
    return operator._opname in _RULES


def judge(operator: Any, operands: list[Operand]) -> Place:
    if has_own_rule(operator) and operator.namespace == "aten":
        return _RULES[operator._opname](operator, operands)
    declaration = declarations.of(operator)
    nested = "nested" in operator._opname or any(each.tensor.is_nested for each in operands)
    if nested or operator.namespace not in ("aten", "torchvision"):
        return _device_among(operands)  # such operators often take sizes or settings on the CPU
    if declaration and declaration.checks_devices and any("CUDA" in key for key in declaration.kernels):
        return _wrapper_check(operator, operands)
    return _elementwise(operator, operands)


def _device_among(operands: list[Operand]) -> Place:
    return next((operand.place for operand in operands if operand.place is not CPU), CPU)


def _refuse(problem: str, operands: list[Operand], fix: str = "") -> Place:
    """Report a mismatch. It blames the CPU tensor with the most dimensions, so a weight rather than its bias."""
    stray = max(operands[::-1], key=lambda operand: (operand.place is CPU, operand.tensor.ndim))
    refuse("device-mismatch", RuntimeError(problem), stray.tensor, fix)
    return _device_among(operands)


def two_devices(first: Place, second: Place) -> str:
    return f"Expected all tensors to be on the same device, but found at least two devices, {first} and {second}!"


def _wrapper_check(operator: Any, operands: list[Operand]) -> Place:
    """Apply the check that torch generates: outputs and positional arguments must agree, and scalars are not exempt."""
    checked = [each for each in operands if each.argument.is_out]
    checked += [each for each in operands if not each.argument.kwarg_only]
    odd = next((each for each in checked if each.place is not checked[0].place), None)
    if odd is None:
        return _device_among(checked)
    # MPS has no generated check, and each of its kernels has its own message.
    if KIND == "mps":
        if torch.Tag.pointwise in operator.tags:
            return _elementwise(operator, operands)
        words = {
            "addmm": f"Tensor for argument {odd.argument.name} is on cpu but expected on mps",
            "cat": "torch.cat(): all input tensors must be on the same device. Received mps:0 and cpu",
        }
        return _refuse(
            words.get(operator._opname, "Placeholder storage has not been allocated on MPS device!"), checked
        )
    structured = operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional)
    overload = operator._schema.overload_name
    name = "_".join(filter(None, (operator._opname, overload))) if structured else f"{overload}_{operator._opname}"
    method = f"method wrapper_{KIND.upper()}_{name}"
    if declarations.TORCH_VERSION < (2, 8):
        detail = f"(when checking argument for argument {odd.argument.name} in {method})"
        return _refuse(f"{two_devices(checked[0].place, odd.place)} {detail}", checked)
    return _refuse(
        f"Expected all tensors to be on the same device, but got {odd.argument.name} is on {odd.place}, different from "
        f"other tensors on {checked[0].place} (when checking argument in {method})",
        checked,
    )


# Operators whose CUDA kernels take a scalar on the CPU for only one argument, or for none. Seen on an H100.
_CPU_SCALAR_ONLY_AS = {
    "addcmul": "tensor2",
    "binary_cross_entropy": "weight",
    "index_fill": "value",
    "lerp": "weight",
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), "other"),
    **dict.fromkeys(("addcdiv", "mse_loss", "smooth_l1_loss")),
}


def _takes_cpu_scalar(operator: Any, argument: str) -> bool:
    return KIND != "cuda" or _CPU_SCALAR_ONLY_AS.get(operator._opname.removesuffix("_"), argument) == argument


def _elementwise(operator: Any, operands: list[Operand]) -> Place:
    """TensorIterator's rule: one input may be a scalar on the CPU."""
    device = _device_among(operands)
    scalars = [each for each in operands if each.is_cpu_scalar and _takes_cpu_scalar(operator, each.argument.name)]
    excused = scalars[:1] if torch.Tag.pointwise in operator.tags else scalars
    rest = [each for each in operands if not any(each is scalar for scalar in excused)]
    odd = next((each for each in rest if each.place is not device), None)
    return device if odd is None else _refuse(two_devices(device, odd.place), rest)


def _named(operands: list[Operand], name: str) -> Operand | None:
    return next((operand for operand in operands if operand.argument.name == name), None)


@_rule_for("copy_", "copy", "fill_", "fill", "set_", "resize_as_", "is_set_to", "is_same_size", "_foreach_copy_")
@_rule_for("select_scatter", "slice_scatter", "diagonal_scatter", "as_strided_scatter", "bernoulli_")
def _follows_self(operator: Any, operands: list[Operand]) -> Place:
    return operands[0].place


@_rule_for("where")
def _where(operator: Any, operands: list[Operand]) -> Place:
    rest = [each for each in operands if not each.is_cpu_scalar]
    return _elementwise(operator, rest)


@_rule_for("index")
def _index(operator: Any, operands: list[Operand]) -> Place:
    indexed = _named(operands, "self")
    if indexed is None:
        return _device_among(operands)
    if all(each.place is CPU or each.place is indexed.place for each in operands):
        return indexed.place
    problem = f"indices should be either on cpu or on the same device as the indexed tensor ({indexed.place})"
    _refuse(problem, operands, "Move the indexed tensor to the device, or the indices to the CPU with `.cpu()`.")
    return indexed.place


@_rule_for("_index_put_impl_", "index_put_", "index_put")
def _index_put(operator: Any, operands: list[Operand]) -> Place:
    """torch moves the indices, and a scalar value, by itself. Any other value must be on the target's device."""
    target, values = _named(operands, "self"), _named(operands, "values")
    if target and values and values.place is not target.place and values.tensor.ndim:
        first, second = sorted((target.place, values.place), key=lambda place: place is CPU)
        _refuse(two_devices(first, second), [target, values])
    return target.place if target else _device_among(operands)


@_rule_for("masked_fill_", "masked_fill")
def _masked_fill(operator: Any, operands: list[Operand]) -> Place:
    target, mask = _named(operands, "self"), _named(operands, "mask")
    if target and mask and mask.place is not target.place:
        problem = (
            f"expected self and mask to be on the same device, but got mask on {mask.place} and self on {target.place}"
        )
        return _refuse(problem, [target, mask])
    if target and target.place is CPU:
        return _refuse("masked_fill_: Expected inputs to be on same device", operands)
    return _device_among(operands)


@_rule_for("convolution", "_convolution")
def _convolution(operator: Any, operands: list[Operand]) -> Place:
    first = operands[0]
    odd = next(each for each in operands if each.place is not first.place)
    if odd.place.type == first.place.type:
        return _wrapper_check(operator, operands)
    problem = f"Input type ({_type(first)}) and {odd.argument.name} type ({_type(odd)}) should be the same"
    if first.place is CPU and odd.argument.name == "weight":
        problem += " or input should be a MKLDNN tensor and weight is a dense tensor"
    return _refuse(problem, [first, odd])


def _type(operand: Operand) -> str:
    name = dtype_name(operand.tensor)
    if operand.place is CPU:
        return f"torch.{name}Tensor"
    return f"torch.cuda.{name}Tensor" if KIND == "cuda" else f"{KIND.upper()}{name}Type"


@_rule_for("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
def _fused_optimizer(operator: Any, operands: list[Operand]) -> Place:
    rate, others = _named(operands, "lr"), [each for each in operands if each.argument.name != "lr"]
    place = _elementwise(operator, others)
    if rate and rate.place not in (CPU, place):
        _refuse("lr must be on the same GPU device as the params", operands)
    return place
