"""Nothing is lost when commands run at once and things go wrong.

For a longer run: CHAOS_STEPS=1000 CHAOS_SEED=7 pytest -s tests/unit/commands/test_chaos.py -k nothing_is_lost
"""

import os
import subprocess
import sys
import warnings

import pytest

from support.chaos import Action, Chaos, packages_of, project_files

STEPS, SEED = int(os.environ.get("CHAOS_STEPS", "12")), int(os.environ.get("CHAOS_SEED", "1"))


@pytest.fixture(scope="module")
def chaos(locked_once, tmp_path_factory):
    root = tmp_path_factory.mktemp("chaos")
    (disk := root / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", disk]
    can_fill = sys.platform == "linux" and subprocess.run(mount).returncode == 0
    if not can_fill:
        warnings.warn("No tmpfs can be mounted here, so the chaos test runs without a full disk.", stacklevel=1)
    site = locked_once.copy_to(root)
    site.accelenv.variables["ACCELENV_HOME"] = str(disk / "home")
    try:
        yield (chaos := Chaos(site, disk, SEED, can_fill))
        chaos.close()
    finally:
        site.mirror.close()
        if can_fill:
            subprocess.run(["umount", "--lazy", disk], check=True)


def sabotage(chaos, monkeypatch, code):
    """From now on, accelenv runs this code before each command."""
    program = [sys.executable, "-c", f"{code}\nfrom accelenv.__main__ import main; main()"]
    monkeypatch.setattr(chaos.site.accelenv, "program", program)


def test_nothing_is_lost(chaos):
    for number in range(STEPS):
        try:
            chaos.random_step()
        except AssertionError as error:
            pytest.fail(f"step {number} of seed {SEED}: {error}", pytrace=False)
    chaos.finish()
    print(f"\n{STEPS} steps of seed {SEED}:", *(f"{n:6} {what}" for what, n in sorted(chaos.tally.items())), sep="\n")


def test_add_that_is_killed_between_two_files_can_be_repeated(chaos, monkeypatch):
    folder = chaos.projects[1]
    command = "remove" if "plots" in packages_of(project_files(folder)) else "add"
    with monkeypatch.context() as patch:
        kill = "lambda a, b: os.kill(os.getpid(), 9) if 'pyproject' in str(b) else os.replace(a, b)"
        sabotage(chaos, patch, f"import os, pathlib; pathlib.Path.replace = {kill}")
        chaos.site.accelenv(command, "plots", cwd=folder, status=-9)
    chaos.site.accelenv(command, "plots", cwd=folder)
    files = project_files(folder)
    assert files == chaos.right[packages_of(files)]
    assert list(folder.glob("**/*.draft")) == []


def test_it_notices_a_removal_under_a_program(chaos, monkeypatch):
    chaos.step([Action("run")])
    sabotage(chaos, monkeypatch, "from accelenv.environments import users; users._programs = lambda *_: []")
    with pytest.raises(AssertionError, match="a running program has lost a file"):
        chaos.step([Action("envs remove")])


def test_it_notices_half_an_environment(chaos, monkeypatch):
    chaos.step([Action("install")])
    half = "lambda self: (self.prefix / 'pyvenv.cfg').unlink()"
    with monkeypatch.context() as patch:
        sabotage(chaos, patch, f"from accelenv.environments.store import Environment; Environment.delete = {half}")
        with pytest.raises(AssertionError, match="neither whole nor absent"):
            chaos.step([Action("envs remove")])
    chaos.step([Action("envs remove")])


def test_it_notices_half_a_project_file(chaos, monkeypatch):
    half = "lambda files: [path.write_bytes(text[:-1]) for path, text in files.items()]"
    sabotage(chaos, monkeypatch, f"from accelenv.project import editing; editing.write_files = {half}")
    command = "remove" if "plots" in packages_of(project_files(chaos.projects[0])) else "add"
    with pytest.raises(AssertionError, match="neither old nor new"):
        chaos.step([Action(command)])
