"""A dependency file without its secrets. A pack has every package, so it needs no login."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from accelenv.base import leaks, secrets
from accelenv.base.addresses import HIDDEN
from accelenv.base.errors import BadInput
from accelenv.base.limits import LARGEST_FILE
from accelenv.base.textfiles import parse_yaml, read_package_list

_ARCHIVES = (".whl", ".gz", ".zip", ".bz2", ".xz", ".tar", ".tgz", ".conda")


def is_text(path: Path) -> bool:
    return path.suffix not in _ARCHIVES and path.stat().st_size <= LARGEST_FILE


def without_secrets(path: Path, environ: Mapping[str, str]) -> str:
    text = read_package_list(path)
    if secrets.is_in_address(text):
        text = secrets.without_credentials(text)
    if path.suffix in (".yml", ".yaml"):
        text = _yaml_without_secrets(text, path, environ)
    elif path.suffix == ".toml" or path.name == "Pipfile":
        text = _toml_without_secrets(text, environ)
    for token in leaks.tokens_in(text, environ):
        text = text.replace(token, HIDDEN)
    # A setting that was commented out.
    return re.sub(
        r"""(?m)(?<=#) *([\w.-]{1,80}) *[:=] *["']?([^\s"']+)["']?$""",
        lambda match: "" if leaks.is_secret_setting(match[1], match[2]) else match[0],
        text,
    )


def _is_secret(name: str, value: str, environ: Mapping[str, str]) -> bool:
    return leaks.is_secret_setting(name, value) or bool("://" not in value and leaks.tokens_in(value, environ))


def _yaml_without_secrets(text: str, path: Path, environ: Mapping[str, str]) -> str:
    """The entries are cut out of the text, whose comments may be conda's selectors."""

    def secret_entries(node: Any) -> Iterator[tuple[int, int]]:
        for key, value in node.value if node and node.id == "mapping" else ():
            if value.id != "scalar":
                yield from secret_entries(value)
            elif _is_secret(str(key.value), value.value, environ):
                yield key.start_mark.index, max(key.end_mark.index, value.end_mark.index)

    try:
        entries = set(secret_entries(parse_yaml(text, path, as_nodes=True)))
    except BadInput:
        return text
    for start, end in sorted(entries, reverse=True):
        before = text[:start].rstrip(" ") if text[end - 1] == "\n" else text[:start]
        text = before + re.sub(r"\A\s*,", "", text[end:])
    return text


def _toml_without_secrets(text: str, environ: Mapping[str, str]) -> str:
    def clean(value: Any) -> None:
        for each in value if isinstance(value, list) else ():
            clean(each)
        for key, each in list(value.items()) if isinstance(value, dict) else ():
            if isinstance(each, str) and _is_secret(key, str(each), environ):
                del value[key]
            else:
                clean(each)

    try:
        document = tomlkit.parse(text)
    except TOMLKitError:
        return text
    before = document.as_string()
    clean(document)
    return text if document.as_string() == before else document.as_string()
