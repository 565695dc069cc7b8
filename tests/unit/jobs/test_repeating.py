"""Records, `submit --snapshot` and `rerun`. A stand-in for sbatch takes the script, and the test runs it later."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings

from accelenv.commands import rerun
from accelenv.jobs import description, quoting
from accelenv.jobs.code import outputs
from accelenv.project.workspace import Workspace
from support.command import snapshot
from support.extensions import MODULE, add_build_tools, needs_compiler, write_package
from support.jobs import ARGUMENTS, AWKWARD, ECHO, received, ticket
from support.packages import SITE, add_wheel
from support.projects import Project

PROGRAMS = {
    "sbatch": 'for last; do :; done; echo "$last" >>"$0.queue"; wc -l <"$0.queue"',
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
    "scontrol": "exit 1",
    "squeue": "exit 1",
    "sacct": "exit 1",
}
TRAIN = """
import json, multiprocessing, os, pathlib, pkg.model, vendored
def word(): return "old"
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seen = [word(), pool.apply(word), pkg.model.WORD, vendored.WORD, open("../config.yaml").read().strip()]
    os.makedirs("new", exist_ok=True)
    open("new/checkpoint", "w").close()
    (pathlib.Path(__file__).parent / "beside").touch()
    print("GOT", json.dumps([*seen, open("../data/set").read().strip()]))
