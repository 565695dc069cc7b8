import json
import os
import re

import pytest
import requests

HOST = os.environ.get("TESTBED_REGISTRY")
PATH = f"team-{os.getpid()}/kit"
REPOSITORY = f"{HOST}/{PATH}"
# Signing with a key must need nothing but the registry.
OFFLINE = {"https_proxy": "http://127.0.0.1:9", "COSIGN_PASSWORD": ""}


def get(path):
    accept = {"Accept": "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json"}
    response = requests.get(f"http://{HOST}/v2/{PATH}/{path}", headers=accept, timeout=30)
    response.raise_for_status()
    return response.json()


def attachment(entry, name):
    return get(f"blobs/{get(f'manifests/{entry[name]}')['layers'][0]['digest']}")


@pytest.fixture(scope="module")
def push(accelenv, tested, keys):
    return lambda: accelenv(
        "push", "cpu", f"--registry={REPOSITORY}", f"--key={keys}/ours.key", variables=OFFLINE
    ).stdout.strip()


@pytest.fixture(scope="module")
def pushed(push):
    return push()


def test_untested_image_is_refused(changed_kit, engine, tested):
    assert "no cpu image" in changed_kit.refuses("push", "cpu", f"--registry={REPOSITORY}", status=1)
    changed = changed_kit("build", "cpu").stdout.strip()
    changed_kit("test", "cpu", "--image", "--", "-k", "equal_the_lock")
    assert "no passing report" in changed_kit.refuses("push", "cpu", f"--registry={REPOSITORY}", status=1)
    engine("rmi", changed)


def test_evidence_and_sbom_are_attached(pushed, tested):
    (entry,) = get("manifests/cpu")["manifests"]
    assert entry["annotations"]["accelenv.evidence"] == "hardware"
    assert attachment(entry["annotations"], "accelenv.report") == json.loads((tested / "report.json").read_text())
    referrers = get(f"manifests/{entry['digest'].replace(':', '-')}")["manifests"]
    assert "application/spdx+json" in {each["artifactType"] for each in referrers}
    packages = attachment(entry["annotations"], "accelenv.sbom")["packages"][1:]
    licences = {each["externalRefs"][0]["referenceLocator"].split("@")[0]: each["licenseDeclared"] for each in packages}
    assert (licences["pkg:conda/python"], licences["pkg:pypi/jax"]) == ("Python-2.0", "Apache-2.0")
    assert "GPL-3.0-or-later" in licences["pkg:deb/debian/bash"]
    assert [name for name, licence in licences.items() if licence == "NOASSERTION"] == []


def test_pull_by_digest_verifies_the_signature(pushed, accelenv, engine, image, keys, tested):
    def pull(key):
        return ["pull", "cpu", f"--registry={REPOSITORY}", f"--key={keys}/{key}.pub"]

    engine("rmi", image)
    assert "no valid signature" in accelenv.refuses(*pull("theirs"), status=1, variables=OFFLINE)
    engine("inspect", image, status=1 if engine.program == ["docker"] else 125)
    assert accelenv(*pull("ours"), variables=OFFLINE).stdout.strip() == pushed
    assert json.loads((tested / "report.json").read_text())["image"].endswith(
        engine("inspect", "--format={{.Id}}", image).stdout.strip()
    )


def test_run_pulls_rather_than_builds(pushed, accelenv, changed_kit, engine, image, tmp_path):
    engine("rmi", image)
    arguments = ["run", "cpu", "--image", "--", "true"]
    stderr = accelenv(*arguments, cwd=tmp_path, variables={"ACCELENV_REGISTRY": REPOSITORY}).stderr
    assert "pulled cpu-" in stderr
    assert "building" not in stderr
    assert "of these sources" in changed_kit.refuses(*arguments, status=3, variables={"ACCELENV_REGISTRY": REPOSITORY})


def test_second_push_keeps_dated_tags_and_the_other_architecture(pushed, push):
    def dated():
        return {
            tag: get(f"manifests/{tag}") for tag in get("tags/list")["tags"] if re.fullmatch(r"cpu-\d{8}-\d{6}", tag)
        }

    before, index = dated(), get("manifests/cpu")
    (hashed,) = (tag for tag in get("tags/list")["tags"] if re.fullmatch(r"cpu-[0-9a-f]{12}", tag))
    index["manifests"].append(index["manifests"][0] | {"platform": {"os": "linux", "architecture": "other"}})
    url = f"http://{HOST}/v2/{PATH}/manifests/{hashed}"
    requests.put(url, json=index, headers={"Content-Type": index["mediaType"]}, timeout=30).raise_for_status()
    push()
    assert len(dated()) == len(before) + 1
    assert dated().items() >= before.items()
    assert len(get("manifests/cpu")["manifests"]) == 2


@pytest.mark.parametrize("command", ["push", "pull"])
def test_unreachable_registry(accelenv, tested, command):
    assert "Can't reach the registry" in accelenv.refuses(command, "cpu", "--registry=127.0.0.1:9/kit", status=3)
