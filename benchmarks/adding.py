"""Times `accelenv add` for three targets, and the space that its environment takes. See docs/benchmarks.md."""

import shutil
import statistics
import sys
import tempfile

from timing import seconds

from accelenv.project.workspace import Workspace

ACCELENV = [sys.executable, "-m", "accelenv"]

with tempfile.TemporaryDirectory() as project:
    inside = ["sh", "-c", 'cd "$0" && exec "$@"', project, *ACCELENV]
    seconds([*inside, "init", "--target=cpu", "--target=cuda", "--target=mps"])
    seconds([*inside, "install", "cpu"])
    times = []
    for _ in range(4):  # the first warms the cache
        times.append(seconds([*inside, "add", "einops"]))
        seconds([*inside, "remove", "einops"])
    seconds([*inside, "add", "einops"])
    free = shutil.disk_usage(Workspace.of_this_process().home.root).free
    installing = seconds([*inside, "install", "cpu"])
    taken = free - shutil.disk_usage(Workspace.of_this_process().home.root).free
print("| Measure | accelenv | Goal |\n| --- | --- | --- |")
print(f"| `add einops` for `cpu`, `cuda` and `mps` | {statistics.median(times[1:]):.1f} s | 10 s |")
print(f"| Installing `cpu` with it | {installing:.1f} s, {taken / 1e6:.0f} MB | no gigabytes |")
