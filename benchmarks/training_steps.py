"""Runs inside a target, with or without the simulator, and prints the seconds of one step as JSON."""

import json
import resource
import statistics
import sys
import time

import torch
import torchvision
from torch import nn

device = torch.accelerator.current_accelerator(check_available=True) or "cpu"


def stepper(model, inputs):
    model, optimizer = model.to(device), torch.optim.Adam(model.parameters())
    labels = torch.arange(len(inputs)) % 10

    def step():
        started = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
        optimizer.step()
        return time.perf_counter() - started

    return step


def highest_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


mlp = stepper(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10)), torch.randn(16, 16))
times = [mlp() for _ in range(1000)]
before = highest_memory()
for _ in range(9000):
    mlp()
growth = highest_memory() - before
resnet = stepper(torchvision.models.resnet18(num_classes=10), torch.randn(16, 3, 112, 112))
print(
    json.dumps(
        {"mlp": statistics.median(times), "resnet": statistics.median(resnet() for _ in range(12)), "growth": growth}
    )
)
