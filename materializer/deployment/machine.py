"""The deployment as a state machine. It is pure and has no clock: the order of events is that of their transactions.

A view has a *built* definition, and a queue of *proposed* ones. A handler has a *script* in force: its consumer, its
inputs, and the views that it lists. The scripts of services' files wait as *offers*.

There is one rule. **Whatever stops being built, in force, proposed or offered is retired, and no file brings it back.**
So old and new processes never flip anything back and forth. Only a deploy undoes it.

    file_seen       A service has started. What is new in its file goes to the end of the queues.
    scripts_seen    The same for a file that a rebuild is started from, which proposes only that one definition.
    owner_started   It has become a handler's owner. Its own offer comes into force, and it takes the listed views.
    deployed        `setup` or `apply`. The scripts come into force, and any owner adopts the definitions.
    dropped         `drop`.
    observed        What a view's own rows say: an owner has adopted a definition, or a rebuild has begun or ended.
    introduced      A command runs a handler. It brings only views that have never been kept.
    imported        A handler that the first release has run.

An owner runs the first of a view's `candidates` that fits the database. It stores that in the view's record, behind
its fence and perhaps in another database, so an adoption is observed, and is no event of its own. Every event is
preceded by an observation of its views, which keeps the order. It also lets the first release take part.

A view has one *keeper* at a time. When another handler's script comes to list it, the keeper goes on until that handler
has an owner, so that a rolling deploy leaves no gap. A view that no script lists is *left over*: `apply` has it kept
until it is dropped, while `setup` and files let go of it.

A script that *only adds* is one of several that make up its handler, so it is merged into the one in force. The rule
then goes for each of its *entries*: one view, with its definition and the way that its file has it read. Such a handler
has no left-over views, since any of them may be another service's. Once it only adds, so does every script for it.

Views are known here by their places, and definitions by their fingerprints. The texts are kept beside the state.
A script is known by its views' texts alone, so that a source's new column does not make an old file look new.
"""

import enum
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import attrs

from materializer.language.fingerprints import split_fingerprint

_RETIRED_KEPT = 200
"""For each view, and for each handler. A file that is older than so many deploys passes for a new one."""


class Proposer(enum.StrEnum):
    """What has proposed a definition."""

    FILE = "file"
    DEPLOY = "deploy"
    REBUILD = "rebuild"


@attrs.frozen
class Proposal:
    """A definition in a view's queue."""

    fingerprint: str
    source: Proposer


@attrs.frozen
class ViewState:
    """One view's part of the deployment.

    Attributes:
        queue: The proposals, oldest first.
        keeper: The handler that keeps it, if one does. `last_keeper` stays when that lets go.
        failed: The definition of its latest rebuild, if that has failed. It is retired, but `apply` tries again.
        seen_rebuild: The identifier of the last rebuild that was observed.
        seen_request: The same for a `setup` of the first release.
    """

    built: str | None = None
    queue: tuple[Proposal, ...] = ()
    retired: tuple[str, ...] = ()
    keeper: str | None = None
    last_keeper: str | None = None
    is_dropped: bool = False
    failed: str | None = None
    seen_rebuild: str | None = None
    seen_request: str | None = None

    @property
    def live(self) -> list[str]:
        """The built definition and the proposed ones."""
        return [*filter(None, [self.built]), *(each.fingerprint for each in self.queue)]

    @property
    def intended(self) -> str | None:
        """The definition that it is to end with, unless a file brings another."""
        return next((each.fingerprint for each in reversed(self.queue) if each.source is not Proposer.FILE), self.built)

    def proposed_by(self, source: Proposer) -> str | None:
        return next((each.fingerprint for each in self.queue if each.source is source), None)


@attrs.frozen
class ScriptInput:
    """A script's input, with the listed views that read its table. `path` is the table's, however that is spelt."""

    table: str
    feed: str
    batch: bool
    read_by: tuple[str, ...]
    path: str = attrs.field(default="", eq=False)

    @property
    def place(self) -> str:
        return self.path or self.table


