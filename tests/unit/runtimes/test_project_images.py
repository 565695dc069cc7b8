"""The build context of a fitted project's image. tests/images builds one on a real engine."""

import os
import re
from types import SimpleNamespace

import pytest
import tomlkit

from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.home import Home
from accelenv.model.packages import Wheel
from accelenv.project import lock_format
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images import verdicts
from accelenv.runtimes.images.engine import Image
from accelenv.runtimes.images.recipe import Recipe
from accelenv.runtimes.publishing import transfer
from support.locks import SHIPPED

HASH = "0" * 64
GIT = Wheel("tool", "1.0", "a" * 40, "", git=f"git+https://example.org/tool@{'a' * 40}", build="python")


def local(path, build="python"):
    return Wheel(f"local-{build}", "1.0", HASH, "", path=path, build=build)


@pytest.fixture
def recipe_of(tmp_path):
    """Makes a project from the cpu target, with wheels added or left out, and returns its recipe."""

    def make(*added, without=(), platform="linux-64", dev=(), settings="", environ=(), requires=(), **changes):
        flags = {name: changes.pop(name, False) for name in ("with_dev", "with_code")}
        target, locks = SHIPPED.targets["cpu"]._replace(**changes), []
        for lock in SHIPPED.of_target("cpu"):
            wheels = [*(wheel for wheel in lock.wheels if not wheel.name.startswith(without)), *added]
            lock = lock._replace(requires={**lock.requires, **dict(requires)}, direct=[each.name for each in added])
            locks.append(lock._replace(target=target, wheels=wheels, dev=frozenset(dev), fitted=True))
        (tmp_path / "accelenv.lock").write_text(lock_format.excerpt(locks))
        (tmp_path / "pyproject.toml").write_text(f"[tool.accelenv]\n{settings}")
        return Recipe.of(Workspace(dict(environ), tmp_path), target, platform, **flags)

    return make


def dockerfile(recipe):
    return recipe.files[recipe.dockerfile_name].decode()


def sized(name, megabytes):
    return Wheel(name, "1.0", HASH, f"{name}-1.0-py3-none-any.whl", disk_bytes=int(megabytes * 10**6))


def layers(recipe):
    """The names of the wheels that each layer below the last adds."""
    found, below = {}, set()
    for name in re.findall(r"layers/(\w+)", dockerfile(recipe)):
        lock = tomlkit.loads(recipe.files[f"layers/{name}/accelenv.lock"].decode())
        names = {wheel["name"] for wheel in lock["wheel"]}
        found[name], below = names - below, names
    return found


@pytest.mark.parametrize(
    ("added", "changed"),
    [
        (sized("einops", 0.5), []),
        (GIT._replace(git="", file="tool-1.0.tar.gz", sha256=HASH, disk_bytes=10**9), []),
        (sized("timm", 15), ["medium"]),
        (sized("pyarrow", 150), ["large", "medium"]),
        (sized("nvidia-nccl", 0.5), ["base", "large", "medium"]),
    ],
)
def test_an_add_leaves_the_layers_of_larger_packages(recipe_of, added, changed):
    others = sized("transformers", 100), sized("regex", 0.5), sized("typer", 2)
    before = recipe_of(*others, requires={"transformers": ["regex"]}).files
    recipe = recipe_of(*others, added, requires={"transformers": ["regex"]})
    differing = [name for name in before if name.endswith(".lock") and before[name] != recipe.files[name]]
    assert differing == ["envs/accelenv.lock", *(f"layers/{name}/accelenv.lock" for name in changed)]
    found = layers(recipe)
    assert {"keras", "tensorflow-cpu"} <= found["base"]
    assert ({"transformers", "regex"} <= found["large"], "typer" in found["medium"]) == (True, True)


def test_nothing_that_an_add_changes_comes_before_the_last_layer(recipe_of):
    for with_dev in (False, True):
        lower, _, _ = dockerfile(recipe_of(with_dev=with_dev)).partition("source=envs,")
        assert "kit.sh cpu" in lower
        assert not re.search(r"LOCK_DIGEST|COPY envs", lower)


