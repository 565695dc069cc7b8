"""The user's conda, pip and uv settings decide where files come from."""

import subprocess

import pytest

from accelenv.network.sources import Sources
from support.command import snapshot
from support.mirror import Mirror
from support.packages import add_wheel

MIRROR = "https://mirror.invalid"


def settings(home, files, **variables):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return Sources.from_settings({"HOME": str(home), **variables})


@pytest.mark.parametrize(
    "condarc",
    [
        f"channel_alias: {MIRROR}/",
        f"custom_channels:\n  conda-forge: {MIRROR}\nchannel_alias: https://other.invalid",
        f"channels:\n  - defaults\n  - {MIRROR}/conda-forge/",
        f"custom_multichannels:\n  conda-forge: [{MIRROR}/conda-forge]",
        f"mirrored_channels:\n  conda-forge: [{MIRROR}/conda-forge]",
    ],
)
def test_each_way_to_name_a_conda_mirror(tmp_path, condarc):
    assert settings(tmp_path, {".condarc": condarc}).conda.address("conda-forge") == f"{MIRROR}/conda-forge"


def test_order_of_index_settings(tmp_path):
    files = {".config/pip/pip.conf": f"[global]\nindex_url = '{MIRROR}/pip-file'  # ours"}
    assert settings(tmp_path, files).wheels.main.url == f"{MIRROR}/pip-file"
    files = {".config/uv/uv.toml": f'[[index]]\nurl = "{MIRROR}/uv-file"\ndefault = true'}
    assert settings(tmp_path, files).wheels.main.url == f"{MIRROR}/uv-file"
    assert settings(tmp_path, {}, PIP_INDEX_URL=f"{MIRROR}/pip").wheels.main.url == f"{MIRROR}/pip"
    both = {"PIP_INDEX_URL": f"{MIRROR}/pip", "UV_DEFAULT_INDEX": f"{MIRROR}/uv"}
    assert settings(tmp_path, {}, **both).wheels.main.url == f"{MIRROR}/uv"


def test_a_proxy_given_only_to_pip_serves_conda_too(tmp_path):
    files = {".pip/pip.conf": "[global]\nproxy = http://proxy.invalid:3128"}
    assert settings(tmp_path, files).conda_network.proxies["https"] == "http://proxy.invalid:3128"
    assert "https" not in settings(tmp_path, files, HTTPS_PROXY="http://other.invalid").conda_network.proxies


def test_each_tool_prefers_its_own_certificates(tmp_path):
    files = {".condarc": f"ssl_verify: {tmp_path}/conda.pem", "conda.pem": "", "pip.pem": ""}
    sources = settings(tmp_path, files, PIP_CERT=f"{tmp_path}/pip.pem")
    assert sources.conda_network.variables(tmp_path) == {"SSL_CERT_FILE": f"{tmp_path}/conda.pem"}
    assert sources.wheel_network.variables(tmp_path) == {"SSL_CERT_FILE": f"{tmp_path}/pip.pem"}


def use_files(site, condarc, pip_conf):
    variables = site.accelenv.variables
    del variables["CONDA_CHANNEL_ALIAS"], variables["PIP_INDEX_URL"]
    (site.root / "user/.condarc").write_text(condarc)
    (site.root / "pip.conf").write_text(f"[global]\n{pip_conf}")
    variables["PIP_CONFIG_FILE"] = str(site.root / "pip.conf")


def test_constraints_and_find_links_are_ignored(site):
    (site.root / "constraints.txt").write_text("helper==0.1\n")
    links = add_wheel(site.root / "links", "helper", "5.0").parent
    for tool in ("PIP", "UV"):
        site.accelenv.variables |= {f"{tool}_CONSTRAINT": site.root / "constraints.txt", f"{tool}_FIND_LINKS": links}
    site.accelenv("lock", "--upgrade")
    assert site.python("import helper; print(helper.__version__)") == "1.0"


def test_extra_index_supplies_files_but_no_local_builds(site):
    add_wheel(site.mirror.folder / "extra", "helper", "1.0+cpu")
    (site.index / "trainer").rename(site.mirror.folder / "extra/trainer")
    site.accelenv.variables["PIP_EXTRA_INDEX_URL"] = f"{site.mirror.url}/extra"
    assert site.python("import helper, trainer; print(helper.__version__)") == "1.0"


def test_proxy(site):
    proxied = "http://127.0.0.1:9"  # nothing listens there, so only the proxy can answer
    condarc = f"channel_alias: {proxied}\nproxy_servers:\n  http: {site.mirror.url}"
    use_files(site, condarc, f"index-url = {proxied}/simple\nproxy = {site.mirror.url}")
    site.install(variables={"no_proxy": None})
    assert site.mirror.downloads("pyengine")[0].startswith(proxied)
    assert site.mirror.downloads("trainer")[0].startswith(proxied)


def test_login_is_used_and_never_shown(site):
    site.mirror.login = "me:hunter2"
    for password in ("hunter3", "hunter2"):
        url = site.mirror.url.replace("://", f"://me:{password}@")
        site.accelenv.variables |= {"CONDA_CHANNEL_ALIAS": url, "PIP_INDEX_URL": f"{url}/simple"}
        result = site.accelenv("install", "tiny", status=0 if password == "hunter2" else 3)
        assert "hunter" not in result.stderr
    site.accelenv("lock", "--upgrade")
    for form in ("conda-explicit", "requirements", "environment-yml"):
        assert "hunter" not in site.accelenv("export", "tiny", "--format", form).stdout
    stored = snapshot(site.envs) | snapshot(site.home / "envs")
    assert [name for name, content in stored.items() if b"hunter" in content] == []


def test_private_certificate_authority(site):
    def openssl(*arguments):
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        subprocess.run([*request, *arguments], cwd=site.root, check=True, capture_output=True)

    openssl("-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    openssl("-subj", "/CN=mirror", "-keyout", "key.pem", "-out", "leaf.pem", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    secure = Mirror(site.mirror.folder, (site.root / "leaf.pem", site.root / "key.pem"))
    try:
        use_files(site, f"channel_alias: {secure.url}\n", f"index-url = {secure.url}/simple\n")
        assert "ACCELENV_CA_BUNDLE" in site.accelenv.refuses("install", "tiny", status=3)
        with (site.root / "pip.conf").open("a") as pip_conf:  # which then serves conda too
            pip_conf.write(f"cert = {site.root / 'ca.pem'}\n")
        site.install()
        assert secure.downloads("trainer")
    finally:
        secure.close()
