"""qsub, qstat, qdel and pbsdsh, as far as needed to run a script's body with the variables that PBS or Torque sets.

It is no PBS: it validates nothing. As the real ones do, it starts a job in the home folder, passes on only the
variables named by `-v`, and has pbsdsh drop the caller's variables and the tasks' statuses.

As in their pbsdsh.c and start_exec.c, a task starts for each line of PBS_NODEFILE, unless Torque's -u drops a host's
adjacent repeats. PBS_NODENUM counts hosts. A task's output goes to the server's file and not to pbsdsh's, and a task
that can't start doesn't change pbsdsh's status. The directive `-W stand-in=...` makes a site's quirks.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path


def install(folder, flavour):
    (folder / "spool").mkdir(parents=True)
    for name in ("qsub", "qstat", "qdel", "pbsdsh"):
        (folder / name).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" {name} {flavour} "{folder}" "$@"\n'
        )
        (folder / name).chmod(0o755)
    # Nothing else is on PATH, so that no test can find a real scheduler.
    for name in ("bash", "sh", "env", "sleep"):
        (folder / name).symlink_to(shutil.which(name))
    return {"PATH": folder}


def qsub(flavour, folder, *arguments):
    if arguments == ("--version",):
        return print("pbs_version = 23.06.06" if flavour == "pbs" else "Version: 6.1.3")
    submitted_as = " ".join(arguments)
    names, arguments = (arguments[1], arguments[2:]) if arguments[:1] == ("-v",) else (None, arguments)
    script = Path(arguments[0]).read_text() if arguments else sys.stdin.read()

    def directive(pattern, default=""):
        return next(iter(re.findall(f"^#PBS {pattern}", script, re.MULTILINE)), default)

    if directive("-q (.*)") == "absent":
        sys.exit("qsub: Unknown queue")
    number = len(list(folder.glob("spool/*.sh"))) + 1
    while not claim(folder / f"spool/{number}.sh", script):
        number += 1
    array = directive(r"-[Jt] (\d+)-(\d+)", None)
    job_id = f"{number}{'[]' if array else ''}.server"
    hosts = ["localhost", "127.0.0.1"][: int(directive(r"-l (?:select|nodes)=(\d+)"))]
    cpus = directive(r"-l \S+:(?:ncpus|ppn)=(\d+)")
    quirk = directive("-W stand-in=(.*)")
    lines = int(cpus) if flavour == "torque" or quirk == "mpiprocs" else 1
    (folder / f"spool/{number}.nodes").write_text("".join(f"{host}\n" * lines for host in hosts))
    pairs = (each.partition("=") for each in filter(None, (names or directive("-v (.*)")).split(",")))
    passed = {name: value or os.environ[name] for name, _, value in pairs}
    variables = {
        **passed,
        "HOME": os.environ["HOME"],
        "PATH": f"{folder}:/usr/bin:/bin",
        "PBS_O_WORKDIR": os.getcwd(),
        "PBS_JOBID": job_id,
        "PBS_NODEFILE": f"{folder}/spool/{number}.nodes",
        "PBS_NODENUM": "0",
        "STAND_IN_QUIRK": quirk,
        **({"NCPUS": cpus, "OMP_NUM_THREADS": cpus} if flavour == "pbs" else {"PBS_NUM_PPN": cpus}),
    }
    (folder / f"spool/{job_id}").write_text(json.dumps(variables))
    index = "PBS_ARRAY_INDEX" if flavour == "pbs" else "PBS_ARRAYID"
    tasks = [f"{index}={each}" for each in range(int(array[0]), int(array[1]) + 1)] if array else [""]
    body = "".join(f'{task} bash "$0" & ' for task in tasks) + 'trap "" TERM; wait; rm "$1"'
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    paths = [folder / f"spool/{number}.sh", folder / f"spool/{job_id}"]
    options = {"env": variables, "cwd": variables["HOME"], "start_new_session": True, **quiet}
    attributes = {
        "Job_Name": directive("-N (.*)"),
        "job_state": "R",
        "Variable_List": ",".join(f"{name}={value}" for name, value in passed.items() if name.startswith("ACCELENV")),
        "Submit_arguments" if flavour == "pbs" else "submit_args": submitted_as,
        "session_id": subprocess.Popen(["bash", "-c", body, *paths], **options).pid,
    }
    indices = range(int(array[0]), int(array[1]) + 1) if array else ()
    ids = [job_id, *(job_id.replace("[]", f"[{each}]") for each in indices)]
    (folder / f"spool/{number}.json").write_text(json.dumps(dict.fromkeys(ids, attributes)))
    return print(job_id)


def claim(path, text):
    try:
        with path.open("x") as file:
            return file.write(text)
    except FileExistsError:
        return 0


def known(program, folder, ids):
    """Yields each job's attributes by id, and fails at the end if any of the jobs is unknown."""
    absent = [job_id for job_id in ids if not (folder / f"spool/{job_id}").exists()]
    for job_id in (each for each in ids if each not in absent):
        yield json.loads((folder / f"spool/{re.match(r'[0-9]+', job_id)[0]}.json").read_text())
    sys.exit("\n".join(f"{program}: Unknown Job Id {job_id}" for job_id in absent) or 0)


def qstat(flavour, folder, *arguments):
    for job in known("qstat", folder, [each for each in arguments if not each.startswith("-")]):
        for job_id, attributes in job.items():
            print(f"Job Id: {job_id}")
            for line in (f"    {name} = {value}" for name, value in attributes.items()):
                print("\n\t".join(re.findall(".{1,78}", line)))


def qdel(flavour, folder, *ids):
    for job in known("qdel", folder, ids):
        os.killpg(next(iter(job.values()))["session_id"], signal.SIGTERM)


def pbsdsh(flavour, folder, first, *command):
    assert first == ("--" if flavour == "pbs" else "-u")
    variables = json.loads((folder / f"spool/{os.environ['PBS_JOBID']}").read_text())
    lines = Path(variables["PBS_NODEFILE"]).read_text().split()
    hosts = list(dict.fromkeys(lines))
    if variables["STAND_IN_QUIRK"] == "no-spawn":
        return print("error 15010 on spawn", file=sys.stderr)
    tasks = []
    for slot, host in enumerate(lines):
        if flavour == "pbs" or lines[slot - 1 : slot] != [host]:
            own = {name: value for name, value in variables.items() if name != "PBS_NODEFILE"}
            own |= {"PBS_NODENUM": str(hosts.index(host))} | (
                {"PBS_VNODENUM": str(slot)} if flavour == "torque" else {}
            )
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            tasks.append(subprocess.Popen(command, env=own, cwd=variables["HOME"], **quiet))
    for task in tasks:
        task.wait()
    return None


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3]), *sys.argv[4:])