@attrs.frozen
class Script:
    """One handler as a file has it.

    Attributes:
        id: A hash of the consumer, the inputs and the views. It is None once a view has been taken out, and
            in a script that only adds.
        views: The fingerprint of each listed view.
        companions: The other handlers of its file, and one that has taken its last view.
        heir: A handler that has taken its consumer over, as in a rename, and so must take all its views.
        names: The name of each listed view, by its place.
        entries: If it is merged from several, the entry that each view came with.
    """

    handler: str
    id: str | None
    consumer: str
    inputs: tuple[ScriptInput, ...]
    views: dict[str, str]
    companions: tuple[str, ...] = attrs.field(default=(), eq=False)
    heir: str | None = None
    only_adds: bool = False
    names: dict[str, str] = attrs.field(factory=dict, eq=False)
    entries: dict[str, str] = attrs.field(factory=dict)

    @property
    def id_in_file(self) -> str | None:
        """The identifier with the companions, which tells an older file from one that only adds a handler to it."""
        return self.id and f"{self.id}/{hashlib.sha256(repr(sorted(self.companions)).encode()).hexdigest()[:8]}"

    @property
    def ids(self) -> list[str]:
        """All that is retired with it."""
        if self.only_adds:
            return [self.entry(place) for place in self.views]
        return list(filter(None, [self.id, self.id_in_file]))

    def entry(self, place: str) -> str:
        """The identifier of one view's part in the script."""
        if place in self.entries:
            return self.entries[place]
        inputs = sorted((item.place, item.feed, item.batch) for item in self.inputs if place in item.read_by)
        outline = [self.handler, self.consumer, inputs, place, split_fingerprint(self.views[place])[0]]
        return hashlib.sha256(json.dumps(outline).encode()).hexdigest()[:20]

    def reads(self, table_path: str, feed: str) -> bool:
        return any((item.place, item.feed) == (table_path, feed) for item in self.inputs)

    def displaces(self, other: "Script") -> list[str]:
        """The other's views whose names this one gives to tables elsewhere. No handler can keep both."""
        names = set(self.names.values()) if other.handler == self.handler else ()
        return [place for place, name in other.names.items() if name in names and place not in self.views]

    def contradicts(self, other: "Script") -> bool:
        if other.handler == self.handler and not (self.only_adds or other.only_adds):
            return True
        return not other.views.keys().isdisjoint(self.views) or bool(self.displaces(other))

    def by_entry(self) -> list["Script"]:
        """For each view, a script that adds just that."""
        adding = attrs.evolve(self, id=None, only_adds=True)
        return [adding.without(self.views.keys() - {place}) for place in self.views]

    def without(self, places: Collection[str]) -> "Script":
        """The script without these views, and without the inputs that only they read."""
        if not any(place in self.views for place in places):
            return self
        inputs = []
        for item in self.inputs:
            readers = tuple(place for place in item.read_by if place not in places)
            if readers or not item.read_by:
                inputs.append(attrs.evolve(item, read_by=readers))
        views, names, entries = (
            {place: each for place, each in by_place.items() if place not in places}
            for by_place in (self.views, self.names, self.entries)
        )
        return attrs.evolve(self, id=None, inputs=tuple(inputs), views=views, names=names, entries=entries)

    def merged_with(self, added: "Script") -> "Script":
        """With the views that a script adds or redefines.

        A handler has one consumer, and reads a table once. So these stay as they are while other views rely on them.
        """
        rest = self.without(added.displaces(self))
        others = rest.without(added.views)
        inputs = {item.place: item for item in others.inputs if item.read_by}
        for item in (each for each in added.inputs if each.read_by):
            shared = inputs.get(item.place, item)
            inputs[item.place] = attrs.evolve(shared, read_by=tuple(sorted({*shared.read_by, *item.read_by})))
        return Script(
            handler=self.handler,
            id=None,
            consumer=self.consumer if others.views else added.consumer,
            inputs=tuple(inputs[place] for place in sorted(inputs)),
            views=rest.views | added.views,
            only_adds=True,
            names=rest.names | added.names,
            entries={place: script.entry(place) for script in (rest, added) for place in script.views},
        )


