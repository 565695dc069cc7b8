"""The files of a project's `.venv`. dot_venv.py decides when they are written. `run` waits for this after a relock."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from accelenv.base import messages, resources
from accelenv.base.textfiles import write_files
from accelenv.environments.inspection import LAYER_VIEW, site_packages
from accelenv.environments.store import Environment
from accelenv.hardware import accelerators
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace
from accelenv.runtimes import isolation, keras_backend, own_code, plan

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_LAUNCHER, _PTH, _SET_ASIDE = "accelenv-start", "_accelenv.pth", "set-aside"
_DAYS_SET_ASIDE = 7
_ACTIVATION = ("activate", "activate.csh", "activate.fish", "Activate.ps1")
# Every command is a link to this script, because the GPU libraries must be on hand before a program starts.
_SCRIPT = """\
#!/bin/sh
# Written by `accelenv install`, which also replaces it.
bin={bin}
# A copy of the project must not work in the original's environment.
if [ ! -x {python} ] || [ ! "$0" -ef "$bin/{launcher}" ]; then
    echo {advice} >&2
    exit 127
fi
unset {unset}
{exports}
name=${{0##*/}}
case $name in
    python | python3) exec "$bin/{interpreter}" "$@" ;;
    pip | pip3 | pip3.*) exec "$bin/{interpreter}" -m pip "$@" ;;
esac
for folder in {programs}; do
    [ ! -e "$folder/$name" ] || exec "$folder/$name" "$@"
done
echo {advice} >&2
exit 127
"""


def write(
    folder: Path,
    settings: Callable[[bool], Mapping[str, str]],
    target: Target,
    environment: Environment,
    workspace: Workspace,
) -> None:
    """`settings` gives accelenv's lines of pyvenv.cfg, told whether the folder now holds nothing foreign."""
    receipt = environment.receipt()
    assert receipt is not None
    base, version = environment.base() or environment, receipt.versions["python"]
    about = {"home": str(base.python.parent), "include-system-site-packages": "false", "version": version}

    def configuration(is_clean: bool) -> bytes:
        return os.fsencode("".join(f"{key} = {value}\n" for key, value in {**about, **settings(is_clean)}.items()))

    if not folder.exists():
        _claim(folder, configuration(False))
    site = site_packages(environment.prefix).relative_to(environment.prefix)
    programs = [*plan.project_programs(workspace, target), str(environment.python.parent)]
    commands = {"python", "python3", "pip", *(name for each in programs for name in _names_in(each))} - {*_ACTIVATION}
    links = {f"bin/{name}": _LAUNCHER for name in commands} | {f"bin/{site.parent.name}": str(base.python)}
    # conda's ctypes looks for a library under sys.prefix.
    libraries = (name for name in _names_in(base.prefix / "lib") if name.endswith((".so", ".dylib")))
    links |= {f"lib/{name}": f"../base/lib/{name}" for name in libraries} | {"base": str(base.prefix)}
    texts = {
        ".gitignore": "*\n",
        f"bin/{_LAUNCHER}": _script(folder, site.parent.name, programs, target, environment, workspace),
        f"{site}/{_PTH}": _path_file(folder / site, target, environment, workspace),
    }
    own_files = {"pyvenv.cfg", *texts, *(f"bin/{name}" for name in _ACTIVATION)}
    is_clean = _take_out_foreign(folder, site, own_files, links)
    for inside in ("bin", site):
        (folder / inside).mkdir(parents=True, exist_ok=True)
    wanted = {folder / name: os.fsencode(text) for name, text in texts.items()}
    write_files({path: text for path, text in wanted.items() if not path.exists() or path.read_bytes() != text})
    (folder / "bin" / _LAUNCHER).chmod(0o755)
    for name, leads_to in links.items():
        with contextlib.suppress(FileExistsError):
            os.symlink(leads_to, f"{folder}/{name}")
    _write_activation(folder)
    write_files({folder / "pyvenv.cfg": configuration(is_clean)})


def _claim(folder: Path, configuration: bytes) -> None:
    """In one step: a folder without accelenv's lines would pass for the user's own."""
    draft = folder.with_name(f".venv.{os.urandom(4).hex()}")
    draft.mkdir()
    try:
        (draft / "pyvenv.cfg").write_bytes(configuration)
        draft.rename(folder)
    except OSError:
        (draft / "pyvenv.cfg").unlink(missing_ok=True)
        draft.rmdir()
        if not folder.exists():  # or else another accelenv has just made it
            raise


def _names_in(folder: str | Path) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _write_activation(folder: Path) -> None:
    script, place = folder / "bin/activate", folder.resolve()
    mark = os.fsencode(f"\n# Written by accelenv for {str(place)!a}\n")
    if not (script.is_file() and script.read_bytes().endswith(mark)):
        import venv
        from types import SimpleNamespace

        for name in _ACTIVATION:
            (folder / "bin" / name).unlink(missing_ok=True)
        name = re.sub(r"[^\w.-]", "-", place.parent.name)
        paths = {"env_dir": str(place), "bin_path": str(place / "bin"), "env_exe": str(place / "bin/python")}
        venv.EnvBuilder().setup_scripts(SimpleNamespace(**paths, env_name=name, prompt=f"({name}) ", bin_name="bin"))
        script.write_bytes(script.read_bytes() + mark)


