"""The login for an address, from the places where uv and pip look, in uv's order.

uv finds these itself. They are for accelenv's own downloads, and for an image's build, which can't see this machine.
"""

from __future__ import annotations

import base64
import json
import netrc
import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from uv import find_uv_bin

from accelenv.base import processes
from accelenv.base.addresses import Address
from accelenv.base.errors import BadInput

WHERE = (
    "Put the login in ~/.netrc (`machine HOST login USER password TOKEN`), or store it with `uv auth login ADDRESS`. "
    "For an index that has a name, UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD work too."
)
WHERE_FOR_CONDA = "Put the login in the address there, or in ~/.netrc (`machine HOST login USER password TOKEN`)."


class IndexLogin(NamedTuple):
    user: str
    password: str

    def put_in(self, url: str) -> str:
        password = self.password and f":{quote(self.password, safe='')}"
        return str(Address.of(url)._replace(login=quote(self.user, safe="") + password))


def checked(url: str, setting: str) -> str:
    """The address, unless pip and uv would misread it: they would look a part of the password up as a host."""
    if "://" not in url:
        return url
    address = Address.of(url)
    if re.search(r"[/?#\s]", address.login):
        raise BadInput(
            f"The login in the address of {setting} has a character that an address can't hold.",
            "Write / as %2F, # as %23, ? as %3F and a space as %20. Or take the login out of the address. " + WHERE,
        )
    if address.scheme != "file" and not re.fullmatch(r"(\[[\da-fA-F:.]+\]|[\w.-]+)(:\d{0,5})?", address.host):
        raise BadInput(f"The address of {setting} has no valid host and port.", "Write it as https://HOST/simple.")
    return url


def with_named_login(url: str, name: str, environ: Mapping[str, str]) -> str:
    """The address with the login of UV_INDEX_<NAME>_USERNAME and _PASSWORD, or of Poetry's variables."""
    prefixes = [f"{tool}_{re.sub(r'[^A-Z0-9]', '_', name.upper())}" for tool in ("UV_INDEX", "POETRY_HTTP_BASIC")]
    user, password = (
        next(filter(None, (environ.get(f"{prefix}_{part}") for prefix in prefixes)), "")
        for part in ("USERNAME", "PASSWORD")
    )
    if not (name and (user or password) and url.startswith("http")):
        return url
    return IndexLogin(user or (_written_in(url) or IndexLogin("", "")).user, password).put_in(url)


class Logins:
    def __init__(self, indexes: Sequence[str], environ: Mapping[str, str], uses_keyring: bool) -> None:
        self._indexes, self._environ, self._uses_keyring = indexes, environ, uses_keyring
        self._found: dict[str, IndexLogin | None] = {}
        self._asking = threading.Lock()

    def of(self, url: str) -> IndexLogin | None:
        """An index's login goes only to that index's own scheme, host and port."""
        if not url.startswith("http"):
            return None
        if Address.of(url).is_public:  # spares starting uv for each of PyPI's files
            return _written_in(url) or self._from_netrc(url)
        if (own := _written_in(url)) and own.password:
            return own
        path = urlsplit(url).path
        nearest = max(
            (index for index in self._indexes if _origin(index) == _origin(url)),
            key=lambda index: (len(os.path.commonpath([urlsplit(index).path or "/", path or "/"])), "@" in index),
            default=url,
        )
        with self._asking:  # or each of eight threads would start uv
            if nearest not in self._found:
                self._found[nearest] = self._look_up(nearest)
        return self._found[nearest]

    def put_in(self, url: str) -> str:
        login = self.of(url)
        return login.put_in(url) if login else url

    def _look_up(self, url: str) -> IndexLogin | None:
        written = _written_in(url)
        if written and written.password:
            return written
        for source in (self._from_netrc, self._from_uv_store, self._from_keyring):
            if (login := source(url)) and (not written or login.user == written.user):
                return login
        return written  # a token in place of the user's name

    def _from_netrc(self, url: str) -> IndexLogin | None:
        path = self._environ.get("NETRC") or Path(self._environ.get("HOME") or Path.home(), ".netrc")
        try:
            entry = netrc.netrc(os.path.expanduser(path)).authenticators(urlsplit(url).hostname or "")
        except (OSError, ValueError, netrc.NetrcParseError):  # pip and uv also go on without it
            return None
        return IndexLogin(entry[0], entry[2] or "") if entry else None

    def _from_uv_store(self, url: str) -> IndexLogin | None:
        command = [find_uv_bin(), "auth", "helper", "--no-config", "--no-cache", "--protocol=bazel", "get"]
        answer = processes.capture(command, self._environ, text=json.dumps({"uri": url}), output_is_secret=True)
        headers = json.loads(answer.stdout).get("headers", {}) if answer.status == 0 else {}
        scheme, _, encoded = "".join(headers.get("Authorization", [])).partition(" ")
        if scheme != "Basic":
            return None
        user, _, password = base64.b64decode(encoded).decode().partition(":")
        return IndexLogin(user, password)

    def _from_keyring(self, url: str) -> IndexLogin | None:
        """As uv does: only for a user that the address names, first by the address and then by the host."""
        program, written = shutil.which("keyring", path=self._environ.get("PATH")), _written_in(url)
        if not (self._uses_keyring and program and written):
            return None
        address = Address.of(url)._replace(login="")
        for service in (str(address), address.host):
            answer = processes.capture([program, "get", service, written.user], self._environ, output_is_secret=True)
            if answer.status == 0 and answer.stdout.strip():
                return IndexLogin(written.user, answer.stdout.rstrip("\r\n"))
        return None


def _written_in(url: str) -> IndexLogin | None:
    user, _, password = Address.of(url).login.partition(":")
    return IndexLogin(unquote(user), unquote(password)) if user or password else None


def _origin(url: str) -> tuple[str, str]:
    address = Address.of(url)
    return address.scheme, address.host.lower().removesuffix(":443" if address.scheme == "https" else ":80")
