"""A small network for a table of numbers."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, help="of .csv files: a header, then numbers with the class last")
parser.add_argument("--batch", type=int, default=64)
parser.add_argument("--epochs", type=int, default=5)
options = parser.parse_args()
torch.manual_seed(0)
device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
numbers = np.random.default_rng(0)

if options.folder:
    paths = sorted(options.folder.glob("*.csv")) or parser.error(f"{options.folder} has no .csv files")
    try:
        table = np.concatenate(
            [np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2, encoding="utf-8-sig") for path in paths]
        )
    except ValueError as error:
        parser.error(f"{options.folder} must hold only numbers, with commas between them: {error}")
else:
    table = numbers.normal(50, 10, size=(4000, 10))
    table[:, -1] = table[:, 0] + table[:, 1] > 100
numbers.shuffle(table)
classes, labels = np.unique(table[:, -1], return_inverse=True)
features = (table[:, :-1] - table[:, :-1].mean(0)) / (table[:, :-1].std(0) + 1e-9)

# NumPy's float64 is cast here, on the CPU: Apple's GPUs and most of Intel's don't have it.
features, labels, held_out = torch.from_numpy(features).float(), torch.from_numpy(labels), len(table) // 5
loader = DataLoader(TensorDataset(features[held_out:], labels[held_out:]), options.batch, shuffle=True)
model = nn.Sequential(nn.Linear(features.shape[1], 64), nn.ReLU(), nn.Linear(64, len(classes))).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(options.epochs):
    for inputs, targets in loader:
        inputs, targets = inputs.to(device), targets.to(device)  # a loader moves nothing by itself
        loss = nn.functional.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.3f}")

with torch.no_grad():
    scores = model(features[:held_out].to(device))
print(f"accuracy {(scores.argmax(1).cpu() == labels[:held_out]).float().mean():.2f} on {scores.device}")
