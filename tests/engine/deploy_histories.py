"""Random histories of deploys: edited files, old and new pods, and every way to deploy, all drawn from one seed."""

import contextlib
import contextvars
import inspect
import itertools
import random
import time

import attrs

from materializer import ConfigError
from tests.cluster.support import POLLING
from tests.world import open_world, script

SKEW = contextvars.ContextVar("skew", default=0)
"""The seconds by which the clock of the present task's host is off."""

_MOST_PODS = 3
_true_time = time.time


def skewed_time():
    """In the place of `time.time`. Only the engine sees the skew: gRPC compares deadlines with a clock of its own."""
    is_engine = inspect.currentframe().f_back.f_globals.get("__name__", "").startswith("materializer.")
    return _true_time() + (SKEW.get() if is_engine else 0)


@attrs.frozen
class Query:
    """A view's query. Each gives `id` and `v` of every row of `a`, so any wait can be checked by those two."""

    mark: int
    is_joined: bool = False
    is_retyped: bool = False

    def __str__(self):
        mark = self.mark if self.is_retyped else f"'{self.mark}'u"
        if self.is_joined:
            return f"SELECT a.id AS id, a.v AS v, {mark} AS mark, b.v AS n FROM a AS a LEFT JOIN b AS b ON b.id = a.x"
        return f"SELECT a.id AS id, a.v AS v, {mark} AS mark FROM a AS a"


@attrs.frozen
class File:
    """Definitions. `layout` changes whenever a view gets another handler, which older pods may not run."""

    queries: dict
    handlers: dict
    consumers: dict
    layout: int = 0

    def scripts(self):
        texts = []
        for name in dict.fromkeys(self.handlers.values()):
            views = {view: str(query) for view, query in self.queries.items() if self.handlers[view] == name}
            texts.append(script(handler=f"{name} CONSUMER {self.consumers[name]}", **views))
        return texts

    def __str__(self):
        return "".join(self.scripts())

    def without(self, view):
        queries = {name: each for name, each in self.queries.items() if name != view}
        return attrs.evolve(self, queries=queries, handlers={name: self.handlers[name] for name in queries})


@attrs.frozen
class Pod:
    file: File
    engine: object
    life: contextlib.AsyncExitStack


