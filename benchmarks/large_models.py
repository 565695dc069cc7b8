"""Measures the RAM and time of `simulate --shapes-only`, beside those of importing the program's libraries.

Usage: large_models.py PYTHON, where PYTHON has torch, torchvision, transformers, peft and diffusers.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LLAMA = "import torch; from transformers import LlamaConfig, LlamaForCausalLM"
SEVENTY = (
    "hidden_size=8192, intermediate_size=28672, num_hidden_layers=80, num_attention_heads=64, num_key_value_heads=8"
)
TEXT_LOSS = "tokens = torch.randint(32000, (1, 2048)).cuda(); loss = lambda: model(tokens, labels=tokens).loss"
TRAINING = """
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
for _ in range(2):
    loss().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
# The first line of each program imports its libraries.
PROGRAMS = {
    "Llama 7B, AdamW": f"{LLAMA}\nmodel = LlamaForCausalLM(LlamaConfig()).bfloat16().cuda()\n{TEXT_LOSS}",
    "Llama 70B, LoRA, checkpointing": f"""{LLAMA}; import peft
model = LlamaForCausalLM(LlamaConfig({SEVENTY}, use_cache=False)).bfloat16().cuda()
model.gradient_checkpointing_enable({{"use_reentrant": False}})
model = peft.get_peft_model(model, peft.LoraConfig(r=16)).train()
{TEXT_LOSS}""",
    "ResNet-50, batch 256": """import torch, torchvision
model = torchvision.models.resnet50().cuda()
loss = lambda: model(torch.randn(256, 3, 224, 224).cuda()).mean()""",
    "UNet of Stable Diffusion 1.5": """import torch; from diffusers import UNet2DConditionModel
model = UNet2DConditionModel(cross_attention_dim=768).cuda()
loss = lambda: model(torch.randn(1, 4, 64, 64).cuda(), 1, torch.randn(1, 77, 768).cuda()).sample.mean()""",
    "Llama 70B, FSDP on 8 GPUs": f"""{LLAMA}; from torch.distributed.fsdp import fully_shard
torch.distributed.init_process_group("nccl")
model = LlamaForCausalLM(LlamaConfig({SEVENTY}, use_cache=False)).bfloat16()
for part in (*model.model.layers, model):
    fully_shard(part)
{TEXT_LOSS}""",
}


def measured(*command):
    """The seconds that the command took, and the GB of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


python = sys.argv[1]
print("| Program | Peak on the GPU | RAM | Time | Times the imports |\n| --- | --- | --- | --- | --- |")
with tempfile.TemporaryDirectory() as folder:
    script, report = Path(folder, "train.py"), Path(folder, "report.json")
    simulate = sys.executable, "-m", "accelenv", "simulate", "--python", python, "--shapes-only", "--report", report
    for name, source in PROGRAMS.items():
        script.write_text(source + TRAINING)
        imports, _ = measured(python, "-c", source.partition("\n")[0])
        seconds, ram = measured(*simulate, *(["torchrun", "--nproc-per-node=8"] if "FSDP" in name else []), script)
        peak = json.loads(report.read_text())["peak_bytes"]["cuda:0"] / 2**30
        print(f"| {name} | {peak:.1f} GiB | {ram:.2f} GB | {seconds:.0f} s | {seconds / imports:.1f} |", flush=True)
