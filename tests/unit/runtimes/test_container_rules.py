"""What is asked of an engine, on constructed machines. tests/images runs the real one."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from accelenv.base import resources
from accelenv.base.errors import BadInput, CheckFailed, MachineCannot
from accelenv.base.home import Home
from accelenv.base.textfiles import read_toml
from accelenv.hardware.container_host import ContainerHost
from accelenv.hardware.device import Device
from accelenv.runtimes.images import verdicts
from accelenv.runtimes.images.engine import Engine, Image
from accelenv.runtimes.images.options import ContainerOptions, user_flags
from accelenv.runtimes.images.recipe import Recipe
from accelenv.runtimes.oci import device_flags
from accelenv.runtimes.plan import Request
from accelenv.runtimes.publishing.registry import Registry
from support.locks import NO_PROJECT, SHIPPED
from support.machines import intel, nvidia

DOCKER = Engine("docker", {"CDISpecDirs": ["/etc/cdi"]})
PODMAN = Engine("podman", {"host": {"security": {"rootless": True}}})
HOOK, CDI = ContainerHost(has_nvidia_hook=True), ContainerHost(has_nvidia_cdi=True)


@pytest.mark.parametrize(
    ("engine", "host", "choice", "granted", "expected"),
    [
        (DOCKER, HOOK, None, None, ["--gpus", "all"]),
        (DOCKER, HOOK, None, "2,3", ["--gpus", '"device=2,3"']),
        (DOCKER, HOOK, "cuda:1", "2,3", ["--gpus", '"device=3"']),
        (DOCKER, ContainerHost(), "cpu", None, []),
        (DOCKER, CDI, None, None, ["--device=nvidia.com/gpu=all"]),
        (PODMAN, CDI, "cuda:1", None, ["--device=nvidia.com/gpu=1"]),
    ],
)
def test_nvidia_flags(engine, host, choice, granted, expected):
    request = Request(SHIPPED.targets["cuda"], choice and Device.parse(choice), gpus=nvidia(count=4, visible=granted))
    assert device_flags(request, engine, host, {}) == expected


@pytest.mark.parametrize(
    ("engine", "host", "fix"), [(DOCKER, ContainerHost(), "runtime configure"), (PODMAN, HOOK, "cdi generate")]
)
def test_missing_nvidia_toolkit(engine, host, fix):
    with pytest.raises(MachineCannot, match=f"(?s)Container Toolkit isn't set up.*{fix}"):
        device_flags(Request(SHIPPED.targets["cuda"], gpus=nvidia()), engine, host, {})


@pytest.mark.parametrize(("engine", "group"), [(DOCKER, "109"), (PODMAN, "keep-groups")])
def test_intel_flags(engine, group):
    flags = device_flags(
        Request(SHIPPED.targets["xpu"], gpus=intel(0x56A0)), engine, ContainerHost(False, False, (109,), True), {}
    )
    assert flags == ["--device=/dev/dri", "--volume=/dev/dri/by-path:/dev/dri/by-path:ro", f"--group-add={group}"]


def test_rootless_engines_map_the_caller():
    assert user_flags(PODMAN, None)[0] == "--userns=keep-id"
    assert user_flags(Engine("docker", {"SecurityOptions": ["name=rootless"]}), None) == ["--user=0:0"]


def test_ports_stay_on_loopback_unless_told():
    flags = ContainerOptions(ports=("8888", "0.0.0.0:80:6006")).flags({})
    assert flags == ["--publish=127.0.0.1:8888:8888", "--publish=0.0.0.0:80:6006"]


@pytest.mark.parametrize(
    "option", ["--env=TOKEN=hunter2", "--env=hunter2", "--port=99999", "--mount=/absent", "--mount=/"]
)
def test_bad_container_option(shipped, option):
    assert "hunter2" not in shipped.refuses("run", "cpu", "--image", option, "--", "true", status=2)


@pytest.mark.parametrize("command", [["build"], ["test", "--image"], ["run", "--image", "--", "true"]])
def test_no_engine(shipped, command):
    message = shipped.refuses(command[0], "cpu", *command[1:], status=3, variables={"PATH": "/absent"})
    assert "Neither Docker nor Podman" in message
    assert "no container can reach" in shipped.refuses(command[0], "mps", *command[1:], status=2)


def test_registry_names():
    assert Registry("https://ghcr.io/Team/Kit/", {}).name == "ghcr.io/team/kit"
    assert Registry("localhost:5000", {}).name == "localhost:5000/accelenv"
    for name in ("team/kit", "ghcr.io/team/kit:cpu", "-x.io/a b"):
        with pytest.raises(BadInput):
            Registry(name, {})


def report(evidence="hardware", failed=0, complete=True):
    checks = [{"uses_device": True, "outcome": "passed" if evidence == "hardware" else "skipped"}]
    outcome = {"ok": not failed, "failed": failed, "complete": complete, "checks": checks}
    return {"format": 1, "image": "sha256:a", "evidence": evidence, **outcome}


@pytest.mark.parametrize(
    ("runs", "evidence"),
    [
        ([report(complete=False)], None),
        ([report(), report(failed=1, complete=False)], None),
        ([report(failed=1), report("static")], None),
        ([report(), report("static")], "hardware"),
        ([report("static")], "static"),
        ([report(failed=1), report()], "hardware"),
    ],
)
def test_which_report_stands(tmp_path, runs, evidence):
    home, image = Home(tmp_path), Image("sha256:a", {})
    for document in runs:
        verdicts.record(home, image, document)
    if evidence:
        assert verdicts.passing_report(home, image, "cpu")["evidence"] == evidence
    with pytest.raises(CheckFailed, match="Not pushed"):
        verdicts.passing_report(home, Image("sha256:b", {}) if evidence else image, "cpu")


@pytest.mark.parametrize("target", ["cpu", "cuda", "cuda13", "xpu", "ipex"])
def test_context_has_all_that_the_dockerfile_copies(target, tmp_path):
    recipe = Recipe.of(NO_PROJECT, SHIPPED.targets[target], "linux-64")
    recipe.write_context(tmp_path)
    dockerfile = (tmp_path / recipe.dockerfile_name).read_text()
    copied = [
        name for line in re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE) for name in line.split()
    ]
    assert f"envs/{target}" in copied
    assert [name for name in copied if not (tmp_path / name).exists()] == []
    assert f"accelenv.target={target} " in dockerfile


def test_both_architectures_share_a_tag():
    assert (
        len({Recipe.of(NO_PROJECT, SHIPPED.targets["cpu"], platform).tag for platform in ("linux-64", "linux-aarch64")})
        == 1
    )


def test_kit_lock_satisfies_the_dependencies():
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (resources.DATA / "images/kit.lock").read_text(), re.MULTILINE))
    for requirement in map(Requirement, read_toml(resources.DATA / "pyproject.toml")["project"]["dependencies"]):
        if not requirement.marker:
            assert pins[requirement.name] in requirement.specifier, "run `scripts/nox -s lock-kit`"


def test_installers_source_runs_alone_and_leaves_the_rest_out(tmp_path):
    script = resources.DATA / "images/steps/installer_source.py"
    subprocess.run([sys.executable, script, resources.DATA / "src", tmp_path / "src"], check=True)
    shutil.copytree(resources.DATA / "envs", tmp_path / "envs")
    code = "import accelenv.runtimes.images.populate as p; t = p.Workspace({}).target('cpu')"
    code += "; p.accelerators.of(t); print(p.Workspace({}).locks.path / t.name)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "src", text=True)
    assert found.strip() == str(tmp_path / "envs/cpu")
    assert not any(
        (tmp_path / "src/accelenv" / name).exists() for name in ("cli", "runtimes/publishing", "conformance")
    )


@pytest.mark.parametrize("target", ["cpu", "cuda", "xpu"])
def test_dev_container_builds_its_targets_image(target):
    folder = resources.DATA / ".devcontainer" / target
    build = json.loads((folder / "devcontainer.json").read_text())["build"]
    assert (folder / build["dockerfile"]).samefile(resources.DATA / f"images/{target}/Dockerfile")
    assert (folder / build["context"]).samefile(resources.DATA)
    assert f" AS {build['target']}\n" in (folder / build["dockerfile"]).read_text()
