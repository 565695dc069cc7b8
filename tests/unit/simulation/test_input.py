"""What `simulate` refuses before any program starts."""

import sys

import pytest

from accelenv.simulation import session
from support.command import Accelenv, bare_variables


@pytest.fixture
def accelenv(tmp_path):
    (tmp_path / "train.py").touch()
    return Accelenv(bare_variables(tmp_path / "home"))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "Give a script"),
        (["absent.py"], "no script absent.py"),
        (["python", "train.py"], "Leave out `python`"),
        (["--python=/absent", "train.py"], "no Python at /absent"),
        (["--python=/bin/true", "train.py"], "doesn't answer as a Python"),
        (["--python=python3", "--target=cpu", "train.py"], "exclude each other"),
        (["--device=mps", "--devices=2", "train.py"], "one GPU"),
        (["--memory=lots", "train.py"], "such as 4G"),
        (["--gpu=RTX 4095", "train.py"], "RTX 4090"),
        (["--gpu=T4", "--device=xpu", "train.py"], "Leave out --gpu or --device"),
        (["--report=absent/report.json", "train.py"], "Can't write"),
    ],
)
def test_bad_input(accelenv, arguments, advice, tmp_path):
    assert advice in accelenv.refuses("simulate", *arguments, status=2, cwd=tmp_path)


@pytest.mark.parametrize("version", ["2.3.1", "2.17.0a0+git", "1.13.1"])
def test_torch_outside_the_range(accelenv, version, tmp_path):
    (tmp_path / "site/torch").mkdir(parents=True)
    (tmp_path / "site/torch/__init__.py").touch()
    (tmp_path / "site/torch/version.py").write_text(f"__version__ = {version!r}\n")
    message = accelenv.refuses(
        "simulate", "train.py", status=3, cwd=tmp_path, variables={"PYTHONPATH": tmp_path / "site"}
    )
    assert f"supports torch 2.4 to 2.16, and this is {version}" in message


def test_python_without_torch(accelenv, tmp_path):
    assert "has no torch" in accelenv.refuses(
        "simulate", "--python", sys.executable, "train.py", status=3, cwd=tmp_path
    )


@pytest.mark.parametrize("arguments", [["cpu", "--simulate"], ["cuda", "--simulate", "--static"]])
def test_suite_with_nothing_to_simulate(accelenv, arguments):
    assert "simulate" in accelenv.refuses("test", *arguments, status=2)


def test_console_script_of_the_project_is_found(tmp_path):
    (tmp_path / "sing").touch()
    assert session.python_arguments(["sing", "a"], None, sys.executable, [str(tmp_path)])[1:] == [
        f"{tmp_path}/sing",
        "a",
    ]
