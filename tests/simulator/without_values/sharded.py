"""Trains one model in each parallel style, and prints the first rank's peaks. The argument is the model's width."""

import gc
import json
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH, DEVICE = int(sys.argv[1]), int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(DEVICE)
dist.init_process_group("nccl")


def ddp(model):
    return nn.parallel.DistributedDataParallel(model.cuda(), device_ids=[DEVICE])


def fsdp1(model):
    return FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({nn.Sequential}), device_id=DEVICE)


def fsdp2(model):
    for part in (*model, model):
        fully_shard(part)
    return model


def tensor_parallel(model):
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    for block in model:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return model


def peak_of(wrap):
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)) for _ in range(4))
    model = wrap(nn.Sequential(*blocks))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.randn(64, WIDTH, device="cuda")).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.cuda.max_memory_allocated()


peaks = {}
for style in (ddp, fsdp1, fsdp2, tensor_parallel):
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    peaks[style.__name__] = peak_of(style)
if dist.get_rank() == 0:
    print(json.dumps(peaks), file=sys.stderr)
dist.destroy_process_group()
