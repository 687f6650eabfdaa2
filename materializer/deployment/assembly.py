"""Putting a handler together from its script in force and the definitions that its views run."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from materializer.deployment.machine import Deployment, Script, as_deployed
from materializer.deployment.stored import FileScripts, StoredDeployment, place_of
from materializer.errors import Position
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.dependencies import Resolve, tables_read
from materializer.store.scripts import parse_stored_view

NO_DEFINITIONS = Definitions({}, {})


class Version(NamedTuple):
    """One definition of a view. `inputs` are those that it brings along, since the script was written for another."""

    view: View
    fingerprint: str
    inputs: tuple[Input, ...] = ()


async def version_of(stored: StoredDeployment, script: Script, place: str, wanted: str, file: Definitions) -> Version:
    """The definition with the `wanted` fingerprint. It is the file's if that has it, so that problems point there."""
    own = file.views.get(stored.addresses[place].name)
    if own and fingerprint(own) != wanted:
        own = None
    is_listed = script.views.get(place) == wanted
    if own and is_listed:
        return Version(own, wanted)
    view, inputs = await parse_stored_view(stored.definition(wanted))
    return Version(own or view, wanted, () if is_listed else inputs)


def handler_with(script: Script, versions: Sequence[Version], file: Definitions, path: Resolve) -> Handler:
    """The handler that keeps these views. It loses the inputs that none of them reads, unless no listed one did."""
    own = file.handlers.get(script.handler)
    position = own.position if own else Position(f"<stored handler {script.handler}>", 1, 1)
    in_file = {item: item for item in own.inputs} if own else {}
    read = {table for each in versions for table in tables_read(each.view, path)}
    inputs = []
    for line, each in enumerate(script.inputs, 2):
        item = Input(
            each.table, each.feed, each.batch, position=Position(f"<stored handler {script.handler}>", line, 1)
        )
        if path(item.table) in read or (versions and not each.read_by):
            inputs.append(in_file.get(item, item))
    brought = (item for each in versions for item in each.inputs if path(item.table) in read)
    views = tuple(each.view.name for each in versions)
    all_inputs = with_inputs(inputs, brought, path)
    return Handler(script.handler, script.consumer, views, all_inputs, script.only_adds, position=position)


def as_shared(file: Definitions, state: Deployment, path: Resolve) -> Definitions:
    """The file as it would run: in a shared handler, on the consumer and the feeds that other files' views rely on."""
    handlers = dict(file.handlers)
    shared = [
        name for name, each in handlers.items() if name in state.scripts and (each.only_adds or state.is_shared(name))
    ]
    for name, script in FileScripts.of(file, path, shared).scripts.items():
        whole = as_deployed(state, script)
        deployed = {item.place: item for item in whole.inputs}
        inputs = []
        for item in handlers[name].inputs:
            each = deployed.get(path(item.table), item)
            # A history is known by its table's spelling. Otherwise the file's stays, since its settings go by that.
            table = each.table if each.batch else item.table
            inputs.append(attrs.evolve(item, table=table, feed=each.feed, batch=each.batch))
        handlers[name] = attrs.evolve(handlers[name], consumer=whole.consumer, inputs=tuple(inputs))
    return attrs.evolve(file, handlers=handlers) if shared else file


def with_inputs(inputs: Iterable[Input], more: Iterable[Input], path: Resolve) -> tuple[Input, ...]:
    """The inputs, and those of `more` whose tables have none yet."""
    found = list(inputs)
    for item in more:
        if all(path(each.table) != path(item.table) for each in found):
            found.append(item)
    return tuple(found)


def beside_file(handler: Handler, versions: Iterable[Version], file: Definitions, path: Resolve) -> Definitions:
    """The handler with its views, and the rest of the file for the checks that look beyond one handler."""
    views = {each.view.name: each.view for each in versions}
    taken = {place_of(view, path) for view in views.values()}
    others = {
        name: view for name, view in file.views.items() if name not in views and place_of(view, path) not in taken
    }
    handlers = {}
    for name, other in file.handlers.items():
        if left := tuple(view for view in other.views if view in others):
            handlers[name] = attrs.evolve(other, views=left)
    return Definitions({**others, **views}, {**handlers, handler.name: handler})
