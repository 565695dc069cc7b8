"""One expression for each rule about operands in different places."""

import io

import here
import numpy
import pytest
import torch
from here import KIND, SAME_DEVICE, kinds
from torch import nn

NAMES = {**vars(here), "np": numpy, "nn": nn, "F": nn.functional, "rnn": nn.utils.rnn, "io": io, "D": KIND}


def evaluate(expression):
    """Statements may come first, after semicolons."""
    *statements, last = expression.split("; ")
    names = dict(NAMES)
    exec("\n".join(statements), names)
    return eval(last, names)


ON_THE_DEVICE = """
g(3) + c()
c() * g(3)
g(3).add_(c())
g() > c()
g(3) ** c()
torch.maximum(g(3), c())
g(3)[ids("cpu")]
g(3)[c(3) > 0.5]
g(3, 3)[:, ids("cpu")]
g(3)[np.array([0, 1])]
g(3)[[0, 1]]
x = g(3); x[ids("cpu")] = c(); x
x = g(3); x[ids()] = c(); x
x = g(3); x[ids("cpu")] = g(3); x
x = g(3); x[c(3) > 0.5] = 0; x
x = g(3); x[1:3] = c(2); x
x = g(3, 2); x[0] = c(2); x
g(3).copy_(c(3))
x = [g(3)]; torch._foreach_copy_(x, [c(3)]); x
torch._foreach_mul([g(3)], c())
torch.where(c() > 0.5, g(3), g(3))
torch.where(g(3) > 0.5, c(), c())
torch.where(g(3) > 0.5, 1.0, 0.0)
g(3).masked_fill(g(3) > 0.5, c())
g(3).fill_(c())
g(3).index_fill(0, ids(), c())
g(3).lerp(g(3), c())
g(3).bernoulli_(c(3))
torch.logical_and(g(3), c())
F.binary_cross_entropy(g(), g(), weight=c())
g(2, 3).select_scatter(c(3), 0, 0)
g(4).slice_scatter(c(2), end=2)
g(6).view_as(c(2, 3))
g(1).expand_as(c(3))
g(2, 3).t().reshape_as(c(6))
g(6).view(torch.tensor(2), -1)
c(3).to(g(1))
c(3).type_as(g(1))
c(3).to(device=D, dtype=torch.float16, non_blocking=True)
c(3).to(0)
c(3).to(torch.device(0))
g(1).new_tensor([1, 2])
g(1).new_zeros(2)
g(1).new(2)
torch.zeros_like(c(3), device=D)
torch.randn_like(g(3))
torch.as_tensor(np.ones(2, "float32"), device=D)
torch.as_tensor(g(3))
torch.tensor([g(), g()], device=D)
torch.arange(ids()[2], device=D)
torch.normal(0, 1, (3,), device=D)
F.one_hot(ids(), 3)
F.pad(g(3), (1, 1))
F.binary_cross_entropy_with_logits(g(3), g(3), pos_weight=c())
rnn.pack_padded_sequence(g(3, 2, 1), torch.tensor([3, 2])).data
rnn.pad_sequence([g(2), g(3)])
torch.tensor_split(g(6), torch.tensor([2]))
torch.unique(ids(), return_counts=True)
torch.meshgrid(g(2), g(2), indexing="ij")
torch.einsum("i,i->i", ids(), ids())
torch.distributions.Normal(g(3), 1.0).rsample()
torch.distributions.Categorical(logits=g(3)).sample()
nn.Linear(2, 2, device="meta").to_empty(device=D)
nn.Linear(2, 2).to(g(1))
nn.Linear(2, 2).to(0)
nn.MultiheadAttention(4, 2).to(D)(g(3, 4), g(3, 4), g(3, 4))
nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).to(D).eval()(g(2, 3, 4))
m = nn.LazyLinear(2).to(D); m(g(3)), m
m = nn.Linear(2, 2).to(D); m.load_state_dict(nn.Linear(2, 2).state_dict()); m
m = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)).to(D); m(g(2))
m = nn.utils.spectral_norm(nn.Linear(2, 2)).to(D); m(g(2))
F.max_pool2d(g(1, 4, 4), 2, return_indices=True)
F.interpolate(g(1, 1, 2, 2), scale_factor=2, mode="bilinear")
nn.init.trunc_normal_(g(3, 3))
torch.from_dlpack(g(3))
torch.autograd.functional.jacobian(torch.sin, g(3), vectorize=True)
torch.func.functionalize(lambda x: x.clone().add_(1))(g(3))
"""

