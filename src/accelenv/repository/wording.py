"""What the words around a command or a version say: whether it is for everybody, and which versions they name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from accelenv.knowledge import install_names
from accelenv.knowledge.names import canonical_name
from accelenv.model.requirement import Requirement
from accelenv.repository import install_lines
from accelenv.repository.contents import Spot

_OTHER_SYSTEM = re.compile(r"\b(windows|win(32|64)|wsl2?|mac ?(os)?x?|macs|osx|os x|android|ios)\b")
_FOR_FEW = re.compile(
    # Other hardware, and hosted notebooks
    r"\b(apple|m[1-4]|mps|rocm|amd|[tnxh]pus?|ascend|gaudi|intel|jetson|raspberry|arm(64)?|aarch64|blackwell"
    r"|colab|kaggle"
    # Alternatives
    r"|alternat\w+|otherwise|instead|(option|method|way|choice|approach) ?#?([2-9]|[b-d]|two|three)"
    r"|nightly|deprecated|legacy|experimental"
    # Optional features
    r"|optional(ly)?|not (required|needed|necessary)|no longer|no need|demos?|gradio|web ?ui|notebooks?"
    r"|development|developers?|dev|contribut\w+|lint\w*"
    r"|troubleshoot\w*|faqs?|known issues|common (issues|problems|errors))\b|可选"
)
_ASIDE_HEADING = re.compile(
    r"^\W*or\b|\b(if|news|what'?s new|change ?log|updates?|release notes|history|todo|citation|acknowledg\w+"
    r"|(build|generat)\w* (the )?(docs|documentation)|tests?|testing|extras?|additional|advanced|docker"
    r"|upgrad\w+|uninstall\w*|issues|problems|tips)\b"
)
# The repository as a whole, as in "To run the code", and not one feature, as in "To run the viewer".
_WHOLE = (
    r"(it|this|our|them|these|all|\w*conda|pip|uv|an?|python"
    r"|(the )?(code\w*|project|repo\w*|experiments|training|scripts?|models?|following))\b"
)
# What follows an opening "To" or "For" in a step that everybody takes.
_USUAL_STEP = (
    r"(install\w*|set ?up|get|start|begin|create|build|compile|clone|download|do|make|prepare|activate|reproduce"
    r"|replicate|train|manage|ensure|avoid|be|have|run|use|using|running|linux|ubuntu|cuda|nvidia|gpus?|cpu"
    r"|which|example|instance|more|details)\b"
)
_ASIDE_SENTENCE = re.compile(
    r"^\|"  # a table's rows are alternatives
    r"|^\W*or\b|\bor\W*$|\b(can|may|could) also\b|\byou (may|might)\b|\bin case\b|\bonly (needed|required|for|when)\b"
    r"|\bif\b(?! (you (do not|don't|haven't|have not)|not|needed|necessary))|\b(errors?|fails?|faster|speed ?up)\b"
    r"|\b(do not|don't|never) (use|run|install)\b|\b(incompatible|not compatible|does not work|doesn't work)\b"
    r"|\b(for|build|run|running) (the |unit )*(docs|documentation|tests)\b|\b(additional|extra) (packages|dependenc)"
    rf"|(^\W*(\d+\W+)?(in order )?|, )(to|for) (?!{_USUAL_STEP}|{_WHOLE})\w|\bto (use|run) (?!{_WHOLE})\w"
    r"|\bfor \S+ (\S+ )?(support|only|users)\b"
    r"|\bto (enable|visuali[sz]e|export|convert|evaluate)\b|\bfor (visuali[sz]|evaluat|logging|plotting|export)"
)
_SETUP = re.compile(
    r"install|requirement|dependenc|set[ -]?up|setting up|environment|\benvs?\b|pre-?requisite|安装|环境|依赖"
)
_START = re.compile(
    r"usage|quick ?-?start|get(ting)? started|how to|^\W*(run|running|train|training|preparation|code)\W*$"
)
_NEEDS = re.compile(r"requir|depend|prerequisite|\bneeds?\b|\bmust\b|based on|built (on|with)")
_HARDWARE = re.compile(r"\bcu(?:da)?[ =-]*v?(\d[\d.]*)|\b(cpu)\b|\b(gpu)s?\b")
_TESTED = re.compile(r"\b(tested|developed|verified|we (have )?used?|recommend\w*|e\.g|such as)\b")

_NUMBER = r"v?(?P<number>\d+(?:\.\d+){1,3}(?:\.[x*])?)(?![a-z\d]|\.\d)"
_VERSION = re.compile(
    r"(?<![\w./-])(?P<tick>`)?(?P<name>[a-z][\w-]*?)`?[ :(]{0,3}(?:version:? ?)?(?P<operator>[<>=~]=|[>=≥])? ?`?"
    rf"(?<![\d.]){_NUMBER}(?:\+[a-z]\w+)?`?"
    r"(?P<upwards>\+| ?\(?(?:or|and) (?:later|newer|higher|above|greater|up))?"
    r"(?P<limit>, ?<=? ?\d[\d.]*\d)?"
    r"(?P<others> ?(?:[-\u2013~]|to) ?(?P<last_major>\d+)\.(?P<last_minor>\d{1,2})\b| ?(?:[/,]|or|and) ?\d+\.\d)?"
)


def is_aside(sentences: str) -> bool:
    """Whether one of them, each on its line, is about one platform, an alternative or an optional feature."""
    return any(_is_for_few(text) or _ASIDE_SENTENCE.search(text) for text in map(_plain, sentences.split("\n")))


def is_aside_heading(heading: str) -> bool:
    text = _plain(heading)
    return _is_for_few(text) or bool(_ASIDE_HEADING.search(text))


def is_install_section(headings: Sequence[str]) -> bool:
    return bool(_SETUP.search(" ".join(headings).lower()))


def is_about_setup(headings: Sequence[str], sentence: str) -> bool:
    """Under any other heading, such as "Export", a package is needed only for that."""
    if not headings or is_install_section(headings) or _START.search(headings[-1].lower()):
        return True
    return bool(re.search(r"requirements|dependencies|environment", sentence.lower()))


def hardware(text: str) -> str:
    """The CUDA version or the kind of device that it names. Commands that differ in this are alternatives."""
    found = _HARDWARE.findall(text.lower())
    return min(("".join(each).replace(".", "") for each in found), default="")


def versions(sentence: str, spot: Spot, in_setup: bool, is_item: bool) -> Iterator[tuple[Requirement, bool]]:
    """The versions that a sentence names, each with whether it demands them."""
    text = sentence.lower()
    is_demand, is_report = in_setup or bool(_NEEDS.search(text)), bool(_TESTED.search(text))
    for found in _VERSION.finditer(text):
        written, operator, number = canonical_name(found["name"]), found["operator"], found["number"]
        name = install_names.SPELLINGS.get(written) or install_names.WHEEL_OF.get(written)
        name = "python" if written in ("python", "python3") else name
        is_pin = operator == "==" and bool(found["tick"])
        if not name and (operator not in ("==", ">=") or _is_no_package(written) or not (found["tick"] or is_item)):
            continue
        if found["last_major"]:
            specifier = f">={number.rstrip('.x*')},<{found['last_major']}.{int(found['last_minor']) + 1}"
            is_firm = is_demand and bool(name) and not is_report
        elif found["upwards"] or operator in (">=", ">", "≥") or (found["others"] and not operator):
            specifier = f">={number.rstrip('.x*')}{found['limit'] or ''}"
            is_firm = is_demand and bool(name) and not found["others"] and not is_report
        elif operator in ("<=", "~="):
            specifier, is_firm = operator + number, is_demand and bool(name)
        else:
            specifier = f"=={number}" if is_pin and name != "python" else install_lines.release(number)
            is_listed = is_item and in_setup and (name == "python" or (operator == "==" and bool(name)))
            is_firm = (is_pin and (is_demand or bool(name))) or (is_listed and not is_report)
        for entry in install_lines.package(name or written, specifier, spot):
            yield entry, is_firm


def _is_no_package(name: str) -> bool:
    return len(name) < 3 or bool(
        re.match(r"cuda|cudnn|nccl|nvcc|gcc|cmake|macos|windows|ubuntu|linux|version|driver|node|\w*conda", name)
    )


def _is_for_few(text: str) -> bool:
    return bool(_FOR_FEW.search(text) or (_OTHER_SYSTEM.search(text) and not re.search(r"linux|ubuntu|unix", text)))


def _plain(text: str) -> str:
    """Without code and addresses, whose words are no part of the sentence."""
    return re.sub(r"`[^`]*`|\w+://\S+", "X", text[:1000].lower().replace("\u2019", "'"))
