"""The indexes, proxy and certificates that the user gave pip or uv.

No other pip or uv setting is read. Constraints and find-links, above all, would make a lock or an
environment depend on the machine.
"""

from __future__ import annotations

import configparser
import fnmatch
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_ini, read_toml
from accelenv.knowledge import servers
from accelenv.model.requirement import Role
from accelenv.network import logins
from accelenv.network.connection import Network

_ANY_INDEX = "unsafe-best-match"  # uv's name for what pip does
# In the pip.conf that an image's build gets: the project's indexes, and the mark before a flat one.
OF_PROJECT, FLAT = "accelenv-project-indexes", "flat:"


@dataclass(frozen=True)
class Index:
    url: str
    name: str = ""  # the NAME of UV_INDEX_<NAME>_USERNAME and _PASSWORD
    role: Role = "beside"
    is_flat: bool = False  # one folder or page of files, as with --find-links

    def page(self, package: str) -> str:
        location, mark, query = self.url.partition("?")
        return self.url if self.is_flat else f"{location.rstrip('/')}/{package}/{mark}{query}"


@dataclass(frozen=True)
class IndexSettings:
    main: Index | None = None  # this machine's. None leaves uv at its default, PyPI
    extras: list[Index] = field(default_factory=list)  # this machine's
    insecure_hosts: list[str] = field(default_factory=list)
    network: Network = field(default_factory=Network)
    client_certificate: str = ""
    timeout: str = ""
    uv_options: dict[str, Any] = field(default_factory=dict)
    of_project: list[Index] = field(default_factory=list)  # those that its files name, in their order
    pinned: dict[str, Index] = field(default_factory=dict)  # by name or pattern: what comes from one index alone
    is_closed: bool = False  # whether the project's indexes take the place of the public one
    is_for_installing: bool = False

    @property
    def public(self) -> Index:
        return self.main or Index(servers.public_index())

    @property
    def strategy(self) -> str:
        """Each tool's index keeps that tool's meaning.

        With uv, the first index that has a name owns it, so that no stranger's package replaces a private one.
        pip takes the highest version of any index.
        """
        roles = {index.role for index in self.extras if index.role != "last"}
        has_ranks = roles.union(index.role for index in self.of_project) & {"first", "last"}
        return str(self.uv_options.get("index-strategy", "first-index" if has_ranks else _ANY_INDEX))

    def in_order(self) -> list[Index]:
        """As they are searched. Of two with the same release, the earlier serves it."""

        def having(indexes: list[Index], *roles: Role) -> list[Index]:
            return [index for role in roles for index in indexes if index.role == role]

        own, extras = self.of_project, self.extras
        first = [*having(own, "first"), *having(extras, "first"), *having(own, "beside", "main")]
        of_machine = [] if self.is_closed else [self.public, *having(extras, "beside", "last")]
        return _each_once([*first, *of_machine, *having(own, "last")])

    def pinned_index(self, name: str) -> Index | None:
        patterns = (pattern for pattern in self.pinned if fnmatch.fnmatchcase(name, pattern))
        return self.pinned.get(name) or self.pinned.get(next(patterns, ""))

    def of_package(self, name: str) -> list[Index]:
        pinned = self.pinned_index(name)
        return [pinned] if pinned else self.in_order()

    def opened(self) -> IndexSettings:
        """With the public index too, for the names that a closed project's own indexes lack."""
        if not self.is_closed:
            return self
        owning = [replace(index, role="first") for index in self.in_order()]
        options = self.uv_options | {"index-strategy": "first-index"}
        return replace(self, of_project=owning, extras=[], is_closed=False, uv_options=options)

    def with_pinned(self) -> IndexSettings:
        """For installing: every index, since the lock's hashes decide which file is the right one.

        A closed project's network may not reach the public index, so that is asked only for what the others lack.
        """
        pinned = [replace(index, role="first") for index in self.pinned.values() if index.url != self.public.url]
        settings = replace(self, of_project=[*pinned, *self.of_project], is_for_installing=True)
        if self.is_closed or self.is_for_installing:
            return settings.opened()
        return replace(settings, uv_options=self.uv_options | {"index-strategy": _ANY_INDEX})


def _each_once(indexes: Iterable[Index]) -> list[Index]:
    found: dict[str, Index] = {}
    for index in indexes:
        found.setdefault(index.url.rstrip("/"), index)
    return list(found.values())


def read(environ: Mapping[str, str]) -> IndexSettings:
    layers = [  # strongest first
        _from_uv_variables(environ),
        _from_pip({key[4:].lower(): value for key, value in environ.items() if key.startswith("PIP_")}),
        *map(_from_uv_file, _uv_files(environ)),
        _from_pip(_pip_file_options(environ)),
    ]

    def usable(index: Index) -> Index:
        url = logins.checked(index.url, _setting_of(index, environ))
        return replace(index, url=logins.with_named_login(url, index.name, environ))

    # uv adds up the indexes of all its settings. pip takes those of its strongest.
    extras = [index for layer in layers for index in layer.extras if index.role != "beside"]
    extras += next((layer.extras for layer in layers if layer.extras and layer.extras[0].role == "beside"), [])
    return IndexSettings(
        main=next((usable(layer.main) for layer in layers if layer.main), None),
        extras=[*map(usable, extras)],
        of_project=layers[-1].of_project,
        is_for_installing=layers[-1].is_for_installing,
        insecure_hosts=[host for layer in layers for host in layer.insecure_hosts],
        network=Network(
            proxies=next((layer.network.proxies for layer in layers if layer.network.proxies), {}),
            ca_bundle=_first(layer.network.ca_bundle for layer in layers),
        ),
        client_certificate=_first(layer.client_certificate for layer in layers),
        timeout=_first(layer.timeout for layer in layers),
        uv_options={key: value for layer in reversed(layers) for key, value in layer.uv_options.items()},
    )