@attrs.frozen
class Deployment:
    """The whole state. `scripts` are those in force, by handler, and `offers` are oldest first."""

    views: dict[str, ViewState] = attrs.field(factory=dict)
    scripts: dict[str, Script] = attrs.field(factory=dict)
    offers: tuple[Script, ...] = ()
    retired_scripts: tuple[str, ...] = ()

    @property
    def live_scripts(self) -> list[str]:
        return [each for script in (*self.scripts.values(), *self.offers) for each in script.ids]

    def is_shared(self, handler: str | None) -> bool:
        """Whether files only add views to the handler."""
        return handler in self.scripts and self.scripts[handler].only_adds

    def only_adds(self, script: Script) -> bool:
        return script.only_adds or self.is_shared(script.handler)

    def view(self, place: str) -> ViewState:
        return self.views.get(place) or ViewState()

    def lister(self, place: str) -> str | None:
        """The handler whose script in force lists the view."""
        return next((name for name, script in self.scripts.items() if place in script.views), None)

    def kept_by(self, handler: str) -> list[str]:
        """The handler's views: in its script's order, and then those that are left over or moving away."""
        listed = self.scripts[handler].views if handler in self.scripts else {}
        kept = {place: None for place, view in self.views.items() if view.keeper == handler}
        return [place for place in {**listed, **kept} if place in kept]


@attrs.frozen(kw_only=True)
class Deploy:
    """One call of `setup` or `apply`.

    Attributes:
        is_apply: Whether left-over views stay kept, and a repeated deploy leaves later files' proposals alone.
        revives: Whether a dropped view comes back with a retired definition.
        rebuilt: The views whose definitions a rebuild proposes, since they must not be adopted in place.
        displaced: The views whose names the file gives to tables elsewhere. No handler can keep both.
        unattended: The handlers that have no owner. A view that moves does not stay with one of them.
    """

    scripts: Sequence[Script]
    is_apply: bool = False
    revives: bool = False
    rebuilt: Collection[str] = ()
    displaced: Collection[str] = ()
    unattended: Collection[str] = ()


class RebuildOutcome(enum.Enum):
    """How far a rebuild has got."""

    ACTIVE = enum.auto()
    SWAPPED = enum.auto()
    FAILED = enum.auto()
    CANCELLED = enum.auto()


@attrs.frozen
class RebuildFact:
    """A view's latest rebuild."""

    id: str
    fingerprint: str
    outcome: RebuildOutcome


@attrs.frozen
class RequestFact:
    """A definition that the first release's `setup` has asked for."""

    id: str
    fingerprint: str


@attrs.frozen
class Facts:
    """What a view's own rows say. `retired` are the definitions that they know to have given way."""

    built: str | None = None
    retired: tuple[str, ...] = ()
    request: RequestFact | None = None
    rebuild: RebuildFact | None = None


# The rule


def _retired(
    retired: Iterable[str], before: Iterable[str], after: Iterable[str], most: int = _RETIRED_KEPT
) -> tuple[str, ...]:
    live = set(after)
    return tuple(each for each in dict.fromkeys([*retired, *before]) if each not in live)[-most:]


def _view_with(view: ViewState, built: str | None, queue: Iterable[Proposal]) -> ViewState:
    new = attrs.evolve(view, built=built, queue=tuple(queue))
    return attrs.evolve(new, retired=_retired(view.retired, view.live, new.live))


def _with_scripts(old: Deployment, scripts: Mapping[str, Script], offers: Iterable[Script]) -> Deployment:
    new = attrs.evolve(old, scripts=dict(scripts), offers=tuple(offers))
    most = _RETIRED_KEPT * max(2, len(new.live_scripts))
    return attrs.evolve(new, retired_scripts=_retired(old.retired_scripts, old.live_scripts, new.live_scripts, most))


# One view's definitions


def candidates(view: ViewState, own: str | None, *, pinned: bool = False) -> list[str]:
    """The definitions that an owner may run, best first. `own` is its file's. A rebuild pins the built one."""
    newest_first = view.queue[::-1]
    ranked = [each.fingerprint for each in newest_first if each.source is Proposer.DEPLOY or each.fingerprint == own]
    if view.built is None:
        return list(dict.fromkeys([*ranked, *(each.fingerprint for each in newest_first)]))
    if pinned or view.proposed_by(Proposer.REBUILD):
        return [view.built]
    return list(dict.fromkeys([*ranked, view.built]))


