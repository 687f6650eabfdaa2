"""The hub, with sources that live in the test."""

import asyncio
import contextlib
import gc
import math
import random
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from materializer import ConfigError
from materializer.replica import Clock, Delta, Entity, Hub, NotLoadedError, Value
from materializer.replica.storage import HISTORY, Storage
from tests.world import until

E, OTHER = Entity("things", 1), Entity("things", 2)


class Things:
    """A collection that remembers all its states, and answers with net changes once `open` is set."""

    def __init__(self, items=(), line="a"):
        self.clock = Clock(0, line)
        self.states = {self.clock: dict(items)}
        self.open = asyncio.Event()
        self.open.set()
        self.questions = 0

    @property
    def items(self):
        return self.states[self.clock]

    def change(self, changed=(), removed=()):
        before, items = self.clock, {key: v for key, v in self.items.items() if key not in removed} | dict(changed)
        self.clock = Clock(before.tick + 1, before.line)
        self.states[self.clock] = items
        return Delta(before, self.clock, dict(changed), removed)

    def restart(self):
        items, self.clock = self.items, Clock(0, self.clock.line + "'")
        self.states[self.clock] = items

    def between(self, clock):
        if clock is None or clock.line != self.clock.line:
            return Delta(None, self.clock, self.items)
        old = self.states[clock]
        changed = {key: value for key, value in self.items.items() if key not in old or old[key] != value}
        return Delta(clock, self.clock, changed, old.keys() - self.items.keys())

    async def since(self, entity, clock):
        self.questions += 1
        answer = self.between(clock)
        await self.open.wait()
        return answer


class Setting:
    def __init__(self, value):
        self.update = Value(Clock(0), value)

    async def since(self, entity, clock):
        return self.update


def applied(items, delta):
    kept = {key: value for key, value in items.items() if delta.previous_clock and key not in delta.removed}
    return kept | dict(delta.changed)


async def turns(count=5):
    for _ in range(count):
        await asyncio.sleep(0)


@pytest.fixture
async def hub():
    async with Hub() as hub:
        yield hub


async def loaded(hub, source, entity=E):
    hub.register(entity, source)
    await until(lambda: hub[entity].solid)
    return source


async def unkind_network(seed):
    chance, source, flying = random.Random(seed), Things(), []
    async with Hub() as hub:
        hub.register(E, source)
        copy, heard, seen = hub[E], {}, []

        def check():
            if copy.loaded:
                assert copy.value == source.states[copy.clock]
                assert not seen or (len(seen[-1].line), seen[-1].tick) <= (len(copy.clock.line), copy.clock.tick)
                seen.append(copy.clock)

        async def listen(pause):
            subscriber, items, clock = hub.subscriber(), {}, None
            subscriber.subscribe(E)
            async for _, delta in subscriber:
                assert delta.clock == copy.clock and delta.previous_clock in (None, clock)
                if delta.previous_clock:
                    assert delta.changed or delta.removed
                    assert delta.removed <= items.keys() and not delta.changed.items() & items.items()
                heard[pause] = items = applied(items, delta)
                clock = delta.clock
                assert items == source.states[clock]
                await turns(pause)

        async with asyncio.TaskGroup() as group:
            listeners = [group.create_task(listen(pause)) for pause in (0, 9)]
            for _ in range(60):
                key = chance.randrange(3)
                update = (
                    source.change({key: chance.randrange(2)}) if chance.random() < 0.6 else source.change((), {key})
                )
                if flying and flying[-1].clock == update.previous_clock and chance.random() < 0.2:
                    flying.append(flying[-1].merge(update))
                flying += [update] * chance.choice((0, 1, 1, 1, 2))
                while flying and chance.random() < 0.55:
                    delta = flying.pop(chance.choice((0, 0, chance.randrange(len(flying)))))
                    hub.publish(E, delta)
                    check()
                    assert not (copy.solid and copy.clock.precedes(delta.clock))
                if chance.random() < 0.03:
                    source.restart()
                source.open.set() if chance.random() < 0.4 else source.open.clear()
                await turns(chance.randrange(3))
                check()
            source.open.set()
            hub.heartbeat(E, source.clock)
            await until(lambda: copy.solid and list(heard.values()) == [source.items] * 2)
            assert (copy.clock, copy.value) == (source.clock, source.items)
            for listener in listeners:
                listener.cancel()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_a_copy_is_always_a_real_state_whatever_is_dropped_repeated_or_reordered(seed):
    asyncio.run(unkind_network(seed))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.none() | st.integers(0, 2)), min_size=1), st.booleans())
def test_merged_updates_do_what_they_did_one_by_one(steps, whole):
    source = Things({0: 0})
    merged = Delta(None, source.clock, source.items) if whole else source.change()
    for key, value in steps:
        merged = merged.merge(source.change((), {key}) if value is None else source.change({key: value}))
    assert (applied({0: 0}, merged), merged.clock) == (source.items, source.clock)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 9)))
