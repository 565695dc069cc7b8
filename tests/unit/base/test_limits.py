"""Input past a stated limit is refused. Without the limits, most of these would never end."""

import configparser
import os
from pathlib import Path

import pytest

from accelenv.base import limits
from accelenv.base.errors import BadInput
from accelenv.base.limits import DEEPEST, PastLimit
from accelenv.base.textfiles import read_ini, read_json, read_text, read_toml, read_yaml, require_format
from accelenv.repository import dependencies as repository
from support.projects import Project

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
GROUPS = "[dependency-groups]\n" + "".join(f'g{n} = [{{include-group = "g{n + 1}"}}]\n' for n in range(2000))
EXTRAS = '[project]\nname = "p"\ndependencies = ["p[e0]"]\n[project.optional-dependencies]\n' + "".join(
    f"""e{n} = ["p[e{n + 1}]; os_name == 'a{n}'", "p[e{n + 1}]; os_name == 'b{n}'"]\n""" for n in range(40)
)
DOUBLING = "from setuptools import setup\nv0 = ['a']\n" + "".join(f"v{n + 1} = v{n} + v{n}\n" for n in range(40))


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_yaml, ALIASES),
        (read_yaml, MERGES),
        (read_yaml, "a: &a [*a]"),
        (read_yaml, f"a: &a {'x' * 3000}\nb: [{'*a, ' * 2000}]"),
        (read_yaml, "[" * 5000),
        (read_yaml, "a: 1" + ":1" * 500_000),
        (read_toml, "a = " + "[" * 5000 + "]" * 5000),
        (read_toml, "a" + ".a" * 1_000_000 + " = 1"),
        (read_toml, "[a" + ' . "a"' * 100_000 + "]"),
        (read_toml, "a = 0x" + "f" * 10_000),
        (read_json, "[" * 100_000),
        (read_text, "#" * (limits.LARGEST_FILE + 1)),
        (lambda path: read_ini(path, configparser.ConfigParser()), "[a]\n" + "b\n" * 1_000_000),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else value.__name__,
)
def test_file_past_a_limit(tmp_path, read, text):
    with pytest.raises(PastLimit, match=str(tmp_path)):
        read(written(tmp_path, "file", text))


@pytest.mark.parametrize("read", [read_yaml, read_json])
def test_nesting_up_to_the_limit_is_read(tmp_path, read):
    assert read(written(tmp_path, "file", "[" * DEEPEST + "1" + "]" * DEEPEST))
    with pytest.raises(PastLimit):
        read(written(tmp_path, "file", "[" * (DEEPEST + 1) + "1" + "]" * (DEEPEST + 1)))


def test_ordinary_aliases_are_read(tmp_path):
    path = written(tmp_path, "file", "a: &a {x: [1]}\nb: {<<: *a, y: 2}\n")
    assert read_yaml(path)["b"] == {"x": [1], "y": 2}


@pytest.mark.parametrize("text", ["a: !!bool maybe", "a: !!timestamp x", "a: !!int ''", "a: 2020-13-45", "a: *b", "\0"])
def test_yaml_that_pyyaml_trips_over(tmp_path, text):
    with pytest.raises(BadInput, match="not valid YAML"):
        read_yaml(written(tmp_path, "file", text))


def test_pipe_or_device_in_a_files_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "zero").symlink_to("/dev/zero")
    for name in ("pipe", "zero"):
        with pytest.raises(BadInput, match="a pipe or a device"):
            read_text(tmp_path / name)
    reading, writing = os.pipe()
    os.write(writing, b"handed over")
    os.close(writing)
    assert read_text(Path(f"/dev/fd/{reading}")) == "handed over"
    os.close(reading)


@pytest.mark.parametrize(
    ("name", "text", "groups"),
    [
        ("environment.yml", ALIASES + "dependencies: [*a40]", []),
        ("requirements.txt", "a\n" * 2_000_000, []),
        ("pyproject.toml", GROUPS, ["g0"]),
        ("pyproject.toml", EXTRAS, []),
        ("Pipfile", "[packages]\n" + "".join(f'p{n} = "*"\n' for n in range(30_000)), []),
        ("setup.py", DOUBLING + "setup(install_requires=v40)", []),
    ],
    ids=["aliases", "lines", "groups", "extras", "Pipfile", "variables"],
)
def test_dependency_file_past_a_limit(tmp_path, name, text, groups):
    written(tmp_path, name, text)
    with pytest.raises(PastLimit, match=name):
        repository.read(tmp_path, [name], [], groups, {})


def test_too_many_includes(tmp_path):
    names = [written(tmp_path, f"r{number}", "").name for number in range(limits.MOST_INCLUDES)]
    written(tmp_path, "requirements.txt", "".join(f"-r {name}\n" for name in names))
    with pytest.raises(PastLimit, match="included files"):
        repository.read(tmp_path, ["requirements.txt"], [], [], {})


@pytest.mark.parametrize("start", ["a", "a @ https://example.invalid/a.whl"])
def test_marker_that_is_too_deep(tmp_path, start):
    written(tmp_path, "requirements.txt", f"{start} ; {'(' * 900}os_name == 'a'{')' * 900}")
    (fault,) = repository.read(tmp_path, ["requirements.txt"], [], [], {}).faults
    assert "50 brackets deep" in fault.problem


@pytest.mark.parametrize("name", ["requirements.txt", "environment.yml", "setup.cfg", "setup.py", "Pipfile"])
def test_merge_markers_in_a_dependency_file(tmp_path, name):
    written(tmp_path, name, "# setuptools setup\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")
    with pytest.raises(BadInput, match=f"{name}, line 2, has the markers"):
        repository.read(tmp_path, [name], [], [], {})


@pytest.mark.parametrize("found", ["1", True, 1.0, 0, [1]])
def test_format_of_the_wrong_type(found):
    with pytest.raises(BadInput, match="Write it as 1 or 2, without quotes"):
        require_format(found, 2, Path("file"))


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[3] / "docs/reference/formats.md").read_text().split("## Limits")[1].split("##")[0]
    for name, value in vars(limits).items():
        if name.isupper():
            assert (f" {value // 10**6} MB" if name == "LARGEST_FILE" else f"| {value:,}") in page


def test_own_code_is_imported_from_a_folder_with_any_name(site, tmp_path):
    project = Project(site, tmp_path / "a:b c'd\"e\n$f")
    project.write("src/own.py", "name = 'mine'")
    project.init()
    assert project.python("import own; print(own.name)") == "mine"
