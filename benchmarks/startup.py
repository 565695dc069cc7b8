"""Times `accelenv run -- true` in this checkout beside another git revision, in one run on this machine.

Both sides use this Python and warm bytecode. They take turns, so a busy machine slows both alike.
"""

from __future__ import annotations

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "581313c"
WARM_UP_ROUNDS = 3  # they install the target if it is missing, and write the bytecode
PROJECT = ROOT / "tests/release/80b6587/project"  # one that both sides can read


class Milliseconds(NamedTuple):
    wall: float
    cpu: float  # other work on the machine disturbs this far less


def run_command(checkout: Path, target: str) -> list[str]:
    """What the `accelenv` script does, with the code of this checkout ahead of any that is installed."""
    source = str(checkout / "src")
    code = f"import os, sys; sys.path.insert(0, {source!r}); os.environ['PYTHONPATH'] = {source!r}"  # for its helpers
    code += "; from accelenv.__main__ import main; main()"
    return [sys.executable, "-c", code, "run", target, "--", "true"]


def export(revision: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "-C", ROOT, "archive", revision], stdout=subprocess.PIPE)
    if archive.returncode != 0:
        sys.exit(f"Git can't export {revision}. Name another revision, or run `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    if not (folder / "src/accelenv/__main__.py").exists():
        sys.exit(f"{revision} has no accelenv to time.")
    return folder


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str], folder: Path) -> Milliseconds:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started, cpu_before = time.perf_counter(), cpu_seconds_of_children()
    finished = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    elapsed = time.perf_counter() - started
    if finished.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{finished.stderr}")
    return Milliseconds(elapsed * 1000, (cpu_seconds_of_children() - cpu_before) * 1000)


def take_turns(commands: dict[str, list[str]], rounds: int, folder: Path) -> dict[str, list[Milliseconds]]:
    times: dict[str, list[Milliseconds]] = {name: [] for name in commands}
    order = list(commands)
    for _ in range(rounds):
        for name in order:
            times[name].append(measure(commands[name], folder))
        order.reverse()  # so that no side always follows the same one
    return times


def remove_environment_of(project: Path) -> None:
    accelenv = [sys.executable, "-m", "accelenv"]
    prefix = subprocess.check_output([*accelenv, "install", "--quiet", "cpu"], cwd=project, text=True).strip()
    subprocess.run([*accelenv, "envs", "remove", "--quiet", Path(prefix).name], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", nargs="?", default=RELEASE, help=f"the revision to compare with ({RELEASE})")
    parser.add_argument("--rounds", type=int, default=100, help="how often each side is timed (100)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    print("The first time, this installs the targets.", file=sys.stderr)
    print(f"Medians of {options.rounds} rounds, Python {sys.version.split()[0]}, load {os.getloadavg()[0]:.1f}\n")
    print(f"| Command | This checkout | {options.revision} | Ratio | Ratio of CPU times | Python alone |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        other = export(options.revision, scratch / "other")
        project = shutil.copytree(PROJECT, scratch / "project")
        cases = [
            ("`run cpu`", "cpu", scratch),
            ("`run`, which chooses the target", "auto", scratch),
            ("`run cpu` in a project", "cpu", project),
        ]
        for title, target, folder in cases:
            commands = {
                "ours": run_command(ROOT, target),
                "theirs": run_command(other, target),
                "python": [sys.executable, "-c", "pass"],
            }
            take_turns(commands, WARM_UP_ROUNDS, folder)
            times = take_turns(commands, options.rounds, folder).values()
            ours, theirs, python = (Milliseconds(*map(statistics.median, zip(*runs, strict=True))) for runs in times)
            print(
                f"| {title} | {ours.wall:.1f} ms | {theirs.wall:.1f} ms | {ours.wall / theirs.wall:.2f} "
                f"| {ours.cpu / theirs.cpu:.2f} | {python.wall:.1f} ms |",
                flush=True,
            )
        remove_environment_of(project)


if __name__ == "__main__":
    main()
