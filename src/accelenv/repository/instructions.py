"""What a repository tells people to install and run: in its pages, shell scripts, Dockerfile and notebooks.

Nothing is run. A wrong requirement costs more than a missed one, which the code's imports show, so whatever is in
doubt is only `mentioned`.
"""

from __future__ import annotations

import itertools
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement as Pep508

from accelenv.model.requirement import Requirement, git_key
from accelenv.repository import dockerfile, pages, shell, steps, wording
from accelenv.repository.contents import Spot
from accelenv.repository.steps import Finding, Standing, Tree, Walk
from accelenv.repository.steps import Mention as Mention

_MOST_OF_A_KIND = 40  # pages, scripts, Dockerfiles or notebooks
_LONGEST_TEXT = 200_000
_MOST_TEXT = 600_000  # of all files together
_MOST_NOTEBOOK_TEXT = 30_000_000  # with their pictures
_MOST_HERE_DOCUMENTS = 100

_PAGE = re.compile(r"(?i)(readme|install)|.*\.(md|markdown|rst)|(readme|install|setup)\w*\.txt")
_INSTALL_PAGE = re.compile(
    r"(?i)((docs?|documentation)/((source|en)/)*)?(install(ation|ing)?|setup|get(ting)?[-_]?started)(\.\w+)?"
)
_INSTALL_SCRIPT = re.compile(
    r"(?i)(scripts?/)?((install|setup|create|prepare|build|make)[-_]?)?"
    r"(install|setup|(conda[-_]?|v)?env(ironment)?|conda|deps|dependencies|requirements|packages)([-_]?setup)?\.sh"
)
_NO_INSTRUCTIONS = re.compile(
    r"(?i)(^|/)(\.|node_modules/|site-packages/|change|history|news|licen[sc]e|code.of.conduct)"
)
_INLINE_COMMAND = re.compile(
    r"`[$!%]? ?((?:\w+=\S+ )*(?:pip|python|conda|mamba|uv|cd|bash|sh|torchrun|accelerate)[\d.]* [^`]+)`"
)
_WORTH_A_WALK = re.compile(r"install|conda|mamba|\.py|\.sh|\b(cd|uv|clone|export|python[\d.]*|torchrun)\b|(?m:^\w+=)")


class Instructions(NamedTuple):
    required: list[Requirement]  # one for each package, the most authoritative source first
    mentioned: list[Requirement]  # likewise: for one platform, an alternative, an optional feature or a side project
    files: list[Mention]  # the dependency files that required commands install
    extras: list[Mention]  # of the repository's own package
    folders: list[Mention]  # the packages below the root that required commands install or build
    scripts: list[Mention]  # the Python files that any command runs, the top README's first


def read(root: Path, files: Sequence[str]) -> Instructions:
    """`files` are all of the repository's, relative to the root and with forward slashes."""
    sources = [_with_variants_settled(findings) for findings in _sources(Tree(root, files, _Texts(root).of))]
    findings = [finding for source in sources for finding in source]

    def mentions(what: str) -> list[Mention]:
        first: dict[str, Mention] = {}
        for each in findings:
            if (
                each.what == what
                and isinstance(each.value, Mention)
                and (each.standing.is_required or what == "script")
            ):
                first.setdefault(each.value.text, each.value)
        return list(first.values())

    required = _one_each([entry for source in sources for entry in _agreed(source)])
    others = [each.value for each in findings if isinstance(each.value, Requirement)]
    taken = {entry.text for entry in required}
    names = {_key(entry) for entry in required}
    mentioned = _one_each(
        [each for each in others if each.text not in taken and (_pin(each) or _key(each) not in names)]
    )
    return Instructions(required, mentioned, *map(mentions, ("file", "extra", "folder", "script")))


class _Texts:
    """Reads files up to a total, so that no repository takes long."""

    def __init__(self, root: Path) -> None:
        self._root, self._left, self._left_for_notebooks = root, _MOST_TEXT, _MOST_NOTEBOOK_TEXT

    def of(self, file: str) -> str:
        if file.endswith(".ipynb"):
            text = shell.text_of(self._root / file) if self._left_for_notebooks > 0 else ""
            self._left_for_notebooks -= len(text)
            return text
        text = shell.text_of(self._root / file) if self._left > 0 else ""
        if len(text) > _LONGEST_TEXT:
            text = text[:_LONGEST_TEXT].rpartition("\n")[0]
        self._left -= len(text)
        return "" if text.count("<<") > _MOST_HERE_DOCUMENTS else re.sub("[\0\xa0]", " ", text)


