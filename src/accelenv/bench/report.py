"""The measurements as tables and as JSON."""

from __future__ import annotations

from typing import Any

from accelenv.base.messages import columns
from accelenv.bench import analysis
from accelenv.bench.analysis import Series

FORMAT = 1


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-5 else "0 ms"


def as_document(series: list[Series]) -> dict[str, Any]:
    return {
        "series": [
            {
                "comparison": each.comparison,
                "model": each.model,
                "side": each.side,
                "points": [
                    {key: row[key] for key in ("batch", "first", "transfer", "step")} for row in each.points.values()
                ],
                "ended": each.ended,
                "wins_from": None if each is panel[0] else analysis.crossover(panel[0], each),
            }
            for panel in analysis.panels(series)
            for each in panel
        ],
        "advice": analysis.advice(series),
    }


def as_text(series: list[Series]) -> str:
    batches = sorted({batch for each in series for batch in each.points})
    rows = [["a step, at batch", "", *map(str, batches), "first step", "transfer", "wins from", ""]]
    for panel in analysis.panels(series):
        for each in panel:
            times = [duration(each.seconds(batch)) if batch in each.points else "-" for batch in batches]
            first = duration(each.points[min(each.points)]["first"]) if each.points else "-"
            moved = each.points and each.comparison == "devices" and each is not panel[0]
            transfer = f"{each.transfer_share():.0%}" if moved else "-"
            wins = "" if each is panel[0] else str(analysis.crossover(panel[0], each) or "-")
            title = analysis.title(panel) if each is panel[0] else ""
            rows.append([title, each.side, *times, first, transfer, wins, each.ended or ""])
    if series[0].comparison != "devices":
        rows = [[*row[:-3], *row[-2:]] for row in rows]
    return "\n".join([columns(rows), "", *analysis.advice(series)])


def own_steps_as_text(result: dict[str, Any]) -> str:
    seconds = result["seconds"]
    names = {"data": "waiting for data", "transfer": "transfers", "compute": "compute", "total": "a step"}
    rows = [[name, duration(seconds[key]), f"{seconds[key] / seconds['total']:.0%}"] for key, name in names.items()]
    if result["first_step"]:
        rows.append(["the first step", duration(result["first_step"]), ""])
    return "\n".join(
        [f"The mean of {result['steps']} steps on {result['device']}:", columns(rows), "", *result["advice"]]
    )
