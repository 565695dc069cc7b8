"""Limits inside single kernels, and that none of them touches work on the CPU."""

import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from here import KIND, TORCH, c, g, kinds
from out_of_range import ASSERTED, REFUSED_BY_THE_HOST
from test_operands import evaluate
from torch import nn

F = nn.functional
cuda = pytest.mark.only("cuda")


def on_the_cpu(expression):
    return evaluate(f"g = c; D = 'cpu'; ids = lambda: torch.arange(3); {expression}")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    file = tmp_path_factory.mktemp("out-of-range") / "outcomes.json"
    subprocess.run([sys.executable, Path(__file__).with_name("out_of_range.py"), file], check=True)
    return json.loads(file.read_text())


@cuda
@pytest.mark.parametrize("expression", ASSERTED)
def test_value_out_of_range_ends_in_an_assert_and_loses_the_device(outcomes, expression):
    error, later_on_the_device, later_on_the_cpu = outcomes[expression]
    assert "CUDA error: device-side assert triggered" in error
    assert "CUDA error: device-side assert triggered" in later_on_the_device
    assert later_on_the_cpu is None


@cuda
@pytest.mark.parametrize("expression", REFUSED_BY_THE_HOST)
def test_host_checks_leave_the_device_usable(outcomes, expression):
    error, *later = outcomes[expression]
    assert error.startswith("IndexError")
    assert later == [None, None]


POWERS = "cuFFT only supports dimensions whose sizes are powers of two"
LIMITS = [
    ("torch.fft.rfft(g(50).half())", rf"{POWERS}.*size of\[50\]"),
    ("torch.fft.fft(g(16).half(), n=12)", POWERS),
    ("torch.fft.fft2(g(6, 8).half())", POWERS),
    ("torch.fft.irfft(torch.fft.rfft(g(16).half())[:8])", r"size of\[14\]"),
    ("torch.inference_mode()(torch.fft.rfftn)(g(4, 6).half())", POWERS),
    ("torch.stft(g(64).half(), 12, window=g(12).half(), return_complex=True)", POWERS),
    ("torch.autocast(D)(lambda: torch.fft.rfft(g(6, 6) @ g(6, 6)))()", POWERS),
    ("nn.GRU(2, 3, 2).to(D)(g(1, 4, 2), g(4, 2, 3).transpose(0, 1))", "rnn: hx is not contiguous"),
    ("nn.LSTM(2, 3).to(D)(g(1, 4, 2), (g(1, 4, 3), g(1, 1, 3).expand(1, 4, 3)))", "rnn: cx is not contiguous"),
    ("torch._int_mm(g(8, 8).char(), g(8, 8).char())", "needs to be greater than 16"),
    ("torch._int_mm(g(32, 8).char(), g(8, 4).char())", "mat2.size.1. needs to be .* a multiple of 8"),
    ("torch.linalg.lstsq(g(3, 2), g(3, 1), driver='gelsd')", "other than `gels` is not supported"),
    ("torch.histc(g(3).half())", "HalfTensor is not supported"),
    ("torch.igamma(g(3).half(), g(3).half())", "not implemented for 'Half'"),
    ("torch.igamma(g(3).half(), g())", "not implemented for 'Half'"),
    ("(g(3) > 0).scatter_reduce(0, ids(), g(3) > 0, 'amax')", "not implemented for 'Bool'"),
]
# The CPU refuses these too, or does in some release.
SHARED_LIMITS = """
F.max_pool1d(ids()[None], 2)
F.max_pool1d(ids()[None], 2, return_indices=True)
torch.histc(g(3) > 0)
torch.special.ndtri(g(3).half())
torch.special.log_ndtr(g(3).bfloat16())
torch.special.bessel_j0(g(3).half())
torch.special.chebyshev_polynomial_t(g(3).half(), 2)
"""
WITHIN_LIMITS = """
torch.fft.rfft(g(3, 16).half())
torch.fft.rfft(g(50).half(), n=64)
torch.fft.irfft(torch.fft.rfft(g(16).half()))
torch.fft.fft2(g(3, 4, 8).half())
torch.fft.rfft(g(50))
torch.stft(g(50).half(), 16, window=g(16).half(), return_complex=True)
torch.stft(g(64).half(), 12, window=g(12), return_complex=True)
nn.GRU(2, 3, 2).to(D)(g(1, 4, 2), g(4, 2, 3).transpose(0, 1).contiguous())
m = nn.LSTM(2, 3, 2, batch_first=True).to(D); m(g(4, 5, 2), m(g(4, 5, 2))[1])
torch.linalg.lstsq(g(3, 2), g(3, 1), driver='gels').solution
torch.igamma(g(3).half(), g(3))
abs(g(3) > 0)
(g(3, 3) > 0).trace()
(g(3) > 0).scatter_reduce(0, ids(), g(3) > 0, 'sum')
torch.special.i0e(g(3).half())
torch.sparse.mm(g(3, 3).to_sparse_csr(), g(3, 3))
"""


