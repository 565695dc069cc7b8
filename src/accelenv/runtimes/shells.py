"""An environment in the user's own shell: what changes in its variables, and each shell's words for that.

What an activation changed is kept in a variable, so that the next activation, or `deactivate`, can undo it.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from accelenv.base import messages
from accelenv.base.errors import BadInput

RECORD = "ACCELENV_ACTIVATION"
_FORMAT = 1
_LISTS = {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}

Changes = dict[str, str | None]  # None unsets the variable

_STARTUP = Path(__file__).parent / "shell_startup"
_CODE = "ACCELENV_STARTUP_CODE"  # the files in shell_startup/ run it and unset it
_OWN_VALUE = "ACCELENV_STARTUP_SAVED"  # the user's value of the variable through which a shell finds those files
_OFTEN_ALIASED = "python python3 pip pip3"

Start = tuple[list[str], dict[str, str]]  # arguments of the shell, and its further variables


def changes_between(before: Mapping[str, str], after: Mapping[str, str]) -> Changes:
    return {name: after.get(name) for name in sorted({*before, *after}) if before.get(name) != after.get(name)}


def recorded(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """The variables `after`, with the record of how to get back."""
    changed = {name: [before.get(name), value] for name, value in changes_between(before, after).items()}
    return {**after, RECORD: json.dumps({"format": _FORMAT, "changed": changed})}


def undone(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables as they would be with no activation. What the user has changed since then stays."""
    variables = dict(environ)
    for name, (before, after) in _read_record(variables.pop(RECORD, "")).items():
        now = variables.pop(name, None)
        if now == after:
            now = before
        elif now and name in _LISTS:
            now = _list_undone(now, before or "", after or "") or None
        if now is not None:
            variables[name] = now
    return variables


def _list_undone(now: str, before: str, after: str) -> str:
    old, new = before.split(":"), after.split(":")
    kept = [entry for entry in now.split(":") if entry in old or entry not in new]
    return ":".join(kept + [entry for entry in old if entry and entry not in new and entry not in kept])


def _read_record(record: str) -> dict[str, tuple[str | None, str | None]]:
    if not record:
        return {}
    try:
        document = json.loads(record)
        changed = {name: (before, after) for name, (before, after) in document["changed"].items()}
        values = (value for pair in changed.values() for value in pair)
        if document["format"] == _FORMAT and all(value is None or isinstance(value, str) for value in values):
            return changed
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise BadInput(f"{RECORD} was edited, or set by a newer accelenv.", "Unset it, or open a new terminal.")


class Posix:
    """How a shell sets a variable, marks its prompt, and runs our code after the user's start-up files.

    This is for sh, dash and ksh. bash and zsh take the same code, and only start differently.
    """

    unalias = f"unalias {_OFTEN_ALIASED} 2>/dev/null || true"
    starts_bare_without_terminal = True  # reading commands from a pipe, it skips the start-up files

    def code(self, changes: Changes, label: str, *more: str) -> str:
        """Make the changes, and show the label in the prompt in place of an earlier one. An empty label shows none."""
        lines = []
        for name, value in changes.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                messages.warn(f"The variable {name!r} is left as it is, because a shell can't set such a name.")
            else:
                lines.append(self.unset(name) if value is None else self.export(name, value))
        # A prompt is expanded each time it is shown, so quoting wouldn't keep a project's name from running.
        prefix = "({}) ".format(re.sub(r"[^\w.:-]", "_", label)) if label else ""
        return self.joined([*lines, *more, *self.prompt(prefix)])

    def joined(self, lines: list[str]) -> str:
        return "".join(f"{line};\n" for line in lines)

    def export(self, name: str, value: str) -> str:
        return f"export {name}={shlex.quote(value)}"

    def unset(self, name: str) -> str:
        return f"unset {name}"

    def first_on_path(self, folders: str) -> str:
        quoted = shlex.quote(folders)
        return f'case "$PATH:" in {quoted}:*) ;; *) export PATH={quoted}:"$PATH" ;; esac'

    def prompt(self, prefix: str) -> list[str]:
        old = '"$_accelenv_prompt"'
        return [
            f"_accelenv_prompt=${{_accelenv_prompt-}}; case ${{PS1-}} in *{old}*) "
            f'[ -z {old} ] || PS1="${{PS1%%{old}*}}${{PS1#*{old}}}" ;; esac',
            f"_accelenv_prompt={shlex.quote(prefix)}",
            'PS1="$_accelenv_prompt${PS1-}"',
            "hash -r 2>/dev/null || true",
        ]

    def start(self, code: str, environ: Mapping[str, str]) -> Start:
        return [], _redirected("ENV", _STARTUP / "shrc", code, environ)


