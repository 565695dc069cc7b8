"""A target's image, run by Docker or Podman."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelenv.base import processes, signals
from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home
from accelenv.base.messages import quote
from accelenv.hardware import accelerators, fit
from accelenv.hardware import device as devices
from accelenv.hardware.container_host import ContainerHost
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images import build
from accelenv.runtimes.images.engine import Engine, Image
from accelenv.runtimes.images.options import ContainerOptions, bind, user_flags
from accelenv.runtimes.images.recipe import Recipe
from accelenv.runtimes.plan import Request
from accelenv.runtimes.publishing import signing, transfer
from accelenv.runtimes.publishing.registry import Registry
from accelenv.runtimes.runtime import Launch, Runtime

_USERS_CHOICES = ("KERAS_BACKEND", "NO_COLOR", "TERM")

# How long the program gets to save and end before its container is removed.
_GRACE_SECONDS = {signal.SIGINT: 10, signal.SIGHUP: 10, signal.SIGTERM: 30}
_FORWARDED = (*_GRACE_SECONDS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)


class OciRuntime(Runtime):
    def __init__(self, workspace: Workspace, request: Request, engine: Engine, options: ContainerOptions) -> None:
        self.workspace, self.request, self.engine, self.options = workspace, request, engine, options
        self.recipe = Recipe.of(workspace, request.target, engine.platform)
        self.lock = self.recipe.lock
        # These can refuse, which is better done before a build than after it.
        self._flags = user_flags(engine, options.user)
        self._flags += device_flags(request, engine, ContainerHost.collect(workspace.environ), workspace.environ)
        self._image: Image | None = None

    @property
    def description(self) -> str:
        return f"the {self.recipe.target.name} image, with {self.engine.name}"

    @property
    def image(self) -> Image:
        assert self._image is not None, "prepare() comes first"
        return self._image

    def missing(self) -> str:
        return "" if self.engine.image(self.recipe.local_name) else f"accelenv build {self.recipe.target.name}"

    def prepare(self, rebuild: bool = False) -> None:
        """Take the image of the current sources: the one that is here, else the registry's, else a new one."""
        environ = self.workspace.environ
        self._image = None if rebuild else self.engine.image(self.recipe.local_name)
        if self._image is None and not rebuild and environ.get("ACCELENV_REGISTRY"):
            registry, trust = Registry.from_settings(None, environ), signing.Trust.from_settings(environ)
            self._image = transfer.pull(self.engine, self.recipe, registry, trust)[0]
        if self._image is None:
            self._image = build.build(self.engine, self.recipe, build.BuildOptions(), self.workspace)

    def wrap(self, command: Sequence[str]) -> Launch:
        environ, request = self.workspace.environ, self.request
        flags = [
            *self.options.flags(environ),
            *(f"--env={name}" for name in _USERS_CHOICES if environ.get(name)),
            *self._working_folder(),
            bind(_lasting_home(self.workspace.home, self.options.user), "/home/user"),
            "--env=ACCELENV_HOME=/home/user/.cache/accelenv",
            "--env=TORCHINDUCTOR_CACHE_DIR=/home/user/.cache/torchinductor",
        ]
        # The container sees only the chosen GPU, so inside it needs no number.
        choices = [f"--device={request.device.kind}"] if request.device else []
        choices += [f"--backend={request.backend}"] if request.backend else []
        return self._launch(flags, ["accelenv", "run", *choices, "--", *command])

    def run(self, command: Sequence[str]) -> int:
        return _run_container(self.engine, self.wrap(command), interactive=True)

    def run_sealed(self, command: Sequence[str], mounts: Mapping[Path, str]) -> int:
        """Run with no network, a read-only image, and none of the user's files or variables."""
        flags = ["--network=none", "--read-only", *(bind(source, inside) for source, inside in mounts.items())]
        return _run_container(self.engine, self._launch(flags, command), interactive=False)

    def _launch(self, flags: Sequence[str], command: Sequence[str]) -> Launch:
        flags = [*self.engine.container_flags, "--pull=never", *self._flags, *flags]
        words = [self.engine.program, "run", *flags, self.image.id, *command]
        return Launch(words, dict(self.workspace.environ))

    def _working_folder(self) -> list[str]:
        """Share the working folder or, from within a project, all of the project."""
        here, project = Path.cwd(), self.recipe.project
        if not (project and here.is_relative_to(project.root)):
            return [bind(here, "/workspace")]
        return [bind(project.root, "/workspace"), f"--workdir={Path('/workspace', here.relative_to(project.root))}"]


def device_flags(request: Request, engine: Engine, host: ContainerHost, environ: Mapping[str, str]) -> list[str]:
    """There are none for `--device cpu`, or where the GPU is unusable, which `plan.validate` has already said."""
    target, gpus = request.target, request.gpus
    if request.device_kind == "cpu" or fit.device_obstacle(target, gpus):
        return []
    chosen = devices.variables(request.device, target, gpus, environ) if request.device else {}
    return accelerators.of(target).container_flags({**environ, **chosen}, gpus, engine, host)


def _lasting_home(home: Home, user: str | None) -> Path:
    """The container's home, where every library keeps its models and kernels."""
    folder = home.root / "containers" / (user or "own").partition(":")[0]
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    if user:
        folder.chmod(0o1777)
    return folder


def _run_container(engine: Engine, launch: Launch, *, interactive: bool) -> int:
    """Carry out an `ENGINE run ...` command line, and pass signals on to the container."""
    terminal = interactive and all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    attach = ["--interactive"] if interactive else []
    received: list[signal.Signals] = []
    with signals.handled(_FORWARDED, received.append), engine.container_name() as name:
        # In two steps, so that the engine's refusals come to us and aren't taken for the program's output.
        create = ["create", f"--name={name}", *attach, *(["--tty"] if terminal else []), *launch.command[2:]]
        created = processes.capture([engine.program, *create], launch.variables)
        if received:
            return 128 + received[0]
        if created.status != 0:
            raise MachineCannot(
                f"{engine.name} can't make the container:\n{quote(created.stderr)}", "Correct that, or use `--native`."
            )
        start = [engine.program, "start", "--attach", *attach, name]
        # Out of reach of the terminal's Ctrl-C, or the program would get it twice.
        with processes.started(start, own_group=not terminal, grace=0) as client:
            return _wait(client, engine, name, received)


def _wait(client: processes.Child, engine: Engine, name: str, received: list[signal.Signals]) -> int:
    stopping: tuple[signal.Signals, float] | None = None
    while (status := client.poll()) is None:
        if received:
            number = received.pop(0)
            if stopping and number == signal.SIGINT:  # a second Ctrl-C
                return 128 + number
            engine.attempt("kill", f"--signal={number.name}", name)
            if number in _GRACE_SECONDS and not stopping:
                stopping = number, time.monotonic() + _GRACE_SECONDS[number]
        if stopping and time.monotonic() > stopping[1]:
            return 128 + stopping[0]
        time.sleep(0.05)
    return processes.shell_status(status)
