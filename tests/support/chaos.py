"""Commands at once on the tiny site, with kills, stalls and a full disk, and what must hold after each step.

The seed decides the commands and the faults. It can't decide how the processes interleave.
"""

import contextlib
import csv
import hashlib
import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

from accelenv.base.textfiles import parse_toml
from support.packages import SITE, add_wheel, record_digest
from support.projects import Project

PACKAGES = ("plots", "tables")
COMMANDS = ("install", "add", "remove", "repair", "envs remove", "prune", "prune --cache", "run", "run")
FAULTS = ("none", "kill", "kill", "pause", "stall", "full disk")
# No Python runs in it, so only what `run` left can show that it is a user. It lists its files, and then waits.
# Bytecode is left out: restoring a missing source replaces its bytecode, as Python itself would.
PROGRAM = 'cd "$CONDA_PREFIX"; pwd; find . -type f ! -name "*.pyc" -exec ls -i {} +; cd /; echo listed; read line'
PATIENCE = 180


@dataclass
class Action:
    command: str
    project: int = 0
    package: str = PACKAGES[0]
    lifetime: int = 1  # of the program that `run` starts, in further steps
    process: subprocess.Popen = field(default=None, repr=False)


@dataclass
class Program:
    process: subprocess.Popen
    prefix: Path
    inodes: dict
    steps_left: int


