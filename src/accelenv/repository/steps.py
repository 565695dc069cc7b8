"""Following the commands of a page or a script through the repository's folders, without running any."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from accelenv.knowledge.names import canonical_name
from accelenv.model.requirement import Requirement
from accelenv.repository import install_lines, lines, shell, wording
from accelenv.repository.contents import Spot

_DEEPEST = 4  # scripts that call scripts
_MOST_WORDS = 300
_LAUNCHERS = re.compile(r"torchrun|accelerate|deepspeed|mpirun|mpiexec|srun|horovodrun|streamlit|colossalai|fabric")
_RUNNERS = re.compile(r"launch|distributed|deepspeed|pdb|cProfile")  # modules that run a script
_PREFIX = re.compile(r"(sudo( -\w+)*|(uv|poetry|pdm|pipenv|pixi) run( -\S+)*|(conda|mamba) run( -[np] \S+| --\S+)*) ")


class Mention(NamedTuple):
    text: str
    place: str


class Standing(NamedTuple):
    """For whom a command is."""

    is_required: bool
    hardware: str = ""  # as `wording.hardware` gives it


class Finding(NamedTuple):
    what: Literal["package", "prose", "file", "extra", "folder", "script"]
    value: Requirement | Mention
    standing: Standing


class Tree:
    """The repository's files and folders."""

    def __init__(self, root: Path, files: Sequence[str], text_of: Callable[[str], str]) -> None:
        self.root, self.text_of = root, text_of
        self.files, self.folders = set(files), {"."}
        for name in files:
            while (name := name.rpartition("/")[0]) and name not in self.folders:
                self.folders.add(name)
        # A submodule that isn't checked out has no files.
        listed = text_of(".gitmodules") if ".gitmodules" in self.files else ""
        self.submodules = set(re.findall(r"(?m)^[ \t]*path ?= ?(\S+)", listed))
        for name in self.submodules:
            self.folders |= {name, posixpath.dirname(name) or "."}
        self.followed: set[tuple[str, bool]] = set()

    def is_package(self, folder: str) -> bool:
        return folder in self.submodules or any(f"{folder}/{name}" in self.files for name in lines.PACKAGE_FILES)


