"""How the files beside this one were made, with the accelenv of 581313c. Never run it with a later one.

PYTHONPATH=tests .nox/tools/bin/python tests/release/581313c/make.py
"""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support.command import Accelenv, bare_variables
from support.mirror import Mirror
from support.packages import SITE, add_conda, add_wheel

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[2]
PLATFORMS = ("linux-64", "linux-aarch64")
# accelenv may start an environment's Python with none of the user's variables, so a link above it names the real one.
PYTHON = """\
#!/bin/sh
folder=$(cd "${0%/*}" && pwd)
until [ -L "$folder/interpreter" ]; do
    [ -n "$folder" ] || exit 127
    folder=${folder%/*}
done
__PYVENV_LAUNCHER__=$0 exec "$(readlink "$folder/interpreter")" "$@"
"""
TARGETS = f"""\
format = 1
[targets.tiny]
summary = "for tests"
platforms = {json.dumps(PLATFORMS)}
device = "cpu"
backends = ["torch"]
on_device = ["torch"]
"""
SPEC = "channels:\n  - forge\ndependencies:\n  - python=3.11\n  - pyengine\n  - pip:\n      - trainer\n"
OWN_TARGET = '\n[tool.accelenv.target.own]\nfrom = "tiny"\nsummary = "an older helper"\npins = ["helper==0.9"]\n'
TRAIN = 'import helper\nimport plugin\n\nprint("old code", helper.__version__, plugin.__version__)\n'
SCHEDULER = {
    "sbatch": 'echo "$JOB"',
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
    **dict.fromkeys(("squeue", "sacct", "scontrol"), "exit 0"),
}
# These are large, or belong to one boot of one machine, and accelenv makes them again.
LEFT_OUT = re.compile(r"(home|site)/(cache|tmp|users)\b.*|home/kits/\w+/(?!__main__).+|.*/__pycache__.*")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def publish(mirror, version, day):
    channel, index = mirror / "forge", mirror / "simple"
    python = {"bin/python": PYTHON, "pyvenv.cfg": "include-system-site-packages = false\n", f"{SITE}/README.txt": ""}
    engine = {
        f"{SITE}/engine/__init__.py": f"__version__ = {version!r}\n",
        f"{SITE}/engine-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: engine\nVersion: {version}\n",
        "etc/conda/activate.d/engine.sh": 'export ENGINE_DATA="$CONDA_PREFIX/share"\n',
    }
    add_conda(channel, "python", f"3.11.{version[0]}", python, subdirs=PLATFORMS)
    add_conda(channel, "pyengine", version, engine, ["python"], PLATFORMS)
    add_conda(channel, "debugger", version, {"bin/debugger": f"#!/bin/sh\necho {version}\n"}, subdirs=PLATFORMS)
    needs = {"trainer": ["engine", "helper"], "plugin": ["codec"], "linter": ["rules"]}
    for name in ("engine", "helper", "trainer", "plugin", "codec", "linter", "rules", "extra", "newcomer"):
        add_wheel(index, name, version, needs.get(name, ()), day=day)


def record(root, folders, project, url):
    """Each file's text, or link's target, with placeholders. conftest.py fills them in."""
    names = {hashlib.sha256(os.fsencode(project)).hexdigest()[:12]: "@PROJECT_ID@"}
    for owner in root.glob("home/owners/*"):
        lock = json.loads((root / "home/envs" / owner.name / "accelenv.json").read_text())["lock"]
        names[owner.name[-12:]] = f"@PRIVATE:{lock}@"
    names |= {json.dumps(os.readlink(each)): '"@DISK@"' for each in root.glob("home/projects/*.disk")}
    names |= {str(project): "@PROJECT@", f"{root}/home": "@HOME@", f"{root}/site": "@SITE@", url: "@MIRROR@"}
    host = os.uname().nodename
    names |= {f"{CHECKOUT}/src": "@TOOL@", f"@{host}-": "@node1-", rf"\"{host}\"": r"\"node1\""}
    names |= {sys._base_executable: "@PYTHON@", os.path.dirname(sys._base_executable): "@PYTHON_FOLDER@"}
    entries = {}
    for path in sorted(path for folder in folders for path in (root / folder).rglob("*")):
        if LEFT_OUT.fullmatch(name := str(path.relative_to(root))):
            continue
        if path.is_symlink():
            entries[name] = {"link": os.readlink(path)}
        elif path.is_file():
            entries[name] = {"mode": f"{path.stat().st_mode & 0o777:o}", "text": path.read_text()}
    text = "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in entries.items()) + "\n}\n"
    for real, placeholder in names.items():
        text = text.replace(real, placeholder)
    left = [line for line in text.splitlines() if any(str(each) in line for each in (root, CHECKOUT, sys.base_prefix))]
    assert not left, left
    return text


