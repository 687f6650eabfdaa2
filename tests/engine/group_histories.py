"""Random histories of one view that groups. Each is drawn from its number, and faults strike every step.

A scan or a recount would mend a wrong fold before the end shows it. So the view is judged before each event that may
start a scan, no other scan may start, and each recount must find what folding would have given.
"""

import asyncio
import contextlib
import itertools
import logging
import random
import re

import attrs

from materializer.errors import MaterializerError
from materializer.view_kinds.groups.reading import GroupReader
from materializer.view_kinds.groups.summaries import with_extremes
from tests.engine.grouped_queries import GroupedQueries
from tests.engine.histories import TABLES, VALUES, disturb, some_work
from tests.oracle import Duck
from tests.world import open_world

WRITES = {
    "members": r"(UPSERT INTO|DELETE FROM) `\S+_members\d*`",
    "totals": r"DELETE FROM `\S+_(deltas|moves)\d*`|UPSERT INTO `\S+_(totals|windows)\d*`",
    "clock": r"UPSERT INTO `\S+_clock\d*`",
    "notices": r"DELETE FROM `\S+_notices\d*`",
    "view": r"(UPSERT INTO|DELETE FROM) `/local/v`",
}
STEPS = ("members", "members", "members", "totals", "totals", "totals", "view", "view", "notices")
AIMED = ("kill", "kill", "crash", "late write", "late write", "lost answer", "lost answer", "slow write", "error")
UNAIMED = ("lose lock", "restart", "drop streams", "revoke", "split")
START_SCANS = ("scan", "scan", "expire", "garbage")
EVENTS = ("work",) * 3 + AIMED * 2 + UNAIMED + START_SCANS + ("takeover", "takeover", "verify", "verify", "release")
SMALL_LIMITS = {"most_rows": 2, "fan_out": 2, "most_members_in_a_snapshot": 1}

_log = logging.getLogger("materializer.history")


@attrs.frozen
class GroupHistory:
    """Each event is a name, the step that it aims at, and transactions to run until it has struck."""

    number: int
    query: str
    options: str
    modes: dict
    batch: str | None
    lanes: int
    partitions: int
    limits: dict
    starts_filled: bool
    before: list
    events: list

    @property
    def definitions(self):
        return f"CREATE MATERIALIZED VIEW v {self.options} AS {self.query};\n"

    @property
    def handler(self):
        inputs = (f"INPUT {t} CHANGEFEED feed AS {'BATCH' if t == self.batch else 'STREAM'}" for t in self.modes)
        return f"CREATE ASYNC HANDLER h PROCESS v, {', '.join(inputs)};\n"

    def types(self, table):
        return dict.fromkeys((*TABLES[table], *VALUES), "Int32")

    @property
    def server_options(self):
        return {"seed": self.number, "partitions": self.partitions}

    @property
    def settings(self):
        return {"job.apply.threads": self.lanes, "job.batch.select": 3, "job.batch.upsert": 2}

    @property
    def has_exact_hints(self):
        return not self.batch and set(self.modes.values()) == {"NEW_AND_OLD_IMAGES"}


def draw(number):
    rng = random.Random(number)
    queries = GroupedQueries(rng, rng.sample(list(TABLES), 2))
    recomputes = rng.random() < 0.12
    query = queries.recomputable() if recomputes else queries.query()
    tables = [table for table in TABLES if re.search(rf"\b{table}\b", query)]
    modes = dict.fromkeys(tables, "NEW_AND_OLD_IMAGES")
    if rng.random() < 0.1:
        modes[rng.choice(tables)] = rng.choice(("KEYS_ONLY", "UPDATES", "NEW_IMAGE", "OLD_IMAGE"))

    def writes(least, most, deletes):
        return [draw_write(rng, rng.choice(tables), deletes) for _ in range(rng.randint(least, most))]

    limits = SMALL_LIMITS if rng.random() < 0.3 else {}
    names = rng.choices(EVENTS, k=rng.randint(3, 6))
    if limits and rng.random() < 0.6:  # Only a scan recounts.
        names[rng.randrange(len(names) - 1)] = "scan"
    steps = ["view"] if recomputes else STEPS
    return GroupHistory(
        number,
        query,
        options="OPTIONS RECOMPUTE 'true'" if recomputes else "",
        modes=modes,
        batch=rng.choice(tables) if len(tables) > 1 and rng.random() < 0.08 else None,
        lanes=rng.choice((1, 1, 2, 2, 3)),
        partitions=rng.choice((1, 2)),
        limits=limits,
        starts_filled=rng.random() < 0.75,
        before=writes(3 * len(tables), 8 * len(tables), deletes=0),
        events=[(name, rng.choice(steps), [writes(1, 4, 0.25) for _ in range(3)]) for name in names],
    )


