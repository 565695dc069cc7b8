"""Slurm."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelenv.base import messages
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.hardware import accelerators
from accelenv.jobs import outline
from accelenv.jobs.job import Job
from accelenv.jobs.launcher import Launcher
from accelenv.jobs.records import Record
from accelenv.jobs.render import render
from accelenv.jobs.schedulers import squeue
from accelenv.jobs.schedulers.base import Scheduler, Ticket, call, complaint, save_script
from accelenv.jobs.states import Sighting

# sbatch lets these variables overrule a script's directives.
_OVERRULING = {
    **{
        f"--{name}": f"SBATCH_{name.upper().replace('-', '_')}"
        for name in ("job-name", "output", "open-mode", "export")
    },
    **{f"--{name}": f"SBATCH_{name.upper()}" for name in ("account", "partition", "constraint", "gres", "signal")},
    "--time": "SBATCH_TIMELIMIT",
    "--mem": "SBATCH_MEM_PER_NODE",
    "--array": "SBATCH_ARRAY_INX",
    "--requeue": "SBATCH_NO_REQUEUE",
    "--no-requeue": "SBATCH_REQUEUE",
}
_SITES_OWN = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class Slurm(Scheduler):
    name, program = "slurm", "sbatch"

    def render(self, job: Job, launcher: Launcher, record: Record) -> str:
        if "\\" in str(job.folder):
            raise BadInput("Slurm can't write a log in a folder with a backslash in its path.", "Submit from another.")
        return render("slurm.sh.j2", job, launcher, record)

    def submit(self, job: Job, script: str, record: Record) -> Ticket:
        options = ["--parsable"]
        if "%" in str(job.folder):  # Slurm expands its patterns in the folder's name too
            log = re.findall(r"^#SBATCH --output=(.*)", script, re.MULTILINE)[0]
            options.append(f"--output={str(job.folder).replace('%', '%%')}/{log}")
        squeue.note_cluster(record)
        answer = call(["sbatch", *options, str(save_script(script, record))], variables=_variables(script, job.environ))
        job_id = self.accepted(answer, r"[0-9]+(?:;\S+)?")
        if answer.stderr.strip():
            messages.warn(answer.stderr.strip())
        number = job_id.partition(";")[0]
        return Ticket(job_id, str(job.folder / _log(job, number)), " ".join(["scancel", *_cluster(job_id), number]))

    def look_up(self, records: Sequence[Record]) -> dict[Record, Sighting]:
        return squeue.look_up(records)

    def cancel(self, record: Record, sighting: Sighting) -> None:
        job_id = record.ids()[0]
        answer = squeue.ask(["scancel", *_cluster(job_id), job_id.partition(";")[0]])
        if answer.status != 0 or "error" in answer.stderr:  # some refusals leave the status at 0
            raise MachineCannot(f"Job {job_id} wasn't cancelled: {complaint('scancel', answer)}.", "Try again.")

    def log_files(self, record: Record, index: int | None = None) -> list[Path]:
        asked, number = outline.of(record), record.ids()[0].partition(";")[0]
        if asked.folder is None:
            return []
        names = {"output": f"%x-{'%A-%a' if asked.indices else '%j'}.log"}
        for option, name in re.findall(r"^#SBATCH +(--output|--error|-[oe])[= ] *(\S+)", asked.script, re.MULTILINE):
            names["output" if "o" in option[:3] else "error"] = name.strip("'\"")  # the user's directives come last
        fields = {"%": "%", "x": asked.name, "A": number, "j": "*" if asked.indices else number}
        fields |= {} if index is None else {"a": str(index)}
        found = []
        for name in names.values():
            pattern = re.sub(r"%(\d*)(.)", lambda m: fields.get(m[2], "*").zfill(_width(m, fields)), glob.escape(name))
            found += glob.glob(os.path.join(glob.escape(str(asked.folder)), pattern))
        return [path for path in map(Path, dict.fromkeys(found)) if path.is_file()]


def _width(field: re.Match[str], values: Mapping[str, str]) -> int:
    """Slurm pads a number with zeros, as in %4a."""
    return min(int(field[1] or 0), 10) if values.get(field[2], "").isdecimal() else 0


def _log(job: Job, number: str) -> str:
    return f"{job.name}-{number}{'-*' if job.array else ''}.log"


def _cluster(job_id: str) -> list[str]:
    return [f"--clusters={name}" for name in job_id.split(";")[1:]]


def _variables(script: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that would overrule the script, or that describe this machine's GPUs or this shell's job."""
    directives = re.findall(r"^#SBATCH (--[\w-]+)", script, re.MULTILINE)
    dropped = {each.visibility_variable for each in accelerators.gpu_kinds()}
    dropped.update(filter(None, map(_OVERRULING.get, directives)))
    if "SLURM_JOB_ID" in environ:
        dropped |= {name for name in environ if name.startswith(("SLURM_", "SRUN_")) and name not in _SITES_OWN}
    return {name: value for name, value in environ.items() if name not in dropped}
