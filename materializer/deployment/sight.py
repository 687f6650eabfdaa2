"""The handlers and views that one process has in sight, as one set of definitions."""

import contextlib
from collections.abc import Collection

import attrs

from materializer.deployment import machine
from materializer.deployment.assembly import Version, handler_with, version_of, with_inputs
from materializer.deployment.snapshot import Snapshot
from materializer.deployment.stored import FileScripts, StoredDeployment, place_of
from materializer.errors import DefinitionError
from materializer.language import fingerprint
from materializer.language.syntax import Definitions


def handlers_with_views(stored: StoredDeployment) -> set[str]:
    """The handlers that keep a view, or were the last to keep one that has not been dropped."""
    return {view.last_keeper for view in stored.state.views.values() if view.last_keeper and not view.is_dropped}


def handlers_in_sight(stored: StoredDeployment, file: FileScripts, jobs: Collection[str]) -> list[str]:
    """The file's handlers, those that keep its views now, and a cluster's."""
    state = stored.state
    keepers = filter(None, (state.view(place).keeper for place in file.addresses))
    return list(dict.fromkeys([*file.scripts, *keepers, *(name for name in jobs if name in state.scripts)]))


async def definitions_in_sight(snapshot: Snapshot, handlers: Collection[str]) -> Definitions:
    """These handlers with the views that they keep, and with the file's views that have never been kept."""
    file = snapshot.file
    stored = snapshot.stored.after(
        lambda old: machine.introduced(old, snapshot.scripts.scripts.values()), snapshot.scripts
    )
    handled = {name for handler in file.handlers.values() for name in handler.views}
    views = {name: view for name, view in file.views.items() if name not in handled}
    found = {}
    for name in handlers:
        script = stored.state.scripts.get(name) or snapshot.scripts.scripts[name]
        run = snapshot.last_run.get(name) if name in snapshot.owners else None
        versions = await _versions(snapshot, stored, script, run)
        handler = handler_with(script, versions, file, snapshot.path)
        if run:
            inputs = with_inputs(run.handlers[name].inputs, handler.inputs, snapshot.path)
            handler = attrs.evolve(handler, consumer=run.handlers[name].consumer, inputs=inputs)
        found[name] = handler
        views |= {each.view.name: each.view for each in versions}
    return Definitions(views, found)


async def _versions(
    snapshot: Snapshot, stored: StoredDeployment, script: machine.Script, run: Definitions | None
) -> list[Version]:
    """The definitions of a handler's views: as its owner runs them, or else as they were built."""
    name = script.handler
    running = {place_of(view, snapshot.path): view for view in run.views.values()} if run else {}
    taken = snapshot.run_by_first_release
    places = dict.fromkeys([*stored.state.kept_by(name), *(place for place in running if place in taken)])
    versions = []
    for place in (place for place in places if taken.get(place, name) == name):
        if view := running.get(place):
            versions.append(Version(view, fingerprint(view)))
        elif ranked := machine.candidates(stored.state.view(place), own=None, pinned=True):
            with contextlib.suppress(DefinitionError):  # Its owner says that the view is blocked.
                versions.append(await version_of(stored, script, place, ranked[0], snapshot.file))
    return versions
