"""`Snapshot`: the deployment, its owners and one process's file at one time. It says where each view is. No I/O."""

import enum
import functools
from collections.abc import Collection, Iterable, Mapping

import attrs

from materializer.deployment import machine
from materializer.deployment.assembly import NO_DEFINITIONS
from materializer.deployment.stored import FileScripts, StoredDeployment, ViewAddress, place_of
from materializer.health import State
from materializer.language.syntax import Definitions
from materializer.planning.dependencies import Resolve, tables_read

_DEPLOY_IT = "deploy this file with `materializer apply`"
_FIRST_RELEASE = "its owner is of an older release, which runs its own file"


@attrs.frozen
class Owner:
    """A handler's owner, by its latest report. `blocked` says why, for each view that it cannot keep."""

    state: State
    follows_deployment: bool
    blocked: Mapping[str, str]


class Whereabouts(enum.Enum):
    """Whether anybody keeps a view."""

    KEPT = enum.auto()
    EXPECTED = enum.auto()
    """Its handler will, once that has an owner that runs."""
    BLOCKED = enum.auto()
    """Its handler will, once the view is mended."""
    UNKEPT = enum.auto()
    """It is in the file, and its handler's owner will not take it up."""
    GONE = enum.auto()
    """Nobody keeps it, and no wait needs it: a later deploy has removed it."""


@attrs.frozen
class Location:
    """Where a view is, with the handler that keeps it or should. `reason` says why it is not kept."""

    whereabouts: Whereabouts
    handler: str
    reason: str | None = None