def _proposed_by_file(view: ViewState, fingerprint: str) -> ViewState:
    if fingerprint in view.live or fingerprint in view.retired:
        return view
    return _view_with(view, view.built, [*view.queue, Proposal(fingerprint, Proposer.FILE)])


def _proposed_by_deploy(view: ViewState, fingerprint: str) -> ViewState:
    """Going back to the built definition is a proposal too, since an owner may just be adopting the withdrawn one."""
    if fingerprint == view.built and view.proposed_by(Proposer.DEPLOY) in (None, fingerprint):
        return view
    rebuilds = [each for each in view.queue if each.source is Proposer.REBUILD]
    return _view_with(view, view.built, [*rebuilds, Proposal(fingerprint, Proposer.DEPLOY)])


def _promoted(view: ViewState, at: int) -> ViewState:
    """With a proposal built. Those before it have lost, but for a rebuild that goes on."""
    winner = view.queue[at]
    # A deploy of the built definition only withdraws other deploys. It does not undo a rebuild.
    settled = (winner.fingerprint, view.built if winner.source is Proposer.REBUILD else None)
    left = [each for number, each in enumerate(view.queue) if number > at or each.source is Proposer.REBUILD]
    return _view_with(view, winner.fingerprint, [each for each in left if each.fingerprint not in settled])


def _with_built(view: ViewState, built: str | None) -> ViewState:
    if built is None or built == view.built:
        return view
    if places := [at for at, each in enumerate(view.queue) if each.fingerprint == built]:
        return _promoted(view, places[-1])
    if view.built and view.built.startswith(f"{built}+"):
        return view  # The first release knows no options, and has dropped them from the record.
    if built in view.retired:
        return _view_with(view, built, view.queue)  # Its owner chose it just before it was withdrawn.
    return _view_with(view, built, [each for each in view.queue if each.fingerprint != view.built])


def _rebuild_ended(view: ViewState, *, swapped: bool) -> ViewState:
    if (fingerprint := view.proposed_by(Proposer.REBUILD)) is None:
        return view
    proposal = Proposal(fingerprint, Proposer.REBUILD)
    if fingerprint == view.built:
        return _view_with(view, view.built, [each for each in view.queue if each != proposal])
    if swapped:
        return _promoted(view, view.queue.index(proposal))
    return _view_with(view, view.built, [each for each in view.queue if each.fingerprint != fingerprint])


def _with_rebuild(view: ViewState, rebuild: RebuildFact | None) -> ViewState:
    if rebuild is None or rebuild.id != view.seen_rebuild:
        view = _rebuild_ended(view, swapped=False)
    if rebuild is None:
        return attrs.evolve(view, failed=None)
    if rebuild.id != view.seen_rebuild:
        view = _view_with(view, view.built, [*view.queue, Proposal(rebuild.fingerprint, Proposer.REBUILD)])
    if rebuild.outcome is not RebuildOutcome.ACTIVE:
        view = _rebuild_ended(view, swapped=rebuild.outcome is RebuildOutcome.SWAPPED)
    failed = rebuild.fingerprint if rebuild.outcome is RebuildOutcome.FAILED else None
    return attrs.evolve(view, seen_rebuild=rebuild.id, failed=failed)


# Which handler keeps which view


def _with_views(old: Deployment, views: Mapping[str, ViewState]) -> Deployment:
    return attrs.evolve(old, views={**old.views, **views})


def _with_keeper(old: Deployment, places: Iterable[str], keeper: str | None) -> Deployment:
    views = {place: old.view(place) for place in places}
    return _with_views(
        old,
        {
            place: attrs.evolve(view, keeper=keeper, last_keeper=keeper or view.last_keeper, is_dropped=False)
            for place, view in views.items()
        },
    )


def stays_dropped(view: ViewState, fingerprint: str) -> bool:
    """Whether the view was dropped, and this definition does not bring it back."""
    return view.is_dropped and fingerprint in view.retired


def _without_dropped(old: Deployment, script: Script) -> Script:
    gone = [place for place, fingerprint in script.views.items() if stays_dropped(old.view(place), fingerprint)]
    return attrs.evolve(script.without(gone), id=script.id)


