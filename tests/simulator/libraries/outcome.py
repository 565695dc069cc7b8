"""What every program here shares: its device, the layer that it forgets on request, and its last line."""

import json
import sys

import torch

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
torch.manual_seed(0)


def forget(layer):
    """With --forget, no move reaches this layer, as if it sat in a plain list."""
    if "--forget" in sys.argv:
        layer._apply = lambda *arguments, **options: layer


def report(weights, values):
    devices = sorted({weight.device.type for weight in weights})
    print(json.dumps({"devices": devices, "values": [float(value) for value in values]}))
