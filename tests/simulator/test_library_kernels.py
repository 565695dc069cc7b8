"""The stand-ins for flash-attn, xformers and bitsandbytes."""

import json
import subprocess
import sys

import pytest

ATTENTION = """
import importlib.util
assert not importlib.util.find_spec("flash_attn")
try: import flash_attn
except ImportError: pass
else: raise SystemExit("a program that only looks for it has found it")
from flash_attn import flash_attn_func
from flash_attn.flash_attn_interface import flash_attn_varlen_func

def drawn(*shape): return torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True)
q, k, v = drawn(2, 6, 4, 8), drawn(2, 9, 2, 8), drawn(2, 9, 2, 8)
ahead = torch.arange(9, device="cuda") - torch.arange(3, 9, device="cuda")[:, None]
def plain(change):
    keys, values = (each.float().repeat_interleave(2, 2) for each in (k, v))
    scores = change(torch.einsum("bqhd,bkhd->bhqk", q.float(), keys) / 8**0.5)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), values).half()
def check(got, wanted):
    incoming = torch.randn_like(got)
    got, wanted = ([each, *torch.autograd.grad(each, (q, k, v), incoming)] for each in (got, wanted))
    torch.testing.assert_close(got, wanted, atol=1e-2, rtol=1e-2)
def hiding(mask): return lambda scores: scores.masked_fill(mask, -torch.inf)

check(flash_attn_func(q, k, v, causal=True), plain(hiding(ahead > 0)))
check(flash_attn_func(q, k, v, window_size=(2, 1)), plain(hiding((ahead > 1) | (ahead < -2))))
slopes = torch.rand(4, device="cuda")
capped = plain(lambda scores: (scores / 2).tanh() * 2 - slopes[:, None, None] * ahead.abs())
check(flash_attn_func(q, k, v, softcap=2.0, alibi_slopes=slopes), capped)
starts = [torch.tensor([0, each, 2 * each], dtype=torch.int32, device="cuda") for each in (6, 9)]
packed = flash_attn_varlen_func(*(each.flatten(0, 1) for each in (q, k, v)), *starts, 6, 9)
check(packed.view_as(q), plain(lambda scores: scores))
# The output is linear in the values, if the backward pass drops what the forward pass dropped.
dropped = flash_attn_func(q, k, v, 0.5).float().sum()
torch.testing.assert_close((torch.autograd.grad(dropped, v)[0].float() * v).sum(), dropped, atol=0.1, rtol=0.01)

try: flash_attn_func(q.float(), k, v)
except RuntimeError: pass
from flash_attn.layers.rotary import apply_rotary_emb
apply_rotary_emb(q)
"""

LONG_ATTENTION = """
from flash_attn import flash_attn_func
q = torch.randn(1, 1 << 16, 8, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
flash_attn_func(q, q, q, causal=True).sum().backward()
"""

XFORMERS = """
import xformers.ops as ops
q, bias = (torch.randn(each, device="cuda", requires_grad=True) for each in ((2, 8, 4, 16), (2, 4, 8, 8)))
heads_first = [q.transpose(1, 2)] * 3
cases = (ops.LowerTriangularMask(), {"is_causal": True}, [q]), (bias, {"attn_mask": bias}, [q, bias])
for given, options, inputs in cases:
    got = ops.memory_efficient_attention(q, q, q, given)
    wanted = nn.functional.scaled_dot_product_attention(*heads_first, **options).transpose(1, 2)
    got, wanted = ([each, *torch.autograd.grad(each.square().sum(), inputs)] for each in (got, wanted))
    torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)
"""

QLORA = """
import sys, bitsandbytes, peft, transformers
quantization = transformers.BitsAndBytesConfig(**{sys.argv[1]: True})
model = transformers.AutoModelForCausalLM.from_pretrained(
    "model", dtype=torch.bfloat16, quantization_config=quantization, attn_implementation="flash_attention_2")
model = peft.prepare_model_for_kbit_training(model)
model = peft.get_peft_model(model, peft.LoraConfig(r=256, target_modules="all-linear")).train()
optimizer = getattr(bitsandbytes.optim, sys.argv[2])([each for each in model.parameters() if each.requires_grad])
ids = torch.arange(64, device="cuda").view(2, 32)
losses = []
for _ in range(3):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=ids, labels=ids).loss
    loss.backward(); optimizer.step(); optimizer.zero_grad(); losses.append(loss.item())
assert "--learns" not in sys.argv or losses[0] > losses[1] > losses[2]
"""
SAVES_A_MODEL = """
import transformers
config = transformers.LlamaConfig(
    hidden_size=512, intermediate_size=1024, num_hidden_layers=2, num_attention_heads=4, vocab_size=100)
transformers.LlamaForCausalLM(config).save_pretrained("model")
"""


