"""Random histories: views, feeds, writes, kills and injected faults, all drawn from one seed, and their playing."""

import asyncio
import contextlib
import random
import re

import attrs
from hypothesis import strategies as st

from tests.engine.plain_queries import Queries
from tests.oracle import Duck
from tests.world import open_world, script

# Few distinct values, so that rows meet, part and collide often.
TABLES = {"a": ("id",), "b": ("id",), "c": ("id", "rev")}
VALUES = ("x", "y", "v")
small = st.integers(0, 3)
nullable = st.one_of(small, small, small, st.none())


@attrs.frozen
class History:
    views: dict
    keys: dict
    modes: dict
    batch: tuple
    lanes: int
    before: list
    events: list
    seed: int
    shared: bool
    plain_views: dict = attrs.field(factory=dict)


@st.composite
def selects(draw, main):
    """FROM, JOIN and WHERE; some value columns; and the key columns of joined tables that may repeat a row."""
    aliases, text, repeating = {"m": main}, f"FROM {main} AS m", []
    for number in range(draw(st.integers(0, 3))):
        alias, table = f"j{number}", draw(st.sampled_from(list(TABLES)))
        parent = draw(st.sampled_from(list(aliases)))
        own, theirs = draw(st.sampled_from(("id", "id", "x"))), draw(st.sampled_from(("id", "x", "y")))
        other = str(draw(small)) if draw(st.integers(0, 9)) == 0 else f"{parent}.{theirs}"
        text += (
            f" {draw(st.sampled_from(('INNER', 'LEFT', 'LEFT')))} JOIN {table} AS {alias} ON {alias}.{own} = {other}"
        )
        if draw(st.integers(0, 5)) == 0:
            text += f" AND {alias}.y = {draw(st.sampled_from(('1', 'm.y')))}"
        aliases[alias] = table
        repeating += [f"{alias}.{name}" for name in TABLES[table] if name != own]
    cells = st.builds("{}.{}".format, st.sampled_from(list(aliases)), st.sampled_from(VALUES))
    if draw(st.booleans()):
        text += f" WHERE #[ {draw(st.sampled_from(('{} != 1', '{} IS NULL', '{} < 3'))).format(draw(cells))} ]#"
    values = [f"{alias}.v" for alias in aliases] + [f"#[ COALESCE({draw(cells)}, 7) + 1 ]#"]
    return text, values, repeating, draw(cells)


@st.composite
def views(draw, shapes):
    """A query and its view's key. The shapes cover each way in which a main key can own rows."""
    shape = draw(st.sampled_from(shapes))
    if shape in ("union", "mixed"):
        parts, tagged = [], draw(st.booleans())
        for number in range(2):
            text, values, _, cell = draw(selects(draw(st.sampled_from(list(TABLES)))))
            key = draw(st.sampled_from(("m.id", "#[ m.id + 1 ]#", cell))) if shape == "mixed" else "m.id"
            main_key = [f"m.{name} AS h{number}{name}" for name in TABLES[text.split()[1]]]
            outputs = [
                f"{key} AS k0",
                f"{number * tagged} AS k1",
                *main_key,
                f"{values[-1]} AS v0",
                f"m.v AS w{number}",
            ]
            parts.append(f"(SELECT {', '.join(outputs)} {text}) AS p{number}")
        return " UNION ALL ".join(parts), ("k0", "k1")
    main = "c" if shape == "partial" else draw(st.sampled_from(list(TABLES)))
    text, values, repeating, cell = draw(selects(main))
    main_key = [f"m.{name}" for name in TABLES[main]]
    key = {
        "plain": main_key + repeating,
        "computed": [draw(st.sampled_from(("#[ m.id + 10 ]#", "#[ m.id * 2 ]#"))), *main_key[1:], *repeating],
        "behind": [cell, *main_key, *repeating],
        "partial": ["m.id"],
    }.get(shape, [cell])
    values += main_key if shape == "held" else []
    outputs = [f"{e} AS k{n}" for n, e in enumerate(key)] + [f"{e} AS v{n}" for n, e in enumerate(values)]
    return f"SELECT {', '.join(outputs)} {text}", tuple(f"k{n}" for n in range(len(key)))


