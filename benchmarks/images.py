"""Times a project's image: cold, after `add einops`, and after a change of code. See docs/benchmarks.md.

`images.py [REQUIREMENT]...` names the project's packages. It builds with no cache, so give it the test bed's engine.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import timed

ACCELENV = [sys.executable, "-m", "accelenv"]
IMAGE = "localhost/accelenv:benchmark"
BUILD = [*ACCELENV, "build", "cpu", "--with-code", "--tag", IMAGE]
EINOPS = ("0.7.0", "0.8.0", "0.8.1")  # another each time, or the build's cache would have the layer


def docker(*arguments: str) -> str:
    return subprocess.run(["docker", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def layers() -> dict[str, int]:
    """The image's layers by digest, with their sizes. Docker lists sizes by step, and some steps make no layer."""
    digests = json.loads(docker("image", "inspect", IMAGE))[0]["RootFS"]["Layers"]
    history = docker("history", "--human=false", "--no-trunc", "--format={{.Size}} {{.CreatedBy}}", IMAGE)
    steps = [line.partition(" ")[::2] for line in reversed(history.splitlines())]
    sizes = [int(size) for size, step in steps if int(size) or step.startswith(("RUN", "COPY", "WORKDIR"))]
    return dict(zip(digests, sizes, strict=True))


def build(project: Path, before: dict[str, int], *flags: str) -> tuple[float, int]:
    """The seconds that it takes, and the bytes of its new layers."""
    seconds = timed([*BUILD, *flags], folder=project).wall
    return seconds, sum(size for digest, size in layers().items() if digest not in before)


def main(requirements: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "train.py").write_text("import einops\n")
        (project / "pyproject.toml").write_text(
            f'[project]\nname = "timed"\nversion = "1"\ndependencies = {json.dumps(requirements)}\n'
        )
        timed([*ACCELENV, "init", "--target=cpu"], folder=project)
        cold = build(project, {}, "--no-cache")
        adds, edits = [], []
        for version in EINOPS:
            timed([*ACCELENV, "add", f"einops=={version}"], folder=project)
            adds.append(build(project, layers()))
            (project / "train.py").write_text(f"import einops\nprint(einops.__version__ == {version!r})\n")
            edits.append(build(project, layers()))
            if docker("run", "--rm", "--network=none", IMAGE, "python", "train.py") != "True\n":
                sys.exit("The image doesn't run the latest code.")
    print("| Build | Time | Of a cold build | New layers |\n| --- | --- | --- | --- |")
    for name, results in {"Cold": [cold], "After `add einops`": adds, "After a change of code": edits}.items():
        seconds, size = map(statistics.median, zip(*results, strict=True))
        print(f"| {name} | {seconds:.1f} s | {seconds / cold[0]:.1%} | {size / 1e6:,.1f} MB |")
    print(f"\n{os.cpu_count()} cores, with a load of {os.getloadavg()[1]:.1f} over the last five minutes.")


if __name__ == "__main__":
    main(sys.argv[1:] or ["torch", "transformers"])