def test_the_newest_atomic_value_wins(ticks):
    async def run():
        async with Hub() as hub:
            hub.register(E, Setting("v0"))
            while not hub[E].solid:
                await turns()
            for at, tick in enumerate(ticks):
                hub.publish(E, Value(Clock(tick), f"v{tick}"))
                assert (hub[E].value, hub[E].solid) == (f"v{max(ticks[: at + 1])}", True)

    asyncio.run(run())


async def test_not_loaded_is_not_empty(hub):
    with pytest.raises(NotLoadedError, match="no source"):
        hub[E]
    hub.register(E, Things())
    assert (hub[E].loaded, hub[E].solid) == (False, False)
    with pytest.raises(NotLoadedError):
        _ = hub[E].value
    await until(lambda: hub[E].solid)
    assert hub[E].value == {}


async def test_data_beyond_a_hole_waits_for_the_late_update_or_for_a_sync(hub):
    source = await loaded(hub, Things({"x": 0}))
    source.open.clear()
    late, early = source.change((), {"x"}), source.change({"x": 0, "y": 1})
    hub.publish(E, early)
    assert (hub[E].value, hub[E].solid) == ({"x": 0}, False)
    hub.publish(E, late)
    assert (hub[E].value, hub[E].solid) == ({"x": 0, "y": 1}, True)
    source.change({"lost": 1})
    hub.publish(E, source.change((), {"y"}))
    await until(lambda: source.questions == 2)
    assert (hub[E].value, hub[E].solid) == ({"x": 0, "y": 1}, False)
    source.open.set()
    await until(lambda: hub[E].solid)
    assert hub[E].value == {"x": 0, "lost": 1}


async def test_a_heartbeat_shows_a_lost_last_update_and_a_source_that_is_not_whole(hub):
    source = await loaded(hub, Things())
    source.change({"x": 1})
    hub.heartbeat(E, source.clock)
    assert not hub[E].solid
    await until(lambda: hub[E].solid)
    assert hub[E].value == {"x": 1}
    hub.heartbeat(E, source.clock, solid=False)
    assert not hub[E].solid


async def test_a_source_that_fails_hangs_or_answers_nonsense_is_asked_again(caplog):
    class Flaky(Things):
        async def since(self, entity, clock):
            answer = await super().since(entity, clock)
            if self.questions == 1:
                raise OSError("down")
            if self.questions == 2:
                await asyncio.Event().wait()
            return "nonsense" if self.questions == 3 else answer

    async with Hub(sync_timeout=0.05) as hub:
        await loaded(hub, Flaky({"x": 1}))
        assert hub[E].value == {"x": 1}
    assert "down" in caplog.text and not hub[E].solid


async def test_a_cancellation_that_a_source_makes_up_or_swallows_does_no_harm(hub):
    class Wayward(Things):
        async def since(self, entity, clock):
            if not self.questions:
                self.questions += 1
                raise asyncio.CancelledError
            with contextlib.suppress(asyncio.CancelledError):
                await super().since(entity, clock)
            return self.between(None)

    source = Wayward({"x": 1})
    source.open.clear()
    hub.register(E, source)
    await until(lambda: source.questions == 2)
    hub.unregister(E)
    await turns()
    assert not hub[E].loaded


@pytest.mark.parametrize("noticed_by", ["registering", "heartbeat"])
async def test_a_source_that_forgets_its_ticks_and_keeps_its_line_is_not_trusted(hub, caplog, noticed_by):
    class Forgetful(Things):
        async def since(self, entity, clock):
            return self.between(clock if clock in self.states else None)

    source = await loaded(hub, Forgetful())
    hub.publish(E, source.change({"old": 1}))
    hub.heartbeat(E, source.clock)
    source.__init__()
    if noticed_by == "registering":
        hub.unregister(E)
        hub.register(E, source)
    hub.heartbeat(E, source.clock)
    await until(lambda: "must name a new line" in caplog.text)
    for key in ("first", "second"):
        hub.publish(E, source.change({key: 1}))
        assert (hub[E].value, hub[E].solid) == ({"old": 1}, False)
    await until(lambda: hub[E].solid)
    assert hub[E].value == source.items


async def test_a_new_line_is_no_change_in_itself(hub):
    source, subscriber = await loaded(hub, Things({"x": 1})), hub.subscriber()
    subscriber.subscribe(E, source.clock)
    news = asyncio.ensure_future(anext(subscriber))
    source.restart()
    hub.heartbeat(E, source.clock)
    await until(lambda: hub[E].solid)
    await turns()
    hub.publish(E, source.change({"y": 2}))
    assert await news == (E, Delta(None, source.clock, {"x": 1, "y": 2}))


def test_history_counts_changes_however_they_are_grouped():
    storage = Storage(history=10)
    for tick in range(11):
        storage.store(Clock(tick), {"x": tick}, ())
    assert storage.earlier(Clock(0)) == {"x": 0}
    storage.store(Clock(11), {}, ())
    assert storage.earlier(Clock(0)) is None


