import json
import re
import subprocess
import sys

import pytest
import yaml

from accelenv.project.target_folder import TargetFolder
from support.command import snapshot
from support.packages import add_conda, add_wheel, sha256


def lock_in(folder):
    return TargetFolder(folder.parents[1]).lock(folder.parent.name, folder.name)


def wheels(folder):
    return {wheel.name: wheel for wheel in lock_in(folder).wheels}


def versions(site):
    return lock_in(site.folder).distributions


def publish_newer(site):
    site.add_engine(site.channel, "2.0")
    add_wheel(site.index, "helper", "2.0")
    add_wheel(site.index, "trainer", "2.0", requires=["engine", "helper"])


def test_lock_has_each_files_hash_and_no_address(site):
    assert wheels(site.folder)["helper"].sha256 == sha256(
        (site.index / "helper/helper-1.0-py3-none-any.whl").read_bytes()
    )
    for package in lock_in(site.folder).conda:
        assert package.sha256 == sha256((site.channel / package.subdir / package.file).read_bytes())
    assert not any(b"://" in content or b"127.0" in content for content in snapshot(site.envs).values())


def test_what_conda_provides_is_not_a_wheel_too(site):
    assert set(wheels(site.folder)) == {"trainer", "helper"}
    assert lock_in(site.folder).provided == {"engine": "1.0"}


def test_wheels_requirement_is_checked_against_condas_version(site):
    add_wheel(site.index, "engine", "3.0")
    add_wheel(site.index, "demanding", "1.0", requires=["engine>=3"])
    site.edit("environment.yml", "- trainer", "- trainer\n      - demanding")
    before = snapshot(site.envs)
    message = site.accelenv.refuses("lock", status=2)
    assert "demanding" in message
    assert "conda provides engine 1.0" in message
    assert snapshot(site.envs) == before


def test_relocking_changes_nothing_and_needs_no_network(site):
    publish_newer(site)
    before = snapshot(site.envs)
    assert "unchanged" in site.accelenv("lock").stdout
    assert snapshot(site.envs) == before
    assert site.mirror.requests == []


def test_a_changed_spec_keeps_every_other_version(site):
    publish_newer(site)
    add_wheel(site.index, "extra", "1.0")
    add_conda(site.channel, "tool", "1.0", {"bin/tool": ""})
    site.edit("environment.yml", "  - pip:\n", "  - tool\n  - pip:\n      - extra\n")
    assert "tool: none -> 1.0" in site.accelenv("lock").stdout
    assert versions(site) == {"engine": "1.0", "trainer": "1.0", "helper": "1.0", "extra": "1.0"}


@pytest.mark.parametrize(
    ("arguments", "upgraded"),
    [
        (["--upgrade"], {"engine", "trainer", "helper"}),
        (["tiny", "--upgrade", "Helper"], {"helper"}),
        (["-P", "engine"], {"engine"}),
    ],
)
def test_upgrade(site, arguments, upgraded):
    publish_newer(site)
    site.accelenv("lock", *arguments)
    assert {name for name, version in versions(site).items() if version == "2.0"} == upgraded
    site.accelenv("lock", "--check")


def test_upgrade_of_an_unknown_package_is_refused(site):
    assert "'helpr'" in site.accelenv.refuses("lock", "--upgrade", "helpr", status=2)


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("environment.yml", "- trainer", "- trainer>=2", "pip packages"),
        ("environment.yml", "- pyengine", "- pyengine=2", "conda packages"),
        ("requirements.lock", "helper==1.0", "helper==2.0", "edited"),
    ],
)
def test_check_finds_a_stale_lock_offline(site, name, old, new, reason):
    site.edit(name, old, new)
    before = snapshot(site.envs)
    assert reason in site.accelenv.refuses("lock", "--check", status=1)
    assert snapshot(site.envs) == before
    assert site.mirror.requests == []


def test_relocking_mends_edited_hashes(site):
    before = snapshot(site.envs)
    site.edit("requirements.lock", wheels(site.folder)["helper"].sha256, "0" * 64)
    site.edit("conda.lock", lock_in(site.folder).conda[0].sha256, "1" * 64)
    site.accelenv("lock")
    assert versions(site) == {"engine": "1.0", "trainer": "1.0", "helper": "1.0"}
    assert snapshot(site.envs)[f"tiny/{site.folder.name}/conda.lock"] == before[f"tiny/{site.folder.name}/conda.lock"]
    site.install()


