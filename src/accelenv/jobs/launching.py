"""How a job's command is started: by torchrun, once on each node, or by a launcher that it already has.

The command and its files are read, and never run.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.base.home import Home
from accelenv.jobs.step.ranks import DIRECT, FIRST_NODE, LAUNCHER
from accelenv.model.targets import Target
from accelenv.project import own_package
from accelenv.project.projects import PROGRAMS
from accelenv.project.workspace import Workspace
from accelenv.repository import shell
from accelenv.repository.imports import Usage, usage_by_depth
from accelenv.runtimes import keras_backend

TORCHRUN = "torchrun"
_LAUNCHERS = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), LAUNCHER),
    **dict.fromkeys(("accelerate", "accelerate-launch", "accelerate.commands.launch"), LAUNCHER),
    **dict.fromkeys(("deepspeed", "deepspeed.launcher.runner", "deepspeed.launcher.launch"), LAUNCHER),
    **dict.fromkeys(("srun", "mpirun", "mpiexec", "mpiexec.hydra", "horovodrun"), FIRST_NODE),
}
# These listen on port 29500 unless an option says otherwise. torchrun also takes its port from a variable.
_PORT_OPTIONS = {"accelerate": "--main_process_port", "deepspeed": "--master_port"}
# What shows the framework that trains. Importing one says little: JAX programs load data with the other two.
_DISTRIBUTES = {
    "torch": "torch.distributed torch.nn.parallel",
    "jax": "jax.distributed jax.pmap jax.sharding jax.shard_map jax.make_mesh",
    "tensorflow": "tensorflow.distribute",
}
_TRAINS = {
    "torch": "torch.nn torch.optim lightning pytorch_lightning accelerate deepspeed transformers.Trainer trl",
    "jax": "jax.grad jax.value_and_grad jax.jit flax optax equinox haiku",
    "tensorflow": "tensorflow.GradientTape tensorflow.keras tensorflow.estimator tf_keras",
}
_COMPUTES = {"torch": "torch torchvision timm transformers", "jax": "jax", "tensorflow": "tensorflow"}
_ONLY_DATA = (
    "torch.utils torchvision.datasets torchvision.transforms tensorflow.data tensorflow.io tensorflow.image "
    "tensorflow.config tensorflow.summary tensorflow.keras.datasets keras.datasets keras.utils"
)
_KERAS = "keras keras_hub keras_nlp keras_cv"


@dataclass(frozen=True)
class LaunchChoice:
    kind: str
    processes: int  # that accelenv starts on each node
    frameworks: Sequence[str]  # that may train; empty if that is unknown
    backend: str | None = None  # Keras's, if the choice rests on a setting that the node may not have
    note: str = ""
    warning: str = ""

    @property
    def variables(self) -> dict[str, str]:
        """What `step` is told. These are not options, which the accelenv in an older image would refuse."""
        launcher = self.kind if self.kind in (LAUNCHER, FIRST_NODE) else ""
        told = {"ACCELENV_LAUNCH": launcher, "ACCELENV_FRAMEWORKS": ",".join(self.frameworks)}
        return {name: value for name, value in told.items() if value}

    def tell(self) -> None:
        if self.note:
            messages.report(self.note)
        if self.warning:
            messages.warn(self.warning)


def choose(
    command: Sequence[str],
    settings: Mapping[str, Any],
    target: Target,
    gpus: int,
    folder: Path,
    environ: Mapping[str, str],
) -> LaunchChoice:
    """`folder` holds the code, and `gpus` are those of one node."""
    calls, own_folders = _with_own_scripts(shell.calls(command, folder), Workspace(environ, folder), target)
    nodes, asked = settings.get("nodes", 1), settings.get("processes", 1)
    wanted = settings.get("torchrun", True if asked > 1 else None)
    is_several = nodes > 1 or gpus > 1 or asked > 1
    if asked > 1 and "torch" not in target.backends:
        raise BadInput(
            f"--processes needs torchrun, and the {target.name} target has no torch.",
            "Drop it. The command then runs once on each node, and sees all of that node's GPUs.",
        )
    launchers = sorted(filter(_launcher_name, calls), key=lambda call: _LAUNCHERS[_launcher_name(call)] != FIRST_NODE)
    # A script may never reach its launcher, so there the user has the last word.
    own = next((call for call in launchers if not (wanted and call.seen_in)), None)
    if asked > 1 and (own or not wanted):
        raise BadInput("Without accelenv's torchrun, the command runs once on each node.", "Drop --processes.")

    levels = usage_by_depth([*calls, *_launched(launchers, folder)], [folder, folder / "src", *own_folders])
    ambient = keras_backend.choose(settings.get("backend"), target, Home.locate(environ, in_image=False), environ).name
    in_command = _backend_in_command(calls, levels, target, settings.get("backend") or environ.get("KERAS_BACKEND"))
    backend = in_command or ambient
    found = _framework_use(levels, target, backend, settings.get("backend"))
    training = [name for name in target.backends if name in found.frameworks or (found.uses_keras and name == backend)]
    if own:
        return _by_own_launcher(own, training, nodes, is_several)

    is_for_torchrun = "torch" in found.frameworks or not found.frameworks
    if "torch" in target.backends and (is_for_torchrun if wanted is None else wanted):
        processes = settings.get("processes", max(gpus, 1))
        if processes * nodes == 1:
            return LaunchChoice(DIRECT, 1, training)
        note, warning = f"torchrun starts {processes} process(es) on each node", ""
        if wanted is None:
            note += f", because {found.reason}; --no-torchrun runs the command once on each node"
        elif launchers:
            warning = f"{launchers[0].seen_in} has {_launcher_name(launchers[0])}, which each process would start."
        elif not is_for_torchrun and gpus:
            warning = f"Each process will take all of its node's GPUs, because {found.reason}."
        return LaunchChoice(TORCHRUN, processes, training, note=note, warning=warning)

    if not is_several or wanted is False:
        return LaunchChoice(DIRECT, 1, training)
    note = f"one process on each node{', with all of its GPUs' if gpus else ''}, because {found.reason}"
    note += "; --torchrun uses torchrun instead" if "torch" in target.backends else ""
    is_ambient = found.uses_keras and not in_command and found.frameworks == [ambient] and ambient in target.on_device
    return LaunchChoice(DIRECT, 1, training, ambient if is_ambient else None, note)


def _with_own_scripts(
    calls: list[shell.Call], workspace: Workspace, target: Target
) -> tuple[list[shell.Call], list[Path]]:
    """Give each call of a console script of the project its code. Also return the folders that it imports from."""
    if (project := workspace.project) is None:
        return calls, []
    local_packages = workspace.locks.import_paths(target.name) if project.is_locked else ()
    own = own_package.installation(project, local_packages, workspace.environ)
    calls = [replace(call, code=call.code or own.files.get(f"{PROGRAMS}/{call.name}", b"").decode()) for call in calls]
    return calls, [project.root / each for each in own.folders]


def _launcher_name(call: shell.Call) -> str:
    name = call.module or call.name
    if name == "accelerate" and call.arguments[:1] != ["launch"]:  # `accelerate env` starts nothing
        return ""
    return name if name in _LAUNCHERS else ""


def _launched(launchers: Sequence[shell.Call], folder: Path) -> list[shell.Call]:
    scripts = (next((word for word in call.arguments if word.endswith(".py")), None) for call in launchers)
    return [shell.Call("python", [], folder / script) for script in scripts if script]


def _backend_in_command(
    calls: Sequence[shell.Call], levels: Sequence[Usage], target: Target, variable: str | None
) -> str:
    """Return the Keras backend that the program or its shell sets. `variable` is KERAS_BACKEND before either."""
    in_shell = next((call.keras_backend for call in reversed(calls) if call.keras_backend), "")
    is_set = in_shell or variable
    in_code = [level.keras_backend for level in levels if not (level.backend_is_default and is_set)]
    return next((name for name in (*in_code, in_shell) if name in target.backends), "")


def _by_own_launcher(call: shell.Call, training: Sequence[str], nodes: int, is_several: bool) -> LaunchChoice:
    name, warning = _launcher_name(call), ""
    kind = _LAUNCHERS[name]
    where = "once" if nodes == 1 else "once, on the first node" if kind == FIRST_NODE else "once on each node"
    note = f"{call.seen_in or 'the command'} has its own launcher, {name}, so it runs {where}"
    note += "; --torchrun wraps it all the same" if call.seen_in else ""
    option = _PORT_OPTIONS.get(name.partition(".")[0].partition("-")[0])
    if is_several and option and not any(word.replace("-", "_").count(option[2:]) for word in call.arguments):
        warning = (
            f"{name} uses the same port in every job, so two on one node collide. "
            f'In a script or in `sh -c`, give it `{option} "$MASTER_PORT"`.'
        )
    return LaunchChoice(kind, 1, training, note=note if is_several else "", warning=warning)


class FrameworkUse(NamedTuple):
    frameworks: list[str]  # several if the program speaks as much for each, and none if nothing is known
    reason: str
    uses_keras: bool = False


def _framework_use(levels: Sequence[Usage], target: Target, keras_backend: str, flag: str | None) -> FrameworkUse:
    """`levels` start with the script's own. `keras_backend` is what Keras would run on, and `flag` is --backend."""
    names = [{name for name in level.names if not _is_under(name, _ONLY_DATA)} for level in levels]
    everything = set().union(*names)
    used = {name for name in everything if "." in name}  # more than a bare import
    uses_keras = any(_is_under(name, f"{_KERAS} tensorflow.keras") for name in used)
    if len(target.backends) == 1:
        return FrameworkUse(list(target.backends), f"{target.name} has only {target.backends[0]}", uses_keras)
    by_keras = FrameworkUse([keras_backend], f"the program uses Keras on {keras_backend}", True)
    for level in names:
        if found := _match(level, _DISTRIBUTES, target, flag) or _match(level, _TRAINS, target, flag):
            return found._replace(uses_keras=uses_keras)
        if any(_is_under(name, _KERAS) for name in level & used):
            return by_keras
    if found := _match(used, _COMPUTES, target, flag):
        return found
    if flag:
        return FrameworkUse([flag], f"--backend is {flag}")
    if everything & set(_KERAS.split()):
        return by_keras
    return _match(everything, _COMPUTES, target, flag) or FrameworkUse([], "the program's framework can't be seen")


def _match(names: Collection[str], signs: dict[str, str], target: Target, flag: str | None) -> FrameworkUse | None:
    seen = {}
    for framework in target.backends:
        if matching := [name for name in names if _is_under(name, signs.get(framework, ""))]:
            seen[framework] = min(matching)
    seen = {flag: seen[flag]} if flag and flag in seen else seen
    return FrameworkUse(list(seen), f"the program uses {' and '.join(seen.values())}") if seen else None


def _is_under(name: str, packages: str) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages.split())
