"""Operands of different precisions, which CUDA treats otherwise than the CPU."""

import pytest
import torch
from here import KIND, g
from test_operands import evaluate
from torch import nn

pytestmark = pytest.mark.only("cuda")

REFUSED = [
    ("nn.LayerNorm(3).to(D)(g(2, 3).half())", "expected scalar type Half but found Float"),
    ("nn.LayerNorm(3).to(D).bfloat16()(g(2, 3))", "expected scalar type Float but found BFloat16"),
    ("F.layer_norm(g(2, 3).half(), [3], bias=g(3))", "expected scalar type Half but found Float"),
    ("nn.GroupNorm(1, 3).to(D)(g(2, 3).bfloat16())", "expected scalar type BFloat16 but found Float"),
    ("nn.BatchNorm2d(3).to(D).half()(g(2, 3, 2, 2))", "weight"),
    ("nn.BatchNorm2d(3).to(D).half()(g(2, 3, 2, 2).bfloat16())", "weight to have type Float but got Half"),
    ("nn.InstanceNorm1d(3, affine=True).to(D).half()(g(2, 3, 2))", "weight"),
    ("F.batch_norm(g(2, 3, 2), g(3).half(), g(3).half(), g(3), g(3))", "same type as .*'running_mean'"),
    ("F.batch_norm(g(2, 3, 2), g(3), g(3), g(3), g(3).half())", "bias"),
    ("F.conv_transpose2d(g(1, 2, 3, 3), g(2, 2, 3, 3), g(2).half())", "bias type"),
    ("nn.LSTM(2, 2).to(D)(g(1, 2), (g(1, 2), g(1, 2).half()))", "hidden tensors are not the same dtype"),
    ("x = g(3); x[g(3) > 0.5] = g().half(); x", "source and destination dtypes match"),
    ("g(3).half().index_put_((g(3) > 0.5,), g(1))", "source and destination dtypes match"),
]
ALLOWED = [
    ("torch.autocast(D)(nn.LayerNorm(3).to(D))(g(2, 3).half())", "float32"),
    ("nn.LayerNorm(3).to(D).half()(g(2, 3).half())", "float16"),
    ("nn.LayerNorm(3)(c(2, 3).bfloat16())", "bfloat16"),
    ("nn.BatchNorm2d(3).to(D)(g(2, 3, 2, 2).half())", "float16"),
    ("nn.BatchNorm2d(3, affine=False).to(D).half()(g(2, 3, 2, 2))", "float32"),
    ("nn.BatchNorm1d(3, affine=False).to(D)(g(2, 3).double())", "float64"),
    ("torch.autocast(D)(F.conv1d)(g(1, 2, 3), g(2, 2, 3), g(2).half())", "float16"),
    ("torch.autocast(D)(nn.LSTM(2, 2).to(D))(g(1, 2), (g(1, 2), g(1, 2).half()))[0]", "float16"),
    ("x = g(3); x[g(3) > 0.5] = c().half(); x", "float32"),
    ("x = g(3); x[0] = g().half(); x", "float32"),
    ("torch.autocast(D)(torch.cov)(g(2, 3))", "float16"),
    ("torch.autocast(D)(torch.linalg.pinv)(g(2, 3))", "float16"),
    ("torch.autocast(D)(torch.matrix_power)(g(2, 2), 3)", "float16"),
    ("torch.autocast(D)(torch.matrix_power)(g(2, 2), 1)", "float32"),
    ("torch.autocast(D)(torch.trace)(g(2, 2).half())", "float32"),
]


@pytest.mark.parametrize(("expression", "phrase"), REFUSED)
def test_mixture_is_refused(expression, phrase):
    with pytest.raises(RuntimeError, match=phrase):
        evaluate(expression)


@pytest.mark.parametrize(("expression", "dtype"), ALLOWED)
def test_dtype_of_the_result(expression, dtype):
    assert evaluate(expression).dtype is getattr(torch, dtype)


def test_statistics_in_another_precision_are_updated():
    layer, batch = nn.BatchNorm1d(3, affine=False, momentum=1).to(KIND).half(), g(8, 3, requires_grad=True)
    layer(batch).square().sum().backward()
    torch.testing.assert_close(layer.running_mean, batch.mean(0).half())
    assert batch.grad.is_cuda
