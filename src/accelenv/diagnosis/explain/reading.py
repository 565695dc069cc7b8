"""Reading a log as blocks of plain UTF-8, however it was saved. Memory use doesn't grow with the log's size."""

from __future__ import annotations

import codecs
import importlib
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

BLOCK = 1 << 20
_LARGEST_NOTEBOOK = 20 << 20  # a larger one is read as text, its code included
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}

_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\)|\([AB0])")
_COLOUR_WITHOUT_ESCAPE = re.compile(rb"\[[0-9;]{1,24}m(?![a-z]{1,2}\b[\]/])")
_SPELLED_ESCAPES = (b"#033", b"^[", b"\\x1b", b"\\033", b"\\u001b", "\u241b".encode())
# Prefixes that CI, the journal, containers and launchers add to each line. They would split a wrapped message.
_PREFIXES = re.compile(
    rb"""\n(?:
      (?:[^\t\n]{1,80}\t){0,2}\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[\d.,]{0,10}(?:Z|[+-]\d\d:?\d\d)?:?\ ?
        (?:std(?:out|err)\ [FP]\ |[\w.-]{1,64}\ [\w./@-]{1,64}\[\d+\]:\ ?)?
    | [A-Z][a-z]{2}\ [ \d]\d\ \d\d:\d\d:\d\d\ [\w.-]{1,64}\ [\w./@-]{1,64}(?:\[\d+\])?:\ ?
    | \d\d:\d\d:\d\d[\d.]{0,10}\ \ ?
    | \[[\w .:,/+=-]{1,80}\](?:<std(?:out|err)>)?:?\ ?
    | \([\w.]{1,60}\ pid=\d+[^)\n]{0,40}\)\ ?
    | [\w.-]{1,60}\ +\|\ ?
    | \#\d+\ \d+\.\d+\ ?
    | \ {0,3}\d{1,5}:\ (?!\ )
    | E\ {3}
    | (?:ERROR|WARNING|INFO)\ \d\d-\d\d\ \d\d:\d\d:\d\d\ \[?[\w./]{1,80}:\d+\]\ ?
    | \{"log":\ ?"
    ){1,4}""",
    re.VERBOSE,
)
# Source code that a traceback quotes. It is removed because torch's contains the text of errors that weren't raised.
_QUOTED_SOURCE = re.compile(
    rb"\n(?:(?: {2,8}|-+> ?|\xe2\x94\x82 +(?:\xe2\x9d\xb1 +)?)\d{1,5} "
    rb"|[ >] {3,40}(?:raise \w|f?\"(?![\w ]{1,40}\":)))[^\n]{0,300}"
)
_JSON_ESCAPE = re.compile(rb'\\(?:u00([0-7][0-9a-fA-F])|u[0-9a-fA-F]{4}|([nrt"\\/]))')


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Read the log in blocks of plain text, cut between lines where possible. Line numbers are preserved."""
    raw = _as_utf8(_decompressed(file))
    first = next(raw, b"")
    raw = itertools.chain([first], raw)
    if first.lstrip().startswith((b"{", b"[{")):
        raw = _from_json(raw)
    return map(_without_colours, _cut_at_lines(raw))


def _decompressed(file: Any) -> Iterator[bytes]:
    whole = io.BufferedReader(file)  # it can look ahead, even in a pipe
    start = whole.peek()
    module = next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if module is None:
        yield from iter(lambda: whole.read(BLOCK), b"")
        return
    library, block = importlib.import_module(module), b""
    damage = (OSError, importlib.import_module("zlib").error, getattr(library, "LZMAError", OSError))
    try:
        with library.open(whole) as opened:
            while piece := opened.read1(BLOCK):
                if len(block := block + piece) >= BLOCK:
                    yield block
                    block = b""
    except EOFError:
        pass  # the log of a killed job is cut short, but the part before the cut is still useful
    except damage as error:
        raise OSError(f"its {module} data is damaged") from error
    yield block


def _as_utf8(raw: Iterator[bytes]) -> Iterator[bytes]:
    first = next(raw, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
        raw = (decoder.decode(block).encode(errors="replace") for block in itertools.chain([first], raw))
    else:
        raw = itertools.chain([first.removeprefix(codecs.BOM_UTF8)], raw)
    # Dropping NULs makes UTF-16 readable even if it has no byte order mark, or was appended to another log.
    return (block.replace(b"\0", b"") for block in raw)


def _from_json(raw: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a notebook's outputs. For any other JSON, yield the text with its escapes decoded."""
    held = list(itertools.islice(raw, _LARGEST_NOTEBOOK // BLOCK + 1))
    if len(held) * BLOCK <= _LARGEST_NOTEBOOK and b'"cells"' in held[0][:4096] + held[-1]:
        try:
            yield _outputs(json.loads(b"".join(held).decode(errors="replace"))).encode(errors="replace")
            return
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
    for block in _cut_at_lines(itertools.chain(held, raw)):
        yield _JSON_ESCAPE.sub(_unescaped, block)


def _unescaped(match: re.Match[bytes]) -> bytes:
    if match[1]:
        return bytes([int(match[1], 16)])
    if match[2] == b"n":  # at the end of a string, the file's own line break follows
        return b"\r" if match.string.startswith(b'"', match.end()) else b"\n"
    return b" " if match[2] in (None, b"r", b"t") else match[2]


def _outputs(notebook: dict[str, Any]) -> str:
    """Return only the cells' outputs, because their code and prose can quote errors that never happened."""
    texts = []
    for output in (each for cell in notebook["cells"] for each in cell.get("outputs", ())):
        texts += ["".join(output.get("text", ())), "".join(output.get("data", {}).get("text/plain", ()))]
        if "ename" in output:
            texts += [*output.get("traceback", ()), f"{output['ename']}: {output.get('evalue', '')}"]
    return "\n".join(text.removesuffix("\n") for text in texts if text)


def _cut_at_lines(raw: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in raw:
        block = rest + block
        cut = block.rfind(b"\n", -(BLOCK // 16))
        if cut < 0:  # the line is very long, so cut it, but not inside a colour code or an escape
            cut = max(block.rfind(b"\x1b", -64), block.rfind(b" ", -64))
        if cut < 0:
            cut = len(block)
        yield block[:cut]
        rest = block[cut:]
    yield rest


def _without_colours(block: bytes) -> bytes:
    for spelled in _SPELLED_ESCAPES:
        block = block.replace(spelled + b"[", b"\x1b[")
    return _COLOUR_WITHOUT_ESCAPE.sub(b"", _TERMINAL_CODE.sub(b"", block)).replace(b"\r\n", b"\n")


def messages(block: bytes) -> bytes:
    """The block without its lines' prefixes and the source code that it quotes. Line numbers are preserved."""
    # Both patterns begin at a line break, which is far quicker to seek than the start of a line.
    return _QUOTED_SOURCE.sub(b"\n", _PREFIXES.sub(b"\n", b"\n" + block))[1:]