def without_the_tool(pack):
    """The same header and contents, around an empty archive."""
    fields = {name.decode(): int(size) for name, size in re.findall(rb"(?m)^(\w*size)=(\d+)$", pack[:8192])}
    stub = io.BytesIO()
    tarfile.open(fileobj=stub, mode="w:gz").close()
    body = stub.getvalue() + pack[fields["header_size"] + fields["tool_size"] : -65]
    header = pack[: fields["header_size"]]
    for name, size in {"size": len(header) + len(body) + 65, "tool_size": len(stub.getvalue())}.items():
        header = header.replace(f"\n{name}={fields[name]}\n".encode(), f"\n{name}={size}\n".encode())
    whole = header.ljust(fields["header_size"], b"\n") + body
    return whole + f"{hashlib.sha256(whole).hexdigest()}\n".encode()


def make(root, mirror):
    (root / "interpreter").symlink_to(sys._base_executable)
    for name, script in SCHEDULER.items():
        write(root / "bin" / name, f"#!/bin/sh\n{script}\n")
        (root / "bin" / name).chmod(0o755)
    settings = {"ACCELENV_HOME": root / "home", "ACCELENV_ENVS": root / "envs", "CONDA_CHANNEL_ALIAS": mirror.url}
    settings |= {"PIP_INDEX_URL": f"{mirror.url}/simple", "PATH": f"{root}/bin:{os.environ['PATH']}"}
    accelenv = Accelenv(bare_variables(root / "user") | settings)
    project, layered = root / "project", root / "layered"

    def run(command, folder=project, **variables):
        return accelenv(*command.split(), cwd=folder, variables=variables).stdout

    publish(mirror.folder, "1.0", "2020-01-01")
    add_wheel(mirror.folder / "simple", "helper", "0.9")
    write(root / "envs/targets.toml", TARGETS)
    for platform in PLATFORMS:
        write(root / "envs/tiny" / platform / "environment.yml", SPEC)
    run("lock", root)
    run("site install tiny --folder site", root)
    (HERE / "site.json").write_text(record(root, ["site"], project, mirror.url))

    write(layered / "requirements.txt", "trainer\nplugin\n")
    run("init --target tiny", layered)
    run("install tiny", layered, ACCELENV_SITE=root / "site")
    (HERE / "layer.json").write_text(record(root, ["home"], layered, mirror.url))
    shutil.rmtree(root / "home")

    write(project / "requirements.txt", "trainer\nplugin>=1\n")
    write(project / "train.py", TRAIN)
    run("init --target tiny")
    settings = (project / "pyproject.toml").read_text()
    write(project / "pyproject.toml", settings.replace('["tiny"]', '["tiny", "own"]') + OWN_TARGET)
    for command in ("lock", "add extra --target own", "add --dev linter", "add --dev --conda debugger", "install tiny"):
        run(command)
    run("submit own --scheduler slurm --name ended -- python train.py", JOB=4241)
    node = {**accelenv.variables, "SLURM_CPUS_ON_NODE": "1", "SLURM_JOB_ID": "4241", "HOSTNAME": "node1"}
    subprocess.run(["bash", *root.glob("home/jobs/ended-*/job.sh")], env=node, check=True)
    run("submit tiny --scheduler slurm --snapshot --time 20m -- python train.py", JOB=4242)
    (HERE / "home.json").write_text(record(root, ["home", "project/.venv"], project, mirror.url))
    run("pack tiny --include train.py --output ../project.pack")
    (HERE / "project.pack").write_bytes(without_the_tool((root / "project.pack").read_bytes()))

    publish(mirror.folder, "2.0", "2021-01-01")  # so that a relock which forgets a version shows
    for name in ("mirror", "envs", "project", "layered"):
        shutil.rmtree(HERE / name, ignore_errors=True)
        shutil.copytree(root / name, HERE / name, ignore=shutil.ignore_patterns(".venv", "__pycache__"))


if __name__ == "__main__":
    assert sys.version_info[:2] == (3, 11)
    with tempfile.TemporaryDirectory() as temporary:
        server = Mirror(Path(temporary).resolve() / "mirror")
        make(server.folder.parent, server)
        server.close()
