"""What the tests of jobs share."""

import json
import os
import time
from pathlib import Path

from hypothesis import strategies as st

from accelenv.commands.submit import job_for
from accelenv.jobs import schedulers
from accelenv.jobs.launcher import Launcher
from accelenv.jobs.records import Record
from accelenv.project.workspace import Workspace

AWKWARD = [
    *("", " ", "two words", "it's", '"', "\\", "$HOME", "$$", "${local_rank}", "$(touch made)", "`touch made`", "%j"),
    *("a\nb", "\n#SBATCH --time=1\n#PBS -q absent\n", "\r\n", "; touch made", "*", "~", "!!", "--", "--n", "done"),
    *("\nNODE\n", "{{ 1 }}", "\x01\x7f", "\u2018é日本\u2028", "#"),
]
FOLDER = "my $work 'a' \"b\" %j, \n#SBATCH"
ECHO = "import json, os, sys; os.write(1, b'GOT %s\\n' % json.dumps([os.getcwd(), *sys.argv[1:]]).encode())"
_TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
TEXTS = st.lists(st.sampled_from(AWKWARD) | _TEXT, min_size=1, max_size=3).map("".join)
ARGUMENTS = st.lists(TEXTS | st.binary(max_size=6).map(lambda raw: os.fsdecode(raw.replace(b"\0", b""))), max_size=8)


def rendered(scheduler, command=("true",), start=("accelenv",), folder=Path("/home/me/jobs/train-1"), **settings):
    launcher = Launcher(start, {"ACCELENV_HOME": "/home/me/my home"}, image=f"example.org/kit@sha256:{'0' * 64}")
    return schedulers.named(scheduler).render(
        job_for(Workspace(os.environ), command, settings), launcher, Record(folder)
    )


def received(output):
    return [json.loads(line[4:]) for line in output.split("\n") if line.startswith("GOT ")]


def ticket(output):
    return dict(line.split(": ", 1) for line in output.splitlines()[:3])


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