@cuda
@pytest.mark.parametrize(("expression", "phrase"), LIMITS)
def test_limit(expression, phrase):
    with pytest.raises(RuntimeError, match=phrase):
        evaluate(expression)


@cuda
@pytest.mark.parametrize("expression", SHARED_LIMITS.strip().splitlines())
def test_missing_dtype(expression):
    with pytest.raises(RuntimeError, match="not implemented for"):
        evaluate(expression)


@cuda
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(TORCH > (2, 11), reason="not known for later releases")
def test_kernels_missing_to_2_11():
    with pytest.raises(RuntimeError, match="not implemented for 'Half'"):
        g(3).half().angle()
    for product in (torch.mm, torch.matmul, torch.sparse.mm):
        with pytest.raises(RuntimeError, match=r"addmm_sparse_cuda. not implemented for 'Half'"):
            product(g(3, 3).half().to_sparse(), g(3, 3).half())
    with pytest.raises(RuntimeError, match=r"addmm_sparse_cuda. not implemented for 'Half'"), torch.autocast(KIND):
        g(3, 3).to_sparse() @ g(3, 3)
    with pytest.raises(NotImplementedError, match="'SparseCsrCUDA' backend"):
        torch.sparse.mm(g(3, 3).to_sparse_csr(), g(3, 3), "amax")


@cuda
@pytest.mark.parametrize("expression", WITHIN_LIMITS.strip().splitlines())
def test_within_limits(expression):
    assert kinds(evaluate(expression)) == {KIND}


@pytest.mark.parametrize("expression", [each for each, _ in LIMITS if "fft" not in each and "stft" not in each])
def test_the_cpu_has_no_such_limit(expression):
    assert kinds(on_the_cpu(expression)) == {"cpu"}


@cuda
def test_limits_that_later_releases_lifted():
    if TORCH <= (2, 10):
        with pytest.raises(RuntimeError, match="Unsupported dtype BFloat16"):
            torch.fft.rfft(g(16).bfloat16())
    elif TORCH >= (2, 16):
        assert kinds(torch.fft.rfft(g(16).bfloat16())) == {KIND}
    if TORCH == (2, 4):
        with pytest.raises(RuntimeError, match="does not support bool"):
            (g(3) > 0.5).sort()
    elif TORCH >= (2, 6):
        assert kinds((g(3) > 0.5).sort()) == {KIND}


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def differentiated(expression):
    return f"w = lambda *shape: g(*shape).requires_grad_(); ({expression}).sum().backward()"


