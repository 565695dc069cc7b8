"""A project's image, and its dev container."""

import json
import os

import pytest


@pytest.fixture(scope="module")
def project(accelenv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a project")
    (folder / "src/mine").mkdir(parents=True)
    (folder / "src/mine/__init__.py").touch()
    (folder / "data").mkdir()
    accelenv("init", "--target=cpu", cwd=folder)
    accelenv("add", "einops", "termcolor<3", cwd=folder)  # the second moves a pin of the target
    accelenv("add", "--conda", "tabulate", cwd=folder)
    return folder


def test_image_is_the_targets_layers_and_one_more(accelenv, engine, image, project):
    own = accelenv("build", "cpu", cwd=project).stdout.strip()
    plain, extended = (json.loads(engine("image", "inspect", name).stdout)[0] for name in (image, own))
    assert extended["RootFS"]["Layers"][:-1] == plain["RootFS"]["Layers"]
    assert extended["Size"] - plain["Size"] < 50e6
    code = "import einops, mine, os, tabulate, importlib.metadata as m; print(os.getcwd(), m.version('termcolor')[0])"
    output = accelenv("run", "cpu", "--image", "--", "python", "-c", code, cwd=project / "data").stdout
    assert output == "/workspace/data 2\n"
    accelenv("test", "cpu", "--image", "--", "-k", "integrity and not order", cwd=project / "data")


def test_dev_container(accelenv, engine, project):
    if engine.program != ["docker"]:
        pytest.skip("not run: the dev container is tested on Docker")
    path = project / ".devcontainer/cpu/devcontainer.json"
    settings = json.loads(path.read_text())
    path.write_text(json.dumps(settings | {"updateRemoteUserUID": False, "runArgs": ["--network=none"]}))
    variables = accelenv.variables | {"PATH": f"{os.path.dirname(accelenv.program[0])}:{os.environ['PATH']}"}
    devcontainer = type(engine)(variables, ["npx", "--yes", "@devcontainers/cli@0.80"])
    where = ["--workspace-folder", project, "--config", path]
    project.chmod(0o755)
    container = json.loads(devcontainer("up", *where, cwd=project).stdout.splitlines()[-1])["containerId"]
    try:
        assert devcontainer("exec", *where, "python", "-c", "import einops, mine; print('ok')").stdout.strip() == "ok"
    finally:
        engine("rm", "--force", "--volumes", container)