"""


class Lab(Project):
    def submit(self, *arguments, command="submit", **options):
        return ticket(self.accelenv(command, *arguments, **options).stdout)["job"]

    def folder_of(self, job):
        return Path((self.site.root / "bin/sbatch.queue").read_text().splitlines()[int(job) - 1]).parent

    def record(self, job):
        return description.read(self.folder_of(job))

    def run(self, job, status=0):
        variables = {**self.site.accelenv.variables, "SLURM_CPUS_ON_NODE": "1", "SLURM_JOB_ID": job}
        done = subprocess.run(["bash", self.folder_of(job) / "job.sh"], env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        self.log = done.stderr
        return received(done.stdout)

    def git(self, *words, folder="."):
        command = ["git", "-C", self.folder / folder, "-c", "user.name=t", "-c", "user.email=t@t", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def edit(self, *names):
        for name in names:
            (self.folder / name).write_text((self.folder / name).read_text().replace("old", "new"))


@pytest.fixture
def lab(site, tmp_path):
    (tmp_path / "bin").mkdir()
    for name, text in PROGRAMS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    site.accelenv.variables["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    lab = Lab(site, tmp_path / "my lab")
    lab.write("train.py", """print('GOT ["old"]')""")
    return lab


def test_a_snapshot_runs_old_code_on_real_data_and_writes_in_the_real_folder(lab):
    lab.write("src/vendored/__init__.py", "WORD = 'old'")
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        lab.git(*words, folder="src/vendored")
    lab.write("src/pkg/model.py", "WORD = 'old'")
    lab.write("src/pkg/__main__.py", """print('GOT ["old"]')""")
    lab.write("runs/train.py", TRAIN)
    lab.write("runs/all.sh", 'set -e; cd "$(dirname "$0")"', ". ./stage.sh", "python train.py", "python -m pkg")
    # Like a real target's Python, and unlike the tiny one, this is in no virtual environment.
    lab.write("runs/stage.sh", """echo 'GOT ["old"]'""", f"PYTHONPATH=. {sys._base_executable} ../train.py")
    lab.write("data/set", "old")
    lab.write(".gitignore", "data/")
    lab.init_as_released()
    lab.commit("2026-01-01")
    lab.write("config.yaml", "old")
    job = lab.submit("tiny", "--snapshot", "--", "bash", lab.folder / "runs/all.sh", cwd=lab.folder / "src")
    lab.edit("train.py", "runs/train.py", "runs/stage.sh", "src/vendored/__init__.py", "config.yaml", "data/set")
    shutil.rmtree(lab.folder / "src/pkg")
    stored = snapshot(lab.site.home / "snapshots")

    assert lab.run(job) == [["old"], ["old"], ["old"] * 5 + ["new"], ["old"]]
    assert sorted(os.listdir(lab.folder / "runs")) == ["all.sh", "beside", "new", "stage.sh", "train.py"]
    assert snapshot(lab.site.home / "snapshots") == stored
    assert not any(name.endswith("data/set") for name in stored)


def test_a_second_attempt_reads_what_the_first_wrote(lab):
    lab.write("state.yaml", "0")
    lab.write("list.txt", "0")
    lab.write(
        "train.py",
        "import os; state, listed = (int(open(name).read()) for name in ('state.yaml', 'list.txt'))",
        "print('GOT', [state, listed]); open('draft', 'w').write(str(state + 1)); os.replace('draft', 'state.yaml')",
        "os.system(f'echo {listed + 1} >list.txt')",
    )
    job = lab.submit("tiny", "--snapshot", "--", "python", "train.py")
    lab.write("train.py", "raise SystemExit(1)")
    assert lab.run(job) + lab.run(job) == [[0, 0], [1, 1]]


@needs_compiler
def test_snapshot_has_the_extensions_as_they_were(lab):
    add_build_tools(lab.site)
    write_package(lab)
    lab.write("train.py", "from birds import fast", "print('GOT', fast.answer)")
    lab.init()
    job = lab.submit("tiny", "--snapshot", "--", "python", "train.py")
    lab.write("csrc/fast.c", MODULE % 2)
    again = lab.submit(job, "--current-code", command="rerun")
    assert lab.run(job) + lab.run(again) == [1, 2]


def test_snapshots_are_shared_refused_and_pruned(lab):
    flags = ["tiny", "--snapshot", "--", "python", "train.py"]
    lab.accelenv("submit", "--dry-run", *flags)
    assert not lab.site.home.exists()
    assert "pvc:" in lab.refuses("submit", "--scheduler=kubernetes", "--dry-run", *flags, status=2)
    (lab.folder / "weights.pt").write_bytes(bytes(11 * 10**6))
    assert "weights.pt (11 MB)" in lab.refuses("submit", *flags, status=2)
    lab.write(".gitignore", "*.pt")
    jobs = [lab.submit(*flags), lab.submit(*flags)]
    for job in jobs:
        lab.accelenv("envs", "prune")
        assert [len(os.listdir(lab.site.home / store)) for store in ("snapshots", "job-locks")] == [1, 1]
        shutil.rmtree(lab.folder_of(job))
    lab.accelenv("envs", "prune")
    assert not [*lab.site.home.glob("snapshots/*"), *lab.site.home.glob("job-locks/*")]


def test_rerun_has_the_commit_and_its_changes_and_keeps_no_secret(lab):
    lab.write("train.py", "import extra, words", "print('GOT', [words.N, extra.N])")
    lab.write("words.py", "N = 1")
    lab.commit("2026-01-01")
    commit = lab.git("rev-parse", "HEAD")
    lab.write("extra.py", "N = 2")
    lab.write("keys.yaml", "password: hunter2hunter2")
    job = lab.submit("tiny", "--env=TOKEN", "--cpus=2", "--", "python", "train.py", variables={"TOKEN": "hunter2"})
    record = lab.record(job)
    assert (record.code.commit, record.code.uncommitted) == (commit, ["extra.py", "keys.yaml"])
    assert "+N = 2" in (lab.folder_of(job) / record.code.diff).read_text()
    assert not any(b"hunter2" in content for content in snapshot(lab.folder_of(job)).values())
    assert list(json.loads((lab.folder_of(job) / "changes.json").read_text())["saved"]) == ["extra.py"]

    lab.write("words.py", "N = 10")
    (lab.folder / "extra.py").unlink()
    lab.commit("2026-01-02")
    again = lab.submit(job, command="rerun", cwd="/", variables={"TOKEN": "other"})
    assert lab.run(again) == [[1, 2]]
    assert (lab.record(again).code.commit, lab.record(again).resources) == (commit, record.resources)
    lab.write("keys.yaml", "password: another-one")
    assert "keys.yaml" in lab.refuses("rerun", job, status=3)


@pytest.mark.parametrize("flags", [["--snapshot"], []], ids=["snapshot", "plain"])
def test_job_has_the_projects_package_as_it_was(lab, flags):
    lab.init()
    settings = (lab.folder / "pyproject.toml").read_text().replace('"0.1.0"', '"1+old"\nscripts.go = "lab:old"')
    lab.write("pyproject.toml", settings, '[tool.setuptools.package-dir]\nlab = "old"')
    report = "json.dumps(['old', m.version('my-lab')])"
    lab.write("old/__init__.py", "import json, importlib.metadata as m", f"def old(): print('GOT', {report})")
    lab.commit("2026-01-01")
    job = lab.submit("tiny", *flags, "--", "go")
    lab.edit("pyproject.toml", "old/__init__.py")
    (lab.folder / "old").rename(lab.folder / "new")
    shutil.rmtree(lab.site.home / "own-code")
    assert lab.run(job) == [["old", "1+old"] if flags else ["new", "1+new"]]
    assert lab.run(lab.submit(job, command="rerun")) == [["old", "1+old"]]
    assert lab.run(lab.submit(job, "--current-code", command="rerun")) == [["new", "1+new"]]
    shutil.rmtree(lab.folder_of(job) / "own-code")
    assert "metadata" in lab.refuses("rerun", job, status=3)


def test_rerun_says_first_all_that_is_lost(lab):
    job = lab.submit("tiny", "--", "python", "train.py")
    lab.edit("train.py")
    shutil.rmtree(lab.site.home / "job-locks")
    message = lab.refuses("rerun", job, status=3)
    assert all(word in message for word in ("train.py", "--current-code", "--current-environment"))
    assert len(os.listdir(lab.site.home / "jobs")) == 1
    assert lab.run(lab.submit(job, "--current-code", "--current-environment", command="rerun")) == [["new"]]
    assert "no record" in lab.refuses("rerun", "77", status=2)
    (lab.folder_of(job) / "record.json").unlink()
    assert "earlier accelenv" in lab.refuses("rerun", job, status=2)


def test_arguments_stay_text(lab, monkeypatch):
    words = [*AWKWARD, os.fsdecode(b"\xff\xfe")]
    job = lab.submit("tiny", "--", "python", "-c", ECHO, *words)
    assert lab.run(lab.submit(job, command="rerun")) == [[str(lab.folder), *words]]
    monkeypatch.chdir(lab.folder)
    workspace, first = Workspace(lab.site.accelenv.variables), lab.record(job)

    @settings(max_examples=20, deadline=None, derandomize=True)
    @given(ARGUMENTS)
    def check(arguments):
        first.command[3:] = arguments
        first.write(lab.folder_of(job))
        again = rerun.submission(workspace, job, current_code=False, current_environment=False, dry_run=True)
        assert f"-- {quoting.bash_words(['python', '-c', ECHO, *arguments])}" in again.script

    check()


def test_packages_installed_by_hand_are_said(lab):
    info = lab.site.install() / SITE / "stray-3.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stray\nVersion: 3.0\n")
    (info / "RECORD").write_text("stray-3.0.dist-info/METADATA,,\nstray-3.0.dist-info/RECORD,,\n")
    assert "stray 3.0" in lab.accelenv("submit", "tiny", "--", "true").stderr
    shutil.rmtree(info)
    assert "stray 3.0" in lab.refuses("rerun", "1", status=3)


def test_rerun_starts_the_processes_as_the_old_code_needs(lab):
    lab.write("train.py", "import jax")
    flags = ["tiny", "--snapshot", "--nodes=2", "--", "python", "train.py"]
    job = lab.submit(*flags)
    lab.write("train.py", "import torch")
    assert "--processes" in lab.accelenv("submit", "--dry-run", *flags).stdout
    assert "--processes" not in lab.accelenv("rerun", "--dry-run", job).stdout


READ = "import os, shutil, sys; name = 'results' + '.txt'; text = open(name).read() + sys.argv[1]"


def test_rerun_adds_to_the_results_of_today(lab):
    lab.write("train.py", READ, "open('results.txt', 'w').write(text)")
    lab.write("results.txt", "old")
    lab.commit("2026-01-01")
    job = lab.submit("tiny", "--", "python", "train.py", "job")
    lab.write("results.txt", "later")
    again = lab.submit(job, command="rerun")
    lab.write("results.txt", "while queued")
    lab.run(again)
    assert (lab.folder / "results.txt").read_text() == "while queued\njob"


@pytest.mark.parametrize(
    "writing",
    [
        "open(name, 'w').write(text)",
        "open('draft', 'w').write(text); shutil.move('draft', name)",
        "os.write(os.open(name, os.O_WRONLY | os.O_TRUNC), text.encode())",
    ],
)
def test_an_old_copy_is_never_written_over_a_changed_file(lab, writing):
    lab.write("train.py", READ, writing)
    lab.write("results.txt", "old")
    job = lab.submit("tiny", "--snapshot", "--", "python", "train.py", "job")
    lab.write("results.txt", "later")
    lab.run(job, status=1)
    assert (lab.folder / "results.txt").read_text() == "later\n"
    assert f"accelenv rerun {lab.folder_of(job).name}" in lab.log
    lab.run(lab.submit(lab.folder_of(job).name, command="rerun"))
    assert (lab.folder / "results.txt").read_text() == "later\njob"


def test_what_another_program_replaces_is_kept_and_a_namesake_is_free(lab):
    namesake = "os.mkdir('out'); shutil.copy(name, 'out'); shutil.rmtree('out')"
    lab.write("train.py", READ, namesake, "os.system('echo new >' + name)")
    lab.write("results.txt", "old")
    job = lab.submit("tiny", "--snapshot", "--", "python", "train.py", "job")
    lab.write("results.txt", "later")
    lab.run(job)
    (saved,) = (lab.folder_of(job) / "replaced").iterdir()
    assert (saved.read_text(), str(saved) in lab.log) == ("later\n", True)


@pytest.mark.parametrize(
    ("code", "is_output"),
    [
        ("OUT = Path('r.json')\nOUT.write_text(x)", True),
        ("table.to_json('./r.json')", True),
        ("os.system('merge > draft && mv draft r.json')", True),
        ("f=r.json\npython merge.py >draft && mv draft $f", True),
        ("python merge.py >> r.json", True),
        ("(out / 'r.json').write_text(x); open(join(out, 'r.json'), 'w'); open('r.json')", False),
        ("cp r.json out/", False),
        ("os.chdir(out); open('r.json', 'w')", False),
    ],
)
def test_outputs_that_the_code_names(code, is_output):
    files = {"a/r.json": b"", "r.json": b"", "a/job.sh": code.encode(), "a/setup.sh": b"echo >r.json"}
    assert outputs.find(files, ["sh", "job.sh"], "a") == ["a/r.json"] * is_output


@pytest.mark.parametrize("flags", [["--snapshot"], []])
def test_linked_code_is_frozen_or_named(lab, flags):
    for name in ("../shared/__init__.py", "../single.py", "lib/__init__.py", "lib/one.py"):
        lab.write(name, "WORD = 'old'")
    links = {"common": "../shared", "alias": "lib", "single.py": "../single.py", "one.py": "lib/one.py", "up": ".."}
    for name, target in links.items():
        (lab.folder / name).symlink_to(target)
    modules = "common, alias, single, one"
    lab.write("train.py", f"import json, {modules}", f"print('GOT', json.dumps([m.WORD for m in ({modules})]))")
    lab.commit("2026-01-01")
    submitted = lab.accelenv("submit", "tiny", *flags, "--", "python", "train.py")
    assert ("up (leads to" in submitted.stderr) == bool(flags)
    lab.edit("../shared/__init__.py", "../single.py", "lib/__init__.py", "lib/one.py")
    assert lab.run("1") == [["old" if flags else "new"] * 4]
    assert lab.run(lab.submit("1", command="rerun")) == [["old"] * 4]


def test_only_the_owner_reads_what_a_job_stores(lab):
    lab.commit("2026-01-01")
    lab.edit("train.py")
    earlier = os.umask(0)
    try:
        job = lab.submit("tiny", "--snapshot", "--", "python", "train.py")
    finally:
        os.umask(earlier)
    folder, copy = lab.folder_of(job), Path(lab.record(job).code.snapshot)
    private = [folder, copy, copy / "train.py", *(folder / name for name in ("job.sh", "record.json", "changes.diff"))]
    assert [path for path in private if path.stat().st_mode & 0o77] == []


SHOW = """import json, os, plots; print("GOT", json.dumps([plots.__version__, os.environ.get("HF_TOKEN")]))"""


@pytest.mark.parametrize("kind", ["task", "script", "no project"])
def test_rerun_repeats_a_programs_own_packages_and_variables(lab, site, kind):
    add_wheel(site.index, "plots", "1.0")
    lab.write("show.py", *["# /// script", '# dependencies = ["plots"]', "# ///"] * (kind == "script"), SHOW)
    lab.write(".env", "HF_TOKEN=hunter2hunter2")
    if kind != "no project":
        settings = "format = 2", 'targets = ["tiny"]', 'tasks.show = "python show.py"'
        lab.write("pyproject.toml", "[tool.accelenv]", *settings)
    words = {"task": ["--with=plots", "show"], "script": ["show.py"], "no project": ["--with=plots", "show.py"]}
    job = lab.submit("--env-file", ".env", "--snapshot", *words[kind], "--gpus", "2")
    assert lab.run(job) == [["1.0", "hunter2hunter2"]]
    assert lab.record(job).command == ["python", "show.py", "--gpus", "2"]
    assert job in [each["id"] for each in json.loads(lab.accelenv("jobs", "--json").stdout)["jobs"]]
    for name in ("job.sh", "record.json"):
        assert "hunter2" not in (lab.folder_of(job) / name).read_text()
    for path in site.home.rglob("*"):
        if path.is_file() and b"hunter2" in path.read_bytes():
            assert not path.stat().st_mode & 0o077, path

    add_wheel(site.index, "plots", "2.0")
    lab.write(".env", "HF_TOKEN=another")
    lab.write("show.py", "# /// script", '# dependencies = ["plots>1"]', "# ///", SHOW)
    shutil.rmtree(lab.record(job).environment.prefix)
    again = lab.submit(job, command="rerun")
    assert lab.run(again) == [["1.0", "hunter2hunter2"]]
    shutil.rmtree(site.home / "cache")
    todays = lab.submit(again, "--current-environment", command="rerun")
    assert lab.run(todays) == [["2.0", "hunter2hunter2"]]


def test_pod_gets_a_files_variables_from_its_secret_and_no_other_packages(lab):
    lab.write(".env", "HF_TOKEN=hunter2hunter2")
    words = "submit", "--scheduler=kubernetes", f"--image-from=example.org/a@sha256:{'0' * 64}", "--dry-run"
    manifest = lab.accelenv(*words, "--env-file=.env", "train.py").stdout
    assert "secretKeyRef" in manifest
    assert "hunter2" not in manifest
    assert "an image" in lab.refuses(*words, "--with=plots", "train.py", status=2)
