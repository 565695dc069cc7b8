"""Which frameworks a project gets, and the builds of them that suit a target."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelenv.knowledge import torch_builds
from accelenv.knowledge.cuda import Cuda
from accelenv.knowledge.names import canonical_name, package_name
from accelenv.knowledge.packages import FRAMEWORK_OF, PYPI_NAMES, TENSORFLOWS
from accelenv.locking.task import NoSolution, Plan, Task
from accelenv.model.definition import Definition
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.model.requirement import Requirement
from accelenv.model.targets import BACKENDS

_JUPYTER = "ipykernel"
_GPU_EXTRA = re.compile(r"and-cuda|cuda.*|with.cuda|tpu|rocm|cpu")
_CUDA_RUNTIME = re.compile(r"nvidia-(cu|nccl|nv(jit|tx|shmem|vm)).*|cuda-(bindings|toolkit|pathfinder)|jax-cuda.*")
# TensorFlow 2.5 to 2.13 open these by name, and have no extra that brings them.
_CUDA_11_FOR_TENSORFLOW = [
    "nvidia-cudnn-cu11>=8.5,<9",
    *(
        f"nvidia-{name}-cu11"
        for name in ("cublas", "cuda-runtime", "cuda-nvcc", "cufft", "curand", "cusolver", "cusparse")
    ),
]


class GpuSupport(NamedTuple):
    framework: str
    requirements: list[str]
    cuda_major: int


def named_in(entries: Sequence[Requirement]) -> set[str]:
    asked = (entry for entry in entries if entry.kind not in ("constraint", "override", "exclusion"))
    return {FRAMEWORK_OF[each.package] for each in asked if each.package in FRAMEWORK_OF and each.origin != "command"}


def wants_whole_set(task: Task) -> bool:
    """Keras 3 alone names no framework, because it runs on any of them."""
    entries = task.entries if task.deployed_entries is None else task.deployed_entries
    return task.options.wants_all_frameworks or (task.options.frameworks is None and named_in(entries) <= {"keras"})


def defaults(task: Task) -> dict[str, str]:
    """The target's tested version of each framework's packages."""
    return {
        name: version.partition("+")[0] for name, version in task.base.distributions.items() if name in FRAMEWORK_OF
    }


def are_tested_alike(one: Lock, other: Lock) -> bool:
    """Such targets keep each other's versions. One that exists for a newer or an older torch goes its own way."""
    torches = {each.distributions.get("torch", "").partition("+")[0] for each in (one, other)}
    return len(torches) == 1


def for_target(entries: Sequence[Requirement], task: Task, plan: Plan) -> tuple[list[Pep508], list[str]]:
    """The project's requirements without its choices of hardware, and the lines that this target has no use for."""
    has_cuda, is_x86 = task.base.target.cuda is not None, plan.platform.name == "linux-64"
    kept, left_out = [], []
    for entry in entries:
        wanted = Pep508(entry.text)
        wanted.name, wanted.marker = canonical_name(wanted.name), None
        if (_CUDA_RUNTIME.fullmatch(wanted.name) and not has_cuda) or (wanted.name == "triton" and not is_x86):
            left_out.append(wanted.name)
            continue
        if wanted.name in FRAMEWORK_OF:
            wanted.extras = {extra for extra in wanted.extras if not _GPU_EXTRA.fullmatch(extra)}
        # From 2.1 on, `tensorflow` is the GPU build. Only x86-64 has a separate one for the CPU.
        is_old_gpu_build = has_cuda and not any(
            wanted.specifier.filter(f"2.{n}.{m}" for n in range(1, 40) for m in range(6))
        )
        if (wanted.name == "tensorflow-gpu" and not is_old_gpu_build) or (
            wanted.name == "tensorflow-cpu" and not is_x86
        ):
            wanted.name = "tensorflow"
        kept.append(wanted)
    return kept, left_out


