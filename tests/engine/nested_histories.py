"""Random histories of one view with subqueries, documents, windows or the clock. They are played as those of groups."""

import asyncio
import contextlib
import datetime as dt
import logging
import random
import re

import attrs

from tests.engine.group_histories import EVENTS, SMALL_LIMITS, STEPS, GroupHistory, Play, draw_write
from tests.engine.histories import TABLES
from tests.engine.nested_queries import NestedQueries
from tests.views.grouped import helper

START = dt.datetime(2024, 3, 10, 12)
HOUR = dt.timedelta(hours=1)
MICROSECOND = dt.timedelta(microseconds=1)
TICK = 0.25
APART = 6 * HOUR
# Rows' times are that far apart, so the time often stands just on a bound, or a microsecond from it.
MOVES = tuple(hours * HOUR for hours in (0, 1, 3, 6, 6, 6, 12, -3, -6))
NUDGES = tuple(count * MICROSECOND for count in (0, 0, 0, 1, -1))

_log = logging.getLogger("materializer.history")


@attrs.frozen
class NestedHistory(GroupHistory):
    """`forms` are those of its query. The next of the `times` comes with each transaction, and during each stop."""

    forms: list
    times: list = attrs.field(repr=False)

    def types(self, table):
        return super().types(table) | {"ts": "Timestamp"}

    @property
    def server_options(self):
        return super().server_options | {"barrier_interval": 0.08}  # Each wait for the view takes one or two.

    @property
    def settings(self):
        return super().settings | {"job.clock.lag.seconds": 2 * TICK}


def draw_nested(number):
    rng = random.Random(number)
    keys = {table: TABLES[table] for table in rng.sample(list(TABLES), 2)}
    queries = NestedQueries(rng, keys, most=rng.choice((1, 2, 2, 2, 3)))
    query = queries.query()
    tables = [table for table in TABLES if re.search(rf"\b{table}\b", query)]
    modes = dict.fromkeys(tables, "NEW_AND_OLD_IMAGES")
    if rng.random() < 0.1:
        modes[rng.choice(tables)] = rng.choice(("KEYS_ONLY", "UPDATES", "NEW_IMAGE", "OLD_IMAGE"))

    def write(deletes):
        moment = f"Timestamp('{(START + rng.randint(-2, 4) * APART).isoformat()}Z')"
        time = rng.choice([{"ts": moment}] * 8 + [{"ts": "NULL"}, {}])
        return draw_write(rng, rng.choice(tables), deletes, **time)

    def writes(least, most, deletes):
        return [write(deletes) for _ in range(rng.randint(least, most))]

    has_clock = "clock" in queries.forms
    steps = STEPS + ("clock", "clock", "view") * has_clock
    names = rng.choices(EVENTS, k=rng.randint(2, 4))
    times = [START]
    for _ in range(4 * len(names) * has_clock):
        times.append(times[-1] + rng.choice(MOVES))
    return NestedHistory(
        number,
        query,
        options="",
        modes=modes,
        batch=rng.choice(tables) if len(tables) > 1 and rng.random() < 0.08 else None,
        lanes=rng.choice((1, 1, 1, 2)),
        partitions=rng.choice((1, 1, 2)),
        limits=SMALL_LIMITS if rng.random() < 0.25 else {},
        starts_filled=rng.random() < 0.75,
        before=writes(6 * len(tables), 10 * len(tables), deletes=0),
        events=[(name, rng.choice(steps), [writes(1, 4, 0.25) for _ in range(3)]) for name in names],
        forms=sorted(queries.forms),
        times=[time + rng.choice(NUDGES) for time in times],
    )


class NestedPlay(Play):
    """It also moves the time. `seen` is the greatest that the view must have seen, and `shown` all that it may have."""

    def __init__(self, world, history, caplog, stack):
        world.tune(database={"most_clock_skew": 100 * HOUR.total_seconds()})
        super().__init__(world, history, caplog, stack)
        self.times, self.shown, self.seen = list(history.times), {}, dt.datetime.min
        self.show(self.times.pop(0))
        if "subquery: not correlated" in history.forms:
            self.needless_scan = (
                "scanning, because (?!the view is empty|.* joined only on constants|the time has come).*"
            )

    def show(self, time):
        # A `verify` that is under way would wait in vain for a time that only it has seen.
        self.present = max(time, *self.shown) if self.verifying else time
        self.showing = self.faults.set_time(self.present, "AS present")
        self.shown.setdefault(self.present, []).append(self.showing)
        _log.info(f"The time is {self.present}")

    async def read_clock(self):
        """Whether the view has stored a time that was soon put back is a race. So its clock is asked, within bounds."""
        if not any(each.hits for faults in self.shown.values() for each in faults):
            return
        for row in await self.world.sql(f"SELECT now FROM `{await helper(self.world, 'clock1')}`"):
            assert row["now"] >= self.seen
            assert any(each.hits for each in self.shown.get(row["now"], ()))
            self.seen = row["now"]

    async def move_time(self):
        if self.times:
            await self.read_clock()
            self.show(self.times.pop(0))

    async def while_stopped(self):
        await self.move_time()

    async def write(self, writes):
        if self.times:
            await self.move_time()
            with contextlib.suppress(TimeoutError):  # A fault may hold the clock up.
                await asyncio.wait_for(self.showing.wait(), TICK)
        await super().write(writes)

    async def finish(self):
        """At last the time goes just to the next bound, and just past it, with no write."""
        if "clock" in self.history.forms:
            await self.judge()
            bound = self.seen + (START - self.seen) % APART
            self.show(bound)
            await self.judge()
            self.show(bound + MICROSECOND)
        await super().finish()

    async def load_oracle(self):
        await super().load_oracle()
        self.seen = max(self.seen, self.present)
        await self.read_clock()
        self.duck.set_time(self.seen)
