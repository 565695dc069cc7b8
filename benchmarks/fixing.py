"""Times a round of `fix` that adds one small package, beside `add` and the command itself. See docs/benchmarks.md."""

from __future__ import annotations

import argparse
import shutil
import statistics
import sys
from pathlib import Path

from timing import Seconds, median, timed

from accelenv.project.workspace import Workspace

SMALL = ("einops", "tabulate", "humanize", "termcolor", "toolz")  # pure Python, and they need nothing else
GOAL = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["numpy", "tqdm"], help="the projects' own")
    packages = parser.parse_args().packages
    program = shutil.which("accelenv", path=Path(sys.executable).parent) or "accelenv"
    with Workspace.of_this_process().home.scratch("bench") as scratch:
        variables = {"ACCELENV_HOME": str(scratch / "home")}

        def accelenv(project: str, *arguments: str) -> Seconds:
            return timed([program, *arguments], variables, scratch / project)

        for project in ("warming", "by-hand", "fixed"):
            (scratch / project).mkdir()
            (scratch / project / "requirements.txt").write_text("\n".join(packages))
            accelenv(project, "init", "--target=cpu", "--frameworks=none")
            accelenv(project, "install")
        by_hand, fixed = [], []
        for package in SMALL:
            command = "--", "python", "-c", f"import {package}"
            accelenv("warming", "fix", *command)  # so that neither pays for the download
            both = accelenv("by-hand", "add", package), accelenv("by-hand", "run", *command)
            by_hand.append(Seconds(*map(sum, zip(*both, strict=True))))
            fixed.append(accelenv("fixed", "fix", *command))
    print("| Seconds | `fix`, with its failing first run | `add` and `run` | Ratio |\n| --- | --- | --- | --- |")
    ratios = []
    for at, title in enumerate(("Wall clock", "CPU")):
        ratios.append(statistics.median(ours[at] / theirs[at] for ours, theirs in zip(fixed, by_hand, strict=True)))
        print(f"| {title} | {median(fixed)[at]:.2f} | {median(by_hand)[at]:.2f} | {ratios[-1]:.2f} |")
    if ratios[0] > GOAL:
        sys.exit(f"The goal is a ratio of at most {GOAL}.")


if __name__ == "__main__":
    main()