ON_THE_CPU = """
c(3).copy_(g(3))
c(3).fill_(g())
c(2, 3).select_scatter(g(3), 0, 0)
x = c(3); x[0] = g(); x
x = c(3); x[g(3) > 0.5] = 0; x
c(3)[ids()[1]]
c(3)[: ids()[1]]
c(3).repeat(ids()[2])
c(1).new_tensor(g(3).tolist())
g(3).cpu()
g(3).to("cpu", torch.float16)
g(3).type(torch.FloatTensor)
g(3).type_as(c(1))
torch.zeros(ids()[2])
torch.arange(ids()[2])
torch.full((2,), g())
torch.tensor([g(), g()])
torch.zeros_like(g(3), device="cpu")
torch.from_numpy(g(3).numpy(force=True))
x = c(3); x.to(D); x
x = c(3); torch.as_tensor(x, device=D); x
rnn.pack_padded_sequence(g(3, 2, 1), [3, 2]).batch_sizes
rnn.pad_packed_sequence(rnn.pack_sequence([g(1), g(2)], enforce_sorted=False))[1]
"""

MISMATCHES = """
g(3) + c(3)
c(3) * g(3)
g(3) + c(1)
c(3) + g()
c().add_(g())
g(3) == c(3)
1 - g(3) - c(3)
torch.add(g(3), g(3), out=c(3))
g(2, 2) @ c(2, 2)
torch.bmm(g(1, 2, 2), c(1, 2, 2))
torch.einsum("ij,jk", g(2, 2), c(2, 2))
torch.cat([g(3), c(3)])
torch.stack([g(), c()])
torch.where(c(3) > 0.5, g(3), g(3))
torch.where(g(3) > 0.5, g(3), c(3))
g(3).clamp(min=c(3))
g(3).index_select(0, ids("cpu"))
g(3).gather(0, ids("cpu"))
g(3).scatter(0, ids("cpu"), 1.0)
g(3).index_add(0, ids("cpu"), g(3))
g(3).repeat_interleave(ids("cpu"))
g(3).masked_fill(c(3) > 0.5, 0)
x = g(3); x[ids()] = c(3); x
x = g(3); x[1:] += c(2); x
c(3)[ids()]
c(3)[g(3) > 0.5]
torch.sparse_coo_tensor(ids("cpu")[None], g(3))
torch.equal(g(3), c(3))
torch.allclose(g(3), c(3))
torch.meshgrid(g(2), c(2), indexing="ij")
torch.bucketize(g(3), c(3))
torch._foreach_add_([g(3)], [c(3)])
F.embedding(ids("cpu"), g(3, 2))
F.embedding(ids(), c(3, 2))
F.cross_entropy(g(3, 3), ids("cpu"))
F.cross_entropy(g(3, 3), ids(), weight=c(3))
F.mse_loss(g(3), c(3))
F.binary_cross_entropy_with_logits(g(3), g(3), pos_weight=c(3))
F.scaled_dot_product_attention(g(1, 2, 2), g(1, 2, 2), g(1, 2, 2), c(2, 2))
nn.Linear(3, 3)(g(3))
nn.Linear(3, 3).to(D)(c(2, 3))
nn.Conv2d(1, 1, 1)(g(1, 1, 2, 2))
nn.Conv1d(1, 1, 1).to(D)(c(1, 1, 2))
nn.LayerNorm(3)(g(3))
nn.BatchNorm1d(3)(g(2, 3))
nn.GRU(2, 2).to(D)(g(1, 2), c(1, 2))
nn.LSTM(2, 2)(g(1, 2))
nn.LSTMCell(2, 2).to(D)(g(2), (c(2), c(2)))
nn.MultiheadAttention(4, 2).to(D)(g(3, 4), g(3, 4), g(3, 4), attn_mask=c(3, 3))
torch.distributions.Normal(c(3), c(3)).log_prob(g(3))
torch.distributions.Normal(g(3), c()).rsample()
torch.inference_mode()(lambda: nn.Linear(3, 3)(g(3)))()
torch.vmap(lambda x: x + torch.ones(3))(g(2, 3))
g(3) + torch.FloatTensor([1, 2, 3])
g(3) + torch.from_numpy(np.ones(3, "float32"))
x = g(3, requires_grad=True); x.grad = c(3); x
"""

