import re
import signal

import click
import pytest

from accelenv import cli
from accelenv.base import processes, secrets, verbose


def commands(group):
    yield group
    for command in getattr(group, "commands", {}).values():
        yield from commands(command)


def test_every_command_has_it_and_every_option_has_help():
    for command in commands(cli.accelenv):
        options = [each for each in command.params if isinstance(each, click.Option)]
        assert any("--verbose" in each.opts for each in options), command.name
        assert all(each.help for each in options), command.name


def test_install_shows_commands_output_and_time_but_no_login(site):
    site.mirror.login = "me:hunter2"
    address = site.mirror.url.replace("://", "://me:hunter2@")
    variables = {"CONDA_CHANNEL_ALIAS": address, "PIP_INDEX_URL": f"{address}/simple"}
    log = site.accelenv("install", "tiny", "--verbose", variables=variables).stderr
    assert re.search(r"^verbose: \$ .*uv .* pip install ", log, re.MULTILINE)
    assert "verbose:   |  + trainer==1.0" in log
    assert re.search(r"uv ended with status 0 after \d+\.\d\d s", log)
    assert "hunter2" not in log


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [(["-v", "run"], {}), (["run", "--verbose"], {}), (["run"], {"ACCELENV_VERBOSE": "1"})],
)
def test_ways_to_ask_for_it(ready, arguments, variables):
    result = ready.accelenv(*arguments, "--", "echo", "it's-secret", variables={"HF_TOKEN": "it's-secret", **variables})
    assert result.stdout == "it's-secret\n"
    assert "verbose: $ echo '***'\n" in result.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("get s3://key:pw@bucket/a", "get s3://bucket/a"),
        ("https://example.org/t/abc/forge?token=xyz&a=1", "https://example.org/forge?token=***&a=1"),
        ("login --hf-token abc --fast", "login --hf-token *** --fast"),
        ('{"Secret": "abc"} WANDB_API_KEY=abc', '{"Secret": "***"} WANDB_API_KEY=***'),
        ("Authorization: Bearer abc", "Authorization: Bearer ***"),
        ("--secret id=ca,src=/a tokenizers==0.2", "--secret id=ca,src=/a tokenizers==0.2"),
    ],
)
def test_what_is_hidden(text, expected):
    assert secrets.hidden(text, []) == expected


def test_credential_helpers_answer_is_never_shown(monkeypatch, capsys):
    monkeypatch.setattr(verbose, "_known_secrets", [])
    assert processes.capture(["cat"], text="hunter2", output_is_secret=True).stdout == "hunter2"
    assert "hunter2" not in capsys.readouterr().err


def test_sigterm_ends_the_children_and_cleans_up(site):
    site.mirror.stalls_on = "trainer-1.0"
    with site.accelenv.start("install", "tiny", "--verbose") as install:
        assert site.mirror.stalled.wait(60)
        install.send_signal(signal.SIGTERM)
        log = install.communicate()[1]
    assert install.returncode == 143
    assert "uv ended with status -9" in log
    assert site.installed() == []