def test_any_platform_locks_from_this_host_for_its_floor(site):
    fitting = {
        "linux-64": "manylinux_2_28_x86_64",
        "linux-aarch64": "manylinux2014_aarch64",
        "osx-arm64": "macosx_14_0_arm64",
    }
    for tag in (*fitting.values(), "manylinux_2_34_x86_64", "macosx_15_0_arm64", "win_amd64"):
        add_wheel(site.index, "native", "1.0", tag=f"py3-none-{tag}")
    add_wheel(site.index, "mac-only", "1.0")
    spec = (
        site.folder / "environment.yml"
    ).read_text() + "      - native\n      - mac-only; sys_platform == 'darwin'\n"
    for platform in fitting:
        (site.envs / "tiny" / platform).mkdir(exist_ok=True)
        (site.envs / "tiny" / platform / "environment.yml").write_text(spec)
    table = site.envs / "targets.toml"
    table.write_text(re.sub(r"platforms = .*", f"platforms = {json.dumps(list(fitting))}", table.read_text()))
    site.accelenv("lock")
    for platform, tag in fitting.items():
        locked = wheels(site.envs / "tiny" / platform)
        assert locked["native"].file == f"native-1.0-py3-none-{tag}.whl"
        assert ("mac-only" in locked) == (platform == "osx-arm64")


@pytest.fixture
def vendor(site):
    """The tiny target, taking `helper` from a vendor's index that has nothing yet."""
    with (site.envs / "targets.toml").open("a") as table:
        table.write('index = { name = "the-vendor", packages = ["helper"] }\n')
    site.edit(
        "environment.yml",
        "- trainer",
        "- --extra-index-url http://127.0.0.1:9/whl\n      - trainer\n      - helper==1.0+gpu",
    )
    add_wheel(site.index, "runtime", "1.0")
    (site.folder / "reported.toml").write_text(
        f'format = 1\n[[wheels]]\nfile = "helper-1.0+gpu-py3-none-any.whl"\n'
        f'sha256 = "{"a" * 64}"\nrequires = ["runtime"]\n'
    )
    return site.mirror.folder / "vendor"


def test_vendor_wheels_are_reported_until_their_index_answers(site, vendor):
    assert "not yet checked against a download" in site.accelenv("lock").stderr
    locked = wheels(site.folder)
    assert (locked["helper"].sha256, locked["helper"].unverified) == ("a" * 64, True)
    assert not locked["runtime"].unverified
    assert "unchanged" in site.accelenv("lock").stdout
    assert "ACCELENV_INDEX_THE_VENDOR" in site.accelenv.refuses("install", "tiny", status=3)

    real = add_wheel(vendor, "helper", "1.0+gpu", requires=["other-runtime"])
    add_wheel(site.index, "other-runtime", "1.0")
    add_wheel(vendor, "other-runtime", "9.0")  # the vendor's index serves only what it is named for
    site.accelenv.variables["ACCELENV_INDEX_THE_VENDOR"] = f"{site.mirror.url}/vendor"
    assert "not the reported one" in site.accelenv("lock").stderr
    locked = wheels(site.folder)
    assert (locked["helper"].sha256, locked["helper"].unverified) == (sha256(real.read_bytes()), False)
    assert versions(site) == {"engine": "1.0", "trainer": "1.0", "helper": "1.0+gpu", "other-runtime": "1.0"}
    assert site.python("import helper; print(helper.__version__)") == "1.0+gpu"

    del site.accelenv.variables["ACCELENV_INDEX_THE_VENDOR"]
    site.accelenv.refuses("lock", "--upgrade", status=3)
    assert wheels(site.folder) == locked


def test_exports_use_the_users_mirror(site, tmp_path):
    explicit = site.accelenv("export", "tiny", "--format", "conda-explicit").stdout.splitlines()
    python, engine = explicit[explicit.index("@EXPLICIT") + 1 :]
    assert "/python-" in python
    archive = site.channel / site.folder.name / "pyengine-1.0-0.tar.bz2"
    assert engine == f"{site.mirror.url}/forge/{site.folder.name}/{archive.name}#{sha256(archive.read_bytes())}"

    document = yaml.safe_load(site.accelenv("export", "tiny", "--format", "environment-yml").stdout)
    assert document["channels"] == [f"{site.mirror.url}/forge"]
    assert "pyengine=1.0=0" in document["dependencies"]

    requirements = tmp_path / "requirements.txt"
    requirements.write_text(site.accelenv("export", "tiny", "--format", "requirements").stdout)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--require-hashes", "--no-deps", "--target", tmp_path / "out"]
    subprocess.run([*uv, "-r", requirements], env=site.accelenv.variables, check=True)
    assert (tmp_path / "out/trainer/__init__.py").exists()