def _literal(value):
    return "NULL" if value is None else str(value)


@st.composite
def writes(draw):
    table = draw(st.sampled_from(list(TABLES)))
    key = {name: draw(nullable if name == "id" else st.integers(0, 1)) for name in TABLES[table]}
    if draw(st.integers(0, 3)) == 0:
        where = " AND ".join(f"{n} IS NULL" if v is None else f"{n} = {v}" for n, v in key.items())
        return f"DELETE FROM {table} WHERE {where}"
    row = key | {name: draw(nullable) for name in draw(st.sampled_from((VALUES, VALUES, ("x",), ("y",), ("v",))))}
    verb = draw(st.sampled_from(("UPSERT", "UPSERT", "REPLACE")))
    return f"{verb} INTO {table} ({', '.join(row)}) VALUES ({', '.join(map(_literal, row.values()))})"


FAULTS = ("kill", "lose lock", "late write", "restart", "drop streams", "revoke", "expire", "split", "garbage")
# A view with a derived key has no problem of its own.
OF_FEEDS = ("feed-without-old-images", "batch-sweep")
pauses = st.sampled_from(("let it work",) * 6 + FAULTS + ("kill", "late write"))
modes = st.sampled_from(("NEW_AND_OLD_IMAGES",) * 4 + ("KEYS_ONLY", "UPDATES", "NEW_IMAGE", "OLD_IMAGE"))


@st.composite
def histories(draw, shared=False):
    shapes = ("plain", "computed", "behind", "partial", "unknown", "union", *("held", "mixed") * (not shared))
    drawn = {f"v{number}": draw(views(shapes)) for number in range(draw(st.integers(1, 2)))}
    bursts = draw(st.lists(st.tuples(st.lists(writes(), min_size=1, max_size=5), pauses), min_size=3, max_size=8))
    history = History(
        views={name: query for name, (query, _) in drawn.items()},
        keys={name: key for name, (_, key) in drawn.items()},
        modes={table: draw(modes) for table in TABLES},
        batch=draw(st.sampled_from(((), (), (), (), ("b",)))),
        lanes=draw(st.integers(1, 3)),
        before=draw(st.lists(writes(), min_size=4, max_size=12)),
        events=[event for burst, pause in bursts for event in (*burst, pause)],
        seed=draw(st.integers(0, 2**16)),
        shared=shared,
    )
    # Hypothesis favours small draws and repeats parts of earlier ones, and a query of few choices shows little.
    queries = Queries(random.Random(repr(history)), TABLES)
    return attrs.evolve(history, plain_views={"vp": queries.query()})


def _definitions(history):
    """The statements in the Java form, with one handler for the views of both forms; and those in plain SQL."""
    java = script(batch=history.batch, **history.views)
    plain = "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};\n" for name, query in history.plain_views.items())
    clauses = [f"PROCESS {name}" for name in history.plain_views]
    for table in TABLES:
        if re.search(rf"\b{table}\b", plain) and f"INPUT `{table}`" not in java:
            clauses.append(f"INPUT {table} CHANGEFEED feed AS {'BATCH' if table in history.batch else 'STREAM'}")
    return ", ".join([java.removesuffix(";\n"), *clauses]) + ";\n", plain