class Chaos:
    def __init__(self, site, folder, seed, can_fill):
        """The projects go in `folder`. With `can_fill`, that and the home are on a small disk of their own."""
        self.site, self.folder, self.random = site, folder, random.Random(seed)
        self.faults = [each for each in FAULTS if can_fill or each != "full disk"]
        self.programs, self.purged, self.tally = [], set(), Counter()
        self.seconds = 1.0  # of a recent step, so that faults fall within the commands on any machine
        site.accelenv.variables["ACCELENV_STALL_SECONDS"] = "1"
        site.accelenv.variables["UV_HTTP_RETRIES"] = "3"  # its default, which the other tests do without
        for name in PACKAGES:
            add_wheel(site.index, name, "1.0")
        first = Project(site, folder / "first")
        first.init()
        self.projects = [first.folder, folder / "second"]
        subprocess.run(["cp", "-R", *self.projects], check=True)
        self.right = self._learn_right_files(first)

    def _learn_right_files(self, project):
        """For each list of packages, the project's files when nothing disturbs the command."""
        right = {(): project_files(project.folder)}
        saved = {name: (project.folder / name).read_bytes() for name in right[()]}
        for packages in (each for count in (1, 2) for each in permutations(PACKAGES, count)):
            project.accelenv("add", *packages)
            right[packages] = project_files(project.folder)
            for name, content in saved.items():
                (project.folder / name).write_bytes(content)
        return right

    def random_step(self):
        draw = self.random
        actions = [
            Action(draw.choice(COMMANDS), draw.choice((0, 0, 1)), draw.choice(PACKAGES), draw.randrange(3))
            for _ in range(draw.choice((2, 2, 3)))
        ]
        self.step(actions, draw.choice(self.faults), random.Random(draw.random()))

    def step(self, actions, fault="none", draw=None):
        draw = draw or self.random
        before = [project_files(each) for each in self.projects]
        present = self._environments()
        if any(each.command == "repair" for each in actions):
            self._purge_a_file(present)
        try:
            self._run_together(actions, fault, draw)
            self._check_environments(actions, present)
            self._check_programs()
            for number in range(len(self.projects)):
                self._check_project(number, before[number], [each for each in actions if each.project == number])
        except AssertionError as error:
            self.close()
            raise AssertionError(f"{error}\nafter {actions} with the fault {fault!r}") from None
        self.tally[f"fault: {fault}"] += 1
        self._end_programs(lambda program: program.steps_left == 0)
        for program in self.programs:
            program.steps_left -= 1

    def finish(self):
        """Whatever happened, everything must work again without help."""
        self._end_programs(lambda program: True)
        for folder in self.projects:
            self.site.accelenv("install", "--repair", cwd=folder)
            modules = ", ".join(["trainer", *packages_of(project_files(folder))])
            self.site.accelenv("run", "--", "python", "-c", f"import {modules}", cwd=folder)
        self.site.accelenv("envs", "remove", "tiny")
        assert self.site.installed() == list(self.site.home.glob("bases/*")) == []

    def close(self):
        self._end_programs(lambda program: True)

    def _run_together(self, actions, fault, draw):
        started, delay = time.monotonic(), draw.random() * self.seconds
        if fault == "stall":
            self.site.mirror.faults = {draw.choice((".whl", ".tar.bz2")): [draw.choice(("silence", "half", "drop"))]}
        if fault == "full disk" and draw.random() < 0.5:
            delay = 0
        try:
            for action in actions:
                action.process = self.site.accelenv.start(*words_of(action), cwd=self.projects[action.project])
            if fault in ("kill", "pause", "full disk"):
                time.sleep(delay)
                self._inflict(fault, draw.choice(actions).process, draw)
            for action in actions:
                self._collect(action, fault)
        except BaseException:
            for action in actions:
                if action.process:
                    action.process.kill()
            raise
        finally:
            self.site.mirror.faults = {}
            (self.folder / "ballast").unlink(missing_ok=True)
        if fault == "none":
            self.seconds = (self.seconds + time.monotonic() - started) / 2

    def _inflict(self, fault, victim, draw):
        if fault == "kill":
            victim.send_signal(draw.choice((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)))
        elif fault == "pause":
            victim.send_signal(signal.SIGSTOP)
            time.sleep(self.seconds / 2)
            victim.send_signal(signal.SIGCONT)
        else:
            with (self.folder / "ballast").open("wb", buffering=0) as ballast:
                with contextlib.suppress(OSError):
                    while True:
                        ballast.write(bytes(2**20))
                ballast.truncate(max(0, ballast.tell() - draw.choice((0, 0, 8192, 65_536))))

    def _collect(self, action, fault):
        process = action.process
        if action.command == "run" and (program := _started_program(process, action.lifetime)):
            self.programs.append(program)
            self.tally["run: started"] += 1
            return
        said = process.communicate(timeout=PATIENCE)[1]
        status = process.returncode
        self.tally[f"{action.command}: status {status}"] += 1
        if fault == "kill" and status in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM):
            return
        assert "Traceback" not in said, said
        refusals = (
            "is needed by",
            "in use by",
            "changed meanwhile",
            "wasn't added",
            "No environment is",
            "accelenv lock",
        )
        is_fair = status in (1, 2) and any(each in said for each in refusals)
        # Clean-up must work on a full disk. Nothing else has to.
        may_lack_room = fault == "full disk" and action.command not in ("envs remove", "prune", "prune --cache")
        assert status == 0 or is_fair or (status == 3 and may_lack_room), f"{action} ended with {status}:\n{said}"

    def _environments(self):
        return [each for each in self.site.installed() if (each / "accelenv.json").exists()]

    def _purge_a_file(self, present):
        """So that a repair has work to do."""
        for prefix in set(present) - {program.prefix for program in self.programs}:
            self.purged.add(path := prefix / SITE / "helper/__init__.py")
            path.unlink(missing_ok=True)

    def _check_environments(self, actions, present_before):
        present = self._environments()
        self.purged = {path for path in self.purged if not path.exists() and path.parents[4] in present}
        for prefix in present:
            faulty = set(faulty_files(prefix)) - self.purged
            assert not faulty, f"an environment is neither whole nor absent: {sorted(map(str, faulty))}"
        if not any("prune" in each.command or each.command == "envs remove" for each in actions):
            assert set(present_before) <= set(present), "an environment is gone, though nobody removed it"

    def _check_programs(self):
        for program in self.programs:
            if program.process.poll() is not None:  # the fault killed it
                continue
            lost = [name for name, inode in program.inodes.items() if _inode(program.prefix / name) != inode]
            assert "./accelenv.json" in program.inodes, "a program started in an unfinished environment"
            assert not lost, f"a running program has lost a file: {lost}"

    def _check_project(self, number, before, actions):
        folder = self.projects[number]
        now, changes = project_files(folder), [each for each in actions if each.command in ("add", "remove")]
        possible = [before, *(self.right[each] for each in _outcomes(packages_of(before), changes))]
        for name in before.keys() | now.keys():
            assert any(now.get(name) == each.get(name) for each in possible), f"{name} is neither old nor new"
        for change in changes:
            if change.process.returncode == 0 and [each.package for each in changes].count(change.package) == 1:
                assert (change.package in packages_of(now)) == (change.command == "add"), f"{change} was lost"
        if now != before and now != self.right[packages_of(now)]:
            assert any(each.process.returncode == -signal.SIGKILL for each in changes), "the project's files disagree"
            self.site.accelenv("lock", cwd=folder)
            assert project_files(folder) == self.right[packages_of(now)], "`lock` didn't mend the project"

    def _end_programs(self, chosen):
        for program in [each for each in self.programs if chosen(each)]:
            program.process.kill()
            program.process.communicate()
            self.programs.remove(program)


