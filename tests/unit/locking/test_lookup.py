from datetime import date

import pytest

from accelenv.base.errors import SourceUnavailable
from accelenv.base.home import Home
from accelenv.locking.lookup import Lookup
from accelenv.model.packages import Wheel
from accelenv.network.sources import Sources
from support.mirror import Mirror
from support.packages import add_source, add_wheel, sha256


@pytest.fixture
def mirror(tmp_path):
    for minor in range(12):
        source = "always = 1\n" + "old = 1\n" * (minor < 4) + "new = 1\n" * (minor >= 9)
        files = {"lib/__init__.py": source, "lib/tools.py": "def old(): ..."}
        add_wheel(tmp_path / "index", "lib", f"1.{minor}.0", files=files, day=f"2020-{minor + 1:02}-01")
    mirror = Mirror(tmp_path / "index")
    yield mirror
    mirror.close()


@pytest.fixture
def lookup(mirror, tmp_path):
    variables = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": mirror.url}
    return lambda: Lookup.without_lease(Home(tmp_path / "home"), Sources.from_settings(variables))


def test_the_nearest_release_in_either_direction(lookup):
    assert lookup().missing("lib", "1.6", ["lib.old", "lib.always", "lib.new"]) == ["lib.old", "lib.new"]
    assert lookup().nearest("lib", "1.6", ["lib.old", "lib.always"]) == ("1.3.0", "<1.4", date(2020, 4, 1))
    assert lookup().nearest("lib", "1.0", ["lib.new"])[:2] == ("1.9.0", ">=1.9")
    assert lookup().nearest("lib", "", ["lib.new"])[:2] == ("1.11.0", ">=1.9")
    assert lookup().nearest("lib", "1.6", ["lib.old", "lib.new"]) is None
    assert lookup().moved_to("lib", "1.6", "lib.old") == "lib.tools.old"


def test_a_second_look_asks_nothing(lookup, mirror):
    def ask():
        return lookup().nearest("lib", "", ["lib.old"]).specifier, lookup().newest_on("lib", date(2020, 3, 9))

    assert ask() == ("<1.4", "1.2.0")
    mirror.requests.clear()
    assert ask() == ("<1.4", "1.2.0")
    assert not mirror.requests


def test_only_a_row_of_the_table_is_confirmed(lookup, mirror):
    add_wheel(mirror.folder, "pyyaml", "6", files={"yaml/__init__.py": ""})
    add_wheel(mirror.folder, "pillow", "6", files={"other.py": ""})
    add_wheel(mirror.folder, "ldm", "1")
    add_source(mirror.folder, "wget", "3")
    assert lookup().provider("yaml.loader") == ("pyyaml", True)
    assert lookup().provider("wget") == ("wget", True)
    assert lookup().provider("PIL") == ("pillow", False)
    assert lookup().provider("lib") == ("lib", False)
    assert lookup().provider("ldm") is lookup().provider("absent") is None


def test_what_a_wheel_lets_one_import(lookup, mirror):
    file = add_wheel(mirror.folder, "many", "1", files={"one.py": "", "fast.abi3.so": "", "ns/part/__init__.py": ""})
    assert lookup().top_modules(Wheel("many", "1", sha256(file.read_bytes()))) == {"one", "fast", "ns", "ns.part"}


def test_an_outage_is_not_kept_as_an_answer(lookup, mirror):
    mirror.faults[".whl"] = ["403"]
    with pytest.raises(SourceUnavailable):
        lookup().missing("lib", "1.6", ["lib.old"])
    assert lookup().missing("lib", "1.6", ["lib.old"]) == ["lib.old"]
