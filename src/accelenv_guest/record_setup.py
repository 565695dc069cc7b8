"""Runs a setup.py only to learn its arguments: `python record_setup.py SETUP_PY SCRATCH LIBRARIES`.

SCRATCH/source holds the script's text, and the result goes to SCRATCH/answer.

- What the script imports and Python lacks, setuptools included, is an `Unknown`.
- A statement that fails, for want of nvcc for example, is passed over, and what it would have set is unknown.
- What it writes goes to SCRATCH, and it can't start programs or use the network. This keeps an ordinary script from
  having effects. It is no defence against a hostile one.
- With STAND_IN_HAS_CUDA as 0 or 1, torch's stand-in acts as it does on a machine without or with CUDA.
"""

from __future__ import annotations

import ast
import builtins
import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

KEYWORDS = (
    *("name", "version", "install_requires", "extras_require", "python_requires", "setup_requires", "pbr"),
    *("description", "entry_points", "scripts", "package_dir", "packages", "py_modules", "use_scm_version"),
)
UNKNOWN_TEXT = "<unknown>"
ANY_VERSION = "2.99.0"  # the __version__ of every stand-in

_REAL_LIBRARIES = ("packaging", "tomli", "yaml")
_STARTS_OR_CONNECTS = re.compile(r"subprocess\.|os\.(system|exec|fork|posix_spawn|spawn|kill)|socket\.(conn|get|send)")
_CHANGES_FILES = re.compile(r"os\.(mkdir|remove|rename|rmdir|symlink|link|chmod|chown|truncate|utime)|shutil\.rmtree")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

problems: list[str] = []
opened: list[str] = []


class Unknown:
    """Stands for anything. It is false, as `cuda.is_available()` is, and newer than any version."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return _KNOWN.get(name, Unknown())

    def _unknown(self, *arguments: Any, **options: Any) -> Unknown:
        return Unknown()

    def _yes(self, other: Any) -> bool:
        return True

    def _no(self, other: Any = None) -> bool:
        return False

    __call__ = __getitem__ = __add__ = __radd__ = __or__ = __ror__ = __truediv__ = __rtruediv__ = _unknown
    __gt__ = __ge__ = _yes
    __lt__ = __le__ = __bool__ = __contains__ = _no

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("it needs a package that isn't installed")  # an empty list would be a wrong answer

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type("Base", (Unknown,), {}),)

    def __format__(self, form: str = "") -> str:
        return UNKNOWN_TEXT

    __repr__ = __format__


class _StandInModule(ModuleType):
    __all__ = ("setup", "find_packages", "Extension")

    def __getattr__(self, name: str) -> Any:
        return getattr(Unknown(), name)


class _ParsedLine(str):
    """Enough of the requirement objects of pkg_resources and of pip."""

    req = requirement = property(str)


def _parse_requirements(source: Any, *arguments: Any, **options: Any) -> list[_ParsedLine]:
    if isinstance(source, str) and os.path.isfile(source):
        with open(source) as file:
            source = file.read()
    lines = source.splitlines() if isinstance(source, str) else source
    return [_ParsedLine(text) for text in (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines) if text]


def _plain(value: Any) -> Any:
    """The value as JSON takes it, or None if a part of it is unknown."""
    if isinstance(value, Unknown):
        return None
    if isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items() if key != "_spoiled"}
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        # A pin on whichever torch is installed is no pin.
        text = re.sub(rf"(?<=\w) *[<>=~]=? *({UNKNOWN_TEXT}|2\.99\b)[^;]*", "", str(value))
        return None if UNKNOWN_TEXT in text else text
    members = [_plain(each) for each in (sorted(value, key=str) if isinstance(value, set) else value)]
    return None if None in members else members


def _answer(arguments: dict[str, Any] | None, extensions: int | None = None) -> None:
    answer: dict[str, Any] = {"arguments": arguments, "problem": problems[-1] if problems else "", "opened": opened}
    answer |= {"problems": problems, "extensions": extensions}
    with open(os.path.join(SCRATCH, "answer"), "w") as file:
        json.dump(answer, file)
    os._exit(0)


def _setup(*positional: Any, **options: Any) -> None:
    if not options:  # some other library's setup()
        return
    if options.get("_spoiled"):
        options["install_requires"] = options.get("install_requires", Unknown())
    extensions = options.get("ext_modules") or []
    is_known = isinstance(options.get("ext_modules", []), (list, type(None))) and not options.get("_spoiled")
    arguments = {key: _plain(options[key]) for key in KEYWORDS if options.get(key) is not None}
    _answer(arguments, len(extensions) if is_known else None)


_KNOWN: dict[str, Any] = {
    "setup": _setup,
    "__version__": ANY_VERSION,
    "parse_requirements": _parse_requirements,
    "convert_path": str,
    "strtobool": lambda text: text.lower() in ("y", "yes", "t", "true", "on", "1"),
    "find_packages": lambda *arguments, **options: [],
    "find_namespace_packages": lambda *arguments, **options: [],
}


class _StandInFinder:
    """Comes last, so it sees only the imports that would fail."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _REAL_LIBRARIES and (spec := PathFinder.find_spec(name, [LIBRARIES])):
            return spec
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        # The standard library tries imports that must fail, such as those for Windows.
        if frame and not os.path.abspath(frame.f_code.co_filename).startswith(FOLDER):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = _StandInModule(spec.name)
        # Importing `a.b` sets `a.b`, which may also be wanted as a function.
        module.__class__ = type("StandIn", (_StandInModule,), {"__call__": Unknown._unknown, "__bool__": Unknown._no})
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def _stand_in_for_torch(finder: _StandInFinder, has_cuda: bool) -> None:
    def cuda_extension(*arguments: Any, **options: Any) -> Unknown:
        if not has_cuda:
            raise OSError("CUDA_HOME is not set")
        return Unknown()

    torch: Any = finder.create_module(ModuleSpec("torch", None))
    torch.__path__, torch.version = [], SimpleNamespace(cuda="12.8" if has_cuda else None, hip=None)
    torch.__spec__, sys.modules["torch"] = ModuleSpec("torch", None), torch
    _KNOWN.update(CUDAExtension=cuda_extension, CUDA_HOME="/cuda" if has_cuda else None, ROCM_HOME=None, HIP_HOME=None)
    _KNOWN["is_available"] = lambda: has_cuda