def _setting_of(index: Index, environ: Mapping[str, str]) -> str:
    variables = (name for name, value in environ.items() if name.startswith(("PIP_", "UV_")) and index.url in value)
    return next(variables, "an index in pip.conf or uv.toml")


def _first(values: Iterable[str]) -> str:
    return next(filter(None, values), "")


def _index(text: str, name: str = "") -> Index:
    if named := re.fullmatch(r"([\w.-]+)=(.+)", text):
        name, text = named.groups()
    return Index(text if "://" in text else Path(text).expanduser().absolute().as_uri(), name)


def _of_uv(indexes: Iterable[Index]) -> list[Index]:
    """PyTorch's lists its builds beside a few old copies of other packages, and must not hide the public releases."""
    return [replace(index, role="last" if servers.has_hardware_layout(index.url) else "first") for index in indexes]


def _from_pip(given: Mapping[str, str]) -> IndexSettings:
    options = {key.replace("_", "-"): value.strip().strip("\"'") for key, value in given.items()}
    main, proxy = options.get("index-url"), options.get("proxy")
    of_project = options.get(OF_PROJECT, "").split()
    return IndexSettings(
        main=_index(main) if main else None,
        extras=[_index(url) for url in options.get("extra-index-url", "").split()],
        of_project=[Index(url.removeprefix(FLAT), "", "first", url.startswith(FLAT)) for url in of_project],
        is_for_installing=bool(of_project),
        insecure_hosts=options.get("trusted-host", "").split(),
        network=Network({"http": proxy, "https": proxy} if proxy else {}, options.get("cert", "")),
        client_certificate=options.get("client-cert", ""),
        timeout=options.get("timeout") or options.get("default-timeout", ""),
        # uv can only run the `keyring` command, and can't import its module as pip can.
        uv_options={"keyring-provider": "subprocess"}
        if options.get("keyring-provider") in ("subprocess", "import")
        else {},
    )


def _pip_file_options(environ: Mapping[str, str]) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files(environ):
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        read_ini(path, parser)
        for name, options in sections.items():
            if parser.has_section(name):
                options.update({key.replace("_", "-"): value for key, value in parser.items(name)})
    return {**sections["global"], **sections["install"]}


def _pip_files(environ: Mapping[str, str]) -> list[Path]:
    """Return pip's configuration files in the order that pip loads them. Later files override earlier ones."""
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    home = Path(environ.get("HOME") or Path.home())
    system, user = _configuration_folders(environ)
    paths = [folder / "pip/pip.conf" for folder in system]
    paths += [Path("/Library/Application Support/pip/pip.conf"), Path("/etc/pip.conf")]
    if not os.path.isfile(chosen):
        paths += [home / ".pip/pip.conf", user / "pip/pip.conf", home / "Library/Application Support/pip/pip.conf"]
    paths += [Path(sys.prefix) / "pip.conf", Path(chosen)]
    return [path for path in paths if os.path.isfile(path)]


def _configuration_folders(environ: Mapping[str, str]) -> tuple[list[Path], Path]:
    system = [Path(folder) for folder in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":") if folder]
    home = Path(environ.get("HOME") or Path.home())
    return system, Path(environ.get("XDG_CONFIG_HOME") or home / ".config")


def _from_uv_variables(environ: Mapping[str, str]) -> IndexSettings:
    main = environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL")
    extras = f"{environ.get('UV_INDEX', '')} {environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    return IndexSettings(
        main=_index(main) if main else None,
        extras=_of_uv(map(_index, extras)),
        insecure_hosts=environ.get("UV_INSECURE_HOST", "").split(),
        timeout=environ.get("UV_HTTP_TIMEOUT", ""),
        uv_options={"index-strategy": strategy} if (strategy := environ.get("UV_INDEX_STRATEGY")) else {},
    )


def _uv_files(environ: Mapping[str, str]) -> list[Path]:
    """Return uv's user and system configuration files, but not a project's. Earlier files override later ones."""
    if environ.get("UV_CONFIG_FILE"):
        return [Path(environ["UV_CONFIG_FILE"])]
    if environ.get("UV_NO_CONFIG", "").lower() in {"1", "true", "yes"}:
        return []
    system, user = _configuration_folders(environ)
    paths = [folder / "uv/uv.toml" for folder in (user, *system, Path("/etc"))]
    return [path for path in paths if os.path.isfile(path)]


def _from_uv_file(path: Path) -> IndexSettings:
    document = read_toml(path)
    try:
        options = {**document, **document.get("pip", {})}
        main = _index(options["index-url"]) if options.get("index-url") else None
        extras = []
        for entry in options.get("index", []):
            if entry.get("default"):
                main = _index(entry["url"], entry.get("name", ""))
            elif not entry.get("explicit") and entry.get("format") != "flat":  # flat is find-links
                extras.append(_index(entry["url"], entry.get("name", "")))
        proxies = {scheme: options.get(f"{scheme}-proxy") for scheme in ("http", "https")}
        kept = ("keyring-provider", "native-tls", "system-certs", "no-proxy", "index-strategy")
        return IndexSettings(
            main=main,
            extras=_of_uv([*extras, *map(_index, options.get("extra-index-url", []))]),
            insecure_hosts=list(options.get("allow-insecure-host", [])),
            network=Network({scheme: proxy for scheme, proxy in proxies.items() if proxy}),
            uv_options={key: options[key] for key in kept if key in options},
        )
    except (AttributeError, KeyError, TypeError):
        raise BadInput(f"The index settings in {path} are malformed.", "Correct them, as uv would need.") from None