def _without_retired(old: Deployment, script: Script) -> Script:
    """What a service's file may still add: neither a retired entry, nor one with a retired definition."""
    retired = (place for place, each in script.views.items() if each in old.view(place).retired)
    return script.without({*retired, *(place for place in script.views if is_retired(old, script, place))})


def _after_losing(donor: Script, taker: Script, *, may_inherit: bool) -> Script:
    """A script in force, once another handler's has come to list some of its views."""
    left = donor.without(taker.views)
    if not left.views:
        left = attrs.evolve(left, companions=tuple(dict.fromkeys([*donor.companions, taker.handler])))
    # The views that are left with a shared handler may be another service's, so nobody inherits those.
    competes = not left.views or (
        not donor.only_adds and any(taker.reads(each.place, each.feed) for each in left.inputs)
    )
    if may_inherit and competes and donor.consumer == taker.consumer and donor.handler not in taker.companions:
        return attrs.evolve(left.without(left.views), heir=taker.handler)
    return left


def _in_force(old: Deployment, script: Script, later: Sequence[Script], *, may_inherit: bool = True) -> Deployment:
    """With the script in force. The offers that it contradicts have lost, unless they came `later`."""
    whole = as_deployed(old, script)
    taker = attrs.evolve(script, consumer=whole.consumer, only_adds=whole.only_adds)
    scripts = {
        name: _after_losing(each, taker, may_inherit=may_inherit) if taker.contradicts(each) else each
        for name, each in old.scripts.items()
    }
    waiting = (each for each in old.offers if each.ids[0] not in whole.ids)
    offers = [each for each in waiting if each in later or not taker.contradicts(each)]
    return _with_scripts(old, {**scripts, script.handler: whole}, offers)


def _shared(old: Deployment, handler: str) -> Deployment:
    """With a handler to which files only add. What whole scripts have listed or offered for it stays, as entries."""
    if old.is_shared(handler):
        return old
    now = old.scripts.get(handler) or Script(handler, None, "", (), {})
    scripts = {**old.scripts, handler: now.merged_with(now)}
    offers = {
        part.ids[0]: part
        for each in old.offers
        for part in (each.by_entry() if each.handler == handler else [each])
        if part.ids[0] not in scripts[handler].ids
    }
    return _with_scripts(old, scripts, offers.values())


def _added(old: Deployment, script: Script, *, in_turn: bool) -> Deployment:
    """With the script merged into the one in force. Offers lose only to the entries that are new.

    If those come `in_turn`, as offers themselves, then the later offers stay.
    """
    old = _shared(old, script.handler)
    now = old.scripts[script.handler]
    turns = {each.ids[0]: at for at, each in enumerate(old.offers) if in_turn}
    news = [(turns.get(each.ids[0], len(old.offers)), each) for each in script.by_entry() if each.ids[0] not in now.ids]
    later = [
        offer
        for at, offer in enumerate(old.offers)
        if not any(at < turn and each.contradicts(offer) for turn, each in news)
    ]
    return _with_keeper(_in_force(old, script, later), script.displaces(now), None)


def _succeeded_by(old: Deployment, handler: str) -> list[str]:
    """The views of the handlers whose consumer this one has taken over."""
    return [place for name, script in old.scripts.items() if script.heir == handler for place in old.kept_by(name)]


def _letting_go(old: Deployment, handler: str) -> Deployment:
    """Without the handler's left-over views. One that an offer lists may be on its way to another handler."""
    wanted = {place for script in (*old.scripts.values(), *old.offers) for place in script.views}
    places = [*old.kept_by(handler), *_succeeded_by(old, handler)]
    return _with_keeper(old, [place for place in places if place not in wanted], None)


# The events


def scripts_seen(old: Deployment, scripts: Iterable[Script]) -> Deployment:
    for script in scripts:
        known = {*old.live_scripts, *old.retired_scripts}
        if old.only_adds(script):
            news = [each for each in _without_retired(old, script).by_entry() if each.ids[0] not in known]
        else:
            news = [] if script.id in known else [script]
        if news:
            old = _with_scripts(old, old.scripts, [*old.offers, *news])
    return old


def file_seen(old: Deployment, scripts: Collection[Script]) -> Deployment:
    for script in scripts:
        views = {place: _proposed_by_file(old.view(place), each) for place, each in script.views.items()}
        old = _with_views(old, views)
    return scripts_seen(old, scripts)