def _sources(tree: Tree) -> Iterator[list[Finding]]:
    """Each file's findings, the most authoritative first."""

    def named(pattern: str | re.Pattern[str]) -> list[str]:
        matches = re.compile(pattern).fullmatch
        found = [file for file, name in candidates if matches(name) and not _NO_INSTRUCTIONS.search(file)]
        return sorted(found, key=lambda file: (file.count("/"), len(file), file))

    candidates = [(file, file.rpartition("/")[2]) for file in tree.files if not file.endswith((".py", ".png", ".jpg"))]
    all_pages, scripts = named(_PAGE), named(r".*\.(sh|bash|slurm|sbatch)")
    readmes = [file for file in all_pages if re.fullmatch(r"(?i)readme(\.\w+)?", file)]
    main_pages = [*sorted(readmes, key=lambda file: "." not in file)[:1], *filter(_INSTALL_PAGE.fullmatch, all_pages)]
    main = [_of_page(tree, file, True) for file in main_pages]
    main += [_of_script(tree, file, True) for file in scripts if _INSTALL_SCRIPT.fullmatch(file)]
    yield from main

    # An image is another way to the same end, and often holds more than the code needs.
    has_way = any(
        each.standing.is_required and each.what in ("package", "file") and _key(each.value) != "python"
        for source in main
        for each in source
    )
    for number, file in enumerate(named(r"(?i)(docker|container)file([.-].*)?|.*\.dockerfile")[:_MOST_OF_A_KIND]):
        is_main = not number and bool(re.fullmatch(r"(?i)(docker/)?\w+file([.-](gpu|cuda|cpu))?", file))
        yield _of_dockerfile(tree, file, is_main and not has_way)

    notebooks = named(r".*\.ipynb")
    is_of_notebooks = len(notebooks) > sum(file.endswith(".py") and file != "setup.py" for file in tree.files)
    for file in notebooks[:_MOST_OF_A_KIND]:
        yield _of_notebook(tree, file, is_of_notebooks)
    for file in scripts[:_MOST_OF_A_KIND]:
        yield _of_script(tree, file, False)
    for file in [file for file in all_pages if file not in main_pages][:_MOST_OF_A_KIND]:
        yield _of_page(tree, file, False)


def _of_page(tree: Tree, file: str, is_main: bool) -> list[Finding]:
    findings: list[Finding] = []
    walk, spot = Walk(tree, file, findings), Spot(tree.root, tree.root / file)
    text = tree.text_of(file)
    if not is_main and not re.search(r"install|\.py\b|\.sh\b|python|==", text):
        return []
    walk.look_ahead(text)
    for headings, section in itertools.groupby(pages.passages(text), lambda each: each.headings):
        start, counts = len(findings), is_main and not any(map(wording.is_aside_heading, headings))
        walk.start_again()
        for passage in section:
            findings.extend(_of_passage(passage, walk, spot.at(passage.line), counts))
        # Among the examples of use, what is installed after the first one is for a later one.
        first_run = next((n for n in range(start, len(findings)) if findings[n].what == "script"), len(findings))
        if headings and not wording.is_install_section(headings):
            findings[first_run:] = [each._replace(standing=Standing(False)) for each in findings[first_run:]]
    return findings


def _of_passage(passage: pages.Passage, walk: Walk, spot: Spot, counts: bool) -> list[Finding]:
    """Walks through its commands, and returns the versions that its words name."""
    text = passage.text
    inline = [] if passage.is_code else list(_INLINE_COMMAND.finditer(text))
    if not (_WORTH_A_WALK.search(text) if passage.is_code else inline or re.search(r"\d\.\d", text)):
        return []
    words = passage.lead if passage.is_code else f"{passage.lead}\n{text}"
    counts = counts and not wording.is_aside(words)
    in_setup = counts and wording.is_about_setup(passage.headings, words)
    hardware = wording.hardware(re.sub("`[^`]*`", "", words)) or wording.hardware(" ".join(passage.headings[-1:]))
    if passage.is_code:
        walk.script(text, spot.line, Standing(in_setup, hardware))
        return []
    for command in inline:
        is_second = re.search(r"\bor\b", text[inline[0].end() : command.start()])
        walk.script(command[1], spot.line, Standing(in_setup and not is_second, hardware))
    versions = wording.versions(_INLINE_COMMAND.sub("", text), spot, in_setup, passage.is_item)
    return [Finding("prose", entry, Standing(counts and is_firm)) for entry, is_firm in versions]


def _of_script(tree: Tree, file: str, is_main: bool) -> list[Finding]:
    findings: list[Finding] = []
    steps.follow(tree, file, findings, Standing(is_main))
    return findings


def _of_dockerfile(tree: Tree, file: str, is_main: bool) -> list[Finding]:
    text, spot = tree.text_of(file), Spot(tree.root, tree.root / file)
    findings = [Finding("prose", entry, Standing(is_main)) for entry in dockerfile.of_base_images(text, spot)]
    Walk(tree, file, findings).script(dockerfile.as_script(text), 1, Standing(is_main))
    return findings