def from_target(task: Task, plan: Plan, asked: Sequence[Pep508]) -> list[str]:
    """The target's own packages that the project gets too."""
    families = {*BACKENDS, "keras"} if plan.whole_set else set(task.options.frameworks or ())
    named = {FRAMEWORK_OF.get(each.name) for each in asked}
    # What `--with` adds takes nothing away.
    only_added = {FRAMEWORK_OF.get(each.package) for each in task.entries if each.origin == "command"}
    only_added -= named_in(task.entries)
    if "keras" in named | families and not (named | families) & set(BACKENDS):
        families.add("tensorflow")  # the one backend that every Keras has
    on_tested_python = task.base.python_version.startswith(f"{plan.python}.")
    is_moved = task.uncapped or any(Version(task.ceilings.get(n, v)) > Version(v) for n, v in defaults(task).items())
    is_exact = (
        plan.whole_set and on_tested_python and not (plan.date or task.options.latest or named & families or is_moved)
    )
    of_conda = [PYPI_NAMES.get(name, name) for name in map(package_name, task.definition.conda)]
    found = []
    for wanted in [
        *(Pep508(name) for name in of_conda if name in FRAMEWORK_OF),
        *map(Pep508, task.definition.pip),
    ]:
        name = canonical_name(wanted.name)
        if name in FRAMEWORK_OF:
            # With `all`, naming torchaudio doesn't lose torchvision.
            keeps_the_rest = task.options.wants_all_frameworks or FRAMEWORK_OF[name] in only_added
            is_unnamed = name not in _names_in(asked) if keeps_the_rest else FRAMEWORK_OF[name] not in named
            if FRAMEWORK_OF[name] in families and is_unnamed:
                found.append(f"{name}=={defaults(task)[name]}" if is_exact else name)
        elif name not in (_JUPYTER, "pytest"):  # the first comes with `kernel`, and the second is a convenience
            found.append(str(wanted))
    return [each for each in found if package_name(each) not in task.options.skip]


def _names_in(asked: Sequence[Pep508]) -> set[str]:
    names = {each.name for each in asked}
    return names.union(TENSORFLOWS) if names.intersection(TENSORFLOWS) else names


def conveniences(task: Task, plan: Plan, versions: Mapping[str, str]) -> list[str]:
    """Added if they disturb nothing: NumPy, without which torch complains, and pytest with the whole set."""
    names = ["pytest"] if plan.whole_set and "pytest" in map(package_name, task.definition.pip) else []
    if "torch" in versions and "numpy" in task.base.distributions:
        names.append("numpy")
    # Code of that time imports pkg_resources without asking for it, and conda's newest setuptools has none.
    if "setuptools" in task.base.distributions and (plan.date or Version(versions.get("torch", "9")) < Version("2.3")):
        names.append("setuptools")
    return [name for name in names if name not in versions and name not in task.options.skip]


def without_jupyter(lock: Lock, definition: Definition) -> Lock:
    """A target's own lock as a project takes it: without the wheels that only Jupyter needs."""
    names = set(map(package_name, definition.pip))
    if _JUPYTER not in names or not lock.has_edges:
        return lock
    graph = Graph(lock)
    of_jupyter = graph.closure(graph.of_distributions([_JUPYTER]))
    needed = graph.closure((set(graph.nodes) - of_jupyter) | graph.of_distributions(names - {_JUPYTER}))
    wheels = [wheel for wheel in lock.wheels if wheel.name in needed]
    return lock._replace(wheels=wheels, requires={wheel.name: lock.requires[wheel.name] for wheel in wheels})


def caps(task: Task) -> dict[str, str]:
    """No framework is newer than the tested one, unless the project needs that. Newer ones can need another CUDA."""
    found: dict[str, str] = {}
    for name, tested in ({} if task.options.latest else defaults(task)).items():
        twins = TENSORFLOWS if name in TENSORFLOWS else [name]
        kept = [version for each in twins if (version := task.ceilings.get(each))]  # it never goes back down
        if FRAMEWORK_OF[name] not in task.uncapped:
            found |= {each: f"{each}<={max(Version(Version(v).public) for v in (tested, *kept))}" for each in twins}
    return found


