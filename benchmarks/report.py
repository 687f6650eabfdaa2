"""Results as Markdown tables: all the figures, and the targets that they meet or miss."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from benchmarks.probes import percentile
from benchmarks.trial import Result

Pair = tuple[Result, Result]
"""The engine's result and the baseline's."""
Check = tuple[str, str, float, float, str]
"""What is measured, and for which size; its value, its limit, and a remark."""


@attrs.frozen
class Findings:
    """What one measurement has to show: Markdown, and its targets."""

    table: str
    checks: list[Check]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(result: Result) -> list[str]:
    figures = [
        result.cpu_per_change * 1e6,
        result.queries / result.size * 1000,
        result.rows_read / result.size,
        result.seconds,
        round(result.peak_mib),
        result.stall_p99 * 1000,
        result.stall_longest * 1000,
        result.stall_longest_cpu * 1000,
    ]
    return list(map(number, figures))


def figures(pairs: Sequence[Pair]) -> str:
    """Each cell has the engine's figure, then the baseline's."""
    head = ["Workload", "Size", "CPU ratio", "CPU, µs a change", "Queries per 1,000", "Rows read a change", "Seconds"]
    head += ["Peak MiB", "Stall p99, ms", "Longest stall, ms", "Most CPU in a stall, ms"]
    rows = [
        [
            engine.workload,
            f"{engine.size:,}",
            f"1/{baseline.cpu_seconds / engine.cpu_seconds:.1f}",
            *map(" / ".join, zip(_cells(engine), _cells(baseline), strict=True)),
        ]
        for engine, baseline in pairs
        if engine.workload != "one-idle"
    ]
    return table(head, rows) if rows else ""


def _checks(pairs: Sequence[Pair]) -> Iterator[Check]:
    backlogs = [engine for engine, _ in pairs if engine.workload == "backlog"]
    for engine, baseline in pairs:
        size = f"{engine.size:,}"
        if engine.workload == "backlog":
            yield "Backlog: CPU over the baseline's", size, engine.cpu_seconds / baseline.cpu_seconds, 1 / 6, ""
            yield "Backlog: stall at p99, ms", size, engine.stall_p99 * 1000, 20, ""
            yield "Backlog: peak MiB", size, engine.peak_mib, 150, ""
        elif engine.delays:
            ours, theirs = ([percentile(r.delays, share) * 1000 for share in (0.5, 0.99)] for r in (engine, baseline))
            remark = f" (p50 {ours[0]:.1f} / {theirs[0]:.1f} ms, p99 {ours[1]:.1f} / {theirs[1]:.1f} ms)"
            yield "Trickle: p50 delay over the baseline's", size, ours[0] / theirs[0], 2, remark
        elif engine.workload == "one-idle":
            remark = f" ({engine.queries / engine.seconds:.1f} queries a second; baseline {baseline.load * 100:.2f})"
            yield "One idle handler: per cent of a core", f"{size} s", engine.load * 100, 1, remark
    if len(backlogs) == 2:
        small, large = backlogs
        yield "Ten times the backlog: times the seconds", f"{large.size:,}", large.seconds / small.seconds, 11, ""
        yield "Ten times the backlog: times the CPU", f"{large.size:,}", large.cpu_seconds / small.cpu_seconds, 11, ""


def targets(pairs: Sequence[Pair], others: Iterable[Check]) -> str:
    rows = [
        [title, size, number(value) + remark, number(limit), "met" if value <= limit else "**missed**"]
        for title, size, value, limit, remark in (*_checks(pairs), *others)
    ]
    return table(["Target", "Size", "Measured", "At most", "Verdict"], rows) if rows else ""