def owner_started(old: Deployment, own: Script, *, fits: bool = True) -> Deployment:
    """`own` is the handler's script in the new owner's file. Unless that `fits` the database, it stays an offer."""
    handler = own.handler
    new = file_seen(old, [own])
    if fits and has_news(new, own):
        if new.only_adds(own):
            new = _added(new, _without_retired(new, own), in_turn=True)
        else:
            later = new.offers[[each.id for each in new.offers].index(own.id) + 1 :]
            new = _letting_go(_in_force(new, _without_dropped(new, own), later), handler)
    listed = new.scripts[handler].views if handler in new.scripts else {}
    return _with_keeper(new, [*listed, *_succeeded_by(new, handler)], handler)


def deployed(old: Deployment, deploy: Deploy) -> Deployment:
    scripts = [each if deploy.revives else _without_dropped(old, each) for each in deploy.scripts]
    new = old
    for script in scripts:
        for place, fingerprint in script.views.items():
            view = new.view(place)
            if place not in deploy.rebuilt and not (deploy.is_apply and fingerprint == view.intended):
                new = _with_views(new, {place: _proposed_by_deploy(view, fingerprint)})
        if new.only_adds(script):
            new = _added(new, script, in_turn=False)
        else:  # Repeating the script in force says nothing against the offers.
            new = _in_force(new, script, later=new.offers if script == old.scripts.get(script.handler) else ())
    for script in scripts:
        if not deploy.is_apply and not new.only_adds(script) and script != old.scripts.get(script.handler):
            new = _letting_go(new, script.handler)
        coming = [*script.views, *_succeeded_by(new, script.handler)]
        free = [place for place in coming if new.view(place).keeper in (None, *deploy.unattended)]
        # A handler must not run beside the one whose consumer it takes over, so that one keeps its new views too.
        outgoing = (new.view(place).keeper for place in _succeeded_by(new, script.handler))
        new = _with_keeper(
            new, free, next((each for each in outgoing if each not in deploy.unattended), script.handler)
        )
    return _with_keeper(new, [place for place in deploy.displaced if new.lister(place) is None], None)


def dropped(old: Deployment, place: str) -> Deployment:
    scripts = {name: script.without([place]) for name, script in old.scripts.items()}
    new = _with_scripts(old, scripts, [each for each in old.offers if place not in each.views])
    view = attrs.evolve(_view_with(old.view(place), None, ()), keeper=None, is_dropped=True, failed=None)
    return _with_views(new, {place: view})


def observed(old: Deployment, place: str, facts: Facts) -> Deployment:
    view = old.view(place)
    if view.is_dropped:
        return old
    view = _with_built(_with_rebuild(view, facts.rebuild), facts.built)
    if facts.request and facts.request.id != view.seen_request:
        view = attrs.evolve(_proposed_by_deploy(view, facts.request.fingerprint), seen_request=facts.request.id)
    return _with_views(old, {place: attrs.evolve(view, retired=_retired(view.retired, facts.retired, view.live))})


def introduced(old: Deployment, scripts: Iterable[Script]) -> Deployment:
    for script in scripts:
        known = [place for place in script.views if old.view(place).last_keeper or old.view(place).is_dropped]
        fresh = script.without(known)
        bare = {place: each for place, each in fresh.views.items() if not old.view(place).live}
        old = _with_views(old, {place: _proposed_by_file(old.view(place), each) for place, each in bare.items()})
        if fresh.views and (old.is_shared(script.handler) or (script.only_adds and script.handler not in old.scripts)):
            old = _shared(old, script.handler)
            old = _in_force(old, fresh, later=old.offers, may_inherit=False)
        elif fresh.views and script.handler not in old.scripts:
            # With no identifier, so that a service with this file still offers it.
            old = _with_scripts(old, {**old.scripts, script.handler: attrs.evolve(fresh, id=None)}, old.offers)
        old = _with_keeper(old, fresh.views, script.handler)
    return old


def imported(old: Deployment, script: Script) -> Deployment:
    """`script` is what a handler that is not known here last ran. Import the one that ran last, last."""
    script = script.without([place for place in script.views if old.view(place).is_dropped])
    unknown = {place: ViewState(built=each) for place, each in script.views.items() if place not in old.views}
    new = _in_force(_with_views(old, unknown), script, later=old.offers, may_inherit=False)
    return _with_keeper(new, script.views, script.handler)