async def test_subscribers_hear_only_real_changes(hub):
    source, setting = await loaded(hub, Things({"x": math.nan, "y": 0.0})), await loaded(hub, Setting([1]), OTHER)
    subscriber = hub.subscriber()
    assert subscriber.resync({E: source.clock, OTHER: setting.update.clock}) == set()
    start, news = source.clock, asyncio.ensure_future(anext(subscriber))
    for update in (source.change({"x": float("nan")}), source.change((), {"absent"})):
        hub.publish(E, update)
        await turns()
    hub.publish(OTHER, Value(Clock(1), [1]))
    await turns()
    hub.publish(E, source.change({"x": math.nan, "y": -0.0}))
    assert await news == (E, Delta(start, source.clock, {"y": -0.0}))
    hub.publish(OTHER, Value(Clock(2), [True]))
    assert await anext(subscriber) == (OTHER, Value(Clock(2), [True]))


async def test_subscribing_resyncing_and_unsubscribing(hub):
    source, subscriber = await loaded(hub, Things({"x": 1})), hub.subscriber()
    known = source.clock
    source.change({"y": 2})  # Never published.
    assert subscriber.resync({E: known, OTHER: None}) == {OTHER}
    assert await anext(subscriber) == (E, Delta(known, source.clock, {"y": 2}))
    subscriber.unsubscribe(E)
    hub.publish(E, source.change({"z": 3}))
    assert not subscriber.subscribe(OTHER)
    hub.register(OTHER, Setting("late"))
    assert await anext(subscriber) == (OTHER, Value(Clock(0), "late"))
    subscriber.close()
    assert [news async for news in subscriber] == []


async def test_a_subscriber_from_a_newer_line_is_not_taken_back(hub):
    source, subscriber = await loaded(hub, Things({"x": 1})), hub.subscriber()
    source.restart()
    source.change({"x": 2})
    known = source.clock
    source.change({"x": 3})
    source.open.clear()
    subscriber.subscribe(E, known)
    news = asyncio.ensure_future(anext(subscriber))
    await turns()
    source.open.set()
    assert await news == (E, Delta(None, source.clock, {"x": 3}))


async def test_a_stuck_or_failed_subscriber_harms_nobody_and_holds_bounded_memory(hub):
    class Blob:
        pass

    source, blobs = await loaded(hub, Things()), weakref.WeakSet()
    stuck, failed, keen = hub.subscriber(), hub.subscriber(), hub.subscriber()
    for subscriber in (stuck, failed, keen):
        subscriber.subscribe(E, source.clock)
    failed = weakref.ref(failed)
    for tick in range(3 * HISTORY // 100):
        changed = {key: Blob() for key in range(100)}
        blobs.update(changed.values())
        hub.publish(E, Delta(Clock(tick, "a"), Clock(tick + 1, "a"), changed))
        assert (await anext(keen))[1].changed == changed
    gc.collect(0)
    assert len(blobs) <= HISTORY + 200 and failed() is None
    assert await anext(stuck) == (E, Delta(None, hub[E].clock, changed))


async def test_misuse_is_named(hub):
    source = await loaded(hub, Things())
    for message, call in {
        "has a source already": lambda: hub.register(E, source),
        "register one first": lambda: hub.publish(OTHER, Value(Clock(1), 1)),
        "is a collection": lambda: hub.publish(E, Value(Clock(1, "a"), 1)),
        "a Value or a Delta": lambda: hub.publish(E, {"x": 1}),
        "1 is not a Clock": lambda: Value(1, 1),
        "2 is not a Clock": lambda: Delta(2, Clock(3)),
        "3 is not a Clock": lambda: hub.heartbeat(E, 3),
        "4 is not a Clock": lambda: hub.subscriber().subscribe(E, 4),
        "tick is a whole number": lambda: Clock("9"),
        "a mapping": lambda: Delta(None, Clock(1), ["x"]),
        "a collection of keys": lambda: Delta(Clock(1), Clock(2), {}, "tea"),
        "has no method since": lambda: hub.register(OTHER, source.since),
        "sync_timeout must be": lambda: Hub(sync_timeout=0),
        "ticks grow": lambda: Delta(Clock(2), Clock(1)),
        "both change and remove": lambda: Delta(Clock(1), Clock(2), {"x": 1}, {"x"}),
        "does not follow": lambda: Delta(Clock(1), Clock(2)).merge(Delta(Clock(3), Clock(4))),
        "not open": lambda: Hub().register(E, source),
    }.items():
        with pytest.raises(ConfigError, match=message):
            call()


async def test_closing_ends_syncs_and_subscribers():
    before, source = asyncio.all_tasks(), Things()
    source.open.clear()
    async with Hub() as hub:
        hub.register(E, source)
        subscriber = hub.subscriber()
        await until(lambda: source.questions)
    assert asyncio.all_tasks() == before
    assert [news async for news in subscriber] == []