async def play(history):
    """Raises unless every view ends equal to its query. False if the views cannot run in this mode."""
    java, plain = _definitions(history)
    definitions = java + plain
    settings = {f"view.{name}.key": list(key) for name, key in history.keys.items()}
    settings |= {"job.apply.threads": history.lanes, "job.batch.select": 3, "job.batch.upsert": 2}
    settings |= {"job.shared": history.shared}
    async with open_world(seed=history.seed, partitions=2) as world, contextlib.AsyncExitStack() as stack:
        running = await stack.enter_async_context(contextlib.AsyncExitStack())
        for table, key in TABLES.items():
            columns = ", ".join(f"{name} Int32" for name in (*key, *VALUES))
            options = f"FORMAT = 'JSON', MODE = '{history.modes[table]}', RESOLVED_TIMESTAMPS = Interval('PT1S')"
            await world.sql(f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(key)}))")
            await world.sql(*(write for write in history.before if f" {table} " in write), "SELECT 1")
            await world.sql(f"ALTER TABLE {table} ADD CHANGEFEED feed WITH ({options})")
        engine, faults, held, mishaps = world.engine(definitions, settings), world.faults, [], []
        await engine.setup()
        problems = (await engine.validate()).problems
        codes = {problem.code for problem in problems}
        assert not [each for each in problems if each.view in history.plain_views and each.code not in OF_FEEDS]
        if "shared-mode-impossible" in codes:
            return False
        await running.enter_async_context(engine.running())
        others = [await stack.enter_async_context(contextlib.AsyncExitStack()) for _ in range(2 * history.shared)]
        present = set()

        async def join_or_leave(number):
            present.symmetric_difference_update({number})
            if number in present:
                await others[number].enter_async_context(world.engine(definitions, settings).running())
            else:
                await others[number].aclose()

        for number in range(len(others)):
            await join_or_leave(number)
        chaos = faults.randomize(lambda text: "/local/" in text, aborted=0.02, undetermined=0.02, late=0.02)
        for step, event in enumerate(history.events):
            if (history.seed + step) % 7 == 0 and all(fault.hits for fault in mishaps):
                status = ("INTERNAL_ERROR", "PRECONDITION_FAILED")[step % 2]
                mishaps.append(faults.fail_queries("AS_TABLE($keys)", status))
            feed = f"{list(TABLES)[history.seed % 3]}/feed"
            match event:
                case "let it work":
                    if others and step % 2:
                        await join_or_leave(step // 2 % 2)
                    await some_work(world)
                case "kill":
                    held.append(faults.hold_writes("UPSERT INTO `/local/v"))
                    await some_work(world)
                    await running.aclose()
                    if not held[-1].hits:
                        held.pop().lift()
                    await running.enter_async_context(engine.running())
                case "late write":
                    held.append(faults.hold_writes("UPSERT INTO `/local/v", status="TIMEOUT"))
                case _ if event in FAULTS:
                    await disturb(world, event, feed)
                case _:
                    await world.sql(event)
        for fault in (chaos, *mishaps):
            fault.lift()
        for fault in held:
            if not fault.hits:
                fault.lift()
        await engine.caught_up()
        for fault in held:
            await fault.release()
        for view in history.views if "unknown-ownership" in codes else ():
            await engine.scan(view)
        await world.assert_converges(engine, java)
        await _assert_equal_to_duckdb(world, plain, history.plain_views)
    return True


async def disturb(world, fault, feed):
    """The faults that need no write in flight."""
    faults = world.faults
    match fault:
        case "lose lock":
            faults.expire_coordination_sessions()
        case "restart":
            await world.server.restart()
        case "drop streams":
            faults.drop_topic_streams()
        case "revoke":
            faults.revoke_partitions()
        case "expire":
            faults.expire_feed(feed)
        case "split":
            with contextlib.suppress(ValueError):
                faults.split_partition(feed)
        case "garbage":
            with contextlib.suppress(ValueError):
                faults.append_raw(feed, b'{"key": ', partition=1)


async def _assert_equal_to_duckdb(world, definitions, views):
    with Duck({table: dict.fromkeys((*key, *VALUES), "Int32") for table, key in TABLES.items()}, definitions) as duck:
        for table in TABLES:
            duck.load(table, await world.sql(f"SELECT * FROM {table}"))
        for view, query in views.items():
            wrong = duck.differences(view, await world.sql(f"SELECT * FROM {view}"))
            assert not wrong, (query, wrong[:10])


async def some_work(world, queries=6):
    """Lets the engine get a few queries further, if it has any to run. Nothing depends on how far it gets."""
    goal = world.server.queries.count + queries
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.04):
            while world.server.queries.count < goal:
                await asyncio.sleep(0.002)
