"""The few calls of the OCI distribution API that engines have no command for, made with the engine's stored login.

Layers go through the engine.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
from requests.auth import HTTPBasicAuth

from accelenv.base import processes, secrets
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.network import stalls
from accelenv.network.connection import Network
from accelenv.network.session import Session, whole

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_DOCKER_TYPES = [f"application/vnd.docker.distribution.manifest.{kind}+json" for kind in ("v2", "list.v2")]
_NAME = re.compile(r"([A-Za-z0-9.-]+(?::[0-9]+)?)(?:/([a-z0-9]+(?:(?:[._/]|__|-+)[a-z0-9]+)*))?")

Descriptor = dict[str, Any]

_TOKEN_USER = "<token>"  # a credential helper's way to say that its secret is an identity token
_HUB = "https://index.docker.io/v1/"  # the name under which Docker keeps its login for docker.io


def describe(content: bytes, media_type: str) -> Descriptor:
    return {"mediaType": media_type, "digest": f"sha256:{hashlib.sha256(content).hexdigest()}", "size": len(content)}


class Registry:
    """One repository in a registry."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        match = _NAME.fullmatch(re.sub(r"^https?://", "", name.strip()).rstrip("/").lower())
        if not match or not re.search(r"[.:]|^localhost$", match[1]):
            raise BadInput(f"{name!r} is not a repository.", "Write it as `ghcr.io/team/accelenv`, with no tag.")
        self.host, self._path = match[1], match[2] or "accelenv"
        self.name = f"{self.host}/{self._path}"
        # As Docker does, speak plain HTTP only to this machine.
        self.is_local = bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host))
        self._server = "registry-1.docker.io" if self.host == "docker.io" else self.host
        self._scheme = "https"
        self._environ = environ
        self.ca_bundle = environ.get("ACCELENV_CA_BUNDLE")
        direct = {"http": "", "https": ""} if self.is_local else {}
        self._session = Session(Network(direct, self.ca_bundle or "", stall_seconds=stalls.limit(environ)))
        self._authorization: str | None = None

    @classmethod
    def from_settings(cls, flag: str | None, environ: Mapping[str, str]) -> Registry:
        name = flag or environ.get("ACCELENV_REGISTRY")
        if not name:
            raise BadInput(
                "No registry is set, and accelenv has no public one.", "Give --registry or ACCELENV_REGISTRY."
            )
        return cls(name, environ)

    def require_reachable(self) -> None:
        """Any answer will do: a refusal says nothing about a repository that doesn't exist yet."""
        self._send_to_server("GET", "/v2/", {}, b"")

    def manifest(self, reference: str) -> tuple[Descriptor, dict[str, Any]] | None:
        accept = {"Accept": ", ".join([INDEX, MANIFEST, *_DOCKER_TYPES])}
        response = self._request("GET", f"manifests/{reference}", accept, may_be_absent=True)
        if response.status_code == 404:
            return None
        try:
            media_type = response.headers["Content-Type"].partition(";")[0]
            return describe(response.content, media_type), dict(response.json())
        except (KeyError, TypeError, ValueError):
            raise MachineCannot(f"{self.host} doesn't answer as a registry.", "Check the address.") from None

    def put_manifest(self, document: dict[str, Any], tag: str | None = None) -> Descriptor:
        content = json.dumps(document).encode()
        descriptor = describe(content, document["mediaType"])
        headers = {"Content-Type": document["mediaType"]}
        response = self._request("PUT", f"manifests/{tag or descriptor['digest']}", headers, content)
        if "subject" in document and "OCI-Subject" not in response.headers:
            self._list_as_referrer(document, descriptor)
        return descriptor

    def attach(self, subject: Descriptor, title: str, media_type: str, content: bytes) -> Descriptor:
        """Store a file as an OCI artifact that refers to an image."""
        layer = self._put_blob(content, media_type) | {"annotations": {"org.opencontainers.image.title": title}}
        config = self._put_blob(b"{}", "application/vnd.oci.empty.v1+json")
        head = {"schemaVersion": 2, "mediaType": MANIFEST, "artifactType": media_type}
        return self.put_manifest({**head, "config": config, "layers": [layer], "subject": subject})

    def _list_as_referrer(self, document: dict[str, Any], descriptor: Descriptor) -> None:
        """List the artifact under a tag, which is OCI's fallback for a registry that doesn't track referrers."""
        tag = document["subject"]["digest"].replace(":", "-")
        found = self.manifest(tag)
        others = [each for each in (found[1]["manifests"] if found else []) if each["digest"] != descriptor["digest"]]
        self.put_manifest(index_of([*others, descriptor | {"artifactType": document["artifactType"]}]), tag)

    def _put_blob(self, content: bytes, media_type: str) -> Descriptor:
        descriptor = describe(content, media_type)
        started = self._request("POST", "blobs/uploads/")
        place = urljoin(started.url, started.headers["Location"])
        place += f"{'&' if '?' in place else '?'}digest={descriptor['digest']}"
        self._request("PUT", place, {"Content-Type": "application/octet-stream"}, content)
        return descriptor

    def _request(
        self, method: str, path: str, headers: Mapping[str, str] = {}, body: bytes = b"", may_be_absent: bool = False
    ) -> requests.Response:
        response = self._send_to_server(method, path, headers, body)
        if response.status_code == 401:
            self._authorization = self._answer(response.headers.get("WWW-Authenticate", ""), method)
            response = self._send_to_server(method, path, headers, body)
        if not response.ok and not (may_be_absent and response.status_code == 404):
            raise self._refusal(response, is_denial=response.status_code in (401, 403))
        return response

    def _send_to_server(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> requests.Response:
        url = urljoin(f"{self._scheme}://{self._server}/v2/{self._path}/", path)
        ours = self._authorization and urlsplit(url).netloc == self._server
        login = {"Authorization": str(self._authorization)} if ours else {}
        try:
            return self._send(method, url, headers={**headers, **login}, data=body)
        except MachineCannot as error:
            if not self.is_local or self._scheme == "http" or isinstance(error.__cause__, stalls.Stalled):
                raise
        self._scheme = "http"
        return self._send_to_server(method, path, headers, body)

    def _answer(self, challenge: str, method: str) -> str | None:
        """Return the Authorization header that answers a WWW-Authenticate challenge."""
        login = find_login(self.host, self._path, self._environ)
        auth = HTTPBasicAuth(login.user.encode(), login.secret.encode()) if login else None
        if not challenge.lower().startswith("bearer"):
            return requests.Request("GET", "http://x", auth=auth).prepare().headers.get("Authorization")
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        # Some of Quay's challenges name no scope, and a token without one opens nothing.
        scope = fields.get("scope") or f"repository:{self._path}:{'pull' if method == 'GET' else 'pull,push'}"
        realm, wanted = fields.get("realm", ""), {"service": fields.get("service"), "scope": scope}
        response = None
        if login and login.is_identity_token:
            trade = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "accelenv"}
            response = self._send("POST", realm, data=wanted | trade)
        if response is None or response.status_code in (404, 405):  # not every server has OAuth, and Quay hasn't
            response = self._send("GET", realm, params=wanted, auth=auth)
        if not response.ok:
            raise self._refusal(response, is_denial=response.status_code in (400, 401, 403))
        try:
            granted = response.json()
            return f"Bearer {granted.get('token') or granted['access_token']}"
        except (AttributeError, KeyError, ValueError):
            raise MachineCannot(f"{self.host} gave no token for its login.", "Check the address.") from None

    def _refusal(self, response: requests.Response, is_denial: bool) -> MachineCannot:
        """With the registry's own words: Quay also denies access for a full quota or a blocked region."""
        try:
            words = "; ".join(error["message"] for error in response.json()["errors"])
        except (KeyError, TypeError, ValueError):
            words = response.text
        words = secrets.shortened(" ".join(words.split()), 300).rstrip(".") or response.reason
        if is_denial:
            return MachineCannot(
                f"{self.host} denied access to {self._path}: {words}.",
                f"Check the name, and log in with `docker login {self.host}` or `podman login {self.host}`.",
            )
        return MachineCannot(
            f"{self.host} answered {response.status_code}: {words}.", "Try again, or ask the registry's owner."
        )

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        try:
            return self._session.request(method, url, whole, **options)
        except requests.exceptions.SSLError:
            remedy = "If it has a certificate authority of its own, set ACCELENV_CA_BUNDLE to its PEM file."
            raise MachineCannot(f"The certificate of the registry {self.host} isn't trusted.", remedy) from None
        except requests.RequestException:
            remedy = "Check its address and the connection. `accelenv build` makes the image without it."
            raise MachineCannot(f"Can't reach the registry {self.host}.", remedy) from None


