"""Logins and a registry's replies, against a constructed server. tests/images has the real registry."""

import base64
import json
import os
from types import SimpleNamespace

import pytest

from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home
from accelenv.runtimes.images import verdicts
from accelenv.runtimes.images.engine import Image
from accelenv.runtimes.images.recipe import Recipe
from accelenv.runtimes.publishing import transfer
from accelenv.runtimes.publishing.registry import MANIFEST, Registry, _login_files, find_login
from accelenv.runtimes.publishing.signing import Trust
from support.locks import NO_PROJECT, SHIPPED
from support.registry_stand_in import IDENTITY_TOKEN, PASSWORD, PATH, USER, serving

IMAGE = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST}).encode()


def entry(user=USER, password=PASSWORD, **others):
    return {"auth": base64.b64encode(f"{user}:{password}".encode()).decode(), **others}


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def server():
    with serving() as started:
        started.manifests["old"] = IMAGE
        yield started


@pytest.fixture
def logged_in(tmp_path, monkeypatch):
    """Writes Docker's settings, and returns the variables that lead to them and to no other login."""
    monkeypatch.setattr("accelenv.runtimes.publishing.registry._login_files", lambda environ: _login_files(environ)[:1])

    def write(helper_says=None, **settings):
        if helper_says:
            program(tmp_path / "docker-credential-own", helper_says)
            settings["credsStore"] = "own"
        (tmp_path / "config.json").write_text(json.dumps(settings))
        return {"DOCKER_CONFIG": str(tmp_path), "PATH": str(tmp_path)}

    return write


def says(user, secret):
    return f"echo '{json.dumps({'Username': user, 'Secret': secret})}'"


@pytest.mark.parametrize(
    ("name", "stored", "helper_says"),
    [
        ("{}", entry(), None),
        ("https://{}/v1/", entry(), None),
        ("{}/team", entry(), None),
        ("{}", entry("00000000-0000-0000-0000-000000000000", "", identitytoken=IDENTITY_TOKEN), None),
        ("{}", {"identitytoken": IDENTITY_TOKEN}, None),
        ("{}", {}, says("<token>", IDENTITY_TOKEN)),
        ("{}", entry(password="stale"), says(USER, PASSWORD)),
        ("{}", entry(), "echo credentials not found in native keychain; exit 1"),
    ],
)
def test_every_form_of_login_opens_the_repository(server, logged_in, name, stored, helper_says):
    auths = {name.format(server.host): stored, f"{server.host}/other": entry("other")}
    registry = Registry(f"{server.host}/{PATH}", logged_in(helper_says, auths=auths))
    assert registry.manifest("old")[0]["mediaType"] == MANIFEST
    assert registry.manifest("absent") is None


def test_docker_hubs_login_is_under_its_old_address(logged_in):
    environ = logged_in(auths={"https://index.docker.io/v1/": entry()})
    assert find_login("docker.io", PATH, environ) == (USER, PASSWORD, False)
    assert find_login("quay.io", PATH, environ) is None


def test_token_is_offered_as_a_password_where_there_is_no_oauth(server, logged_in):
    server.has_oauth = False
    environ = logged_in(auths={server.host: entry(password="", identitytoken=PASSWORD)})
    assert Registry(f"{server.host}/{PATH}", environ).manifest("old")


def test_challenge_without_a_scope(server, logged_in):
    server.names_the_scope = False
    registry = Registry(f"{server.host}/{PATH}", logged_in(auths={server.host: entry()}))
    registry.put_manifest(registry.manifest("old")[1], "new")
    assert "new" in server.manifests


@pytest.mark.parametrize(
    ("stored", "words"),
    [(entry(), "Quota has been"), (entry(password="no"), "Invalid Username"), ({"identitytoken": "no"}, "Invalid")],
)
def test_a_refusal_has_the_registrys_own_words(server, logged_in, stored, words):
    server.is_full = True
    with pytest.raises(MachineCannot, match=f"denied access to {PATH}: {words}"):
        Registry(f"{server.host}/{PATH}", logged_in(auths={server.host: stored})).put_manifest(json.loads(IMAGE))


def test_first_push_makes_the_repository_before_asking_about_it(server, logged_in, tmp_path):
    server.manifests.clear()
    recipe, image, home = (
        Recipe.of(NO_PROJECT, SHIPPED.targets["cpu"], "linux-64"),
        Image("sha256:a", {}),
        Home(tmp_path),
    )
    verdicts.record(
        home, image, {"format": 1, "image": image.id, "evidence": "hardware", "complete": True, "failed": 0, "ok": True}
    )

    def upload(arguments):
        server.manifests[arguments[-1].rpartition(":")[2]] = IMAGE
        return SimpleNamespace(status=0)

    engine = SimpleNamespace(
        is_podman=False, image=lambda name: image, output=lambda *_: "{}", attempt=lambda *_: None, stream=upload
    )
    registry = Registry(f"{server.host}/{PATH}", logged_in(auths={server.host: entry()}))
    digest = transfer.push(engine, recipe, registry, None, home).partition("@")[2]
    assert server.manifests["cpu"] == server.manifests[recipe.tag] == server.manifests[digest]


@pytest.mark.parametrize(("version", "is_refused"), [("v2.6.0", True), ("v3.0.2", True), ("v3.0.10+dirty", False)])
def test_old_cosign_is_named_as_the_cause(tmp_path, monkeypatch, version, is_refused):
    program(tmp_path / "cosign", f"echo 'GitVersion:    {version}'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    if is_refused:
        with pytest.raises(MachineCannot, match=f"cosign {version[1:]} is too old"):
            Trust.from_settings({}, "env://KEY")
    else:
        assert Trust.from_settings({}, "env://KEY").key == "env://KEY"