def draw_write(rng, table, deletes, **others):
    def value():
        return "NULL" if rng.random() < 0.15 else str(rng.randint(0, 3))

    key = {name: value() if name == "id" else str(rng.randint(0, 1)) for name in TABLES[table]}
    if rng.random() < deletes:
        where = " AND ".join(f"{name} = {each}" for name, each in key.items())
        return f"DELETE FROM {table} WHERE {where.replace('= NULL', 'IS NULL')}"
    row = key | {name: value() for name in rng.choice((VALUES, VALUES, VALUES, ("x",), ("y",), ("v",)))} | others
    return f"UPSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(row.values())})"


def watch_recounts(monkeypatch):
    """Logs each recount that would mend the totals."""

    def check(groups, group, recount):
        folded = groups.folded(recount.standing)
        counted = recount.summary
        if not folded or with_extremes(folded.summary, {at: counted.extremes[at] for at in folded.lost}) != counted:
            _log.error(f"Wrong fold: the group {group} comes to {folded}, and its members to {counted}")

    async def recounts(self, view, groups, *, may_give_up, recounts=GroupReader.recounts):
        found = await recounts(self, view, groups, may_give_up=may_give_up)
        for group, recount in found.items():
            check(self, group, recount)
        return found

    async def recount_held(self, view, group, recount_held=GroupReader.recount_held):
        recount = await recount_held(self, view, group)
        _log.info(f"Held recount of {group}")
        check(self, group, recount)
        return recount

    monkeypatch.setattr(GroupReader, "recounts", recounts)
    monkeypatch.setattr(GroupReader, "recount_held", recount_held)


async def play_groups(history, caplog, play=None):
    """Raises unless the view equals its query whenever it is judged."""
    async with open_world(**history.server_options) as world:
        world.tune(plans=history.limits)
        for table, mode in history.modes.items():
            columns = ", ".join(f"{name} {kind}" for name, kind in history.types(table).items())
            options = f"FORMAT = 'JSON', MODE = '{mode}', RESOLVED_TIMESTAMPS = Interval('PT1S')"
            await world.sql(
                f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(TABLES[table])}))",
                ";\n".join(["SELECT 1", *(write for write in history.before if f" {table} " in write)]),
                f"ALTER TABLE {table} ADD CHANGEFEED feed WITH ({options})",
            )
        async with contextlib.AsyncExitStack() as stack:
            await (play or Play)(world, history, caplog, stack).run()
    assert not re.findall("(?:Unexpected error|Wrong fold).*", caplog.text)