def tensorflow_twins(asked: Sequence[Pep508]) -> list[str]:
    """A pin under one of TensorFlow's names holds for the others, which its add-ons may require."""
    pins = SpecifierSet(",".join(str(each.specifier) for each in asked if each.name in TENSORFLOWS))
    return [f"{name}{pins}" for name in TENSORFLOWS] if pins else []


def tensorflow_to_keep(task: Task, versions: Mapping[str, str], asked: Sequence[Pep508]) -> list[str]:
    """The names under which TensorFlow could be installed, the best first. Two would overwrite each other."""
    present = [name for name in TENSORFLOWS if name in versions]
    named = [each.name for each in asked if each.name in TENSORFLOWS[1:]]
    of_target = [name for name in task.base.distributions if name in TENSORFLOWS]
    return list(dict.fromkeys([*named, *of_target, *present])) if present else []


def require_cuda_build(task: Task, versions: Mapping[str, str]) -> None:
    """On Arm, an older torch and every TensorFlow would install without complaint, and never use the GPU."""
    if not task.base.target.cuda or task.base.platform.name != "linux-aarch64":
        return
    first = torch_builds.FIRST_WITH_CUDA_ON_ARM
    if "torch" in versions and Version(versions["torch"]) < Version(first):
        raise NoSolution(f"  On Arm, torch {versions['torch']} is a CPU build. It has CUDA from {first} on.", ["torch"])
    if {FRAMEWORK_OF.get(name) for name in versions} & set(BACKENDS) == {"tensorflow"}:
        raise NoSolution("  On Arm, TensorFlow has only a CPU build.", ["tensorflow"])


def gpu_support(task: Task, versions: Mapping[str, str], tensorflow: str) -> list[GpuSupport]:
    """What TensorFlow and JAX need besides themselves on an NVIDIA GPU. torch's wheel requires its own."""
    target = task.base.target
    if not target.cuda:
        return []
    major = torch_builds.cuda_of(versions["torch"]).major if "torch" in versions else None
    found = []
    if tensorflow == "tensorflow" and task.base.platform.name == "linux-64":
        version = Version(next(versions[name] for name in TENSORFLOWS if name in versions))
        if version >= Version("2.14"):
            found.append(
                GpuSupport("tensorflow", [f"tensorflow[and-cuda]=={version}"], 12 if version >= Version("2.15") else 11)
            )
        elif version >= Version("2.5"):
            found.append(GpuSupport("tensorflow", _CUDA_11_FOR_TENSORFLOW, 11))
    if "jax" in versions and Version(versions["jax"]) >= Version("0.4.20"):
        can_use_13 = Version(versions["jax"]) >= Version("0.7.1")
        jax_major = 13 if can_use_13 and (major or (found[0].cuda_major if found else target.cuda.major)) == 13 else 12
        # JAX first: beside it, TensorFlow is usually there only to read data.
        found.insert(
            0, GpuSupport("jax", [f"jax[cuda{jax_major}]=={versions['jax']}", f"jax-cuda{jax_major}-plugin"], jax_major)
        )
    # Wheels for two CUDAs overwrite each other's libraries. torch for CUDA 10 has its own inside.
    major = major if major and major > 10 else next((each.cuda_major for each in found), None)
    return [each for each in found if each.cuda_major == major]


def cuda_of(task: Task, versions: Mapping[str, str], support: Sequence[GpuSupport]) -> Cuda | None:
    own = task.base.target.cuda
    if own and "torch" in versions and versions["torch"] != task.base.distributions.get("torch"):
        own = torch_builds.cuda_of(versions["torch"])
    if own and "torch" not in versions and support and support[0].cuda_major != own.major:
        like = {11: "1.13", 12: "2.8", 13: "2.11"}[support[0].cuda_major]
        return torch_builds.cuda_of(like)._replace(architectures=[])  # which means that they aren't known
    return own and own._replace(torch=versions.get("torch", ""))