REFUSALS = [
    ("g(3).numpy()", TypeError, f"can't convert {KIND}:0 device type tensor to numpy"),
    ("np.array([g(), g()])", TypeError, "device type tensor to numpy"),
    ("np.mean([g(), g()])", TypeError, "device type tensor to numpy"),
    ("g(3) * np.ones(3)", TypeError, "device type tensor to numpy"),
    ("rnn.pack_padded_sequence(g(3, 3, 1), 3 - ids())", RuntimeError, "'lengths' argument should be a 1D CPU int64"),
    ("g(3).pin_memory()", RuntimeError, "only dense CPU tensors can be pinned"),
    ("torch.set_rng_state(torch.get_rng_state().to(D))", TypeError, "RNG state must be a torch.ByteTensor"),
    ("torch.rand(3, device=D, generator=torch.Generator())", RuntimeError, "device type for generator but found 'cpu'"),
    ("torch.randperm(3, generator=torch.Generator(D))", RuntimeError, "Expected a 'cpu' device type for generator"),
    ("g(3).normal_(generator=torch.Generator())", RuntimeError, "device type for generator"),
    ("torch.optim.SGD([c(3, requires_grad=True).to(D)])", ValueError, "can't optimize a non-leaf"),
    ("nn.Module().register_parameter('w', nn.Parameter(c(3)).to(D))", TypeError, "cannot assign"),
    ("torch.Tensor([1], device=D)", RuntimeError, "legacy constructor expects device type: cpu"),
    ("(g(3, requires_grad=True) * 2).backward(c(3))", RuntimeError, "invalid gradient at index 0 - expected device"),
    ("torch.inner(g(3), c())", RuntimeError, "but got tensor with cpu DeviceType"),
    ("g(3).apply_(abs)", TypeError, "only implemented on CPU tensors"),
    ("torch.stft(g(16), 4, window=c(4), return_complex=True)", RuntimeError, "must be on the same device"),
]

CUDA_REFUSALS = [
    ("ids() @ ids()", RuntimeError, "not implemented for 'Long'"),
    ("ids()[None] @ ids()[:, None]", RuntimeError, "\"addmm_cuda\" not implemented for 'Long'"),
    ("torch.bmm(ids().view(1, 1, 3), ids().view(1, 3, 1))", RuntimeError, '"baddbmm_cuda" not implemented'),
    ("F.mse_loss(g(), c())", RuntimeError, "same device"),
    ("F.binary_cross_entropy(g(), c())", RuntimeError, "same device"),
    ("F.smooth_l1_loss(g(), c())", RuntimeError, "same device|expected a CUDA device"),
    ("torch.lerp(c(), g(3), 0.5)", RuntimeError, "same device|expected a CUDA device"),
    ("torch.logical_or(c(), g(3))", RuntimeError, "same device"),
    ("g(3).addcdiv_(g(3), c())", RuntimeError, "same device"),
    ("g(3).addcmul(c(), g(3))", RuntimeError, "same device|CPU Scalar support for tensor1"),
    ("g(3).index_fill(0, torch.tensor(0), 1)", RuntimeError, "same device"),
    ("x = c(3); x.grad = c(3); torch.optim.SGD([x], g(), fused=True).step()", RuntimeError, "lr must be on the same"),
    ("torch.histogram(g(3), 2)", NotImplementedError, "'CUDA' backend"),
    ("c(1).to(f'cuda:{torch.cuda.device_count()}')", RuntimeError, "invalid device ordinal"),
    ("c(1).to('mps')", RuntimeError, "not linked with support for mps"),
    ("torch.autocast(D)(F.binary_cross_entropy)(g(3), g(3))", RuntimeError, "unsafe to autocast"),
    ("nn.GRU(2, 2).to(D).eval()(g(1, 2))[0].sum().backward()", RuntimeError, "cudnn RNN backward"),
    ("nn.DataParallel(nn.Linear(2, 2)).cpu()(g(2, 2))", RuntimeError, "module must have its parameters and buffers"),
]

