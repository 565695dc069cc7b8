"""The build context of a fitted project's image. tests/images builds one on a real engine."""

import os

import pytest

from accelenv.base.errors import BadInput
from accelenv.model.packages import Wheel
from accelenv.project import lock_format
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images.recipe import Recipe
from support.locks import NO_PROJECT, SHIPPED

HASH = "0" * 64
GIT = Wheel("tool", "1.0", "a" * 40, "", git=f"git+https://example.org/tool@{'a' * 40}", build="python")


def local(path, build="python"):
    return Wheel(f"local-{build}", "1.0", HASH, "", path=path, build=build)


@pytest.fixture
def recipe_of(tmp_path):
    """Makes a project from the cpu target, with wheels added or left out, and returns its recipe."""

    def make(*added, without=(), platform="linux-64", dev=(), with_dev=False, settings="", environ=(), **changes):
        target, locks = SHIPPED.targets["cpu"]._replace(**changes), []
        for lock in SHIPPED.of_target("cpu"):
            wheels = [*(wheel for wheel in lock.wheels if not wheel.name.startswith(without)), *added]
            locks.append(lock._replace(target=target, wheels=wheels, dev=frozenset(dev), fitted=True))
        (tmp_path / "accelenv.lock").write_text(lock_format.excerpt(locks))
        (tmp_path / "pyproject.toml").write_text(f"[tool.accelenv]\n{settings}")
        return Recipe.of(Workspace(dict(environ), tmp_path), target, platform, with_dev)

    return make


def dockerfile(recipe):
    return recipe.files[recipe.dockerfile_name].decode()


def test_project_that_keeps_the_frameworks_is_one_more_layer(recipe_of):
    recipe, plain = recipe_of(GIT), Recipe.of(NO_PROJECT, SHIPPED.targets["cpu"], "linux-64")
    assert "FROM target" in dockerfile(recipe)
    shared = [name for name in plain.files if name != plain.dockerfile_name]
    assert [name for name in shared if recipe.files[name] != plain.files[name]] == []
    assert b'"tool"' in recipe.files["project/accelenv.lock"]


def test_project_with_other_frameworks_is_built_from_its_own_lock(recipe_of):
    options = {"without": ("tensorflow",), "backends": ["jax"], "on_device": ["jax"]}
    recipe = recipe_of(GIT, **options)
    assert not any(name.startswith("project/") for name in recipe.files)
    assert b'name = "tensorflow' not in recipe.files["envs/accelenv.lock"]
    assert "FROM target" not in dockerfile(recipe)
    assert "KERAS_BACKEND=jax" in dockerfile(recipe)
    assert "apt_install git" in dockerfile(recipe)
    assert recipe.tag == recipe_of(GIT, platform="linux-aarch64", **options).tag


@pytest.mark.parametrize(("without", "step"), [((), "project.sh"), (("jax",), "environment.sh")])
def test_consent_to_missing_kernels_reaches_the_build(recipe_of, without, step):
    recipe = recipe_of(GIT, without=without, environ={"ACCELENV_WITHOUT_KERNELS": "tool,not-locked"})
    assert f"    ACCELENV_WITHOUT_KERNELS=tool sh /steps/{step}" in dockerfile(recipe)
    assert "KERNELS" not in dockerfile(recipe_of(GIT, without=without))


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
    recipe = recipe_of(GIT._replace(build=build), without=("keras",), settings='apt = ["libsndfile1-dev"]')
    assert dockerfile(recipe).count("packages.sh libsndfile1-dev") == installs
    assert "libsndfile1-dev" in dockerfile(recipe).partition("AS image")[2].partition("AS dev")[0]


def test_only_a_dev_container_gets_development_packages(recipe_of):
    plain_tag = recipe_of().tag
    assert recipe_of(GIT, dev=[GIT.name]).tag == plain_tag
    assert GIT.git.encode() in recipe_of(GIT, dev=[GIT.name], with_dev=True).files["project/accelenv.lock"]


def test_context_has_no_ignored_file_and_no_token(recipe_of, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/kernel.c").touch()
    (tmp_path / "ops/.env").write_text("DB_PASSWORD=hunter2")
    with pytest.raises(BadInput, match=r"ops/\.env"):
        recipe_of(local("ops", "compiler")).write_context(tmp_path / "context")
    (tmp_path / ".gitignore").write_text(".env")
    recipe_of(local("ops", "compiler")).write_context(tmp_path / "context")
    assert os.listdir(tmp_path / "context/project/_local/ops") == ["kernel.c"]