class Bash(Posix):
    def start(self, code: str, environ: Mapping[str, str]) -> Start:
        return ["--rcfile", str(_STARTUP / "bashrc")], {_CODE: code}


class Zsh(Posix):
    starts_bare_without_terminal = False

    def start(self, code: str, environ: Mapping[str, str]) -> Start:
        return [], _redirected("ZDOTDIR", _STARTUP, code, environ)


class Fish(Posix):
    starts_bare_without_terminal = False
    unalias = f"functions --erase {_OFTEN_ALIASED}"

    def export(self, name: str, value: str) -> str:
        return f"set -gx {name} {self._quoted(value)}"  # fish itself splits a name that ends in PATH at its colons

    def unset(self, name: str) -> str:
        return f"set -e -g {name}"

    def first_on_path(self, folders: str) -> str:
        first, every = self._quoted(folders.split(":")[0]), self._quoted(folders)
        return f'test "$PATH[1]" = {first}; or set -gx PATH {every} $PATH'

    def prompt(self, prefix: str) -> list[str]:
        return [
            f"set -g _accelenv_prompt {self._quoted(prefix)}",
            "if functions -q fish_prompt; and not functions -q _accelenv_own_prompt",
            "functions --copy fish_prompt _accelenv_own_prompt",
            "function _accelenv_status; return $argv[1]; end",  # the user's prompt may show the last status
            "function fish_prompt; set -l last $status; printf %s $_accelenv_prompt",
            "_accelenv_status $last; _accelenv_own_prompt; end",
            "end",
            "true",
        ]

    def start(self, code: str, environ: Mapping[str, str]) -> Start:
        return ["--init-command", f"printf %s ${_CODE} | source; set -e {_CODE}"], {_CODE: code}

    def _quoted(self, value: str) -> str:
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


class Tcsh(Posix):
    starts_bare_without_terminal = False
    unalias = f"unalias {_OFTEN_ALIASED}"

    def joined(self, lines: list[str]) -> str:
        return "; ".join(lines)

    def export(self, name: str, value: str) -> str:
        if "\n" in value:
            raise BadInput(f"{name} holds a line break, which tcsh's `eval` can't take.", "Remove it, or use bash.")
        return f"setenv {name} {self._quoted(value)}"

    def unset(self, name: str) -> str:
        return f"unsetenv {name}"

    def first_on_path(self, folders: str) -> str:
        first, every = self._quoted(folders.split(":")[0]), self._quoted(folders)
        return f'if ( "$path[1]" != {first} ) setenv PATH {every}:"$PATH"'

    def prompt(self, prefix: str) -> list[str]:
        # tcsh expands a line's variables before it tests its `if`, so those that may be unset need an `eval`.
        return [
            "if ( $?prompt && ! $?_accelenv_own_prompt ) eval 'set _accelenv_own_prompt = $prompt:q'",
            f"if ( $?prompt ) eval 'set prompt = \"{prefix}\"$_accelenv_own_prompt:q'",
            "rehash",
        ]

    def start(self, code: str, environ: Mapping[str, str]) -> Start:
        return [], _redirected("HOME", _STARTUP, code, {"HOME": str(Path.home()), **environ})  # it has no --rcfile

    def _quoted(self, value: str) -> str:
        return re.sub(r"([^\w/.:=@,+-])", r"\\\1", value) or "''"


def _redirected(variable: str, to: Path, code: str, environ: Mapping[str, str]) -> dict[str, str]:
    return {_CODE: code, variable: str(to), _OWN_VALUE: environ.get(variable, "")}


DIALECTS: dict[str, Posix] = {
    "bash": Bash(),
    "zsh": Zsh(),
    "fish": Fish(),
    **dict.fromkeys(("sh", "dash", "ash", "ksh", "mksh"), Posix()),
    **dict.fromkeys(("tcsh", "csh"), Tcsh()),
}


def caller_pid() -> int:
    """The shell that will evaluate what this process prints.

    It is the outermost ancestor that holds our output's pipe: the parent may be only a subshell or a wrapper.
    """
    found = ancestor = os.getppid()
    with contextlib.suppress(OSError):  # no /proc, or an ancestor is someone else's
        output = os.readlink("/proc/self/fd/1")
        while output.startswith("pipe:") and ancestor > 0:
            if any(_link_target(path) == output for path in Path(f"/proc/{ancestor}/fd").iterdir()):
                found = ancestor
            ancestor = int(Path(f"/proc/{ancestor}/stat").read_bytes().rpartition(b") ")[2].split()[1])
    return found


def caller_program() -> str:
    """Its program's name. Empty where the system doesn't say."""
    return os.path.basename(_link_target(Path(f"/proc/{caller_pid()}/exe")))


def _link_target(link: Path) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
