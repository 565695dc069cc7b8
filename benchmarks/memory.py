"""Sets the simulator's memory beside that of real GPUs, measured and published. Exits 1 if any of ours is higher.

Arguments choose cases, by their names in gpu_peaks/published.py.
"""

import subprocess
import sys
from pathlib import Path

from gpu_peaks.measured import ON_AN_H100
from gpu_peaks.published import FIGURES, MIB

ACCELENV = [sys.executable, "-m", "accelenv"]
PROGRAMS = Path(__file__).with_name("gpu_peaks") / "programs.py"


def simulated_bytes(python, name):
    command = [*ACCELENV, "simulate", "--python", python, PROGRAMS, name]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{finished.stderr}\n{name} ended with status {finished.returncode}.")
    return int(finished.stdout)


names = sys.argv[1:] or list(FIGURES)
if unknown := [name for name in names if name not in FIGURES]:
    sys.exit(f"There is no case {', '.join(unknown)}. Choose from: {', '.join(FIGURES)}.")
python = Path(subprocess.check_output([*ACCELENV, "install", "cpu"], text=True).strip(), "bin/python")

print("| Program | Simulated, MiB | On an H100, MiB | Ratio | Published, MiB | Ratio | Published for |")
print("| --- | ---: | ---: | ---: | ---: | ---: | --- |")
too_high = []
for name in names:
    figure, measured, ours = FIGURES[name], ON_AN_H100[name], simulated_bytes(python, name)
    statistic = "" if figure.statistic == "max_memory_allocated" else f" (`{figure.statistic}`)"
    print(
        f"| {figure.title}{statistic} | {ours / MIB:,.2f} | {measured / MIB:,.2f} | {ours / measured:.2f} "
        f"| [{figure.size / MIB:,.2f}]({figure.address}) | {ours / figure.size:.2f} | {figure.measured_on} |",
        flush=True,
    )
    if ours > (real := min(measured, figure.size)):
        too_high.append(f"{name}, by {ours - real:,.0f} bytes")
if too_high:
    sys.exit(f"Above the real GPU's figure: {'; '.join(too_high)}.")