def _take_out_foreign(folder: Path, site: Path, own_files: set[str], links: Mapping[str, str]) -> bool:
    """Remove our outdated links, and set aside all that isn't ours. False if a running program still needs that."""
    own_folders = {"bin", str(site), *map(str, site.parents)}
    foreign = []
    for inside in filter(lambda each: (folder / each).is_dir(), own_folders):
        for entry in os.scandir(folder / inside):
            path = os.path.normpath(f"{inside}/{entry.name}")
            if entry.is_symlink():
                if os.readlink(entry) != links.get(path):
                    Path(entry).unlink(missing_ok=True)
            elif path not in (*own_folders, _SET_ASIDE, ".lock", "CACHEDIR.TAG") and path not in own_files:
                foreign += [] if entry.name.endswith(".draft") else [path]  # a draft is another accelenv's
    if not foreign:
        return True
    with _unless_in_use(folder / site) as is_free:
        if is_free:
            _set_aside(folder, foreign)
        return is_free


@contextlib.contextmanager
def _unless_in_use(site: Path) -> Iterator[bool]:
    with contextlib.ExitStack() as stack:
        is_free = True
        try:
            descriptor = os.open(site, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free


def _set_aside(folder: Path, paths: list[str]) -> None:
    """Inside the folder, where moving gigabytes takes no time."""
    import shutil

    for old in folder.glob(f"{_SET_ASIDE}/*"):
        if time.time() - old.stat().st_mtime > _DAYS_SET_ASIDE * 86_400:
            shutil.rmtree(old, ignore_errors=True)
    kept = folder / _SET_ASIDE / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    for path in paths:
        (kept / path).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # another accelenv was quicker
            os.rename(folder / path, kept / path)
    if names := sorted(each.name.partition("-")[0] for each in kept.glob("lib/*/site-packages/*.dist-info")):
        messages.report(
            f"another tool had installed {messages.some_of(names)} in .venv, which has the lock's packages again. "
            f"`accelenv add` adds a package. The files stay in {kept.relative_to(folder.parent)} for a week"
        )


def _path_file(own_site: Path, target: Target, environment: Environment, workspace: Workspace) -> str:
    """Plain lines, because type checkers read those and run nothing."""
    site, view, base = site_packages(environment.prefix), environment.prefix / LAYER_VIEW, environment.base()
    of_base = [view if view.exists() else site_packages(base.prefix)] if base else []
    of_project = plan.project_folders(workspace, target, environment)
    folders = [site, *of_base, *of_project, resources.GUEST_PACKAGE / "on_path"]
    arguments = [str(each) for each in (site, environment.receipt_path, own_site.resolve())]
    startup = (resources.GUEST_PACKAGE / "venv_startup.py").read_text() + f"start(*{arguments!a})"
    plain = "".join(f"{each}\n" for each in folders if "\n" not in str(each))
    return f"{plain}import sys; exec({startup!a}, {{}})\n{own_code.as_pth(of_project)}"


def _variables(target: Target, environment: Environment, workspace: Workspace) -> tuple[dict[str, str], dict[str, str]]:
    """Those of `run` that don't depend on the machine's devices: the ones that always hold, and the defaults."""
    receipt, home = environment.receipt(), workspace.home
    assert receipt is not None
    programs = str(environment.python.parent)
    site = site_packages((environment.base() or environment).prefix)  # a layer never has GPU libraries of its own
    isolating = isolation.isolated(environment.prefix, site, target, {"PATH": programs})
    isolating["PYTHONPATH"] = str(resources.GUEST_PACKAGE / "on_path")
    own_code.enter(isolating, plan.project_folders(workspace, target, environment))
    always = (*_SEARCH_PATHS, "CONDA_PREFIX", own_code.VARIABLE)
    fixed = {name: value for name, value in isolating.items() if name in always}
    of_keras = keras_backend.for_old_keras(receipt.versions)
    of_user = {name: value for name, value in workspace.environ.items() if name == "HOME"}
    of_keras |= keras_backend.choose(None, target, home, of_user | of_keras).variables
    defaults = accelerators.of(target).default_variables(home.kernel_cache) | receipt.variables | isolating | of_keras
    return fixed, {name: value for name, value in defaults.items() if name not in fixed}


def _script(
    folder: Path, interpreter: str, programs: list[str], target: Target, environment: Environment, workspace: Workspace
) -> str:
    fixed, defaults = _variables(target, environment, workspace)
    exports = [
        f'export {name}={shlex.quote(value)}"${{{name}:+:${name}}}"'
        if name in _SEARCH_PATHS
        else f"export {name}={shlex.quote(value)}"
        for name, value in fixed.items()
    ]
    exports += [
        f'[ -n "${name}" ] || export {name}={shlex.quote(value)}'
        for name, value in defaults.items()
        if name.isidentifier()
    ]
    return _SCRIPT.format(
        python=shlex.quote(str(environment.python)),
        bin=shlex.quote(str(folder.resolve() / "bin")),
        launcher=_LAUNCHER,
        interpreter=interpreter,
        programs=shlex.join(programs),
        advice=shlex.quote(f"error: This .venv is out of date. Run `accelenv install {target.name}` in its project."),
        unset=" ".join(isolation.OTHER_PYTHONS),
        exports="\n".join(exports),
    )
