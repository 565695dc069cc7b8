"""Fetching a package's git repository."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import parse_qs

from accelenv.base import leased_processes
from accelenv.base.errors import BadInput, MachineCannot, SourceUnavailable
from accelenv.base.lease import Lease
from accelenv.base.messages import quote
from accelenv.network import stalls
from accelenv.network.session import shown
from accelenv.network.sources import Sources
from accelenv.tools import failures


def split_address(address: str) -> tuple[str, str, str]:
    """The repository, the revision and the package's folder in it. The last two may be empty."""
    location, _, fragment = address.removeprefix("git+").partition("#")
    parts = re.fullmatch(r"(\w+://[^/]*/[^@]*)(?:@(.+))?", location)
    if not parts:
        raise BadInput(f"{address} is not a git address.", "Write it as git+https://HOST/PATH@REVISION.")
    return parts[1], parts[2] or "", parse_qs(fragment).get("subdirectory", [""])[0]


def checkout(
    lease: Lease, sources: Sources, repository: str, revision: str, with_submodules: bool = False
) -> tuple[Path, str]:
    """A checkout in the lease's scratch folder, and the commit that the revision names."""
    if not shutil.which("git"):
        raise MachineCannot(f"{repository} needs git, which is not on PATH.", "Install git.")
    variables = {**_stall_limits(lease, sources), **sources.environ, "GIT_TERMINAL_PROMPT": "0"}

    def attempt() -> tuple[Path, str]:
        folder = Path(tempfile.mkdtemp(dir=lease.scratch))
        for words in (
            ["clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", repository, "."],
            ["checkout", "--quiet", revision.lstrip("-") or "HEAD", "--"],
            *([["submodule", "update", "--quiet", "--init", "--recursive"]] if with_submodules else []),
            ["rev-parse", "HEAD"],
        ):
            status, output = leased_processes.run(["git", "-C", str(folder), *words], lease, variables)
            if status != 0 and failures.is_passing(output):
                raise stalls.Interrupted(quote(output).strip())
            if status != 0:
                remedy = "Check the address, the revision and the connection."
                raise SourceUnavailable(f"git can't fetch {repository}:\n{quote(output)}", remedy)
        return folder, output.split()[-1]

    return stalls.with_retries(lambda: shown(repository), attempt)


def _stall_limits(lease: Lease, sources: Sources) -> dict[str, str]:
    seconds = stalls.as_whole_seconds(sources.wheel_network.stall_seconds)
    limits = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": seconds}
    _, own_ssh = leased_processes.run(["git", "config", "core.sshCommand"], lease, sources.environ)
    if not own_ssh and "GIT_SSH" not in sources.environ:  # the variable would overrule both
        options = f"-o ConnectTimeout={seconds} -o ServerAliveInterval={seconds} -o ServerAliveCountMax=1"
        limits["GIT_SSH_COMMAND"] = f"ssh {options}"
    return limits
