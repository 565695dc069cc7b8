"""The suite in a container: the image's own accelenv runs it, and hands the report out through a mount."""

from __future__ import annotations

import json
from typing import Any

from accelenv.base.errors import BadInput, CheckFailed, MachineCannot
from accelenv.conformance.runner import SuiteOptions
from accelenv.runtimes.images import verdicts
from accelenv.runtimes.oci import OciRuntime

# The suite was refused, or the user stopped it with SIGHUP, Ctrl-C or SIGTERM. That says nothing about the image.
_NOT_A_CRASH = (BadInput.exit_status, MachineCannot.exit_status, 129, 130, 143)


def run_suite(runtime: OciRuntime, options: SuiteOptions) -> tuple[int, dict[str, Any] | None]:
    """Return the status and the report, if there is one. A real run also decides whether the image may be pushed."""
    home, image = runtime.workspace.home, runtime.image
    mode = ["--static"] if options.static else ["--simulate"] if options.simulate else []
    with home.scratch("test") as scratch:
        folder = scratch / "report"
        folder.mkdir()
        folder.chmod(0o777)
        command = ["accelenv", "test", "--report=/report", *mode, "--", *options.pytest_arguments]
        status = runtime.run_sealed(command, {folder: "/report"})
        if not (folder / "report.json").exists():
            if status not in _NOT_A_CRASH and not options.simulate:
                verdicts.forget(home, image)
            if status == 0:
                remedy = f"Check that {runtime.engine.name} can mount {home.root}."
                raise CheckFailed("The suite left no report.", remedy)
            return status, None
        document = json.loads((folder / "report.json").read_bytes()) | {"image": image.id}
    if not options.simulate:
        verdicts.record(home, image, document)
    return status, document
