from pathlib import Path

import pytest

from accelenv.fixing.outcome import Frame, Outcome, Progress, Stage, own_frames


def failed(*lines, printed=0, file="train.py"):
    return Outcome(Stage.RUN, "", printed, [Frame(file, line, f"depth{depth}") for depth, line in enumerate(lines)])


@pytest.mark.parametrize(
    ("new", "old", "progress"),
    [
        (failed(9), failed(3), Progress.LATER),
        (failed(3), failed(9), Progress.EARLIER),
        (failed(20, 7), failed(20, 5, 1), Progress.LATER),
        (failed(3, printed=5), failed(9, printed=1), Progress.LATER),
        (failed(3), failed(3), Progress.LEVEL),
        (failed(9, file="prepare.py"), failed(3, printed=2), Progress.EARLIER),
        (failed(1), Outcome(Stage.INSTALL), Progress.LATER),
        (Outcome(Stage.INSTALL), failed(1), Progress.EARLIER),
    ],
    ids=["later line", "earlier line", "inner line", "next turn", "same", "other script", "installs", "doesn't"],
)
def test_progress(new, old, progress):
    assert new.compared_to(old) == progress


def test_own_frames_are_found_before_a_launchers_traceback():
    log = """\
[rank0]: Traceback (most recent call last):
[rank0]:   File "/work/train.py", line 4, in <module>
[rank0]:   File "<frozen importlib._bootstrap>", line 1, in _find
[rank0]:   File "/env/lib/python3.12/site-packages/a.py", line 9, in f
Traceback (most recent call last):
  File "/home/envs/cpu/bin/torchrun", line 8, in <module>
"""
    assert own_frames(log, Path("/home")) == [Frame("/work/train.py", 4, "<module>")]


def test_frames_of_a_crash_are_turned_round():
    log = 'Current thread 0x7f (most recent call first):\n  File "a.py", line 2 in f\n  File "a.py", line 5 in <module>'
    assert [frame.line for frame in own_frames(log, Path("/home"))] == [5, 2]
