"""Sets the simulator's lower bound and estimate beside the memory of real GPUs, measured and published.

It exits 1 if a lower bound is above a small program's real figure, or the estimate is further from the H100's than
allowed. Arguments choose cases, by their names in gpu_peaks/published.py and gpu_peaks/published_large.py.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from gpu_peaks.measured import ON_AN_H100
from gpu_peaks.published import FIGURES, MIB
from gpu_peaks.published_large import GIB, LARGE_FIGURES

ACCELENV = [sys.executable, "-m", "accelenv"]
FOLDER = Path(__file__).with_name("gpu_peaks")
MOST_MEDIAN_ERROR, MOST_ERROR = 0.05, 0.15


def simulated(python, program, name, *options):
    command = [*ACCELENV, "simulate", "--python", python, "--json", *options, FOLDER / program, name]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{finished.stderr}\n{name} ended with status {finished.returncode}.")
    printed = [int(line) for line in finished.stderr.splitlines() if line.isdigit()]
    return printed, json.loads(finished.stdout)


def tell(errors):
    if errors:
        print(f"\nThe estimate's median error is {statistics.median(errors):.1%}, and its worst {max(errors):.1%}.\n")


def compare_small(python, names):
    print("| Program | H100, MiB | Lower bound | Estimate | Published, MiB | Lower bound | Published for |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | --- |")
    problems, errors = [], []
    for name in names:
        figure, measured = FIGURES[name], ON_AN_H100[name]
        (bound,), report = simulated(python, "programs.py", name, "--gpu=H100")
        estimate = ""
        if figure.statistic != "memory_allocated":  # that is no peak
            ratio = report["estimate"]["allocated_bytes"] / measured
            errors.append(abs(ratio - 1))
            estimate = f"{ratio:.3f}"
        statistic = "" if figure.statistic == "max_memory_allocated" else f" (`{figure.statistic}`)"
        print(
            f"| {figure.title}{statistic} | {measured / MIB:,.2f} | {bound / measured:.2f} | {estimate} "
            f"| [{figure.size / MIB:,.2f}]({figure.address}) | {bound / figure.size:.2f} | {figure.measured_on} |",
            flush=True,
        )
        if bound > (real := min(measured, figure.size)):
            problems.append(f"The lower bound of {name} is {bound - real:,.0f} bytes above the real GPU's figure.")
    tell(errors)
    if errors and (statistics.median(errors) > MOST_MEDIAN_ERROR or max(errors) > MOST_ERROR):
        problems.append(f"The median error may be {MOST_MEDIAN_ERROR:.0%}, and the worst {MOST_ERROR:.0%}.")
    return problems


def compare_large(python, names):
    print("| Program | Card | Memory | Published, GiB | Estimate, GiB | Error |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    errors = []
    for name in names:
        figure = LARGE_FIGURES[name]
        _, report = simulated(python, "large_programs.py", name, "--shapes-only", f"--gpu={figure.card}")
        ours = report["estimate"][figure.statistic]
        errors.append(abs(error := ours / figure.size - 1))
        print(
            f"| {figure.title} | {figure.card} | {figure.statistic.removesuffix('_bytes')} | {figure.size / GIB:.2f} "
            f"| {ours / GIB:.2f} | {error:+.1%} |",
            flush=True,
        )
    tell(errors)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*")
parser.add_argument("--python", help="Use this Python. With transformers and peft in it, PEFT's cases run too.")
options = parser.parse_args()
known = [*FIGURES, *LARGE_FIGURES]
if unknown := [name for name in options.names if name not in known]:
    sys.exit(f"There is no case {', '.join(unknown)}. Choose from: {', '.join(known)}.")
python = options.python or Path(subprocess.check_output([*ACCELENV, "install", "cpu"], text=True).strip(), "bin/python")
has_peft = subprocess.run([python, "-c", "import peft"], capture_output=True).returncode == 0
names = options.names or [name for name in known if has_peft or not name.startswith("peft")]
if not (has_peft or options.names):
    print("PEFT's cases are left out. To run them, give --python one with transformers and peft.", file=sys.stderr)

small, large = ([name for name in names if name in figures] for figures in (FIGURES, LARGE_FIGURES))
problems = compare_small(python, small) if small else []
if large:
    compare_large(python, large)
if problems:
    sys.exit("\n".join(problems))
