"""A package whose own list of files is wrong installs if its sha256 is right. Real damage is still found."""

import zipfile

import pytest

from support import packages
from support.packages import SITE, record_digest

CODE = "value = 'right'\n"
RIGHT = f"sha256={record_digest(CODE.encode())}"


def assert_sound_until_damaged(site, path):
    assert "again" not in site.accelenv("install", "tiny").stderr
    site.mirror.requests.clear()
    site.accelenv("envs", "remove", "tiny")
    file = site.install() / path
    for options in ((), ("--repair",)):
        assert "repair" not in site.accelenv("install", "tiny", *options).stderr
    assert site.mirror.requests == []
    file.write_text(CODE.replace("right", "wrong"))
    assert "repairing" in site.accelenv("install", "tiny", "--repair").stderr
    assert file.read_text() == CODE


@pytest.mark.parametrize(
    "record",
    [
        f"odd.py,{RIGHT},999\n",
        f"odd.py,sha256={record_digest(b'')},999\nabsent.py,{RIGHT},1\n",
        f"odd.py,sha256=A,{len(CODE)}\n",
        "",
        "odd.py,no size\n",
    ],
    ids=["size", "hash and an absent file", "no hash at all", "unlisted", "no table"],
)
def test_wheel(site, record):
    wheel = packages.add_wheel(site.index, "odd", "1.0", files={"odd.py": CODE})
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in (members | {"odd-1.0.dist-info/RECORD": record}).items():
            archive.writestr(name, content)
    packages.list_in_index(wheel)
    site.edit("environment.yml", "- trainer", "- trainer\n      - odd")
    site.accelenv("lock")
    assert_sound_until_damaged(site, f"{SITE}/odd.py")


@pytest.mark.parametrize("fault", [{"size_in_bytes": 999}, {"sha256": "0" * 64, "size_in_bytes": 1}, {"_path": "gone"}])
def test_conda_package(site, fault):
    def spoil(paths):
        return [*(paths if "_path" in fault else []), paths[0] | fault]

    packages.add_conda(site.channel, "odd", "1.0", {"share/odd": CODE}, listed=spoil)
    site.edit("environment.yml", "- pyengine", "- pyengine\n  - odd")
    site.accelenv("lock")
    assert_sound_until_damaged(site, "share/odd")


def test_damage_in_the_cache_is_not_taken_for_a_wrong_record(site):
    site.install()
    site.accelenv("envs", "remove", "tiny")
    for cached in (*site.home.rglob("helper/__init__.py"), *site.home.rglob("engine/__init__.py")):
        cached.write_text("raise SystemExit(1)\n")
    assert site.python("import engine, helper; print(helper.__version__)") == "1.0"
