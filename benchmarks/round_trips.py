"""Rates and delays when the server is a round trip away, which `proxy.py` adds."""

import asyncio
from collections.abc import Sequence
from statistics import median

import attrs

from benchmarks import report
from benchmarks.sides import Side
from benchmarks.trial import Result, run_trial

MILLISECONDS = (0.0, 2.0, 40.0)
"""With 0 there is no proxy."""
TURNS = 3


@attrs.frozen
class Part:
    workload: str
    size: int
    title: str

    def size_at(self, milliseconds: float) -> int:
        """With no proxy a trial would be over in a second, and what runs every few seconds would count by chance."""
        return self.size if milliseconds or self.workload not in ("backlog", "trickle") else 4 * self.size


PARTS = (
    Part("backlog", 40_000, "Backlog, changes a second"),
    Part("first-fill", 20_000, "First fill, rows a second"),
    Part("trickle", 40, "Trickle, ms"),
    Part("partner", 20, "A joined row of six views, ms"),
    Part("one-to-many", 20, "A one-to-many view, ms"),
)


def figure(results: Sequence[Result]) -> float:
    """The median delay if the workload takes any, and otherwise the median rate."""
    if delays := [delay for result in results for delay in result.delays]:
        return median(delays) * 1000
    return median(result.size / result.seconds for result in results)


def cpu(results: Sequence[Result]) -> float:
    return median(result.cpu_per_change for result in results) * 1e6


async def run_trials(
    part: Part, sides: Sequence[Side], settings: dict[str, object], milliseconds: float, turns: int
) -> list[list[Result]]:
    """The sides run at the same time, since a machine's speed varies more between trials than they differ."""
    results: dict[Side, list[Result]] = {side: [] for side in sides}

    async def try_once(side: Side) -> None:
        size, seconds = part.size_at(milliseconds), milliseconds / 1000
        results[side].append(await run_trial(part.workload, "engine", size, settings, code=side, round_trip=seconds))

    for turn in range(turns):
        await asyncio.gather(*map(try_once, sides[:: -1 if turn % 2 else 1]))
    return list(results.values())


async def measure(
    sides: Sequence[Side], settings: dict[str, object], milliseconds: Sequence[float], turns: int, only: Sequence[str]
) -> report.Findings:
    rows, checks = [], []
    for part in (part for part in PARTS if not only or part.workload in only):
        results = {each: await run_trials(part, sides, settings, each, turns) for each in milliseconds}
        lines = {part.title: figure}
        if part.workload == "backlog":
            lines["Backlog, µs of CPU a change"] = cpu
        for title, of in lines.items():
            rows.append([title, *(" / ".join(report.number(of(side)) for side in each) for each in results.values())])
        if len(sides) > 1 and 0 in results:
            current, released = results[0]
            if part.workload == "backlog":
                checks.append(
                    ("Backlog: CPU over the release's", f"{part.size_at(0):,}", cpu(current) / cpu(released), 1, "")
                )
            elif part.workload == "trickle":
                ratio = figure(current) / figure(released)
                checks.append(("Trickle: p50 delay over the release's", f"{part.size_at(0):,}", ratio, 1, ""))
    head = [" / ".join(side.name for side in sides), *(f"{each:g} ms" if each else "No proxy" for each in milliseconds)]
    return report.Findings(report.table(head, rows), checks)