def _of_notebook(tree: Tree, file: str, is_main: bool) -> list[Finding]:
    text = tree.text_of(file)
    try:
        cells = json.loads(text)["cells"] if re.search("pip|conda|mamba", text) else []
        code = [(n, "".join(cell["source"])) for n, cell in enumerate(cells, 1) if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    findings: list[Finding] = []
    walk = Walk(tree, file, findings, posixpath.dirname(file))
    for number, source in code:
        start = len(findings)
        for script, is_nested in _shell_lines(source[:_LONGEST_TEXT].replace("\r\n", "\n")):
            walk.script(script, 1, Standing(is_main and not is_nested))
        # The lines of the file mean nothing to someone who has it open as a notebook.
        findings[start:] = [
            each._replace(value=each.value._replace(place=f"{file}, cell {number}")) for each in findings[start:]
        ]
    return [each for each in findings if each.what != "script" or is_main]


def _shell_lines(cell: str) -> Iterator[tuple[str, bool]]:
    """Each with its comment, and whether it is in a block, such as `if in_colab:`."""
    if re.match(r"%%(bash|sh|shell)\b", cell) and cell.count("<<") <= _MOST_HERE_DOCUMENTS:
        yield cell.partition("\n")[2], False
    for found in re.finditer(
        r"(?m)^(#.*\n)?([ \t]*)(?:[!%] ?|(?=pip install))(\w(?:.*\\\n)*.*|\{sys\.executable\}.*)", cell
    ):
        # A notebook that says "in Colab" needs the package anywhere else too.
        comment = re.sub("(?i).*colab.*", "", found[1] or "")
        yield comment + found[3].replace("{sys.executable}", "python"), bool(found[2])


def _with_variants_settled(findings: list[Finding]) -> list[Finding]:
    """Where a file has commands for several kinds of hardware, only what all of them name is required."""
    variants: dict[str, set[str]] = {}
    for each in findings:
        if each.standing.is_required and each.standing.hardware and each.what != "script":
            variants.setdefault(each.standing.hardware, set()).add(_key(each.value))
    if "cpu" not in variants:
        variants.pop("gpu", None)  # which is no alternative to a version of CUDA
    shared = set.intersection(*variants.values()) if variants else set()
    return [
        each._replace(standing=Standing(False))
        if each.standing.hardware in variants and _key(each.value) not in shared
        else each
        for each in findings
    ]


def _agreed(findings: list[Finding]) -> Iterator[Requirement]:
    """One file's requirements. Its commands count before its prose, and a pin that they disagree on is left off."""
    for what in ("package", "prose"):
        groups: dict[str, list[Requirement]] = {}
        for each in findings:
            if each.what == what and each.standing.is_required and isinstance(each.value, Requirement):
                groups.setdefault(_key(each.value), []).append(each.value)
        for group in groups.values():
            entry, pins = _one_each(group)[0], set(map(_pin, group)) - {""}
            exact = {pin for pin in pins if pin.startswith("==")}
            releases = {re.sub(r"\+[\w.]+", "", pin) for pin in exact}
            if len(pins) <= 1:
                yield entry
            elif len(releases) <= 1 and entry.kind in ("pip", "python"):
                yield _with_pin(entry, releases.pop()) if releases else entry
            elif entry.kind != "python":
                yield _with_pin(entry, "") if entry.kind == "pip" else entry


def _one_each(entries: Sequence[Requirement]) -> list[Requirement]:
    """The first entry of each package, or else the first that says which version or address."""
    chosen: dict[str, Requirement] = {}
    for entry in entries:
        earlier = chosen.setdefault(_key(entry), entry)
        if earlier is not entry and not _pin(earlier) and _pin(entry):
            is_of_index = earlier.kind == entry.kind == "pip"
            chosen[_key(entry)] = _with_pin(earlier, _pin(entry))._replace(place=entry.place) if is_of_index else entry
    return list(chosen.values())


def _key(value: Requirement | Mention) -> str:
    if isinstance(value, Mention):
        return f"./{value.text}"
    return f"conda {value.package}" if value.kind == "conda" else value.package or git_key(value.text, None)


def _pin(entry: Requirement) -> str:
    """What it says besides the name."""
    return re.sub(r"^[\w.-]+(\[.*?\])?|;.*", "", entry.text) if entry.kind in ("pip", "conda") else entry.text


def _with_pin(entry: Requirement, pin: str) -> Requirement:
    if entry.kind == "python":
        return entry._replace(text=pin)
    wanted = Pep508(entry.text)
    wanted.specifier = Pep508(f"x{pin}").specifier
    return entry._replace(text=str(wanted))
