"""The build context of a fitted project's image. tests/images builds one on a real engine."""

import os
import shutil

import pytest
import tomli_w

from accelenv.base import resources
from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_toml
from accelenv.model import targets
from accelenv.model.lock import Lock, content_digest, variants
from accelenv.project import wheel_lock
from accelenv.project.wheel_lock import Wheel
from accelenv.runtimes.images.recipe import Recipe

HASH = "0" * 64
GIT = Wheel("tool", "1.0", "a" * 40, "", git=f"git+https://example.org/tool@{'a' * 40}", build="python")


def local(path, build="python"):
    return Wheel(f"local-{build}", "1.0", HASH, "", path=path, build=build)


@pytest.fixture
def recipe_of(tmp_path):
    """Makes a project from the cpu target, with wheels added or left out, and returns its recipe."""

    def make(*added, without=(), platform="linux-64", **changes):
        locks = tmp_path / "accelenv-locks"
        shutil.rmtree(locks, ignore_errors=True)
        for folder in (locks, locks / "_base"):
            shutil.copytree(resources.TARGETS / "cpu", folder / "cpu")
        shutil.copy(resources.TARGETS / "targets.toml", locks / "_base")
        row = read_toml(locks / "_base/targets.toml")["targets"]["cpu"] | {"fitted": True, **changes}
        (locks / "targets.toml").write_text(tomli_w.dumps({"format": 2, "targets": {"cpu": row}}))
        (tmp_path / "pyproject.toml").write_text("[tool.accelenv]\n")
        target = targets.find("cpu", locks)
        for variant in variants(target):
            pip = Lock.load(variant).pip
            wheels = [wheel for wheel in pip.wheels if not wheel.name.startswith(without)]
            variant.wheel_lock_path.write_text(wheel_lock.dumps(pip._replace(wheels=[*wheels, *added])))
        return Recipe.of(target, platform)

    return make


def dockerfile(recipe):
    return recipe.files[recipe.dockerfile_name].decode()


def test_project_that_keeps_the_frameworks_is_one_more_layer(recipe_of):
    recipe, plain = recipe_of(GIT, direct=["tool"]), Recipe.of(targets.find("cpu"), "linux-64")
    assert "FROM target" in dockerfile(recipe)
    shared = [name for name in plain.files if name != plain.dockerfile_name]
    assert [name for name in shared if recipe.files[name] != plain.files[name]] == []
    assert b'"tool"' in recipe.files["project/targets.toml"]


def test_project_with_other_frameworks_is_built_from_its_own_lock(recipe_of):
    options = {"without": ("tensorflow",), "backends": ["jax"], "on_device": ["jax"]}
    recipe = recipe_of(GIT, **options)
    assert not any(name.startswith("project/") for name in recipe.files)
    assert b"tensorflow" not in recipe.files["envs/cpu/linux-64/requirements.lock"]
    assert "FROM target" not in dockerfile(recipe)
    assert "KERAS_BACKEND=jax" in dockerfile(recipe)
    assert "apt_install git" in dockerfile(recipe)
    assert recipe.tag == recipe_of(GIT, platform="linux-aarch64", **options).tag


def test_image_without_a_framework_names_no_backend(recipe_of):
    recipe = recipe_of(without=("keras",), backends=[], on_device=[])
    assert "KERAS_BACKEND" not in dockerfile(recipe) + " ".join(recipe.variables)
    assert "apt_install git" not in dockerfile(recipe)


@pytest.mark.parametrize(("without", "inside"), [((), "project"), (("keras",), "envs")])
def test_context_has_only_the_local_packages_that_are_built(recipe_of, tmp_path, without, inside):
    for name in ("ops/configure", "ops/kernel.c", "mine/secret.py", "wheels/one.whl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"a\r\nb")
    (tmp_path / "ops/configure").chmod(0o700)
    wheels = local("ops", "compiler"), local("mine", "none"), local("wheels/one.whl", "")._replace(name="one")
    recipe = recipe_of(*wheels, without=without)
    carried = {name: content for name, content in recipe.files.items() if "/_local/" in name}
    names = ("ops/configure", "ops/kernel.c", "wheels/one.whl")
    assert carried == {f"{inside}/_local/{name}": b"a\r\nb" for name in names}
    assert ("COPY envs/_local" in dockerfile(recipe)) == (inside == "envs")
    recipe.write_context(tmp_path / "context")
    assert os.access(tmp_path / "context" / inside / "_local/ops/configure", os.X_OK)


@pytest.mark.parametrize(("path", "words"), [("../sibling", "outside the project"), ("absent", "is missing")])
def test_local_package_that_cannot_be_carried_is_refused(recipe_of, path, words):
    with pytest.raises(BadInput, match=words):
        dockerfile(recipe_of(local(path)))


@pytest.mark.parametrize(("build", "installs"), [("python", 1), ("compiler", 2), ("torch", 2)])
def test_apt_packages_reach_the_installing_stage_only_for_a_compiler(recipe_of, tmp_path, build, installs):
    recipe = recipe_of(GIT._replace(build=build), without=("keras",))
    (tmp_path / "pyproject.toml").write_text('[tool.accelenv]\napt = ["libsndfile1-dev"]\n')
    assert dockerfile(recipe).count("packages.sh libsndfile1-dev") == installs
    assert "libsndfile1-dev" in dockerfile(recipe).partition("AS image")[2].partition("AS dev")[0]


def test_only_a_dev_container_gets_development_packages(recipe_of):
    plain = recipe_of()
    plain_files = plain.files
    for variant in variants(plain.target):
        lock = Lock.load(variant)
        wheels = [*lock.pip.wheels, GIT]
        digest = content_digest(lock.conda.packages, wheels)
        pip = lock.pip._replace(wheels=wheels, content_digest=digest, dev=frozenset([GIT.name]))
        variant.wheel_lock_path.write_text(wheel_lock.dumps(pip))
    image, dev_container = (Recipe.of(plain.target, "linux-64", with_dev) for with_dev in (False, True))
    name = "project/cpu/linux-64/requirements.lock"
    assert (image.lock.digest, image.files[name]) == (plain.lock.digest, plain_files[name])
    assert GIT.git.encode() in dev_container.files[name]
