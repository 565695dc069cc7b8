import io
import random
import string
from urllib.parse import quote

import pytest

from accelenv.base import secrets
from accelenv.diagnosis.explain import ranking, reading

HOSTS = ["127.0.0.1:8080", "pypi.corp.example", "localhost", "[::1]:81", "nexus:8081", "h"]
SHAPES = [
    "{scheme}://me:{token}@{host}/simple",
    "{scheme}://me:{odd}{token}@{host}/simple",
    "{scheme}://me:{token}{odd}x@{host}/a.git@main",
    "{scheme}://me:{escaped}@{host}",
    "{scheme}://me@corp.example:{token}@{host}/simple",
    "https://{token}@{host}/simple",
    "git+https://{token}:x-oauth-basic@{host}/a.git@v1.0#egg=a",
    "https://{host}/simple?token={token}",
    "s3://bucket/a.whl?v=1&X-Amz-Signature={token}",
    "https://{host}/t/{token}/conda-forge",
    "https://{host}/tok/{token}/simple",
    "https://dl.cloudsmith.io/{token}/team/repo/python/simple/",
    "https://pypi.fury.io/{token}/team/",
    "git+ssh://ghp_{token}@{host}/a",
    "me:{token}@proxy.corp.example:3128",
    "password: {token}",
    "curl -s -u me:{token} https://{host}",
    *(prefix + "{token}" for prefix in ("hf_", "ghp_", "github_pat_", "glpat-", "pypi-", "AKIA")),
]


def samples(count):
    chance = random.Random(8)
    for _ in range(count):
        tail = chance.choices(string.ascii_letters + string.digits, k=chance.choice([0, 10, 76, 600]))
        token, odd = "SEKRET" + "".join(tail), chance.choice(["a/", "a#", "a@", "a?", "%2F", "a:", "1/", "a@b/", "'"])
        text = chance.choice(SHAPES).format(
            scheme=chance.choice(["http", "https", "git+https", "git+ssh", "s3", "ftp"]),
            host=chance.choice(HOSTS),
            token=token,
            odd=odd,
            escaped=quote(odd + token, safe=""),
        )
        yield chance.choice(["{}", "see `{}`.", "url='{}',", "({}) and https://python.org/a"]).format(text), token


def test_no_shape_shows_either_end_of_its_token():
    for text, token in samples(3000):
        shown = secrets.hidden(text)
        assert "SEKRET" not in shown, text
        assert token[-8:] not in shown, text


def test_explain_hides_before_it_cuts():
    for text, token in [*samples(12), ("https://mirror.example/sekret/simple", "sekret")]:
        log = f"{text} RuntimeError: CUDA out of memory. Tried to allocate 2 GiB {text}".encode()
        evidence = ranking.explain(reading.blocks(io.BytesIO(log))).causes[0].sighting.text
        assert "CUDA out of memory" in evidence
        assert token[:6] not in evidence
        assert token[-8:] not in evidence


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@github.com/a/b.git@0123abc",
        "git+ssh://git@host:team/b.git@main",
        "git@github.com:a/b.git",
        "git+https://git.corp.example/a/b@release/1.x",
        "git+http://127.0.0.1:8000/b@" + "a1" * 20,
        "docker://ubuntu:24.04@sha256:" + "a1" * 32,
        "localhost:5000/a:1@sha256:" + "a1" * 32,
        "file:///srv/t/a@b.org/c",
        "hf_transfer hf_hub_download pypi-simple pytoken==1.0 https://discuss.pytorch.org/t/a-topic/12",
    ],
)
def test_what_is_no_secret_stays(text):
    assert secrets.hidden(text) == text
    assert not secrets.is_in_address(text)


@pytest.mark.parametrize("unit", ["a", "://", "a://a@", "@a", "a:", "/t", "--", "token=", "hf_", "1", "a.", "?&"])
def test_long_repeats_pass_through(unit):
    """A pattern that backtracks would take hours over these."""
    assert secrets.for_strangers(f"https://u:p@h/{unit * 30_000} end").endswith("end")


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("python a.py --hf-token SEKRET", True),
        ("env HF_TOKEN=SEKRET python a.py", True),
        ("python a.py --data s3://key:SEKRET@bucket/a", True),
        ("python a.py from-the-variable", True),
        ("python a.py --pad-token endoftext --token-budget 100000 hf_gpt2large", False),
        ('sh -c python a.py --token "$HF_TOKEN" https://me:$PASS@h.example/a', False),
        ("echo the password changed", False),
    ],
)
def test_secrets_in_a_command(command, is_refused):
    assert secrets.is_in_command(command, {"WANDB_API_KEY": "from-the-variable"}) == is_refused


def test_what_the_variables_hold(monkeypatch):
    variables = {"CI_TOKEN": "Xy-123", "DB_PASSWORD": "pytorch", "PIP_INDEX_URL": "https://h.example/sekret/simple"}
    monkeypatch.setattr(secrets, "_environ", variables)
    monkeypatch.setattr(secrets, "_learned", None)
    assert secrets.hidden("pytorch Xy-123 https://h.example/sekret/a.whl") == "pytorch *** https://h.example/***/a.whl"
    assert secrets.is_in_address("a @ https://h.example/Xy-123/a.whl")