# Questions about a file


def as_deployed(state: Deployment, script: Script) -> Script:
    """The handler's script in force, once this one has been deployed."""
    return state.scripts.get(script.handler, script).merged_with(script) if state.only_adds(script) else script


def is_live(state: Deployment, script: Script, place: str) -> bool:
    """Whether what a file's script says of a view is in force or offered."""
    return (script.entry(place) if state.only_adds(script) else script.id) in state.live_scripts


def is_retired(state: Deployment, script: Script, place: str) -> bool:
    """Whether it has been so, and is no longer. The script may have been retired whole, before files only added."""
    if not state.only_adds(script):
        return script.id in state.retired_scripts
    return not {script.entry(place), script.id}.isdisjoint(state.retired_scripts) and not is_live(state, script, place)


def has_news(state: Deployment, script: Script) -> bool:
    """Whether a service with this script would change the one in force, by becoming the owner."""
    in_force = state.scripts[script.handler].ids if script.handler in state.scripts else []
    if state.only_adds(script):
        return any(script.entry(place) not in in_force for place in _without_retired(state, script).views)
    return script.id not in (*in_force, *state.retired_scripts)


def _undoes(state: Deployment, script: Script) -> bool:
    """Whether a retired script is more than another spelling of the one in force."""
    now = state.scripts.get(script.handler)
    if now is None or now.consumer != script.consumer or now.views.keys() != script.views.keys():
        return True
    if now.id and set(now.companions) != set(script.companions) and script.id_in_file in state.retired_scripts:
        return True
    outranked = [place for place, each in now.views.items() if each != script.views[place]]
    if outranked:
        return any(now.views[place] not in state.view(place).retired for place in outranked)
    return set(now.inputs) != set(script.inputs)


def _undoes_entry(state: Deployment, script: Script, place: str) -> bool:
    """Whether a view's entry is retired, and not just by a definition that has since been given up."""
    if not state.only_adds(script) or not is_retired(state, script, place):
        return False
    listed = state.scripts[script.handler].views.get(place) if script.handler in state.scripts else None
    return listed == script.views[place] or listed not in state.view(place).retired


def retired_views(state: Deployment, scripts: Iterable[Script]) -> Iterator[str]:
    """The views whose definitions or entries in these scripts would be a rollback.

    The built one counts as soon as another is deployed: whether that has been adopted yet is only a matter of timing.
    """
    for script in scripts:
        for place, fingerprint in script.views.items():
            view = state.view(place)
            lister = state.lister(place)
            is_giving_way = lister is not None and state.scripts[lister].views[place] == view.intended != view.built
            if (
                (fingerprint in view.retired and fingerprint != view.failed)
                or (is_giving_way and fingerprint == view.built)
                or _undoes_entry(state, script, place)
            ):
                yield place


def retired_handlers(state: Deployment, scripts: Iterable[Script]) -> list[str]:
    """The handlers whose scripts among these would be a rollback."""
    whole = (each for each in scripts if not state.only_adds(each))
    retired = (each for each in whole if not set(each.ids).isdisjoint(state.retired_scripts))
    return [each.handler for each in retired if _undoes(state, each)]


def left_over(state: Deployment, scripts: Collection[Script], half_dropped: Collection[str] = ()) -> list[str]:
    """The views that a file no longer has: of its handlers, and of those that they were deployed with or succeed.

    A handler from which the file has only taken a view may be another team's, and so are its other views.
    A shared handler is in everybody's file, so it tells nothing of whose a view or another handler is.
    """
    listed = {place for script in scripts for place in script.views}
    shared = {each.handler for each in (*scripts, *state.scripts.values()) if each.only_adds}
    in_file = {script.handler for script in scripts} - shared
    own = in_file | {name for name, each in state.scripts.items() if in_file & {*each.companions, each.heir}} - shared
    return [
        place
        for place, view in state.views.items()
        if place not in listed
        and (not view.is_dropped or place in half_dropped)
        and (state.lister(place) or view.last_keeper) in own
    ]
