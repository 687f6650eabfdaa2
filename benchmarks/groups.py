"""What a grouped view costs, beside a joined view and a plain loop that recomputes each changed group.

Run it as `python -m benchmarks.groups [PART...]`. The sides of a ratio take turns, so that load falls on all alike.
"""

import argparse
import asyncio
import contextlib
import functools
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from statistics import median

from benchmarks.group_workloads import BRANCHES, OneGroup, Pgbench
from benchmarks.probes import percentile
from benchmarks.rig import until
from benchmarks.trial import Trial, open_trial

FAST_FILL: dict[str, object] = {"job.scan.rate": 10**9}
SETTLING_SECONDS = 0.8
"""By then the engine has also deleted a change's notice."""


class Options(argparse.Namespace):
    parts: list[str]
    scale: float
    profile: Path | None

    def scaled(self, size: int) -> int:
        return max(100, round(size * self.scale))

    def profile_of(self, name: str) -> str:
        if self.profile is None:
            return ""
        self.profile.mkdir(parents=True, exist_ok=True)
        return str(self.profile.resolve() / f"{name}.prof")


@contextlib.asynccontextmanager
async def side_by_side(size: int, **sides: tuple[str, str]) -> AsyncIterator[dict[str, Trial]]:
    """A trial for each pair of workload and contender, each with a server of its own."""
    async with contextlib.AsyncExitStack() as stack:
        yield {
            name: await stack.enter_async_context(open_trial(workload, side, size, FAST_FILL))
            for name, (workload, side) in sides.items()
        }


async def rows_read_for(trial: Trial, statement: str) -> int:
    """All that the server reads until the change has settled, but for the row that the statement itself reads."""
    await trial.server.ask("start")
    await trial.write_and_wait(statement, None)
    await asyncio.sleep(SETTLING_SECONDS)
    return (await trial.server.ask("read"))["rows_read"] - 1


async def measure_reads(options: Options) -> None:
    for size in (10, 1000, options.scaled(100_000)):
        async with side_by_side(size, engine=("one-group", "engine"), loop=("one-group", "baseline")) as trials:
            for name, trial in trials.items():
                updates, deletes = [], []
                for turn in range(3):
                    update = f"UPDATE orders SET amount = amount + 1 WHERE id = {turn + 1}"
                    updates.append(await rows_read_for(trial, update))
                    [top] = await trial.rig.sql("SELECT id, amount FROM orders ORDER BY amount DESC LIMIT 1")
                    deletes.append(await rows_read_for(trial, f"DELETE FROM orders WHERE id = {top['id']}"))
                print(
                    f"Rows read in a group of {size:,}, {name}: {max(updates):,} for an update,"
                    f" {max(deletes):,} when the maximum is deleted (most of 3; target 40)"
                )


async def measure_hot_group(options: Options) -> None:
    size = options.scaled(20_000)
    sides = {"grouped": ("one-group", "engine"), "joined": ("joined", "engine"), "loop": ("one-group", "baseline")}
    cpu: dict[str, list[float]] = {name: [] for name in sides}
    rows_read: dict[str, list[int]] = {name: [] for name in sides}
    conflicts = 0
    for _ in range(3):
        for name, (workload, side) in sides.items():
            async with open_trial(workload, side, 0, {}, options.profile_of(f"hot-group-{name}")) as trial:
                await trial.hold_feeds()
                await OneGroup().place_orders(trial.rig, size)
                await trial.start()
                await trial.drain("orders")
                if name == "grouped":  # An offset is committed once the members are written, before the view is.
                    await until(functools.partial(trial.rig.sql, f"SELECT * FROM v WHERE orders = {size}"))
                cpu[name].append((await trial.contender.ask("read"))["cpu_seconds"])
                counters = await trial.server.ask("conflicts")
                rows_read[name].append(counters["rows_read"])
                conflicts += counters["conflicts"] if name == "grouped" else 0
    for name in sides:
        print(
            f"A backlog of {size:,} for one customer, {name}: {median(cpu[name]) / size * 1e6:.1f} µs of CPU"
            f" and {median(rows_read[name]) / size:.1f} rows read a change (medians of 3)"
        )
    ratio = median(cpu["grouped"]) / median(cpu["joined"])
    print(f"Hot group: {ratio:.2f} times the joined view's CPU (target 3), {conflicts} conflicts (target 0)")


