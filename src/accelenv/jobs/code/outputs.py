"""Which files of a snapshot the job plainly writes. It must read today's, or it would write old contents back.

This only spares the job a failure. accelenv_guest/snapshot.py guards the files whose writing can't be seen here.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

_SCRIPTS = (".py", ".sh", ".bash")
_NAME = r"[\w./+-]+"
_PYTHON_FILE = rf"""(?:(?:\w+\.)?Path\()?(?P<name>["']{_NAME}["']|\w+)\)?"""
_SHELL_FILE = rf"""["']?(?P<name>{_NAME}|\$\{{?\w+\}}?)["']?"""
_WRITING = r"""(?:mode=)?["'](?:[wa]|r[bt]?\+)"""
_IN_PYTHON = (
    rf"\bopen\({_PYTHON_FILE}, *{_WRITING}",
    rf"(?<![\w.])(?<!/ ){_PYTHON_FILE}\.(?:write_text\(|write_bytes\(|open\({_WRITING})",
    rf"\.(?:to_csv|to_json|savetxt)\({_PYTHON_FILE} *[,)]",
    rf"\b(?:os\.replace|os\.rename|shutil\.move)\([^,\n]+, *{_PYTHON_FILE}\)",
)
_IN_SHELL = (
    rf"(?<![-=])> *{_SHELL_FILE}(?![\w./$])",
    rf"\b(?:mv|cp|tee|sponge|sed -i)\b[^\n;&|]*? {_SHELL_FILE} *(?:$|[;&|)])",
)
_CONSTANT = rf"""(?m)(\w+) *= *(?:(?:\w+\.)?Path\()?["']?({_NAME})["']?\)? *(?:$|[;#])"""


def find(files: Mapping[str, bytes], command: Sequence[str], folder: str) -> list[str]:
    """`folder` is where the job runs, relative to the files' root."""
    texts = _scripts_named(files, " ".join(command))
    written = {os.path.normpath(os.path.join(folder, name)) for text in texts for name in _written_by(text)}
    return sorted(name for name in written & files.keys() if not name.endswith(_SCRIPTS))


def _scripts_named(files: Mapping[str, bytes], command: str) -> list[str]:
    """The command, the scripts that it names, and those that they name. Another script may write this job's input."""
    unread = {name for name in files if name.endswith(_SCRIPTS)}
    texts = [command]
    for text in texts:
        words = set(re.findall(r"[\w-]+", text))
        named = {name for name in unread if os.path.splitext(os.path.basename(name))[0] in words}
        unread -= named
        texts += [files[name].decode(errors="replace") for name in sorted(named)]
    return texts


def _written_by(text: str) -> Iterator[str]:
    if re.search(r"\bchdir\(|\bhydra\.main\b", text):  # its names then mean other files
        return
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    constants = dict(re.findall(_CONSTANT, code))
    for pattern in (*_IN_PYTHON, *_IN_SHELL):
        for match in re.finditer(pattern, code, re.MULTILINE):
            name = match["name"].strip("\"'${}")
            yield constants.get(name, name)
