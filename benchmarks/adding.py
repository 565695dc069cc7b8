"""Times everyday changes to a torch project beside uv, and the disk that they take. See docs/benchmarks.md."""

from __future__ import annotations

import argparse
import shutil
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import tomli_w
from timing import Command, timed
from uv import find_uv_bin

from accelenv.base.disk_usage import DiskUsage
from accelenv.network.sources import Sources
from accelenv.project.workspace import Workspace

# Each round adds a package that neither tool has seen. All are pure Python, under 100 kB, and need nothing else.
SMALL = ("einops", "tabulate", "humanize")
FILES = ("pyproject.toml", "accelenv.lock", "uv.lock")


class Tool(NamedTuple):
    name: str
    folder: Path  # holds its projects, environments and caches
    program: Command
    setting_up: Command
    python: Command  # what starts the project's Python, after `program`
    variables: dict[str, str]

    def seconds(self, project: str, *arguments: str | Path) -> float:
        return timed([*self.program, *arguments], self.variables, self.folder / project).wall

    def imports(self, project: str, modules: str) -> float:
        return self.seconds(project, *self.python, "-c", f"import {modules}")

    def megabytes(self) -> float:
        return DiskUsage().taken_by([self.folder]).bytes / 1e6

    def new_project(self, name: str, packages: list[str]) -> float:
        table = {"name": name, "version": "0", "requires-python": "==3.12.*", "dependencies": packages}
        (self.folder / name).mkdir(parents=True)
        (self.folder / name / "pyproject.toml").write_text(tomli_w.dumps({"project": table}))
        return self.seconds(name, *self.setting_up)


def one_round(tool: Tool, package: str, packages: list[str]) -> dict[str, float]:
    first, found = tool.folder / "first", {}
    previous = {path: path.read_bytes() for name in FILES if (path := first / name).exists()}
    before = tool.megabytes()
    found["`add`, s"] = tool.seconds("first", "add", package)
    found["`add` and its first import, s"] = found["`add`, s"] + tool.imports("first", package)
    found["The same, MB"] = tool.megabytes() - before
    found["`add`, and importing it with torch, s"] = found["`add` and its first import, s"] + tool.imports(
        "first", f"torch, {package}"
    )
    for path, content in previous.items():
        path.write_bytes(content)
    found["`run` after going back to the previous lock, s"] = tool.seconds("first", *tool.python[:-1], "true")
    found["`run` as usual, s"] = statistics.median(tool.seconds("first", *tool.python[:-1], "true") for _ in range(5))

    before, locking = tool.megabytes(), tool.new_project(f"with-{package}", [*packages, package])
    found["A second project: installing, s"] = tool.seconds(f"with-{package}", *tool.python[:-1], "true")
    found["Locking, installing and importing torch, s"] = (
        locking + found["A second project: installing, s"] + tool.imports(f"with-{package}", "torch")
    )
    found["All of that, MB"] = tool.megabytes() - before
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["torch==2.10.0", "numpy", "tqdm"], help="the projects' own")
    packages = parser.parse_args().packages
    workspace = Workspace.of_this_process()
    sources = Sources.from_settings(workspace.environ)
    with workspace.home.scratch("bench") as scratch:
        # The cuda target has the very torch that uv gets from the index. It needs no GPU here.
        program = shutil.which("accelenv", path=Path(sys.executable).parent) or "accelenv"
        variables = {"ACCELENV_HOME": str(scratch / "accelenv/home"), "ACCELENV_DEVICE": "cpu"}
        ours = Tool(
            "accelenv", scratch / "accelenv", [program], ["init", "--target=cuda"], ["run", "--", "python"], variables
        )
        ours.new_project("first", packages)
        ours.imports("first", "torch")
        variables = sources.wheel_network.variables(scratch) | {
            "UV_CACHE_DIR": str(scratch / "uv/cache"),
            "UV_PYTHON": str(next(scratch.glob("accelenv/home/bases/*/bin/python"))),
            "UV_DEFAULT_INDEX": sources.wheels.public.url,
        }
        theirs = Tool("uv", scratch / "uv", [find_uv_bin()], ["lock"], ["run", "python"], variables)
        theirs.new_project("first", packages)
        theirs.imports("first", "torch")
        rounds = [[one_round(tool, package, packages) for tool in (ours, theirs)] for package in SMALL]
    print("| Measure | accelenv | uv | Ratio |\n| --- | --- | --- | --- |")
    for title in rounds[0][0]:
        own, peers = (statistics.median(each[index][title] for each in rounds) for index in (0, 1))
        print(f"| {title} | {own:.3g} | {peers:.3g} | {own / peers:.2f} |")


if __name__ == "__main__":
    main()
