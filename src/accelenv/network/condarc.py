"""The channel addresses, proxy and certificates that the user gave conda or mamba."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_yaml
from accelenv.network.connection import Network

_KINDS: dict[str, type | tuple[type, ...]] = {
    "channel_alias": str,
    "channels": list,
    "custom_channels": dict,
    "custom_multichannels": dict,
    "mirrored_channels": dict,
    "proxy_servers": dict,
    "ssl_verify": (str, bool),
}
_NO = {"false", "no", "off", "0"}
_YES = {"true", "yes", "on", "1", "truststore", "<system>"}


@dataclass(frozen=True)
class CondaSettings:
    values: dict[str, Any] = field(default_factory=dict)

    def address(self, channel: str) -> str:
        """The channel's address on the user's mirror, or its bare name, which rattler finds by default."""
        for key in ("mirrored_channels", "custom_multichannels"):
            mirrors = self.values.get(key, {}).get(channel)
            first = str(mirrors[0] if isinstance(mirrors, list) and mirrors else mirrors)
            if "://" in first:
                return first.rstrip("/")
        if base := self.values.get("custom_channels", {}).get(channel):
            return f"{str(base).rstrip('/')}/{channel}"
        for listed in map(str, self.values.get("channels", [])):
            if "://" in listed and listed.rstrip("/").endswith(f"/{channel}"):
                return listed.rstrip("/")
        alias = self.values.get("channel_alias")
        return f"{alias.rstrip('/')}/{channel}" if alias else channel

    @property
    def verifies_certificates(self) -> bool:
        return str(self.values.get("ssl_verify")).lower() not in _NO

    @property
    def network(self) -> Network:
        verify = str(self.values.get("ssl_verify", True))
        proxies = self.values.get("proxy_servers", {})
        return Network(
            proxies={scheme: str(proxies[scheme]) for scheme in ("http", "https") if proxies.get(scheme)},
            ca_bundle="" if verify.lower() in _YES | _NO else verify,
        )


def read(environ: Mapping[str, str]) -> CondaSettings:
    values: dict[str, Any] = {}
    for layer in (*map(_read_file, _files(environ)), _read_variables(environ)):
        for key, value in layer.items():
            if isinstance(value, dict):
                value = {**values.get(key, {}), **value}
            elif isinstance(value, list):
                value = value + values.get(key, [])
            values[key] = value
    return CondaSettings(values)


def _files(environ: Mapping[str, str]) -> Iterator[Path]:
    """Return the configuration files that conda and mamba read. Later files override earlier ones."""
    home = Path(environ.get("HOME") or Path.home())
    installation = str(Path(environ["CONDA_EXE"]).parent.parent) if environ.get("CONDA_EXE") else None
    folders = (
        "/etc/conda",
        "/var/lib/conda",
        environ.get("CONDA_ROOT") or installation,
        environ.get("MAMBA_ROOT_PREFIX"),
        Path(environ.get("XDG_CONFIG_HOME") or home / ".config") / "conda",
        home / ".conda",
    )
    candidates = [path for folder in folders if folder for path in _files_in(Path(folder))]
    candidates += [home / ".condarc", home / ".mambarc"]
    if environ.get("CONDA_PREFIX"):
        candidates += _files_in(Path(environ["CONDA_PREFIX"]))
    candidates += [Path(environ[name]).expanduser() for name in ("CONDARC", "MAMBARC") if environ.get(name)]
    return (path for path in candidates if os.path.isfile(path))


def _files_in(folder: Path) -> list[Path]:
    return [folder / ".condarc", folder / "condarc", *sorted(folder.glob("condarc.d/*.y*ml")), folder / ".mambarc"]


def _read_file(path: Path) -> dict[str, Any]:
    document = read_yaml(path) or {}
    if not isinstance(document, dict):
        raise BadInput(f"{path} is not a list of `key: value` settings.", "Correct it and try again.")
    values = {key: document[key] for key in _KINDS if document.get(key) is not None}
    for key, value in values.items():
        if not isinstance(value, _KINDS[key]):
            raise BadInput(f"`{key}` in {path} has the wrong form.", f"See `conda config --describe {key}`.")
    return {key: _expand_variables(value) for key, value in values.items()}


def _expand_variables(value: Any) -> Any:
    """Conda allows ${TOKEN} in an address, which keeps the secret out of the file."""
    if isinstance(value, dict):
        return {key: _expand_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item) for item in value]
    return os.path.expandvars(value) if isinstance(value, str) else value


def _read_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key in ("channel_alias", "channels", "ssl_verify"):
        if value := environ.get(f"MAMBA_{key.upper()}") or environ.get(f"CONDA_{key.upper()}"):
            values[key] = [item.strip() for item in value.split(",")] if key == "channels" else value
    return values
