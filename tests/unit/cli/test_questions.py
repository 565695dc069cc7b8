"""A command that only asks a question installs, repairs and writes nothing."""

import shutil
import sys

import pytest

DRY_RUN = ["submit", "tiny", "--scheduler=slurm", "--dry-run", "--", "true"]
QUESTIONS = [["targets"], ["doctor"], ["doctor", "--target=tiny"], ["lock", "--check"], ["envs"], DRY_RUN]


def state(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("stage", ["without locks", "locked", "installed"])
def test_in_a_project(site, stage):
    (folder := site.root / "project").mkdir()
    (folder / "pyproject.toml").write_text('[tool.accelenv]\ntargets = ["tiny"]\n')
    if stage != "without locks":
        site.accelenv("install" if stage == "installed" else "lock", cwd=folder)
    for name in ("keras", "kits", "projects"):  # what other commands put back
        shutil.rmtree(site.home / name, ignore_errors=True)
    site.mirror.requests.clear()
    before, answers = state(site.root), {}
    for question in QUESTIONS:
        with site.accelenv.start(*question, cwd=folder) as process:
            stderr = process.communicate()[1]
        answers[" ".join(question[:2])] = process.returncode
        assert "Traceback" not in stderr
        assert state(site.root) == before, question
    assert site.mirror.requests == []
    assert answers["targets"] == 0
    assert answers["submit tiny"] == answers["lock --check"] == (1 if stage == "without locks" else 0)
    assert answers["doctor --target=tiny"] == {"without locks": 1, "locked": 3, "installed": 0}[stage]


def test_doctor_says_when_the_project_lacks_the_target_that_it_advises(site):
    (folder := site.root / "project").mkdir()
    for targets, is_lacking in (('["other"]', True), ('["tiny"]', False)):
        (folder / "pyproject.toml").write_text(f"[tool.accelenv]\ntargets = {targets}\n")
        said = site.accelenv("doctor", f"--python={sys.executable}", cwd=folder).stdout
        assert ("accelenv init --target" in said) == is_lacking


def test_doctor_says_when_it_examines_another_python_than_the_projects(site):
    (folder := site.root / "project").mkdir()
    assert "--target auto" not in site.accelenv("doctor", cwd=folder).stderr
    (folder / "pyproject.toml").write_text('[tool.accelenv]\ntargets = ["tiny"]\n')
    assert "--target auto" in site.accelenv("doctor", cwd=folder).stderr


def test_dry_runs_advice_makes_all_that_its_script_needs(site):
    assert "run `accelenv install tiny`" in site.accelenv(*DRY_RUN).stderr
    site.install()
    printed = site.accelenv(*DRY_RUN)
    assert "before you submit" not in printed.stderr
    (kit,) = site.home.glob("kits/*")
    assert str(kit) in printed.stdout
    assert (kit / "accelenv/knowledge/framework_gaps.toml").exists()  # a step on a GPU node reads it