async def delays_of(trials: Mapping[str, Trial], update: str, keys: Sequence[int]) -> dict[str, list[float]]:
    """Milliseconds from sending each update to the write of the view."""
    delays: dict[str, list[float]] = {name: [] for name in trials}
    for key in keys:
        for name, trial in trials.items():
            await asyncio.sleep(0.01)
            delays[name].append(await trial.write_and_wait(update, {"$key": key}) * 1000)
    return delays


async def measure_delay(options: Options) -> None:
    sides = {"grouped": ("grouped", "engine"), "joined": ("joined", "engine"), "loop": ("grouped", "baseline")}
    async with side_by_side(10_000, **sides) as trials:
        # Orders 0 to 999 are the least of their groups, and 5,000 to 5,999 are in the middle.
        for title, first in (("an update", 5000), ("an update that takes the minimum away", 0)):
            update = "UPDATE orders SET amount = amount + 1 WHERE id = $key"
            delays = await delays_of(trials, update, range(first, first + 200))
            cells = (
                f"{name} {median(each):.1f} ms (p99 {percentile(each, 0.99):.0f})" for name, each in delays.items()
            )
            ratio = median(delays["grouped"]) / median(delays["joined"])
            print(f"Delay of {title}: {ratio:.2f} times the joined view's (target 2.5); medians {', '.join(cells)}")


async def measure_memory(options: Options) -> None:
    size, start = options.scaled(1_000_000), time.monotonic()
    async with open_trial("many-groups", "engine", size, FAST_FILL) as trial:
        filled = (await trial.contender.ask("read"))["peak_mib"]
        print(f"{size:,} groups, first fill: peak {filled:.0f} MiB (target 150), {time.monotonic() - start:.0f} s")
        written = (await trial.server.ask("read"))["view_rows"]
        await trial.hold_feeds()
        await trial.rig.fill("t", size // 10, id="n * 10", amount="-1")
        await trial.start()
        await trial.server.ask(f"await {written + size // 10}")
        peak = (await trial.contender.ask("read"))["peak_mib"]
        print(f"Then a backlog for {size // 10:,} of them: peak {peak:.0f} MiB (target 150)")


async def measure_pgbench(options: Options) -> None:
    size = options.scaled(1_000_000)
    update = "UPDATE pgbench_accounts SET abalance = abalance + 1000 WHERE aid = $key"
    async with side_by_side(size, engine=("pgbench", "engine"), loop=("pgbench", "baseline")) as trials:
        delays: dict[str, list[float]] = {"engine": [], "loop": [], "full recomputation": []}
        for turn in range(5):
            keys = [size * (turn * 10 + number) // 50 for number in range(10)]
            for name, each in (await delays_of(trials, update, keys)).items():
                delays[name] += each
            start = time.monotonic()
            await Pgbench().prefill(trials["loop"].rig)
            delays["full recomputation"].append((time.monotonic() - start) * 1000)
        rows = {name: await rows_read_for(trial, update.replace("$key", "1")) for name, trial in trials.items()}
        await trials["loop"].server.ask("start")
        await Pgbench().prefill(trials["loop"].rig)
        rows["full recomputation"] = (await trials["loop"].server.ask("read"))["rows_read"]
    for name, each in delays.items():
        print(
            f"{size:,} accounts in {BRANCHES} branches, {name}: {median(each):,.1f} ms, or"
            f" {median(each) / median(delays['engine']):.1f} times the engine's, and {rows[name]:,} rows read"
        )


PARTS = {
    "reads": measure_reads,
    "hot-group": measure_hot_group,
    "delay": measure_delay,
    "pgbench": measure_pgbench,
    "memory": measure_memory,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.groups", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    add("--scale", type=float, default=1, help="multiply the large sizes; 0.01 is a quick trial")
    add("--profile", type=Path, metavar="FOLDER", help="write the hot group's profiles there, which spoils its figures")
    options = parser.parse_args(namespace=Options())
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    logging.getLogger("ydb").setLevel(logging.CRITICAL)
    for name in options.parts or PARTS:
        asyncio.run(PARTS[name](options))
        print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n", flush=True)


if __name__ == "__main__":
    main()