MPS_REFUSALS = [
    ("c(3).double().to(D)", TypeError, "doesn't support float64"),
    ("g(3).double()", TypeError, "doesn't support float64"),
    ("g(3).sum(dtype=torch.float64)", TypeError, "doesn't support float64"),
    ("torch.tensor(np.ones(3), device=D)", TypeError, "doesn't support float64"),
    ("c(3).type(g(3).type())", ValueError, "invalid type: 'torch.mps.FloatTensor'"),
    ("F.adaptive_max_pool3d(g(1, 2, 2, 2), 1)", NotImplementedError, "not currently implemented for the MPS device"),
    ("c(3).cuda()", AssertionError, "not compiled with CUDA"),
    ("torch.cuda.synchronize()", AssertionError, "not compiled with CUDA"),
]


@pytest.mark.parametrize("expression", ON_THE_DEVICE.strip().splitlines())
def test_result_is_on_the_device(expression):
    assert kinds(evaluate(expression)) == {KIND}


@pytest.mark.parametrize("expression", ON_THE_CPU.strip().splitlines())
def test_result_is_on_the_cpu(expression):
    assert kinds(evaluate(expression)) == {"cpu"}


@pytest.mark.parametrize("expression", MISMATCHES.strip().splitlines())
def test_mismatch_is_refused(expression):
    with pytest.raises(RuntimeError, match=SAME_DEVICE):
        evaluate(expression)


def only(kind, cases):
    return [pytest.param(*case, marks=pytest.mark.only(kind)) for case in cases]


@pytest.mark.parametrize(
    ("expression", "error", "phrase"), [*REFUSALS, *only("cuda", CUDA_REFUSALS), *only("mps", MPS_REFUSALS)]
)
def test_refusal(expression, error, phrase):
    with pytest.raises(error, match=phrase):
        evaluate(expression)


@pytest.mark.only("xpu")
@pytest.mark.parametrize("expression", ["x * 2", "x.float()", "x.mean()", "g(3).double()"])
def test_float64_needs_the_aspect(expression):
    stored = torch.ones(3, dtype=torch.float64).to(KIND)
    assert stored.cpu().tolist() == [1, 1, 1]
    if here.HAS_FP64:
        assert kinds(eval(expression, {**NAMES, "x": stored})) == {KIND}
    else:
        with pytest.raises(RuntimeError, match=r"(?i)fp64"):
            eval(expression, {**NAMES, "x": stored})


def test_float64_may_be_cast_on_the_way():
    wide = numpy.ones(3)
    assert torch.from_numpy(wide).to(KIND, torch.float32).dtype == torch.float32
    assert torch.tensor(wide, dtype=torch.float32, device=KIND).dtype == torch.float32
    assert (here.g(3) * torch.tensor(2.0, dtype=torch.float64)).dtype == torch.float32


@pytest.mark.two_devices
def test_two_devices_do_not_mix():
    second = here.g(3).to(f"{KIND}:1")
    assert (second * 2).device.index == 1
    with pytest.raises(RuntimeError, match=f"{KIND}:0 and {KIND}:1"):
        here.g(3) + second
    with here.MODULE.device(1):
        assert here.g(3).device.index == 1
