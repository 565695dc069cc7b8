"""A project's image, with and without its code, and its dev container. It has no framework, so it builds quickly."""

import json
import os
import shutil

import pytest

FILES = {
    "pyproject.toml": """
[project]
name = "mine"
version = "1.2"
# Jupyter's kernel needs traitlets too, and promise has only a source archive.
dependencies = ["numpy", "traitlets<5.14", "promise"]
scripts.greet = "mine:greet"
""",
    "src/mine/__init__.py": "def greet(): print('hello')",
    "src/json.py": "raise SystemExit('it hides the standard library')",
    "src/numpy.py": "raise SystemExit('it hides a locked package')",
    "train.py": """
import importlib.metadata, json, mine, numpy, os, promise
numpy.save("weights", numpy.ones(1))
print(importlib.metadata.version("mine"), os.path.exists("data/rows"))
""",
    "data/rows": "",
    ".gitignore": "data/",
}


@pytest.fixture(scope="module")
def original(accelenv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    accelenv("init", "--target=cpu", "--frameworks=none", cwd=folder)
    return folder


@pytest.fixture
def project(original, tmp_path):
    return shutil.copytree(original, tmp_path / "a project")


def inspect(engine, name):
    return json.loads(engine("image", "inspect", name).stdout)[0]


def test_an_add_changes_only_the_last_layer_and_the_lock(accelenv, engine, project):
    before = inspect(engine, accelenv("build", "cpu", cwd=project).stdout.strip())["RootFS"]["Layers"]
    accelenv("add", "einops", cwd=project)
    built = accelenv("build", "cpu", cwd=project)
    assert "from source" not in built.stderr
    assert inspect(engine, built.stdout.strip())["RootFS"]["Layers"][:-2] == before[:-2]
    if engine.program == ["docker"]:
        sizes = engine("history", "--human=false", "--format={{.Size}}", built.stdout.strip()).stdout.split()
        assert sum([size for size in map(int, sizes) if size][:2]) < 5e6
    code = "import einops, mine, os; print(os.getcwd())"
    output = accelenv("run", "cpu", "--image", "--", "python", "-c", code, cwd=project / "data").stdout
    assert output == "/workspace/data\n"
    accelenv("test", "cpu", "--image", "--", "-k", "integrity and not order", cwd=project / "data")


def test_image_with_code_runs_alone_and_is_pushed(accelenv, engine, project):
    accelenv("build", "cpu", "--with-code", "--tag=localhost/mine", cwd=project)
    run = ["run", "--rm", "--network=none", "--user=4242", "localhost/mine"]
    assert engine(*run, "sh", "-ec", "python train.py; greet; bash -lc greet").stdout == "1.2 False\nhello\nhello\n"
    registry = f"--registry={os.environ['TESTBED_REGISTRY']}/mine"
    accelenv("build", "cpu", cwd=project)
    assert "no passing report" in accelenv.refuses("push", "cpu", "--with-code", registry, cwd=project, status=1)
    accelenv("test", "cpu", "--image", cwd=project)
    before = inspect(engine, "localhost/mine")["RootFS"]["Layers"]
    (project / "train.py").write_text("print('edited')")
    assert "--with-code" in accelenv.refuses("push", "cpu", "--with-code", registry, cwd=project, status=1)
    name = accelenv("build", "cpu", "--with-code", cwd=project).stdout.strip()
    assert inspect(engine, name)["RootFS"]["Layers"][:-1] == before[:-1]
    pushed = accelenv("push", "cpu", "--with-code", registry, cwd=project).stdout
    engine("rmi", name)
    assert accelenv("pull", "cpu", "--with-code", registry, cwd=project).stdout == pushed
    assert engine(*run[:-1], name, "python", "train.py").stdout == "edited\n"


def test_dev_container(accelenv, engine, project):
    if engine.program != ["docker"]:
        pytest.skip("not run: the dev container is tested on Docker")
    path = project / ".devcontainer/cpu/devcontainer.json"
    flags = ["--network=host"]
    if bundle := os.environ.get("SSL_CERT_FILE"):
        flags += [f"--volume={bundle}:/ca.pem:ro", "--env=ACCELENV_CA_BUNDLE=/ca.pem"]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"runArgs": flags}))
    variables = accelenv.variables | {"PATH": f"{os.path.dirname(accelenv.program[0])}:{os.environ['PATH']}"}
    devcontainer = type(engine)(variables, ["npx", "--yes", "@devcontainers/cli@0.80"])
    where = ["--workspace-folder", project, "--config", path]
    container = json.loads(devcontainer("up", *where, cwd=project).stdout.splitlines()[-1])["containerId"]

    def inside(script, status=0):
        return engine("exec", f"--workdir=/workspaces/{project.name}", container, "sh", "-ec", script, status=status)

    try:
        assert inside("python train.py; greet").stdout == "1.2 True\nhello\n"
        kernel = "import jupyter_client.manager as m, traitlets; m.start_new_kernel()[0].shutdown_kernel(now=True)"
        assert inside(f"python -c '{kernel}; print(traitlets.version_info[1])'").stdout == "13\n"
        inside("accelenv add einops; accelenv run -- python -c 'import einops'; python -c 'import einops'")
        inside("accelenv remove einops; sed -i 's/<5.14/<5.13/; s/scripts.greet/scripts.hail/' pyproject.toml")
        inside("accelenv lock; accelenv install; hail; ! command -v greet")
        assert "No module named 'einops'" in inside("python -c 'import einops'", status=1).stderr
        assert inside(f"python -c '{kernel}; print(traitlets.version_info[1])'").stdout == "12\n"
        inside("rm -rf /opt/env/lib/python3.*/site-packages/promise*; accelenv install; python -c 'import promise'")
        assert "Rebuild" in inside("accelenv install --repair", status=3).stderr
        assert "needs a project" in inside("cd /; accelenv lock", status=3).stderr
        assert not (project / ".venv").exists()
    finally:
        volumes = engine("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", container).stdout.split()
        engine("rm", "--force", container)
        engine("volume", "rm", *volumes)
