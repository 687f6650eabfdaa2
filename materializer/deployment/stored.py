"""`StoredDeployment`: the machine's state with the texts that go with it, and how files are turned into its terms."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Self

import attrs

from materializer.deployment import machine
from materializer.deployment.machine import Deployment, Script, ScriptInput
from materializer.language import fingerprint
from materializer.language.fingerprints import text_fingerprint
from materializer.language.syntax import Definitions, Handler, View
from materializer.planning.dependencies import Resolve, tables_read
from materializer.store.scripts import StoredDefinition, stored_form


@attrs.frozen
class ViewAddress:
    """Where a view's table is, as its definition spells that."""

    name: str
    destination: str | None


def place_of(view: View | ViewAddress, path: Resolve) -> str:
    """The name by which the deployment knows a view. In another destination it is another view."""
    return f"{view.name} in {view.destination.strip().lower()}" if view.destination else path(view.name)


def _script_of(definitions: Definitions, handler: Handler, path: Resolve) -> Script:
    views = {place_of(view, path): view for view in map(definitions.views.__getitem__, handler.views)}
    fingerprints = {place: fingerprint(view) for place, view in views.items()}
    read = {place: tables_read(view, path) for place, view in views.items()}
    inputs = tuple(
        ScriptInput(item.table, item.feed, item.batch, tuple(sorted(p for p in read if table in read[p])), table)
        for item in handler.inputs
        for table in [path(item.table)]
    )
    reading = sorted((item.table, item.feed, item.batch, item.read_by) for item in inputs)
    texts = sorted((place, text_fingerprint(view)) for place, view in views.items())
    outline = [handler.name, handler.consumer, reading, texts]
    return Script(
        handler=handler.name,
        id=None if handler.only_adds else hashlib.sha256(json.dumps(outline).encode()).hexdigest()[:20],
        consumer=handler.consumer,
        inputs=inputs,
        views=fingerprints,
        companions=tuple(
            name for name, each in definitions.handlers.items() if each is not handler and not each.only_adds
        ),
        only_adds=handler.only_adds,
        names={place: view.name for place, view in views.items()},
    )


@attrs.frozen(slots=False)
class FileScripts:
    """Some handlers of a file, in the machine's terms.

    `scripts` are by handler, `addresses` by place, and `texts` by fingerprint.
    """

    scripts: dict[str, Script]
    addresses: dict[str, ViewAddress]
    texts: dict[str, str]

    @classmethod
    def of(cls, definitions: Definitions, path: Resolve, handlers: Iterable[str] | None = None) -> Self:
        """For these handlers, as far as the file has them, or for all."""
        names = definitions.handlers if handlers is None else handlers
        file = cls({}, {}, {})
        for handler in (definitions.handlers[name] for name in names if name in definitions.handlers):
            file.scripts[handler.name] = _script_of(definitions, handler, path)
            for view in map(definitions.views.__getitem__, handler.views):
                file.addresses[place_of(view, path)] = ViewAddress(view.name, view.destination)
                stored = stored_form(view, handler, path)
                file.texts[stored.fingerprint] = stored.text
        return file

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """Each view's, by its place."""
        return {place: each for script in self.scripts.values() for place, each in script.views.items()}


@attrs.frozen
class StoredDeployment:
    """The deployment as the table `meta` holds it.

    Attributes:
        addresses: Each view's, by its place.
        texts: By fingerprint, each definition that is built or proposed, with the inputs that it reads.
        revisions: For each handler, a number that changes whenever its owner must start again.
    """

    state: Deployment = attrs.field(factory=Deployment)
    addresses: dict[str, ViewAddress] = attrs.field(factory=dict)
    texts: dict[str, str] = attrs.field(factory=dict)
    revisions: dict[str, int] = attrs.field(factory=dict)

    def definition(self, fingerprint: str) -> StoredDefinition:
        return StoredDefinition(self.texts[fingerprint], fingerprint)

    def with_state(self, state: Deployment, texts: Mapping[str, str], addresses: Mapping[str, ViewAddress]) -> Self:
        """With another state, whose new definitions are among `texts`."""
        known = {**self.texts, **texts}
        return attrs.evolve(
            self,
            state=state,
            addresses={place: self.addresses.get(place) or addresses[place] for place in state.views},
            texts={each: known[each] for view in state.views.values() for each in view.live},
        )

    def after(self, event: Callable[[Deployment], Deployment], file: FileScripts) -> Self:
        """After an event that may bring definitions from a file. The handlers whose work changes get a revision."""
        state = event(self.state)
        # The text of a built definition is its record's, which names the feeds that are really read.
        built = {view.built for view in state.views.values()} & self.texts.keys()
        new = self.with_state(
            state, {each: text for each, text in file.texts.items() if each not in built}, file.addresses
        )
        handlers = state.scripts if state != self.state else ()
        changed = [name for name in handlers if _orders(self.state, name) != _orders(state, name)]
        revisions = {**self.revisions, **{name: self.revisions.get(name, 0) + 1 for name in changed}}
        return attrs.evolve(new, revisions=revisions)


def _orders(state: Deployment, handler: str) -> object:
    """All that a running owner must follow."""
    script = state.scripts.get(handler)
    views = {place: machine.candidates(state.view(place), own=None)[:1] for place in state.kept_by(handler)}
    if script is None:
        return None
    # An owner takes a view that moves here at its next start. If it is another service's, no roll of pods brings one.
    coming = script.views.keys() - views.keys() if script.only_adds else set()
    return script.consumer, {(item.table, item.feed, item.batch) for item in script.inputs}, views, coming