class Walk:
    """One file's commands, in order. Its folder is relative to the root, or the address of another's repository."""

    def __init__(self, tree: Tree, file: str, findings: list[Finding], folder: str = "", depth: int = 0) -> None:
        self._tree, self._findings, self._depth = tree, findings, depth
        self._spot = Spot(tree.root, tree.root / file)
        self._home = posixpath.dirname(file) or "."
        self._folder = self._start = folder or "."
        self._variables: dict[str, str] = {}
        self._clones: dict[str, str] = {}
        self._has_own_clone = False

    def look_ahead(self, text: str) -> None:
        own = rf"(?i)git clone .{{0,200}}/{re.escape(self._tree.root.name)}(\.git)?(?![\w-])"
        self._has_own_clone = bool(re.search(own, text))

    def start_again(self) -> None:
        """A page's next section doesn't go on where the last one ended."""
        self._folder = self._start

    def script(self, text: str, first_line: int, standing: Standing) -> None:
        written = text.split("\n")
        notes = _notes(written)
        branches, outer, depth = 0, self._folder, 0
        for command in shell.commands(text):
            if depth and (not command.depth or ")(" in command.after):
                self._folder = outer
            elif not depth:
                outer = self._folder
            depth, first = command.depth, command.words[0]
            branches = max(0, branches + (first in ("if", "case")) - (first in ("fi", "esac")))
            is_fallback = "||" in command.after
            note = notes[command.line]
            is_required = standing.is_required and not (branches or is_fallback or (note and wording.is_aside(note)))
            here = Standing(is_required, wording.hardware(note) or standing.hardware)
            self._command(command.words[:_MOST_WORDS], self._spot.at(first_line + command.line), here)
        if depth:
            self._folder = outer

    def _command(self, written: list[str], spot: Spot, standing: Standing) -> None:
        words = []
        for word in written:
            value = shell.expanded(word, self._variables) if "$" in word else word
            words += value.split() if word.startswith("$") else [value]
        words, variables = shell.unwrapped(words[:_MOST_WORDS])
        if not words:
            self._variables |= variables
            return
        if prefix := _PREFIX.match(" ".join(words[:12])):
            words = words[prefix[0].count(" ") :]
        name, arguments = posixpath.basename(words[0]), words[1:]
        if shell.PYTHON.fullmatch(name):
            call = shell.python_call(arguments, Path())
            if call.module not in ("pip", "uv"):
                self._python(call, spot, standing)
                return
            name, arguments = call.module, list(call.arguments)
        if install := install_lines.read([name, *arguments], spot, self._variables | variables):
            self._install(install, spot, standing)
        elif name in ("cd", "pushd", "popd"):
            self._change_folder(arguments[0] if arguments else "-")
        elif name == "git" and arguments[:1] == ["clone"]:
            self._clone(arguments[1:])
        elif name == "pip" and arguments[:2] == ["config", "set"] and "index-url" in "".join(arguments[2:3]):
            self._variables["PIP_INDEX_URL"] = arguments[-1]
        elif _LAUNCHERS.fullmatch(name):
            self._launched(arguments, spot, standing)
        elif name.endswith(".py"):
            self._runs(words[0], spot, standing)
        else:
            self._follow(arguments if name in (*shell.SHELLS, "sbatch") else words, spot, standing)

    def _install(self, install: install_lines.Install, spot: Spot, standing: Standing) -> None:
        self._findings += [Finding("package", each, standing) for each in install.requirements]
        self._findings += [Finding("package", each, Standing(False)) for each in install.doubtful]
        for written in install.files:
            if file := self._find(written, self._tree.files):
                self._findings.append(Finding("file", Mention(file, spot.place), standing))
        for written in install.paths:
            self._builds(written, spot, standing)

    def _builds(self, written: str, spot: Spot, standing: Standing) -> None:
        path, _, extras = written.partition("[")
        folder = self._clones.get(posixpath.normpath(path)) or self._find(path, self._tree.folders)
        if "://" in self._folder and posixpath.normpath(path) == ".":
            folder = self._folder
        if "://" in folder:
            # The commands between may check out another revision, or patch it.
            if isinstance(entry := lines.located(f"git+{folder}", spot), Requirement):
                self._findings.append(Finding("package", entry, Standing(False)))
        elif folder == ".":
            for extra in re.findall(r"[\w.-]+", extras):
                is_for_all = standing.is_required and not wording.is_aside_heading(extra)
                self._findings.append(
                    Finding("extra", Mention(extra, spot.place), Standing(is_for_all, standing.hardware))
                )
        elif self._tree.is_package(folder):
            self._findings.append(Finding("folder", Mention(folder, spot.place), standing))

    def _python(self, call: shell.Call, spot: Spot, standing: Standing) -> None:
        if call.script and call.script.name == "setup.py":
            if {"install", "develop", "build", "build_ext"} & set(call.arguments):
                self._builds(call.script.parent.as_posix(), spot, standing)
        elif call.script:
            self._runs(call.script.as_posix(), spot, standing)
        elif call.module and not self._runs_module(call.module, spot, standing) and _RUNNERS.search(call.module):
            self._launched(call.arguments, spot, standing)

    def _launched(self, arguments: Sequence[str], spot: Spot, standing: Standing) -> None:
        for before, word in zip(["", *arguments], arguments, strict=False):
            if word.endswith(".py") and not word.startswith("-"):
                self._runs(word, spot, standing)
                return
            if before in ("-m", "--module") and self._runs_module(word, spot, standing):
                return

    def _runs_module(self, module: str, spot: Spot, standing: Standing) -> bool:
        path = module.replace(".", "/")
        files = (f"{top}{path}{end}" for top in ("", "src/") for end in (".py", "/__main__.py"))
        return any(self._runs(file, spot, standing) for file in files)

    def _runs(self, written: str, spot: Spot, standing: Standing) -> bool:
        file = self._find(written, self._tree.files)
        if file.endswith(".py"):
            self._findings.append(Finding("script", Mention(file, spot.place), standing))
        return bool(file)

    def _follow(self, words: Sequence[str], spot: Spot, standing: Standing) -> None:
        if self._depth >= _DEEPEST:
            return
        if len(words) > 1 and re.fullmatch(r"-[a-z]*c", words[0]):
            folder, self._depth = self._folder, self._depth + 1
            self.script(words[1], spot.line, standing)
            self._folder, self._depth = folder, self._depth - 1
        elif written := next((word for word in words[:3] if not word.startswith("-")), ""):
            file = self._find(written, self._tree.files) if written.endswith((".sh", ".bash", ".slurm")) else ""
            if file:
                follow(self._tree, file, self._findings, standing, self._folder, self._depth + 1)

    def _clone(self, arguments: list[str]) -> None:
        at = next((number for number, word in enumerate(arguments) if "://" in word or "git@" in word), None)
        if at is None:
            return
        address = re.sub(r"^git@([^:/]+):", r"https://\1/", arguments[at]).rstrip("/")
        name = address.rpartition("/")[2].removesuffix(".git")
        folder = next((word for word in arguments[at + 1 : at + 2] if not word.startswith("-")), name)
        # A checkout may have any name, so without a clone of that name, a page's first is taken to be its own.
        is_first = not self._clones and self._spot.file.suffix != ".sh" and self._folder == "."
        is_own = canonical_name(name) == canonical_name(self._tree.root.name) or (is_first and not self._has_own_clone)
        self._clones[posixpath.normpath(folder)] = "." if is_own else address

    def _change_folder(self, written: str) -> None:
        first, _, rest = posixpath.normpath(written).partition("/")
        if "dirname" in written or written == "$":  # as in cd "$(dirname "$0")"
            self._folder = posixpath.normpath(posixpath.join(self._home, written.rpartition(")")[2].strip("/$")))
        elif "://" in self._clones.get(first, ""):
            self._folder = self._clones[first] if not rest else "?"
        elif first in self._clones and self._folder == "." and first not in self._tree.folders:
            self._folder = rest if rest in self._tree.folders else "?" if rest else "."
        elif first in self._clones and not rest:
            self._folder = "."
        elif found := self._find(written, self._tree.folders):
            self._folder = found
        else:
            # The checkout's own folder has a name that the files don't show. From there, any other leads elsewhere.
            is_back = first in ("..", "-", "", "~") or first.startswith("$")
            self._folder = "." if is_back or (self._folder == "." and not rest) else "?"

    def _find(self, written: str, among: set[str]) -> str:
        """Pages seldom say where a command is run, so a few places are tried."""
        if self._folder not in self._tree.folders:
            return ""
        starts = [self._folder, self._home, "."] if self._folder != "." or self._depth else [self._home, "."]
        if written.startswith(("..", "./..")) or posixpath.normpath(written) == ".":
            starts = [self._folder]
        paths = [posixpath.normpath(posixpath.join(start, written)) for start in starts]
        if written.startswith(("/", "$", "~")):  # under the checkout's place on the author's machine or in an image
            parts = written.split("/")
            paths = [posixpath.normpath("/".join(parts[count:])) for count in range(1, min(len(parts), 6))]
        return next((path for path in paths if path in among), "")


def follow(
    tree: Tree, file: str, findings: list[Finding], standing: Standing, folder: str = "", depth: int = 0
) -> None:
    """Walks through a shell script, unless that was done."""
    if not {(file, True), (file, standing.is_required)} & tree.followed:
        tree.followed.add((file, standing.is_required))
        Walk(tree, file, findings, folder, depth).script(tree.text_of(file), 1, standing)


def _notes(written: list[str]) -> list[str]:
    """For each line, its own remark and the comment above it, which holds up to a blank line or the next comment."""
    notes, above, was_comment = [], "", False
    for line in map(str.strip, written):
        is_comment = line.startswith("#") and not line.startswith("#!")
        if is_comment:
            above = f"{above if was_comment else ''}\n{line}"[-500:]
        elif not line or line.lower() == "or":
            above = line
        own = re.search(r"\s(#.*|\([A-Za-z][^()]*\)$)", line)
        notes.append(f"{above}\n{own[1]}" if own else above)
        was_comment = is_comment
    return notes
