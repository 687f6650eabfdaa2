"""`Standing`: how one view of a file stands to what is deployed, and whether the file is retired."""

import functools

import attrs

from materializer.config import Config
from materializer.database import BRIEFLY, retry
from materializer.definitions.lookup import handler_of
from materializer.deployment import machine
from materializer.deployment.machine import Proposer, ViewState
from materializer.deployment.stored import FileScripts, place_of
from materializer.deployment.table import Observed
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, Handler, View
from materializer.operations.rebuild import goes_on
from materializer.planning.findings import listed
from materializer.planning.outputs import settings_of
from materializer.planning.schema import Table
from materializer.rebuild.preparation import request_hash
from materializer.rebuild.state import Phase
from materializer.rebuild.table import RebuildRow, RebuildTable
from materializer.store.scripts import parse_stored_view
from materializer.store.store import Store
from materializer.store.views import ViewRow


@attrs.frozen(slots=False, kw_only=True)
class Standing:
    """A view as the file has it, with what the database says of it.

    Attributes:
        handler: Its handler in the file, and `lister` the script in force that lists it.
        earlier: The definition that its table was built from or made for, if that is known.
        rebuild: Its latest one.
        may_roll_back: Whether the file wins even against what came later.
    """

    view: View
    handler: Handler
    place: str
    state: ViewState
    lister: machine.Script | None
    row: ViewRow
    table: Table | None
    earlier: View | None
    rebuild: RebuildRow | None
    may_roll_back: bool

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.view)

    @property
    def is_built(self) -> bool:
        """Whether it runs by the file's definition."""
        return self.state.built == self.fingerprint

    @property
    def is_redefined(self) -> bool:
        return self.earlier is not None and fingerprint(self.earlier) != self.fingerprint

    @property
    def rebuilding(self) -> str | None:
        """The definition that a rebuild is building, unless that is being given up."""
        return self.rebuild.rebuild.spec.definition.fingerprint if self.rebuild and goes_on(self.rebuild) else None

    @property
    def is_being_rebuilt(self) -> bool:
        """Whether a rebuild to the file's definition is under way."""
        return self.rebuilding == self.fingerprint

    @property
    def cancels_its_rebuild(self) -> bool:
        """Whether the file is newer than a rebuild to another definition. One that says nothing new is not."""
        if self.rebuilding in (None, self.fingerprint):
            return False
        deployed = self.lister.views[self.place] if self.lister else None
        is_new = deployed != self.fingerprint and (self.is_redefined or deployed == self.rebuilding)
        return is_new or self.may_roll_back

    @property
    def keeps_its_rebuild(self) -> bool:
        return self.rebuilding is not None and not self.cancels_its_rebuild


async def read_standings(
    store: Store, file: Definitions, observed: Observed, *, allow_rollback: bool
) -> dict[str, Standing]:
    """By name, those of the views that are in a handler."""
    standings = {}
    for name in dict.fromkeys(name for handler in file.handlers.values() for name in handler.views):
        view = file.views[name]
        place = place_of(view, store.db.path)
        if error := observed.unreachable.get(place):
            raise error
        tables = await store.beside(view)
        observation = observed.observations[place]
        state = observed.state.view(place)
        earlier = None
        if known := state.built or state.proposed_by(Proposer.DEPLOY):
            is_same = known == fingerprint(view)
            earlier = view if is_same else (await parse_stored_view(observed.stored.definition(known)))[0]
        rebuilds = await retry(RebuildTable(tables).rows, BRIEFLY) if observation.rebuild else {}
        standings[name] = Standing(
            view=view,
            handler=handler_of(file, name),
            place=place,
            state=state,
            lister=observed.state.scripts.get(observed.state.lister(place) or ""),
            row=observation.row,
            table=await retry(functools.partial(tables.db.describe_table, name), BRIEFLY),
            earlier=earlier,
            rebuild=rebuilds.get(tables.db.path(name)),
            may_roll_back=allow_rollback,
        )
    return standings


def retired_definitions(observed: Observed, file: FileScripts) -> list[str]:
    """The reasons why deploying these views and handlers would be a rollback."""
    state = observed.state
    reasons = []
    for place in machine.retired_views(state, file.scripts.values()):
        name = file.addresses[place].name
        rebuild = observed.observations[place].rebuild if place in observed.observations else None
        if state.view(place).is_dropped:
            reasons.append(f"the view {name} has been dropped")
        elif rebuild and (rebuild.phase, rebuild.definition.fingerprint) == (Phase.CANCELLED, file.fingerprints[place]):
            reasons.append(f"the rebuild of {name} to this definition has been cancelled")
        elif state.view(place).intended == file.fingerprints[place]:
            reasons.append(f"a later deploy has changed the handler or the inputs of {name}")
        else:
            reasons.append(f"this definition of {name} has been replaced by another")
    handlers = machine.retired_handlers(state, file.scripts.values())
    return reasons + [f"a later deploy has changed the handler {name}" for name in handlers]


async def retired_key(store: Store, config: Config, standing: Standing) -> str | None:
    """The same for a configured key. The deployment knows no settings, so the view's rebuilds must tell."""
    name = standing.view.name
    settings = settings_of(standing.view, config.view)
    if standing.is_redefined or not standing.rebuild or not standing.table or settings.key in ((), standing.table.key):
        return None
    rebuild = standing.rebuild.rebuild
    if rebuild.spec.shape == request_hash(standing.view, settings):
        is_cancelled = rebuild.phase is Phase.CANCELLED
        return f"the rebuild of {name} to the key {listed(settings.key)} has been cancelled" if is_cancelled else None
    db = await store.databases.of(standing.view.destination)
    for old in (each for each in rebuild.olds if each.definition.fingerprint == standing.fingerprint):
        table = await retry(functools.partial(db.describe_table, old.name), BRIEFLY)
        if table and table.key == settings.key:
            return f"the key {listed(settings.key)} of {name} has been replaced by another"
    return None
