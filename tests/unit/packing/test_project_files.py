"""Which of a project's files a pack has, and what is taken out of them."""

import pytest

from accelenv.base import leaks
from accelenv.base.errors import BadInput
from accelenv.packing import project_files, settings_files
from accelenv.project import projects
from support.packages import source_files
from support.projects import Project

TOKEN = "hf_" + "aB3" * 12


@pytest.fixture
def project(site, tmp_path):
    return Project(site, tmp_path / "project")


def packed(project, *included):
    members = project_files.gather(projects.at(project.folder), [project.folder / each for each in included], {})
    return {
        name.removeprefix("project/"): source if isinstance(source, bytes) else source.read_bytes()
        for name, source in members.items()
    }


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("e.yml", "variables:\n  DB_PASS: hunter2\n  MAX_TOKEN_COUNT: 4096\n", "variables: MAX_TOKEN_COUNT: 4096"),
        ("e.yml", f"variables: {{A: {TOKEN}, B: 3.10, API_KEY_2: 'x y'}}", "variables: { B: 3.10, }"),
        ("e.yml", "variables:\n  SECRET: |\n    one\n    two\n  B: c\n", "variables: B: c"),
        ("e.yml", "variables:\n  DB: https://me:hunter2@a.org\n# password: hunter2", "variables: DB: https://a.org #"),
        (
            "Pipfile",
            '[[source]]\npassword = "hunter2"\n[p]\ngoogle-auth = "^2.0"',
            '[[source]] [p] google-auth = "^2.0"',
        ),
        ("uv.toml", 'index = [{url = "https://me:hunter2@a.org/x"}]', 'index = [{url = "https://a.org/x"}]'),
        ("dev.reqs", f"-i https://me:hunter2@a.org/x\ntiktoken  # {TOKEN}", "-i https://a.org/x tiktoken # ***"),
    ],
)
def test_settings_lose_their_secrets_and_nothing_else(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert settings_files.without_secrets(tmp_path / name, {}).split() == expected.split()


@pytest.mark.parametrize(
    ("name", "text", "is_secret"),
    [
        ("train.py", f"login('{TOKEN}')", True),
        ("run.sh", "export WANDB=0123456789abcdef0123", True),
        ("pip.conf", "index-url = https://me:hunter2@a.org/simple", True),
        (".netrc", "machine a.org login me password hunter2", True),
        ("secrets.json", '{"api_key": "hunter2"}', True),
        (".env.example", "API_KEY=changeme", False),
        ("train.py", "hf_T5ForConditionalGeneration = f'https://{user}:{password}@a.org'; pad_token='x'", False),
    ],
)
def test_only_a_real_secret_is_refused(name, text, is_secret):
    assert leaks.holds_secret(name, text.encode(), {"WANDB_API_KEY": "0123456789abcdef0123"}) == is_secret


def test_included_folder_has_its_links_and_names_what_it_lacks(project, capsys):
    project.init()
    for name in ("code/train.py", "code/.env", "code/secrets.yaml", "../shared/m.py", "data/a.npz"):
        project.write(name, "x")
    project.write(".gitignore", "secrets.yaml", "*.npz")
    (project.folder / "code/common").symlink_to("../../shared")
    (project.folder / "code/gone").symlink_to("nothing")
    code = {"code/train.py", "code/common/m.py", "data/a.npz"}
    assert packed(project, "code", "data").keys() == {"pyproject.toml", "accelenv.lock", *code}
    said = capsys.readouterr().err
    assert all(name in said for name in ("code/.env", "code/secrets.yaml", "code/gone"))
    project.write("code/train.py", f"login('{TOKEN}')")
    with pytest.raises(BadInput, match=r"code/train\.py"):
        packed(project, "code")


def test_lock_answers_to_the_files_without_their_secrets(project, site, tmp_path):
    for name, text in source_files("mine", "1.0").items():
        project.write(name, text)
    project.write("requirements.txt", "helper  # https://me:hunter2@example.org/simple")
    pip = ["  - pip:", "      - -e .", "      - -r requirements.txt"]
    project.write("environment.yml", "dependencies:", *pip, "variables:", f"  HF_TOKEN: {TOKEN}")
    project.accelenv("init", "--target=tiny", "--from=environment.yml")
    there = Project(site, tmp_path / "there")
    for name, content in packed(project).items():
        assert b"hunter2" not in content
        assert TOKEN.encode() not in content
        (there.folder / name).write_bytes(content)
    there.accelenv("lock", "--check")
