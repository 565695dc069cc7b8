"""`accelenv submit`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from accelenv import messages
from accelenv.home import Home
from accelenv.jobs import profiles, quoting, runtime, schedulers
from accelenv.jobs.job import Job
from accelenv.jobs.records import Record
from accelenv.jobs.runtime import Runtime

_FROM_VARIABLES = ("scheduler", "queue", "account", "registry", "backend")


def settings_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """A flag, else its variable, else the profile. Lists add up."""
    settings = profiles.load(flags.get("profile"))
    settings |= {key: value for key in _FROM_VARIABLES if (value := os.environ.get(f"ACCELENV_{key.upper()}"))}
    if flags.get("image") is False:  # the profile's were for its image
        settings = {key: value for key, value in settings.items() if key not in ("mounts", "image_from")}
    for key, value in flags.items():
        if isinstance(value, tuple):
            settings[key] = [*settings.get(key, []), *value]
        elif value is not None:
            settings[key] = value
    return settings


def submit(command: Sequence[str], settings: Mapping[str, Any], *, dry_run: bool, wait: bool) -> int:
    home = Home.from_settings()
    job = Job.of(command, settings)
    scheduler = schedulers.named(settings["scheduler"]) if "scheduler" in settings else schedulers.detect()
    if not dry_run:
        scheduler.require_present()
    where = _runtime(job, scheduler, home, settings, dry_run)
    record = Record.new(job.name, home)
    script = scheduler.render(job, where, record)
    if dry_run:
        if where.missing:
            messages.say(f"before you submit this yourself, run `{where.missing}`")
        print(script, end="")
        return 0

    record.write(scheduler.name, where.needs)  # first, so that no clean-up comes between installing and submitting
    try:
        where.make()
        if scheduler.shares_files:
            runtime.prepare(job, where)
        ticket = scheduler.submit(job, script, record)
    except BaseException:
        record.delete()
        raise
    record.add_id(ticket.id)
    log = ticket.log if ticket.log.isprintable() else quoting.bash(ticket.log)
    print(f"job: {ticket.id}\nlog: {log}\ncancel: {ticket.cancel}", flush=True)
    if not wait:
        return 0
    try:
        return scheduler.wait(job, ticket, record)
    except KeyboardInterrupt:
        messages.say(f"the job goes on; `{ticket.cancel}` ends it")
        raise


def _runtime(
    job: Job, scheduler: schedulers.Scheduler, home: Home, settings: Mapping[str, Any], dry_run: bool
) -> Runtime:
    if not scheduler.shares_files:
        return runtime.in_registry(job, settings, dry_run=dry_run)
    if settings.get("image") or settings.get("image_from"):
        return runtime.in_apptainer(job, home, settings)
    return runtime.native(job, home)
