"""A job as a script or a manifest, from the templates in scripts/jobs/."""

from __future__ import annotations

from typing import Any

import jinja2

from accelenv import resources
from accelenv.jobs import quoting, units
from accelenv.jobs.job import Job
from accelenv.jobs.records import Record
from accelenv.jobs.runtime import Runtime

_OFFLINE = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"), "1"),
    "WANDB_MODE": "offline",
}


def render(template: str, job: Job, runtime: Runtime, record: Record, **more: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.DATA / "scripts/jobs"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "bash": quoting.bash,
        "bash_words": quoting.bash_words,
        "yaml": quoting.yaml_text,
        "kubernetes_words": quoting.kubernetes_words,
        "clock": units.clock,
        "size": units.size,
    }
    options = [f"--gpus={job.gpus}", *[f"--processes={job.processes}"] * job.torchrun]
    options += [f"--backend={job.backend}"] * bool(job.backend) + ["--resume"] * bool(job.resume)
    offline = _OFFLINE if job.offline else {}
    return templates.get_template(template).render(
        job=job, runtime=runtime, folder=record.folder, options=options, offline=offline, **more
    )
