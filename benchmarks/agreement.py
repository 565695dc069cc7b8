"""Compares the simulator with what a real H100 made of the same calls. Exits 1 if fewer agree than before.

The recordings in gpu_outcomes/ were made there by `outcomes.py FILE operators` and `outcomes.py FILE layers`.
The samples differ between releases, so this installs the torch that was recorded.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

FOLDER = Path(__file__).with_name("gpu_outcomes")
RECORDED_WITH = ["torch==2.11.0", "numpy==2.5.2", "scipy", "expecttest"]
FEWEST_AGREEING = {"operators": 52_295, "layers": 7_877}
AGREES, NOT_SIMULATED = "Agrees", "Not simulated"
DISAGREEMENTS = MISSED, FALSE_ALARM, OTHER_RESULT = "Missed refusal", "False alarm", "Other dtype or place"


def verdict(real, simulated):
    if simulated is None or "CannotSimulate" in simulated:
        return NOT_SIMULATED
    if real.startswith("!"):
        return AGREES if simulated.startswith("!") else MISSED
    return FALSE_ALARM if simulated.startswith("!") else AGREES if simulated == real else OTHER_RESULT


def new_python(folder):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    target = subprocess.check_output([sys.executable, "-m", "accelenv", "install", "cpu"], text=True).strip()
    subprocess.run([*uv, "venv", "--python", f"{target}/bin/python", folder], check=True)
    subprocess.run([*uv, "pip", "install", "--no-cache", "--python", folder, *RECORDED_WITH], check=True)
    return folder


def simulated_outcomes(python, kind, file):
    simulate = [sys.executable, "-m", "accelenv", "simulate", "--gpu=H100", "--python", python]
    processes = str(min(os.cpu_count(), 8))
    finished = subprocess.run(
        [*simulate, FOLDER / "outcomes.py", file, kind, processes], capture_output=True, text=True
    )
    if not file.exists():
        sys.exit(finished.stderr)
    return json.loads(file.read_text())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--python", help=f"Use this Python, which has {', '.join(RECORDED_WITH)}, and install nothing.")
parser.add_argument("--list", action="store_true", help="Also print each disagreement, on stderr.")
options = parser.parse_args()

columns = [AGREES, *DISAGREEMENTS, NOT_SIMULATED]
print(f"| Samples | Calls | Refused by the GPU | {' | '.join(columns)} |\n| --- |{' ---: |' * (len(columns) + 2)}")
worse = []
with tempfile.TemporaryDirectory() as scratch:
    python = options.python or new_python(Path(scratch, "venv"))
    for kind, fewest in FEWEST_AGREEING.items():
        recorded = json.loads(gzip.decompress((FOLDER / f"h100-{kind}.json.gz").read_bytes()))
        ours, counts, refused = simulated_outcomes(python, kind, Path(scratch, kind)), Counter(), 0
        for name, cases in recorded.items():
            for case, real in cases.items():
                simulated = ours.get(name, {}).get(case)
                counts[found := verdict(real, simulated)] += 1
                refused += real.startswith("!")
                if options.list and found in DISAGREEMENTS:
                    print(f"{found}: {name}, {case}\n  GPU:       {real}\n  simulator: {simulated}", file=sys.stderr)
        figures = [counts.total(), refused, *(counts[each] for each in columns)]
        print(f"| {kind.capitalize()} | {' | '.join(f'{each:,}' for each in figures)} |", flush=True)
        if counts[AGREES] < fewest:
            worse.append(f"{counts[AGREES]:,} for the {kind}, instead of {fewest:,}")
if worse:
    sys.exit(f"Fewer calls agree than before: {'; '.join(worse)}.")
