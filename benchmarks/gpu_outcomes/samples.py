"""The operators and layers of torch's own test databases, in one form."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

FLOATS = ("float32", "float16", "bfloat16", "float64")


class Subject(NamedTuple):
    name: str
    dtypes: tuple
    samples: Callable  # for a dtype, yields (first argument, other arguments, keywords)
    function: Callable
    in_place: Callable | None = None
    has_gradient: bool = True


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    def samples(operator, dtype):
        return ((each.input, each.args, each.kwargs) for each in operator.sample_inputs("cuda", dtype))

    dtypes = (*FLOATS, "int64", "int32", "uint8", "bool", "complex64")
    return [
        Subject(op.full_name, dtypes, functools.partial(samples, op), op, op.inplace_variant, op.supports_autograd)
        for op in op_db
    ]


def layers():
    from torch.testing._internal.common_modules import module_db

    def samples(info, dtype):
        for each in info.module_inputs_func(info, device="cuda", dtype=dtype, requires_grad=False, training=True):
            if each.forward_input is not None:
                layer = info.module_cls(*each.constructor_input.args, **each.constructor_input.kwargs)
                weights = dict(layer.to("cuda", dtype).state_dict())
                yield tuple(each.forward_input.args), (layer, weights), each.forward_input.kwargs

    def call(inputs, layer, weights, **keywords):
        return torch.func.functional_call(layer, weights, inputs, keywords)

    return [Subject(info.name, FLOATS, functools.partial(samples, info), call) for info in module_db]


SUBJECTS = {"operators": operators, "layers": layers}
