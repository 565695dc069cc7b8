"""The frames of a traceback, as Python, IPython and rich print them."""

from __future__ import annotations

import re
from typing import NamedTuple

from accelenv.diagnosis.explain.phrases import shown_line

_FORMS = re.compile(
    r'File "(?P<a>[^"\n]{1,400})", line (?P<a_line>\d{1,7})(?:, in (?P<a_function>\S+))?'
    r"|(?P<b>Cell In ?\[\d*\]|Input In \[\d*\]|<ipython-input[^>\n]{0,60}>)(?:, line (?P<b_line>\d{1,7}))?"
    r"|(?:File |^[\W]{0,4}?)(?P<c>[\w~./\\][^\n\"│]{0,400}?\.pyx?)(?::(?P<c_line>\d{1,7}))?"
    r"(?:,? in (?P<c_function>[\w<>.]+)|\s*$)"
)
_IN_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]+(?:[^/\\]+\.egg[/\\]+)?([A-Za-z_]\w{0,60})")
_STANDARD_LIBRARY = re.compile(
    r"^<(?:frozen|string|__array)|[/\\](?:lib(?:64)?[/\\]python\d\.\d+t?|Lib|python\d+\.zip)[/\\]"
    r"|[A-Za-z]:\\.*\\lib\\(?:\w+\.py|importlib|multiprocessing|concurrent|asyncio|json|ctypes)|[/\\]bin[/\\][\w-]+$"
)


class Frame(NamedTuple):
    file: str
    line: str = ""
    function: str = ""
    source: str = ""

    def __str__(self) -> str:
        return shown_line(0, f"{self.file}, line {self.line}" if self.line else self.file).text

    @property
    def package(self) -> str | None:
        """The import name of the installed package that holds the file."""
        found = _IN_PACKAGE.search(self.file)
        return found[1] if found else None

    @property
    def is_standard(self) -> bool:
        """Whether it is in Python's own library, or a launcher that an installer wrote."""
        return not self.package and bool(_STANDARD_LIBRARY.search(self.file))


def frame_in(line: str) -> Frame | None:
    if not (found := _FORMS.search(line)):
        return None
    parts = found.groupdict("")
    form = next(each for each in "abc" if parts[each])
    return Frame(parts[form], parts[f"{form}_line"], parts.get(f"{form}_function", ""))