class Play:
    """One history. `files` are those deployed so far, and `steps` say what has happened, for a failure's report."""

    def __init__(self, world, seed, steps):
        self.world = world
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.is_cluster = self.random.random() < 0.25
        self.settings = POLLING if self.is_cluster else {}
        self.files = [File({"v0": Query(0)}, {"v0": "h0"}, {"h0": "c0"})]
        self.pods = []
        self.jobs = set()
        self.steps = steps

    @property
    def newest(self):
        return self.files[-1]

    def engine(self, file):
        return self.world.engine(str(file), self.settings)

    @contextlib.contextmanager
    def on_some_host(self):
        token = SKEW.set(self.random.choice((0, 0, 30, -30, 3600)))
        try:
            yield
        finally:
            SKEW.reset(token)

    async def play(self):
        self.steps.append("JOB mode" if self.is_cluster else "services")
        await self.world.sql(
            *(f"CREATE TABLE {t} (id Int32 NOT NULL, x Int32, v Int32, PRIMARY KEY (id))" for t in "ab")
        )
        await self.write(6)
        await self.engine(self.newest).apply(wait=False)
        await self.start(self.newest)
        await self.place_jobs()
        events = [self.deploy] * 4 + [
            self.start_any,
            self.start_any,
            self.stop_any,
            self.check_a_wait,
            self.check_a_wait,
        ]
        for _ in range(self.random.randint(4, 8)):
            await self.random.choice(events)()
            await self.write(self.random.randint(0, 3))
        await self.check_the_newest_runs()

    async def write(self, count):
        for _ in range(count):
            table, key = self.random.choice("aab"), self.random.randrange(5)
            values = f"{key}, {self.random.randrange(5)}, {next(self.numbers)}"
            upsert, delete = (
                f"UPSERT INTO {table} (id, x, v) VALUES ({values})",
                f"DELETE FROM {table} WHERE id = {key}",
            )
            await self.world.sql(self.random.choice((upsert, upsert, upsert, delete)))

    # Pods

    async def start(self, file, *, applies=False):
        if len(self.pods) == _MOST_PODS:
            await self.stop(self.pods[0])
        self.steps.append(f"start a pod with file {self.files.index(file)}{', which applies it' if applies else ''}")
        pod = Pod(file, self.engine(file), contextlib.AsyncExitStack())
        self.pods.append(pod)
        with self.on_some_host():
            if applies:
                await pod.engine.apply(wait=False)
            await pod.life.enter_async_context(
                pod.engine.running_cluster() if self.is_cluster else pod.engine.running()
            )
        return pod

    async def stop(self, pod):
        self.steps.append(f"stop a pod with file {self.files.index(pod.file)}")
        self.pods.remove(pod)
        await pod.life.aclose()

    async def start_any(self):
        await self.start(self.random.choice([self.newest, *self.files]), applies=self.random.random() < 0.7)

    async def stop_any(self):
        if self.pods:
            await self.stop(self.random.choice(self.pods))

    async def see_to_owners(self):
        """Makes sure that some pod can run the newest file's handlers. An old one will do if it has their names."""
        if self.is_cluster:  # A runner that lacks a job's handler only delays its start.
            for pod in [pod for pod in self.pods if pod.file.layout != self.newest.layout]:
                await self.stop(pod)
        if all(pod.file.layout != self.newest.layout for pod in self.pods):
            await self.start(self.newest)

    async def place_jobs(self):
        if not self.is_cluster:
            return
        wanted = set(self.newest.handlers.values())
        engine = self.engine(self.newest)
        if wanted != self.jobs:
            await self.see_to_owners()
        for name in sorted(wanted - self.jobs):
            await engine.start_job(name)
        for name in sorted(self.jobs - wanted):
            await engine.remove_job(name, wait=False)
        self.jobs = wanted

    # Deploys

    def edited(self, edit, view):
        file, number = self.newest, next(self.numbers)
        query = attrs.evolve(file.queries[view], mark=number)
        handler = file.handlers[view]
        match edit:
            case "mark":
                return attrs.evolve(file, queries={**file.queries, view: query})
            case "join":
                return attrs.evolve(file, queries={**file.queries, view: attrs.evolve(query, is_joined=True)})
            case "reshape":
                reshaped = attrs.evolve(query, is_joined=False, is_retyped=not query.is_retyped)
                return attrs.evolve(file, queries={**file.queries, view: reshaped})
            case "add":
                added = Query(number, is_joined=self.random.random() < 0.5)
                name = f"v{number}"
                return attrs.evolve(
                    file, queries={**file.queries, name: added}, handlers={**file.handlers, name: handler}
                )
            case "remove" | "drop":
                smaller = file.without(view)
                return smaller if handler in smaller.handlers.values() else attrs.evolve(smaller, layout=number)
            case "rename":
                handlers = {name: f"h{number}" if each == handler else each for name, each in file.handlers.items()}
                consumer = self.random.choice((file.consumers[handler], f"c{number}"))
                return File(file.queries, handlers, {**file.consumers, f"h{number}": consumer}, number)
            case "move":
                handlers = {**file.handlers, view: f"h{number}"}
                return File(file.queries, handlers, {**file.consumers, f"h{number}": f"c{number}"}, number)
        return attrs.evolve(self.random.choice(self.files), layout=number)

    async def deploy(self):
        ways = {
            "mark": ("apply", "detach", "setup", "rebuild", "file"),
            "reshape": ("apply", "detach", "rebuild"),
            "roll back": ("apply", "detach"),
            **dict.fromkeys(("join", "add", "rename", "move"), ("apply", "detach", "setup")),
        }
        if len(self.newest.queries) > 1:
            ways |= {"remove": ("apply", "detach", "setup", "prune"), "drop": ("drop",)}
        edit = self.random.choice(list(ways))
        view = self.random.choice(list(self.newest.queries))
        way = self.random.choice(ways[edit])
        if way not in ("apply", "detach"):
            await self.finish_rebuilds()
        file = self.edited(edit, view)
        # Taking a view out again may give an earlier script, and only the user knows that it is meant.
        earlier = {text for each in self.files for text in each.scripts()}
        goes_back = edit == "roll back" or not earlier.isdisjoint(set(file.scripts()) - set(self.newest.scripts()))
        goes_back |= str(file) in map(str, self.files)
        self.files.append(file)
        self.steps.append(f"file {len(self.files) - 1}: {edit} {view}, by {way}:\n{file}")
        with self.on_some_host():
            await self.deploy_by(way, view, goes_back)
        if self.is_cluster and set(file.handlers.values()) != self.jobs:
            await self.drop_left_overs()  # Their jobs are about to go.
        await self.place_jobs()

    async def deploy_by(self, way, view, goes_back):
        engine = self.engine(self.newest)
        match way:
            case "setup":
                await engine.setup()
            case "rebuild":
                await engine.rebuild(view)
            case "file":
                old = list(self.pods)
                await self.start(self.newest)
                for pod in (pod for pod in old if pod in self.pods):
                    await self.stop(pod)
                await self.world.assert_converges(self.pods[-1].engine, str(self.newest))
            case "drop":
                await self.world.engine().drop(view)
                await engine.apply(allow_rollback=goes_back)
            case _:
                await engine.apply(wait=way != "detach", prune=way == "prune", allow_rollback=goes_back)

    async def finish_rebuilds(self):
        engine = self.world.engine(None, self.settings)
        for name, view in (await engine.status()).views.items():
            if view.rebuild and view.rebuild.is_active:
                await engine.wait_for_rebuild(name)

    async def drop_left_overs(self):
        engine = self.engine(self.newest)
        await self.finish_rebuilds()
        if views := [each.view for each in (await engine.plan()).changes if each.action == "left over"]:
            await engine.drop(views)

    # Checks

    async def check_a_wait(self):
        await self.see_to_owners()
        pod = self.random.choice(self.pods)
        staying = [view for view in pod.file.queries if view in self.newest.queries]
        key = self.random.randrange(5)
        by_rows = self.random.random() < 0.5
        self.steps.append(f"a pod with file {self.files.index(pod.file)} waits{f' for row {key}' if by_rows else ''}")
        await self.world.sql(f"UPSERT INTO a (id, v) VALUES ({key}, {next(self.numbers)})")
        try:
            await (pod.engine.sync_rows("a", [key]) if by_rows else pod.engine.caught_up())
        except ConfigError as error:
            assert not staying and "Nobody keeps" in str(error)
        query = f"SELECT id, v FROM {{}}{f' WHERE id = {key}' if by_rows else ''} ORDER BY id"
        for view in staying:
            assert await self.world.sql(query.format(view)) == await self.world.sql(query.format("a")), (
                f"{view} is stale"
            )

    async def check_the_newest_runs(self):
        await self.see_to_owners()
        await self.finish_rebuilds()
        engine = self.engine(self.newest)
        await self.world.assert_converges(engine, str(self.newest))
        oldest = next(file for file in self.files if file.layout == self.newest.layout)
        for pod in list(self.pods):
            await self.stop(pod)
        await self.start(oldest, applies=True)
        await self.write(2)
        await self.world.assert_converges(engine, str(self.newest))
        assert {each.action for each in (await engine.plan()).changes} <= {"nothing", "left over"}


async def play_deploys(seed, steps):
    """Raises unless the newest deploy runs, each of its views equals its query, and no wait returns early."""
    async with open_world(seed=seed, partitions=1) as world:
        play = Play(world, seed, steps)
        try:
            await play.play()
        finally:
            for pod in play.pods:
                await pod.life.aclose()