SAMPLING = "F.grid_sample(w(1, 1, 2, 2), g(1, 2, 2, 2), align_corners={})"
# Each with the last release in which it is known to be nondeterministic, and the first in which it is known not to be.
NONDETERMINISTIC = [
    ("g(3).cumsum(0)", (2, 5), (2, 6)),
    ("g(3).kthvalue(1)", (2, 6), (2, 10)),
    ("g(3).nanmedian(0)", (2, 10), (2, 16)),
    ("g(3).histc()", None, None),
    ("ids().bincount(g(3))", None, None),
    ("g(3).put_(ids(), g(3), accumulate=True)", None, None),
    ("g(3).index_reduce_(0, ids(), g(3), 'amax')", None, None),
    ("g(3).scatter_reduce_(0, ids(), g(3), 'prod')", None, None),
    ("g(3).scatter(0, ids(), g(3), reduce='multiply')", None, None),
    ("F.cross_entropy(g(1, 3, 3, 1), ids().view(1, 3, 1))", None, None),
    (differentiated("F.pad(w(1, 3, 3), (1, 1, 1, 1), 'reflect')"), (2, 6), (2, 16)),
    (differentiated("F.pad(w(1, 3), (1, 1), 'reflect')"), None, None),
    (differentiated("F.adaptive_avg_pool2d(w(1, 4, 4), 2)"), None, None),
    (differentiated("F.adaptive_avg_pool2d(w(1, 4, 4), 2).cpu()"), None, None),
    (differentiated("F.adaptive_max_pool1d(w(1, 4), 2)"), None, None),
    (differentiated("F.avg_pool3d(w(1, 2, 2, 2), 2)"), None, None),
    (differentiated("F.max_pool3d(w(1, 2, 2, 2), 2)"), (2, 10), (2, 16)),
    (differentiated("F.fractional_max_pool2d(w(1, 4, 4), 2, 2)"), None, None),
    (differentiated("F.interpolate(w(1, 1, 2), 4, mode='linear')"), None, None),
    (differentiated("F.interpolate(w(1, 1, 4, 4), 2, mode='bilinear', antialias=True)"), None, None),
    (differentiated("F.embedding_bag(ids()[None], w(3, 2), mode='max')"), None, None),
    (differentiated("F.ctc_loss(w(4, 1, 3), ids()[None, 1:], [4], [2])"), (2, 10), (2, 16)),
    (differentiated(SAMPLING.format(False)), None, None),
    (differentiated("w(3).take(ids())"), None, None),
]
DETERMINISTIC = [
    "ids().cumsum(0)",
    "g(3).median()",
    "g(3).scatter_reduce(0, ids(), g(3), 'sum')",
    "F.cross_entropy(g(1, 3, 3, 1), ids().view(1, 3, 1), reduction='none')",
    "F.adaptive_avg_pool2d(g(1, 4, 4), 2)",
    differentiated("F.adaptive_avg_pool2d(w(1, 4, 4), 1)"),
    differentiated("F.pad(w(1, 3, 3), (1, 1, 1, 1), 'replicate')"),
    differentiated("F.interpolate(w(1, 1, 2, 2), 4, mode='bilinear')"),
    differentiated("F.embedding_bag(ids()[None], w(3, 2), mode='sum')"),
    differentiated("F.cross_entropy(w(3, 3), ids())"),
]


@cuda
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("expression", "until", "fixed_in"), NONDETERMINISTIC)
def test_nondeterministic_kernel(deterministic, expression, until, fixed_in):
    on_the_cpu(expression)
    if until is None or until >= TORCH:
        with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
            evaluate(expression)
    elif fixed_in <= TORCH:
        evaluate(expression)


@cuda
@pytest.mark.parametrize("expression", DETERMINISTIC)
def test_deterministic_kernel(deterministic, expression, recwarn):
    torch.use_deterministic_algorithms(True, warn_only=True)
    evaluate(expression)
    assert not [each for each in recwarn if "deterministic" in str(each.message)]


@cuda
def test_determinism_may_be_switched_off_for_the_backward_pass(deterministic):
    images = g(1, 4, 4, requires_grad=True)
    loss = F.adaptive_avg_pool2d(images, 2).sum()
    torch.use_deterministic_algorithms(False)
    loss.backward()
    assert kinds(images.grad) == {KIND}


