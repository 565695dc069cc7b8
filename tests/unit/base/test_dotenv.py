import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from accelenv.base import dotenv
from accelenv.base.errors import BadInput

PATH = os.path.dirname(sys.executable)
SAMPLE = r"""# a comment
A=1
export B = 'a $A \n'

C="${A}\n\$y" # after it
D=a#b
E= # nothing
F="two
lines"
G=a\ b
H=$OUTER/x
I="a"'b'c
J=${ABSENT}é
OUTER=from-the-file
"""
EXPECTED = {"A": "1", "B": r"a $A \n", "C": "1\n$y", "D": "a#b", "E": "", "F": "two\nlines", "G": "a b"}
EXPECTED |= {"H": "outer/x", "I": "abc", "J": "é", "OUTER": "outer"}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_values(tmp_path, encoding, newline):
    (tmp_path / ".env").write_text(SAMPLE, encoding, newline=newline)
    assert dotenv.read([tmp_path / ".env"], {"OUTER": "outer"}) == EXPECTED


def test_uv_reads_the_same(tmp_path):
    (tmp_path / ".env").write_text(SAMPLE, "utf-8")
    command = [find_uv_bin(), "run", "--no-project", "--offline", "--no-config", "--no-cache", "--env-file=.env"]
    listed = subprocess.check_output(
        [*command, "/usr/bin/env", "-0"], cwd=tmp_path, env={"OUTER": "outer", "PATH": PATH}
    )
    assert dict(each.split("=", 1) for each in listed.decode().split("\0") if each).items() >= EXPECTED.items()


def test_later_file_wins(tmp_path):
    (tmp_path / "a").write_text("A=1\nB_1=1")
    (tmp_path / "b").write_text("A=2$B_1")
    assert dotenv.read([tmp_path / "a", tmp_path / "b"], {}) == {"A": "21", "B_1": "1"}


@pytest.mark.parametrize(
    "line", ["B=hunter2 x", 'B="hunter2', r"B=hunter2\q", "hunter2", "A=hunter2", "B=hunter2é", "B=${hunter2:-x}"]
)
def test_bad_line_is_named_and_not_quoted(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n{line}\n", "latin-1")
    with pytest.raises(BadInput, match="line 2") as caught:
        dotenv.read([tmp_path / ".env"], {})
    assert "hunter2" not in str(caught.value)