def words_of(action):
    return {
        "add": ["add", action.package],
        "remove": ["remove", action.package],
        "repair": ["install", "--repair"],
        "envs remove": ["envs", "remove", "tiny"],
        "prune": ["envs", "prune"],
        "prune --cache": ["envs", "prune", "--cache"],
        "run": ["run", "--", "sh", "-c", PROGRAM],
    }.get(action.command, [action.command])


def project_files(folder):
    """The lock's bytes, and what pyproject.toml says: its layout depends on how it got there."""
    locks = folder.glob("accelenv.lock")
    settings = parse_toml((folder / "pyproject.toml").read_text())
    return {"pyproject.toml": settings, **{str(path.relative_to(folder)): path.read_bytes() for path in locks}}


def packages_of(files):
    return tuple(files["pyproject.toml"]["project"]["dependencies"])


def faulty_files(prefix):
    """By the packages' own records, and none of accelenv's code."""
    site, base = prefix / SITE, prefix / "site-environment"
    required = [prefix / "bin/python", prefix / "pyvenv.cfg", base / SITE / "engine/__init__.py"]
    required += [site / name / "__init__.py" for name in ("helper", "trainer")]
    yield from (path for path in required if not path.exists())
    for record in base.glob("conda-meta/*.json"):
        for entry in json.loads(record.read_text())["paths_data"]["paths"]:
            path = base / entry["_path"]
            if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
                yield path
    for record in site.glob("*.dist-info/RECORD"):
        for name, digest, _ in csv.reader(record.read_text().splitlines()):
            path = site / name
            if digest and not (path.exists() and digest == f"sha256={record_digest(path.read_bytes())}"):
                yield path


def _outcomes(packages, changes):
    """The lists of packages that any of the changes, in any order, can lead to."""
    found = set()
    for order in permutations(changes):
        now = packages
        for change in order:
            without = tuple(each for each in now if each != change.package)
            now = without if change.command == "remove" else now if change.package in now else (*now, change.package)
            found.add(now)
    return found


def _started_program(process, lifetime):
    prefix, inodes = process.stdout.readline().strip(), {}
    for line in iter(process.stdout.readline, ""):
        if line == "listed\n":
            return Program(process, Path(prefix), inodes, lifetime)
        inode, name = line.split(maxsplit=1)
        inodes[name.strip()] = int(inode)
    return None


def _inode(path):
    return os.lstat(path).st_ino if os.path.lexists(path) else None
