"""`Course`: the views that one attempt at a wait goes by, and their handlers, as a snapshot has them. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from typing import Self

import attrs

from materializer.deployment.snapshot import Location, Snapshot, Whereabouts
from materializer.errors import ConfigError
from materializer.language.syntax import Input
from materializer.operations.wait_order import ViewOrder, check_input, inputs_to_wait_for, unread_table, views_reading
from materializer.planning.dependencies import tables_read
from materializer.planning.findings import suggestion


@attrs.frozen
class Course:
    """The `views` to wait for, with their locations, and the file's views that are `gone`."""

    snapshot: Snapshot
    views: Mapping[str, Location]
    gone: Mapping[str, Location]

    @classmethod
    def of(
        cls, snapshot: Snapshot, views: Iterable[str], tables: Collection[str] | None = None, *, are_named: bool = False
    ) -> Self:
        """The course for changes to these `tables`, or to any. It raises an error if no wait could end.

        A blocked view that the caller's file does not have is left out, unless the views `are_named` by the caller:
        it blocks only those who know of it.
        """
        locations = {view: snapshot.locate(view, tables) for view in sorted(views)}
        awaited: dict[str, Location] = {}
        gone: dict[str, Location] = {}
        for view, location in locations.items():
            is_unknown = not are_named and snapshot.is_foreign(view)
            if is_unknown and location.whereabouts not in (Whereabouts.KEPT, Whereabouts.EXPECTED):
                continue
            if location.whereabouts is Whereabouts.UNKEPT:
                raise _nobody_keeps(view, location)
            (gone if location.whereabouts is Whereabouts.GONE else awaited)[view] = location
        # A table that is still there would be read as if it had caught up. One that was dropped is missed at once.
        if not awaited and (stale := [view for view in gone if not snapshot.state_of(view).is_dropped]):
            raise _nobody_keeps(stale[0], gone[stale[0]])
        return cls(snapshot, awaited, gone)

    def by_handler(self, views: Collection[str]) -> dict[str, tuple[str, ...]]:
        """Those of these views that are on the course, by their handlers."""
        found: dict[str, tuple[str, ...]] = {}
        for view, location in self.views.items():
            if view in views:
                found[location.handler] = (*found.get(location.handler, ()), view)
        return found

    def inputs(self, views: Collection[str], dictionary_consumer: str) -> set[tuple[Input, str]]:
        """The feeds that these views read, with their consumers. A handler that is about to lose one is left out."""
        found: set[tuple[Input, str]] = set()
        for name, kept in self.by_handler(views).items():
            run = self.snapshot.last_run[name]
            for view in kept:
                found |= inputs_to_wait_for(
                    run.handlers[name], run.views[view], self.snapshot.path, dictionary_consumer
                )
        return found

    def check_input(self, table: str, views: Collection[str]) -> None:
        """Raises an error unless the handlers of these views, which read the table, see its changes."""
        for name, kept in self.by_handler(views).items():
            check_input(self.snapshot.last_run[name].handlers[name], table, kept, self.snapshot.path)

    def not_kept(self) -> list[str]:
        return [view for view, location in self.views.items() if location.whereabouts is not Whereabouts.KEPT]

    def covers(self, later: "Course") -> bool:
        """Whether a wait that has settled by this course has done all that a later one asks for."""
        routes = self.routes()
        return all(route is not None and routes.get(view) == route for view, route in later.routes().items())

    def routes(self) -> dict[str, object]:
        """For each view: its handler, and the tables and feeds that it read when that last started.

        It does not matter to a wait who the owner is.
        """
        path = self.snapshot.path
        routes: dict[str, object] = {}
        for view, location in self.views.items():
            run = self.snapshot.last_run.get(location.handler)
            routes[view] = None
            if run and view in run.views:
                inputs = self.inputs([view], dictionary_consumer="")
                routes[view] = (location.handler, tables_read(run.views[view], path), inputs)
        return routes


def views_for_rows(
    snapshot: Snapshot, order: ViewOrder, table: str, wanted: Collection[str] | None
) -> tuple[set[str], set[str]]:
    """The views that a wait for some rows of a table covers, and those of them that run and depend on the table."""
    direct = views_reading(snapshot.definitions, table, snapshot.path)
    in_file = views_reading(snapshot.file, table, snapshot.path)
    if not direct and not in_file:
        raise unread_table(snapshot.definitions, table)
    affected = order.with_downstream(direct)
    # One that runs by another definition, which does not read the table, has nothing to catch up with.
    not_running = in_file.difference(snapshot.definitions.views)
    if wanted is None:
        # Other services' views count only as sources of this one's, or if the caller can mean no others.
        affected &= order.with_upstream({view for view in affected if not snapshot.is_anothers(view)} or affected)
        return affected | not_running, affected
    for view in wanted:
        if view not in snapshot.addresses:
            raise ConfigError(f"There is no view {view}.{suggestion(view, snapshot.addresses)}")
    needed = order.with_upstream(wanted)
    affected &= needed
    running = snapshot.definitions.views
    read = {path for view in needed & running.keys() for path in tables_read(running[view], snapshot.path)}
    unkept_sources = {view for view in not_running if snapshot.path(view) in read}
    # Of a named view that does not run, nobody knows what it would read.
    return affected | unkept_sources | set(wanted).difference(running), affected


def _nobody_keeps(view: str, location: Location) -> ConfigError:
    return ConfigError(f"Nobody keeps the view {view}, so it cannot be waited for: {location.reason}")
