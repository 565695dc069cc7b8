"""`accelenv test --python` and `--in-image`: the suite in an environment or an image that accelenv didn't make."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.conformance import runner
from accelenv.conformance.foreign import choice, suite
from accelenv.conformance.foreign.survey import Survey, frameworks_to_check, parse_frameworks
from accelenv.conformance.result import Result
from accelenv.hardware import gpus
from accelenv.hardware.container_host import ContainerHost
from accelenv.hardware.device import Device
from accelenv.project.workspace import Workspace
from accelenv.runtimes import plan
from accelenv.runtimes.foreign import ForeignPython
from accelenv.runtimes.foreign_image import DoesNotStart, ForeignImage
from accelenv.runtimes.images import engine as engines
from accelenv.runtimes.images.options import user_flags
from accelenv.runtimes.stage import Stage


class ForeignOptions(NamedTuple):
    python: str | None = None
    image: str | None = None
    device: str | None = None
    frameworks: str | None = None


def run_suite(
    workspace: Workspace,
    options: ForeignOptions,
    *,
    static: bool,
    simulate: bool,
    user: str | None,
    engine: str | None,
    pytest_arguments: Sequence[str],
) -> Result:
    environ, image = workspace.environ, None
    asked = None if options.device is None else Device.parse(options.device)
    wanted = parse_frameworks(options.frameworks)
    with runner.workplace(workspace.home) as scratch, contextlib.ExitStack() as containers:
        if options.image is None:
            name = str(options.python)
            stage = _on_this_machine(name, workspace, scratch)
            survey = Survey.of(stage)
        else:
            found = engines.find(engine, environ)
            name, image = options.image, ForeignImage(options.image, found, user_flags(found, user) if user else ())
            survey = _survey_of_image(image, options.python)
        frameworks = frameworks_to_check(survey, wanted, name)
        facts = gpus.Gpus() if simulate else gpus.collect(environ)
        chosen = choice.choose(name, survey, frameworks, asked, facts, static=static, simulate=simulate)
        if image:
            request = plan.Request(chosen.target, Device("cpu") if static or simulate else chosen.device, gpus=facts)
            from accelenv.runtimes import oci  # it needs rattler, which our own images lack

            flags = oci.device_flags(request, image.engine, ContainerHost.collect(environ), environ)
            stage = containers.enter_context(image.stage(survey.executable, suite.files_for_an_image(), flags))
        if simulate and (obstacle := suite.why_not_simulable(stage, survey, frameworks)):
            raise MachineCannot(f"Can't simulate in {name}: {obstacle}.", "Leave out --simulate.")
        listing = ", ".join(f"{each} {survey.versions[each]}" for each in frameworks)
        messages.say(f"testing {listing} in {survey.executable}" + (f" of the image {name}" if image else ""))
        messages.report(f"the device is {chosen.device.kind}, {chosen.reason}")
        return suite.run_suite(
            stage,
            survey,
            chosen,
            facts,
            scratch=scratch,
            environ=environ,
            pytest_arguments=pytest_arguments,
            static=static,
            simulate=simulate,
            image=image.id if image else None,
        )


def _on_this_machine(path: str, workspace: Workspace, scratch: Path) -> Stage:
    python = ForeignPython(path, workspace).python
    return Stage(python, str(scratch), runner.without_users_choices(workspace.environ))


def _survey_of_image(image: ForeignImage, python: str | None) -> Survey:
    """Take the Python that was named. Otherwise take the first that has a framework, or else the first of all."""
    failures: list[BadInput | DoesNotStart] = []
    without_framework = None
    for survey in _surveys(image, _named(image, python) if python else image.pythons(), failures):
        if survey.frameworks or python:
            return survey
        without_framework = without_framework or survey
    if without_framework:
        return without_framework
    # The usual places were only guesses, so the engine's words matter only if it has more to say than "not found".
    real = [each for each in failures if not (isinstance(each, DoesNotStart) and each.found_no_program)]
    if real:
        raise real[0]
    where = f" at {python}" if python else ""
    raise BadInput(f"The image {image.name} has no Python{where}.", "The suite needs one, with a framework in it.")


def _named(image: ForeignImage, python: str) -> Iterator[str]:
    """The path is a program or an environment's folder, and which can't be seen from outside."""
    yield image.located(f"{python}/bin/python")
    yield image.located(python)


def _surveys(image: ForeignImage, pythons: Iterator[str], failures: list[BadInput | DoesNotStart]) -> Iterator[Survey]:
    files = {name: text for name, text in suite.files_for_an_image().items() if name.endswith("/survey_python.py")}
    for python in pythons:
        try:
            with image.stage(python, files) as stage:
                survey = Survey.of(stage)
        except (BadInput, DoesNotStart) as failure:
            failures.append(failure)
        else:
            yield survey
