"""A small project that needs a system library, in its image and in its dev container."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from accelenv.base import resources
from support.command import Accelenv

UID = 65534  # the host needs an account for it. The image has one too, which makes it the hard case
IMPORT = ["run", "cpu", "--image", "--", "python", "-c", "import cv2; print(cv2.blur.__name__)"]
WORK = """
git init -q .
git -c user.email=a@b -c user.name=a commit -q --allow-empty -m first
mkdir -m 700 ~/.ssh
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key
ssh -G server | grep '^user '
mkdir "$(python -c 'import site; print(site.getsitepackages()[0])')/added"
python -c 'import cv2, ipykernel'
touch made
"""


@pytest.fixture(scope="module")
def project(accelenv):
    with tempfile.TemporaryDirectory() as top:  # pytest's own folders are closed to other users
        os.chmod(top, 0o755)
        (folder := Path(top, "vision")).mkdir()
        (folder / "requirements.txt").write_text("opencv-python\nnumpy\n")
        accelenv("init", "--target=cpu", "--frameworks=none", cwd=folder)
        accelenv("add", "--apt", "libgl1", "libglib2.0-0t64", cwd=folder)
        yield folder


def test_image_has_its_apt_packages_and_opencv_needs_none(accelenv, project, tmp_path):
    assert accelenv(*IMPORT, cwd=project).stdout == "blur\n"
    accelenv("run", "cpu", "--image", "--", "sh", "-c", "dpkg -s libgl1 && ! command -v git", cwd=project)
    copy = shutil.copytree(project, tmp_path / "copy")
    accelenv("remove", "--apt", "libgl1", cwd=copy)
    accelenv("run", "cpu", "--image", "--", "sh", "-c", "! dpkg -s libgl1", cwd=copy)
    assert accelenv(*IMPORT, cwd=copy).stdout == "blur\n"  # the lock brings libGL
    accelenv("add", "--apt", "libg.1", cwd=copy)  # as a pattern, it would match libgl1
    assert "has no apt package libg.1" in accelenv("build", "cpu", cwd=copy, status=2).stderr


def test_dev_container_of_another_user(accelenv, engine, project):
    if engine.program != ["docker"]:
        pytest.skip("not run: the dev container is tested on Docker")
    path, home = project / ".devcontainer/cpu/devcontainer.json", project.parent / "home"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"runArgs": ["--network=none"]}))
    shutil.copytree(
        os.environ["DOCKER_CONFIG"], home / "docker", symlinks=True, ignore=shutil.ignore_patterns("buildx")
    )
    subprocess.run(["npm", "install", "--silent", "--prefix", home, "@devcontainers/cli@0.80"], check=True)
    # On the system's Python, because this one may be in root's home.
    (home / "accelenv").write_text('#!/bin/sh\nexec /usr/bin/python3 -m accelenv "$@"\n')
    (home / "accelenv").chmod(0o755)
    subprocess.run(["chown", "-R", f"{UID}:{UID}", project, home], check=True)
    variables = accelenv.variables | {"HOME": home, "ACCELENV_HOME": home / "kit", "DOCKER_CONFIG": home / "docker"}
    variables |= {"TMPDIR": home, "PATH": f"{home}:{os.environ['PATH']}"}
    variables["PYTHONPATH"] = f"{resources.DATA / 'src'}:{Path(pytest.__file__).parents[1]}"
    docker_group = os.stat(os.environ["DOCKER_HOST"].removeprefix("unix://")).st_gid
    user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", f"--groups={docker_group}"]
    devcontainer = Accelenv(variables, [*user, str(home / "node_modules/.bin/devcontainer")])
    where = ["--workspace-folder", project, "--config", path]
    container = json.loads(devcontainer("up", *where, cwd=project).stdout.splitlines()[-1])["containerId"]
    volumes = engine("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", container).stdout.split()
    try:
        assert devcontainer("exec", *where, "sh", "-ec", WORK, cwd=project).stdout.split() == ["user", "user"]
    finally:
        engine("rm", "--force", container)
        engine("volume", "rm", *volumes)
    assert {(each.stat().st_uid, each.stat().st_gid) for each in (project / "made", project / ".git")} == {(UID, UID)}