@attrs.frozen(slots=False, kw_only=True)
class Snapshot:
    """One reading of what is deployed. Views go by their names, and only those of the `definitions` are in sight.

    Attributes:
        file: The process's own definitions, which may be none, and `scripts` the same in the machine's terms.
        owners: Those of the handlers that have one.
        last_run: The script that each handler last started with.
        definitions: The handlers in sight, each with the views that it keeps or would, as they run.
        jobs: The handlers that the process's cluster is to run.
    """

    stored: StoredDeployment
    path: Resolve
    file: Definitions
    scripts: FileScripts
    owners: Mapping[str, Owner]
    last_run: Mapping[str, Definitions]
    definitions: Definitions = NO_DEFINITIONS
    jobs: Collection[str] = ()

    @functools.cached_property
    def addresses(self) -> dict[str, ViewAddress]:
        """The views of the file's handlers, and all that the handlers in sight have kept and that are not dropped."""
        found = {
            address.name: address
            for place, address in self.stored.addresses.items()
            if self.stored.state.view(place).last_keeper in self.definitions.handlers
            and not self.stored.state.view(place).is_dropped
        }
        found |= {name: ViewAddress(name, view.destination) for name, view in self.definitions.views.items()}
        return found | {address.name: address for address in self.scripts.addresses.values()}

    @functools.cached_property
    def run_by_first_release(self) -> dict[str, str]:
        """By place, the handler of each view that an owner keeps whatever the deployment says."""
        return {
            place_of(view, self.path): name
            for name, owner in self.owners.items()
            if not owner.follows_deployment and name in self.last_run
            for view in self.last_run[name].views.values()
        }

    def state_of(self, view: str) -> machine.ViewState:
        return self.stored.state.view(self.place(view))

    def place(self, view: str) -> str:
        return place_of(self.addresses[view], self.path)

    def is_in_file(self, view: str) -> bool:
        return self.place(view) in self.scripts.addresses

    def is_foreign(self, view: str) -> bool:
        """Whether the process has a file, and that does not know of the view."""
        return bool(self.file.views) and not self.is_in_file(view)

    def is_anothers(self, view: str) -> bool:
        """Whether the view may be another service's: the file does not have it, and shares its handler."""
        return self.is_foreign(view) and self.stored.state.is_shared(self.state_of(view).last_keeper)

    def views_of(self, handlers: Iterable[str]) -> list[str]:
        """The views that the file gives these handlers, and those that they keep, readable here or not."""
        found: list[str] = []
        for name in handlers:
            for definitions in (self.file, self.definitions):
                found += definitions.handlers[name].views if name in definitions.handlers else ()
            found += [view for view in self.addresses if self.state_of(view).keeper == name]
        return list(dict.fromkeys(found))

    def is_left_over(self, view: str) -> bool:
        """Whether neither the file nor any script in force lists the view."""
        return not self.is_in_file(view) and self.stored.state.lister(self.place(view)) is None

    def locations_at(self, handler: str) -> dict[str, Location]:
        """The views that a handler keeps, should keep, or was the last to keep."""
        return {view: each for view, each in self._locations.items() if each.handler == handler}

    @functools.cached_property
    def _locations(self) -> dict[str, Location]:
        views = dict.fromkeys([*self.views_of(self.definitions.handlers), *self.addresses])
        return {view: self.locate(view) for view in views}

    def locate(self, view: str, tables: Collection[str] | None = None) -> Location:
        """Where a view is. It counts as kept only if the inputs that the file gives it are read, of `tables` or all."""
        own = self._script_listing(view)
        state = self.state_of(view)
        if keeper := self.run_by_first_release.get(self.place(view), state.keeper):
            return self._at_keeper(view, keeper, own, tables)
        if own is None:
            reason = f"it is left over from an earlier deploy: remove it with `materializer drop {view}`"
            return Location(Whereabouts.GONE, state.last_keeper or "", reason)
        if machine.stays_dropped(state, own.views[self.place(view)]):
            return Location(Whereabouts.GONE, own.handler, "it has been dropped: take it out of this file")
        if machine.is_retired(self.stored.state, own, self.place(view)):
            reason = "a later deploy has removed it: deploy the newer file, or go back with `apply --allow-rollback`"
            return Location(Whereabouts.GONE, own.handler, reason)
        if (owner := self.owners.get(own.handler)) and owner.state is State.RUNNING:
            why = _DEPLOY_IT if owner.follows_deployment else _FIRST_RELEASE
            whereabouts = Whereabouts.UNKEPT if self._is_relied_on(own, view) else Whereabouts.GONE
            return Location(whereabouts, own.handler, f"the handler {own.handler} runs without it: {why}")
        return self._expected(own.handler)

    def _script_listing(self, view: str) -> machine.Script | None:
        return next((each for each in self.scripts.scripts.values() if self.place(view) in each.views), None)

    def _is_relied_on(self, script: machine.Script, view: str) -> bool:
        """Whether waits must have all that the file says of a view. A runner's file may have been edited under it."""
        state, place = self.stored.state, self.place(view)
        return machine.is_live(state, script, place) if self.jobs else not machine.is_retired(state, script, place)

    def _runs(self, handler: str, view: str) -> bool:
        last = self.last_run.get(handler)
        return last is not None and view in last.views and place_of(last.views[view], self.path) == self.place(view)

    def _expected(self, handler: str) -> Location:
        owner = self.owners.get(handler)
        why = f"is {owner.state if owner.state is not State.RUNNING else State.STARTING}" if owner else "has no owner"
        return Location(Whereabouts.EXPECTED, handler, f"its handler {handler} {why}")

    def _at_keeper(
        self, view: str, keeper: str, own: machine.Script | None, tables: Collection[str] | None
    ) -> Location:
        owner = self.owners.get(keeper)
        if owner is None or owner.state is not State.RUNNING:
            return self._expected(keeper)
        if not self._runs(keeper, view):
            if view in owner.blocked:
                return Location(Whereabouts.BLOCKED, keeper, f"it is blocked by {owner.blocked[view]}")
            if owner.follows_deployment:
                return self._expected(keeper)
            return Location(Whereabouts.UNKEPT, keeper, f"the handler {keeper} runs without it: {_FIRST_RELEASE}")

        last = self.last_run[keeper]
        unread = tables_read(last.views[view], self.path) - {
            self.path(each.table) for each in last.handlers[keeper].inputs
        }
        if tables is not None:
            unread &= set(tables)
        in_force = self.stored.state.scripts.get(keeper)
        if owner.follows_deployment and in_force and self._inputs_among(in_force, unread):
            return self._expected(keeper)
        if own and self._is_relied_on(own, view) and (lacking := self._inputs_among(own, unread)):
            why = _DEPLOY_IT if owner.follows_deployment else _FIRST_RELEASE
            reason = f"the handler {keeper} runs without its INPUT {lacking[0]}, whose changes reach no view: {why}"
            return Location(Whereabouts.UNKEPT, keeper, reason)
        return Location(Whereabouts.KEPT, keeper)

    def _inputs_among(self, script: machine.Script, tables: Collection[str]) -> list[str]:
        return [item.table for item in script.inputs if self.path(item.table) in tables]