class Play:
    """One playing of a history."""

    needless_scan = "scanning, because (?!the view is empty).*"

    def __init__(self, world, history, caplog, stack):
        self.world, self.faults, self.history, self.caplog, self.stack = world, world.faults, history, caplog, stack
        script = history.definitions + history.handler
        self.engine, self.rival = (world.engine(script, history.settings) for _ in range(2))
        types = {table: history.types(table) for table in history.modes}
        self.duck = stack.enter_context(Duck(types, history.definitions))
        self.aimed, self.awaited = [], []
        self.seeds = itertools.count(100 * history.number)
        self.verifying = None
        self.may_scan = not history.has_exact_hints

    async def run(self):
        await self.engine.setup()
        self.running = await self.stack.enter_async_context(contextlib.AsyncExitStack())
        await self.running.enter_async_context(self.engine.running())
        if self.history.starts_filled:
            await self.engine.caught_up()
        self.begin_chaos()
        for event in self.history.events:
            await self.take(*event)
        await self.finish()

    async def finish(self):
        await self.judge()
        verification = await self.engine.verify("v", restart=True)
        assert verification.ok, verification

    def begin_chaos(self):
        rates = dict.fromkeys(("aborted", "undetermined", "late"), 0.02)
        self.chaos = self.faults.randomize(lambda text: "/local/" in text, seed=next(self.seeds), **rates)

    async def take(self, name, step, transactions):
        world, faults, is_aimed_at = self.world, self.faults, re.compile(WRITES[step]).search
        if name in START_SCANS:
            await self.judge()
            self.begin_chaos()
            self.may_scan = True
        _log.info(f"Next: {name}, {step}")
        fault = None
        match name:
            case "kill" | "takeover" | "slow write":
                fault = faults.hold_writes(is_aimed_at)
            case "crash":
                fault = faults.fail_queries(is_aimed_at, "UNAVAILABLE", times=None)
            case "late write":
                fault = faults.hold_writes(is_aimed_at, status="TIMEOUT")
            case "lost answer":
                fault = faults.fail_queries(is_aimed_at, "UNDETERMINED", after_commit=True)
            case "error":
                match = ("AS_TABLE($keys)", is_aimed_at)[len(transactions[0]) % 2]
                fault = faults.fail_queries(match, ("INTERNAL_ERROR", "PRECONDITION_FAILED")[len(transactions[1]) % 2])
            case "scan":
                await self.engine.scan("v", wait=False)
            case "verify" if not self.verifying:
                self.verifying = asyncio.create_task(self.engine.verify("v"))
                self.stack.callback(self.verifying.cancel)
        for writes in transactions:
            await self.write(writes)
            if not fault or await self.has_struck(fault):
                break
        if fault:
            self.aimed.append(fault)
            self.awaited += [fault] if name in ("slow write", "takeover") else []
            _log.info(f"{'Struck' if fault.hits else 'Not yet struck'}: {name}, {step}")
        match name:
            case "kill" | "crash":
                await self.running.aclose()
                if name == "crash" or not fault.hits:
                    fault.lift()
                await self.while_stopped()
                await self.running.enter_async_context(self.engine.running())
            case "takeover":  # The old owner runs on until it notices, and either may get the lock.
                if rival := self.rival:
                    self.rival = None
                    await self.running.enter_async_context(rival.running())
                faults.expire_coordination_sessions()
            case "release":
                await self.release()
            case "work" | "scan" | "verify":
                await some_work(world, 10)
            case _:
                await disturb(world, name, f"{next(iter(self.history.modes))}/feed")

    async def write(self, writes):
        await self.world.sql(";\n".join(writes))
        _log.info(f"Wrote: {'; '.join(writes)}")

    async def while_stopped(self):
        pass

    async def has_struck(self, fault):
        """Waits for that while the engine seems busy: the writes may change nothing in the fault's step."""
        queries, idle = self.world.server.queries, 0
        while not fault.hits and idle < 5:
            before = queries.count
            await asyncio.sleep(0.01)
            idle = idle + 1 if queries.count == before else 0
        return fault.hits > 0

    async def release(self):
        while self.aimed:
            await self.aimed.pop().release()

    async def judge(self):
        """Writes that nobody waits for land only once the engine has caught up, when they would do most harm."""
        self.chaos.active = False  # A start of many steps would seldom get through. `lift` would land late writes.
        for fault in self.aimed:
            if not fault.hits or fault in self.awaited:
                await fault.release()
        if self.verifying:
            verifying, self.verifying = self.verifying, None
            with contextlib.suppress(MaterializerError):  # A fault may strike it.
                verification = await verifying
                assert verification.ok or "is not running" in str(verification.notes), verification
        assert (await self.engine.caught_up()).ok
        await self.release()
        await self.load_oracle()
        wrong = self.duck.differences("v", await self.world.sql("SELECT * FROM v"))
        assert not wrong, wrong[:10]
        if not self.may_scan:
            assert not re.findall(self.needless_scan, self.caplog.text)

    async def load_oracle(self):
        for table in self.history.modes:
            self.duck.load(table, await self.world.sql(f"SELECT * FROM {table}"))
