"""Moving images between the engine and a registry.

`push` publishes an image that has passed, with its report, its SBOM and a signature. `pull` fetches exactly the image
of the current sources.
"""

from __future__ import annotations

import json
import time
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from accelenv.base import messages
from accelenv.base.errors import CheckFailed, MachineCannot
from accelenv.base.home import Home
from accelenv.runtimes.images import verdicts
from accelenv.runtimes.images.engine import Engine, Image
from accelenv.runtimes.images.recipe import SOURCES_LABEL, Recipe
from accelenv.runtimes.publishing.registry import Descriptor, Registry, index_of
from accelenv.runtimes.publishing.signing import Signer, Trust

_EVIDENCE = "accelenv.evidence"
_LIST_PACKAGES = ("/opt/accelenv/venv/bin/python", "-m", "accelenv.runtimes.publishing.sbom")


def push(engine: Engine, recipe: Recipe, registry: Registry, signer: Signer | None, home: Home) -> str:
    """Returns the published reference, by digest."""
    image, report = _with_its_report(engine, recipe, home)
    registry.require_reachable()
    entry = _upload(engine, recipe, registry, image, report)
    # Only now: until its first upload has made the repository, Quay answers every question with 401 and not 404.
    published = registry.manifest(recipe.tag)
    # The other architecture's image of the same sources stays in the index, so two machines can each push theirs.
    others = [
        each
        for each in (published[1].get("manifests", []) if published else [])
        if each["platform"] != entry["platform"]
    ]
    index = index_of(sorted([*others, entry], key=lambda each: each["platform"]["architecture"]))
    digest = registry.put_manifest(index)["digest"]
    if signer:
        signer.sign(registry, digest, home)  # before tagging, so that no tag ever names an unsigned image
    tags = [_unused_dated_tag(registry, recipe.name), recipe.tag, recipe.name]
    for tag in tags:
        registry.put_manifest(index, tag)
    messages.report(f"tagged {', '.join(tags)}; evidence: {report['evidence']}; {'signed' if signer else 'not signed'}")
    return f"{registry.name}@{digest}"


def _with_its_report(engine: Engine, recipe: Recipe, home: Home) -> tuple[Image, dict[str, Any]]:
    """The suite checks the environment. So an image with code has the report of the image that it lies on."""
    name = recipe.target.name
    tested = engine.image(replace(recipe, with_code=False).local_name)
    if tested is None:
        raise CheckFailed(f"There is no {name} image of the current sources.", f"Run `accelenv test {name} --image`.")
    report = verdicts.passing_report(home, tested, name)
    if not recipe.with_code:
        return tested, report
    image = engine.image(recipe.local_name)
    if image is None:
        raise CheckFailed(f"There is no {name} image of the current code.", f"Run `accelenv build {name} --with-code`.")
    if image.layers[: len(tested.layers)] != tested.layers:
        raise CheckFailed(
            f"Not pushed: the {name} image with your code doesn't lie on the layers that were tested.",
            f"Run `accelenv test {name} --image --build`, and then `accelenv build {name} --with-code`.",
        )
    return image, report


def _upload(engine: Engine, recipe: Recipe, registry: Registry, image: Image, report: dict[str, Any]) -> Descriptor:
    sbom = engine.output("run", "--rm", "--network=none", image.id, *_LIST_PACKAGES, image.id)
    tag = f"{recipe.tag}-{recipe.architecture}"
    engine.output("tag", image.id, f"{registry.name}:{tag}")
    try:
        _move_layers("push", engine, registry, f"{registry.name}:{tag}")
    finally:
        engine.attempt("rmi", f"{registry.name}:{tag}")  # this removes only the name, not the image
    found = registry.manifest(tag)
    if found is None:
        raise CheckFailed(f"{registry.name} doesn't show the image that it just took.", "Push again.")
    descriptor, manifest = found
    if "manifests" in manifest:  # Docker's containerd store wraps even one image in an index
        descriptor = {key: manifest["manifests"][0][key] for key in descriptor}
    attached = {
        "accelenv.sbom": registry.attach(descriptor, "sbom.spdx.json", "application/spdx+json", sbom.encode()),
        "accelenv.report": registry.attach(
            descriptor, "report.json", "application/vnd.accelenv.report.v1+json", json.dumps(report).encode()
        ),
    }
    # Labels would change the id of the tested image. Annotations don't, and the index's signature covers them.
    annotations = {_EVIDENCE: report["evidence"], **{key: each["digest"] for key, each in attached.items()}}
    return descriptor | {"platform": {"os": "linux", "architecture": recipe.architecture}, "annotations": annotations}


def _unused_dated_tag(registry: Registry, target: str) -> str:
    while registry.manifest(tag := f"{target}-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}"):
        time.sleep(1)
    return tag


def resolve(recipe: Recipe, registry: Registry, trust: Trust | None) -> tuple[str, Descriptor]:
    """Return the digest of the published index and its entry for this architecture. `trust` verifies the index."""
    descriptor, index = registry.manifest(recipe.tag) or ({}, {})
    entries = index.get("manifests", [])
    entry = next(
        (each for each in entries if each.get("platform", {}).get("architecture") == recipe.architecture), None
    )
    if entry is None:
        raise MachineCannot(
            f"{registry.name} has no {recipe.architecture} image of these sources (the tag {recipe.tag}).",
            f"Use the release of accelenv that it was published from, or run `accelenv build {recipe.target.name}`.",
        )
    if trust:
        trust.verify(registry, descriptor["digest"])
    return descriptor["digest"], entry


def pull(engine: Engine, recipe: Recipe, registry: Registry, trust: Trust | None) -> tuple[Image, str]:
    """Returns the image and its reference, by digest."""
    digest, entry = resolve(recipe, registry, trust)
    # Pull by digest, so that what arrives is what was verified even if the tag has moved since.
    exact = f"{registry.name}@{entry['digest']}"
    _move_layers("pull", engine, registry, exact)
    image = engine.image(exact)
    if image is None or (image.config.get("Labels") or {}).get(SOURCES_LABEL) != recipe.digest:
        raise CheckFailed(
            f"The tag {recipe.tag} in {registry.name} names an image of other sources, so it won't be used.",
            "Tell the registry's owner, and use `accelenv build`.",
        )
    engine.output("tag", image.id, recipe.local_name)
    evidence = entry.get("annotations", {}).get(_EVIDENCE, "none")
    messages.report(f"pulled {recipe.tag}; evidence: {evidence}; signature {'verified' if trust else 'not checked'}")
    return image, f"{registry.name}@{digest}"


def _move_layers(verb: str, engine: Engine, registry: Registry, reference: str) -> None:
    plain_http = ["--tls-verify=false"] if engine.is_podman and registry.is_local else []
    if engine.stream([verb, *plain_http, reference]).status != 0:
        raise MachineCannot(
            f"{engine.name} couldn't {verb} {reference}, for the reason above.",
            f"The engine has settings of its own: check its login for {registry.host}, its proxy and its certificates.",
        )
