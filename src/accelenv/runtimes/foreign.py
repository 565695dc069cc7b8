"""Someone else's Python or image. accelenv never changes it."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import shutil
import sys
import tarfile
from collections.abc import Iterator, Mapping, Sequence

from accelenv.base import messages, processes
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images.engine import Engine
from accelenv.runtimes.probes import Stage
from accelenv.runtimes.runtime import Launch, PythonRuntime

# In an environment, or in the folder of a project of pixi or uv.
_IN_A_FOLDER = ("bin/python", "bin/python3", ".pixi/envs/default/bin/python", ".venv/bin/python")
_FOLDER = "/.accelenv"
_USUAL_PYTHONS = ("python", "python3", "/opt/conda/bin/python")
_PYTHON = re.compile(r"python(3(\.\d+t?)?)?")
# As the engines put it. The last is an older runc's answer for a folder.
_NO_PROGRAM = ("not found", "no such file", "not a directory", "is a directory", '": permission denied')
_READY = "accelenv is ready"
# The container's first process. The files come through its input, so nothing is mounted and the engine may be remote.
# It ends with that input, so the container goes away even if accelenv is killed.
_KEEPER = f"""
import json, os, sys
assert sys.version_info[0] == 3, "this is not Python 3"
for name, text in json.loads(sys.stdin.readline()).items():
    os.makedirs(os.path.dirname(name), exist_ok=True)
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
print("\\n{_READY}")
sys.stdout.flush()
sys.stdin.read()
"""
# `exec --env` can't unset a variable, so Python changes its own and starts again.
_LAUNCHER = f"""
import json, os, sys
os.chdir("{_FOLDER}")
merged = dict(os.environ, **json.loads(sys.argv[1]))
os.execve(sys.executable, [sys.executable] + sys.argv[2:], {{k: v for k, v in merged.items() if v is not None}})
"""


class ForeignPython(PythonRuntime):
    def __init__(self, name: str, workspace: Workspace) -> None:
        """`name` is a program, or an environment's folder."""
        path = os.path.expanduser(name)
        places = [os.path.join(path, each) for each in _IN_A_FOLDER] if os.path.isdir(path) else [path]
        found = next(filter(None, map(shutil.which, places)), None)
        if not found:
            raise BadInput(
                f"There is no Python at {name}.", "Give the path of the program, or its environment's folder."
            )
        self._python = os.path.abspath(found)  # not resolved, because a virtual environment's Python is a link
        self._workspace, self.lock = workspace, None

    @classmethod
    def active(cls, workspace: Workspace) -> ForeignPython:
        """The one that `python` starts in the user's shell."""
        return cls(shutil.which("python") or shutil.which("python3") or sys.executable, workspace)

    @property
    def description(self) -> str:
        return self._python

    @property
    def python(self) -> str:
        return self._python

    def missing(self) -> str:
        return ""

    def prepare(self) -> None:
        """It is used as it is."""

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        return dict(environ)

    def wrap(self, command: Sequence[str]) -> Launch:
        return Launch(list(command), self.variables(self._workspace.environ))


class DoesNotStart(MachineCannot):
    """The container didn't come up with this Python."""

    @property
    def found_no_program(self) -> bool:
        """Only the engine's words count. A broken Python says "No such file" too, of a library that it lacks."""
        return " OCI " in self.problem and any(sign in self.problem.lower() for sign in _NO_PROGRAM)