# CUDA has no deterministic backward pass for the first three, and MPS has no kernel for the last in some release.
CPU_PARTS = {
    "interpolation": lambda x: F.interpolate(x[0], 4, mode="linear"),
    "pooling": lambda x: F.adaptive_avg_pool2d(x.exp(), 2),
    "take": lambda x: x.exp().take(torch.arange(3)),
    "float64": lambda x: F.adaptive_max_pool3d(x.double().exp(), 2).float(),
}
MODELS = {
    "first": lambda part, x: part(x).to(KIND).square().sum(),
    "middle": lambda part, x: part(x.to(KIND).exp().cpu()).to(KIND).square().sum(),
    "last": lambda part, x: part(x.to(KIND).exp().cpu()).square().sum(),
    "beside": lambda part, x: x.to(KIND).square().sum() + part(x).sum(),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("part", CPU_PARTS)
def test_part_of_a_model_on_the_cpu(deterministic, part, model):
    inputs = c(1, 3, 3, 3, requires_grad=True)
    MODELS[model](CPU_PARTS[part], inputs).backward()
    assert kinds(inputs.grad) == {"cpu"}


def loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


MASKS = {
    "Tensor": lambda: torch.Tensor([1, 0, 1]),
    "FloatTensor": lambda: torch.FloatTensor([1, 0, 1]),
    "load": lambda: loaded(torch.tensor([1.0, 0, 1])),
    "pickle": lambda: pickle.loads(pickle.dumps(torch.tensor([1.0, 0, 1]))),
    "frombuffer": lambda: torch.frombuffer(bytearray([1, 0, 1]), dtype=torch.uint8),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mask", MASKS)
def test_cpu_tensor_first_used_in_a_backward_pass(mask):
    weights, kept = c(3, requires_grad=True), MASKS[mask]()
    weights.register_hook(lambda gradient: gradient * kept)
    weights.to(KIND).sum().backward()
    assert weights.grad.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "expression", ["torch.FloatTensor(g(3))", "torch.LongTensor(ids())", "torch.FloatTensor(g())", "c(1).new(g(3))"]
)
def test_legacy_constructor_refuses_a_device_tensor(expression):
    with pytest.raises(TypeError, match=rf"expected TensorOptions.*device=cpu.*got TensorOptions.*device={KIND}:0"):
        evaluate(expression)


@cuda
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("expression", ["torch.cuda.FloatTensor(c(3))", "g(1).new(c(3))"])
def test_legacy_constructor_refuses_a_cpu_tensor(expression):
    with pytest.raises(TypeError, match=r"expected TensorOptions.*device=cuda.*got TensorOptions.*device=cpu"):
        evaluate(expression)


def test_legacy_types_otherwise_work():
    assert kinds(torch.FloatTensor([g(), g()]), torch.FloatTensor(c(3)), torch.LongTensor(2, 3)) == {"cpu"}
    assert kinds(torch.Tensor([g(), g()]), g(3).type(torch.LongTensor)) == {"cpu"}
    assert kinds(torch.Tensor(g(3))) == {KIND}
    assert isinstance(c(3), torch.FloatTensor)
    assert not isinstance(g(3), torch.FloatTensor | torch.LongTensor)
    assert (torch.LongTensor.dtype, torch.LongTensor.__name__) == (torch.int64, "LongTensor")
    assert repr(torch.LongTensor) == "<class 'torch.LongTensor'>"
    assert pickle.loads(pickle.dumps(torch.FloatTensor)) is torch.FloatTensor
    assert torch.FloatTensor.abs(-torch.ones(1)).item() == 1
    with torch._C.DisableTorchFunction():
        assert torch.ones(1).type(torch.LongTensor).dtype == torch.int64


@pytest.mark.filterwarnings("ignore")
def test_legacy_types_as_annotations_and_defaults():
    def double(values: torch.FloatTensor) -> torch.FloatTensor:
        return values * 2

    if hasattr(torch.jit, "script"):
        assert kinds(torch.jit.script(double)(g(3))) == {KIND}
    try:
        for kind in (torch.DoubleTensor, "torch.DoubleTensor"):
            torch.set_default_tensor_type(kind)
            assert torch.ones(1).dtype == torch.float64
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
