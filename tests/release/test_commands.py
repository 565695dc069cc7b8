"""Every released command, flag, nox session and entry point is still there. New ones are allowed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
COMMANDS = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("*/commands.json"))}
# Job scripts call `step`, which the main help doesn't list.
COMMANDS["80b6587"]["step"] = [
    *("--gpus", "--cpus", "--processes", "--nodes", "--first-node"),
    *("--backend", "--state", "--resume", "--stop-after"),
]
# The release after 581313c drops these.
REMOVED_ON_PURPOSE = {"lock": {"--edges"}}


def flags_in(help_text):
    """The flags in the left column of a help text. One that a description only mentions doesn't count."""
    columns = re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE)
    return set(re.findall(r"(?<!\S)--?[\w-]+", " ".join(columns)))


@pytest.mark.parametrize(("commit", "command"), [(commit, each) for commit in COMMANDS for each in COMMANDS[commit]])
def test_command_keeps_its_flags(accelenv, commit, command):
    released = set(COMMANDS[commit][command]) - REMOVED_ON_PURPOSE.get(command, set())
    flags = flags_in(accelenv(*command.split(), "--help").stdout)
    assert {*released, "-h", "--help"} - flags == set()


def test_nox_keeps_its_sessions(release):
    nox = [sys.executable, "-m", "nox", "--noxfile", HERE.parents[1] / "noxfile.py", "--list"]
    listing = subprocess.run(nox, capture_output=True, text=True, check=True).stdout
    sessions = set(re.findall(r"^[*-] (\S+)", listing, re.MULTILINE))
    assert set((release / "sessions.txt").read_text().split()) - sessions == set()


def test_module_and_script_both_tell_the_version(accelenv):
    import accelenv as package

    script = [Path(sys.executable).with_name("accelenv"), "--version"]
    from_script = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert from_script == accelenv("--version").stdout == f"accelenv, version {package.__version__}\n"
