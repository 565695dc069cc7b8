"""What the measurements mean. All of it is pure."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

Row = dict[str, Any]
_NOISE = 1.1  # a smaller ratio is no reason to change anything


class Series(NamedTuple):
    comparison: str  # devices, threads or backends
    model: str
    side: str
    points: dict[int, Row]
    ended: str | None  # why, and at which batch size

    def seconds(self, batch: int) -> float:
        """Return the time of a whole step, including its transfer."""
        return float(self.points[batch]["step"] + self.points[batch]["transfer"])

    def transfer_share(self) -> float:
        """Return how much of a step the transfer takes, at the largest batch."""
        return float(self.points[max(self.points)]["transfer"] / self.seconds(max(self.points)))


def series_of(rows: list[Row]) -> list[Series]:
    found = []
    for key in dict.fromkeys((row["comparison"], row["model"], row["side"]) for row in rows):
        own = [row for row in rows if (row["comparison"], row["model"], row["side"]) == key]
        ended = next((f"{row['ended']} at {row['batch']}" for row in own if "ended" in row), None)
        found.append(Series(*key, {row["batch"]: row for row in own if "step" in row}, ended))
    return found


def panels(series: list[Series]) -> list[list[Series]]:
    """Group the series by comparison and model. Each group starts with its reference."""
    keys = dict.fromkeys((each.comparison, each.model) for each in series)
    return [[each for each in series if (each.comparison, each.model) == key] for key in keys]


def crossover(reference: Series, other: Series) -> int | None:
    """Return the batch size from which `other` is faster at every size that both ran."""
    winning = None
    for batch in sorted(reference.points.keys() & other.points.keys(), reverse=True):
        if other.seconds(batch) >= reference.seconds(batch):
            break
        winning = batch
    return winning


def advice(series: list[Series]) -> list[str]:
    lines: list[str] = []
    for panel in panels(series):
        if panel[0].comparison == "devices":
            lines += (f"{device.model}: {line}" for device in panel[1:] for line in _about_device(panel[0], device))
        else:
            lines += _about_the_cpu(panel)
    return lines


def _about_device(cpu: Series, device: Series) -> Iterator[str]:
    both, name = sorted(cpu.points.keys() & device.points.keys()), device.side
    if not both:
        yield f"{name} and the CPU couldn't be compared ({device.ended or cpu.ended})."
        return
    winning = crossover(cpu, device)
    gain = f"is {cpu.seconds(both[-1]) / device.seconds(both[-1]):.1f} times as fast at {both[-1]}"
    if winning is None:
        yield f"the CPU wins at {both[-1]}, the largest batch that both ran. Use `--device cpu`, or larger batches."
    elif winning == both[0]:
        yield f"{name} wins from the smallest batch, and {gain}."
    else:
        yield (
            f"{name} wins from batch {winning}, and {gain}. Below that, launching kernels costs more than it saves: "
            "raise the batch size, or use `--device cpu`."
        )
    if (share := device.transfer_share()) > 0.25:
        yield f"transfers take {share:.0%} of a step at {max(device.points)}. Move the data to {name} once, or pin it."
    if (first := max(point["first"] - point["step"] for point in device.points.values())) > 1:
        yield f"a first step on {name} takes {first:.0f} s more, to compile. Don't time it, and keep shapes fixed."


def _about_the_cpu(panel: list[Series]) -> Iterator[str]:
    measured = [each for each in panel if each.points]
    common = sorted(set.intersection(*(set(each.points) for each in measured))) if len(measured) > 1 else []
    parts = []
    for batch in dict.fromkeys(common[:1] + common[-1:]):
        best, second, *_ = sorted(measured, key=lambda each: each.seconds(batch))
        ratio = second.seconds(batch) / best.seconds(batch)
        if ratio > _NOISE:
            parts.append(f"at batch {batch}, {best.side} is {ratio:.1f} times as fast as {second.side}")
        else:
            parts.append(f"at batch {batch}, {best.side} and {second.side} are level")
    if parts:
        setting = "OMP_NUM_THREADS" if panel[0].comparison == "threads" else "`--backend`"
        yield f"{title(panel)}: {'; '.join(parts)}. {setting} chooses."


def title(panel: list[Series]) -> str:
    first = panel[0]
    return f"{first.model} in Keras" if first.comparison == "backends" else first.model


def own_steps(rows: list[Row]) -> Row:
    """Summarise the steps of the program's first process. Its first step is reported apart from the others."""
    first, *steady = [row for row in rows if row["process"] == rows[0]["process"]]
    # Means, so that the parts add up and a loader that stalls now and then shows.
    means = {key: statistics.fmean(row[key] for row in steady) for key in ("data", "transfer", "total")}
    parts = {"data": means["data"], "transfer": means["transfer"]}
    parts["compute"] = max(0.0, means["total"] - sum(parts.values()))
    shares = {key: seconds / means["total"] for key, seconds in parts.items()}
    lines = []
    if shares["data"] > 0.2:
        lines.append(
            f"{shares['data']:.0%} of a step waits for data. Prepare the samples once and slice batches from them, "
            "or give the DataLoader `num_workers` and `persistent_workers=True`."
        )
    if shares["transfer"] > 0.2:
        lines.append(
            f"{shares['transfer']:.0%} of a step moves tensors. Move small data to the device once, "
            "or use `pin_memory=True` and `non_blocking=True`."
        )
    if first["device"] != "cpu" and parts["compute"] < 0.003:
        lines.append(
            "A step computes for under 3 ms, most of it launching kernels. Raise the batch size, or try the CPU."
        )
    return {
        "device": first["device"],
        "steps": len(steady),
        "first_step": first["total"] or None,
        "seconds": {**parts, "total": means["total"]},
        "advice": lines or ["The time goes into computing, so loading and moving data faster would gain little."],
    }
