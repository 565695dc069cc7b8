"""Times accelenv beside other tools, on this machine and in one run. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from typing import NamedTuple

import contenders
from contenders import Contender
from timing import Seconds, median, timed

from accelenv.base.processes import usable_cores
from accelenv.commands.choosing import lock_for_this_machine
from accelenv.locking.frameworks import without_jupyter
from accelenv.network.sources import Sources
from accelenv.project.workspace import Workspace

STARTS = 100  # of `run`


class Round(NamedTuple):
    install: Seconds
    until_imported: Seconds
    run: Seconds = Seconds(0, 0)


TITLES = ("Cold install", "Time to the first import", "`run` of `true`")


def one_round(tool: Contender) -> Round:
    shutil.rmtree(tool.folder, ignore_errors=True)
    tool.folder.mkdir()
    for path in tool.inputs:
        shutil.copy(path, tool.folder)
    os.sync()  # so that no tool pays for another's writes
    install = timed(tool.install, tool.variables, tool.folder)
    first_import = timed(
        [*tool.run, "python", "-c", f"import {', '.join(tool.frameworks)}"], tool.variables, tool.folder
    )
    return Round(install, Seconds(install.wall + first_import.wall, install.cpu + first_import.cpu))


def starts(tools: list[Contender]) -> list[Seconds]:
    """The tools take turns at each start, because a machine's speed drifts by more than they differ."""
    os.sync()
    true = str(shutil.which("true"))
    turns = [[timed([*tool.run, true], tool.variables, tool.folder) for tool in tools] for _ in range(STARTS)]
    return [median(times) for times in zip(*turns, strict=True)]


def print_table(rounds: dict[str, list[Round]], clock: str) -> None:
    """Each peer's time is followed by accelenv's ratio to it."""
    print(f"\n| Measure, {clock} time | {' | '.join(rounds)} |\n|{' --- |' * (len(rounds) + 1)}")
    for index, title in enumerate(TITLES):
        ours, *peers = (getattr(median(each[index] for each in results), clock) for results in rounds.values())
        cells = [f"{ours:.3g} s", *(f"{theirs:.3g} s (ratio {ours / theirs:.2f})" for theirs in peers)]
        print(f"| {title} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="cold installs by each tool (default 3)")
    parser.add_argument("--peers", nargs="+", choices=contenders.PEERS, default=["pixi", "uv"], help="default: pixi uv")
    parser.add_argument("--no-suite", action="store_true", help="don't time `accelenv test cpu --native`")
    options = parser.parse_args()
    workspace = Workspace.of_this_process()
    lock = lock_for_this_machine(workspace, workspace.target("cpu"))
    lock = without_jupyter(lock, workspace.shipped.definition("cpu", lock.platform.name))  # as a project gets it
    sources = Sources.from_settings(workspace.environ)
    with workspace.home.scratch("bench") as scratch:
        setting = contenders.Setting(lock, sources, scratch, contenders.install_tools(lock, sources, scratch))
        ours = contenders.accelenv(setting)
        tools = [ours, *(contenders.PEERS[name](setting) for name in options.peers)]
        rounds: dict[str, list[Round]] = {tool.name: [] for tool in tools}
        for number in range(1, max(1, options.rounds) + 1):
            for tool in tools:
                rounds[tool.name].append(result := one_round(tool))
                print(f"round {number}, {tool.name}: installed in {result.install.wall:.3g} s", file=sys.stderr)
        for tool, run in zip(tools, starts(tools), strict=True):
            rounds[tool.name] = [each._replace(run=run) for each in rounds[tool.name]]
        print(f"{lock.platform.name}, {usable_cores()} cores")
        print_table(rounds, "wall")
        print_table(rounds, "cpu")
        if not options.no_suite:
            suite = timed([ours.install[0], "test", "cpu", "--native"], ours.variables, ours.folder)
            print(f"\nThe `cpu` suite: {suite.wall:.0f} s")


if __name__ == "__main__":
    main()