def _redirect_writing() -> None:
    """A script may write version.py and then read it back."""
    real_open = io.open
    copies: dict[str, str] = {}

    def redirected(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if not isinstance(file, int):
            path = os.path.abspath(os.fsdecode(file))
            if set(mode) & set("wax+") and not path.startswith(SCRATCH) and path not in copies:
                copies[path] = os.path.join(SCRATCH, f"written-{len(copies)}")
                if "w" not in mode and os.path.isfile(path):
                    with real_open(path, "rb") as original, real_open(copies[path], "wb") as copy:
                        copy.write(original.read())
            file = copies.get(path, file)
        return real_open(file, mode, *arguments, **options)

    builtins.open = io.open = redirected


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _STARTS_OR_CONNECTS.match(event):
        raise FileNotFoundError("it needs another program or the network")
    if event == "open" or _CHANGES_FILES.match(event):
        if isinstance(arguments[0], int):
            return
        count = 2 if event in ("os.rename", "os.symlink", "os.link") else 1
        paths = [os.path.abspath(os.fsdecode(each)) for each in arguments[:count]]
        if event == "open" and not arguments[2] & _WRITING:
            if paths[0].startswith(FOLDER) and paths[0] not in opened:
                opened.append(paths[0])
        elif not all(path.startswith(SCRATCH) or path == os.devnull for path in paths):
            raise PermissionError("it changes files")


def _failed(*changed: Callable[[], Any]) -> Unknown:
    """Note the error. A list or dictionary that the statement would have added to is incomplete."""
    error = sys.exc_info()[1]
    problems.append(f"{type(error).__name__}: {error}".replace(FOLDER, "").split("\n")[0][:200])
    for look_up in changed:
        try:
            value = look_up()
        except NameError:
            continue
        if isinstance(value, list):
            value.append(Unknown())
        elif isinstance(value, set):
            value.add(Unknown())
        elif isinstance(value, dict):
            value["_spoiled"] = True
    return Unknown()


def _attempt(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except (Exception, SystemExit):
        return _failed()


def _is_setup(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", "")) == "setup"


def _tolerant(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Each statement in a `try` of its own, down to the call of setup()."""
    result: list[ast.stmt] = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef):
            if any(map(_is_setup, ast.walk(statement))):
                statement.body = _tolerant(statement.body)
        elif not isinstance(statement, ast.ImportFrom) or statement.module != "__future__":
            guard: Any = ast.parse(f"try: pass\nexcept (Exception, SystemExit): {_recovery(statement)}").body[0]
            if isinstance(statement, (ast.If, ast.With)):
                statement.body = _tolerant(statement.body)
            if isinstance(statement, ast.If):
                statement.orelse = _tolerant(statement.orelse)
            guard.body, statement = [statement], guard
        result.append(statement)
    return result


def _recovery(statement: ast.stmt) -> str:
    assigned, changed = set(), set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        elif isinstance(node, ast.alias) and node.name != "*":
            assigned.add(node.asname or node.name.partition(".")[0])
        elif (isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "insert", "add", "update")) or (
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ):
            changed.add(getattr(node.value, "id", ""))
    look_ups = ", ".join(f"lambda: {name}" for name in changed if name)
    return "".join(f"{name} = " for name in assigned) + f"_accelenv_failed({look_ups})"


def main() -> None:
    with open(os.path.join(SCRATCH, "source")) as file:
        source = file.read()
    sys.pycache_prefix = SCRATCH  # so that each import opens its source, which is then among the files read
    sys.argv, tempfile.tempdir = [SCRIPT, "egg_info"], SCRATCH
    sys.path.insert(0, FOLDER)
    finder = _StandInFinder()
    sys.meta_path.append(finder)
    sys.modules["distutils"] = finder.create_module(ModuleSpec("distutils", None))  # older Pythons have a real one
    sys.modules["distutils"].__path__ = []
    if "STAND_IN_HAS_CUDA" in os.environ:
        _stand_in_for_torch(finder, os.environ["STAND_IN_HAS_CUDA"] == "1")
    _redirect_writing()
    sys.addaudithook(_audit)
    try:
        tree = ast.parse(source)
        for call in filter(_is_setup, list(ast.walk(tree))):
            for keyword in call.keywords:  # type: ignore[attr-defined]
                guard: Any = ast.parse("_accelenv_attempt(lambda: 0)", mode="eval").body
                guard.args[0].body, keyword.value = keyword.value, guard
        tree.body = _tolerant(tree.body)
        names = {"__name__": "__main__", "__file__": SCRIPT, "_accelenv_failed": _failed, "_accelenv_attempt": _attempt}
        exec(compile(ast.fix_missing_locations(tree), SCRIPT, "exec", dont_inherit=True), names)
    except (Exception, SystemExit):
        _failed()
    _answer(None)


if __name__ == "__main__":
    SCRIPT, SCRATCH, LIBRARIES = map(os.path.realpath, sys.argv[1:])
    FOLDER = os.path.join(os.getcwd(), "")
    main()