def index_of(manifests: list[Descriptor]) -> dict[str, Any]:
    return {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}


class Login(NamedTuple):
    user: str
    secret: str
    # An OAuth refresh token, as `az acr login` stores. It is traded for access, and is no password.
    is_identity_token: bool = False


def find_login(host: str, path: str, environ: Mapping[str, str]) -> Login | None:
    """The one that `docker login` or `podman login` stored."""
    for file in _login_files(environ):
        with suppress(OSError, ValueError, AttributeError, TypeError):
            settings = json.loads(file.read_text(encoding="utf-8-sig"))
            # The helper first: an entry in the file may be left from before there was one.
            if login := _from_helper(settings, host, environ) or _from_entries(settings.get("auths") or {}, host, path):
                return login
    return None


def _from_helper(settings: dict[str, Any], host: str, environ: Mapping[str, str]) -> Login | None:
    server, helpers = _HUB if host == "docker.io" else host, settings.get("credHelpers") or {}
    helper = helpers.get(server) or helpers.get(host) or settings.get("credsStore")
    program = helper and shutil.which(f"docker-credential-{helper}", path=environ.get("PATH"))
    if not program:
        return None
    finished = processes.capture([program, "get"], text=server, output_is_secret=True)
    answer = json.loads(finished.stdout) if finished.status == 0 else {}
    user, secret = answer.get("Username", ""), answer.get("Secret")
    return Login(user, secret, user == _TOKEN_USER) if secret else None