class ForeignImage:
    """Nothing is assumed of it but a Python: no shell, entrypoint, user or working folder."""

    def __init__(self, name: str, engine: Engine, user_flags: Sequence[str] = ()) -> None:
        image = engine.image(name)
        if image is None:
            raise BadInput(
                f"{engine.name} has no image {name!r}.",
                f"Check the name, or get it first with `{os.path.basename(engine.program)} pull`.",
            )
        self.name, self.engine, self._user_flags = name, engine, user_flags
        self.id, self._settings = image.id, image.config

    def pythons(self) -> Iterator[str]:
        """Where a Python may be, the likeliest first. All the files are searched only if those aren't enough."""
        started = [*(self._settings.get("Entrypoint") or []), *(self._settings.get("Cmd") or [])]
        named = [word for word in started if _PYTHON.fullmatch(posixpath.basename(word))]
        yield from dict.fromkeys([*map(self.located, named), *_USUAL_PYTHONS])
        messages.say(f"searching all the files of {self.name} for a Python with a framework")
        yield from self._pythons_among_the_files()

    def located(self, program: str) -> str:
        """A relative path counts from the image's working folder."""
        return posixpath.join(self._settings.get("WorkingDir") or "/", program) if "/" in program else program

    @contextlib.contextmanager
    def stage(self, python: str, files: Mapping[str, str], device_flags: Sequence[str] = ()) -> Iterator[Stage]:
        """Keep a container running, with no network, and with these texts in its scratch folder."""
        flags = [
            *self.engine.container_flags,
            *("--interactive", "--network=none", "--no-healthcheck", "--workdir=/"),
            # Not the working folder: the engine would make that for root alone, and the tmpfs would take its mode.
            f"--tmpfs={_FOLDER}:rw,exec,mode=1777",
            *self._user_flags,
            *device_flags,
        ]
        with self._container(flags, python, "-B", "-S", "-c", _KEEPER) as name:
            start = [self.engine.program, "start", "--attach", "--interactive", name]
            streams = processes.MERGED_OUTPUT | {"stdin": processes.PIPE}
            with processes.started(start, None, own_group=True, grace=0, **streams) as keeper:
                _hand_over(keeper, {f"{_FOLDER}/{path}": text for path, text in files.items()}, python)
                launcher = [self.engine.program, "exec", "--interactive", name, python, "-B", "-S", "-c", _LAUNCHER]
                environ = dict(entry.partition("=")[::2] for entry in self._settings.get("Env") or [])
                yield Stage(python, _FOLDER, environ, launcher)

    @contextlib.contextmanager
    def _container(self, flags: Sequence[str], program: str, *arguments: str) -> Iterator[str]:
        with self.engine.container_name() as name:
            self.engine.output(
                "create", f"--name={name}", "--pull=never", *flags, f"--entrypoint={program}", self.id, *arguments
            )
            yield name

    def _pythons_among_the_files(self) -> list[str]:
        """Return one Python of each bin/ folder, or one for each version where a folder has several."""
        found: dict[str, list[str]] = {}
        with self._container([], "never-started") as name:
            export = [self.engine.program, "export", name]
            with processes.started(export, stdin=processes.DEVNULL, stdout=processes.PIPE) as child:
                assert child.stdout is not None
                try:
                    with open(child.stdout.fileno(), "rb", closefd=False) as stream:
                        for entry in tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16):  # noqa: SIM115
                            folder, program = posixpath.split(posixpath.normpath(f"/{entry.name}"))
                            if _PYTHON.fullmatch(program) and not entry.isdir() and entry.mode & 0o111:
                                found.setdefault(folder, []).append(program)
                except tarfile.TarError:
                    raise MachineCannot(
                        f"{self.engine.name} can't list the files of {self.name}.", "Name its Python with --python."
                    ) from None
        return [
            f"{folder}/{program}"
            for folder, programs in sorted(found.items())
            if "/pkgs/" not in folder  # conda's cache
            for program in sorted(each for each in programs if "." in each) or [max(programs)]
        ]


def _hand_over(keeper: processes.Child, files: Mapping[str, str], python: str) -> None:
    assert keeper.stdin is not None
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(files), file=keeper.stdin, flush=True)
    lines = []
    for line in processes.lines_of(keeper):
        if line.strip() == _READY:
            return
        lines.append(line)
    raise DoesNotStart(
        f"The image doesn't start with {python}:\n{messages.quote(''.join(lines), 6)}",
        "Correct that, or name another Python with --python.",
    )
