"""What depends on the card. On the simulator, these need `--gpu`."""

import pytest
import torch
import torch.nn.functional as F
from here import KIND, TORCH, g
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

IS_NAMED = KIND == "cuda" and not torch.cuda.get_device_name().startswith("Simulated")
pytestmark = pytest.mark.skipif(not IS_NAMED, reason="needs an NVIDIA card")
CAPABILITY = torch.cuda.get_device_capability() if IS_NAMED else (0, 0)
AMPERE = CAPABILITY >= (8, 0)
FLASH, EFFICIENT = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
needs_fp8 = pytest.mark.skipif(CAPABILITY < (8, 9), reason="needs FP8")


def heads(size=16, dtype=torch.float16, length=4, **options):
    return g(2, 2, length, size, dtype=dtype, **options)


def attends(backends, query, key=None, **options):
    key = query if key is None else key
    try:
        with sdpa_kernel(backends):
            return F.scaled_dot_product_attention(query, key, key, **options).is_cuda
    except RuntimeError as error:
        if "No available kernel" not in str(error):
            raise
        return False


def fp8(rows, columns, dtype=torch.float8_e4m3fn):
    return g(rows, columns).to(dtype)


def scaled_mm(a, b, scale_a=None, scale_b=None, out_dtype=torch.bfloat16, **options):
    scale_a, scale_b = (torch.ones((), device=KIND) if each is None else each for each in (scale_a, scale_b))
    result = torch._scaled_mm(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=out_dtype, **options)
    return result if TORCH >= (2, 5) else result[0]


def test_only_ampere_and_later_have_bfloat16_without_emulation():
    assert torch.cuda.is_bf16_supported()
    assert torch.cuda.is_bf16_supported(including_emulation=False) is AMPERE
    if hasattr(torch.cuda, "is_tf32_supported"):
        assert torch.cuda.is_tf32_supported() is AMPERE


@pytest.mark.skipif(CAPABILITY != (9, 0) or TORCH < (2, 10), reason="needs Hopper and a newer torch")
def test_what_a_block_may_use():
    card = torch.cuda.get_device_properties(0)
    assert (card.max_threads_per_block, card.max_threads_per_multi_processor) == (1024, 2048)
    assert (card.shared_memory_per_block_optin, card.shared_memory_per_multiprocessor) == (227 << 10, 228 << 10)


def test_bfloat16_autocast_trains_on_every_card():
    layer = torch.nn.Linear(3, 3).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        result = layer(g(2, 3))
    result.sum().backward()
    assert (result.dtype, layer.weight.grad.is_cuda) == (torch.bfloat16, True)


@pytest.mark.skipif(CAPABILITY[0] == 6, reason="reports differ for Pascal")
def test_maxwell_has_no_batched_product_of_bfloat16():
    batch = g(2, 4, 4, dtype=torch.bfloat16)
    assert (batch @ batch[0]).is_cuda
    if CAPABILITY >= (5, 3):
        assert (batch @ batch).is_cuda
    else:
        with pytest.raises(RuntimeError, match="CUBLAS_STATUS_NOT_SUPPORTED"):
            batch @ batch


@pytest.mark.skipif(AMPERE, reason="needs an older card")
def test_older_cards_have_no_sparse_product_of_bfloat16():
    matrix = g(4, 4, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="BFloat16 type are not supported"):
        matrix.to_sparse_csr() @ matrix


@pytest.mark.skipif(AMPERE or TORCH < (2, 8), reason="needs an older card and a newer torch")
def test_older_cards_cannot_widen_a_product_of_bfloat16():
    matrix = g(4, 4, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match=r"capability 8\.0 or higher"):
        torch.mm(matrix, matrix, out_dtype=torch.float32)


def test_flash_attention_needs_ampere():
    assert attends([FLASH], heads(), is_causal=True) is AMPERE
    assert attends([FLASH], heads(dtype=torch.bfloat16)) is AMPERE
    with torch.autocast("cuda"):
        assert attends([FLASH], heads(dtype=torch.float32)) is AMPERE


def test_what_flash_attention_never_takes():
    assert not attends([FLASH], heads(dtype=torch.float32))
    assert not attends([FLASH], heads(264))
    assert not attends([FLASH], heads(), attn_mask=g(4, 4) > 0)
    assert not attends([FLASH], heads(), heads(length=6), is_causal=True)


def test_training_large_heads_needs_a_large_card():
    assert attends([FLASH], heads(200)) is AMPERE
    assert attends([FLASH], heads(200, requires_grad=True)) is (CAPABILITY in [(8, 0), (9, 0), (10, 0)])


