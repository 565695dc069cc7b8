"""What a Job and its pods, as the API server gives them, say of each task and attempt."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from accelenv.jobs.states import Attempt, Sighting, State, Task, indices_in
from accelenv.jobs.step.supervise import PAUSED

Document = dict[str, Any]
NO_POD = "no pod yet"
_INDEX = "batch.kubernetes.io/job-completion-index"
_EARLIER_FAILURES = "batch.kubernetes.io/job-index-failure-count"


class Pod:
    """One attempt."""

    def __init__(self, document: Document) -> None:
        metadata, self._status = document["metadata"], document.get("status", {})
        annotations = metadata.get("annotations", {})
        self.name: str = metadata["name"]
        self.owners = [each["uid"] for each in metadata.get("ownerReferences", [])]
        self.index = int(annotations[_INDEX]) if _INDEX in annotations else None
        self.earlier_failures = int(annotations.get(_EARLIER_FAILURES, 0))  # counted only in an array
        self.has_ended = self._status.get("phase") in ("Succeeded", "Failed")
        self.order = (metadata["creationTimestamp"], self.earlier_failures, not self.has_ended)
        self._node = document["spec"].get("nodeName")
        main: Document = next((each for each in document["spec"]["containers"] if each["name"] == "main"), {})
        self._can_resume = "--resume" in itertools.takewhile(lambda word: word != "--", main.get("args", []))
        containers = (*self._status.get("initContainerStatuses", []), *self._status.get("containerStatuses", []))
        self._states: dict[str, Document] = {each["name"]: each.get("state", {}) for each in containers}
        self._ends = [state["terminated"] for state in self._states.values() if "terminated" in state]

    @property
    def started_containers(self) -> list[str]:
        return [name for name, state in self._states.items() if state.keys() & {"running", "terminated"}]

    @property
    def exit_status(self) -> int | None:
        status = max((end["exitCode"] for end in self._ends), default=None)
        # A 0 from `--prepare` or a sidecar is not the status of a pod that failed.
        return status if self.has_ended and (status or self._status["phase"] == "Succeeded") else None

    @property
    def disruption(self) -> str:
        return str(_true_conditions(self._status).get("DisruptionTarget", {}).get("reason", ""))

    @property
    def outcome(self) -> State | None:
        if not self.has_ended:
            return None
        if self._status["phase"] == "Succeeded":
            return "completed"
        if self.exit_status == PAUSED and self._can_resume:
            return "paused"
        return "timed out" if self._status.get("reason") == "DeadlineExceeded" else "failed"

    @property
    def why_it_ended(self) -> str:
        telling = [end["reason"] for end in self._ends if end.get("reason", "Error") not in ("Error", "Completed")]
        return self.disruption or self._status.get("reason") or "".join(telling[:1])

    @property
    def why_it_waits(self) -> str:
        unplaced = [each for each in self._status.get("conditions", []) if each["type"] == "PodScheduled"]
        waiting = [state.get("waiting", {}) for state in self._states.values()]
        return "; ".join(dict.fromkeys(each["message"] for each in (*unplaced, *waiting) if each.get("message")))

    def attempt(self) -> Attempt:
        runs = [state.get("running") or state.get("terminated", {}) for state in self._states.values()]
        started = min(_moments(runs, "startedAt"), default=None)
        ended = max(_moments(runs, "finishedAt"), default=None) if self.has_ended else None
        nodes = [{**self._node_report(), "host": self._node}] if self._node else []
        return Attempt(self.name, self.index, started, ended, self.outcome, self.exit_status, nodes, self.why_it_ended)

    def _node_report(self) -> Document:
        """The step leaves it as the termination message, which the program may have replaced with its own."""
        try:
            report = json.loads(self._states["main"]["terminated"]["message"])
        except (KeyError, ValueError, RecursionError):
            return {}
        return report if isinstance(report, dict) and "host" in report else {}


def sighting_of(job: Document, pods: list[Pod]) -> Sighting:
    """`pods` are the job's own, oldest first. An evicted pod is not among them, but the Job has counted it."""
    spec, status = job["spec"], job.get("status", {})
    verdicts = _true_conditions(status)
    succeeded, failed = (set(indices_in(status.get(key))) for key in ("completedIndexes", "failedIndexes"))
    latest = {each.index: each for each in pods}
    tasks = []
    for index in range(spec["completions"]) if spec.get("completionMode") == "Indexed" else [None]:
        pod = latest.get(index)
        state: State
        exit_status: int | None
        if "Complete" in verdicts or index in succeeded:
            state, exit_status, reason = "completed", 0, ""
        elif "Failed" in verdicts or index in failed:
            state, exit_status, reason = _failure(pod, verdicts.get("Failed", {}).get("reason", ""))
        else:
            (state, reason), exit_status = _progress(job, pod), None
        restarts = _restarts(status, index, pod, state)
        tasks.append(Task(job["metadata"]["name"], state, index, exit_status, _seconds(pod), restarts, reason))
    waiting = {task.index for task in tasks if task.state == "pending"}
    attempts = [
        replace(pod.attempt(), queued_again=pod.has_ended and (pod.index in waiting or pod is not latest[pod.index]))
        for pod in pods
        if pod.started_containers or pod.has_ended
    ]
    return Sighting(tasks, attempts=attempts)


def _failure(pod: Pod | None, jobs_reason: str) -> tuple[State, int | None, str]:
    if pod is None or pod.outcome in (None, "completed"):
        return "failed", None, f"its pod was evicted or deleted{f' ({jobs_reason})' if jobs_reason else ''}"
    return pod.outcome or "failed", pod.exit_status, pod.why_it_ended


def _progress(job: Document, pod: Pod | None) -> tuple[State, str]:
    if job["spec"].get("suspend"):  # as a queueing system such as Kueue holds it
        return "pending", "Suspended"
    if pod is None:
        return "pending", NO_POD
    if pod.outcome == "paused" or (pod.has_ended and pod.disruption):
        return "pending", "waiting to start again"
    # After a pod's end, the verdict is the Job's to give.
    return ("running", "") if pod.started_containers or pod.has_ended else ("pending", pod.why_it_waits)


def _restarts(status: Document, index: int | None, pod: Pod | None, state: State) -> int | None:
    if index is not None:
        return pod.earlier_failures + (pod.has_ended and state == "pending") if pod else None
    last_was_counted = state not in ("pending", "running", "completed") or "FailureTarget" in _true_conditions(status)
    return max(0, int(status.get("failed", 0)) - last_was_counted)


def _seconds(pod: Pod | None) -> int | None:
    if pod is None or (attempt := pod.attempt()).started is None:
        return None
    end = attempt.ended if pod.has_ended else int(time.time())
    return None if end is None else max(0, end - attempt.started)


def _true_conditions(status: Document) -> dict[str, Document]:
    return {each["type"]: each for each in status.get("conditions", []) if each["status"] == "True"}


def _moments(runs: Iterable[Document], key: str) -> list[int]:
    moments = (int(datetime.strptime(run[key], "%Y-%m-%dT%H:%M:%S%z").timestamp()) for run in runs if run.get(key))
    return [moment for moment in moments if moment > 0]  # a container that never started has 1970
