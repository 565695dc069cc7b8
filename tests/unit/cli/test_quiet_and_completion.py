"""`--quiet`, and the Tab key."""

import shutil
import subprocess
import sys

import pytest

from accelenv import cli
from support.command import snapshot


@pytest.mark.parametrize(
    ("words", "variables"),
    [(["-q", "run"], {}), (["run", "--quiet"], {}), (["run", "-q", "-q"], {}), (["run"], {"ACCELENV_QUIET": "1"})],
)
def test_a_quiet_run_adds_nothing_to_the_programs_output(ready, words, variables):
    finished = ready.accelenv(*words, "tiny", "--", "echo", "-q", variables=variables)
    assert (finished.stdout, finished.stderr) == ("-q\n", "")


def test_the_programs_own_flag_isnt_ours(ready):
    assert "running in" in ready.accelenv("run", "tiny", "--", "echo", "-q").stderr


def test_a_quiet_run_takes_the_fast_path(ready):
    imports = ready.accelenv("run", "-q", "tiny", "--", "true", variables={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "accelenv.commands.run" in imports
    assert "click" not in imports


def test_quiet_keeps_results_warnings_and_errors(site, tmp_path):
    installed = site.accelenv("install", "tiny", "-q")
    assert (installed.stdout, installed.stderr) == (f"{site.installed()[0]}\n", "")
    assert "absent" in site.accelenv.refuses("-q", "install", "absent", status=2)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/requirements.txt").write_text("helper\n")
    (tmp_path / "project/requirements-dev.txt").write_text("trainer\n")
    said = site.accelenv("init", "-q", "--target=tiny", cwd=tmp_path / "project").stderr
    assert "warning: files that are not taken: requirements-dev.txt" in said
    assert "reading" not in said


def test_every_command_takes_quiet_and_gives_its_letter_no_other_meaning():
    commands = [cli.accelenv]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert [each.name for each in command.params if "-q" in each.opts] == ["quiet"]


def offered(accelenv, line, **options):
    asked = {"_ACCELENV_COMPLETE": "bash_complete", "COMP_WORDS": f"accelenv {line}", "COMP_CWORD": line.count(" ") + 1}
    finished = accelenv(variables=asked, **options)
    assert finished.stderr == ""
    return [each.removeprefix("plain,") for each in finished.stdout.split()]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("act", ["activate"]),
        ("run t", ["tiny"]),
        ("lock ", ["tiny"]),
        ("doctor --target ", ["tiny"]),
        ("shell --backend j", ["jax"]),
        ("run tiny --device ", ["cpu"]),
        ("run -- python tr", ["file,tr"]),
    ],
)
def test_completion(ready, line, expected):
    assert offered(ready.accelenv, line) == expected


def test_completion_offers_installed_environments(ready):
    assert offered(ready.accelenv, "envs remove t") == [each.name for each in ready.installed()]


@pytest.mark.parametrize("settings", ["[tool.accelenv", '[tool.accelenv]\nformat = 1\ntargets = ["tiny"]\n'])
def test_completion_in_a_broken_or_unlocked_project_is_silent_and_writes_nothing(site, tmp_path, settings):
    (tmp_path / "pyproject.toml").write_text(settings)
    before = snapshot(tmp_path)
    offered(site.accelenv, "run -v ", cwd=tmp_path)
    assert snapshot(tmp_path) == before
    assert not site.mirror.requests


@pytest.mark.parametrize(
    ("shell", "code"),
    [
        (
            "bash",
            'eval "$(accelenv completion bash)"; COMP_WORDS=(accelenv run ti) COMP_CWORD=2; '
            "_accelenv_completion accelenv; echo $COMPREPLY",
        ),
        ("fish", "accelenv completion fish | source; complete --do-complete 'accelenv run ti'"),
        (
            "zsh",
            'compdef() { :; }; compadd() { echo ${(P)@[-1]}; }; eval "$(accelenv completion zsh)"; '
            "words=(accelenv run ti) CURRENT=3; _accelenv_completion",
        ),
    ],
)
def test_the_script_works_in_its_shell(ready, tmp_path, shell, code):
    if not shutil.which(shell):
        pytest.skip(f"{shell} isn't installed")
    (tmp_path / "accelenv").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m accelenv "$@"\n')
    (tmp_path / "accelenv").chmod(0o755)
    variables = ready.accelenv.variables | {"PATH": f"{tmp_path}:{ready.accelenv.variables['PATH']}"}
    assert subprocess.run([shell, "-c", code], env=variables, capture_output=True, text=True).stdout == "tiny\n"