def test_efficient_attention():
    assert attends([EFFICIENT], heads(dtype=torch.float32), attn_mask=g(4, 4) > 0)
    assert attends([FLASH, EFFICIENT], heads())
    assert attends([EFFICIENT], heads(dtype=torch.bfloat16)) is AMPERE
    assert attends([EFFICIENT], heads(12)) is (CAPABILITY < (7, 0))
    assert not attends([EFFICIENT], heads(dtype=torch.float64))


def test_attention_falls_back_by_default():
    query = heads(3, torch.float64)
    assert F.scaled_dot_product_attention(query, query, query).is_cuda
    assert attends([FLASH, SDPBackend.MATH], query)


def test_causal_bias():
    query, key = heads(), heads(length=6)
    assert F.scaled_dot_product_attention(query, key, key, causal_lower_right(4, 6)).is_cuda


def test_the_cpu_has_its_own_flash_attention():
    query = torch.rand(2, 2, 4, 16)
    with sdpa_kernel([FLASH]):
        assert F.scaled_dot_product_attention(query, query, query).is_cpu


def test_asking_about_a_kernel(capfd):
    def params(query):
        return torch.backends.cuda.SDPAParams(query, query, query, None, 0.0, False, *[False] * (TORCH >= (2, 5)))

    assert torch.backends.cuda.can_use_flash_attention(params(heads())) is AMPERE
    assert torch.backends.cuda.can_use_efficient_attention(params(heads()))
    assert not torch.backends.cuda.can_use_efficient_attention(params(heads().cpu()))
    assert not torch.backends.cuda.can_use_flash_attention(params(heads(dtype=torch.float32)), True)
    assert ("dtype" if AMPERE else "architectures") in capfd.readouterr().err


def test_every_card_casts_to_fp8():
    assert torch.full((2,), 1.5, device=KIND).to(torch.float8_e4m3fn).float().tolist() == [1.5, 1.5]


def test_no_card_multiplies_fp8_without_scales():
    with pytest.raises(RuntimeError, match="not implemented for 'Float8_e4m3fn'"):
        fp8(16, 16) @ fp8(16, 16)


def test_fp8_products_need_ada():
    a, b, bias = fp8(16, 32), fp8(48, 32).t(), g(48, dtype=torch.bfloat16)
    if CAPABILITY < (8, 9):
        with pytest.raises(RuntimeError, match="only supported on CUDA devices with compute capability"):
            scaled_mm(a, b)
    else:
        result = scaled_mm(a, b, torch.tensor(2.0, device=KIND), bias=bias)
        torch.testing.assert_close(result, (2 * a.float() @ b.float() + bias).bfloat16())
        assert result.is_cuda


@pytest.mark.skipif(CAPABILITY != (9, 0) or TORCH < (2, 5), reason="needs Hopper and a newer torch")
def test_fp8_scales_for_each_row():
    a, b, rows, columns = fp8(16, 32), fp8(48, 32).t(), g(16, 1), g(1, 48)
    expected = (a.float() * rows @ (b.float() * columns)).bfloat16()
    torch.testing.assert_close(scaled_mm(a, b, rows, columns), expected)
    if hasattr(F, "scaled_mm"):
        recipe = F.ScalingType.RowWise
        torch.testing.assert_close(F.scaled_mm(a, b, rows, recipe, columns, recipe), expected)


@needs_fp8
def test_what_fp8_products_never_take():
    for a, b, problem in [
        (fp8(16, 20), fp8(16, 20).t(), "divisible by 16"),
        (fp8(16, 16), fp8(16, 16), "row-major and column-major"),
        (fp8(16, 16, torch.float8_e5m2), fp8(16, 16, torch.float8_e5m2).t(), "two Float8_e5m2"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=problem):
            scaled_mm(a, b)


@pytest.mark.skipif(CAPABILITY >= (7, 0), reason="needs a card from before Volta")
def test_triton_needs_volta():
    layer = torch.nn.Linear(3, 3).cuda()
    for compiled in (torch.compile(layer), torch.compile(lambda x: x + 1), torch.compile(dynamic=False)(layer)):
        with pytest.raises(RuntimeError, match="too old to be supported by the triton"):
            compiled(g(2, 3))
    assert layer(g(2, 3)).is_cuda
    assert torch.compile(layer, backend="eager")(g(2, 3)).is_cuda
    assert torch.compile(layer, disable=True)(g(2, 3)).is_cuda