def test_project_with_other_frameworks_has_none_of_the_targets(recipe_of):
    options = {"without": ("tensorflow",), "backends": ["jax"], "on_device": ["jax"]}
    recipe = recipe_of(GIT, **options)
    assert not any(b'name = "tensorflow' in text for name, text in recipe.files.items() if name.endswith(".lock"))
    assert "KERAS_BACKEND=jax" in dockerfile(recipe)
    assert "packages.sh git\n" in dockerfile(recipe)
    assert recipe.tag == recipe_of(GIT, platform="linux-aarch64", **options).tag


def test_consent_to_missing_kernels_reaches_the_build(recipe_of):
    recipe = recipe_of(GIT, environ={"ACCELENV_WITHOUT_KERNELS": "tool,not-locked"})
    assert "    ACCELENV_WITHOUT_KERNELS=tool sh /steps/layer.sh" in dockerfile(recipe)
    assert "KERNELS" not in dockerfile(recipe_of(GIT))


def test_image_without_a_framework_names_no_backend(recipe_of):
    recipe = recipe_of(without=("keras",), backends=[], on_device=[])
    assert "KERAS_BACKEND" not in dockerfile(recipe) + " ".join(recipe.variables)
    assert "packages.sh" not in dockerfile(recipe)


def test_context_has_only_the_local_packages_that_are_built(recipe_of, tmp_path):
    for name in ("ops/configure", "ops/kernel.c", "mine/secret.py", "wheels/one.whl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"a\r\nb")
    (tmp_path / "ops/configure").chmod(0o700)
    wheels = local("ops", "compiler"), local("mine", "none"), local("wheels/one.whl", "")._replace(name="one")
    recipe = recipe_of(*wheels)
    carried = {name: content for name, content in recipe.files.items() if "/_local/" in name}
    names = ("ops/configure", "ops/kernel.c", "wheels/one.whl")
    assert carried == {f"envs/_local/{name}": b"a\r\nb" for name in names}
    recipe.write_context(tmp_path / "context")
    assert os.access(tmp_path / "context/envs/_local/ops/configure", os.X_OK)


@pytest.mark.parametrize(("path", "words"), [("../sibling", "outside the project"), ("absent", "is missing")])
def test_local_package_that_cannot_be_carried_is_refused(recipe_of, path, words):
    with pytest.raises(BadInput, match=words):
        dockerfile(recipe_of(local(path)))


def test_a_build_sees_the_apt_packages_and_is_kept_only_for_the_same(recipe_of):
    texts = [dockerfile(recipe_of(GIT, settings=each)) for each in ('apt = ["libsndfile1-dev"]', "")]
    assert texts[0].index("libsndfile1-dev") < texts[0].index("source=envs,")
    assert len({re.search(r"type=cache,id=([^,]+)", text)[1] for text in texts}) == 2


def test_only_a_dev_container_gets_development_packages(recipe_of):
    plain_tag = recipe_of().tag
    assert recipe_of(GIT, dev=[GIT.name]).tag == plain_tag
    assert GIT.git.encode() in recipe_of(GIT, dev=[GIT.name], with_dev=True).files["envs/accelenv.lock"]


def test_context_has_no_ignored_file_and_no_token(recipe_of, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/kernel.c").touch()
    (tmp_path / "ops/.env").write_text("DB_PASSWORD=hunter2")
    with pytest.raises(BadInput, match=r"ops/\.env"):
        recipe_of(local("ops", "compiler")).write_context(tmp_path / "context")
    (tmp_path / ".gitignore").write_text(".env")
    recipe_of(local("ops", "compiler")).write_context(tmp_path / "context")
    assert os.listdir(tmp_path / "context/envs/_local/ops") == ["kernel.c"]


def code_in(recipe, folder):
    recipe.write_context(folder)
    return {str(path.relative_to(folder / "code")): path for path in folder.glob("code/**/*") if path.is_file()}


def test_code_is_what_git_would_keep(recipe_of, tmp_path, tmp_path_factory):
    texts = {"train.py": "a\r\n", "go.sh": "", "weights": "0" * 10**6, "data/rows": "", "src/mine/_version.py": ""}
    for name, text in (texts | {".gitignore": "data/\n_version.py"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "go.sh").chmod(0o700)
    recipe = recipe_of(with_code=True, settings='[tool.setuptools_scm]\nversion_file = "src/mine/_version.py"')
    found = code_in(recipe, tmp_path_factory.mktemp("context"))
    small = ".gitignore", "accelenv.lock", "go.sh", "pyproject.toml", "src/mine/_version.py", "train.py"
    assert set(found) == {"installed/code.pth", "large/weights", *(f"small/{name}" for name in small)}
    assert found["small/train.py"].read_bytes() == b"a\r\n"
    assert [name for name, path in found.items() if os.access(path, os.X_OK)] == ["small/go.sh"]
    assert code_in(recipe_of(), tmp_path_factory.mktemp("context")) == {}


def test_version_that_only_git_knows_goes_into_the_image(recipe_of):
    settings = '[project]\nname = "mine"\ndynamic = ["version"]\n[tool.setuptools_scm]'
    recipe = recipe_of(with_code=True, settings=settings, environ={"SETUPTOOLS_SCM_PRETEND_VERSION": "3.1"})
    assert "ENV SETUPTOOLS_SCM_PRETEND_VERSION_FOR_MINE=3.1\n" in dockerfile(recipe)
    assert "code/installed/accelenv-metadata/mine-3.1.dist-info/METADATA" in recipe.files


def test_code_counts_only_in_its_own_images_tag(recipe_of, tmp_path):
    def tags():
        return recipe_of().tag, recipe_of(with_code=True).tag

    (tmp_path / "train.py").touch()
    seen = [tags()]
    (tmp_path / "train.py").write_text("changed")
    seen.append(tags())
    (tmp_path / "train.py").chmod(0o755)
    plain, with_code = map(set, zip(*seen, tags(), strict=True))
    assert (len(plain), len(with_code)) == (1, 3)
    assert recipe_of().name != recipe_of(with_code=True).name


def test_code_that_an_image_must_not_or_cannot_hold_is_refused(recipe_of, tmp_path, tmp_path_factory):
    with pytest.raises(BadInput, match=r"code in \.\./shared"):
        dockerfile(recipe_of(with_code=True, settings='paths = ["../shared"]'))
    with pytest.raises(BadInput, match="mounts the project's files"):
        recipe_of(with_code=True, with_dev=True)
    with pytest.raises(BadInput, match="needs a project"):
        Recipe.of(Workspace({}), SHIPPED.targets["cpu"], "linux-64", with_code=True)
    (tmp_path / ".env").write_text("DB_PASSWORD=hunter2")
    with pytest.raises(BadInput, match=r"password in \.env"):
        recipe_of(with_code=True).write_context(tmp_path_factory.mktemp("context"))
    with (tmp_path / "data").open("wb") as sparse:
        sparse.truncate(3 * 10**9)
    with pytest.raises(BadInput, match=r"Add the data to \.gitignore"):
        dockerfile(recipe_of(with_code=True))


def test_code_on_other_layers_than_the_tested_ones_is_not_pushed(recipe_of, tmp_path_factory):
    recipe, home = recipe_of(with_code=True), Home(tmp_path_factory.mktemp("home"))
    tested = Image("sha256:a", {}, ["system", "packages"])
    report = {"format": 1, "image": tested.id, "ok": True, "complete": True, "failed": 0, "evidence": "hardware"}
    verdicts.record(home, tested, report)
    images = {recipe_of().local_name: tested, recipe.local_name: Image("sha256:b", {}, ["system", "others", "code"])}
    with pytest.raises(CheckFailed, match="doesn't lie on the layers that were tested"):
        transfer.push(SimpleNamespace(image=images.get), recipe, None, None, home)