def _from_entries(entries: dict[str, Any], host: str, path: str) -> Login | None:
    """Podman can keep a login for one namespace, as for Quay's robot accounts. The longest name that fits is taken."""
    by_place = {_place(name): entry for name, entry in entries.items() if entry}
    parts = path.split("/")
    for length in range(len(parts), -1, -1):
        entry = by_place.get("/".join([host, *parts[:length]]), {})
        user, _, password = base64.b64decode(entry.get("auth") or "").decode().partition(":")
        if token := entry.get("identitytoken"):
            return Login(user or _TOKEN_USER, token, is_identity_token=True)
        if password:
            return Login(user, password)
    return None


def _place(name: str) -> str:
    """In a name that is written as an address, as `https://host/v1/`, only the host counts."""
    place = re.sub(r"^https?://([^/]*).*", r"\1", name)
    return "docker.io" if place == "index.docker.io" else place


def _login_files(environ: Mapping[str, str]) -> list[Path]:
    chosen = [Path(environ["REGISTRY_AUTH_FILE"])] if environ.get("REGISTRY_AUTH_FILE") else []
    return [
        *chosen,
        Path(environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json",
        Path(environ.get("XDG_RUNTIME_DIR") or "/run") / "containers/auth.json",
        Path(f"/run/containers/{os.getuid()}/auth.json"),
        Path.home() / ".config/containers/auth.json",
    ]
