"""What 80b6587 stored still opens, with nothing lost."""

import json

import pytest

from support.command import snapshot
from support.mirror import Mirror


def contains(whole, part):
    """Whether a JSON value holds all of another. Its objects may have more keys."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("targets", "small"),
        ("lock --check", "small (linux-64): up to date"),
        ("lock", "small (linux-64): unchanged"),
        ("export small --format requirements", "einops=="),
        ("export cpu --format conda-explicit --platform linux-aarch64", "/linux-aarch64/python-3.12."),
        ("export cuda --format environment-yml", "einops=="),
        ("submit small --scheduler slurm --dry-run -- python train.py", "-- python train.py"),
    ],
)
def test_using_the_project_rewrites_none_of_it(accelenv, project, stored, linux_64, command, expected):
    assert expected in accelenv(*command.split(), cwd=project).stdout
    assert snapshot(project) == snapshot(stored / "project")


def test_project_keeps_its_targets_and_versions(accelenv, project, linux_64):
    targets = {each["name"]: each for each in json.loads(accelenv("targets", "--json", cwd=project).stdout)["targets"]}
    assert list(targets) == ["cpu", "cuda", "small"]
    assert (targets["small"]["backends"], targets["small"]["versions"]["torch"]) == (["torch"], "2.10.0")
    assert (targets["cuda"]["cuda"]["major"], targets["cuda"]["cuda"]["oldest_driver"]) == (12, "525")


def test_saved_facts_open_whole(accelenv, stored):
    diagnosis = json.loads(accelenv("doctor", "--from", stored / "facts.json", "--json").stdout)
    assert contains(diagnosis["facts"], json.loads((stored / "facts.json").read_text())["facts"])
    devices = {each["framework"]: each["device"] for each in diagnosis["verdict"]}
    assert devices == dict.fromkeys(("torch", "tensorflow", "jax", "keras"), "cpu")


def test_every_setting_of_the_profile_reaches_the_job(accelenv, project, stored, linux_64):
    profile = {"ACCELENV_PROFILES": stored / "profiles.toml"}
    script = accelenv("submit", "--dry-run", "--", "python", "train.py", cwd=project, variables=profile).stdout
    directives = ["--partition=gpu", "--account=lab-42", "--gres=gpu:a100:1", "--qos=short", "--time=00:20:00"]
    expected = [*(f"#SBATCH {each}\n" for each in directives), "module load gcc/12", "HF_HUB_OFFLINE=1"]
    assert [each for each in expected if each not in script] == []
    assert "/envs/cuda-95f58d205e25/" in script  # the name under which the release installed it


def test_receipt_makes_the_environment_count_as_installed(accelenv, environment):
    listed = json.loads(accelenv("envs", "--json").stdout)["environments"]
    assert [(each["path"], each["state"]) for each in listed] == [(str(environment), "current")]
    targets = json.loads(accelenv("targets", "--json").stdout)["targets"]
    assert [each["name"] for each in targets if each["installed"]] == ["cpu"]


def test_run_sets_the_variables_of_the_receipt(accelenv, environment):
    receipt = (environment / "accelenv.json").read_text()
    expected = {f"{name}={value}" for name, value in json.loads(receipt)["variables"].items()}
    assert expected
    assert expected - set(accelenv("run", "cpu", "--", "env").stdout.splitlines()) == set()
    assert (environment / "accelenv.json").read_text() == receipt


OLD_JOB = "4242|N/A|{}|0|0:07|1|main|None|train|/home/me/jobs/train-20261226-091743-a4cd/job.sh"


@pytest.mark.parametrize(("row", "state"), [(OLD_JOB.format("RUNNING"), "running"), ("", "lost")])
def test_a_job_is_listed(accelenv, restore, stand_in, row, state):
    restore("jobs")
    stand_in("squeue", f"echo '{row}'")
    listed = json.loads(accelenv("jobs", "--json").stdout)
    assert [(each["id"], each["name"], each["state"]) for each in listed["jobs"]] == [("4242", "train", state)]
    assert listed["damaged"] == []


@pytest.mark.parametrize(("state", "is_spared"), [("PENDING", True), ("COMPLETED", False)])
def test_prune_spares_what_a_queued_job_needs(accelenv, environment, stored, restore, stand_in, state, is_spared):
    restore("jobs")
    stand_in("squeue", f"echo '{OLD_JOB.format(state)}'")
    # None of these locks names the environment, so only the job can keep it.
    accelenv("envs", "prune", variables={"ACCELENV_ENVS": stored / "project/accelenv-locks"})
    assert environment.exists() == is_spared


@pytest.fixture
def empty_registry(tmp_path):
    server = Mirror(tmp_path / "registry")
    yield f"{server.url}/accelenv"
    server.close()


def test_stored_report_lets_its_image_be_pushed(accelenv, stored, restore, stand_in, empty_registry, tmp_path):
    (report,) = (stored / "home/reports").iterdir()
    info = {"ServerVersion": "27.0.0", "Architecture": "x86_64"}
    image = [{"Id": json.loads(report.read_text())["image"], "Config": {}}]
    answers = f"info) echo '{json.dumps(info)}';; image) echo '{json.dumps(image)}';; push) touch pushed;;"
    stand_in("docker", f"case $1 in {answers} esac")
    push = ["push", "cpu", "--engine", "docker", "--registry", empty_registry]

    accelenv.refuses(*push, status=1)
    assert not (tmp_path / "pushed").exists()

    restore("reports")
    accelenv.refuses(*push, status=1)  # at a later step, because the stand-in uploads nothing
    assert (tmp_path / "pushed").exists()
