"""The indexes, proxy and certificates that the user gave pip or uv.

No other pip or uv setting is read. Constraints and find-links, above all, would make a lock or an
environment depend on the machine.
"""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_ini, read_toml
from accelenv.knowledge.names import canonical_name
from accelenv.network import logins
from accelenv.network.connection import Network
from accelenv.repository.contents import table_at
from accelenv.repository.uv_sources import is_private

# These list torch's builds beside a few old copies of other packages, and must not hide the public releases.
_OF_FRAMEWORK_BUILDS = r"//download\.pytorch\.org/|/whl/(nightly/|test/)?(cpu|cu\d+|xpu|rocm[\d.]+)(/|$)"
_ANY_INDEX = "unsafe-best-match"  # uv's name for what pip does


@dataclass(frozen=True)
class Index:
    url: str
    name: str = ""  # the NAME of UV_INDEX_<NAME>_USERNAME and _PASSWORD
    is_from_uv: bool = False  # uv's settings name it, and not pip's

    @property
    def is_private(self) -> bool:
        return not re.search(_OF_FRAMEWORK_BUILDS, self.url)

    def page(self, package: str) -> str:
        location, mark, query = self.url.partition("?")
        return f"{location.rstrip('/')}/{package}/{mark}{query}"


@dataclass(frozen=True)
class IndexSettings:
    main: Index | None = None  # None leaves uv at its default, PyPI
    extras: list[Index] = field(default_factory=list)
    insecure_hosts: list[str] = field(default_factory=list)
    network: Network = field(default_factory=Network)
    client_certificate: str = ""
    timeout: str = ""
    uv_options: dict[str, Any] = field(default_factory=dict)
    pinned: dict[str, Index] = field(default_factory=dict)  # the packages that a project takes from one index alone
    of_project: list[Index] = field(default_factory=list)  # which pip's settings won't name

    @property
    def strategy(self) -> str:
        """Each tool's index keeps that tool's meaning.

        With uv, the first index that has a name owns it, so that no stranger's package replaces a private one.
        pip takes the highest version of any index.
        """
        return str(self.uv_options.get("index-strategy", "first-index" if self._prefers_extras else _ANY_INDEX))

    @property
    def _prefers_extras(self) -> bool:
        return any(index.is_from_uv and index.is_private for index in self.extras)

    def of_package(self, name: str) -> list[Index]:
        return [self.pinned[name]] if name in self.pinned else self.in_order()

    def with_pinned(self) -> IndexSettings:
        extras = list(dict.fromkeys([*self.pinned.values(), *self.extras]))
        return replace(self, extras=extras, uv_options=self.uv_options | {"index-strategy": _ANY_INDEX})

    def in_order(self) -> list[Index]:
        """As they are searched."""
        main = self.main or _public_index()
        if not self._prefers_extras:
            return [main, *self.extras]
        private = [index for index in self.extras if index.is_private]
        return [*private, main, *(index for index in self.extras if index not in private)]


def _public_index() -> Index:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return Index(PYPI_SIMPLE_ENDPOINT.rstrip("/"))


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
    extras = [index for layer in layers for index in layer.extras if index.is_from_uv]
    extras += next((layer.extras for layer in layers if layer.extras and not layer.extras[0].is_from_uv), [])
    return IndexSettings(
        main=next((usable(layer.main) for layer in layers if layer.main), None),
        extras=[*map(usable, extras)],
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
    return [replace(index, is_from_uv=True) for index in indexes]


def _from_pip(given: Mapping[str, str]) -> IndexSettings:
    options = {key.replace("_", "-"): value.strip().strip("\"'") for key, value in given.items()}
    main, proxy = options.get("index-url"), options.get("proxy")
    return IndexSettings(
        main=_index(main) if main else None,
        extras=[_index(url) for url in options.get("extra-index-url", "").split()],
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


def of_project(
    pyproject: Path, settings: IndexSettings, environ: Mapping[str, str]
) -> tuple[IndexSettings, dict[str, str]]:
    """The settings with uv's indexes added, and the whole address of each own target's index, by the target's name."""
    tools = read_toml(pyproject).get("tool", {})
    return _added_to(settings, tools.get("uv", {}), pyproject, environ), _of_own_targets(tools.get("accelenv", {}))


def _added_to(settings: IndexSettings, table: Any, pyproject: Path, environ: Mapping[str, str]) -> IndexSettings:
    try:
        entries = [entry for entry in table.get("index", []) if is_private(entry)]
        indexes = [_projects_index(entry, environ) for entry in entries]
        by_name = {index.name: index for index in indexes if index.name}
        pinned = {
            canonical_name(package): by_name[source["index"]]
            for package, sources in table.get("sources", {}).items()
            for source in (sources if isinstance(sources, list) else [sources])
            if isinstance(source, dict) and source.get("index") in by_name
        }
    except (AttributeError, TypeError):
        raise BadInput(f"The indexes in {pyproject} are malformed.", "Correct them, as uv would need.") from None
    searched = [(entry, index) for entry, index in zip(entries, indexes, strict=True) if not entry.get("explicit")]
    main = next((index for entry, index in searched if entry.get("default")), settings.main)
    extras = [index for _, index in searched if index is not main]
    options = {key: table[key] for key in ("keyring-provider", "index-strategy") if key in table} | settings.uv_options
    return replace(
        settings, main=main, extras=extras + settings.extras, pinned=pinned, of_project=indexes, uv_options=options
    )


def _projects_index(entry: Mapping[str, Any], environ: Mapping[str, str]) -> Index:
    name = entry.get("name", "")
    url = logins.checked(entry["url"], f"the index {name} in pyproject.toml")
    return Index(logins.with_named_login(url, name, environ), name, is_from_uv=True)


def _of_own_targets(table: Mapping[str, Any]) -> dict[str, str]:
    indexes = {name: table_at(table, "target", name, "index") for name in table_at(table, "target")}
    return {
        name: logins.checked(index["url"], f"the index of [tool.accelenv.target.{name}]")
        for name, index in indexes.items()
        if "://" in str(index.get("url"))
    }
