"""Runs the samples of torch's own operator database on the device, and prints what happened as JSON.

`sweep.py EVERY` takes every EVERY-th operator.
"""

import itertools
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

SAMPLES = 6
DTYPES = (torch.float32, torch.float16, torch.int64)


def call(operator, leaves, shape):
    first, args, kwargs = tree_unflatten([each.clone() if is_dense(each) else each for each in leaves], shape)
    return operator(first, *args, **kwargs)


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def samples(operator, dtype):
    for sample in itertools.islice(operator.sample_inputs("cuda", dtype), SAMPLES):
        yield tree_flatten((sample.input, sample.args, sample.kwargs))


def sweep(operator, found):
    name = operator.full_name
    for dtype in (each for each in DTYPES if operator.supports_dtype(each, "cuda")):
        try:
            for leaves, shape in samples(operator, dtype):
                results = [each for each in tree_flatten(call(operator, leaves, shape))[0] if torch.is_tensor(each)]
                found["calls"] += 1
                on_device = [each for each in leaves if torch.is_tensor(each) and each.is_cuda]
                if (
                    on_device
                    and "cpu" not in [each for each in leaves if isinstance(each, str)]
                    and not all(each.is_cuda for each in results)
                ):
                    found["left_the_device"].setdefault(name, str(dtype))
                if dtype is torch.float32 and len(on_device) > 1:
                    move_each_operand(operator, leaves, shape, found)
        except Exception as error:
            found["raised"].setdefault(name, f"{dtype}: {type(error).__name__}: {error}"[:200])


def move_each_operand(operator, leaves, shape, found):
    for position, operand in enumerate(leaves):
        # Whether a scalar may stay on the CPU differs by operator, and an empty operand is often not looked at.
        if torch.is_tensor(operand) and operand.is_cuda and operand.ndim and operand.numel():
            found["moves"] += 1
            try:
                call(operator, [*leaves[:position], operand.cpu(), *leaves[position + 1 :]], shape)
            except RuntimeError:
                continue
            found["allowed"].setdefault(operator.full_name, position)


warnings.simplefilter("ignore")
operators = op_db[:: int(sys.argv[1])]
found = {"operators": len(operators), "calls": 0, "moves": 0, "raised": {}, "left_the_device": {}, "allowed": {}}
for operator in operators:
    sweep(operator, found)
print(json.dumps(found))