def test_flash_attention_gives_the_right_values(simulate):
    report = json.loads(simulate(ATTENTION, "--json", status=3).stdout)
    assert report["cannot_simulate"] == "flash-attn's flash_attn.layers.rotary.apply_rotary_emb"
    assert [each["id"] for each in report["caught_faults"]] == ["flash-attention"]
    assert "flash-attn isn't installed" in report["notes"][0]


def test_flash_attention_holds_no_scores(simulate):
    peak = json.loads(simulate(LONG_ATTENTION, "--json", "--shapes-only").stdout)["peak_bytes"]["cuda:0"]
    assert 5 <= peak / (64 << 20) <= 9  # the input, the output, three gradients and their buffer. Scores would be 1,024


@pytest.mark.slow
def test_flash_attention_needs_ampere(simulate):
    refused = simulate(LONG_ATTENTION, "--shapes-only", "--gpu=T4", status=1)
    assert "only supports Ampere GPUs or newer" in refused.stderr


@pytest.fixture(scope="module")
def simulate_with_kernels(accelenv, python, libraries, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "--no-compile"]
    packages = "bitsandbytes==0.51.0", "peft==0.22.0", "xformers==0.0.35"
    subprocess.run([*pip, "--target", folder / "site-packages", *packages], check=True)
    variables = {"PYTHONPATH": f"{libraries['PYTHONPATH']}:{folder / 'site-packages'}"}

    def run(source, *options, arguments=(), status=0):
        (folder / "train.py").write_text(f"import torch; from torch import nn\n{source}")
        command = "simulate", "--python", python, "--json", *options, "train.py", *arguments
        return json.loads(accelenv(*command, variables=variables, cwd=folder, status=status).stdout)

    run(SAVES_A_MODEL)
    return run


@pytest.mark.slow
def test_xformers_runs_only_without_values(simulate_with_kernels):
    run = simulate_with_kernels
    assert "a GPU kernel of xformers" in run(XFORMERS, status=3)["cannot_simulate"]
    assert run(XFORMERS, "--shapes-only")["limits"] == []  # its small tensors have the right values


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("load_in_4bit", "PagedAdamW8bit"), ("load_in_8bit", "AdamW8bit")])
def test_qlora_learns_and_takes_the_same_memory_without_values(simulate_with_kernels, arguments):
    run = simulate_with_kernels
    real = run(QLORA, arguments=[*arguments, "--learns"])
    assert real["verdict"] == "clean"
    most = real["memory"]["peaks"][0]["most"]
    # Two states of a byte each, beside gradients of four bytes.
    share = 0 if "Paged" in arguments[1] else 0.5
    assert most["optimizer_state"] / most["gradients"] == pytest.approx(share, abs=0.02)
    assert run(QLORA, "--shapes-only", arguments=arguments)["peak_bytes"] == pytest.approx(real["peak_bytes"], rel=0.01)


@pytest.mark.slow
def test_installed_flash_attention_keeps_its_own_python(simulate, tmp_path):
    (tmp_path / "flash_attn").mkdir()
    (tmp_path / "flash_attn/__init__.py").write_text("from .flash_attn_interface import flash_attn_func; own = True")
    (tmp_path / "flash_attn/flash_attn_interface.py").write_text("import flash_attn_2_cuda\ndef flash_attn_func(): ...")
    source = LONG_ATTENTION + "import flash_attn, flash_attn_2_cuda; assert flash_attn.own; flash_attn_2_cuda.fwd(q)"
    report = json.loads(simulate(source, "--json", "--shapes-only", status=3).stdout)
    assert (report["cannot_simulate"], report["notes"]) == ("flash-attn's flash_attn_2_cuda.fwd", [])
